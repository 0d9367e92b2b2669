"""The individual repeats of an averaged scan, which are kept so that they can be aligned later."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Repeats:
    """`data` (repeat, coil, x, y, z), with the `mask` (repeat, x, y, z) of Cartesian k-space.

    `average` is the array `Scan.data` that was computed from them. A scan with other data discards its repeats.
    """

    data: np.ndarray
    mask: np.ndarray | None
    average: np.ndarray


def average_repeats(data: np.ndarray, is_acquired: np.ndarray | None) -> np.ndarray:
    """Return the mean along the first axis, over the repeats that acquired each value. The others must hold 0."""
    repeat_counts = len(data) if is_acquired is None else is_acquired.sum(0).clip(1).astype(np.float32)
    return data.sum(0) / repeat_counts
