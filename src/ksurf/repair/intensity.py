"""Removal of a constant offset and of negative intensities from a real image, and their restoration in the result.

The networks are trained on magnitude images, whose background is at the noise floor.
"""

from dataclasses import dataclass, replace

import numpy as np

from ksurf.core.diagnostics import Repair
from ksurf.repair.arrays import blur_periodic, dilate_mask, get_in_plane_axes
from ksurf.repair.records import record_repair
from ksurf.scans.scan import Scan

CORNER_FRACTION = 0.1  # of each in-plane axis; the corners of the field of view hold air
MAD_TO_STD = 1.4826
RAYLEIGH_MEDIAN_OVER_STD = 1.77  # with the std estimated from the median absolute deviation
MIN_OFFSET_RATIO = 20.0  # to the background's std; the noise floor of 64 coils is at 16
MIN_NEGATIVE_OFFSET_RATIO = 5.0
MIN_OFFSET_FRACTION = 0.05  # of the intensity range
PEAK_PERCENTILE = 99
MAX_SAMPLE_COUNT = 100_000  # for percentiles
# Tissue is negative below both thresholds. Interpolation undershoots by up to a tenth of an edge's height.
NEGATIVE_NOISE_RATIO = 5.0
NEGATIVE_PEAK_FRACTION = 0.2
MIN_NEGATIVE_FRACTION = 1e-3  # of the voxels
REGION_NOISE_RATIO = 1.5  # the blurred image of a negative region is below this multiple of the noise std


@dataclass(frozen=True, eq=False)
class IntensityCorrection:
    """The input image is `offset` + the corrected image + `negative_part`, apart from noise in the background."""

    offset: float = 0.0
    negative_part: np.ndarray | None = None  # (x, y, z)


def correct_intensities(scan: Scan) -> tuple[Scan, IntensityCorrection | None]:
    """Return `scan` as a magnitude-like image, and the correction to invert on the result, if any."""
    if scan.is_complex:
        return scan, None
    image = scan.data[0]
    axes = get_in_plane_axes(scan)
    corners = _extract_corners(image, axes).astype(float)
    level = float(np.median(corners))
    noise_std = MAD_TO_STD * float(np.median(np.abs(corners - level)))
    deviations = image.ravel()[:: 1 + 2 * (image.size // (2 * MAX_SAMPLE_COUNT))].astype(float) - level
    peak = float(np.percentile(np.abs(deviations), PEAK_PERCENTILE))
    threshold = max(NEGATIVE_NOISE_RATIO * noise_std, NEGATIVE_PEAK_FRACTION * peak)
    has_darker_tissue = (deviations < -threshold).mean() > MIN_NEGATIVE_FRACTION
    min_ratio = MIN_OFFSET_RATIO if level > 0 else MIN_NEGATIVE_OFFSET_RATIO
    has_offset = peak > 0 and abs(level) > max(min_ratio * noise_std, MIN_OFFSET_FRACTION * peak)
    if has_offset and not has_darker_tissue:
        return _subtract_offset(scan, level - RAYLEIGH_MEDIAN_OVER_STD * noise_std)
    is_signed = not has_offset and (deviations + level < -threshold).mean() > MIN_NEGATIVE_FRACTION
    if is_signed and (deviations > threshold).any():
        return _split_negative_part(scan, axes, noise_std)
    return scan, None


def _extract_corners(image: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    for axis in axes:
        width = max(1, round(CORNER_FRACTION * image.shape[axis]))
        image = image.take(np.arange(-width, width), axis)
    return image


def _subtract_offset(scan: Scan, offset: float) -> tuple[Scan, IntensityCorrection]:
    message = f"A constant offset of {offset:.4g} was subtracted from the image, and added to the result."
    repair = Repair("offset_removed", message, {"offset": float(f"{offset:.6g}")})
    return record_repair(replace(scan, data=scan.data - offset), repair), IntensityCorrection(offset=offset)


def _split_negative_part(scan: Scan, axes: tuple[int, ...], noise_std: float) -> tuple[Scan, IntensityCorrection]:
    image = scan.data[0]
    is_significant = blur_periodic(image, axes) < -REGION_NOISE_RATIO * noise_std
    is_significant |= image < -NEGATIVE_NOISE_RATIO * noise_std
    is_negative = (image < 0) & dilate_mask(is_significant, axes, 1)
    message = (
        "The image is signed. Its positive part was enhanced, and its negative part, "
        f"{is_negative.mean():.1%} of the voxels, was only interpolated."
    )
    repair = Repair("signed_image_split", message, {"negative_fraction": round(float(is_negative.mean()), 4)})
    positive = replace(scan, data=scan.data.clip(0))
    return record_repair(positive, repair), IntensityCorrection(negative_part=image * is_negative)
