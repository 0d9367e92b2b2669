"""Repairs through `enhance`, `inspect` and the commands: their records, `repair=False` and the result cache."""

import json

import numpy as np
import pytest
from PIL import Image

import ksurf
from ksurf.reporting.kspace_image import draw_log_kspace
from tests import writers
from tests.phantoms import compute_relative_error
from tests.repair.helpers import NOISE_STD, VOXEL_MM, create_head, create_image, create_kspace, create_scan

READ_OPTIONS = ("--axes", "x,y,z", "--fourier", "xy", "--voxel-size", "3,3,6")
METHOD = "zero-filled"


@pytest.fixture
def spiked_kspace():
    kspace = create_kspace()[0]
    kspace[5, 9, 2] += 2 * np.abs(kspace).max()
    return kspace


def enhance_on_own_grid(scan, **options):
    return ksurf.enhance(scan, method=METHOD, like=scan.grid, **options)


def test_sound_scan_has_the_same_result_without_repair():
    scan = create_scan(create_kspace()[0])
    result = enhance_on_own_grid(scan)
    assert result.repairs == []
    np.testing.assert_array_equal(result.enhanced.data, enhance_on_own_grid(scan, repair=False).enhanced.data)


def test_command_reports_repairs_and_no_repair_is_a_cache_miss(spiked_kspace, run_cli, tmp_path):
    np.save(tmp_path / "k.npy", spiked_kspace)
    arguments = ("enhance", tmp_path / "k.npy", "-o", tmp_path / "out", "--method", METHOD, *READ_OPTIONS)
    command = run_cli(*arguments, "--report")
    record = json.loads((tmp_path / "out/k.json").read_text())
    (repair,) = record["repairs"]
    assert (repair["code"], repair["details"], record["warnings"]) == ("spikes_removed", {"sample_count": 1}, [])
    assert f"repair: {tmp_path / 'k.npy'}: {repair['message']}" in command.err
    assert repair["message"] in next((tmp_path / "out").glob("*.html")).read_text()
    assert "up to date" in run_cli(*arguments).err

    assert "up to date" not in run_cli(*arguments, "--no-repair").err
    record = json.loads((tmp_path / "out/k.json").read_text())
    assert (record["repairs"], record["options"]["repair"]) == ([], False)


@pytest.mark.parametrize(("flags", "expected"), [((), ["offset_removed"]), (("--no-repair",), [])])
def test_bids_passes_the_option(flags, expected, run_cli, tmp_path):
    directory = tmp_path / "raw/sub-1/anat"
    directory.mkdir(parents=True)
    (tmp_path / "raw/dataset_description.json").write_text('{"Name": "test", "BIDSVersion": "1.9.0"}')
    writers.write_nifti(ksurf.Volume(create_image() + 300, np.diag([*VOXEL_MM, 1])), directory, "sub-1_T1w.nii.gz")
    assert run_cli("bids", tmp_path / "raw", tmp_path / "out", "participant", "--method", METHOD, *flags).code == 0
    records = [json.loads(path.read_text()) for path in (tmp_path / "out/sub-1/anat").glob("*.json")]
    (repairs,) = [record["repairs"] for record in records if "repairs" in record]
    assert [repair["code"] for repair in repairs] == expected


def test_wrong_domain_stops_enhance_and_is_a_warning_of_inspect(run_cli, tmp_path):
    np.save(tmp_path / "image.npy", create_kspace(axes=())[0])
    arguments = ("enhance", tmp_path / "image.npy", "-o", tmp_path / "out", "--method", METHOD, *READ_OPTIONS)
    command = run_cli(*arguments)
    assert command.code != 0
    assert all(text in command.err for text in ("image.npy", "Give --fourier none.", "right, --no-repair skips"))
    assert run_cli(*arguments, "--no-repair").code == 0
    record = json.loads(run_cli("inspect", tmp_path / "image.npy", "--json", *READ_OPTIONS).out)
    assert "wrong_domain" in [diagnostic["code"] for diagnostic in record["diagnostics"]]


def test_inspect_lists_repairs_and_draws_kspace(spiked_kspace, tmp_path):
    scan = create_scan(spiked_kspace)
    inspection = ksurf.inspect(scan)
    assert [repair["code"] for repair in inspection.record["repairs"]] == ["spikes_removed"]
    assert "repair" in dict(inspection.format_lines())
    assert ksurf.inspect(scan, repair=False).record["repairs"] == []
    inspection.draw(tmp_path / "k.png")
    with Image.open(tmp_path / "k.png") as image:
        assert image.width == 4 * 320
    pixels = np.asarray(draw_log_kspace(scan))[::-1].T
    assert np.unravel_index(pixels.argmax(), pixels.shape) == (5, 9)


def test_completed_kspace_keeps_the_centering_of_the_input():
    kspace = np.fft.fftshift(np.fft.fft2(create_image(), axes=(0, 1), norm="ortho"), (0, 1))
    result = enhance_on_own_grid(create_scan(kspace))
    assert compute_relative_error(result.plain.data, create_image()) < 1e-5
    assert compute_relative_error(result.kspace, kspace) < 1e-5


def test_offset_is_restored_in_the_result():
    expected = enhance_on_own_grid(create_scan(create_image()))
    result = enhance_on_own_grid(create_scan(create_image() + 500))
    np.testing.assert_allclose(result.enhanced.data - 500, expected.enhanced.data, atol=1)
    np.testing.assert_allclose(result.measured.data - 500, expected.measured.data, atol=0.01)
    assert result.metadata.input.snr == pytest.approx(expected.metadata.input.snr, rel=0.02)


def test_negative_tissue_keeps_its_value_with_a_higher_uncertainty():
    image = create_head().copy()
    image[26:34, 26:40] = -110
    image += np.random.default_rng(0).normal(0, NOISE_STD, image.shape)
    result = enhance_on_own_grid(create_scan(image))
    assert result.enhanced.data[28:32, 28:38].mean() == pytest.approx(-110, abs=2)
    assert result.enhanced.data[:4, :4].mean() == pytest.approx(0, abs=NOISE_STD)
    assert result.uncertainty.data[28:32, 28:38].min() > 11
