"""Scalp transfer: warping a donor's skull and scalp onto a skull-stripped subject by signed-distance registration."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ksurf.datasets.subjects import Subject
from ksurf.operators.resampling import gaussian_filter, sample_trilinear
from ksurf.operators.segmentation import compute_depth_mm

MARGIN_MM = 20
STRIDE = 4  # of the coarse grid on which the warp is estimated
ITERATION_COUNT = 3
MAX_STEP_VOXELS = 8
UPDATE_SIGMA = 2  # in coarse voxels
DISTANCE_PADDING = 12  # in coarse voxels
GAP_INTENSITY = 0.3  # replaces the brain of a T2w or FLAIR donor, whose CSF intensity is not estimated


def transfer_scalp(subject: Subject, donor: Subject) -> Subject:
    """Warp `donor` until its brain surface matches that of `subject`, and copy the voxels outside the brain."""
    margin = round(MARGIN_MM / subject.grid.voxel_mm[0])
    subject = subject.crop_or_pad([-margin] * 3, [size + 2 * margin for size in subject.image.shape])
    positions = _register_brain_surfaces(subject, donor)
    gap_intensity = donor.tissue_intensities.csf if donor.contrast == "T1w" else GAP_INTENSITY
    scalp = _warp_image(torch.where(donor.brain_mask, gap_intensity, donor.image), positions, subject.image.shape)
    return replace(subject, image=torch.where(subject.brain_mask, subject.image, scalp.half()), has_scalp=True)


def _warp_image(image: Tensor, coarse_positions: Tensor, shape: torch.Size) -> Tensor:
    """Sample `image` at `coarse_positions` upsampled to `shape`. Normalizing them before upsampling saves time."""
    coarse_grid = ((2 * coarse_positions + 1) / coarse_positions.new_tensor(image.shape) - 1).flip(-1)
    grid = functional.interpolate(coarse_grid[None].movedim(-1, 1), shape, mode="trilinear").movedim(1, -1)
    return functional.grid_sample(image[None, None].float(), grid, align_corners=False)[0, 0]


def _register_brain_surfaces(subject: Subject, donor: Subject) -> Tensor:
    """Return the donor's voxel indices (x, y, z, 3) for each voxel of a coarse grid over `subject`.

    Matching the moments of the two brains initializes the warp, and demons iterations refine it.
    """
    axes = [(torch.arange(size // STRIDE) + 0.5) * (size / (size // STRIDE)) - 0.5 for size in subject.image.shape]
    identity = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
    scale = donor.brain_voxel_samples.std(0) / subject.brain_voxel_samples.std(0)
    offset = donor.brain_voxel_samples.mean(0) - scale * subject.brain_voxel_samples.mean(0)
    positions = identity * identity.new_tensor(scale) + identity.new_tensor(offset)
    target_distance = sample_trilinear(_compute_signed_distance(subject.brain_mask)[None], identity / STRIDE)[0]
    donor_distance = _compute_signed_distance(donor.brain_mask)
    donor_normals = [gradient / STRIDE for gradient in torch.gradient(donor_distance)]
    distance_and_normals = torch.stack([donor_distance, *donor_normals])
    for _ in range(ITERATION_COUNT):
        warped = sample_trilinear(distance_and_normals, positions / STRIDE)
        step = (target_distance - warped[0]).clamp(-MAX_STEP_VOXELS, MAX_STEP_VOXELS)
        positions += gaussian_filter(step * warped[1:], [UPDATE_SIGMA] * 3).movedim(0, -1)
    return positions


def _compute_signed_distance(brain_mask: Tensor) -> Tensor:
    """Return the distance from the brain's surface on the coarse grid, in fine voxels and positive outside."""
    coarse_mask = brain_mask[::STRIDE, ::STRIDE, ::STRIDE].numpy()
    padded_background = np.pad(~coarse_mask, DISTANCE_PADDING, constant_values=True)
    outside = compute_depth_mm(padded_background, STRIDE)[(slice(DISTANCE_PADDING, -DISTANCE_PADDING),) * 3]
    inside = compute_depth_mm(coarse_mask, STRIDE)
    return gaussian_filter(torch.as_tensor(outside - inside).float(), [1, 1, 1])
