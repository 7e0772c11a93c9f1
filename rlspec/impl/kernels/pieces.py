"""Run a Numba body on pieces of a batch that its size alone fixes, so that sums ignore the thread count."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlspec.impl.kernels.simd import WIDTH
from rlspec.impl.kernels.threads import share_out

# Less work than this does not repay waking a thread.
NANOSECONDS_A_PIECE = 100_000
MOST_PIECES = 32
REAL = {torch.float32: np.float32, torch.float64: np.float64}


def in_pieces(
    body: Callable[..., Any], arrays: tuple[Tensor | None, ...], *others: float, rows: int, nanoseconds: float
) -> list[Any]:
    """Each piece's `body(*addresses, *others, first_row, end_row)`. An absent array has the address 0.

    `nanoseconds` is a rough cost of all the rows.
    """
    addresses = [0 if array is None else array.data_ptr() for array in arrays]
    if nanoseconds < 2 * NANOSECONDS_A_PIECE:
        return [body(*addresses, *others, 0, rows)]
    groups = -(-rows // WIDTH)
    # A power of two, which most thread counts divide.
    pieces = 1 << int(min(nanoseconds / NANOSECONDS_A_PIECE, groups, MOST_PIECES)).bit_length() - 1
    bounds = [min(groups * piece // pieces * WIDTH, rows) for piece in range(pieces + 1)]
    results = [None] * pieces

    def work(first: int, end: int, owners: object = arrays) -> None:
        for piece in range(first, end):
            results[piece] = body(*addresses, *others, bounds[piece], bounds[piece + 1])

    share_out(work, pieces, pieces)
    return results


def write(out: Tensor, value: float) -> None:
    """Set a scalar. `fill_` is slower, and raises where float32 should overflow."""
    kind = ctypes.c_float if out.dtype is torch.float32 else ctypes.c_double
    kind.from_address(out.data_ptr()).value = value
