"""Evaluation, adaptation and training with T2w and FLAIR subjects and lesion masks."""

import json
import shutil

import numpy as np
import pytest

import ksurf
from ksurf import KsurfError, ScannerProfile, Volume
from ksurf.datasets.subjects import load_subject
from ksurf.training.identity import ALL_CONTRASTS_KEY, MEMBER_SCAN_COUNT_KEY, hash_subjects
from ksurf.training.run_directory import RECORD_NAME
from ksurf.workflows.adaptation import adapt as adaptation
from ksurf.workflows.adaptation.profile_estimation import _extract_slab, estimate_profile
from tests import writers
from tests.patients import VOXEL_MM, create_patient, write_patient
from tests.training import helpers
from tests.workflows.helpers import read_csv

PROFILE = ScannerProfile((4.0, 4.0), (8.0, 8.0), (12.0, 12.0), bias_probability=0, bright_scalp_probability=0)


def test_evaluate_scores_inside_lesion_mask(run_cli, tmp_path):
    (tmp_path / "erased").mkdir()
    for name, contrast in (("p1", "T2w"), ("p2", "FLAIR")):
        write_patient(tmp_path / "references", name, contrast)
        volume, mask, lesions = create_patient(contrast)
        peak = np.percentile(volume.data[mask.data > 0], 99.9)
        image = Volume((volume.data - 0.1 * peak * lesions.data).astype("f"), volume.affine)
        writers.write_nifti(image, tmp_path / "erased", f"{name}_result.nii.gz")
    (tmp_path / "references" / "p2_lesionmask.nii.gz").unlink()
    options = ["--outputs", tmp_path / "erased", "--no-fit-scale"]
    result = run_cli("evaluate", tmp_path / "references", "-o", tmp_path / "scores", *options)
    with_mask, without_mask = read_csv(tmp_path / "scores" / "subjects.csv")
    assert float(with_mask["psnr_lesion"]) == pytest.approx(20, abs=0.01)
    assert without_mask["psnr_lesion"] == ""
    assert "psnr_lesion" in result.out


def test_evaluate_simulates_flair_reference(tmp_path):
    path = write_patient(tmp_path, "p1", "FLAIR")
    (row,) = ksurf.evaluate(path, ["zero-filled"], simulation={"scanner": PROFILE}, quiet=True).subjects
    assert 12 < row["psnr_lesion"] < 40


def test_evaluate_rejects_t2w_head_without_brain_mask(tmp_path):
    path = write_patient(tmp_path, "p1", "T2w")
    (tmp_path / "p1_brainmask.nii.gz").unlink()
    with pytest.raises(KsurfError, match=r"p1_T2w\.nii\.gz: this T2w scan is not skull-stripped"):
        ksurf.evaluate(path, outputs=[tmp_path], quiet=True)


def test_profile_is_estimated_from_subjects_of_same_contrast(tmp_path):
    subjects = [load_subject(write_patient(tmp_path, "p1", contrast), VOXEL_MM) for contrast in ("FLAIR", "T2w")]
    scan = ksurf.simulate(_extract_slab(subjects[1]), PROFILE, seed=3).scan
    profile = estimate_profile([scan], subjects)
    assert profile.contrasts == ("T2w",)
    assert profile.snr[0] < 12 < profile.snr[1]
    with pytest.raises(KsurfError, match="T2w, which cannot be simulated from the FLAIR training subjects"):
        estimate_profile([scan], subjects[:1])


@pytest.fixture
def mixed_subjects(tmp_path_factory, tmp_path):
    """The T1w subjects of the cached run, each with a T2w scan too."""
    directory = shutil.copytree(helpers.get_subjects(tmp_path_factory.getbasetemp()), tmp_path / "subjects")
    for seed in range(5):
        writers.write_nifti(create_patient("T2w", seed)[0], directory, f"Doe{seed}_T2w.nii.gz")
    return directory


def remove_contrast_key(directory):
    """Rewrite the run's record as ksurf 0.3.0 wrote it."""
    record = json.loads((directory / RECORD_NAME).read_text())
    del record["identity"][ALL_CONTRASTS_KEY]
    (directory / RECORD_NAME).write_text(json.dumps(record))


@pytest.mark.parametrize("convert_run", [remove_contrast_key, helpers.remove_run_records])
def test_earlier_run_resumes_without_t2w_files(mixed_subjects, tmp_path_factory, tmp_path, convert_run):
    directory = shutil.copytree(helpers.get_finished_run(tmp_path_factory.getbasetemp()), tmp_path / "run")
    helpers.assert_rejected(directory, "training data", ksurf.train, mixed_subjects, directory)
    convert_run(directory)
    for _ in range(2):  # the second call reads the record that the first one writes
        ksurf.train(mixed_subjects, directory, quiet=True)
        assert json.loads((directory / RECORD_NAME).read_text())["identity"][MEMBER_SCAN_COUNT_KEY] == 1


def test_adapt_loads_each_contrast_unless_it_resumes_earlier_run(
    mixed_subjects, tmp_path_factory, tmp_path, monkeypatch
):
    loaded_paths = []
    monkeypatch.setattr(adaptation, "load_subjects", lambda paths, *_, **__: loaded_paths.extend(paths))
    monkeypatch.setattr(adaptation, "estimate_profile", lambda *_: PROFILE)
    scans = [helpers.create_scan(1)]
    ksurf.adapt(scans, mixed_subjects, tmp_path / "new", profile_only=True)
    assert [path.name[5:8] for path in loaded_paths] == ["T1w"] * 3 + ["T2w"] * 3
    t1w_subjects = helpers.get_subjects(tmp_path_factory.getbasetemp())
    profile_path = ksurf.adapt(scans, t1w_subjects, tmp_path / "earlier", profile_only=True)
    remove_contrast_key(tmp_path / "earlier")
    assert ksurf.adapt(scans, mixed_subjects, tmp_path / "earlier", profile_only=True) == profile_path


def test_subject_hash_covers_lesion_mask_and_contrast(tmp_path):
    path = write_patient(tmp_path, "p1", "T1w")
    hashes = [hash_subjects([[path]])]
    (tmp_path / "p1_lesionmask.nii.gz").unlink()
    hashes.append(hash_subjects([[path]]))
    hashes.append(hash_subjects([[path.rename(tmp_path / "p1_T2w.nii.gz")]]))
    assert len(set(hashes)) == 3
