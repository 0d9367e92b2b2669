import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import ksurf
from benchmarks.resampled import mask_image, resample_image, zero_fill_image
from benchmarks.resolution import compute_relative_error
from ksurf import Grid, KsurfError, Volume
from ksurf.core.geometry import AxisTransform
from ksurf.enhancement.inputs import load_scan
from ksurf.repair.resolution.inversion import recover_samples
from ksurf.repair.resolution.kernels import KERNELS, build_kernel_matrix
from ksurf.repair.resolution.restoration import restore_resolution
from ksurf.repair.resolution.separable import apply_axis_matrices

VOXEL_MM = (1.6, 1.6, 5)
NOISE_STD = 6
LESION_MM = (-14, 9, 6)


def create_image(shape, voxel_mm, seed=0):
    """Smooth random tissue at about 100, with white noise and a small bright lesion at `LESION_MM`."""
    rng = np.random.default_rng(seed)
    grid = Grid.create_centered(shape, voxel_mm)
    tissue = ndimage.gaussian_filter(rng.normal(size=shape), 3 / grid.voxel_mm)
    data = 100 + 12 * tissue / tissue.std() + rng.normal(0, NOISE_STD, shape)
    data[tuple(np.rint(np.linalg.solve(grid.affine, [*LESION_MM, 1])[:3]).astype(int))] = 300
    return Volume(data.astype(np.float32), grid.affine)


def restore_volume(volume, *arguments, **options):
    return restore_resolution(load_scan(volume), *arguments, **options)


def find_peak_mm(volume):
    return (volume.affine @ [*np.unravel_index(volume.data.argmax(), volume.shape), 1])[:3]


@pytest.fixture(scope="module")
def original():
    return create_image((45, 50, 14), VOXEL_MM)


@pytest.fixture(scope="module")
def resampled(original):
    return resample_image(original, 1)


@pytest.fixture(scope="module")
def rotated(original):
    return resample_image(original, 1, (14, -10, 10))


@pytest.mark.parametrize(("order", "cause"), [(0, "nearest neighbor"), (1, "linear"), (3, "cubic spline")])
def test_aligned_interpolation_is_inverted(original, order, cause):
    scan = restore_volume(resample_image(original, order))
    (repair,) = scan.source.repairs
    assert (repair.code, repair.details["cause"]) == ("resolution_restored", cause)
    assert scan.grid.shape == original.shape
    np.testing.assert_allclose(scan.grid.affine, original.affine, atol=0.25)
    assert np.std(scan.data[0] - original.data) < 0.1 * NOISE_STD


@pytest.mark.parametrize("seed", range(4))
def test_rotation_and_storage_order_are_recovered(original, seed):
    rng = np.random.default_rng(seed)
    rotation = rng.normal(size=3)
    rotation *= rng.uniform(5, 20) / np.linalg.norm(rotation)
    transform = AxisTransform(tuple(rng.permutation(3).tolist()), tuple((rng.random(3) < 0.5).tolist()))
    scan = restore_volume(resample_image(original, (1, 3)[seed % 2], tuple(rotation)).reorient(transform))
    restored = scan.compute_zero_filled().reorient(AxisTransform.to_ras(scan.grid))
    np.testing.assert_allclose(restored.affine[:3, :3], original.affine[:3, :3], atol=0.05)
    assert scan.source.repairs[0].details["rotation_degrees"] == pytest.approx(np.linalg.norm(rotation), abs=0.5)
    assert compute_relative_error(restored, original) < 0.03  # the noise alone is 0.06
    np.testing.assert_allclose(find_peak_mm(restored), find_peak_mm(original), atol=0.3)


def test_masked_image_keeps_its_mask_and_loses_its_padding(original, rotated):
    masked = mask_image(rotated, (30, 34, 29))
    padded = Volume(np.pad(masked.data, 20), masked.grid.crop_or_pad((-20,) * 3, masked.shape).affine)
    restored = restore_volume(padded).compute_zero_filled()
    np.testing.assert_allclose(restored.grid.voxel_mm, VOXEL_MM, rtol=0.01)
    assert compute_relative_error(restored, original) < 0.02
    assert np.count_nonzero(restored.data) * np.prod(VOXEL_MM) == pytest.approx(np.count_nonzero(masked.data), rel=0.03)
    assert (restored.grid.fov_mm < 0.9 * padded.grid.fov_mm).all()


