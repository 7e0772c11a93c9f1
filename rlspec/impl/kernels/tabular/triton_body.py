"""Triton bodies of the tabular learners. A program takes all the steps of one run.

Its tables are tiles [HEIGHT, WIDTH] in registers, read by masked sums and changed by selects, and stored once
at the end. So a step reads nothing from memory that another thread wrote, but for STORM's log.
"""

# Triton's decorators and its `constexpr` are opaque to mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import triton
import triton.language as tl

from rlspec.impl.kernels.tabular import draws

STRIDE, DRAWS, DROPPED, UNIT = map(
    tl.constexpr, (draws.STRIDE, draws.DRAWS, 64 - draws.BITS, 2.0**-draws.BITS)
)
SHIFT_1, FACTOR_1, SHIFT_2, FACTOR_2 = map(tl.constexpr, (*draws.ROUNDS[0], *draws.ROUNDS[1]))
ACTION, NEXT_STATE, RESTART, START, EXTRA = map(
    tl.constexpr, (draws.ACTION, draws.NEXT_STATE, draws.RESTART, draws.START, draws.EXTRA)
)
SIZES = ["first", "count", "seeds", "n_states", "n_actions"]


@triton.jit
def _uniform(key, step, DRAW: tl.constexpr):
    z = key + (step * DRAWS + DRAW).to(tl.uint64) * tl.full((), STRIDE, tl.uint64)
    z = (z ^ (z >> SHIFT_1)) * tl.full((), FACTOR_1, tl.uint64)
    z = (z ^ (z >> SHIFT_2)) * tl.full((), FACTOR_2, tl.uint64)
    return (z >> DROPPED).to(tl.int32).to(tl.float32) * UNIT


@triton.jit
def _pick(edges, n_states, u, HEIGHT: tl.constexpr):
    places = tl.arange(0, HEIGHT)
    return tl.sum((tl.load(edges + places, places < n_states, other=2.0) <= u).to(tl.int32))


@triton.jit
def _onward(start, n_states, reached, key, k, gamma, HEIGHT: tl.constexpr):
    state = reached
    if _uniform(key, k, RESTART).to(tl.float64) >= gamma:
        state = _pick(start, n_states, _uniform(key, k, START), HEIGHT)
    return state


@triton.jit
def _row(table, chosen):
    """The one row where `chosen` [HEIGHT, 1] is true. A select, so that no other row's NaN gets in."""
    return tl.sum(tl.where(chosen, table, 0.0), 0)


@triton.jit
def _places_afresh(run, state, n_states, n_actions, rows, actions):
    """The tile's offsets, plus a zero that is unknown until the last step.

    The compiler would otherwise keep every address of every table in registers all through the run.
    """
    return (run * n_states + tl.minimum(state, 0) + rows) * n_actions + actions[None, :]


