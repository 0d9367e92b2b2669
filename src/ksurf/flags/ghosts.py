"""A measure of ghosts: signal in the air along one in-plane axis, the phase-encode axis, and not along the other."""

import math

import numpy as np

from ksurf.flags.planes import extract_planes, segment_head, select_slices
from ksurf.flags.scan_images import ScanImages
from ksurf.operators.resampling import gaussian_filter

MIN_SLICE_AREA_RATIO = 0.25
MARGIN_SIGMA_MM = 4.0
MARGIN_THRESHOLD = 0.1
MIN_PIXEL_COUNT = 100
NOISE_POWER_RATIO = 1.3  # filters and coil sensitivities make the noise power vary by up to this factor


def measure_ghost_level(images: ScanImages) -> float:
    """Return the root-mean-square amplitude of the ghosts, in units of the intensity scale."""
    image = images.magnitude.data
    planes = extract_planes(image, select_slices(image, MIN_SLICE_AREA_RATIO))
    sigmas = (MARGIN_SIGMA_MM / images.pixel_mm).tolist()
    head_mask = (gaussian_filter(segment_head(planes, images.pixel_mm).float(), sigmas) > MARGIN_THRESHOLD).numpy()
    values = planes.numpy()
    squares = np.square(values)
    air_powers, ghost_powers = [], []
    for axis, other_axis in ((1, 2), (2, 1)):
        is_beside_head = ~head_mask.any(other_axis, keepdims=True)
        # Exact zeros are padding or masked voxels, and hold no noise.
        is_in_line = head_mask.any(axis, keepdims=True) & is_beside_head & (values != 0)
        is_after_head = np.maximum.accumulate(~is_beside_head, axis)
        sides = [is_in_line & is_after_head, is_in_line & ~is_after_head]
        side_powers = [_compute_power(squares, side, axis) for side in sides if side.sum() >= MIN_PIXEL_COUNT]
        if not side_powers:
            return 0.0
        air_powers.append(_compute_power(squares, is_in_line, axis))
        ghost_powers.append(np.min(side_powers, axis=0))
    # Ghosts raise both the mean and the median over lines, on both sides of the head; a dim face does not.
    excess_powers = np.subtract(ghost_powers, NOISE_POWER_RATIO * np.array(air_powers[::-1]))
    return math.sqrt(max(0, excess_powers.min(1).max()))


def _compute_power(squares: np.ndarray, mask: np.ndarray, axis: int) -> np.ndarray:
    """Return the mean of `squares` in `mask`, and the median of its means along `axis`, pooled over the slices."""
    counts = np.count_nonzero(mask, axis=(0, axis))
    sums = (squares * mask).sum((0, axis))
    return np.array([sums.sum() / counts.sum(), np.median(sums[counts > 0] / counts[counts > 0])])
