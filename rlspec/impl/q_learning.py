"""Q-learning, DQN and the parts of Rainbow. Targets carry no gradient."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from rlspec.impl.precision import at_full_precision, widened, widened_together
from rlspec.impl.primitives import gathered
from rlspec.impl.validation import (
    check_alike,
    check_axes,
    check_flags,
    check_floating,
    check_indices,
    check_range,
    check_same_shape,
)

__all__ = [
    "double_q_target", "dqn_target", "dueling_q", "epsilon_greedy", "huber_td_loss", "masked_double_q_target",
    "masked_dqn_target", "noisy_linear", "polyak_update", "priority_probabilities", "priority_weights",
    "q_learning_update", "td_loss",
]  # fmt: skip


def q_learning_update(
    q: Tensor,
    states: Tensor,
    actions: Tensor,
    rewards: Tensor,
    next_states: Tensor,
    terminated: Tensor,
    gamma: float,
    step_size: float,
) -> Tensor:
    """A copy of the tables `q` [..., S, A], each after one transition of its own."""
    check_floating(q=q, rewards=rewards)
    check_indices(states=states, actions=actions, next_states=next_states)
    check_same_shape(rewards=rewards, states=states, actions=actions, next_states=next_states)
    check_axes(q=(q, "... S A"), rewards=(rewards, "..."))
    check_range("step_size", step_size, 0, 1)
    tables = widened(q.detach())
    here, reached = (
        index.long()[..., None, None].expand(*index.shape, 1, q.shape[-1]) for index in (states, next_states)
    )
    next_q = gathered(tables, -2, reached, "next_states").squeeze(-2)
    targets = dqn_target(rewards.to(tables.dtype), next_q, terminated, gamma)
    rows, taken = gathered(tables, -2, here, "states"), actions.long()[..., None, None]
    moved = gathered(rows, -1, taken, "actions").lerp(targets[..., None, None], step_size)
    return tables.scatter(-2, here, rows.scatter(-1, taken, moved)).to(q.dtype)


def dqn_target(rewards: Tensor, next_q_target: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """rewards + gamma max(next_q_target), or the reward alone where terminated."""
    _check_step(rewards, next_q_target=next_q_target)
    return bootstrapped(rewards, next_q_target.amax(-1), terminated, gamma)


def double_q_target(
    rewards: Tensor, next_q: Tensor, next_q_target: Tensor, terminated: Tensor, gamma: float
) -> Tensor:
    """The one-step target of the action that `next_q` prefers, as `next_q_target` values it."""
    _check_step(rewards, next_q=next_q, next_q_target=next_q_target)
    best, greedy = next_q.detach().max(-1)
    values = _taken(next_q_target, greedy).masked_fill(best.isnan(), math.nan)
    return bootstrapped(rewards, values, terminated, gamma)


def masked_dqn_target(
    rewards: Tensor, next_q_target: Tensor, next_mask: Tensor, terminated: Tensor, gamma: float
) -> Tensor:
    """`dqn_target` over the actions where `next_mask` is true. A live state with none gives NaN."""
    _check_step(rewards, next_q_target=next_q_target)
    check_flags(next_mask=next_mask)
    check_same_shape(next_q_target=next_q_target, next_mask=next_mask)
    best = torch.where(next_mask, next_q_target.detach(), -math.inf).amax(-1)
    return bootstrapped(rewards, torch.where(best > -math.inf, best, math.nan), terminated, gamma)


def masked_double_q_target(
    rewards: Tensor,
    next_q: Tensor,
    next_q_target: Tensor,
    next_mask: Tensor,
    terminated: Tensor,
    gamma: float,
) -> Tensor:
    """`double_q_target` over the actions where `next_mask` is true. A live state with none gives NaN."""
    _check_step(rewards, next_q=next_q, next_q_target=next_q_target)
    check_flags(next_mask=next_mask)
    check_same_shape(next_q=next_q, next_mask=next_mask)
    best, greedy = torch.where(next_mask, next_q.detach(), -math.inf).max(-1)
    values = torch.where(best > -math.inf, _taken(next_q_target, greedy), math.nan)
    return bootstrapped(rewards, values, terminated, gamma)


def td_loss(q: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
    """The mean of (q[action] - target)^2. The targets are held constant."""
    return functional.mse_loss(*_td_pair(q, actions, targets)).to(q.dtype)


def huber_td_loss(
    q: Tensor, actions: Tensor, targets: Tensor, weights: Tensor | None, delta: float
) -> Tensor:
    """The mean of weights huber(q[action] - target). The targets and weights are held constant.

    `weights=None` counts every row alike, in half the time.
    """
    taken, held = _td_pair(q, actions, targets)
    check_range("delta", delta, 0, math.inf, open_low=True, open_high=True)
    if weights is None:
        return functional.huber_loss(taken, held, delta=delta).to(q.dtype)
    check_floating(weights=weights)
    check_same_shape(targets=targets, weights=weights)
    # A row of weight zero is padding, and may hold NaN.
    errors = (taken - held).masked_fill(weights == 0, 0)
    losses = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=delta)
    return (weights.detach() * losses).mean().to(q.dtype)


def epsilon_greedy(q: Tensor, epsilon: float) -> Tensor:
    """Action probabilities [..., A]. Tied best actions share 1 - epsilon equally."""
    check_floating(q=q)
    check_axes(q=(q, "... A"))
    check_range("epsilon", epsilon, 0, 1)
    greedy = widened((q == q.amax(-1, keepdim=True)).to(q.dtype))
    return (greedy * ((1 - epsilon) / greedy.sum(-1, keepdim=True)) + epsilon / q.shape[-1]).to(q.dtype)


def dueling_q(values: Tensor, advantages: Tensor) -> Tensor:
    """values + advantages - their mean over the last axis. Rainbow's atoms are one more batch axis."""
    check_floating(values=values, advantages=advantages)
    check_axes(values=(values, "..."), advantages=(advantages, "... A"))
    wide = widened(advantages)
    return (wide - wide.mean(-1, keepdim=True) + values.unsqueeze(-1)).to(advantages.dtype)


