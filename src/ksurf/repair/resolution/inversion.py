"""Inversion of an interpolation: recovery of the samples on a known source grid.

With A the interpolation and S a sampling of the image at the source's nodes, the samples are (S A)^-1 S y. Unlike the
least-squares solution, this is local, so the edge of a brain mask does not ring into the brain. Along an axis that is
parallel to an image axis, S A is exact. Along an oblique one, it is averaged over the subvoxel position of a node.

The affine of `source_grid` maps source indices to image indices.
"""

from collections.abc import Collection

import numpy as np
import scipy  # loads `ndimage`, which is slow to import, on first use

from ksurf.core.geometry import Grid
from ksurf.repair.resolution.kernels import KERNELS, Kernel, build_kernel_matrix, evaluate_b_spline
from ksurf.repair.resolution.separable import apply_axis_matrices
from ksurf.repair.resolution.source_grid import find_aligned_axes

QUADRATURE_OFFSETS = np.linspace(-2, 2, 41)  # in image voxels, over the support of the B-spline
MIN_RELATIVE_GAIN = 0.02  # a node outside the image is not determined
PROBE_NODES = 16  # the size of the block on which kernels are compared
PROBE_MARGIN_NODES = 4
PROBE_VOXEL_COUNT = 1000
LINEAR_PREFERENCE = 1.3  # after two resamplings no kernel fits well, and the inverse of this one removes most blur
MAX_RELATIVE_ERROR = 0.45  # of the mean absolute difference between neighboring voxels


def identify_kernel(image: np.ndarray, source_grid: Grid, axes: Collection[int], center: np.ndarray) -> str | None:
    """Return the key of `KERNELS` that best reproduces the voxels around the image index `center`, if any does."""
    to_source = np.linalg.inv(source_grid.affine)[:3]
    shape = np.minimum(PROBE_NODES, source_grid.shape)
    start = np.rint(to_source @ [*center, 1] - shape / 2).clip(0, source_grid.shape - shape)
    probe_grid = source_grid.crop_or_pad(tuple(start), tuple(shape.tolist()))
    margin = np.minimum(PROBE_MARGIN_NODES, (shape - 1) / 2)
    points = np.random.default_rng(0).uniform(margin, shape - 1 - margin, (PROBE_VOXEL_COUNT, 3))
    voxels = np.rint(points @ probe_grid.affine[:3, :3].T + probe_grid.affine[:3, 3]).astype(int)
    voxels = voxels.clip(0, np.array(image.shape) - 1)
    positions = voxels @ to_source[:, :3].T + to_source[:, 3] - start
    observed = image[tuple(voxels.T)]
    sampled = _sample_nodes(image, probe_grid)

    def compute_error(name: str) -> float:
        samples = _deconvolve(sampled, probe_grid, axes, KERNELS[name], image.shape)
        x, y, z = (build_kernel_matrix(KERNELS[name], positions[:, axis], shape[axis]) for axis in range(3))
        predicted = np.einsum("pjk,pj,pk->p", np.tensordot(x, samples, 1), y, z)
        return float(np.abs(predicted - observed).mean())

    errors = {name: compute_error(name) for name in KERNELS}
    best_name = min(errors, key=lambda name: errors[name] / (LINEAR_PREFERENCE if name == "linear" else 1))
    neighbors = [image[tuple(np.minimum(voxels + step, np.array(image.shape) - 1).T)] for step in np.eye(3, dtype=int)]
    mean_difference = np.abs(neighbors - observed).mean()
    return best_name if errors[best_name] < MAX_RELATIVE_ERROR * mean_difference else None


def recover_samples(image: np.ndarray, source_grid: Grid, axes: Collection[int], kernel_name: str) -> np.ndarray:
    """Return the samples on `source_grid` from which `image` was interpolated along the source axes `axes`."""
    return _deconvolve(_sample_nodes(image, source_grid), source_grid, axes, KERNELS[kernel_name], image.shape)


def _get_node_positions(source_grid: Grid, axis: int) -> np.ndarray:
    return source_grid.affine[axis, axis] * np.arange(source_grid.shape[axis]) + source_grid.affine[axis, 3]


def _sample_nodes(image: np.ndarray, source_grid: Grid) -> np.ndarray:
    """Apply S, a cubic B-spline without its prefilter. `_deconvolve` removes its blur on the coarser grid."""
    if not find_aligned_axes(source_grid.affine).all():
        return scipy.ndimage.affine_transform(
            image, source_grid.affine, output_shape=source_grid.shape, mode="nearest", prefilter=False
        )
    matrices = [
        build_kernel_matrix(evaluate_b_spline, _get_node_positions(source_grid, axis), image.shape[axis])
        for axis in range(3)
    ]
    return apply_axis_matrices(image, matrices)


def _deconvolve(
    sampled: np.ndarray, source_grid: Grid, axes: Collection[int], kernel: Kernel, image_shape: tuple[int, ...]
) -> np.ndarray:
    """Apply (S A)^-1."""
    frequencies = np.linalg.norm(np.linalg.inv(source_grid.affine)[:3, :3], axis=1)
    is_aligned = find_aligned_axes(source_grid.affine)
    inverses = []
    for axis, size in enumerate(source_grid.shape):
        nodes = np.arange(size, dtype=float)
        if axis not in axes:
            response = build_kernel_matrix(evaluate_b_spline, nodes, size)
        elif is_aligned[axis]:
            positions = _get_node_positions(source_grid, axis)
            voxels = (np.arange(image_shape[axis]) - positions[0]) * frequencies[axis]
            response = build_kernel_matrix(evaluate_b_spline, positions, image_shape[axis])
            response = response @ build_kernel_matrix(kernel, voxels, size)
        else:
            positions = np.add.outer(frequencies[axis] * QUADRATURE_OFFSETS, nodes)
            responses = build_kernel_matrix(kernel, positions.ravel(), size).reshape(-1, size, size)
            response = np.average(responses, axis=0, weights=evaluate_b_spline(QUADRATURE_OFFSETS))
        inverses.append(np.linalg.pinv(response, rcond=MIN_RELATIVE_GAIN))
    return apply_axis_matrices(sampled, inverses)
