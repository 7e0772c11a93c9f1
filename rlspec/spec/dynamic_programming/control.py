"""The most that can be earned, and how."""

import itertools
import math
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import dynamic_programming as reference
from rlspec.reference.dynamic_programming import Transitions
from rlspec.spec.choices import surely_less
from rlspec.spec.dynamic_programming.evaluation import policy_values, q_values
from rlspec.spec.dynamic_programming.models import MODEL, MODEL_CORNERS, SMALL_MODELS, patience_pays
from rlspec.spec.faults.dynamic_programming import control as faults
from rlspec.spec.floats import FLOAT32, NumpyArray
from rlspec.spec.hyperparameters import GAMMA, GAMMA_BELOW_ONE, Count, Interval, positive
from rlspec.spec.laws import dynamic_programming as laws
from rlspec.spec.record import Array, Axis
from rlspec.spec.registry import operator

__all__ = [
    "bellman_optimality_backup",
    "finite_horizon_values",
    "optimal_policy",
    "optimal_values",
    "policy_iteration",
    "soft_values",
    "value_iteration",
]

TOL = Interval(0, math.inf, typical=2.0**-7, closed=(False, False), simplest=2.0**-7)


def tol_is_reachable(rewards: NumpyArray, gamma: float, tol: float) -> dict[str, Any]:
    """tol is no finer than float32 sweeps resolve, so that a solver which insists on it can stop."""
    resolution = FLOAT32.roundoff * np.abs(rewards).max() / (1 - gamma) ** 2
    return {"tol": tol if tol >= resolution else 2.0 ** math.ceil(math.log2(resolution))}


@operator(
    inputs={**MODEL, "values": Array("S"), "gamma": GAMMA},
    outputs={"values": "S"},
    reference=reference.bellman_optimality_backup,
    equation="(T V)[s] = max_a (rewards[s,a] + gamma sum_s' transitions[s,a,s'] V[s'])",
    source="Bellman's optimality equation",
    corners=MODEL_CORNERS,
    laws=laws.BELLMAN_OPTIMALITY_BACKUP,
    faults=faults.BELLMAN_OPTIMALITY_BACKUP,
)
def bellman_optimality_backup(
    transitions: Transitions, rewards: Matrix, values: Vector, gamma: Number
) -> Vector:
    """One sweep of value iteration, in which every state reads the old values."""
    return list(map(max, q_values(transitions, rewards, values, gamma)))


@operator(
    inputs={**MODEL, "gamma": GAMMA_BELOW_ONE, "tol": TOL},
    outputs={"values": "S"},
    reference=reference.optimal_values,
    equation="V*[s] = max_a (rewards[s,a] + gamma sum_s' transitions[s,a,s'] V*[s']), to within tol",
    source="Bellman's optimality equation",
    constraints=(tol_is_reachable,),
    corners=MODEL_CORNERS,
    laws=laws.OPTIMAL_VALUES,
    faults=faults.OPTIMAL_VALUES,
    iterates=True,
)
def optimal_values(transitions: Transitions, rewards: Matrix, gamma: Number, tol: Number = 0) -> Vector:
    """The most that any deterministic policy earns from each state. A result within `tol` of it is right."""
    choices = np.eye(len(rewards[0]), dtype=int).tolist()
    policies = itertools.product(choices, repeat=len(rewards))
    values = [policy_values(transitions, rewards, policy, gamma) for policy in policies]
    return [max(of_state) for of_state in zip(*values, strict=True)]


def _policy_objection(actions: Vector, q: Matrix, slack: Number) -> str | None:
    for s, (action, row) in enumerate(zip(actions, q, strict=True)):
        if action not in range(len(row)):
            return f"in state {s}, {action:g} is not an action"
        if surely_less(row[int(action)] + slack, max(row)):
            loss = float((max(row) - row[int(action)]).midpoint())
            return f"in state {s}, the Q* of action {action:g} is {loss:.3g} below the best"
    return None


def _is_not_optimal(result: Vector, transitions: Transitions, rewards: Matrix, gamma: Number) -> str | None:
    """Each state's action is optimal. Any tied one will do."""
    best = reference.optimal_values(transitions, rewards, gamma)
    return _policy_objection(result, reference.q_values(transitions, rewards, best, gamma), 0)


def _is_not_a_solution(
    result: Matrix, transitions: Transitions, rewards: Matrix, gamma: Number, tol: Number = 0
) -> str | None:
    """The values are within tol (or 0) of V*, and each action's Q* is within 2 tol of the best."""
    (values, actions), best = result, reference.optimal_values(transitions, rewards, gamma)
    for s, (value, due) in enumerate(zip(values, best, strict=True)):
        if surely_less(tol, abs(due - value)):
            return f"state {s} has the value {value:.7g}, and V* is {float(due.midpoint()):.7g}"
    return _policy_objection(actions, reference.q_values(transitions, rewards, best, gamma), 2 * tol)


