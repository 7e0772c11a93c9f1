"""DDPG, TD3 and SAC, and the discounted linear-quadratic regulator that is their ground truth.

Targets carry no gradient, and ignore whatever a terminated step holds beside its reward, even NaN.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rlspec.impl.policy_gradient import LOG_SQRT_TWO_PI, expectation, gaussian_terms
from rlspec.impl.precision import widened
from rlspec.impl.primitives import log_policy
from rlspec.impl.q_learning import bootstrapped
from rlspec.impl.validation import (
    check_alike,
    check_axes,
    check_floating,
    check_range,
    check_rows,
    check_same_shape,
    check_unmapped,
)

__all__ = [
    "ddpg_actor_loss",
    "ddpg_target",
    "exploration_action",
    "lqr_policy_value",
    "lqr_riccati",
    "sac_actor_loss",
    "sac_discrete_actor_loss",
    "sac_target",
    "sac_temperature_loss",
    "tanh_gaussian_log_prob",
    "td3_target",
    "td3_target_action",
]

# Each doubles the horizon.
_DOUBLINGS = 40


def ddpg_target(rewards: Tensor, next_q: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """rewards + gamma next_q, where `next_q` is the target critic at the target actor's action."""
    check_alike(rewards=rewards, next_q=next_q)
    return bootstrapped(rewards, next_q, terminated, gamma)


