"""Numba bodies of the tabular learners.

A few runs step in turn, while their tables stay in cache. Each step reads a row of transitions that is
seldom there, so all of them choose their actions, and ask for those rows, before any moves.
"""

# Numba's decorators and LLVM's values have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from rlspec.impl.kernels.simd import WIDTH, exp, load, spread, store
from rlspec.impl.kernels.simd_across import inlined
from rlspec.impl.kernels.tabular import draws
from rlspec.impl.kernels.tabular.draws import ACTION, BITS, DRAWS, EXTRA, NEXT_STATE, RESTART, START

(_SHIFT_1, _FACTOR_1), (_SHIFT_2, _FACTOR_2) = np.array(draws.ROUNDS, np.uint64)
_STRIDE, _DROPPED = np.uint64(draws.STRIDE), np.uint64(64 - BITS)
# The estimate of a pair that is no longer visited decays into subnormal numbers, which are very slow.
_NEGLIGIBLE = 1e-30
_TOGETHER, _CACHE_LINE = 8, 64

compiled = njit(cache=True, nogil=True, error_model="numpy")
# An unsigned index spares Numba's test for a negative one.
index: Any = np.uint64


@inlined
def _uniform(key, step, draw):
    z = np.uint64(key) + np.uint64(step * DRAWS + draw) * _STRIDE
    z = (z ^ (z >> _SHIFT_1)) * _FACTOR_1
    z = (z ^ (z >> _SHIFT_2)) * _FACTOR_2
    return np.float32(np.int32(z >> _DROPPED)) * np.float32(2.0**-BITS)


@intrinsic
def _prefetch(typing, address):
    def generate(context, builder, signature, arguments):
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every level of cache, as data.
        builder.call(prefetch, [builder.inttoptr(arguments[0], cgutils.voidptr_t), word(0), word(3), word(1)])

    return types.void(types.int64), generate


@inlined
def _ask_for(edges, mdp, pair):
    address = (
        np.int64(edges.ctypes.data) + np.int64(mdp) * edges.strides[0] + np.int64(pair) * edges.strides[1]
    )
    for offset in range(0, edges.strides[1], _CACHE_LINE):
        _prefetch(address + offset)


@inlined
def _pick(edges, mdp, row, u):
    """Counting has no branch to mispredict, which on short rows beats bisection."""
    count = np.int32(0)
    for i in range(index(edges.shape[2])):
        count = np.int32(count + np.int32(edges[mdp, row, i] <= u))
    return index(count)


@inlined
def _best(q, run, state):
    action, value = index(0), q[run, state, 0]
    for a in range(index(1), index(q.shape[2])):
        action = a if q[run, state, a] > value else action
        value = max(value, q[run, state, a])
    return action, value


@inlined
def _onward(start, mdp, reached, key, k, gamma):
    return reached if _uniform(key, k, RESTART) < gamma else _pick(start, mdp, 0, _uniform(key, k, START))


