"""Scoring of one simulated test scan with every method, under retrospective undersampling with every mask."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from ksurf.core.geometry import Grid
from ksurf.datasets.subjects import Subject
from ksurf.enhancement.enhance import enhance
from ksurf.enhancement.result import Result
from ksurf.methods.model_io import Model
from ksurf.metrics.image_quality import compute_error_rank, compute_metrics, compute_peak
from ksurf.operators.masks import Pattern
from ksurf.operators.resampling import resample_volume
from ksurf.scans.operations import extract_middle_slab, undersample_scan
from ksurf.scans.scan import Scan
from ksurf.simulation.paper import SAMPLING_FRACTIONS, SPACING_MM
from ksurf.simulation.simulate import simulate

SCANNERS_BY_DATASET = {"InD": "paper-ind", "OOD": "paper-ood"}
UNDERSAMPLING_METHODS = ("zero-filled", "siqt", "ksurf", "cascade")  # the others are scored only at full sampling
FIGURE_PATTERN: Pattern = "radial"
AIR_MARGIN_MM = 10
VENTRICLE_HEIGHT_FRACTION = 0.57  # of the FOV: the plane through the lateral ventricles
# The keys of the planes, as scores/*.npz stores them.
REFERENCE_KEY = "truth"
IMAGE_KEY = "{method}/{sampling_fraction:g}/image"
ENSEMBLE_STD_KEY = "{method}/{sampling_fraction:g}/spread"


class Condition(msgspec.Struct, frozen=True):
    """The experimental condition that a row of a table describes."""

    dataset: str
    pattern: Pattern
    sampling_fraction: float = msgspec.field(name="rate")
    method: str


class ScoreRow(msgspec.Struct, frozen=True, omit_defaults=True):
    """A row of scores/*.json and subjects.csv. Only ensembles have a variance, in units of the squared peak."""

    subject_number: int = msgspec.field(name="subject")
    dataset: str
    pattern: Pattern
    sampling_fraction: float = msgspec.field(name="rate")
    method: str
    psnr: float
    psnr_volume: float
    ssim: float
    ssim_volume: float
    coverage: float
    error_rank: float
    variance: float | None = None
    variance_rank: float | None = None

    @property
    def condition(self) -> Condition:
        return Condition(self.dataset, self.pattern, self.sampling_fraction, self.method)


@dataclass(frozen=True, eq=False)
class ScanScores:
    """`planes` are axial, of shape (x, y), in units of the reference's peak."""

    rows: list[ScoreRow]
    planes: dict[str, np.ndarray]


def iterate_masks() -> Iterator[tuple[Pattern, float]]:
    """Yield every pattern and sampling fraction. Full sampling is the same for all patterns, and is yielded once."""
    yield "full", 1.0
    for pattern, fractions in SAMPLING_FRACTIONS.items():
        yield from ((pattern, fraction) for fraction in fractions if fraction < 1)


def crop_in_plane(subject: Subject) -> Subject:
    """Crop `subject` in-plane to the brain and a margin of air."""
    shape = np.ptp(subject.brain_voxel_samples, axis=0)[:2] + 2 * AIR_MARGIN_MM / subject.grid.voxel_mm[0]
    return subject.crop_around_brain((*np.rint(shape).astype(int).tolist(), subject.image.shape[2]))


def score_subject(
    subject: Subject, subject_index: int, dataset: str, models: Mapping[str, Model], slab_mm: float, device: str
) -> ScanScores:
    """Simulate and score one scan, seeded by `subject_index`. The outer slices of a slab serve only as context."""
    subject = crop_in_plane(subject) if slab_mm else subject
    simulation = simulate(subject, SCANNERS_BY_DATASET[dataset], seed=subject_index)
    scan = simulation.scan
    grid = simulation.truth.grid
    if slab_mm:
        scan = extract_middle_slab(scan, slab_mm, VENTRICLE_HEIGHT_FRACTION)
        grid = _crop_to_inner_slices(grid, scan)
    reference = resample_volume(simulation.truth, grid).data
    brain_mask = resample_volume(simulation.brain, grid).data > 0.5
    peak = compute_peak(reference, brain_mask)
    plane_index = int(grid.shape[2] * (0.5 if slab_mm else VENTRICLE_HEIGHT_FRACTION))
    scores = ScanScores([], {REFERENCE_KEY: reference[..., plane_index] / peak})
    for pattern, fraction in iterate_masks():
        undersampled_scan = undersample_scan(scan, pattern, fraction, subject_index)
        for method in models if fraction == 1 else UNDERSAMPLING_METHODS:
            result = enhance(undersampled_scan, model=models[method], like=grid, repair=False, device=device)
            metrics, scale = _score_result(result, reference, brain_mask, peak)
            scores.rows.append(ScoreRow(subject_index + 1, dataset, pattern, fraction, method, **metrics))
            if pattern in ("full", FIGURE_PATTERN):
                scores.planes.update(extract_planes(result, method, fraction, plane_index, scale / peak))
    return scores


def extract_planes(
    result: Result, method: str, sampling_fraction: float, plane_index: int, gain: float
) -> dict[str, np.ndarray]:
    """Return a plane of the image and, for an ensemble, of its standard deviation, both multiplied by `gain`."""
    key_fields = {"method": method, "sampling_fraction": sampling_fraction}
    planes = {IMAGE_KEY.format(**key_fields): result.enhanced.data[..., plane_index] * gain}
    if result.variance is not None:
        planes[ENSEMBLE_STD_KEY.format(**key_fields)] = np.sqrt(result.variance.data[..., plane_index]) * gain
    return planes


def _score_result(
    result: Result, reference: np.ndarray, brain_mask: np.ndarray, peak: float
) -> tuple[dict[str, float], float]:
    """Return the metrics by their names in `ScoreRow`, and the intensity scale that was fitted to `reference`."""
    image = result.enhanced.data
    metrics = compute_metrics(image, reference, brain_mask, result.uncertainty.data)
    scale = metrics.pop("scale")
    if result.variance is not None:
        metrics["variance"] = float(result.variance.data[brain_mask].mean()) * (scale / peak) ** 2
        metrics["variance_rank"] = compute_error_rank(image * scale, result.variance.data, reference, brain_mask)
    return metrics, scale


def _crop_to_inner_slices(grid: Grid, scan: Scan) -> Grid:
    """Crop `grid` to the slab that `scan` covers, without its first and last slice."""
    center = np.linalg.solve(grid.affine, [*scan.grid.center, 1])[2]
    plane_count = round((scan.grid.fov_mm[2] - 2 * SPACING_MM) / grid.voxel_mm[2])
    return grid.crop_or_pad((0, 0, round(center - (plane_count - 1) / 2)), (*grid.shape[:2], plane_count))
