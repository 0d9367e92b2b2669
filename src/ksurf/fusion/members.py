"""One aligned scan, resampled to the output grid of a fusion and to the intensities of the reference scan."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from ksurf.core.geometry import Grid, Volume
from ksurf.fusion.alignment import Alignment
from ksurf.fusion.features import VOXEL_MM, Features, get_background, sample_points
from ksurf.methods.reconstruction import Reconstruction
from ksurf.operators.resampling import resample_volume
from ksurf.operators.warping import warp_volumes

GAIN_VOXEL_MM = 8.0
UNRELIABLE_WEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class AlignedScan:
    """`unreliable_regions` are Boolean masks of the scan's local defects."""

    reconstruction: Reconstruction
    features: Features
    alignment: Alignment
    unreliable_regions: tuple[Volume, ...] = ()


@dataclass(frozen=True, eq=False)
class Member:
    """Normalized arrays. `image` and `weight` are on the output grid, and the others on its coarse grid.

    A weight is 1 where the scan is reliable, and 0 outside it. `tissue_fractions` has no background. The columns
    of `voxel_steps` are the edges of an acquired voxel in the output's world space.
    """

    image: Tensor
    is_interpolated: bool
    weight: Tensor
    coarse_weight: Tensor
    std: Tensor
    tissue_fractions: Tensor | None
    voxel_steps: np.ndarray
    typical_std: float

    @classmethod
    def from_scan(cls, scan: AlignedScan, grid: Grid) -> Self:
        reconstruction, alignment = scan.reconstruction, scan.alignment
        scale, background = reconstruction.intensity_scale, get_background(reconstruction)
        image = Volume((reconstruction.image.data - background) / scale, reconstruction.image.affine)
        coarse_grid = create_coarse_grid(grid)
        maps = [_create_reliability_map(scan), reconstruction.std]
        if (tissues := reconstruction.tissues) is not None:
            maps += [Volume(fraction, tissues.affine) for fraction in tissues.fractions[1:]]
        feature_grid = scan.features.image.grid
        stack = torch.as_tensor(np.stack([resample_volume(item, feature_grid, linear=True).data for item in maps]))
        channels, is_inside = warp_volumes(stack, feature_grid.affine, coarse_grid, alignment.transform_points)
        reliability, std = channels[:2]
        is_aligned = alignment.is_identity and np.allclose(np.abs(image.grid.directions.T @ grid.directions).max(0), 1)
        warped_image, weight = _place_image(image, grid) if is_aligned else _warp_image(image, grid, alignment)
        if scan.unreliable_regions:
            weight *= upsample_coarse(reliability, grid)
        return cls(
            image=warped_image.mul_(_compute_gain(alignment, grid)),
            is_interpolated=not is_aligned,
            weight=weight,
            coarse_weight=reliability * is_inside,
            std=std * _compute_gain(alignment, coarse_grid) / scale,
            tissue_fractions=None if tissues is None else channels[2:],
            voxel_steps=alignment.rigid_transform[:3, :3].T @ reconstruction.data_consistent_image.affine[:3, :3],
            typical_std=float(np.median(sample_points(reconstruction.std, scan.features.points))) / scale,
        )


def create_coarse_grid(grid: Grid) -> Grid:
    """Return a grid of `VOXEL_MM` that covers `grid`."""
    return grid.with_voxel_size(VOXEL_MM, tuple(np.ceil(grid.fov_mm / VOXEL_MM - 1e-3).astype(int).tolist()))


def upsample_coarse(values: Tensor, grid: Grid) -> Tensor:
    volume = Volume(values.numpy(), create_coarse_grid(grid).affine)
    return torch.as_tensor(resample_volume(volume, grid, linear=True).data)


def _create_reliability_map(scan: AlignedScan) -> Volume:
    grid = scan.reconstruction.data_consistent_image.grid
    reliability = np.ones(grid.shape, np.float32)
    for region in scan.unreliable_regions:
        reliability[resample_volume(region, grid, linear=True).data > 0] = UNRELIABLE_WEIGHT
    return Volume(reliability, grid.affine)


def _place_image(image: Volume, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return `image` on `grid`, which has the same axes, and its field of view as 0 and 1."""
    fov = Volume(np.ones((2, 2, 2), np.float32), image.grid.with_voxel_size(image.grid.fov_mm / 2).affine)
    data, weight = (torch.as_tensor(resample_volume(volume, grid, linear=True).data) for volume in (image, fov))
    return data.contiguous(), weight.contiguous()


def _warp_image(image: Volume, grid: Grid, alignment: Alignment) -> tuple[Tensor, Tensor]:
    (data,), is_inside = warp_volumes(torch.as_tensor(image.data)[None], image.affine, grid, alignment.transform_points)
    return data, is_inside.float()


def _compute_gain(alignment: Alignment, grid: Grid) -> Tensor | float:
    if alignment.log_gain is None:
        return 1.0
    gain_grid = grid.with_voxel_size(GAIN_VOXEL_MM, tuple(np.ceil(grid.fov_mm / GAIN_VOXEL_MM).astype(int) + 1))
    gain = alignment.compute_gain(apply_affine(gain_grid.affine, np.moveaxis(np.indices(gain_grid.shape), 0, -1)))
    return torch.as_tensor(resample_volume(Volume(gain, gain_grid.affine), grid, linear=True).data)
