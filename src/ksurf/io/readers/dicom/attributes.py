"""Extraction of DICOM attributes as text, from classic headers, functional groups and private tags.

pydicom parses each value on first access, and can fail there. All values that ksurf needs are therefore converted
here, so that no later code handles parser errors.
"""

from collections.abc import Iterable

from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from ksurf.core.errors import KsurfError
from ksurf.io.readers.dicom.files import DEFAULT_REMEDY, HEADER_SUBJECT, redact_parser_errors

type Attributes = dict[str, tuple[str, ...]]  # the values of each non-empty attribute, by keyword

# Frames that differ in any of these never belong to one stack: anonymizers and test consoles reuse numbers and UIDs.
PATIENT_KEYWORDS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
STUDY_KEYWORDS = (*PATIENT_KEYWORDS, "StudyInstanceUID", "StudyDate")
SERIES_KEYWORDS = (*STUDY_KEYWORDS, "SeriesInstanceUID", "SeriesNumber")
LOSSY_KEYWORDS = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")
REGION_KEYWORDS = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")  # of AnatomicRegionSequence
FUNCTIONAL_GROUPS = {  # the per-frame or shared sequences in which an enhanced file stores these attributes
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness", "SpacingBetweenSlices"),
    "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept"),
    "MREchoSequence": ("EffectiveEchoTime",),
    "MRImageFrameTypeSequence": ("FrameType", "ComplexImageComponent", "AcquisitionContrast"),
    "MRTimingAndRelatedParametersSequence": ("RepetitionTime", "FlipAngle", "EchoTrainLength"),
    "MRModifierSequence": ("InversionRecovery", "InversionTimes"),
    "FrameContentSequence": ("InStackPositionNumber", "TemporalPositionIndex"),
    "FrameAnatomySequence": ("FrameLaterality",),
}
HEADER_KEYWORDS = (
    *SERIES_KEYWORDS,
    *LOSSY_KEYWORDS,
    *(keyword for keywords in FUNCTIONAL_GROUPS.values() for keyword in keywords),
    *("SOPClassUID", "SOPInstanceUID", "Modality", "Manufacturer", "SeriesDescription", "ImageType", "EchoTime"),
    *("InstanceNumber", "AcquisitionNumber", "AcquisitionTime", "TemporalPositionIdentifier", "ImagesInAcquisition"),
    *("Rows", "Columns", "NumberOfFrames", "ConcatenationFrameOffsetNumber", "SamplesPerPixel", "BitsStored"),
    *("InversionTime", "PhotometricInterpretation", "BodyPartExamined", "Laterality", "ImageLaterality"),
    *("ProtocolName", "ScanningSequence", "SequenceVariant", "MRAcquisitionType", "MagneticFieldStrength"),
    *("ImagingFrequency", "ContrastBolusAgent"),
)
PRIVATE_IMAGE_TYPE = "PrivateImageType"  # the key under which a vendor's private image type is returned
PRIVATE_IMAGE_TYPE_TAGS = {  # by the prefix of Manufacturer, or of the private creator
    "GE": Tag(0x0043, 0x102F),
    "PHILIPS": Tag(0x2005, 0x1011),
    "SIEMENS": Tag(0x0021, 0x1175),
}
GE_COMPONENTS = {"1": "PHASE", "2": "REAL", "3": "IMAGINARY"}  # 0 is the magnitude


def get_attribute_text(dataset: Dataset, keyword: str) -> str:
    """Return the value of one attribute as text, or an empty string if it is absent."""
    with redact_parser_errors():
        return str(dataset.get(keyword) or "")


def extract_header(header: Dataset) -> Attributes:
    """Return the top-level attributes of `header`, its anatomic region and its private image type."""
    return _extract_values(header, HEADER_KEYWORDS) | _extract_region(header) | _extract_private_image_type(header)


def extract_functional_groups(header: Dataset, keyword: str) -> list[Attributes]:
    """Return the attributes of each item in the shared or per-frame functional groups sequence `keyword`."""
    return [_extract_functional_group(group) for group in _get_items(header, keyword)]


def _extract_functional_group(group: Dataset) -> Attributes:
    attributes: Attributes = {}
    for sequence_keyword, keywords in FUNCTIONAL_GROUPS.items():
        if items := _get_items(group, sequence_keyword):
            attributes |= _extract_values(items[0], keywords) | _extract_region(items[0])
    return attributes


def _get_items(dataset: Dataset, keyword: str) -> list[Dataset]:
    with redact_parser_errors():
        sequence = dataset.get(keyword) or Sequence()
    if not isinstance(sequence, Sequence):
        raise KsurfError(f"{HEADER_SUBJECT} is damaged: {keyword} is not a sequence. {DEFAULT_REMEDY}")
    return list(sequence)


def _extract_values(dataset: Dataset, keywords: Iterable[str]) -> Attributes:
    with redact_parser_errors():
        values = {keyword: dataset.get(keyword) for keyword in keywords}
    attributes = {keyword: _convert_to_text(value) for keyword, value in values.items() if value is not None}
    return {keyword: texts for keyword, texts in attributes.items() if any(texts)}


def _convert_to_text(value: object) -> tuple[str, ...]:
    if isinstance(value, bytes):  # an element whose value representation is unknown
        return tuple(value.decode("latin-1").strip("\0 ").split("\\"))
    items = value if isinstance(value, MultiValue | list) else [value]
    with redact_parser_errors():  # pydicom decodes some values only when they are formatted
        return tuple("" if item is None else str(item).strip() for item in items)


def _extract_region(dataset: Dataset) -> Attributes:
    regions = _get_items(dataset, "AnatomicRegionSequence")
    return _extract_values(regions[0], REGION_KEYWORDS) if regions else {}


def _extract_private_image_type(header: Dataset) -> Attributes:
    attributes: Attributes = {}
    for vendor, tag in PRIVATE_IMAGE_TYPE_TAGS.items():
        if tag not in header:
            continue
        with redact_parser_errors():
            creator = header.get(tag.private_creator)
            creator_name = str(creator.value if creator else header.get("Manufacturer"))
        if not creator_name.upper().startswith(vendor):
            continue
        with redact_parser_errors():
            value = header[tag].value
        if vendor == "GE":
            code = int.from_bytes(value[:2], "little") if isinstance(value, bytes) else value
            value = GE_COMPONENTS.get(str(code))
        attributes[PRIVATE_IMAGE_TYPE] = _convert_to_text(value)
    return attributes
