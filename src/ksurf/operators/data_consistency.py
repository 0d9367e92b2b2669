"""Data consistency: a Tikhonov-regularized SENSE problem, solved by conjugate gradient (CG) iterations."""

from collections.abc import Callable

import torch
from torch import Tensor

CG_ITERATIONS = 4
EPSILON = 1e-8  # avoids 0 / 0 once the residual is zero


def solve_data_consistency(
    apply_normal: Callable[[Tensor], Tensor], adjoint_image: Tensor, prior: Tensor, regularization_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Approximately minimize |A x - y|^2 + w[0] |Re(x - prior)|^2 + w[1] |Im(x - prior)|^2, starting at `prior`.

    A larger weight on the imaginary part exploits the conjugate symmetry of k-space.

    Parameters
    ----------
    apply_normal : callable
        The normal operator A^H A.
    adjoint_image, prior : Tensor
        A^H y and the prior image: complex, of shape (x, y, z) or (batch, x, y, z).
    regularization_weights : Tensor
        w, of shape (2,) or (batch, 2).

    Returns
    -------
    tuple of Tensor
        The solution x, and the data residual A^H (y - A x).
    """

    # The regularizer is linear only over the reals, so the iteration runs on real and imaginary parts.
    def apply_real_normal(parts: Tensor) -> Tensor:
        return torch.view_as_real(apply_normal(torch.view_as_complex(parts)))

    weights = regularization_weights[..., None, None, None, :]
    residual = direction = torch.view_as_real(adjoint_image - apply_normal(prior))
    update = torch.zeros_like(residual)
    squared_norm = _compute_inner_product(residual, residual)
    for iteration in range(CG_ITERATIONS):
        if iteration:
            previous_squared_norm = squared_norm
            squared_norm = _compute_inner_product(residual, residual)
            direction = torch.addcmul(residual, direction, squared_norm / previous_squared_norm)
        mapped_direction = torch.addcmul(apply_real_normal(direction), direction, weights)
        step_size = squared_norm / _compute_inner_product(direction, mapped_direction)
        update = torch.addcmul(update, direction, step_size)
        residual = torch.addcmul(residual, mapped_direction, step_size, value=-1)
    return prior + torch.view_as_complex(update), torch.view_as_complex(torch.addcmul(residual, update, weights))


def _compute_inner_product(first: Tensor, second: Tensor) -> Tensor:
    """Return the inner product of each example's real and imaginary parts (..., x, y, z, 2)."""
    return (first * second).sum((-4, -3, -2, -1), keepdim=True) + EPSILON
