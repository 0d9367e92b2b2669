"""Derived DICOM series, checked with dciodvfy, dcm2niix and Orthanc, and the privacy of the other outputs."""

import re
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest

import ksurf
from ksurf import Volume
from ksurf.io.writers.dicom import write_series
from tests import writers
from tests.io.readers.dicom.helpers import run_dciodvfy, write_derived
from tests.orthanc import Orthanc
from tests.phantoms import MARKER, locate_marker
from tests.writers import create_dicom_slices, save_slices, set_attributes

OTHER_SOURCES = ("anonymized", "nifti", "unoriented")


def anonymize_carelessly(slices):
    """Leave invalid values in some attributes and delete required ones, as some anonymizers do."""
    set_attributes(slices, PatientSex="ANON", PatientBirthDate="XXXX", StudyInstanceUID="anon.007")
    for image in slices:
        for keyword in ("PatientName", "PatientID", "FrameOfReferenceUID", "StudyDate"):
            delattr(image, keyword)
    return slices


@pytest.fixture(scope="module")
def output_root(noisy_volume, tmp_path_factory):
    """The source `series`, its results in `dicom`, and the same volumes as written for each of `OTHER_SOURCES`."""
    root = tmp_path_factory.mktemp("outputs")
    result = ksurf.enhance(ksurf.read(writers.write_dicom(noisy_volume, root)[0]))
    result.save(root / "dicom", "scan", dicom=True, report=True)
    source_paths = (
        save_slices(anonymize_carelessly(create_dicom_slices(noisy_volume)), root / "anonymized_series"),
        writers.write_nifti(noisy_volume, root)[0],
        writers.write_marge(noisy_volume, root)[0],
    )
    volumes = {"enhanced": result.enhanced, "uncertainty": result.uncertainty}
    for name, path in zip(OTHER_SOURCES, source_paths, strict=True):
        (root / name).mkdir()
        write_series(volumes, ksurf.read(path), root / name, "scan")
    return root


@pytest.fixture(scope="module")
def source_image(output_root):
    return pydicom.dcmread(output_root / "series" / "IM0")


@pytest.fixture(scope="module")
def derived_images(output_root):
    return [pydicom.dcmread(path) for path in (output_root / "dicom").glob("*_dicom/*.dcm")]


@pytest.fixture
def call_orthanc(find_program, tmp_path):
    """A function that calls the REST API of a new Orthanc server on the loopback interface."""
    orthanc = Orthanc(find_program("Orthanc"), tmp_path)
    try:
        orthanc.start()
        yield orthanc.send_request
    finally:
        orthanc.stop()


@pytest.mark.parametrize(
    "keyword", ["PatientName", "PatientID", "PatientBirthDate", "StudyInstanceUID", "FrameOfReferenceUID"]
)
def test_derived_series_belong_to_the_source_study(source_image, derived_images, keyword):
    assert {str(image.get(keyword)) for image in derived_images} == {str(source_image.get(keyword))}


def test_derived_series_have_new_uids(source_image, derived_images):
    assert len({image.SeriesInstanceUID for image in [source_image, *derived_images]}) == 3
    assert len(derived_images) == 90
    assert len({image.SOPInstanceUID for image in derived_images}) == 90


def test_derived_series_are_labeled_as_synthetic(derived_images):
    assert all({"DERIVED", "SYNTHETIC"} <= set(image.ImageType) for image in derived_images)
    assert all("synthetic" in image.SeriesDescription for image in derived_images)


@pytest.mark.parametrize("name", ["scan.json", "scan_report.html"])
def test_text_outputs_hold_no_patient_identifier(output_root, name):
    text = (output_root / "dicom" / name).read_text()
    text = re.sub(r"[A-Za-z0-9+/=]{200,}", "", text)  # embedded Base64 data could match by chance
    for identifier in ("ller^Zo", "ID-4711", "19610203", "1.2.826.0.1", "T1 axial"):
        assert identifier not in text


def test_preview_does_not_depend_on_identifiers(volume, tmp_path):
    """Text that is drawn into a PNG cannot be found in its bytes, but it changes them."""
    other_patient = {
        "PatientName": "Okafor^Ada",
        "PatientID": "XY-99",
        "PatientBirthDate": "19991231",
        "PatientSex": "M",
        "StudyDate": "20010101",
        "StudyInstanceUID": "1.3.7",
        "SeriesInstanceUID": "1.3.8",
        "FrameOfReferenceUID": "1.3.9",
        "SeriesDescription": "Follow-up",
    }
    previews = []
    for name, attributes in (("first", {}), ("second", other_patient)):
        slices = writers.set_attributes(writers.create_dicom_slices(volume), **attributes)
        scan = ksurf.read(writers.save_slices(slices, tmp_path / name))
        ksurf.enhance(scan, model=ksurf.load_model(method="zero-filled")).save(tmp_path / f"{name}_output", "scan")
        previews.append((tmp_path / f"{name}_output" / "scan_preview.png").read_bytes())
    assert previews[0] == previews[1]


