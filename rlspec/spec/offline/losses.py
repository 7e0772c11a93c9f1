"""The losses of IQL, AWR, CQL and TD3+BC."""

from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import offline as reference
from rlspec.reference.offline import Ends, Indices
from rlspec.spec.batches import ACTIONS, ENDING
from rlspec.spec.conventions import HALVED, REDUCTION
from rlspec.spec.domains import Weights
from rlspec.spec.faults.offline import losses as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Interval, not_negative, positive
from rlspec.spec.laws.offline import losses as laws
from rlspec.spec.record import Array, Convention
from rlspec.spec.registry import operator
from rlspec.spec.regression import DISTANCE, error_cost

__all__ = [
    "awr_loss",
    "cql_penalty",
    "expectile",
    "expectile_loss",
    "iql_q_loss",
    "iql_value_loss",
    "td3_bc_loss",
]

TAU = Interval(0, 1, typical=0.7, closed=(False, False), simplest=0.75)


@operator(
    inputs={"samples": Array("B N"), "weights": Array("B N", Weights()), "tau": TAU},
    outputs={"expectiles": "B"},
    reference=reference.expectile,
    equation="tau sum w (x - m)+ = (1 - tau) sum w (m - x)+",
    source="Kostrikov et al. 2022 (IQL)",
    laws=laws.EXPECTILE,
    faults=faults.EXPECTILE,
)
def expectile(samples: Matrix, weights: Matrix, tau: Number) -> Vector:
    """The m that minimises the sum of weights |tau - [x < m]| (x - m)^2. Weights need not sum to 1."""

    def minimiser(xs: Vector, ws: Vector) -> Number:
        def tilted(m: Number) -> Vector:
            return [w * abs(tau - int(x < m)) for x, w in zip(xs, ws, strict=True)]

        # Between samples the loss is a parabola, so its minimum is at one of their vertices.
        vertices = (nx.dot(tilted(x), xs) / nx.total(tilted(x)) for x in xs)
        return min(vertices, key=lambda m: nx.dot(tilted(m), [(x - m) ** 2 for x in xs]))

    return list(map(minimiser, samples, weights))


@operator(
    inputs={"values": Array("B", gradient=True), "targets": Array("B"), "tau": TAU},
    outputs={"loss": ""},
    reference=reference.expectile_loss,
    equation="loss = mean |tau - [u < 0]| u^2,  u = targets - values",
    source="Kostrikov et al. 2022 (IQL)",
    conventions=(REDUCTION, HALVED),
    laws=laws.EXPECTILE_LOSS,
    faults=faults.EXPECTILE_LOSS,
    provable=True,
)
def expectile_loss(values: Vector, targets: Vector, tau: Number) -> Number:
    """The asymmetric squared loss whose minimiser is the tau-expectile of the targets."""
    gaps = [target - value for value, target in zip(values, targets, strict=True)]
    return nx.mean(nx.if_less(u, 0, (1 - tau) * u**2, tau * u**2) for u in gaps)


@operator(
    inputs={"values": Array("B", gradient=True), "q1": Array("B"), "q2": Array("B"), "tau": TAU},
    outputs={"loss": ""},
    reference=reference.iql_value_loss,
    equation="loss = mean |tau - [u < 0]| u^2,  u = min(q1, q2) - values",
    source="Kostrikov et al. 2022 (IQL), authors' code",
    conventions=(REDUCTION, HALVED),
    laws=laws.IQL_VALUE_LOSS,
    faults=faults.IQL_VALUE_LOSS,
)
def iql_value_loss(values: Vector, q1: Vector, q2: Vector, tau: Number) -> Number:
    """IQL's loss for V. `q1` and `q2` are the two target critics at the logged action."""
    gaps = nx.each(lambda value, first, second: nx.minimum(first, second) - value, values, q1, q2)
    return nx.mean(nx.if_less(u, 0, (1 - tau) * u**2, tau * u**2) for u in gaps)


