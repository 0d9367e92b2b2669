"""Uncertainty calibration on held-out subjects: scale the predicted standard deviation to the nominal coverage."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from scipy.optimize import nnls

from ksurf.core.contrasts import CONTRAST_NAMES, ContrastName
from ksurf.core.geometry import Volume
from ksurf.methods.error_model import MIN_VARIANCE, compute_error_terms
from ksurf.methods.manifest import DEFAULT_ERROR_TAIL, Calibration, ErrorTail, UncertaintyFactors, normalize_noise
from ksurf.methods.model_io import Model
from ksurf.methods.reconstruction import INTERVAL_Z_SCORE, Reconstruction
from ksurf.methods.registry import METHOD_SPECS, reconstruct_scan
from ksurf.metrics.image_quality import fit_intensity_scale
from ksurf.operators.masks import LINE_PATTERNS
from ksurf.operators.resampling import resample_volume
from ksurf.scans.operations import compute_frequency_coverage
from ksurf.scans.scan import Scan
from ksurf.training.calibration_samples import CalibrationSample, SampleSpec
from ksurf.training.cascade.objective import INTERVAL_COVERAGE

VOXELS_PER_SCAN = 20_000
MIN_FACTOR = 1e-3
FACTOR_DECIMALS = 4
REWEIGHTING_ITERATIONS = 6
# A contrast's factor is shrunk toward the pooled factor, which counts as this many subjects.
PRIOR_SUBJECT_COUNT = 0.5
MAX_CONTRAST_RATIO = 1.6  # between a contrast's factor and the pooled factor, before the shrinkage
# The factor for an unknown contrast is the geometric mean of the contrasts' factors, with these weights. The network
# underestimates its error most on FLAIR, whose weight therefore exceeds its frequency among scans.
UNKNOWN_CONTRAST_WEIGHTS: dict[ContrastName, float] = {"T1w": 0.5, "T2w": 0.15, "FLAIR": 0.35}
# The default error tail counts as one scan at each of these frequency coverages, which regularizes a fit to few scans.
PRIOR_FREQUENCY_COVERAGES = (0.1, 0.5)
NOISE_EXPONENT_RIDGE = 2.0  # in squared logarithms of the noise; a fit to a few scans stays near 0


@dataclass(frozen=True, eq=False)
class ScanErrors:
    """One reconstruction's absolute `errors` (voxel,) and the `terms` (voxel, term) of their predicted variance.

    Both are at random brain voxels, and normalized by the intensity scale. `frequency_coverage` is None unless the
    scan is k-space with whole phase-encode lines.
    """

    spec: SampleSpec
    contrast: ContrastName
    frequency_coverage: float | None
    errors: np.ndarray
    terms: np.ndarray
    is_contrast_stated: bool
    relative_noise: float = 0.0

    @property
    def ratios(self) -> np.ndarray:
        """The errors over the half-width of the uncalibrated interval, if `terms` holds only the variance."""
        return self.errors / (INTERVAL_Z_SCORE * np.sqrt(self.terms[:, 0]))

    def get_factor(self, calibration: Calibration) -> float:
        contrast = self.contrast if self.is_contrast_stated else None
        return calibration.get_factor(contrast, is_kspace=self.spec.is_kspace)


def calibrate_model(
    model: Model,
    samples: Iterable[CalibrationSample],
    device: torch.device,
    on_sample: Callable[[], None] = lambda: None,
) -> Model:
    """Fit the factors on the uncertainty, the planner's factors if `samples` has pilots, and any error model.

    The voxel errors of one scan are correlated, so each scan has the same weight, whatever the size of its brain.
    """
    model = _replace_calibration(model, Calibration())
    rng = np.random.default_rng(0)
    scans: list[ScanErrors] = []
    for sample in samples:
        scans += measure_errors(model, sample, device, rng)
        on_sample()
    if METHOD_SPECS[model.manifest.method].predicts_uncertainty:
        calibration = Calibration(noise_exponent=fit_noise_exponent(scans))
        factors = [calibration.compute_noise_factor(scan.relative_noise) for scan in scans]
        scans = [replace(scan, terms=scan.terms * factor**2) for scan, factor in zip(scans, factors, strict=True)]
    else:
        errors, terms = zip(*((scan.errors, scan.terms) for scan in scans), strict=True)
        weights = fit_error_model(np.concatenate(errors), np.concatenate(terms))
        calibration = Calibration(terms=tuple(weights.round(6).tolist()))
        scans = [replace(scan, terms=scan.terms @ weights[:, None] + MIN_VARIANCE) for scan in scans]
    fitted = {"terms": calibration.terms, "noise_exponent": calibration.noise_exponent}
    return _replace_calibration(model, msgspec.structs.replace(fit_calibration(scans), **fitted))


def fit_noise_exponent(scans: Sequence[ScanErrors]) -> float:
    """Return the log-log slope of a scan's own factor against its noise, within each contrast and input type."""
    groups = defaultdict(list)
    for scan in scans:
        if not (scan.is_contrast_stated or scan.spec.is_pilot):
            groups[scan.contrast, scan.spec.is_kspace].append(
                (normalize_noise(scan.relative_noise), _fit_factor([scan]))
            )
    covariance, variance = 0.0, NOISE_EXPONENT_RIDGE
    for pairs in groups.values():
        log_noises, log_factors = (np.log(pairs) - np.log(pairs).mean(0)).T
        covariance += log_noises @ log_factors
        variance += log_noises @ log_noises
    return round(float(np.clip(covariance / variance, -1, 1)), FACTOR_DECIMALS)


