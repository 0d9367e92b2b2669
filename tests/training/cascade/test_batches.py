"""Batched simulation and the batched network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec.structs import replace as replace_struct
from torch.utils._python_dispatch import TorchDispatchMode

from ksurf.datasets.subjects import load_subject
from ksurf.methods.cascade.inputs import CascadeInput
from ksurf.methods.cascade.network import Cascade
from ksurf.operators.noise import estimate_image_noise
from ksurf.operators.resampling import gaussian_filter, resize_axis
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD
from ksurf.simulation.pathology import LesionTiles
from ksurf.simulation.scanner_profile import ScannerProfile
from ksurf.training.cascade.batches import estimate_noise_stds, simulate_batch
from ksurf.training.cascade.objective import Objective
from ksurf.training.cascade.plans import BatchPlanner
from ksurf.training.cascade.prefetching import PlanPrefetcher
from ksurf.training.cascade.subjects import TrainingSubject, prepare_subjects
from ksurf.training.recipe import load_recipe
from ksurf.workflows.demo import SAMPLE_PATH

CPU = torch.device("cpu")
VOXEL_MM = 3.0
SCANNER = ScannerProfile((3, 3), (9, 9), (200, 200), bias_probability=0)


def create_recipe(**data_settings):
    recipe = load_recipe("smoke")
    data = replace_struct(
        recipe.data, scanners={"own": 1}, profiles={"own": SCANNER}, slice_count=(5, 5), **data_settings
    )
    return replace_struct(recipe, network=replace_struct(recipe.network, voxel_mm=VOXEL_MM, subslices=3), data=data)


@pytest.fixture(scope="module")
def subjects():
    return prepare_subjects([load_subject(SAMPLE_PATH, VOXEL_MM)], 1, VOXEL_MM, CPU)


@pytest.fixture(scope="module")
def lesion_tiles():
    return LesionTiles(2, VOXEL_MM, 0, CPU)


def create_planner(subjects, recipe):
    return BatchPlanner([subject.summary for subject in subjects], recipe.data, recipe.network)


def create_batch(subjects, lesion_tiles, recipe, seed=0, batch_size=6):
    rng = np.random.default_rng(seed)
    plan = create_planner(subjects, recipe).sample_plan(batch_size, rng, rng)
    return plan, simulate_batch(plan, subjects, lesion_tiles, recipe)


def compute_correlation(first, second):
    return float(torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1])


def assert_aligned(image, reference):
    """Assert that no shift by one voxel correlates better."""
    correlation = compute_correlation(image, reference)
    assert correlation > 0.8
    for axis in (1, 2, 3):
        assert all(compute_correlation(image.roll(shift, axis), reference) < correlation for shift in (-1, 1))


@pytest.mark.parametrize("kspace_probability", [0, 1])
def test_input_is_aligned_with_target(subjects, lesion_tiles, kspace_probability):
    recipe = create_recipe(kspace_probability=kspace_probability, patterns={"full": 1})
    _, batch = create_batch(subjects, lesion_tiles, recipe)
    assert_aligned(resize_axis(batch.inputs.image.abs(), batch.target.shape[-1], 1 / 3, -1), batch.target)


def test_tissue_fractions_follow_target(subjects, lesion_tiles):
    recipe = create_recipe(contrasts={"T1w": 1}, lesion_probability=0, edema_probability=0, phantom_probability=0)
    _, batch = create_batch(subjects, lesion_tiles, recipe)
    fractions = batch.tissue_fractions
    torch.testing.assert_close(fractions.sum(1), torch.ones_like(fractions[:, 0]))
    target = batch.target[:, ::2, ::2]
    csf, gray, white = (target[fractions[:, index] > 0.7].mean() for index in (1, 2, 3))
    assert csf < gray < white


def test_lesions_have_no_tissue_label(subjects, lesion_tiles):
    _, batch = create_batch(subjects, lesion_tiles, create_recipe(lesion_probability=1, edema_probability=1))
    is_unlabeled = batch.tissue_fractions.sum(1) < 0.1
    assert (batch.lesion_weight[:, ::2, ::2][is_unlabeled] > 0).float().mean() > 0.7


class RejectHostTensors(TorchDispatchMode):
    """The meta device has no values, so reading one raises. This adds CUDA's check for operands on the host."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        devices = {value.device.type for value in arguments if isinstance(value, torch.Tensor) and value.ndim}
        assert len(devices) <= 1, function
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize("kspace_probability", [0, 1])
def test_step_needs_no_host_synchronization(subjects, kspace_probability):
    meta = torch.device("meta")
    recipe = create_recipe(kspace_probability=kspace_probability, multicoil_probability=1)
    moved = [
        TrainingSubject(item.summary, item.image.to(meta), item.brain_mask.to(meta), item.labels.to(meta))
        for item in subjects
    ]
    network = Cascade(recipe.network).to(meta)
    lesion_tiles = LesionTiles(1, VOXEL_MM, 0, meta)
    with RejectHostTensors():
        Objective(network, recipe.loss)(create_batch(moved, lesion_tiles, recipe)[1]).backward()
    assert network.unet.stem.weight.grad.is_meta


def test_batched_network_equals_single_examples(subjects, lesion_tiles):
    recipe = create_recipe(kspace_probability=1)
    inputs = create_batch(subjects, lesion_tiles, recipe, batch_size=3)[1].inputs
    network = Cascade(recipe.network).requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.normal_(0, 0.1, generator=generator)

    def apply_last_normal(image):
        return inputs.apply_normal(image.expand_as(inputs.image))[-1:]

    actual = network(inputs)
    expected = network(CascadeInput(inputs.image[-1:], inputs.conditioning[-1:], inputs.voxel_mm, apply_last_normal))
    for name in ("image", "log_error_quantile", "tissue_logits", "low_field"):
        torch.testing.assert_close(getattr(actual, name)[-1:], getattr(expected, name), atol=1e-4, rtol=1e-3)


def test_batched_noise_estimate_matches_that_of_inference():
    noise = torch.randn(2, 40, 40, 8, generator=torch.Generator().manual_seed(0))
    images = gaussian_filter(noise, [0.5, 0.5, 0]) * 0.1 + torch.tensor([1, 0])[:, None, None, None]
    expected = [estimate_image_noise(image, FOREGROUND_THRESHOLD) for image in images]
    np.testing.assert_allclose(estimate_noise_stds(images), expected, rtol=0.06)


def test_plan_depends_only_on_step_and_process(subjects):
    planner = create_planner(subjects, create_recipe())
    consecutive = PlanPrefetcher(planner, 2, 7, CPU)
    seeds = [consecutive.get_plan(step, 0).seed for step in range(3)]
    resumed = PlanPrefetcher(planner, 2, 7, CPU)
    assert resumed.get_plan(2, 0).seed == seeds[2]
    assert len({*seeds, resumed.get_plan(2, 1).seed}) == 4


def test_real_subject_is_not_used_for_another_contrast(subjects):
    flair = replace(subjects[0], summary=replace(subjects[0].summary, contrast="FLAIR"))
    rng = np.random.default_rng(0)
    recipe = create_recipe(contrasts={"T1w": 0.5, "FLAIR": 0.5})
    plan = create_planner([subjects[0], flair], recipe).sample_plan(200, rng, rng)
    examples = [example for example in plan.examples if example.subject_index == 1]
    assert {example.description.contrast for example in examples} <= {"FLAIR", None}
    assert {example.contrast.weighting for example in examples} == {"unchanged"}
