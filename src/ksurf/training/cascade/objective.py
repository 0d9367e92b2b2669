"""The cascade's loss (RMS, L1, SSIM, pinball and tissue terms), its voxel weights and its validation PSNR."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ksurf.core.tissues import TISSUE_NAMES
from ksurf.methods.cascade.inputs import CascadeInput
from ksurf.methods.cascade.network import Cascade, Prediction
from ksurf.operators.resampling import gaussian_filter
from ksurf.training.cascade.config import LossConfig

INTERVAL_COVERAGE = 0.9
VOXEL_AXES = (-3, -2, -1)
INTENSITY_SIGMA_MM = 2.0  # smooths the image from which the voxel weights are derived
BORDER_VOXELS = 2  # a patch wraps around in k-space, so its in-plane border has no weight
MIN_LESION_VOLUME_MM3 = 28
LESION_VOLUME_EXPONENT = 0.9
OTHER_LESION_FACTOR = 0.1  # real lesions and edema are large, and would otherwise dominate
QUANTILE_LESION_FACTOR = 0.1  # of the lesion weight, so that the uncertainty is higher where a lesion may be
VENTRICLE_FACTOR = 4  # of the cross-entropy between the lateral ventricles and other CSF, which are small
SSIM_STRIDE = 2
SSIM_PRIOR_VOXEL_COUNT = 125  # added to the normalizer, as a patch may hold hardly any brain
RMS_EPSILON = 1e-6  # keeps the gradient of the square root finite
LOG_ERROR_EPSILON = 1e-3
PSNR_EPSILON = 1e-4  # limits an example to 40 dB


@dataclass(frozen=True, eq=False)
class Batch:
    """Training examples. Unless noted, the tensors have shape (batch, x, y, z) at the model's voxel size."""

    inputs: CascadeInput
    target: Tensor
    brain_mask: Tensor
    voxel_weight: Tensor
    lesion_weight: Tensor  # added to `voxel_weight` in the error terms
    tissue_fractions: Tensor  # shaped like the logits; they sum to less than 1 in brain whose tissue is unknown
    low_field_target: Tensor | None  # the noise-free, coil-combined slices: the target of the unrolled stage


class Objective(nn.Module):
    """Maps a batch to its mean loss."""

    def __init__(self, network: Cascade, config: LossConfig) -> None:
        super().__init__()
        self.network = network
        self.config = config

    def forward(self, batch: Batch) -> Tensor:
        return compute_losses(self.network(batch.inputs), batch, self.config).mean()


def compute_intensity_weight(image: Tensor, config: LossConfig) -> Tensor:
    """Down-weight bright voxels, so that the large errors of scalp or CSF do not dominate those of the brain."""
    return (image / config.bright_threshold).clamp(min=1) ** -2


def compute_voxel_weight(image: Tensor, brain_mask: Tensor, voxel_mm: float, config: LossConfig) -> Tensor:
    """Weight the brain, extracerebral tissue and air of the normalized low-field `image` (..., x, y, z)."""
    smoothed = gaussian_filter(image, [INTENSITY_SIGMA_MM / voxel_mm] * 3)
    intensity_weight = compute_intensity_weight(smoothed, config)
    is_air = smoothed < config.air_threshold
    outside_weight = torch.where(is_air, config.air_weight, config.extracerebral_weight * intensity_weight)
    weight = torch.lerp(outside_weight, intensity_weight.sqrt(), brain_mask)
    for border in (slice(BORDER_VOXELS), slice(-BORDER_VOXELS, None)):
        weight[..., border, :, :].zero_()
        weight[..., border, :].zero_()
    return weight


def compute_lesion_weight(
    synthetic_lesions: Tensor, other_lesions: Tensor, target: Tensor, voxel_mm: float, config: LossConfig
) -> Tensor:
    """Weight lesion voxels by nearly the inverse of the lesion's volume, so that small lesions affect the loss.

    Dark lesions resemble anatomy, which the network preserves anyway. Bright ones resemble noise, and weigh more.
    """
    sigma_mm = config.lesion_sigma_mm
    local_fraction = gaussian_filter(torch.maximum(synthetic_lesions, other_lesions), [sigma_mm / voxel_mm] * 3)
    local_volume_mm3 = local_fraction * ((2 * math.pi) ** 1.5 * sigma_mm**3)
    normalizer = local_volume_mm3.clamp(min=MIN_LESION_VOLUME_MM3) ** LESION_VOLUME_EXPONENT
    weight = config.lesion_weight * torch.maximum(synthetic_lesions, OTHER_LESION_FACTOR * other_lesions) / normalizer
    weight = torch.where(target > 1, config.bright_lesion_factor * weight, weight)
    return weight * compute_intensity_weight(target, config)


