"""Multi-coil preprocessing: coil sensitivity maps from ACS data, and the bias field that prewhitening causes."""

from dataclasses import replace

import torch
from torch import Tensor

from ksurf.methods.network_input import NetworkInput
from ksurf.operators.coils import combine_coils, estimate_coil_maps, root_sum_of_squares
from ksurf.operators.data_consistency import solve_data_consistency
from ksurf.operators.resampling import gaussian_filter

SENSE_RESTARTS = 3
SENSE_REGULARIZATION_WEIGHT = 0.02
BIAS_FIELD_SIGMA_MM = 3.0
MIN_BIAS_FIELD_WEIGHT = 1e-6


def apply_acs_coil_maps(network_input: NetworkInput, coil_images: Tensor, acs_images: Tensor) -> NetworkInput:
    """Replace the coil maps by those of a separate autocalibration (ACS) scan.

    That scan has a different image phase, so the phase is estimated from an initial CG-SENSE reconstruction.
    """

    def replace_coil_maps(coil_maps: Tensor) -> NetworkInput:
        return replace(network_input, image=combine_coils(coil_images, coil_maps), coil_maps=coil_maps)

    pixel_mm = (network_input.voxel_mm[0], network_input.voxel_mm[1])
    acs_maps = estimate_coil_maps(acs_images, pixel_mm)
    acs_input = replace_coil_maps(acs_maps)
    image = torch.zeros_like(network_input.image)
    weights = image.real.new_full((2,), SENSE_REGULARIZATION_WEIGHT)
    for _ in range(SENSE_RESTARTS):
        image, _ = solve_data_consistency(acs_input.apply_normal, acs_input.image, image, weights)
    phase_map = estimate_coil_maps(image[None], pixel_mm)
    return replace_coil_maps(acs_maps * phase_map)


def estimate_whitening_bias_field(network_input: NetworkInput, unwhitened_maps: Tensor) -> Tensor:
    """Return the smooth gain (x, y, slice) that undoes the intensity change caused by prewhitening."""
    weights = network_input.image.abs().square() + MIN_BIAS_FIELD_WEIGHT
    sigmas = [BIAS_FIELD_SIGMA_MM / size for size in network_input.voxel_mm]
    return gaussian_filter(weights * root_sum_of_squares(unwhitened_maps), sigmas) / gaussian_filter(weights, sigmas)
