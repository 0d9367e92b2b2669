"""Encoding spaces and scan metadata of raw files, and the parser of the ISMRMRD XML header."""

import re
from dataclasses import dataclass, field, replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ksurf.core.errors import KsurfError, wrap_parser_errors
from ksurf.io.contrast_detection import ContrastEvidence

MAX_XML_BYTES = 2**24
MAX_HEADER_VALUE = 2**32
# Paths in the ISMRMRD header. MRD 2 has the same fields.
IDENTITY_PATHS = (
    "subjectInformation/patientID",
    "studyInformation/studyID",
    "studyInformation/studyInstanceUID",
    "measurementInformation/measurementID",
    "measurementInformation/seriesInstanceUIDRoot",
    "measurementInformation/frameOfReferenceUID",
)
CONTRAST_LABEL_PATHS = ("measurementInformation/seriesDescription", "measurementInformation/protocolName")
SEPARATE_CALIBRATION_MODES = ("separate", "external")
# User parameters of ksurf's ISMRMRD writer.
SPARSE_READOUTS_PARAMETER = "ksurfZerosAreNotAcquired"
THICKNESS_PARAMETER = "ksurfSliceThickness_mm"
CONTRAST_PARAMETER = "ksurfContrast"
SPIN_ECHO_PATTERN = re.compile(r"spin[ _-]?echo|\b([ft]?se|rare)\b", re.IGNORECASE)
EPI_IDENTIFIER_PATTERN = re.compile(r"EPI|(?<![a-z])[Ee]pi(?![a-z])")
LEADING_NUMBER_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


@dataclass(frozen=True, eq=False)
class EncodingHeader:
    """One encoding space, with the metadata of its scan.

    Arrays have shape (3,), along the readout, the phase encoding and the partitions. None or an empty string means
    that the file does not state the value.
    """

    matrix: np.ndarray | None = None
    fov_mm: np.ndarray | None = None
    recon_matrix: np.ndarray | None = None
    recon_fov_mm: np.ndarray | None = None  # smaller than `fov_mm` along an oversampled axis
    center_line: int | None = None
    center_partition: int | None = None
    trajectory: str = "cartesian"
    has_separate_calibration: bool = False
    has_sparse_readouts: bool = False  # samples that are zero in all coils were not acquired
    spacing_mm: float | None = None
    thickness_mm: float | None = None
    trajectory_identifier: str = ""
    vendor: str = ""
    patient_position: str = ""
    body_part: str = ""
    axes_orientation: str = ""  # the user parameter of MaRGE's converters, such as "2,1,0"
    identity: tuple[str, ...] = ()
    contrast_evidence: ContrastEvidence = field(default_factory=ContrastEvidence)

    @property
    def is_cartesian(self) -> bool:
        return self.trajectory == "cartesian"

    @property
    def is_epi(self) -> bool:
        return self.trajectory == "epi" or bool(EPI_IDENTIFIER_PATTERN.search(self.trajectory_identifier))

    @property
    def excited_thickness_mm(self) -> float:
        """The thickness of a 2D slice, or 0 if unknown. The encoded z includes slice oversampling."""
        thicknesses = [float(fov[2]) for fov in (self.fov_mm, self.recon_fov_mm) if fov is not None and fov[2] > 0]
        return min(thicknesses, default=0.0)

    def compute_fov_fractions(self, fourier_axis_count: int) -> tuple[float, ...]:
        """Return the fraction of the encoded FOV that is not oversampling, which only the Fourier axes can have."""
        fractions = [1.0, 1.0, 1.0]
        if self.fov_mm is not None and self.recon_fov_mm is not None:
            for axis in range(fourier_axis_count):
                if 0 < self.recon_fov_mm[axis] < self.fov_mm[axis]:
                    fractions[axis] = self.recon_fov_mm[axis] / self.fov_mm[axis]
        return tuple(fractions)


def convert_to_sizes(values: list[Any]) -> np.ndarray | None:
    """Return the x, y and z of a matrix or FOV as an array, or None if x or y is unset."""
    sizes = np.array(values, float)
    return sizes if (sizes[:2] > 0).all() else None


def get_nested_value(record: Any, path: str) -> Any:
    """Return the value at the slash-separated `path` in nested dictionaries, or None if there is none.

    Where the path passes through a list, the first item is taken.
    """
    for name in path.split("/"):
        if isinstance(record, list) and record:
            record = record[0]
        record = record.get(name) if isinstance(record, dict) else None
    return record


def parse_xml(text: bytes | str) -> EncodingHeader | None:
    """Return the first encoding of an ISMRMRD header, or None if it has no `encodedSpace`."""
    return parse_encodings(text).get(0)


