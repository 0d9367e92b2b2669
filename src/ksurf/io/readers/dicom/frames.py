"""The frames of classic and enhanced multi-frame DICOM files, described from their headers without pixel data."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag

from ksurf.core.errors import KsurfError
from ksurf.io.readers.dicom.attributes import (
    PRIVATE_IMAGE_TYPE,
    Attributes,
    extract_functional_groups,
    extract_header,
    get_attribute_text,
)
from ksurf.io.readers.dicom.files import InputFile, read_dataset, read_file_meta
from ksurf.io.validation import MAX_AXIS_LENGTH, check_size

FLOAT32_BYTES = 4
ORTHONORMALITY_TOLERANCE = 0.01
MR_SOP_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage)
SKIPPED_SOP_CLASSES = (uid.MRSpectroscopyStorage, uid.SegmentationStorage, uid.RTDoseStorage)
COMPONENTS = {  # by the value in an image type
    **dict.fromkeys(("P", "PHASE", "PHASE MAP", "PHASE_MAP", "PHASEMAP"), "phase"),
    **dict.fromkeys(("R", "REAL"), "real"),
    **dict.fromkeys(("I", "IMAGINARY"), "imaginary"),
}


class OrderKey(NamedTuple):
    """Sorts the frames at one position in acquisition order. An absent attribute is 0."""

    instance_number: float
    temporal_position: float
    acquisition_number: float
    acquisition_time: float
    frame_index: float


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice. A file over the size limits is represented by its first frame, with the reason in `defect`."""

    file: InputFile
    header: Dataset
    attributes: Attributes
    index: int = 0
    defect: str = ""

    def get_text(self, keyword: str) -> str:
        return "\\".join(self.attributes.get(keyword, ()))

    def get_numbers(self, keyword: str, count: int) -> np.ndarray | None:
        """Return None if the attribute is absent or not `count` finite numbers, as after some anonymizers."""
        try:
            values = np.array(self.attributes.get(keyword, ()), float)
        except ValueError:
            return None
        return values if values.size == count and np.isfinite(values).all() else None

    def get_number(self, keyword: str) -> float:
        """Return 0 if the attribute is absent or invalid."""
        values = self.get_numbers(keyword, 1)
        return 0.0 if values is None else float(values[0])

    def get_key(self, keywords: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.get_text, keywords))

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return int(self.get_number("Rows")), int(self.get_number("Columns"))

    @cached_property
    def frame_count(self) -> int:
        """The number of frames in this frame's file."""
        return int(self.get_number("NumberOfFrames")) or 1

    @cached_property
    def position(self) -> np.ndarray | None:
        """The center of the first pixel in LPS, in mm."""
        return self.get_numbers("ImagePositionPatient", 3)

    @cached_property
    def direction_cosines(self) -> np.ndarray | None:
        """The row and column directions in LPS, of shape (2, 3), if both they and the position are valid."""
        cosines = self.get_numbers("ImageOrientationPatient", 6)
        if cosines is None or self.position is None:
            return None
        normal_length = np.linalg.norm(np.cross(cosines[:3], cosines[3:]))
        return cosines.reshape(2, 3) if abs(normal_length - 1) < ORTHONORMALITY_TOLERANCE else None

    @cached_property
    def slice_normal(self) -> np.ndarray | None:
        return None if self.direction_cosines is None else np.cross(*self.direction_cosines)

    @cached_property
    def order_key(self) -> OrderKey:
        return OrderKey(
            self.get_number("InstanceNumber"),
            self.get_number("TemporalPositionIndex") or self.get_number("TemporalPositionIdentifier"),
            self.get_number("AcquisitionNumber"),
            self.get_number("AcquisitionTime"),
            self.get_number("ConcatenationFrameOffsetNumber") + self.index,
        )

    @property
    def serial_number(self) -> int:
        """The frame number in a multi-frame file, else the instance number."""
        return int(self.order_key.frame_index + 1 if self.frame_count > 1 else self.order_key.instance_number)

    @property
    def image_type(self) -> list[str]:
        return (self.get_text("FrameType") or self.get_text("ImageType")).upper().split("\\")

    @cached_property
    def complex_component(self) -> str:
        """The component of the complex image: magnitude, phase, real, imaginary or mixed."""
        declared = self.get_text("ComplexImageComponent").upper()
        values = self.image_type[2:]
        if declared == "REAL" and "M" in values and self.frame_count == 1:
            declared = ""  # Philips labels some classic magnitude images as REAL
        values = [declared, *values, *self.attributes.get(PRIVATE_IMAGE_TYPE, ())]
        default = "mixed" if declared == "MIXED" and "M" not in values else "magnitude"
        return next((COMPONENTS[value] for value in values if value in COMPONENTS), default)

    @property
    def is_magnitude(self) -> bool:
        return self.complex_component == "magnitude"

    @property
    def is_own_output(self) -> bool:
        return is_own_output(self.attributes)

    @property
    def display_name(self) -> str:
        """The slice's name in messages: its number and its position along the slice normal."""
        name = f"{'frame' if self.frame_count > 1 else 'instance'} {self.serial_number}"
        if self.slice_normal is None or self.position is None:
            return name
        location_mm = round(self.slice_normal @ self.position, 2) + 0.0  # adding 0.0 turns -0.0 into 0.0
        return f"{name} (at {location_mm:g} mm)"


