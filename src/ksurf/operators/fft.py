"""The centered, orthonormal fast Fourier transform (FFT). DC is at index N // 2, for odd sizes too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ksurf.core.arrays import Array, get_namespace

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def centered_fft[A: Array](image: A, axes: Sequence[int]) -> A:
    if not axes:
        return image
    fft = get_namespace(image).fft
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), None, axes, "ortho"), axes)


def centered_ifft[A: Array](kspace: A, axes: Sequence[int]) -> A:
    if not axes:
        return kspace
    fft = get_namespace(kspace).fft
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), None, axes, "ortho"), axes)


def compute_frequencies(size: int, device: torch.device | None = None) -> Tensor:
    """Return each sample's frequency in cycles per voxel, in [-0.5, 0.5)."""
    import torch

    return _convert_to_frequencies(torch.arange(size, device=device))


def compute_axis_frequencies[A: Array](array: A, axis: int) -> A:
    """Return `compute_frequencies` for the negative `axis` of `array`, in its library and shaped to broadcast."""
    xp = get_namespace(array)
    indices = xp.arange(array.shape[axis], dtype=xp.float32, device=array.device)
    return reshape_for_broadcast(_convert_to_frequencies(indices), axis)


def _convert_to_frequencies[A: Array](indices: A) -> A:
    return (indices - len(indices) // 2) / len(indices)


def reshape_for_broadcast[A: Array](values: A, axis: int) -> A:
    """Reshape a vector to broadcast along `axis`, a negative index."""
    return values.reshape(-1, *[1] * (-axis - 1))


def band_limit(image: Tensor, size: int, axis: int) -> Tensor:
    """Resample the same field of view to `size` voxels along a negative `axis`, by cropping or zero-padding k-space.

    Intensities are preserved, and so is the center of the field of view, index (N - 1) / 2.
    """
    input_size = image.shape[axis]
    if size == input_size:
        return image
    kept_size = min(input_size, size)
    kspace = centered_fft(image, [axis]).narrow(axis, input_size // 2 - kept_size // 2, kept_size)
    shift = _compute_origin_offset(size) - _compute_origin_offset(input_size)
    phase_ramp = (2j * math.pi * shift * kept_size * compute_frequencies(kept_size, image.device)).exp()
    shape = list(image.shape)
    shape[axis] = size
    resized = kspace.new_zeros(shape)
    resized.narrow(axis, size // 2 - kept_size // 2, kept_size).copy_(kspace * reshape_for_broadcast(phase_ramp, axis))
    return centered_ifft(resized, [axis]) * math.sqrt(size / input_size)


def _compute_origin_offset(size: int) -> float:
    """Return the FFT origin's offset from the center, as a fraction of the FOV: half a voxel for an even `size`."""
    return (size // 2 - (size - 1) / 2) / size
