"""`torch.ops.rlspec.lql`: LQL's loss, and its gradient in q.

The arrays are shaped as for `lql_loss` or as for `lql_chunked_loss`. In memory the first is a case of the
second, with one critic and one step a chunk.
"""

from torch import Tensor

from rlspec.impl.kernels.losses import Loss
from rlspec.impl.kernels.lql import plain
from rlspec.impl.validation import (
    check_axes,
    check_count,
    check_flags,
    check_floating,
    check_range,
    check_same_shape,
)


def check(
    q: Tensor, next_values: Tensor, rewards: Tensor, terminated: Tensor, truncated: Tensor,
    gamma: float, hinge_weight: float, chunk_size: int, chunked: bool,
) -> None:  # fmt: skip
    check_floating(q=q, next_values=next_values, rewards=rewards)
    check_flags(terminated=terminated, truncated=truncated)
    check_range("gamma", gamma, 0, 1)
    check_range("hinge_weight", hinge_weight, 0)
    check_count("chunk_size", chunk_size)
    if chunked:
        check_same_shape(rewards=rewards, terminated=terminated, truncated=truncated)
        check_axes(q=(q, "... E N"), next_values=(next_values, "... N"), rewards=(rewards, "... N K"))
    elif not (
        q.ndim and q.shape == next_values.shape == rewards.shape == terminated.shape == truncated.shape
    ):
        check_same_shape(
            q=q, next_values=next_values, rewards=rewards, terminated=terminated, truncated=truncated
        )
        check_axes(q=(q, "... T"))
    stride = rewards.shape[-1] if chunked else 1
    if stride % chunk_size or not stride:
        raise ValueError(f"chunk_size is {chunk_size}, which does not divide rewards' last axis, {stride}")


def _check_either(
    q: Tensor, next_values: Tensor, rewards: Tensor, terminated: Tensor, truncated: Tensor,
    gamma: float, hinge_weight: float, chunk_size: float,
) -> None:  # fmt: skip
    chunked = q.ndim != next_values.ndim
    check(q, next_values, rewards, terminated, truncated, gamma, hinge_weight, int(chunk_size), chunked)


lql = Loss(
    "lql",
    "q next_values rewards terminated truncated",
    "gamma hinge_weight chunk_size",
    _check_either,
    plain.loss,
)
