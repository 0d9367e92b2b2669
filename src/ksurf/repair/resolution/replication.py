"""Detection of nearest-neighbor upsampling along an image axis, from regular runs of equal planes."""

from dataclasses import dataclass

import numpy as np

from ksurf.repair.resolution.lattice import MIN_UPSAMPLING_FACTOR

MIN_RUN_COUNT = 8
SCREENING_STRIDE = 8
MAX_BOUNDARY_ERROR = 0.75  # in voxels; rounding moves the boundary of a run by up to 0.5


@dataclass(frozen=True, eq=False)
class Replication:
    """Source plane i is centered at the image index `start + step * i`, and image plane `indices[i]` is a copy."""

    start: float
    step: float
    indices: np.ndarray


def detect_replication(image: np.ndarray, axis: int) -> Replication | None:
    planes = np.moveaxis(image, axis, 0)
    if _fit_runs(planes[:, ::SCREENING_STRIDE, ::SCREENING_STRIDE]) is None:
        return None
    return _fit_runs(planes)


def _fit_runs(planes: np.ndarray) -> Replication | None:
    is_nonzero = planes != 0  # a mask can have been applied after the upsampling
    boundaries = np.flatnonzero(((planes[1:] != planes[:-1]) & is_nonzero[1:] & is_nonzero[:-1]).any((1, 2))) + 0.5
    if len(boundaries) <= MIN_RUN_COUNT:
        return None
    run_indices = np.arange(len(boundaries))
    step, intercept = np.polyfit(run_indices, boundaries, 1)
    if step < MIN_UPSAMPLING_FACTOR or np.abs(intercept + step * run_indices - boundaries).max() > MAX_BOUNDARY_ERROR:
        return None
    first, last = np.floor((np.array([0, len(planes) - 1]) - intercept) / step)
    centers = intercept + step * (np.arange(first, last + 1) + 0.5)
    return Replication(float(centers[0]), float(step), np.rint(centers).astype(int).clip(0, len(planes) - 1))