def measure_errors(
    model: Model, sample: CalibrationSample, device: torch.device, rng: np.random.Generator
) -> Iterator[ScanErrors]:
    """Yield the errors of `model` on `sample` with an unknown contrast and then, if it is paired, a stated one."""
    scan = sample.scan
    assert scan.contrast is not None  # a simulation states it
    frequency_coverage = None
    if sample.spec.is_kspace and sample.pattern in ("full", *LINE_PATTERNS):
        frequency_coverage = min(compute_frequency_coverage(scan, axis) for axis in (0, 1))
    voxels = np.unravel_index(rng.choice(np.flatnonzero(sample.brain_mask), VOXELS_PER_SCAN), sample.brain_mask.shape)
    errors, terms, noise = _sample_errors_and_terms(model, replace(scan, contrast=None), sample, voxels, device)
    yield ScanErrors(
        sample.spec, scan.contrast, frequency_coverage, errors, terms, is_contrast_stated=False, relative_noise=noise
    )
    if not sample.spec.is_paired:
        return
    if getattr(model.manifest.network, "contrast_conditioning", False):
        errors, terms, noise = _sample_errors_and_terms(model, scan, sample, voxels, device)
    yield ScanErrors(
        sample.spec, scan.contrast, frequency_coverage, errors, terms, is_contrast_stated=True, relative_noise=noise
    )


