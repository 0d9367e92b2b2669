"""Separable linear maps on NumPy volumes, as one small matrix for each axis."""

from collections.abc import Sequence

import numpy as np

from ksurf.operators.resampling import MIN_WEIGHT, apply_matrix


def apply_axis_matrices(volume: np.ndarray, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
    """Multiply along each axis by its matrix (output, input), in single precision. None is the identity."""
    present = [(axis, matrix) for axis, matrix in enumerate(matrices) if matrix is not None]
    for axis, matrix in sorted(present, key=lambda item: item[1].shape[0] / item[1].shape[1]):  # downsample first
        dtype = np.complex64 if np.iscomplexobj(matrix) else np.float32
        weights = np.where(np.abs(matrix) < MIN_WEIGHT, 0, matrix).astype(dtype)
        volume = apply_matrix(volume, weights, axis)
    return volume


def compute_dtft(volume: np.ndarray, frequencies: Sequence[np.ndarray]) -> np.ndarray:
    """Evaluate the Fourier transform, with its origin at the center, on the product grid of `frequencies`."""
    matrices = [
        np.exp(-2j * np.pi * np.outer(axis_frequencies, np.arange(size) - (size - 1) / 2))
        for axis_frequencies, size in zip(frequencies, volume.shape, strict=True)
    ]
    return apply_axis_matrices(volume, matrices)
