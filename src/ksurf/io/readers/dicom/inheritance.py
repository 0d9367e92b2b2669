"""Anatomy, sequence and lossy compression attributes, which a derived series inherits from all slices of its source."""

import re

from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from ksurf.io.readers.dicom.attributes import LOSSY_KEYWORDS, REGION_KEYWORDS
from ksurf.io.readers.dicom.frames import Frame
from ksurf.io.readers.dicom.pixels import get_transfer_syntax

# Each positive number, by the attributes that a classic or an enhanced file stores it in.
NUMBER_SOURCES = {
    "MagneticFieldStrength": ("MagneticFieldStrength",),
    "ImagingFrequency": ("ImagingFrequency",),
    "RepetitionTime": ("RepetitionTime",),
    "EchoTime": ("EffectiveEchoTime", "EchoTime"),
    "InversionTime": ("InversionTimes", "InversionTime"),
    "FlipAngle": ("FlipAngle",),
}
DEFINED_TERMS = {
    "ScanningSequence": {"SE", "IR", "GR", "EP", "RM"},
    "SequenceVariant": {"SK", "MTC", "SS", "TRSS", "SP", "MP", "OSP", "NONE"},
    "MRAcquisitionType": {"2D", "3D"},
}
MAX_ECHO_TRAIN_LENGTH = 2**31 - 1
INHERITED_KEYWORDS = (
    *LOSSY_KEYWORDS,
    *("BodyPartExamined", "AnatomicRegionSequence", "Laterality", "ImageLaterality"),
    *NUMBER_SOURCES,
    *DEFINED_TERMS,
    "EchoTrainLength",
)
LOSSY_JPEG_METHOD = "ISO_10918_1"
LOSSY_METHODS = {  # by transfer syntax: the defined terms of PS3.3 C.7.6.1.1.5.1
    uid.JPEGBaseline8Bit: LOSSY_JPEG_METHOD,
    uid.JPEGExtended12Bit: LOSSY_JPEG_METHOD,
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.JPEG2000MC: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}
MAX_CODE_STRING_LENGTH = 16
CODE_STRING_PATTERN = re.compile(f"[A-Z0-9 _]{{1,{MAX_CODE_STRING_LENGTH}}}")
MAX_REGION_LENGTHS = (16, 16, 64)  # of the values of `REGION_KEYWORDS`
LATERALITIES = ("R", "L", "U", "B")


def build_source_header(frames: list[Frame]) -> Dataset:
    """Return the first frame's header, updated so that each of `INHERITED_KEYWORDS` holds for all, or is absent."""
    header = frames[0].header
    for keyword in INHERITED_KEYWORDS:
        header.pop(keyword, None)
    _set_anatomy(header, frames)
    _set_lossy_compression(header, frames)
    _set_sequence_parameters(header, frames[0])
    return header


def list_instances(frames: list[Frame]) -> tuple[tuple[str, str], ...]:
    """Return the SOP class and instance UID of each file of `frames`."""
    return tuple(dict.fromkeys((frame.get_text("SOPClassUID"), frame.get_text("SOPInstanceUID")) for frame in frames))


def _set_sequence_parameters(header: Dataset, frame: Frame) -> None:
    for keyword, terms in DEFINED_TERMS.items():
        if values := [value for value in frame.attributes.get(keyword, ()) if value in terms]:
            setattr(header, keyword, values[:1] if keyword == "MRAcquisitionType" else values)
    for keyword, source_keywords in NUMBER_SOURCES.items():
        if (value := max(map(frame.get_number, source_keywords))) > 0:
            setattr(header, keyword, format_number_as_ds(value))
    if 0 < (length := int(frame.get_number("EchoTrainLength"))) <= MAX_ECHO_TRAIN_LENGTH:
        header.EchoTrainLength = length


def _find_first_text(frames: list[Frame], *keywords: str) -> str:
    """Return the first non-empty value in any frame, trying `keywords` in order."""
    for keyword in keywords:
        for frame in frames:
            if text := frame.get_text(keyword):
                return text
    return ""


def _set_anatomy(header: Dataset, frames: list[Frame]) -> None:
    body_part = re.sub("[^A-Z0-9 _]", "", _find_first_text(frames, "BodyPartExamined").upper())
    if body_part := body_part[:MAX_CODE_STRING_LENGTH].strip():
        header.BodyPartExamined = body_part
    region = next(filter(all, (frame.get_key(REGION_KEYWORDS) for frame in frames)), None)
    if region and all(len(value) <= limit for value, limit in zip(region, MAX_REGION_LENGTHS, strict=True)):
        code = Dataset()
        code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = region
        header.AnatomicRegionSequence = [code]
    laterality = _find_first_text(frames, "Laterality", "ImageLaterality", "FrameLaterality").upper()
    if laterality in LATERALITIES:
        header.ImageLaterality = laterality


def _is_lossy(frame: Frame) -> bool:
    """Return whether `frame` has undergone lossy compression.

    JPEG-LS and JPEG 2000 permit lossless coding in their lossy syntaxes, so there an explicit "00" is accepted.
    """
    flag = frame.get_text("LossyImageCompression")
    method = LOSSY_METHODS.get(get_transfer_syntax(frame))
    return flag in ("01", "1") or method == LOSSY_JPEG_METHOD or (method is not None and flag != "00")


def _get_compression_ratios(frame: Frame) -> list[float]:
    ratio_count = len(frame.attributes.get("LossyImageCompressionRatio", ()))
    ratios = frame.get_numbers("LossyImageCompressionRatio", ratio_count)
    return [] if ratios is None else ratios.tolist()


def _set_lossy_compression(header: Dataset, frames: list[Frame]) -> None:
    """Take the ratios and methods from the most compressed slice. The standard forbids resetting the flag."""
    lossy_frames = [frame for frame in frames if _is_lossy(frame)]
    if not lossy_frames:
        return
    worst_frame = max(lossy_frames, key=lambda frame: max(_get_compression_ratios(frame), default=0))
    header.LossyImageCompression = "01"
    if ratios := _get_compression_ratios(worst_frame):
        header.LossyImageCompressionRatio = list(map(format_number_as_ds, ratios))
    default_method = LOSSY_METHODS.get(get_transfer_syntax(worst_frame), "")
    methods = worst_frame.attributes.get("LossyImageCompressionMethod", (default_method,))
    if all(map(CODE_STRING_PATTERN.fullmatch, methods)):
        header.LossyImageCompressionMethod = list(methods)
