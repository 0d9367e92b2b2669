"""Inference with a cascade model: ensemble averaging, the intensity scale from the brain mask, and the uncertainty."""

import numpy as np
import torch
from torch import Tensor

from ksurf.core.devices import has_fast_bfloat16
from ksurf.core.enhance_options import EnhanceOptions
from ksurf.core.geometry import Volume
from ksurf.methods.cascade.back_projection import back_project_residual, match_scanned_contrast
from ksurf.methods.cascade.brain_mask import predict_tissues
from ksurf.methods.cascade.inputs import CascadeInput
from ksurf.methods.cascade.network import MAX_INTENSITY
from ksurf.methods.cascade.uncertainty import filter_quantile
from ksurf.methods.manifest import UnsharpMask
from ksurf.methods.model_io import Model
from ksurf.methods.postprocessing import NormalizedOutput, build_reconstruction, compute_mean_and_variance
from ksurf.methods.preprocessing import PreprocessedScan, preprocess_scan
from ksurf.methods.reconstruction import INTERVAL_Z_SCORE, Reconstruction
from ksurf.operators.resampling import gaussian_filter
from ksurf.scans.scan import Scan

# Two standard deviations of the large errors of the intensity scale in training. Beyond it, the network runs again.
MAX_SCALE_ERROR = 1.8


@torch.inference_mode()
def reconstruct_cascade(scan: Scan, model: Model, device: torch.device, options: EnhanceOptions) -> Reconstruction:
    preprocessed = preprocess_scan(scan, device, options)
    reconstruction = _run_cascade(scan, preprocessed, model, device)
    scale_error = reconstruction.intensity_scale / preprocessed.intensity_scale
    if 1 / MAX_SCALE_ERROR < scale_error < MAX_SCALE_ERROR:
        return reconstruction
    del reconstruction
    return _run_cascade(scan, preprocessed.rescale_intensity(scale_error), model, device)


def _run_cascade(scan: Scan, preprocessed: PreprocessedScan, model: Model, device: torch.device) -> Reconstruction:
    network_input = preprocessed.network_input
    inference = model.manifest.inference
    use_bfloat16 = has_fast_bfloat16(device)
    inputs = CascadeInput.from_network_input(network_input)
    with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
        predictions = [
            member(inputs, mirror_averaging=inference.mirror_averaging) for member in model.get_members(device)
        ]
    image, variance = compute_mean_and_variance([prediction.image[0] for prediction in predictions])
    planes_per_slice = network_input.voxel_mm[2] / model.manifest.network.voxel_mm
    if inference.unsharp_mask is not None:
        image = apply_unsharp_mask(image, inference.unsharp_mask, planes_per_slice, network_input.noise_std)
    low_field = _compute_mean([prediction.low_field[0] for prediction in predictions])
    if network_input.keep_contrast and not model.manifest.network.contrast_conditioning:
        scanned = low_field[network_input.fov_slices]
        scanned = scanned.abs() if scanned.is_complex() else scanned
        image = match_scanned_contrast(image, scanned, preprocessed, model.manifest.network.voxel_mm)
    quantiles = [prediction.log_error_quantile[0].exp().clamp(max=MAX_INTENSITY) for prediction in predictions]
    quantile = filter_quantile(_compute_mean(quantiles), planes_per_slice, stripe_removal=inference.stripe_removal)
    std = quantile / INTERVAL_Z_SCORE
    if variance is not None:
        std = (std.square() + variance).sqrt()
    data_consistent_image = _compute_mean([prediction.data_consistent_image[0] for prediction in predictions])
    logits = [prediction.tissue_logits[0] for prediction in predictions if prediction.tissue_logits is not None]
    with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
        tissues = predict_tissues(
            Volume(data_consistent_image.cpu().numpy(), preprocessed.grid.affine),
            preprocessed.grid.with_voxel_size(model.manifest.network.voxel_mm, image.shape),
            _compute_mean(logits) if logits else None,
            device,
        )
    if inference.back_projection:
        brain_mask = tissues.compute_brain_mask(preprocessed.grid)
        image += inference.back_projection * back_project_residual(
            image, data_consistent_image, brain_mask, preprocessed, model.manifest.network.voxel_mm
        )
    output = NormalizedOutput(
        image=image,
        std=std,
        ensemble_variance=variance,
        low_field=low_field,
        data_consistent_image=data_consistent_image,
        tissues=tissues,
    )
    return build_reconstruction(scan, preprocessed, model, output, use_bfloat16=use_bfloat16)


def apply_unsharp_mask(image: Tensor, unsharp_mask: UnsharpMask, planes_per_slice: float, noise_std: float) -> Tensor:
    """Sharpen `image` (x, y, z) through-plane. The amount depends on `noise_std`, as the network's smoothing does."""
    amount = float(np.interp(noise_std, unsharp_mask.noise_stds, unsharp_mask.amounts))
    clipped = image.clamp(max=unsharp_mask.max_intensity)
    blurred = gaussian_filter(clipped, [unsharp_mask.sigma_slices * planes_per_slice])
    return image + amount * (clipped - blurred)


def _compute_mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)
