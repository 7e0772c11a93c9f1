"""Adam on one flat vector. With small networks, torch.optim's bookkeeping costs more than the arithmetic."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

# The moments of a dead unit decay into subnormal numbers, on which a CPU is many times slower.
_FLUSH_PERIOD, _NEGLIGIBLE = 64, 1e-32


class NonFiniteError(ValueError):
    """Training met NaN or infinity."""


def finite(name: str, value: Tensor) -> float:
    number = value.item()
    if not math.isfinite(number):
        raise NonFiniteError(f"the {name} is {number}")
    return number


def flattened(parameters: list[Tensor]) -> Tensor:
    """One vector, of which the parameters become views."""
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):  # type: ignore[no-untyped-call]
        parameter.data = part.view_as(parameter)
    return flat


def flat_gradient(loss: Tensor, parameters: list[Tensor]) -> Tensor:
    parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch._C._nn.flatten_dense_tensors(list(parts))


class Adam:
    """Takes over the storage of `parameters`, so each belongs to one optimiser and stays on its device.

    `name` is what an error calls the loss. Assign to `learning_rate` to anneal it.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        *,
        name: str = "loss",
        max_grad_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.parameters = [p for p in dict.fromkeys(parameters) if p.requires_grad]
        self.learning_rate, self.name, self.max_grad_norm = learning_rate, name, max_grad_norm
        self._betas, self._eps, self._steps = betas, eps, 0
        self._flat = flattened(self.parameters)
        self._mean, self._square = torch.zeros_like(self._flat), torch.zeros_like(self._flat)
        self._count = torch.zeros((), dtype=torch.float32, device=self._flat.device)

    def minimise(self, loss: Tensor) -> float:
        """One step down `loss`, whose value it returns. No other parameter gets a gradient.

        A loss or gradient that is not finite raises NonFiniteError, and changes nothing.
        """
        value = finite(self.name, loss)
        gradient = flat_gradient(loss, self.parameters)
        norm = math.sqrt(finite(f"squared gradient of the {self.name}", gradient.dot(gradient)))
        if self.max_grad_norm is not None and norm > self.max_grad_norm:
            gradient.mul_(self.max_grad_norm / norm)
        self._steps += 1
        torch._fused_adam_(
            [self._flat], [gradient], [self._mean], [self._square], [], [self._count.fill_(self._steps)],
            lr=self.learning_rate, beta1=self._betas[0], beta2=self._betas[1], weight_decay=0.0,
            eps=self._eps, amsgrad=False, maximize=False,
        )  # fmt: skip
        if self._steps % _FLUSH_PERIOD == 0:
            self._mean, self._square = (
                self._mean.hardshrink(_NEGLIGIBLE),
                self._square.hardshrink(_NEGLIGIBLE),
            )
        return value
