"""Construction of a validated `Scan` from a reader's `RawArray` and the read options."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import AxisTransform, Grid
from ksurf.io.axes import LENGTH_EXAMPLES, fit_layout, fit_mask, parse_axes, parse_fourier
from ksurf.io.contrast_detection import DetectedContrast, detect_contrast
from ksurf.io.orientation import Geometry, build_geometry, rename_axes
from ksurf.io.raw_array import OptionRequiredError, RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.trajectory import fit_trajectory
from ksurf.io.validation import MAX_COILS, MAX_VOXEL_MM, NUMERIC_DTYPE_KINDS, check_size, check_values
from ksurf.scans.repeats import Repeats, average_repeats
from ksurf.scans.scan import SPATIAL_AXES, Layout, Scan, Source

MIN_NOISE_SAMPLES_PER_COIL = 8
MASK_FROM_ZEROS = Diagnostic(
    "mask_from_zeros", "Samples that are exactly zero were taken as not acquired; `mask` overrides this."
)
COILS_COMBINED = Diagnostic("coils_combined", "The coils' magnitude images were combined by their root sum of squares.")


def build_scan(raw: RawArray, options: ReadOptions, stem: str = "scan", paths: tuple[Path, ...] = ()) -> Scan:
    """Validate `raw` and apply `options`, whose mask and trajectory must have been read into `raw` already."""
    check_size(raw.data.shape)
    if raw.data.dtype.kind not in NUMERIC_DTYPE_KINDS:
        raise KsurfError(f"the array has the non-numeric type {raw.data.dtype}. Save real or complex numbers.")
    _check_required_options(raw, options)
    layout = fit_layout(raw.data.shape, _get_axis_names(raw, options))
    data = _convert_to_standard(raw.data, layout)
    if raw.trajectory is not None and raw.matrix is None:
        trajectory, matrix = fit_trajectory(raw.trajectory, layout)
        raw = replace(raw, trajectory=trajectory, matrix=matrix, fourier="xyz"[: trajectory.shape[-1]])
    raw, is_file_order = rename_axes(raw, layout)
    geometry = build_geometry(raw, options, raw.matrix or data.shape[2:], is_file_order=is_file_order)
    assumptions = [*raw.assumptions, *geometry.assumptions]
    fourier = _find_fourier_axes(raw, options, geometry.grid)
    data, mask = _apply_sampling_mask(data, raw, layout, fourier, assumptions)
    average = _average_repeats(data, mask, assumptions, is_image=not fourier)
    if len(average) > 1 and not np.iscomplexobj(average):
        assumptions.append(COILS_COMBINED)
        average = np.hypot.reduce(average, axis=0, keepdims=True)
    average = np.array(average, order="C")
    repeats = _collect_repeats(data, mask, average) or _convert_repeats(raw, layout, mask, average)
    contrast = detect_contrast(raw.contrast_evidence, stem, options.contrast)
    assumptions += contrast.assumptions
    source = _build_source(raw, stem, paths, layout, geometry, contrast, assumptions)
    return Scan(
        average,
        geometry.grid,
        fourier,
        None if mask is None else np.array(mask.any((0, 1)), order="C"),
        trajectory=raw.trajectory,
        thickness_mm=_choose_thickness(raw, options),
        oriented=geometry.orientation_source != "unknown",
        noise_covariance=_estimate_noise_covariance(raw.noise, len(average)),
        calibration=None if raw.acs_kspace is None else layout.to_standard(raw.acs_kspace)[0],
        padded_fraction=raw.padded_fraction,
        fov_shape=geometry.fov_shape,
        contrast=contrast.name,
        source=replace(source, fourier_names=_get_fourier_names(options, geometry.grid)),
        repeats=repeats,
    )


def _check_required_options(raw: RawArray, options: ReadOptions) -> None:
    """Raise `OptionRequiredError` for all the properties that neither the file nor `options` state."""
    missing = {}  # `inspect --json` stores these keys, so their wording is fixed
    alternative = ""
    if raw.axes is None and options.axes is None:
        missing["the order of its axes"] = '`axes="x,y,z"`'
    is_complex = np.iscomplexobj(raw.data) or "complex" in _get_axis_names(raw, options)
    if raw.fourier is None and options.fourier is None and is_complex and raw.trajectory is None:
        missing["which axes are in k-space"] = '`fourier="xy"` (or none)'
    if raw.affine is None and raw.voxel_mm is None and not options.has_voxel_size:
        missing["the voxel size in mm"] = LENGTH_EXAMPLES["voxel_size"]
        alternative = f" The field of view may replace the voxel size, in the form {LENGTH_EXAMPLES['fov']}."
    if missing:
        raise OptionRequiredError(
            f"the input holds an array of shape {raw.data.shape} but does not give {', nor '.join(missing)}. "
            f"Add the true values, in the form {' '.join(missing.values())}.{alternative}",
            missing,
        )


def _get_axis_names(raw: RawArray, options: ReadOptions) -> tuple[str, ...]:
    if options.axes is not None:
        return parse_axes(options.axes).names
    return raw.axes or ()


def _convert_to_standard(data: np.ndarray, layout: Layout) -> np.ndarray:
    """Convert the file's array to float32 or complex64 of shape (repeat, coil, x, y, z)."""
    if layout.complex_axis is not None and np.iscomplexobj(data):
        raise KsurfError(f"the array is {data.dtype} already, so it has no complex axis. Check `axes`.")
    with np.errstate(over="ignore"):
        data = data.astype(np.complex64 if np.iscomplexobj(data) else np.float32, copy=False)
    data = layout.to_standard(layout.reshape_to_named(data))
    if data.shape[1] > MAX_COILS:
        raise KsurfError(f"the array has {data.shape[1]} coils, over the limit of {MAX_COILS}. Check `axes`.")
    return data