@operator(
    inputs={"q": Array("B", gradient=True), "rewards": Array("B"), "next_values": Array("B"), **ENDING},
    outputs={"loss": ""},
    reference=reference.iql_q_loss,
    equation="loss = mean (rewards + gamma (1 - terminated) next_values - q)^2",
    source="Kostrikov et al. 2022 (IQL), authors' code",
    conventions=(REDUCTION, HALVED, DISTANCE),
    laws=laws.IQL_Q_LOSS,
    faults=faults.IQL_Q_LOSS,
    provable=True,
)
def iql_q_loss(
    q: Vector,
    rewards: Vector,
    next_values: Vector,
    terminated: Ends,
    gamma: Number,
    distance: str = "squared",
) -> Number:
    """IQL's loss for one critic. It bootstraps from V, so no action outside the log is ever scored."""
    steps = zip(q, rewards, next_values, terminated, strict=True)
    return nx.mean(
        error_cost(reward + gamma * (1 - over) * value - x, distance) for x, reward, value, over in steps
    )


def near_the_cap(advantages: NumpyArray, temperature: float, max_weight: float) -> dict[str, Any]:
    """The weights lie on both sides of `max_weight`, and on it."""
    return {"advantages": temperature * (np.log(max_weight) + np.round(2 * np.tanh(advantages)) / 4)}


@operator(
    inputs={
        "log_probs": Array("B", gradient=True),
        "advantages": Array("B"),
        "temperature": positive(0.8),
        "max_weight": positive(20.0),
    },
    outputs={"loss": ""},
    reference=reference.awr_loss,
    equation="loss = -mean min(exp(advantages / temperature), max_weight) log_probs",
    source="Peng et al. 2019 (AWR), in the form of IQL's authors' code",
    corners=(near_the_cap,),
    conventions=(
        Convention(
            "inverse_temperature",
            {False: "the temperature divides", True: "it multiplies, as in IQL's authors' code and TorchRL"},
        ),
        REDUCTION,
    ),
    laws=laws.AWR_LOSS,
    faults=faults.AWR_LOSS,
)
def awr_loss(
    log_probs: Vector,
    advantages: Vector,
    temperature: Number,
    max_weight: Number,
    inverse_temperature: bool = False,
) -> Number:
    """Behaviour cloning in which each logged action counts by the exponential of its advantage."""
    exponents = (x * temperature if inverse_temperature else x / temperature for x in advantages)
    weights = (nx.if_less(x, nx.log(max_weight), nx.exp(x), max_weight) for x in exponents)
    return -nx.mean(weight * log_prob for weight, log_prob in zip(weights, log_probs, strict=True))


@operator(
    inputs={"q": Array("B A", gradient=True), "actions": ACTIONS},
    outputs={"loss": ""},
    reference=reference.cql_penalty,
    equation="loss = mean (log sum_a exp q[a] - q[action])",
    source="Kumar et al. 2020 (CQL), authors' code for Atari",
    conventions=(REDUCTION,),
    laws=laws.CQL_PENALTY,
    faults=faults.CQL_PENALTY,
)
def cql_penalty(q: Matrix, actions: Indices) -> Number:
    """The conservative term for discrete actions: it lowers a soft maximum of Q, and raises the logged Q.

    It has neither CQL's weight nor its TD loss.
    """
    return nx.mean(nx.logsumexp([x - row[a] for x in row]) for row, a in zip(q, actions, strict=True))


def q_has_a_scale(q: NumpyArray) -> dict[str, Any]:
    """Some q is not zero, since the loss divides by their mean size."""
    return {"q": q if q.any() else np.ones_like(q)}


@operator(
    inputs={
        "q": Array("B", gradient=True),
        "actions": Array("B D", gradient=True),
        "logged_actions": Array("B D"),
        "alpha": not_negative(2.5),
    },
    outputs={"loss": ""},
    reference=reference.td3_bc_loss,
    equation="loss = -lambda mean q + mean (actions - logged_actions)^2,  lambda = alpha / sg(mean |q|)",
    source="Fujimoto and Gu 2021 (TD3+BC), authors' code",
    constraints=(q_has_a_scale,),
    laws=laws.TD3_BC_LOSS,
    faults=faults.TD3_BC_LOSS,
)
def td3_bc_loss(q: Vector, actions: Matrix, logged_actions: Matrix, alpha: Number) -> Number:
    """The actor's loss, where `q` scores the policy's `actions`. Cloning is a mean over dimensions too."""
    weight = alpha / nx.stop_gradient(nx.mean(map(abs, q)))
    errors = nx.each(lambda action, logged: (action - logged) ** 2, actions, logged_actions)
    return -weight * nx.mean(q) + nx.mean(map(nx.mean, errors))
