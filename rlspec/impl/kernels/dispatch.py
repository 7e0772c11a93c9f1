"""A row-wise kernel as a `torch.library` operator, and the choice of a body for a call.

The kernel `NAME` is the package `kernels/NAME/`, whose `cpu.py` and `cuda.py` each have a `launch`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels.eager import HAS_TRITON, is_annealed, is_observed, is_transformed
from rlspec.impl.kernels.pages import ask_for_huge_pages
from rlspec.impl.precision import widened

Arrays = Sequence[Tensor]
Numbers = Sequence[float]
_IS_CPU = attrgetter("is_cpu")
_TAGS = (torch.Tag.pt2_compliant_tag,)


class Kernel:
    """`torch.ops.rlspec.NAME(*arrays, *numbers)`, whose result is shaped as its first array.

    The arrays are flags or have one dtype, float32 or float64. `check` and `plain` take the same arguments.
    The twin `NAME_annealed` takes the numbers in one tensor: torch.compile would recompile for each new
    value that is passed to an operator, but not for one that is used in arithmetic.
    """

    schema = "({}) -> Tensor"

    def __init__(
        self, name: str, arrays: str, numbers: str, check: Callable[..., None], plain: Callable[..., Tensor]
    ) -> None:
        self.name, self.names, self.check, self.plain = name, arrays.split(), check, plain
        self.count = len(numbers.split())
        tensors = [f"Tensor {array}" for array in self.names]
        self.operator = self._define(name, tensors + [f"float {number}" for number in numbers.split()], _TAGS)
        if numbers:
            # A CUDA graph would keep the numbers that it was captured with.
            tags = (*_TAGS, torch.Tag.cudagraph_unsafe)
            self.annealed = self._define(f"{name}_annealed", [*tensors, "Tensor numbers"], tags)

    def __call__(self, arrays: Arrays, numbers: Numbers = ()) -> Tensor:
        """The result for arguments that have passed `check`, in the first array's dtype.

        The other arrays are held constant.
        """
        first = widened(arrays[0])
        dtype, wide = first.dtype, [first]
        for array in arrays[1:]:
            held = array.detach() if array.requires_grad else array
            wide.append(held if held.dtype is dtype or held.dtype is torch.bool else held.to(dtype))
        if is_transformed() or not (first.is_cpu or (first.is_cuda and HAS_TRITON)):
            result = self.plain(first, *map(Tensor.detach, wide[1:]), *numbers)
        elif torch.compiler.is_compiling():
            result = self._dispatched(wide, numbers, is_annealed(numbers))
        else:
            result = self._eager(wide, numbers)
        return result if first is arrays[0] else result.to(arrays[0].dtype)

    def _eager(self, arrays: Arrays, numbers: Numbers) -> Tensor:
        # The dispatcher costs more than a small call does, so it is skipped when it has nothing to add.
        return self._dispatched(arrays, numbers) if is_observed(arrays) else self._compute(arrays, numbers)

    def _dispatched(self, arrays: Arrays, numbers: Numbers, annealed: bool = False) -> Tensor:
        result: Tensor = self._call(arrays, numbers, annealed)
        return result

    def _call(self, arrays: Arrays, numbers: Numbers, annealed: bool, *options: bool) -> Any:
        if not annealed:
            return self.operator(*arrays, *map(float, numbers), *options)
        one = torch.ones((), dtype=torch.float64, device="cpu")
        return self.annealed(*arrays, torch.stack([one * number for number in numbers]), *options)

    def _compute(self, arrays: Arrays, numbers: Numbers, *options: bool) -> Any:
        out = allocate(arrays[0])
        if out.numel():
            self._launch(arrays, numbers, out)
        return out

    def _fake(self, first: Tensor, *others: Any) -> Any:
        return first.new_empty(first.shape)

    def _launch(self, arrays: Arrays, numbers: Numbers, *outputs: Tensor | None) -> None:
        arguments = *map(Tensor.contiguous, arrays), *map(float, numbers), *outputs
        if all(map(_IS_CPU, arrays)):
            body(self.name, "cpu")(*arguments)
            return
        device = arrays[0].device
        for name, array in zip(self.names, arrays, strict=True):
            if array.device != device:
                raise ValueError(f"{name} is on {array.device}, but {self.names[0]} is on {device}")
        body(self.name, "cuda")(*arguments)

    def _define(self, name: str, parameters: list[str], tags: tuple[torch.Tag, ...]) -> Any:
        torch.library.define(f"rlspec::{name}", self.schema.format(", ".join(parameters)), tags=tags)
        torch.library.impl(f"rlspec::{name}", ("cpu", "cuda"), self._checked)
        torch.library.register_fake(f"rlspec::{name}", self._fake)
        return getattr(torch.ops.rlspec, name).default

    def _split(self, arguments: Sequence[Any]) -> tuple[Arrays, Numbers, Sequence[bool]]:
        """The arrays, numbers and options among either operator's arguments."""
        arrays, rest = arguments[: len(self.names)], arguments[len(self.names) :]
        if rest and isinstance(rest[0], Tensor):
            return arrays, rest[0].tolist(), rest[1:]
        return arrays, rest[: self.count], rest[self.count :]

    def _checked(self, *arguments: Any) -> Any:
        """The bodies read raw memory, so a direct caller of the operator is checked as well."""
        arrays, numbers, options = self._split(arguments)
        self.check(*arrays, *numbers)
        dtype = torch.promote_types(arrays[0].dtype, torch.float32)
        for name, array in zip(self.names, arrays, strict=True):
            if array.is_floating_point() and array.dtype != dtype:
                raise ValueError(f"{name} must be a {dtype} tensor, got {array.dtype}")
        return self._compute(arrays, numbers, *options)


def allocate(like: Tensor) -> Tensor:
    """A dense, uninitialised output."""
    out = torch.empty_like(like) if like.is_contiguous() else like.new_empty(like.shape)
    ask_for_huge_pages(out)
    return out


@cache
def body(name: str, device: str) -> Callable[..., None]:
    launch: Callable[..., None] = import_module(f"rlspec.impl.kernels.{name}.{device}").launch
    return launch
