"""The provenance of a fused result: each scan's transform, weight and messages."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from nibabel.affines import apply_affine

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.provenance import FusedScanRecord, Provenance, RegistrationRecord, add_diagnostics
from ksurf.enhancement.metadata import describe_scan, list_warnings
from ksurf.enhancement.session import Candidate
from ksurf.flags.coverage import BRAIN_CUT_OFF_CODE
from ksurf.fusion.membership import describe_left_out_scan
from ksurf.methods.model_io import Model
from ksurf.methods.registry import DEFAULT_METHOD
from ksurf.operators.registration import measure_rotation_degrees
from ksurf.outputs.identity import identify_scan

DECIMALS = 3
TRANSFORM_DECIMALS = 5
FUSION_NOT_CALIBRATED = Diagnostic(
    "fusion_not_calibrated", "The fused uncertainty is calibrated only for the cascade, so it may be too narrow."
)


def record_fusion(
    provenance: Provenance, candidates: Sequence[Candidate], weights: Sequence[float], model: Model
) -> Provenance:
    """Extend the first scan's `provenance`. `weights` has one value for each included scan."""
    remaining_weights = iter(weights)
    records = [
        _record_scan(candidate, candidates[0], next(remaining_weights) if candidate.is_included else 0.0)
        for candidate in candidates
    ]
    assumptions: list[Diagnostic] = []
    warnings = [] if model.manifest.method == DEFAULT_METHOD else [FUSION_NOT_CALIBRATED]
    repairs = list(provenance.repairs)
    for index, (candidate, record) in enumerate(zip(candidates, records, strict=True)):
        if candidate.left_out_cause:
            warnings.append(describe_left_out_scan(index, candidate.left_out_cause))
        elif index:
            scan = candidate.item.prepared.restored
            own_warnings = list_warnings(scan, record.input, model, candidate.item.findings)
            own_warnings = [
                warning
                for warning in own_warnings
                if warning.code != BRAIN_CUT_OFF_CODE and warning.message not in provenance.warnings
            ]
            warnings += _name_scan(index, own_warnings)
            assumptions += _name_scan(index, scan.source.assumptions)
            repairs += [replace(item, message=f"Scan {index + 1}: {item.message}") for item in scan.source.repairs]
    return replace(add_diagnostics(provenance, assumptions, warnings), repairs=repairs, fusion=records)


def _name_scan(index: int, diagnostics: Sequence[Diagnostic]) -> Iterator[Diagnostic]:
    return (Diagnostic(item.code, f"Scan {index + 1}: {item.message}") for item in diagnostics)


def _record_scan(candidate: Candidate, first: Candidate, weight: float) -> FusedScanRecord:
    prepared, reconstruction = candidate.item.prepared, candidate.item.reconstruction
    return FusedScanRecord(
        content=identify_scan(prepared.scan).content,
        input=describe_scan(prepared.restored, reconstruction.intensity_scale, reconstruction.noise_std),
        weight=round(weight, DECIMALS),
        left_out_cause=candidate.left_out_cause,
        registration=_record_registration(candidate, first),
    )


def _record_registration(candidate: Candidate, first: Candidate) -> RegistrationRecord | None:
    alignment = candidate.alignment
    if alignment is None:
        return None
    points = first.features.points
    centroid = points.mean(0)
    scale_ratio = first.item.reconstruction.intensity_scale / candidate.item.reconstruction.intensity_scale
    return RegistrationRecord(
        transform=(alignment.rigid_transform.round(TRANSFORM_DECIMALS) + 0.0).tolist(),
        rotation_degrees=round(measure_rotation_degrees(alignment.rigid_transform), DECIMALS),
        shift_mm=round(float(np.linalg.norm(apply_affine(alignment.rigid_transform, centroid) - centroid)), DECIMALS),
        distortion_mm=round(alignment.measure_distortion_mm(points), DECIMALS),
        gain=float(f"{scale_ratio * np.median(alignment.compute_gain(points)):.4g}"),
        correlation=1.0 if candidate.similarity is None else round(candidate.similarity.correlation, DECIMALS),
    )
