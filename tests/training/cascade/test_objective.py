"""The cascade's loss terms and voxel weights."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch

from ksurf.training.cascade.config import LossConfig
from ksurf.training.cascade.objective import (
    Batch,
    compute_dissimilarity,
    compute_lesion_weight,
    compute_losses,
    compute_tissue_losses,
    compute_voxel_weight,
)

CONFIG = LossConfig()
EDGE = (0.6 + 0.4 * torch.tanh(torch.arange(21.0) - 10)).expand(9, 9, 21)


def compute_total_lesion_weight(radius_mm, intensity):
    distance = torch.as_tensor(np.linalg.norm(np.indices((41, 41, 41)) - 20, axis=0))
    lesion_mask = (distance <= radius_mm).float()
    return float(compute_lesion_weight(lesion_mask, 0 * lesion_mask, intensity * lesion_mask, 1.0, CONFIG).sum())


def compute_edge_dissimilarity(image):
    return float(compute_dissimilarity(image, EDGE, CONFIG)[2, 2, 5])


def compute_random_example_loss(config):
    """The example has air, extracerebral tissue, bright voxels and a bright lesion."""
    generator = torch.Generator().manual_seed(0)
    target = torch.linspace(-0.3, 2.4, 24).clamp(min=0).square().expand(1, 8, 8, 24)
    brain_mask = (target > 0.5).float()
    lesion_mask = (target > 2).float()
    voxel_weight = compute_voxel_weight(target, brain_mask, 2.0, config)
    lesion_weight = compute_lesion_weight(lesion_mask, 0 * lesion_mask, target, 2.0, config)
    fractions = torch.full((1, 5, 4, 4, 24), 0.2)
    batch = Batch(None, target, brain_mask, voxel_weight, lesion_weight, fractions, target.to(torch.complex64))
    image = target * (1 + 0.3 * torch.randn(target.shape, generator=generator))
    prediction = SimpleNamespace(
        image=image,
        log_error_quantile=torch.zeros_like(image),
        low_field=image.to(torch.complex64),
        tissue_logits=fractions,
    )
    return float(compute_losses(prediction, batch, config))


def test_total_lesion_weight_depends_little_on_volume():
    small_weight = compute_total_lesion_weight(2, 0.6)
    assert 0.4 < small_weight / compute_total_lesion_weight(4, 0.6) < 1
    assert small_weight > 400


def test_bright_lesion_weighs_more_than_dark_lesion():
    assert compute_total_lesion_weight(2, 1.2) == pytest.approx(1.75 * compute_total_lesion_weight(2, 0.6), rel=1e-3)


@pytest.mark.parametrize("offset", [0, 0.2])
def test_dissimilarity_ignores_offset(offset):
    assert compute_edge_dissimilarity(EDGE + offset) == pytest.approx(0, abs=1e-5)


def test_dissimilarity_penalizes_attenuated_edge_more_than_amplified_edge():
    attenuated = compute_edge_dissimilarity(0.6 + 0.7 * (EDGE - 0.6))
    amplified = compute_edge_dissimilarity(0.6 + 1.3 * (EDGE - 0.6))
    assert attenuated > 1.5 * amplified
    assert amplified > 0.02


def test_dissimilarity_vanishes_where_target_is_flat():
    assert compute_dissimilarity(EDGE, torch.ones_like(EDGE), CONFIG).max() < 1e-4


def test_unlabeled_brain_accepts_any_tissue_but_not_background():
    logits = 10 * torch.eye(5)[..., None, None, None]  # example i predicts class i
    background_loss, *tissue_losses = compute_tissue_losses(logits, torch.zeros_like(logits), 3)
    assert background_loss > 5
    assert max(tissue_losses) < 1e-3


def test_labeled_tissue_loss_is_cross_entropy(monkeypatch):
    monkeypatch.setattr("ksurf.training.cascade.objective.VENTRICLE_FACTOR", 0)
    logits, targets = torch.randn(2, 3, 5, 2, 2, 2, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.cross_entropy(logits, targets.softmax(1))
    torch.testing.assert_close(compute_tissue_losses(logits, targets.softmax(1), 1).mean(), expected)


@pytest.mark.parametrize("name", LossConfig.__struct_fields__)
def test_every_loss_setting_affects_the_loss(name):
    config = msgspec.structs.replace(CONFIG, **{name: 4 * getattr(CONFIG, name) or 1})
    assert compute_random_example_loss(config) != compute_random_example_loss(CONFIG)
