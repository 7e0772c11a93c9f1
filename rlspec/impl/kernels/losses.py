"""A kernel that finds a loss and its gradient in one pass, so that backward has only to scale."""

from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels import dispatch
from rlspec.impl.kernels.dispatch import Arrays, Kernel, Numbers
from rlspec.impl.kernels.eager import is_observed, is_transformed

# How many pairs plain torch holds at once: what fits a CPU's cache, or keeps a GPU busy.
CPU_PAIRS, GPU_PAIRS = 2**17, 2**24
# And for each element, since torch.vmap hides the batch from that count.
PARTNERS = 16


class Loss(Kernel):
    """`torch.ops.rlspec.NAME(*arrays, *numbers, with_gradient)`: the loss, and its gradient or no elements.

    Only the first array carries gradient. Derivatives past the first come from `plain`.
    """

    schema = "({}, bool with_gradient) -> (Tensor, Tensor)"

    def _eager(self, arrays: Arrays, numbers: Numbers) -> Tensor:
        first = arrays[0]
        if is_observed((first.detach(), *arrays[1:])):
            return self._dispatched(arrays, numbers)
        loss: Tensor
        if first.requires_grad and torch.is_grad_enabled():
            loss = _EagerLoss.apply(first, (self, arrays, numbers))
        else:
            loss = self._compute(arrays, numbers, False)[0]
        return loss

    def _dispatched(self, arrays: Arrays, numbers: Numbers, annealed: bool = False) -> Tensor:
        # A trace may be run later on arrays that need the gradient; torch.compile would trace again.
        wanted = not torch.compiler.is_compiling() or (arrays[0].requires_grad and torch.is_grad_enabled())
        loss: Tensor = self._call(arrays, numbers, annealed, wanted)[0]
        return loss

    def _compute(self, arrays: Arrays, numbers: Numbers, *options: bool) -> tuple[Tensor, Tensor | None]:
        first, (with_gradient,) = arrays[0], options
        if not all(map(Tensor.numel, arrays)):
            return self.plain(*arrays, *numbers), first.new_zeros(first.shape) if with_gradient else None
        loss, gradient = first.new_empty(()), dispatch.allocate(first) if with_gradient else None
        self._launch(arrays, numbers, loss, gradient)
        return loss, gradient

    def _checked(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        loss, gradient = super()._checked(*arguments)
        return loss, loss.new_empty(0) if gradient is None else gradient

    def _fake(self, first: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        return first.new_empty(()), first.new_empty(first.shape if others[-1] else 0)

    def _define(self, name: str, parameters: list[str], tags: tuple[torch.Tag, ...]) -> Any:
        operator = super()._define(name, parameters, tags)
        torch.library.register_autograd(f"rlspec::{name}", self._backward, setup_context=self._save)
        return operator

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        ctx.others = inputs[len(tensors) :]
        ctx.save_for_backward(output[1], *_saveable(tensors))

    def _backward(self, ctx: Any, cotangent: Tensor | None, unused: None) -> tuple[Tensor | None, ...]:
        gradient, *tensors = ctx.saved_tensors
        if cotangent is None or not ctx.needs_input_grad[0]:
            gradient = None
        elif torch.is_grad_enabled() or not ctx.others[-1]:
            arrays, numbers, _ = self._split((*tensors, *ctx.others))
            gradient = self._differentiate(arrays, numbers, cotangent)
        else:
            gradient = gradient * cotangent
        return gradient, *[None] * (len(ctx.needs_input_grad) - 1)

    def _differentiate(self, arrays: Arrays, numbers: Numbers, cotangent: Tensor) -> Tensor:
        with torch.enable_grad():
            loss = self.plain(arrays[0], *map(Tensor.detach, arrays[1:]), *numbers)
        return torch.autograd.grad(loss, arrays[0], cotangent, create_graph=torch.is_grad_enabled())[0]


class _EagerLoss(torch.autograd.Function):
    """The same without the dispatcher. The gradient is handed over, not copied, and found again if asked."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, call: tuple[Loss, Arrays, Numbers]) -> Tensor:
        ctx.kernel, arrays, ctx.numbers = call
        loss, ctx.gradient = call[0]._compute(arrays, ctx.numbers, True)
        ctx.save_for_backward(*_saveable(arrays))
        return loss

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.__dict__.pop("gradient", None)
        if torch.is_grad_enabled():
            return ctx.kernel._differentiate(ctx.saved_tensors, ctx.numbers, cotangent), None
        if gradient is None:
            gradient = ctx.kernel._compute(ctx.saved_tensors, ctx.numbers, True)[1]
        if not (gradient.is_cpu and _is_one_number(cotangent)):
            return gradient * cotangent, None
        return gradient if cotangent.item() == 1 else gradient.mul_(cotangent), None


def _saveable(arrays: Arrays) -> Arrays:
    """Targets are often made in inference mode, whose tensors autograd refuses to keep."""
    return [array.clone() if array.is_inference() else array for array in arrays]


def _is_one_number(cotangent: Tensor) -> bool:
    """Unlike a batch of cotangents, or one with a tangent."""
    batched = torch._C._functorch.is_legacy_batchedtensor(cotangent)
    return not (batched or is_transformed() or is_observed((cotangent,)))


def partners_at_once(array: Tensor, partners: int) -> int:
    """With how many of its partners plain torch pairs each element of `array` at a time."""
    budget = CPU_PAIRS if array.is_cpu else GPU_PAIRS
    block = max(min(partners, PARTNERS, budget // max(array.numel(), 1)), 1)
    # Compiling unrolls the blocks, so there must be few.
    return max(block, partners // 8) if torch.compiler.is_compiling() else block


def quadratic(array: Tensor, value: Tensor, slope: Tensor, curvature: Tensor) -> Tensor:
    """A loss that is piecewise quadratic in each element, from its value and two derivatives, all constant.

    The result has every derivative of that loss, and its backward keeps only arrays of this size.
    """
    moved = array - array.detach()
    return value + (moved * slope.addcmul(curvature, moved, value=0.5)).sum()
