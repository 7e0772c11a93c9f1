"""Targets and losses of Q-learning and DQN."""

import math
from collections.abc import Sequence
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.reference import q_learning as reference
from rlspec.spec.faults.common import batch_maximum, broadcast, detached, greedy, mapped, mask_ignored, zeroed
from rlspec.spec.faults.one_step import flag_inverted, one_step_faults, terminal_unpaid, undiscounted
from rlspec.spec.record import Fault, Function, Kind, altered


def _on_policy(
    q: Sequence[Matrix], actions: Vector, next_states: Vector, rewards: Vector, **rest: Any
) -> Any:
    gaps = [table[s][a] - max(table[s]) for table, s, a in zip(q, next_states, actions, strict=True)]
    paid = nx.each(
        lambda r, gap, over: r if over else r + rest["gamma"] * gap, rewards, gaps, rest["terminated"]
    )
    return reference.q_learning_update(q=q, actions=actions, next_states=next_states, rewards=paid, **rest)


def _plus_old_value(q: Sequence[Matrix], states: Vector, actions: Vector, rewards: Vector) -> Vector:
    return [r + table[s][a] for table, s, a, r in zip(q, states, actions, rewards, strict=True)]


def _ties_summed(next_q: Matrix, next_q_target: Matrix) -> Matrix:
    return [
        [nx.total(x for key, x in zip(keys, values, strict=True) if key == max(keys))] * len(keys)
        for keys, values in zip(next_q, next_q_target, strict=True)
    ]


def _all_legal(next_mask: Flags) -> Any:
    return nx.each(lambda _: True, next_mask)


def _rows_by_action(q: Matrix, actions: Vector) -> Matrix:
    return [[q[action % len(q)][action]] * len(q[0]) for action in actions]


def _target_chooses(target: Function) -> Fault:
    compute = altered(target, next_q=lambda next_q_target: next_q_target)
    return Fault("target-chooses", "the target network chooses too", Kind.OPERAND, compute)


def _nan_when_stuck(rewards: Vector, next_mask: Flags) -> Vector:
    return [
        reward if any(mask) else reward * math.nan for reward, mask in zip(rewards, next_mask, strict=True)
    ]


def _shifted_then_zeroed(next_q: Matrix, next_mask: Flags) -> Any:
    return zeroed([[x - min(row) for x in row] for row in next_q], next_mask)


def _over_all_actions(q: Matrix, actions: Vector, targets: Vector) -> Number:
    return reference.td_loss(q, actions, targets) / len(q[0])


def _weighted_errors(q: Matrix, actions: Vector, targets: Vector, weights: Vector, delta: Number) -> Number:
    rows = zip(q, actions, targets, weights, strict=True)
    return nx.mean(
        reference.huber(weight * (row[action] - target), delta) for row, action, target, weight in rows
    )


def _clipped_errors(q: Matrix, actions: Vector, targets: Vector, weights: Vector, delta: Number) -> Number:
    rows = zip(q, actions, targets, weights, strict=True)
    return nx.mean(
        w * nx.clip(row[action] - target, -delta, delta) ** 2 / 2 for row, action, target, w in rows
    )


_update, _dqn, _double = reference.q_learning_update, reference.dqn_target, reference.double_q_target
_masked, _masked_double = reference.masked_dqn_target, reference.masked_double_q_target
_huber = reference.huber_td_loss

Q_LEARNING_UPDATE = (
    *one_step_faults(_update),
    Fault(
        "same-state",
        "it bootstraps from s, not s'",
        Kind.OPERAND,
        altered(_update, next_states=lambda states: states),
    ),
    Fault(
        "adds-the-target",
        "the old value is not subtracted",
        Kind.FORMULA,
        altered(_update, rewards=_plus_old_value),
    ),
    Fault("same-action", "it bootstraps from the action taken, not the best", Kind.OPERAND, _on_policy),
)

