"""Targets and losses of Q-learning and DQN."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.reference import q_learning as reference
from rlspec.spec.batches import ACTIONS, ENDING, STATES
from rlspec.spec.choices import indistinguishable, tied_for_best
from rlspec.spec.conventions import HALVED, REDUCTION
from rlspec.spec.domains import Mask, Real
from rlspec.spec.faults.q_learning import targets as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Interval, positive
from rlspec.spec.laws import q_learning as laws
from rlspec.spec.record import Array, Axis, Inputs
from rlspec.spec.registry import operator
from rlspec.spec.regression import DISTANCE, SMOOTH_L1, error_cost, huber

__all__ = [
    "double_q_target",
    "dqn_target",
    "huber_td_loss",
    "masked_double_q_target",
    "masked_dqn_target",
    "q_learning_update",
    "td_loss",
]
LEGAL = Array("B A", Mask(nonempty=False))
REGRESSION = {"q": Array("B A", gradient=True), "actions": ACTIONS, "targets": Array("B")}


def live_states_have_an_action(next_mask: NumpyArray, terminated: NumpyArray) -> Inputs:
    """A next state has a legal action, unless it is terminal."""
    stuck = ~(next_mask.any(axis=1) | terminated)
    return {
        "next_mask": next_mask | (stuck[:, None] & (np.arange(next_mask.shape[1]) == next_mask.shape[1] - 1))
    }


def one_action_left(next_mask: NumpyArray, terminated: NumpyArray, rng: Generator) -> Inputs:
    """A live state has one legal action, and a terminal state has none."""
    rows, actions = next_mask.shape
    return {"next_mask": (rng.integers(actions, size=(rows, 1)) == np.arange(actions)) & ~terminated[:, None]}


def tied_choices(next_q: NumpyArray) -> Inputs:
    """The better half of the actions are tied."""
    return {"next_q": np.minimum(next_q, np.quantile(next_q, 0.4, axis=1, keepdims=True))}


def errors_near_delta(q: NumpyArray, actions: NumpyArray, delta: float, rng: Generator) -> Inputs:
    """The errors are 0, 1/2, 1 or 2 times delta."""
    return {
        "targets": q[np.arange(len(q)), actions] + delta * rng.choice([-2, -1, -0.5, 0, 0.5, 1, 2], len(q))
    }


def bootstraps_from_a_greedy_action(
    result: Vector,
    rewards: Vector,
    next_q: Matrix,
    next_q_target: Matrix,
    terminated: Sequence[bool],
    gamma: Number,
    next_mask: Flags | None = None,
) -> str | None:
    """Any tied best action may be chosen."""
    for b, (found, reward, values) in enumerate(zip(result, rewards, next_q_target, strict=True)):
        if terminated[b]:
            if not indistinguishable(found, reward + gamma * 0):
                return f"row {b} is terminal, and its target is not its reward"
            continue
        legal = [a for a in range(len(values)) if next_mask is None or next_mask[b][a]]
        greedy = (legal[i] for i in tied_for_best([next_q[b][a] for a in legal]))
        if not any(indistinguishable(found, reward + gamma * values[a]) for a in greedy):
            return f"row {b} is not the target of an action that next_q ranks first"
    return None


@operator(
    inputs={
        "q": Array("B S A"),
        "states": STATES,
        "actions": ACTIONS,
        "rewards": Array("B"),
        "next_states": STATES,
        **ENDING,
        "step_size": Interval(0, 1, typical=0.3),
    },
    outputs={"updated_q": "B S A"},
    reference=reference.q_learning_update,
    equation="Q(s,a) <- (1 - step_size) Q(s,a) + step_size (r + gamma (1 - terminated) max Q(s',.))",
    source="Watkins and Dayan 1992: the error as rlax 0.1.9 computes it, the step (reconstructed)",
    axes={"B": Axis("row", (7, 130), 1030)},
    laws=laws.Q_LEARNING_UPDATE,
    faults=faults.Q_LEARNING_UPDATE,
)
def q_learning_update(
    q: Sequence[Matrix],
    states: Vector,
    actions: Vector,
    rewards: Vector,
    next_states: Vector,
    terminated: Sequence[bool],
    gamma: Number,
    step_size: Number,
) -> list[Matrix]:
    """One step of tabular Q-learning. Each row of the batch is a table and a transition of its own."""

    def entry(b: int, s: int, a: int) -> Number:
        target = rewards[b] + gamma * (1 - terminated[b]) * max(q[b][next_states[b]])
        rate = step_size if (s, a) == (states[b], actions[b]) else 0
        return (1 - rate) * q[b][s][a] + rate * target

    return [
        [[entry(b, s, a) for a in range(len(row))] for s, row in enumerate(table)]
        for b, table in enumerate(q)
    ]


@operator(
    inputs={"rewards": Array("B"), "next_q_target": Array("B A"), **ENDING},
    outputs={"targets": "B"},
    reference=reference.dqn_target,
    equation="y = r + gamma (1 - terminated) max_a Q_target(s', a)",
    source="Mnih et al. 2015 (DQN), authors' code",
    laws=laws.DQN_TARGET,
    faults=faults.DQN_TARGET,
)
def dqn_target(rewards: Vector, next_q_target: Matrix, terminated: Sequence[bool], gamma: Number) -> Vector:
    """The one-step target of DQN. A time-out is not a termination."""
    rows = zip(rewards, next_q_target, terminated, strict=True)
    return [reward + gamma * (1 - over) * max(values) for reward, values, over in rows]


@operator(
    inputs={"rewards": Array("B"), "next_q": Array("B A"), "next_q_target": Array("B A"), **ENDING},
    outputs={"targets": "B"},
    reference=reference.double_q_target,
    predicate=bootstraps_from_a_greedy_action,
    equation="y = r + gamma (1 - terminated) Q_target(s', argmax_a Q(s', a))",
    source="van Hasselt et al. 2016, as rlax 0.1.9 computes it",
    corners=(tied_choices,),
    laws=laws.DOUBLE_Q_TARGET,
    faults=faults.DOUBLE_Q_TARGET,
)
def double_q_target(
    rewards: Vector, next_q: Matrix, next_q_target: Matrix, terminated: Sequence[bool], gamma: Number
) -> Vector:
    """The online network chooses the next action and the target network values it. Ties go either way."""
    rows = zip(rewards, next_q, next_q_target, terminated, strict=True)
    return [r + gamma * (1 - over) * values[keys.index(max(keys))] for r, keys, values, over in rows]


@operator(
    inputs={"rewards": Array("B"), "next_q_target": Array("B A"), "next_mask": LEGAL, **ENDING},
    outputs={"targets": "B"},
    reference=reference.masked_dqn_target,
    equation="y = r + gamma (1 - terminated) max over legal a of Q_target(s', a)",
    source="Mnih et al. 2015, over the legal actions as in Tianshou 2.1.0",
    constraints=(live_states_have_an_action,),
    corners=(one_action_left,),
    laws=laws.MASKED_DQN_TARGET,
    faults=faults.MASKED_DQN_TARGET,
)
def masked_dqn_target(
    rewards: Vector, next_q_target: Matrix, next_mask: Flags, terminated: Sequence[bool], gamma: Number
) -> Vector:
    """The DQN target over the actions where next_mask is true. A terminal state may have none."""
    return [
        reward if over else reward + gamma * max(x for x, legal in zip(values, mask, strict=True) if legal)
        for reward, values, mask, over in zip(rewards, next_q_target, next_mask, terminated, strict=True)
    ]


@operator(
    inputs={
        "rewards": Array("B"),
        "next_q": Array("B A"),
        "next_q_target": Array("B A"),
        "next_mask": LEGAL,
        **ENDING,
    },
    outputs={"targets": "B"},
    reference=reference.masked_double_q_target,
    predicate=bootstraps_from_a_greedy_action,
    equation="y = r + gamma (1 - terminated) Q_target(s', argmax over legal a of Q(s', a))",
    source="van Hasselt et al. 2016, over the legal actions as in Tianshou 2.1.0",
    constraints=(live_states_have_an_action,),
    corners=(one_action_left, tied_choices),
    laws=laws.MASKED_DOUBLE_Q_TARGET,
    faults=faults.MASKED_DOUBLE_Q_TARGET,
)
def masked_double_q_target(
    rewards: Vector,
    next_q: Matrix,
    next_q_target: Matrix,
    next_mask: Flags,
    terminated: Sequence[bool],
    gamma: Number,
) -> Vector:
    """The double-Q target over the actions where next_mask is true. A terminal state may have none."""
    # Pairs order by legality first, and by the online value second.
    ranks = [list(zip(mask, keys, strict=True)) for mask, keys in zip(next_mask, next_q, strict=True)]
    return list(double_q_target.definition(rewards, ranks, next_q_target, terminated, gamma))


@operator(
    inputs=REGRESSION,
    outputs={"loss": ""},
    reference=reference.td_loss,
    equation="loss = mean (y - Q(s,a))^2",
    source="Mnih et al. 2015, as CleanRL and Tianshou 2.1.0 compute it",
    conventions=(REDUCTION, HALVED, DISTANCE),
    laws=laws.TD_LOSS,
    faults=faults.TD_LOSS,
    provable=True,
)
def td_loss(q: Matrix, actions: Vector, targets: Vector, distance: str = "squared") -> Number:
    """The squared error of the values of the actions taken."""
    return nx.mean(
        error_cost(target - row[action], distance)
        for row, action, target in zip(q, actions, targets, strict=True)
    )


@operator(
    inputs={**REGRESSION, "weights": Array("B", Real(low=0)), "delta": positive(1.3)},
    outputs={"loss": ""},
    reference=reference.huber_td_loss,
    equation="loss = mean w h(y - Q(s,a)),  h(u) = u^2 / 2 if |u| <= delta, else delta (|u| - delta / 2)",
    source="Mnih et al. 2015, with the weights of Schaul et al. 2016, as Tianshou 2.1.0 computes it",
    corners=(errors_near_delta,),
    conventions=(REDUCTION, SMOOTH_L1),
    laws=laws.HUBER_TD_LOSS,
    faults=faults.HUBER_TD_LOSS,
)
def huber_td_loss(
    q: Matrix, actions: Vector, targets: Vector, weights: Vector, delta: Number, smooth_l1: bool = False
) -> Number:
    """The importance-weighted Huber loss. It keeps Huber's factor 1/2, and divides by the batch size."""
    rows = zip(q, actions, targets, weights, strict=True)
    loss = nx.mean(weight * huber(target - row[action], delta) for row, action, target, weight in rows)
    return loss / delta if smooth_l1 else loss
