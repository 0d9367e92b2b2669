"""Lateral ventricle segmentation of a T1-weighted subject, by a marker-based watershed of its CSF.

Ventricles border on white matter, whereas sulci and most cisterns border on cortex. That difference and the position
in the brain select the markers. The watershed then separates the basins at membranes and narrow connections.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import watershed
from torch import Tensor

from ksurf.datasets.subjects import Subject
from ksurf.operators.resampling import gaussian_filter

# Positions are RAS offsets from the brain's centroid, scaled to a brain with these standard deviations.
REFERENCE_STD_MM = (32.0, 40.0, 30.0)
BOX_MM = ((-48, -72, -46), (48, 66, 42))
MIN_BOX_VOXELS = 8
SEED_RADII_MM = (36, 54, 36)  # of an ellipsoid at the centroid
MIN_SEED_HEIGHT_MM = -2
MIN_SEED_LATERAL_MM = 4
MIDLINE_HALF_WIDTH_MM = 2
MIDLINE_ANGLES = np.radians(np.arange(-12, 13, 2))
MAX_MIDLINE_OFFSET_MM = 6
MIDLINE_SAMPLE_COUNT = 50_000
THIRD_VENTRICLE_OFFSET_MM = 17  # below the centroid of the seeds
MAX_THIRD_VENTRICLE_ANTERIOR_MM = 8
BASAL_CISTERN_OFFSET_MM = 34  # below the centroid of the seeds
MIN_TEMPORAL_HORN_LATERAL_MM = 16

DENOISING_SIGMA_MM = 0.6
BOTTLENECK_SIGMA_MM = 1.5
WALL_SIGMA_MM = 3.0
WALL_DISTANCE_MM = 2.0  # from CSF, less than the cortical thickness
ROOF_DISTANCES_MM = (4, 6, 8, 10, 12)  # along each of the lateral and superior axes
MIN_CSF_FRACTION = 0.5
MIN_BASIN_CSF_FRACTION = 0.2
MIN_SEED_WALL_FRACTION = 0.55
MIN_SEED_ROOF_FRACTION = 0.6
MAX_SULCUS_WALL_FRACTION = 0.15
MIN_SEED_ML = 0.03
MIN_SEED_SIZE_RATIO = 0.05  # to the largest seed
MARGIN_MM = 2.0
PLEXUS_SIGMA_MM = 2.5
MIN_PLEXUS_NEIGHBOR_FRACTION = 0.4

VENTRICLE_LABEL = 1
BACKGROUND_LABEL = 2


@dataclass(frozen=True)
class _CentralBox:
    """The tissue maps (x, y, z) around the ventricles, and coordinates that broadcast to them."""

    image: np.ndarray
    csf: np.ndarray
    white: np.ndarray  # 1 in lesions, which mostly replace white matter
    brain_mask: np.ndarray  # without lesions
    lateral_mm: np.ndarray  # signed, from the midsagittal plane
    anterior_mm: np.ndarray
    superior_mm: np.ndarray
    voxel_mm: float

    @cached_property
    def is_central(self) -> np.ndarray:
        x, y, z = SEED_RADII_MM
        return (self.lateral_mm / x) ** 2 + ((self.anterior_mm / y) ** 2 + (self.superior_mm / z) ** 2) < 1

    def blur(self, array: np.ndarray, sigma_mm: float) -> np.ndarray:
        return gaussian_filter(torch.as_tensor(array).float(), [sigma_mm / self.voxel_mm] * 3).numpy()

    def dilate(self, mask: np.ndarray, radius_mm: float) -> np.ndarray:
        """Dilate `mask` by at least one voxel with 6-connectivity; slicing is much faster than `ndimage` here."""
        for _ in range(max(1, round(radius_mm / self.voxel_mm))):
            source, mask = mask, mask.copy()
            for axis in range(3):
                mask.swapaxes(0, axis)[1:] |= source.swapaxes(0, axis)[:-1]
                mask.swapaxes(0, axis)[:-1] |= source.swapaxes(0, axis)[1:]
        return mask


def segment_lateral_ventricles(subject: Subject) -> Tensor:
    """Return the boolean region (x, y, z) whose CSF belongs to the lateral ventricles of a T1-weighted `subject`.

    It includes the partial-volume wall and the choroid plexus, but no lesion. It is empty if no ventricle is found.
    """
    region = torch.zeros_like(subject.brain_mask)
    voxel_mm = float(subject.grid.voxel_mm[0])
    centroid = subject.brain_voxel_samples.mean(0)
    voxels_per_mm = np.prod(np.maximum(subject.brain_voxel_samples.std(0), 1) / REFERENCE_STD_MM) ** (1 / 3)
    start, stop = np.clip(np.rint(centroid + voxels_per_mm * np.array(BOX_MM)).astype(int), 0, region.shape)
    if (stop - start).min() < MIN_BOX_VOXELS:
        return region
    box = _extract_box(subject.crop_or_pad(start, stop - start).to(torch.device("cpu")), voxels_per_mm, voxel_mm)
    wall_fraction = _compute_wall_fraction(box)
    seeds = _find_seeds(box, wall_fraction)
    if seeds.any():
        region[tuple(map(slice, start, stop))] = torch.as_tensor(_grow_seeds(box, seeds, wall_fraction))
    return region


def _extract_box(cropped: Subject, voxels_per_mm: float, voxel_mm: float) -> _CentralBox:
    image = gaussian_filter(cropped.image.float(), [DENOISING_SIGMA_MM / voxel_mm] * 3)
    csf, _, white = (fraction.numpy() for fraction in cropped.tissue_intensities.compute_fractions(image))
    lesion_mask = np.zeros(csf.shape, bool) if cropped.lesion_mask is None else cropped.lesion_mask.numpy()
    brain_mask = cropped.brain_mask.numpy() & ~lesion_mask
    centroid = cropped.brain_voxel_samples.mean(0)
    x, y, z = np.ix_(
        *(np.float32((np.arange(size) - mean) / voxels_per_mm) for size, mean in zip(csf.shape, centroid, strict=True))
    )
    white = np.maximum(white, lesion_mask)
    lateral_mm = _fit_midsagittal_plane(white, x, y, z)
    return _CentralBox(image.numpy(), csf, white, brain_mask, lateral_mm, y, z, voxel_mm)


def _fit_midsagittal_plane(white: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return each voxel's signed distance from the near-sagittal plane that has the least white matter."""
    i, j, k = np.random.default_rng(0).integers(white.shape, size=(MIDLINE_SAMPLE_COUNT, 3)).T
    points = np.stack([x.ravel()[i], y.ravel()[j], z.ravel()[k]])
    is_central = np.abs(points[0]) < BOX_MM[1][0] / 2
    points, weights = points[:, is_central], white[i, j, k][is_central]
    bin_count = 2 * MAX_MIDLINE_OFFSET_MM + 3  # 1 mm each; the outer two collect all remaining points
    candidates = []
    for yaw, roll in product(MIDLINE_ANGLES.tolist(), repeat=2):
        bins = np.clip(points[0] + yaw * points[1] + roll * points[2] + bin_count / 2, 0, bin_count - 1).astype(int)
        means = ((np.bincount(bins, weights, bin_count) + 1) / (np.bincount(bins, minlength=bin_count) + 1))[1:-1]
        means = ndimage.uniform_filter1d(means, 3)
        candidates.append((means.min(), yaw, roll, int(means.argmin()) - MAX_MIDLINE_OFFSET_MM))
    _, yaw, roll, offset_mm = min(candidates)
    return x + (yaw * y + roll * z - offset_mm)


