"""Zipper lines from narrow-band interference."""

import numpy as np
import pytest

from benchmarks.defects import add_tone
from ksurf.repair.pipeline import repair_scan
from tests.phantoms import compute_relative_error
from tests.repair.helpers import (
    NOISE_STD,
    create_head,
    create_kspace,
    create_scan,
    get_repairs,
    get_warning_codes,
    reconstruct_image,
)


@pytest.mark.parametrize("amplitude", [2 * NOISE_STD, 100 * NOISE_STD])
@pytest.mark.parametrize("fourier", ["xy", "xyz"])
def test_tone_is_subtracted(amplitude, fourier):
    kspace = create_kspace(1, range(len(fourier)))[0]
    corrupted = add_tone(kspace, amplitude, 6.3, np.random.default_rng(0))
    repaired = repair_scan(create_scan(corrupted, fourier=fourier))
    assert get_repairs(repaired) == {"interference_removed": {"axis": 0, "indices": [34]}}
    assert compute_relative_error(corrupted, kspace) > 0.1
    assert compute_relative_error(repaired.data[0], kspace) < 0.02


def test_two_tones_along_y_are_subtracted_from_undersampled_coils():
    kspace = create_kspace(2)
    kspace[:, :, 1:20:2] = 0
    rng = np.random.default_rng(0)
    corrupted = np.stack([add_tone(add_tone(coil, 20, -10.5, rng), 10, 12, rng) for coil in kspace])
    repaired = repair_scan(create_scan(corrupted, "coil,y,x,z"))
    details = get_repairs(repaired)["interference_removed"]
    assert (details["axis"], len(details["indices"])) == (1, 2)
    assert compute_relative_error(repaired.data.swapaxes(1, 2), kspace) < 0.03


def test_one_voxel_lesion_on_the_line_is_kept():
    head = create_head().copy()
    head[34, 20] += 80
    corrupted = add_tone(create_kspace(head=head)[0], 10 * NOISE_STD, 6, np.random.default_rng(0))
    image = reconstruct_image(repair_scan(create_scan(corrupted)))
    assert (image - create_head())[34, 20].mean() == pytest.approx(80, abs=10)


def test_thin_bright_structure_is_not_interference():
    head = create_head().copy()
    head[34, 10:54] += np.random.default_rng(0).uniform(0, 150, (44, 6))
    repaired = repair_scan(create_scan(create_kspace(head=head)[0]))
    assert (repaired.source.repairs, repaired.source.warnings) == ((), ())


def test_modulated_tone_gives_a_warning_and_no_repair():
    kspace = create_kspace()[0]
    rng = np.random.default_rng(0)
    scan = create_scan(add_tone(kspace, rng.rayleigh(10 * NOISE_STD, kspace.shape[1:]), 6, rng))
    repaired = repair_scan(scan)
    assert get_warning_codes(repaired) == ["interference_not_removed"]
    assert repaired.data is scan.data


def test_line_in_a_magnitude_image_gives_a_warning():
    corrupted = add_tone(create_kspace()[0], 2 * NOISE_STD, 6, np.random.default_rng(0))
    repaired = repair_scan(create_scan(reconstruct_image(create_scan(corrupted))))
    assert get_warning_codes(repaired) == ["interference_not_removed"]
    assert "x index 34" in repaired.source.warnings[0].message
