"""The pipeline from a DICOM directory, zip archive or file to one volume and its affine."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import KsurfError
from ksurf.io.body_part import check_body_part
from ksurf.io.contrast_detection import ContrastEvidence
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.dicom.attributes import SERIES_KEYWORDS
from ksurf.io.readers.dicom.completeness import (
    check_damaged_files,
    check_image_count,
    check_sibling_files,
    infer_slice_spacing,
)
from ksurf.io.readers.dicom.files import InputFile, open_files
from ksurf.io.readers.dicom.frames import FLOAT32_BYTES, Frame, read_headers
from ksurf.io.readers.dicom.inheritance import build_source_header, list_instances
from ksurf.io.readers.dicom.pixels import decode_frames
from ksurf.io.readers.dicom.selection import find_candidates, keep_magnitudes, select_stack
from ksurf.io.readers.dicom.series import Stack
from ksurf.io.series import Series
from ksurf.io.slice_stack import LPS_TO_RAS, compute_slice_step
from ksurf.io.validation import check_size
from ksurf.scans.scan import SPATIAL_AXES

OTHER_MODALITIES = ("CT", "PT", "NM", "US", "CR", "DX", "MG", "XA")
DEFAULT_SPACING_MM = 1.0

NON_MAGNITUDE_SKIPPED = Diagnostic(
    "non_magnitude_skipped", "The magnitude images were read, and the phase, real or imaginary ones skipped."
)
LOSSY_COMPRESSION = Diagnostic(
    "lossy_compression", "The images have undergone lossy compression, which can remove fine detail."
)
STACKED_BY_INSTANCE_NUMBER = Diagnostic(
    "slices_stacked_by_instance_number", "The slices have no positions, so they were stacked by instance number."
)
DEFAULT_THICKNESS = Diagnostic(
    "default_slice_thickness",
    f"The single slice has no thickness, so {DEFAULT_SPACING_MM:g} mm was assumed. Override it with `voxel_size`.",
)


def read_dicom(path: Path, options: ReadOptions, series: Series | None = None) -> RawArray:
    """Read `series`, or else the selected one, as an image of shape (column, row, slice)."""
    # pydicom's warnings about invalid values quote them, and they may identify the patient.
    with warnings.catch_warnings(action="ignore"), _open_series(path, series) as files:
        frames, damaged_files = read_headers(files)
        source_frames = [frame for frame in frames if not frame.is_own_output]
        if damaged_files and not source_frames:
            raise damaged_files[0].error
        stacks = find_candidates(frames, options.select)
        name = select_stack(stacks, options.select) if series is None else _find_series(stacks, series)
        stack = stacks[name]
        raw = RawArray(
            format="DICOM",
            data=np.empty(0),
            axes=SPATIAL_AXES,
            fourier="",
            assumptions=check_damaged_files(stack, frames, damaged_files),
            paths=sorted({frame.file.path for frame in stack.frames + source_frames if frame.file.path}),
            identity=stack.identity,
            is_own_output=stack.first_frame.is_own_output,
        )
        _check_stack(stack, options)
        if stack.first_frame.file.path == path:
            check_sibling_files(path, stack, frames)
        if series is not None:
            raw.selection = series.name
        elif len(keep_magnitudes(stacks)) > 1:
            raw.selection = name_selection(name)
        elif len(stacks) > 1:
            raw.assumptions.append(NON_MAGNITUDE_SKIPPED)
        raw.contrast_evidence = extract_contrast_evidence(stack.first_frame, is_one_of_several=bool(raw.selection))
        series_frame_count = _count_series_frames(stack, stacks)
        _set_geometry(raw, stack, options, series_frame_count)
        raw.assumptions += check_image_count(stack, series_frame_count)
        _set_pixels_and_header(raw, stack)
    return raw


def name_selection(stack_name: str) -> str:
    return f"series-{stack_name.replace('.', '-')}"


def _open_series(path: Path, series: Series | None) -> AbstractContextManager[list[InputFile]]:
    """Open only the files of `series`, so that the time for a study does not grow with the square of its size."""
    return nullcontext(list(map(InputFile.from_path, series.paths))) if series and series.paths else open_files(path)


def _find_series(stacks: dict[str, Stack], series: Series) -> str:
    for name, stack in stacks.items():
        if stack.identity == series.identity:
            return name
    raise KsurfError(f"{series.name} changed while the study was read. Run the command again.")


def extract_contrast_evidence(frame: Frame, *, is_one_of_several: bool) -> ContrastEvidence:
    inversion_terms = ("IR",) if frame.get_text("InversionRecovery") == "YES" else ()
    return ContrastEvidence(
        labels=frame.get_key(("SeriesDescription", "ProtocolName")),
        codes=(frame.get_text("AcquisitionContrast"), *frame.image_type[2:]),
        scanning_sequence=(*frame.attributes.get("ScanningSequence", ()), *inversion_terms),
        repetition_ms=frame.get_number("RepetitionTime"),
        echo_ms=frame.get_number("EffectiveEchoTime") or frame.get_number("EchoTime"),
        inversion_ms=frame.get_number("InversionTimes") or frame.get_number("InversionTime"),
        ignores_file_name=is_one_of_several,
    )


def _count_series_frames(stack: Stack, stacks: dict[str, Stack]) -> int:
    """Return the number of distinct frames in the series of `stack`, over all echoes, components and time points."""
    series_key = stack.first_frame.get_key(SERIES_KEYWORDS)
    return sum(
        len(other.frames) for other in stacks.values() if other.first_frame.get_key(SERIES_KEYWORDS) == series_key
    )


def _check_stack(stack: Stack, options: ReadOptions) -> None:
    first = stack.first_frame
    if stack.defect:
        raise KsurfError(stack.defect)
    check_size((len(stack.frames), *first.shape), FLOAT32_BYTES)
    check_image_kind(stack, options)


def check_image_kind(stack: Stack, options: ReadOptions) -> None:
    """Raise unless `stack` holds MR magnitude images of a head."""
    first = stack.first_frame
    if (modality := first.get_text("Modality")) in OTHER_MODALITIES:
        raise KsurfError(f"the modality is {modality}, not MR. Give an MR series.")
    if "MOSAIC" in first.image_type:
        raise KsurfError("the series is a Siemens mosaic. Convert it to NIfTI with dcm2niix first.")
    # Phase-sensitive inversion recovery stores its anatomical image as the real component.
    is_inversion_recovery = "IR" in first.image_type or first.get_number("InversionTime") > 0
    if not first.is_magnitude and not (first.complex_component == "real" and is_inversion_recovery):
        raise KsurfError(
            f"the series holds {first.complex_component} images, and ksurf needs magnitude images. "
            "Export the magnitude series, or choose it with `select`."
        )
    if first.get_text("PhotometricInterpretation") == "MONOCHROME1":
        raise KsurfError("the images are inverted (MONOCHROME1). Export the series as MONOCHROME2.")
    body_parts = {name for frame in stack.frames for name in frame.get_key(("BodyPartExamined", "CodeMeaning"))}
    for body_part in sorted(body_parts):
        check_body_part(body_part, options)


def _set_geometry(raw: RawArray, stack: Stack, options: ReadOptions, series_frame_count: int) -> None:
    """Set the thickness and the affine of `raw` or, if the slices have no positions, only the voxel size."""
    first = stack.first_frame
    raw.thickness_mm = max(first.get_number("SliceThickness"), 0) or None
    spacing_mm = abs(first.get_number("SpacingBetweenSlices")) or raw.thickness_mm
    pixel_mm = first.get_numbers("PixelSpacing", 2)
    if pixel_mm is not None:
        pixel_mm = pixel_mm[::-1]  # PixelSpacing gives the distance between rows first
    if first.direction_cosines is None:
        if len(stack.frames) > 1:
            raw.assumptions.append(STACKED_BY_INSTANCE_NUMBER)
            _check_instance_numbers(stack, spacing_mm or DEFAULT_SPACING_MM)
        if spacing_mm and pixel_mm is not None:
            raw.voxel_mm = [*pixel_mm, spacing_mm]
        return
    positions = np.array([frame.position for frame in stack.frames])
    if len(positions) > 1:
        complete_spacing_mm = None if options.has_voxel_size else infer_slice_spacing(stack, series_frame_count)
        step = compute_slice_step(positions, [frame.display_name for frame in stack.frames], complete_spacing_mm)
    else:
        step = np.cross(*first.direction_cosines) * (spacing_mm or DEFAULT_SPACING_MM)
        if not spacing_mm:
            raw.assumptions.append(DEFAULT_THICKNESS)
    if pixel_mm is not None:
        affine = np.eye(4)
        affine[:3] = np.column_stack([*(first.direction_cosines * pixel_mm[:, None]), step, positions[0]])
        raw.affine = LPS_TO_RAS @ affine


def _check_instance_numbers(stack: Stack, spacing_mm: float) -> None:
    """Raise `KsurfError` for a gap in the instance numbers of classic slices that have no positions."""
    if stack.first_frame.frame_count == 1:
        locations_mm = np.array([[frame.serial_number * spacing_mm] for frame in stack.frames])
        compute_slice_step(locations_mm, [frame.display_name for frame in stack.frames])


def _set_pixels_and_header(raw: RawArray, stack: Stack) -> None:
    planes = dict(decode_frames(stack.frames))
    raw.data = np.stack([planes[frame] for frame in stack.frames]).T
    raw.dicom = build_source_header(stack.frames)
    raw.dicom_instances = list_instances(stack.frames)
    if raw.dicom.get("LossyImageCompression") == "01":
        raw.assumptions.append(LOSSY_COMPRESSION)
