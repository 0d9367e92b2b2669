"""The brain mask model, a small cascade at 2 mm that every cascade model shares, and the tissue fractions within it.

It sees whole heads in training, which tells brain from eyes and neck, and the lateral ventricles from other CSF.
A cascade at 1 mm sees only patches, but resolves the tissues.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ksurf.core.geometry import AxisTransform, Grid, Volume
from ksurf.methods.cascade.inputs import CascadeInput
from ksurf.methods.model_io import SHIPPED_MODELS_DIRECTORY, Model, load_model
from ksurf.methods.network_input import NetworkInput
from ksurf.methods.tissue_map import MASK_THRESHOLD, TissueMap, create_block_grid
from ksurf.operators.connected_components import label_components
from ksurf.operators.noise import estimate_image_noise
from ksurf.operators.resampling import resample_volume
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD

MIN_SPACING_MM = 4.0  # the model is trained on no thinner slices
# The hemispheres of a thin slab can be disconnected, so components of nearly the largest size are brain too.
MIN_COMPONENT_SIZE_RATIO = 0.15
EDGE_GAIN = 4.0  # narrows the interpolated edge of the mask from a coarse block to about 1 mm
VENTRICLE_GAIN = 2.0
MIN_FLUID_FRACTION = 0.02  # with less, the split between the two kinds of CSF is arbitrary


@cache
def load_mask_model() -> Model:
    return load_model(SHIPPED_MODELS_DIRECTORY / "brain-mask")


def predict_tissues(image: Volume, grid: Grid, fine_logits: Tensor | None, device: torch.device) -> TissueMap:
    """Return the tissues on the blocks of `grid`, for the normalized low-field `image` (x, y, slice).

    `fine_logits` are those of a cascade's tissue head. Without them, the mask model gives the tissues too.
    """
    coarse = predict_coarse_tissues(image, load_mask_model(), device)
    block_grid = create_block_grid(grid)
    slice_major_grid = AxisTransform((2, 0, 1)).transform_grid(block_grid)

    def upsample(values: np.ndarray) -> Tensor:
        """Return (z, x, y), the storage order of the logits. The coarse grid may end just inside the blocks."""
        padded = Volume(np.pad(values, 1, mode="edge"), coarse.grid.crop_or_pad((-1,) * 3, values.shape).affine)
        return torch.as_tensor(resample_volume(padded, slice_major_grid, linear=True).data).contiguous()

    background, csf, *parenchyma, ventricles = coarse.fractions
    brain = _sharpen_fraction(upsample(_remove_small_components(1 - background)), EDGE_GAIN)
    ventricle_share = _sharpen_fraction(upsample(ventricles / (csf + ventricles + MIN_FLUID_FRACTION)), VENTRICLE_GAIN)
    if fine_logits is None:
        tissues = torch.stack([upsample(values) for values in (csf + ventricles, *parenchyma)])
        fluid, gray, white = brain * functional.normalize(tissues, p=1, dim=0)
    else:
        fine_csf, gray, white, fine_ventricles = fine_logits[1:].movedim(-1, 1).softmax(0).cpu().mul_(brain)
        fluid = fine_csf + fine_ventricles
    fractions = torch.stack([1 - brain, fluid * (1 - ventricle_share), gray, white, fluid * ventricle_share])
    return TissueMap(fractions.movedim(1, -1).numpy(), block_grid.affine)


def predict_coarse_tissues(image: Volume, model: Model, device: torch.device) -> TissueMap:
    voxel_mm = model.manifest.network.voxel_mm
    grid = image.grid.with_voxel_size(np.maximum(image.grid.voxel_mm, (voxel_mm, voxel_mm, MIN_SPACING_MM)))
    data = torch.as_tensor(resample_volume(image, grid).data, device=device)
    scan = NetworkInput(data, tuple(grid.voxel_mm.tolist()), estimate_image_noise(data, FOREGROUND_THRESHOLD))
    prediction = model.get_members(device)[0](CascadeInput.from_network_input(scan))
    block_grid = create_block_grid(grid.with_voxel_size(voxel_mm, prediction.image.shape[1:]))
    return TissueMap(prediction.tissue_logits[0].softmax(0).cpu().numpy(), block_grid.affine)


def _remove_small_components(fraction: np.ndarray) -> np.ndarray:
    labels = label_components(fraction > MASK_THRESHOLD)
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    return np.where((labels == 0) | (sizes > MIN_COMPONENT_SIZE_RATIO * sizes.max())[labels], fraction, 0)


def _sharpen_fraction(fraction: Tensor, gain: float) -> Tensor:
    return fraction.mul_(gain).add_(0.5 - gain / 2).clamp_(0, 1)
