"""Reader of Siemens twix (.dat) files of software VB, VD and later, through twixtools."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from ksurf.core.errors import KsurfError, import_optional, wrap_parser_errors
from ksurf.io.contrast_detection import ContrastEvidence
from ksurf.io.raw_array import RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.raw.header import MAX_HEADER_VALUE, EncodingHeader, get_nested_value
from ksurf.io.readers.raw.image import read_image
from ksurf.io.readers.raw.readouts import (
    ACQUISITION_HEADER_DTYPE,
    CALIBRATION,
    CALIBRATION_AND_IMAGING,
    NAVIGATOR,
    NOISE,
    REVERSED,
    Readouts,
)
from ksurf.io.readers.raw.selection import RawDataset
from ksurf.io.validation import check_file_size, check_readouts

type Protocols = dict[str, Any]  # the sections of a measurement's header, as twixtools parses them

FORMAT = "Siemens twix"
NON_IMAGING_FLAGS = (
    "PHASCOR",
    "RTFEEDBACK",
    "HPFEEDBACK",
    "PHASESTABSCAN",
    "REFPHASESTABSCAN",
    "RETRO_DUMMYSCAN",
    "MDH_VOP",
    "noname60",  # FID navigator
)
# The ISMRMRD flag for each flag of the measurement data header (MDH).
ISMRMRD_FLAGS = {
    "NOISEADJSCAN": NOISE,
    "PATREFSCAN": CALIBRATION,
    "PATREFANDIMASCAN": CALIBRATION_AND_IMAGING,
    "REFLECT": REVERSED,
    **dict.fromkeys(NON_IMAGING_FLAGS, NAVIGATOR),
}
# Software VD and later starts a file with a table of its measurements.
MEASUREMENT_ENTRY_DTYPE = np.dtype(
    [("ids", "<u4", 2), ("start", "<u8"), ("length", "<u8"), ("patient_name", "V64"), ("protocol_name", "S64")]
)
MAX_MEASUREMENTS = 64
MAX_PROTOCOL_BYTES = 2**26
MIN_MDH_BYTES = 128
IDENTITY_FIELDS = ("PatientID", "StudyLOID", "SeriesLOID", "MeasUID", "FrameOfReference")
READOUT_OVERSAMPLING = 2
# Codes in the protocol.
TRAJECTORY_CARTESIAN = 1
DIMENSION_3D = 4
SEPARATE_REFERENCE_MODES = (4, 8)


def read_twix(path: Path, options: ReadOptions) -> RawArray:
    check_file_size(path)
    with (
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        twixtools = import_optional("twixtools", "twix")  # the import emits deprecation warnings on Python 3.14
        byte_ranges, is_vd = _list_measurements(file, path.stat().st_size)
        datasets = [_read_measurement(twixtools, file, byte_range, is_vd=is_vd) for byte_range in byte_ranges]
    return read_image(datasets, options)


def _read_uint32(file: IO[bytes]) -> int:
    return int.from_bytes(file.read(4), "little")


def _list_measurements(file: IO[bytes], file_size: int) -> tuple[list[range], bool]:
    """Return the byte range of each measurement, and whether the file is of software VD or later.

    Adjustments that precede the last measurement, such as AdjCoilSens, are omitted.
    """
    first_word = _read_uint32(file)
    measurement_count = _read_uint32(file)
    if first_word or not 0 < measurement_count <= MAX_MEASUREMENTS:
        return [range(file_size)], False
    table_size = measurement_count * MEASUREMENT_ENTRY_DTYPE.itemsize
    table = np.frombuffer(file.read(table_size).ljust(table_size, b"\0"), MEASUREMENT_ENTRY_DTYPE)
    entries = [entry for entry in table[:-1] if not entry["protocol_name"].lower().startswith(b"adj")]
    byte_ranges: list[range] = []
    for entry in (*entries, table[-1]):
        start = int(entry["start"])
        stop = start + int(entry["length"])
        if stop > file_size:
            raise KsurfError(
                f"the file is truncated: a measurement ends at byte {stop:,} of {file_size:,}. Copy the file again."
            )
        if byte_ranges and start < byte_ranges[-1].stop:
            raise KsurfError("the table of measurements is damaged: two entries overlap. Copy the file again.")
        byte_ranges.append(range(start, stop if stop > start else file_size))
    return byte_ranges, True


def _read_measurement(twixtools: Any, file: IO[bytes], byte_range: range, *, is_vd: bool) -> RawDataset:
    file.seek(byte_range.start)
    header_size = _read_uint32(file)
    if not 0 < header_size < min(len(byte_range), MAX_PROTOCOL_BYTES):
        raise KsurfError("the file is not Siemens twix, or its header is damaged. Export the scan again.")
    file.seek(byte_range.start)
    with wrap_parser_errors(FORMAT):
        protocols = twixtools.twixprot.parse_twix_hdr(file)
    rows = []
    samples = []
    centers = []
    user_counters: dict[tuple[int, ...], int] = {}
    for block in _read_blocks(twixtools, file, byte_range[header_size:], is_vd=is_vd):
        if block.is_flag_set("SLICE_ACCEL_REFSCAN"):
            raise KsurfError(
                "the scan is simultaneous multi-slice, which ksurf does not unfold. Give the scanner's image."
            )
        counter = block.mdh.Counter
        free_counters = (counter.Ida, counter.Idb, counter.Idc, counter.Idd, counter.Ide)
        rows.append(_build_row(block, user_counters.setdefault(free_counters, len(user_counters))))
        centers.append((block.mdh.CenterLin, block.mdh.CenterPar))
        with wrap_parser_errors(FORMAT):
            samples.append(block.data)
        check_readouts(len(rows), byte_range.stop)
    readouts = Readouts(np.array(rows, ACQUISITION_HEADER_DTYPE), samples)
    if not readouts.find_imaging().any():
        return RawDataset(FORMAT, readouts, {})
    center_line, center_partition = _align_calibration(readouts, np.array(centers))
    return RawDataset(FORMAT, readouts, {0: _build_header(protocols, center_line, center_partition)})


def _read_blocks(twixtools: Any, file: IO[bytes], byte_range: range, *, is_vd: bool) -> Iterator[Any]:
    """Yield the data blocks up to ACQEND. The library's own loop does not terminate on some damaged files."""
    position = byte_range.start
    while position + MIN_MDH_BYTES <= byte_range.stop:
        file.seek(position)
        with wrap_parser_errors(FORMAT):
            block = twixtools.mdb.Mdb(file, is_vd)
        if block.is_flag_set("ACQEND"):
            return
        is_sync_data = block.is_flag_set("SYNCDATA")
        position += int(block.dma_len)
        is_empty = not is_sync_data and not block.mdh.SamplesInScan
        if block.dma_len < MIN_MDH_BYTES or position > byte_range.stop or is_empty:
            break
        if not is_sync_data:
            yield block
    raise KsurfError("the file is truncated or damaged: the readouts stop before ACQEND. Copy the file again.")


