"""Filters for the cascade's predicted error quantile, which remove the patterns that its sampling grids imprint."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ksurf.operators.resampling import MIN_WEIGHT, apply_matrix, compute_offsets, gaussian_filter

# In voxels. Removes the faint 2 x 2 checkerboard that depth-to-space leaves in the error quantile.
QUANTILE_SMOOTHING_SIGMAS = (0.7, 0.7, 0)
# The modulation is estimated for in-plane blocks of this many voxels, in a Gaussian window along the slice axis.
BLOCK_SIZE = 4
WINDOW_SIGMA_SLICES = 1.0
MAX_HARMONIC_COUNT = 3
TREND_DEGREE = 2
RIDGE_WEIGHT = 1e-2  # at the Nyquist frequency, a sine or a cosine vanishes on the grid
MIN_SLICE_COUNT = 2  # one slice's modulation cannot be told from anatomy
MIN_QUANTILE = 1e-8


def filter_quantile(quantile: Tensor, planes_per_slice: float, *, stripe_removal: bool) -> Tensor:
    """Smooth `quantile` (x, y, z) in-plane and, with `stripe_removal`, apply `remove_stripes` first."""
    if stripe_removal:
        quantile = remove_stripes(quantile, planes_per_slice)
    return gaussian_filter(quantile, QUANTILE_SMOOTHING_SIGMAS)


def remove_stripes(quantile: Tensor, planes_per_slice: float) -> Tensor:
    """Divide the positive `quantile` (x, y, z) by its local modulation with a period of `planes_per_slice` along z.

    It is returned unchanged if that period is below the grid's Nyquist limit, or if there is only one slice.
    """
    plane_count = quantile.shape[2]
    harmonic_count = min(math.floor(round(planes_per_slice / 2, 2)), MAX_HARMONIC_COUNT)
    if harmonic_count == 0 or round(plane_count / planes_per_slice) < MIN_SLICE_COUNT:
        return quantile
    planes = quantile.movedim(-1, 0)[None]  # the network's output has this storage order
    log_blocks = functional.avg_pool2d(planes, BLOCK_SIZE, ceil_mode=True).clamp_(min=MIN_QUANTILE).log_()
    matrix = _create_modulation_matrix(plane_count, planes_per_slice, harmonic_count)
    gain = functional.interpolate(apply_matrix(log_blocks, -matrix, 1).exp_(), scale_factor=BLOCK_SIZE, mode="bilinear")
    return gain[..., : planes.shape[2], : planes.shape[3]].mul_(planes)[0].movedim(0, -1)


def _create_modulation_matrix(plane_count: int, period: float, harmonic_count: int) -> Tensor:
    """Return the matrix (plane, plane) that extracts a signal's harmonics of `period`.

    Each row is a weighted least-squares fit of sinusoids and a polynomial trend around its plane. Unlike a notch
    filter, it does not mistake the trend for a modulation at the ends of the stack.
    """
    offsets = compute_offsets(plane_count, torch.arange(plane_count))[..., None] / period  # (row, plane, 1), in slices
    phases = 2 * torch.pi * offsets * torch.arange(1, harmonic_count + 1)
    basis = torch.cat([phases.cos(), phases.sin(), offsets ** torch.arange(TREND_DEGREE + 1)], dim=2)
    weights = torch.exp(-0.5 * (offsets / WINDOW_SIGMA_SLICES) ** 2)
    weighted_basis = (basis * weights / weights.sum(1, keepdim=True)).mT
    is_sinusoid = torch.arange(basis.shape[2]) < 2 * harmonic_count
    ridge = torch.diag(RIDGE_WEIGHT * is_sinusoid)
    coefficients = torch.linalg.solve(weighted_basis @ basis + ridge, weighted_basis)
    matrix = coefficients[:, :harmonic_count].sum(1)  # at offset 0, each cosine is 1 and each sine is 0
    return torch.where(matrix.abs() < MIN_WEIGHT, 0, matrix).float()
