"""Residual critics with batch and weight normalisation."""

import torch
from torch import Tensor, nn

from rlspec import impl


class _Layer(nn.Module):
    """One linear map for each critic, on features [critics, inputs, rows]."""

    def __init__(self, critics: int, inputs: int, outputs: int, batch_norm: bool, weight_norm: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(critics, outputs, inputs).uniform_(-1, 1) * inputs**-0.5)
        # It starts as the same function with or without weight normalisation.
        self.gains = nn.Parameter(self.weight.detach().norm(dim=-1)) if weight_norm else None
        self.norm = nn.BatchNorm1d(critics * outputs, eps=1e-3, momentum=0.05) if batch_norm else None
        self.bias = None if batch_norm else nn.Parameter(torch.zeros(critics, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight if self.gains is None else impl.weight_norm(self.weight, self.gains)
        x = weight.bmm(x)
        if self.norm is None:
            assert self.bias is not None
            return x + self.bias
        normalised: Tensor = self.norm(x.view(1, -1, x.shape[-1])).view_as(x)
        return normalised


class NormalisedCritics(nn.Module):
    """Observations [B,O] and actions [B,D] to logits [critics, B, atoms].

    In training mode all B rows share their statistics. In evaluation mode the running ones serve.
    """

    def __init__(
        self, inputs: int, width: int, blocks: int, atoms: int, *, batch_norm: bool, weight_norm: bool
    ) -> None:
        super().__init__()
        self.critics = 2

        def layer(size: int) -> _Layer:
            return _Layer(self.critics, size, width, batch_norm, weight_norm)

        self.first = layer(inputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(layer(width), nn.ReLU(), layer(width)) for _ in range(blocks)
        )
        self.last = _Layer(self.critics, width, atoms, batch_norm=False, weight_norm=False)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        x = self.first(torch.cat([observations, actions], -1).T.expand(self.critics, -1, -1)).relu()
        for block in self.blocks:
            x = (x + block(x)).relu()
        logits: Tensor = self.last(x).mT
        return logits
