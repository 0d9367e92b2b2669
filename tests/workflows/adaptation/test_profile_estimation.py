import math
from copy import replace

import numpy as np
import pytest

import ksurf
from ksurf import ScannerProfile
from ksurf.workflows.adaptation.profile_estimation import Observation, estimate_profile
from ksurf.workflows.adaptation.scan_statistics import ScanStatistics

PROFILE = ScannerProfile((1.4, 1.4), (6, 6), (12, 12), thickness_over_spacing=(0.75, 0.75), gray_white_ratio=(0.8, 0.8))


@pytest.fixture(scope="module")
def slab(colin_subject):
    return colin_subject.crop_around_brain((170, 200, 36), 15)


@pytest.mark.parametrize(("zero_fill", "is_kspace"), [(1, False), (1.8, False), (1.5, True)])
def test_estimate_profile_recovers_scanner_parameters(colin_subject, slab, zero_fill, is_kspace):
    profile = replace(PROFILE, zero_fill_probability=1, zero_fill=(zero_fill, zero_fill))
    simulation = ksurf.simulate(slab, profile, seed=5)
    other_slab = colin_subject.crop_around_brain((170, 200, 60), -15)
    estimate = estimate_profile([simulation.scan if is_kspace else simulation.image], [other_slab])
    estimated_zero_fill = np.mean(estimate.zero_fill) if estimate.zero_fill_probability else 1
    snr = math.sqrt(math.prod(estimate.snr))
    if is_kspace:
        assert snr == pytest.approx(12, rel=0.15)
        assert estimated_zero_fill == pytest.approx(zero_fill, rel=0.1)
        assert estimate.pixel_mm == pytest.approx((1.4, 1.4), abs=0.02)
    else:  # a zero-filled image is enhanced at its acquired resolution
        assert snr == pytest.approx(12 * zero_fill, rel=0.15)
        assert estimated_zero_fill == 1
        assert estimate.pixel_mm == pytest.approx((1.4 * zero_fill,) * 2, rel=0.1 if zero_fill > 1 else 0.01)
    assert estimate.thickness_over_spacing == (0.75, 0.75)
    assert estimate.contrasts == ("T1w",)
    assert estimate.sampling.kspace_probability == is_kspace


@pytest.mark.parametrize(("pixel_mm", "expected"), [(2.75, True), (3.2, False)])
def test_protocol_tolerates_the_error_of_an_estimated_resolution(noisy_volume, pixel_mm, expected):
    first, second = (
        Observation.from_scan(ksurf.from_array(noisy_volume.data, axes="x,y,z", voxel_size=(size, size, 6)), "T1w")
        for size in (2.6, pixel_mm)
    )
    assert second.has_protocol_of(first) == expected


@pytest.mark.parametrize("pattern", ["cartesian", "equispaced", "central", "radial"])
def test_summarize_sampling_detects_pattern(slab, pattern):
    scan = ksurf.simulate(slab, PROFILE, pattern=pattern, rate=0.4).scan
    summary = ScanStatistics.from_scan(scan).summarize_sampling()
    assert pattern in summary.patterns
    assert summary.sampling_fraction == pytest.approx(0.4, abs=0.02)


def test_estimate_profile_detects_partial_fourier_t2w(slab):
    profile = replace(PROFILE, partial_fourier_probability=1, partial_fourier=(0.7, 0.7))
    estimate = estimate_profile([ksurf.simulate(slab, profile, contrast="T2w").scan], [slab])
    assert estimate.partial_fourier == pytest.approx((0.7, 0.7), abs=0.02)
    assert estimate.contrasts == ("T2w",)
