"""The vector type of the Numba bodies, an operation at a time, against NumPy.

Nothing here is cached, since Numba's cache would miss a change to `simd`.
"""

import math

import numpy as np
import pytest
import torch
from numba import njit

from rlspec.impl.kernels import simd, simd_across
from rlspec.impl.kernels.simd import WIDTH, beyond, load, spread, store, where
from rlspec.impl.kernels.simd_across import get, put, vectors
from tests.kernels.fences import SIDES, fenced


@njit
def copy(source, flags, target, seen, at, size):
    zero = spread(np.float32(0))
    lanes = load(source, zero, at, size)
    store(target, lanes, at, size)
    store(seen, where(load(flags, beyond(0), at, size), lanes + 100, lanes), 0, WIDTH)


@SIDES
def test_loads_and_stores_stop_at_the_size(side):
    for size in range(1, 2 * WIDTH + 2):
        source, flags = fenced(torch.arange(1.0, size + 1), side), fenced(torch.arange(size) % 3 == 0, side)
        for at in [*range(size + 2), 2**32 + size - 4]:
            target, seen = fenced(torch.zeros(size), side), torch.full((WIDTH,), math.nan)
            copy(*(x.data_ptr() for x in (source, flags, target, seen)), at, size)
            places = range(at, at + WIDTH)
            assert target.tolist() == [(k + 1) * (k in places) for k in range(size)]
            assert seen.tolist() == [(k + 1 + 100 * (k % 3 == 0)) * (k < size) for k in places]


@njit
def mask(count, out):
    put(out, 0, where(beyond(count), spread(1.0), 0))
    return simd.every(beyond(count))


@pytest.mark.parametrize("count", [-(2**32) + 3, -1, 0, 1, 15, 16, 17, 2**31, 2**32 + 3])
def test_a_mask_takes_any_count(count):
    out = np.empty((1, WIDTH))
    assert mask(count, out) == (count <= 0)
    assert out[0].tolist() == [lane >= count for lane in range(WIDTH)]


@njit
def compared(rows):
    lanes = get(rows, 0)
    return simd.every(lanes > 1), simd.every(lanes == 1), simd.every((lanes == 1) | (lanes > 1))


@pytest.mark.parametrize(("number", "due"), [(0, []), (1, [1, 2]), (2, [0, 2]), (math.nan, [])])
def test_comparisons_give_masks(number, due):
    assert np.flatnonzero(compared(np.full((1, WIDTH), float(number)))).tolist() == due


@njit
def across(rows):
    lanes, others = get(rows, 0), get(rows, 1)
    put(rows, 2, simd.ahead(lanes, others, 3))
    put(rows, 3, simd.first(lanes))
    put(rows, 4, simd_across.larger(lanes, others))
    put(rows, 5, simd_across.clipped(lanes, -2, 3))
    put(rows, 6, simd_across.numbered(np.float64))
    return simd_across.total(lanes), simd_across.largest(lanes)


@pytest.mark.parametrize("lane", range(WIDTH))
def test_every_lane_counts_once(lane):
    rows = np.zeros((7, WIDTH))
    rows[0] = lanes = np.roll(np.arange(WIDTH) - 8.0, lane)
    rows[1] = others = np.arange(WIDTH) / 4
    assert across(rows) == (-8, 7)
    due = [*lanes[3:], *others[:3]], [lanes[0]] * WIDTH, np.maximum(lanes, others), lanes.clip(-2, 3)
    np.testing.assert_array_equal(rows[2:], [*due, range(WIDTH)])


def test_a_nan_is_not_clipped_and_is_never_the_larger():
    rows = np.ones((7, WIDTH))
    rows[0, 0] = rows[1, 1] = math.nan
    across(rows)
    np.testing.assert_array_equal(rows[4:6, :2], [[math.nan, 1]] * 2)


@njit
def exponentiate(rows):
    for row in range(len(rows)):
        put(rows, row, simd.exp(get(rows, row)))


def test_exp_is_right_to_an_ulp_from_zero_to_infinity():
    ends = [-math.inf, -1e30, -200, -104.5, 0, 88.72, 88.73, 89.5, 200, 1e30, math.inf, math.nan]
    x = np.append(np.linspace(-104, 89, 2**16 - len(ends)), ends).astype(np.float32).reshape(-1, WIDTH)
    with np.errstate(over="ignore"):
        due = np.exp(x.astype(np.float64)).astype(np.float32)
    exponentiate(x)
    np.testing.assert_allclose(x, due, rtol=2**-23, atol=2**-149)
    np.testing.assert_array_equal(x[due == 0], 0)


@njit
def room_for(count, dtype):
    return vectors(count, dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_room_is_zeroed_aligned_and_in_whole_tiles(dtype):
    # All are held at once, so that they start at many offsets from a cache line.
    for count, room in [(count, room_for(count, dtype)) for count in list(range(1, 50)) * 4]:
        assert (room.shape, room.dtype) == ((math.ceil(count / WIDTH) * WIDTH, WIDTH), dtype)
        assert room.ctypes.data % 64 == 0
        assert not room.any()


def test_a_transpose_moves_only_its_own_tile():
    rows = np.arange(3.0 * WIDTH**2).reshape(-1, WIDTH)
    due = np.concatenate([rows[:WIDTH], rows[WIDTH : 2 * WIDTH].T, rows[2 * WIDTH :]])
    njit(lambda rows: simd_across.transpose(rows, WIDTH))(rows)
    np.testing.assert_array_equal(rows, due)
