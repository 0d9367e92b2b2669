"""Statistics of one scan that characterize its scanner: acquired resolution, sampling, noise and contrast."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ksurf.methods.network_input import NetworkInput
from ksurf.methods.preprocessing import preprocess_scan
from ksurf.operators.fft import band_limit
from ksurf.operators.in_plane_depth import compute_in_plane_depth
from ksurf.operators.noise import compute_second_differences
from ksurf.operators.resampling import gaussian_filter
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD
from ksurf.repair.resolution.cutoff import estimate_zero_fill_factor
from ksurf.repair.resolution.texture import extract_texture
from ksurf.scans.scan import Scan
from ksurf.workflows.adaptation.sampling_summary import SamplingSummary, summarize_mask

SLAB_MM = 40
HEAD_SIGMA_MM = 2
HEAD_THRESHOLD = 1.3 * FOREGROUND_THRESHOLD
DEEP_BRAIN_DEPTH_MM = 14

# Noise in air.
AIR_SIGMA_MM = 5
AIR_QUANTILE = 0.05
AIR_TOLERANCE = 1.15
MIN_AIR_VOXELS = 300
MIN_NONZERO_AIR_FRACTION = 0.95
MIN_AIR_MEAN_OVER_STD = 1.6  # a Rayleigh distribution has 1.91

# Contrast.
BIAS_FIELD_SIGMA_MM = 15
DENOISING_SIGMA_MM = 1.5
CONTRAST_PERCENTILES = (40, 85)
VENTRICLE_DEPTH_FRACTION = 0.4
BRIGHT_CSF_TAIL_RATIO = 1.3


@dataclass(frozen=True, eq=False)
class ScanStatistics:
    """The slices of a scan that contain the most brain."""

    network_input: NetworkInput
    image: Tensor  # (x, y, slice), the magnitude in units of the intensity scale
    depth_mm: Tensor  # (x, y, slice), the in-plane distance from the head's surface

    @classmethod
    def from_scan(cls, scan: Scan) -> ScanStatistics:
        network_input = preprocess_scan(scan, torch.device("cpu")).network_input
        image = network_input.image[network_input.fov_slices].abs()
        *pixel_mm, spacing_mm = network_input.voxel_mm
        head_mask = _blur_in_plane(image, HEAD_SIGMA_MM, network_input.voxel_mm) > HEAD_THRESHOLD
        depth_mm = compute_in_plane_depth(head_mask.numpy(), pixel_mm)
        slice_count = max(1, round(SLAB_MM / spacing_mm))
        slice_indices = np.sort(np.argsort(depth_mm.sum((0, 1)))[-slice_count:])
        return cls(network_input, image[..., slice_indices], torch.as_tensor(depth_mm[..., slice_indices]))

    @property
    def voxel_mm(self) -> tuple[float, ...]:
        return self.network_input.voxel_mm

    @property
    def deep_brain_mask(self) -> Tensor:
        return self.depth_mm >= self.depth_mm.max().clamp(max=DEEP_BRAIN_DEPTH_MM)

    @cached_property
    def air_noise_std(self) -> float | None:
        """The standard deviation of the darkest air; None if the scanner masked the air, or there is too little."""
        local_mean = _blur_in_plane(self.image, AIR_SIGMA_MM, self.voxel_mm)
        # Noise is spatially uncorrelated, so selecting by the local mean hardly biases a voxel's own value.
        is_dark = local_mean < AIR_TOLERANCE * local_mean.flatten()[::3].quantile(AIR_QUANTILE)
        air = self.image[is_dark & (self.depth_mm == 0)]
        if len(air) <= MIN_AIR_VOXELS or (air > 0).float().mean() <= MIN_NONZERO_AIR_FRACTION:
            return None
        return float(air.std()) if air.mean() > MIN_AIR_MEAN_OVER_STD * air.std() else None

    def summarize_sampling(self) -> SamplingSummary:
        encoding = self.network_input.encoding
        if encoding is None or bool((encoding.density > 0.5).all()):
            return SamplingSummary(self._estimate_zero_fill())
        return summarize_mask((encoding.density.amax(-1) > 0.5).numpy())

    def estimate_noise(self, zero_fill: float, *, use_air: bool) -> float:
        """Return a statistic that grows with the noise. It is biased, so compare it only with a simulation's."""
        if self.network_input.encoding is not None:
            return self.network_input.noise_std
        if use_air and self.air_noise_std:
            return self.air_noise_std
        image = self.image
        if zero_fill > 1:  # crop to the acquired band, in which the noise is white
            for axis in (-3, -2):
                image = band_limit(image, max(8, round(0.9 * image.shape[axis] / zero_fill)), axis).real
        local_power = gaussian_filter(compute_second_differences(image).square(), [2, 2, 0]).movedim(2, 0)
        local_power = functional.interpolate(local_power[None], self.image.shape[:2])[0].movedim(0, 2)
        # The lowest quartile is the most homogeneous tissue, where anatomy contributes least.
        return float(local_power[self.deep_brain_mask].quantile(0.25).sqrt())

    def estimate_contrast(self) -> float:
        """Return the relative difference between two intensity percentiles that approximate gray and white matter."""
        intensities = self._bias_corrected_image[self.deep_brain_mask].numpy()
        lower, upper = np.percentile(intensities, CONTRAST_PERCENTILES).clip(1e-6)
        return float(1 - lower / upper)

    def has_bright_csf(self) -> bool:
        """Return whether the intensities around the ventricles have a longer bright tail than dark tail."""
        is_central = self.depth_mm >= VENTRICLE_DEPTH_FRACTION * self.depth_mm.max()
        low, median, high = np.percentile(self._bias_corrected_image[is_central].numpy(), [3, 50, 97])
        return bool(high - median > BRIGHT_CSF_TAIL_RATIO * (median - low))

    @cached_property
    def _bias_corrected_image(self) -> Tensor:
        weights = self.deep_brain_mask.float()
        blurred_weights = _blur_in_plane(weights, BIAS_FIELD_SIGMA_MM, self.voxel_mm).clamp(min=1e-6)
        bias_field = _blur_in_plane(self.image * weights, BIAS_FIELD_SIGMA_MM, self.voxel_mm) / blurred_weights
        return _blur_in_plane(self.image, DENOISING_SIGMA_MM, self.voxel_mm) / bias_field.clamp(min=1e-3)

    def _estimate_zero_fill(self) -> float:
        """Return the geometric mean of the in-plane zero-fill factors."""
        texture = extract_texture(self.image.numpy(), np.array(self.voxel_mm))
        if texture is None:
            return 1.0
        return math.sqrt(estimate_zero_fill_factor(texture, 0) * estimate_zero_fill_factor(texture, 1))


def _blur_in_plane(image: Tensor, sigma_mm: float, voxel_mm: tuple[float, ...]) -> Tensor:
    return gaussian_filter(image, [sigma_mm / voxel_mm[0], sigma_mm / voxel_mm[1], 0])