def _find_fourier_axes(raw: RawArray, options: ReadOptions, grid: Grid) -> tuple[int, ...]:
    """Return the k-space axes. `fourier` refers to the names in `axes` or, without that, to the patient's axes.

    A value that repeats the file's own, as `inspect` prints it, changes nothing.
    """
    file_fourier = parse_fourier(raw.fourier or "")
    if options.fourier is None or raw.trajectory is not None:
        return file_fourier
    fourier = parse_fourier(options.fourier)
    if fourier == file_fourier:
        return fourier
    names = _get_fourier_names(options, grid)
    return tuple(sorted(names.index(SPATIAL_AXES[axis]) for axis in fourier))


def _get_fourier_names(options: ReadOptions, grid: Grid) -> str:
    """Return the letter by which `fourier` names each axis of `grid`."""
    order = range(3) if options.axes is not None else AxisTransform.to_ras(grid).order
    return "".join(SPATIAL_AXES[order.index(axis)] for axis in range(3))


def _apply_sampling_mask(
    data: np.ndarray, raw: RawArray, layout: Layout, fourier: tuple[int, ...], assumptions: list[Diagnostic]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `data` with unacquired samples set to 0 and, for Cartesian k-space, the mask (repeat, 1, x, y, z)."""
    if fourier and not np.iscomplexobj(data):
        raise KsurfError(
            f"the array, of shape {layout.shape}, is real, but k-space is complex. If an axis holds real and "
            "imaginary parts, name it complex in `axes`. For an image, omit `fourier`."
        )
    if not fourier or raw.trajectory is not None:
        if raw.mask is not None:
            raise KsurfError("a mask was given, but the data are not Cartesian k-space. Omit `mask`, or add `fourier`.")
        return data, None
    if raw.mask is None:
        mask = (data != 0).any(1, keepdims=True)
        if not mask.all():
            assumptions.append(MASK_FROM_ZEROS)
        return data, mask
    mask = fit_mask(raw.mask, layout, fourier).all(1, keepdims=True)
    if not mask.any():
        raise KsurfError("the mask keeps no sample. Give 1 where a sample was acquired.")
    mask = np.broadcast_to(mask, (len(data), 1, *data.shape[2:]))
    return np.where(mask, data, 0), mask


def _average_repeats(
    data: np.ndarray, is_acquired: np.ndarray | None, assumptions: list[Diagnostic], *, is_image: bool
) -> np.ndarray:
    """Validate the values, and return their mean (coil, x, y, z) over the repeats in which each was acquired."""
    if is_image and (is_nan := np.isnan(data)).any():
        message = f"{np.count_nonzero(is_nan):,} NaN values were taken as background, and set to 0."
        assumptions.append(Diagnostic("nan_as_background", message))
        data = np.where(is_nan, 0, data)
        is_acquired = ~is_nan
    check_values(data)
    if len(data) == 1:
        return data[0]
    assumptions.append(Diagnostic("repeats_averaged", f"The {len(data)} repeats were averaged."))
    return average_repeats(data, is_acquired)


def _collect_repeats(data: np.ndarray, mask: np.ndarray | None, average: np.ndarray) -> Repeats | None:
    """Copy the repeats (repeat, coil, x, y, z), if there are several. NaN in an image becomes the others' mean."""
    if len(data) == 1:
        return None
    if data.shape[1] > len(average):
        data = np.hypot.reduce(data, axis=1, keepdims=True)
    data = np.ascontiguousarray(np.where(np.isnan(data), average, data))
    return Repeats(data, None if mask is None else np.array(mask[:, 0], order="C"), average)


def _convert_repeats(raw: RawArray, layout: Layout, mask: np.ndarray | None, average: np.ndarray) -> Repeats | None:
    """Convert the repeats of a reader that averaged them itself. `mask` is that of the average."""
    if raw.repeats is None or mask is None or "repeat" in layout.axes or layout.complex_axis is not None:
        return None
    data = np.concatenate([layout.to_standard(layout.reshape_to_named(repeat)) for repeat in raw.repeats]) * mask
    return Repeats(data, data.any(1), average)


def _choose_thickness(raw: RawArray, options: ReadOptions) -> float | None:
    """Return the slice thickness in mm, or None if it is not stated."""
    if options.thickness is not None:
        if not 0 < options.thickness <= MAX_VOXEL_MM:
            raise KsurfError(f"`thickness` must be in (0, {MAX_VOXEL_MM:g}] mm, got {options.thickness:g}.")
        return float(options.thickness)  # 4 and 4.0 must give one fingerprint
    # Some headers give the thickness of the whole slab instead.
    return raw.thickness_mm if 0 < (raw.thickness_mm or 0) <= MAX_VOXEL_MM else None


def _estimate_noise_covariance(noise: np.ndarray | None, coil_count: int) -> np.ndarray | None:
    """Return the (coil, coil) covariance of a noise scan (coil, sample), or None if the scan is unusable."""
    if noise is None or len(noise) != coil_count or noise.shape[1] < MIN_NOISE_SAMPLES_PER_COIL * coil_count:
        return None
    covariance = np.atleast_2d(np.cov(noise.astype(np.complex128)))
    return covariance if np.isfinite(covariance).all() and np.trace(covariance).real > 0 else None


def _build_source(
    raw: RawArray,
    stem: str,
    paths: tuple[Path, ...],
    layout: Layout,
    geometry: Geometry,
    contrast: DetectedContrast,
    assumptions: list[Diagnostic],
) -> Source:
    if raw.dicom is not None and not geometry.is_from_header:
        raw.dicom.pop("FrameOfReferenceUID", None)  # overridden geometry is not in the source's frame of reference
    return Source(
        format=raw.format,
        stem=stem,
        paths=tuple(dict.fromkeys((*paths, *raw.paths))),
        layout=layout,
        assumptions=tuple(assumptions),
        dicom=raw.dicom,
        selection=raw.selection,
        dicom_instances=raw.dicom_instances,
        identity=raw.identity,
        is_own_output=raw.is_own_output,
        orientation_source=geometry.orientation_source,
        contrast_source=contrast.source,
        other_contrast=contrast.other_name,
    )
