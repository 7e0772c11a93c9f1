"""The networks. Each maps observations with any leading axes to one tensor, as a planted table does."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from rlspec.impl.agents import fused
from rlspec.impl.agents.spaces import Array
from rlspec.impl.continuous_control import tanh_gaussian_log_prob

Activation = Literal["relu", "tanh"]
LOG_STD_RANGE = (-20.0, 2.0)
_ZERO = np.zeros((), np.float32)


def infer(network: nn.Module, observations: Array, device: torch.device) -> Array:
    """A forward pass from and to NumPy, without gradient. On a few rows NumPy is several times faster."""
    if device.type == "cpu" and type(network) in _MIRRORED:
        assert isinstance(network, MLP)
        return network.in_numpy(observations)
    with torch.no_grad():
        outputs: Tensor = network(torch.as_tensor(observations, device=device))
    return outputs.cpu().numpy()


class _Views:
    """NumPy views of a network's parameters. A copy starts empty, as its arrays would not be views."""

    def __init__(self) -> None:
        self.places: list[int] = []
        self.arrays: list[Array] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Views, ()


class MLP(nn.Module):
    """With `gain`, weights start orthogonal, the last layer's at that gain. Otherwise as nn.Linear's."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: Activation = "relu",
        gain: float | None = None,
    ) -> None:
        super().__init__()
        # A plain list as well, since a look-up through nn.Module costs as much as a small product.
        self._linears = [nn.Linear(*sizes) for sizes in pairwise([inputs, *hidden, outputs])]
        self.layers, self._relu = nn.ModuleList(self._linears), activation == "relu"
        self._views, self._wide = _Views(), fused.least_entries(inputs, hidden if self._relu else ())
        if gain is not None:
            for layer in self._linears:
                nn.init.orthogonal_(layer.weight, gain if layer is self._linears[-1] else math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() >= self._wide and fused.suits(x):
            parameters = [tensor for layer in self._linears for tensor in (layer.weight.t(), layer.bias)]
            if x.ndim == 2:
                return fused.layers(x, parameters)
            return fused.layers(x.reshape(-1, x.shape[-1]), parameters).view(*x.shape[:-1], -1)
        for index, layer in enumerate(self._linears):
            if index:
                x = x.relu_() if self._relu else x.tanh_()
            x = functional.linear(x, layer.weight, layer.bias)
        return x

    def in_numpy(self, x: Array) -> Array:
        tensors: list[Any] = [tensor for layer in self._linears for tensor in layer._parameters.values()]
        # The views follow every change in place, and are made again if a parameter has moved.
        places = [tensor.data_ptr() for tensor in tensors]
        if places != self._views.places:
            self._views.places, self._views.arrays = places, [x.detach().numpy().T for x in tensors]
        arrays = self._views.arrays
        for index in range(0, len(arrays), 2):
            if index:
                x = np.maximum(x, _ZERO) if self._relu else np.tanh(x)
            x = x.dot(arrays[index]) + arrays[index + 1]
        return x


class DeterministicActor(MLP):
    """Actions in [-1, 1]."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).tanh()

    def in_numpy(self, x: Array) -> Array:
        actions: Array = np.tanh(super().in_numpy(x))
        return actions


