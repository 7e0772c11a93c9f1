"""What a scan takes, and how its outputs lie in memory."""

from typing import NamedTuple

import torch
from torch import Tensor


class Scan(NamedTuple):
    """The arguments of `torch.ops.rlspec.scan`, in order. A kind leaves the arrays it does not read as None.

    Every kind solves y[t] = offset[t] + decay[t] y[t+1] from the last step back, and a zero decay cuts the
    recurrence whatever y[t+1] holds. The kind says how offsets and decays follow from the arrays: "gae",
    "discounted", "td_lambda", "vtrace", "retrace" (`values` holds q), "n_step" (at most n steps of
    "discounted"), and "linear", whose offsets are `rewards` and whose decays are `values`.
    """

    kind: str
    rewards: Tensor
    values: Tensor | None = None
    next_values: Tensor | None = None
    log_ratios: Tensor | None = None
    terminated: Tensor | None = None
    truncated: Tensor | None = None
    gamma: float = 1.0
    lam: float = 1.0
    rho_max: float = 1.0
    c_max: float = 1.0
    n: int = 1

    @property
    def arrays(self) -> tuple[Tensor | None, ...]:
        return self[1:7]

    @property
    def numbers(self) -> tuple[float, ...]:
        return self[7:]


_COMMON = {"rewards", "next_values", "terminated", "truncated"}
READS = {
    "gae": _COMMON | {"values"},
    "discounted": _COMMON,
    "td_lambda": _COMMON,
    "n_step": _COMMON,
    "vtrace": _COMMON | {"values", "log_ratios"},
    "retrace": _COMMON | {"values", "log_ratios"},
    "linear": {"rewards", "values"},
}
FLAGS = ("terminated", "truncated")
# For each array of a kind: whether it is a flag, or None if it is not read.
_ROLES = {
    kind: [name in FLAGS if name in reads else None for name in Scan._fields[1:7]]
    for kind, reads in READS.items()
}


def addresses_if_alike(scan: Scan) -> list[int] | None:
    """Where the arrays lie, if all are plain tensors that need no gradient and are laid out as `rewards` is.

    It is one pass and takes any objects, since the checks that name a cause take longer than a small scan.
    """
    first = scan.rewards
    if type(first) is not Tensor or first.layout is not torch.strided:
        return None
    shape, strides, device, dtype = first.shape, first.stride(), first.device, first.dtype
    addresses = []
    for x, is_flag in zip(scan[1:7], _ROLES[scan.kind], strict=False):
        if is_flag is None:
            addresses.append(0)
        elif (
            type(x) is Tensor
            and x.dtype is (torch.bool if is_flag else dtype)
            and (x is first or (x.shape == shape and x.stride() == strides and x.device == device))
            and not (x.requires_grad or x.is_neg())
        ):
            addresses.append(x.data_ptr())
        else:
            return None
    return addresses if shape and dtype.is_floating_point else None


def is_time_major(array: Tensor) -> bool:
    """Whether the last axis, time, is the slowest in memory, as in the transpose of a [T, B] buffer."""
    if array.is_contiguous():
        return False
    *others, last = array.stride()
    return bool(others) and last > max(*others, 1)


def allocate(scan: Scan, time_major: bool) -> list[Tensor]:
    """Dense, uninitialised outputs: two for V-trace, else one."""
    rewards = scan.rewards
    if rewards.stride() == (1, rewards.shape[0]) if time_major else rewards.is_contiguous():
        first = torch.empty_like(rewards)
    elif time_major:
        first = torch.empty_like(rewards.new_empty(rewards.movedim(-1, 0).shape).movedim(0, -1))
    else:
        first = rewards.new_empty(rewards.shape)
    return [first, torch.empty_like(first)] if scan.kind == "vtrace" else [first]


def densify(array: Tensor, time_major: bool) -> Tensor:
    """The array laid out as the outputs are, copied only if it is not already."""
    return array.movedim(-1, 0).contiguous().movedim(0, -1) if time_major else array.contiguous()