def noisy_linear(
    features: Tensor,
    weight_mean: Tensor,
    weight_scale: Tensor,
    bias_mean: Tensor,
    bias_scale: Tensor,
    input_noise: Tensor,
    output_noise: Tensor,
) -> Tensor:
    """A linear layer with factorised noise. The two noises are standard normal draws, not yet transformed."""
    arrays = {
        "features": (features, "... D"),
        "weight_mean": (weight_mean, "N D"),
        "weight_scale": (weight_scale, "N D"),
        "bias_mean": (bias_mean, "N"),
        "bias_scale": (bias_scale, "N"),
        "input_noise": (input_noise, "D"),
        "output_noise": (output_noise, "N"),
    }
    check_floating(**{name: array for name, (array, _) in arrays.items()})
    check_axes(**arrays)
    before, after = (
        widened(x.detach()).abs().sqrt().copysign(x.detach()) for x in (input_noise, output_noise)
    )
    weight = widened(weight_mean).addcmul(weight_scale, after.outer(before))
    bias = widened(bias_mean).addcmul(bias_scale, after)
    return at_full_precision(functional.linear, *widened_together(features, weight, bias)).to(features.dtype)


def priority_probabilities(priorities: Tensor, alpha: float) -> Tensor:
    """priorities^alpha, normalised along the last axis. An empty slot, of priority 0, is never drawn."""
    check_floating(priorities=priorities)
    check_axes(priorities=(priorities, "... N"))
    check_range("alpha", alpha, 0, 1)
    wide = widened(priorities.detach())
    powers = torch.where(wide == 0, 0, wide.pow(alpha))
    return (powers / powers.sum(-1, keepdim=True)).to(priorities.dtype)


def priority_weights(
    probabilities: Tensor, indices: Tensor, beta: float, *, normaliser: Literal["buffer", "batch"] = "buffer"
) -> Tensor:
    """(N P)^-beta of the drawn items, over the largest such weight in the buffer or in the batch.

    Slots of probability 0 are empty, and do not set the scale.
    """
    check_floating(probabilities=probabilities)
    check_indices(indices=indices)
    check_axes(probabilities=(probabilities, "... N"), indices=(indices, "... K"))
    check_range("beta", beta, 0, 1)
    if normaliser not in ("buffer", "batch"):
        raise ValueError(f"normaliser must be 'buffer' or 'batch', got {normaliser!r}")
    wide = widened(probabilities.detach())
    drawn = gathered(wide, -1, indices.long(), "indices")
    pool = wide if normaliser == "buffer" else drawn
    least = torch.where(pool == 0, math.inf, pool).amin(-1, keepdim=True)
    return (least / drawn).pow(beta).to(probabilities.dtype)


def polyak_update(target_params: Tensor, online_params: Tensor, tau: float) -> Tensor:
    """(1 - tau) target_params + tau online_params, as a new tensor. tau = 1 is an exact copy.

    Keep `target_params` in float32 or wider: in half precision a small step rounds to nothing.
    """
    check_alike(target_params=target_params, online_params=online_params)
    check_range("tau", tau, 0, 1)
    if tau == 1:
        return online_params.detach().to(target_params.dtype, copy=True)
    old = widened(target_params.detach())
    return old.lerp(online_params.detach().to(old.dtype), tau).to(target_params.dtype)


def _check_step(rewards: Tensor, **tables: Tensor) -> None:
    check_floating(rewards=rewards, **tables)
    check_axes(rewards=(rewards, "..."), **{name: (table, "... A") for name, table in tables.items()})


def _taken(q: Tensor, actions: Tensor) -> Tensor:
    return gathered(q, -1, actions.long().unsqueeze(-1), "actions").squeeze(-1)


def bootstrapped(rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """Every family's one-step target, without gradient, in the wider of the two dtypes."""
    check_flags(terminated=terminated)
    check_same_shape(rewards=rewards, terminated=terminated)
    check_range("gamma", gamma, 0, 1)
    # Selected, not multiplied: a terminal state's value may be NaN.
    live = widened(next_values.detach()).masked_fill(terminated, 0)
    return (
        widened(rewards.detach())
        .add(live, alpha=gamma)
        .to(torch.promote_types(rewards.dtype, next_values.dtype))
    )


def _td_pair(q: Tensor, actions: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The values of the actions taken and their targets, in one dtype."""
    check_floating(q=q, targets=targets)
    check_indices(actions=actions)
    check_axes(q=(q, "... A"), actions=(actions, "..."), targets=(targets, "..."))
    dtype = torch.promote_types(torch.promote_types(q.dtype, targets.dtype), torch.float32)
    return _taken(q, actions).to(dtype), targets.detach().to(dtype)
