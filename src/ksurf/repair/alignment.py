"""Estimation of the phase difference and the motion between two repeats of one acquisition.

Each function yields alignments with an increasing number of parameters, so that the caller can stop at the first that
explains the difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec

from ksurf.core.geometry import Grid, Volume, get_other_axes
from ksurf.operators.resampling import gaussian_filter
from ksurf.repair.arrays import (
    compute_frequency_grid,
    get_array_axes,
    shift_kspace,
    transform_to_image,
    transform_to_kspace,
)
from ksurf.scans.scan import Scan

NEWTON_ITERATIONS = 6
MAX_NEWTON_STEP = 0.5  # voxels
MIN_PHASE_MAP_FRACTION = 0.9  # of k-space; aliasing invalidates a phase map
PHASE_MAP_SIGMA_MM = 15.0
REGISTRATION_SIGMAS_MM = (6.0, 2.5)
MIN_REGISTRATION_SLICES = 8  # thinner stacks are registered in-plane only


@dataclass(frozen=True, eq=False)
class Alignment:
    """The aligned k-space (coil, x, y, z) of a repeat, and the size of the correction."""

    kspace: np.ndarray
    parameter_count: int
    phase_degrees: float = 0.0
    shift_mm: float = 0.0
    rotation_degrees: float = 0.0


def align_kspace(
    kspace: np.ndarray,
    reference: np.ndarray,
    is_shared: np.ndarray,
    is_signal: np.ndarray,
    scan: Scan,
    axes: tuple[int, ...],
) -> Iterator[Alignment]:
    """Correct a phase for each slice, then also a translation along `axes`, then also a smooth phase map."""
    yield _correct_phase(kspace, reference, is_signal, axes)
    if scan.trajectory is not None:
        return
    shifts = _estimate_shifts(kspace, reference, is_signal, axes)
    alignment = _correct_phase(shift_kspace(kspace, shifts.tolist()), reference, is_signal, axes)
    shift_mm = float(np.linalg.norm(shifts * scan.grid.voxel_mm))
    alignment = replace(alignment, shift_mm=shift_mm, parameter_count=alignment.parameter_count + len(axes))
    yield alignment
    if is_shared.mean() >= MIN_PHASE_MAP_FRACTION:
        yield _correct_phase_map(alignment, reference, scan.grid.voxel_mm, axes)


def _correct_phase(
    kspace: np.ndarray, reference: np.ndarray, is_signal: np.ndarray, axes: tuple[int, ...]
) -> Alignment:
    correlations = ((reference * kspace.conj()).sum(0) * is_signal).sum(get_array_axes(axes), keepdims=True)
    phases = np.angle(correlations)
    typical_phase = abs(phases.flat[np.abs(correlations).argmax()])
    return Alignment(kspace * np.exp(1j * phases), phases.size, float(np.degrees(typical_phase)))


def _estimate_shifts(
    kspace: np.ndarray, reference: np.ndarray, is_signal: np.ndarray, axes: tuple[int, ...]
) -> np.ndarray:
    """Return the shifts (3,) in voxels that maximize the cross-correlation's magnitude, summed over the slices."""
    cross_spectrum = (reference * kspace.conj()).sum(0) * is_signal
    correlation = np.abs(transform_to_image(cross_spectrum, axes)).sum(get_other_axes(*axes), keepdims=True)
    shape = np.array(correlation.shape)
    shifts = (np.unravel_index(correlation.argmax(), correlation.shape) - shape // 2).astype(float)
    slopes = np.column_stack(
        [
            2 * np.pi * np.broadcast_to(compute_frequency_grid(is_signal.shape, axis), is_signal.shape)[is_signal]
            for axis in axes
        ]
    )
    for _ in range(NEWTON_ITERATIONS):
        shifted = shift_kspace(cross_spectrum, (-shifts).tolist())
        samples = (shifted * np.exp(-1j * np.angle(shifted.sum(get_array_axes(axes), keepdims=True))))[is_signal]
        weights = np.abs(samples)
        centered = slopes - weights @ slopes / max(weights.sum(), np.finfo(float).tiny)  # an off-center echo
        step = np.linalg.lstsq((centered.T * weights) @ centered, -samples.imag @ centered)[0]
        shifts[list(axes)] += step.clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
    return shifts


def _correct_phase_map(
    alignment: Alignment, reference: np.ndarray, voxel_mm: np.ndarray, axes: tuple[int, ...]
) -> Alignment:
    image = transform_to_image(alignment.kspace, axes)
    spectrum = transform_to_kspace((transform_to_image(reference, axes) * image.conj()).sum(0), axes)
    window = np.ones(spectrum.shape, np.float32)
    for axis in axes:
        window *= np.exp(
            -2 * (np.pi * compute_frequency_grid(window.shape, axis) * PHASE_MAP_SIGMA_MM / voxel_mm[axis]) ** 2
        )
    phase_map = np.angle(transform_to_image(spectrum * window, axes))
    return replace(
        alignment,
        kspace=transform_to_kspace(image * np.exp(1j * phase_map), axes),
        parameter_count=alignment.parameter_count + round(float(window.sum())),
    )


def align_image(kspace: np.ndarray, reference: np.ndarray, scan: Scan, axes: tuple[int, ...]) -> Iterator[Alignment]:
    """Register a real image rigidly. `kspace` and `reference` are the images' FFTs along the in-plane `axes`."""
    from scipy import ndimage

    from ksurf.operators.registration import measure_rotation_degrees  # SimpleITK is slow to import

    moving, fixed = (transform_to_image(data, axes)[0].real for data in (kspace, reference))
    grid = Grid.create_centered(fixed.shape, scan.grid.voxel_mm)
    shifts = _estimate_shifts(kspace, reference, np.ones(fixed.shape, bool), axes)
    transform = _register_images(moving, fixed, grid, -shifts * grid.voxel_mm, axes)
    matrix = np.linalg.solve(grid.affine, transform @ grid.affine)
    resampled = ndimage.affine_transform(moving, matrix, order=3, mode="nearest")
    coverage = ndimage.affine_transform(np.ones_like(moving), matrix, order=1, mode="grid-constant")
    resampled = np.where(coverage > 0.5, resampled.clip(min(0, moving.min())), fixed)
    yield Alignment(
        transform_to_kspace(resampled[None], axes),
        parameter_count=6,
        shift_mm=float(np.linalg.norm(transform[:3, 3])),
        rotation_degrees=measure_rotation_degrees(transform),
    )


def _register_images(
    moving: np.ndarray, fixed: np.ndarray, grid: Grid, translation_mm: np.ndarray, axes: tuple[int, ...]
) -> np.ndarray:
    """Return the rigid transform T in the world space of `grid`, with moving(T p) = fixed(p)."""
    from ksurf.operators.registration import register_rigidly

    (slice_axis,) = get_other_axes(*axes)
    is_volume = fixed.shape[slice_axis] >= MIN_REGISTRATION_SLICES
    is_free = [is_volume or index in (slice_axis, *(3 + axis for axis in axes)) for index in range(6)]
    transform = from_matvec(np.eye(3), translation_mm)
    for sigma_mm in REGISTRATION_SIGMAS_MM:
        blurred_fixed, blurred_moving = (
            Volume(gaussian_filter(image, (sigma_mm / grid.voxel_mm).tolist()), grid.affine)
            for image in (fixed, moving)
        )
        transform, _ = register_rigidly(
            blurred_fixed, blurred_moving, np.ones(grid.shape, bool), transform, sigma_mm / 2, is_free
        )
    return transform