def test_axes_at_their_true_resolution_keep_their_samples():
    original = create_image((72, 76, 15), (1, 1, 5))
    scan = restore_volume(resample_image(original, 1))
    assert scan.grid.shape == original.shape
    np.testing.assert_allclose(scan.data[0], original.data, atol=0.5)


@pytest.mark.parametrize("kernel_name", KERNELS)
def test_recover_samples_inverts_each_kernel(kernel_name):
    samples = np.random.default_rng(0).normal(size=(12, 9, 7))
    steps, shape = np.array([1.3, 2, 4.5]), (15, 18, 30)
    matrices = [
        build_kernel_matrix(KERNELS[kernel_name], (np.arange(size) - 0.3) / step, count)
        for size, step, count in zip(shape, steps, samples.shape, strict=True)
    ]
    source_grid = Grid(samples.shape, nib.affines.from_matvec(np.diag(steps), [0.3] * 3))
    recovered = recover_samples(apply_axis_matrices(samples, matrices), source_grid, range(3), kernel_name)
    np.testing.assert_allclose(recovered, samples, atol=1e-3)


def test_cubic_spline_kernel_matches_scipy():
    samples = np.random.default_rng(0).normal(size=30)
    positions = np.linspace(8, 21, 50)
    interpolated = build_kernel_matrix(KERNELS["cubic spline"], positions, 30) @ samples
    np.testing.assert_allclose(interpolated, ndimage.map_coordinates(samples, [positions]), atol=0.003)


@pytest.mark.parametrize(("factor", "has_filter"), [(2, False), (2, True), (1.35, False), (3, True)])
def test_zero_filling_is_removed(original, factor, has_filter):
    zero_filled = zero_fill_image(original, factor, has_filter=has_filter)
    scan = restore_resolution(replace(load_scan(zero_filled), thickness_mm=2.0))
    assert scan.source.repairs[0].details["cause"] == "zero filling"
    np.testing.assert_allclose(scan.grid.voxel_mm, VOXEL_MM, rtol=0.06)
    np.testing.assert_allclose(scan.grid.fov_mm, zero_filled.grid.fov_mm)
    np.testing.assert_allclose(scan.grid.center, zero_filled.grid.center, atol=1e-6)
    assert scan.data.mean() == pytest.approx(original.data.mean(), rel=1e-3)
    assert scan.thickness_mm == 2


def test_band_limited_anatomy_above_white_noise_is_not_zero_filling(original):
    zero_filled = zero_fill_image(original, 1.5)
    noise = np.random.default_rng(1).normal(0, 0.4 * NOISE_STD, zero_filled.shape)
    assert not restore_volume(Volume(zero_filled.data + noise, zero_filled.affine)).source.repairs


@pytest.mark.parametrize(("stated_mm", "expected_mm"), [(1.0, None), (4.0, 4.0)])
def test_thickness_of_the_resampled_grid_is_dropped(resampled, stated_mm, expected_mm):
    assert restore_resolution(replace(load_scan(resampled), thickness_mm=stated_mm)).thickness_mm == expected_mm


def create_box(noise_std=0.0, sigma=0.0):
    box = ndimage.gaussian_filter(np.pad(np.full((40, 40, 20), 100.0), [(10, 14), (14, 10), (20, 24)]), sigma)
    data = np.abs(box + np.random.default_rng(0).normal(0, noise_std, box.shape))
    return Volume(data.astype(np.float32), Grid.create_centered(box.shape, 2).affine)


@pytest.mark.parametrize(
    "create_volume",
    [
        lambda: create_image((45, 50, 14), VOXEL_MM),
        lambda: create_image((72, 72, 72), 1),
        lambda: resample_image(create_image((72, 72, 72), 1), 1, (15, 9, 4)),
        lambda: resample_image(create_image((72, 54, 54), (1, 4 / 3, 4 / 3)), 3),
        create_box,
        lambda: create_box(noise_std=1),
        lambda: create_box(sigma=2),
        lambda: Volume(create_image((45, 50, 14), VOXEL_MM).data[..., :1], np.diag([*VOXEL_MM, 1])),
    ],
    ids=["thick", "1 mm", "1 mm rotated", "1.33 mm", "box", "noisy box", "smooth box", "one slice"],
)
def test_image_at_its_resolution_is_unchanged(create_volume):
    scan = load_scan(create_volume())
    assert restore_resolution(scan) is scan


def test_stated_resolution_follows_the_patient_axes(resampled):
    stored = resampled.reorient(AxisTransform((2, 0, 1), (True, False, False)))
    scan = restore_volume(stored, (2, 0.5, 7), estimate=False)
    np.testing.assert_allclose(scan.grid.voxel_mm, [7, 2, 1])
    np.testing.assert_allclose(scan.grid.center, stored.grid.center, atol=1e-6)


