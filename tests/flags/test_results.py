"""Flags in the results of `enhance`."""

import json
from dataclasses import replace

import numpy as np
import pytest

import ksurf
from benchmarks.flag_defects import mix_lines, move_head
from ksurf.metrics.indicators import compute_quality_indicators
from ksurf.operators.resampling import resample_volume
from ksurf.scans.scan import Source
from tests.flags.helpers import GRID, RADIUS, create_head, create_scan, create_tissue_map, find_codes
from tests.outputs.helpers import read_quality_table

SLAB = create_head()[..., 7:12]


def get_relative_uncertainty(result):
    uncertainty = resample_volume(result.uncertainty, result.plain.grid, linear=True)
    return uncertainty.data / result.metadata.output.intensity_scale


def get_warning_codes(result):
    return [record.code for record in result.metadata.diagnostics if record.severity == "warning"]


def test_uncertainty_is_high_only_where_the_image_is_clipped():
    images = SLAB.copy()
    images[:, 35:45, 40:50] = 3
    scan = create_scan(images)
    result = ksurf.enhance(replace(scan, data=scan.data.clip(max=2)), method="zero-filled")
    uncertainty = get_relative_uncertainty(result)
    assert uncertainty[36:44, 41:49].min() > 0.95
    assert np.median(uncertainty[50:60, 55:65]) < 0.3


@pytest.mark.parametrize(("as_kspace", "code"), [(False, "empty_slices"), (True, "slices_not_acquired")])
def test_uncertainty_is_high_only_in_an_empty_slice(as_kspace, code):
    is_kept = np.arange(SLAB.shape[-1]) != 2
    result = ksurf.enhance(create_scan(SLAB * is_kept, as_kspace=as_kspace, mask=is_kept), method="zero-filled")
    assert [name for name in get_warning_codes(result) if "slices" in name] == [code]
    uncertainty = get_relative_uncertainty(result)
    assert uncertainty[..., 2].min() > 0.85
    assert np.median(uncertainty[..., 0]) < 0.3


def test_flag_reaches_the_terminal_the_record_the_report_and_the_table(tmp_path, run_cli):
    image = create_scan(SLAB).compute_zero_filled()
    paths = [image.save(tmp_path / "sound.nii"), replace(image, data=image.data.clip(max=1)).save(tmp_path / "bad.nii")]
    output_directory = tmp_path / "out"
    command = run_cli("enhance", *paths, "-o", output_directory, "--method", "zero-filled", "--report")
    assert command.code == 0
    record = json.loads((output_directory / "bad.json").read_text())
    (message,) = [entry["message"] for entry in record["diagnostics"] if entry["code"] == "saturation"]
    assert message in record["warnings"]
    assert record["defect_measures"]["saturated_fraction"] > 0.1
    assert "saturated" in command.err
    assert "is saturated" in next(output_directory.glob("bad*.html")).read_text()
    rows = read_quality_table(output_directory)
    assert [(row["scan"], message in row["doubts"]) for row in rows] == [("bad", True), ("sound", False)]


def test_untrained_contrast_is_flagged_unless_it_is_overridden():
    scan = replace(create_scan(SLAB[:, 30:54, 40:64, :1]), source=Source(other_contrast="DWI"))
    model = ksurf.load_model()
    assert "untrained_contrast" in get_warning_codes(ksurf.enhance(scan, model=model))
    assert "untrained_contrast" not in get_warning_codes(ksurf.enhance(scan, model=model, contrast="T2w"))


def test_quality_indicators_are_restricted_to_the_brain():
    image = create_scan().compute_zero_filled()
    is_brain = RADIUS < 0.5
    enhanced = replace(image, data=np.where(is_brain, image.data, 2 - image.data))
    uncertainty = replace(image, data=np.where(is_brain, 0.1, 0.4))
    in_brain = compute_quality_indicators(enhanced, uncertainty, image, 1.0, create_tissue_map(is_brain))
    assert (in_brain.uncertainty, in_brain.agreement) == pytest.approx((0.1, 1))
    without_brain = compute_quality_indicators(
        enhanced, uncertainty, image, 1.0, create_tissue_map(np.zeros(GRID.shape))
    )
    assert without_brain == compute_quality_indicators(enhanced, uncertainty, image, 1.0)
    assert without_brain.uncertainty == pytest.approx(0.4)


@pytest.mark.external
@pytest.mark.parametrize("contrast", ["T1", "T2", "FLAIR"])
def test_swoop_scan_is_flagged_only_with_motion(data, contrast):
    scan = ksurf.read(data / "lowfield" / "swoop64mT" / f"lowgan_MS017_{contrast}.nii.gz")
    images = scan.data / np.median(scan.data[:, 30:-30, 30:-30, 18:28])
    assert find_codes(replace(scan, data=images)) == []
    moved = move_head(images, scan.grid.voxel_mm, 5, (0, 0))
    mixed = mix_lines(images, moved, 1, "sequential", np.random.default_rng(0))
    assert find_codes(replace(scan, data=np.abs(mixed))) == ["motion"]