@operator(
    inputs={**MODEL, "gamma": GAMMA_BELOW_ONE},
    outputs={"policy": "S"},
    reference=reference.optimal_policy,
    equation="policy[s] is an a with Q*[s,a] = V*[s]",
    source="Bellman's optimality equation",
    predicate=_is_not_optimal,
    corners=(*MODEL_CORNERS, patience_pays),
    axes=SMALL_MODELS,
    laws=laws.OPTIMAL_POLICY,
    faults=faults.OPTIMAL_POLICY,
    iterates=True,
)
def optimal_policy(transitions: Transitions, rewards: Matrix, gamma: Number) -> list[int]:
    """An optimal action for each state. Any of several tied actions is right."""
    q = q_values(transitions, rewards, optimal_values(transitions, rewards, gamma), gamma)
    return [row.index(max(row)) for row in q]


@operator(
    inputs={**MODEL, "gamma": GAMMA_BELOW_ONE, "tol": TOL},
    outputs={"values": "S", "policy": "S"},
    reference=reference.value_iteration,
    equation="|values[s] - V*[s]| <= tol,  Q*[s, policy[s]] >= V*[s] - 2 tol",
    source="Bellman's optimality equation",
    predicate=_is_not_a_solution,
    constraints=(tol_is_reachable,),
    corners=(*MODEL_CORNERS, patience_pays),
    axes=SMALL_MODELS,
    laws=laws.VALUE_ITERATION,
    faults=faults.VALUE_ITERATION,
    iterates=True,
)
def value_iteration(
    transitions: Transitions, rewards: Matrix, gamma: Number, tol: Number = 0
) -> tuple[Vector, list[int]]:
    """Values within `tol` of V*, and a policy that meets the bound of the one that is greedy in them."""
    return optimal_values(transitions, rewards, gamma), optimal_policy(transitions, rewards, gamma)


@operator(
    inputs={**MODEL, "gamma": GAMMA_BELOW_ONE},
    outputs={"values": "S", "policy": "S"},
    reference=reference.policy_iteration,
    equation="evaluate the policy, switch to better actions, and repeat until there are none",
    source="Howard 1960, as QuantEcon 0.11.4 computes it",
    predicate=_is_not_a_solution,
    corners=(*MODEL_CORNERS, patience_pays),
    axes=SMALL_MODELS,
    laws=laws.POLICY_ITERATION,
    faults=faults.POLICY_ITERATION,
    iterates=True,
)
def policy_iteration(transitions: Transitions, rewards: Matrix, gamma: Number) -> tuple[Vector, list[int]]:
    """V* and an optimal action for each state. Any of several tied actions is right."""
    choices, policy, tried = np.eye(len(rewards[0]), dtype=int), [0] * len(rewards), []
    while policy not in tried:
        tried.append(policy)
        values = reference.policy_values(transitions, rewards, choices[policy].tolist(), gamma)
        policy = [row.index(max(row)) for row in q_values(transitions, rewards, values, gamma)]
    return values, policy


def soft_tol_is_reachable(rewards: NumpyArray, gamma: float, alpha: float, tol: float) -> dict[str, Any]:
    """tol is no finer than float32 sweeps resolve, with the entropy bonus counted as reward."""
    return tol_is_reachable(np.abs(rewards) + alpha * math.log(rewards.shape[-1]), gamma, tol)


@operator(
    inputs={**MODEL, "gamma": GAMMA_BELOW_ONE, "alpha": positive(0.6), "tol": TOL},
    outputs={"values": "S"},
    reference=reference.soft_values,
    equation="V[s] = alpha log sum_a exp(Q[s,a] / alpha),  Q = rewards + gamma transitions V, to within tol",
    source="Haarnoja et al. 2017, soft Q-learning (reconstructed)",
    constraints=(soft_tol_is_reachable,),
    corners=MODEL_CORNERS,
    axes=SMALL_MODELS,
    laws=laws.SOFT_VALUES,
    faults=faults.SOFT_VALUES,
    iterates=True,
)
def soft_values(
    transitions: Transitions, rewards: Matrix, gamma: Number, alpha: Number, tol: Number = 0
) -> Vector:
    """The most that a policy earns when alpha times its entropy is paid too. Within `tol` of it is right."""
    # The root has no closed form. The backup contracts, so it returns the reference only if that is the root.
    root = reference.soft_values(transitions, rewards, gamma, alpha)
    return [
        alpha * nx.logsumexp([x / alpha for x in row]) for row in q_values(transitions, rewards, root, gamma)
    ]


@operator(
    inputs={**MODEL, "gamma": GAMMA, "horizon": Count(0, math.inf, typical=4, far=1030)},
    outputs={"values": "S"},
    reference=reference.finite_horizon_values,
    equation="V_0 = 0,  V_n[s] = max_a (rewards[s,a] + gamma sum_s' transitions[s,a,s'] V_(n-1)[s'])",
    source="backward induction",
    corners=MODEL_CORNERS,
    axes={"S": Axis("state", (7, 11), 34), "A": Axis("action", (7, 11), 40)},
    laws=laws.FINITE_HORIZON_VALUES,
    faults=faults.FINITE_HORIZON_VALUES,
)
def finite_horizon_values(transitions: Transitions, rewards: Matrix, gamma: Number, horizon: int) -> Vector:
    """The most that can be earned in `horizon` steps, with actions that may depend on the steps left."""
    if horizon == 0:
        return [0] * len(rewards)
    later = finite_horizon_values(transitions, rewards, gamma, horizon - 1)
    return list(map(max, q_values(transitions, rewards, later, gamma)))
