"""Saturation and empty slices."""

from dataclasses import replace

import numpy as np
import pytest

from tests.flags.helpers import GRID, create_head, create_scan, find_codes


def test_clipped_image_is_flagged():
    scan = create_scan()
    assert find_codes(replace(scan, data=scan.data.clip(max=1.2))) == ["saturation"]


def test_coarse_quantization_is_not_saturation():
    scan = create_scan()
    assert find_codes(replace(scan, data=np.rint(20 * scan.data) / 20)) == []


def test_clipped_kspace_is_flagged():
    scan = create_scan(as_kspace=True)
    limit = 0.08 * np.abs(scan.data).max()
    clipped = scan.data.real.clip(-limit, limit) + 1j * scan.data.imag.clip(-limit, limit)
    assert find_codes(replace(scan, data=clipped)) == ["saturation"]


@pytest.mark.parametrize("has_noise", [False, True])
def test_empty_slices_are_one_flag(has_noise):
    is_kept = ~np.isin(np.arange(GRID.shape[2]), [5, 6, 11])
    scan = create_scan(create_head() * is_kept)
    assert find_codes(scan if has_noise else replace(scan, data=scan.data * is_kept)) == ["empty_slices"]


def test_zero_slice_at_the_end_of_a_slab_is_flagged():
    scan = create_scan(create_head()[..., 7:11])
    assert find_codes(scan) == []
    assert find_codes(replace(scan, data=scan.data * np.float32([1, 1, 1, 0]))) == ["empty_slices"]


def test_zero_padding_around_the_head_is_not_flagged():
    scan = create_scan(np.pad(create_head(), [(0, 0)] * 3 + [(3, 3)]))
    scan.data[..., :3] = scan.data[..., -3:] = 0
    assert find_codes(scan) == []
