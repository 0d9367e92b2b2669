"""Detection of residual aliasing: replicas from regular undersampling, and wrap-around from a small field of view."""

import numpy as np
import torch
from torch import Tensor

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import Volume
from ksurf.flags.correlation import TINY
from ksurf.flags.finding import Finding
from ksurf.flags.planes import extract_planes, segment_head, select_slices
from ksurf.operators.resampling import gaussian_filter

MAX_REPLICA_CORRELATION = 0.2
MAX_WRAPPED_FRACTION = 0.28
BAND_SIGMAS_MM = (1.5, 4.0)
MIN_REPLICA_OFFSET = 1 / 8  # of the field of view
PEAK_RADIUS_MM = 6.0
# With wrap-around, the first and the last row are as correlated as adjacent rows. In a cropped image they are not.
EDGE_BAND_SIGMAS_MM = (0.8, 3.0)
MIN_EDGE_CORRELATION = 0.1
MIN_EDGE_CORRELATION_RATIO = 0.7

REPLICAS = Diagnostic(
    "residual_aliasing",
    "Shifted replicas of the head remain in the image, and the result shows them as anatomy. Acquire the center of "
    "k-space fully, and give ksurf the k-space of every coil instead of a zero-filled image.",
)
WRAP_AROUND = Diagnostic(
    "residual_aliasing",
    "The head is larger than the field of view and wraps around, and the result shows the overlap as anatomy. "
    "Enlarge the field of view along the phase-encode axis.",
)


def detect_aliasing(image: Volume) -> Finding:
    """Test the data-consistent `image` (x, y, slice), in units of the intensity scale."""
    pixel_mm = image.grid.voxel_mm[:2]
    planes = extract_planes(image.data, select_slices(image.data))
    replica_correlation = _measure_replicas(planes, pixel_mm)
    wrapped_fraction = _measure_wrap_around(planes, pixel_mm)
    measures = {"replica_correlation": replica_correlation, "wrapped_fraction": wrapped_fraction}
    if replica_correlation > MAX_REPLICA_CORRELATION:
        return Finding(measures, REPLICAS)
    return Finding(measures, WRAP_AROUND if wrapped_fraction > MAX_WRAPPED_FRACTION else None)


def _measure_replicas(planes: Tensor, pixel_mm: np.ndarray) -> float:
    """Return the prominence of the highest peak of the band-passed autocorrelation along either axis."""
    fine, coarse = (gaussian_filter(planes, (sigma_mm / pixel_mm).tolist()) for sigma_mm in BAND_SIGMAS_MM)
    power = torch.fft.rfft2(fine - coarse).abs().square().sum(0)
    autocorrelation = torch.fft.irfft2(power, planes.shape[1:]).numpy()
    autocorrelation /= autocorrelation[0, 0] + TINY
    prominence = autocorrelation
    for axis, radius in enumerate(np.ceil(PEAK_RADIUS_MM / pixel_mm).astype(int)):
        neighbor_sum = np.roll(autocorrelation, radius, axis) + np.roll(autocorrelation, -radius, axis)
        prominence = np.minimum(prominence, autocorrelation - neighbor_sum / 2)
    return max(
        float(line[max(1, int(MIN_REPLICA_OFFSET * len(line))) : len(line) // 2 + 1].max(initial=0))
        for line in (prominence[:, 0], prominence[0])
    )


def _measure_wrap_around(planes: Tensor, pixel_mm: np.ndarray) -> float:
    """Return the largest fraction of the head's lines that continue across the boundary along one axis."""
    head_mask = segment_head(planes, pixel_mm).numpy()
    fractions = [0.0]
    for axis in (1, 2):
        mask = np.moveaxis(head_mask, axis, 0)
        is_touching = mask[0] & mask[-1]
        if len(mask) < 4 or not is_touching.any():
            continue
        rows = planes.movedim(axis, 0)[[-2, -1, 0, 1]]
        fine, coarse = (gaussian_filter(rows, [sigma_mm / pixel_mm[2 - axis]]) for sigma_mm in EDGE_BAND_SIGMAS_MM)
        detail = (fine - coarse).numpy()[:, is_touching]
        detail /= np.linalg.norm(detail, axis=1, keepdims=True) + TINY
        before, across, after = (detail[:-1] * detail[1:]).sum(1)
        if across > max(MIN_EDGE_CORRELATION, MIN_EDGE_CORRELATION_RATIO * (before + after) / 2):
            fractions.append(np.count_nonzero(is_touching) / np.count_nonzero(mask.any(0)))
    return float(max(fractions))
