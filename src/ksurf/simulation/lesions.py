"""Synthetic lesions and geometric phantoms, which train a network to preserve structures outside its prior."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ksurf.datasets.tissue import TissueIntensities
from ksurf.operators.resampling import gaussian_filter
from ksurf.simulation.random_fields import create_coordinate_grid, create_smooth_field, sample_log_uniform

# Intensities are relative to white matter.
LESION_TYPE_PROBABILITIES = {"small": 0.9, "mass": 0.07, "punctate": 0.03}
DIAMETER_RANGES_MM = {"small": (3, 14), "mass": (14, 50), "punctate": (2, 5)}
HYPOINTENSE_PROBABILITY = 0.45
HYPOINTENSE_RANGE = (0.25, 0.75)
HYPERINTENSE_EXCESS_RANGE = (0.2, 1.3)
PUNCTATE_INTENSITY_RANGE = (3, 10)
LESION_LOG_ASPECT_STD = 0.2
IRREGULAR_BOUNDARY_PROBABILITY = 0.6
IRREGULAR_BOUNDARY_STD = 0.15  # relative to the radius
MAX_TEXTURE_STD = 0.12
DENOISING_SIGMA_VOXELS = 0.7
MIN_CENTER_TISSUE_FRACTION = 0.95

PHANTOM_OUTLINE_RADIUS_RANGE = (0.16, 0.42)  # as a fraction of the volume's size
PHANTOM_OUTLINE_LOG_ASPECT_STD = 0.12
PHANTOM_OUTLINE_NORM_ORDERS = (2, 2, 8)
PHANTOM_MASK_MARGIN_VOXELS = 3
PHANTOM_SHAPE_COUNT_RANGE = (4, 12)  # the upper limit is exclusive
PHANTOM_RADIUS_RANGE_VOXELS = (3, 30)
PHANTOM_LOG_ASPECT_STD = 0.5


def find_lesion_sites(image: Tensor, brain_mask: Tensor, intensities: TissueIntensities) -> Tensor:
    """Return each voxel's fraction of gray and white matter, to which lesions are confined."""
    csf, _, _ = intensities.compute_fractions(gaussian_filter(image, [DENOISING_SIGMA_VOXELS] * 3))
    return brain_mask * (1 - csf)


def add_lesions(
    images: Tensor,
    tissue_fraction: Tensor,
    voxel_mm: float,
    count: int,
    rng: np.random.Generator,
    type_probabilities: Mapping[str, float] = LESION_TYPE_PROBABILITIES,
) -> Tensor:
    """Insert `count` lesions into both `images` (2, x, y, z) in place, and return each voxel's lesion fraction.

    Most lesions are small, and hypointense or hyperintense. Some are masses, and a few are punctate and very bright.
    """
    lesion_fraction = torch.zeros_like(tissue_fraction)
    candidate_centers = (tissue_fraction[::2, ::2, ::2] > MIN_CENTER_TISSUE_FRACTION).nonzero() * 2
    if not len(candidate_centers):
        return lesion_fraction
    for _ in range(count):
        diameter_mm, intensity = _sample_diameter_and_intensity(type_probabilities, rng)
        center = np.array(candidate_centers[rng.integers(len(candidate_centers))].tolist())
        half_width = int(diameter_mm / voxel_mm) + 2
        start = (center - half_width).clip(0)
        window = tuple(map(slice, start, center + half_width + 1))
        local_tissue = tissue_fraction[window]
        center_offset = center - start - (np.array(local_tissue.shape) - 1) / 2
        lesion = _sample_lesion_shape(local_tissue, center_offset, diameter_mm, voxel_mm, rng) * local_tissue
        texture_std = rng.uniform(0, MAX_TEXTURE_STD)
        texture = 1 + texture_std * create_smooth_field(local_tissue, (voxel_mm,) * 3, 2 + diameter_mm / 6, rng)
        for image in images:
            image[window] = torch.lerp(image[window], intensity * texture, lesion)
        lesion_fraction[window] = torch.maximum(lesion_fraction[window], lesion)
    return lesion_fraction


