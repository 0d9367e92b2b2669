import numpy as np
import pytest

from ksurf.methods.volumetry import compute_relative_error, estimate_volumes, name_volumes
from ksurf.training.volume_calibration import VolumeSample, fit_volume_errors

PREDICTED_ML = name_volumes([200, 700, 500, 15])


def create_sample(rng, contrast="T1w"):
    """Return reference volumes that are 5% above the prediction on average, and their sample."""
    references = name_volumes([ml * rng.normal(1.05, 0.02) for ml in list(PREDICTED_ML.values())[1:]])
    errors = {name: compute_relative_error(references[name], ml) for name, ml in PREDICTED_ML.items()}
    return references, VolumeSample(contrast, errors)


def test_intervals_from_few_scans_have_nominal_coverage():
    rng = np.random.default_rng(0)
    hits = []
    for _ in range(200):
        errors = fit_volume_errors([create_sample(rng)[1] for _ in range(6)])["T1w"]
        references, _ = create_sample(rng)
        hits += [
            item.low <= references[name] <= item.high for name, item in estimate_volumes(PREDICTED_ML, errors).items()
        ]
    assert np.mean(hits) == pytest.approx(0.9, abs=0.03)


def test_rare_contrast_has_no_errors_of_its_own():
    rng = np.random.default_rng(0)
    samples = [create_sample(rng, contrast)[1] for contrast in ["T1w"] * 5 + ["FLAIR"] * 2]
    assert fit_volume_errors(samples).keys() == {"unknown", "T1w"}
    assert fit_volume_errors(samples[:1]) == {}
