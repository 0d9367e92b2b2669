"""Spatial data augmentation: random patches with flips, axis permutations, smooth warps and enlarged ventricles.

`sample_patch_grid` draws a patch on the host, and `extract_patches` interpolates a batch of them on the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from ksurf.core.devices import copy_to_device
from ksurf.operators.resampling import apply_three_tap_filter
from ksurf.simulation.batching import broadcast_per_example
from ksurf.simulation.random_fields import sample_weighted

# Axial, coronal and sagittal slices, and axial slices with x and y transposed.
AXIS_ORDER_PROBABILITIES = {(0, 1, 2): 0.68, (0, 2, 1): 0.12, (1, 2, 0): 0.1, (1, 0, 2): 0.1}
FLIP_PROBABILITIES = (0.5, 0.4, 0.25)
CONTROL_POINT_COUNT = 13  # along each axis
# Factors on the offset of a patch's center from the brain's centroid. A wide patch stays near it, to hold the head.
THROUGH_PLANE_CENTER_SCALE = 0.95
IN_PLANE_CENTER_SCALE = 0.75
WIDE_CENTER_SCALE = 0.2
WIDE_PATCH_STDS = 4.5  # standard deviations of the brain's voxel positions
# Some patches are centered at the skull base or the vertex, which random brain voxels seldom reach.
END_PATCH_PROBABILITY = 0.22
END_OFFSET_RANGES_STDS = ((-3.2, -1.2), (1.2, 2.2))
ROTATION_STD_RADIANS = 0.16
# Above 1, the anatomy shrinks.
ADULT_SCALE_RANGE = (0.92, 1.1)
CHILD_SCALE_RANGE = (1.1, 1.4)
CHILD_PROBABILITY = 0.15
LOG_ASPECT_STD = 0.05
WARP_WAVE_COUNT = 6
WARP_WAVENUMBER_STD = 1.2  # radians per standard deviation of the brain's voxel positions, like the next
WARP_AMPLITUDE_STD = 0.035
VENTRICLE_ENLARGEMENT_PROBABILITY = 0.18
VENTRICLE_ENLARGEMENT_RANGE = (0.3, 0.65)
VENTRICLE_OFFSET = (0, 0.1, 0.35)  # from the brain's centroid, in standard deviations of its voxel positions
# Cancels the mean blur of linear interpolation, sinc(f) squared, to within 2% up to half the Nyquist frequency.
INTERPOLATION_SHARPENING_WEIGHT = -0.11


@dataclass(frozen=True, eq=False)
class PatchGrid:
    """Control points (3, n, n, n) in the coordinates of `grid_sample`, within the box `window` of a subject."""

    window: tuple[slice, ...]
    control_points: np.ndarray
    needs_sharpening: bool


def sample_patch_grid(
    subject_shape: Sequence[int],
    brain_voxels: np.ndarray,
    shape: Sequence[int],
    rng: np.random.Generator,
    step: float = 1.0,
    *,
    deform: bool,
) -> PatchGrid:
    """Draw a patch of `shape` near one of `brain_voxels` (sample, 3). Its voxels are `step` of the subject's.

    With `deform` the subject is also rotated, scaled, warped, and sometimes given enlarged ventricles.
    """
    axis_order = list(sample_weighted(AXIS_ORDER_PROBABILITIES, rng))
    matrix = np.eye(3)[:, axis_order] * np.where(rng.random(3) < FLIP_PROBABILITIES, -1, 1)[:, None]
    centroid = brain_voxels.mean(0)
    brain_std = brain_voxels.std(0) + 1
    center_scale = np.empty(3)
    is_wide = step * np.array(shape) > WIDE_PATCH_STDS * brain_std.mean()
    center_scale[axis_order] = np.where(is_wide, WIDE_CENTER_SCALE, IN_PLANE_CENTER_SCALE)
    center_scale[axis_order[2]] = THROUGH_PLANE_CENTER_SCALE
    center = centroid + center_scale * (rng.choice(brain_voxels) - centroid)
    if rng.random() < END_PATCH_PROBABILITY and center_scale[2] > WIDE_CENTER_SCALE:
        center[2] = centroid[2] + brain_std[2] * rng.uniform(*END_OFFSET_RANGES_STDS[rng.integers(2)])
    half_size = step * (np.array(shape) - 1) / 2
    axes = [np.linspace(-size, size, CONTROL_POINT_COUNT) for size in half_size]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    if deform:
        offsets = (points @ (_sample_affine_matrix(rng) @ matrix).T + center - centroid) / brain_std
        positions = centroid + brain_std * _warp_offsets(offsets, rng)
    else:
        positions = (points + half_size % 1) @ matrix.T + np.rint(center)
    start = np.clip(np.floor(positions.min((0, 1, 2))), 0, np.subtract(subject_shape, 2)).astype(int)
    stop = np.clip(np.ceil(positions.max((0, 1, 2))) + 1, start + 2, subject_shape).astype(int)
    normalized = 2 * (positions - start) / (stop - start - 1) - 1
    control_points = np.moveaxis(normalized[..., ::-1], -1, 0).astype(np.float32)
    return PatchGrid(tuple(map(slice, start.tolist(), stop.tolist())), control_points, deform and step == 1)


def _sample_affine_matrix(rng: np.random.Generator) -> np.ndarray:
    scale = rng.uniform(*(CHILD_SCALE_RANGE if rng.random() < CHILD_PROBABILITY else ADULT_SCALE_RANGE))
    rotation = Rotation.from_rotvec(rng.normal(0, ROTATION_STD_RADIANS, 3)).as_matrix()
    return rotation * scale * np.exp(rng.normal(0, LOG_ASPECT_STD, 3))


def _warp_offsets(offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Warp `offsets` (..., 3) from the brain's centroid, which are in standard deviations of its voxel positions."""
    for _ in range(WARP_WAVE_COUNT):
        wave = np.sin(offsets @ rng.normal(0, WARP_WAVENUMBER_STD, 3) + rng.uniform(0, 2 * np.pi))
        offsets = offsets + wave[..., None] * rng.normal(0, WARP_AMPLITUDE_STD, 3)
    if rng.random() < VENTRICLE_ENLARGEMENT_PROBABILITY:
        from_ventricles = offsets - VENTRICLE_OFFSET
        weights = np.exp(-0.5 * np.square(from_ventricles).sum(-1, keepdims=True))
        offsets = offsets - rng.uniform(*VENTRICLE_ENLARGEMENT_RANGE) * weights * from_ventricles
    return offsets


def extract_patches(
    volumes: Sequence[Sequence[Tensor]], grids: Sequence[PatchGrid], shape: Sequence[int]
) -> tuple[Tensor, ...]:
    """Interpolate each example's `volumes`, an image and then masks, and return one tensor (batch, *shape) for each."""
    device = volumes[0][0].device
    control_points = copy_to_device(torch.from_numpy(np.stack([grid.control_points for grid in grids])), device)
    positions = functional.interpolate(control_points, tuple(shape), mode="trilinear", align_corners=True)
    patches = []
    for channels, grid, example_positions in zip(volumes, grids, positions.movedim(1, -1).split(1), strict=True):
        box = torch.stack([channel[grid.window] for channel in channels]).float()
        patches.append(functional.grid_sample(box[None], example_positions, align_corners=True)[0])
    image, *masks = torch.stack(patches, dim=1)
    weight = broadcast_per_example([INTERPOLATION_SHARPENING_WEIGHT * grid.needs_sharpening for grid in grids], device)
    for axis in (-3, -2, -1):
        image = apply_three_tap_filter(image, weight, axis)
    return image.clamp(min=0), *masks
