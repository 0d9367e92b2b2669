"""Detection of slices that hold only zeros or noise, where their neighbors show that the head continues."""

import numpy as np
import torch

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import Volume
from ksurf.flags.coverage import MAX_SLAB_THICKNESS_MM
from ksurf.flags.finding import Finding
from ksurf.operators.resampling import gaussian_filter
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD

SMOOTHING_SIGMA_MM = 4.0
SAMPLE_SPACING_MM = 4.0
RANGE_PERCENTILES = (2, 99.8)
MAX_EMPTY_RANGE_RATIO = 0.25  # to the intensity range of the slices on either side
MIN_NEIGHBOR_RANGE = 0.5  # in units of the intensity scale
MIN_NEIGHBOR_AREA_RATIO = 0.6  # to the largest cross-section
MAX_NOISE_FLOOR = 0.5  # in those units; a small field of view can lie wholly within tissue


def detect_empty_slices(image: Volume, is_acquired: np.ndarray) -> Finding:
    """Test `image` (x, y, slice), in units of the intensity scale.

    A slice where `is_acquired` is false has no k-space samples. It is unreliable too, but has a warning of its own.
    """
    pixel_mm = image.grid.voxel_mm[:2]
    stride = max(1, int(SAMPLE_SPACING_MM / pixel_mm.max()))
    coarse = gaussian_filter(torch.as_tensor(image.data), [*SMOOTHING_SIGMA_MM / pixel_mm, 0])[
        ::stride, ::stride
    ].numpy()
    low, high = np.percentile(coarse, RANGE_PERCENTILES, axis=(0, 1))
    ranges = np.minimum(high - np.minimum(low, MAX_NOISE_FLOOR), 1)
    envelope = np.minimum(np.maximum.accumulate(ranges), np.maximum.accumulate(ranges[::-1])[::-1])
    is_empty = (envelope > MIN_NEIGHBOR_RANGE) & (ranges < MAX_EMPTY_RANGE_RATIO * envelope)
    if image.grid.fov_mm[2] <= MAX_SLAB_THICKNESS_MM:
        is_empty |= _find_empty_end_slices(coarse, np.ptp(image.data, axis=(0, 1)) == 0)
    is_empty &= is_acquired
    measures = {"empty_slice_count": float(is_empty.sum())}
    is_unreliable = is_empty | ~is_acquired
    if not is_unreliable.any():
        return Finding(measures)
    region = Volume(np.broadcast_to(is_unreliable, image.shape).copy(), image.affine)
    if not is_empty.any():
        return Finding(measures, unreliable_region=region)
    message = (
        f"{is_empty.sum()} of the {len(is_empty)} slices hold no signal, although they lie within the head. What the "
        "result shows there was not measured, and its uncertainty was raised. Check the export of the scan."
    )
    return Finding(measures, Diagnostic("empty_slices", message), region)


def _find_empty_end_slices(image: np.ndarray, is_constant: np.ndarray) -> np.ndarray:
    """Return the constant slices at either end of a thin slab that adjoin a large cross-section of the head."""
    is_empty = np.zeros_like(is_constant)
    indices = np.flatnonzero(~is_constant)
    if indices.size:
        areas = (image > FOREGROUND_THRESHOLD).sum((0, 1))
        is_large = areas > MIN_NEIGHBOR_AREA_RATIO * areas.max()
        is_empty[: indices[0]] = is_large[indices[0]]
        is_empty[indices[-1] + 1 :] = is_large[indices[-1]]
    return is_empty
