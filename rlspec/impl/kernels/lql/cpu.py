"""LQL's loss and its gradient in Numba, with a row in each lane, so that short rows waste none.

A first pass over the flags counts the terms of each mean. The second carries the return that ends in each
chunk back through its episode, one pair at a time.
"""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

from functools import cache

import numpy as np
from numba import njit
from torch import Tensor

from rlspec.impl.kernels.pieces import REAL, in_pieces, write
from rlspec.impl.kernels.simd import WIDTH, beyond, load, spread, store, where
from rlspec.impl.kernels.simd_across import (
    doubled,
    get,
    inlined,
    larger,
    largest,
    put,
    total,
    transpose,
    vectors,
)


def launch(
    q: Tensor, next_values: Tensor, rewards: Tensor, terminated: Tensor, truncated: Tensor,
    gamma: float, hinge_weight: float, chunk_size: float, loss: Tensor, gradient: Tensor | None,
) -> None:  # fmt: skip
    chunks, cells, steps = q.shape[-1], next_values.numel(), rewards.numel()
    rows, critics, sizes = cells // chunks, q.numel() // cells, (chunks, steps // cells, int(chunk_size))
    counted = in_pieces(count_terms, (terminated, truncated), *sizes, rows=rows, nanoseconds=steps / 4)
    td, lower, upper = map(sum, zip(*counted, strict=True))
    td, lower, upper = critics * (td or 1), critics * (lower or 1), critics * (upper or 1)
    numbers = gamma, 1 / td, hinge_weight / lower, hinge_weight / upper, critics, *sizes
    arrays, cost = (q, next_values, rewards, terminated, truncated, gradient), steps + q.numel() + upper / 12
    write(loss, sum(in_pieces(compiled(REAL[loss.dtype]), arrays, *numbers, rows=rows, nanoseconds=cost)))


@inlined
def _to_lanes(address, like, first_row, end_row, row_stride, offset, length, out):
    """Sixteen rows, one in each lane of `out`. Those from `end_row` on are zero."""
    for column in range(0, length, WIDTH):
        for k in range(WIDTH):
            at = (first_row + k) * row_stride + offset + column
            put(out, column + k, load(address, like, at, end_row * row_stride))
        transpose(out, column)


@inlined
def _from_lanes(address, first_row, end_row, row_stride, offset, length, lanes):
    for column in range(0, length, WIDTH):
        transpose(lanes, column)
        for k in range(min(WIDTH, end_row - first_row)):
            start = (first_row + k) * row_stride + offset
            store(address, get(lanes, column + k), start + column, start + length)


@inlined
def _ends(dead, late, chunk, stride, size, absent):
    """Whether an episode ends inside the chunk, and whether one ends from its last step to the next chunk."""
    broken = cut = absent
    for k in range(stride):
        ended = get(dead, chunk * stride + k) | get(late, chunk * stride + k)
        if k < size - 1:
            broken = broken | ended
        else:
            cut = cut | ended
    return broken, cut


@inlined
def _next_reach(lower, upper, broken, cut):
    """How many earlier chunks the next one pairs with on each side, given as much for this one."""
    return where(broken | cut, 0, lower + 1), where(cut, 0, upper + 1)


@inlined
def _discounted(rewards, start, stop, gamma, zero):
    earned = zero
    for k in range(stop - 1, start - 1, -1):
        earned = get(rewards, k) + gamma * earned
    return earned


@inlined
def _hinge(gap, valid, zero):
    return where(valid, larger(gap, zero), 0)


@njit("UniTuple(float64, 3)(" + "int64, " * 7 + ")", cache=True, nogil=True)
def count_terms(terminated, truncated, chunks, stride, size, first_row, end_row):
    """The TD errors, lower pairs and upper pairs of one critic."""
    zero, byte, steps = spread(0.0), spread(np.uint8(0)), chunks * stride
    dead, late = vectors(steps, np.uint8), vectors(steps, np.uint8)
    errors = lower_pairs = upper_pairs = zero
    for row in range(first_row, end_row, WIDTH):
        _to_lanes(terminated, byte, row, end_row, steps, 0, steps, dead)
        _to_lanes(truncated, byte, row, end_row, steps, 0, steps, late)
        lower = upper = zero
        for j in range(chunks):
            broken, cut = _ends(dead, late, j, stride, size, beyond(end_row - row))
            lower, upper = where(broken, 0, lower), where(broken, 0, upper)
            errors = where(broken, errors, errors + 1)
            lower_pairs, upper_pairs = lower_pairs + lower, upper_pairs + upper
            lower, upper = _next_reach(lower, upper, broken, cut)
    return total(errors), total(lower_pairs), total(upper_pairs)


