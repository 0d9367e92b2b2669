from copy import replace

import numpy as np
import pytest
import torch

import ksurf
from ksurf.methods.cascade.method import apply_unsharp_mask
from ksurf.methods.manifest import VERSION_1_CASCADE_INFERENCE

PLANES_PER_SLICE = 5
EDGE_IMAGE = (0.8 + 0.2 * torch.tanh((torch.arange(41) - 20) / 3)).expand(3, 3, 41)


@pytest.fixture(scope="module")
def unsharp_mask():
    return VERSION_1_CASCADE_INFERENCE.unsharp_mask


def test_unsharp_mask_steepens_edge_more_at_higher_noise(unsharp_mask):
    low_noise_slope = apply_unsharp_mask(EDGE_IMAGE, unsharp_mask, PLANES_PER_SLICE, 0.02).diff().max()
    high_noise_slope = apply_unsharp_mask(EDGE_IMAGE, unsharp_mask, PLANES_PER_SLICE, 1).diff().max()
    assert low_noise_slope > 1.01 * EDGE_IMAGE.diff().max()
    assert high_noise_slope > low_noise_slope


def test_unsharp_mask_overshoot_is_small(unsharp_mask):
    output = apply_unsharp_mask(EDGE_IMAGE, unsharp_mask, PLANES_PER_SLICE, 1)
    assert output.min() > 0.595
    assert output.max() < 1.005


def test_unsharp_mask_preserves_in_plane_edge(unsharp_mask):
    image = EDGE_IMAGE.transpose(0, 2)
    torch.testing.assert_close(apply_unsharp_mask(image, unsharp_mask, PLANES_PER_SLICE, 1), image)


def test_unsharp_mask_limits_undershoot_at_spike(unsharp_mask):
    image = torch.ones(1, 1, 41)
    image[..., 18:23] = 50
    assert apply_unsharp_mask(image, unsharp_mask, PLANES_PER_SLICE, 1).min() > 0.89


def test_mirror_averaging_gives_mirrored_result_for_mirrored_input(noisy_volume):
    model = ksurf.load_model()
    model = replace(model, manifest=replace(model.manifest, inference=VERSION_1_CASCADE_INFERENCE))
    expected, mirrored = (
        ksurf.enhance(ksurf.from_array(data, affine=noisy_volume.affine), model=model).enhanced.data
        for data in (noisy_volume.data, noisy_volume.data[::-1])
    )
    np.testing.assert_allclose(mirrored[::-1], expected, atol=0.002 * expected.max())
