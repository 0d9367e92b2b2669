import pytest
import torch

from ksurf.training.config import OptimizationConfig
from ksurf.training.optimizers import Muon, create_optimizers, orthogonalize_matrices


def test_orthogonalization_equalizes_singular_values():
    matrix = torch.randn(20, 8, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1.5, 8)
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(matrix[None]))
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.25


def test_muon_updates_kernels_of_one_shape_independently():
    gradients = torch.randn(3, 6, 4, 3, 3, generator=torch.Generator().manual_seed(0))

    def update_kernels(selected_gradients):
        kernels = [torch.nn.Parameter(torch.ones(6, 4, 3, 3)) for _ in selected_gradients]
        for kernel, gradient in zip(kernels, selected_gradients, strict=True):
            kernel.grad = gradient.clone()
        Muon(kernels, 0.1, 0.1).step()
        return kernels

    torch.testing.assert_close(update_kernels(gradients)[2], update_kernels(gradients[2:])[0])


@pytest.mark.parametrize(("name", "expected"), [("adamw", torch.optim.AdamW), ("adam-l2", torch.optim.Adam)])
def test_optimizer_name_selects_adam_variant(name, expected):
    (optimizer,) = create_optimizers(torch.nn.Linear(1, 1), OptimizationConfig(optimizer=name))
    assert type(optimizer) is expected
