"""The online network of a target audit."""

import torch
from torch import Tensor, nn


class Readout(nn.Module):
    """It outputs a parameter, a nested batch norm's parameter and running mean, and 1 if it is training."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([2.1, -30000.7]))
        self.inner = nn.BatchNorm1d(1)

    def forward(self) -> Tensor:
        assert self.inner.running_mean is not None
        mode = torch.tensor([float(self.inner.training)])
        return torch.cat([self.weight, self.inner.weight, self.inner.running_mean, mode]).detach()

    def change(self, time: int) -> None:
        with torch.no_grad():
            for number, tensor in enumerate((*self.parameters(), *self.buffers()), 1):
                change = number + time % 3
                tensor += (
                    (change + 0.1) * (-1 if time % 4 == 3 else 1) if tensor.is_floating_point() else change
                )
            # Far enough that a small share of the move still shows in so large a weight.
            self.weight[1] -= 1000
