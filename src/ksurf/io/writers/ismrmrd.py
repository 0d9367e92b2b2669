"""Export of Cartesian k-space as an ISMRMRD (MRD version 1) file, in HDF5."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np

from ksurf.core.geometry import AxisTransform, Grid
from ksurf.io.readers.raw.header import CONTRAST_PARAMETER, SPARSE_READOUTS_PARAMETER, THICKNESS_PARAMETER
from ksurf.io.readers.raw.readouts import create_flag_mask
from ksurf.io.slice_stack import LPS_TO_RAS
from ksurf.io.writers.kspace import get_encoding_order
from ksurf.scans.scan import Scan

NAMESPACE = "http://www.ismrm.org/ISMRMRD"
FIRST_IN_ENCODE_STEP_1 = create_flag_mask(1)
LAST_IN_ENCODE_STEP_1 = create_flag_mask(2)
FIRST_IN_ENCODE_STEP_2 = create_flag_mask(3)
LAST_IN_ENCODE_STEP_2 = create_flag_mask(4)
FIRST_IN_SLICE = create_flag_mask(7)
LAST_IN_SLICE = create_flag_mask(8)
FIRST_IN_REPETITION = create_flag_mask(13)
LAST_IN_REPETITION = create_flag_mask(14)
LAST_IN_MEASUREMENT = create_flag_mask(25)
CHANNEL_MASK_WORD_COUNT = 16

# The record layout of the ISMRMRD standard, version 1.
ENCODING_COUNTERS_DTYPE = np.dtype(
    [
        ("kspace_encode_step_1", "<u2"),
        ("kspace_encode_step_2", "<u2"),
        *((name, "<u2") for name in ("average", "slice", "contrast", "phase", "repetition", "set", "segment")),
        ("user", "<u2", 8),
    ]
)
ACQUISITION_HEADER_DTYPE = np.dtype(
    [
        ("version", "<u2"),
        ("flags", "<u8"),
        *((name, "<u4") for name in ("measurement_uid", "scan_counter", "acquisition_time_stamp")),
        ("physiology_time_stamp", "<u4", 3),
        *((name, "<u2") for name in ("number_of_samples", "available_channels", "active_channels")),
        ("channel_mask", "<u8", CHANNEL_MASK_WORD_COUNT),
        *((name, "<u2") for name in ("discard_pre", "discard_post", "center_sample")),
        *((name, "<u2") for name in ("encoding_space_ref", "trajectory_dimensions")),
        ("sample_time_us", "<f4"),
        *((name, "<f4", 3) for name in ("position", "read_dir", "phase_dir", "slice_dir", "patient_table_position")),
        ("idx", ENCODING_COUNTERS_DTYPE),
        ("user_int", "<i4", 8),
        ("user_float", "<f4", 8),
    ]
)
ACQUISITION_DTYPE = np.dtype(
    [("head", ACQUISITION_HEADER_DTYPE), ("traj", h5py.vlen_dtype("<f4")), ("data", h5py.vlen_dtype("<f4"))]
)

type XmlContent = dict[str, XmlContent] | str | float


@dataclass(frozen=True, eq=False)
class _EncodedScan:
    """A scan with its spatial axes in the order readout, phase encoding, slice or partition."""

    kspace: np.ndarray  # (coil, readout, phase encoding, slice or partition)
    mask: np.ndarray
    grid: Grid
    recon_shape: tuple[int, ...]
    thickness_mm: float | None
    contrast: str | None
    is_3d: bool
    is_oriented: bool


def write_ismrmrd(scan: Scan, path: Path) -> None:
    """Write the k-space and geometry of `scan` as an ISMRMRD file, with one record for each acquired readout.

    The readout runs along the first Fourier axis on which the mask consists of whole readouts, so the stored axes
    may be a permutation of those of `scan`; the direction vectors give the same geometry. Partial Fourier along the
    readout is an asymmetric echo, stated by ``center_sample``. Along another axis, the omitted lines have no record.
    If the mask consists of whole readouts on no axis, as with a radial or random pattern in a 2D scan, every line
    with an acquired sample is written with zeros for its other samples: BART and `ksurf.read` take those zeros as
    not acquired, but a tool that infers the mask from the counters alone takes them as measurements.

    The resonance frequency and the dwell time are 0, for unknown. Noise and separate calibration scans are not
    written. The direction vectors are zero if the orientation is unknown.

    Parameters
    ----------
    scan
        2D or 3D Cartesian k-space.
    path
        The HDF5 file, whose group is ``dataset``. An existing file is replaced.

    Raises
    ------
    KsurfError
        If `scan` is an image or is not Cartesian.
    """
    encoded = _transpose_to_acquisition_order(scan)
    records = _build_records(encoded)
    with h5py.File(path, "w", locking=False) as file:
        file.create_dataset("dataset/xml", data=[_build_xml_header(encoded)], dtype=h5py.string_dtype("ascii"))
        file.create_dataset("dataset/data", data=records, maxshape=(None,))


def _transpose_to_acquisition_order(scan: Scan) -> _EncodedScan:
    order = get_encoding_order(scan, "ISMRMRD")
    mask = np.ones(scan.grid.shape, bool) if scan.mask is None else np.broadcast_to(scan.mask, scan.grid.shape)
    readout_axis = next((axis for axis in scan.fourier if _has_whole_readouts(np.moveaxis(mask, axis, 0))), order[0])
    order = (readout_axis, *(axis for axis in order if axis != readout_axis))
    return _EncodedScan(
        kspace=scan.data.transpose(0, *(axis + 1 for axis in order)),
        mask=mask.transpose(order),
        grid=AxisTransform(order).transform_grid(scan.grid),
        recon_shape=tuple(scan.fov_grid.shape[axis] for axis in order),
        thickness_mm=scan.thickness_mm,
        contrast=scan.contrast,
        is_3d=len(scan.fourier) == 3,
        is_oriented=scan.oriented,
    )


def _find_readout_window(mask: np.ndarray) -> slice:
    """Return the range of the first axis that holds all acquired samples.

    The range includes the k-space center and the sample before it, because a ``center_sample`` of 0 means unset.
    """
    indices = np.flatnonzero(mask.any((1, 2)))
    center = len(mask) // 2
    return slice(int(indices.min(initial=max(center - 1, 0))), int(indices.max(initial=center)) + 1)


def _has_whole_readouts(mask: np.ndarray) -> bool:
    """Return whether every line along the first axis is either empty or fills the readout window."""
    window = mask[_find_readout_window(mask)]
    return np.array_equal(window.any(0), window.all(0))


def _build_records(scan: _EncodedScan) -> np.ndarray:
    """Return the acquired readouts, slice by slice or partition by partition."""
    window = _find_readout_window(scan.mask)
    planes, lines = np.nonzero(scan.mask.any(0).T)
    coil_count = len(scan.kspace)
    records = np.zeros(len(lines), ACQUISITION_DTYPE)
    headers = records["head"]
    headers["version"] = 1
    headers["flags"] = _compute_flags(planes, is_3d=scan.is_3d)
    headers["scan_counter"] = np.arange(len(records))
    headers["number_of_samples"] = window.stop - window.start
    headers["center_sample"] = len(scan.mask) // 2 - window.start
    headers["available_channels"] = coil_count
    headers["active_channels"] = coil_count
    is_active = np.arange(64 * CHANNEL_MASK_WORD_COUNT) < coil_count
    headers["channel_mask"] = np.packbits(is_active, bitorder="little").view("<u8")
    headers["idx"]["kspace_encode_step_1"] = lines
    headers["idx"]["kspace_encode_step_2" if scan.is_3d else "slice"] = planes
    _set_geometry(headers, scan, planes)
    for record, line, plane in zip(records, lines, planes, strict=True):
        record["traj"] = np.empty(0, "<f4")
        record["data"] = np.ascontiguousarray(scan.kspace[:, window, line, plane], "<c8").view("<f4").ravel()
    return records


def _compute_flags(planes: np.ndarray, *, is_3d: bool) -> np.ndarray:
    """Return the loop boundary flags of readouts with the sorted slice or partition indices `planes`."""
    is_first = np.diff(planes, prepend=-1) != 0
    is_last = np.diff(planes, append=-1) != 0
    flags = np.zeros(len(planes), np.uint64)
    flags[is_first] |= FIRST_IN_ENCODE_STEP_1
    flags[is_last] |= LAST_IN_ENCODE_STEP_1
    if is_3d:
        flags[0] |= FIRST_IN_ENCODE_STEP_2 | FIRST_IN_SLICE
        flags[-1] |= LAST_IN_ENCODE_STEP_2 | LAST_IN_SLICE
    else:
        flags[is_first] |= FIRST_IN_SLICE
        flags[is_last] |= LAST_IN_SLICE
    flags[0] |= FIRST_IN_REPETITION
    flags[-1] |= LAST_IN_REPETITION | LAST_IN_MEASUREMENT
    return flags


def _set_geometry(headers: np.ndarray, scan: _EncodedScan, planes: np.ndarray) -> None:
    """Set the positions and directions, in LPS. A position is the origin of the Fourier transform, index N // 2."""
    origins = np.tile(np.array(scan.grid.shape) // 2, (len(planes), 1))
    if not scan.is_3d:
        origins[:, 2] = planes
    if not scan.is_oriented:  # the positions then give only the slice spacing
        headers["position"][:, 2] = (origins[:, 2] - scan.grid.shape[2] // 2) * scan.grid.voxel_mm[2]
        return
    affine = LPS_TO_RAS @ scan.grid.affine
    headers["position"] = origins @ affine[:3, :3].T + affine[:3, 3]
    headers["read_dir"], headers["phase_dir"], headers["slice_dir"] = (affine[:3, :3] / scan.grid.voxel_mm).T


def _build_xml_header(scan: _EncodedScan) -> bytes:
    """Return the header, with its elements in the order that the schema requires."""
    user_parameters: dict[str, XmlContent] = {}
    if not _has_whole_readouts(scan.mask):
        user_parameters["userParameterLong"] = {"name": SPARSE_READOUTS_PARAMETER, "value": 1}
    if scan.is_3d and scan.thickness_mm:  # the schema has no element for the thickness of a partition
        user_parameters["userParameterDouble"] = {"name": THICKNESS_PARAMETER, "value": scan.thickness_mm}
    if scan.contrast:
        user_parameters["userParameterString"] = {"name": CONTRAST_PARAMETER, "value": scan.contrast}
    content: XmlContent = {
        "acquisitionSystemInformation": {"systemVendor": "ksurf", "receiverChannels": len(scan.kspace)},
        "experimentalConditions": {"H1resonanceFrequency_Hz": 0},
        "encoding": {
            "encodedSpace": _describe_space(scan, scan.grid.shape),
            "reconSpace": _describe_space(scan, scan.recon_shape),
            "encodingLimits": _describe_limits(scan),
            "trajectory": "cartesian",
        },
        "userParameters": user_parameters,
    }
    root = _build_element("ismrmrdHeader", content)
    root.set("xmlns", NAMESPACE)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _describe_space(scan: _EncodedScan, shape: tuple[int, ...]) -> XmlContent:
    """Return the matrix and FOV of `shape`. In a 2D scan, z describes one slice."""
    matrix = list(shape)
    fov_mm = (scan.grid.voxel_mm * shape).tolist()
    if not scan.is_3d:
        matrix[2] = 1
        fov_mm[2] = scan.thickness_mm or float(scan.grid.voxel_mm[2])
    return {
        "matrixSize": dict(zip("xyz", matrix, strict=True)),
        "fieldOfView_mm": dict(zip("xyz", fov_mm, strict=True)),
    }


def _describe_limits(scan: _EncodedScan) -> XmlContent:
    is_acquired = scan.mask.any(0)
    plane_limit = _describe_limit(is_acquired.any(0))
    unused_limit = _describe_limit(np.ones(1, bool))
    return {
        "kspace_encoding_step_1": _describe_limit(is_acquired.any(1)),
        "kspace_encoding_step_2": plane_limit if scan.is_3d else unused_limit,
        "average": unused_limit,
        "slice": unused_limit if scan.is_3d else plane_limit,
        "contrast": unused_limit,
        "repetition": unused_limit,
    }


def _describe_limit(is_acquired: np.ndarray) -> XmlContent:
    indices = np.flatnonzero(is_acquired)
    return {"minimum": int(indices[0]), "maximum": int(indices[-1]), "center": len(is_acquired) // 2}


def _build_element(tag: str, content: XmlContent) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    if isinstance(content, dict):
        element.extend([_build_element(name, child) for name, child in content.items()])
    else:
        element.text = str(content)
    return element
