"""Where a table of Q values settles under an update rule, and what its greedy policy is then worth."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from rlspec import arithmetic as nx
from rlspec.mdp import MDP, action_probabilities, solve
from rlspec.mdp.numbers import ONE, ZERO
from rlspec.mdp.outcomes import CheckedOutcomes
from rlspec.search.inputs import Step
from rlspec.search.rules import Rule, rule_of

Table = Sequence[Sequence[Any]]
_MOST_SWEEPS = 30
# Where the slopes repel, plain sweeps move the point on to another piece.
_PLAIN_SWEEPS = 5
_exact_solve = nx.exact(nx.fixed_point)


class Transition(NamedTuple):
    """`share` is its part of its pair's data. `reset` is the state that the data show next."""

    step: Step
    share: Fraction
    reset: int


def fixed_point(
    mdp: MDP, rule: Rule | str | Callable[..., Any], *, time_limit: int | None = None, behaviour: Any = None
) -> Table | None:
    """The Q [S][A] that equals its own expected target, or None if learning does not settle on one.

    The data are episodes of `behaviour`, uniform by default, cut after `time_limit` steps. Those two decide
    how often a pair is seen as a time-out. A known fault gives Fractions, and a target function floats.
    """
    rule, data = rule_of(rule), transitions(mdp, time_limit, behaviour)
    steps, shares, resets = zip(*data, strict=True)
    states, actions, rewards, next_states, terminated, truncated = zip(*steps, strict=True)
    rewards, gamma = nx.lift((rewards, mdp.gamma)) if rule.exact else (rewards, mdp.gamma)
    fixed = {"rewards": rewards, "actions": actions, "terminated": terminated, "truncated": truncated}

    def targets(q: Table) -> Sequence[Any]:
        left, reached, reset = ([q[s] for s in each] for each in (states, next_states, resets))
        return rule.targets(
            **fixed, q=left, next_q=reached, next_q_target=reached, reset_q=reset, gamma=gamma
        )

    return settle_on(mdp, steps, shares, targets, ZERO if rule.exact else 0.0)


def settle_on(
    mdp: MDP,
    steps: Sequence[Step],
    weights: Sequence[Fraction],
    targets: Callable[[Table], Sequence[Any]],
    start: Fraction | float,
) -> Table | None:
    """The table at which each pair of `steps` equals its mean target, and every other is still `start`.

    From a Fraction, `targets` is scalar code over rlspec.arithmetic.
    """
    exact, mass = not isinstance(start, float), defaultdict[tuple[int, int], Fraction](Fraction)
    for step, weight in zip(steps, weights, strict=True):
        mass[step.state, step.action] += weight
    number = nx.constant if exact else float
    shares = [number(w / mass[step.state, step.action]) for step, w in zip(steps, weights, strict=True)]
    blank = [
        [number(0 if (s, a) in mass else start) for a in range(mdp.n_actions)] for s in range(mdp.n_states)
    ]

    def sweep(q: Table) -> Table:
        swept = list(map(list, blank))
        for step, share, target in zip(steps, shares, targets(q), strict=True):
            swept[step.state][step.action] += share * target
        return swept

    return settle(nx.exact(sweep) if exact else sweep, filled(mdp, start))


def filled(mdp: MDP, value: Any) -> Table:
    return [[value] * mdp.n_actions] * mdp.n_states


def visits(mdp: MDP, behaviour: Any, steps: int) -> list[list[Fraction]]:
    """The chance of acting in each state at each of an episode's first steps."""
    policy = action_probabilities(mdp, filled(mdp, ONE / mdp.n_actions) if behaviour is None else behaviour)
    history = [list(mdp.start)]
    for _ in range(steps - 1):
        after = [ZERO] * mdp.n_states
        for chance, rows, choice in zip(history[-1], mdp.outcomes, policy, strict=True):
            for row, p in zip(rows, choice, strict=True) if chance else ():
                for outcome in row:
                    if not outcome.terminated:
                        after[outcome.next_state] += chance * p * outcome.probability
        history.append(after)
    return history


