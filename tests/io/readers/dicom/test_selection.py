"""Selection among the series of a DICOM input, including those that ksurf wrote."""

import pickle

import numpy as np
import pytest

import ksurf
from ksurf import Volume
from ksurf.core.errors import OwnOutputError, SelectionRequiredError
from tests.io.readers.dicom.helpers import assert_reads_as, get_error_message, read_raw, write_derived
from tests.writers import create_dicom_slices, merge_into_enhanced, save_slices, set_attributes


def test_series_is_selected_by_number(volume, slices, tmp_path):
    other_volume = Volume(2 * volume.data[..., :5], volume.affine)
    assert_reads_as(save_slices(slices + create_dicom_slices(other_volume, 7), tmp_path), other_volume.data, select=7)


def test_series_is_selected_by_description(volume, slices, tmp_path):
    directory = save_slices(slices + create_dicom_slices(volume, 7, "FLAIR")[:5], tmp_path)
    assert ksurf.read(directory, select="t1 axial").data.shape[3] == 9


@pytest.mark.parametrize("select", [None, "T1 axial", "1.2.826.0.1.3.99"])
def test_selection_error_has_no_description_or_uid(volume, slices, select, tmp_path):
    with pytest.raises(SelectionRequiredError, match=r"3: 45 x 39 x 9; 7: .*ksurf inspect") as error_info:
        ksurf.read(save_slices(slices + create_dicom_slices(volume, 7), tmp_path / "a"), select=select)
    assert "axial" not in str(error_info.value)
    assert "826" not in str(error_info.value).removeprefix(str(tmp_path))
    assert "T1 axial" in error_info.value.choices["7"]


def test_selection_error_is_serializable():
    error = SelectionRequiredError("two scans", {"1": "first", "2": "second"})
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is SelectionRequiredError
    assert str(restored) == str(error)
    assert restored.choices == error.choices


def test_own_series_and_staging_directories_are_skipped(volume, slices, brighter_slices, prepare_input, tmp_path):
    directory = save_slices(slices, tmp_path / "a")
    write_derived(directory, directory / "out")
    save_slices(brighter_slices, directory / "out" / ".ksurf-1234" / "partial")
    raw = read_raw(prepare_input(directory))
    np.testing.assert_allclose(raw.data, volume.data, atol=0.02)
    assert raw.selection is None
    assert not any("out" in path.relative_to(tmp_path).parts for path in raw.paths)


def test_enhance_into_input_directory_runs_twice(run_cli, slices, tmp_path):
    directory = save_slices(slices, tmp_path / "series")
    arguments = ("enhance", directory, "-o", directory / "out", "--dicom", "--report", "--method", "zero-filled")
    assert run_cli(*arguments).code == 0
    names = sorted(path.name for path in (directory / "out").iterdir())
    assert run_cli(*arguments).code == 0
    assert sorted(path.name for path in (directory / "out").iterdir()) == names


def test_several_own_series_raise_own_output_error(slices, prepare_input, tmp_path):
    derived = write_derived(save_slices(slices, tmp_path / "a"), tmp_path / "out")
    write_derived(tmp_path / "a", derived.parent / "second", voxel_size=(2, 2, 5))  # an equal result has equal UIDs
    with pytest.raises(OwnOutputError, match="`select=9031`"):
        ksurf.read(prepare_input(derived.parent))


def test_own_series_is_read_when_selected(slices, tmp_path):
    derived = write_derived(save_slices(slices, tmp_path / "a"), tmp_path / "out")
    assert ksurf.read(derived.parent, select=9031).data.shape[3] == 9


def test_one_own_series_is_read_but_not_enhanced(run_cli, slices, tmp_path):
    derived = write_derived(save_slices(slices, tmp_path / "a"), tmp_path / "out")
    assert ksurf.read(derived.parent).data.shape[3] == 9
    assert "output of ksurf" in run_cli("enhance", derived.parent, "-o", tmp_path / "again").err


@pytest.mark.parametrize("select", [None, 3, "T1 axial", "3.1"])
def test_enhanced_mixed_gives_the_magnitude(volume, slices, brighter_slices, select, tmp_path):
    phase = set_attributes(brighter_slices, ComplexImageComponent="PHASE")
    image = merge_into_enhanced(phase + set_attributes(slices, ComplexImageComponent="MAGNITUDE"))
    image.ComplexImageComponent = "MIXED"
    raw = read_raw(save_slices([image], tmp_path) / "IM0", select=select)
    np.testing.assert_allclose(raw.data, volume.data, atol=0.02)
    assert raw.selection is None
    assert raw.assumptions[0].code == "non_magnitude_skipped"


def test_separate_phase_series_is_skipped(volume, slices, brighter_slices, tmp_path):
    set_attributes(brighter_slices, ComplexImageComponent="PHASE", SeriesNumber=2, SeriesInstanceUID="1.2.3")
    assert_reads_as(save_slices(brighter_slices + slices, tmp_path), volume.data)


def test_phase_of_one_patient_is_not_skipped_for_another_patient(slices, brighter_slices, tmp_path):
    set_attributes(brighter_slices, ComplexImageComponent="PHASE", PatientID="other")
    assert "2 series, in 2 studies" in get_error_message(save_slices(brighter_slices + slices, tmp_path))


@pytest.mark.parametrize("select", [7, "7", " flair ", "1.2.826.0.1.3.7"])
def test_selection_label_is_canonical(volume, slices, select, tmp_path):
    directory = save_slices(slices + create_dicom_slices(volume, 7, "FLAIR"), tmp_path)
    assert read_raw(directory, select=select).selection == "series-7"


def test_only_series_has_no_selection_label(slices, tmp_path):
    assert read_raw(save_slices(slices, tmp_path), select=3).selection is None


@pytest.mark.parametrize("attributes", [{"EchoTime": 80}, {"AcquisitionNumber": 2}, {"PatientName": "Other"}])
def test_sub_series_have_distinct_labels_and_identities(slices, brighter_slices, attributes, tmp_path):
    directory = save_slices(slices + set_attributes(brighter_slices, **attributes), tmp_path)
    first, second = (read_raw(directory, select=name) for name in ("3.1", "3.2"))
    assert first.selection == "series-3-1"
    assert second.selection == "series-3-2"
    assert first.identity != second.identity


def test_identity_is_unchanged_by_late_slices(volume, slices, tmp_path):
    partial = read_raw(save_slices(slices[1:-1], tmp_path / "a"))
    complete = read_raw(save_slices(slices + create_dicom_slices(volume, 2), tmp_path / "b"), select=3)
    assert partial.identity == complete.identity
    assert "ID-4711" in complete.identity
