from dataclasses import replace

import numpy as np
import pytest
import torch

from ksurf.core.geometry import Volume
from ksurf.datasets.neck import add_neck_and_face
from ksurf.datasets.subjects import preprocess_subject
from tests.phantoms import create_head_phantom


@pytest.fixture(scope="module", params=[2.0, 3.5])
def subject(request):
    phantom, brain_mask = create_head_phantom()
    return preprocess_subject(phantom, Volume(brain_mask, phantom.affine), request.param)


def compute_brain_positions(subject):
    return subject.brain_mask.nonzero().numpy() @ subject.affine[:3, :3].T + subject.affine[:3, 3]


def test_brain_keeps_its_intensities_and_world_positions(subject):
    original_image = subject.image.clone()
    result = add_neck_and_face(subject, np.random.default_rng(0))
    assert torch.equal(subject.image, original_image)
    assert torch.equal(result.image[result.brain_mask], subject.image[subject.brain_mask])
    np.testing.assert_allclose(compute_brain_positions(result), compute_brain_positions(subject), atol=1e-6)
    assert result.brain_mask[tuple(result.brain_voxel_samples.T)].all()


@pytest.mark.parametrize("seed", range(3))
def test_each_slice_below_the_brain_has_tissue(subject, seed):
    result = add_neck_and_face(subject, np.random.default_rng(seed))
    voxel_mm = result.grid.voxel_mm[0]
    neck = result.image[..., : result.brain_mask.nonzero()[:, 2].min()]
    assert neck.shape[2] * voxel_mm > 30
    assert ((neck > 0.3).sum((0, 1)) * voxel_mm**2).min() > 1500
    assert 0 <= neck.min() <= neck.max() < 4


def test_seed_determines_the_result(subject):
    first, repeated, other = (add_neck_and_face(subject, np.random.default_rng(seed)).image for seed in (0, 0, 1))
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)


def test_neck_scales_with_the_brain(subject):
    smaller = replace(subject, affine=subject.affine @ np.diag([0.6, 0.6, 0.6, 1]))
    expected, actual = (add_neck_and_face(head, np.random.default_rng(0)).image for head in (subject, smaller))
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("slice_count", [1, 8])
def test_slab_keeps_its_brain(subject, axis, slice_count):
    start, shape = [0, 0, 0], list(subject.image.shape)
    start[axis], shape[axis] = shape[axis] // 2, slice_count
    slab = subject.crop_or_pad(start, shape)
    result = add_neck_and_face(slab, np.random.default_rng(0))
    assert result.image.isfinite().all()
    assert torch.equal(result.image[result.brain_mask], slab.image[slab.brain_mask])
