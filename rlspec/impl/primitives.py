"""Steps that torch takes slowly on a CPU, or with an error that names no argument."""

import torch
from torch import Tensor

from rlspec.impl.precision import widened

# Torch's softmax takes a row narrower than a vector one entry at a time.
_VECTOR_WIDTH, _MANY_ENTRIES = 16, 1024


def log_policy(logits: Tensor) -> Tensor:
    """The widened log-softmax along the last axis. Many short rows are taken side by side."""
    if logits.is_cpu and logits.shape[-1] < _VECTOR_WIDTH and logits.numel() >= _MANY_ENTRIES:
        return widened(logits).movedim(-1, 0).log_softmax(0).movedim(0, -1)
    return widened(logits).log_softmax(-1)


def unless_at_most(values: Tensor, keys: Tensor, floor: float = 0) -> Tensor:
    """where(keys <= floor, 0, values), in one operation. Boolean keys count as 0 and 1."""
    kept: Tensor = torch.ops.aten.threshold_backward.default(values, keys.detach(), floor)
    return kept


def gathered(array: Tensor, axis: int, index: Tensor, name: str) -> Tensor:
    """`array.gather(axis, index)`, where `index` comes from the argument `name`."""
    try:
        return array.gather(axis, index)
    except RuntimeError:
        refuse_stray_index(name, index, 0, array.shape[axis])
        raise


def refuse_stray_index(name: str, index: Tensor, start: int, stop: int) -> None:
    """Explain a look-up that has failed. CUDA reports one later, by an assertion on the device."""
    if index.is_cpu and not torch.compiler.is_compiling():
        entries = torch.func.debug_unwrap(index)
        strays = entries[(entries < start) | (entries >= stop)]
        if len(strays):
            raise IndexError(f"{name} must lie in [{start}, {stop}), got {int(strays[0])}") from None
