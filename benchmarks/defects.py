"""Synthetic defects for k-space of shape (x, y, z), whose readout axis is x."""

import numpy as np

SPIKE_AMPLITUDE_RANGE = (0.1, 3.0)  # relative to the peak of k-space
MIN_SPIKE_DISTANCE = 3  # samples from the peak


def add_spikes(
    kspace: np.ndarray, spike_count: int, rng: np.random.Generator, max_distance: float = np.inf
) -> np.ndarray:
    """Add spikes of log-uniform amplitude to acquired samples, within `max_distance` samples of the in-plane peak."""
    magnitude = np.abs(kspace)
    peak_x, peak_y, _ = np.unravel_index(magnitude.argmax(), kspace.shape)
    x, y, _ = np.indices(kspace.shape, sparse=True)
    distance = np.hypot(x - peak_x, y - peak_y)
    is_allowed = (magnitude > 0) & (distance >= MIN_SPIKE_DISTANCE) & (distance <= max_distance)
    indices = rng.choice(np.flatnonzero(is_allowed), spike_count, replace=False)
    amplitudes = magnitude.max() * np.exp(rng.uniform(*np.log(SPIKE_AMPLITUDE_RANGE), spike_count))
    spiked = kspace.copy()
    spiked.flat[indices] += amplitudes * np.exp(2j * np.pi * rng.random(spike_count))
    return spiked


def add_tone(kspace: np.ndarray, amplitude: float, position: float, rng: np.random.Generator) -> np.ndarray:
    """Add a tone with a random phase in each readout. Its line lies `position` pixels from the center."""
    size = len(kspace)
    waveform = np.exp(-2j * np.pi * position * (np.arange(size) - size // 2) / size)[:, None, None]
    phases = np.exp(2j * np.pi * rng.random(kspace.shape[1:]))
    return (kspace + amplitude * waveform * phases * (kspace != 0)).astype(np.complex64)


def create_noisy_repeats(
    kspace: np.ndarray, repeat_count: int, noise_std: float, rng: np.random.Generator
) -> np.ndarray:
    """Return repeats (x, y, z, repeat) whose mean is exactly `kspace`."""
    noise = rng.normal(0, noise_std, (*kspace.shape, repeat_count, 2)) @ (1, 1j)
    noise -= noise.mean(-1, keepdims=True)
    return ((kspace[..., None] + noise) * (kspace != 0)[..., None]).astype(np.complex64)


def add_drift(repeats: np.ndarray, max_shift: float, rng: np.random.Generator) -> np.ndarray:
    """Give each repeat but the first a random phase, and an in-plane shift of up to `max_shift` pixels per axis."""
    x, y = ((np.arange(size) - size // 2) / size for size in repeats.shape[:2])
    shifts = rng.uniform(-max_shift, max_shift, (2, repeats.shape[-1]))
    cycles = rng.random(repeats.shape[-1]) + x[:, None, None, None] * shifts[0] + y[:, None, None] * shifts[1]
    cycles[..., 0] = 0
    return (repeats * np.exp(2j * np.pi * cycles)).astype(np.complex64)