@dataclass(frozen=True)
class DamagedFile:
    """A file with an unreadable header. Either UID may be empty or truncated."""

    file: InputFile
    error: KsurfError
    sop_class_uid: str
    series_uid: str


def is_own_output(attributes: Attributes) -> bool:
    return attributes.get("Manufacturer") == ("ksurf",) and "SYNTHETIC" in map(
        str.upper, attributes.get("ImageType", ())
    )


def read_headers(files: Iterable[InputFile]) -> tuple[list[Frame], list[DamagedFile]]:
    """Return the frames of all grayscale images in `files`, and the damaged files. Other files are skipped."""
    frames: list[Frame] = []
    damaged_files = []
    for file in files:
        try:
            frames += _read_frames(file)
        except KsurfError as error:
            damaged_files.append(DamagedFile(file, error, _read_sop_class_uid(file), read_series_uid(file)))
    return frames, damaged_files


def read_series_uid(file: InputFile) -> str:
    """Return SeriesInstanceUID without parsing the rest of the header, or "" if it is absent or unreadable."""
    with suppress(KsurfError):
        return get_attribute_text(read_dataset(file, Tag("SeriesInstanceUID")) or Dataset(), "SeriesInstanceUID")
    return ""


def _read_sop_class_uid(file: InputFile) -> str:
    with suppress(KsurfError):
        return get_attribute_text(read_file_meta(file) or Dataset(), "MediaStorageSOPClassUID")
    return ""


def _read_frames(file: InputFile) -> list[Frame]:
    header = read_dataset(file)
    if header is None:
        return []
    attributes = extract_header(header)
    sop_class_uid = get_attribute_text(header.file_meta, "MediaStorageSOPClassUID").strip()
    first = Frame(file, header, attributes)
    if not first.shape[0]:
        if any(mr_class.startswith(sop_class_uid) for mr_class in MR_SOP_CLASSES):
            raise KsurfError("a DICOM file is truncated: the header ends before the image. Copy the series again.")
        return []
    is_color = first.get_number("SamplesPerPixel") > 1 or first.get_text("PhotometricInterpretation") == "PALETTE COLOR"
    if is_color or sop_class_uid in SKIPPED_SOP_CLASSES:
        return []
    try:
        _check_file_size(first)
    except KsurfError as error:
        return [Frame(file, header, attributes, defect=str(error))]
    if shared_groups := extract_functional_groups(header, "SharedFunctionalGroupsSequence"):
        attributes |= shared_groups[0]
    frame_groups = dict(enumerate(extract_functional_groups(header, "PerFrameFunctionalGroupsSequence")))
    return [Frame(file, header, attributes | frame_groups.get(index, {}), index) for index in range(first.frame_count)]


def _check_file_size(frame: Frame) -> None:
    check_size((frame.frame_count, *frame.shape), FLOAT32_BYTES)
    if frame.frame_count > MAX_AXIS_LENGTH:
        raise KsurfError(
            f"the series has {frame.frame_count:,} frames in one file, over the limit of {MAX_AXIS_LENGTH}. "
            "Export one volume."
        )
