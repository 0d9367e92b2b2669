"""Inference with a patch-based network, or an ensemble of them."""

import torch

from ksurf.core.devices import has_fast_bfloat16
from ksurf.core.enhance_options import EnhanceOptions
from ksurf.methods.model_io import Model
from ksurf.methods.patch_based.tiling import predict_tiled
from ksurf.methods.postprocessing import postprocess_images
from ksurf.methods.preprocessing import preprocess_scan
from ksurf.methods.reconstruction import Reconstruction
from ksurf.scans.scan import Scan


@torch.inference_mode()
def reconstruct_patch_based(scan: Scan, model: Model, device: torch.device, options: EnhanceOptions) -> Reconstruction:
    preprocessed = preprocess_scan(scan, device, options)
    config = model.manifest.network
    network_input = preprocessed.network_input
    volume = preprocessed.upsample_image(network_input.image[network_input.fov_slices], config.voxel_mm)
    networks = [member.enhance_patches for member in model.get_members(device)]
    use_bfloat16 = has_fast_bfloat16(device)
    with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
        images = predict_tiled(volume, networks, config.stride)
    return postprocess_images(scan, preprocessed, model, list(images.clamp(min=0)), use_bfloat16=use_bfloat16)
