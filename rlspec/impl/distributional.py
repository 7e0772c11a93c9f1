"""Distributions of returns, as probabilities on fixed atoms or as quantiles. Targets carry no gradient."""

import torch
from torch import Tensor

from rlspec.impl.kernels.cross_entropy.operator import cross_entropy
from rlspec.impl.kernels.projection.operator import projection
from rlspec.impl.kernels.quantile.operator import quantile
from rlspec.impl.precision import autocast_off, widened
from rlspec.impl.validation import check_axes, check_flags, check_floating, check_range

__all__ = [
    "categorical_cross_entropy", "categorical_projection", "distributional_policy_evaluation",
    "quantile_huber_loss", "quantile_target",
]  # fmt: skip


def categorical_projection(
    probs: Tensor, rewards: Tensor, discounts: Tensor, v_min: float, v_max: float
) -> Tensor:
    """The distribution of rewards + discounts Z, put back on Z's evenly spaced atoms, in linear memory."""
    projection.check(probs, rewards, discounts, v_min, v_max)
    return projection((probs.detach(), rewards, discounts), (v_min, v_max))


def categorical_cross_entropy(logits: Tensor, target_probs: Tensor) -> Tensor:
    """The mean over rows of -sum target_probs log softmax(logits). The targets are held constant."""
    cross_entropy.check(logits, target_probs)
    return cross_entropy((logits, target_probs))


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """QR-DQN's loss of `quantiles` [..., N], at levels (i + 1/2) / N, against fixed `targets` [..., M].

    It sums over the quantiles, and averages over the targets and the batch. Memory is linear in N + M.
    """
    quantile.check(quantiles, targets, kappa)
    return quantile((quantiles, targets), (kappa,))


def quantile_target(rewards: Tensor, next_quantiles: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """rewards + gamma times the quantiles [..., N] of the action with the highest mean in [..., A, N]."""
    check_floating(rewards=rewards, next_quantiles=next_quantiles)
    check_flags(terminated=terminated)
    check_axes(
        rewards=(rewards, "..."), next_quantiles=(next_quantiles, "... A N"), terminated=(terminated, "...")
    )
    check_range("gamma", gamma, 0, 1)
    held, (actions, count) = next_quantiles.detach(), next_quantiles.shape[-2:]
    best = widened(held).sum(-1).max(-1).indices.flatten()
    # Whole rows are copied ten times faster than `gather` picks their elements.
    rows = torch.arange(0, best.numel() * actions, actions, device=best.device) + best
    chosen = held.flatten(0, -2).index_select(0, rows).view(*rewards.shape, count)
    live = widened(chosen).masked_fill(terminated.unsqueeze(-1), 0)
    targets = widened(rewards.detach()).unsqueeze(-1).add(live, alpha=gamma)
    return targets.to(torch.promote_types(rewards.dtype, next_quantiles.dtype))


def distributional_policy_evaluation(
    probs: Tensor,
    transitions: Tensor,
    rewards: Tensor,
    policy: Tensor,
    gamma: float,
    v_min: float,
    v_max: float,
) -> Tensor:
    """One projected Bellman backup of each state's distribution of returns, `probs` [..., S, N]."""
    check_floating(probs=probs, transitions=transitions, rewards=rewards, policy=policy)
    check_axes(
        probs=(probs, "... S N"),
        transitions=(transitions, "... S A S"),
        rewards=(rewards, "... S A"),
        policy=(policy, "... S A"),
    )
    check_range("gamma", gamma, 0, 1)
    wide = widened(probs)
    with autocast_off(wide):
        mixed = torch.einsum("...sat,...tn->...san", transitions.to(wide.dtype), wide)
    discounts = torch.full_like(rewards, gamma, dtype=wide.dtype)
    projected = categorical_projection(mixed, rewards, discounts, v_min, v_max)
    return (policy.detach().unsqueeze(-1) * projected).sum(-2).to(probs.dtype)
