"""The scans on which a model is calibrated: simulations of slabs of held-out subjects, in each trained contrast."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np

from ksurf.core.contrasts import ContrastName
from ksurf.core.geometry import Volume
from ksurf.datasets.subjects import Subject
from ksurf.operators.masks import Pattern
from ksurf.scans.scan import Scan
from ksurf.simulation.contrast import T2_WEIGHTINGS, Contrast, Weighting
from ksurf.simulation.paper import PAPER_SETS
from ksurf.simulation.random_fields import sample_weighted
from ksurf.simulation.simulate import simulate
from ksurf.training.cascade.config import DataConfig
from ksurf.training.cascade.plans import sample_pattern_and_fraction

SLAB_MM = 30
SLAB_MARGIN_MM = 5  # the planes at each end lack through-plane context, and are not scored
SLAB_CENTER_PERCENTILES = (25, 80)  # of the brain's inferior-superior extent
# Subjects of a rare contrast get more scans, so that their factor does not depend on a few acquisition parameters.
MAX_REPEAT_COUNT = 2
PILOT_SAMPLING_FRACTION = 0.1
SUBJECTS_PER_PILOT = 3
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class SampleSpec:
    """What to simulate. A pilot has only the central lines, and serves only to fit the planner's factors.

    Every scan is reconstructed with an unknown contrast and, with `is_paired`, also with its contrast stated.
    """

    subject_index: int
    weighting: Weighting
    scanner_name: str
    is_kspace: bool
    is_pilot: bool = False
    is_paired: bool = True


@dataclass(frozen=True, eq=False)
class CalibrationSample:
    """A simulated scan, which states its contrast. `brain_mask` marks the voxels of `reference` to score."""

    spec: SampleSpec
    pattern: Pattern
    scan: Scan
    reference: Volume
    brain_mask: np.ndarray


def list_sample_specs(
    contrasts: Sequence[ContrastName], data: DataConfig, *, include_pilots: bool = False
) -> list[SampleSpec]:
    """List images and k-space scans for subjects of `contrasts`. If `data` has only one kind, it replaces the other.

    T2w and FLAIR are synthesized from T1w only if no subject has that contrast. Subjects of a contrast that `data`
    does not train on are skipped.
    """
    rng = np.random.default_rng(0)
    t1w_weightings = {
        name: weight for name, weight in data.contrasts.items() if name not in T2_WEIGHTINGS or name not in contrasts
    }
    is_kspace_by_kind = [data.kspace_probability == 1, data.kspace_probability > 0]
    scanner_sequences: dict[tuple[ContrastName, bool], Iterator[str]] = {}
    specs = []
    for subject_index, contrast in enumerate(contrasts):
        own_weightings: dict[Weighting, float] = {contrast: data.contrasts.get(contrast, 0.0)}
        weightings = t1w_weightings if contrast == "T1w" else own_weightings
        if not any(weightings.values()):
            continue
        repeat_count = min(max(contrasts.count("T1w") // contrasts.count(contrast), 1), MAX_REPEAT_COUNT)
        for is_kspace, index in product(is_kspace_by_kind, range(repeat_count * data.calibration_scan_count)):
            scanner_names = scanner_sequences.setdefault((contrast, is_kspace), iterate_stratified(data.scanners))
            weighting = sample_weighted(weightings, rng)
            is_paired = repeat_count > 1 or index % 2 == 0  # a common contrast has enough scans
            specs.append(SampleSpec(subject_index, weighting, next(scanner_names), is_kspace, is_paired=is_paired))
    if include_pilots and data.kspace_probability > 0:
        last_specs = list({spec.subject_index: spec for spec in specs}.values())
        specs += [replace(spec, is_pilot=True, is_paired=False) for spec in last_specs[::SUBJECTS_PER_PILOT]]
    return specs


def simulate_calibration_samples(
    subjects: Sequence[Subject], data: DataConfig, specs: Sequence[SampleSpec] | None = None
) -> Iterator[CalibrationSample]:
    """Simulate `specs`, by default those of `list_sample_specs` without pilots."""
    rng = np.random.default_rng(1)
    if specs is None:
        specs = list_sample_specs([subject.contrast for subject in subjects], data)
    for spec in specs:
        slab = _sample_slab(subjects[spec.subject_index], data.skull_stripping_probability, rng)
        if slab.contrast == "T1w" and spec.weighting in T2_WEIGHTINGS:
            slab = _synthesize_subject(slab, spec.weighting, rng)
        pattern: Pattern = "full"
        sampling_fraction = 1.0
        if spec.is_pilot:
            pattern, sampling_fraction = "central", PILOT_SAMPLING_FRACTION
        elif spec.is_kspace:
            pattern, sampling_fraction = sample_pattern_and_fraction(data, rng)
        simulation = simulate(
            slab,
            spec.scanner_name if spec.scanner_name in PAPER_SETS else data.get_scanner(spec.scanner_name),
            pattern=pattern,
            rate=sampling_fraction,
            seed=int(rng.integers(2**31)),
            contrast=spec.weighting,
        )
        # Most files do not state the slice thickness.
        scan = replace(simulation.scan if spec.is_kspace else simulation.image, thickness_mm=None)
        yield CalibrationSample(spec, pattern, scan, simulation.truth, _exclude_end_planes(simulation.brain))


def iterate_stratified(weights: Mapping[str, float]) -> Iterator[str]:
    """Yield the keys of `weights` in a low-discrepancy sequence, whose every prefix has about their proportions."""
    names = list(weights)
    bounds = np.cumsum(list(weights.values())) / sum(weights.values())
    for index in count():
        yield names[np.searchsorted(bounds[:-1], (0.5 + index * GOLDEN_RATIO) % 1)]


def _sample_slab(subject: Subject, stripping_probability: float, rng: np.random.Generator) -> Subject:
    half_width = round(SLAB_MM / 2 / subject.grid.voxel_mm[2])
    center = int(rng.uniform(*np.percentile(subject.brain_voxel_samples[:, 2], SLAB_CENTER_PERCENTILES)))
    slab = subject.crop_or_pad((0, 0, center - half_width), (*subject.image.shape[:2], 2 * half_width))
    if rng.random() < stripping_probability:
        return replace(slab, image=slab.image * slab.brain_mask, has_scalp=False)
    return slab


def _synthesize_subject(subject: Subject, weighting: Weighting, rng: np.random.Generator) -> Subject:
    """Convert a T1w `subject` to T2w or FLAIR, so that its reference has the scan's own contrast, as in training.

    The reference that `simulate` synthesizes has a higher gray-white contrast than its scan.
    """
    contrast = Contrast.sample_random(
        weighting, subject.tissue_intensities, gray_white_ratio=1.0, scalp_gain=float(subject.has_scalp), rng=rng
    )
    voxel_mm = float(subject.grid.voxel_mm[0])
    low_field, _ = contrast.synthesize_contrast(subject.image.float(), subject.brain_mask.float(), voxel_mm)
    return replace(subject, image=low_field.half(), contrast="T2w" if weighting == "T2w" else "FLAIR")


def _exclude_end_planes(brain: Volume) -> np.ndarray:
    """Return the mask `brain` without `SLAB_MARGIN_MM` at each end, but with at least its middle plane."""
    brain_mask = brain.data > 0
    planes = np.flatnonzero(brain_mask.any((0, 1)))
    margin = min(round(SLAB_MARGIN_MM / brain.grid.voxel_mm[2]), (len(planes) - 1) // 2)
    return brain_mask & np.isin(np.arange(brain_mask.shape[2]), planes[margin : len(planes) - margin])
