import csv
import json

import numpy as np
import pytest

import ksurf
from tests.fusion.helpers import create_motion, create_scan
from tests.writers.dicom import create_dicom_slices, save_slices, set_attributes

METHOD = ("--method", "zero-filled")
SESSION = "sub-01/ses-a/anat/sub-01_ses-a"


def save_scan(volume, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    volume.to_nibabel().to_filename(path)
    return path


def read_table(path):
    with path.open() as file:
        return {row["scan"]: row for row in csv.DictReader(file, delimiter="\t")}


@pytest.fixture(scope="module")
def scans():
    return [create_scan("axial"), create_scan("coronal", create_motion((3, 0, 2), (1, 2, 0))), create_scan("sagittal")]


def test_result_is_named_after_first_scan_and_cached_by_all(run_cli, scans, tmp_path):
    paths = [save_scan(scan, tmp_path / name / "é.nii.gz") for scan, name in zip(scans[:2], "ab", strict=True)]
    command = ("enhance", *paths, "--fuse", "-o", tmp_path / "out", *METHOD)
    assert run_cli(*command).out.split() == [str(tmp_path / "out" / "é_enhanced.nii.gz")]
    assert "up to date" in run_cli(*command).err
    save_scan(scans[2], paths[1])
    assert "up to date" not in run_cli(*command).err
    record = json.loads((tmp_path / "out" / "é.json").read_text())
    assert record["fusion"][1]["input"]["voxel_mm"] == [4, 1.6, 1.6]


@pytest.mark.parametrize("repeat_count", [1, 2])
def test_one_distinct_input_is_an_error(run_cli, scans, tmp_path, repeat_count):
    paths = [save_scan(scans[0], tmp_path / "a.nii.gz")] * repeat_count
    result = run_cli("enhance", *paths, "--fuse", "-o", tmp_path / "out")
    assert result.code == 1
    assert "leave out --fuse" in result.err


@pytest.mark.parametrize(
    ("attributes", "is_accepted"),
    [
        ({"PatientID": "other-id"}, False),
        ({"PatientName": "Other^Name"}, False),
        ({"PatientName": "DOE^JANE^^", "PatientID": ""}, True),
    ],
)
def test_dicom_of_another_patient_is_an_error(run_cli, scans, tmp_path, attributes, is_accepted):
    for name, scan, changes in (("a", scans[0], {}), ("b", create_scan("axial", gain=2), attributes)):
        slices = create_dicom_slices(ksurf.Volume(np.rint(500 * scan.data), scan.affine))
        set_attributes(slices, **{"PatientID": "id-1", "PatientName": "Doe^Jane"} | changes)
        save_slices(slices, tmp_path / name)
    result = run_cli("enhance", tmp_path / "a", tmp_path / "b", "--fuse", "-o", tmp_path / "out", *METHOD)
    assert (result.code == 0) == is_accepted == any(tmp_path.glob("out/*_enhanced.nii.gz"))
    assert ("different patients" in result.err) != is_accepted
    assert "Other^Name" not in result.err
    assert "other-id" not in result.err


def test_bids_fuses_each_contrast_of_a_session(scans, tmp_path):
    dataset, output = tmp_path / "study", tmp_path / "derivatives"
    names = [f"{SESSION}_acq-axi_run-1_T2w.nii.gz", f"{SESSION}_acq-cor_run-1_T2w.nii.gz", f"{SESSION}_T1w.nii.gz"]
    for scan, name in zip(scans, names, strict=True):
        save_scan(scan, dataset / name)
    assert ksurf.bids(dataset, output, fuse=True, method="zero-filled").counts == {"done": 2}
    sidecar = json.loads((output / f"{SESSION}_run-1_desc-fusedEnhanced_T2w.json").read_text())
    assert sidecar["Sources"] == [f"bids:raw:{name}" for name in names[:2]]
    assert (output / f"{SESSION}_desc-enhanced_T1w.nii.gz").exists()
    assert ksurf.bids(dataset, output, "group").counts == {"done": 2}

    label = f"{SESSION}_run-1_desc-fused_T2w"
    save_scan(scans[2], dataset / names[1])
    ksurf.bids(dataset, output, "group")
    assert read_table(output / "ksurf_quality.tsv")[label]["status"] == "out of date"


def test_bids_keeps_reconstructions_and_echoes_apart(scans, tmp_path):
    for scan, entity in zip(scans, ("rec-a", "rec-b", "rec-a_echo-2"), strict=True):
        save_scan(scan, tmp_path / "study" / f"{SESSION}_{entity}_T1w.nii.gz")
    batch = ksurf.bids(tmp_path / "study", tmp_path / "out", fuse=True, method="zero-filled")
    assert [result.record.fusion for result in batch.results] == [[]] * 3


def test_bids_session_with_too_many_scans_fails_alone(scans, tmp_path):
    for run in range(7):
        save_scan(scans[0], tmp_path / "study" / f"{SESSION}_run-{run}_T1w.nii.gz")
    save_scan(scans[0], tmp_path / "study" / f"{SESSION}_T2w.nii.gz")
    batch = ksurf.bids(tmp_path / "study", tmp_path / "out", fuse=True, method="zero-filled")
    assert batch.counts == {"done": 1, "failed": 1}
    assert "at most 6" in read_table(batch.table_path)[f"{SESSION}_desc-fused_T1w"]["cause"]
