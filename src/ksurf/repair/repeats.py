"""Alignment of repeated acquisitions before averaging, and rejection of those that disagree with the others."""

from dataclasses import dataclass, replace

import numpy as np

from ksurf.core.diagnostics import Diagnostic, Repair
from ksurf.repair.alignment import Alignment, align_image, align_kspace
from ksurf.repair.arrays import (
    TINY,
    compute_power,
    get_in_plane_axes,
    normalize_peak,
    transform_to_image,
    transform_to_kspace,
)
from ksurf.repair.records import record_repair, record_warning
from ksurf.repair.spikes import despike_kspace, record_spikes
from ksurf.scans.repeats import average_repeats
from ksurf.scans.scan import Scan

SIGNAL_FRACTION = 0.06  # of the k-space samples: the strongest, on which repeats are compared
MIN_SHARED_SAMPLES = 32
# Distances are mean squared differences of those samples, relative to their mean power.
MIN_DISTANCE_REDUCTION = 2e-3  # equal to a phase error of 2.6 degrees
MIN_SIGNIFICANCE = 4.0  # of that reduction, relative to what fitting noise gives
MIN_OUTLIER_RATIO = 4.0  # to the median distance
MIN_OUTLIER_DISTANCE = 0.01
MIN_DISAGREEMENT = 0.03
MIN_DISAGREEMENT_RATIO = 4.0  # to the distance that noise explains
MAX_BLANK_POWER = 0.1  # relative to the median repeat or, of two, to the stronger


@dataclass(frozen=True, eq=False)
class _Stack:
    """Repeats in k-space: `kspace` (repeat, coil, x, y, z), `mask` (repeat, x, y, z) and `is_signal` (x, y, z)."""

    kspace: np.ndarray
    mask: np.ndarray
    is_signal: np.ndarray


def combine_repeats(scan: Scan) -> Scan:
    """Average the scan's repeats again, without spikes and outliers, and aligned to the first that is kept."""
    repeats = scan.repeats
    if repeats is None:
        return scan
    data, peak = normalize_peak(repeats.data)
    mask = np.ones((len(data), *data.shape[2:]), bool) if repeats.mask is None else repeats.mask.copy()
    original_mask = mask.copy()
    original_mean = average_repeats(data, mask[:, None])
    spike_counts = np.zeros(len(data), int)
    if scan.mask is not None:
        for index in range(len(data)):
            despiked = despike_kspace(data[index], mask[index], scan.fourier)
            data[index], mask[index], spike_counts[index] = despiked.data, despiked.mask, despiked.spike_count
    image_axes = () if scan.fourier else get_in_plane_axes(scan)
    kspace = transform_to_kspace(data, image_axes)
    stack = _Stack(kspace, mask, _select_signal(kspace, mask))

    kept = _find_nonblank_repeats(stack)
    aligned, alignments = _align_repeats(scan, stack, kept)
    outliers = _find_outliers(aligned, kept)
    if kept[0] in outliers:  # the others were aligned to a corrupted reference
        aligned, alignments = _align_repeats(scan, stack, [index for index in kept if index not in outliers])
    kept = [index for index in kept if index not in outliers]
    spike_count = int(spike_counts[kept].sum())
    repaired = record_spikes(scan, spike_count) if spike_count else scan
    repaired = _record_changes(repaired, {i: alignments[i] for i in kept if i in alignments}, kept, len(data))
    if any(_has_disagreement(aligned, kept[0], index) for index in kept[1:]):
        message = "The repeats differ by more than noise after their alignment, so their average may be blurred."
        repaired = record_warning(repaired, Diagnostic("repeats_disagree", message))
    if repaired.source.repairs == scan.source.repairs:
        return repaired

    mean = transform_to_image(average_repeats(aligned.kspace[kept], mask[kept, None]), image_axes)
    # A correction preserves what the reader added to the average, such as calibration lines.
    correction = (mean - original_mean) * peak
    if not scan.is_complex:
        return replace(repaired, data=scan.data + correction.real)
    if scan.mask is None:
        return replace(repaired, data=scan.data + correction)
    combined_mask = scan.mask & (mask[kept].any(0) | ~original_mask.any(0))
    return replace(repaired, data=(scan.data + correction) * combined_mask, mask=combined_mask)


def _select_signal(kspace: np.ndarray, mask: np.ndarray) -> np.ndarray:
    power = average_repeats(np.stack([compute_power(repeat) for repeat in kspace]), mask)
    return power >= np.quantile(power[mask.any(0)], 1 - SIGNAL_FRACTION)


