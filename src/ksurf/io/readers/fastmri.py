"""Reader of fastMRI and M4Raw HDF5 files: k-space (slice, coil, row, column) with a header but no orientation."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import KsurfError, wrap_parser_errors
from ksurf.io.body_part import check_body_part
from ksurf.io.containers import open_hdf5
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.raw.header import EncodingHeader, parse_xml
from ksurf.io.readers.raw.ismrmrd import read_named_dataset

FORMAT = "fastMRI"
KNEE_ACQUISITIONS = ("CORPD_FBK", "CORPDFS_FBK")  # values of the attribute `acquisition` in fastMRI's knee set
AXES_BY_NDIM = {3: ("z", "x", "y"), 4: ("z", "coil", "x", "y")}


def read_fastmri(path: Path, options: ReadOptions) -> RawArray:
    with open_hdf5(path) as file:
        xml_header = read_named_dataset(file, "ismrmrd_header").flat[0]
        with wrap_parser_errors(FORMAT):
            acquisition = str(np.asarray(file.attrs.get("acquisition", ""), str))
            patient_id = str(file.attrs.get("patient_id", ""))
        kspace = read_named_dataset(file, "kspace")
    header = parse_xml(xml_header) or EncodingHeader()
    check_body_part("KNEE" if acquisition in KNEE_ACQUISITIONS else header.body_part, options)
    if kspace.ndim not in AXES_BY_NDIM or kspace.dtype.kind not in "iufc":
        raise KsurfError(
            f"the k-space has shape {kspace.shape} and type {kspace.dtype.name}, but must be complex with shape "
            "(slice, coil, row, column). Export the scan again."
        )
    identity = tuple(filter(None, (patient_id, *header.identity)))
    raw = RawArray(format=FORMAT, data=kspace, axes=AXES_BY_NDIM[kspace.ndim], fourier="xy", identity=identity)
    raw.contrast_evidence = replace(header.contrast_evidence, labels=(acquisition, *header.contrast_evidence.labels))
    _set_mask_and_padding(raw)
    _set_geometry(raw, header)
    return raw


def _set_mask_and_padding(raw: RawArray) -> None:
    """Infer the mask and the zero padding from the data, because sources disagree on which axis is padded."""
    is_acquired = (raw.data != 0).reshape(-1, *raw.data.shape[-2:]).any(0)
    is_unpadded = np.outer(_find_unpadded_lines(is_acquired.any(1)), _find_unpadded_lines(is_acquired.any(0)))
    if is_acquired[is_unpadded].any():
        raw.padded_fraction = 1 - float(is_unpadded.mean())
        raw.mask = np.expand_dims(is_acquired, tuple(range(raw.data.ndim - 2)))


def _find_unpadded_lines(is_acquired: np.ndarray) -> np.ndarray:
    """Return a mask of all lines but the equally wide empty bands at both ends. Any excess is partial Fourier."""
    leading_count = int(is_acquired.argmax())
    trailing_count = int(is_acquired[::-1].argmax())
    start = min(leading_count, trailing_count + 1)
    stop = len(is_acquired) - min(trailing_count, leading_count + 1)
    indices = np.arange(len(is_acquired))
    return (indices >= start) & (indices < stop)


def _set_geometry(raw: RawArray, header: EncodingHeader) -> None:
    if header.fov_mm is None:
        return
    raw.thickness_mm = header.thickness_mm or header.excited_thickness_mm or None
    raw.fov_fractions = header.compute_fov_fractions(2)
    spacing_mm = header.spacing_mm or raw.thickness_mm
    if not spacing_mm:
        return
    raw.voxel_mm = [*(header.fov_mm[:2] / raw.data.shape[-2:]), spacing_mm]
    if not header.spacing_mm:
        message = f"The header states no slice spacing, so the thickness, {spacing_mm:g} mm, was used."
        raw.assumptions.append(Diagnostic("spacing_from_thickness", message))
