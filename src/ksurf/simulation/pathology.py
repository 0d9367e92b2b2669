"""Pathology and extracerebral contrast for a batch of patches (batch, x, y, z), with no host synchronization."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ksurf.core.threads import map_in_threads
from ksurf.operators.fft import reshape_for_broadcast
from ksurf.operators.resampling import gaussian_filter
from ksurf.simulation.batching import broadcast_per_example, sample_sometimes
from ksurf.simulation.lesions import add_lesions
from ksurf.simulation.random_fields import create_smooth_field

TILE_SIZE_MM = 128
TILE_VOLUME_PER_LESION_RANGE_ML = (6, 50)  # far denser than in patients, so that a small batch holds several
TILE_LESION_PROBABILITIES = {"small": 0.965, "mass": 0.015, "punctate": 0.02}
FAINT_CONTRAST_FACTOR = (0.2, (0.45, 1.0))  # a probability, and the range of the factor

# Edema: the part of a smooth field of unit variance above a threshold.
EDEMA_LENGTH_RANGE_MM = (14, 45)
EDEMA_THRESHOLD_RANGE = (0.6, 1.6)
EDEMA_EDGE_WIDTH_RANGE = (0.1, 0.9)
EDEMA_TEXTURE_LENGTH_MM = 7
MAX_EDEMA_TEXTURE_STD = 0.25  # of the edema's contrast
CORTICAL_INVOLVEMENT = (0.3, (0.5, 1.0))  # a probability, and the range of the edema's opacity in gray matter
# Relative to white matter.
T1W_EDEMA_INTENSITY_RANGE = (0.6, 0.94)
T2W_EDEMA_INTENSITY_RANGE = (1.12, 2.1)

ATROPHY_ITERATION_RANGE = (1, 4)  # each widens a sulcus by about 1 mm; the upper limit is exclusive
# The subarachnoid space of an atrophied brain. A depth is a value of the blurred brain mask, 0.5 at its surface.
SUBARACHNOID_SIGMA_MM = 5
SUBARACHNOID_LENGTH_MM = 60
SUBARACHNOID_DEPTH_RANGE = (0.5, 0.85)
SUBARACHNOID_DEPTH_STD = 0.15
MAX_SUBARACHNOID_DEPTH = 0.95
SUBARACHNOID_EDGE_GAIN = 10

# Each pair is a probability and a range.
SCALP_REMAPPING_AMPLITUDE = (0.7, (0.0, 0.55))
SCALP_REMAPPING_FREQUENCY_RANGE = (2, 7)
SCALP_TEXTURE_STD = (0.7, (0.0, 0.3))
SCALP_TEXTURE_LENGTH_RANGE_MM = (10, 30)
FLUID_INTENSITY = (0.4, (0.5, 3.2))
FLUID_SOURCE_RANGE = (0.08, 0.42)  # the T1w intensities of the eyes and the spinal canal


class LesionTiles:
    """Precomputed periodic volumes of synthetic lesions, from which a batch takes crops at random offsets."""

    def __init__(self, tile_count: int, voxel_mm: float, seed: int, device: torch.device) -> None:
        volumes_ml = np.geomspace(*TILE_VOLUME_PER_LESION_RANGE_ML, tile_count)
        rngs = np.random.default_rng(seed).spawn(tile_count)
        tiles = map_in_threads(lambda index: _create_tile(voxel_mm, volumes_ml[index], rngs[index]), range(tile_count))
        self.tiles = torch.stack(tiles, dim=1).to(device)

    def sample_lesions(self, shape: Sequence[int], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return the premultiplied intensity and the opacity of lesions, each of `shape` (batch, x, y, z)."""
        device = self.tiles.device
        count, *sizes = shape
        _, tile_count, tile_size, *_ = self.tiles.shape
        tile_indices = broadcast_per_example(rng.integers(tile_count, size=count), device).long()
        starts = broadcast_per_example(rng.integers(tile_size, size=(3, count)), device).long()
        directions = broadcast_per_example(rng.choice([-1, 1], (3, count)), device).long()
        ranges = [reshape_for_broadcast(torch.arange(sizes[axis], device=device), axis) for axis in (-3, -2, -1)]
        x, y, z = ((starts[axis] + directions[axis] * ranges[axis]) % tile_size for axis in rng.permutation(3).tolist())
        intensity, opacity = self.tiles[:, tile_indices, x, y, z].float()
        factor = broadcast_per_example(sample_sometimes(rng, *FAINT_CONTRAST_FACTOR, count, 1), device)
        return torch.lerp(opacity, intensity, factor), opacity


