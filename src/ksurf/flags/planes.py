"""Selection and resampling of the slices that the motion and aliasing detectors test. Planes are (slice, x, y)."""

import numpy as np
import torch
from torch import Tensor

from ksurf.operators.resampling import gaussian_filter, resize_axis

HEAD_THRESHOLD = 0.45  # in units of the intensity scale
HEAD_SMOOTHING_SIGMA_MM = 3.0
MAX_SLICE_COUNT = 12


def select_slices(image: np.ndarray, min_area_ratio: float = 0.5, max_count: int = MAX_SLICE_COUNT) -> list[int]:
    """Return evenly spread slices of `image` (x, y, slice) that have `min_area_ratio` of the largest head area."""
    areas = np.count_nonzero(image > HEAD_THRESHOLD, axis=(0, 1))
    indices = np.flatnonzero(areas >= min_area_ratio * areas.max())
    return np.unique(indices[np.linspace(0, len(indices) - 1, max_count).round().astype(int)]).tolist()


def extract_planes(image: np.ndarray, slice_indices: list[int]) -> Tensor:
    return torch.as_tensor(image[..., slice_indices], dtype=torch.float32).movedim(-1, 0).contiguous()


def resample_planes(planes: Tensor, pixel_mm: np.ndarray, new_pixel_mm: float) -> Tensor:
    """Resample to square pixels over the same field of view."""
    for axis, size_mm in zip((-2, -1), pixel_mm.tolist(), strict=True):
        step = new_pixel_mm / size_mm
        planes = resize_axis(planes, max(1, round(planes.shape[axis] / step)), step, axis)
    return planes


def segment_head(planes: Tensor, pixel_mm: np.ndarray | float) -> Tensor:
    sigmas = HEAD_SMOOTHING_SIGMA_MM / np.broadcast_to(pixel_mm, 2)
    return gaussian_filter(planes, sigmas.tolist()) > HEAD_THRESHOLD
