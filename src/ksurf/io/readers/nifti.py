"""The reader for NIfTI-1, NIfTI-2 and FreeSurfer MGH images, from a file or a nibabel object."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import MAX_LISTED_CHOICES, KsurfError, SelectionRequiredError, prefix_errors
from ksurf.core.geometry import Grid, Volume
from ksurf.io.axes import parse_axes
from ksurf.io.body_part import check_body_part
from ksurf.io.components import check_component
from ksurf.io.contrast_detection import ContrastEvidence
from ksurf.io.paths import get_stem
from ksurf.io.raw_array import OptionRequiredError, RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.nibabel_images import PathOrImage, describe_input, open_image
from ksurf.io.readers.nifti_files import LazyImage
from ksurf.io.readers.nifti_geometry import read_geometry
from ksurf.io.sidecars import extract_contrast_evidence, read_metadata
from ksurf.io.validation import MAX_VOXEL_MM, NUMERIC_DTYPE_KINDS, check_grid, check_values
from ksurf.io.writers.nifti import DESCRIPTIONS, SIMULATED_SCAN_DESCRIPTION, read_description
from ksurf.io.xforms import parse_xform
from ksurf.scans.scan import SPATIAL_AXES


def read_nifti(source: PathOrImage, options: ReadOptions) -> RawArray:
    image = open_image(source)
    choice, oriented = read_geometry(image, parse_xform(options.xform))
    raw = RawArray(
        "MGH" if image.is_mgh else "NIfTI",
        image.read_voxels(),
        SPATIAL_AXES,
        fourier="",
        affine=choice.grid.affine,
        space=choice.grid.space,
        oriented=oriented,
        assumptions=[choice.assumption] if choice.assumption else [],
        paths=list(image.paths),
    )
    if raw.data.dtype.kind not in NUMERIC_DTYPE_KINDS:
        raise KsurfError("the image holds color values, not MR intensities. Export the scan as a grayscale image.")
    axes = None if options.axes is None else parse_axes(options.axes)
    if choice.conflict and not options.unknown_orientation and not (axes and axes.has_sign):
        raise OptionRequiredError(
            f'{choice.conflict}. Choose the correct one with `xform="qform"` or `xform="sform"`.',
            {f"which transform is correct, since {choice.conflict}": '`xform="qform"` (or sform)'},
        )
    extra_axes = [] if axes is None else [name for name in axes.names if name not in SPATIAL_AXES]
    if raw.data.ndim > 3 and not extra_axes:
        _select_volume(raw, options.select)
    elif raw.data.ndim > 3 and options.select is not None:
        raise KsurfError(f"`select` and the {extra_axes[0]} axis of `axes` both refer to the volumes. Give only one.")
    if image.paths:
        _apply_sidecars(raw, image.paths[0], options, is_complex="complex" in extra_axes or np.iscomplexobj(raw.data))
    if image.description.startswith(f"{SIMULATED_SCAN_DESCRIPTION}, "):
        # A simulated scan may be named after its high-field subject, whose contrast may be another.
        raw.contrast_evidence = ContrastEvidence(labels=(image.description,), ignores_file_name=True)
    return raw


def read_grid(source: PathOrImage) -> Grid:
    """Return the validated grid of a file or a nibabel image, such as the `like` of `ksurf.enhance`."""
    with prefix_errors(describe_input(source)):
        grid, _ = _read_validated_geometry(open_image(source))
    return grid


def read_volume(source: PathOrImage) -> Volume:
    """Return one real 3D image as float32, with NaN replaced by 0."""
    with prefix_errors(describe_input(source)):
        image = open_image(source)
        grid, oriented = _read_validated_geometry(image)
        data = image.read_voxels()
        if data.ndim > 3 or data.dtype.kind not in "buif":
            raise KsurfError("the image is not one real 3D volume. Save the magnitude of one volume on its own.")
        with np.errstate(over="ignore"):
            data = data.astype(np.float32)
        data[np.isnan(data)] = 0
        check_values(data)
    return Volume(data, grid.affine, grid.space, oriented=oriented)


def is_ksurf_result(path: Path) -> bool:
    """Return whether the header marks `path` as a volume of a result. Simulated scans and references are not."""
    return read_description(path) in DESCRIPTIONS.values()


def _read_validated_geometry(image: LazyImage) -> tuple[Grid, bool]:
    """Return the grid, and whether it is oriented, of an image to which no read option applies."""
    with np.errstate(all="ignore"):
        choice, oriented = read_geometry(image, None)
        if choice.conflict:
            raise KsurfError(
                f"{choice.conflict}. Copy the correct one over the other in the file's header, "
                "for example with `fslorient -copyqform2sform` or `fslorient -copysform2qform`."
            )
        check_grid(choice.grid, "Correct the file's header.")
    return choice.grid, oriented


def _select_volume(raw: RawArray, select: str | int | None) -> None:
    """Reduce a 4D or 5D `raw` in place to the volume that `select` numbers from 1."""
    volumes = raw.data.reshape(*raw.data.shape[:3], -1)
    volume_count = volumes.shape[3]
    number = str(select).strip().lower().removeprefix("volume-").lstrip("0")
    if not re.fullmatch("[0-9]{1,9}", number) or int(number) > volume_count:
        listed_numbers = range(1, min(volume_count, MAX_LISTED_CHOICES) + 1)  # any volume can be selected
        choices = {str(listed): f"volume {listed} of {volume_count}" for listed in listed_numbers}
        alternatives = '`axes="x,y,z,repeat"`, x,y,z,coil or x,y,z,complex'
        raise SelectionRequiredError(f"the image holds {volume_count} volumes ({alternatives} combines them)", choices)
    raw.data = volumes[..., int(number) - 1]
    raw.selection = f"volume-{number}"


def _apply_sidecars(raw: RawArray, path: Path, options: ReadOptions, *, is_complex: bool) -> None:
    """Check the image component and the body part in the sidecars, and set the thickness and contrast of `raw`."""
    metadata = read_metadata(path)
    raw.paths += metadata.paths
    raw.assumptions += metadata.diagnostics
    raw.contrast_evidence = extract_contrast_evidence(metadata.values)
    if not is_complex:
        raw.assumptions += check_component(get_stem(path), metadata.values, raw.data)
    for key in ("BodyPart", "BodyPartExamined"):
        if isinstance(body_part := metadata.values.get(key), str):
            check_body_part(body_part, options)
    thickness = metadata.values.get("SliceThickness")
    with suppress(ValueError):
        thickness_mm = float(str(thickness))  # also a number in quotes
        raw.thickness_mm = thickness_mm if 0 < thickness_mm <= MAX_VOXEL_MM else None
    if thickness is not None and raw.thickness_mm is None:
        message = f"The sidecar's SliceThickness is not a number in (0, {MAX_VOXEL_MM:g}] mm, so it was ignored."
        raw.assumptions.append(Diagnostic("sidecar_thickness_ignored", message))