def _create_tile(voxel_mm: float, volume_per_lesion_ml: float, rng: np.random.Generator) -> Tensor:
    shape = (round(TILE_SIZE_MM / voxel_mm),) * 3
    on_black_and_white = torch.stack([torch.zeros(shape), torch.ones(shape)])
    lesion_count = round(TILE_SIZE_MM**3 / 1000 / volume_per_lesion_ml)
    add_lesions(on_black_and_white, torch.ones(shape), voxel_mm, lesion_count, rng, TILE_LESION_PROBABILITIES)
    on_black, on_white = on_black_and_white
    return torch.stack([on_black, 1 - on_white + on_black]).half()


def sample_edema(
    tissue: Tensor, white_matter: Tensor, is_t1w: np.ndarray, voxel_mm: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the intensity and the opacity of large, faint lesions, which mostly spare the cortex.

    In T1w they have about the intensity of gray matter, so they teach a network not to draw a cortex into them.
    """
    count = len(tissue)
    broadcast = partial(broadcast_per_example, device=tissue.device)
    field = create_smooth_field(tissue, (voxel_mm,) * 3, rng.uniform(*EDEMA_LENGTH_RANGE_MM), rng)
    threshold = broadcast(rng.uniform(*EDEMA_THRESHOLD_RANGE, count))
    opacity = ((field - threshold) / broadcast(rng.uniform(*EDEMA_EDGE_WIDTH_RANGE, count))).clamp(0, 1)
    extent = tissue * white_matter.clamp(min=broadcast(sample_sometimes(rng, *CORTICAL_INVOLVEMENT, count)))
    t1w_intensity = rng.uniform(*T1W_EDEMA_INTENSITY_RANGE, count)
    contrast = np.where(is_t1w, t1w_intensity, rng.uniform(*T2W_EDEMA_INTENSITY_RANGE, count)) - 1
    texture = create_smooth_field(tissue, (voxel_mm,) * 3, EDEMA_TEXTURE_LENGTH_MM, rng)
    texture_std = contrast * rng.uniform(0, MAX_EDEMA_TEXTURE_STD, count)
    return torch.addcmul(broadcast(1 + contrast), texture, broadcast(texture_std)), opacity * extent


def erode_tissue(image: Tensor, voxel_mm: float, rng: np.random.Generator) -> Tensor:
    """Widen the sulci and the ventricles of the T1w `image` (x, y, z), as atrophy does, by gray-level erosion."""
    for _ in range(rng.integers(*ATROPHY_ITERATION_RANGE)):
        for axis, size in enumerate(image.shape):
            padded = torch.cat([image.narrow(axis, 0, 1), image, image.narrow(axis, size - 1, 1)], axis)
            neighbors = torch.minimum(padded.narrow(axis, 0, size), padded.narrow(axis, 2, size))
            image = torch.lerp(image, torch.minimum(image, neighbors), min(1, 0.5 / voxel_mm))
    return image


def sample_subarachnoid_space(brain_mask: Tensor, voxel_mm: float, rng: np.random.Generator) -> Tensor:
    """Return the opacity of a layer of varying thickness under the surface of `brain_mask` (x, y, z)."""
    blurred_mask = gaussian_filter(brain_mask, [SUBARACHNOID_SIGMA_MM / voxel_mm] * 3)
    field = create_smooth_field(brain_mask, (voxel_mm,) * 3, SUBARACHNOID_LENGTH_MM, rng)
    depth = (rng.uniform(*SUBARACHNOID_DEPTH_RANGE) + SUBARACHNOID_DEPTH_STD * field).clamp(max=MAX_SUBARACHNOID_DEPTH)
    return ((depth - blurred_mask) * SUBARACHNOID_EDGE_GAIN).clamp(0, 1) * brain_mask


def vary_extracerebral_contrast(image: Tensor, voxel_mm: float, rng: np.random.Generator) -> Tensor:
    """Remap `image` by a random, often non-monotonic curve, so that no extracerebral tissue has a fixed intensity."""
    count = len(image)
    broadcast = partial(broadcast_per_example, device=image.device)
    frequency = broadcast(rng.uniform(*SCALP_REMAPPING_FREQUENCY_RANGE, count))
    wave = torch.sin(torch.addcmul(broadcast(rng.uniform(0, 2 * np.pi, count)), image, frequency))
    field = create_smooth_field(image, (voxel_mm,) * 3, rng.uniform(*SCALP_TEXTURE_LENGTH_RANGE_MM), rng)
    log_gain = wave * broadcast(sample_sometimes(rng, *SCALP_REMAPPING_AMPLITUDE, count))
    log_gain = torch.addcmul(log_gain, field, broadcast(sample_sometimes(rng, *SCALP_TEXTURE_STD, count)))
    minimum, maximum = FLUID_SOURCE_RANGE
    is_dark_tissue = (2 - 4 * (image - (minimum + maximum) / 2).abs() / (maximum - minimum)).clamp(0, 1)
    fluid = is_dark_tissue * (2 * field).clamp(0, 1)
    return torch.addcmul(image * log_gain.exp(), fluid, broadcast(sample_sometimes(rng, *FLUID_INTENSITY, count)))
