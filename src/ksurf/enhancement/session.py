"""The selection of the scans of a session that belong together, and their fused reconstruction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import apply_affine

from ksurf.core.geometry import Grid, Volume
from ksurf.enhancement.single_scan import ReconstructedScan
from ksurf.flags.coverage import BRAIN_CUT_OFF_CODE, CUT_MEASURE, detect_uncovered_brain
from ksurf.flags.finding import Finding
from ksurf.fusion.alignment import Alignment, align_scan
from ksurf.fusion.combination import combine_members
from ksurf.fusion.features import Features, get_background
from ksurf.fusion.members import AlignedScan, Member
from ksurf.fusion.membership import Similarity, compare_scans
from ksurf.outputs.identity import compute_digest
from ksurf.scans.scan import Scan

DISQUALIFYING_FLAGS = ("motion", "residual_aliasing")
BRAIN_MARGIN_MM = 12.0  # around brain that lies outside the first scan
MIN_EXTENSION_MM = 3.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """One scan of a session. It has no `alignment` if it was left out before registration."""

    item: ReconstructedScan
    features: Features
    alignment: Alignment | None = None
    similarity: Similarity | None = None
    left_out_cause: str | None = None  # a key of `LEFT_OUT_CAUSES`

    @property
    def is_included(self) -> bool:
        return self.left_out_cause is None


def select_scans(items: Sequence[ReconstructedScan]) -> list[Candidate]:
    """Align each scan to the first. That one is left out only for a defect, and only if another scan replaces it."""
    features = [Features.from_reconstruction(item.reconstruction) for item in items]
    scans = [item.prepared.scan for item in items]
    digests = [compute_digest([scan.data]) for scan in scans]
    others = []
    for index, item in enumerate(items[1:], 1):
        cause = "duplicate" if digests[index] in digests[:index] else _find_defect(item)
        if _differ_in_contrast(scans[0], scans[index]):
            cause = "other_contrast"
        if cause:
            others.append(Candidate(item, features[index], left_out_cause=cause))
            continue
        alignment = align_scan(features[0], features[index])
        similarity = compare_scans(features[0], features[index], alignment)
        others.append(Candidate(item, features[index], alignment, similarity, similarity.left_out_cause))
    cause = _find_defect(items[0]) if any(other.is_included for other in others) else None
    return [Candidate(items[0], features[0], Alignment.create_identity(features[0]), left_out_cause=cause), *others]


def extend_grid(grid: Grid, candidates: Sequence[Candidate]) -> Grid:
    """Pad `grid` on each side on which an included scan shows brain beyond it."""
    indices = np.concatenate(
        [
            apply_affine(np.linalg.inv(candidate.alignment.rigid_transform @ grid.affine), candidate.features.points)
            for candidate in candidates
            if candidate.is_included and candidate.alignment is not None
        ]
    )
    excess_mm = np.array([-indices.min(0), indices.max(0) + 1 - grid.shape]) * grid.voxel_mm
    before, after = np.where(excess_mm > MIN_EXTENSION_MM, (excess_mm + BRAIN_MARGIN_MM) // grid.voxel_mm, 0).astype(
        int
    )
    return grid.crop_or_pad(tuple(-before), tuple((before + grid.shape + after).tolist()))


def fuse_reconstructions(candidates: Sequence[Candidate], grid: Grid) -> tuple[ReconstructedScan, list[float]]:
    """Return the first scan with the fused reconstruction on `grid`, and the weight of each included scan."""
    included = [candidate for candidate in candidates if candidate.is_included]
    combination = combine_members([Member.from_scan(_create_aligned_scan(item), grid) for item in included], grid)
    first = candidates[0].item
    scale = first.reconstruction.intensity_scale
    reconstruction = replace(
        first.reconstruction,
        image=Volume(combination.image * scale + get_background(first.reconstruction), grid.affine),
        std=Volume(combination.std * scale, grid.affine),
        ensemble_std=None,
        tissues=combination.tissues,
    )
    findings = first.findings
    if combination.tissues is not None:  # one scan may cover what another cuts off
        is_flagged = all(BRAIN_CUT_OFF_CODE in _list_codes(candidate.item.findings) for candidate in included)
        coverage = detect_uncovered_brain(combination.tissues, combination.is_tissue_covered)
        findings = [finding for finding in findings if CUT_MEASURE not in finding.measures]
        findings.append(coverage if is_flagged else Finding(coverage.measures))
    return replace(first, reconstruction=reconstruction, findings=findings), combination.weights


def _create_aligned_scan(candidate: Candidate) -> AlignedScan:
    assert candidate.alignment is not None
    item = candidate.item
    regions = tuple(finding.unreliable_region for finding in item.findings if finding.unreliable_region is not None)
    return AlignedScan(item.reconstruction, candidate.features, candidate.alignment, regions)


def _list_codes(findings: Sequence[Finding]) -> list[str]:
    return [finding.warning.code for finding in findings if finding.warning]


def _find_defect(item: ReconstructedScan) -> str | None:
    return next((code for code in _list_codes(item.findings) if code in DISQUALIFYING_FLAGS), None)


def _differ_in_contrast(first: Scan, second: Scan) -> bool:
    contrasts = {scan.contrast or scan.source.other_contrast for scan in (first, second)}
    return len(contrasts - {None}) > 1
