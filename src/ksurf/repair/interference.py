"""Detection and removal of narrow-band interference, which draws a zipper line across the field of view.

A tone has one frequency along the readout and one amplitude, but another phase in each readout. Anatomy differs from it
in two ways: it does not span the field of view in most slices, and its amplitude varies between readouts.
"""

from dataclasses import dataclass, replace

import numpy as np

from ksurf.core.diagnostics import Diagnostic, Repair
from ksurf.core.geometry import get_other_axes
from ksurf.repair.arrays import (
    TINY,
    blur_periodic,
    compute_frequency_grid,
    compute_power,
    get_array_axes,
    get_kspace_plane_axes,
    normalize_peak,
    transform_to_image,
    transform_to_kspace,
)
from ksurf.repair.records import record_repair, record_warning
from ksurf.scans.scan import SPATIAL_AXES, Scan

SEGMENT_COUNT = 8  # along a line; all but one must exceed their neighbors
NEIGHBOR_DISTANCES = (3, 4, 5, 6)  # in pixels, beyond the main lobe of a tone that lies between two pixels
LEVEL_QUANTILE = 0.3  # of the power in a segment; edges of the anatomy lie above it
MIN_POWER_RATIO = 4.0
MIN_RELATIVE_POWER = 5e-5  # of the mean image power; fainter lines are invisible
MIN_PIXELS = 32
EDGE_PIXELS = 2  # a receiver's DC offset leaves a harmless line at the edge of the field of view
MAX_SLICES = 8  # that are searched
MAX_TONES = 6
FREQUENCY_OVERSAMPLING = 16
WEIGHT_BLUR_PASSES = 8
FIT_ITERATIONS = 2
SPARSE_ITERATIONS = 12
SPARSE_THRESHOLD = 3.0  # relative to the median residual


@dataclass(frozen=True)
class ZipperLine:
    """A line at `index` along `readout_axis`, whose high-pass power is `power_ratio` times its neighbors'."""

    readout_axis: int
    index: int
    power_ratio: float


def remove_interference(scan: Scan, coil_images: np.ndarray) -> Scan:
    """Subtract tones from Cartesian k-space, and warn of any line that remains. `coil_images` is zero-filled."""
    axes = get_kspace_plane_axes(scan)
    first_line = line = find_zipper_line(coil_images, axes)
    if first_line is None:
        return scan
    if scan.mask is not None and set(axes) <= set(scan.fourier):
        kspace, peak = normalize_peak(scan.data)
        indices: list[int | float] = []
        while line is not None and line.readout_axis == first_line.readout_axis and len(indices) < MAX_TONES:
            if any(abs(line.index - index) < min(NEIGHBOR_DISTANCES) for index in indices):
                break  # the amplitude is not constant
            kspace = kspace - _fit_tone(kspace, scan.mask, scan.fourier, line)
            indices.append(line.index)
            line = find_zipper_line(transform_to_image(kspace, scan.fourier), axes)
        if line is None:
            location = f"{SPATIAL_AXES[first_line.readout_axis]} index {', '.join(map(str, sorted(indices)))}"
            message = f"Narrow-band interference (a zipper line) was subtracted at {location}."
            repair = Repair("interference_removed", message, {"axis": first_line.readout_axis, "indices": indices})
            return record_repair(replace(scan, data=kspace * peak), repair)
    message = (
        f"A zipper line from narrow-band interference crosses the image at {SPATIAL_AXES[first_line.readout_axis]} "
        f"index {first_line.index}, and cannot be separated from the anatomy. Disregard the result along that line."
    )
    return record_warning(scan, Diagnostic("interference_not_removed", message))


