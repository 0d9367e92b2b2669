"""Fast resampling of whole volumes through a rigid or smooth transform.

A cubic spline would take about as long as the network. A reconstruction is smooth at its voxel size, so trilinear
interpolation is as accurate once its mean blur is compensated.
"""

from collections.abc import Callable

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor
from torch.nn import functional

from ksurf.core.geometry import Grid
from ksurf.operators.resampling import apply_matrix, apply_three_tap_filter, create_interpolation_matrix

SHARPENING = 1 / 12  # of the second difference: half the variance of the linear kernel
CONTROL_POINT_COUNT = 17  # along each axis; the transform is evaluated there, and interpolated linearly
SLAB_PLANES = 16  # limits the memory of the coordinates

# Maps RAS coordinates (..., 3) in mm from the output's world space to the input's.
type PointTransform = Callable[[np.ndarray], np.ndarray]


def compensate_linear_blur(image: Tensor) -> Tensor:
    """Sharpen `image` (..., x, y, z) by as much as `warp_volumes` blurs it on average."""
    for axis in (-3, -2, -1):
        image = apply_three_tap_filter(image, -SHARPENING, axis)
    return image


def warp_volumes(
    volumes: Tensor, affine: np.ndarray, grid: Grid, transform: PointTransform = np.asarray
) -> tuple[Tensor, Tensor]:
    """Interpolate `volumes` (channel, x, y, z), whose grid has `affine`, at the transformed voxels of `grid`.

    Also return the mask of the voxels inside the field of view. The others have the nearest value inside it.
    """
    knots = [np.linspace(0, size - 1, CONTROL_POINT_COUNT) for size in grid.shape]
    points = transform(apply_affine(grid.affine, np.stack(np.meshgrid(*knots, indexing="ij"), -1)))
    # The coordinates of `grid_sample` run from -1 to 1 over the field of view, with the last axis first.
    normalized = (2 * apply_affine(np.linalg.inv(affine), points) + 1) / volumes.shape[1:] - 1
    positions = torch.as_tensor(normalized, dtype=torch.float32).flip(-1)
    x_matrix, y_matrix, z_matrix = (
        create_interpolation_matrix(
            CONTROL_POINT_COUNT, torch.linspace(0, CONTROL_POINT_COUNT - 1, size), 1, linear=True
        )
        for size in grid.shape
    )
    positions = apply_matrix(apply_matrix(positions, z_matrix, 2), y_matrix, 1).contiguous()
    volumes = volumes.float()
    outputs = volumes.new_empty(len(volumes), *grid.shape)
    is_inside = torch.empty(grid.shape, dtype=torch.bool)
    for start in range(0, grid.shape[0], SLAB_PLANES):
        planes = slice(start, start + SLAB_PLANES)
        slab = apply_matrix(positions, x_matrix[planes], 0)
        # Each plane is one entry of the batch, as PyTorch parallelizes only over that.
        batch = volumes.expand(len(slab), -1, -1, -1, -1)
        sampled = functional.grid_sample(batch, slab[:, None], padding_mode="border", align_corners=False)
        outputs[:, planes] = sampled[:, :, 0].movedim(0, 1)
        x, y, z = (slab.abs_() <= 1).unbind(-1)
        is_inside[planes] = x & y & z
    return outputs, is_inside
