"""Typed records of provenance and quality, as stored in a result's JSON file.

No field holds a patient identifier or a file name. A field with a default is absent from some records of ksurf 0.2.0.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from ksurf.core.contrasts import ContrastName, ContrastSource, OtherContrastName
from ksurf.core.diagnostics import Diagnostic, Repair
from ksurf.core.enhance_options import DEFAULT_OPTIONS, EnhanceOptions

FORMAT_VERSION = 1


class DiagnosticRecord(msgspec.Struct, frozen=True):
    """A stored `Diagnostic`. The severity is "note" for an assumption."""

    code: str
    severity: Literal["note", "warning"]
    message: str


class ScanMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The format, geometry, sampling and noise of an input. `noise_std` is in the input's intensity units."""

    format: str
    selection: str | None = None
    kind: Literal["k-space", "complex image", "image"]
    contrast: ContrastName | None = None
    other_contrast: OtherContrastName | None = None
    contrast_source: ContrastSource | None = None
    axis_names: list[str] | None = msgspec.field(name="stored_axes")
    fourier: str
    trajectory: Literal["cartesian", "non-cartesian"]
    shape: list[int]
    voxel_mm: list[float]
    resolution_mm: list[float] | None = None  # of a resampled or zero-filled image; the noise is measured at it
    affine: list[list[float]]
    orientation: str
    orientation_source: Literal["header", "axes", "unknown"] | None = None
    slice_thickness_mm: float | None
    coil_count: int = msgspec.field(name="coils")
    sampling_fraction: float = msgspec.field(name="sampled_share")
    noise_std: float = msgspec.field(name="noise_level")
    snr: float


class OutputMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The grid of a result. `intensity_scale` is the typical brain intensity, in the input's units."""

    shape: list[int]
    voxel_mm: list[float]
    affine: list[list[float]]
    intensity_scale: float = msgspec.field(name="brain_level")


class ModelMetadata(msgspec.Struct, frozen=True, kw_only=True):
    sha256: str
    member_count: int = msgspec.field(name="members")


class RegistrationRecord(msgspec.Struct, frozen=True, kw_only=True):
    """How a scan was aligned to the first scan. `transform` (4, 4) maps RAS coordinates of the first to its own.

    `shift_mm` is that of the brain's centroid, and `distortion_mm` the root mean square of a further smooth
    displacement. `gain` converts to the first scan's units. `correlation` is that of the cortical folding.
    """

    transform: list[list[float]]
    rotation_degrees: float
    shift_mm: float
    distortion_mm: float
    gain: float
    correlation: float


class FusedScanRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One input of a fusion. `content` is its hash, and `weight` its mean share of the result in the brain."""

    content: str
    input: ScanMetadata
    weight: float
    left_out_cause: str | None
    registration: RegistrationRecord | None


class VolumeEstimate(msgspec.Struct, frozen=True):
    """A volume in ml, and the limits of its 90% interval."""

    value: float
    low: float
    high: float


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """How a result was computed. `diagnostics` repeats `assumptions` and `warnings` with their codes."""

    format_version: int = FORMAT_VERSION
    ksurf_version: str
    versions: dict[str, str]
    method: str
    model: ModelMetadata
    device: str
    precision: str
    options: EnhanceOptions = DEFAULT_OPTIONS
    input: ScanMetadata
    output: OutputMetadata
    assumptions: list[str] = msgspec.field(name="guesses")
    warnings: list[str]
    diagnostics: list[DiagnosticRecord] = []
    repairs: list[Repair] = []
    defect_measures: dict[str, float] = {}  # the values that the detectors of `ksurf.flags` compared with their limits
    fusion: list[FusedScanRecord] = []  # in the order of the inputs; empty for one scan


class QualityIndicators(msgspec.Struct, frozen=True):
    """No-reference quality indicators. Each is None where the mask is too small to define it.

    The mask is the predicted brain or, without one, the foreground. `uncertainty` is the median standard deviation over
    `intensity_scale`. `agreement` is the Pearson correlation of the data-consistent image with the result, resampled to
    the acquired grid. It stays high for a defective scan, so no flag depends on it.
    """

    uncertainty: float | None
    agreement: float | None


class ResultRecord(Provenance, frozen=True, kw_only=True):
    """The JSON file of a saved result: its provenance, its quality, and the keys of the result cache."""

    quality: QualityIndicators
    volumes_ml: dict[str, VolumeEstimate] | None = None
    fingerprint: str
    source: dict[str, str | None] | None = None
    checksums: dict[str, int]


def decode_result_record(record: Mapping[str, object] | None) -> ResultRecord | None:
    """Convert parsed JSON. Return None unless it is a complete record, which `Result.save` of 0.2.0 did not write."""
    try:
        return msgspec.convert(record, ResultRecord)
    except msgspec.ValidationError:
        return None


def build_diagnostic_records(
    assumptions: Iterable[Diagnostic], warnings: Iterable[Diagnostic]
) -> list[DiagnosticRecord]:
    records = [DiagnosticRecord(assumption.code, "note", assumption.message) for assumption in assumptions]
    records += [DiagnosticRecord(warning.code, "warning", warning.message) for warning in warnings]
    return records


def add_diagnostics(
    provenance: Provenance, assumptions: Sequence[Diagnostic], warnings: Sequence[Diagnostic]
) -> Provenance:
    return msgspec.structs.replace(
        provenance,
        assumptions=[*provenance.assumptions, *(assumption.message for assumption in assumptions)],
        warnings=[*provenance.warnings, *(warning.message for warning in warnings)],
        diagnostics=[*provenance.diagnostics, *build_diagnostic_records(assumptions, warnings)],
    )
