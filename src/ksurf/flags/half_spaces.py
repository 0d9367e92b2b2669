"""Measures of motion between the two halves of k-space, from their magnitude images.

The magnitude image of half of k-space shows the edges of the head, whatever the image's phase. For a stationary head
the edges of the two halves coincide.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ksurf.flags.correlation import TINY, compute_displacements_mm, correlate_rigid, equalize_contrast
from ksurf.flags.planes import extract_planes, resample_planes, segment_head, select_slices
from ksurf.flags.scan_images import ScanImages
from ksurf.operators.coils import root_sum_of_squares
from ksurf.operators.fft import centered_fft, centered_ifft, compute_frequencies, reshape_for_broadcast
from ksurf.operators.resampling import gaussian_filter

MIN_PIXEL_MM = 2.5
SLICE_COUNT = 6
# The passband, in cycles per mm: a linear ramp, times a Gaussian.
RAMP_START = 0.015
RAMP_WIDTH = 0.05
GAUSSIAN_WIDTH = 0.15
BACKGROUND_SIGMA_PIXELS = 3.0
MARGIN_SIGMA_PIXELS = 2.0
MARGIN_THRESHOLD = 0.1
CONTRAST_FLOOR_RATIO = 3.0
ANGLES_DEGREES = np.arange(-10, 10.1, 2)
MAX_SHIFT_PIXELS = 8
MAX_STATIONARY_PIXELS = 0.9
# The head's outline keeps the correlation above this despite motion. Below it, aliasing dominates the halves.
MIN_UNDERSAMPLED_CORRELATION = 0.1
REFERENCE_PIXEL_COUNT = 18_000  # the asymmetry of fewer pixels is reduced, as it varies more by chance


def compare_half_spaces(images: ScanImages, coil_images: Tensor) -> tuple[float, float]:
    """Return the in-plane mismatch and the through-plane asymmetry, each for the axis along which it is larger."""
    indices = select_slices(images.magnitude.data, max_count=SLICE_COUNT)
    next_indices = [min(index + 1, coil_images.shape[-1] - 1) for index in indices]
    pixel_mm = max(MIN_PIXEL_MM, *images.pixel_mm.tolist())
    planes = resample_planes(extract_planes(images.magnitude.data, indices), images.pixel_mm, pixel_mm)
    mask = gaussian_filter(segment_head(planes, pixel_mm).float(), [MARGIN_SIGMA_PIXELS] * 2) > MARGIN_THRESHOLD
    gains, asymmetries = [], []
    for axis, size_mm in zip((-2, -1), images.pixel_mm.tolist(), strict=True):
        kspace = centered_fft(coil_images[..., indices + next_indices].movedim(-1, 1), [axis])
        frequencies = reshape_for_broadcast(compute_frequencies(kspace.shape[axis]) / size_mm, axis)
        details: list[Tensor] = []
        for sign in (1, -1):
            edges = root_sum_of_squares(centered_ifft(kspace * _compute_passband(sign * frequencies), [axis]))
            edges = resample_planes(edges, images.pixel_mm, pixel_mm)
            detail = edges - gaussian_filter(edges, [BACKGROUND_SIGMA_PIXELS] * 2)
            details += equalize_contrast(detail, mask.repeat(2, 1, 1), CONTRAST_FLOOR_RATIO).chunk(2)
        first, first_next, second, second_next = details
        gains.append(_measure_registration_gain(first, second, pixel_mm, is_undersampled=images.is_undersampled))
        asymmetries.append(
            _measure_asymmetry(first * second_next - first_next * second, first.square() + second.square())
        )
    return max(gains), max(asymmetries)


def _measure_registration_gain(first: Tensor, second: Tensor, pixel_mm: float, *, is_undersampled: bool) -> float:
    """Return the gain in correlation from registering the halves rigidly within their slices."""
    displacements_mm = compute_displacements_mm(ANGLES_DEGREES, MAX_SHIFT_PIXELS, pixel_mm)
    correlation = correlate_rigid(first, second, ANGLES_DEGREES, MAX_SHIFT_PIXELS)
    stationary_correlation = correlation[displacements_mm < MAX_STATIONARY_PIXELS * pixel_mm].max()
    is_valid = not is_undersampled or stationary_correlation > MIN_UNDERSAMPLED_CORRELATION
    return float(correlation.max() - stationary_correlation) if is_valid else 0.0


def _measure_asymmetry(difference: Tensor, power: Tensor) -> float:
    """Return how much more one half resembles the other's next slice than its previous one, as a correlation.

    A nod or a tilt moves opposite sides of the head in opposite directions, so the sides are compared too.
    """
    weight = math.sqrt(min(1, int(power.count_nonzero()) / REFERENCE_PIXEL_COUNT))
    difference, power = difference.sum(0), power.sum(0) / 2 + TINY
    sums = [difference.sum()]
    for axis in (0, 1):
        cumulative_power = power.sum(axis).cumsum(0)
        sums.append((difference.sum(axis) * (2 * cumulative_power - cumulative_power[-1]).sign()).sum())
    return weight * float(torch.stack(sums).abs().max() / power.sum())


def _compute_passband(frequencies: Tensor) -> Tensor:
    return ((frequencies - RAMP_START) / RAMP_WIDTH).clamp(0, 1) * torch.exp(-(frequencies / GAUSSIAN_WIDTH).square())
