"""Values of a known MDP. `transitions` is [..., S, A, S] and `rewards` is [..., S, A].

A row of `transitions` may sum to less than 1: the rest is the chance of termination. In the operators
that maximise, a reward of -inf marks an action that is not available.

One large MDP may have sparse `transitions`, COO [S, A, S] or any layout of [S*A, S], on any device. They
carry no gradients, and `occupancy_measure` and `exact_policy_gradient` do not take them.

A solver certifies its values within `tol` in float64, or raises a ValueError, and then rounds them once to
the dtype of `rewards`. With `return_bound` it also returns the most that each MDP's values can be from the
true ones, as float64 [...]. That allows for all rounding, the last included.
"""

from typing import Literal, overload

import torch
from torch import Tensor

from rlspec.impl.kernels.solve import certified, models, operator
from rlspec.impl.kernels.solve.certified import Task
from rlspec.impl.precision import widened
from rlspec.impl.validation import check_axes, check_count, check_floating, check_range, check_unmapped

__all__ = [
    "bellman_backup",
    "bellman_optimality_backup",
    "exact_policy_gradient",
    "finite_horizon_values",
    "occupancy_measure",
    "optimal_policy",
    "optimal_values",
    "policy_iteration",
    "policy_values",
    "q_values",
    "soft_values",
    "value_iteration",
]

_LAYOUTS = {
    "transitions": "... S A S",
    "rewards": "... S A",
    "policy": "... S A",
    "logits": "... S A",
    "values": "... S",
    "start": "... S",
}


def _check(gamma: float, *, endless: bool, **arrays: Tensor) -> None:
    check_floating(**arrays)
    layouts = {name: (array, _LAYOUTS[name]) for name, array in arrays.items()}
    if models.is_sparse(arrays["transitions"]):
        del layouts["transitions"]
        check_axes(**{name: (array, axes.removeprefix("... ")) for name, (array, axes) in layouts.items()})
        _check_sparse(**arrays)
    else:
        check_axes(**layouts)
    check_range("gamma", gamma, 0, 1, open_high=endless)


def _check_sparse(transitions: Tensor, **others: Tensor) -> None:
    if "start" in others:
        raise ValueError("transitions must be dense here: call to_dense()")
    n_states, n_actions = others["rewards"].shape
    shapes = (n_states, n_actions, n_states), (n_states * n_actions, n_states)
    if transitions.shape not in shapes or transitions.dense_dim():
        raise ValueError(
            f"sparse transitions must have shape {shapes[0]} or {shapes[1]}, with no dense axis, "
            f"got {tuple(transitions.shape)}"
        )
    if operator.is_tracked(transitions, *others.values()):
        raise ValueError("sparse transitions carry no gradients: detach every input, or call to_dense()")


def _q(transitions: Tensor, rewards: Tensor, values: Tensor, gamma: float) -> Tensor:
    dtype = torch.promote_types(widened(values).dtype, transitions.dtype)
    return models.q_values(models.prepared(transitions, dtype), rewards, values.to(dtype), gamma)


def q_values(transitions: Tensor, rewards: Tensor, values: Tensor, gamma: float) -> Tensor:
    """The one-step look-ahead [..., S, A] of `values` [..., S]."""
    _check(gamma, endless=False, transitions=transitions, rewards=rewards, values=values)
    return _q(transitions, rewards, values, gamma).to(rewards.dtype)


def bellman_backup(
    transitions: Tensor, rewards: Tensor, policy: Tensor, values: Tensor, gamma: float
) -> Tensor:
    """One sweep of policy evaluation."""
    _check(gamma, endless=False, transitions=transitions, rewards=rewards, policy=policy, values=values)
    return (policy * _q(transitions, rewards, values, gamma)).sum(-1).to(rewards.dtype)


def bellman_optimality_backup(transitions: Tensor, rewards: Tensor, values: Tensor, gamma: float) -> Tensor:
    """One sweep of value iteration."""
    return q_values(transitions, rewards, values, gamma).amax(-1)


def finite_horizon_values(transitions: Tensor, rewards: Tensor, gamma: float, horizon: int) -> Tensor:
    """The most that can be earned in `horizon` steps. gamma may be 1."""
    _check(gamma, endless=False, transitions=transitions, rewards=rewards)
    check_count("horizon", horizon, 0)
    dtype = torch.promote_types(widened(rewards).dtype, transitions.dtype)
    model, values = models.prepared(transitions, dtype), rewards.new_zeros(rewards.shape[:-1], dtype=dtype)
    for _ in range(horizon):
        values = models.q_values(model, rewards, values, gamma).amax(-1)
    return values.to(rewards.dtype)


