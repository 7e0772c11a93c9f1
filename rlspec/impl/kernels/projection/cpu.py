"""The projection in Numba. Sixteen atoms at a time gather the masses that land near them.

Atom i + lane reads source s + lane, for each shift s at which some lane is within one atom of its source.
There are three such shifts for a discount near 1. A small discount has more, but reaches fewer atoms.
"""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

from functools import cache

import numpy as np
from numba import njit
from torch import Tensor

from rlspec.impl.kernels.pieces import REAL, in_pieces
from rlspec.impl.kernels.simd import WIDTH, load, spread, store, where
from rlspec.impl.kernels.simd_across import (
    clipped,
    inlined,
    larger,
    numbered,
    pointer,
    put,
    total,
    vectors,
)

# Rows are copied this many at a time: a shifted load straight after the store would stall.
ROWS = 8
# The vectors of zeros on each side of a copied row. With fewer, rows would differ in their count of shifts.
MARGIN = 3


def launch(
    probs: Tensor, rewards: Tensor, discounts: Tensor, v_min: float, v_max: float, out: Tensor
) -> None:
    atoms, size, body = out.shape[-1], out.numel(), compiled(REAL[out.dtype])
    arrays = probs, rewards, discounts, out
    in_pieces(
        body, arrays, v_min, (atoms - 1) / (v_max - v_min), atoms, rows=size // atoms, nanoseconds=size / 2
    )


@cache
def compiled(real):
    @njit(
        "void(" + "int64, " * 4 + "float64, " * 2 + "int64, " * 3 + ")",
        cache=True,
        nogil=True,
        error_model="numpy",
    )
    def project(probs, rewards, discounts, out, v_min, density, atoms, first_row, end_row):
        zero = spread(real(0))
        paid, factors, bins = pointer(rewards, zero), pointer(discounts, zero), pointer(out, zero)
        width, top = (atoms + WIDTH - 1) // WIDTH, atoms - 1
        masses = vectors(min(ROWS, end_row - first_row) * (width + MARGIN) + MARGIN, real)
        lanes, (origins, lowest, highest) = numbered(real), np.empty((3, ROWS), real)
        for start in range(first_row, end_row, ROWS):
            for k in range(min(ROWS, end_row - start)):
                row, low, high, steps = start + k, zero, zero, lanes
                discount = factors[row]
                origin = origins[k] = (paid[row] + (discount - real(1)) * real(v_min)) * real(density)
                for vector in range(width):
                    mass = load(probs, zero, row * atoms + vector * WIDTH, (row + 1) * atoms)
                    put(masses, MARGIN + k * (width + MARGIN) + vector, mass)
                    # The two end atoms also take all that is clipped.
                    position, steps = origin + discount * steps, steps + WIDTH
                    low = low + mass * clipped(1 - position, 0, 1)
                    high = high + mass * clipped(position - (top - 1), 0, 1)
                lowest[k], highest[k] = total(low), total(high)

            for k in range(min(ROWS, end_row - start)):
                at, origin, discount = (start + k) * atoms, origins[k], factors[start + k]
                if discount == 0 or origin != origin:
                    # A terminal state's distribution may be NaN, and any other has the same image.
                    for atom in range(0, atoms, WIDTH):
                        landed = _share(clipped(zero + origin, 0, top), lanes + atom, zero)
                        store(out, landed, at + atom, at + atoms)
                    continue
                rate, copied = 1 / np.float64(discount), (MARGIN + k * (width + MARGIN)) * WIDTH
                drift, room = (WIDTH - 1) * (rate - 1), (MARGIN - 1) * WIDTH
                lead, shifts = min(drift, 0) - abs(rate), np.floor(2 * abs(rate) + abs(drift)) + 1
                for atom in range(0, atoms, WIDTH):
                    nearest = np.ceil((atom - np.float64(origin)) * rate + lead)
                    first = int(min(nearest, top + room)) if nearest > -room else -room
                    end = int(max(nearest + shifts, -room)) if nearest + shifts < top + room else top + room
                    landed, places, steps = zero, lanes + atom, lanes + first
                    for source in range(copied + first, copied + end):
                        mass = load(masses.ctypes.data, zero, source, source + WIDTH)
                        landed = landed + mass * _share(origin + discount * steps, places, zero)
                        steps = steps + 1
                    store(out, landed, at + atom, at + atoms)
                bins[at], bins[at + top] = lowest[k], highest[k]

    return project


@inlined
def _share(position, place, zero):
    """max(1 - |position - place|, 0). Two neighbours' shares add up to 1, as both are nearly exact."""
    rising, falling = position - (place - 1), (place + 1) - position
    return larger(where(rising > falling, falling, rising), zero)