def find_zipper_line(coil_images: np.ndarray, axes: tuple[int, ...]) -> ZipperLine | None:
    """Return the strongest line along either of the in-plane `axes`, if any."""
    planes = coil_images.transpose(0, *(axis + 1 for axis in (*axes, *get_other_axes(*axes))))
    if min(planes.shape[1:3]) < MIN_PIXELS:
        return None
    planes, _ = normalize_peak(planes[..., :: -(-planes.shape[3] // MAX_SLICES)])
    min_power = MIN_RELATIVE_POWER * compute_power(planes).mean() + TINY
    lines = []
    for readout_axis, oriented in zip(axes, (planes, planes.swapaxes(1, 2)), strict=True):
        ratios, levels = _compare_columns(oriented, min_power)
        is_line = ratios > MIN_POWER_RATIO
        if is_line.any():
            index = int((levels * is_line).argmax())
            if EDGE_PIXELS <= index < len(ratios) - EDGE_PIXELS or ratios[index] > MIN_POWER_RATIO**2:
                lines.append(ZipperLine(readout_axis, index, float(ratios[index])))
    return max(lines, key=lambda line: line.power_ratio, default=None)


def _compare_columns(planes: np.ndarray, min_power: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's power ratio to its neighbors, and its power, for `planes` (coil, column, row, slice)."""
    power = compute_power(np.diff(planes, 2, axis=2)) / 6  # the kernel's squared norm
    segments = np.array_split(power, SEGMENT_COUNT, axis=1)
    levels = np.stack([np.quantile(segment.reshape(len(power), -1), LEVEL_QUANTILE, axis=1) for segment in segments])
    sides = [
        np.mean([np.roll(levels, sign * distance, axis=1) for distance in NEIGHBOR_DISTANCES], axis=0)
        for sign in (-1, 1)
    ]
    ratios = levels / (np.maximum(*sides) + min_power)
    return np.sort(ratios, axis=0)[1], np.median(levels, axis=0)


def _fit_tone(kspace: np.ndarray, mask: np.ndarray, fourier: tuple[int, ...], line: ZipperLine) -> np.ndarray:
    """Return the tone's k-space (coil, x, y, z), by least squares with low weights where the anatomy is strong."""
    axis = line.readout_axis
    array_axis = axis - 3
    phase_axes = tuple(other for other in fourier if other != axis)
    tone = np.zeros_like(kspace)
    for _ in range(FIT_ITERATIONS):
        variance = blur_periodic(compute_power(kspace - tone), fourier, WEIGHT_BLUR_PASSES)
        density = blur_periodic(mask.astype(np.float32), fourier, WEIGHT_BLUR_PASSES)
        weights = mask * density / (variance + np.float32(1e-12))
        weighted = kspace * (weights / (weights.sum(array_axis, keepdims=True) + TINY))
        position = _estimate_tone_position(weighted, line)
        waveform = np.exp(-2j * np.pi * position * compute_frequency_grid(mask.shape, axis)).astype(np.complex64)
        projections = (weighted * waveform.conj()).sum(array_axis, keepdims=True)
        is_acquired = mask.any(array_axis, keepdims=True)
        tone = _fit_constant_modulus(projections, is_acquired, phase_axes) * waveform * mask
    return tone


def _estimate_tone_position(weighted: np.ndarray, line: ZipperLine) -> float:
    """Return the peak of the periodogram near `line`, in pixels from the center of the field of view."""
    readouts = np.moveaxis(weighted, line.readout_axis + 1, -1)
    size = readouts.shape[-1]
    offsets = np.arange(-FREQUENCY_OVERSAMPLING, FREQUENCY_OVERSAMPLING + 1) / FREQUENCY_OVERSAMPLING
    positions = line.index - size // 2 + offsets
    basis = np.exp(2j * np.pi * compute_frequency_grid(readouts.shape, 2)[:, None] * positions)
    spectrum = np.abs(readouts.reshape(-1, size) @ basis.astype(np.complex64)).sum(0, dtype=float)
    peak = 1 + int(spectrum[1:-1].argmax())
    before, center, after = spectrum[peak - 1 : peak + 2]
    vertex = np.clip(0.5 * (before - after) / min(before - 2 * center + after, -TINY), -1, 1)
    return float(positions[peak] + vertex / FREQUENCY_OVERSAMPLING)


def _fit_constant_modulus(projections: np.ndarray, is_acquired: np.ndarray, phase_axes: tuple[int, ...]) -> np.ndarray:
    """Return the tone's part of `projections` (coil, x, y, z), which has one value for each readout.

    The remainder is anatomy that is confined to the line. It is modeled as sparse, so that a small lesion on the line
    is not absorbed into the phases.
    """
    array_axes = get_array_axes(phase_axes)
    readout_counts = is_acquired.sum(array_axes, keepdims=True).clip(1).astype(np.float32)
    anatomy = np.zeros_like(projections)
    for _ in range(SPARSE_ITERATIONS):
        remainder = projections - anatomy * is_acquired
        modulus = np.abs(remainder)
        tone = remainder / (modulus + TINY) * (modulus.sum(array_axes, keepdims=True) / readout_counts)
        image = transform_to_image(np.where(is_acquired, projections - tone, anatomy), phase_axes)
        magnitude = np.sqrt(compute_power(image))
        is_structure = magnitude > SPARSE_THRESHOLD * np.median(magnitude, array_axes, keepdims=True)
        anatomy = transform_to_kspace(image * is_structure, phase_axes)
    return tone
