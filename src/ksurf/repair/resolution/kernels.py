"""The interpolation kernels of common resampling tools, as functions of the distance in source voxels."""

from collections.abc import Callable

import numpy as np

type Kernel = Callable[[np.ndarray], np.ndarray]

SPLINE_POLE = np.sqrt(3) - 2  # of the recursive prefilter of a cubic B-spline
KERNEL_RADIUS = 6  # beyond it, every kernel is below 0.001
SINC_LOBES = 4


def evaluate_linear(distance: np.ndarray) -> np.ndarray:
    return (1 - np.abs(distance)).clip(0)


def evaluate_b_spline(distance: np.ndarray) -> np.ndarray:
    """Evaluate the cubic B-spline basis function, which smooths and does not interpolate."""
    distance = np.abs(distance)
    return ((2 - distance).clip(0) ** 3 - 4 * (1 - distance).clip(0) ** 3) / 6


def evaluate_cubic_spline(distance: np.ndarray) -> np.ndarray:
    """Evaluate the cardinal cubic spline, as in SciPy and ITK."""
    knots = np.floor(distance)[..., None] + np.arange(-1, 3)
    return np.sqrt(3) * (SPLINE_POLE ** np.abs(knots) * evaluate_b_spline(distance[..., None] - knots)).sum(-1)


def evaluate_cubic_convolution(distance: np.ndarray) -> np.ndarray:
    """Evaluate Keys' kernel with a = -0.5, as in MATLAB and Pillow."""
    distance = np.abs(distance)
    inner, outer = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    return np.where(distance < 1, inner, outer * (distance < 2))


def evaluate_windowed_sinc(distance: np.ndarray) -> np.ndarray:
    return np.sinc(distance) * np.sinc(distance / SINC_LOBES) * (np.abs(distance) < SINC_LOBES)


KERNELS: dict[str, Kernel] = {
    "linear": evaluate_linear,
    "cubic spline": evaluate_cubic_spline,
    "cubic convolution": evaluate_cubic_convolution,
    "windowed sinc": evaluate_windowed_sinc,
}


def build_kernel_matrix(kernel: Kernel, positions: np.ndarray, size: int) -> np.ndarray:
    """Return the weights (position, size) of `kernel` at `positions`, with the boundary samples repeated outward."""
    taps = np.floor(positions)[:, None] + np.arange(1 - KERNEL_RADIUS, KERNEL_RADIUS + 1)
    weights = kernel(positions[:, None] - taps)
    matrix = np.zeros((len(positions), size))
    np.add.at(matrix, (np.arange(len(positions))[:, None], taps.clip(0, size - 1).astype(int)), weights)
    return matrix / matrix.sum(1, keepdims=True)
