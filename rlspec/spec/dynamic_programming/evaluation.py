"""What a given policy earns."""

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.arithmetic.dual import Dual
from rlspec.reference import dynamic_programming as reference
from rlspec.reference.dynamic_programming import Transitions
from rlspec.spec.dynamic_programming.models import (
    MODEL,
    MODEL_CORNERS,
    POLICY,
    SMALL_MODELS,
    START,
    absorbing_states,
    identical_rows,
)
from rlspec.spec.faults.dynamic_programming import evaluation as faults
from rlspec.spec.hyperparameters import GAMMA, GAMMA_BELOW_ONE
from rlspec.spec.laws import dynamic_programming as laws
from rlspec.spec.record import Array, Convention
from rlspec.spec.registry import operator

__all__ = ["bellman_backup", "exact_policy_gradient", "occupancy_measure", "policy_values", "q_values"]


@operator(
    inputs={**MODEL, "values": Array("S"), "gamma": GAMMA},
    outputs={"q": "S A"},
    reference=reference.q_values,
    equation="Q[s,a] = rewards[s,a] + gamma sum_s' transitions[s,a,s'] values[s']",
    source="Bellman's equation",
    corners=MODEL_CORNERS,
    laws=laws.Q_VALUES,
    faults=faults.Q_VALUES,
    provable=True,
)
def q_values(transitions: Transitions, rewards: Matrix, values: Vector, gamma: Number) -> Matrix:
    """The one-step look-ahead of any values. From a policy's V it gives that policy's Q."""
    return [
        [
            nx.dot(odds, [reward + gamma * value for value in values])
            for odds, reward in zip(*row, strict=True)
        ]
        for row in zip(transitions, rewards, strict=True)
    ]


@operator(
    inputs={**MODEL, "policy": POLICY, "values": Array("S"), "gamma": GAMMA},
    outputs={"values": "S"},
    reference=reference.bellman_backup,
    equation="(T V)[s] = sum_a policy[s,a] (rewards[s,a] + gamma sum_s' transitions[s,a,s'] V[s'])",
    source="Bellman's equation",
    corners=MODEL_CORNERS,
    laws=laws.BELLMAN_BACKUP,
    faults=faults.BELLMAN_BACKUP,
    provable=True,
)
def bellman_backup(
    transitions: Transitions, rewards: Matrix, policy: Matrix, values: Vector, gamma: Number
) -> Vector:
    """One sweep of policy evaluation, in which every state reads the old values."""
    return list(map(nx.dot, policy, q_values(transitions, rewards, values, gamma)))


@operator(
    inputs={**MODEL, "policy": POLICY, "gamma": GAMMA_BELOW_ONE},
    outputs={"values": "S"},
    reference=reference.policy_values,
    equation="V[s] = sum_a policy[s,a] (rewards[s,a] + gamma sum_s' transitions[s,a,s'] V[s'])",
    source="Bellman's equation",
    corners=MODEL_CORNERS,
    laws=laws.POLICY_VALUES,
    faults=faults.POLICY_VALUES,
    provable=True,
)
def policy_values(transitions: Transitions, rewards: Matrix, policy: Matrix, gamma: Number) -> Vector:
    """The value of a policy: the one solution of its Bellman equation."""
    states = range(len(rewards))
    # Each equation as the coefficients of V[0], V[1], ... and then its constant term.
    equations = [
        [
            *(gamma * nx.dot(policy[s], [row[to] for row in transitions[s]]) for to in states),
            nx.dot(policy[s], rewards[s]),
        ]
        for s in states
    ]
    for s in states:
        # Solve equation s for V[s], and put that in place of V[s] everywhere.
        solved = [0 if to == s else term / (1 - equations[s][s]) for to, term in enumerate(equations[s])]
        equations = [
            [0 if to == s else term + row[s] * solved[to] for to, term in enumerate(row)] for row in equations
        ]
    return [equation[-1] for equation in equations]


@operator(
    inputs={"transitions": MODEL["transitions"], "policy": POLICY, "start": START, "gamma": GAMMA_BELOW_ONE},
    outputs={"occupancy": "S A"},
    reference=reference.occupancy_measure,
    equation="d[s,a] = (1 - gamma) sum_t gamma^t Pr(s_t = s, a_t = a)",
    source="the discounted state-action distribution",
    corners=(absorbing_states, identical_rows),
    axes=SMALL_MODELS,
    conventions=(
        Convention(
            "normalised",
            {True: "it sums to 1", False: "it sums to 1 / (1 - gamma), as in the dual linear program"},
        ),
    ),
    laws=laws.OCCUPANCY_MEASURE,
    faults=faults.OCCUPANCY_MEASURE,
)
def occupancy_measure(
    transitions: Transitions, policy: Matrix, start: Vector, gamma: Number, normalised: bool = True
) -> Matrix:
    """The discounted share of its time that a policy spends in each pair, from the distribution `start`."""
    shape = np.shape(np.array(policy, dtype=object))

    def share(s: int, a: int) -> Number:
        # The discounted visits to a pair are the value of being paid 1 there.
        paid = np.zeros(shape, dtype=int)
        paid[s, a] = 1
        visits = nx.dot(start, policy_values(transitions, paid.tolist(), policy, gamma))
        return (1 - gamma) * visits if normalised else visits

    return [[share(s, a) for a in range(shape[1])] for s in range(shape[0])]


@operator(
    inputs={**MODEL, "logits": Array("S A"), "start": START, "gamma": GAMMA_BELOW_ONE},
    outputs={"gradient": "S A"},
    reference=reference.exact_policy_gradient,
    equation="dJ/dlogits[s,a] = sum_t gamma^t Pr(s_t = s) policy[s,a] (Q[s,a] - V[s]),  J = start . V",
    source="the policy gradient theorem, Sutton et al. 1999 (reconstructed)",
    corners=MODEL_CORNERS,
    axes=SMALL_MODELS,
    laws=laws.EXACT_POLICY_GRADIENT,
    faults=faults.EXACT_POLICY_GRADIENT,
)
def exact_policy_gradient(
    transitions: Transitions, rewards: Matrix, logits: Matrix, start: Vector, gamma: Number
) -> Matrix:
    """The derivative of the expected return in the logits of a tabular softmax policy."""
    tracked = [[Dual.variable(x, (s, a)) for a, x in enumerate(row)] for s, row in enumerate(logits)]
    expected = nx.dot(
        start, reference.policy_values(transitions, rewards, list(map(nx.softmax, tracked)), gamma)
    )
    return [[expected.partials.get((s, a), 0) for a in range(len(row))] for s, row in enumerate(logits)]
