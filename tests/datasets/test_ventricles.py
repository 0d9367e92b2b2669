from dataclasses import replace

import numpy as np
import pytest
import torch

from ksurf.core.geometry import Volume
from ksurf.datasets.subjects import preprocess_subject
from ksurf.datasets.ventricles import segment_lateral_ventricles
from tests.phantoms import create_head_phantom


@pytest.fixture(scope="module")
def region(colin_subject):
    return segment_lateral_ventricles(colin_subject)


def compute_csf_positions(subject, region):
    """Return the world coordinates (voxel, 3) of the CSF in `region`; those of Colin 27 are MNI coordinates."""
    csf = subject.tissue_intensities.compute_fractions(subject.image.float())[0]
    return (region & (csf > 0.5)).nonzero().numpy() @ subject.affine[:3, :3].T + subject.affine[:3, 3]


def test_region_has_both_ventricles_from_frontal_horn_to_atrium(colin_subject, region):
    x, y, _ = compute_csf_positions(colin_subject, region).T
    for is_in_hemisphere in (x < 0, x > 0):
        assert 5 < is_in_hemisphere.sum() / 1000 < 12
        assert y[is_in_hemisphere].max() > 20
        assert y[is_in_hemisphere].min() < -45


def test_region_excludes_third_and_fourth_ventricles_and_fissure(colin_subject, region):
    x, y, z = compute_csf_positions(colin_subject, region).T
    assert not ((np.abs(x) < 5) & (y < -10) & (z < 5)).any()
    assert z.max() < 35


def test_region_excludes_lesions(colin_subject, region):
    lesion_mask = region.clone()
    lesion_mask[: int(colin_subject.brain_voxel_samples[:, 0].mean()) + 15] = False
    result = segment_lateral_ventricles(replace(colin_subject, lesion_mask=lesion_mask))
    assert lesion_mask.any()
    assert not (result & lesion_mask).any()
    assert result.sum() > 0.9 * (region & ~lesion_mask).sum()


def test_region_is_empty_without_ventricles():
    phantom, brain_mask = create_head_phantom()
    subject = preprocess_subject(phantom, Volume(brain_mask, phantom.affine), 2.0)
    image = subject.image.clone()
    image[22:42, 20:50, 20:38] = 1
    assert not segment_lateral_ventricles(replace(subject, image=image)).any()


def test_region_is_empty_for_a_single_slice(colin_subject):
    size_x, size_y, size_z = colin_subject.image.shape
    slab = colin_subject.crop_or_pad((0, 0, size_z // 2), (size_x, size_y, 1))
    assert torch.equal(segment_lateral_ventricles(slab), torch.zeros_like(slab.brain_mask))
