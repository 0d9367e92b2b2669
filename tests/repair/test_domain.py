"""Data in the wrong domain, and images that are split across the edges of the field of view."""

import itertools

import numpy as np
import pytest

import ksurf
from ksurf.repair.centering import undo_centering
from ksurf.repair.pipeline import repair_scan
from tests.phantoms import compute_kspace, compute_relative_error, create_coil_images
from tests.repair.helpers import create_head, create_image, create_kspace, create_scan, get_repairs, reconstruct_image

FOURIER_AXES = {"none": (), "x": (0,), "xy": (0, 1), "xz": (0, 2), "xyz": (0, 1, 2)}


@pytest.mark.parametrize(("actual", "stated"), list(itertools.permutations(FOURIER_AXES, 2)))
def test_wrong_fourier_names_the_right_value(actual, stated):
    scan = create_scan(create_kspace(1, FOURIER_AXES[actual])[0], fourier=stated)
    with pytest.raises(ksurf.KsurfError, match=f'Give `fourier="{actual}"`'):
        repair_scan(scan)


def test_slices_with_unrelated_phases_are_not_3d_kspace():
    kspace = create_kspace()[0] * np.exp(2j * np.pi * np.random.default_rng(0).random(6))
    with pytest.raises(ksurf.KsurfError, match='Give `fourier="xy"`'):
        repair_scan(create_scan(kspace, fourier="xyz"))


def test_suggested_value_names_the_patient_axes_of_a_header():
    affine = np.array([[0, 0, 6, 0], [3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 0, 1]])
    kspace = create_kspace()[0]
    with pytest.raises(ksurf.KsurfError, match='Give `fourier="yz"`'):
        repair_scan(ksurf.from_array(kspace, affine=affine, fourier="none"))
    assert repair_scan(ksurf.from_array(kspace, affine=affine, fourier="yz")).fourier == (0, 1)


def test_magnitude_of_kspace_is_rejected():
    with pytest.raises(ksurf.KsurfError, match="magnitude or the real part of k-space"):
        repair_scan(create_scan(np.abs(create_kspace()[0])))


@pytest.mark.parametrize(
    ("fourier", "shifted_axes"), [("xy", (0, 1)), ("xy", (0, 1, 2)), ("xyz", (0, 1, 2))], ids=["2D", "all axes", "3D"]
)
def test_missing_ifftshift_is_repaired(fourier, shifted_axes):
    image = create_coil_images(create_head((57, 64, 20))[..., 9:16], noise=2)[0]
    kspace = np.fft.fftshift(np.fft.fftn(image, axes=FOURIER_AXES[fourier], norm="ortho"), shifted_axes)
    scan = create_scan(kspace, fourier=fourier)
    repaired = repair_scan(scan)
    assert list(get_repairs(repaired)) == ["image_centered"]
    assert compute_relative_error(reconstruct_image(repaired), np.abs(image)) < 1e-5
    assert (
        compute_relative_error(undo_centering(repaired.data, scan.fourier, repaired.source.repairs), scan.data) < 1e-5
    )


def test_alternating_sign_along_one_axis_is_repaired():
    kspace = create_kspace()[0]
    repaired = repair_scan(create_scan(kspace * (-1) ** np.arange(64)[:, None]))
    assert get_repairs(repaired) == {"image_centered": {"shift_voxels": [0, -32, 0]}}
    assert compute_relative_error(repaired.data[0], kspace) < 1e-5


def test_magnitude_image_in_four_corners_is_centered():
    image = create_image()
    np.testing.assert_array_equal(repair_scan(create_scan(np.fft.fftshift(image, (0, 1)))).data[0], image)


def test_off_center_head_is_not_moved():
    image = np.roll(create_image(), (10, -12), (0, 1))
    assert not repair_scan(create_scan(compute_kspace(image))).source.repairs
