"""Random variates and smooth Gaussian random fields, all seeded from one NumPy generator."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ksurf.operators.fft import reshape_for_broadcast
from ksurf.operators.resampling import resize_axis

Range = tuple[float, float]

EXTRA_KNOT_COUNT = 4  # so that the interpolation kernel has support beyond the edges


def sample_log_uniform(rng: np.random.Generator, value_range: Range) -> float:
    return math.exp(rng.uniform(math.log(value_range[0]), math.log(value_range[1])))


def sample_weighted[T](weights: Mapping[T, float], rng: np.random.Generator) -> T:
    """Draw a key of `weights` with a probability proportional to its value."""
    values = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(values), p=values / values.sum())]


def sample_gaussian_like(like: Tensor, rng: np.random.Generator) -> Tensor:
    """Return standard normal values of the shape of `like`; in both the real and imaginary part if it is complex."""
    generator = torch.Generator("cpu" if like.is_meta else like.device).manual_seed(int(rng.integers(2**62)))
    values = torch.randn(like.shape, generator=generator, dtype=like.dtype, device=like.device)
    return values * math.sqrt(2) if like.is_complex() else values


def create_smooth_field(
    like: Tensor, voxel_mm: Sequence[float], correlation_length_mm: float, rng: np.random.Generator
) -> Tensor:
    """Return a random field of about unit variance for each volume of `like` (..., x, y, z)."""
    steps = [size_mm / correlation_length_mm for size_mm in voxel_mm]
    knot_counts = [int(size * step) + EXTRA_KNOT_COUNT for size, step in zip(like.shape[-3:], steps, strict=True)]
    field = sample_gaussian_like(torch.empty(*like.shape[:-3], *knot_counts, device=like.device), rng)
    for axis in (-3, -2, -1):
        field = resize_axis(field, like.shape[axis], steps[axis], axis)
    return field


def compute_centered_coordinates(shape: Sequence[int], device: torch.device) -> list[Tensor]:
    """Return the voxel offsets from the center along each of three axes, shaped to broadcast."""
    return [
        reshape_for_broadcast(torch.arange(size, device=device) - (size - 1) / 2, axis)
        for axis, size in enumerate(shape, start=-3)
    ]


def create_coordinate_grid(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return the voxel offsets from the center as one tensor (x, y, z, 3)."""
    return torch.stack(torch.broadcast_tensors(*compute_centered_coordinates(shape, device)), dim=-1)
