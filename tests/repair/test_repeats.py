"""Alignment and rejection of repeats."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.defects import add_drift
from ksurf.repair.arrays import transform_to_image, transform_to_kspace
from ksurf.repair.pipeline import repair_scan
from ksurf.scans.operations import apply_mask
from tests import writers
from tests.io.readers.raw.helpers import build_records, create_small_phantom, read_ismrmrd
from tests.phantoms import compute_relative_error
from tests.repair.helpers import (
    create_head,
    create_image,
    create_kspace,
    create_scan,
    get_repairs,
    get_warning_codes,
    reconstruct_image,
)

AXES = "x,y,z,repeat"


def create_repeats(repeat_count, axes=(0, 1)):
    return np.stack([create_kspace(1, axes, seed)[0] for seed in range(repeat_count)], axis=-1)


@pytest.mark.parametrize("repeat_count", [2, 5])
@pytest.mark.parametrize("domain", ["k-space", "image"])
def test_consistent_repeats_are_unchanged(repeat_count, domain):
    repeats = create_repeats(repeat_count, (0, 1) if domain == "k-space" else ())
    scan = create_scan(repeats if domain == "k-space" else np.abs(repeats), AXES)
    repaired = repair_scan(scan)
    assert repaired.data is scan.data
    assert not repaired.source.warnings


@pytest.mark.parametrize("max_shift", [0, 4])
@pytest.mark.parametrize("fourier", ["none", "xy", "xyz"])
def test_drifting_repeats_are_aligned(max_shift, fourier):
    repeats = create_repeats(3, (0, 1, 2) if fourier == "xyz" else (0, 1))
    drifted = add_drift(repeats, max_shift, np.random.default_rng(1))
    if fourier == "none":
        repeats, drifted = (
            np.moveaxis(transform_to_image(np.moveaxis(k, -1, 0), (0, 1)), 0, -1) for k in (repeats, drifted)
        )
    scan = create_scan(drifted, AXES, fourier)
    repaired = repair_scan(scan)
    assert list(get_repairs(repaired)) == ["repeats_aligned"]
    assert not repaired.source.warnings
    assert compute_relative_error(scan.data[0], repeats.mean(-1)) > 0.3
    assert compute_relative_error(repaired.data[0], repeats.mean(-1)) < 0.01


def test_repeats_with_different_masks_are_aligned_on_their_shared_lines():
    repeats = create_repeats(2)
    repeats[:, 0:26:2, :, 0] = repeats[:, 1:26:2, :, 1] = 0
    repaired = repair_scan(create_scan(repeats * (1, -1), AXES))
    assert get_repairs(repaired)["repeats_aligned"]["phase_degrees"] == pytest.approx(180, abs=1)
    assert compute_relative_error(repaired.data, create_scan(repeats, AXES).data) < 0.01


def test_smooth_phase_difference_is_corrected():
    images = create_repeats(2, ())
    expected = np.abs(images.mean(-1))
    images[..., 1] *= np.exp(2j * np.linspace(-1, 1, 57) ** 2)[:, None, None]
    kspace = transform_to_kspace(np.moveaxis(images, -1, 0), (0, 1))
    repaired = repair_scan(create_scan(kspace, "repeat,x,y,z"))
    is_head = create_head() > 50
    assert compute_relative_error(reconstruct_image(repaired)[is_head], expected[is_head]) < 0.01


def test_moved_magnitude_image_is_registered():
    head = create_head((57, 64, 16))
    moved = ndimage.shift(ndimage.rotate(head, 5, reshape=False), (2.5, -1.2, 0.6), mode="nearest")
    scan = create_scan(np.stack([create_image(0, head), create_image(1, moved)], axis=-1), AXES)
    repaired = repair_scan(scan)
    details = get_repairs(repaired)["repeats_aligned"]
    assert details["rotation_degrees"] == pytest.approx(5, abs=0.7)
    assert details["shift_mm"] == pytest.approx(np.linalg.norm([7.5, 3.6, 3.6]), abs=0.5)
    assert compute_relative_error(repaired.data[0], head) < 0.5 * compute_relative_error(scan.data[0], head)


@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("defect", ["motion", "noise only"])
def test_inconsistent_repeat_is_excluded(index, defect):
    repeats = create_repeats(4)
    expected = np.delete(repeats, index, -1).mean(-1)
    if defect == "motion":
        repeats[..., index] *= np.exp(2j * np.pi * np.random.default_rng(0).random(64))[:, None]
    else:
        repeats[..., index] -= repeats[..., 1]
    repaired = repair_scan(create_scan(repeats, AXES))
    assert get_repairs(repaired) == {"repeats_excluded": {"repeats": [index + 1]}}
    assert compute_relative_error(repaired.data[0], expected) < 1e-5


def test_two_inconsistent_repeats_give_a_warning():
    repeats = create_repeats(2)
    repeats[..., 1] *= np.exp(2j * np.pi * np.random.default_rng(0).random(64))[:, None]
    assert get_warning_codes(repair_scan(create_scan(repeats, AXES))) == ["repeats_disagree"]


def test_spike_in_one_repeat_is_replaced_by_the_other():
    repeats = create_repeats(2)
    repeats[5, 8, 2, 0] += np.abs(repeats).max()
    repaired = repair_scan(create_scan(repeats, AXES))
    assert get_repairs(repaired) == {"spikes_removed": {"sample_count": 1}}
    assert repaired.mask.all()
    assert repaired.data[0, 5, 8, 2] == pytest.approx(repeats[5, 8, 2, 1], abs=0.01)


def test_averages_of_a_raw_file_are_aligned(tmp_path):
    volume = create_small_phantom((32, 28, 4))
    records = np.concatenate([build_records(volume), build_records(volume, np.exp(2.5j), average=1)])
    scan = read_ismrmrd(records, writers.create_slice_xml_header(volume), tmp_path)
    assert compute_relative_error(reconstruct_image(scan), volume.data) > 0.5
    assert compute_relative_error(reconstruct_image(repair_scan(scan)), volume.data) < 1e-3


def test_scan_with_other_data_discards_its_repeats():
    scan = create_scan(create_repeats(2), AXES)
    assert replace(scan, thickness_mm=5).repeats is scan.repeats
    assert apply_mask(scan, np.arange(64)[:, None] % 2 == 0).repeats is None