def transitions(mdp: MDP, time_limit: int | None = None, behaviour: Any = None) -> list[Transition]:
    """Every transition. Gymnasium's TimeLimit flags the last step even if it terminates, and so does this."""
    if time_limit is not None and time_limit < 1:
        raise ValueError(f"time_limit must be a positive number of steps or None, not {time_limit!r}")
    history = visits(mdp, behaviour, time_limit) if time_limit else [[ZERO] * mdp.n_states]
    late = [chances[-1] and chances[-1] / sum(chances) for chances in zip(*history, strict=True)]
    data = []
    for s, rows in enumerate(mdp.outcomes):
        for a, row in enumerate(rows):
            for p, to, reward, over in row:
                data.append(Transition(Step(s, a, reward, to, over, False), p * (1 - late[s]), to))
                for first, chance in enumerate(mdp.start) if late[s] else ():
                    data.append(Transition(Step(s, a, reward, to, over, True), p * late[s] * chance, first))
    return [row for row in data if row.share]


def settle(sweep: Callable[[Table], Table], start: Table) -> Table | None:
    """An attracting fixed point of `sweep`, by Newton's method from `start`, or None if none is reached.

    On Fractions, `sweep` must be piecewise affine, and the result is checked by exact substitution.
    """
    exact, shape = not isinstance(start[0][0], float), np.shape(start)
    point = np.array(start, dtype=object if exact else float).ravel()

    def image(x: np.ndarray) -> np.ndarray:
        return np.array(sweep(x.reshape(shape).tolist()), dtype=point.dtype).ravel()

    def slopes_near(point: np.ndarray, step: Any) -> np.ndarray:
        """Taken a little to one side, where no two entries tie."""
        aside = point + [4 * i * step for i in range(len(point))]
        base, columns = image(aside), []
        for i in range(len(point)):
            nudged = aside.copy()
            nudged[i] += step
            columns.append((image(nudged) - base) / step)
        return np.array(columns).T

    plain = 0
    for _ in range(_MOST_SWEEPS):
        residual, scale = image(point) - point, 1 + abs(point).max()
        if not (exact or np.isfinite(residual).all()) or scale > 1e12:
            return None
        settled = abs(residual).max() <= (0 if exact else 1e-12 * scale)
        if settled or not plain:
            slopes = slopes_near(point, Fraction(1, 2**60) if exact else 2.0**-26 * scale)
            attracts = abs(np.linalg.eigvals(slopes.astype(float))).max() < 1 - (1e-12 if exact else 1e-6)
            if settled:
                return tuple(map(tuple, point.reshape(shape).tolist())) if attracts else None
            plain = 0 if attracts else _PLAIN_SWEEPS
        if plain:
            point, plain = point + residual, plain - 1
        elif exact:
            point = point + np.array(_exact_solve(slopes, residual), dtype=object)
        else:
            point = point + np.linalg.solve(np.eye(len(point)) - slopes, residual)
    return None


def greedy_actions(q: Table, slack: Any = 0, allowed: Table | None = None) -> list[list[int]]:
    """In each state, every allowed action within `slack` of the best allowed one."""
    offered = [[a for a in range(len(row)) if allowed is None or allowed[s][a]] for s, row in enumerate(q)]
    best = [max(row[a] for a in actions) for row, actions in zip(q, offered, strict=True)]
    return [[a for a in actions if q[s][a] >= best[s] - slack] for s, actions in enumerate(offered)]


def best_policy_among(mdp: MDP, choices: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], Fraction]:
    """The best policy that keeps to `choices`, and its value from the start. So ties cost a rule nothing."""
    padded = [[actions[min(a, len(actions) - 1)] for a in range(mdp.n_actions)] for actions in choices]
    rows = CheckedOutcomes(tuple(mdp.outcomes[s][a] for a in actions) for s, actions in enumerate(padded))
    solution = solve(mdp.replace(outcomes=rows))
    return tuple(padded[s][a] for s, a in enumerate(solution.policy)), start_value(mdp, solution.values)


def start_value(mdp: MDP, values: Sequence[Fraction]) -> Fraction:
    return sum((p * value for p, value in zip(mdp.start, values, strict=True)), ZERO)
