"""Learning from a fixed log. Targets carry no gradient."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rlspec.impl.dynamic_programming import policy_values, q_values
from rlspec.impl.kernels.solve.operator import discounted_sum
from rlspec.impl.precision import widened
from rlspec.impl.primitives import gathered, log_policy
from rlspec.impl.q_learning import bootstrapped
from rlspec.impl.validation import (
    check_alike,
    check_axes,
    check_count,
    check_flags,
    check_floating,
    check_indices,
    check_range,
    check_same_shape,
    check_unmapped,
)

__all__ = [
    "awr_loss",
    "bcq_action",
    "bcq_target",
    "cql_penalty",
    "expectile",
    "expectile_loss",
    "fitted_q_evaluation",
    "importance_sampling_value",
    "iql_fixed_point",
    "iql_q_loss",
    "iql_value_loss",
    "log_counts",
    "log_coverage",
    "offline_backup_naive",
    "offline_backup_penalty",
    "offline_backup_seen",
    "td3_bc_loss",
]


def expectile(samples: Tensor, weights: Tensor, tau: float) -> Tensor:
    """The weighted tau-expectile along the last axis, in closed form. Weights need not sum to 1."""
    check_alike(samples=samples, weights=weights)
    check_range("tau", tau, 0, 1, open_low=True, open_high=True)
    ordered, order = widened(samples).sort(dim=-1)
    mass = widened(weights).gather(-1, order)
    terms = torch.stack([mass * ordered, mass])
    # Each side is summed from its own end: a total less a prefix would cancel.
    above = terms.flip(-1).cumsum(-1).flip(-1)
    below = functional.pad(terms[..., :-1].cumsum(-1), (1, 0))
    moments, masses = tau * above + (1 - tau) * below
    # Of all ways to split the samples in two, the true one tilts the mean furthest.
    means: Tensor = moments / masses
    return (means.amax(-1) if tau >= 0.5 else means.amin(-1)).to(samples.dtype)


def expectile_loss(values: Tensor, targets: Tensor, tau: float) -> Tensor:
    """The mean of |tau - [u < 0]| u^2 with u = targets - values. The targets are held constant."""
    check_alike(values=values, targets=targets)
    check_range("tau", tau, 0, 1, open_low=True, open_high=True)
    gap, heavier = widened(targets.detach()) - widened(values), max(tau, 1 - tau)
    # The lighter side is shrunk before squaring: far quicker on a CPU than a comparison and `where`.
    leaning = functional.leaky_relu(gap if tau >= 0.5 else -gap, math.sqrt(min(tau, 1 - tau) / heavier))
    return (heavier * leaning.square().mean()).to(values.dtype)


def iql_value_loss(values: Tensor, q1: Tensor, q2: Tensor, tau: float) -> Tensor:
    """The expectile loss toward the smaller of two target critics, which are held constant."""
    check_alike(values=values, q1=q1, q2=q2)
    return expectile_loss(values, torch.minimum(q1, q2), tau)


def _check_counts(counts: Tensor) -> None:
    if not isinstance(counts, Tensor):
        raise ValueError(f"counts must be a tensor, got {type(counts).__name__}")


def iql_q_loss(q: Tensor, rewards: Tensor, next_values: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """One critic's mean squared error against r + gamma V(s'), which is held constant."""
    check_alike(q=q, rewards=rewards, next_values=next_values)
    targets = bootstrapped(rewards, widened(next_values), terminated, gamma)
    return (widened(q) - targets).square().mean().to(q.dtype)


def awr_loss(log_probs: Tensor, advantages: Tensor, temperature: float, max_weight: float) -> Tensor:
    """-mean of min(exp(advantages / temperature), max_weight) log_probs. The weights are held constant."""
    check_alike(log_probs=log_probs, advantages=advantages)
    check_range("temperature", temperature, 0, open_low=True)
    check_range("max_weight", max_weight, 0, open_low=True)
    weights = (widened(advantages.detach()) / temperature).exp().clamp(max=max_weight)
    return -(weights * widened(log_probs)).mean().to(log_probs.dtype)


def cql_penalty(q: Tensor, actions: Tensor) -> Tensor:
    """The mean of logsumexp(q) - q[action]. An action that is not available may have q = -inf."""
    check_floating(q=q)
    check_indices(actions=actions)
    check_axes(q=(q, "... A"), actions=(actions, "..."))
    return -gathered(log_policy(q), -1, actions.long()[..., None], "actions").mean().to(q.dtype)


def td3_bc_loss(q: Tensor, actions: Tensor, logged_actions: Tensor, alpha: float) -> Tensor:
    """TD3+BC's actor loss, where `q` scores the policy's `actions`. If every q is 0, only cloning is left."""
    check_floating(q=q, actions=actions, logged_actions=logged_actions)
    check_axes(q=(q, "..."), actions=(actions, "... D"), logged_actions=(logged_actions, "... D"))
    check_range("alpha", alpha, 0)
    scores = widened(q)
    scale = scores.detach().abs().mean()
    cloning = (widened(actions) - widened(logged_actions.detach())).square().mean()
    return (cloning - alpha * scores.mean() / scale.masked_fill(scale == 0, math.inf)).to(q.dtype)


def bcq_action(q: Tensor, behaviour_probs: Tensor, threshold: float) -> Tensor:
    """The best action among those more than `threshold` times as likely as the likeliest."""
    check_alike(q=q, behaviour_probs=behaviour_probs)
    check_range("threshold", threshold, 0, 1, open_high=True)
    probs = widened(behaviour_probs)
    likeliest = probs.amax(-1, keepdim=True)
    # A threshold just under 1 may round to 1, and the likeliest action must still pass.
    allowed = (probs > threshold * likeliest) | (probs == likeliest)
    # The floor keeps an allowed action at -inf above those that are filtered out.
    return q.clamp(min=torch.finfo(q.dtype).min).masked_fill(~allowed, -math.inf).argmax(-1)


def bcq_target(
    rewards: Tensor, next_q1: Tensor, next_q2: Tensor, terminated: Tensor, gamma: float, lam: float
) -> Tensor:
    """The target from the best of N candidate actions, each scored lam min + (1 - lam) max of two critics."""
    check_floating(rewards=rewards, next_q1=next_q1, next_q2=next_q2)
    check_axes(rewards=(rewards, "..."), next_q1=(next_q1, "... N"), next_q2=(next_q2, "... N"))
    check_range("lam", lam, 0, 1)
    low, high = widened(torch.minimum(next_q1, next_q2)), widened(torch.maximum(next_q1, next_q2))
    return bootstrapped(rewards, high.lerp(low, lam).amax(-1), terminated, gamma).to(rewards.dtype)


def offline_backup_naive(rewards: Tensor, next_q: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """Q-learning's target, with the max over all actions, logged or not."""
    check_floating(rewards=rewards, next_q=next_q)
    check_axes(rewards=(rewards, "..."), next_q=(next_q, "... A"))
    return bootstrapped(rewards, next_q.amax(-1), terminated, gamma).to(rewards.dtype)


