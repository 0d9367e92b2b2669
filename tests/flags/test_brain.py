"""A brain that is cut off or absent, with synthetic tissue maps."""

from dataclasses import replace

import numpy as np
import pytest

from tests.flags.helpers import (
    NOISE_STD,
    RADIUS,
    create_head,
    create_scan,
    create_tissue_map,
    find_codes,
    find_warnings,
)

BRAIN_MASK = RADIUS < 1


def crop_scan(window):
    return create_scan(create_head()[0][window][None]), create_tissue_map(BRAIN_MASK[window])


@pytest.mark.parametrize(
    "window",
    [np.s_[:], np.s_[15:76, 15:91, 2:16], np.s_[:, :, 7:11], np.s_[:, :, 11:], np.s_[:, :, 4:14]],
    ids=["whole head", "tight crop", "thin slab", "slab over the vertex", "centered slab"],
)
def test_whole_brain_or_slab_is_not_cut_off(window):
    scan, tissues = crop_scan(window)
    assert find_codes(scan, tissues=tissues) == []


@pytest.mark.parametrize(
    ("window", "side"),
    [(np.s_[:, :, :12], "superior"), (np.s_[30:], "left"), (np.s_[:, :70, 7:11], "anterior")],
)
def test_cut_off_side_is_named(window, side):
    scan, tissues = crop_scan(window)
    (warning,) = find_warnings(scan, tissues=tissues)
    assert warning.code == "brain_cut_off"
    assert f"({side})" in warning.message
    assert side not in find_warnings(replace(scan, oriented=False), tissues=tissues)[0].message


def test_brain_cut_off_by_zero_padding_is_flagged():
    is_kept = np.arange(BRAIN_MASK.shape[2]) < 12
    scan = create_scan()
    tissues = create_tissue_map(BRAIN_MASK & is_kept)
    assert find_codes(replace(scan, data=scan.data * is_kept), tissues=tissues) == ["brain_cut_off"]


@pytest.mark.parametrize(("brain_mask", "gray_fraction"), [(RADIUS < 0, 0.5), (RADIUS < 2, 0.03)])
def test_object_without_gray_matter_is_not_a_brain(brain_mask, gray_fraction):
    assert find_codes(create_scan(), tissues=create_tissue_map(brain_mask, gray_fraction)) == ["no_brain"]


def test_uniform_object_is_not_a_brain_despite_predicted_gray_matter():
    options = {"tissues": create_tissue_map(BRAIN_MASK, 0.2), "noise_std": NOISE_STD}
    assert find_codes(create_scan(BRAIN_MASK[None].astype(float)), **options) == ["no_brain"]
    assert find_codes(create_scan(), **options) == []


def test_brain_flags_need_a_tissue_map():
    assert find_codes(crop_scan(np.s_[:, :, :12])[0]) == []
