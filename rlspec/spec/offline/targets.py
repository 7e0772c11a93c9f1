"""Backups that stay near the log: BCQ's, and three for a table."""

from typing import Any

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.reference import offline as reference
from rlspec.reference.offline import Ends
from rlspec.spec.batches import ENDING
from rlspec.spec.choices import surely_less
from rlspec.spec.domains import Mask, Simplex
from rlspec.spec.faults.offline import targets as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Interval, not_negative
from rlspec.spec.laws.offline import targets as laws
from rlspec.spec.offline.domains import Counts
from rlspec.spec.record import Array, Axis
from rlspec.spec.registry import operator

__all__ = [
    "bcq_action",
    "bcq_target",
    "offline_backup_naive",
    "offline_backup_penalty",
    "offline_backup_seen",
]

_STEP = {"rewards": Array("B"), "next_q": Array("B A")}
_LESSON = "FixTheRobot, Robot Learning lesson M8-T4"


def _bcq_objection(result: Vector, q: Matrix, behaviour_probs: Matrix, threshold: Number) -> str | None:
    """Each action passes the filter, and none that passes has a higher q. Any tied one will do."""
    for b, (action, row, probs) in enumerate(zip(result, q, behaviour_probs, strict=True)):
        if action not in range(len(row)):
            return f"in row {b}, {action:g} is not an action"
        chosen, bar = int(action), threshold * max(probs)
        if surely_less(probs[chosen], bar):
            return f"in row {b}, action {chosen} is too unlikely to pass the filter"
        for a, (x, p) in enumerate(zip(row, probs, strict=True)):
            if surely_less(bar, p) and surely_less(row[chosen], x):
                return f"in row {b}, action {a} passes the filter and beats action {chosen}"
    return None


def unlikely_actions_look_best(q: NumpyArray, behaviour_probs: NumpyArray) -> dict[str, Any]:
    """The less likely an action, the higher its Q, so the filter alone decides."""
    ranks = np.argsort(np.argsort(-behaviour_probs, axis=-1), axis=-1)
    return {"q": np.take_along_axis(np.sort(q, axis=-1), ranks, axis=-1)}


def near_the_threshold(q: NumpyArray, threshold: float, rng: Generator) -> dict[str, Any]:
    """Beside the likeliest action, each just passes or just fails, and the less likely look better."""
    ratios = threshold * (1 + rng.uniform(-1, 1, q.shape) * 2.0**-10)
    ratios[np.arange(len(q)), rng.integers(q.shape[-1], size=len(q))] = 1
    return {"behaviour_probs": ratios, **unlikely_actions_look_best(q, ratios)}


@operator(
    inputs={
        "q": Array("B A"),
        "behaviour_probs": Array("B A", Simplex()),
        "threshold": Interval(0, 1, typical=0.3, closed=(True, False), simplest=0.5),
    },
    outputs={"actions": "B"},
    reference=reference.bcq_action,
    equation="argmax of q[a] over the a with behaviour_probs[a] / max behaviour_probs > threshold",
    source="Fujimoto et al. 2019 (discrete BCQ), authors' code",
    predicate=_bcq_objection,
    corners=(unlikely_actions_look_best, near_the_threshold),
    laws=laws.BCQ_ACTION,
    faults=faults.BCQ_ACTION,
)
def bcq_action(q: Matrix, behaviour_probs: Matrix, threshold: Number) -> list[int]:
    """The best action that the log makes likely enough. Ties, in Q or with the threshold, go either way."""
    allowed = ([a for a, p in enumerate(probs) if p / max(probs) > threshold] for probs in behaviour_probs)
    return [max(actions, key=row.__getitem__) for actions, row in zip(allowed, q, strict=True)]


