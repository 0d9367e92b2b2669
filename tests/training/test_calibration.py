import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import ksurf
from ksurf.datasets.subjects import preprocess_subject
from ksurf.methods.manifest import DEFAULT_ERROR_TAIL, Calibration, ErrorTail
from ksurf.training.calibration import ScanErrors, calibrate_model, fit_calibration, fit_error_model, fit_noise_exponent
from ksurf.training.calibration_samples import SampleSpec, list_sample_specs, simulate_calibration_samples
from ksurf.training.cascade.config import DataConfig
from tests.patients import VOXEL_MM, create_patient

VOXEL_COUNT = 5000


def create_errors(subject_index, contrast, error_std, *, is_kspace, is_stated, is_pilot=False, coverage=None):
    """Return Gaussian errors, for a predicted standard deviation of 1."""
    errors = np.abs(np.random.default_rng(subject_index).normal(0, error_std, VOXEL_COUNT))
    spec = SampleSpec(subject_index, contrast, "64mT", is_kspace, is_pilot)
    return ScanErrors(spec, contrast, coverage, errors, np.ones((VOXEL_COUNT, 1)), is_stated)


def create_cohort(subjects, kspace_ratio=1.0, unstated_ratio=1.0, coverage=None):
    """`subjects` lists the contrast and the standard deviation of the errors of each subject."""
    return [
        create_errors(
            index,
            contrast,
            error_std * kspace_ratio**is_kspace * unstated_ratio ** (not is_stated),
            is_kspace=is_kspace,
            is_stated=is_stated,
            coverage=coverage if is_kspace else None,
        )
        for index, (contrast, error_std) in enumerate(subjects)
        for is_kspace in (False, True)
        for is_stated in (False, True)
    ]


def test_noise_exponent_is_fitted_within_each_contrast():
    """The FLAIR scans are noisier and have a larger factor, which is no effect of the noise."""
    scans = [
        replace(
            create_errors(index, contrast, factor * noise**0.2, is_kspace=False, is_stated=False), relative_noise=noise
        )
        for contrast, factor, noises in (("T1w", 1, (0.01, 0.08)), ("FLAIR", 3, (0.03, 0.25)))
        for index, noise in enumerate(np.geomspace(*noises, 40))
    ]
    assert fit_noise_exponent(scans) == pytest.approx(0.2, abs=0.02)
    assert fit_noise_exponent(scans[:1]) == 0


def test_noise_factor_is_constant_outside_the_calibrated_range():
    factors = [Calibration(noise_exponent=0.5).compute_noise_factor(noise) for noise in (0, 0.01, 0.05, 0.2, 9)]
    assert factors == pytest.approx([0.2**0.5, 0.2**0.5, 1, 2, 5**0.5])


def test_error_model_fit_recovers_true_weights():
    rng = np.random.default_rng(0)
    terms = rng.exponential(0.01, (50_000, 3))
    errors = rng.normal(0, np.sqrt(terms @ [2, 0, 0.5] + 1e-4))
    np.testing.assert_allclose(fit_error_model(errors, terms), [2, 0, 0.5], atol=0.08)


@pytest.mark.parametrize(("contrast", "expected"), [("T1w", 1.0), ("T2w", 1.4), ("FLAIR", 0.8)])
def test_many_subjects_give_the_factors_of_their_contrast(contrast, expected):
    scans = create_cohort(12 * [("T1w", 1.0), ("T2w", 1.4), ("FLAIR", 0.8)], kspace_ratio=2, unstated_ratio=1.3)
    calibration = fit_calibration(scans)
    assert calibration.get_factor(contrast, is_kspace=False) == pytest.approx(expected, rel=0.03)
    assert calibration.get_factor(contrast, is_kspace=True) == pytest.approx(2 * expected, rel=0.03)


def test_unknown_contrast_is_fitted_without_stating_the_contrast():
    calibration = fit_calibration(create_cohort(4 * [("T1w", 1.0)], unstated_ratio=1.3))
    assert calibration.image_factor == pytest.approx(1.3, rel=0.02)
    assert calibration.get_factor("FLAIR", is_kspace=False) == calibration.image_factor
    assert calibration.subject_coverage == pytest.approx((0.9, 0.9), abs=0.02)


