"""Products and linear solves on one MDP, in float64, for `numba_body`.

A model is (matrix [S*A,S], offsets, targets, probabilities). The last three list its non-zero entries if it
has few, and otherwise offsets[0] is -1.
"""

# Numba's decorators have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import numpy as np
from numba import njit

from rlspec.impl.kernels.simd import WIDTH, every, load, spread, store
from rlspec.impl.kernels.simd_across import doubled, larger, total

# These allocate nothing, and counting references to arrays would cost more than a small MDP's sweep.
inner = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
_NO_END = 1 << 62


@inner
def is_listed(model):
    return model[1][0] == 0


@inner
def list_entries(model):
    """List the matrix's non-zero entries, if there is room for them."""
    matrix, offsets, targets, probabilities = model
    width, like, count = matrix.shape[1], spread(matrix[0, 0]), 0
    offsets[0] = -1
    for pair in range(len(matrix)):
        for start in range(0, width, WIDTH):
            if every(load(_address(matrix, pair), like, start, width) == 0):
                continue
            if count + WIDTH > len(targets):
                return
            for to in range(start, min(start + WIDTH, width)):
                targets[count], probabilities[count] = to, matrix[pair, to]
                count += matrix[pair, to] != 0
        offsets[pair + 1] = count
    offsets[0] = 0


@inner
def weigh(model, masses):
    """Fill `masses` with the rows' sums of magnitudes. Returns the most additions a term goes through."""
    matrix, offsets, _, probabilities = model
    width, like = matrix.shape[1], spread(matrix[0, 0])
    if is_listed(model):
        longest = 0
        for pair in range(len(matrix)):
            masses[pair], longest = 0, max(longest, offsets[pair + 1] - offsets[pair])
            for k in range(offsets[pair], offsets[pair + 1]):
                masses[pair] += abs(probabilities[k])
        return longest
    for pair in range(len(matrix)):
        sums = spread(0.0)
        for start in range(0, width, WIDTH):
            entries = load(_address(matrix, pair), like, start, width)
            sums = sums + doubled(larger(entries, 0 - entries))
        masses[pair] = total(sums)
    return width // WIDTH + 5


@inner
def back_up(model, rewards, gamma, values, pairs, out):
    """Fill `out` with the Q values of `pairs`."""
    matrix, offsets, targets, probabilities = model
    if is_listed(model):
        for i in range(len(pairs)):
            expected = 0.0
            for k in range(np.uint64(offsets[pairs[i]]), np.uint64(offsets[pairs[i] + 1])):
                expected += probabilities[k] * values[targets[k]]
            out[i] = rewards[pairs[i]] + gamma * expected
        return
    width, like, zero, last = len(values), spread(matrix[0, 0]), spread(0.0), len(pairs) - 1
    # Four rows share each load of the values. Past the end, the last row is done again.
    for i in range(0, len(pairs), 4):
        places = (
            np.uint64(i),
            np.uint64(min(i + 1, last)),
            np.uint64(min(i + 2, last)),
            np.uint64(min(i + 3, last)),
        )
        w, x, y, z = pairs[places[0]], pairs[places[1]], pairs[places[2]], pairs[places[3]]
        sum_w = sum_x = sum_y = sum_z = zero
        for start in range(0, width, WIDTH):
            reached = load(np.int64(values.ctypes.data), zero, start, width)
            sum_w = sum_w + doubled(load(_address(matrix, w), like, start, width)) * reached
            sum_x = sum_x + doubled(load(_address(matrix, x), like, start, width)) * reached
            sum_y = sum_y + doubled(load(_address(matrix, y), like, start, width)) * reached
            sum_z = sum_z + doubled(load(_address(matrix, z), like, start, width)) * reached
        out[places[0]], out[places[1]] = rewards[w] + gamma * total(sum_w), rewards[x] + gamma * total(sum_x)
        out[places[2]], out[places[3]] = rewards[y] + gamma * total(sum_y), rewards[z] + gamma * total(sum_z)


@inner
def set_row(system, state, matrix, first_pair, weights, scale):
    """Make a row of `system` the identity's, plus `scale` times the weighted rows from `first_pair` on."""
    size, like = len(system), spread(matrix[0, 0])
    for start in range(0, size, WIDTH):
        mixed = spread(0.0)
        for action in range(len(weights)):
            row = load(_address(matrix, first_pair + action), like, start, size)
            mixed = mixed + np.float64(weights[action]) * doubled(row)
        store(_address(system, state), scale * mixed, start, _NO_END)
    system[state, state] += 1


@inner
def eliminate(system, values):
    """Solve in place. Rows are padded to whole vectors, and diagonal dominance spares pivoting."""
    size, width = system.shape
    like = spread(0.0)
    # Two pivots a pass halve the traffic to memory.
    for one in range(0, size - 1, 2):
        two, first = one + 1, (one + 1) // WIDTH * WIDTH
        above, inverse = _address(system, one), 1 / system[one, one]
        below, factor = _address(system, two), system[two, one] * inverse
        values[two] -= factor * values[one]
        for start in range(first, width, WIDTH):
            store(
                below,
                load(below, like, start, _NO_END) - factor * load(above, like, start, _NO_END),
                start,
                _NO_END,
            )
        corner, second_inverse, paid = system[one, two], 1 / system[two, two], (values[one], values[two])
        for row in range(np.uint64(two + 1), np.uint64(size)):
            here, factor = _address(system, row), system[row, np.uint64(one)] * inverse
            second = (system[row, np.uint64(two)] - factor * corner) * second_inverse
            values[row] -= factor * paid[0] + second * paid[1]
            for start in range((two + 1) // WIDTH * WIDTH, width, WIDTH):
                left = load(here, like, start, _NO_END) - factor * load(above, like, start, _NO_END)
                store(here, left - second * load(below, like, start, _NO_END), start, _NO_END)
    for pivot in range(size - 1, -1, -1):
        value = values[pivot] = values[pivot] / system[pivot, pivot]
        for row in range(np.uint64(pivot)):
            values[row] -= system[row, np.uint64(pivot)] * value


@inner
def _address(matrix, row):
    return np.int64(matrix.ctypes.data) + np.int64(row) * matrix.strides[0]
