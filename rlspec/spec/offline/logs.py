"""What a whole log holds, and the values that follow from it."""

import math
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.reference import offline as reference
from rlspec.reference.dynamic_programming import Transitions, policy_values, q_values
from rlspec.reference.offline import Ends, Indices
from rlspec.spec.batches import ACTIONS, STATES, TERMINATED
from rlspec.spec.conventions import REDUCTION
from rlspec.spec.dynamic_programming.models import MODEL, MODEL_CORNERS, POLICY, SMALL_MODELS
from rlspec.spec.faults.offline import logs as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import GAMMA, GAMMA_BELOW_ONE, Count
from rlspec.spec.laws.offline import logs as laws
from rlspec.spec.offline.domains import Counts, Labels
from rlspec.spec.offline.losses import TAU, expectile
from rlspec.spec.record import Array, Axis
from rlspec.spec.registry import operator
from rlspec.spec.trajectories import ENDS, STEPS, last_step

__all__ = [
    "fitted_q_evaluation",
    "importance_sampling_value",
    "iql_fixed_point",
    "log_counts",
    "log_coverage",
]

COUNTS = Array("S A", Counts())
_LARGEST_LOG_WEIGHT = 24


def labels_fit_the_table(
    states: NumpyArray, actions: NumpyArray, n_states: int, n_actions: int
) -> dict[str, Any]:
    """States are below `n_states`, and actions below `n_actions`."""
    return {"states": states % n_states, "actions": actions % n_actions}


@operator(
    inputs={
        "states": Array("B", Labels()),
        "actions": Array("B", Labels()),
        "n_states": Count(1, math.inf, typical=3),
        "n_actions": Count(1, math.inf, typical=2),
    },
    outputs={"counts": "S A"},
    reference=reference.log_counts,
    equation="counts[s,a] = the number of b with states[b] = s and actions[b] = a",
    source="the definition of n(s,a)",
    constraints=(labels_fit_the_table,),
    axes={"B": Axis("step", (17, 130, 4100), 16400)},
    laws=laws.LOG_COUNTS,
    faults=faults.LOG_COUNTS,
)
def log_counts(states: Indices, actions: Indices, n_states: int, n_actions: int) -> list[list[int]]:
    """How often the log holds each pair of state and action."""
    pairs = list(zip(states, actions, strict=True))
    return [[pairs.count((s, a)) for a in range(n_actions)] for s in range(n_states)]


@operator(
    inputs={"counts": COUNTS},
    outputs={"coverage": ""},
    reference=reference.log_coverage,
    equation="coverage = mean over s and a of [counts[s,a] > 0]",
    source="the definition of coverage",
    laws=laws.LOG_COVERAGE,
    faults=faults.LOG_COVERAGE,
)
def log_coverage(counts: Matrix) -> Number:
    """The share of all pairs of state and action that the log holds, from 0 to 1."""
    return nx.mean(int(count > 0) for row in counts for count in row)


def a_state_is_not_logged(counts: NumpyArray) -> dict[str, Any]:
    """The log never acts in the last state, as if it were terminal."""
    return {"counts": counts * (np.arange(len(counts)) < len(counts) - 1)[:, None]}


@operator(
    inputs={**MODEL, "counts": COUNTS, "gamma": GAMMA_BELOW_ONE, "tau": TAU},
    outputs={"values": "S"},
    reference=reference.iql_fixed_point,
    equation="V[s] = the tau-expectile of Q[s,.] weighted by counts[s,.],  Q = rewards + gamma transitions V",
    source="the minimiser of IQL's two losses on a table (reconstructed)",
    corners=(*MODEL_CORNERS, a_state_is_not_logged),
    axes=SMALL_MODELS,
    laws=laws.IQL_FIXED_POINT,
    faults=faults.IQL_FIXED_POINT,
    iterates=True,
)
def iql_fixed_point(
    transitions: Transitions, rewards: Matrix, counts: Matrix, gamma: Number, tau: Number
) -> Vector:
    """The V at which tabular IQL settles, from a log's model and counts. An unlogged state is worth 0."""

    def tilted(q: Vector, weights: Vector, m: Number) -> Vector:
        leaning = [w * abs(tau - int(x < m)) for x, w in zip(q, weights, strict=True)]
        return [w / (nx.total(leaning) or 1) for w in leaning]

    values: Vector = [0] * len(rewards)
    while True:
        q = q_values(transitions, rewards, values, gamma)
        expectiles = [
            expectile([xs], [ws], tau)[0] if any(ws) else 0 for xs, ws in zip(q, counts, strict=True)
        ]
        if expectiles == values:
            return values
        # The equation is linear while the same actions stay below each expectile: solve that piece.
        values = policy_values(transitions, rewards, list(map(tilted, q, counts, expectiles)), gamma)


