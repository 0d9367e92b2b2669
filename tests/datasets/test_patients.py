"""Discovery, splitting and loading of T2w and FLAIR subjects, and of lesion masks."""

from pathlib import Path

import numpy as np
import pytest
import torch

from ksurf import KsurfError, Volume
from ksurf.core.geometry import AxisTransform
from ksurf.datasets.brain_masks import find_brain_mask, find_lesion_mask
from ksurf.datasets.names import get_file_contrast
from ksurf.datasets.scalp import transfer_scalp
from ksurf.datasets.splits import assign_subject_indices, load_subjects, split_subjects
from ksurf.datasets.subjects import load_subject, preprocess_subject
from tests import writers
from tests.datasets.helpers import create_empty_files
from tests.patients import LESION_INTENSITIES, VOXEL_MM, create_patient, write_patient


@pytest.mark.parametrize(
    ("expected", "stems"),
    [
        ("T1w", "scan p1_T1w sub-t2_T1w sub-1_ses-T2 p1_t2_T1w p1_T1_FLAIR patient2 p1_T1_in_T2"),
        ("T2w", "p1_T2w P1-T2 t2_tse_tra p01T2w sub-1_space-T1w_T2w T2w"),
        ("FLAIR", "p1_FLAIR p1.flair T2_FLAIR FLAIR_T2 p1_T2FLAIR sub-1_ses-t1_FLAIR FLAIR_to_T1 BraTS-1-t2f"),
    ],
)
def test_file_name_states_contrast(expected, stems):
    assert {stem: get_file_contrast(Path(f"{stem}.nii.gz")) for stem in stems.split()} == dict.fromkeys(
        stems.split(), expected
    )


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [
        ("p1_T2w.nii.gz", "p1_lesionmask.nii.gz"),
        ("P1_flair.nii", "p1_Lesion_Mask.nii"),
        ("sub-1_acq-a_FLAIR.nii.gz", "sub-1_label-lesion_mask.nii.gz"),
    ],
)
def test_lesion_mask_belongs_to_own_patient(tmp_path, image_name, mask_name):
    create_empty_files(tmp_path, image_name, mask_name, "p10_lesionmask.nii.gz", "sub-10_label-lesion_mask.nii.gz")
    assert find_lesion_mask(tmp_path / image_name) == tmp_path / mask_name
    assert find_brain_mask(tmp_path / image_name) is None


@pytest.mark.parametrize("template", ["p{0}_{1}", "p{0}/{1}", "{1}/p{0}_{1}", "{1}_p{0}", "p{0}_{1}_series{2}"])
def test_split_keeps_contrasts_of_one_person_together(tmp_path, template):
    person_by_name = {
        template.format(person, contrast, index) + ".nii.gz": person
        for person in range(10)
        for index, contrast in enumerate(("T1w", "T2w", "FLAIR"))
    }
    create_empty_files(tmp_path, *person_by_name)
    training_files, held_out_files = split_subjects(tmp_path, all_contrasts=True)
    assert (len(training_files), len(held_out_files)) == (24, 6)
    assert len({person_by_name[path.relative_to(tmp_path).as_posix()] for path in held_out_files}) == 2
    assert [len(files) for files in split_subjects(tmp_path)] == [8, 2]


def test_shared_prefix_does_not_group_files_of_one_contrast():
    assert assign_subject_indices([Path(f"site1_T1w_{index}.nii") for index in range(3)]).tolist() == [0, 1, 2]


def test_split_rejects_person_in_both_subdirectories(tmp_path):
    create_empty_files(tmp_path, "train/p1_T1w.nii", "calibration/p1_T2w.nii")
    with pytest.raises(KsurfError, match="scans of one person"):
        split_subjects(tmp_path, all_contrasts=True)


def test_t1w_split_rejects_directory_without_t1w(tmp_path):
    create_empty_files(tmp_path, "p1_T2w.nii", "p2_FLAIR.nii")
    with pytest.raises(KsurfError, match="this needs T1w"):
        split_subjects(tmp_path)


