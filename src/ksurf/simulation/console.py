"""What a scanner's console does to a batch of magnitude images: filtering, denoising, interpolation and masking.

Frequencies are in cycles per acquired pixel. docs/train.md compares the result with real scans.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ksurf.operators.fft import reshape_for_broadcast
from ksurf.operators.resampling import apply_three_tap_filter, gaussian_filter
from ksurf.simulation.batching import broadcast_per_example, sample_sometimes
from ksurf.simulation.random_fields import create_smooth_field, sample_gaussian_like

IN_PLANE_AXES = (-3, -2)
# Each pair is the probability of a step in a processed image, and the range of its parameter.
FERMI_RADIUS = (0.5, (0.33, 0.6))
FERMI_WIDTH_RANGE = (0.01, 0.08)
APODIZATION_SIGMA_PIXELS = (0.5, (0.1, 0.6))
SIGNAL_BLUR_SIGMA_PIXELS = (0.5, (0.0, 0.6))  # echo-train decay and field errors blur the signal, but not the noise
SIGNAL_BLUR_ANISOTROPY_RANGE = (0.3, 1.0)
SLICE_SIGNAL_BLUR_WEIGHT = (0.3, (0.0, 0.16))
SLICE_FILTER_WEIGHT = (0.5, (0.03, 0.22))  # gives adjacent slices a noise correlation of up to 0.6
PIXEL_FILTER_WEIGHT = (0.3, (0.0, 0.2))
NOISE_VARIATION_STD = (1.0, (0.0, 0.3))
DIFFUSION_STEP = (0.25, (0.05, 0.22))
# These steps also occur in otherwise unprocessed images.
BACKGROUND_THRESHOLD = (0.25, (0.01, 0.08))
NOISE_FLOOR_SUBTRACTION_PROBABILITY = 0.15
EXTRA_NOISE_CHANNELS = (0.15, (2, 14))  # of a root sum of squares over several coils
MAX_MULTICOIL_NOISE_STD = 0.12
REAL_VALUED_PROBABILITY = 0.04

UNFILTERED_RADIUS = 9.0
NOISE_VARIATION_LENGTH_VOXELS = (40, 40, 13)
DIFFUSION_ITERATIONS = 3
DIFFUSION_EDGE_STDS = 2.5


def simulate_console_images(
    clean: Tensor, mask: Tensor | None, noise_stds: np.ndarray, is_processed: np.ndarray, rng: np.random.Generator
) -> Tensor:
    """Add noise to the slices `clean` (batch, x, y, slice), and return the real images that a console would export.

    `mask` is the centered in-plane sampling mask of zero filling or undersampling. `noise_stds` and `is_processed`
    have one value for each example.
    """
    count = len(clean)
    broadcast = partial(broadcast_per_example, device=clean.device)

    def sample_step(setting: tuple[float, tuple[float, float]], default: float = 0.0) -> Tensor:
        return broadcast(np.where(is_processed, sample_sometimes(rng, *setting, count, default), default))

    kx, ky = (
        reshape_for_broadcast(torch.fft.fftfreq(clean.shape[axis], device=clean.device), axis) for axis in IN_PLANE_AXES
    )
    fermi_width = broadcast(rng.uniform(*FERMI_WIDTH_RANGE, count))
    window = torch.sigmoid((sample_step(FERMI_RADIUS, UNFILTERED_RADIUS) - torch.hypot(kx, ky)) / fermi_width)
    window = window / window[:, :1, :1] * _compute_gaussian_response(sample_step(APODIZATION_SIGMA_PIXELS), kx, ky)
    if mask is not None:
        window = window * torch.fft.ifftshift(mask, IN_PLANE_AXES)
    anisotropy_x, anisotropy_y = broadcast(rng.uniform(*SIGNAL_BLUR_ANISOTROPY_RANGE, (2, count)))
    blur = _compute_gaussian_response(sample_step(SIGNAL_BLUR_SIGMA_PIXELS), anisotropy_x * kx, anisotropy_y * ky)

    clean = apply_three_tap_filter(clean, sample_step(SLICE_SIGNAL_BLUR_WEIGHT), -1)
    variation = create_smooth_field(clean, [1 / length for length in NOISE_VARIATION_LENGTH_VOXELS], 1, rng)
    noise_map = broadcast(noise_stds) * torch.exp(sample_step(NOISE_VARIATION_STD) * variation)
    signal, noise = torch.fft.fftn(
        torch.stack([clean, noise_map * sample_gaussian_like(clean, rng)]), dim=IN_PLANE_AXES
    )
    noisy = torch.fft.ifftn((signal * blur + noise) * window, dim=IN_PLANE_AXES)
    noise_map = noise_map * window.square().mean(IN_PLANE_AXES, keepdim=True).sqrt()

    images = _compute_magnitude(noisy, noise_map, noise_stds, rng)
    images = _diffuse_anisotropically(images, sample_step(DIFFUSION_STEP), DIFFUSION_EDGE_STDS * noise_map)
    pixel_weight = sample_step(PIXEL_FILTER_WEIGHT)
    for axis, weight in ((-3, pixel_weight), (-2, pixel_weight), (-1, sample_step(SLICE_FILTER_WEIGHT))):
        images = apply_three_tap_filter(images, weight, axis)
    threshold = broadcast(sample_sometimes(rng, *BACKGROUND_THRESHOLD, count, -1))
    return images * (gaussian_filter(clean.abs(), [2, 2, 0]) > threshold)


def _compute_gaussian_response(sigma: Tensor, kx: Tensor, ky: Tensor) -> Tensor:
    return torch.exp(-2 * (math.pi * sigma) ** 2 * (kx**2 + ky**2))


def _compute_magnitude(noisy: Tensor, noise_map: Tensor, noise_stds: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Return the magnitude, with a raised or a subtracted noise floor in some examples; in a few, the real part."""
    count = len(noisy)
    channels = sample_sometimes(rng, *EXTRA_NOISE_CHANNELS, count) * (noise_stds < MAX_MULTICOIL_NOISE_STD)
    channels = np.where(rng.random(count) < NOISE_FLOOR_SUBTRACTION_PROBABILITY, -2, channels)
    # The Gaussian approximation of a chi-squared variate with that many degrees of freedom.
    mean, std = broadcast_per_example(np.stack([channels, np.sqrt(2 * channels.clip(0))]), noisy.device)
    floor = (mean + std * sample_gaussian_like(noise_map, rng)) * noise_map.square()
    magnitude = (noisy.abs().square() + floor).clamp(min=0).sqrt()
    is_real = broadcast_per_example(rng.random(count) < REAL_VALUED_PROBABILITY, noisy.device)
    return torch.lerp(magnitude, noisy.real, is_real)


def _diffuse_anisotropically(images: Tensor, step: Tensor, edge_contrast: Tensor) -> Tensor:
    """Apply in-plane Perona-Malik diffusion, which stands in for a console's learned denoiser."""
    edge_contrast = edge_contrast.mean((-3, -2, -1), keepdim=True)
    for axis in IN_PLANE_AXES * DIFFUSION_ITERATIONS:
        gradient = images.diff(dim=axis)
        flux = step * gradient / (1 + (gradient / edge_contrast).square())
        images = images + functional.pad(flux, (0, 0) * (-axis - 1) + (1, 1)).diff(dim=axis)
    return images