def weights_stay_finite(log_ratios: NumpyArray) -> dict[str, Any]:
    """The product of a row's first ratios stays within exp(-24) and exp(24)."""
    reach = np.abs(log_ratios.cumsum(axis=-1)).max(axis=-1, keepdims=True) / _LARGEST_LOG_WEIGHT
    return {"log_ratios": log_ratios / 2 ** np.ceil(np.log2(np.maximum(reach, 1)))}


@operator(
    inputs={"rewards": STEPS, "log_ratios": STEPS, **ENDS, "gamma": GAMMA},
    outputs={"value": ""},
    reference=reference.importance_sampling_value,
    equation="value = mean_b sum_t gamma^t exp(log_ratios[b,0] + ... + log_ratios[b,t]) rewards[b,t]",
    source="Precup et al. 2000, as SCOPE-RL computes it",
    constraints=(weights_stay_finite,),
    conventions=(REDUCTION,),
    laws=laws.IMPORTANCE_SAMPLING_VALUE,
    faults=faults.IMPORTANCE_SAMPLING_VALUE,
)
def importance_sampling_value(
    rewards: Matrix, log_ratios: Matrix, terminated: Flags, truncated: Flags, gamma: Number
) -> Number:
    """The per-decision estimate of a target policy's value, with log_ratios = log target - log behaviour.

    A row is one episode from its start. The steps after its first end are padding, and count for nothing.
    """

    def estimate(paid: Vector, logs: Vector, over: Ends, cut: Ends) -> Number:
        steps = range(last_step([a or b for a, b in zip(over, cut, strict=True)], 0) + 1)
        return nx.total(gamma**t * nx.exp(nx.total(logs[: t + 1])) * paid[t] for t in steps)

    return nx.mean(map(estimate, rewards, log_ratios, terminated, truncated))


def few_pairs_many_times(states: NumpyArray, actions: NumpyArray, next_states: NumpyArray) -> dict[str, Any]:
    """The log stays in two states and one action, so that pairs repeat and bootstrap from each other."""
    return {"states": states % 2, "actions": actions * 0, "next_states": next_states % 2}


def the_log_is_a_loop(states: NumpyArray, actions: NumpyArray, policy: NumpyArray) -> dict[str, Any]:
    """The log never ends, and the policy never leaves it, so sweeps settle only at the rate gamma."""
    logged = np.zeros_like(policy)
    logged[states, actions] = 1
    return {"next_states": np.roll(states, -1), "terminated": np.zeros(len(states), bool), "policy": logged}


@operator(
    inputs={
        "states": STATES,
        "actions": ACTIONS,
        "rewards": Array("B"),
        "next_states": STATES,
        "terminated": TERMINATED,
        "policy": POLICY,
        "gamma": GAMMA_BELOW_ONE,
    },
    outputs={"q": "S A"},
    reference=reference.fitted_q_evaluation,
    equation="Q[s,a] = mean over the log's steps from (s,a) of r + gamma (1 - terminated) policy[s'] . Q[s']",
    source="Le et al. 2019, on a table (reconstructed)",
    corners=(few_pairs_many_times, the_log_is_a_loop),
    axes={**SMALL_MODELS, "B": Axis("step", (40, 130, 1030), 4100)},
    laws=laws.FITTED_Q_EVALUATION,
    faults=faults.FITTED_Q_EVALUATION,
)
def fitted_q_evaluation(
    states: Indices,
    actions: Indices,
    rewards: Vector,
    next_states: Indices,
    terminated: Ends,
    policy: Matrix,
    gamma: Number,
) -> Matrix:
    """The table at which repeated regression on a policy's targets settles. Unlogged pairs stay at 0."""
    logged = list(zip(states, actions, strict=True))
    table = [[(s, a) for a in range(len(row))] for s, row in enumerate(policy)]
    steps = {pair: [i for i, found in enumerate(logged) if found == pair] for pair in logged}
    bootstraps = [
        [
            nx.mean(gamma * (not terminated[i] and next_states[i] == s) * policy[s][a] for i in rows)
            for s, a in steps
        ]
        for rows in steps.values()
    ]
    solved = nx.fixed_point(bootstraps, [nx.mean(rewards[i] for i in rows) for rows in steps.values()])
    q = dict(zip(steps, solved, strict=True))
    return [[q.get(pair, 0) for pair in row] for row in table]
