"""Matrix products along one axis of a tensor, with as few transpositions in memory as possible."""

import torch
from torch import Tensor

from ksurf.core.devices import copy_to_device

MIN_BATCHED_COLUMN_COUNT = 16  # with fewer, one transposition is faster than many narrow matrix products


def multiply_along_axis(array: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Implement `apply_matrix` for tensors."""
    axis %= array.ndim
    if array.is_complex():
        components = multiply_along_axis(torch.view_as_real(array.resolve_conj()), matrix, axis)
        return torch.view_as_complex(components.contiguous())
    matrix = copy_to_device(matrix, array.device).to(array.dtype)
    with torch.autocast("cuda" if array.is_cuda else "cpu", enabled=False):
        if matrix.ndim == 3:
            rows = array.movedim(axis, -1)
            return (rows.flatten(1, -2) @ matrix.mT).unflatten(1, rows.shape[1:-1]).movedim(-1, axis)
        return _multiply_in_storage_order(array, matrix, axis)


def _multiply_in_storage_order(array: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Multiply without transposing `array` in memory, whatever its strides."""
    order = sorted(range(array.ndim), key=array.stride, reverse=True)
    stored = array.permute(order)
    axis = order.index(axis)
    column_count = stored.shape[axis + 1 :].numel()
    if column_count < MIN_BATCHED_COLUMN_COUNT:
        product = (stored.movedim(axis, -1).contiguous() @ matrix.T).movedim(-1, axis)
    else:
        blocks = stored.reshape(stored.shape[:axis].numel(), stored.shape[axis], column_count)
        product = torch.bmm(matrix.expand(len(blocks), -1, -1), blocks)
        product = product.view(*stored.shape[:axis], len(matrix), *stored.shape[axis + 1 :])
    return product.permute([order.index(index) for index in range(array.ndim)])
