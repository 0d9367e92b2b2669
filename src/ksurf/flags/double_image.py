"""A measure of two superimposed poses of the head, by rigid registration of a magnitude image to itself.

Motion between k-space lines gives the autocorrelation of the image's detail a sharp peak away from the identity.
Anatomy that resembles itself, such as the concentric layers of the scalp, gives only ridges and plateaus.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ksurf.flags.correlation import TINY, compute_displacements_mm, correlate_rigid, equalize_contrast
from ksurf.flags.planes import extract_planes, resample_planes, segment_head, select_slices
from ksurf.flags.scan_images import ScanImages
from ksurf.operators.resampling import gaussian_filter

MIN_PIXEL_MM = 1.6
SMOOTHING_SIGMA_PIXELS = 0.6
STRUCTURE_SIGMA_PIXELS = 3.0
BOUNDARY_PIXELS = 2
CONTRAST_FLOOR_RATIO = 0.5
# The inverse of a peak's transform is a peak too, so positive angles suffice. The first and last are only neighbors.
ANGLES_DEGREES = np.arange(-1.5, 10.6, 1.5)
MAX_SHIFT_PIXELS = 10
MIN_DISPLACEMENT_PIXELS = 1.9
SHIFT_DIRECTIONS = ((0, 1, 0), (0, 0, 1), (0, 1, 1), (0, 1, -1))  # (angle, x, y)
ANGLE_WEIGHT = 2.0  # a step in angle displaces most voxels by less than a pixel
# Chance peaks scale with the inverse square root of the pixel count. Scores of smaller stacks are reduced to match.
REFERENCE_PIXEL_COUNT = 50_000


def measure_double_image(images: ScanImages) -> float:
    """Return the prominence of the autocorrelation's highest side peak."""
    image = images.magnitude.data
    pixel_mm = max(MIN_PIXEL_MM, *images.pixel_mm.tolist())
    planes = resample_planes(extract_planes(image, select_slices(image)), images.pixel_mm, pixel_mm)
    head_mask = segment_head(planes, pixel_mm)
    # The differences are periodic, so they are invalid where the head touches the boundary.
    head_mask[:, :BOUNDARY_PIXELS] = head_mask[:, -BOUNDARY_PIXELS:] = False
    head_mask[..., :BOUNDARY_PIXELS] = head_mask[..., -BOUNDARY_PIXELS:] = False
    detail = equalize_contrast(_differentiate_along_edges(planes), head_mask, CONTRAST_FLOOR_RATIO)
    prominence = _compute_prominence(correlate_rigid(detail, detail, ANGLES_DEGREES, MAX_SHIFT_PIXELS + 1))
    angles = ANGLES_DEGREES[1:-1]
    is_candidate = compute_displacements_mm(angles, MAX_SHIFT_PIXELS, pixel_mm) >= MIN_DISPLACEMENT_PIXELS * pixel_mm
    weight = math.sqrt(min(1, int(head_mask.sum()) / REFERENCE_PIXEL_COUNT))
    return weight * float(prominence.max(where=is_candidate, initial=0))


def _differentiate_along_edges(planes: Tensor) -> Tensor:
    """Return the second derivative along the local edge direction, which is zero for the layers of the scalp."""
    smoothed = gaussian_filter(planes, [SMOOTHING_SIGMA_PIXELS] * 2)
    left, right, back, front = (smoothed.roll(shift, axis) for axis in (1, 2) for shift in (1, -1))
    dx, dy = right - left, front - back
    dxx, dyy = left + right - 2 * smoothed, back + front - 2 * smoothed
    dxy = (dx.roll(-1, 2) - dx.roll(1, 2)) / 4
    # The structure tensor gives the cosine and the sine of twice the gradient's angle.
    cosine, sine = gaussian_filter(torch.stack([dx * dx - dy * dy, 2 * dx * dy]), [STRUCTURE_SIGMA_PIXELS] * 2)
    return (dxx + dyy) / 2 - (cosine * (dxx - dyy) / 2 + sine * dxy) / (torch.hypot(cosine, sine) + TINY)


def _compute_prominence(correlation: np.ndarray) -> np.ndarray:
    """Return the height of each inner entry above its neighbors: the lesser of that over shifts and over angles."""

    def compute_excess(direction: tuple[int, int, int]) -> np.ndarray:
        neighbors = [np.roll(correlation, np.multiply(sign, direction), (0, 1, 2)) for sign in (1, -1)]
        return correlation - (neighbors[0] + neighbors[1]) / 2

    shift_excess = np.mean([compute_excess(direction) for direction in SHIFT_DIRECTIONS], axis=0)
    angle_excess = ANGLE_WEIGHT * compute_excess((1, 0, 0))
    return np.min([correlation, shift_excess, angle_excess], axis=0)[1:-1, 1:-1, 1:-1]
