"""Export of results as derived DICOM series, with one classic MR or secondary capture image per axial slice."""

import io
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import config, dcmread, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.multival import MultiValue
from pydicom.valuerep import format_number_as_ds, validate_value

from ksurf.core.geometry import AxisTransform, Grid, Volume
from ksurf.core.version import __version__
from ksurf.io.readers.dicom.inheritance import INHERITED_KEYWORDS
from ksurf.io.slice_stack import LPS_TO_RAS
from ksurf.operators.resampling import resample_volume
from ksurf.outputs.identity import compute_digest, identify_scan
from ksurf.scans.scan import Scan

STORED_BITS = 16
MAX_PIXEL_VALUE = 32767  # some viewers interpret 16 bits as signed, regardless of PixelRepresentation
DECIMAL_PLACES = 8
GRID_DECIMALS = 3
MAX_DESCRIPTION_LENGTH = 64
MAX_COMMENT_LENGTH = 10240
MIN_INTEGER_WINDOW_WIDTH = 256
# SeriesNumber is FIRST_SERIES_NUMBER + SERIES_NUMBER_STRIDE * (the source's, modulo SOURCE_NUMBER_MODULUS) + index.
FIRST_SERIES_NUMBER = 9001
SERIES_NUMBER_STRIDE = 10
SOURCE_NUMBER_MODULUS = 1000
GENERATED_ID_DIGITS = 12

# Copied from the source. These must be present (type 2), and are empty if the source has no valid value.
REQUIRED_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
# Copied from the source where they are valid.
OPTIONAL_KEYWORDS = ("IssuerOfPatientID", "StudyDescription", "PatientAge", "StudyInstanceUID", "FrameOfReferenceUID")
# Type 2 attributes of an MR image that are empty unless the source has them.
EMPTY_MR_KEYWORDS = (
    "ScanOptions",
    "MRAcquisitionType",
    "RepetitionTime",
    "EchoTime",
    "EchoTrainLength",
    "PositionReferenceIndicator",
)
ENUMERATED_VALUES = {
    "PatientSex": ("M", "F", "O"),
    "PatientPosition": ("HFS", "HFP", "FFS", "FFP", "HFDR", "HFDL", "FFDR", "FFDL"),
}


@dataclass(frozen=True)
class Derivation:
    """What the series of one result share. The UIDs depend only on `key`, the scans and the output grid.

    `windows` gives the black and white value by volume, and `comments` are warnings for the reader.
    """

    key: str = ""
    windows: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    comments: Sequence[str] = ()
    other_scans: Sequence[Scan] = ()  # fused with the first


def write_series(
    volumes: Mapping[str, Volume], scan: Scan, output_directory: Path, stem: str, derivation: Derivation | None = None
) -> None:
    """Write each of `volumes` to the new directory STEM_NAME_dicom, as one series in the study of `scan`."""
    derivation = derivation or Derivation()
    contents = [identify_scan(item).content for item in (scan, *derivation.other_scans)]
    study = _build_study(scan.source.dicom, contents[0])
    for index, (name, volume) in enumerate(volumes.items()):
        axial_volume = volume.reorient(AxisTransform.align_to(volume.grid, LPS_TO_RAS[:3, :3]))
        if not axial_volume.grid.is_orthogonal:
            axial_volume = resample_volume(axial_volume, axial_volume.grid.orthogonalize(), linear=True)
        dataset = _build_series(study, name, index, scan, derivation)
        grid_values = (volume.shape, (volume.affine.round(GRID_DECIMALS) + 0.0).tolist())
        dataset.SeriesInstanceUID = _derive_uid(*contents, derivation.key, name, grid_values)
        pixels = _quantize_pixels(dataset, axial_volume, derivation.windows.get(name))
        directory = output_directory / f"{stem}_{name}_dicom"
        _write_slices(dataset, pixels, axial_volume.grid, directory, is_oriented=scan.oriented)


def _derive_uid(*values: object) -> uid.UID:
    return uid.UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, compute_digest(values)).int}")


