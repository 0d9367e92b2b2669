"""Simulation of a planned training batch on the subjects' device, with no host synchronization."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ksurf.core.devices import copy_to_device
from ksurf.methods.cascade.conditioning import compute_conditioning
from ksurf.methods.cascade.inputs import CascadeInput
from ksurf.methods.cascade.network import MAX_INTENSITY
from ksurf.methods.network_input import NetworkInput
from ksurf.operators.coils import combine_coils, estimate_coil_maps
from ksurf.operators.encoding import CartesianEncoding
from ksurf.operators.noise import HALF_NORMAL_MEDIAN, MIN_FOREGROUND_VOXELS, compute_second_differences
from ksurf.operators.resampling import apply_matrix, apply_three_tap_filter, gaussian_filter
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD
from ksurf.simulation.acquisition import (
    ALL_AXES,
    IN_PLANE_AXES,
    acquire_samples,
    create_bias_field,
    create_coil_images,
    limit_bandwidth,
)
from ksurf.simulation.batching import broadcast_per_example, sample_sometimes
from ksurf.simulation.console import simulate_console_images
from ksurf.simulation.pathology import LesionTiles
from ksurf.training.cascade.anatomy import simulate_anatomy
from ksurf.training.cascade.config import CascadeRecipe
from ksurf.training.cascade.objective import Batch, compute_lesion_weight, compute_voxel_weight
from ksurf.training.cascade.plans import BatchPlan
from ksurf.training.cascade.subjects import TrainingSubject

ZERO_PHASE_PROBABILITY = 0.05
ECHO_TRAIN_BLUR_WEIGHT = (0.15, (0.0, 0.2))  # a probability and a range
# The error of the noise estimate of k-space: an added floor, and a log-normal factor.
MAX_NOISE_FLOOR = 0.01
NOISE_ERROR_STD = 0.12
NOISE_SAMPLE_STRIDE = 3


@torch.no_grad()
def simulate_batch(
    plan: BatchPlan, subjects: Sequence[TrainingSubject], lesion_tiles: LesionTiles, recipe: CascadeRecipe
) -> Batch:
    rng = np.random.default_rng(plan.seed)
    voxel_mm = recipe.network.voxel_mm
    anatomy = simulate_anatomy(plan, subjects, lesion_tiles, recipe.data, voxel_mm, rng)
    device = anatomy.low_field.device
    bias_field_std = broadcast_per_example([example.parameters.bias_field_std for example in plan.examples], device)
    gain = broadcast_per_example([example.gain for example in plan.examples], device)
    gain = gain * create_bias_field(anatomy.low_field, voxel_mm, recipe.data.bias_field_factor * bias_field_std, rng)
    source = (anatomy.low_field * gain).clamp(max=MAX_INTENSITY)
    slices = apply_matrix(source, torch.from_numpy(plan.slice_matrices), -1)
    is_processed = rng.random(len(slices)) < recipe.data.console_probability
    low_field_target = None
    if plan.is_kspace:
        inputs, low_field_target = _acquire_kspace(slices, plan, voxel_mm, rng)
    else:
        inputs = _acquire_images(slices, plan, is_processed, rng)

    def crop_to_stack(volumes: Tensor) -> Tensor:
        return _store_slice_major(volumes[..., plan.geometry.margin : -plan.geometry.margin])

    target = crop_to_stack(anatomy.high_field * gain).clamp(max=MAX_INTENSITY)
    brain_mask = crop_to_stack(anatomy.brain_mask)
    voxel_weight = compute_voxel_weight(crop_to_stack(source), brain_mask, voxel_mm, recipe.loss)
    lesion_weight = compute_lesion_weight(
        anatomy.synthetic_lesions, anatomy.other_lesions, anatomy.high_field, voxel_mm, recipe.loss
    )
    return Batch(
        inputs=inputs,
        target=target,
        brain_mask=brain_mask,
        voxel_weight=voxel_weight,
        lesion_weight=crop_to_stack(lesion_weight) * (voxel_weight > 0),
        tissue_fractions=crop_to_stack(anatomy.tissue_fractions),
        low_field_target=low_field_target,
    )


def _store_slice_major(volumes: Tensor) -> Tensor:
    """Give `volumes` (..., x, y, slice) the network's memory layout, in which each slice is contiguous."""
    return volumes.movedim(-1, -3).contiguous().movedim(-3, -1)


