"""Geometry and invariances of `ksurf.enhance`, with the shipped cascade."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

import ksurf
from ksurf import Grid, Volume
from ksurf.core.geometry import AxisTransform
from tests import writers
from tests.enhancement.helpers import GRID, KSPACE_OPTIONS, create_kspace_and_mask, create_undersampled_scan
from tests.phantoms import (
    MARKER,
    compute_kspace,
    compute_relative_error,
    compute_world_coordinates,
    create_blob,
    create_oblique_grid,
    create_phantom,
    locate_marker,
)


@pytest.fixture(scope="module")
def image_result(noisy_volume):
    return ksurf.enhance(noisy_volume)


@pytest.fixture(scope="module")
def kspace_result():
    return ksurf.enhance(create_undersampled_scan(coil_count=2))


@pytest.fixture(scope="module", params=[(44, 39, 8), (45, 40, 9)], ids=["even", "odd"])
def enhanced_ellipsoids(request):
    """A uniform ellipsoid at the origin, enhanced from its image and from its k-space."""
    grid = Grid.create_centered(request.param, (1.8, 2.2, 5))
    image = (100 * create_blob(compute_world_coordinates(grid), 0, (25, 25, 14))).astype(np.float32)
    scans = (Volume(image, grid.affine), ksurf.from_array(compute_kspace(image)[None], **KSPACE_OPTIONS))
    return [ksurf.enhance(scan).enhanced for scan in scans]


def assert_scaled(actual, expected, gain):
    for name in ("enhanced", "uncertainty", "plain"):
        assert compute_relative_error(getattr(actual, name).data / gain, getattr(expected, name).data) < 5e-3, name


@pytest.mark.parametrize(
    "transform", [AxisTransform((0, 1, 2), (True, False, False)), AxisTransform((2, 0, 1), (False, True, True))]
)
def test_result_is_invariant_to_image_storage_order(noisy_volume, image_result, transform):
    actual = ksurf.enhance(noisy_volume.reorient(transform))
    np.testing.assert_allclose(actual.enhanced.affine, image_result.enhanced.affine, atol=1e-6)
    np.testing.assert_allclose(actual.enhanced.data, image_result.enhanced.data, atol=0.01)
    np.testing.assert_allclose(actual.uncertainty.data, image_result.uncertainty.data, atol=0.01)


@pytest.mark.parametrize("coil_count", [1, 3])
def test_result_is_invariant_to_kspace_storage_order(coil_count):
    scan = create_undersampled_scan(coil_count)
    expected = ksurf.enhance(scan).enhanced
    # The same scan with x reversed: k-space is mirrored about DC, with a phase ramp for the half-voxel shift.
    phase_ramp = np.exp(2j * np.pi * (np.arange(44) - 22) / 44)[:, None, None]
    mirrored = np.roll(scan.data[:, ::-1], 1, axis=1) * phase_ramp
    actual = ksurf.enhance(ksurf.from_array(mirrored.T, **KSPACE_OPTIONS | {"axes": "z,y,-x,coil"})).enhanced
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-6)
    assert compute_relative_error(actual.data, expected.data) < 5e-3
    assert np.linalg.norm(locate_marker(expected) - MARKER) < 1


@pytest.mark.parametrize("gain", [1e-24, 1e24])
def test_result_scales_with_the_image(noisy_volume, image_result, gain):
    assert_scaled(ksurf.enhance(replace(noisy_volume, data=noisy_volume.data * gain)), image_result, gain)


@pytest.mark.parametrize("gain", [1e-24, 1e24])
def test_result_scales_with_the_kspace(kspace_result, gain):
    assert_scaled(ksurf.enhance(create_undersampled_scan(coil_count=2, gain=gain)), kspace_result, gain)


def test_result_is_not_shifted(enhanced_ellipsoids):
    for volume in enhanced_ellipsoids:
        silhouette = (volume.data - 30).clip(0, 40)
        centroid = np.tensordot(silhouette, compute_world_coordinates(volume.grid), 3) / silhouette.sum()
        assert np.abs(centroid).max() < 0.2
        assert np.abs(locate_marker(volume)[[0, 2]]).max() < 0.2


def test_uniform_ellipsoid_keeps_its_intensity_centroid(enhanced_ellipsoids):
    for volume in enhanced_ellipsoids:
        assert np.abs(locate_marker(volume)).max() < 0.2


def test_bright_spike_has_only_a_local_effect(noisy_volume, image_result):
    spike_index = (22, 20, 4)
    data = noisy_volume.data.copy()
    data[spike_index] = 1e5
    actual = ksurf.enhance(replace(noisy_volume, data=data)).enhanced.data
    spike_position = compute_world_coordinates(noisy_volume.grid)[spike_index]
    distance_mm = np.linalg.norm(compute_world_coordinates(image_result.enhanced.grid) - spike_position, axis=-1)
    assert actual.max() > 5e4
    assert compute_relative_error(actual[distance_mm > 22], image_result.enhanced.data[distance_mm > 22]) < 0.05


def test_z_scored_image_keeps_its_units(noisy_volume, image_result):
    actual = ksurf.enhance(replace(noisy_volume, data=(noisy_volume.data - 40) / 50)).enhanced.data
    assert compute_relative_error(actual * 50 + 40, image_result.enhanced.data) < 0.06


@pytest.mark.parametrize(
    ("shape", "voxel_mm"),
    [((41, 43, 1), (2, 2, 5)), ((2, 41, 37), (6, 2, 2)), ((33, 33, 33), (2.5, 2.5, 2.5))],
    ids=["one slice", "two sagittal slices", "isotropic"],
)
def test_any_slice_stack_is_enhanced(shape, voxel_mm):
    actual = ksurf.enhance(create_phantom(create_oblique_grid(shape, voxel_mm))).enhanced
    assert actual.grid.fov_mm == pytest.approx(np.multiply(shape, voxel_mm), abs=0.51)
    assert compute_relative_error(actual.data, create_phantom(actual.grid).data) < 0.2


def test_sheared_scan_gives_orthogonal_volumes(tmp_path):
    affine = GRID.affine.copy()
    affine[1, 2] = 1.2
    result = ksurf.enhance(create_phantom(Grid(GRID.shape, affine)))
    result.save(tmp_path)
    assert result.enhanced.grid.is_orthogonal
    assert np.linalg.norm(locate_marker(result.enhanced) - MARKER) < 0.7
    assert nib.load(tmp_path / "scan_plain.nii.gz").header["qform_code"] == 1


@pytest.fixture(scope="module")
def target_grid():
    """A permuted and flipped grid that extends beyond the scan."""
    return AxisTransform((1, 0, 2), (True, False, False)).transform_grid(Grid.create_centered((60, 61, 70), 1.3))


@pytest.fixture(scope="module")
def target_grid_result(noisy_volume, target_grid, tmp_path_factory):
    empty_volume = Volume(np.zeros(target_grid.shape, np.uint8), target_grid.affine)
    return ksurf.enhance(noisy_volume, like=writers.write_nifti(empty_volume, tmp_path_factory.mktemp("grid"))[0])


def test_enhance_like_sets_the_grid(target_grid_result, target_grid):
    np.testing.assert_allclose(target_grid_result.enhanced.affine, target_grid.affine, atol=1e-5)
    assert np.linalg.norm(locate_marker(target_grid_result.enhanced) - MARKER) < 0.7


def test_enhance_like_fills_uncertainty_outside_fov(target_grid_result):
    assert target_grid_result.enhanced.data[30, 30, 0] == 0
    assert target_grid_result.uncertainty.data[30, 30, 0] > 80


def test_completed_kspace_keeps_the_samples_and_predicts_the_rest(run_cli, tmp_path):
    kspace, mask = create_kspace_and_mask(coil_count=2)
    np.save(tmp_path / "k.npy", (kspace * mask).transpose(3, 1, 0, 2)[..., None])
    options = ["--axes", "z,x,coil,y", "--fourier", "xy", "--voxel-size", "1.8,2.2,5", "--save-kspace"]
    assert run_cli("enhance", tmp_path / "k.npy", "-o", tmp_path, *options).code == 0
    completed = np.load(tmp_path / "k_kspace.npy")[..., 0].transpose(2, 1, 3, 0)
    np.testing.assert_array_equal(completed * mask, kspace * mask)
    assert compute_relative_error(completed * ~mask, kspace * ~mask) < 0.8


def test_ensemble_disagreement_increases_the_uncertainty(noisy_volume, image_result):
    model = ksurf.load_model()
    biased_member = ksurf.load_model().members[0]
    biased_member.unet.head.bias += 4  # 0.4 of the intensity scale
    ensemble_result = ksurf.enhance(noisy_volume, model=replace(model, members=[*model.members, biased_member]))
    assert np.median(image_result.uncertainty.data) < 15
    assert np.median(ensemble_result.uncertainty.data) > 15
