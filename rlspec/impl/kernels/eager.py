"""When a kernel may run, and read tensors' memory behind torch's back."""

from collections.abc import Iterable
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.autograd import forward_ad

HAS_TRITON = find_spec("triton") is not None


def is_transformed() -> bool:
    """Whether torch.func or forward mode is at work, whose tangents a kernel would drop in silence."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_observed(arrays: Iterable[Tensor | None]) -> bool:
    """Whether autograd, a tracer or a tensor subclass has to see a call on `arrays`."""
    for array in arrays:
        if array is not None and (type(array) is not Tensor or array.requires_grad or array.is_neg()):
            return True
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()


def is_annealed(numbers: Iterable[float]) -> bool:
    """Whether torch.compile has seen one of these change.

    It would recompile for each new value passed to an operator, but not for one used in plain arithmetic.
    """
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return not all(map(has_static_value, numbers))
