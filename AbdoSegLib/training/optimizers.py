"""Optimisers for the presets."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from AbdoSegLib.networks.layers import ConvBlock

WEIGHT_DECAY = 0.05


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Set every singular value to about one, by Muon's five Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    matrix = functional.normalize(matrix, dim=(0, 1))
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalised updates (Jordan et al. 2024), for 3D kernels."""

    MOMENTUM = 0.9

    def __init__(self, kernels: list[nn.Parameter], learning_rate: float) -> None:
        super().__init__(kernels, {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                if not self.state[kernel]:
                    self.state[kernel]["velocity"] = torch.zeros_like(kernel)
                velocity = self.state[kernel]["velocity"]
                velocity.lerp_(kernel.grad, 1 - self.MOMENTUM)
                update = _orthogonalize(kernel.grad.lerp(velocity, self.MOMENTUM).flatten(1))
                # As large as a typical AdamW step, so that the two share a learning rate.
                size = 0.2 * max(update.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * WEIGHT_DECAY)
                kernel.sub_(update.reshape_as(kernel), alpha=group["lr"] * size)


def create_adam(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    return [torch.optim.Adam(network.parameters(), learning_rate)]


def create_muon_and_adam(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the units' kernels and Adam for the rest."""
    kernels = [module.kernel for module in network.modules() if isinstance(module, ConvBlock)]
    rest = [weight for name, weight in network.named_parameters() if not name.endswith("kernel")]
    return [Muon(kernels, learning_rate), torch.optim.Adam(rest, learning_rate, betas=(0.9, 0.99))]
