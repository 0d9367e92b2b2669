"""The texture of an image: second differences around its center, with equalized local power, in which noise dominates.

Equalization keeps a few strong edges, such as the scalp or the border of a brain mask, from deciding an estimate.
"""

from dataclasses import dataclass

import numpy as np

from ksurf.core.geometry import get_other_axes
from ksurf.operators.resampling import gaussian_filter

BLOCK_VOXELS = 96  # the maximum block size along each analyzed axis
BLOCK_SLICES = 16  # and along another axis
MIN_AXIS_VOXELS = 24  # a shorter axis is not analyzed
MAX_ANALYZED_VOXEL_MM = 3.6  # thicker slices are taken as acquired
MIN_FOREGROUND_VOXELS = 1000
SUBSAMPLING = (slice(None, None, 3),) * 3
BRIGHT_PERCENTILE = 98
FOREGROUND_FRACTION = 0.15  # of the bright percentile
WINDOW_SIGMA_MM = 8.0  # a window that varies faster would smear the spectrum around half the slice frequency
MIN_RELATIVE_TEXTURE = 1e-4  # of the bright percentile; less is the rounding error of a noiseless phantom
TAPER_FRACTION = 0.3  # of the block size, at each end


@dataclass(frozen=True, eq=False)
class Texture:
    """A block of an image, whose first voxel has the image index `start`."""

    differences: dict[int, np.ndarray]  # the second differences along each analyzed axis, with a median norm of 1
    window: np.ndarray  # small in air and near strong edges, and zero next to masked voxels
    start: np.ndarray
    voxel_mm: np.ndarray

    @property
    def center(self) -> np.ndarray:
        """The image index of the block's center."""
        return self.start + (np.array(self.window.shape) - 1) / 2


def compute_foreground_threshold(image: np.ndarray) -> float:
    values = np.abs(image[SUBSAMPLING])
    values = values[values > 0]
    return FOREGROUND_FRACTION * float(np.percentile(values, BRIGHT_PERCENTILE)) if values.size else 0.0


def extract_texture(image: np.ndarray, voxel_mm: np.ndarray) -> Texture | None:
    """Return the texture around the foreground's centroid; None if the image is too small or has no noise."""
    is_analyzed = np.greater_equal(image.shape, MIN_AXIS_VOXELS) & (voxel_mm <= MAX_ANALYZED_VOXEL_MM)
    threshold = compute_foreground_threshold(image)
    if not is_analyzed.any() or not threshold:
        return None
    block_slices = _select_block(image, threshold, is_analyzed)
    block = np.ascontiguousarray(image[block_slices] / (threshold / FOREGROUND_FRACTION), np.float32)
    interior = tuple(slice(1, -1) if flag else slice(None) for flag in is_analyzed)
    center = block[interior]
    is_valid = center != 0  # a zero marks a masked voxel
    differences = {}
    for axis in np.flatnonzero(is_analyzed).tolist():
        before, after = (block[*interior[:axis], shift, *interior[axis + 1 :]] for shift in (slice(-2), slice(2, None)))
        differences[axis] = before + after - 2 * center
        is_valid &= (before != 0) & (after != 0)
    is_foreground = is_valid & (np.abs(center) > FOREGROUND_FRACTION)
    if is_foreground.sum() < MIN_FOREGROUND_VOXELS:
        return None
    power = np.sum([np.square(values) for values in differences.values()], axis=0) * is_valid
    median_power = np.median(power[is_foreground][::7])
    scale = np.sqrt(median_power)
    if scale < MIN_RELATIVE_TEXTURE:
        return None
    window = _create_window(is_foreground, power / scale**2, voxel_mm) * is_valid
    start = np.array([axis_slice.start for axis_slice in block_slices]) + is_analyzed
    return Texture({axis: values / scale for axis, values in differences.items()}, window, start, voxel_mm)


def _select_block(image: np.ndarray, threshold: float, is_analyzed: np.ndarray) -> tuple[slice, ...]:
    """Return the block's indices, with a margin of one voxel along the analyzed axes."""
    is_foreground = np.abs(image[SUBSAMPLING]) > threshold
    block_slices = []
    for axis, length in enumerate(image.shape):
        positions = np.arange(length)[SUBSAMPLING[axis]]
        centroid = np.average(positions, weights=is_foreground.sum(get_other_axes(axis)))
        margin = 2 * int(is_analyzed[axis])
        size = _find_fast_fft_size(min(BLOCK_VOXELS if margin else BLOCK_SLICES, length - margin)) + margin
        start = int(np.clip(round(centroid - size / 2), 0, length - size))
        block_slices.append(slice(start, start + size))
    return tuple(block_slices)


def _find_fast_fft_size(max_size: int) -> int:
    """Return the largest size up to `max_size` with no prime factor above 11. `scipy.fft` is slow to import."""
    # A size has only those factors exactly if it divides a high enough power of their product.
    sizes = range(max_size, 0, -1)
    return next((size for size in sizes if pow(2 * 3 * 5 * 7 * 11, size.bit_length(), size) == 0), 0)


def _create_window(is_foreground: np.ndarray, power: np.ndarray, voxel_mm: np.ndarray) -> np.ndarray:
    """Return the product of a smooth foreground mask, the inverse local amplitude and a Tukey window."""
    sigmas = (WINDOW_SIGMA_MM / voxel_mm).tolist()
    coverage = gaussian_filter(is_foreground.astype(np.float32), sigmas)
    window = np.square((2 * coverage / coverage.max() - 1).clip(0)) / np.sqrt(gaussian_filter(power, sigmas) + 1)
    for axis, size in enumerate(window.shape):
        distance = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
        ramp = np.minimum(1, distance / (TAPER_FRACTION * size))
        taper = np.sin(np.pi / 2 * ramp) ** 2
        window *= np.expand_dims(taper.astype(np.float32), get_other_axes(axis))
    return window