def _acquire_images(
    slices: Tensor, plan: BatchPlan, is_processed: np.ndarray, rng: np.random.Generator
) -> CascadeInput:
    clean = limit_bandwidth(slices.to(torch.complex64), plan.geometry.matrix[:2])
    masks = copy_to_device(torch.from_numpy(plan.masks), slices.device)
    noise_stds = np.array([example.noise_std for example in plan.examples])
    images = _store_slice_major(simulate_console_images(clean, masks, noise_stds, is_processed, rng))
    descriptions = [example.description for example in plan.examples]
    return CascadeInput(
        images, compute_conditioning(descriptions, estimate_noise_stds(images), None), plan.geometry.voxel_mm
    )


def estimate_noise_stds(images: Tensor) -> Tensor:
    """Return `estimate_image_noise` of each of `images` (batch, x, y, slice), from a subsample, on their device."""
    differences = compute_second_differences(images).abs().flatten(1)[:, ::NOISE_SAMPLE_STRIDE]
    foreground = gaussian_filter(images, [1, 1, 0])[:, 1:-1, 1:-1].flatten(1) > FOREGROUND_THRESHOLD
    is_empty = foreground.sum(1, keepdim=True) <= MIN_FOREGROUND_VOXELS * NOISE_SAMPLE_STRIDE
    values = torch.where((foreground | is_empty)[:, ::NOISE_SAMPLE_STRIDE], differences, torch.nan)
    return values.nanmedian(1).values.nan_to_num() / HALF_NORMAL_MEDIAN


def _acquire_kspace(
    slices: Tensor, plan: BatchPlan, voxel_mm: float, rng: np.random.Generator
) -> tuple[CascadeInput, Tensor]:
    """Return the network's input, and the target of its unrolled stage."""
    count = len(slices)
    geometry = plan.geometry
    broadcast = partial(broadcast_per_example, device=slices.device)
    coil_count = plan.examples[0].parameters.coil_count
    blur_weight = broadcast(sample_sometimes(rng, *ECHO_TRAIN_BLUR_WEIGHT, count))
    for axis in IN_PLANE_AXES:
        slices = apply_three_tap_filter(slices, blur_weight, axis)
    phase_gain = broadcast((rng.random(count) >= ZERO_PHASE_PROBABILITY) | (coil_count > 1))
    clean = create_coil_images(slices, (voxel_mm, voxel_mm, geometry.voxel_mm[2]), coil_count, rng, phase_gain)
    clean = limit_bandwidth(clean, geometry.matrix[:2])
    masks = _store_slice_major(copy_to_device(torch.from_numpy(plan.masks), slices.device))
    encoding = CartesianEncoding(masks, ALL_AXES if masks.shape[-1] > 1 else IN_PLANE_AXES, skip_constant_axes=False)
    noise_stds = np.array([example.noise_std for example in plan.examples])
    coil_images = encoding.adjoint(acquire_samples(clean, encoding, broadcast(noise_stds), rng))
    coil_maps = _store_slice_major(estimate_coil_maps(coil_images, geometry.voxel_mm[:2]))
    image = _store_slice_major(combine_coils(coil_images, coil_maps))
    # A patch has no air to estimate the noise in, so the true value is perturbed by the error of an estimate.
    estimates = np.hypot(noise_stds, rng.uniform(0, MAX_NOISE_FLOOR, count)) * rng.lognormal(0, NOISE_ERROR_STD, count)
    descriptions = [example.description for example in plan.examples]
    conditioning = compute_conditioning(descriptions, broadcast(estimates).flatten(), encoding.density)
    forward_model = NetworkInput(image, geometry.voxel_mm, 0, encoding=encoding, coil_maps=coil_maps)
    inputs = CascadeInput(image, conditioning, geometry.voxel_mm, forward_model.apply_normal)
    return inputs, _store_slice_major(combine_coils(clean, coil_maps))