def fit_error_model(errors: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Fit the variance of Gaussian `errors` (voxel,) as a non-negative combination of `terms` (voxel, term).

    Iteratively reweighted least squares gives the maximum-likelihood weights.
    """
    variances = np.full(len(errors), np.mean(errors**2) + MIN_VARIANCE)
    for _ in range(REWEIGHTING_ITERATIONS):
        weights = nnls(terms / variances[:, None], (errors**2 - MIN_VARIANCE) / variances)[0]
        variances = (variances + terms @ weights + MIN_VARIANCE) / 2
    return weights


def fit_calibration(scans: Sequence[ScanErrors]) -> Calibration:
    """Fit the factors to `scans`, whose only term is the predicted variance."""
    stated_scans = [scan for scan in scans if scan.is_contrast_stated]
    unstated_scans = [scan for scan in scans if not (scan.is_contrast_stated or scan.spec.is_pilot)]
    unstated_factors = _fit_contrast_factors(unstated_scans)
    weights = [UNKNOWN_CONTRAST_WEIGHTS[contrast] for contrast in unstated_factors]
    log_factors = np.log(list(unstated_factors.values()))
    mean_log_factors = np.average(log_factors, 0, weights)
    unknown_factors = _round_factors(np.exp(mean_log_factors))
    calibration = Calibration(
        image_factor=unknown_factors.image_factor,
        kspace_factor=unknown_factors.kspace_factor,
        contrast_factors={name: _round_factors(pair) for name, pair in _fit_contrast_factors(stated_scans).items()},
    )
    subject_indices = np.array([scan.spec.subject_index for scan in unstated_scans])
    scan_coverages = np.array([np.mean(scan.ratios <= scan.get_factor(calibration)) for scan in unstated_scans])
    coverages = [float(scan_coverages[subject_indices == index].mean()) for index in np.unique(subject_indices)]
    has_pilots = any(scan.spec.is_pilot for scan in scans)
    return msgspec.structs.replace(
        calibration,
        subject_count=len(coverages),
        scan_count=len(unstated_scans),
        subject_coverage=(round(min(coverages), 3), round(max(coverages), 3)),
        error_tail=_fit_error_tail(scans, calibration) if has_pilots else DEFAULT_ERROR_TAIL,
    )


def _fit_contrast_factors(scans: Sequence[ScanErrors]) -> dict[ContrastName, list[float]]:
    """Return the factors for images and for k-space, for each contrast in `scans`."""
    kinds = [[scan for scan in scans if scan.spec.is_kspace == is_kspace] or scans for is_kspace in (False, True)]
    return {
        contrast: [_fit_shrunk_factor(kind_scans, contrast) for kind_scans in kinds]
        for contrast in CONTRAST_NAMES
        if any(scan.contrast == contrast for scan in scans)
    }


def _fit_shrunk_factor(scans: Sequence[ScanErrors], contrast: ContrastName) -> float:
    """Return the factor for `contrast`, shrunk in the log domain toward the factor for all `scans`."""
    pooled_factor = _fit_factor(scans)
    contrast_scans = [scan for scan in scans if scan.contrast == contrast]
    subject_count = len({scan.spec.subject_index for scan in contrast_scans})
    if not subject_count:
        return pooled_factor
    ratio = np.clip(_fit_factor(contrast_scans) / pooled_factor, 1 / MAX_CONTRAST_RATIO, MAX_CONTRAST_RATIO)
    return pooled_factor * float(ratio) ** (subject_count / (subject_count + PRIOR_SUBJECT_COUNT))


def _fit_factor(scans: Sequence[ScanErrors]) -> float:
    return max(float(np.quantile([scan.ratios for scan in scans], INTERVAL_COVERAGE)), MIN_FACTOR)


def _round_factors(factors: Iterable[float]) -> UncertaintyFactors:
    return UncertaintyFactors(*(round(float(factor), FACTOR_DECIMALS) for factor in factors))


def _fit_error_tail(scans: Sequence[ScanErrors], calibration: Calibration) -> ErrorTail:
    """Fit the ratio of the RMS error to the RMS calibrated standard deviation, for scans with an unknown contrast.

    The two factors are a least-squares fit. The decay constant is not fitted, as pilots have one size.
    """
    coverages = list(PRIOR_FREQUENCY_COVERAGES)
    ratios = [DEFAULT_ERROR_TAIL.compute_factor(coverage) for coverage in coverages]
    for scan in scans:
        if scan.frequency_coverage is not None and not scan.is_contrast_stated:
            coverages.append(scan.frequency_coverage)
            ratio = np.sqrt(np.mean(scan.errors**2) / np.mean(scan.terms)) / scan.get_factor(calibration)
            ratios.append(max(float(ratio), MIN_FACTOR))
    center_scale = DEFAULT_ERROR_TAIL.center_scale
    basis = np.column_stack([np.ones(len(coverages)), np.exp(-np.array(coverages) / center_scale)])
    base_factor, center_factor = nnls(basis, np.array(ratios))[0].round(FACTOR_DECIMALS).tolist()
    return ErrorTail(max(base_factor, MIN_FACTOR), center_factor, center_scale)


def _replace_calibration(model: Model, calibration: Calibration) -> Model:
    return replace(model, manifest=msgspec.structs.replace(model.manifest, calibration=calibration))


def _sample_errors_and_terms(
    model: Model, scan: Scan, sample: CalibrationSample, voxels: tuple[np.ndarray, ...], device: torch.device
) -> tuple[np.ndarray, np.ndarray, float]:
    """Reconstruct `scan`, and return `ScanErrors.errors` and `terms` at the reference's `voxels`, and the noise."""
    reconstruction = reconstruct_scan(scan, model, device)
    grid = sample.reference.grid
    image = resample_volume(reconstruction.image, grid).data
    # MR intensity has no unit, so a global factor is no error.
    reference = sample.reference.data[voxels] / fit_intensity_scale(image, sample.reference.data, sample.brain_mask)
    terms = [
        resample_volume(Volume(term, reconstruction.image.affine), grid, linear=True, fill_value=1).data[voxels]
        for term in _compute_variance_terms(reconstruction, model, scan)
    ]
    scale = reconstruction.intensity_scale
    return np.abs(image[voxels] - reference) / scale, np.column_stack(terms), reconstruction.noise_std / scale


def _compute_variance_terms(reconstruction: Reconstruction, model: Model, scan: Scan) -> list[np.ndarray]:
    scale = reconstruction.intensity_scale
    if METHOD_SPECS[model.manifest.method].predicts_uncertainty:
        return [(reconstruction.std.data / scale) ** 2]
    ensemble_variance = None
    if reconstruction.ensemble_std is not None:
        ensemble_variance = torch.as_tensor(reconstruction.ensemble_std.data / scale).square()
    terms = compute_error_terms(
        torch.as_tensor(reconstruction.image.data / scale),
        ensemble_variance,
        model.manifest.network.voxel_mm,
        reconstruction.noise_std / scale,
        scan.sampling_fraction,
    )
    return [term.numpy() for term in terms]
