"""The inner loops of the float64 solver. Python runs them for small work, and Numba for large.

Both round alike, so an answer does not depend on which of them ran. The arrays are those of `Problem`,
flattened. Values are held less the constant gain / (1 - gamma), which takes `gain` off every reward.
"""

# These take memoryviews from Python and arrays from Numba, whose decorators have no static types.
# mypy: disable-error-code="no-untyped-def"

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any

import numpy as np

# Python takes as long over this many outcomes as Numba takes to load.
_outcomes_left = 3_000_000


def expect(outcomes: int) -> None:
    """Load Numba at once if this much work is coming."""
    global _outcomes_left
    if outcomes > _outcomes_left:
        _outcomes_left = 0


def run(loop: Callable[..., Any], outcomes: int, *arguments: Any) -> Any:
    """Call a loop of this module that will visit about so many `outcomes`."""
    global _outcomes_left
    _outcomes_left -= outcomes
    if _outcomes_left <= 0:
        return _compiled(loop)(*arguments)
    return loop(*(x.data if isinstance(x, np.ndarray) else x for x in arguments))


@cache
def _compiled(loop: Callable[..., Any]) -> Any:
    from numba import njit

    return njit(cache=True, nogil=True, error_model="numpy")(loop)


def back_up(offsets, targets, probabilities, rewards, gamma, gain, values, margin, q, best, policy):
    """Fill `q`, its maxima `best` and the greedy `policy`.

    Returns the least and greatest of best - values, and how many states gained over `margin` by switching.
    """
    n_actions = len(rewards) // len(values)
    for pair in range(len(rewards)):
        total = 0.0
        for k in range(offsets[pair], offsets[pair + 1]):
            total += probabilities[k] * values[targets[k]]
        q[pair] = rewards[pair] - gain + gamma * total
    low, high, switched = inf, -inf, 0
    for state in range(len(values)):
        first = state * n_actions
        top, choice = q[first], 0
        for action in range(1, n_actions):
            choice = action if q[first + action] > top else choice
            top = max(top, q[first + action])
        switched += top > q[first + policy[state]] + margin
        best[state], policy[state] = top, choice
        low, high = min(low, top - values[state]), max(high, top - values[state])
    return low, high, switched


def improve(offsets, targets, probabilities, rewards, gamma, gap, gain, values, policy):
    """Gauss-Seidel over all actions, up the states and down again. Staying put is summed in closed form."""
    n_states = len(values)
    n_actions = len(rewards) // n_states
    for step in range(2 * n_states):
        state = min(step, 2 * n_states - 1 - step)
        top, choice = -inf, 0
        for action in range(n_actions):
            pair = state * n_actions + action
            total = leaving = 0.0
            for k in range(offsets[pair], offsets[pair + 1]):
                if targets[k] != state:
                    total += probabilities[k] * values[targets[k]]
                    leaving += probabilities[k]
            value = (rewards[pair] - gain + gamma * total) * (1 / (gap + gamma * leaving))
            choice = action if value > top else choice
            top = max(top, value)
        values[state], policy[state] = top, choice


def follow(
    offsets, targets, probabilities, rewards, gamma, gap, gain, policy, order, in_place,
    held, ends, to, weights, paid,
):  # fmt: skip
    """Copy the rows of `policy`, discounted, to the last four arrays, with the states in `order`.

    `held` are the actions whose rows are there already. Unless `in_place`, those that need not move are kept.
    """
    n_actions, end, was_end = len(rewards) // len(policy), 0, 0
    for row in range(len(order)):
        state = order[row]
        pair = state * n_actions + policy[state]
        factor = 1.0
        if in_place:
            leaving = 0.0
            for k in range(offsets[pair], offsets[pair + 1]):
                leaving += probabilities[k] if targets[k] != state else 0.0
            factor = 1 / (gap + gamma * leaving)
        is_kept, was_end = not in_place and held[row] == policy[state] and end == was_end, ends[row + 1]
        if is_kept:
            end = was_end
        else:
            for k in range(offsets[pair], offsets[pair + 1]):
                to[end] = targets[k]
                weights[end] = 0.0 if in_place and targets[k] == state else gamma * factor * probabilities[k]
                end += 1
        held[row], ends[row + 1], paid[row] = policy[state], end, (rewards[pair] - gain) * factor


def sweep(ends, to, weights, paid, order, values, spare, count, goal):
    """Sweep `values` 2 `count` times, or until changes span only `goal`. Returns the last least and greatest.

    It is Gauss-Seidel if `spare` is `values` itself, and otherwise Jacobi.
    """
    low = high = 0.0
    for done in range(2 * count):
        low, high = inf, -inf
        for row in range(len(order)):
            total = paid[row]
            for k in range(ends[row], ends[row + 1]):
                total += weights[k] * values[to[k]]
            change = total - values[order[row]]
            spare[order[row]] = total
            low, high = min(low, change), max(high, change)
        values, spare = spare, values
        if done % 2 and high - low <= goal:
            break
    return low, high
