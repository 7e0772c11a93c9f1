"""Dense MDPs on the CPU, in float64, each solved from start to end while it is in the cache."""

# Numba's decorators have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import numpy as np
from numba import njit

from rlspec.impl.kernels.simd import WIDTH
from rlspec.impl.kernels.simd_across import vectors
from rlspec.impl.kernels.solve.numba_algebra import (
    back_up,
    eliminate,
    inner,
    is_listed,
    list_entries,
    set_row,
    weigh,
)
from rlspec.impl.kernels.solve.plain import FLOOR, MAX_KERNEL_SOLVE

# From this many states, a matrix with one entry in so many is worth listing.
MIN_LISTED_STATES, MIN_SPARSITY = 96, 12

_entry = njit(cache=True, nogil=True, error_model="numpy")


@_entry
def policy_values(transitions, rewards, policy, gamma, values, first, last):
    """Fill `values` [B,S] from `first` to `last`. `transitions` is [B,S*A,S], and the others [B,S*A]."""
    _evaluate(transitions, rewards, policy, gamma, values, _room_for_system(values.shape[1]), first, last)


@_entry
def search(transitions, rewards, gamma, goal, direct, alpha, values, policy, measures, first, last):
    """`plain.search`, except that an MDP too large for `eliminate` is left as it is when it needs a solve."""
    n_pairs, size = transitions.shape[1:]
    room = n_pairs * size // MIN_SPARSITY if size >= MIN_LISTED_STATES else 0
    entries = np.empty(n_pairs + 1, np.int64), np.empty(room, np.uint32), np.empty(room)
    by_pair = np.arange(n_pairs).view(np.uint64), np.empty(n_pairs), np.empty(n_pairs)
    by_state = np.empty(size, np.uint64), np.empty(size), np.empty(size)
    system = _room_for_system(size if size <= MAX_KERNEL_SOLVE else 0)
    for mdp in range(first, last):
        model = transitions[mdp], *entries
        measures[mdp, 0], measures[mdp, 1], measures[mdp, 2], measures[mdp, 3] = _search(
            model, rewards[mdp], gamma, goal, direct, alpha, values[mdp], by_pair, by_state, system
        )
        for state in range(size):
            policy[mdp, state] = np.int64(by_state[0][state]) - state * (n_pairs // size)


@njit
def _room_for_system(size):
    blocks = -(-size // WIDTH)
    return vectors(size * blocks, np.float64)[: size * blocks].reshape(size, blocks * WIDTH)


@inner
def _evaluate(transitions, rewards, policy, gamma, values, system, first, last):
    for mdp in range(first, last):
        _set_system(system, transitions[mdp], rewards[mdp], policy[mdp], gamma, 0.0, values[mdp])
        eliminate(system, values[mdp])


@inner
def _set_system(system, matrix, rewards, policy, gamma, alpha, paid):
    """The equations of a policy's values. If alpha > 0, it is paid alpha times its entropy too."""
    n_actions = len(rewards) // len(system)
    for state in range(len(system)):
        first, total = state * n_actions, 0.0
        set_row(system, state, matrix, first, policy[first : first + n_actions], -gamma)
        for pair in range(first, first + n_actions):
            if not alpha:
                total += np.float64(policy[pair]) * rewards[pair]
            elif policy[pair]:
                total += policy[pair] * (rewards[pair] - alpha * np.log(policy[pair]))
        paid[state] = total


@inner
def _search(model, rewards, gamma, goal, direct, alpha, values, by_pair, by_state, system):
    """Returns the measures that `plain.Found` lists."""
    (pairs, masses, q), (chosen, best, record), size = by_pair, by_state, len(values)
    list_entries(model)
    terms, mass = weigh(model, masses), 0.0
    for pair in pairs:
        mass, q[pair] = max(mass, masses[pair] if rewards[pair] > -np.inf else 0), rewards[pair]
    for state in range(size):
        values[state], record[state] = 0, -np.inf
    _choose(q, values, chosen, values)
    # What a linear solve costs in rounds of sweeps, from the cycles that each takes.
    sweeps, row_cycles = min(2 + size // 16, 8), 4 + (2 * terms if is_listed(model) else size // 8)
    worth = 1 + size**3 // (16 * row_cycles * (len(pairs) + sweeps * size))
    rounds, idle, solved, last, least = 0, 0, False, np.inf, np.inf
    while True:
        back_up(model, rewards, gamma, values, pairs, q)
        residual, largest = _choose(q, values, chosen, best)
        if alpha and residual < np.inf:
            residual = _soften(q, values, best, alpha)
        enough = max(goal, FLOOR * (largest + alpha))
        rounds, idle, least = rounds + 1, 0 if residual < least else idle + 1, min(least, residual)
        is_slow = alpha > 0 or (
            direct and rounds > worth and residual * (residual / last) ** (worth + 1) > enough
        )
        if (
            not (gamma * mass < 1 and enough < residual < np.inf)
            or (not _raises(record, values) if solved else idle > size + 1 / (1 - gamma))
            or (is_slow and size > MAX_KERNEL_SOLVE)
        ):
            return residual, largest, mass, float(terms)
        last, solved = residual, solved or is_slow
        if alpha:
            _set_system(system, model[0], rewards, q, gamma, alpha, values)
            eliminate(system, values)
        elif solved:
            for state in range(size):
                set_row(system, state, model[0], np.int64(chosen[state]), (1.0,), -gamma)
                values[state] = rewards[chosen[state]]
            eliminate(system, values)
        else:
            count = sweeps if direct else min(4 * rounds, 16)
            _sweep(model, rewards, gamma, masses, chosen, count, enough / 4, values, best)


@inner
def _choose(q, values, chosen, best):
    """Fill in each state's best pair and Q. Returns the residual or NaN, and the largest value."""
    n_actions = np.uint64(len(q) // len(values))
    residual, largest, is_nan = 0.0, 0.0, False
    for state in range(np.uint64(len(values))):
        value, top, choice = values[state], -np.inf, state * n_actions
        for pair in range(state * n_actions, state * n_actions + n_actions):
            is_nan |= np.isnan(q[pair] - value)
            choice = pair if q[pair] > top else choice
            top = max(top, q[pair])
        best[state], chosen[state] = top, choice
        residual, largest = max(residual, abs(top - value)), max(largest, abs(value))
    return np.nan if is_nan else residual, largest


@inner
def _soften(q, values, best, alpha):
    """Turn `q`, whose maxima are `best`, into its softmax policy. Returns the soft backup's residual."""
    n_actions, residual = len(q) // len(values), 0.0
    for state in range(len(values)):
        pairs, total = range(state * n_actions, (state + 1) * n_actions), 0.0
        for pair in pairs:
            q[pair] = np.exp((q[pair] - best[state]) / alpha)
            total += q[pair]
        for pair in pairs:
            q[pair] /= total
        residual = max(residual, abs(best[state] + alpha * np.log(total) - values[state]))
    return residual


@inner
def _raises(record, values):
    """Whether `values` set a new `record` in any state."""
    raised = False
    for state in range(len(values)):
        raised |= values[state] > record[state]
        record[state] = max(record[state], values[state])
    return raised


@inner
def _sweep(model, rewards, gamma, masses, chosen, count, enough, values, swept):
    """From the backup `swept`, sweep until changes span only `enough`. It ends as `plain._shifted` does."""
    low = high = 0.0
    for _ in range(count):
        for state in range(len(values)):
            values[state] = swept[state]
        back_up(model, rewards, gamma, values, chosen, swept)
        low, high = np.inf, -np.inf
        for state in range(len(values)):
            low, high = min(low, swept[state] - values[state]), max(high, swept[state] - values[state])
        if high - low <= enough:
            break
    shift = np.inf if low > 0 or high < 0 else 0.0
    for state in range(len(values) if shift else 0):
        shift = min(shift, (swept[state] - values[state]) / (1 - gamma * masses[chosen[state]]))
    for state in range(len(values)):
        leak = 1 - gamma * masses[chosen[state]]
        values[state] += shift + (swept[state] - values[state] - leak * shift) / 2