def _write_slices(dataset: Dataset, pixels: np.ndarray, grid: Grid, directory: Path, *, is_oriented: bool) -> None:
    affine = LPS_TO_RAS @ grid.affine
    if is_oriented:
        dataset.ImageOrientationPatient = _format_decimal_strings((affine[:3, :2] / grid.voxel_mm[:2]).T)
    series_uid = dataset.SOPInstanceUID = dataset.SeriesInstanceUID
    # pydicom copies the elements of a data set that it has read without encoding them again, which is much faster.
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    dataset = dcmread(io.BytesIO(buffer.getvalue()))
    directory.mkdir()
    for index, plane in enumerate(pixels.T):
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = _derive_uid(str(series_uid), index)
        dataset.InstanceNumber = index + 1
        dataset.add_new("PixelData", "OW", plane.tobytes())
        if is_oriented:
            dataset.ImagePositionPatient = _format_decimal_strings(affine[:3, 3] + index * affine[:3, 2])
        dataset.save_as(directory / f"{index + 1:04}.dcm")


def _format_decimal_strings(values: np.ndarray) -> list[str]:
    """Format `values` for the value representation DS. Adding 0.0 turns -0.0 into 0.0."""
    return [format_number_as_ds(round(float(value), DECIMAL_PLACES) + 0.0) for value in np.ravel(values)]


def _get_valid_text(source: Dataset | None, keyword: str) -> str:
    """Return the source's value, or "" if there is none or an anonymizer left one that the standard forbids."""
    if source is None:
        return ""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = source.get(keyword) or ""
        text = str(value)
        validate_value(dictionary_VR(keyword), text, config.RAISE)
    except ValueError:
        return ""
    is_allowed = keyword not in ENUMERATED_VALUES or text in ENUMERATED_VALUES[keyword]
    return text if is_allowed and not isinstance(value, MultiValue) else ""


def _build_study(source: Dataset | None, content: str) -> Dataset:
    """Return the patient, study and frame of reference attributes: those of `source`, or new ones for `content`."""
    study = Dataset()
    study.SpecificCharacterSet = "ISO_IR 192"
    for keyword in (*REQUIRED_KEYWORDS, *OPTIONAL_KEYWORDS):
        value = _get_valid_text(source, keyword)
        if value or keyword in REQUIRED_KEYWORDS:
            setattr(study, keyword, value)
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        if keyword not in study:
            # The new UID is derived from an invalid one, so that the results of one study stay in one study.
            invalid_uid = str(source.get_item(keyword).value or "") if source and keyword in source else ""
            values = (invalid_uid, study.PatientID) if "." in invalid_uid else (content,)
            setattr(study, keyword, _derive_uid(keyword, *values))
    if source is None:  # a PACS would merge all patients who have no ID
        study.PatientID = f"KSURF{study.StudyInstanceUID[-GENERATED_ID_DIGITS:]}"
    return study


def _build_series(study: Dataset, name: str, index: int, scan: Scan, derivation: Derivation) -> Dataset:
    """Return the attributes that all slices of the volume `name`, which has `index` among the outputs, have."""
    dataset = Dataset()
    dataset.update(study)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.Modality = "MR"
    _set_sop_class(dataset, is_oriented=scan.oriented)
    _inherit_attributes(dataset, scan.source.dicom or Dataset())
    _refer_to_sources(dataset, (scan, *derivation.other_scans))
    source_number = _get_valid_text(scan.source.dicom, "SeriesNumber")
    number_offset = int(source_number) % SOURCE_NUMBER_MODULUS if source_number.isdecimal() else 0
    dataset.SeriesNumber = FIRST_SERIES_NUMBER + SERIES_NUMBER_STRIDE * number_offset + index
    dataset.SeriesDescription = _describe_series(name, scan, is_fused=bool(derivation.other_scans))
    if derivation.comments:
        dataset.ImageComments = " ".join(derivation.comments)[:MAX_COMMENT_LENGTH]
    dataset.ImageType = ["DERIVED", "SECONDARY", "OTHER", "SYNTHETIC", name.upper()]
    dataset.DerivationDescription = "Synthetic: predicted by a neural network from a low-field scan. Not for diagnosis."
    dataset.Manufacturer = "ksurf"
    dataset.ManufacturerModelName = "ksurf"
    dataset.SoftwareVersions = __version__
    now = datetime.now()
    dataset.SeriesDate = f"{now:%Y%m%d}"
    dataset.SeriesTime = f"{now:%H%M%S}"
    dataset.ContentDate = dataset.SeriesDate
    dataset.ContentTime = dataset.SeriesTime
    return dataset


