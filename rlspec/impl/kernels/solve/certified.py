"""Optimal values with a bound on their error that allows for all rounding, the last one included."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rlspec.impl.kernels.solve import models, operator, plain
from rlspec.impl.kernels.solve.plain import Found

EPSILON = 2.0**-52
# Products of two numbers of this many bits add up exactly in float64, while rows sum to under MAX_MASS.
SPLIT_BITS = 24
MAX_MASS = 16


class Task(NamedTuple):
    """With no `tol`, values are as good as the search can make them. They are soft if alpha > 0."""

    gamma: float
    tol: float | None = None
    alpha: float = 0
    direct: bool = True  # whether linear solves are allowed
    return_bound: bool = False


def solve(transitions: Tensor, rewards: Tensor, task: Task) -> tuple[Tensor, ...]:
    """Values within `tol` or a ValueError, greedy actions, and on request each MDP's error bound [...]."""
    gamma, tol, alpha, direct, return_bound = task
    tracked = operator.is_tracked(transitions, rewards)
    model, paid = (transitions.detach(), rewards.detach()) if tracked else (transitions, rewards)
    if models.is_sparse(model):
        model = models.prepared(model, torch.float64)
    # Derivatives belong to the optimal policy, which a loose search may miss.
    goal = 0.0 if tracked or tol is None else tol * (1 - gamma) / 2
    found = operator.search(model, paid, gamma, goal, direct or tracked, alpha)
    if return_bound or not _is_plainly_within(found, paid, task):
        values, policy, *bound = _certified(model, paid, found, task)
    else:
        values, policy, bound = found.values, found.policy, []
    if tracked:
        values = _with_derivatives(values, transitions, rewards, gamma, alpha)
    return values.to(rewards.dtype), policy, *(bound if return_bound else [])


def _excess_and_gap[Measure: (float, Tensor)](
    measures: Sequence[Measure], n_actions: int, task: Task
) -> tuple[Measure, Measure]:
    """The error is at most the true residual over 1 less the rate of contraction. These bound the two.

    Rewards do not enter, as rounding changes each Q in proportion to it, and only the largest Q matters. Rows
    do, as rounded ones may sum to over 1.
    """
    residual, size, mass, terms = measures
    rounding = (terms + 24) * (EPSILON / 2)
    entropy = task.alpha * (n_actions + 32) * EPSILON * (1 + math.log(n_actions))
    excess = residual + rounding * (size + residual) + (entropy + 1e-300)
    return excess, 1 - mass * task.gamma * (1 + rounding)


def _is_plainly_within(found: Found, rewards: Tensor, task: Task) -> bool:
    """Whether the worst of each measure would do. Python's floats settle that sooner than tensors."""
    if not rewards.numel():
        return False
    worst = (found.measures.flatten(0, -2).amax(0) if rewards.ndim > 2 else found.measures).tolist()
    excess, gap = _excess_and_gap(worst, rewards.shape[-1], task)
    size, result = worst[1], torch.finfo(rewards.dtype)
    rounding = result.eps * (size + result.tiny)
    return bool(gap > 0 and size < result.max and excess / gap + rounding < (task.tol or math.inf))


def _certified(model: Tensor, rewards: Tensor, found: Found, task: Task) -> tuple[Tensor, Tensor, Tensor]:
    """Float64 values, their policy and the bound after rounding, by a second search if one is too few."""
    values, tol = found.values, task.tol or math.inf
    excess, gap = _excess_and_gap(found.measures.unbind(-1), rewards.shape[-1], task)
    _refuse_unsound(found, gap, task.gamma, rewards.dtype)
    bound, rounding = excess / gap, _rounding(values, rewards.dtype)
    # The rounded result is within tol too, unless the dtype's spacing is too coarse for that.
    if (bound + rounding.where(rounding < tol + bound, 0) > tol).any():
        # The advantages are the rewards of an MDP whose optimal values are just what these lack.
        advantages, slack = _advantages(model, rewards.double(), values, task.gamma)
        slack = slack.where(found.measures[..., 2] < MAX_MASS, math.inf)
        found = operator.search(
            model, advantages, task.gamma, tol * (1 - task.gamma) / 1024, task.direct, task.alpha
        )
        excess, gap = _excess_and_gap(found.measures.unbind(-1), rewards.shape[-1], task)
        values = values + found.values
        bound = (excess + slack) / gap.clamp(min=0) + EPSILON * _size(values)
        if not bound.max() <= tol:
            raise ValueError(
                f"cannot certify tol={tol}: in float64, values as large as {_size(values).max():.3g} are "
                f"certain only to {bound.max():.3g}. Pass a larger tol"
            )
    return values, found.policy, bound + _rounding(values, rewards.dtype)


def _size(values: Tensor) -> Tensor:
    return values.abs().amax(-1)


def _rounding(values: Tensor, dtype: torch.dtype) -> Tensor:
    return _size(values.to(dtype) - values)


def _refuse_unsound(found: Found, gap: Tensor, gamma: float, dtype: torch.dtype) -> None:
    _, size, mass, _ = found.measures.unbind(-1)
    if not found.measures.isfinite().all():
        raise ValueError("the values are not finite: look for NaN or infinity in transitions and rewards")
    if not (gap > 0).all():
        raise ValueError(
            f"a row of transitions sums to {mass.max():.17g} in magnitude, so at gamma={gamma} "
            "the values need not be finite"
        )
    if not size.to(dtype).isfinite().all():
        raise ValueError(f"values as large as {size.max():.3g} overflow {dtype}")


def _advantages(model: Tensor, rewards: Tensor, values: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """Q - V, and a bound on its error, which is far below the rounding of Q or V.

    The leading bits of the probabilities and values are multiplied and summed with no error at all.
    """
    model, size = models.prepared(model, torch.float64), _size(values).clamp(min=1e-200)
    # Adding such a number and taking it off again rounds to a fixed grid.
    rounder = 1.5 * 2.0 ** (52 - SPLIT_BITS)
    scaled_rounder = (rounder * (size / size.frexp().mantissa))[..., None]
    leading = (values + scaled_rounder) - scaled_rounder
    coarse = models.mapped(model, lambda p: (p + rounder).sub_(rounder))
    fine = models.mapped(model, lambda p: p - (p + rounder).sub_(rounder))
    exact = models.expected(coarse, leading)
    rest = models.expected(coarse, values - leading) + models.expected(fine, values)
    advantages = rewards + (exact - values[..., None]) + rest - (1 - gamma) * (exact + rest)
    # A reward that does not cancel errs in proportion to its advantage, which the next search allows for.
    cancelled = rewards.abs().where(rewards.abs() > 2 * advantages.abs(), 0).amax((-2, -1))
    of_rest = (models.longest_row(model) + 2 * MAX_MASS) ** 2 * 2.0 ** (1 - SPLIT_BITS)
    mean = (1 - gamma) * exact.abs().where(rewards > -math.inf, 0).amax((-2, -1))
    return advantages, EPSILON * (4 * (cancelled + mean) + of_rest * size)


def _with_derivatives(
    values: Tensor, transitions: Tensor, rewards: Tensor, gamma: float, alpha: float
) -> Tensor:
    """The same values, with the derivatives of a step of policy iteration from them, which is Newton's."""
    model, paid, stepped = models.prepared(transitions, torch.float64), rewards.double(), values
    # A soft policy moves with the model. Two steps get derivatives right up to the third.
    for _ in range(2 if alpha else 1):
        stepped = plain.greedy_values(model, paid, models.q_values(model, paid, stepped, gamma), gamma, alpha)
    return values + (stepped - stepped.detach())
