"""Support for functions that accept both NumPy arrays and PyTorch tensors, and import PyTorch only for the latter.

`inspect` shares its estimates with `enhance` this way. Such a function takes `xp = get_namespace(array)`, and uses only
the calls that both libraries accept.
"""

import importlib
from typing import Any

import numpy as np

type Array = Any  # a `numpy.ndarray` or a `torch.Tensor`; their stubs have no common protocol


def get_namespace(array: Array) -> Any:
    """Return the module `numpy` or `torch`, whichever `array` belongs to."""
    return np if isinstance(array, np.ndarray | np.generic) else importlib.import_module("torch")


def convert_to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def convert_like[A: Array](array: np.ndarray, reference: A) -> A:
    """Convert `array` to the library, the data type and the device of `reference`."""
    return get_namespace(reference).asarray(array, dtype=reference.dtype, device=reference.device)


def find_order_statistic(values: Array, rank: int) -> float:
    """Return the `rank`-th smallest element of `values`, counting from 1."""
    return float(np.partition(convert_to_numpy(values), rank - 1, axis=None)[rank - 1])