@cache
def compiled(real):
    @njit("float64(" + "int64, " * 6 + "float64, " * 4 + "int64, " * 6 + ")", cache=True, nogil=True)
    def lql_loss(
        q, next_values, rewards, terminated, truncated, gradient,
        gamma, td_weight, lower_weight, upper_weight, critics, chunks, stride, size, first_row, end_row,
    ):  # fmt: skip
        zero, byte, steps = spread(real(0)), spread(np.uint8(0)), chunks * stride
        dead, late, paid = vectors(steps, np.uint8), vectors(steps, np.uint8), vectors(steps, real)
        after, online, targets = vectors(chunks, real), vectors(chunks, real), vectors(chunks, real)
        earned, upper_starts, slopes = vectors(chunks, real), vectors(chunks, real), vectors(chunks, real)
        after_chunk, after_skipped, after_stride = gamma**size, gamma ** (stride - size), gamma**stride
        # The slope of an upper gap in q, by distance. Products in float32 would linger among the subnormals.
        rates, rate = np.empty(chunks, real), after_skipped
        for distance in range(chunks):
            rates[distance], rate = rate, rate * after_stride
        loss = spread(0.0)
        for row in range(first_row, end_row, WIDTH):
            _to_lanes(terminated, byte, row, end_row, steps, 0, steps, dead)
            _to_lanes(truncated, byte, row, end_row, steps, 0, steps, late)
            _to_lanes(rewards, zero, row, end_row, steps, 0, steps, paid)
            _to_lanes(next_values, zero, row, end_row, chunks, 0, chunks, after)
            for j in range(chunks):
                own = _discounted(paid, j * stride, j * stride + size, gamma, zero)
                skipped = _discounted(paid, j * stride + size, (j + 1) * stride, gamma, zero)
                value = get(after, j)
                put(targets, j, where(get(dead, j * stride + size - 1), own, own + after_chunk * value))
                put(earned, j, own + after_chunk * skipped)
                put(upper_starts, j, skipped - value)

            for critic in range(critics):
                _to_lanes(q, zero, row, end_row, critics * chunks, critic * chunks, chunks, online)
                lower_reach = upper_reach = zero
                for j in range(chunks):
                    broken, cut = _ends(dead, late, j, stride, size, beyond(end_row - row))
                    lower_reach, upper_reach = where(broken, 0, lower_reach), where(broken, 0, upper_reach)
                    bootstrapped, logged = get(targets, j), get(online, j)
                    error = where(broken, 0, logged - bootstrapped)
                    lower_squares = upper_squares = upper_slope = passed = zero
                    for distance in range(int(largest(upper_reach))):
                        i = j - 1 - distance
                        gap = _hinge(
                            get(upper_starts, i) + after_skipped * logged, upper_reach > passed, zero
                        )
                        upper_squares = upper_squares + gap * gap
                        upper_slope = upper_slope + rates[np.uint64(distance)] * gap
                        logged = get(earned, i) + after_stride * logged
                        bootstrapped = get(earned, i) + after_stride * bootstrapped
                        gap = _hinge(bootstrapped - get(online, i), lower_reach > passed, zero)
                        lower_squares = lower_squares + gap * gap
                        put(slopes, i, get(slopes, i) - 2 * lower_weight * gap)
                        passed = passed + 1
                    put(slopes, j, 2 * td_weight * error + 2 * upper_weight * upper_slope)
                    hinges = lower_weight * lower_squares + upper_weight * upper_squares
                    loss = loss + doubled(td_weight * error * error + hinges)
                    lower_reach, upper_reach = _next_reach(lower_reach, upper_reach, broken, cut)
                if gradient:
                    _from_lanes(gradient, row, end_row, critics * chunks, critic * chunks, chunks, slopes)
        return total(loss)

    return lql_loss
