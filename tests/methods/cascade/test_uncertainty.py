import numpy as np
import pytest
import torch

from ksurf.methods.cascade.uncertainty import filter_quantile, remove_stripes

SHAPE = (21, 18, 61)


def create_anatomy():
    """Return a map with an in-plane edge and a through-plane gradient."""
    x, _, z = torch.meshgrid(*map(torch.arange, SHAPE), indexing="ij")
    return (0.05 + 0.1 * (x > 10)) * torch.exp(z / 80)


def add_stripes(anatomy, period, phase=0.0):
    angles = 2 * torch.pi * torch.arange(anatomy.shape[2]) / period + phase
    return anatomy * torch.exp(0.3 * angles.cos() + 0.05 * (period >= 4) * (2 * angles).sin())


@pytest.mark.parametrize("period", [2, 2.5, 3, 4, 4.37, 5, 6.5, 10])
def test_stripes_are_removed_at_any_period_and_phase(period):
    anatomy = create_anatomy()
    striped = add_stripes(anatomy, period, np.random.default_rng(round(100 * period)).uniform(0, 2 * np.pi))
    residual = (remove_stripes(striped, period) / anatomy).log()
    assert residual.square().mean().sqrt() < 0.1 * (striped / anatomy).log().std()


def test_map_without_stripes_is_unchanged_up_to_the_ends():
    anatomy = create_anatomy()
    torch.testing.assert_close(remove_stripes(anatomy, 5.5), anatomy, rtol=1e-3, atol=0)


def test_small_lesion_keeps_its_uncertainty():
    anatomy = create_anatomy()
    lesion = np.s_[3:7, 6:10, 28:32]
    with_lesion = anatomy.clone()
    with_lesion[lesion] *= 2
    ratio = remove_stripes(add_stripes(with_lesion, 5), 5) / anatomy
    assert ratio[lesion].mean() > 1.8


@pytest.mark.parametrize(("plane_count", "period"), [(61, 0.5), (61, 1), (61, 1.5), (5, 5), (1, 1)])
def test_thin_slices_and_single_slice_are_unchanged(plane_count, period):
    quantile = torch.rand(6, 7, plane_count, generator=torch.Generator().manual_seed(0))
    assert torch.equal(remove_stripes(quantile, period), quantile)


@pytest.mark.parametrize("shape", [(1, 1, 10), (3, 2, 4)])
def test_zeros_on_tiny_grid_stay_zero(shape):
    assert torch.equal(remove_stripes(torch.zeros(shape), shape[2] / 2), torch.zeros(shape))


def test_filter_without_stripe_removal_smooths_only_in_plane():
    striped = add_stripes(torch.ones(SHAPE), 5)
    checkerboard = (torch.arange(SHAPE[0])[:, None] + torch.arange(SHAPE[1])) % 2 * 0.2 + 0.9
    filtered = filter_quantile(striped * checkerboard[..., None], 5, stripe_removal=False)
    interior = np.s_[2:-2, 2:-2]  # the kernel is truncated at the edges
    torch.testing.assert_close(filtered[interior], striped[interior], rtol=0.01, atol=0)
