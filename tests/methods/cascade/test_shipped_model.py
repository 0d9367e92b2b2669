"""Image quality of the shipped cascade, on a subject that it was not trained on."""

from dataclasses import dataclass, replace
from unittest import mock

import msgspec
import numpy as np
import pytest
from scipy import ndimage

import ksurf
from ksurf.metrics.consistency import compute_disagreement
from ksurf.metrics.image_quality import compute_coverage, compute_psnr
from ksurf.operators.resampling import resample_volume
from ksurf.operators.segmentation import compute_distance_mm
from ksurf.simulation.scanner_profile import ScannerProfile
from tests.phantoms import compute_world_coordinates, create_blob

pytestmark = pytest.mark.slow

SCANNER = ScannerProfile(
    (1.5, 1.5), (5, 5), (30, 30), gray_white_ratio=(0.85, 0.85), bias_probability=0, bright_scalp_probability=0
)
MIN_PSNR_GAIN_DB = 1.5
MAX_AIR_INTENSITY = 0.25  # of white matter


@dataclass
class ScoredResult:
    simulation: ksurf.Simulation
    enhanced: ksurf.Volume
    psnr: float
    psnr_gain: float  # over interpolation
    coverage: float
    mean_uncertainty: float


def enhance_and_score(simulation, scan, device="auto"):
    reference = simulation.truth
    brain_mask = simulation.brain.data > 0
    result = ksurf.enhance(scan, like=reference.grid, device=device)
    interpolated = resample_volume(result.plain, reference.grid)
    psnr = compute_psnr(result.enhanced.data, reference.data, brain_mask)
    return ScoredResult(
        simulation=simulation,
        enhanced=result.enhanced,
        psnr=psnr,
        psnr_gain=psnr - compute_psnr(interpolated.data, reference.data, brain_mask),
        coverage=compute_coverage(result.enhanced.data, result.uncertainty.data, reference.data, brain_mask),
        mean_uncertainty=result.uncertainty.data[brain_mask].mean(),
    )


@pytest.fixture(scope="module")
def subject_slab(colin_subject):
    planes = np.s_[..., 85:120]
    return replace(colin_subject, image=colin_subject.image[planes], brain_mask=colin_subject.brain_mask[planes])


@pytest.fixture(scope="module")
def tissue_masks(subject_slab):
    """White matter, gray matter and CSF on the grid of a simulation, from the subject's own T1w intensities."""
    simulation = ksurf.simulate(subject_slab, SCANNER, contrast="unchanged")
    image = simulation.truth.data
    intensities = subject_slab.tissue_intensities
    white_matter = abs(image - 1) < 0.06
    gray_matter = abs(image - intensities.gray) < 0.06
    csf = image < (intensities.csf + intensities.gray) / 2
    return [mask & (simulation.brain.data > 0) for mask in (white_matter, gray_matter, csf)]


@pytest.fixture(scope="module", params=["T1w", "T2w", "FLAIR"])
def image_result(request, subject_slab):
    simulation = ksurf.simulate(subject_slab, SCANNER, contrast=request.param)
    return enhance_and_score(simulation, simulation.image)


def compute_tissue_contrasts(volume, tissue_masks):
    """Return the signed differences of gray matter and of CSF from white matter."""
    white_matter, gray_matter, csf = (volume.data[mask].mean() for mask in tissue_masks)
    return np.array([gray_matter - white_matter, csf - white_matter])


def test_image_input_gains_psnr(image_result):
    assert image_result.psnr_gain > MIN_PSNR_GAIN_DB


def test_image_input_has_near_nominal_coverage(image_result):
    assert 0.8 < image_result.coverage < 0.99


def test_image_input_preserves_tissue_contrast(image_result, tissue_masks):
    actual = compute_tissue_contrasts(image_result.enhanced, tissue_masks)
    expected = compute_tissue_contrasts(image_result.simulation.truth, tissue_masks)
    # Interpolation alone misses the gray-white difference of T1w and FLAIR by 40%.
    np.testing.assert_allclose(actual, expected, rtol=1 / 3)


@pytest.fixture(scope="module")
def kspace_results(subject_slab):
    """By sampling fraction and coil count."""
    results = {}
    for fraction, coil_count in ((0.6, 1), (0.3, 1), (0.3, 4)):
        simulation = ksurf.simulate(subject_slab, SCANNER, pattern="cartesian", rate=fraction, coils=coil_count)
        results[fraction, coil_count] = enhance_and_score(simulation, simulation.scan)
    return results


def test_kspace_input_gains_psnr(kspace_results):
    assert min(result.psnr_gain for result in kspace_results.values()) > MIN_PSNR_GAIN_DB


def test_undersampling_increases_uncertainty(kspace_results):
    assert kspace_results[0.3, 1].mean_uncertainty > kspace_results[0.6, 1].mean_uncertainty


def test_more_coils_increase_psnr(kspace_results):
    assert kspace_results[0.3, 4].psnr > kspace_results[0.3, 1].psnr


@pytest.fixture(scope="module")
def healthy_simulation(subject_slab):
    return ksurf.simulate(subject_slab, SCANNER)