@triton.jit(do_not_specialize=SIZES)
def q_learning(
    edges,
    rewards,
    start,
    keys,
    states,
    q_tables,
    visits,
    first: tl.int64,
    count: tl.int32,
    gamma: tl.float64,
    epsilon: tl.float64,
    step_size: tl.float64,
    decay: tl.float64,
    seeds: tl.int32,
    n_states: tl.int32,
    n_actions: tl.int32,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    real: tl.constexpr = rewards.dtype.element_ty
    run = tl.program_id(0).to(tl.int64)
    mdp, pairs = run // seeds, n_states * n_actions
    rows, actions = tl.arange(0, HEIGHT)[:, None], tl.arange(0, WIDTH)
    places = run * pairs + rows * n_actions + actions[None, :]
    inside = (rows < n_states) & (actions[None, :] < n_actions)
    # `tl.full` keeps all 64 bits of a Python float in the interpreter too.
    gamma, epsilon = tl.full((), gamma, tl.float64), tl.full((), epsilon, tl.float64)
    step_size, decay = tl.full((), step_size, tl.float64), tl.full((), decay, tl.float64)
    key, s = tl.load(keys + run).to(tl.uint64), tl.load(states + run).to(tl.int32)
    q, seen = tl.load(q_tables + places, inside, other=float("-inf")), tl.zeros((HEIGHT, WIDTH), tl.int32)
    for t in range(count):
        k = tl.cast(first, tl.int64) + t
        here = _row(q, rows == s)
        # A row of NaN has no best action, and must not lead outside the table.
        greedy = tl.min(tl.where(here == tl.max(here), actions, n_actions - 1))
        random = (_uniform(key, k, ACTION).to(tl.float64) * n_actions).to(tl.int32)
        a = tl.where(_uniform(key, k, EXTRA).to(tl.float64) < epsilon, random, greedy)
        pair, taken = s * n_actions + a, (rows == s) & (actions[None, :] == a)
        to = _pick(edges + (mdp * pairs + pair) * n_states, n_states, _uniform(key, k, NEXT_STATE), HEIGHT)
        target = tl.load(rewards + mdp * pairs + pair) + gamma.to(real) * tl.max(_row(q, rows == to))
        so_far = tl.load(visits + run * pairs + pair) + tl.sum(tl.sum(tl.where(taken, seen, 0), 0))
        rate = (step_size / (1 + decay * so_far.to(tl.float64))).to(real)
        q, seen = tl.where(taken, q + (target - q) * rate, q), seen + taken.to(tl.int32)
        s = _onward(start + mdp * n_states, n_states, to, key, k, gamma, HEIGHT)
    places = _places_afresh(run, s, n_states, n_actions, rows, actions)
    totals = tl.load(visits + places, inside) + seen
    # Every thread has read what is now overwritten.
    tl.debug_barrier()
    tl.store(visits + places, totals, inside)
    tl.store(q_tables + places, q, inside)
    tl.store(states + run, s)


@triton.jit
def _td_error(q, policy, reward, gamma, reached, replayed):
    return reward + tl.sum(tl.sum(tl.where(reached, gamma * policy * q, 0.0) - tl.where(replayed, q, 0.0), 0))


@triton.jit(do_not_specialize=[*SIZES, "length"])
def storm_ac(
    edges,
    rewards,
    start,
    keys,
    states,
    q_tables,
    estimates,
    old_q_tables,
    all_logits,
    policies,
    old_policies,
    log,
    rates,
    sizes,
    length: tl.int64,
    first: tl.int64,
    count: tl.int32,
    gamma: tl.float64,
    seeds: tl.int32,
    n_states: tl.int32,
    n_actions: tl.int32,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
):
    real: tl.constexpr = rewards.dtype.element_ty
    run = tl.program_id(0).to(tl.int64)
    mdp, pairs = run // seeds, n_states * n_actions
    rows, actions = tl.arange(0, HEIGHT)[:, None], tl.arange(0, WIDTH)
    cells = rows * n_actions + actions[None, :]
    places, inside = run * pairs + cells, (rows < n_states) & (actions[None, :] < n_actions)
    gamma = tl.full((), gamma, tl.float64)
    key, s = tl.load(keys + run).to(tl.uint64), tl.load(states + run).to(tl.int32)
    q, old_q = (
        tl.load(q_tables + places, inside, other=0.0),
        tl.load(old_q_tables + places, inside, other=0.0),
    )
    h, logits = (
        tl.load(estimates + places, inside, other=0.0),
        tl.load(all_logits + places, inside, other=0.0),
    )
    policy = tl.load(policies + places, inside, other=0.0)
    old_policy = tl.load(old_policies + places, inside, other=0.0)
    for t in range(count):
        k, newest = tl.cast(first, tl.int64) + t, log + 2 * ((run + 1) * length - count + t)
        schedule = rates + 3 * tl.cast(t, tl.int64)
        eta, beta = tl.load(schedule).to(real), tl.load(schedule + 1).to(real)
        keep = (1 - tl.load(schedule + 2)).to(real)
        chances = _row(policy, rows == s)
        passed = (tl.cumsum(chances, 0) <= _uniform(key, k, ACTION)) & (actions < n_actions - 1)
        a = tl.sum(passed.to(tl.int32))
        fresh = s * n_actions + a
        to = _pick(edges + (mdp * pairs + fresh) * n_states, n_states, _uniform(key, k, NEXT_STATE), HEIGHT)

        # One thread writes the log and all of them read it.
        tl.store(newest, fresh)
        tl.store(newest + 1, to)
        tl.debug_barrier()
        age = (_uniform(key, k, EXTRA).to(tl.float64) * tl.load(sizes + t).to(tl.float64)).to(tl.int64)
        pair, after = tl.load(newest - 2 * age, volatile=True), tl.load(newest - 2 * age + 1, volatile=True)
        reward, replayed = tl.load(rewards + mdp * pairs + pair), inside & (cells == pair)
        new = _td_error(q, policy, reward, gamma.to(real), rows == after, replayed)
        old = _td_error(old_q, old_policy, reward, gamma.to(real), rows == after, replayed)

        push = eta * tl.sum((tl.where(actions == a, 1.0, 0.0) - chances) * _row(q, rows == s))
        moved = _row(logits, rows == s) + tl.where(actions == a, push, 0.0) - push * chances
        allowed = tl.where(actions < n_actions, moved, float("-inf"))
        weights = tl.exp(allowed - tl.max(allowed))
        old_q, old_policy = q, policy
        logits = tl.where(rows == s, moved[None, :], logits)
        policy = tl.where(rows == s, (weights / tl.sum(weights))[None, :], policy)
        h = keep * h + tl.where(replayed, new - keep * old, 0.0)
        q += beta * h
        s = _onward(start + mdp * n_states, n_states, to, key, k, gamma, HEIGHT)
    places = _places_afresh(run, s, n_states, n_actions, rows, actions)
    tl.store(q_tables + places, q, inside)
    tl.store(estimates + places, h, inside)
    tl.store(old_q_tables + places, old_q, inside)
    tl.store(all_logits + places, logits, inside)
    tl.store(policies + places, policy, inside)
    tl.store(old_policies + places, old_policy, inside)
    tl.store(states + run, s)
