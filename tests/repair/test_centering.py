"""A centered head is never shifted, whatever its background and scalp."""

import numpy as np
import pytest

import ksurf
from ksurf.repair.pipeline import repair_scan

RADIUS = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, 64)] * 2))[..., None].repeat(6, 2)
NOISE = np.random.default_rng(0).normal(0, 0.02, RADIUS.shape)


def create_head(outer_radius, scalp_intensity):
    return np.abs(np.select([0.8 * outer_radius > RADIUS, outer_radius > RADIUS], [1, scalp_intensity]) + NOISE)


def list_repair_codes(image):
    scan = ksurf.from_array(image, axes="x,y,z", fourier="none", voxel_size=(3, 3, 5))
    return [repair.code for repair in repair_scan(scan).source.repairs]


@pytest.mark.parametrize("outer_radius", [0.85, 1.0, 1.1])
@pytest.mark.parametrize("scalp_intensity", [1, 2, 5])
@pytest.mark.parametrize("is_z_scored", [False, True])
def test_centered_head_is_not_shifted(outer_radius, scalp_intensity, is_z_scored):
    image = create_head(outer_radius, scalp_intensity)
    assert list_repair_codes((image - image.mean()) / image.std() if is_z_scored else image) == []


def test_split_head_is_shifted():
    assert list_repair_codes(np.fft.fftshift(create_head(0.85, 1), (0, 1))) == ["image_centered"]
