"""The combination of aligned reconstructions into one image, its uncertainty and its tissue fractions.

docs/fusion.md gives the equations, and how the constants were fitted.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ksurf.core.geometry import Grid
from ksurf.fusion.members import Member, create_coarse_grid, upsample_coarse
from ksurf.methods.tissue_map import TissueMap
from ksurf.operators.fft import reshape_for_broadcast
from ksurf.operators.warping import SHARPENING

CUTOFF_CYCLES_PER_VOXEL = 0.32  # where the weight of a scan is halved along one of its axes
FFT_SIZE_MULTIPLE = 16
# Each network pass takes part of a small lesion for noise, which the mean of several has less of. So the band between
# two Gaussians is amplified, by this gain for each scan after the first.
DETAIL_SIGMAS_MM = (1.0, 2.5)
DETAIL_GAIN_PER_SCAN = 0.05
MAX_DETAIL_GAIN = 0.1
# The correlation between the errors of two reconstructions, whose slices are orthogonal or parallel.
ORTHOGONAL_ERROR_CORRELATION = 0.4
PARALLEL_ERROR_CORRELATION = 0.8
DISAGREEMENT_FACTOR = 0.7  # the uncertainty is at least this times the standard deviation among the reconstructions
MIN_TOTAL_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class Combination:
    """Normalized arrays on the output grid. `weights` is each member's share of the brain, and sums to 1."""

    image: np.ndarray
    std: np.ndarray
    tissues: TissueMap | None
    is_tissue_covered: np.ndarray  # on the grid of `tissues`
    weights: list[float]


def combine_members(members: Sequence[Member], grid: Grid) -> Combination:
    precisions = [max(member.typical_std, MIN_TOTAL_WEIGHT) ** -2 for member in members]
    precisions = [precision / max(precisions) for precision in precisions]
    image, disagreement, is_covered = _combine_images(members, precisions, grid)
    shares = _normalize_weights([member.coarse_weight for member in members], precisions)
    std = upsample_coarse(_propagate_uncertainty(members, shares), grid)
    std = torch.maximum(disagreement.mul_(DISAGREEMENT_FACTOR), std)

    coverage = torch.stack(shares).sum(0)
    tissues, brain = None, coverage
    if fractions := [member.tissue_fractions for member in members if member.tissue_fractions is not None]:
        fused_fractions = _sum_products(fractions, shares)
        brain = fused_fractions.sum(0)
        tissues = TissueMap(torch.cat([1 - brain[None], fused_fractions]).numpy(), create_coarse_grid(grid).affine)
    totals = np.array([float((share * (brain + MIN_TOTAL_WEIGHT)).sum()) for share in shares])
    return Combination(
        image=image.clamp_(min=0).mul_(is_covered).numpy(),
        std=std.masked_fill_(~is_covered, 1).numpy(),
        tissues=tissues,
        is_tissue_covered=(coverage > 0).numpy(),
        weights=(totals / totals.sum()).tolist(),
    )


def _combine_images(
    members: Sequence[Member], precisions: Sequence[float], grid: Grid
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the fused image, the standard deviation among the members, and the mask that they cover."""
    total_weight = _sum_products([member.weight for member in members], precisions)
    is_covered = total_weight > 0
    total_weight.clamp_(min=MIN_TOTAL_WEIGHT)
    mean, variance = torch.zeros(grid.shape), torch.zeros(grid.shape)
    for member, precision in zip(members, precisions, strict=True):
        mean.addcmul_(member.image, member.weight, value=precision)
    mean /= total_weight
    for member, precision in zip(members, precisions, strict=True):
        variance.addcmul_((member.image - mean).square_(), member.weight, value=precision)
    images = (torch.lerp(mean, member.image, member.weight) for member in members)
    return _average_by_direction(images, members, precisions, grid), variance.div_(total_weight).sqrt_(), is_covered


def _normalize_weights(weights: Sequence[Tensor], factors: Sequence[float]) -> list[Tensor]:
    total = _sum_products(weights, factors).clamp_(min=MIN_TOTAL_WEIGHT)
    return [(weight * factor).div_(total) for weight, factor in zip(weights, factors, strict=True)]


def _sum_products(tensors: Sequence[Tensor], factors: Sequence[Tensor | float]) -> Tensor:
    total = tensors[0] * factors[0]
    for tensor, factor in zip(tensors[1:], factors[1:], strict=True):
        total.addcmul_(tensor, torch.as_tensor(factor))
    return total


def _average_by_direction(
    images: Iterable[Tensor], members: Sequence[Member], precisions: Sequence[float], grid: Grid
) -> Tensor:
    """Average `images` so that each spatial frequency comes from the scans that resolve it."""
    shape = [size + -size % FFT_SIZE_MULTIPLE for size in grid.shape]
    frequencies = [torch.fft.fftfreq(shape[0]), torch.fft.fftfreq(shape[1]), torch.fft.rfftfreq(shape[2])]
    kx, ky, kz = (reshape_for_broadcast(values, axis) for axis, values in enumerate(frequencies, start=-3))
    total_weight = torch.zeros([len(values) for values in frequencies])
    spectrum = torch.zeros(total_weight.shape, dtype=torch.complex64)
    squared_frequency = kx**2 + ky**2 + kz**2
    sharpening = 1 + SHARPENING * (2 * torch.pi) ** 2 * squared_frequency  # undoes linear interpolation
    for image, member, precision in zip(images, members, precisions, strict=True):
        attenuation = torch.ones_like(total_weight)
        steps = np.linalg.solve(grid.affine[:3, :3], member.voxel_steps) / CUTOFF_CYCLES_PER_VOXEL
        for x, y, z in steps.T.tolist():
            attenuation += (x * kx + y * ky + z * kz).square_().square_()
        weight = attenuation.reciprocal_().mul_(precision)
        total_weight += weight
        if member.is_interpolated:
            weight *= sharpening
        spectrum += torch.fft.rfftn(image, shape).mul_(weight)
    response = _compute_detail_response(squared_frequency.div_(grid.voxel_mm.mean() ** 2), len(members))
    filtered = torch.fft.irfftn(spectrum.mul_(response.div_(total_weight)), shape)
    return filtered[tuple(map(slice, grid.shape))]


def _compute_detail_response(squared_frequency: Tensor, member_count: int) -> Tensor:
    """Return the gain at each `squared_frequency`, in cycles per mm."""
    fine, coarse = (torch.exp(-2 * (torch.pi * sigma_mm) ** 2 * squared_frequency) for sigma_mm in DETAIL_SIGMAS_MM)
    return 1 + min(DETAIL_GAIN_PER_SCAN * (member_count - 1), MAX_DETAIL_GAIN) * (fine - coarse)


def _propagate_uncertainty(members: Sequence[Member], shares: Sequence[Tensor]) -> Tensor:
    """Return the standard deviation of a weighted mean with correlated errors; 1 where no scan covers a voxel."""
    terms = [member.std * share for member, share in zip(members, shares, strict=True)]
    normals = [member.voxel_steps[:, 2] / np.linalg.norm(member.voxel_steps[:, 2]) for member in members]
    variance = torch.zeros_like(terms[0])
    for first, second in product(range(len(members)), repeat=2):
        correlation = np.interp(
            (normals[first] @ normals[second]) ** 2, (0, 1), (ORTHOGONAL_ERROR_CORRELATION, PARALLEL_ERROR_CORRELATION)
        )
        variance.addcmul_(terms[first], terms[second], value=1 if first == second else float(correlation))
    return torch.where(variance > 0, variance.sqrt(), 1.0)