def _describe_series(name: str, scan: Scan, *, is_fused: bool) -> str:
    """Return the source's description and then ksurf's. If both are too long, the source's is shortened."""
    words = ["ksurf", *(["fused"] if is_fused else []), *([] if name == "enhanced" else [name])]
    own_text = " ".join(words) + (", synthetic" if scan.oriented else ", synthetic, ORIENTATION UNKNOWN")
    source_bytes = _get_valid_text(scan.source.dicom, "SeriesDescription").encode()
    source_text = source_bytes[: MAX_DESCRIPTION_LENGTH - len(own_text) - 1].decode(errors="ignore")
    return f"{source_text} {own_text}".strip()


def _refer_to_sources(dataset: Dataset, scans: Sequence[Scan]) -> None:
    """List the source instances whose UIDs are valid."""
    items = []
    for sop_class, instance in (pair for scan in scans for pair in scan.source.dicom_instances):
        if all(uid.UID(value, config.IGNORE).is_valid for value in (sop_class, instance)):
            items.append(Dataset())
            items[-1].ReferencedSOPClassUID, items[-1].ReferencedSOPInstanceUID = sop_class, instance
    if items:
        dataset.SourceImageSequence = items


def _set_sop_class(dataset: Dataset, *, is_oriented: bool) -> None:
    """Set the SOP class and its attributes. An MR image requires an orientation; a secondary capture does not."""
    if is_oriented:
        dataset.SOPClassUID = uid.MRImageStorage
        dataset.ScanningSequence = "RM"
        dataset.SequenceVariant = "NONE"
        for keyword in EMPTY_MR_KEYWORDS:
            setattr(dataset, keyword, None)
    else:
        dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
        dataset.ConversionType = "SYN"
        dataset.PatientOrientation = None
        del dataset.FrameOfReferenceUID
        del dataset.PatientPosition


def _inherit_attributes(dataset: Dataset, source: Dataset) -> None:
    """Copy the anatomy, the sequence and the compression history, which the reader has validated, from `source`."""
    # Unless the body part is known to be unpaired, the standard requires a laterality. Empty means unknown.
    dataset.ImageLaterality = None
    for keyword in INHERITED_KEYWORDS:
        if keyword in source:
            dataset.add(source[keyword])
    # The standard has an inversion time exactly for an inversion recovery.
    sequence_terms = np.atleast_1d(dataset.get("ScanningSequence", [])).tolist()
    if "IR" in sequence_terms:
        dataset.setdefault("InversionTime")
    elif "InversionTime" in dataset and sequence_terms:
        dataset.ScanningSequence = [*sequence_terms, "IR"]


def _quantize_pixels(dataset: Dataset, volume: Volume, window: tuple[float, float] | None) -> np.ndarray:
    """Return `volume` as uint16, and set the pixel description, the rescale parameters and the window in `dataset`."""
    intercept = min(0.0, float(volume.data.min()))
    slope = (float(volume.data.max()) - intercept) / MAX_PIXEL_VALUE or 1.0
    dataset.Columns, dataset.Rows = volume.data.shape[:2]
    dataset.PixelSpacing = _format_decimal_strings(volume.grid.voxel_mm[1::-1])
    (spacing_mm,) = _format_decimal_strings(volume.grid.voxel_mm[2])
    dataset.SliceThickness = spacing_mm
    dataset.SpacingBetweenSlices = spacing_mm
    dataset.SamplesPerPixel = 1
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.BitsAllocated = STORED_BITS
    dataset.BitsStored = STORED_BITS
    dataset.HighBit = STORED_BITS - 1
    dataset.PixelRepresentation = 0
    dataset.RescaleSlope = f"{slope:.8g}"
    dataset.RescaleIntercept = f"{intercept:.8g}"
    dataset.RescaleType = "US"
    black, white = window or (intercept, intercept + slope * MAX_PIXEL_VALUE)
    window_width = white - black
    dataset.WindowCenter = f"{black + window_width / 2:.6g}"
    dataset.WindowWidth = f"{window_width:.6g}"
    if window_width < MIN_INTEGER_WINDOW_WIDTH:  # the default function is defined for integers only
        dataset.VOILUTFunction = "LINEAR_EXACT"
    return np.rint((volume.data - intercept) / slope).astype("<u2")