@compiled
def q_learning(runs, walk, first, count, q, visits, gamma, epsilon, step_size, decay):
    edges, rewards, start, keys, states = walk
    start, mdps = start.reshape(len(start), 1, -1), _mdps(runs, len(keys) // len(edges))
    n_actions, real, actions = index(q.shape[2]), q.dtype.type, np.empty(runs[1], index)
    for lead in range(runs[0], runs[1], _TOGETHER):
        group = range(index(lead), index(min(lead + _TOGETHER, runs[1])))
        for k in range(first, first + count):
            for run in group:
                key, s = keys[run], index(states[run])
                greedy, random = (
                    _best(q, run, s)[0],
                    index(np.int64(np.float64(_uniform(key, k, ACTION)) * q.shape[2])),
                )
                actions[run] = greedy ^ (greedy ^ random) * index(_uniform(key, k, EXTRA) < epsilon)
                _ask_for(edges, mdps[run], s * n_actions + actions[run])
            for run in group:
                mdp, key, s, a = mdps[run], keys[run], index(states[run]), actions[run]
                to = _pick(edges, mdp, s * n_actions + a, _uniform(key, k, NEXT_STATE))
                error = rewards[mdp, s, a] + real(gamma) * _best(q, run, to)[1] - q[run, s, a]
                q[run, s, a] += error * real(step_size / (1 + decay * visits[run, s, a]))
                visits[run, s, a] += 1
                states[run] = _onward(start, mdp, to, key, k, gamma)


@inlined
def _mdps(runs, seeds):
    mdps = np.empty(runs[1], index)
    for run in range(*runs):
        mdps[run] = run // seeds
    return mdps


@inlined
def _expected(policy, q, run, state):
    total = policy[run, state, 0] * q[run, state, 0]
    for a in range(index(1), index(q.shape[2])):
        total += policy[run, state, a] * q[run, state, a]
    return total


@inlined
def _actor_step(logits, policy, q, run, s, a, eta, shifted):
    """Move a row of logits, and leave it in `shifted` less its largest."""
    push, actions = eta * (q[run, s, a] - _expected(policy, q, run, s)), range(index(q.shape[2]))
    logits[run, s, a] += push
    for b in actions:
        logits[run, s, b] -= push * policy[run, s, b]
    top = _best(logits, run, s)[1]
    for b in actions:
        shifted[run % index(_TOGETHER), b] = logits[run, s, b] - top


@inlined
def _exponentiate(array):
    address, like = np.int64(array.ctypes.data), spread(array.dtype.type(0))
    for at in range(0, array.size, WIDTH):
        store(address, exp(load(address, like, at, array.size)), at, array.size)


@inlined
def _normalise(policy, run, s, weights):
    row, total = run % index(_TOGETHER), policy.dtype.type(0)
    for b in range(index(policy.shape[2])):
        total += weights[row, b]
    for b in range(index(policy.shape[2])):
        policy[run, s, b] = weights[row, b] / total


@inlined
def _decay(q, h, old_q, first, end, keep, beta):
    """The part of the critic's step that every pair takes."""
    for i in range(index(first), index(end)):
        kept = keep * h[i] if abs(h[i]) > q.dtype.type(_NEGLIGIBLE) else q.dtype.type(0)
        h[i], old_q[i] = kept, q[i]
        q[i] += beta * kept


@compiled
def storm_ac(
    runs, walk, first, count, q, estimate, old_q, logits, policy, old_policy, log, rates, sizes, gamma
):
    edges, rewards, start, keys, states = walk
    start, mdps = start.reshape(len(start), 1, -1), _mdps(runs, len(keys) // len(edges))
    n_actions, real, pairs = index(q.shape[2]), q.dtype.type, edges.shape[1]
    flat_q, flat_old, h, paid = (
        q.reshape(-1),
        old_q.reshape(-1),
        estimate.reshape(-1),
        rewards.reshape(-1, pairs),
    )
    actions, moved, replayed = np.empty(runs[1], index), np.empty(runs[1], index), np.empty(runs[1], index)
    news, weights = np.empty(runs[1], real), np.zeros((_TOGETHER, q.shape[2]), real)
    for lead in range(runs[0], runs[1], _TOGETHER):
        end = min(lead + _TOGETHER, runs[1])
        group = range(index(lead), index(end))
        for t in range(count):
            k, newest = first + t, log.shape[1] - count + t
            eta, beta, keep = real(rates[t, 0]), real(rates[t, 1]), real(1 - rates[t, 2])
            for run in group:
                s, a, edge, u = index(states[run]), index(0), real(0), _uniform(keys[run], k, ACTION)
                for b in range(n_actions - index(1)):
                    edge += policy[run, s, b]
                    a += index(edge <= u)
                actions[run] = a
                _ask_for(edges, mdps[run], s * n_actions + a)
                _actor_step(logits, policy, q, run, s, a, eta, weights)
            _exponentiate(weights)
            for run in group:
                mdp, key, s, a = mdps[run], keys[run], index(states[run]), actions[run]
                to = _pick(edges, mdp, s * n_actions + a, _uniform(key, k, NEXT_STATE))
                log[run, newest, 0], log[run, newest, 1] = s * n_actions + a, to
                drawn = newest - int(np.float64(_uniform(key, k, EXTRA)) * sizes[t])
                pair, after = index(log[run, drawn, 0]), index(log[run, drawn, 1])
                at = replayed[run] = run * index(pairs) + pair
                new = paid[mdp, pair] + real(gamma) * _expected(policy, q, run, after) - flat_q[at]
                old = paid[mdp, pair] + real(gamma) * _expected(old_policy, old_q, run, after) - flat_old[at]
                news[run] = new - keep * old
                # The two policies differ only in the row that the last step moved.
                for row in range(moved[run], moved[run] + index(1)) if t else range(index(q.shape[1])):
                    for b in range(n_actions):
                        old_policy[run, row, b] = policy[run, row, b]
                _normalise(policy, run, s, weights)
                moved[run], states[run] = s, _onward(start, mdp, to, key, k, gamma)
            _decay(flat_q, h, flat_old, lead * pairs, end * pairs, keep, beta)
            for run in group:
                at = replayed[run]
                h[at] += news[run]
                flat_q[at] = flat_old[at] + beta * h[at]


@compiled
def sweep_in_order(q, allowed, states, actions, rewards, next_states, terminated, gamma, step_size):
    """The max covers the `allowed` actions. A state with none is worth 0."""
    for i in range(len(states)):
        best = -np.inf
        for a in range(q.shape[1]):
            best = max(best, q[next_states[i], a] if allowed[next_states[i], a] else -np.inf)
        target = rewards[i] + (0.0 if terminated[i] or best == -np.inf else gamma * best)
        q[states[i], actions[i]] += step_size * (target - q[states[i], actions[i]])
