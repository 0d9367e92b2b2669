"""Calibration of the tissue volumes, on simulated scans of whole held-out heads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import msgspec
import numpy as np
import torch
from scipy import stats

from ksurf.core.contrasts import CONTRAST_NAMES, UNKNOWN_CONTRAST
from ksurf.datasets.subjects import Subject
from ksurf.datasets.tissue_volumes import measure_reference_volumes
from ksurf.methods.manifest import VolumeError
from ksurf.methods.model_io import Model
from ksurf.methods.registry import reconstruct_scan
from ksurf.methods.volumetry import compute_relative_error, name_volumes
from ksurf.simulation.simulate import simulate
from ksurf.training.calibration_samples import iterate_stratified
from ksurf.training.cascade.config import DataConfig
from ksurf.training.cascade.objective import INTERVAL_COVERAGE

MIN_SCAN_COUNT = 2
MIN_CONTRAST_SCAN_COUNT = 5  # a contrast with fewer scans has the errors of all scans
DECIMALS = 4


@dataclass(frozen=True)
class VolumeSample:
    """The relative error of each volume of one scan."""

    contrast: str
    errors: dict[str, float]


def select_labeled_subjects(subjects: Sequence[Subject]) -> list[Subject]:
    """Return those whose tissues can be labeled: T1w without a lesion mask."""
    return [subject for subject in subjects if subject.contrast == "T1w" and subject.lesion_mask is None]


def calibrate_volumes(
    model: Model,
    subjects: Sequence[Subject],
    data: DataConfig,
    device: torch.device,
    on_subject: Callable[[], None] = lambda: None,
) -> Model:
    """Return `model` with the errors of its volumes, on scans of the labeled `subjects` in each trained contrast."""
    rng = np.random.default_rng(0)
    contrasts = cycle([name for name in CONTRAST_NAMES if name in data.contrasts] or CONTRAST_NAMES[:1])
    scanner_names = iterate_stratified(data.scanners)
    samples = []
    for subject_index, subject in enumerate(subjects):
        references = name_volumes(measure_reference_volumes(subject))
        if rng.random() < data.skull_stripping_probability:
            subject = replace(subject, image=subject.image * subject.brain_mask, has_scalp=False)
        for _ in range(data.calibration_scan_count):
            contrast = next(contrasts)
            scanner = data.get_scanner(next(scanner_names))
            scan = simulate(subject, scanner, seed=int(rng.integers(2**31)), contrast=contrast, rate=1, coils=1).image
            scan = replace(scan, thickness_mm=None, contrast=contrast if subject_index % 2 else None)
            tissues = reconstruct_scan(scan, model, device).tissues
            assert tissues is not None
            volumes_ml = name_volumes(tissues.measure_volumes())
            errors = {name: compute_relative_error(references[name], ml) for name, ml in volumes_ml.items()}
            samples.append(VolumeSample(contrast, errors))
        on_subject()
    calibration = msgspec.structs.replace(model.manifest.calibration, volume_errors=fit_volume_errors(samples))
    return replace(model, manifest=msgspec.structs.replace(model.manifest, calibration=calibration))


def fit_volume_errors(samples: Sequence[VolumeSample]) -> dict[str, dict[str, VolumeError]]:
    """Return the errors for an unknown contrast and for each contrast with enough `samples`, by volume."""
    groups = {name: [sample for sample in samples if sample.contrast == name] for name in CONTRAST_NAMES}
    selected: dict[str, Sequence[VolumeSample]] = {UNKNOWN_CONTRAST: samples} if len(samples) >= MIN_SCAN_COUNT else {}
    selected |= {name: group for name, group in groups.items() if len(group) >= MIN_CONTRAST_SCAN_COUNT}
    return {
        contrast: {
            name: _fit_prediction_interval([sample.errors[name] for sample in group]) for name in group[0].errors
        }
        for contrast, group in selected.items()
    }


def _fit_prediction_interval(errors: Sequence[float]) -> VolumeError:
    """Return Student's interval for one further error."""
    count = len(errors)
    half_width = stats.t.ppf((1 + INTERVAL_COVERAGE) / 2, count - 1) * np.std(errors, ddof=1) * np.sqrt(1 + 1 / count)
    return VolumeError(round(float(np.mean(errors)), DECIMALS), round(float(half_width), DECIMALS))