def parse_encodings(text: bytes | str) -> dict[int, EncodingHeader]:
    """Return the encodings of an ISMRMRD header that have an `encodedSpace`, by their `encoding_space_ref`.

    The XML is not validated, because real files violate the schema: they omit elements, add others, and put units
    in values.
    """
    content = text.encode() if isinstance(text, str) else bytes(text)
    if len(content) > MAX_XML_BYTES or b"<!ENTITY" in content:
        raise KsurfError(
            f"the XML header exceeds {MAX_XML_BYTES // 2**20} MiB or defines entities, which no scanner's header "
            "does. Export the scan again."
        )
    content = content.strip(b"\0 \t\r\n")
    with wrap_parser_errors("an ISMRMRD header"):
        root = ElementTree.fromstring(content)
    metadata = _parse_scan_metadata(root)
    return {
        index: _parse_encoding(encoding, metadata)
        for index, encoding in enumerate(root.iterfind("{*}encoding"))
        if encoding.find("{*}encodedSpace") is not None
    }


def _parse_scan_metadata(root: ElementTree.Element) -> EncodingHeader:
    """Return a header with only the fields that all encodings have in common."""
    user_parameters = {_find_text(element, "name"): element for element in root.iterfind("{*}userParameters/*")}
    absent = ElementTree.Element("absent")
    identity = [_find_text(root, path) for path in IDENTITY_PATHS]
    return EncodingHeader(
        has_sparse_readouts=_find_text(user_parameters.get(SPARSE_READOUTS_PARAMETER, absent), "value") == "1",
        thickness_mm=_parse_number(user_parameters.get(THICKNESS_PARAMETER, absent), "value") or None,
        vendor=_find_text(root, "acquisitionSystemInformation/systemVendor"),
        patient_position=_find_text(root, "measurementInformation/patientPosition"),
        body_part=_find_text(root, "studyInformation/bodyPartExamined"),
        axes_orientation=_find_text(user_parameters.get("axesOrientation", absent), "value"),
        identity=tuple(filter(None, identity)),
        contrast_evidence=_parse_contrast_evidence(root, user_parameters.get(CONTRAST_PARAMETER, absent)),
    )


def _parse_contrast_evidence(root: ElementTree.Element, own_parameter: ElementTree.Element) -> ContrastEvidence:
    if contrast := _find_text(own_parameter, "value"):
        return ContrastEvidence(labels=(contrast,), ignores_file_name=True)
    labels = tuple(_find_text(root, path) for path in CONTRAST_LABEL_PATHS)
    if len(root.findall("{*}sequenceParameters/{*}TE")) != 1:  # the echoes of a multi-echo scan differ in contrast
        return ContrastEvidence(labels=labels)
    is_spin_echo = SPIN_ECHO_PATTERN.search(_find_text(root, "sequenceParameters/sequence_type").replace("_", " "))
    return ContrastEvidence(
        labels=labels,
        scanning_sequence=("SE",) if is_spin_echo else (),
        repetition_ms=_parse_leading_number(root, "sequenceParameters/TR"),
        echo_ms=_parse_leading_number(root, "sequenceParameters/TE"),
        inversion_ms=_parse_leading_number(root, "sequenceParameters/TI"),
    )


def _parse_encoding(encoding: ElementTree.Element, metadata: EncodingHeader) -> EncodingHeader:
    def parse_sizes(path: str) -> np.ndarray | None:
        return convert_to_sizes([_parse_number(encoding, f"{path}/{axis}") for axis in "xyz"])

    calibration_mode = _find_text(encoding, "parallelImaging/calibrationMode").lower()
    return replace(
        metadata,
        matrix=parse_sizes("encodedSpace/matrixSize"),
        fov_mm=parse_sizes("encodedSpace/fieldOfView_mm"),
        recon_matrix=parse_sizes("reconSpace/matrixSize"),
        recon_fov_mm=parse_sizes("reconSpace/fieldOfView_mm"),
        center_line=int(_parse_number(encoding, "encodingLimits/kspace_encoding_step_1/center")) or None,
        center_partition=int(_parse_number(encoding, "encodingLimits/kspace_encoding_step_2/center")) or None,
        trajectory=_find_text(encoding, "trajectory").lower() or "cartesian",
        has_separate_calibration=calibration_mode in SEPARATE_CALIBRATION_MODES,
        spacing_mm=_parse_number(encoding, "spacingBetweenSlices") or None,
        thickness_mm=_parse_number(encoding, "sliceThickness") or metadata.thickness_mm,
        trajectory_identifier=_find_text(encoding, "trajectoryDescription/identifier"),
    )


def _find_text(element: ElementTree.Element, path: str) -> str:
    """Return the stripped text at `path`, in any XML namespace, or an empty string if there is none."""
    wildcard_path = "/".join("{*}" + name for name in path.split("/"))
    return (element.findtext(wildcard_path) or "").strip()


def _parse_leading_number(element: ElementTree.Element, path: str) -> float:
    """Return the number that the text at `path` starts with, or 0 if there is none."""
    match = LEADING_NUMBER_PATTERN.match(_find_text(element, path).lower())
    return float(match[0]) if match else 0.0


def _parse_number(element: ElementTree.Element, path: str) -> float:
    """Return `_parse_leading_number` of a size or an index, which must be below `MAX_HEADER_VALUE`."""
    value = _parse_leading_number(element, path)
    if value >= MAX_HEADER_VALUE:
        raise KsurfError(f"the header's {path} is {value:g}, which is out of range. Export the scan again.")
    return value