def td3_target(rewards: Tensor, next_q1: Tensor, next_q2: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """rewards + gamma min(next_q1, next_q2)."""
    check_alike(rewards=rewards, next_q1=next_q1, next_q2=next_q2)
    return bootstrapped(rewards, torch.minimum(next_q1, next_q2), terminated, gamma)


def sac_target(
    rewards: Tensor,
    next_q1: Tensor,
    next_q2: Tensor,
    next_log_probs: Tensor,
    terminated: Tensor,
    gamma: float,
    alpha: float,
) -> Tensor:
    """rewards + gamma (min(next_q1, next_q2) - alpha next_log_probs)."""
    check_alike(rewards=rewards, next_q1=next_q1, next_q2=next_q2, next_log_probs=next_log_probs)
    check_range("alpha", alpha, 0)
    soft = widened(torch.minimum(next_q1, next_q2)).sub(widened(next_log_probs), alpha=alpha)
    return bootstrapped(rewards, soft, terminated, gamma).to(rewards.dtype)


def ddpg_actor_loss(q: Tensor) -> Tensor:
    """The mean of -q, where `q` is the critic at the actor's own action."""
    check_floating(q=q)
    return -widened(q).mean().to(q.dtype)


def _within(actions: Tensor, low: float, high: float) -> Tensor:
    check_range("low", low)
    check_range("high", high, low, open_low=True)
    return actions.clamp(low, high)


def exploration_action(actions: Tensor, noise: Tensor, sigma: float, low: float, high: float) -> Tensor:
    """actions + sigma noise, clipped to [low, high]. `sigma` is in the units of the actions."""
    check_alike(actions=actions, noise=noise)
    check_range("sigma", sigma, 0)
    return _within(widened(actions).add(widened(noise), alpha=sigma), low, high).to(actions.dtype)


def td3_target_action(actions: Tensor, noise: Tensor, noise_clip: float, low: float, high: float) -> Tensor:
    """Clip the noise to [-noise_clip, noise_clip], add it, and clip the sum to [low, high]."""
    check_alike(actions=actions, noise=noise)
    check_range("noise_clip", noise_clip, 0)
    moved = widened(actions) + widened(noise).clamp(-noise_clip, noise_clip)
    return _within(moved, low, high).to(actions.dtype)


def tanh_gaussian_log_prob(pre_tanh: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of tanh(pre_tanh) under a squashed diagonal Gaussian, however saturated it is."""
    check_rows("D", pre_tanh=pre_tanh, mean=mean, log_std=log_std)
    wide = widened(pre_tanh)
    # log(1 - tanh(u)^2) = 2 (u - log(1 + exp(2 u)) + log 2). Past the threshold it is straight in float64.
    slopes = wide.sub(functional.softplus(wide, 2, threshold=40), alpha=2)
    terms = gaussian_terms(wide, mean, log_std).add(slopes, alpha=2)
    return (-wide.shape[-1] * (LOG_SQRT_TWO_PI + math.log(4)) - terms.sum(-1)).to(pre_tanh.dtype)


def sac_actor_loss(log_probs: Tensor, q1: Tensor, q2: Tensor, alpha: float) -> Tensor:
    """The mean of alpha log_probs - min(q1, q2), at reparameterised actions. All three carry gradient."""
    check_alike(log_probs=log_probs, q1=q1, q2=q2)
    check_range("alpha", alpha, 0)
    return (alpha * widened(log_probs) - widened(torch.minimum(q1, q2))).mean().to(log_probs.dtype)


def sac_discrete_actor_loss(logits: Tensor, q1: Tensor, q2: Tensor, alpha: float) -> Tensor:
    """The mean of E_pi[alpha log pi - min(q1, q2)]. The critics are constant; a logit of -inf is a mask."""
    check_rows("A", logits=logits, q1=q1, q2=q2)
    check_range("alpha", alpha, 0)
    log_probs = log_policy(logits)
    terms = alpha * log_probs - widened(torch.minimum(q1, q2).detach())
    return expectation(log_probs, terms).mean().to(logits.dtype)


def sac_temperature_loss(log_alpha: Tensor, log_probs: Tensor, target_entropy: float) -> Tensor:
    """The mean of -exp(log_alpha) (log_probs + target_entropy). One `log_alpha` may serve all samples."""
    check_floating(log_alpha=log_alpha, log_probs=log_probs)
    if log_alpha.numel() != 1:
        check_same_shape(log_probs=log_probs, log_alpha=log_alpha)
    check_range("target_entropy", target_entropy)
    shortfall = widened(log_probs.detach()) + target_entropy
    return -(widened(log_alpha).exp() * shortfall).mean().to(log_alpha.dtype)


def _check_system(
    dynamics: Tensor, control: Tensor, state_cost: Tensor, action_cost: Tensor, gamma: float
) -> None:
    check_floating(dynamics=dynamics, control=control, state_cost=state_cost, action_cost=action_cost)
    check_axes(
        dynamics=(dynamics, "... D D"),
        control=(control, "... D A"),
        state_cost=(state_cost, "... D D"),
        action_cost=(action_cost, "... A A"),
    )
    check_range("gamma", gamma, 0, 1)


def lqr_policy_value(
    dynamics: Tensor, control: Tensor, state_cost: Tensor, action_cost: Tensor, gain: Tensor, gamma: float
) -> Tensor:
    """The P with V(s) = -s^T P s for the policy a = -gain s, or inf if the discounted state does not decay.

    The next state is dynamics s + control a, and the reward is -(s^T state_cost s + a^T action_cost a).
    """
    _check_system(dynamics, control, state_cost, action_cost, gamma)
    check_floating(gain=gain)
    check_axes(control=(control, "... D A"), gain=(gain, "... A D"))
    k = gain.double()
    jump = math.sqrt(gamma) * (dynamics.double() - control.double() @ k)
    cost = state_cost.double() + k.mT @ action_cost.double() @ k
    for _ in range(_DOUBLINGS):
        cost, jump = cost + jump.mT @ cost @ jump, jump @ jump
    settled = jump.abs().amax((-2, -1), keepdim=True) < 1e-9
    return torch.where(settled, cost, math.inf).to(dynamics.dtype)


def lqr_riccati(
    dynamics: Tensor, control: Tensor, state_cost: Tensor, action_cost: Tensor, gamma: float
) -> tuple[Tensor, Tensor]:
    """The least cost P, with V*(s) = -s^T P s, and the gain of the best policy a = -gain s.

    Doubles the horizon in float64 until the rest adds nothing, and raises if that never happens.
    """
    _check_system(dynamics, control, state_cost, action_cost, gamma)
    check_unmapped(dynamics=dynamics, control=control, state_cost=state_cost, action_cost=action_cost)
    a, b = (math.sqrt(gamma) * x.double() for x in (dynamics, control))
    cost, r = state_cost.double(), action_cost.double()
    if torch.linalg.cholesky_ex(r).info.any():
        raise ValueError("action_cost must be positive definite")
    jump, reach = a, b @ torch.linalg.solve(r, b.mT)
    identity = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
    for _ in range(_DOUBLINGS):
        damped = torch.linalg.inv_ex(identity + reach @ cost).inverse
        cost = cost + jump.mT @ cost @ damped @ jump
        jump, reach = jump @ damped @ jump, reach + jump @ damped @ reach @ jump.mT
        if (jump.abs() < 1e-12).all():
            gain = torch.linalg.solve(r + b.mT @ cost @ b, b.mT @ cost @ a)
            return cost.to(dynamics.dtype), gain.to(dynamics.dtype)
    raise ValueError(
        "the cost does not settle: control cannot stabilise dynamics, or state_cost misses a mode"
    )
