"""Reader of MRD version 2, which stores the records of ISMRMRD in a Yardl binary stream."""

from pathlib import Path
from typing import Any

import numpy as np

from ksurf.core.errors import wrap_parser_errors
from ksurf.io.contrast_detection import ContrastEvidence
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.raw.header import (
    CONTRAST_LABEL_PATHS,
    IDENTITY_PATHS,
    SEPARATE_CALIBRATION_MODES,
    EncodingHeader,
    convert_to_sizes,
    get_nested_value,
)
from ksurf.io.readers.raw.image import read_image
from ksurf.io.readers.raw.readouts import ACQUISITION_HEADER_DTYPE, IMAGE_COUNTERS, Readouts
from ksurf.io.readers.raw.selection import RawDataset
from ksurf.io.readers.raw.yardl import YardlRecord, YardlStream, wrap_schema_errors
from ksurf.io.validation import check_file_size, check_readouts

# In the order of `ACQUISITION_HEADER_DTYPE`.
SIZE_NAMES = ("centerSample", "discardPre", "discardPost", "encodingSpaceRef")
COUNTER_NAMES = ("kspaceEncodeStep1", "kspaceEncodeStep2", "slice", "average", *IMAGE_COUNTERS)
VECTOR_NAMES = ("position", "readDir", "phaseDir", "sliceDir")


def read_mrd2(path: Path, options: ReadOptions) -> RawArray:
    check_file_size(path)
    with wrap_parser_errors("MRD version 2"):
        content = path.read_bytes()
    with wrap_schema_errors():
        stream = YardlStream(content)
        header = stream.read_step("header")
        encodings = get_nested_value(header, "encoding") or ()
        headers = {index: _build_header(header, encoding) for index, encoding in enumerate(encodings)}
        readouts = _read_acquisitions(stream)
    return read_image([RawDataset("MRD 2", readouts, headers)], options)


def _read_acquisitions(stream: YardlStream) -> Readouts:
    """Read the stream's items, skipping images, waveforms and others."""
    rows = []
    samples = []
    trajectories = []
    for tag, item in stream.read_step("data"):
        if str(tag).lower() == "acquisition":
            samples.append(np.asarray(item["data"], np.complex64))
            trajectories.append(np.asarray(item["trajectory"], np.float32).T)
            rows.append(_build_row(item.get("head", item), samples[-1].shape))
            check_readouts(len(rows), len(stream.content))
    return Readouts(np.array(rows, ACQUISITION_HEADER_DTYPE), samples, trajectories)


def _build_row(acquisition_header: YardlRecord, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Return a record of `ACQUISITION_HEADER_DTYPE` for samples of `shape` (coil, sample)."""
    sizes = [acquisition_header[name] or 0 for name in SIZE_NAMES]
    counters = [acquisition_header["idx"][name] or 0 for name in COUNTER_NAMES]
    user_counter = 0
    vectors = [acquisition_header[name] for name in VECTOR_NAMES]
    return (acquisition_header["flags"], shape[1], shape[0], *sizes, *counters, user_counter, *vectors)


def _build_header(header: YardlRecord, encoding: YardlRecord) -> EncodingHeader:
    def get_sizes(space: str, name: str) -> np.ndarray | None:
        return convert_to_sizes([encoding[space][name][axis] for axis in "xyz"])

    parameters = get_nested_value(header, "userParameters/userParameterString") or ()
    user_parameters = {parameter["name"]: parameter["value"] for parameter in parameters}
    identity = [_get_text(header, path) for path in IDENTITY_PATHS]
    return EncodingHeader(
        matrix=get_sizes("encodedSpace", "matrixSize"),
        fov_mm=get_sizes("encodedSpace", "fieldOfViewMm"),
        recon_matrix=get_sizes("reconSpace", "matrixSize"),
        recon_fov_mm=get_sizes("reconSpace", "fieldOfViewMm"),
        center_line=get_nested_value(encoding, "encodingLimits/kspaceEncodingStep1/center"),
        center_partition=get_nested_value(encoding, "encodingLimits/kspaceEncodingStep2/center"),
        trajectory=encoding["trajectory"],
        has_separate_calibration=_get_text(encoding, "parallelImaging/calibrationMode") in SEPARATE_CALIBRATION_MODES,
        trajectory_identifier=_get_text(encoding, "trajectoryDescription/identifier"),
        vendor=_get_text(header, "acquisitionSystemInformation/systemVendor"),
        patient_position=_get_text(header, "measurementInformation/patientPosition"),
        body_part=_get_text(header, "studyInformation/bodyPartExamined"),
        axes_orientation=_get_text(user_parameters, "axesOrientation"),
        identity=tuple(filter(None, identity)),
        contrast_evidence=ContrastEvidence(labels=tuple(_get_text(header, path) for path in CONTRAST_LABEL_PATHS)),
    )


def _get_text(record: YardlRecord, path: str) -> str:
    return str(get_nested_value(record, path) or "").strip()
