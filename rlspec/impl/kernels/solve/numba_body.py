"""Small MDPs on the CPU, in float64, each solved from start to end while it is in the cache."""

# Numba's decorators have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import numpy as np
from numba import njit

from rlspec.impl.kernels.simd import WIDTH, load, spread, store

# Sums may be regrouped, which the error bound allows for. NaN and infinity keep their meaning.
_summing = njit(fastmath={"reassoc", "contract"}, error_model="numpy", forceinline=True)
_inner = njit(error_model="numpy")
_entry = njit(cache=True, nogil=True, error_model="numpy")


@_entry
def policy_values(transitions, rewards, policy, gamma, values, system, first, last):
    """Fill `values` [B,S] from `first` to `last`. `transitions` is [B,S*A,S], and the others [B,S*A]."""
    n_states = values.shape[1]
    n_actions = rewards.shape[1] // n_states
    for mdp in range(first, last):
        for state in range(n_states):
            paid = 0.0
            system[state] = 0
            for pair in range(state * n_actions, (state + 1) * n_actions):
                weight = np.float64(policy[mdp, pair])
                paid += weight * rewards[mdp, pair]
                for to in range(n_states):
                    system[state, to] -= gamma * weight * transitions[mdp, pair, to]
            system[state, state] += 1
            values[mdp, state] = paid
        _eliminate(system, values[mdp])


@_entry
def search(
    transitions, rewards, gamma, goal, floor, direct, values, policy, residual, mass, system, first, last
):
    """`plain.search`, for the MDPs from `first` to `last`."""
    masses, spare = np.empty(rewards.shape[1]), np.empty(values.shape[1])
    record = np.empty_like(spare)
    for mdp in range(first, last):
        mass[mdp] = _weigh(transitions[mdp], rewards[mdp], masses)
        residual[mdp] = _search(
            transitions[mdp], rewards[mdp], gamma, goal, floor, direct, gamma * mass[mdp] < 1,
            masses, values[mdp], policy[mdp], spare, record, system,
        )  # fmt: skip


@_inner
def _search(
    model, rewards, gamma, goal, floor, direct, contracts, masses, values, policy, spare, record, system
):
    n_states = len(values)
    n_actions = len(rewards) // n_states
    for state in range(n_states):
        values[state], record[state], policy[state] = -np.inf, -np.inf, 0
        for pair in range(state * n_actions, (state + 1) * n_actions):
            values[state] = max(values[state], rewards[pair])
    rounds, idle, solving, last, least = 0, 0, False, np.inf, np.inf
    while True:
        residual, size = _back_up(model, rewards, gamma, values, policy, spare)
        enough = max(goal, floor * size)
        if not (contracts and enough < residual < np.inf) or (solving and not _raises(record, values)):
            return residual
        rounds, idle, least = rounds + 1, 0 if residual < least else idle + 1, min(least, residual)
        if idle > n_states * n_actions + 1 / (1 - gamma):
            return residual
        solving = direct and (solving or residual * (residual / last) ** 2 > enough)
        last = residual
        if solving:
            for state in range(n_states):
                pair = state * n_actions + policy[state]
                for to in range(n_states):
                    system[state, to] = -gamma * model[pair, to]
                system[state, state] += 1
                values[state] = rewards[pair]
            _eliminate(system, values)
        else:
            sweeps = 2 + n_states // 16 if direct else min(4 * rounds, 32)
            _sweep(model, rewards, gamma, masses, policy, sweeps, enough / 4, values, spare)


@_summing
def _weigh(model, rewards, masses):
    """Fill `masses` with the rows' sums. Returns the largest of an action that is available."""
    largest = 0.0
    for pair in range(len(model)):
        total = 0.0
        for to in range(model.shape[1]):
            total += abs(np.float64(model[pair, to]))
        masses[pair] = total
        if rewards[pair] > -np.inf:
            largest = max(largest, total)
    return largest


@_summing
def _expected(model, pair, values):
    total = 0.0
    for to in range(len(values)):
        total += model[pair, to] * values[to]
    return total


@_inner
def _raises(record, values):
    """Whether `values` set a new `record` in any state."""
    raised = False
    for state in range(len(values)):
        raised |= values[state] > record[state]
        record[state] = max(record[state], values[state])
    return raised


@_inner
def _back_up(model, rewards, gamma, values, policy, best):
    """Fill `policy` and `best`. Returns the residual or NaN, and the largest value."""
    n_actions = len(rewards) // len(values)
    residual, size, is_nan = 0.0, 0.0, False
    for state in range(len(values)):
        top, choice = -np.inf, 0
        for action in range(n_actions):
            pair = state * n_actions + action
            q = rewards[pair] + gamma * _expected(model, pair, values)
            is_nan |= np.isnan(q - values[state])
            choice = action if q > top else choice
            top = max(top, q)
        best[state], policy[state] = top, choice
        residual, size = max(residual, abs(top - values[state])), max(size, abs(values[state]))
    return np.nan if is_nan else residual, size


@_inner
def _sweep(model, rewards, gamma, masses, policy, count, enough, values, swept):
    """From the backup `swept`, sweep until changes span only `enough`. It ends as `plain._shifted` does."""
    n_actions = len(rewards) // len(values)
    for _ in range(count):
        for state in range(len(values)):
            values[state] = swept[state]
        low, high = np.inf, -np.inf
        for state in range(len(values)):
            pair = state * n_actions + policy[state]
            swept[state] = rewards[pair] + gamma * _expected(model, pair, values)
            low, high = min(low, swept[state] - values[state]), max(high, swept[state] - values[state])
        if high - low <= enough:
            break
    shift = np.inf if low > 0 or high < 0 else 0.0
    for state in range(len(values) if shift else 0):
        leak = 1 - gamma * masses[state * n_actions + policy[state]]
        shift = min(shift, (swept[state] - values[state]) / leak)
    for state in range(len(values)):
        leak = 1 - gamma * masses[state * n_actions + policy[state]]
        values[state] += shift + (swept[state] - values[state] - leak * shift) / 2


@_summing
def _eliminate(system, values):
    """Solve in place. Rows are padded to whole vectors, and diagonal dominance spares pivoting."""
    size, width = system.shape
    address, like, end = np.int64(system.ctypes.data), spread(0.0), 1 << 62
    for pivot in range(size):
        inverse, paid, first = 1 / system[pivot, pivot], values[pivot], (pivot + 1) // WIDTH * WIDTH
        for row in range(pivot + 1, size):
            factor = system[row, pivot] * inverse
            values[row] -= factor * paid
            for column in range(first, width, WIDTH):
                above, at = load(address, like, pivot * width + column, end), row * width + column
                store(address, load(address, like, at, end) - factor * above, at, end)
    for pivot in range(size - 1, -1, -1):
        value = values[pivot] = values[pivot] / system[pivot, pivot]
        for row in range(pivot):
            values[row] -= system[row, pivot] * value
