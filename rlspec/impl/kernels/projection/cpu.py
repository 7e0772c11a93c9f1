"""The projection in Numba. Positions are found in lanes, and masses are added one at a time."""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

from functools import cache

import numpy as np
from numba import njit
from torch import Tensor

from rlspec.impl.kernels.pieces import REAL, in_pieces
from rlspec.impl.kernels.simd import WIDTH, load, spread, where
from rlspec.impl.kernels.simd_across import clipped, floor, get, pointer, put, vectors

# Rows take turns, since each addition in a row waits for the one before.
ROWS = 8


def launch(
    probs: Tensor, rewards: Tensor, discounts: Tensor, v_min: float, v_max: float, out: Tensor
) -> None:
    atoms, size, body = out.shape[-1], out.numel(), compiled(REAL[out.dtype])
    arrays = probs, rewards, discounts, out
    in_pieces(body, arrays, v_min, (atoms - 1) / (v_max - v_min), atoms, rows=size // atoms, nanoseconds=size)


@cache
def compiled(real):
    @njit("void(" + "int64, " * 4 + "float64, " * 2 + "int64, " * 3 + ")", cache=True, nogil=True)
    def project(probs, rewards, discounts, out, v_min, density, atoms, first_row, end_row):
        zero = spread(real(0))
        paid, discount, bins = pointer(rewards, zero), pointer(discounts, zero), pointer(out, zero)
        block = vectors(3 * ROWS, real)
        for j in range(WIDTH):
            block[0, j] = j
        lanes = get(block, 0)
        # Past 2^24 atoms, float32 may round this up, out of the row.
        last = real(atoms - 2)
        last = np.nextafter(last, real(0)) if int(last) > atoms - 2 else last
        for start in range(first_row, end_row, ROWS):
            height = min(ROWS, end_row - start)
            for at in range(start * atoms, (start + height) * atoms):
                bins[at] = 0
            for column in range(0, atoms, WIDTH):
                steps = lanes + column
                for k in range(height):
                    row = start + k
                    mass = load(probs, zero, row * atoms + column, (row + 1) * atoms)
                    if discount[row] == 0:
                        mass = where(steps == 0, zero + 1, zero)
                    origin = (paid[row] + (discount[row] - real(1)) * real(v_min)) * real(density)
                    position = clipped(origin + discount[row] * steps, 0, atoms - 1)
                    lower = floor(where(position > last, last, where(position > 0, position, 0)))
                    upper_share = (position - lower) * mass
                    put(block, k, lower)
                    put(block, ROWS + k, mass - upper_share)
                    put(block, 2 * ROWS + k, upper_share)
                for j in range(min(WIDTH, atoms - column)):
                    for k in range(height):
                        at = (start + k) * atoms + int(block[k, j])
                        bins[at] += block[ROWS + k, j]
                        bins[at + 1] += block[2 * ROWS + k, j]

    return project
