"""Resampling of a reconstruction from the rotated grid of a restored image back to the input's axes."""

from dataclasses import replace

import torch

from ksurf.core.geometry import Grid, Volume
from ksurf.methods.reconstruction import Reconstruction
from ksurf.operators.warping import compensate_linear_blur, warp_volumes


def rotate_reconstruction(reconstruction: Reconstruction, grid: Grid) -> Reconstruction:
    """Return `reconstruction` with its image and standard deviation on `grid`, which has the same voxel size."""
    image, std = (torch.as_tensor(volume.data).float() for volume in (reconstruction.image, reconstruction.std))
    min_intensity = min(0, float(image.min()))
    channels = torch.stack([compensate_linear_blur(image), std])
    (image, std), is_inside = warp_volumes(channels, reconstruction.image.affine, grid)
    return replace(
        reconstruction,
        image=Volume((image.clamp(min=min_intensity) * is_inside).numpy(), grid.affine),
        std=Volume(torch.where(is_inside, std, reconstruction.intensity_scale).numpy(), grid.affine),
    )