class GaussianActor(MLP):
    """The mean and then the log standard deviation, [..., 2 D]. All states share the second."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        action_size: int,
        activation: Activation = "relu",
        gain: float | None = None,
        log_std: float = 0.0,
    ) -> None:
        super().__init__(inputs, hidden, action_size, activation, gain)
        self.log_std = nn.Parameter(torch.full((action_size,), float(log_std)))

    def forward(self, x: Tensor) -> Tensor:
        mean = super().forward(x)
        return torch.cat([mean, self.log_std.clamp(*LOG_STD_RANGE).expand_as(mean)], -1)

    def in_numpy(self, x: Array) -> Array:
        mean = super().in_numpy(x)
        log_std = self.log_std.detach().numpy().clip(*LOG_STD_RANGE)
        return np.concatenate([mean, np.broadcast_to(log_std, mean.shape)], -1)


class SquashedActor(MLP):
    """The mean and then the log standard deviation before tanh, [..., 2 D]. Draw with `squashed_sample`."""

    def __init__(self, inputs: int, hidden: Sequence[int], action_size: int) -> None:
        super().__init__(inputs, hidden, 2 * action_size)

    def forward(self, x: Tensor) -> Tensor:
        mean, log_std = super().forward(x).chunk(2, -1)
        return torch.cat([mean, functional.hardtanh(log_std, *LOG_STD_RANGE)], -1)

    def in_numpy(self, x: Array) -> Array:
        outputs = super().in_numpy(x)
        log_std = outputs[..., outputs.shape[-1] // 2 :]
        log_std.clip(*LOG_STD_RANGE, out=log_std)
        return outputs


def squashed_sample(outputs: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Reparameterised actions in (-1, 1) and their log-densities, from a SquashedActor's outputs."""
    shape = *outputs.shape[:-1], outputs.shape[-1] // 2
    noise = torch.randn(shape, generator=generator, device=outputs.device, dtype=outputs.dtype)
    return SquashedDraw.apply(outputs, noise)  # type: ignore[no-any-return]


class SquashedDraw(torch.autograd.Function):
    """From a SquashedActor's outputs and standard noise, the actions and their log-densities.

    Autograd's bookkeeping for these few steps would cost as much as a narrow network's.
    """

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = outputs.chunk(2, -1)
        offsets = log_std.exp().mul_(noise)
        pre_tanh = mean + offsets
        actions = pre_tanh.tanh()
        ctx.save_for_backward(actions, offsets)
        return actions, tanh_gaussian_log_prob(pre_tanh, mean, log_std)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_actions: Tensor, of_log_probs: Tensor) -> tuple[Tensor, None]:
        # With the noise held, log p = constant - log_std + 2 log cosh(pre_tanh).
        (actions, offsets), of_log_probs = ctx.saved_tensors, of_log_probs.unsqueeze(-1)
        of_mean = torch.ops.aten.tanh_backward(of_actions, actions).addcmul_(of_log_probs, actions, value=2)
        return torch.cat([of_mean, of_mean * offsets - of_log_probs], -1), None


class Ensemble(nn.Module):
    """`count` ReLU critics in one batched product a layer, giving [count, ..., outputs].

    Its arguments are joined on the last axis, so a critic is called with (observations, actions). Critics
    learn from constant inputs: where an input carries gradient, as an actor's action does, weights get none.
    """

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, count: int = 2) -> None:
        super().__init__()
        self.count, self._wide = count, fused.least_entries(inputs, hidden)
        for index, (before, after) in enumerate(pairwise([inputs, *hidden, outputs])):
            for name, rows in (("weight", before), ("bias", 1)):
                start = torch.empty(count, rows, after).uniform_(-(before**-0.5), before**-0.5)
                self.register_parameter(f"{name}{index}", nn.Parameter(start))

    def forward(self, *inputs: Tensor) -> Tensor:
        joined = torch.cat(inputs, -1)
        parameters: list[Any] = list(self._parameters.values())
        if joined.requires_grad:
            parameters = [parameter.detach() for parameter in parameters]
        x = joined if joined.ndim == 2 else joined.reshape(-1, joined.shape[-1])
        if x.numel() >= self._wide and fused.suits(x):
            parameters[1::2] = [bias.squeeze(1) for bias in parameters[1::2]]
            members = zip(*(parameter.unbind() for parameter in parameters), strict=True)
            x = torch.stack([fused.layers(x, member) for member in members])
        else:
            x = x.expand(self.count, -1, -1)
            for index in range(0, len(parameters), 2):
                x = _layer(x.relu_() if index else x, parameters[index], parameters[index + 1])
        return x if joined.ndim == 2 else x.view(self.count, *joined.shape[:-1], x.shape[-1])


def _layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # On a CPU a batched product with one column is several times slower than this, forward and backward.
    if x.is_cpu and weight.shape[-1] == 1:
        return (x * weight.mT).sum(-1, keepdim=True) + bias
    return torch.baddbmm(bias, x, weight)


# Exact types, as a subclass may change `forward` alone.
_MIRRORED = (MLP, DeterministicActor, GaussianActor, SquashedActor)
