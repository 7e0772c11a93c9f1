"""Small dense MDPs on CUDA, in float64. A program solves one from start to end, with its chain in registers.

A matrix [state, next state] is held as [state, run, lane], where the next state is `run * LANES + lane`. A
thread then holds every run of its lanes, so that little of a row's sum crosses threads. Padding is zero.
The number of states arrives divided by ALIGN, which tells the compiler when it may use wide loads.
"""

# Triton's decorators and its `constexpr` are opaque to mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import triton
import triton.language as tl

from rlspec.impl.kernels.solve import plain

FLOOR, INFINITY = tl.constexpr(plain.FLOOR), tl.constexpr(float("inf"))
LANES = tl.constexpr(16)


@triton.jit(do_not_specialize=["n_states", "n_actions"])
def policy_values(
    transitions, rewards, policy, values, gamma: tl.float64, n_states: tl.int32, n_actions: tl.int64,
    SIZE: tl.constexpr, ALIGN: tl.constexpr,
):  # fmt: skip
    n_states, gamma = n_states * ALIGN, tl.full((), gamma, tl.float64)
    places, present = _places(n_states, SIZE)
    chain, paid = tl.zeros((SIZE, SIZE // LANES, LANES), tl.float64), tl.zeros((SIZE,), tl.float64)
    for action in range(n_actions):
        pairs = places * n_actions + action
        weight = tl.load(policy + pairs, present, 0).to(tl.float64)
        chain += weight[:, None, None] * _rows(transitions, pairs, n_states)
        paid += weight * tl.load(rewards + pairs, present, 0).to(tl.float64)
    tl.store(values + places, _eliminate(gamma * chain, paid, n_states), present)


@triton.jit(do_not_specialize=["direct", "n_states", "n_actions"])
def search(
    transitions, rewards, all_values, policy, measures, gamma: tl.float64, goal: tl.float64, direct: tl.int32,
    n_states: tl.int32, n_actions: tl.int64, SIZE: tl.constexpr, ALIGN: tl.constexpr,
):  # fmt: skip
    """`plain.search`, with no entropy."""
    n_states, gamma, goal = n_states * ALIGN, tl.full((), gamma, tl.float64), tl.full((), goal, tl.float64)
    places, present = _places(n_states, SIZE)
    firsts = places * n_actions
    values, mass = _weigh(transitions, rewards, firsts, present, n_states, n_actions)
    # What a linear solve costs in rounds of sweeps.
    worth = 2 + n_states // 8
    record, chosen = tl.full((SIZE,), -INFINITY, tl.float64), tl.zeros((SIZE,), tl.int64)
    residual = tl.full((), INFINITY, tl.float64)
    least, largest, rounds = residual, residual, tl.full((), 0, tl.int64)
    idle, solved, going = rounds, rounds > 0, rounds == 0
    while going:
        last = residual
        best, chosen, residual = _back_up(
            transitions, rewards, firsts, present, values, gamma, n_states, n_actions
        )
        largest = tl.max(tl.abs(values))
        enough = tl.maximum(goal, FLOOR * largest)
        rounds, idle, least = rounds + 1, tl.where(residual < least, 0, idle + 1), tl.minimum(least, residual)
        gains = idle <= n_states + 1 / (1 - gamma)
        if solved:
            # Solved values only rise, so a step that sets no record is rounding.
            gains, record = tl.max((values > record).to(tl.int32)) > 0, tl.maximum(record, values)
        going = (gamma * mass < 1) & (residual > enough) & (residual < INFINITY) & gains
        if going:
            if (direct != 0) & (rounds > worth):
                solved |= (worth + 1) * tl.log(residual / last) > tl.log(enough / residual)
            chain = gamma * _rows(transitions, firsts + chosen, n_states)
            paid = tl.load(rewards + firsts + chosen, present, 0).to(tl.float64)
            if solved:
                values = _eliminate(chain, paid, n_states)
            else:
                values = _sweep(chain, paid, best, present, tl.minimum(4 * rounds, 16).to(tl.int32))
    tl.store(all_values + places, values, present)
    tl.store(policy + places, chosen, present)
    own = measures + 4 * tl.program_id(0).to(tl.int64)
    tl.store(own, residual)
    tl.store(own + 1, largest)
    tl.store(own + 2, mass)
    tl.store(own + 3, n_states.to(tl.float64))


@triton.jit
def _places(n_states, SIZE: tl.constexpr):
    states = tl.arange(0, SIZE)
    return tl.program_id(0).to(tl.int64) * n_states + states, states < n_states


@triton.jit
def _next_states(SIZE: tl.constexpr):
    return tl.arange(0, SIZE // LANES)[None, :, None] * LANES + tl.arange(0, LANES)[None, None, :]


@triton.jit
def _rows(transitions, pairs, n_states):
    """The matrix of one pair for each state."""
    reached = _next_states(pairs.shape[0])
    inside = (tl.arange(0, pairs.shape[0]) < n_states)[:, None, None] & (reached < n_states)
    return tl.load(transitions + (pairs * n_states)[:, None, None] + reached, inside, 0).to(tl.float64)


@triton.jit
def _row_sums(matrix):
    return tl.sum(tl.sum(matrix, 1), 1)


@triton.jit
def _product(matrix, values):
    return _row_sums(matrix * tl.reshape(values, (matrix.shape[1], LANES))[None])


@triton.jit
def _weigh(transitions, rewards, firsts, present, n_states, n_actions):
    """Each state's best reward, and the largest sum of magnitudes in the row of an available action."""
    best, masses = tl.full(firsts.shape, -INFINITY, tl.float64), tl.zeros(firsts.shape, tl.float64)
    for action in range(n_actions):
        paid = tl.load(rewards + firsts + action, present, 0).to(tl.float64)
        weight = _row_sums(tl.abs(_rows(transitions, firsts + action, n_states)))
        best, masses = tl.maximum(best, paid), tl.maximum(masses, tl.where(paid > -INFINITY, weight, 0))
    return best, tl.max(masses)


@triton.jit
def _back_up(transitions, rewards, firsts, present, values, gamma, n_states, n_actions):
    """Each state's best Q and its action, and the residual, which is infinite if there is a NaN."""
    best, chosen = tl.full(firsts.shape, -INFINITY, tl.float64), tl.zeros(firsts.shape, tl.int64)
    is_nan = chosen > 0
    for action in range(n_actions):
        q = tl.load(rewards + firsts + action, present, 0).to(tl.float64)
        q += gamma * _product(_rows(transitions, firsts + action, n_states), values)
        is_nan |= q - values != q - values
        best, chosen = tl.maximum(best, q), tl.where(q > best, action, chosen)
    return best, chosen, tl.max(tl.where(is_nan, INFINITY, tl.abs(best - values)))


@triton.jit
def _sweep(chain, paid, values, present, count):
    """Sweep `count` times under a discounted chain. It ends as `plain._shifted` does."""
    # The last sweep is apart: Triton does not carry a loop's `old = new` if the two began as one value.
    for _ in range(count - 1):
        values = paid + _product(chain, values)
    change, leaks = paid + _product(chain, values) - values, 1 - _row_sums(tl.abs(chain))
    low = tl.min(tl.where(present, change / leaks, INFINITY))
    high = tl.max(tl.where(present, change / leaks, -INFINITY))
    shift = tl.where((low > 0) | (high < 0), low, 0)
    return tl.where(present, values + shift + (change - leaks * shift) / 2, 0)


@triton.jit
def _eliminate(chain, paid, n_states):
    """The x with x = paid + chain x, by Gauss-Jordan elimination. Diagonal dominance spares pivoting."""
    states, reached = tl.arange(0, paid.shape[0]), _next_states(paid.shape[0])
    system = tl.where(reached == states[:, None, None], 1 - chain, -chain)
    inverses = tl.zeros(paid.shape, tl.float64)
    for pivot in range(n_states):
        # Products with 0 and 1 pick out a row or a column exactly.
        is_pivot = (states == pivot).to(tl.float64)
        row = tl.sum(system * is_pivot[:, None, None], 0)
        column = _row_sums(system * (reached == pivot).to(tl.float64))
        inverse = 1 / tl.sum(column * is_pivot)
        factors = tl.where(states == pivot, 0, column * inverse)
        system -= factors[:, None, None] * row[None]
        paid -= factors * tl.sum(paid * is_pivot)
        inverses += inverse * is_pivot
    return paid * inverses