@pytest.mark.parametrize(("contrast", "white_matter"), [("T2w", 300), ("FLAIR", 10)])
def test_load_subject_only_scales_t2w_and_flair(tmp_path, contrast, white_matter):
    subject = load_subject(write_patient(tmp_path, "p1", contrast), VOXEL_MM)
    volume, _, lesions = create_patient(contrast)
    assert subject.contrast == contrast
    np.testing.assert_allclose(subject.image.float(), volume.data / white_matter, rtol=0.04, atol=1e-3)
    np.testing.assert_array_equal(subject.lesion_mask, lesions.data)


@pytest.mark.parametrize("contrast", ["T1w", "T2w"])
def test_lesion_intensity_does_not_affect_normalization(contrast):
    volume, mask, lesions = create_patient(contrast)
    is_lesion = lesions.data > 0
    brighter = Volume(np.where(is_lesion, np.float32(1.6 * LESION_INTENSITIES[contrast]), volume.data), volume.affine)
    first, second = (
        preprocess_subject(each, mask, VOXEL_MM, contrast=contrast, lesions=lesions) for each in (volume, brighter)
    )
    np.testing.assert_allclose(first.image.numpy()[~is_lesion], second.image.numpy()[~is_lesion], rtol=2e-3)


@pytest.mark.parametrize("contrast", ["T2w", "FLAIR"])
def test_subject_without_brain_mask_must_be_skull_stripped(contrast):
    volume, mask, _ = create_patient(contrast)
    with pytest.raises(KsurfError, match="not skull-stripped and has no brain mask"):
        preprocess_subject(volume, voxel_mm=VOXEL_MM, contrast=contrast)
    subject = preprocess_subject(Volume(volume.data * mask.data, volume.affine), voxel_mm=VOXEL_MM, contrast=contrast)
    np.testing.assert_array_equal(subject.brain_mask, mask.data)


def test_lesion_mask_keeps_all_labels_on_another_grid():
    volume, mask, lesions = create_patient("T2w")
    labels = lesions.data * np.where(np.arange(lesions.data.shape[2]) % 2, 1, 4)
    reoriented = Volume(labels[:20], lesions.affine).reorient(AxisTransform((2, 0, 1), (True, True, False)))
    subject = preprocess_subject(volume, mask, VOXEL_MM, contrast="T2w", lesions=reoriented)
    np.testing.assert_array_equal(subject.lesion_mask, lesions.data)


def test_unregistered_lesion_mask_is_rejected():
    volume, mask, lesions = create_patient("T2w")
    affine = lesions.affine.copy()
    affine[0, 3] += 300
    with pytest.raises(KsurfError, match="only 0% of the lesion mask is inside the brain"):
        preprocess_subject(volume, mask, VOXEL_MM, contrast="T2w", lesions=Volume(lesions.data, affine))


def test_load_subjects_takes_scalps_of_t1w_or_own_contrast(tmp_path):
    paths = [write_patient(tmp_path, f"p{index}", contrast) for index, contrast in enumerate(("T1w", "T2w"))]
    for index, contrast in enumerate(("T1w", "T2w", "T2w", "FLAIR"), start=2):
        volume, mask, _ = create_patient(contrast, index)
        paths.append(write_patient(tmp_path, f"p{index}", contrast, index))
        writers.write_nifti(Volume(volume.data * mask.data, volume.affine), tmp_path, paths[-1].name)
    originals = [load_subject(path, VOXEL_MM) for path in paths]
    thread_count = torch.get_num_threads()
    subjects = load_subjects(paths, VOXEL_MM)
    assert torch.get_num_threads() == thread_count
    for index, donor_index in {2: 0, 3: 1, 4: 0, 5: 0}.items():
        subject, original = subjects[index], originals[index]
        torch.testing.assert_close(subject.image, transfer_scalp(original, originals[donor_index]).image)
        assert torch.equal(subject.image[subject.lesion_mask], original.image[original.lesion_mask])


def test_load_subjects_reports_first_invalid_file(tmp_path):
    create_empty_files(tmp_path, "a.nii", "b.nii")
    with pytest.raises(KsurfError, match=r"a\.nii"):
        load_subjects([tmp_path / "a.nii", tmp_path / "b.nii"], VOXEL_MM)
