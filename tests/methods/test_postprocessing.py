import json

import nibabel as nib
import numpy as np
import pytest

from ksurf import Grid
from ksurf.methods.manifest import Manifest
from ksurf.methods.model_io import Model, save_model
from ksurf.methods.patch_based.networks import INPUT_STD, PatchNetworkConfig, build_siqt
from tests.phantoms import create_phantom

MEMBER_OFFSETS = (0, 0.2)  # in normalized intensity


@pytest.fixture
def scan_path(tmp_path):
    volume = create_phantom(Grid.create_centered((20, 20, 5), (3.5, 3.5, 5)))
    nib.save(nib.Nifti1Image(volume.data, volume.affine), tmp_path / "scan.nii.gz")
    return tmp_path / "scan.nii.gz"


@pytest.fixture
def ensemble_directory(tmp_path):
    config = PatchNetworkConfig(voxel_mm=2, width=4)
    members = [build_siqt(config) for _ in MEMBER_OFFSETS]
    for member, offset in zip(members, MEMBER_OFFSETS, strict=True):
        member.body.head.bias.data += offset / INPUT_STD
    save_model(Model(Manifest(method="siqt", network=config), members), tmp_path / "model")
    return tmp_path / "model"


def test_saved_variance_is_ensemble_variance(run_cli, scan_path, ensemble_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("ksurf.methods.patch_based.method.has_fast_bfloat16", lambda _: False)  # it rounds by 3%
    assert run_cli("enhance", scan_path, "-o", tmp_path, "--model", ensemble_directory, "--save-variance").code == 0
    mean = nib.load(tmp_path / "scan_enhanced.nii.gz").get_fdata()
    variance = nib.load(tmp_path / "scan_variance.nii.gz").get_fdata()
    intensity_scale = json.loads((tmp_path / "scan.json").read_text())["output"]["brain_level"]
    np.testing.assert_allclose(variance[mean > 50], np.var(MEMBER_OFFSETS) * intensity_scale**2, rtol=0.02)


def test_save_variance_requires_ensemble(run_cli, scan_path, tmp_path):
    assert "not an ensemble" in run_cli("enhance", scan_path, "-o", tmp_path, "--save-variance").err
