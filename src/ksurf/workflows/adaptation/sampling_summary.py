"""Classifying an in-plane sampling mask: zero filling, partial Fourier and the undersampling pattern."""

from dataclasses import dataclass

import numpy as np

from ksurf.operators.masks import Pattern

MIN_FULL_FRACTION = 0.96  # above this, an extent or a sampling fraction counts as complete
MIN_WHOLE_LINE_DENSITY = 0.95
GAP_PERCENTILES = (15, 85)
OUTER_GAP_COUNT = 3


@dataclass(frozen=True)
class SamplingSummary:
    """The part of k-space that was acquired."""

    zero_fill: float  # acquired resolution over pixel size
    partial_fourier: float = 1.0
    patterns: tuple[Pattern, ...] = ("full",)  # those that could have given the mask
    sampling_fraction: float = 1.0


def summarize_mask(mask: np.ndarray) -> SamplingSummary:
    """Summarize a boolean mask (x, y), whose DC sample is at index N // 2."""
    offsets = [np.flatnonzero(mask.any(1 - axis)) - mask.shape[axis] // 2 for axis in (0, 1)]
    extents = [min(1.0, (2 * np.abs(offsets[axis]).max() + 1) / mask.shape[axis]) for axis in (0, 1)]
    zero_fill = 1 / max(extents) if max(extents) < MIN_FULL_FRACTION else 1.0
    if mask.sum() < MIN_WHOLE_LINE_DENSITY * len(offsets[0]) * len(offsets[1]):
        sampling_fraction = min(1.0, float(mask.mean()) * zero_fill**2)
        return SamplingSummary(zero_fill, patterns=("radial", "random"), sampling_fraction=sampling_fraction)
    phase_axis = int(np.argmin([len(offsets[axis]) / mask.shape[axis] for axis in (0, 1)]))
    line_offsets = offsets[phase_axis]
    line_count = mask.shape[phase_axis]
    sampling_fraction = min(1.0, len(line_offsets) / line_count * zero_fill)
    gaps = np.diff(line_offsets)
    if (gaps > 1).any():
        patterns: tuple[Pattern, ...] = ("equispaced",) if _is_equispaced(gaps) else ("cartesian", "staggered")
        return SamplingSummary(zero_fill, patterns=patterns, sampling_fraction=sampling_fraction)
    if sampling_fraction > MIN_FULL_FRACTION:
        return SamplingSummary(zero_fill)
    if extents[phase_axis] * zero_fill > MIN_FULL_FRACTION:
        return SamplingSummary(zero_fill, partial_fourier=0.5 + min(-line_offsets[0], line_offsets[-1]) / line_count)
    return SamplingSummary(zero_fill, patterns=("central",), sampling_fraction=sampling_fraction)


def _is_equispaced(gaps: np.ndarray) -> bool:
    """Return whether the index differences `gaps` between acquired lines are constant outside the center."""
    outer_gaps = gaps[gaps > 1]
    low, high = np.percentile(outer_gaps, GAP_PERCENTILES)
    is_constant = high - low <= 1
    return bool(is_constant and (gaps[-OUTER_GAP_COUNT:] > 1).all())
