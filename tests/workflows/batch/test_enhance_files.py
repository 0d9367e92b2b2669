"""Batches of files, through `ksurf.enhance_files` and `ksurf enhance`."""

import json
from pathlib import Path
from unittest import mock

import nibabel as nib
import pytest

import ksurf
from ksurf.enhancement import enhance as enhance_module
from ksurf.methods import model_io
from tests.outputs.helpers import (
    DEFAULT_FILES,
    create_volume,
    list_names,
    read_files,
    read_quality_table,
    write_dicom,
    write_nifti,
)
from tests.workflows.batch.helpers import SCANS, create_dataset

pytestmark = pytest.mark.usefixtures("working_directory")


def test_batch_result_lists_each_scan_with_its_status():
    inputs = [write_nifti("a.nii"), "missing.nii"]
    batch = ksurf.enhance_files(inputs, "out", method="zero-filled")
    done, failed = batch.results
    assert batch.counts == {"done": 1, "failed": 1}
    assert batch.table_path == Path("out/ksurf_quality.tsv")
    assert repr(batch) == "<BatchResult: 1 done, 1 failed>"
    assert done.get_path("enhanced").is_file()
    assert done.record.quality.agreement > 0.9
    assert "no such file" in failed.cause


def test_single_input_has_no_quality_table():
    batch = ksurf.enhance_files(str(write_nifti("scan.nii")), "out", method="zero-filled")
    assert batch.table_path is None
    assert list_names("out") == DEFAULT_FILES


def test_on_result_counts_ignored_inputs_too():
    ksurf.enhance_files(write_nifti("a.nii"), ".", method="zero-filled")
    calls = []
    ksurf.enhance_files(
        ["a.nii", "a_enhanced.nii.gz", write_nifti("b.nii", 1)],
        ".",
        method="zero-filled",
        on_result=lambda result, done_count, total_count: calls.append((result.status, done_count, total_count)),
    )
    assert calls == [("ignored", 1, 3), ("skipped", 2, 3), ("done", 3, 3)]


def test_function_and_command_write_the_same_record(run_enhance):
    like = write_nifti("grid.nii")
    run_enhance(write_nifti("scan.nii"), "-o", "cli", "--thickness", 4, "--unknown-orientation", "--like", like)
    ksurf.enhance_files("scan.nii", "api", method="zero-filled", thickness=4, unknown_orientation=True, like=like)
    assert json.loads(Path("api/scan.json").read_text()) == json.loads(Path("cli/scan.json").read_text())


def test_batch_loads_model_once(monkeypatch):
    load_model = mock.Mock(wraps=model_io.load_model)
    monkeypatch.setattr(model_io, "load_model", load_model)
    batch = ksurf.enhance_files([write_nifti("a.nii"), write_nifti("b.nii", 1)], "out", method="zero-filled")
    assert batch.counts == {"done": 2}
    assert load_model.call_count == 1


def test_batch_continues_after_exception(run_enhance, monkeypatch):
    paths = [write_nifti(name, seed) for seed, name in enumerate(("a.nii", "=b.nii", "c.nii"))]
    enhance = enhance_module.enhance_scan

    def enhance_or_raise(scan, options, **keywords):
        if scan.source.stem == "=b":
            raise ZeroDivisionError
        return enhance(scan, options, **keywords)

    monkeypatch.setattr(enhance_module, "enhance_scan", enhance_or_raise)
    assert run_enhance(*paths, "-o", "out").code == 1
    rows = read_quality_table("out")
    assert [row["status"] for row in rows] == ["failed", "done", "done"]
    assert rows[0]["scan"] == "'=b"
    assert "unexpected ZeroDivisionError" in rows[0]["cause"]


def test_missing_input_does_not_affect_inputs_with_equal_stems(run_enhance):
    command = run_enhance(write_nifti("a/scan.nii.gz"), "gone.nii", write_nifti("b/Scan.nii"), "-o", "out")
    assert command.code == 1
    assert "gone.nii" in command.err
    assert list_names("out", "*.json") == ["a_scan.json", "b_Scan.json"]


def test_output_named_like_an_image_is_rejected(run_enhance):
    command = run_enhance(write_nifti("scan.nii"), "-o", "result.nii.gz")
    assert command.code == 1
    assert "--output result." in command.err
    assert list_names(".") == ["scan.nii"]


@pytest.mark.parametrize("has_description", [True, False])
def test_bids_root_is_rejected_with_a_hint(run_enhance, has_description):
    dataset = create_dataset(Path("study"), SCANS[2:3])
    if not has_description:
        (dataset / "dataset_description.json").unlink()
    command = run_enhance(dataset, "-o", "out")
    assert command.code == 1
    assert "ksurf bids study" in command.err
    assert not Path("out").exists()


def test_dicom_directory_with_subject_directories_is_no_bids_root(run_enhance):
    write_dicom("sourcedata/sub-01/anat")
    assert run_enhance("sourcedata", "-o", "out").code == 0


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([], {}, "`inputs` is empty"),
        ("scan.nii", {"threads": 0}, "`threads` must be 1 or more, got 0"),
        ("scan.nii", {"method": "magic"}, "no method 'magic'"),
    ],
)
def test_invalid_argument_raises(inputs, options, message):
    with pytest.raises(ksurf.KsurfError, match=message):
        ksurf.enhance_files(inputs, "out", **options)


def test_wildcard_skips_earlier_results(run_enhance):
    write_nifti("a.nii.gz")
    write_nifti("b.nii.gz", 1)
    run_enhance(*list_names("."), "-o", ".", "--dicom", "--report")
    expected = list_names(".")
    assert run_enhance(*expected, "-o", ".").code == 0
    assert list_names(".") == expected


def test_lone_result_as_input_needs_force(run_enhance):
    run_enhance(write_nifti("scan.nii"), "-o", "out")
    assert "--force" in run_enhance("out/scan_plain.nii.gz", "-o", "again").err
    assert run_enhance("out/scan_plain.nii.gz", "-o", "again", "--force").code == 0


def test_output_inside_a_dicom_directory_is_not_read_back(run_enhance):
    write_dicom("series")
    run_enhance("series", "-o", "series/out", "--dicom")
    assert "up to date" in run_enhance("series", "-o", "series/out", "--dicom").err


def test_table_keeps_the_rows_of_other_runs(run_enhance):
    Path("broken.nii").write_text("broken")
    run_enhance(write_nifti("=a.nii"), "broken.nii", "missing.nii", "-o", "out")
    run_enhance(write_nifti("missing.nii", 1), "-o", "out")
    statuses = {row["scan"]: row["status"] for row in read_quality_table("out")}
    assert statuses == {"'=a": "done", "broken": "failed", "missing": "done"}


def test_foreign_table_stops_the_run_before_any_work(run_enhance):
    Path("out").mkdir()
    Path("out/ksurf_quality.tsv").write_text("scan\tmy rating\n")
    assert run_enhance(write_nifti("a.nii"), write_nifti("b.nii", 1), "-o", "out").code == 1
    assert read_files("out") == {"ksurf_quality.tsv": b"scan\tmy rating\n"}


def test_both_files_of_a_nifti_pair_are_one_input(run_enhance):
    volume = create_volume()
    nib.save(nib.Nifti1Pair(volume.data, volume.affine), "scan.img")
    assert run_enhance("scan.hdr", "scan.img", "-o", "out").code == 0
    assert list_names("out") == DEFAULT_FILES