def test_stated_resolution_uses_the_lattice_only_where_it_agrees(original, rotated):
    confirmed = restore_volume(rotated, (1.5, 1.5, 5)).compute_zero_filled()
    assert compute_relative_error(confirmed, original) < 0.03
    assert not restore_volume(rotated, (1, 1, 1)).source.repairs


def test_unusable_stated_resolution_is_rejected(original):
    with pytest.raises(KsurfError, match="fewer than 8 pixels"):
        restore_volume(original, (160, 160, 500))
    kspace = ksurf.from_array(
        np.fft.fftshift(np.fft.fft2(original.data, axes=(0, 1))), fourier="xy", axes="x,y,z", voxel_size=(3, 3, 5)
    )
    with pytest.raises(KsurfError, match="magnitude images only"):
        restore_resolution(kspace, VOXEL_MM)
    with pytest.raises(KsurfError, match="`resolution` '1,2' is not three positive numbers"):
        ksurf.enhance(original, resolution="1,2")


@pytest.mark.parametrize("name", ["resampled", "rotated"])
def test_enhance_matches_the_original_on_the_default_grid(original, name, request):
    volume = request.getfixturevalue(name)
    expected = ksurf.enhance(original, method="zero-filled")
    result = ksurf.enhance(volume, method="zero-filled")
    assert result.enhanced.shape == result.plain.shape == volume.shape
    np.testing.assert_allclose(result.enhanced.affine, volume.affine, atol=1e-4)
    assert compute_relative_error(result.enhanced, expected.enhanced) < 0.025
    np.testing.assert_allclose(find_peak_mm(result.enhanced), find_peak_mm(expected.enhanced), atol=1.5)
    metadata = result.metadata.input
    assert metadata.voxel_mm == [1, 1, 1]
    assert metadata.resolution_mm == pytest.approx(VOXEL_MM, rel=0.01)
    assert metadata.snr == pytest.approx(expected.metadata.input.snr, rel=0.15)
    assert ksurf.inspect(volume).metadata == metadata


def test_repair_false_keeps_the_grid_unless_the_resolution_is_stated(resampled):
    assert ksurf.inspect(resampled, repair=False).metadata.resolution_mm is None
    stated = ksurf.enhance(resampled, method="zero-filled", repair=False, resolution=(2, 2, 5))
    assert stated.measured.shape == (36, 40, 14)


def test_resolution_option_reaches_the_record_and_the_result_cache(resampled, tmp_path, run_cli):
    path = tmp_path / "scan.nii"
    nib.save(nib.Nifti1Image(resampled.data, resampled.affine), path)
    for resolution, expected_mm in (("2,2,7", [2, 2, 7]), ("1,1,1", None)):
        run_cli("enhance", path, "-o", tmp_path / "out", "--method", "zero-filled", "--resolution", resolution)
        assert json.loads((tmp_path / "out" / "scan.json").read_text())["input"]["resolution_mm"] == expected_mm
    lines = dict(ksurf.inspect(path, resolution="2,2,7").format_lines())
    assert lines["true resolution"] == "2 x 2 x 7 mm"


def test_bids_passes_the_resolution(resampled, tmp_path):
    directory = tmp_path / "data" / "sub-1" / "anat"
    directory.mkdir(parents=True)
    nib.save(nib.Nifti1Image(resampled.data, resampled.affine), directory / "sub-1_T1w.nii")
    ksurf.bids(tmp_path / "data", tmp_path / "out", "participant", method="zero-filled", resolution=(2, 2, 7))
    records = [json.loads(path.read_text()) for path in (tmp_path / "out").glob("sub-1/**/*.json")]
    assert [record["input"]["resolution_mm"] for record in records if "input" in record] == [[2, 2, 7]]


@pytest.mark.external
@pytest.mark.parametrize("contrast", ["T1", "T2", "FLAIR"])
def test_real_swoop_scan_is_unchanged_and_its_resampled_copy_is_recovered(data, contrast):
    scan = ksurf.read(data / "lowfield" / "swoop64mT" / f"lowgan_MS017_{contrast}.nii.gz")
    assert restore_resolution(scan) is scan
    original = scan.compute_zero_filled()
    restored = restore_volume(resample_image(original, 1)).compute_zero_filled()
    assert compute_relative_error(restored, original) < 0.01
