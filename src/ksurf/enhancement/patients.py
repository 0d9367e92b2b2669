"""The check that scans which are to be fused are of one patient, as far as their DICOM headers tell."""

import re
import warnings
from collections.abc import Sequence
from itertools import combinations

from ksurf.core.errors import KsurfError
from ksurf.scans.scan import Scan

PATIENT_KEYWORDS = ("PatientID", "PatientName", "PatientBirthDate")


def check_same_patient(scans: Sequence[Scan]) -> None:
    """Raise if two headers differ in an attribute that both have. The message gives no value."""
    patients = [_read_patient(scan) for scan in scans]
    for (first, first_values), (second, second_values) in combinations(enumerate(patients, 1), 2):
        for keyword in PATIENT_KEYWORDS:
            values = {first_values.get(keyword), second_values.get(keyword)}
            if all(values) and len(values) > 1:
                raise KsurfError(
                    f"scans {first} and {second} are of different patients: their {keyword} differs. "
                    "Fuse only the scans of one patient."
                )


def _read_patient(scan: Scan) -> dict[str, str]:
    """Return the attributes without letter case, and without the trailing separators that a name may have."""
    if scan.source.dicom is None:
        return {}
    with warnings.catch_warnings(action="ignore"):  # pydicom would quote an invalid value
        values = {keyword: str(scan.source.dicom.get(keyword) or "") for keyword in PATIENT_KEYWORDS}
    return {keyword: re.sub(r"^\s+|[\s^=]+$", "", value).casefold() for keyword, value in values.items()}