@pytest.mark.external
@pytest.mark.parametrize("name", ["enhanced", "uncertainty"])
@pytest.mark.parametrize("source", ["dicom", *OTHER_SOURCES])
def test_derived_series_passes_dciodvfy(find_program, output_root, source, name):
    report = run_dciodvfy(find_program, output_root / source / f"scan_{name}_dicom" / "0020.dcm")
    assert ("SCImage" if source == "unoriented" else "MRImage") in report
    assert not [line for line in report.splitlines() if line.startswith("Error")]


@pytest.mark.external
@pytest.mark.parametrize("name", ["d2n_hitachi", "d2n_hyperfine_enhanced", "d2n_non_isotropic", "qa_gre_sag"])
def test_series_derived_from_real_anonymized_series_passes_dciodvfy(find_program, data, tmp_path, name):
    report = run_dciodvfy(find_program, write_derived(data / "formats" / "dicom" / name / "dicom", tmp_path))
    assert "MRImage" in report
    assert "Error" not in report


@pytest.mark.external
def test_dcm2niix_reproduces_the_nifti_output(find_program, output_root, tmp_path):
    command = [find_program("dcm2niix"), "-o", tmp_path, "-f", "converted", output_root / "dicom/scan_enhanced_dicom"]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    actual = nib.as_closest_canonical(nib.load(tmp_path / "converted.nii"))
    expected = nib.as_closest_canonical(nib.load(output_root / "dicom" / "scan_enhanced.nii.gz"))
    np.testing.assert_allclose(actual.affine, expected.affine, atol=1e-3)
    np.testing.assert_allclose(actual.get_fdata(), expected.get_fdata(), atol=0.01)
    assert np.linalg.norm(locate_marker(Volume(actual.get_fdata(), actual.affine)) - MARKER) < 0.7


@pytest.mark.external
def test_orthanc_stores_derived_series_in_the_source_study(call_orthanc, output_root):
    for path in [*(output_root / "series").glob("IM*"), *(output_root / "dicom").glob("*_dicom/*.dcm")]:
        assert call_orthanc("instances", path.read_bytes())["Status"] == "Success"
    statistics = call_orthanc("statistics")
    expected = {"CountPatients": 1, "CountStudies": 1, "CountSeries": 3, "CountInstances": 99}
    assert {name: statistics[name] for name in expected} == expected


@pytest.mark.external
def test_orthanc_accepts_series_without_a_valid_source_study(call_orthanc, output_root):
    for source in OTHER_SOURCES:
        content = (output_root / source / "scan_enhanced_dicom" / "0001.dcm").read_bytes()
        assert call_orthanc("instances", content)["Status"] == "Success"


def test_derived_series_carry_the_description_and_refer_to_the_source(output_root, derived_images):
    source_uids = {pydicom.dcmread(path).SOPInstanceUID for path in (output_root / "series").glob("IM*")}
    descriptions = {image.SeriesDescription for image in derived_images}
    assert descriptions == {"T1 axial ksurf, synthetic", "T1 axial ksurf uncertainty, synthetic"}
    referenced_uids = {item.ReferencedSOPInstanceUID for image in derived_images for item in image.SourceImageSequence}
    assert referenced_uids == source_uids


def test_sequence_parameters_are_kept_and_a_retry_has_the_same_uids(volume, tmp_path):
    parameters = {"MagneticFieldStrength": 0.064, "RepetitionTime": 880, "EchoTime": 5.5, "InversionTime": 354}
    model = ksurf.load_model(method="zero-filled")
    images = {}
    for name, gain in {"first": 1, "retry": 1, "other": 2}.items():
        slices = set_attributes(create_dicom_slices(Volume(gain * volume.data, volume.affine)), **parameters)
        result = ksurf.enhance(save_slices(slices, tmp_path / f"{name}_series"), model=model)
        result.save(tmp_path / name, "scan", dicom=True)
        images[name] = pydicom.dcmread(tmp_path / name / "scan_enhanced_dicom" / "0020.dcm")
    assert {keyword: images["first"][keyword].value for keyword in parameters} == parameters
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID"):
        assert images["first"][keyword] == images["retry"][keyword] != images["other"][keyword]


def test_window_shows_the_tissue_in_middle_gray(output_root):
    image = pydicom.dcmread(output_root / "dicom" / "scan_enhanced_dicom" / "0020.dcm")
    assert 0.3 < (100 - image.WindowCenter) / image.WindowWidth + 0.5 < 0.8
