"""What `ksurf inspect` prints for raw and DICOM inputs."""

import json

from PIL import Image

from tests import writers
from tests.io.readers.raw.helpers import (
    build_siemens_scan,
    create_small_phantom,
    save_converted,
    save_two_groups,
)
from tests.writers import create_dicom_slices, save_slices, set_attributes


def test_inspect_prints_format_and_geometry(run_cli, volume, tmp_path):
    output = run_cli("inspect", writers.write_ismrmrd_2d(volume, tmp_path)[0]).out
    for expected in ("ISMRMRD", "45 x 39 x 9", "1.8 x 2.2 x 5 mm", "4 mm", "RAS", "100.0%"):
        assert expected in output


def test_inspect_draws_raw_data(run_cli, volume, tmp_path):
    run_cli("inspect", writers.write_ismrmrd_2d(volume, tmp_path)[0], "--picture", tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as preview:
        assert preview.width == 960  # the image, its k-space and the mask


def test_inspect_json_gives_the_coil_count(run_cli, volume, tmp_path):
    assert json.loads(run_cli("inspect", writers.write_ismrmrd_2d(volume, tmp_path)[0], "--json").out)["coils"] == 3


def test_inspect_lists_only_the_missing_options(run_cli, volume, tmp_path):
    result = run_cli("inspect", writers.write_npy(volume, tmp_path)[0], "--axes", "z,coil,y,x")
    assert result.code == 0
    assert "(9, 3, 39, 45)" in result.out
    assert "--fourier" in result.out
    assert "--voxel-size" in result.out
    assert "--axes" not in result.out


def test_inspect_reports_the_siemens_assumption(run_cli, tmp_path):
    path = writers.save_ismrmrd(*build_siemens_scan(create_small_phantom(), True), tmp_path)[0]
    assert "forward FFT" in run_cli("inspect", path).out


def test_inspect_lists_groups_without_their_names(run_cli, tmp_path):
    output = run_cli("inspect", save_two_groups(create_small_phantom(), tmp_path), "--json").out
    assert list(json.loads(output)["choices"]) == ["1", "2"]
    assert "doe_jane" not in output


def test_inspect_reports_an_ambiguous_axis_order(run_cli, tmp_path):
    volume = create_small_phantom((16, 14, 10), is_oblique=False)
    result = run_cli("inspect", save_converted(tmp_path, "reversed", (0, 1, 2), volume, has_trajectory=False))
    assert result.code == 0
    assert "6 x 6.5 x 7.2 mm; give it in the form --voxel-size" in result.out


def test_inspect_names_the_body_part_option(run_cli, volume, tmp_path):
    directory = save_slices(set_attributes(create_dicom_slices(volume), BodyPartExamined="KNEE"), tmp_path)
    assert list(json.loads(run_cli("inspect", directory, "--json").out)["missing"].values()) == ["--any-body-part"]


def test_inspect_lists_dicom_series_without_control_characters_or_patient_name(run_cli, volume, tmp_path):
    slices = create_dicom_slices(volume) + create_dicom_slices(volume, 7, "FLAIR\x1b[2J")
    output = run_cli("inspect", save_slices(slices, tmp_path)).out
    for expected in ("3: 'T1 axial', 45 x 39 x 9", "7: 'FLAIR", "--select"):
        assert expected in output
    assert "\x1b" not in output
    assert "Müller" not in output
