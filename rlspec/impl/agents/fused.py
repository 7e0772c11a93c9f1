"""A wide ReLU network on a CPU, with its backward pass written out.

The time goes on matrix products. They go to oneDNN, which has no gradient in torch, but on some processors
is twice as quick as torch's default.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels.eager import is_transformed

# Below this many multiplications, a call of oneDNN costs more than it saves.
_LARGE = 2**23


def least_entries(inputs: int, hidden: Sequence[int]) -> float:
    """The size of the smallest batch that gains from `layers`."""
    largest = max((before * after for before, after in pairwise(hidden)), default=0)
    available = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return inputs * _LARGE / largest if largest and available else float("inf")


def suits(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not (torch.compiler.is_compiling() or is_transformed())


def layers(rows: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Rows [B, I] through each layer's weights [I, O] and biases [O], with a ReLU between layers."""
    outputs: Tensor = _Layers.apply(rows, *parameters)
    return outputs


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right + bias."""
    if left.numel() * right.shape[1] < _LARGE:
        return left.mm(right) if bias is None else torch.addmm(bias, left, right)
    # oneDNN's own ReLU would turn NaN into 0, and so hide it from the check of the loss.
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")
    return product


def _through_relu(gradient: Tensor, activations: Tensor) -> Tensor:
    """In place if it may be, as fresh memory is not in cache."""
    masked: Tensor
    if torch.is_grad_enabled():
        masked = gradient * (activations > 0)
    else:
        masked = torch.ops.aten.threshold_backward.grad_input(gradient, activations, 0, grad_input=gradient)
    return masked


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, *parameters: Tensor) -> Tensor:
        inputs = [rows]
        for weight, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
            inputs.append(_product(inputs[-1], weight, bias).relu_())
        ctx.save_for_backward(*parameters, *inputs)
        return torch.addmm(parameters[-1], inputs[-1], parameters[-2])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, (of_rows, *wanted) = ctx.saved_tensors, ctx.needs_input_grad
        parameters, inputs = saved[: len(wanted)], list(saved[len(wanted) :])
        weights, biases = parameters[::2], parameters[1::2]
        found: list[Tensor | None] = [None] * len(wanted)
        product = _product
        if torch.is_grad_enabled():
            # A second derivative, as TRPO takes, needs all of this on autograd's record.
            product = torch.mm  # type: ignore[assignment]
            for layer in range(1, len(inputs)):
                inputs[layer] = torch.addmm(biases[layer - 1], inputs[layer - 1], weights[layer - 1]).relu()
        elif not (any(wanted) or gradient.any()):
            # TD3's actor follows the first critic alone.
            return torch.zeros_like(inputs[0]), *found
        for layer in reversed(range(len(weights))):
            weight, x = weights[layer], inputs[layer]
            if wanted[2 * layer]:
                # Laid out as the weight is, which spares the optimiser a transposing copy.
                found[2 * layer] = (
                    product(x.t(), gradient) if weight.is_contiguous() else product(gradient.t(), x).t()
                )
            if wanted[2 * layer + 1]:
                found[2 * layer + 1] = gradient.sum(0)
            if layer:
                gradient = _through_relu(product(gradient, weight.t()), x)
        return product(gradient, weights[0].t()) if of_rows else None, *found
