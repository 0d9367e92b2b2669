"""Resampling (Lanczos and linear interpolation) and Gaussian filtering, as one small matrix for each axis.

Voxels are point samples at their centers. A function that is generic in `Array` also runs without PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, cast

import numpy as np

from ksurf.core.arrays import Array, get_namespace
from ksurf.core.geometry import AxisTransform, Grid, Volume

if TYPE_CHECKING:
    import torch
    from torch import Tensor

LANCZOS_LOBES = 3
MIN_WEIGHT = 1e-8  # smaller weights are set to zero, as denormal numbers slow a CPU a hundredfold
STEP_TOLERANCE = 1e-6
POSITION_TOLERANCE_VOXELS = 1e-3
MAX_ALIGNED_DRIFT_VOXELS = 0.01  # over the whole grid; a larger off-axis drift needs oblique resampling
ANTIALIASING_SIGMA = 0.4  # in output voxels
CACHED_MATRIX_COUNT = 256


def compute_centered_positions(input_size: int, output_size: int, step: float) -> Tensor:
    """Return the input indices of `output_size` points that are `step` input voxels apart and have the same center."""
    import torch

    return _center_indices(torch.arange(output_size, dtype=torch.float64), input_size, step)


def _center_indices[A: Array](indices: A, input_size: int, step: float) -> A:
    return (indices - (len(indices) - 1) / 2) * step + (input_size - 1) / 2


def compute_offsets[A: Array](size: int, positions: A) -> A:
    """Return the signed distance in voxels from each of `positions` (rows) to each of `size` voxels (columns)."""
    xp = get_namespace(positions)
    return xp.arange(size, dtype=xp.float64) - positions[:, None]


def normalize_rows[A: Array](weights: A) -> A:
    """Scale each row to sum to 1, and convert to float32."""
    xp = get_namespace(weights)
    weights = weights / weights.sum(axis=1, keepdims=True)
    return xp.asarray(xp.where(abs(weights) < MIN_WEIGHT, 0, weights), dtype=xp.float32)


def compute_lanczos_kernel[A: Array](distance: A) -> A:
    xp = get_namespace(distance)
    return xp.sinc(distance) * xp.sinc(distance / LANCZOS_LOBES) * (abs(distance) < LANCZOS_LOBES)


def create_interpolation_matrix[A: Array](size: int, positions: A, step: float, *, linear: bool = False) -> A:
    """Return weights (position, size) that interpolate at `positions`, with antialiasing if `step` exceeds 1 voxel.

    Lanczos preserves detail; `linear` never overshoots, which suits values that must stay positive.
    """
    distance = compute_offsets(size, positions.clip(0, size - 1)) / max(1.0, step)
    return normalize_rows((1 - abs(distance)).clip(min=0) if linear else compute_lanczos_kernel(distance))


def apply_matrix[A: Array](array: A, matrix: A, axis: int) -> A:
    """Multiply the vectors along `axis` by `matrix` (new, old), in full precision even under autocast.

    For tensors, a `matrix` of shape (batch, new, old) applies to each entry of the first axis of `array`.
    """
    xp = get_namespace(array)
    if xp is np:
        return xp.moveaxis(xp.tensordot(matrix, array, (1, axis)), 0, axis)
    from ksurf.operators.tensor_products import multiply_along_axis

    return cast(A, multiply_along_axis(array, matrix, axis))


def resize_axis[A: Array](array: A, size: int, step: float, axis: int, *, linear: bool = False) -> A:
    """Resample one axis to `size` points, `step` input voxels apart, about the same center."""
    input_size = array.shape[axis]
    if size == input_size and abs(step - 1) < STEP_TOLERANCE:
        return array
    return apply_matrix(array, _get_matrix(array.device, _create_resize_matrix, input_size, size, step, linear), axis)


def gaussian_filter[A: Array](array: A, sigmas: Sequence[float], stride: int = 1) -> A:
    """Blur the last `len(sigmas)` axes, each with its sigma in voxels, and keep every `stride`-th voxel."""
    for axis, sigma in enumerate(sigmas, start=-len(sigmas)):
        if sigma > 0:
            matrix = _get_matrix(array.device, _create_gaussian_matrix, array.shape[axis], float(sigma), stride)
            array = apply_matrix(array, matrix, axis)
    return array


def apply_three_tap_filter(array: Tensor, weight: Tensor | float, axis: int) -> Tensor:
    """Convolve `axis` with (`weight`, 1 - 2 `weight`, `weight`), replicating the edges. A negative weight sharpens."""
    return array + weight * apply_matrix(
        array, _get_matrix(array.device, _create_laplacian_matrix, array.shape[axis]), axis
    )


@lru_cache(CACHED_MATRIX_COUNT, typed=True)
def _get_matrix(device: torch.device | str, create_matrix: Callable[..., np.ndarray], *arguments: Hashable) -> Array:
    """Return `create_matrix(*arguments)` on `device`, which for a NumPy array is the string "cpu"."""
    matrix = create_matrix(*arguments)
    if isinstance(device, str):
        return matrix
    import torch

    from ksurf.core.devices import copy_to_device

    # Autograd cannot use tensors that were created in inference mode, and training shares this cache with inference.
    with torch.inference_mode(mode=False):
        return copy_to_device(torch.from_numpy(matrix), device)


def _create_resize_matrix(input_size: int, size: int, step: float, linear: bool) -> np.ndarray:  # noqa: FBT001
    positions = _center_indices(np.arange(size, dtype=np.float64), input_size, step)
    return create_interpolation_matrix(input_size, positions, step, linear=linear)


def _create_gaussian_matrix(size: int, sigma: float, stride: int) -> np.ndarray:
    distance = compute_offsets(size, np.arange(0, size, stride)) / sigma
    return normalize_rows(np.exp(-0.5 * distance**2))


def _create_laplacian_matrix(size: int) -> np.ndarray:
    gradient = np.diff(np.eye(size, dtype=np.float32), axis=0)
    return -gradient.T @ gradient


def resample_volume(volume: Volume, grid: Grid, *, linear: bool = False, fill_value: float = 0.0) -> Volume:
    """Resample `volume` to `grid` in world space. Voxels outside its field of view get `fill_value`."""
    import torch

    volume = volume.reorient(AxisTransform.align_to(volume.grid, grid.directions))
    mapping = np.linalg.solve(volume.affine, grid.affine)[:3]  # from output indices to input indices
    steps = np.diag(mapping)
    if (np.abs(mapping[:, :3] - np.diag(steps)) @ grid.shape).max() > MAX_ALIGNED_DRIFT_VOXELS:
        return Volume(_resample_oblique(volume.data, mapping, grid.shape, fill_value, linear=linear), grid.affine)
    data = torch.as_tensor(volume.data, dtype=torch.float32)
    for axis in np.argsort(np.divide(grid.shape, data.shape)).tolist():  # downsample first, to limit memory
        size = data.shape[axis]
        positions = torch.arange(grid.shape[axis], dtype=torch.float64) * steps[axis] + mapping[axis, 3]
        if len(positions) == size and (positions - torch.arange(size)).abs().max() <= POSITION_TOLERANCE_VOXELS:
            continue
        data = apply_matrix(data, create_interpolation_matrix(size, positions, steps[axis], linear=linear), axis)
        is_outside = (positions - (size - 1) / 2).abs() > size / 2 + POSITION_TOLERANCE_VOXELS
        data.movedim(axis, 0)[is_outside] = fill_value
    return Volume(data.numpy(), grid.affine)


def _resample_oblique(
    data: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...], fill_value: float, *, linear: bool
) -> np.ndarray:
    from scipy import ndimage

    # Where the output voxels are larger, blur first so that each averages what it covers.
    steps = np.linalg.norm(mapping[:, :3], axis=1)
    sigmas = ANTIALIASING_SIGMA * np.sqrt(np.maximum(steps**2 - 1, 0))
    blurred = gaussian_filter(data.astype(np.float32, copy=False), sigmas.tolist())
    order = 1 if linear else 3
    values = ndimage.affine_transform(blurred, mapping, output_shape=shape, order=order, mode="nearest")
    is_inside = ndimage.affine_transform(
        np.ones(data.shape, np.uint8), mapping, output_shape=shape, order=0, mode="grid-constant"
    )
    return np.where(is_inside, values, np.float32(fill_value))


def sample_trilinear(volumes: Tensor, positions: Tensor) -> Tensor:
    """Interpolate `volumes` (channel, x, y, z) at voxel `positions` (X, Y, Z, 3), with zero padding."""
    from torch.nn import functional

    size = positions.new_tensor(volumes.shape[1:])
    grid = ((2 * positions + 1) / size - 1).flip(-1)
    return functional.grid_sample(volumes[None].float(), grid[None], align_corners=False)[0]