def _build_row(block: Any, user_counter: int) -> tuple[Any, ...]:
    """Return a record of `ACQUISITION_HEADER_DTYPE`.

    The directions are zero, because the mapping of the quaternion's axes to the patient has not been checked in vivo.
    """
    mdh = block.mdh
    counter = mdh.Counter
    slice_position = mdh.SliceData.SlicePos
    flags = sum({int(flag_mask) for name, flag_mask in ISMRMRD_FLAGS.items() if block.is_flag_set(name)})
    encoding = 0
    sizes = (mdh.SamplesInScan, mdh.UsedChannels, mdh.CenterCol, mdh.CutOff.Pre, mdh.CutOff.Post, encoding)
    counters = (counter.Lin, counter.Par, counter.Sli, counter.Ave, counter.Eco, counter.Phs, counter.Set, counter.Rep)
    position = (slice_position.Sag, slice_position.Cor, slice_position.Tra)
    directions = [(0, 0, 0)] * 3
    return (flags, *sizes, *counters, user_counter, position, *directions)


def _align_calibration(readouts: Readouts, centers: np.ndarray) -> list[int]:
    """Return the image's center line and partition, and renumber reference lines that state another center.

    `centers` has shape (row, 2), and holds the center line and partition that each readout states.
    """
    image_center = centers[readouts.find_imaging()][-1]
    for axis, name in enumerate(("line", "partition")):
        is_shifted = readouts.find_calibration() & (centers[:, axis] > 0) & (image_center[axis] > 0)
        readouts.acquisition_headers[name][is_shifted] += image_center[axis] - centers[is_shifted, axis]
    return image_center.tolist()


def _get_scalar(protocols: Protocols, path: str) -> Any:
    """Return the value at `path`, the first item if that is a list, or None."""
    value = get_nested_value(protocols, path)
    return value[0] if isinstance(value, list) and value else value


def _get_number(protocols: Protocols, name: str, default: float | None = None) -> float:
    """Return the MeasYaps parameter with the dotted `name`. Software VB writes its codes in hexadecimal."""
    value = _get_scalar(protocols, f"MeasYaps/{name.replace('.', '/')}")
    if value is None and default is not None:
        return default
    try:
        number = float(int(value, 0) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        number = np.nan
    if not 0 <= number < MAX_HEADER_VALUE:
        raise KsurfError(f"the twix protocol has no valid {name}. Export the scan again.")
    return number


def _build_header(protocols: Protocols, center_line: int, center_partition: int) -> EncodingHeader:
    fov_names = ("dReadoutFOV", "dPhaseFOV", "dThickness")
    fov_mm = np.array([_get_number(protocols, f"sSliceArray.asSlice.{name}") for name in fov_names])
    is_3d = _get_number(protocols, "sKSpace.ucDimension") == DIMENSION_3D
    is_cartesian = _get_number(protocols, "sKSpace.ucTrajectory", TRAJECTORY_CARTESIAN) == TRAJECTORY_CARTESIAN
    phase_oversampling = _get_number(protocols, "sKSpace.dPhaseOversamplingForDialog", 0)
    slice_oversampling = _get_number(protocols, "sKSpace.dSliceOversamplingForDialog", 0) if is_3d else 0
    matrix = (
        READOUT_OVERSAMPLING * _get_number(protocols, "sKSpace.lBaseResolution"),
        _get_number(protocols, "sKSpace.lPhaseEncodingLines"),
        _get_number(protocols, "sKSpace.lPartitions") if is_3d else 1,
    )
    body_part = _get_scalar(protocols, "Dicom/tBodyPartExamined") or _get_scalar(protocols, "Meas/tBodyPartExamined")
    identity = [_get_scalar(protocols, f"Config/{name}") for name in IDENTITY_FIELDS]
    return EncodingHeader(
        matrix=np.array(matrix),
        fov_mm=fov_mm * (READOUT_OVERSAMPLING, 1 + phase_oversampling, 1 + slice_oversampling),
        recon_fov_mm=fov_mm,
        center_line=center_line,
        center_partition=center_partition,
        trajectory="cartesian" if is_cartesian else "other",
        has_separate_calibration=_get_number(protocols, "sPat.ucRefScanMode", 0) in SEPARATE_REFERENCE_MODES,
        body_part=str(body_part or ""),
        identity=tuple(str(value) for value in identity if value),
        contrast_evidence=ContrastEvidence(labels=(str(_get_scalar(protocols, "MeasYaps/tProtocolName") or ""),)),
    )
