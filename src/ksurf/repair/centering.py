"""Detection of an image that is shifted by half its field of view, as `fftshift(fft2(image))` leaves it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ksurf.core.diagnostics import Repair
from ksurf.core.geometry import get_other_axes
from ksurf.repair.arrays import compute_power, compute_profile, normalize_peak, shift_kspace
from ksurf.repair.records import record_repair
from ksurf.scans.scan import SPATIAL_AXES, Scan

CODE = "image_centered"
MIN_PROFILE_SIZE = 16
BAND_FRACTION = 1 / 16  # of the field of view, on each side of the center and of the edge
MAX_CENTER_RATIO = 0.5  # of the power at the center to that at the darker edge
MIN_HARMONIC = 0.1  # the profile's first cosine coefficient, relative to its mean
MIN_IMAGE_AXIS_COUNT = 2
BACKGROUND_PERCENTILE = 5
MIN_SEAM_SIZE = 4
MIN_SEAM_RATIO = 1.5


def center_image(scan: Scan, coil_images: np.ndarray) -> Scan:
    """Shift the scan along each axis on which the object lies across the edge. `coil_images` is zero-filled."""
    normalized = normalize_peak(coil_images)[0]
    power = _compute_clipped_power(normalized)
    axes = _find_split_axes(power, scan)
    if axes and not scan.is_complex:
        # A negative background, as after z-scoring, has power too. The axes must also be split above that level.
        background = min(0, np.percentile(normalized, BACKGROUND_PERCENTILE))
        if _find_split_axes(_compute_clipped_power(normalized - background), scan) != axes:
            return scan
    if not axes:
        return scan
    # The object can fill the slice axis, and `fftshift` without `axes` also reorders 2D slices.
    if len(axes) == 2:
        (axis,) = get_other_axes(*axes)
        if _has_swapped_halves(np.sqrt(power), axis, is_fourier=axis in scan.fourier):
            axes = [0, 1, 2]
    shifts = [-(size // 2) if axis in axes else 0 for axis, size in enumerate(scan.grid.shape)]
    centered = replace(
        scan,
        data=_shift_data(scan.data, scan.fourier, shifts),
        mask=None if scan.mask is None else _roll_image_axes(scan.mask, scan.fourier, shifts),
        calibration=None if scan.calibration is None else _shift_data(scan.calibration, scan.fourier, shifts),
    )
    message = (
        f"The image was split across the edges of the field of view along {', '.join(SPATIAL_AXES[a] for a in axes)}, "
        "as after a missing ifftshift, and was shifted by half the field of view."
    )
    return record_repair(centered, Repair(CODE, message, {"shift_voxels": [*shifts]}))


def undo_centering(kspace: np.ndarray, fourier: tuple[int, ...], repairs: Iterable[Repair]) -> np.ndarray:
    """Convert the k-space (coil, x, y, z) of a scan with `repairs` back to the input's convention."""
    for repair in repairs:
        if repair.code == CODE:
            shifts = cast(list[int], repair.details["shift_voxels"])
            return _shift_data(kspace, fourier, [-shift for shift in shifts])
    return kspace


def _compute_clipped_power(coil_images: np.ndarray) -> np.ndarray:
    power = compute_power(coil_images)
    return power.clip(max=power.mean(), out=power)  # a bright scalp must not outweigh the brain


def _find_split_axes(power: np.ndarray, scan: Scan) -> list[int]:
    axes = [axis for axis in scan.fourier or range(3) if _is_split_at_edge(compute_profile(power, axis))]
    if len(axes) < MIN_IMAGE_AXIS_COUNT:
        return axes if scan.fourier else []
    # A tightly cropped head with a bright scalp has such profiles too, but air in its corners.
    corners = center = power
    for axis in axes:
        size = power.shape[axis]
        offsets = np.arange(-round(BAND_FRACTION * size), round(BAND_FRACTION * size))
        corners, center = corners.take(offsets, axis), center.take(size // 2 + offsets, axis)
    return axes if center.mean() < MAX_CENTER_RATIO * corners.mean() else []


def _is_split_at_edge(profile: np.ndarray) -> bool:
    size = len(profile)
    if size < MIN_PROFILE_SIZE:
        return False
    width = round(BAND_FRACTION * size)
    center = np.median(np.sort(profile[size // 2 - width : size // 2 + width])[:width])
    edge = min(profile[:width].mean(), profile[-width:].mean())
    harmonic = (profile * np.cos(2 * np.pi * np.arange(size) / size)).mean()
    return bool(center < MAX_CENTER_RATIO * edge and harmonic > MIN_HARMONIC * profile.mean())


def _has_swapped_halves(magnitude: np.ndarray, axis: int, *, is_fourier: bool) -> bool:
    """Return whether the discontinuity at the end of the stack lies between its two central slices instead."""
    size = magnitude.shape[axis]
    if size < MIN_SEAM_SIZE:
        return False
    steps = compute_profile(np.square(magnitude - np.roll(magnitude, 1, axis)), axis)
    if is_fourier:  # most likely shifted like the other axes, unless the object lies clear of the edges
        profile = compute_profile(np.square(magnitude), axis)
        return bool(steps[size // 2] > steps[0]) and not _is_split_at_edge(np.roll(profile, size // 2))
    return bool(steps[size // 2] > MIN_SEAM_RATIO * np.delete(steps, size // 2).max())


def _shift_data(data: np.ndarray, fourier: tuple[int, ...], shifts: Sequence[int]) -> np.ndarray:
    fourier_shifts = [shift if axis in fourier else 0 for axis, shift in enumerate(shifts)]
    return _roll_image_axes(shift_kspace(data, fourier_shifts), fourier, shifts)


def _roll_image_axes(array: np.ndarray, fourier: tuple[int, ...], shifts: Sequence[int]) -> np.ndarray:
    return np.roll(array, [0 if axis in fourier else shift for axis, shift in enumerate(shifts)], (-3, -2, -1))
