"""The default files of a result."""

import json

import nibabel as nib
import numpy as np
import pytest

import ksurf
from tests import writers
from tests.outputs.helpers import DEFAULT_FILES, list_names
from tests.phantoms import MARKER, locate_marker


@pytest.fixture(scope="module")
def input_path(noisy_volume, tmp_path_factory):
    return writers.write_nifti(noisy_volume, tmp_path_factory.mktemp("writer"))[0]


@pytest.fixture(scope="module")
def output_directory(input_path):
    directory = input_path.parent / "é out"
    assert ksurf.enhance_files(input_path, directory).counts == {"done": 1}
    return directory


def test_default_files_are_written(output_directory):
    assert list_names(output_directory) == DEFAULT_FILES


@pytest.mark.parametrize("role", ["enhanced", "plain", "uncertainty"])
def test_qform_equals_sform_with_the_code_of_the_input(input_path, output_directory, role):
    image = nib.load(output_directory / f"scan_{role}.nii.gz")
    expected_code = nib.load(input_path).header["sform_code"]
    np.testing.assert_allclose(image.get_qform(), image.get_sform(), atol=1e-4)
    assert image.header["qform_code"] == expected_code
    assert image.header["sform_code"] == expected_code


def test_enhanced_image_covers_the_fov_at_1_mm(output_directory):
    image = nib.load(output_directory / "scan_enhanced.nii.gz")
    assert image.shape == (81, 86, 45)
    assert image.header.get_zooms() == pytest.approx((1, 1, 1))
    assert np.linalg.norm(locate_marker(ksurf.Volume(image.get_fdata(), image.affine)) - MARKER) < 0.7


def test_uncertainty_is_positive_on_the_output_grid(output_directory):
    image = nib.load(output_directory / "scan_uncertainty.nii.gz")
    assert image.shape == (81, 86, 45)
    assert image.get_fdata().min() > 0


def test_input_image_is_saved_unchanged(output_directory, noisy_volume):
    np.testing.assert_array_equal(nib.load(output_directory / "scan_plain.nii.gz").dataobj, noisy_volume.data)


def test_record_has_the_model_hash_and_the_noise_estimate(output_directory):
    record = json.loads((output_directory / "scan.json").read_text())
    assert record["model"]["sha256"] == ksurf.load_model().sha256
    assert [item["code"] for item in record["diagnostics"] if item["severity"] == "warning"] == [
        "no_brain"
    ]  # a phantom
    assert record["input"]["noise_level"] == pytest.approx(4, rel=0.3)


def test_record_holds_no_path(input_path, output_directory):
    assert str(input_path.parent) not in (output_directory / "scan.json").read_text()
