"""The repair of a resampled or zero-filled `Scan`: its return to the grid of its true resolution."""

from dataclasses import replace

import numpy as np

from ksurf.core.diagnostics import Repair
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import MIN_PIXELS, AxisTransform, Grid, Volume, format_dimensions
from ksurf.repair.records import record_repair
from ksurf.repair.resolution.recovery import STATED, ZERO_FILLING, Recovery, recover_resolution
from ksurf.scans.scan import SPATIAL_AXES, Scan

CODE = "resolution_restored"
MIN_THICKNESS_FRACTION = 0.5  # of the true slice spacing; a smaller stated thickness is that of the resampled grid
MIN_REPORTED_ROTATION_DEGREES = 0.5
# High-resolution protocols are routinely interpolated to 1 mm, as from 1 x 1 x 2 mm or 1.33 mm isotropic. Such a scan
# is already at about the output's resolution, and stays on its grid.
MAX_FINE_RESOLUTION_MM = 2.2
MAX_FINE_VOXEL_VOLUME_MM3 = 2.6
MIN_FINE_STORED_VOLUME_MM3 = 0.7


def restore_resolution(
    scan: Scan, resolution_mm: tuple[float, float, float] | None = None, *, estimate: bool = True
) -> Scan:
    """Return a real image on the grid of its true resolution, with the input's grid in `source.stored_grid`.

    `resolution_mm` states the resolution along x, y and z, as the read options name the axes. With `estimate` false,
    only that is used. Any other scan, and an image at its true resolution, is returned as it is.
    """
    if scan.is_complex or scan.fourier:
        if resolution_mm is not None:
            raise KsurfError(
                "`resolution` applies to magnitude images only, and this scan is "
                f"{'k-space' if scan.fourier else 'a complex image'}. Leave it out."
            )
        return scan
    volume = scan.compute_zero_filled()
    stated_mm = None
    if resolution_mm is not None:
        stated_mm = [resolution_mm[SPATIAL_AXES.index(name)] for name in scan.source.fourier_names]
        _check_stated_resolution(volume.grid, stated_mm)
    recovery = recover_resolution(volume, stated_mm, estimate=estimate)
    grid = recovery.volume.grid
    if not recovery.causes or (stated_mm is None and _is_fine_scan(volume.grid, grid)):
        return scan
    restored = replace(
        scan,
        data=np.ascontiguousarray(recovery.volume.data[None], np.float32),
        grid=grid,
        fov_shape=None,
        thickness_mm=_choose_thickness(scan, grid),
        source=replace(scan.source, stored_grid=scan.stored_grid),
    )
    return record_repair(restored, _describe_recovery(volume, recovery))


def _check_stated_resolution(grid: Grid, stated_mm: list[float]) -> None:
    counts = np.minimum(grid.shape, grid.fov_mm / stated_mm)
    if np.median(counts).round() < MIN_PIXELS:
        raise KsurfError(
            f"`resolution` of {format_dimensions(stated_mm)} mm leaves fewer than {MIN_PIXELS} pixels across a slice "
            f"of the field of view, {format_dimensions(grid.fov_mm)} mm. Give the acquired voxel size in mm."
        )


def _is_fine_scan(stored_grid: Grid, true_grid: Grid) -> bool:
    return bool(
        true_grid.voxel_mm.max() <= MAX_FINE_RESOLUTION_MM
        and true_grid.voxel_mm.prod() <= MAX_FINE_VOXEL_VOLUME_MM3
        and stored_grid.voxel_mm.prod() >= MIN_FINE_STORED_VOLUME_MM3
    )


def _choose_thickness(scan: Scan, grid: Grid) -> float | None:
    slice_axis = AxisTransform.slices_last(grid).order[2]
    spacing_mm = grid.voxel_mm[slice_axis]
    is_resampled = not np.isclose(spacing_mm, scan.grid.voxel_mm[slice_axis], rtol=0.01)
    if scan.thickness_mm is None or (is_resampled and scan.thickness_mm <= MIN_THICKNESS_FRACTION * spacing_mm):
        return None
    return scan.thickness_mm


def _describe_recovery(volume: Volume, recovery: Recovery) -> Repair:
    grid = recovery.volume.grid
    resolution_mm = grid.voxel_mm.round(2)
    trace = np.trace(volume.grid.orthogonalize().directions.T @ grid.orthogonalize().directions)
    cosine = np.clip((trace - 1) / 2, -1, 1)
    rotation_degrees = float(np.degrees(np.arccos(cosine)))
    causes = sorted(set(recovery.causes.values()))
    operations = [cause if cause == ZERO_FILLING else f"{cause} interpolation" for cause in causes if cause != STATED]
    message = (
        f"The image has voxels of {format_dimensions(volume.grid.voxel_mm)} mm, but "
        f"{'a stated' if STATED in causes else 'a true'} resolution of {format_dimensions(resolution_mm)} mm"
    )
    if rotation_degrees >= MIN_REPORTED_ROTATION_DEGREES:
        operations.append(f"a rotation by {rotation_degrees:.0f} degrees")
    if operations:
        message += f", after {' and '.join(operations)}"
    details: dict[str, int | float | str | list[int | float]] = {
        "resolution_mm": resolution_mm.tolist(),
        "rotation_degrees": round(rotation_degrees, 1),
        "cause": ", ".join(causes),
    }
    return Repair(CODE, f"{message}. It was reconstructed at that resolution.", details)
