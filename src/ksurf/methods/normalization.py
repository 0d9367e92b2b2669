"""Intensity normalization: the offset and scale that map a scan's background to 0 and its brain to about 1.

Nothing here imports PyTorch, so that `inspect` is fast.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ksurf.core.arrays import Array, convert_to_numpy
from ksurf.core.geometry import AxisTransform, Grid
from ksurf.operators.coils import combine_coils, estimate_coil_maps
from ksurf.operators.noise import estimate_image_noise, prewhiten_coil_images
from ksurf.operators.resampling import resize_axis
from ksurf.operators.segmentation import FOREGROUND_THRESHOLD, segment_interior
from ksurf.scans.scan import Scan

COARSE_PIXEL_MM = 3.0
BACKGROUND_PERCENTILE = 5
PEAK_PERCENTILE = 99
SPIKE_PERCENTILE = 99.5
MIN_OFFSET_FRACTION = 0.05  # of the intensity range
FOREGROUND_FRACTION = 0.25  # of the range from the background to the mean of the bright voxels
MIN_SCALE_FRACTION = 0.1  # of the mean of the bright voxels; applies to hollow objects, whose interior is air
MIN_SCALE = 1e-4
VOXEL_SIZE_DECIMALS = 5  # headers hold float32, so equal grids in different formats differ in their last digits


@dataclass(frozen=True, eq=False)
class AcquisitionGeometry:
    """A scan's geometry with the slice axis last."""

    axis_transform: AxisTransform
    grid: Grid
    fov_slices: tuple[slice, ...]
    voxel_mm: tuple[float, ...]

    @classmethod
    def from_scan(cls, scan: Scan) -> Self:
        axis_transform = AxisTransform.slices_last(scan.fov_grid)
        grid = axis_transform.transform_grid(scan.fov_grid)
        return cls(
            axis_transform=axis_transform,
            grid=grid,
            fov_slices=axis_transform.transform_grid(scan.grid).get_crop_slices(grid),
            voxel_mm=tuple(round(size, VOXEL_SIZE_DECIMALS) for size in grid.voxel_mm.tolist()),
        )


def estimate_scale_and_noise(scan: Scan) -> tuple[float, float]:
    """Return the intensity scale and the noise std that `preprocess_scan` finds, in the scan's units.

    The scan must have no `trajectory` and no `calibration`, whose reconstructions need PyTorch.
    """
    geometry = AcquisitionGeometry.from_scan(scan)
    peak = float(np.abs(scan.data).max())
    if not scan.is_complex:
        _, _, scale, noise_std = normalize_image(geometry.axis_transform(scan.data[0] / peak), geometry.voxel_mm)
        return peak * scale, peak * scale * noise_std
    encoding = scan.create_numpy_encoding(geometry.axis_transform)
    coil_images = encoding.adjoint(scan.data / peak)
    coil_images, _, noise_std = prewhiten_coil_images(coil_images, encoding, scan.noise_covariance)
    # The map of a single coil is only a phase, which does not change the magnitude.
    image = coil_images[0]
    if len(coil_images) > 1:
        image = combine_coils(
            coil_images, estimate_coil_maps(coil_images, (geometry.voxel_mm[0], geometry.voxel_mm[1]))
        )
    return peak * estimate_intensity_scale(abs(image[geometry.fov_slices]), geometry.voxel_mm), peak * noise_std


def normalize_image[A: Array](image: A, voxel_mm: tuple[float, ...]) -> tuple[A, float, float, float]:
    """Return `(image - offset) / scale` for a real `image` (x, y, slice), the offset, the scale, and its noise std."""
    offset = estimate_background_offset(image, voxel_mm)
    image = image - offset
    scale = estimate_intensity_scale(image, voxel_mm)
    image = image / scale
    return image, offset, scale, estimate_image_noise(image, FOREGROUND_THRESHOLD)


def estimate_background_offset(image: Array, voxel_mm: tuple[float, ...]) -> float:
    """Return the background intensity if it is well below zero, as after z-scoring, and otherwise 0."""
    background, peak = np.percentile(_downsample_in_plane(image, voxel_mm), [BACKGROUND_PERCENTILE, PEAK_PERCENTILE])
    return float(background) if background < -MIN_OFFSET_FRACTION * (peak - background) else 0.0


def estimate_intensity_scale(image: Array, voxel_mm: tuple[float, ...]) -> float:
    """Return the median intensity of the interior of `image` (x, y, slice), which excludes a bright scalp."""
    coarse = _downsample_in_plane(image, voxel_mm)
    pixel_mm = [max(COARSE_PIXEL_MM, size) for size in voxel_mm[:2]]
    if (coarse > 0).any():  # spikes must not set the thresholds
        positive_values = coarse[coarse > 0]
        spike_level = np.percentile(positive_values, SPIKE_PERCENTILE)
        coarse = coarse.clip(max=spike_level)
    background = np.percentile(coarse, BACKGROUND_PERCENTILE)
    mean = np.float64(coarse.mean()).clip(max=coarse.max())  # rounding can put a constant image's mean above it
    bright_mean = coarse[coarse >= mean].mean()
    foreground = coarse > background + FOREGROUND_FRACTION * (bright_mean - background)
    interior_median = float(np.median(coarse[segment_interior(foreground, pixel_mm)]))
    return max(interior_median, MIN_SCALE_FRACTION * float(bright_mean), MIN_SCALE)


def _downsample_in_plane(image: Array, voxel_mm: tuple[float, ...]) -> np.ndarray:
    """Average the noise down, to pixels of at least `COARSE_PIXEL_MM`."""
    for axis in (0, 1):
        step = max(1.0, COARSE_PIXEL_MM / voxel_mm[axis])
        image = resize_axis(image, max(1, round(image.shape[axis] / step)), step, axis, linear=True)
    return convert_to_numpy(image)
