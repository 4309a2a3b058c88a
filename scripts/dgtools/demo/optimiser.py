"""Muon for the layers' matrices, AdamW for the embedding, the routers and the vectors."""

from collections import defaultdict
from typing import Any

import torch

Tensor = Any
MOMENTUM, WEIGHT_DECAY = 0.95, 0.05
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Muon's published coefficients


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Moves the singular values of each of [count, rows, columns] near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Optimiser:
    def __init__(self, matrices: list[Tensor], others: list[Tensor]) -> None:
        self.parameters = matrices + others
        self.adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
        # Matrices of one shape are updated together, to save launches.
        self.groups = defaultdict(list)
        for matrix in matrices:
            self.groups[matrix.shape].append(matrix)
        self.momenta = {shape: torch.zeros_like(torch.stack(group)) for shape, group in self.groups.items()}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        for shape, group in self.groups.items():
            gradients = torch.stack([matrix.grad for matrix in group])
            momentum = self.momenta[shape].lerp_(gradients, 1 - MOMENTUM)
            update = _orthogonalised(gradients.lerp_(momentum, MOMENTUM).flatten(0, -3))
            update = update.float().contiguous().view_as(momentum)
            torch._foreach_mul_(group, 1 - rate * WEIGHT_DECAY)
            # This factor gives an update the size of one of Adam's, so both take the same rate.
            torch._foreach_add_(group, update.unbind(), alpha=-rate * 0.2 * max(shape[-2:]) ** 0.5)
