"""Optimal values with a bound on their error that allows for all rounding, the last one included."""

import math
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from rlspec.impl.kernels.solve import models, operator, plain
from rlspec.impl.kernels.solve.plain import Found

EPSILON = 2.0**-52
# Products of two numbers of this many bits add up exactly in float64, while rows sum to under MAX_MASS.
SPLIT_BITS = 24
MAX_MASS = 16


class Solved(NamedTuple):
    """Values in the rewards' dtype, greedy actions, and the float64 bound [...] on each MDP's error."""

    values: Tensor
    policy: Tensor
    bound: Tensor


def solve(
    transitions: Tensor,
    rewards: Tensor,
    gamma: float,
    tol: float | None,
    direct: bool = True,
    alpha: float = 0,
) -> Solved:
    """Values within `tol`, or a ValueError. With no `tol`, they are as good as the search can make them.

    `direct` allows linear solves. The values are soft if alpha > 0.
    """
    model, paid, tracked = transitions.detach(), rewards.detach(), operator.is_tracked(transitions, rewards)
    if models.is_sparse(model):
        model = models.prepared(model, torch.float64)
    # Derivatives belong to the optimal policy, which a loose search may miss.
    goal = 0.0 if tracked or tol is None else tol * (1 - gamma) / 2
    found = operator.search(model, paid, gamma, goal, direct or tracked, alpha)
    gap = _gap(model, found, gamma)
    values, bound = found.values, _residual_bound(model, found, paid.shape[-1], alpha) / gap
    # Half precision meets no useful tol, so it is held to it only as far as float32.
    judged = torch.promote_types(rewards.dtype, torch.float32)
    total = _after_rounding(values, bound, judged)
    limit = min(tol or math.inf, sys.float_info.max)
    if not ((gap > 0) & (total <= limit)).all():
        _refuse_unsound(found, gap, gamma, total, judged)
        # The advantages are the rewards of an MDP whose optimal values are just what these lack.
        advantages, slack = _advantages(model, paid.double(), values, gamma)
        found = operator.search(model, advantages, gamma, goal / 1024, direct, alpha)
        values = values + found.values
        bound = (_residual_bound(model, found, paid.shape[-1], alpha) + slack) / gap + EPSILON * _size(values)
        total = _after_rounding(values, bound, judged)
        if not (total <= limit).all():
            advice = "" if judged is torch.float64 else ", or float64 rewards"
            raise ValueError(
                f"cannot certify tol={tol}: in {judged}, values as large as {_size(values).max():.3g} are "
                f"certain only to {total.max():.3g}. Pass a larger tol{advice}"
            )
    if judged is not rewards.dtype:
        total = _after_rounding(values, bound, rewards.dtype)
    if tracked:
        values = _with_derivatives(values, transitions, rewards, gamma, alpha)
    return Solved(values.to(rewards.dtype), found.policy, total)


def _size(values: Tensor) -> Tensor:
    return values.abs().amax(-1)


def _gap(model: Tensor, found: Found, gamma: float) -> Tensor:
    """At most 1 less the factor by which a backup contracts. Rounded rows may sum to over 1."""
    gap = 1 - found.mass * (gamma * (1 + (models.longest_row(model) + 4) * EPSILON))
    return gap.where(found.mass < MAX_MASS, 0)


def _residual_bound(model: Tensor, found: Found, n_actions: int, alpha: float) -> Tensor:
    """The most that the true residual can be.

    Rewards do not enter: rounding changes each Q in proportion to it, and only the largest Q matters.
    """
    rounding = (models.longest_row(model) + 32) * EPSILON
    entropy = alpha * (n_actions + 32) * EPSILON * (1 + math.log(n_actions))
    return found.residual + rounding * (_size(found.values) + found.residual) + (entropy + 1e-300)


def _after_rounding(values: Tensor, bound: Tensor, dtype: torch.dtype) -> Tensor:
    return bound if dtype is torch.float64 else bound + _size(values.to(dtype) - values)


def _refuse_unsound(found: Found, gap: Tensor, gamma: float, total: Tensor, dtype: torch.dtype) -> None:
    if not (found.residual.isfinite() & found.mass.isfinite()).all():
        raise ValueError("the values are not finite: look for NaN or infinity in transitions and rewards")
    if not (gap > 0).all():
        raise ValueError(
            f"a row of transitions sums to {found.mass.max():.17g} in magnitude, so at gamma={gamma} "
            "the values need not be finite"
        )
    if not total.isfinite().all():
        raise ValueError(f"values as large as {_size(found.values).max():.3g} overflow {dtype}")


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