def compute_losses(prediction: Prediction, batch: Batch, config: LossConfig) -> Tensor:
    """Return the loss of each example. RMS and L1 errors give hard and easy scans gradients of similar size."""
    weight = batch.voxel_weight + batch.lesion_weight
    error = prediction.image - batch.target
    absolute_error = error.abs()
    losses = (_compute_mean(error.square(), weight) + RMS_EPSILON).sqrt()
    losses = losses + config.l1_weight * _compute_mean(absolute_error, weight)

    brain_weight = (batch.voxel_weight * batch.brain_mask)[..., ::SSIM_STRIDE, ::SSIM_STRIDE, ::SSIM_STRIDE]
    dissimilarity = compute_dissimilarity(prediction.image, batch.target, config)
    losses = losses + config.ssim_weight * _compute_mean(dissimilarity, brain_weight, SSIM_PRIOR_VOXEL_COUNT)

    # The pinball loss is minimal where the predicted quantile exceeds the error in `INTERVAL_COVERAGE` of the voxels.
    excess = (absolute_error.detach() + LOG_ERROR_EPSILON).log() - prediction.log_error_quantile
    pinball = functional.leaky_relu(excess, (INTERVAL_COVERAGE - 1) / INTERVAL_COVERAGE)
    quantile_weight = batch.voxel_weight.add(batch.lesion_weight, alpha=QUANTILE_LESION_FACTOR)
    losses = losses + config.quantile_weight * INTERVAL_COVERAGE * _compute_mean(pinball, quantile_weight)

    if prediction.tissue_logits is not None:
        tissue_losses = compute_tissue_losses(prediction.tissue_logits, batch.tissue_fractions, config.mask_weight)
        losses = losses + config.tissue_weight * tissue_losses
    if batch.low_field_target is None:
        return losses
    squared_error = torch.view_as_real(prediction.low_field - batch.low_field_target).square().sum(-1)
    intensity_weight = compute_intensity_weight(batch.low_field_target.abs(), config).sqrt()
    return losses + config.low_field_weight * ((squared_error * intensity_weight).mean(VOXEL_AXES) + RMS_EPSILON).sqrt()


def compute_dissimilarity(image: Tensor, target: Tensor, config: LossConfig) -> Tensor:
    """Return one minus SSIM's contrast and structure terms at every `SSIM_STRIDE`-th voxel. It penalizes blurred edges.

    The map is suppressed where `target` is flat, as it would teach the network to erase faint lesions there.
    """
    image_mean, target_mean, image_power, target_power, error_power = (
        gaussian_filter(values, [config.ssim_sigma_voxels] * 3, SSIM_STRIDE)
        for values in (image, target, image.square(), target.square(), (image - target).square())
    )
    image_variance = (image_power - image_mean.square()).clamp(min=0)
    target_variance = (target_power - target_mean.square()).clamp(min=0)
    error_variance = error_power - (image_mean - target_mean).square()
    dissimilarity = error_variance / (image_variance + target_variance + config.ssim_flat_variance)
    return dissimilarity * (target_variance / (target_variance + config.ssim_flat_variance)).square()


def compute_tissue_losses(logits: Tensor, fractions: Tensor, mask_weight: float) -> Tensor:
    """Return each example's cross-entropy. Brain of unknown tissue only has to differ from the background.

    `mask_weight` applies to the two distinctions that need the whole head: the brain, and its lateral ventricles.
    """
    log_brain = logits[:, 1:].logsumexp(1)
    mask_loss = functional.binary_cross_entropy_with_logits(logits[:, 0] - log_brain, fractions[:, 0], reduction="none")
    tissue_loss = fractions[:, 1:].sum(1) * log_brain - (fractions[:, 1:] * logits[:, 1:]).sum(1)
    fluids = [TISSUE_NAMES.index("csf"), TISSUE_NAMES.index("lateral_ventricles")]
    log_fluid = torch.logaddexp(*(logits[:, index] for index in fluids))
    for index in fluids:
        mask_loss = mask_loss + VENTRICLE_FACTOR * fractions[:, index] * (log_fluid - logits[:, index])
    return tissue_loss.add(mask_loss, alpha=mask_weight).mean(VOXEL_AXES)


def compute_weighted_psnrs(prediction: Prediction, batch: Batch) -> Tensor:
    """Return each example's PSNR in dB under the loss's voxel weights, with the deep brain's intensity as the peak."""
    squared_error = (prediction.image - batch.target).square()
    return -10 * (_compute_mean(squared_error, batch.voxel_weight + batch.lesion_weight) + PSNR_EPSILON).log10()


def _compute_mean(values: Tensor, weight: Tensor, prior_weight: float = 0.0) -> Tensor:
    return (values * weight).sum(VOXEL_AXES) / (weight.sum(VOXEL_AXES) + prior_weight)
