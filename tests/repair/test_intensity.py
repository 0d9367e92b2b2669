"""Constant offsets and signed images."""

import numpy as np
import pytest

from ksurf.repair.intensity import correct_intensities
from tests.phantoms import create_coil_images
from tests.repair.helpers import NOISE_STD, create_head, create_image, create_scan, get_repairs


@pytest.mark.parametrize("offset", [-40, 80, 3000])
def test_offset_is_subtracted(offset):
    image = create_image()
    corrected, correction = correct_intensities(create_scan(image + offset))
    assert get_repairs(corrected)["offset_removed"]["offset"] == pytest.approx(offset, abs=1)
    np.testing.assert_allclose(corrected.data[0], image, atol=1)
    np.testing.assert_allclose(corrected.data[0] + correction.offset, image + offset, atol=1e-3)


def test_noise_floor_of_many_coils_is_no_offset():
    image = np.linalg.norm(create_coil_images(create_head(), 32, NOISE_STD), axis=0)
    assert correct_intensities(create_scan(image))[1] is None


def test_image_without_air_has_no_offset():
    assert correct_intensities(create_scan(create_image()[16:42, 16:48]))[1] is None


def test_real_part_with_gaussian_noise_is_not_signed():
    image = create_head() + np.random.default_rng(0).normal(0, 20, create_head().shape)
    assert correct_intensities(create_scan(image))[1] is None


def test_negative_tissue_is_separated():
    image = create_head() + np.random.default_rng(0).normal(0, NOISE_STD, create_head().shape)
    image[30:34, 28:40] -= 130
    corrected, correction = correct_intensities(create_scan(image))
    assert list(get_repairs(corrected)) == ["signed_image_split"]
    assert corrected.data.min() == 0
    restored = corrected.data[0] + correction.negative_part
    np.testing.assert_allclose(restored[30:34, 28:40], image[30:34, 28:40], atol=1e-4)
    assert not correction.negative_part[:4, :4].any()
