from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.offline import (
    Ends,
    bcq_action,
    bcq_target,
    offline_backup_naive,
    offline_backup_penalty,
    offline_backup_seen,
)
from rlspec.spec.faults.common import batch_maximum, mask_ignored, zeroed
from rlspec.spec.faults.one_step import bootstrap_faults
from rlspec.spec.record import Fault, Function, Kind, altered


def _ranked(name: str, description: str, kind: Kind, score: Function) -> Fault:
    """The first action with the best score(q, whether it passes the filter, the row's least q)."""

    def compute(q: Matrix, behaviour_probs: Matrix, threshold: Number) -> list[int]:
        def choice(row: Vector, probs: Vector) -> int:
            bar, least = threshold * max(probs), min(row)
            scores = [score(x, p > bar, least) for x, p in zip(row, probs, strict=True)]
            return scores.index(max(scores))

        return list(map(choice, q, behaviour_probs))

    return Fault(name, description, kind, compute)


def _absolute_threshold(q: Matrix, behaviour_probs: Matrix, threshold: Number) -> list[int]:
    return [
        max((a for a, p in enumerate(probs) if p > threshold), key=row.__getitem__, default=0)
        for row, probs in zip(q, behaviour_probs, strict=True)
    ]


def _best_of_each(rows: Matrix) -> Matrix:
    return [[nx.maximum(*row)] for row in rows]


def _candidates_tiled(table: Matrix) -> Matrix:
    flat = [x for column in zip(*table, strict=True) for x in column]
    return [flat[start : start + len(table[0])] for start in range(0, len(flat), len(table[0]))]


def _penalised(name: str, description: str, penalty: Function) -> Fault:
    """`penalty` takes the count, the flag and gamma, and gives what the weight multiplies."""

    def compute(
        rewards: Vector, next_q: Matrix, counts: Vector, terminated: Ends, gamma: Number, weight: Number
    ) -> Any:
        naive = offline_backup_naive(rewards, next_q, terminated, gamma)
        return nx.each(lambda y, n, over: y - weight * penalty(n, over, gamma), naive, counts, terminated)

    return Fault(name, description, Kind.FORMULA, compute)


BCQ_ACTION = (
    _ranked("unfiltered", "the filter is ignored", Kind.REDUCTION, lambda x, passes, least: x),
    _ranked(
        "q-ignored",
        "it takes the first action that passes, as when infinity times a 0/1 mask gives NaN",
        Kind.DEGENERATE,
        lambda x, passes, least: passes,
    ),
    _ranked(
        "masked-by-zero",
        "filtered actions get Q = 0, which beats a negative Q",
        Kind.REDUCTION,
        lambda x, passes, least: x if passes else 0,
    ),
    _ranked(
        "worst-ties-with-masked",
        "Q is shifted to start at 0 and then masked, so the worst action ties with filtered ones",
        Kind.DEGENERATE,
        lambda x, passes, least: x - least if passes else 0,
    ),
    Fault(
        "absolute-threshold",
        "the probability is not divided by the largest",
        Kind.FORMULA,
        _absolute_threshold,
    ),
    Fault(
        "likeliest-action",
        "it takes the likeliest action, whatever Q is",
        Kind.OPERAND,
        altered(bcq_action, q=lambda behaviour_probs: behaviour_probs),
    ),
)

BCQ_TARGET = (
    *bootstrap_faults(bcq_target),
    Fault(
        "lam-mirrored",
        "lam weighs the larger critic",
        Kind.FORMULA,
        altered(bcq_target, lam=lambda lam: 1 - lam),
    ),
    Fault(
        "hard-minimum",
        "it takes the smaller critic, whatever lam is",
        Kind.FORMULA,
        altered(bcq_target, lam=lambda: 1),
    ),
    Fault(
        "maximum-first",
        "each critic picks its own best candidate before they are mixed",
        Kind.REDUCTION,
        altered(
            bcq_target,
            next_q1=lambda next_q1: _best_of_each(next_q1),
            next_q2=lambda next_q2: _best_of_each(next_q2),
        ),
    ),
    Fault(
        "candidates-of-other-rows",
        "candidates laid out as [N,B] are reshaped as [B,N]",
        Kind.SHAPE,
        altered(
            bcq_target,
            next_q1=lambda next_q1: _candidates_tiled(next_q1),
            next_q2=lambda next_q2: _candidates_tiled(next_q2),
        ),
    ),
)

OFFLINE_BACKUP_NAIVE = (
    *bootstrap_faults(offline_backup_naive),
    Fault(
        "maximum-of-the-batch",
        "the max runs over the whole batch",
        Kind.SHAPE,
        altered(offline_backup_naive, next_q=lambda next_q: batch_maximum(next_q)),
    ),
)

OFFLINE_BACKUP_SEEN = (
    *bootstrap_faults(offline_backup_seen),
    mask_ignored(offline_backup_seen, "next_seen"),
    Fault(
        "masked-by-zero",
        "unseen actions get Q = 0, which beats a negative Q",
        Kind.REDUCTION,
        lambda next_q, next_seen, **inputs: offline_backup_naive(next_q=zeroed(next_q, next_seen), **inputs),
    ),
)

OFFLINE_BACKUP_PENALTY = (
    *bootstrap_faults(offline_backup_penalty),
    _penalised("bonus", "the penalty is added", lambda n, over, gamma: -1 / nx.sqrt(n)),
    _penalised("no-square-root", "it divides by the count itself", lambda n, over, gamma: 1 / n),
    _penalised("count-plus-one", "it divides by sqrt(count + 1)", lambda n, over, gamma: 1 / nx.sqrt(n + 1)),
    _penalised(
        "penalty-in-the-bootstrap",
        "the penalty is discounted and masked with the bootstrap",
        lambda n, over, gamma: 0 if over else gamma / nx.sqrt(n),
    ),
)
