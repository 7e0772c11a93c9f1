"""Launch a Triton kernel. Triton's own dispatch costs more than a small call, so it is asked only once."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from triton.runtime import driver

_SEVERAL_DEVICES = torch.cuda.device_count() > 1
_NO_SWITCH = nullcontext()
_COMPILED: dict[tuple[Any, ...], Any] = {}


def start(
    kernel: Any,
    programs: int,
    arrays: Sequence[Tensor | None],
    numbers: Sequence[float],
    constants: tuple[Any, ...],
    warps: int = 4,
) -> None:
    """Run `kernel(*arrays, *numbers, *constants)`. Arrays are on one device, or None after the first.

    The kernel must give each number a type, and list each integer in `do_not_specialize`. Triton then
    specialises only on the constants, the dtypes, and whether each address is a multiple of 16.
    """
    device = arrays[0].get_device()  # type: ignore[union-attr]
    addresses = [None if array is None else array.data_ptr() for array in arrays]
    dtypes = [None if array is None else array.dtype for array in arrays]
    variant = kernel.fn, device, warps, constants, *dtypes, *[at and at & 15 for at in addresses]
    with torch.cuda.device(device) if _SEVERAL_DEVICES else _NO_SWITCH:
        if compiled := _COMPILED.get(variant):
            stream = driver.active.get_current_stream(device)
            compiled[programs, 1, 1](*addresses, *numbers, *constants, stream=stream)
        else:
            _COMPILED[variant] = kernel[(programs,)](*arrays, *numbers, *constants, num_warps=warps)
