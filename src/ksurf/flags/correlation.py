"""Normalized cross-correlation of two stacks of planes (slice, x, y), over in-plane rotations and translations."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ksurf.operators.resampling import gaussian_filter

CONTRAST_SIGMA_PIXELS = 2.5
TYPICAL_RADIUS_MM = 55.0  # the root-mean-square distance of a slice of the head from its center
TINY = 1e-12


def equalize_contrast(detail: Tensor, mask: Tensor, floor_ratio: float) -> Tensor:
    """Divide `detail` by its local amplitude within `mask`, so that a bright scalp does not dominate a correlation.

    `floor_ratio` times the median local power is added to the local power.
    """
    power = gaussian_filter(detail.square(), [CONTRAST_SIGMA_PIXELS] * 2)
    floor = floor_ratio * float(np.median(power[mask][::7].numpy())) if mask.any() else 0.0
    return detail * mask / (power + floor + TINY).sqrt()


def correlate_rigid(fixed: Tensor, moving: Tensor, angles_degrees: np.ndarray, max_shift: int) -> np.ndarray:
    """Return the correlation (angle, x shift, y shift) for square pixels. Zero shift is at the index `max_shift`."""
    _, height, width = moving.shape
    angles = np.radians(angles_degrees)
    cosines, sines, zeros = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    rows = [[cosines, -sines * height / width, zeros], [sines * width / height, cosines, zeros]]
    matrices = np.moveaxis(np.array(rows), -1, 0)
    size = [len(angles), 1, height, width]
    grid = functional.affine_grid(torch.as_tensor(matrices, dtype=torch.float32), size, align_corners=False)
    rotated = functional.grid_sample(moving.expand(len(angles), -1, -1, -1), grid, align_corners=False)
    cross_spectra = (torch.fft.rfft2(rotated) * torch.fft.rfft2(fixed).conj()).sum(1)
    norms = rotated.flatten(1).norm(dim=1) * fixed.norm() + TINY
    correlation = (torch.fft.irfft2(cross_spectra, (height, width)) / norms[:, None, None]).numpy()
    shifts = np.arange(-max_shift, max_shift + 1)
    return correlation.take(shifts, 1, mode="wrap").take(shifts, 2, mode="wrap")


def compute_displacements_mm(angles_degrees: np.ndarray, max_shift: int, pixel_mm: float) -> np.ndarray:
    """Return the typical displacement of a head's voxels for each entry of the result of `correlate_rigid`."""
    shifts_mm = pixel_mm * np.arange(-max_shift, max_shift + 1)
    arcs_mm = TYPICAL_RADIUS_MM * np.radians(angles_degrees)
    return np.sqrt(arcs_mm[:, None, None] ** 2 + shifts_mm[:, None] ** 2 + shifts_mm**2)