@pytest.mark.parametrize("kind", ["image", "scan"])
def test_keep_contrast_leaves_gray_white_difference_as_scanned(healthy_simulation, tissue_masks, kind):
    grid = healthy_simulation.truth.grid
    result = ksurf.enhance(getattr(healthy_simulation, kind), like=grid, keep_contrast=True)
    actual = compute_tissue_contrasts(result.enhanced, tissue_masks)[0]
    scanned = compute_tissue_contrasts(resample_volume(result.plain, grid), tissue_masks)[0]
    high_field = compute_tissue_contrasts(healthy_simulation.truth, tissue_masks)[0]
    assert abs(actual - scanned) < 0.35 * abs(high_field - scanned)


@pytest.fixture(scope="module")
def healthy_result(healthy_simulation):
    return ksurf.enhance(healthy_simulation.image, like=healthy_simulation.truth.grid)


@dataclass
class LesionCase:
    contrast: float
    output_mask: np.ndarray
    acquisition_mask: np.ndarray
    result: ksurf.Result


@pytest.fixture(scope="module", params=[-0.4, 0.4], ids=["dark", "bright"])
def lesion_case(request, healthy_simulation):
    grid = healthy_simulation.truth.grid
    scan = healthy_simulation.image
    lesion = create_blob(compute_world_coordinates(grid), grid.center + np.array([-28, 0, 3]), (4, 4, 4))
    acquired_lesion = resample_volume(ksurf.Volume(lesion, grid.affine), scan.grid, linear=True).data
    lesioned_scan = replace(scan, data=(scan.data + request.param * acquired_lesion).astype(np.float32))
    return LesionCase(request.param, lesion > 0.5, acquired_lesion > 0.5, ksurf.enhance(lesioned_scan, like=grid))


def test_lesion_contrast_is_preserved(lesion_case, healthy_result):
    difference = lesion_case.result.enhanced.data - healthy_result.enhanced.data
    assert 0.55 < difference[lesion_case.output_mask].mean() / lesion_case.contrast < 1.3


def test_disagreement_map_reveals_erased_lesion(lesion_case, healthy_result):
    data_consistent_image = lesion_case.result.measured
    if_preserved = compute_disagreement(lesion_case.result.enhanced, data_consistent_image).data
    if_erased = compute_disagreement(healthy_result.enhanced, data_consistent_image).data
    erased_score, preserved_score = (
        abs(scores[lesion_case.acquisition_mask]).mean() for scores in (if_erased, if_preserved)
    )
    assert erased_score > max(3, 2 * preserved_score)


def enhance_skull_stripped_scan(subject, **scanner_changes):
    stripped_subject = replace(subject, image=subject.image * subject.brain_mask)
    simulation = ksurf.simulate(stripped_subject, msgspec.structs.replace(SCANNER, **scanner_changes))
    return enhance_and_score(simulation, simulation.image, device="cpu")


@pytest.fixture(scope="module")
def skull_stripped_results(subject_slab):
    return {
        "default": enhance_skull_stripped_scan(subject_slab),
        "no_contrast": enhance_skull_stripped_scan(subject_slab, gray_white_ratio=(1, 1)),
        "low_snr": enhance_skull_stripped_scan(subject_slab, snr=(5, 5)),
    }


def test_uncertainty_increases_as_scan_quality_falls(skull_stripped_results):
    uncertainties = {name: result.mean_uncertainty for name, result in skull_stripped_results.items()}
    assert uncertainties["default"] < uncertainties["no_contrast"] < uncertainties["low_snr"]


def test_coverage_holds_as_scan_quality_falls(skull_stripped_results):
    assert min(result.coverage for result in skull_stripped_results.values()) > 0.8


def measure_air_intensity(result):
    """Return the 99.9th percentile of the enhanced image more than 5 mm from the brain."""
    is_air = compute_distance_mm(result.simulation.brain.data > 0, 1) > 5
    return np.percentile(result.enhanced.data[is_air], 99.9)


@pytest.fixture(scope="module")
def low_snr_air_intensity(subject_slab):
    """Measured in float32 on every CPU, as bfloat16 rounding could move it across the target."""
    with mock.patch("ksurf.methods.cascade.method.has_fast_bfloat16", return_value=False):
        return measure_air_intensity(enhance_skull_stripped_scan(subject_slab, snr=(5, 5)))


@pytest.mark.parametrize("name", ["default", "no_contrast"])
def test_air_around_skull_stripped_brain_stays_dark(skull_stripped_results, name):
    assert measure_air_intensity(skull_stripped_results[name]) < MAX_AIR_INTENSITY


def test_air_stays_dark_at_low_snr(low_snr_air_intensity):
    assert low_snr_air_intensity < MAX_AIR_INTENSITY


def measure_interior_std(volume):
    return ndimage.gaussian_filter(volume.data, 2)[22:-22, 22:-22, 5:-5].std()


@pytest.mark.parametrize("signal", [0, 16], ids=["pure_noise", "uniform_phantom"])
def test_no_anatomy_is_hallucinated(signal):
    noise = np.random.default_rng(0).normal(size=(2, 64, 64, 8))
    phantom = np.pad(np.ones((48, 48, 8)), [(8, 8), (8, 8), (0, 0)])
    image = np.hypot(noise[0] + signal * phantom, noise[1])
    result = ksurf.enhance(ksurf.from_array(image, axes="x,y,z", voxel_size=(1.6, 1.6, 5)))
    interpolated = resample_volume(result.plain, result.enhanced.grid)
    assert measure_interior_std(result.enhanced) < 1.2 * measure_interior_std(interpolated)
