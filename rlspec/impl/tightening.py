"""Optimality tightening and long-horizon Q-learning. Arrays are [..., T]."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlspec.impl.kernels.lql import operator
from rlspec.impl.precision import widened
from rlspec.impl.validation import (
    check_alike,
    check_axes,
    check_count,
    check_flags,
    check_floating,
    check_range,
    check_same_shape,
)

__all__ = ["best_of_n", "lql_chunked_loss", "lql_loss", "tightening_bounds", "tightening_loss"]


def _windows(
    rewards: Tensor, alive: Tensor, gamma: float, longest: int
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For each length: each window's discounted rewards, and whether it lies in one episode."""
    earned, whole = rewards, torch.ones_like(alive)
    for length in range(1, min(longest, rewards.shape[-1]) + 1):
        if length > 1:
            whole = alive[..., : 1 - length] & whole[..., 1:]
            earned = rewards[..., : 1 - length] + gamma * earned[..., 1:]
        yield length, earned, whole


def lql_loss(
    q: Tensor,
    next_values: Tensor,
    rewards: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    hinge_weight: float,
) -> Tensor:
    """The TD loss plus LQL's lower and upper hinges. Only `q` carries gradient.

    No power of gamma is negative, and memory is linear in T.
    """
    arrays, numbers = (q, next_values, rewards, terminated, truncated), (gamma, hinge_weight, 1)
    operator.check(*arrays, *numbers, chunked=False)
    return operator.lql(arrays, numbers)


def lql_chunked_loss(
    q: Tensor,
    next_values: Tensor,
    rewards: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    hinge_weight: float,
    chunk_size: int,
) -> Tensor:
    """LQL's loss for critics q [..., E, N] of N evaluated action chunks. Only `q` carries gradient.

    `next_values` [..., N] follows each chunk's last step. Rewards and flags are [..., N, K], as from
    `rewards.unflatten(-1, (N, -1))`: each evaluated chunk, and then the chunks skipped before the next.
    """
    arrays, numbers = (q, next_values, rewards, terminated, truncated), (gamma, hinge_weight, chunk_size)
    operator.check(*arrays, *numbers, chunked=True)
    return operator.lql(arrays, numbers)


def tightening_bounds(
    q_target: Tensor,
    next_values: Tensor,
    rewards: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    n: int,
) -> tuple[Tensor, Tensor]:
    """He et al.'s tightest (lower, upper) bounds from up to `n` steps away; infinite where there is none."""
    check_floating(q_target=q_target, next_values=next_values, rewards=rewards)
    check_flags(terminated=terminated, truncated=truncated)
    check_same_shape(
        q_target=q_target,
        next_values=next_values,
        rewards=rewards,
        terminated=terminated,
        truncated=truncated,
    )
    check_range("gamma", gamma, 0, 1, open_low=True)
    check_count("n", n)
    logged, after = widened(q_target), widened(next_values).masked_fill(terminated, 0)
    alive = ~(terminated | truncated)
    lower, upper = torch.full_like(logged, -torch.inf), torch.full_like(logged, torch.inf)
    for length, earned, whole in _windows(widened(rewards), alive, gamma, n + 1):
        if length > 1:
            count = earned.shape[-1]
            below = (earned + gamma**length * after[..., -count:]).where(whole, -torch.inf)
            above = ((logged[..., :count] - earned) / gamma**length).where(
                whole & alive[..., -count:], torch.inf
            )
            lower = lower.maximum(pad(below, (0, length - 1), value=-torch.inf))
            upper = upper.minimum(pad(above[..., :-1], (length, 0), value=torch.inf))
    return lower.to(q_target.dtype), upper.to(q_target.dtype)


def tightening_loss(
    q: Tensor,
    q_target: Tensor,
    next_values: Tensor,
    rewards: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    n: int,
    hinge_weight: float,
) -> Tensor:
    """The squared TD error plus He et al.'s hinges on `tightening_bounds`. Only `q` carries gradient."""
    check_floating(q=q, q_target=q_target, next_values=next_values, rewards=rewards)
    check_same_shape(q=q, q_target=q_target)
    check_range("hinge_weight", hinge_weight, 0)
    online, logged, after, paid = map(widened, (q, q_target.detach(), next_values.detach(), rewards.detach()))
    lower, upper = tightening_bounds(logged, after, paid, terminated, truncated, gamma, n)
    errors = paid + gamma * after.masked_fill(terminated, 0) - online
    hinges = (lower - online).relu().square() + (online - upper).relu().square()
    return (errors.square() + hinge_weight * hinges).mean().to(q.dtype)


def best_of_n(q: Tensor, q_target: Tensor, ensemble: Literal["mean", "min"] = "mean") -> Tensor:
    """The target critics' mean or least value of the candidate that the online critics' mean prefers.

    Both are [..., E, N], for E critics and N candidate actions.
    """
    check_alike(q=q, q_target=q_target)
    check_axes(q=(q, "... E N"))
    if ensemble not in ("mean", "min"):
        raise ValueError(f"ensemble must be one of mean, min, got {ensemble!r}")
    best = widened(q).sum(-2, keepdim=True).argmax(-1, keepdim=True)
    scores = q_target.take_along_dim(best, -1).squeeze(-1)
    return scores.mean(-1) if ensemble == "mean" else scores.amin(-1)
