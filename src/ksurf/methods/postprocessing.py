"""Postprocessing: ensemble statistics, uncertainty calibration, and conversion back to the input's units."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ksurf.core.geometry import Volume
from ksurf.methods.error_model import compute_error_terms, predict_error_std
from ksurf.methods.model_io import Model
from ksurf.methods.preprocessing import PreprocessedScan
from ksurf.methods.reconstruction import Reconstruction
from ksurf.methods.tissue_map import TissueMap
from ksurf.scans.scan import Scan


@dataclass(frozen=True, eq=False)
class NormalizedOutput:
    """A method's output in normalized intensity, before calibration."""

    image: Tensor  # at the model's voxel size, like the next two
    std: Tensor
    ensemble_variance: Tensor | None
    low_field: Tensor  # on the acquisition grid, with oversampling
    data_consistent_image: Tensor  # on the acquisition grid, without oversampling
    tissues: TissueMap | None = None


def compute_mean_and_variance(images: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Return the ensemble's mean and, for several members, their population variance."""
    if len(images) == 1:
        return images[0], None
    mean = sum(images[1:], images[0]) / len(images)
    squared_error = sum(((image - mean).square() for image in images), torch.zeros_like(mean))
    return mean, squared_error / len(images)


def postprocess_images(
    scan: Scan, preprocessed: PreprocessedScan, model: Model, images: Sequence[Tensor], *, use_bfloat16: bool = False
) -> Reconstruction:
    """Average the members' normalized `images`, and add the uncertainty that the error model predicts."""
    network_input = preprocessed.network_input
    voxel_mm = model.manifest.network.voxel_mm
    image, variance = compute_mean_and_variance(images)
    terms = compute_error_terms(image, variance, voxel_mm, network_input.noise_std, scan.sampling_fraction)
    std = predict_error_std(image, terms, model.manifest.calibration.terms)
    low_field = network_input.image.clone()
    if scan.is_complex:
        low_field[network_input.fov_slices] = preprocessed.downsample_image(image, voxel_mm).to(low_field)
    data_consistent_image = network_input.restore_acquired_samples(low_field)[network_input.fov_slices]
    output = NormalizedOutput(image, std, variance, low_field, data_consistent_image)
    return build_reconstruction(scan, preprocessed, model, output, use_bfloat16=use_bfloat16)


def build_reconstruction(
    scan: Scan, preprocessed: PreprocessedScan, model: Model, output: NormalizedOutput, *, use_bfloat16: bool
) -> Reconstruction:
    """Apply the calibration factor to the standard deviation, and convert `output` to the input's units."""
    grid = preprocessed.grid.with_voxel_size(model.manifest.network.voxel_mm, output.image.shape)
    gain = preprocessed.compute_gain(grid)
    ensemble_std = None
    if output.ensemble_variance is not None:
        ensemble_std = Volume(output.ensemble_variance.sqrt().cpu().numpy() * gain, grid.affine)
    data_consistent_image = output.data_consistent_image.cpu().numpy() * preprocessed.compute_gain(preprocessed.grid)
    brain_intensity = None
    if (tissues := output.tissues) is not None:
        brain_intensity = tissues.measure_brain_intensity(Volume(data_consistent_image, preprocessed.grid.affine))
    intensity_scale = brain_intensity or preprocessed.intensity_scale
    noise_std = preprocessed.network_input.noise_std * preprocessed.intensity_scale
    calibration = model.manifest.calibration
    calibration_factor = calibration.get_factor(scan.contrast, is_kspace=scan.is_complex)
    calibration_factor *= calibration.compute_noise_factor(noise_std / intensity_scale)
    return Reconstruction(
        image=Volume(output.image.clamp(min=0).cpu().numpy() * gain + preprocessed.offset, grid.affine),
        std=Volume(output.std.cpu().numpy() * (calibration_factor * gain), grid.affine),
        ensemble_std=ensemble_std,
        data_consistent_image=Volume(data_consistent_image + preprocessed.offset, preprocessed.grid.affine),
        complete_kspace=preprocessed.defer_kspace_completion(scan, output.low_field),
        intensity_scale=intensity_scale,
        noise_std=noise_std,
        precision="bfloat16" if use_bfloat16 else "float32",
        tissues=tissues,
    )