def _compute_wall_fraction(box: _CentralBox) -> np.ndarray:
    """Return the local mean of the white matter fraction in the tissue at `WALL_DISTANCE_MM` from CSF."""
    is_csf = box.csf > MIN_CSF_FRACTION
    inner_mm = WALL_DISTANCE_MM - box.voxel_mm
    inner = box.dilate(is_csf, inner_mm) if inner_mm > box.voxel_mm / 2 else is_csf
    wall = box.dilate(inner, box.voxel_mm) & ~inner & box.brain_mask
    return box.blur(box.white * wall, WALL_SIGMA_MM) / (box.blur(wall, WALL_SIGMA_MM) + np.finfo(np.float32).eps)


def _find_seeds(box: _CentralBox, wall_fraction: np.ndarray) -> np.ndarray:
    """Return central, off-midline CSF that has white matter as its wall and superolateral to it."""
    seeds = box.is_central & (box.csf > MIN_CSF_FRACTION) & box.brain_mask & (wall_fraction > MIN_SEED_WALL_FRACTION)
    seeds &= (np.abs(box.lateral_mm) > MIN_SEED_LATERAL_MM) & (box.superior_mm > MIN_SEED_HEIGHT_MM)
    i, j, k = np.nonzero(seeds)
    steps = np.rint(np.divide(ROOF_DISTANCES_MM, box.voxel_mm)).astype(int)[:, None]
    lateral_mm = box.lateral_mm[i, j, k]
    signs = np.where(lateral_mm > 0, 1, -1)
    roof_i = np.clip(i + steps * signs, 0, seeds.shape[0] - 1)
    roof_k = np.minimum(k + steps, seeds.shape[2] - 1)
    seeds[i, j, k] = box.white[roof_i, j, roof_k].mean(0) > MIN_SEED_ROOF_FRACTION
    labels = ndimage.label(seeds, np.ones((3, 3, 3)))[0]
    sizes_ml = np.bincount(labels[seeds], minlength=1) * box.voxel_mm**3 / 1000
    return (sizes_ml > max(MIN_SEED_ML, MIN_SEED_SIZE_RATIO * sizes_ml.max()))[labels]


