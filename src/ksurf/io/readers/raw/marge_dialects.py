"""Corrections for the ISMRMRD and MRD 2 files of MaRGE (MaRCoS), which depart from both standards."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.errors import KsurfError
from ksurf.core.geometry import format_dimensions
from ksurf.io.raw_array import OptionRequiredError, RawArray
from ksurf.io.read_options import ReadOptions
from ksurf.io.readers.raw.header import EncodingHeader
from ksurf.io.readers.raw.readouts import IMAGE_COUNTERS, VECTOR_FIELDS, Readouts, count_kept_samples
from ksurf.io.readers.raw.selection import RawDataset, RawImage
from ksurf.io.validation import check_size

RARE_FORMAT = "ISMRMRD (MaRGE)"
GRE_FORMAT = "ISMRMRD (MaRGE GRE3D)"
MILLIMETERS_PER_METER = 1000


class _AxisOrder(Enum):
    """The order in which a converter writes the matrix and the FOV."""

    MAGNET = auto()  # both in the magnet's x, y, z order
    REVERSED = auto()  # the matrix in acquisition order, and the FOV in z, y, x order
    ACQUISITION = auto()  # both along the readout, the phase encoding and the partitions


@dataclass(frozen=True, eq=False)
class _EncodedSpace:
    """A matrix and a FOV, in acquisition order."""

    matrix: np.ndarray
    fov_mm: np.ndarray


def has_marge_counters(acquisition_headers: np.ndarray) -> bool:
    """Return whether the counters start at 1, as MaRGE's do. GRE3D leaves `contrast` at 0."""
    if not len(acquisition_headers):
        return False
    return all(acquisition_headers[name].min() == 1 for name in ("line", "slice", "repetition"))


def convert_marge_counters(readouts: Readouts) -> RawDataset:
    """Return `readouts` with standard counters.

    MaRGE counts from 1, and stores the partition in `slice`, the echo in `contrast` and the shot in `repetition`.
    """
    converted = readouts.acquisition_headers.copy()
    converted["line"] -= 1
    converted["partition"] = converted["slice"] - 1
    converted["center_sample"] = converted["sample_count"] // 2
    for name in ("slice", *IMAGE_COUNTERS, *VECTOR_FIELDS):  # the vectors are the magnet's axes, not the patient's
        converted[name] = 0
    format_name = RARE_FORMAT if readouts.acquisition_headers["contrast"].any() else GRE_FORMAT
    return RawDataset(format_name, replace(readouts, acquisition_headers=converted), {0: EncodingHeader()})


def pad_partial_fourier(raw: RawArray) -> None:
    """Append the partitions that MaRGE did not acquire, of which its ISMRMRD header has no record.

    MaRGE acquires the first partitions of N, whose center is N // 2: the partition with the most energy.
    """
    acquired_count = raw.data.shape[3]
    center = int(np.square(np.abs(raw.data), dtype=float).sum((0, 1, 2)).argmax())
    tolerance = 1 if raw.format == GRE_FORMAT else 0  # off-resonance shifts the peak of a gradient echo
    partition_count = 2 * center if center > acquired_count // 2 + tolerance else acquired_count
    if partition_count > acquired_count and raw.mask is not None:
        check_size((*raw.data.shape[:3], partition_count))
        padding = [(0, 0), (0, 0), (0, 0), (0, partition_count - acquired_count)]
        raw.data = np.pad(raw.data, padding)
        raw.mask = np.pad(raw.mask, padding)
        raw.repeats = raw.repeats and [np.pad(repeat, padding) for repeat in raw.repeats]
    message = (
        f"MaRGE's ISMRMRD header has no matrix. From the k-space peak, the {acquired_count} stored partitions were "
        f"assumed to be the first of {partition_count}. MaRGE's .mat file states the number."
    )
    raw.assumptions.append(Diagnostic("marge_partition_count_inferred", message))


def correct_converter_header(image: RawImage, options: ReadOptions) -> RawImage:
    """Return `image` with the matrix and FOV of a file from MaRGE's MRD converters in acquisition order.

    The converters differ in `_AxisOrder`, and some state the wrong center partition. The trajectory, in 1/m, is
    reliable.
    """
    header = image.header
    if header.matrix is None or header.fov_mm is None:
        return image
    readout_length = count_kept_samples(image.get_acquisition_headers()).max()
    spaces = _find_consistent_spaces(image, _EncodedSpace(header.matrix, header.fov_mm), readout_length)
    trajectory_fov_mm = _compute_trajectory_fov(image)
    if np.isfinite(trajectory_fov_mm).any():
        space = min(spaces.values(), key=lambda each: np.nansum(np.abs(each.fov_mm - trajectory_fov_mm)))
        space = replace(space, fov_mm=np.where(np.isfinite(trajectory_fov_mm), trajectory_fov_mm, space.fov_mm))
        assumption = Diagnostic(
            "marge_fov_from_trajectory",
            f"The field of view, {format_dimensions(space.fov_mm)} mm, was computed from MaRGE's trajectory, in 1/m.",
        )
    else:
        space = _infer_encoded_space(spaces, image, options)
        assumption = Diagnostic(
            "marge_axis_order_inferred",
            "MaRGE's converters differ in axis order. From axesOrientation and the matrix, the field of view was "
            f"assumed to be {format_dimensions(space.fov_mm)} mm along readout, phase and partition. "
            "Override it with `voxel_size`.",
        )
    corrected = image.readouts.acquisition_headers.copy()
    corrected["center_sample"] = corrected["discard_pre"] + readout_length // 2
    header = replace(
        header, matrix=space.matrix, fov_mm=space.fov_mm, recon_fov_mm=None, center_line=None, center_partition=None
    )
    readouts = replace(image.readouts, acquisition_headers=corrected)
    return replace(image, readouts=readouts, header=header, assumptions=(*image.assumptions, assumption))


