"""Connected-component labeling in NumPy. For one scan, it is faster than importing `scipy.ndimage`."""

from collections.abc import Sequence

import numpy as np


def label_components(mask: np.ndarray, other_axes: Sequence[int] = (0, 1)) -> np.ndarray:
    """Return 0 outside `mask`, and one positive integer for each component; the integers are not consecutive.

    Voxels are connected if they share a face along the last axis or along one of `other_axes`.
    """
    mask = np.ascontiguousarray(mask)
    is_run_start = mask.copy()
    is_run_start[..., 1:] &= ~mask[..., :-1]
    runs = is_run_start.cumsum(dtype=np.int32).reshape(mask.shape) * mask
    edges = []
    for axis in other_axes:
        axis_runs, is_start = np.moveaxis(runs, axis, 0), np.moveaxis(is_run_start, axis, 0)
        is_set = np.moveaxis(mask, axis, 0)
        # Two adjacent runs first overlap where one of them starts.
        is_edge = np.nonzero(is_set[:-1] & is_set[1:] & (is_start[:-1] | is_start[1:]))
        edges.append(np.stack([axis_runs[:-1][is_edge], axis_runs[1:][is_edge]]))
    run_count = int(np.count_nonzero(is_run_start))
    return _find_roots(np.concatenate(edges, axis=1), run_count + 1)[runs]


def _find_roots(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the smallest node that each node is connected to by `edges` (2, edge), by hooking and pointer jumping."""
    parents = np.arange(node_count, dtype=np.int32)
    while edges.size:
        np.minimum.at(parents, edges.max(0), edges.min(0))
        while not np.array_equal(grandparents := parents[parents], parents):
            parents = grandparents
        edges = parents[edges]
        edges = edges[:, edges[0] != edges[1]]
    return parents
