"""Half-precision inputs are computed in float32, and `torch.autocast` lowers nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor


def widened(array: Tensor) -> Tensor:
    dtype = array.dtype
    return array if dtype is torch.float32 or dtype is torch.float64 else array.float()


def widened_together(*arrays: Tensor) -> list[Tensor]:
    """In one dtype, for torch's matrix products, which do not promote."""
    dtype = torch.float64 if any(array.dtype is torch.float64 for array in arrays) else torch.float32
    return [array if array.dtype is dtype else array.to(dtype) for array in arrays]


def autocast_off(array: Tensor) -> AbstractContextManager[object]:
    """A block in which autocast is off for the device of `array`."""
    return torch.autocast(array.device.type, enabled=False) if _is_autocast(array) else nullcontext()


def at_full_precision(function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
    """`function(*arrays)` and its gradient as they are without autocast. For every matrix product."""
    if not _is_autocast(arrays[0]):
        return function(*arrays)
    tracked = torch.is_grad_enabled() and any(array.requires_grad for array in arrays)
    if tracked and torch.compiler.is_compiling():
        return cast(Tensor, _Compiled.apply(function, *arrays))
    with autocast_off(arrays[0]):
        result = function(*arrays)
    if tracked:
        _keep_backward_precise(result, arrays)
    return result


def _is_autocast(array: Tensor) -> bool:
    return not array.is_meta and torch.is_autocast_enabled("cpu" if array.is_cpu else array.device.type)


def _keep_backward_precise(result: Tensor, arrays: tuple[Tensor, ...]) -> None:
    """A backward pass started under autocast, as by torch.func.grad, would lower its own products."""
    device_type, pending, seen = result.device.type, [result.grad_fn], {array.grad_fn for array in arrays}
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and node.next_functions:
            seen.add(node)
            # Autograd sets the thread's state afresh for each node, so this reaches no other.
            node.register_prehook(lambda _: torch.set_autocast_enabled(device_type, False))
            pending += [earlier for earlier, _ in node.next_functions]


class _Compiled(torch.autograd.Function):
    """torch.compile traces no such hooks, and builds the backward pass under the caller's autocast."""

    @staticmethod
    def forward(function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
        with autocast_off(arrays[0]):
            return function(*arrays)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.function = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        with torch.autocast(cotangent.device.type, enabled=False):
            return None, *torch.func.vjp(ctx.function, *ctx.saved_tensors)[1](cotangent)
