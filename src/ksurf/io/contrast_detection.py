"""Detection of a scan's contrast from its header, its sidecars and its file name. Conflicting evidence gives none."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast, get_args

from ksurf.core.contrasts import CONTRAST_NAMES, ContrastName, ContrastSource, OtherContrastName, parse_contrast
from ksurf.core.diagnostics import Diagnostic
from ksurf.io.contrast_labels import AnyContrastName, find_named_contrasts

MAX_LABEL_LENGTH = 256
OTHER_NAMES: frozenset[AnyContrastName] = frozenset(get_args(OtherContrastName))
# DICOM's defined terms for AcquisitionContrast and ImageType. The first name applies unless other evidence selects a
# later one: consoles also code a FLAIR as T2, and a T1 FLAIR as FLUID_ATTENUATED.
CODED_TERMS: dict[str, tuple[AnyContrastName, ...]] = {
    "T1": ("T1w", "map"),
    "T2": ("T2w", "FLAIR", "STIR", "T2*", "SWI", "DIR", "bSSFP", "map"),
    "FLUID_ATTENUATED": ("FLAIR", "T1w", "DIR"),
    "DIFFUSION": ("DWI", "ADC"),
    "ADC": ("ADC",),
    "PROTON_DENSITY": ("PD",),
    "T2_STAR": ("T2*", "SWI", "BOLD", "map"),
    "STIR": ("STIR",),
    "TOF": ("MRA",),
    "ASL": ("ASL",),
    **dict.fromkeys(("T1_MAP", "T2_MAP", "T2_STAR_MAP", "FIELD_MAP"), ("map",)),
}
CONTRAST_CONFLICT = Diagnostic(
    "contrast_conflict",
    "The header, the sidecar or the file name indicate different contrasts, so the contrast is unknown. "
    "State it with `contrast`.",
)


@dataclass(frozen=True, kw_only=True)
class ContrastEvidence:
    """What a header or a sidecar states about the contrast. A time is 0 if it is not stated.

    `labels` are free text, which may identify the patient. `codes` may include keys of `CODED_TERMS`.
    """

    source: ContrastSource = "header"
    labels: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    scanning_sequence: tuple[str, ...] = ()  # DICOM's terms: SE, GR, IR and EP
    repetition_ms: float = 0.0
    echo_ms: float = 0.0
    inversion_ms: float = 0.0
    ignores_file_name: bool = False  # true if the name is not that of this scan, such as a study's directory


class DetectedContrast(NamedTuple):
    """At most one of `name` and `other_name` is set, and `source` is where it came from."""

    name: ContrastName | None = None
    other_name: OtherContrastName | None = None
    source: ContrastSource | None = None
    assumptions: tuple[Diagnostic, ...] = ()


class _Constraint(NamedTuple):
    """The contrasts that one piece of evidence permits, and the one that it indicates on its own, if any."""

    source: ContrastSource
    candidates: frozenset[AnyContrastName]
    default: AnyContrastName | None


def detect_contrast(evidence: ContrastEvidence, stem: str, option: str | None = None) -> DetectedContrast:
    """Return the contrast that `option` names or, without it, the one that all evidence permits."""
    if option is not None:
        name = parse_contrast(option)
        return DetectedContrast(name, source="option" if name else None)
    constraints = list(_list_constraints(evidence, stem))
    if not constraints:
        return DetectedContrast()
    candidates = frozenset.intersection(*(constraint.candidates for constraint in constraints))
    for constraint in constraints:
        if constraint.default in candidates:
            if constraint.default in CONTRAST_NAMES:
                return DetectedContrast(name=constraint.default, source=constraint.source)
            return DetectedContrast(other_name=cast(OtherContrastName, constraint.default), source=constraint.source)
    is_all_other = all(constraint.candidates <= OTHER_NAMES for constraint in constraints)
    if is_all_other:  # such as an ADC map of the protocol "DWI": the evidence agrees that it is no supported contrast
        first = constraints[0]
        return DetectedContrast(other_name=cast(OtherContrastName, min(first.candidates)), source=first.source)
    return DetectedContrast(assumptions=(CONTRAST_CONFLICT,))


def _list_constraints(evidence: ContrastEvidence, stem: str) -> Iterator[_Constraint]:
    labels: list[tuple[ContrastSource, str]] = [(evidence.source, label) for label in evidence.labels]
    if not evidence.ignores_file_name:
        labels.append(("file name", stem))
    for source, label in labels:
        if names := find_named_contrasts(label[:MAX_LABEL_LENGTH]):
            yield _Constraint(source, names, min(names) if len(names) == 1 else None)
    for code in evidence.codes:
        if coded_names := CODED_TERMS.get(code.strip().upper().replace(" ", "_")):
            yield _Constraint(evidence.source, frozenset(coded_names), coded_names[0])
    if timing_names := _classify_timing(evidence):
        # Timing cannot exclude diffusion weighting, a second inversion or a derived map.
        yield _Constraint("timing", OTHER_NAMES.union(timing_names), timing_names[0])


def _classify_timing(evidence: ContrastEvidence) -> tuple[ContrastName, ...]:
    """Return the contrast that the timing gives at any field strength, then those it permits; else nothing.

    The lower bounds also exclude times that a header states in seconds.
    """
    sequence = {term.strip().upper() for term in evidence.scanning_sequence}
    repetition_ms, echo_ms, inversion_ms = evidence.repetition_ms, evidence.echo_ms, evidence.inversion_ms
    if "EP" in sequence:
        return ()
    if "GR" in sequence:
        is_mprage = 850 <= inversion_ms <= 1200 and 1 <= echo_ms <= 6
        return ("T1w",) if is_mprage else ()
    if 1200 <= inversion_ms <= 2900 and repetition_ms >= 3000 and echo_ms >= 70:
        return ("FLAIR",)
    if "SE" not in sequence or "IR" in sequence or inversion_ms:
        return ()
    if repetition_ms >= 1800 and echo_ms >= 80:
        return ("T2w", "FLAIR")  # a converter may drop the inversion time
    return ("T1w",) if 100 <= repetition_ms <= 600 and 2 <= echo_ms <= 25 else ()