def offline_backup_seen(
    rewards: Tensor, next_q: Tensor, next_seen: Tensor, terminated: Tensor, gamma: float
) -> Tensor:
    """The target with the max over the actions logged at the next state. With none, that state is worth 0."""
    check_floating(next_q=next_q)
    check_flags(next_seen=next_seen)
    check_same_shape(next_q=next_q, next_seen=next_seen)
    logged = next_q.masked_fill(~next_seen, -math.inf).masked_fill(~next_seen.any(-1, keepdim=True), 0)
    return offline_backup_naive(rewards, logged, terminated, gamma)


def offline_backup_penalty(
    rewards: Tensor, next_q: Tensor, counts: Tensor, terminated: Tensor, gamma: float, weight: float
) -> Tensor:
    """The naive target less weight / sqrt(counts). `counts`, integer or float, are of each step's pair."""
    check_floating(rewards=rewards)
    _check_counts(counts)
    check_same_shape(rewards=rewards, counts=counts)
    check_range("weight", weight, 0)
    paid = widened(rewards)
    lowered = paid - weight * counts.to(paid.dtype).rsqrt()
    return offline_backup_naive(lowered, next_q, terminated, gamma).to(rewards.dtype)


def _within(name: str, indices: Tensor, size: int) -> Tensor:
    """`indices` as int64, by a look-up: arithmetic alone would pass a bad index on to another cell."""
    positions = torch.arange(size, device=indices.device)
    return gathered(positions, 0, indices.long().flatten(), name).view(indices.shape)


def _tally(cells: Tensor, amounts: Tensor, *shape: int) -> Tensor:
    flat = amounts.new_zeros((*cells.shape[:-1], math.prod(shape)))
    return flat.scatter_add(-1, cells, amounts).view(*cells.shape[:-1], *shape)


def log_counts(states: Tensor, actions: Tensor, n_states: int, n_actions: int) -> Tensor:
    """How often each pair occurs along the last axis, as int64 [..., S, A]."""
    check_indices(states=states, actions=actions)
    check_axes(states=(states, "... B"), actions=(actions, "... B"))
    check_count("n_states", n_states)
    check_count("n_actions", n_actions)
    pairs = _within("states", states, n_states) * n_actions + _within("actions", actions, n_actions)
    return _tally(pairs, torch.ones_like(pairs), n_states, n_actions)


