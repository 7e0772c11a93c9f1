"""`torch.ops.rlspec.projection`: C51's projection. It has no gradient."""

from torch import Tensor

from rlspec.impl.kernels.dispatch import Kernel
from rlspec.impl.kernels.projection import plain
from rlspec.impl.validation import check_axes, check_floating, check_range


def check(probs: Tensor, rewards: Tensor, discounts: Tensor, v_min: float, v_max: float) -> None:
    check_floating(probs=probs, rewards=rewards, discounts=discounts)
    shape = probs.shape
    if not (shape and shape[:-1] == rewards.shape == discounts.shape):
        check_axes(probs=(probs, "... N"), rewards=(rewards, "..."), discounts=(discounts, "..."))
    check_range("v_min", v_min, open_low=True, open_high=True)
    check_range("v_max", v_max, v_min, open_low=True, open_high=True)
    if shape[-1] < 2:
        raise ValueError(f"probs must have at least 2 atoms on its last axis, got shape {tuple(shape)}")
    if shape[-1] > 2**24 and probs.itemsize < 8:
        raise ValueError(f"probs has {shape[-1]} atoms, more than float32 can tell apart: use float64")


projection = Kernel("projection", "probs rewards discounts", "v_min v_max", check, plain.project)
