"""Simulation from real T2w and FLAIR, and with the subject's own lesions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import ksurf
from ksurf import KsurfError
from ksurf.datasets.subjects import preprocess_subject
from ksurf.datasets.tissue import TissueIntensities
from ksurf.io.readers.nifti import read_volume
from ksurf.operators.resampling import resample_volume
from ksurf.simulation.files import read_with_recorded_geometry
from tests.patients import VOXEL_MM, create_patient, write_patient
from tests.simulation.helpers import create_profile

PROFILE = create_profile(pixel_mm=VOXEL_MM, snr=1000, contrasts=("T1w",))


def create_subject(contrast):
    volume, mask, lesions = create_patient(contrast)
    return preprocess_subject(volume, mask, VOXEL_MM, contrast=contrast, lesions=lesions)


def compute_lesion_means(simulation):
    """Return the mean of the lesion's interior in the scan and in the reference."""
    interior = ndimage.binary_erosion(simulation.lesions.data > 0.5)
    image = resample_volume(simulation.image.compute_zero_filled(), simulation.truth.grid).data
    return image[interior].mean(), simulation.truth.data[interior].mean()


@pytest.mark.parametrize(("source", "contrast"), [("T2w", None), ("T2w", "t2w"), ("FLAIR", "unchanged")])
def test_real_contrast_is_unchanged(source, contrast):
    subject = create_subject(source)
    simulation = ksurf.simulate(subject, PROFILE, contrast=contrast)
    assert simulation.scan.contrast == simulation.image.contrast == source
    np.testing.assert_allclose(simulation.truth.data[simulation.brain.data > 0], subject.image[subject.brain_mask])


def test_other_contrast_is_rejected_before_reading(tmp_path):
    with pytest.raises(KsurfError, match="`contrast` is FLAIR, but the high-field image is T2w"):
        ksurf.simulate(tmp_path / "missing_T2w.nii.gz", contrast="FLAIR")


def test_paper_simulator_rejects_t2w():
    with pytest.raises(KsurfError, match="Give a T1w file"):
        ksurf.simulate(create_subject("T2w"), "paper-ind")


@pytest.mark.parametrize("contrast", ["T1w", "T2w"])
def test_real_lesion_has_equal_intensity_at_both_fields(contrast):
    low_field, high_field = compute_lesion_means(ksurf.simulate(create_subject("T1w"), PROFILE, contrast=contrast))
    assert low_field == pytest.approx(high_field, abs=0.015)
    if contrast == "T1w":  # gray matter of the same intensity is raised to 0.9
        assert high_field == pytest.approx(0.66, abs=0.03)


def test_synthetic_lesions_ignore_placeholder_and_real_lesion():
    subject = create_subject("FLAIR")
    plain = ksurf.simulate(subject, PROFILE)
    first, second = (
        ksurf.simulate(replace(subject, tissue_intensities=intensities), PROFILE, lesions=20)
        for intensities in (TissueIntensities(0.3, 0.7), TissueIntensities(2, 3, 4))
    )
    is_real_lesion = plain.lesions.data > 0
    assert first.lesions.data.sum() > plain.lesions.data.sum()
    assert (first.lesions.data[is_real_lesion] == 1).all()
    np.testing.assert_array_equal(first.truth.data[is_real_lesion], plain.truth.data[is_real_lesion])
    np.testing.assert_array_equal(first.truth.data, second.truth.data)


@pytest.mark.parametrize("name", ["scan.npz", "scan.h5", "scan.cfl", "scan.nii.gz"])
def test_saved_scan_states_contrast_and_has_lesion_mask(tmp_path, name):
    subject = create_subject("FLAIR")
    path = ksurf.simulate(subject, PROFILE).save(tmp_path / name)
    assert read_with_recorded_geometry(path, {}).contrast == "FLAIR"
    lesions = resample_volume(read_volume(tmp_path / "scan_truth_lesionmask.nii.gz"), subject.grid, linear=True)
    np.testing.assert_array_equal(lesions.data > 0.5, subject.lesion_mask)


def test_unchanged_scan_of_unnamed_contrast_states_none(tmp_path):
    path = write_patient(tmp_path, "p1", "T2w").rename(tmp_path / "p1.nii.gz")
    assert ksurf.simulate(path, PROFILE, contrast="unchanged").scan.contrast is None