def _find_nonblank_repeats(stack: _Stack) -> list[int]:
    """Return the repeats that hold signal, judged on the samples that all of them acquired."""
    indices = np.flatnonzero(stack.mask.any((1, 2, 3)))
    is_shared = stack.is_signal & stack.mask[indices].all(0)
    if np.count_nonzero(is_shared) < MIN_SHARED_SAMPLES:
        return indices.tolist()
    powers = np.array([compute_power(stack.kspace[index][:, is_shared]).mean() for index in indices])
    return indices[powers >= MAX_BLANK_POWER * np.sort(powers)[len(powers) // 2]].tolist()


def _align_repeats(scan: Scan, stack: _Stack, indices: list[int]) -> tuple[_Stack, dict[int, Alignment]]:
    """Align the repeats `indices` to the first of them, each only if that reduces their distance significantly."""
    kspace = stack.kspace.copy()
    reference = kspace[indices[0]]
    axes = scan.fourier or get_in_plane_axes(scan)
    alignments = {}
    for index in indices[1:]:
        is_shared = stack.mask[index] & stack.mask[indices[0]]
        is_compared = stack.is_signal & is_shared
        sample_count = np.count_nonzero(is_compared)
        if sample_count < MIN_SHARED_SAMPLES:
            continue
        if scan.is_complex:
            candidates = align_kspace(kspace[index], reference, is_shared, is_compared, scan, axes)
        else:
            candidates = align_image(kspace[index], reference, scan, axes)
        distance = _compute_distance(kspace[index], reference, is_compared)
        while distance > MIN_DISTANCE_REDUCTION and (alignment := next(candidates, None)):
            new_distance = _compute_distance(alignment.kspace, reference, is_compared)
            noise_reduction = new_distance * alignment.parameter_count / (2 * sample_count)
            significance = MIN_SIGNIFICANCE * (1 + 2 / np.sqrt(alignment.parameter_count))
            if distance - new_distance > max(MIN_DISTANCE_REDUCTION, significance * noise_reduction):
                alignments[index], distance = alignment, new_distance
        if index in alignments:
            kspace[index] = alignments[index].kspace * stack.mask[index]
    return replace(stack, kspace=kspace), alignments


def _compute_distance(kspace: np.ndarray, reference: np.ndarray, is_compared: np.ndarray) -> float:
    samples = reference[:, is_compared]
    return float(compute_power(kspace[:, is_compared] - samples).sum() / (compute_power(samples).sum() + TINY))


def _find_outliers(stack: _Stack, indices: list[int]) -> list[int]:
    """Return the repeats that are far from the median of at least three."""
    is_shared = stack.is_signal & stack.mask[indices].all(0)
    if len(indices) < 3 or np.count_nonzero(is_shared) < MIN_SHARED_SAMPLES:
        return []
    samples = stack.kspace[..., is_shared][indices]
    median = np.median(samples.real, axis=0) + 1j * np.median(samples.imag, axis=0)
    distances = np.square(np.abs(samples - median)).sum((1, 2)) / (np.square(np.abs(median)).sum() + TINY)
    is_outlier = distances > MIN_OUTLIER_RATIO * np.median(distances) + MIN_OUTLIER_DISTANCE
    return np.array(indices)[is_outlier].tolist()


def _has_disagreement(stack: _Stack, first: int, second: int) -> bool:
    """Return whether two repeats differ much more where the signal is strong than where noise dominates."""
    is_shared = stack.mask[first] & stack.mask[second]
    is_compared = stack.is_signal & is_shared
    if np.count_nonzero(is_compared) < MIN_SHARED_SAMPLES:
        return False
    power = compute_power(stack.kspace[first] - stack.kspace[second])
    is_above_noise = power[is_compared].mean() > MIN_DISAGREEMENT_RATIO * np.median(power[is_shared])
    return (
        is_above_noise and _compute_distance(stack.kspace[second], stack.kspace[first], is_compared) > MIN_DISAGREEMENT
    )


def _record_changes(scan: Scan, alignments: dict[int, Alignment], kept: list[int], repeat_count: int) -> Scan:
    """Record the repairs. Repeats are numbered from 1."""
    if alignments:
        phase = max(alignment.phase_degrees for alignment in alignments.values())
        shift = max(alignment.shift_mm for alignment in alignments.values())
        rotation = max(alignment.rotation_degrees for alignment in alignments.values())
        angle = f"{phase:.0f} degrees of phase" if scan.is_complex else f"{rotation:.1f} degrees of rotation"
        message = (
            f"The repeats were aligned to repeat {kept[0] + 1} before averaging, by up to {shift:.1f} mm and {angle}."
        )
        details = {"phase_degrees": phase, "shift_mm": shift, "rotation_degrees": rotation}
        scan = record_repair(scan, Repair("repeats_aligned", message, {k: round(v, 2) for k, v in details.items()}))
    excluded: list[int | float] = [index + 1 for index in range(repeat_count) if index not in kept]
    if excluded:
        numbers = ", ".join(map(str, excluded))
        subject = (
            f"Repeat {numbers} of {repeat_count} was"
            if len(excluded) == 1
            else f"Repeats {numbers} of {repeat_count} were"
        )
        message = f"{subject} inconsistent with the others, and excluded from the average."
        scan = record_repair(scan, Repair("repeats_excluded", message, {"repeats": excluded}))
    return scan
