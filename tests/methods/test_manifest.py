import json

import msgspec
import numpy as np
import pytest
import torch

import ksurf
from ksurf.core.serialization import to_json
from ksurf.methods.cascade.network import Cascade
from ksurf.methods.manifest import (
    FORMAT_VERSION,
    MIGRATED_MODEL_HASHES,
    InferenceConfig,
    Manifest,
    read_manifest,
    select_inference_config,
)
from ksurf.methods.model_io import Model, save_model
from ksurf.methods.registry import LrtvConfig
from ksurf.training.recipe import load_recipe
from tests.phantoms import compute_kspace, create_phantom

# The constants in the source code of 0.2.0.
VERSION_1_INFERENCE = {
    "mirror_averaging": True,
    "unsharp_mask": {
        "noise_stds": (0, 0.01, 0.025, 0.0625),
        "amounts": (0, 0.1, 0.1, 0.25),
        "sigma_slices": 0.4,
        "max_intensity": 2.0,
    },
    "stripe_removal": False,
    "back_projection": 0,
}
VERSION_1_ERROR_TAIL = {"base_factor": 1.02, "center_factor": 0.75, "center_scale": 0.1}
CALIBRATION = {"image_factor": 1.5, "kspace_factor": 2.0}
CONTRAST_FACTORS = {"T2w": {"image_factor": 3.0, "kspace_factor": 5.0}}


def create_model(method):
    """Return a tiny model with seeded random weights, or the baseline `lrtv`."""
    if method == "lrtv":
        return Model(Manifest(method=method, network=LrtvConfig(2.0, 0.01, 0.01)), [])
    config = msgspec.structs.replace(load_recipe("smoke").network, voxel_mm=2.0, tissue_head=False)
    network = Cascade(config)
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.1, generator=generator)
    return Model(Manifest(method=method, network=config), [network])


def write_model(directory, method="cascade", version=FORMAT_VERSION, inference=None, **changes):
    """Write a model with the keys of format `version`. `changes` update the tables of its manifest."""
    save_model(create_model(method), directory)
    table = json.loads((directory / "model.json").read_text()) | {"format_version": version}
    table["calibration"] |= CALIBRATION
    if method == "cascade":
        table["inference"] = dict(VERSION_1_INFERENCE)
    for name, values in {"inference": inference or {}, **changes}.items():
        table[name] |= values
    if version < 3:
        del table["inference"]["stripe_removal"], table["inference"]["back_projection"]
        del table["calibration"]["contrast_factors"]
    if version < 2:
        del table["inference"], table["calibration"]["error_tail"], table["calibration"]["terms"]
    (directory / "model.json").write_bytes(to_json(table))
    return directory


def enhance_phantom(model_directory, contrast=None, *, is_kspace=False):
    phantom = create_phantom(ksurf.Grid.create_centered((24, 24, 6), (3, 3, 8)))
    image = np.abs(phantom.data + np.random.default_rng(0).normal(0, 4, phantom.data.shape))
    data, fourier = (compute_kspace(image), "xy") if is_kspace else (image, "none")
    scan = ksurf.from_array(data, axes="x,y,z", fourier=fourier, affine=phantom.affine, contrast=contrast)
    return ksurf.enhance(scan, model=model_directory)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_cascade_gets_inference_settings_of_0_2_0(tmp_path, version):
    manifest = ksurf.load_model(write_model(tmp_path, version=version)).manifest
    assert msgspec.to_builtins(manifest.inference) == VERSION_1_INFERENCE


def test_version_2_cascade_without_mirror_averaging_keeps_its_stripes(tmp_path):
    manifest = ksurf.load_model(write_model(tmp_path, version=2, inference={"mirror_averaging": False})).manifest
    assert not manifest.inference.stripe_removal


def test_version_1_baseline_gets_no_inference_settings(tmp_path):
    assert ksurf.load_model(write_model(tmp_path, "lrtv", 1)).manifest.inference == InferenceConfig()


@pytest.mark.parametrize("method", ["cascade", "lrtv"])
def test_version_1_model_gets_error_tail_of_0_2_0(tmp_path, method):
    manifest = ksurf.load_model(write_model(tmp_path, method, 1)).manifest
    assert msgspec.to_builtins(manifest.calibration.error_tail) == VERSION_1_ERROR_TAIL


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("contrast", [None, "T1w", "T2w", "FLAIR"])
def test_stored_factors_apply_to_every_contrast(tmp_path, version, contrast):
    calibration = ksurf.load_model(write_model(tmp_path, "lrtv", version)).manifest.calibration
    assert [calibration.get_factor(contrast, is_kspace=is_kspace) for is_kspace in (False, True)] == [1.5, 2.0]