def create_phantom_object(
    shape: tuple[int, ...], rng: np.random.Generator, *, is_uniform: bool
) -> tuple[Tensor, Tensor]:
    """Return an ellipsoid or a box in air, uniform or with shapes inside, and a mask that is slightly larger."""
    interior = torch.ones(shape) if is_uniform else _create_phantom_interior(shape, rng)
    radius = min(shape) * rng.uniform(*PHANTOM_OUTLINE_RADIUS_RANGE)
    norm_order = rng.choice(PHANTOM_OUTLINE_NORM_ORDERS)
    distance = _sample_ellipsoid_distance(
        interior, np.zeros(3), radius, PHANTOM_OUTLINE_LOG_ASPECT_STD, rng, norm_order
    )
    depth = (1 - distance) * radius
    return interior * (depth + 0.5).clamp(0, 1), depth > -PHANTOM_MASK_MARGIN_VOXELS


def _create_phantom_interior(shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    """Return overlapping ellipsoids and boxes of uniform intensity."""
    image = torch.ones(shape)
    for _ in range(rng.integers(*PHANTOM_SHAPE_COUNT_RANGE)):
        center_offset = rng.uniform(-0.3, 0.3, 3) * shape
        radius = sample_log_uniform(rng, PHANTOM_RADIUS_RANGE_VOXELS)
        norm_order = rng.choice([2, np.inf])
        distance = _sample_ellipsoid_distance(image, center_offset, radius, PHANTOM_LOG_ASPECT_STD, rng, norm_order)
        intensity = rng.choice([0, 1, rng.uniform(0.3, 1.8), rng.uniform(0.7, 1.2)])
        image = torch.lerp(image, torch.full_like(image, intensity), ((1 - distance) * radius + 0.5).clamp(0, 1))
    return image


def _sample_diameter_and_intensity(
    type_probabilities: Mapping[str, float], rng: np.random.Generator
) -> tuple[float, float]:
    lesion_type = rng.choice(list(type_probabilities), p=list(type_probabilities.values()))
    diameter_mm = sample_log_uniform(rng, DIAMETER_RANGES_MM[lesion_type])
    if rng.random() < HYPOINTENSE_PROBABILITY:
        intensity = rng.uniform(*HYPOINTENSE_RANGE)
    else:
        intensity = 1 + sample_log_uniform(rng, HYPERINTENSE_EXCESS_RANGE)
    if lesion_type == "punctate":
        intensity = rng.uniform(*PUNCTATE_INTENSITY_RANGE)
    return diameter_mm, intensity


def _sample_lesion_shape(
    like: Tensor, center_offset: np.ndarray, diameter_mm: float, voxel_mm: float, rng: np.random.Generator
) -> Tensor:
    """Return the soft mask of a random ellipsoid, whose boundary may be irregular."""
    distance = _sample_ellipsoid_distance(like, center_offset, diameter_mm / voxel_mm / 2, LESION_LOG_ASPECT_STD, rng)
    if rng.random() < IRREGULAR_BOUNDARY_PROBABILITY:
        perturbation = create_smooth_field(like, (voxel_mm,) * 3, diameter_mm / 2.5, rng)
        distance = distance + IRREGULAR_BOUNDARY_STD * perturbation
    edge_width_mm = sample_log_uniform(rng, (0.5, 1 + diameter_mm / 6))
    return ((1 - distance) * diameter_mm / 2 / edge_width_mm + 0.5).clamp(0, 1)


def _sample_ellipsoid_distance(
    like: Tensor,
    center_offset: np.ndarray,
    radius: float,
    log_aspect_std: float,
    rng: np.random.Generator,
    norm_order: float = 2,
) -> Tensor:
    """Return a distance that is 1 on the surface of a random ellipsoid, or of a box if `norm_order` is infinite.

    `center_offset`, from the center of `like`, and `radius` are in voxels.
    """
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    semi_axes = radius * np.exp(rng.normal(0, log_aspect_std, 3))
    positions = create_coordinate_grid(like.shape, like.device)
    offsets = positions - positions.new_tensor(center_offset)
    return torch.linalg.vector_norm(offsets @ positions.new_tensor(rotation / semi_axes), norm_order, dim=-1)
