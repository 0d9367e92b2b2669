"""Optimizers: Adam, AdamW, and Muon (Jordan et al., 2024) for convolution kernels with AdamW for the rest.

PyTorch's own Muon takes only matrices and computes in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ksurf.training.config import OptimizationConfig

MUON_MOMENTUM = 0.93
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of the first, third and fifth power
ADAMW_UPDATE_RMS = 0.2  # Muon's update is scaled to AdamW's typical RMS, so that one learning rate serves both
MIN_KERNEL_DIMENSIONS = 4
AUXILIARY_LEARNING_RATE_FACTOR = 0.5  # of the AdamW that accompanies Muon
AUXILIARY_BETAS = (0.9, 0.98)
ADAM_VARIANTS = {"adamw": torch.optim.AdamW, "adam-l2": torch.optim.Adam}


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each of `matrices` (batch, row, column) towards one by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = torch.bmm(matrices, matrices.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum with decoupled weight decay. A kernel is flattened to (output channel, rest)."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            kernels_by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    kernels_by_shape[parameter.shape].append(parameter)
            for kernels in kernels_by_shape.values():
                self._update_kernels(kernels, group["lr"], group["weight_decay"])

    def _update_kernels(self, kernels: list[Any], learning_rate: float, weight_decay: float) -> None:
        """Update `kernels` of one shape together, which saves most of a GPU's kernel launches."""
        for kernel in kernels:
            if "momentum" not in self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        gradients = [kernel.grad for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        updates = orthogonalize_matrices(torch.stack(gradients).lerp_(torch.stack(momenta), MUON_MOMENTUM).flatten(2))
        step_size = learning_rate * ADAMW_UPDATE_RMS * max(updates.shape[1:]) ** 0.5
        torch._foreach_mul_(kernels, 1 - learning_rate * weight_decay)
        torch._foreach_add_(kernels, updates.reshape(-1, *kernels[0].shape).contiguous().unbind(), alpha=-step_size)


def create_optimizers(network: nn.Module, config: OptimizationConfig) -> list[torch.optim.Optimizer]:
    """Create the optimizers of `network`. Checkpoints index their state by the order of both lists."""
    if config.optimizer in ADAM_VARIANTS:
        optimizer_type = ADAM_VARIANTS[config.optimizer]
        return [optimizer_type(network.parameters(), config.learning_rate, weight_decay=config.weight_decay)]
    kernels = [parameter for parameter in network.parameters() if parameter.ndim >= MIN_KERNEL_DIMENSIONS]
    others = [parameter for parameter in network.parameters() if parameter.ndim < MIN_KERNEL_DIMENSIONS]
    auxiliary_learning_rate = AUXILIARY_LEARNING_RATE_FACTOR * config.learning_rate
    return [
        Muon(kernels, config.learning_rate, config.weight_decay),
        torch.optim.AdamW(others, auxiliary_learning_rate, AUXILIARY_BETAS, weight_decay=0),
    ]
