"""Spikes and rounding errors in k-space."""

import numpy as np
import pytest

import ksurf
from benchmarks.defects import add_spikes
from ksurf.repair.arrays import transform_to_image, transform_to_kspace
from ksurf.repair.pipeline import repair_scan
from tests.io.readers.raw.helpers import create_small_phantom, simulate_radial_scan
from tests.phantoms import compute_relative_error
from tests.repair.helpers import create_kspace, create_scan, get_repairs


@pytest.mark.parametrize(("coil_count", "fourier"), [(1, "xy"), (3, "xy"), (1, "xyz")])
def test_outer_spikes_become_missing_samples(coil_count, fourier):
    kspace = create_kspace(coil_count, range(len(fourier)))
    expected_mask = np.ones(kspace.shape[1:], bool)
    expected_mask[3, 50, 1] = expected_mask[50:53, 9, 4] = False  # the second is a burst
    spiked = kspace + 0.3 * np.abs(kspace).max() * ~expected_mask
    repaired = repair_scan(create_scan(spiked, "coil,x,y,z", fourier))
    assert get_repairs(repaired) == {"spikes_removed": {"sample_count": 4}}
    np.testing.assert_array_equal(repaired.mask, expected_mask)
    np.testing.assert_array_equal(repaired.data, kspace * expected_mask)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("max_distance", [8, np.inf])
def test_random_spikes_leave_a_small_error(seed, max_distance):
    kspace = create_kspace()[0]
    spiked = add_spikes(kspace, 5, np.random.default_rng(seed), max_distance)
    repaired = repair_scan(create_scan(spiked))
    assert compute_relative_error(spiked, kspace) > 0.1
    assert compute_relative_error(repaired.data[0], kspace) < 0.02
    np.testing.assert_array_equal(repaired.data[0][spiked == kspace], kspace[spiked == kspace])


def test_spike_in_undersampled_kspace_is_found():
    kspace = create_kspace()[0]
    kspace[:, 1:24:2] = kspace[:, 41::2] = 0
    kspace[40, 10, 2] += 0.1 * np.abs(kspace).max()
    scan = create_scan(kspace)
    assert np.argwhere(scan.mask != repair_scan(scan).mask).tolist() == [[40, 10, 2]]


def test_radial_spike_is_set_to_zero():
    samples, points = simulate_radial_scan(create_small_phantom((24, 24, 2), is_oblique=False), 40)
    options = {"axes": "coil,x,y,z", "trajectory": 24 * points, "voxel_size": (4, 4, 6)}
    assert not repair_scan(ksurf.from_array(samples, **options)).source.repairs
    samples[:, 7, 4, 1] += 0.5 * np.abs(samples).max()
    scan = ksurf.from_array(samples, **options)
    repaired = repair_scan(scan)
    assert get_repairs(repaired) == {"spikes_removed": {"sample_count": 1}}
    assert np.argwhere((repaired.data != scan.data).any(0)).tolist() == [[7, 4, 1]]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_rounding_errors_become_missing_samples(dtype):
    kspace = create_kspace()[0].astype(dtype)
    kspace[:, 1:24:2] = 0
    round_trip = transform_to_kspace(transform_to_image(kspace, (0, 1)), (0, 1))
    scan = create_scan(round_trip)
    repaired = repair_scan(scan)
    assert scan.mask.mean() > 0.95
    assert list(get_repairs(repaired)) == ["rounding_errors_masked"]
    np.testing.assert_array_equal(repaired.mask, kspace != 0)
