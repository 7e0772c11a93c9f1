from itertools import accumulate
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.reference.offline import (
    Ends,
    Indices,
    fitted_q_evaluation,
    importance_sampling_value,
    iql_fixed_point,
    log_counts,
    log_coverage,
)
from rlspec.spec.faults.common import mapped, mirrored, uniform
from rlspec.spec.faults.dynamic_programming.evaluation import most_likely_action
from rlspec.spec.faults.episodes import time_out_ignored
from rlspec.spec.faults.one_step import terminal_bootstraps
from rlspec.spec.record import Fault, Function, Kind, altered
from rlspec.spec.trajectories import either, last_step, never


def _recounted(name: str, description: str, kind: Kind, change: Function) -> Fault:
    return Fault(name, description, kind, lambda **inputs: nx.each(change, log_counts(**inputs)))


def _wrong_stride(states: Indices, actions: Indices, n_states: int, n_actions: int) -> Matrix:
    cells = [a * n_states + s for s, a in zip(states, actions, strict=True)]
    counts: Matrix = log_counts(
        [x // n_actions for x in cells], [x % n_actions for x in cells], n_states, n_actions
    )
    return counts


def _reweighted(name: str, description: str, exponents: Function) -> Fault:
    """`exponents` turns an episode's log ratios into the log weight of each reward."""

    def compute(
        rewards: Matrix, log_ratios: Matrix, terminated: Flags, truncated: Flags, gamma: Number
    ) -> Number:
        def estimate(paid: Vector, logs: Vector, ended: list[bool]) -> Number:
            weights = exponents(logs[: last_step(ended, 0) + 1])
            return nx.total(gamma**t * nx.exp(x) * paid[t] for t, x in enumerate(weights))

        return nx.mean(map(estimate, rewards, log_ratios, either(terminated, truncated)))

    return Fault(name, description, Kind.FORMULA, compute)


def _policy_at_the_current_state(
    states: Indices,
    actions: Indices,
    rewards: Vector,
    next_states: Indices,
    terminated: Ends,
    policy: Matrix,
    gamma: Number,
) -> Any:
    pairs = list(zip(states, actions, strict=True))
    position = {pair: i for i, pair in enumerate(dict.fromkeys(pairs))}
    matrix: list[list[Number]] = [[0] * len(position) for _ in position]
    offset: list[Number] = [0] * len(position)
    counts = log_counts(states, actions, len(policy), len(policy[0]))
    for (s, a), reward, to, over in zip(pairs, rewards, next_states, terminated, strict=True):
        offset[position[s, a]] += reward / counts[s][a]
        for b, p in enumerate(policy[s]):
            if not over and (to, b) in position:
                matrix[position[s, a]][position[to, b]] += gamma * p / counts[s][a]
    q = dict(zip(position, nx.fixed_point(matrix, offset), strict=True))
    return [[q.get((s, a), 0) for a in range(len(row))] for s, row in enumerate(policy)]


def _last_step_wins(policy: Matrix, gamma: Number, **log: Any) -> Matrix:
    kept = {pair: i for i, pair in enumerate(zip(log["states"], log["actions"], strict=True))}.values()
    q: Matrix = fitted_q_evaluation(
        **{name: [x[i] for i in kept] for name, x in log.items()}, policy=policy, gamma=gamma
    )
    return q


LOG_COUNTS = (
    _recounted(
        "repeats-lost",
        "a repeated pair counts once, as in counts[s, a] += 1 on arrays",
        Kind.REDUCTION,
        lambda n: min(n, 1),
    ),
    _recounted("starts-at-one", "every count starts at 1", Kind.FORMULA, lambda n: n + 1),
    Fault("wrong-stride", "a flat table laid out as [A,S] is reshaped as [S,A]", Kind.SHAPE, _wrong_stride),
    Fault(
        "last-step-dropped",
        "the log's last step is not counted",
        Kind.OPERAND,
        altered(log_counts, states=lambda states: states[:-1], actions=lambda actions: actions[:-1]),
    ),
)

LOG_COVERAGE = (
    Fault(
        "states-only",
        "it is the share of states, not of pairs",
        Kind.REDUCTION,
        lambda counts: log_coverage([[max(row)] for row in counts]),
    ),
    Fault(
        "visited-states-only",
        "states that the log never visits are left out of the total",
        Kind.REDUCTION,
        lambda counts: log_coverage([row for row in counts if any(row)] or [[0]]),
    ),
    Fault(
        "singletons-missed",
        "a pair logged once does not count",
        Kind.FORMULA,
        lambda counts: log_coverage(nx.each(lambda n: int(n > 1), counts)),
    ),
)

IQL_FIXED_POINT = (
    mirrored(iql_fixed_point, "tau"),
    Fault(
        "plain-mean",
        "V is the mean of Q, whatever tau is",
        Kind.FORMULA,
        altered(iql_fixed_point, tau=lambda: nx.constant(0.5)),
    ),
    Fault(
        "unlogged-actions-count",
        "the counts are ignored, so actions outside the log are scored",
        Kind.REDUCTION,
        altered(iql_fixed_point, counts=lambda counts: uniform(counts)),
    ),
    Fault(
        "logged-actions-alike",
        "every logged action weighs the same, however often it was taken",
        Kind.REDUCTION,
        mapped(iql_fixed_point, counts=lambda n: min(n, nx.constant(1))),
    ),
)

IMPORTANCE_SAMPLING_VALUE = (
    _reweighted("own-ratio-only", "each reward is weighted by its own step's ratio alone", lambda logs: logs),
    _reweighted(
        "own-ratio-left-out",
        "a reward's weight stops one step short",
        lambda logs: accumulate(logs[:-1], initial=0),
    ),
    _reweighted(
        "whole-episode-weight",
        "every reward gets the whole episode's weight: unbiased, but not per-decision",
        lambda logs: [nx.total(logs)] * len(logs),
    ),
    _reweighted(
        "ratios-inverted", "it weights by behaviour over target", lambda logs: accumulate(-x for x in logs)
    ),
    Fault(
        "padding-counted",
        "the steps after an episode's end are counted",
        Kind.BOUNDARY,
        altered(importance_sampling_value, terminated=never, truncated=never),
    ),
    time_out_ignored(importance_sampling_value, description="the sum runs on through a time-out"),
    Fault(
        "undiscounted",
        "the rewards are not discounted",
        Kind.FORMULA,
        altered(importance_sampling_value, gamma=lambda: 1),
    ),
)

FITTED_Q_EVALUATION = (
    Fault(
        "policy-at-the-current-state",
        "the next action is chosen from the current state",
        Kind.OPERAND,
        _policy_at_the_current_state,
    ),
    terminal_bootstraps(fitted_q_evaluation),
    Fault("last-step-wins", "of a repeated pair, only the last step counts", Kind.REDUCTION, _last_step_wins),
    most_likely_action(fitted_q_evaluation),
)
