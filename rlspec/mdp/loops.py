"""The inner loops of the float64 solver. Python runs them for small work, and Numba for large.

Both round alike, so an answer does not depend on which of them ran. The arrays are those of `Problem`,
flattened. Values are held less the constant gain / (1 - gamma), which takes `gain` off every reward.
"""

# These take memoryviews from Python and arrays from Numba, whose decorators have no static types.
# mypy: disable-error-code="no-untyped-def"

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np

# Python takes as long over this many outcomes as Numba takes to load.
_outcomes_left = 3_000_000
# Starting a thread is repaid by this many.
OUTCOMES_PER_THREAD = 500_000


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


def threads_for(outcomes: int) -> int:
    if outcomes < 2 * OUTCOMES_PER_THREAD:
        return 1
    from numba import config

    return int(min(config.NUMBA_NUM_THREADS, outcomes // OUTCOMES_PER_THREAD))


def share(loop: Callable[..., Any], outcomes: int, n_states: int, *arguments: Any) -> Any:
    """`run` a loop over independent states, in threads if long. It returns (least, greatest, *counts)."""
    threads = threads_for(outcomes)
    if threads == 1:
        return run(loop, outcomes, *arguments, 0, n_states)
    compiled = _compiled(loop)
    mine, *others = pairwise(n_states * thread // threads for thread in range(threads + 1))
    with ThreadPoolExecutor(threads - 1) as pool:
        futures = [pool.submit(compiled, *arguments, *states) for states in others]
        lows, highs, *counts = zip(compiled(*arguments, *mine), *(f.result() for f in futures), strict=True)
    return min(lows), max(highs), *map(sum, counts)


@cache
def _compiled(loop: Callable[..., Any]) -> Any:
    from numba import njit

    return njit(cache=True, nogil=True, error_model="numpy")(loop)


def back_up(
    offsets, targets, probabilities, rewards, gamma, gain, values, margin, q, best, policy, start, stop
):
    """Fill `q`, its maxima `best` and the greedy `policy`, for the states from `start` to `stop`.

    Returns the least and greatest of best - values, and how many states gained over `margin` by switching.
    """
    n_actions = len(rewards) // len(values)
    # Told that an index is not negative, Numba spares the wrap-around.
    for pair in range(max(start * n_actions, 0), stop * n_actions):
        total = 0.0
        for k in range(offsets[pair], offsets[pair + 1]):
            total += probabilities[k] * values[targets[k]]
        q[pair] = rewards[pair] - gain + gamma * total
    low, high, switched = inf, -inf, 0
    for state in range(max(start, 0), stop):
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


def sweep(ends, to, weights, paid, order, values, spare, count, goal, start, stop):
    """Sweep `count` times, or until changes span only `goal`. Returns the last sweep's least and greatest.

    It is Gauss-Seidel if `spare` is `values` itself, and otherwise Jacobi, which fills the two in turn.
    """
    low = high = 0.0
    for done in range(count):
        low, high = inf, -inf
        for row in range(max(start, 0), stop):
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