def _find_consistent_spaces(
    image: RawImage, stated: _EncodedSpace, readout_length: int
) -> dict[_AxisOrder, _EncodedSpace]:
    """Return the interpretations of `stated` that hold all readouts, preferring those with the exact line count."""
    order = _parse_axes_orientation(image.header.axes_orientation)
    acquisition_headers = image.get_acquisition_headers()
    line_count = acquisition_headers["line"].max() + 1
    partition_count = acquisition_headers["partition"].max() + 1
    interpretations = {
        _AxisOrder.MAGNET: _EncodedSpace(stated.matrix[order], stated.fov_mm[order]),
        _AxisOrder.REVERSED: _EncodedSpace(stated.matrix, stated.fov_mm[::-1][order]),
        _AxisOrder.ACQUISITION: stated,
    }
    spaces = {
        axis_order: space
        for axis_order, space in interpretations.items()
        if space.matrix[0] == readout_length and space.matrix[1] >= line_count and space.matrix[2] >= partition_count
    }
    if not spaces:
        counts = (acquisition_headers["sample_count"].max(), line_count, partition_count)
        raise KsurfError(
            f"the header's matrix of {format_dimensions(stated.matrix)} does not match the "
            f"{format_dimensions(counts)} stored samples in any of MaRGE's axis orders. Give MaRGE's .mat file."
        )
    exact_spaces = {axis_order: space for axis_order, space in spaces.items() if space.matrix[1] == line_count}
    return exact_spaces or spaces


def _parse_axes_orientation(text: str) -> list[int]:
    """Return the magnet axis of the readout, the phase encoding and the partitions."""
    digits = [character for character in text if character.isdigit()]
    if sorted(digits) != ["0", "1", "2"]:
        raise KsurfError("the header's axesOrientation is not a permutation of 0, 1, 2. Give MaRGE's .mat file.")
    return [int(digit) for digit in digits]


def _compute_trajectory_fov(image: RawImage) -> np.ndarray:
    """Return the reciprocal of the trajectory's step along each axis, in mm, or NaN where it has none."""
    acquisition_headers = image.get_acquisition_headers()
    first_points = image.readouts.get_trajectory(image.rows[0])[:, :3].astype(float)
    steps = np.zeros(3)
    if first_points.shape[1] == 3:
        steps[0] = np.linalg.norm(first_points[-1] - first_points[0]) / max(len(first_points) - 1, 1)
        for axis, varying_name, constant_name in ((1, "line", "partition"), (2, "partition", "line")):
            varying = acquisition_headers[varying_name]
            constant = acquisition_headers[constant_name]
            distances = np.where(constant == constant[0], np.abs(varying - varying[0]), 0)
            farthest_points = image.readouts.get_trajectory(image.rows[distances.argmax()])[:, :3]
            if distances.any() and farthest_points.shape == first_points.shape:
                steps[axis] = np.linalg.norm(farthest_points[0] - first_points[0]) / distances.max()
    return np.round(MILLIMETERS_PER_METER / np.where(steps > 0, steps, np.nan), 3)


def _infer_encoded_space(
    spaces: dict[_AxisOrder, _EncodedSpace], image: RawImage, options: ReadOptions
) -> _EncodedSpace:
    """Return the matrix and FOV of a file with no trajectory, from the traits of each converter."""
    if _AxisOrder.ACQUISITION in spaces and image.header.vendor.lower() == "physiomri":
        return spaces[_AxisOrder.ACQUISITION]
    if _AxisOrder.MAGNET in spaces and image.get_acquisition_headers()["slice"].any():
        return spaces[_AxisOrder.MAGNET]
    candidates = [space for axis_order, space in spaces.items() if axis_order != _AxisOrder.ACQUISITION]
    if not np.allclose(candidates[0].fov_mm, candidates[-1].fov_mm) and not options.has_voxel_size:
        sizes = " or ".join(format_dimensions(space.fov_mm / space.matrix) for space in candidates)
        raise OptionRequiredError(
            f"the file has no trajectory, and MaRGE's axis orders give voxels of {sizes} mm. "
            "Give the true size with `voxel_size` or `fov`, or give MaRGE's .mat file.",
            {f"the voxel size, which is {sizes} mm": "`voxel_size=(1.5, 1.5, 5)`"},
        )
    return candidates[0]
