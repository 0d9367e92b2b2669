"""The FiLM conditioning vector: the acquisition parameters that modulate the cascade's layers.

Trained weights depend on the order and scaling of the features.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ksurf.core.contrasts import CONTRAST_NAMES, ContrastName
from ksurf.core.devices import copy_to_device
from ksurf.operators.fft import compute_frequencies, reshape_for_broadcast
from ksurf.operators.slice_profile import DEFAULT_THICKNESS_FRACTION

RING_RADII = (0.08, 0.2, 0.45, 0.85)  # as fractions of the Nyquist frequency
GEOMETRY_FEATURE_COUNT = 5
ACQUISITION_FEATURE_COUNT = GEOMETRY_FEATURE_COUNT + 4
SAMPLING_FEATURE_COUNT = 2 * len(RING_RADII) + 1
# A network without `contrast_conditioning` takes only the basic features.
BASIC_CONDITIONING_SIZE = ACQUISITION_FEATURE_COUNT + SAMPLING_FEATURE_COUNT
CONDITIONING_SIZE = BASIC_CONDITIONING_SIZE + len(CONTRAST_NAMES) + 1

# The values at which the features are zero, and the limits at which they saturate.
TYPICAL_PIXEL_MM = 1.3
TYPICAL_SPACING_MM = 4.5
TYPICAL_NOISE_STD = 0.03
NOISE_STD_OFFSET = 0.003
MAX_NOISE_STD = 1.0
MIN_THICKNESS_FRACTION = 0.4
MAX_THICKNESS_FRACTION = 1.2
MAX_COIL_COUNT = 4


@dataclass(frozen=True)
class ScanDescription:
    """The conditioning values of one scan that are known on the host."""

    voxel_mm: tuple[float, ...]
    thickness_mm: float | None = None
    coil_count: int = 1
    contrast: ContrastName | None = None
    keep_contrast: bool = False

    def compute_features(self) -> list[float]:
        """Return the geometry features, the coil feature, and then the features that follow the basic ones."""
        pixel_x_mm, pixel_y_mm, spacing_mm = self.voxel_mm
        thickness_mm = self.thickness_mm or DEFAULT_THICKNESS_FRACTION * spacing_mm
        thickness_fraction = min(max(thickness_mm / spacing_mm, MIN_THICKNESS_FRACTION), MAX_THICKNESS_FRACTION)
        return [
            2 * math.log(pixel_x_mm / TYPICAL_PIXEL_MM),
            2 * math.log(pixel_y_mm / TYPICAL_PIXEL_MM),
            2 * math.log(spacing_mm / TYPICAL_SPACING_MM),
            float(self.thickness_mm is not None),
            4 * (thickness_fraction - DEFAULT_THICKNESS_FRACTION),
            math.log(min(self.coil_count, MAX_COIL_COUNT)),
            *(float(self.contrast == name) for name in CONTRAST_NAMES),
            float(self.keep_contrast),
        ]


def compute_conditioning(descriptions: list[ScanDescription], noise_std: Tensor, density: Tensor | None) -> Tensor:
    """Return the vectors (batch, CONDITIONING_SIZE). The fixed gains scale each feature to order 1.

    `noise_std` has shape (batch,). The sampling `density` has shape (batch, x, y, slice), and is None for images.
    """
    features = torch.tensor([description.compute_features() for description in descriptions])
    geometry, coils, others = copy_to_device(features, noise_std.device).tensor_split(
        [GEOMETRY_FEATURE_COUNT, GEOMETRY_FEATURE_COUNT + 1], dim=1
    )
    noise_std = noise_std.clamp(max=MAX_NOISE_STD)[:, None]
    noise = [((noise_std + NOISE_STD_OFFSET) / TYPICAL_NOISE_STD).log(), 4 * noise_std.sqrt() - 1]
    is_kspace = torch.full_like(noise_std, -1.0 if density is None else 1.0)
    if density is None:
        sampling = noise_std.new_zeros(len(descriptions), SAMPLING_FEATURE_COUNT)
    else:
        sampling = 2 * _compute_unsampled_fractions(density)
    return torch.cat([geometry, *noise, is_kspace, coils, sampling, others], dim=1)


def _compute_unsampled_fractions(density: Tensor) -> Tensor:
    """Return the unsampled fraction of k-space in each ring near each in-plane axis, and its excess at high |kz|."""
    kx, ky, kz = (2 * compute_frequencies(size, density.device) for size in density.shape[1:])
    k = torch.stack(torch.meshgrid(kx, ky, indexing="ij"))
    radius = torch.hypot(k[0], k[1]).clamp(min=1e-3)
    ring_radii = reshape_for_broadcast(copy_to_device(torch.tensor(RING_RADII), density.device), -4)
    radial_weights = torch.exp(-4 * torch.log(radius / ring_radii).square().clamp(max=5))
    weights = (radial_weights * (k / radius) ** 4 + 1e-9).flatten(0, 1)
    unsampled = 1 - density
    fractions = (unsampled.mean(-1)[:, None] * weights).sum((2, 3)) / weights.sum((1, 2))
    if len(kz) == 1:
        return torch.cat([fractions, torch.zeros_like(fractions[:, :1])], dim=1)
    by_kz = unsampled.mean((1, 2))
    high_kz_excess = (by_kz * kz**2).sum(1) / (kz**2).sum() - by_kz.mean(1)
    return torch.cat([fractions, high_kz_excess[:, None]], dim=1)
