"""The NumPy estimates of `inspect` equal the PyTorch estimates of `enhance`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import ksurf
from ksurf.methods.normalization import estimate_scale_and_noise
from ksurf.methods.preprocessing import preprocess_scan
from tests.enhancement.helpers import create_undersampled_scan


def assert_estimates_agree(scan):
    preprocessed = preprocess_scan(scan, torch.device("cpu"))
    expected = preprocessed.intensity_scale, preprocessed.network_input.noise_std * preprocessed.intensity_scale
    assert estimate_scale_and_noise(scan) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("offset", [0, -50])
def test_image(noisy_volume, offset):
    assert_estimates_agree(ksurf.from_array(noisy_volume.data + offset, affine=noisy_volume.affine))


@pytest.mark.parametrize("coil_count", [1, 3])
def test_reoriented_and_oversampled_kspace(coil_count):
    scan = create_undersampled_scan(coil_count)
    grid = ksurf.Grid(scan.grid.shape, np.diag([-1, 1, -1, 1])[[1, 0, 2, 3]] @ scan.grid.affine)
    assert_estimates_agree(replace(scan, grid=grid, fov_shape=(40, 39, 8)))


def test_kspace_with_a_noise_scan():
    assert_estimates_agree(replace(create_undersampled_scan(2), noise_covariance=np.array([[2, 0.5j], [-0.5j, 1]])))
