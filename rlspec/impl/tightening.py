"""Optimality tightening and long-horizon Q-learning. Arrays are [..., T]."""

from typing import Literal, NamedTuple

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


class _Windows(NamedTuple):
    """For each step that has another `length` on: the rewards between, and whether an episode ends there."""

    length: int
    discount: float
    earned: Tensor
    cut: Tensor

    def doubled(self) -> "_Windows":
        length, discount, earned, cut = self
        earned = earned[:-length] + discount * earned[length:]
        return _Windows(2 * length, discount**2, earned, cut[:-length] | cut[length:])

    def carry_back(self, lower: Tensor) -> Tensor:
        """The lower bounds that follow from those `length` steps later."""
        carried = self.earned + self.discount * lower[self.length :]
        return pad(carried.masked_fill(self.cut, -torch.inf), (0, self.length), value=-torch.inf)

    def carry_on(self, upper: Tensor) -> Tensor:
        """The upper bounds that follow from those `length` steps earlier."""
        carried = (upper[: -self.length] - self.earned) / self.discount
        return pad(carried.masked_fill(self.cut, torch.inf), (self.length, 0), value=torch.inf)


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
    check_axes(rewards=(rewards, "... T"))
    check_range("gamma", gamma, 0, 1, open_low=True)
    check_count("n", n)
    if rewards.shape[-1] < 2 or not rewards.numel():
        return torch.full_like(q_target, -torch.inf), torch.full_like(q_target, torch.inf)
    # The rows are laid end to end, with a cut after each: torch is slow along a short axis.
    paid, cut = (
        widened(rewards).flatten(),
        pad((terminated | truncated)[..., :-1], (0, 1), value=True).flatten(),
    )
    step = windows = _Windows(1, gamma, paid[:-1], cut[:-1])
    lower = paid + gamma * widened(next_values).masked_fill(terminated, 0).flatten()
    upper = step.carry_on(widened(q_target).flatten())
    # Each round extends the bounds' reach by the windows' length, so there are at most 2 log2(n).
    left = min(n, rewards.shape[-1] - 1) - 1
    while left:
        lower, upper = lower.maximum(windows.carry_back(lower)), upper.minimum(windows.carry_on(upper))
        left -= windows.length
        if left and left % (2 * windows.length) == 0:
            windows = windows.doubled()
    lower, upper = step.carry_back(lower).view(rewards.shape), step.carry_on(upper).view(rewards.shape)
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
    best = widened(q).sum(-2, keepdim=True).max(-1, keepdim=True).indices
    scores = q_target.gather(-1, best.expand(*q.shape[:-1], 1)).squeeze(-1)
    return scores.mean(-1) if ensemble == "mean" else scores.amin(-1)
