"""Detection of zero filling, as a step in the power spectrum to a much lower floor.

Frequencies are in cycles per voxel of the image.
"""

import numpy as np
from numpy import fft

from ksurf.core.geometry import get_other_axes
from ksurf.repair.resolution.separable import apply_axis_matrices
from ksurf.repair.resolution.texture import Texture

MIN_ZERO_FILL_FACTOR = 1.2
MAX_ZERO_FILL_FACTOR = 8.0
COMMON_FACTORS = np.array([1.5, 2, 3, 4])
FACTOR_TOLERANCE = 0.05  # relative; an estimate this near to a common factor is rounded to it
MAX_TRANSVERSE_FREQUENCY_PER_MM = 0.1  # a radial filter would smear the step at higher transverse frequencies
SPECTRUM_SIZE = 512
STEP_HALF_WIDTH_BINS = 2.5
MIN_STEP_LOG_RATIO = np.log(5)  # in excess of the decay over an equal interval below the step
# Of the power below the step to the maximum above it. Zero filling cuts off the noise too, which gives more than 50
# even at an SNR of 6. Anatomy that ends above a noise floor, as in a scan simulated from a 1.3 mm subject, gives less.
MIN_FLOOR_LOG_RATIO = np.log(30)
MAX_PASSBAND_LOG_RATIO = 3.0  # of that decay; noise keeps it small, unlike in a smooth phantom
PASSBAND_BINS = (-7, -3)  # relative to the steepest point of the step
CROSSING_LOG_RATIO = 2.0
CROSSING_OFFSET_BINS = 0.6  # by which the window moves that crossing beyond the step


def estimate_zero_fill_factor(texture: Texture, axis: int) -> float:
    """Return the acquired resolution over the voxel size along `axis`; 1 if the spectrum has no cutoff."""
    if axis not in texture.differences:
        return 1.0
    frequencies, log_power = _compute_log_spectrum(texture, axis)
    bin_width = 1 / texture.window.shape[axis]
    half_width = STEP_HALF_WIDTH_BINS * bin_width
    is_searched = (frequencies >= max(0.5 / MAX_ZERO_FILL_FACTOR, 3.5 * half_width)) & (frequencies <= 0.5 - half_width)
    cutoffs = frequencies[is_searched]
    if not cutoffs.size:
        return 1.0
    earlier, below, above = (np.interp(cutoffs + shift * half_width, frequencies, log_power) for shift in (-3, -1, 1))
    steps = below - above - np.maximum(earlier - below, 0)
    floors = np.interp(cutoffs + half_width, frequencies, np.maximum.accumulate(log_power[::-1])[::-1])
    is_cutoff = (steps >= MIN_STEP_LOG_RATIO) & (below - floors >= MIN_FLOOR_LOG_RATIO)
    is_cutoff &= earlier - below <= MAX_PASSBAND_LOG_RATIO
    if not is_cutoff.any():
        return 1.0
    cutoff = cutoffs[is_cutoff][(below - above)[is_cutoff].argmax()]
    factor = 0.5 / _locate_step(frequencies, log_power, cutoff, bin_width)
    nearest = COMMON_FACTORS[np.abs(COMMON_FACTORS - factor).argmin()]
    if abs(nearest / factor - 1) <= FACTOR_TOLERANCE:
        return float(nearest)
    return factor if factor >= MIN_ZERO_FILL_FACTOR else 1.0


def _compute_log_spectrum(texture: Texture, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return frequencies along `axis`, and the image's log power averaged over low transverse frequencies."""
    signal = texture.differences[axis] * texture.window
    matrices: list[np.ndarray | None] = [None] * 3
    for other in get_other_axes(axis):
        size = signal.shape[other]
        count = int(np.clip(2 * MAX_TRANSVERSE_FREQUENCY_PER_MM * texture.voxel_mm[other] * size, 1, size))
        centers = np.arange(size) + 0.5
        angles = np.pi * np.outer(np.arange(count), centers) / size
        matrices[other] = 2 * np.cos(angles)  # DCT-II
    lines = np.moveaxis(apply_axis_matrices(signal, matrices), axis, -1).reshape(-1, signal.shape[axis])
    lines = lines * np.sin(
        np.pi * (np.arange(lines.shape[1]) + 0.5) / lines.shape[1], dtype=np.float32
    )  # lowers sidelobes
    power = np.square(np.abs(fft.rfft(lines, SPECTRUM_SIZE)))[:, 1:]
    frequencies = fft.rfftfreq(SPECTRUM_SIZE)[1:]
    log_difference_gain = 4 * np.log(np.sin(np.pi * frequencies))
    return frequencies, np.log(power + np.finfo(np.float32).tiny).mean(0) - log_difference_gain


def _locate_step(frequencies: np.ndarray, log_power: np.ndarray, initial_cutoff: float, bin_width: float) -> float:
    """Return the step's frequency, from where the power falls `CROSSING_LOG_RATIO` below the passband's trend."""
    bins = (frequencies - initial_cutoff) / bin_width
    is_passband = (bins >= PASSBAND_BINS[0]) & (bins <= PASSBAND_BINS[1])
    trend = np.polyval(np.polyfit(bins[is_passband], log_power[is_passband], 1), bins)
    is_step = (bins >= PASSBAND_BINS[1]) & (bins <= STEP_HALF_WIDTH_BINS)
    deficit = np.maximum.accumulate((trend - log_power)[is_step])
    crossing = np.interp(min(CROSSING_LOG_RATIO, deficit[-1] / 2), deficit, bins[is_step])
    return float(initial_cutoff + (crossing - CROSSING_OFFSET_BINS) * bin_width)
