"""Steps that torch does not vectorise on a CPU, in forms that it does."""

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
