"""`--select all`: which series of a study are enhanced, and why the others are skipped."""

import shutil

import pydicom
import pytest

from ksurf.core.geometry import AxisTransform
from tests.fusion.helpers import create_scan
from tests.studies import create_series, create_study
from tests.writers import create_dicom_slices, save_slices, set_attributes

OPTIONS = ("--select", "all", "--method", "zero-filled")


def list_results(directory):
    return sorted(path.name.removesuffix("_enhanced.nii.gz") for path in directory.glob("*_enhanced.nii.gz"))


@pytest.mark.parametrize("is_archive", [False, True])
def test_every_contrast_is_enhanced_and_the_localizer_is_listed(run_cli, tmp_path, is_archive):
    study = save_slices(create_study(), tmp_path / "study")
    source = shutil.make_archive(study, "zip", study) if is_archive else study
    result = run_cli("enhance", source, "-o", tmp_path / "out", *OPTIONS)
    assert result.code == 0
    assert list_results(tmp_path / "out") == ["study_series-2", "study_series-3", "study_series-4"]
    assert "series-1: skipped, because the series is a localizer" in result.err


@pytest.mark.parametrize(
    ("attributes", "expected_cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "P"]}, "phase"),
        ({"BodyPartExamined": "KNEE"}, "knee"),
        ({"SeriesDescription": "DWI b900"}, "not trained"),
        ({"SeriesDescription": "3-plane Scout"}, "localizer"),
        ({"Modality": "CT"}, "ct"),
    ],
)
def test_unsuitable_series_is_skipped_with_its_cause(run_cli, tmp_path, attributes, expected_cause):
    images = create_series(2, "T1") + set_attributes(create_series(3, "T2"), **attributes)
    result = run_cli("enhance", save_slices(images, tmp_path / "study"), "-o", tmp_path / "out", *OPTIONS)
    assert result.code == 0
    assert list_results(tmp_path / "out") == ["study_series-2"]
    assert expected_cause in result.err.lower()


def test_series_with_a_missing_slice_fails_alone(run_cli, tmp_path):
    incomplete = create_series(3, "T2")
    del incomplete[2]
    study = save_slices(create_series(2, "T1") + incomplete, tmp_path / "study")
    assert run_cli("enhance", study, "-o", tmp_path / "out", *OPTIONS).code != 0
    assert list_results(tmp_path / "out") == ["study_series-2"]


def test_own_results_in_the_study_are_not_enhanced_again(run_cli, tmp_path):
    study = save_slices(create_series(2, "T1"), tmp_path / "study")
    run_cli("enhance", study, "-o", tmp_path / "first", "--dicom", *OPTIONS)
    shutil.copytree(tmp_path / "first" / "study_series-2_enhanced_dicom", study / "derived")
    result = run_cli("enhance", study, "-o", tmp_path / "second", *OPTIONS)
    assert list_results(tmp_path / "second") == ["study_series-2"]
    assert "ksurf wrote it" in result.err


def test_file_that_is_no_study_is_rejected(run_cli, scan_file, tmp_path):
    result = run_cli("enhance", scan_file, "-o", tmp_path / "out", *OPTIONS)
    assert result.code != 0
    assert "takes a DICOM directory" in result.err


def test_fusion_keeps_contrasts_contrast_agents_and_patients_apart(run_cli, tmp_path):
    series = [("axial", "T1 AXI"), ("coronal", "T1 COR"), ("axial", "T1 post"), ("axial", "T2"), ("sagittal", "T1")]
    images = {}
    for number, (plane, description) in enumerate(series, 2):
        volume = create_scan(plane)
        images[number] = create_dicom_slices(
            volume.reorient(AxisTransform.slices_last(volume.grid)), number, description
        )
    set_attributes(images[6], PatientID="other", StudyInstanceUID="1.9")
    study = save_slices([image for slices in images.values() for image in slices], tmp_path / "study")
    assert run_cli("enhance", study, "-o", tmp_path / "out", "--fuse", "--dicom", *OPTIONS).code == 0
    assert list_results(tmp_path / "out") == [f"study_series-{number}" for number in (2, 4, 5, 6)]
    derived = map(pydicom.dcmread, (tmp_path / "out" / "study_series-2_enhanced_dicom").iterdir())
    referenced_uids = {item.ReferencedSOPInstanceUID for image in derived for item in image.SourceImageSequence}
    assert referenced_uids & {image.SOPInstanceUID for image in images[2]}
