"""The distance from the outline of a mask, slice by slice.

Every scan's intensity scale needs it, and importing `scipy.ndimage` takes longer than computing it with NumPy.
"""

from collections.abc import Sequence

import numpy as np

from ksurf.operators.connected_components import label_components


def compute_in_plane_depth(mask: np.ndarray, pixel_mm: Sequence[float]) -> np.ndarray:
    """Return each voxel's distance in mm from the outline of `mask` (x, y, slice) in its slice, with holes filled."""
    planes = np.pad(np.moveaxis(mask, 2, 0), [(0, 0), (1, 1), (1, 1)])
    labels = label_components(planes == 0, other_axes=(1,))
    is_exterior = labels == labels[:, :1, :1]
    depth = _compute_distance(is_exterior, pixel_mm)
    return np.moveaxis(depth[:, 1:-1, 1:-1], 0, 2)


def _compute_distance(targets: np.ndarray, pixel_mm: Sequence[float]) -> np.ndarray:
    """Return the exact Euclidean distance to `targets` (slice, x, y), which must include each slice's border."""
    indices = np.arange(targets.shape[2])
    previous_indices = np.maximum.accumulate(np.where(targets, indices, 0), axis=2)
    next_indices = np.minimum.accumulate(np.where(targets, indices, indices[-1])[..., ::-1], axis=2)[..., ::-1]
    row_squares = np.square(np.minimum(indices - previous_indices, next_indices - indices) * float(pixel_mm[1]))
    squares = row_squares.copy()
    for offset in range(1, targets.shape[1]):
        offset_square = (offset * pixel_mm[0]) ** 2
        if offset_square >= squares.max():
            break
        np.minimum(squares[:, offset:], row_squares[:, :-offset] + offset_square, out=squares[:, offset:])
        np.minimum(squares[:, :-offset], row_squares[:, offset:] + offset_square, out=squares[:, :-offset])
    return np.sqrt(squares)