def policy_values(transitions: Tensor, rewards: Tensor, policy: Tensor, gamma: float) -> Tensor:
    """V of `policy` [..., S, A], by one linear solve. Differentiable in all three.

    Sparse transitions are swept instead, until only rounding is left.
    """
    _check(gamma, endless=True, transitions=transitions, rewards=rewards, policy=policy)
    if not models.is_sparse(transitions):
        return operator.policy_values(transitions, rewards, policy, gamma).to(rewards.dtype)
    chain = models.chain_of(models.prepared(transitions, torch.float64), policy)
    paid = (policy.double() * rewards).sum(-1, keepdim=True)
    return certified.solve(chain, paid, Task(gamma))[0].to(rewards.dtype)


def occupancy_measure(transitions: Tensor, policy: Tensor, start: Tensor, gamma: float) -> Tensor:
    """(1 - gamma) times the discounted visits to each pair, from the distribution `start` [..., S]."""
    _check(gamma, endless=True, transitions=transitions, policy=policy, start=start)
    visits = operator.discounted_sum(models.chain_of(transitions, widened(policy)).mT, start, gamma)
    return ((1 - gamma) * visits[..., None] * policy).to(policy.dtype)


def exact_policy_gradient(
    transitions: Tensor, rewards: Tensor, logits: Tensor, start: Tensor, gamma: float
) -> Tensor:
    """The gradient of start . V in the logits [..., S, A] of a softmax policy."""
    _check(gamma, endless=True, transitions=transitions, rewards=rewards, logits=logits, start=start)
    # Advantages are small differences of values, which grow as 1 / (1 - gamma).
    model, policy = models.prepared(transitions, torch.float64), logits.double().softmax(-1)
    chain = models.chain_of(model, policy)
    values = operator.discounted_sum(chain, (policy * rewards).sum(-1), gamma)
    advantages = models.q_values(model, rewards, values, gamma) - values[..., None]
    return (operator.discounted_sum(chain.mT, start, gamma)[..., None] * policy * advantages).to(logits.dtype)


def _solve(transitions: Tensor, rewards: Tensor, task: Task) -> tuple[Tensor, ...]:
    _check(task.gamma, endless=True, transitions=transitions, rewards=rewards)
    check_unmapped(transitions=transitions, rewards=rewards)
    if 0 in rewards.shape[-2:]:
        raise ValueError(f"rewards must have a state and an action, got shape {tuple(rewards.shape)}")
    plain_floats = Task(float(task.gamma), task.tol and float(task.tol), float(task.alpha), *task[3:])
    return certified.solve(transitions, rewards, plain_floats)


@overload
def optimal_values(
    transitions: Tensor, rewards: Tensor, gamma: float, tol: float, *, return_bound: Literal[False] = False
) -> Tensor: ...
@overload
def optimal_values(
    transitions: Tensor, rewards: Tensor, gamma: float, tol: float, *, return_bound: Literal[True]
) -> tuple[Tensor, Tensor]: ...
def optimal_values(
    transitions: Tensor, rewards: Tensor, gamma: float, tol: float, *, return_bound: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """V* within `tol` in the max norm. Sweeps in float64, and linear solves where those are slow."""
    check_range("tol", tol, 0, open_low=True)
    values, _, *bound = _solve(transitions, rewards, Task(gamma, tol, return_bound=return_bound))
    return (values, bound[0]) if return_bound else values


@overload
def soft_values(
    transitions: Tensor,
    rewards: Tensor,
    gamma: float,
    alpha: float,
    tol: float,
    *,
    return_bound: Literal[False] = False,
) -> Tensor: ...
@overload
def soft_values(
    transitions: Tensor,
    rewards: Tensor,
    gamma: float,
    alpha: float,
    tol: float,
    *,
    return_bound: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def soft_values(
    transitions: Tensor,
    rewards: Tensor,
    gamma: float,
    alpha: float,
    tol: float,
    *,
    return_bound: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The entropy-regularised V* within `tol`."""
    check_range("alpha", alpha, 0, open_low=True)
    check_range("tol", tol, 0, open_low=True)
    values, _, *bound = _solve(transitions, rewards, Task(gamma, tol, alpha, return_bound=return_bound))
    return (values, bound[0]) if return_bound else values


def policy_iteration(
    transitions: Tensor, rewards: Tensor, gamma: float, *, return_bound: bool = False
) -> tuple[Tensor, ...]:
    """V* and an optimal action for each state, to float64's rounding."""
    return _solve(transitions, rewards, Task(gamma, return_bound=return_bound))


def optimal_policy(transitions: Tensor, rewards: Tensor, gamma: float) -> Tensor:
    """An optimal action for each state, as int64 [..., S]."""
    return _solve(transitions, rewards, Task(gamma))[1]


def value_iteration(
    transitions: Tensor, rewards: Tensor, gamma: float, tol: float, *, return_bound: bool = False
) -> tuple[Tensor, ...]:
    """V* within `tol` and the policy that is greedy in it, by sweeps alone. Their number has no cap."""
    check_range("tol", tol, 0, open_low=True)
    return _solve(transitions, rewards, Task(gamma, tol, direct=False, return_bound=return_bound))