@operator(
    inputs={
        "rewards": Array("B"),
        "next_q1": Array("B N"),
        "next_q2": Array("B N"),
        **ENDING,
        "lam": Interval(0, 1, typical=0.75),
    },
    outputs={"targets": "B"},
    reference=reference.bcq_target,
    equation="y = r + gamma (1 - terminated) max_n (lam min(q1[n], q2[n]) + (1 - lam) max(q1[n], q2[n]))",
    source="Fujimoto et al. 2019 (BCQ), authors' code",
    axes={"N": Axis("candidate", (10, 100), 1030)},
    laws=laws.BCQ_TARGET,
    faults=faults.BCQ_TARGET,
)
def bcq_target(
    rewards: Vector, next_q1: Matrix, next_q2: Matrix, terminated: Ends, gamma: Number, lam: Number
) -> Vector:
    """Continuous BCQ's target: the best of N candidate actions, as two target critics score them."""
    scores = nx.each(lambda x, y: lam * min(x, y) + (1 - lam) * max(x, y), next_q1, next_q2)
    return [
        r + gamma * (1 - over) * max(row) for r, row, over in zip(rewards, scores, terminated, strict=True)
    ]


@operator(
    inputs={**_STEP, **ENDING},
    outputs={"targets": "B"},
    reference=reference.offline_backup_naive,
    equation="y = r + gamma (1 - terminated) max_a next_q[a]",
    source=_LESSON,
    laws=laws.OFFLINE_BACKUP_NAIVE,
    faults=faults.OFFLINE_BACKUP_NAIVE,
)
def offline_backup_naive(rewards: Vector, next_q: Matrix, terminated: Ends, gamma: Number) -> Vector:
    """Q-learning's target on a log. Its max also reads entries that the log never corrects."""
    return [
        r + gamma * (1 - over) * max(row) for r, row, over in zip(rewards, next_q, terminated, strict=True)
    ]


def something_is_seen(next_seen: NumpyArray, terminated: NumpyArray) -> dict[str, Any]:
    """Unless the step terminates, some action is logged at its next state."""
    lacking = ~next_seen.any(axis=-1) & ~terminated
    return {"next_seen": next_seen | (lacking[:, None] & (np.arange(next_seen.shape[-1]) == 0))}


def nothing_seen_at_the_end(next_seen: NumpyArray, terminated: NumpyArray) -> dict[str, Any]:
    """No action is logged at a terminal state, as in any real log."""
    ends = terminated | (np.arange(len(terminated)) == 0)
    return {"terminated": ends, "next_seen": next_seen & ~ends[:, None]}


@operator(
    inputs={**_STEP, "next_seen": Array("B A", Mask(nonempty=False)), **ENDING},
    outputs={"targets": "B"},
    reference=reference.offline_backup_seen,
    equation="y = r + gamma (1 - terminated) max of next_q[a] over the a with next_seen[a]",
    source=_LESSON,
    constraints=(something_is_seen,),
    corners=(nothing_seen_at_the_end,),
    laws=laws.OFFLINE_BACKUP_SEEN,
    faults=faults.OFFLINE_BACKUP_SEEN,
)
def offline_backup_seen(
    rewards: Vector, next_q: Matrix, next_seen: Flags, terminated: Ends, gamma: Number
) -> Vector:
    """The target whose max covers only the actions logged at the next state."""
    return [
        r + gamma * (1 - over) * max((x for x, logged in zip(row, seen, strict=True) if logged), default=0)
        for r, row, seen, over in zip(rewards, next_q, next_seen, terminated, strict=True)
    ]


@operator(
    inputs={**_STEP, "counts": Array("B", Counts(low=1)), **ENDING, "weight": not_negative(1.5)},
    outputs={"targets": "B"},
    reference=reference.offline_backup_penalty,
    equation="y = r + gamma (1 - terminated) max_a next_q[a] - weight / sqrt(counts)",
    source=_LESSON,
    laws=laws.OFFLINE_BACKUP_PENALTY,
    faults=faults.OFFLINE_BACKUP_PENALTY,
)
def offline_backup_penalty(
    rewards: Vector, next_q: Matrix, counts: Vector, terminated: Ends, gamma: Number, weight: Number
) -> Vector:
    """The naive target, lowered where the log is thin. `counts` are those of each step's own pair."""
    return [
        r + gamma * (1 - over) * max(row) - weight / nx.sqrt(n)
        for r, row, n, over in zip(rewards, next_q, counts, terminated, strict=True)
    ]