DQN_TARGET = (
    *one_step_faults(_dqn),
    Fault(
        "batch-max",
        "the maximum runs over the whole batch",
        Kind.SHAPE,
        altered(_dqn, next_q_target=lambda next_q_target: batch_maximum(next_q_target)),
    ),
    flag_inverted(_dqn),
    Fault(
        "max-starts-at-zero",
        "the maximum starts from 0, so it is never negative",
        Kind.DEGENERATE,
        mapped(_dqn, next_q_target=nx.hinge),
    ),
)

DOUBLE_Q_TARGET = (
    *one_step_faults(_double),
    _target_chooses(_double),
    Fault(
        "online-values",
        "the online network values too",
        Kind.OPERAND,
        altered(_double, next_q_target=lambda next_q: next_q),
    ),
    Fault(
        "networks-swapped",
        "the target network chooses, and the online one values",
        Kind.OPERAND,
        altered(_double, next_q=lambda next_q_target: next_q_target, next_q_target=lambda next_q: next_q),
    ),
    Fault(
        "choice-one-step-early",
        "the action is chosen from the row before",
        Kind.OPERAND,
        altered(_double, next_q=lambda next_q: [next_q[0], *next_q[:-1]]),
    ),
    Fault(
        "ties-summed",
        "tied actions' values are added",
        Kind.DEGENERATE,
        altered(_double, next_q_target=_ties_summed),
    ),
)

MASKED_DQN_TARGET = (
    mask_ignored(_masked, "next_mask"),
    Fault(
        "illegal-as-zero",
        "the mask multiplies, so an illegal action is worth 0",
        Kind.REDUCTION,
        altered(
            _masked,
            next_q_target=lambda next_q_target, next_mask: zeroed(next_q_target, next_mask),
            next_mask=_all_legal,
        ),
    ),
    Fault(
        "nan-at-a-dead-end",
        "a terminal state with no legal action gives 0 times -inf",
        Kind.DEGENERATE,
        altered(_masked, rewards=_nan_when_stuck),
    ),
    terminal_unpaid(_masked),
    undiscounted(_masked),
)

MASKED_DOUBLE_Q_TARGET = (
    mask_ignored(_masked_double, "next_mask"),
    Fault(
        "illegal-as-zero",
        "the mask multiplies, so an illegal action is worth 0",
        Kind.REDUCTION,
        altered(
            _masked_double, next_q=lambda next_q, next_mask: zeroed(next_q, next_mask), next_mask=_all_legal
        ),
    ),
    Fault(
        "worst-ties-with-illegal",
        "values are shifted to start at 0 and then masked, so the worst action ties with illegal ones",
        Kind.DEGENERATE,
        altered(_masked_double, next_q=_shifted_then_zeroed, next_mask=_all_legal),
    ),
    _target_chooses(_masked_double),
    terminal_unpaid(_masked_double),
    undiscounted(_masked_double),
)

TD_LOSS = (
    broadcast(reference.td_loss, "targets"),
    Fault(
        "rows-by-action",
        "the actions pick the row as well",
        Kind.SHAPE,
        altered(reference.td_loss, q=_rows_by_action),
    ),
    Fault(
        "greedy-value",
        "it trains the best action, not the one taken",
        Kind.OPERAND,
        altered(reference.td_loss, actions=lambda q: greedy(q)),
    ),
    detached(reference.td_loss, "q"),
    Fault("mean-over-actions", "the mean counts the actions not taken", Kind.REDUCTION, _over_all_actions),
)

HUBER_TD_LOSS = (
    broadcast(_huber, "targets"),
    Fault(
        "weights-ignored",
        "the weights are ignored",
        Kind.REDUCTION,
        altered(_huber, weights=lambda q: [1] * len(q)),
    ),
    Fault(
        "weights-averaged",
        "the weights multiply a loss that is already a mean",
        Kind.REDUCTION,
        altered(_huber, weights=lambda weights: [nx.mean(weights)] * len(weights)),
    ),
    Fault("delta-ignored", "the threshold is always 1", Kind.FORMULA, altered(_huber, delta=lambda: 1)),
    Fault("weights-inside", "the weights scale the errors, not the losses", Kind.FORMULA, _weighted_errors),
    Fault(
        "error-clipped",
        "the error is clipped, so a large one has no gradient",
        Kind.GRADIENT,
        _clipped_errors,
    ),
)
