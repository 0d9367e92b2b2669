"""Detection of data that are in another domain, k-space or image, than `fourier` states.

The power along an axis is concentrated near DC in k-space, and spread over the object in the image. By Parseval's
theorem that profile does not depend on the domain of the other axes, so each axis is tested separately.
"""

import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.repair.arrays import compute_power, compute_profile, normalize_peak, transform_to_image
from ksurf.scans.scan import Scan

# Widths are the effective number of samples that hold the power, as a fraction of the axis length.
MAX_KSPACE_WIDTH = 0.2
MIN_IMAGE_WIDTH = 0.2
MIN_WIDTH_RATIO = 3.0
MAX_KSPACE_SAMPLES = 1.6  # the width in samples that counts as concentrated on a short axis
MIN_FLAT_WIDTH = 0.55  # no k-space of a head is this wide
MAX_ECHO_OFFSET = 0.1  # as a fraction of the axis length
MIN_AXIS_LENGTH = 4
MIN_LONG_AXIS = 16
MIN_SHOULDER_RATIO = 3.0  # of the power next to the peak to the median power


class DomainMismatchError(KsurfError):
    """The data are plainly not in the domain that `fourier` states. `reason` names the likely value."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} If the options are right, `repair=False` skips this check.")
        self.reason = reason


def check_domain(scan: Scan, *, has_interference: bool) -> None:
    likely_axes = infer_fourier_axes(scan)
    # Along the readout, a strong tone is concentrated in the image and spread in k-space.
    is_explained = has_interference and len(likely_axes) == len(scan.fourier) - 1
    if likely_axes != scan.fourier and not is_explained:
        raise DomainMismatchError(_describe_mismatch(scan, likely_axes))


def _describe_mismatch(scan: Scan, likely_axes: tuple[int, ...]) -> str:
    if not scan.is_complex:
        return (
            "the array looks like the magnitude or the real part of k-space, not like an image. Give complex "
            f'k-space with `fourier="{_format_axes(scan, likely_axes)}"`, or the reconstructed image.'
        )
    return (
        f"the data were read as {_describe_domain(scan, scan.fourier)}, but look like "
        f'{_describe_domain(scan, likely_axes)}. Give `fourier="{_format_axes(scan, likely_axes) or "none"}"`.'
    )


def infer_fourier_axes(scan: Scan) -> tuple[int, ...]:
    """Return the axes that are in k-space. An axis without clear evidence keeps its stated domain."""
    if scan.trajectory is not None or np.median(scan.grid.shape) < MIN_LONG_AXIS:
        return scan.fourier
    data, _ = normalize_peak(scan.data)
    power = compute_power(data)
    profiles = [compute_profile(power, axis) for axis in range(3)]
    is_narrow = [_is_concentrated(profile) for profile in profiles]
    axes = set(scan.fourier)
    for axis, profile in enumerate(profiles):
        is_fourier = axis in scan.fourier
        if np.count_nonzero(profile) < MIN_AXIS_LENGTH or is_narrow[axis] == is_fourier:
            continue
        if not is_fourier and not _has_peak_at_dc(profile):
            continue
        width = _compute_width(profile)
        transformed_width = _compute_width(compute_profile(compute_power(transform_to_image(data, [axis])), axis))
        min_ratio = min(MIN_WIDTH_RATIO, len(profile) / 2)
        if not is_fourier:
            if transformed_width > max(min_ratio * width, MIN_IMAGE_WIDTH):
                axes.add(axis)
        elif width > min_ratio * transformed_width or (width > MIN_FLAT_WIDTH and sum(is_narrow) == 2):
            axes.remove(axis)  # 2D slices with unrelated phases are spread in both domains
    # One hot voxel is concentrated too, but has no neighbors that decay from it.
    if not scan.fourier and sum(_has_shoulders(profiles[axis]) for axis in axes) < (1 if scan.is_complex else 2):
        return ()
    return tuple(sorted(axes))


def _has_shoulders(profile: np.ndarray) -> bool:
    neighbors = profile.take(profile.argmax() + np.array([-1, 1]), mode="wrap")
    return len(profile) >= MIN_LONG_AXIS and bool(neighbors.mean() > MIN_SHOULDER_RATIO * np.median(profile))


def _compute_width(profile: np.ndarray) -> float:
    """Return the participation ratio of `profile`, over its length."""
    return float(profile.sum() ** 2 / np.square(profile).sum() / len(profile))


def _is_concentrated(profile: np.ndarray) -> bool:
    return _compute_width(profile) < max(MAX_KSPACE_WIDTH, MAX_KSPACE_SAMPLES / len(profile))


def _has_peak_at_dc(profile: np.ndarray) -> bool:
    """Return whether the peak is near index N // 2, or at index 0 as without an fftshift."""
    peak_index = int(profile.argmax())
    return peak_index == 0 or abs(peak_index - len(profile) // 2) <= 1 + MAX_ECHO_OFFSET * len(profile)


def _describe_domain(scan: Scan, axes: tuple[int, ...]) -> str:
    return f"{len(axes)}D k-space ({_format_axes(scan, axes)})" if axes else "an image"


def _format_axes(scan: Scan, axes: tuple[int, ...]) -> str:
    return "".join(sorted(scan.source.fourier_names[axis] for axis in axes))
