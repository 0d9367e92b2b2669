"""Construction of the source grid of a resampled image from its detected lattice axes.

The grids here are relative to the image: their affines map source indices to image indices, not to millimeters.
"""

from itertools import product

import numpy as np

from ksurf.core.geometry import Grid
from ksurf.repair.resolution.lattice import LatticeAxis
from ksurf.repair.resolution.texture import Texture

UNDETECTED_AXIS_WEIGHT = 1e-4  # in the fit of an orthogonal frame
MAX_DIRECTION_ERROR = 0.01  # in radians; a larger deviation from an orthogonal frame is true shear
MAX_ALIGNED_DRIFT = 0.05  # in source voxels, at the edge of the image; a smaller tilt is an error of the estimate
MAX_SNAP_DISTANCE = 0.04  # in source voxels, to the grid that fills the image's field of view exactly


def build_source_grid(lattice: dict[int, LatticeAxis], texture: Texture, image_shape: tuple[int, ...]) -> Grid:
    """Return the smallest source grid that covers the image. An axis absent from `lattice` keeps its voxel size."""
    frequencies = _complete_frame(lattice, texture.voxel_mm)
    drifts = np.abs(frequencies) * np.array(image_shape) / 2
    frequencies[(drifts < MAX_ALIGNED_DRIFT) & ~np.eye(3, dtype=bool)] = 0
    offsets = np.zeros(3)  # the source index of the image index 0
    for axis, lattice_axis in lattice.items():
        offsets[axis] = lattice_axis.phase - frequencies[axis] @ texture.center
    for axis in np.flatnonzero(find_aligned_axes(frequencies)).tolist():
        frequencies[axis, axis], offsets[axis] = _snap_to_fov(frequencies[axis, axis], offsets[axis], image_shape[axis])
    corners = np.array(list(product(*((0, size - 1) for size in image_shape)))) @ frequencies.T + offsets
    first, last = np.rint(corners.min(0)), np.rint(corners.max(0))
    to_source = np.eye(4)
    to_source[:3] = np.column_stack([frequencies, offsets - first])
    return Grid(tuple((last - first + 1).astype(int).tolist()), np.linalg.inv(to_source))


def find_aligned_axes(matrix: np.ndarray) -> np.ndarray:
    """Return whether each axis of a linear map is decoupled from the other two."""
    is_coupled = (np.abs(matrix[:3, :3]) > 1e-12) & ~np.eye(3, dtype=bool)
    return ~(is_coupled.any(0) | is_coupled.any(1))


def _complete_frame(lattice: dict[int, LatticeAxis], voxel_mm: np.ndarray) -> np.ndarray:
    """Return three reciprocal vectors as rows. The undetected ones are perpendicular to the detected ones."""
    weighted = UNDETECTED_AXIS_WEIGHT * np.eye(3)
    for axis, lattice_axis in lattice.items():
        weighted[axis] = lattice_axis.frequency / voxel_mm
    left_vectors, _, right_vectors = np.linalg.svd(weighted)
    frame = left_vectors @ right_vectors
    per_mm = frame / voxel_mm[:, None]
    for axis in lattice:
        length = np.linalg.norm(weighted[axis])
        is_sheared = np.linalg.norm(weighted[axis] / length - frame[axis]) > MAX_DIRECTION_ERROR
        per_mm[axis] = weighted[axis] if is_sheared else length * frame[axis]
    return per_mm * voxel_mm


def _snap_to_fov(frequency: float, offset: float, size: int) -> tuple[float, float]:
    """Move the cell boundaries onto the edges of the field of view, if both are already near them."""
    edges = frequency * np.array([-0.5, size - 0.5]) + offset + 0.5
    if np.abs(edges - np.rint(edges)).max() > MAX_SNAP_DISTANCE:
        return frequency, offset
    frequency = float(np.ptp(np.rint(edges))) / size
    return frequency, (frequency - 1) / 2
