import numpy as np
import pytest

from ksurf import Volume
from ksurf.metrics.consistency import compute_agreement, compute_disagreement
from tests.phantoms import compute_world_coordinates, create_blob, create_phantom

PHANTOM = create_phantom()
FOREGROUND = PHANTOM.data > 20


def replace_data(data):
    return Volume(data.astype(np.float32), PHANTOM.affine)


def test_agreement_ignores_linear_intensity_change():
    assert compute_agreement(replace_data(2 * PHANTOM.data + 5), PHANTOM, FOREGROUND) == pytest.approx(1)


def test_agreement_is_none_for_constant_result():
    assert compute_agreement(replace_data(np.ones_like(PHANTOM.data)), PHANTOM, FOREGROUND) is None


def test_agreement_is_none_for_empty_foreground():
    assert compute_agreement(PHANTOM, PHANTOM, np.zeros_like(FOREGROUND)) is None


def test_disagreement_ignores_monotonic_contrast_change():
    disagreement = compute_disagreement(replace_data(PHANTOM.data.clip(0) ** 1.3), PHANTOM)
    assert np.abs(disagreement.data).max() < 1


@pytest.mark.parametrize("lesion_contrast", [-15, 15])
@pytest.mark.parametrize("is_invented", [False, True])
def test_disagreement_shows_a_faint_lesion_that_was_lost_or_invented(lesion_contrast, is_invented):
    lesion = create_blob(compute_world_coordinates(PHANTOM.grid), (-5, -15, 0), (5, 5, 5))
    images = [PHANTOM.data, PHANTOM.data + lesion_contrast * lesion]
    noise = np.random.default_rng(0).normal(0, 5, PHANTOM.shape)
    scores = compute_disagreement(replace_data(images[is_invented]), replace_data(images[not is_invented] + noise)).data
    assert scores[lesion > 0.5].mean() * np.sign(lesion_contrast) * (1 if is_invented else -1) > 3
    assert (np.abs(scores[lesion < 0.01]) > 3).mean() < 0.02
