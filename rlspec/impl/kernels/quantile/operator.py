"""`torch.ops.rlspec.quantile`: the quantile Huber loss, and its gradient in the quantiles.

Every body visits each pair. Prefix sums over sorted targets would do less, but their squares cancel.
"""

import math

from torch import Tensor

from rlspec.impl.kernels.losses import Loss
from rlspec.impl.kernels.quantile import plain
from rlspec.impl.validation import check_axes, check_floating, check_range


def check(quantiles: Tensor, targets: Tensor, kappa: float) -> None:
    check_floating(quantiles=quantiles, targets=targets)
    if not (quantiles.ndim and targets.ndim and quantiles.shape[:-1] == targets.shape[:-1]):
        check_axes(quantiles=(quantiles, "... N"), targets=(targets, "... M"))
    check_range("kappa", kappa, 0, math.inf, open_low=True, open_high=True)


quantile = Loss("quantile", "quantiles targets", "kappa", check, plain.loss)