def test_rare_contrast_moves_the_factor_for_an_unknown_contrast():
    calibration = fit_calibration(create_cohort(30 * [("T1w", 1.0)] + 2 * [("T2w", 1.5)]))
    assert 1.05 < calibration.image_factor < 1.15


def test_one_outlying_subject_gives_bounded_factors():
    calibration = fit_calibration(create_cohort(30 * [("T1w", 1.0)] + [("FLAIR", 20.0)]))
    assert 1.3 < calibration.get_factor("FLAIR", is_kspace=False) < 1.8
    assert calibration.image_factor < 1.2


def test_error_tail_fit_recovers_true_factors():
    expected = ErrorTail(base_factor=1.0, center_factor=2.0, center_scale=DEFAULT_ERROR_TAIL.center_scale)
    pilot_std = 3 * expected.compute_factor(0.1)
    pilots = [
        create_errors(index, "T1w", pilot_std, is_kspace=True, is_stated=False, is_pilot=True, coverage=0.1)
        for index in range(30)
    ]
    calibration = fit_calibration(create_cohort(30 * [("T1w", 3.0)], coverage=1.0) + pilots)
    assert calibration.kspace_factor == pytest.approx(3, rel=0.02)
    for coverage in (0.1, 1.0):
        assert calibration.error_tail.compute_factor(coverage) == pytest.approx(expected.compute_factor(coverage), 0.02)


def test_error_tail_is_not_fitted_without_pilots():
    assert fit_calibration(create_cohort([("T1w", 3.0)], coverage=1.0)).error_tail == DEFAULT_ERROR_TAIL


@pytest.mark.parametrize(("kspace_probability", "expected"), [(0.0, False), (0.3, True)])
def test_pilots_need_training_on_kspace(kspace_probability, expected):
    specs = list_sample_specs(["T1w"], DataConfig(kspace_probability=kspace_probability), include_pilots=True)
    assert any(spec.is_pilot for spec in specs) == expected


def test_contrast_is_synthesized_only_without_a_real_subject():
    specs = list_sample_specs(["T2w"] + 20 * ["T1w"], DataConfig())
    assert {spec.weighting for spec in specs if spec.subject_index == 0} == {"T2w"}
    assert {spec.weighting for spec in specs if spec.subject_index > 0} == {"T1w", "FLAIR"}


def test_subject_of_untrained_contrast_is_skipped():
    specs = list_sample_specs(["FLAIR", "T1w"], DataConfig(contrasts={"T1w": 1.0}))
    assert {spec.subject_index for spec in specs} == {1}


def test_few_scans_have_the_proportions_of_the_scanners():
    specs = list_sample_specs(4 * ["T1w"], DataConfig(scanners={"64mT": 3.0, "0.3T": 1.0}))
    counts = Counter(spec.scanner_name for spec in specs if spec.is_kspace)
    assert counts["0.3T"] == pytest.approx(2, abs=1)


def create_subject(contrast):
    volume, brain_mask, lesions = create_patient(contrast)
    return preprocess_subject(volume, brain_mask, VOXEL_MM, contrast=contrast, lesions=lesions)


def test_real_and_synthesized_contrasts_are_calibrated(finished_run):
    data = DataConfig(contrasts={"T2w": 1.0, "FLAIR": 1.0}, calibration_scan_count=1)
    samples = list(simulate_calibration_samples([create_subject("T1w"), create_subject("FLAIR")], data))
    assert [sample.scan.contrast for sample in samples] == ["T2w", "T2w", "FLAIR", "FLAIR"]
    calibration = calibrate_model(ksurf.load_model(finished_run), samples, torch.device("cpu")).manifest.calibration
    assert list(calibration.contrast_factors) == ["T2w", "FLAIR"]
    assert calibration.subject_count == 2


def test_rerun_calibrates_a_version_2_checkpoint(run_directory, tiny_subjects):
    expected = ksurf.load_model(run_directory).manifest
    assert expected.inference.stripe_removal
    assert expected.calibration.error_tail != DEFAULT_ERROR_TAIL
    path = run_directory / "model" / "model.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"format_version": 2, "inference": {}, "calibration": {}})
    )
    ksurf.train(tiny_subjects, run_directory, quiet=True)
    assert ksurf.load_model(run_directory).manifest == expected
