"""The baseline without a prior: zero-filled reconstruction and Lanczos interpolation."""

from dataclasses import replace

import torch

from ksurf.core.enhance_options import EnhanceOptions
from ksurf.methods.model_io import Model
from ksurf.methods.postprocessing import postprocess_images
from ksurf.methods.preprocessing import preprocess_scan
from ksurf.methods.reconstruction import Reconstruction
from ksurf.scans.scan import Scan


@torch.inference_mode()
def reconstruct_zero_filled(scan: Scan, model: Model, device: torch.device, options: EnhanceOptions) -> Reconstruction:
    preprocessed = preprocess_scan(scan, device, options)
    zero_filled = preprocessed.normalize_volume(scan.compute_zero_filled())
    image = preprocessed.upsample_image(zero_filled, model.manifest.network.voxel_mm)
    reconstruction = postprocess_images(scan, preprocessed, model, [image])
    return replace(reconstruction, complete_kspace=None if scan.mask is None else scan.data.copy)
