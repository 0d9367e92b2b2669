"""Motion and aliasing."""

import numpy as np
import pytest

import ksurf
from benchmarks.flag_defects import LINE_ORDERS, mix_lines, move_head, wrap_around
from ksurf.operators.masks import create_sampling_mask
from tests.flags.helpers import GRID, VOXEL_MM, create_head, create_scan, find_codes, find_warnings

EVERY_SECOND_LINE = (np.arange(GRID.shape[1]) % 2 == GRID.shape[1] // 2 % 2)[:, None]


@pytest.mark.parametrize("as_kspace", [False, True])
def test_sound_scan_has_no_flag(as_kspace):
    assert find_codes(create_scan(as_kspace=as_kspace)) == []


@pytest.mark.parametrize("pattern", ["cartesian", "radial", "random", "equispaced", "central", "staggered"])
def test_undersampling_is_not_motion(pattern):
    mask = create_sampling_mask(GRID.shape[:2], pattern, 0.3, np.random.default_rng(0))
    assert find_codes(create_scan(as_kspace=True, mask=mask[..., None])) == []


@pytest.mark.parametrize("as_kspace", [False, True])
@pytest.mark.parametrize("order", LINE_ORDERS)
@pytest.mark.parametrize(("degrees", "shift_mm"), [(6, (2, 0)), (0, (6, 0))])
def test_motion_is_flagged(as_kspace, order, degrees, shift_mm):
    moved = move_head(create_head(), VOXEL_MM, degrees, shift_mm)
    images = mix_lines(create_head(), moved, 1, order, np.random.default_rng(0))
    assert find_codes(create_scan(images, as_kspace=as_kspace)) == ["motion"]


def test_nod_is_flagged_in_kspace():
    moved = move_head(create_head(), VOXEL_MM, 6, (0, 0), axes=(1, 2))
    images = mix_lines(create_head(), moved, 0, "sequential", np.random.default_rng(0))
    (warning,) = find_warnings(create_scan(images, as_kspace=True))
    assert warning.code == "motion"
    assert "different slices" in warning.message


def test_dim_tissue_on_one_side_is_not_a_ghost():
    images = create_head().copy()
    images[:, 20:70, -10:] += 0.25
    assert find_codes(create_scan(images)) == []


def test_replicas_in_an_image_are_one_flag():
    zero_filled = create_scan(as_kspace=True, mask=EVERY_SECOND_LINE).compute_zero_filled()
    (warning,) = find_warnings(ksurf.Scan(zero_filled.data[None], GRID))
    assert warning.code == "residual_aliasing"
    assert "replicas" in warning.message


def test_undersampled_kspace_is_flagged_only_if_replicas_remain():
    scan = create_scan(as_kspace=True, mask=EVERY_SECOND_LINE)
    assert find_codes(scan, data_consistent_image=scan.compute_zero_filled()) == ["residual_aliasing"]
    assert find_codes(scan, data_consistent_image=create_scan().compute_zero_filled()) == []


def test_wrap_around_is_flagged():
    (warning,) = find_warnings(create_scan(wrap_around(create_head(), 1, 20, 66)))
    assert warning.code == "residual_aliasing"
    assert "wraps around" in warning.message


@pytest.mark.parametrize("as_kspace", [False, True])
@pytest.mark.parametrize("shape", [(8, 8, 1), (40, 9, 2)])
def test_tiny_scan_without_a_head_has_no_flag(shape, as_kspace):
    assert find_codes(create_scan(np.zeros((1, *shape)), as_kspace=as_kspace)) == []
