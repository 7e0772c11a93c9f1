"""`torch.ops.rlspec.cross_entropy`: C51's loss, and its gradient in the logits."""

from torch import Tensor

from rlspec.impl.kernels.cross_entropy import plain
from rlspec.impl.kernels.losses import Loss
from rlspec.impl.validation import check_rows


def check(logits: Tensor, target_probs: Tensor) -> None:
    check_rows("N", logits=logits, target_probs=target_probs)


cross_entropy = Loss("cross_entropy", "logits target_probs", "", check, plain.loss)
