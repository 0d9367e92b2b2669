"""Per-example values of a simulated batch, whose volumes have shape (batch, x, y, z)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ksurf.core.devices import copy_to_device

# One value for a single volume, or a tensor of shape (batch, 1, 1, 1).
PerExample = float | Tensor


def get_batch_shape(volumes: Tensor) -> tuple[int, ...]:
    """Return the shape of one random draw for each of `volumes` (..., x, y, z)."""
    return tuple(volumes.shape[:-3])


def broadcast_per_example(values: Sequence[float] | np.ndarray | float, device: torch.device) -> Tensor:
    """Copy `values` to `device`, with three trailing axes of size 1."""
    return copy_to_device(torch.as_tensor(np.asarray(values, np.float32)), device)[..., None, None, None]


def sample_sometimes(
    rng: np.random.Generator, probability: float, value_range: tuple[float, float], count: int, default: float = 0.0
) -> np.ndarray:
    """Return `count` values, each uniform in `value_range` with `probability`, and otherwise `default`."""
    return np.where(rng.random(count) < probability, rng.uniform(*value_range, count), default)