def _find_background_markers(box: _CentralBox, seeds: np.ndarray, wall_fraction: np.ndarray) -> np.ndarray:
    """Return positions that no lateral ventricle reaches: the box's faces, sulci, the third ventricle and cisterns."""
    markers = np.pad(np.zeros(np.subtract(seeds.shape, 2), bool), 1, constant_values=True)
    markers |= (wall_fraction < MAX_SULCUS_WALL_FRACTION) & (box.csf > MIN_CSF_FRACTION) & ~box.is_central
    seed_height_mm = np.broadcast_to(box.superior_mm, seeds.shape)[seeds].mean()
    depth_mm = seed_height_mm - box.superior_mm
    is_inferior = (depth_mm > THIRD_VENTRICLE_OFFSET_MM) & (box.anterior_mm < MAX_THIRD_VENTRICLE_ANTERIOR_MM)
    markers |= is_inferior & (np.abs(box.lateral_mm) < MIDLINE_HALF_WIDTH_MM)
    markers |= (depth_mm > BASAL_CISTERN_OFFSET_MM) & (np.abs(box.lateral_mm) < MIN_TEMPORAL_HORN_LATERAL_MM)
    return markers


def _grow_seeds(box: _CentralBox, seeds: np.ndarray, wall_fraction: np.ndarray) -> np.ndarray:
    """Return the watershed basin of `seeds`, with the wall and the choroid plexus."""
    background = _find_background_markers(box, seeds, wall_fraction)
    markers = np.where(seeds, VENTRICLE_LABEL, BACKGROUND_LABEL * background)
    # The blurred term raises narrow connections, such as the interventricular foramina.
    elevation = box.image + box.blur(box.image, BOTTLENECK_SIGMA_MM)
    is_flooded = (box.csf > MIN_BASIN_CSF_FRACTION) & box.brain_mask
    basins = watershed(elevation, markers * is_flooded, mask=is_flooded)
    ventricles = basins == VENTRICLE_LABEL
    plexus = box.blur(ventricles, PLEXUS_SIGMA_MM) > MIN_PLEXUS_NEIGHBOR_FRACTION
    return (box.dilate(ventricles, MARGIN_MM) | plexus) & (basins != BACKGROUND_LABEL) & box.brain_mask
