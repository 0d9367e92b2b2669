"""Sound scans pass through the repairs unchanged."""

from typing import get_args

import numpy as np
import pytest

import ksurf
from ksurf.operators.masks import Pattern, create_sampling_mask
from ksurf.repair.intensity import correct_intensities
from ksurf.repair.pipeline import repair_scan
from tests.phantoms import compute_kspace
from tests.repair.helpers import create_head, create_image, create_kspace, create_scan, get_repairs


def assert_unchanged(scan):
    repaired, correction = correct_intensities(repair_scan(scan))
    assert (repaired.source.repairs, repaired.source.warnings, correction) == ((), (), None)
    assert repaired.data is scan.data
    assert repaired.mask is scan.mask


@pytest.mark.parametrize("pattern", get_args(Pattern))
@pytest.mark.parametrize(("coil_count", "fourier"), [(1, "xy"), (3, "xyz")])
def test_sound_kspace_is_unchanged(pattern, coil_count, fourier):
    kspace = create_kspace(coil_count, range(len(fourier)))
    mask = create_sampling_mask(kspace.shape[1:3], pattern, 1 if pattern == "full" else 0.3, np.random.default_rng(1))
    assert_unchanged(create_scan(kspace * mask[..., None], "coil,x,y,z", fourier))


def test_partial_fourier_is_unchanged():
    kspace = create_kspace()[0]
    kspace[:, :26] = 0
    assert_unchanged(create_scan(kspace))


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_sound_image_with_a_hot_voxel_is_unchanged(scale):
    image = create_image()
    image[28, 32, 3] = 1e5
    assert_unchanged(create_scan(image * scale))


@pytest.mark.parametrize("shape", [(8, 8, 1), (40, 48, 3)])
def test_phantom_that_fills_the_field_of_view_is_unchanged(shape):
    image = 100 + np.random.default_rng(0).normal(0, 2, shape)
    assert_unchanged(create_scan(compute_kspace(image)))


def test_periodic_phantom_has_no_spikes():
    stripes = 100 + 60 * np.cos(2 * np.pi * 12 * np.arange(64) / 64)[:, None]
    assert_unchanged(create_scan(create_kspace(head=np.broadcast_to(stripes, (57, 64, 6)))[0]))


def test_noise_free_kspace_is_unchanged():
    assert_unchanged(create_scan(compute_kspace(create_head())))


@pytest.mark.external
def test_real_scans_have_no_false_repairs(data):
    images = sorted((data / "lowfield/swoop64mT").glob("*.nii.gz"))
    kspaces = sorted((data / "lowfield/hku55mT").glob("fig7A*.mat"))
    assert images
    assert kspaces
    for path in images:
        assert_unchanged(ksurf.read(path))
    for path in kspaces:  # these store the lines that were not acquired as about 1e-17
        repaired = repair_scan(ksurf.read(path, axes="x,y,z", fourier="xy", fov=(250, 250, 20)))
        assert list(get_repairs(repaired)) == ["rounding_errors_masked"]
        assert not repaired.source.warnings
