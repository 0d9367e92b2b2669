from copy import replace

import numpy as np
import pytest

import ksurf
from ksurf import KsurfError, ScannerProfile
from ksurf.metrics.image_quality import compute_psnr
from ksurf.operators.masks import create_sampling_mask
from ksurf.scans.operations import undersample_scan
from tests.patients import add_reference_noise
from tests.planning.helpers import VOXEL_MM, create_central_mask, create_full_kspace

PROFILE = ScannerProfile(
    (1.5, 1.5), (5, 5), (50, 50), gray_white_ratio=(0.85, 0.85), bias_probability=0, bright_scalp_probability=0
)
FULL_KSPACE = create_full_kspace()
PILOT_KSPACE = FULL_KSPACE * create_central_mask(44, 1)[:, None, None]
NEW_LINES = [30, 5]
EXPECTED_KSPACE = FULL_KSPACE * np.isin(np.arange(44), [5, 21, 22, 23, 30])[:, None, None]


def create_planner(kspace, axes="coil,x,y,z", **options):
    return ksurf.Planner(ksurf.from_array(kspace, axes=axes, fourier="xy", voxel_size=VOXEL_MM), **options)


def create_3d_pilot(mask):
    kspace = create_full_kspace(1, (1, 2, 3))[0]
    return ksurf.from_array(kspace * mask, axes="x,y,z", fourier="xyz", voxel_size=VOXEL_MM)


def split_complex(array):
    """Move the real and imaginary parts to axis 1."""
    return np.stack([array.real, array.imag], 1)


def acquire_lines(lines):
    return FULL_KSPACE[:, lines]


def test_plan_keeps_partial_echo_of_pilot():
    partial_echo = create_central_mask(44, 2)[:, None, None] & (np.arange(40) >= 10)[:, None]
    plan = ksurf.Planner(create_3d_pilot(partial_echo)).plan(0.5)
    assert plan.mask.shape == (44, 40, 4)
    assert plan.mask.sum() == 22 * 30 * 4
    assert not plan.mask[:, :10].any()


def test_plan_counts_samples_of_radial_pilot():
    spokes = create_sampling_mask((44, 40), "radial", 0.15, np.random.default_rng(0))[..., None]
    plan = ksurf.Planner(create_3d_pilot(spokes), phase_axis="x").plan(0.4)
    assert plan.mask.mean() == pytest.approx(0.4, abs=0.03)
    assert (plan.mask >= spokes).all()


def test_plan_repr_is_one_short_line():
    plan = create_planner(PILOT_KSPACE).plan(0.25)
    assert repr(plan) == "<Plan: acquire 8 of 44 lines along x, 3 already acquired>"


def test_planner_rejects_image(noisy_volume):
    with pytest.raises(KsurfError, match="no phase-encode lines"):
        ksurf.Planner(ksurf.from_array(noisy_volume.data, affine=noisy_volume.affine))


def test_add_accepts_axis_order_of_pilot():
    planner = create_planner(PILOT_KSPACE.transpose(3, 2, 0, 1), "z,y,coil,x")
    planner.add(NEW_LINES, acquire_lines(NEW_LINES).transpose(3, 2, 0, 1))
    np.testing.assert_array_equal(planner.scan.data, EXPECTED_KSPACE)


def test_add_rejects_other_axis_order():
    planner = create_planner(PILOT_KSPACE.transpose(3, 2, 0, 1), "z,y,coil,x")
    with pytest.raises(KsurfError, match="along z, y, coil, x"):
        planner.add(NEW_LINES, acquire_lines(NEW_LINES))


@pytest.mark.parametrize("convert_samples", [split_complex, np.asarray], ids=["complex axis", "complex dtype"])
def test_add_accepts_samples_for_pilot_with_complex_axis(convert_samples):
    planner = create_planner(split_complex(PILOT_KSPACE), "coil,complex,x,y,z")
    planner.add(NEW_LINES, convert_samples(acquire_lines(NEW_LINES)))
    np.testing.assert_array_equal(planner.scan.data, EXPECTED_KSPACE)


class PlateauPlanner(ksurf.Planner):
    """A planner whose predicted error falls linearly until half of the lines are acquired, and is then constant."""

    @property
    def predicted_error(self):
        return max(0.5, 1 - self.rate)

    def propose(self, count):
        return np.flatnonzero(~self.acquired)[:count].tolist()


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [
        ({"step": 1}, 27),  # 22 lines, and then a window of 4.4 lines without improvement
        ({"step": 10}, 33),
        ({"step": 10, "max_rate": 0.25}, 11),
        ({"step": 10, "min_improvement": None}, 44),
    ],
)
def test_run_with_unreachable_threshold_stops_at_plateau_or_limit(options, expected_count):
    planner = PlateauPlanner(ksurf.from_array(PILOT_KSPACE, axes="coil,x,y,z", fourier="xy", voxel_size=VOXEL_MM))
    planner.run(acquire_lines, 0, **options)
    assert planner.acquired.sum() == expected_count


def test_run_with_shipped_model_plateaus_before_full_sampling(colin_subject):
    profile = replace(PROFILE, snr=(20, 20))
    full_scan = ksurf.simulate(colin_subject.crop_around_brain((144, 96, 10), 15), profile).scan
    planner = ksurf.Planner(undersample_scan(full_scan, "central", 0.1))
    pilot_error = planner.predicted_error
    planner.run(lambda lines: full_scan.data[:, lines], 0, step=11)
    assert planner.predicted_error < 0.8 * pilot_error
    assert planner.rate < 0.9


@pytest.mark.slow
class TestClosedLoop:
    @pytest.fixture(scope="class")
    @classmethod
    def simulation(cls, colin_subject):
        subject = add_reference_noise(colin_subject.crop_around_brain((160, 192, 30), 15))
        return ksurf.simulate(subject, PROFILE, coils=4)

    @pytest.fixture(scope="class")
    @classmethod
    def completed_run(cls, simulation):
        """The planner after its run, the threshold, and the enhanced scan."""
        planner = ksurf.Planner(undersample_scan(simulation.scan, "central", 0.1))
        threshold = 0.8 * planner.predicted_error
        scan = planner.run(lambda lines: simulation.scan.data[:, lines], threshold, step=6)
        return planner, threshold, ksurf.enhance(scan, like=simulation.truth.grid)

    def test_run_stops_at_threshold(self, completed_run):
        planner, threshold, _ = completed_run
        assert planner.predicted_error < threshold
        assert 0.1 < planner.rate < 0.5

    def test_planned_lines_outperform_random_lines(self, simulation, completed_run):
        planner, _, planned_result = completed_run
        random_scan = undersample_scan(simulation.scan, "cartesian", planner.rate)
        random_result = ksurf.enhance(random_scan, like=simulation.truth.grid)
        reference = simulation.truth.data
        brain_mask = simulation.brain.data > 0
        planned_psnr = compute_psnr(planned_result.enhanced.data, reference, brain_mask)
        assert planned_psnr > compute_psnr(random_result.enhanced.data, reference, brain_mask)

    def test_predicted_error_matches_actual_error(self, simulation, completed_run):
        planner, _, result = completed_run
        errors = (result.enhanced.data - simulation.truth.data)[simulation.brain.data > 0]
        actual_error = np.sqrt(np.mean(errors**2)) / result.provenance["output"]["brain_level"]
        assert abs(20 * np.log10(planner.predicted_error / actual_error)) < 2.5
