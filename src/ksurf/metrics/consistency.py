"""Consistency metrics: the result, resampled to the acquisition grid, against the data-consistent image."""

import numpy as np
import torch

from ksurf.core.geometry import AxisTransform, Volume
from ksurf.operators.resampling import gaussian_filter, resample_volume

BIN_COUNT = 48
LESION_SIGMAS_MM = (2.0, 4.0)
SHADING_SIGMA_MM = 20.0
MAD_TO_STANDARD_DEVIATION = 1.4826
MIN_RELATIVE_DEVIATION = 0.005  # of the mean intensity of the head, for a scan without noise
MIN_FOV_OVERLAP = 0.99  # of a voxel


def compute_agreement(enhanced: Volume, data_consistent_image: Volume, foreground: np.ndarray) -> float | None:
    """Return the Pearson correlation in `foreground`, a mask on the acquisition grid; None if it is undefined."""
    degraded = resample_volume(enhanced, data_consistent_image.grid).data
    mask = foreground & (degraded != 0)  # a grid given with `like` may exclude part of the scan
    samples = np.stack([degraded[mask], data_consistent_image.data[mask]])
    if not mask.any() or not np.ptp(samples, axis=1).all():
        return None
    return float(np.corrcoef(samples)[0, 1])


def compute_disagreement(enhanced: Volume, data_consistent_image: Volume) -> Volume:
    """Return the result minus the scan on the acquisition grid, in robust standard deviations within the head.

    The result is meant to have more contrast than the scan, so a monotonic intensity mapping is fitted and applied
    first. A lesion is faint in the scan's units, and stands out only against the residual elsewhere. Each voxel has
    the value of the in-plane smoothing scale at which it stands out most.
    """
    grid = data_consistent_image.grid
    degraded = resample_volume(enhanced, grid).data
    fov = Volume(np.ones_like(enhanced.data), enhanced.affine)
    is_in_fov = resample_volume(fov, grid, linear=True).data > MIN_FOV_OVERLAP
    if not is_in_fov.any():
        return Volume(np.zeros_like(degraded), grid.affine)
    scan = data_consistent_image.data
    knots, knot_values = _fit_monotonic_mapping(degraded[is_in_fov], scan[is_in_fov])
    residual = torch.as_tensor((np.interp(degraded, knots, knot_values) - scan) * is_in_fov).float()
    is_head = is_in_fov & (degraded >= degraded[is_in_fov].mean(dtype=float).clip(max=degraded[is_in_fov].max()))
    sigmas_per_mm = 1 / grid.voxel_mm
    sigmas_per_mm[AxisTransform.slices_last(grid).order[2]] = 0
    residual -= gaussian_filter(residual, (SHADING_SIGMA_MM * sigmas_per_mm).tolist())
    min_deviation = MIN_RELATIVE_DEVIATION * float(np.abs(scan[is_head]).mean()) or 1.0
    scores = np.zeros_like(degraded)
    for sigma_mm in LESION_SIGMAS_MM:
        smoothed = gaussian_filter(residual, (sigma_mm * sigmas_per_mm).tolist()).numpy()
        smoothed /= max(MAD_TO_STANDARD_DEVIATION * float(np.median(np.abs(smoothed[is_head]))), min_deviation)
        scores = np.where(np.abs(smoothed) > np.abs(scores), smoothed, scores)
    return Volume(scores * is_in_fov, grid.affine)


def _fit_monotonic_mapping(values: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots and knot values of a nondecreasing, piecewise linear map from `values` to `targets`."""
    # Bins of equal width in the square root of the intensity resolve the brain despite a far brighter scalp.
    roots = np.sqrt(values - values.min())
    bins = (roots / (roots.max() or 1) * BIN_COUNT).astype(int)
    counts = np.bincount(bins)
    is_occupied = counts > 0
    knots = np.bincount(bins, values)[is_occupied] / counts[is_occupied]
    mean_targets = np.bincount(bins, targets)[is_occupied] / counts[is_occupied]
    return knots, np.maximum.accumulate(mean_targets)
