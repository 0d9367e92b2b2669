"""LRTV super-resolution (Shi et al., 2015): low-rank and total variation regularization, solved by ADMM.

The forward model is the scan's own slice profile and in-plane sampling.
"""

import math

import torch
from torch import Tensor

from ksurf.core.enhance_options import EnhanceOptions
from ksurf.methods.model_io import Model
from ksurf.methods.postprocessing import postprocess_images
from ksurf.methods.preprocessing import preprocess_scan
from ksurf.methods.reconstruction import Reconstruction
from ksurf.methods.registry import LrtvConfig
from ksurf.operators.resampling import apply_matrix, compute_centered_positions, create_interpolation_matrix
from ksurf.operators.slice_profile import DEFAULT_THICKNESS_FRACTION, apply_slice_profile
from ksurf.scans.scan import Scan

ADMM_ITERATIONS = 5
GRADIENT_STEPS = 6  # in each ADMM iteration
INITIAL_RHO = 0.02
RHO_GROWTH = 1.05
NESTEROV_MOMENTUM = 0.7
TV_EPSILON = 0.02  # total variation is smoothed below this gradient, in normalized intensity per voxel
DIFFERENCE_NORM_SQUARED = 12  # upper bound for the 3D finite difference operator
AXIS_COUNT = 3


@torch.inference_mode()
def reconstruct_lrtv(scan: Scan, model: Model, device: torch.device, options: EnhanceOptions) -> Reconstruction:
    preprocessed = preprocess_scan(scan, device, options)
    config = model.manifest.network
    input_voxel_mm = preprocessed.network_input.voxel_mm
    slices = preprocessed.normalize_volume(scan.compute_zero_filled())
    initial_image = preprocessed.upsample_image(slices, config.voxel_mm)
    thickness_mm = scan.thickness_mm or DEFAULT_THICKNESS_FRACTION * input_voxel_mm[2]
    matrices = []
    for axis, size in enumerate(initial_image.shape):
        step = input_voxel_mm[axis] / config.voxel_mm
        centers = compute_centered_positions(size, slices.shape[axis], step)
        if axis < 2:
            matrices.append(create_interpolation_matrix(size, centers, step))
        else:
            matrices.append(apply_slice_profile(torch.eye(size), centers, thickness_mm / config.voxel_mm).T)
    return postprocess_images(scan, preprocessed, model, [solve_lrtv(slices, initial_image, matrices, config)])


def solve_lrtv(slices: Tensor, initial_image: Tensor, matrices: list[Tensor], config: LrtvConfig) -> Tensor:
    """Minimize |A x - slices|^2 / 2|A|^2 + tv TV(x) + rank mean(nuclear norms of x's unfoldings), over x >= 0.

    A applies one of `matrices` along each axis. Each nuclear norm is weighted by the square root of its unfolding's
    column count, so that one `rank` suits volumes of any size.
    """
    matrices = [matrix.to(initial_image) for matrix in matrices]
    squared_norm = math.prod(float(torch.linalg.matrix_norm(matrix.cpu(), 2)) ** 2 for matrix in matrices)
    image = initial_image.clamp(min=0).contiguous()
    previous_image = image
    consensus = image
    duals = [torch.zeros_like(image) for _ in range(AXIS_COUNT)]
    rho = INITIAL_RHO
    for _ in range(ADMM_ITERATIONS):
        total_rho = AXIS_COUNT * rho
        step_size = 1 / (1 + DIFFERENCE_NORM_SQUARED * config.tv / TV_EPSILON + total_rho)  # 1 / Lipschitz constant
        for _ in range(GRADIENT_STEPS):
            extrapolated = torch.lerp(previous_image, image, 1 + NESTEROV_MOMENTUM)
            gradient = _compute_data_gradient(extrapolated, slices, matrices, squared_norm)
            gradient.add_(extrapolated - consensus, alpha=total_rho)
            gradient.add_(compute_tv_gradient(extrapolated), alpha=config.tv)
            previous_image = image
            image = extrapolated.sub_(gradient, alpha=step_size).clamp_(min=0)
        consensus = torch.zeros_like(image)
        for axis, dual in enumerate(duals):
            low_rank = threshold_singular_values(image + dual, axis, config.rank / total_rho)
            dual += image - low_rank
            consensus += (low_rank - dual) / AXIS_COUNT
        rho *= RHO_GROWTH
    return image


def _compute_data_gradient(image: Tensor, slices: Tensor, matrices: list[Tensor], squared_norm: float) -> Tensor:
    for axis in (2, 1, 0):
        image = apply_matrix(image, matrices[axis], axis)
    gradient = (image - slices) / squared_norm
    for axis in (0, 1, 2):
        gradient = apply_matrix(gradient, matrices[axis].T, axis)
    return gradient


def compute_tv_gradient(image: Tensor) -> Tensor:
    """Return the gradient of the smoothed isotropic total variation."""
    differences = [image.diff(dim=axis, append=image.narrow(axis, -1, 1)) for axis in range(AXIS_COUNT)]
    squared_magnitude = torch.full_like(image, TV_EPSILON**2)
    for difference in differences:
        squared_magnitude.addcmul_(difference, difference)
    inverse_magnitude = squared_magnitude.rsqrt_()
    gradient = torch.zeros_like(image)
    for axis, difference in enumerate(differences):
        length = image.shape[axis] - 1
        gradient -= difference.mul_(inverse_magnitude)
        gradient.narrow(axis, 1, length).add_(difference.narrow(axis, 0, length))
    return gradient


def threshold_singular_values(volume: Tensor, axis: int, threshold: float) -> Tensor:
    """Soft-threshold the singular values of the unfolding along `axis`, by `threshold` * sqrt(column count)."""
    unfolding = volume.movedim(axis, 0).flatten(1)
    eigenvalues, eigenvectors = torch.linalg.eigh((unfolding @ unfolding.T).cpu().double() / unfolding.shape[1])
    gains = (1 - threshold / eigenvalues.clamp(min=1e-20).sqrt()).clamp(min=0)
    return apply_matrix(volume, ((eigenvectors * gains) @ eigenvectors.T).float(), axis)
