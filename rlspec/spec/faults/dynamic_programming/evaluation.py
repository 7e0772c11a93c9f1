"""What a given policy earns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.dynamic_programming import (
    Transitions,
    bellman_backup,
    exact_policy_gradient,
    occupancy_measure,
    policy_values,
    q_values,
)
from rlspec.spec.faults.common import most_likely, uniform
from rlspec.spec.faults.one_step import undiscounted
from rlspec.spec.floats import NumpyArray
from rlspec.spec.record import Fault, Function, Kind, altered, call_with

# QuantEcon's default.
_SWEEP_CAP = 250
_Stop = Callable[[int, NumpyArray, float, float], bool]


def _floats(numbers: Any) -> NumpyArray:
    return np.array(nx.each(lambda x: float(nx.constant(x).midpoint()), numbers))


def sweeps(reference: Function, stop: _Stop) -> Function:
    """Sweeps from zero until `stop(count, change, gamma, tol)`. In floats, since there may be thousands."""

    def compute(**inputs: Any) -> Vector:
        model = {name: _floats(value) for name, value in inputs.items()}
        gamma, values, count = float(model["gamma"]), np.zeros(len(model["rewards"])), 0
        while True:
            q = model["rewards"] + gamma * model["transitions"] @ values
            change = ((q * model["policy"]).sum(axis=1) if "policy" in model else q.max(axis=1)) - values
            values, count = values + change, count + 1
            if stop(count, change, gamma, float(model.get("tol", 0))):
                break
        # As a shift of the right answer, the result keeps a solver's allowance.
        right = reference(**inputs)
        return [x + shift for x, shift in zip(right, (values - _floats(right)).tolist(), strict=True)]

    return compute


def _transposed(transitions: Transitions, rewards: Matrix, policy: Matrix, gamma: Number) -> Any:
    states = range(len(rewards))
    chain = [
        [gamma * nx.dot(policy[s], [odds[to] for odds in transitions[s]]) for s in states] for to in states
    ]
    return nx.fixed_point(chain, list(map(nx.dot, policy, rewards)))


def scaled(rewards: Matrix, factor: Number) -> Any:
    return nx.each(lambda reward: factor * reward, rewards)


def sweep_cap(reference: Function) -> Fault:
    description = f"it stops after {_SWEEP_CAP} sweeps, converged or not"
    return Fault(
        "sweep-cap", description, Kind.STOPPING, sweeps(reference, lambda count, *_: count == _SWEEP_CAP)
    )


def discounted_rewards(reference: Function) -> Fault:
    compute = altered(reference, rewards=lambda rewards, gamma: scaled(rewards, gamma))
    return Fault("first-reward-discounted", "the first reward is discounted too", Kind.FORMULA, compute)


def most_likely_action(reference: Function) -> Fault:
    compute = altered(reference, policy=lambda policy: most_likely(policy))
    return Fault("most-likely-action", "only the policy's most likely action counts", Kind.REDUCTION, compute)


def _policy_faults(reference: Function) -> tuple[Fault, ...]:
    compute = altered(reference, policy=lambda policy: uniform(policy))
    description = "actions are averaged, not weighted by the policy"
    return Fault("uniform-policy", description, Kind.REDUCTION, compute), most_likely_action(reference)


def reversed_steps(transitions: Transitions) -> Transitions:
    return list(np.array(transitions, dtype=object).transpose(2, 1, 0).tolist())


def look_ahead_faults(reference: Function) -> tuple[Fault, ...]:
    return (
        discounted_rewards(reference),
        undiscounted(reference),
        Fault(
            "transposed-model",
            "the state and the next state are swapped",
            Kind.SHAPE,
            altered(reference, transitions=reversed_steps),
        ),
    )


def in_place(reference: Function) -> Fault:
    def compute(values: Vector, **inputs: Any) -> Vector:
        swept = list(values)
        for s in range(len(swept)):
            own = {name: x if name == "gamma" else x[s : s + 1] for name, x in inputs.items()}
            (swept[s],) = reference(values=swept, **own)
        return swept

    return Fault(
        "in-place", "later states read values that this sweep has already changed", Kind.STATE, compute
    )


def _gradient(name: str, description: str, kind: Kind, entry: Function) -> Fault:
    """`entry` names what it needs of a state's `visits`, `start` and `v`, and an action's `p` and `q`."""

    def compute(
        transitions: Transitions, rewards: Matrix, logits: Matrix, start: Vector, gamma: Number
    ) -> Matrix:
        policy = list(map(nx.softmax, logits))
        values = policy_values(transitions, rewards, policy, gamma)
        visits = map(nx.total, occupancy_measure(transitions, policy, start, gamma, normalised=False))
        rows = zip(visits, start, policy, q_values(transitions, rewards, values, gamma), values, strict=True)
        return [
            [
                call_with(entry, {"visits": n, "start": first, "p": p, "q": x, "v": v})
                for p, x in zip(choice, q, strict=True)
            ]
            for n, first, choice, q, v in rows
        ]

    return Fault(name, description, kind, compute)


Q_VALUES = look_ahead_faults(q_values)
BELLMAN_BACKUP = (
    *look_ahead_faults(bellman_backup),
    *_policy_faults(bellman_backup),
    in_place(bellman_backup),
)

POLICY_VALUES = (
    Fault("transposed-chain", "the policy's transition matrix is transposed", Kind.SHAPE, _transposed),
    *_policy_faults(policy_values),
    Fault(
        "normalised-values",
        "the values are scaled by 1 - gamma",
        Kind.FORMULA,
        altered(policy_values, rewards=lambda rewards, gamma: scaled(rewards, 1 - gamma)),
    ),
    discounted_rewards(policy_values),
    sweep_cap(policy_values),
)

OCCUPANCY_MEASURE = (
    *_policy_faults(occupancy_measure),
    Fault(
        "uniform-start",
        "the start distribution is ignored",
        Kind.OPERAND,
        altered(occupancy_measure, start=lambda start: uniform([start])[0]),
    ),
    Fault(
        "chain-not-transposed",
        "it solves for values, not for visits",
        Kind.SHAPE,
        lambda transitions, policy, start, gamma: [
            [(1 - gamma) * x * p for p in choice]
            for x, choice in zip(
                policy_values(transitions, [[x] * len(policy[0]) for x in start], policy, gamma),
                policy,
                strict=True,
            )
        ],
    ),
)

EXACT_POLICY_GRADIENT = (
    _gradient(
        "no-baseline",
        "it weights Q, not the advantage, as if each logit moved one probability",
        Kind.FORMULA,
        lambda visits, p, q: visits * p * q,
    ),
    _gradient(
        "probability-left-out",
        "the advantage is not weighted by the policy",
        Kind.FORMULA,
        lambda visits, q, v: visits * (q - v),
    ),
    _gradient(
        "start-states-only",
        "states are weighted by the start, not by their visits",
        Kind.OPERAND,
        lambda start, p, q, v: start * p * (q - v),
    ),
    Fault(
        "normalised-visits",
        "the factor 1 / (1 - gamma) is missing",
        Kind.FORMULA,
        altered(exact_policy_gradient, rewards=lambda rewards, gamma: scaled(rewards, 1 - gamma)),
    ),
    Fault(
        "descends",
        "it is the gradient of minus the return",
        Kind.FORMULA,
        altered(exact_policy_gradient, rewards=lambda rewards: scaled(rewards, -1)),
    ),
)