def log_coverage(counts: Tensor) -> Tensor:
    """The share of the pairs in `counts` [..., S, A], integer or float, that the log holds."""
    _check_counts(counts)
    check_axes(counts=(counts, "... S A"))
    dtype = counts.dtype if counts.is_floating_point() else torch.get_default_dtype()
    return widened((counts > 0).to(dtype)).mean((-2, -1)).to(dtype)


def iql_fixed_point(transitions: Tensor, rewards: Tensor, counts: Tensor, gamma: float, tau: float) -> Tensor:
    """The V at which tabular IQL settles, by Newton's method in float64; `q_values` gives its Q.

    The model's entries for pairs with no count are never used, and may be the NaN of 0 / 0. A row of
    `transitions` may sum to less than 1, the rest being the chance of termination.
    """
    check_floating(transitions=transitions, rewards=rewards)
    _check_counts(counts)
    check_axes(
        transitions=(transitions, "... S A S"), rewards=(rewards, "... S A"), counts=(counts, "... S A")
    )
    check_range("tau", tau, 0, 1, open_low=True, open_high=True)
    check_unmapped(transitions=transitions, rewards=rewards, counts=counts)
    unlogged, weights = counts == 0, counts.double()
    model = transitions.double().masked_fill(unlogged[..., None], 0)
    paid = rewards.double().masked_fill(unlogged, 0)
    below, record = torch.zeros_like(unlogged), None
    while True:
        tilted = torch.where(below, (1 - tau) * weights, tau * weights)
        mass = tilted.sum(-1, keepdim=True)
        values = policy_values(model, paid, tilted / mass.masked_fill(mass == 0, 1), gamma)
        # Each re-tilting moves the values one way, so a step that sets no record is only rounding.
        progress = values if tau >= 0.5 else -values
        if record is not None and not (progress > record).any():
            return values.to(rewards.dtype)
        record = progress if record is None else torch.maximum(record, progress)
        below = q_values(model, paid, values, gamma) < values[..., None]


def importance_sampling_value(
    rewards: Tensor, log_ratios: Tensor, terminated: Tensor, truncated: Tensor, gamma: float
) -> Tensor:
    """The per-decision estimate, averaged over rows. A row is one episode, then padding that may be NaN.

    A log ratio may be -inf, for an action that the target policy never takes.
    """
    check_floating(rewards=rewards, log_ratios=log_ratios)
    check_flags(terminated=terminated, truncated=truncated)
    check_same_shape(rewards=rewards, log_ratios=log_ratios, terminated=terminated, truncated=truncated)
    check_axes(rewards=(rewards, "... T"))
    check_range("gamma", gamma, 0, 1)
    ended = terminated | truncated
    padding = ended.cumsum(-1, dtype=torch.int32) > ended
    steps = torch.arange(rewards.shape[-1], dtype=torch.float64, device=rewards.device)
    # The discount joins the exponent, so that a huge ratio and a tiny discount can cancel.
    exponents = log_ratios.cumsum(-1, dtype=torch.float64) + steps.xlogy(gamma)
    # Padding is given an exponent of 0, since exp is many times slower where it underflows.
    return (
        (exponents.masked_fill(padding, 0).exp() * rewards.masked_fill(padding, 0))
        .sum(-1)
        .mean()
        .to(rewards.dtype)
    )


def fitted_q_evaluation(
    states: Tensor,
    actions: Tensor,
    rewards: Tensor,
    next_states: Tensor,
    terminated: Tensor,
    policy: Tensor,
    gamma: float,
) -> Tensor:
    """The Q [..., S, A] at which tabular fitted Q evaluation settles, by one solve. Unlogged pairs are 0."""
    check_floating(rewards=rewards, policy=policy)
    check_indices(states=states, actions=actions, next_states=next_states)
    check_flags(terminated=terminated)
    check_same_shape(
        rewards=rewards, states=states, actions=actions, next_states=next_states, terminated=terminated
    )
    check_axes(rewards=(rewards, "... B"), policy=(policy, "... S A"))
    check_range("gamma", gamma, 0, 1, open_high=True)
    n_states, n_actions = policy.shape[-2:]
    here = _within("states", states, n_states)
    reached = _within("next_states", next_states.long().masked_fill(terminated, 0), n_states)
    pairs, size = here * n_actions + _within("actions", actions, n_actions), n_states * n_actions
    # Sums over a long log would lose digits in float32.
    paid = rewards.double()
    shares = _tally(pairs, torch.ones_like(paid), size).gather(-1, pairs).reciprocal()
    chosen = shares * policy.flatten(-2).gather(-1, pairs)
    chain = _tally(here * n_states + reached, chosen * ~terminated, n_states, n_states)
    values = discounted_sum(chain, _tally(here, chosen * paid, n_states), gamma)
    targets = paid + gamma * values.gather(-1, reached).masked_fill(terminated, 0)
    return _tally(pairs, shares * targets, n_states, n_actions).to(rewards.dtype)