@pytest.mark.parametrize("version", [1, 2])
def test_stored_model_is_saved_in_current_version(tmp_path, version):
    save_model(ksurf.load_model(write_model(tmp_path / "old", version=version)), tmp_path / "new")
    expected = json.loads((write_model(tmp_path / "expected") / "model.json").read_text())
    assert json.loads((tmp_path / "new" / "model.json").read_text()) == expected


def test_version_1_run_identifies_migrated_start_model(tmp_path):
    version_1_hash, version_2_hash = next(iter(MIGRATED_MODEL_HASHES.items()))
    write_model(tmp_path, version=1, training={"started_from": version_1_hash})
    assert read_manifest(tmp_path / "model.json").training["started_from"] == version_2_hash


def test_newer_format_version_is_rejected(tmp_path):
    with pytest.raises(ksurf.KsurfError, match="Upgrade"):
        ksurf.load_model(write_model(tmp_path, version=FORMAT_VERSION + 1))


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"amounts": [0.1]}, "must have 4 values, got 1"),
        ({"noise_stds": [0, 0.2, 0.1, 0.3]}, "must increase"),
        ({"sigma": 1}, "unknown field"),
    ],
)
def test_invalid_unsharp_mask_is_rejected(tmp_path, changes, expected_message):
    write_model(tmp_path, inference={"unsharp_mask": VERSION_1_INFERENCE["unsharp_mask"] | changes})
    with pytest.raises(ksurf.KsurfError, match=expected_message):
        ksurf.load_model(tmp_path)


@pytest.mark.parametrize("factors", [{"PD": CALIBRATION}, {"T2w": CALIBRATION | {"image_factor": 0}}])
def test_invalid_contrast_factors_are_rejected(tmp_path, factors):
    with pytest.raises(ksurf.KsurfError, match="contrast_factors"):
        ksurf.load_model(write_model(tmp_path, "lrtv", calibration={"contrast_factors": factors}))


def test_inference_settings_for_baseline_are_rejected(tmp_path):
    with pytest.raises(ksurf.KsurfError, match="lrtv has no inference settings"):
        ksurf.load_model(write_model(tmp_path, "lrtv", inference={"mirror_averaging": True}))


@pytest.mark.parametrize("changes", [{"mirror_averaging": False}, {"unsharp_mask": None}], ids=str)
def test_inference_setting_changes_output(tmp_path, changes):
    original = enhance_phantom(write_model(tmp_path / "original")).enhanced.data
    changed = enhance_phantom(write_model(tmp_path / "changed", inference=changes)).enhanced.data
    assert np.abs(changed - original).max() > 0.1


def test_stripe_removal_changes_only_the_uncertainty(tmp_path):
    original = enhance_phantom(write_model(tmp_path / "original"))
    changed = enhance_phantom(write_model(tmp_path / "changed", inference={"stripe_removal": True}))
    np.testing.assert_array_equal(changed.enhanced.data, original.enhanced.data)
    original_amplitude, changed_amplitude = (
        np.abs(np.fft.rfft(result.uncertainty.data.mean((0, 1))))[6] for result in (original, changed)
    )
    assert changed_amplitude < 0.2 * original_amplitude  # at 6 cycles in the stack of 6 slices


@pytest.mark.parametrize(
    ("contrast", "is_kspace", "expected_ratio"),
    [("T2w", False, 2), ("T2w", True, 2.5), ("FLAIR", False, 1), (None, True, 1)],
)
def test_contrast_selects_the_factor(tmp_path, contrast, is_kspace, expected_ratio):
    write_model(tmp_path / "pooled")
    write_model(tmp_path / "by-contrast", calibration={"contrast_factors": CONTRAST_FACTORS})
    pooled, by_contrast = (
        enhance_phantom(tmp_path / name, contrast, is_kspace=is_kspace).uncertainty.data
        for name in ("pooled", "by-contrast")
    )
    np.testing.assert_allclose(by_contrast, expected_ratio * pooled, rtol=1e-5)


def test_new_model_has_only_stripe_removal_and_back_projection(tmp_path):
    assert select_inference_config(None, tmp_path) == InferenceConfig(stripe_removal=True, back_projection=0.5)


def test_new_model_inherits_inference_settings_of_start_model(tmp_path):
    start = ksurf.load_model(write_model(tmp_path / "start", version=1)).manifest
    assert select_inference_config(start, tmp_path) == start.inference


def test_start_model_without_mirror_averaging_gains_stripe_removal(tmp_path):
    start = ksurf.load_model(write_model(tmp_path / "start", version=2, inference={"mirror_averaging": False}))
    assert select_inference_config(start.manifest, tmp_path).stripe_removal


def test_resumed_run_keeps_saved_inference_settings(tmp_path):
    inference = select_inference_config(None, write_model(tmp_path, version=1))
    assert msgspec.to_builtins(inference) == VERSION_1_INFERENCE
