"""The most that can be earned, and how."""

from dataclasses import replace
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.dynamic_programming import (
    Transitions,
    bellman_optimality_backup,
    finite_horizon_values,
    optimal_policy,
    optimal_values,
    policy_iteration,
    policy_values,
    q_values,
    soft_values,
)
from rlspec.spec.faults.common import greedy, most_likely
from rlspec.spec.faults.dynamic_programming.evaluation import (
    discounted_rewards,
    in_place,
    look_ahead_faults,
    scaled,
    sweep_cap,
    sweeps,
)
from rlspec.spec.record import Fault, Kind, altered


def _worst_values(rewards: Matrix, **inputs: Any) -> Vector:
    return [-value for value in optimal_values(rewards=scaled(rewards, -1), **inputs)]


def _separate_maxima(transitions: Transitions, rewards: Matrix, values: Vector, gamma: Number) -> Vector:
    ahead = bellman_optimality_backup(transitions, scaled(rewards, 0), values, gamma)
    return [nx.maximum(*paid) + value for paid, value in zip(rewards, ahead, strict=True)]


def _improved_once(transitions: Transitions, rewards: Matrix, gamma: Number) -> list[int]:
    myopic = policy_values(transitions, rewards, most_likely(rewards), gamma)
    return greedy(q_values(transitions, rewards, myopic, gamma))


def _evaluated(fault: Fault) -> Fault:
    """A wrong policy with its own values."""

    def compute(transitions: Transitions, rewards: Matrix, gamma: Number) -> Any:
        actions = fault.compute(transitions=transitions, rewards=rewards, gamma=gamma)
        choices = np.eye(len(rewards[0]), dtype=int)[actions].tolist()
        return policy_values(transitions, rewards, choices, gamma), actions

    return replace(fault, compute=compute)


def _with_greedy_policy(fault: Fault) -> Fault:
    def compute(transitions: Transitions, rewards: Matrix, gamma: Number, tol: Number) -> Any:
        values = fault.compute(transitions=transitions, rewards=rewards, gamma=gamma, tol=tol)
        return values, greedy(q_values(transitions, rewards, values, gamma))

    return replace(fault, compute=compute)


def _mean_of_exponentials(rewards: Matrix, alpha: Number) -> Any:
    return nx.each(lambda reward: reward - alpha * nx.log(len(rewards[0])), rewards)


BELLMAN_OPTIMALITY_BACKUP = (
    *look_ahead_faults(bellman_optimality_backup),
    in_place(bellman_optimality_backup),
    Fault(
        "separate-maxima",
        "the reward and the next value each pick their own best action",
        Kind.REDUCTION,
        _separate_maxima,
    ),
    Fault(
        "starts-from-zero",
        "the search for the best action starts from 0, so no result is negative",
        Kind.DEGENERATE,
        lambda **inputs: list(map(nx.hinge, bellman_optimality_backup(**inputs))),
    ),
)

OPTIMAL_VALUES = (
    Fault(
        "step-below-tol",
        "it stops when a sweep changes less than tol, which leaves up to tol gamma / (1 - gamma)",
        Kind.STOPPING,
        sweeps(optimal_values, lambda count, change, gamma, tol: bool(np.abs(change).max() < tol)),
    ),
    Fault(
        "span-uncorrected",
        "it stops on the span of a sweep's change, and returns the values uncorrected",
        Kind.STOPPING,
        sweeps(
            optimal_values, lambda count, change, gamma, tol: bool(gamma * np.ptp(change) < tol * (1 - gamma))
        ),
    ),
    sweep_cap(optimal_values),
    Fault(
        "myopic-policy",
        "it evaluates the policy that is greedy in the rewards, and never improves it",
        Kind.STOPPING,
        lambda transitions, rewards, gamma, tol: policy_values(
            transitions, rewards, most_likely(rewards), gamma
        ),
    ),
    Fault("minimises", "it minimises over actions", Kind.FORMULA, _worst_values),
    discounted_rewards(optimal_values),
)

OPTIMAL_POLICY = (
    Fault(
        "myopic-policy",
        "it is greedy in the rewards alone",
        Kind.STOPPING,
        lambda rewards, **_: greedy(rewards),
    ),
    Fault("one-improvement", "it improves the myopic policy once, and stops", Kind.STOPPING, _improved_once),
    Fault(
        "minimises",
        "it minimises over actions",
        Kind.FORMULA,
        altered(optimal_policy, rewards=lambda rewards: scaled(rewards, -1)),
    ),
    Fault(
        "undiscounted-look-ahead",
        "it is greedy in r + V*, without gamma",
        Kind.FORMULA,
        lambda transitions, rewards, gamma: greedy(
            q_values(transitions, rewards, optimal_values(transitions, rewards, gamma), 1)
        ),
    ),
)
VALUE_ITERATION = tuple(map(_with_greedy_policy, OPTIMAL_VALUES[:3]))
POLICY_ITERATION = (*map(_evaluated, OPTIMAL_POLICY[:3]), discounted_rewards(policy_iteration))

SOFT_VALUES = (
    Fault(
        "hard-maximum",
        "the entropy is left out",
        Kind.FORMULA,
        lambda alpha, **inputs: optimal_values(**inputs),
    ),
    Fault(
        "alpha-ignored",
        "logsumexp is taken at alpha = 1",
        Kind.FORMULA,
        altered(soft_values, alpha=lambda: nx.constant(1)),
    ),
    Fault(
        "alpha-inverted",
        "alpha is read as an inverse temperature",
        Kind.FORMULA,
        altered(soft_values, alpha=lambda alpha: 1 / alpha),
    ),
    Fault(
        "log-mean-exp",
        "it averages inside the logarithm",
        Kind.FORMULA,
        altered(soft_values, rewards=_mean_of_exponentials),
    ),
)

FINITE_HORIZON_VALUES = (
    Fault(
        "one-step-short",
        "it takes one step too few",
        Kind.OPERAND,
        altered(finite_horizon_values, horizon=lambda horizon: horizon - 1),
    ),
    Fault(
        "one-step-more",
        "it takes one step too many",
        Kind.OPERAND,
        altered(finite_horizon_values, horizon=lambda horizon: horizon + 1),
    ),
    *look_ahead_faults(finite_horizon_values),
)
