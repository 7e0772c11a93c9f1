"""The cross-entropy and its gradient in Numba, with a row's atoms in the lanes."""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

from functools import cache

import numpy as np
from numba import njit
from torch import Tensor

from rlspec.impl.kernels.pieces import REAL, in_pieces, write
from rlspec.impl.kernels.simd import WIDTH, beyond, exp, load, spread, store, where
from rlspec.impl.kernels.simd_across import doubled, get, larger, largest, put, total, vectors

# Each pass takes about this many elements, so that no row waits for its own reductions.
BLOCK = 1024


def launch(logits: Tensor, target_probs: Tensor, loss: Tensor, gradient: Tensor | None) -> None:
    atoms, size, body = logits.shape[-1], logits.numel(), compiled(REAL[loss.dtype])
    rows, arrays = size // atoms, (logits, target_probs, gradient)
    write(loss, sum(in_pieces(body, arrays, 1 / rows, atoms, rows=rows, nanoseconds=size / 2 + 10 * rows)))


@cache
def compiled(real):
    @njit(
        "float64(" + "int64, " * 3 + "float64, " + "int64, " * 3 + ")",
        cache=True,
        nogil=True,
        error_model="numpy",
    )
    def cross_entropy(logits, targets, gradient, scale, atoms, first_row, end_row):
        zero, loss = spread(real(0)), spread(0.0)
        width = (atoms + WIDTH - 1) // WIDTH
        height = max(BLOCK // (width * WIDTH), 1)
        powers = vectors(height * width, real)
        peaks, sums, masses, logs = np.empty((4, height), real)
        for start in range(first_row, end_row, height):
            rows = min(height, end_row - start)
            for k in range(rows):
                end, peak, mass = (start + k + 1) * atoms, zero - np.inf, spread(0.0)
                for at in range(end - atoms, end, WIDTH):
                    peak = larger(peak, where(beyond(end - at), peak, load(logits, zero, at, end)))
                    mass = mass + doubled(load(targets, zero, at, end))
                peaks[k], masses[k] = largest(peak), total(mass)
            for k in range(rows):
                end, summed = (start + k + 1) * atoms, spread(0.0)
                for vector in range(width):
                    at = end - atoms + vector * WIDTH
                    outside = beyond(end - at)
                    power = where(outside, 0, exp(where(outside, 0, load(logits, zero, at, end) - peaks[k])))
                    put(powers, k * width + vector, power)
                    summed = summed + doubled(power)
                sums[k] = total(summed)
            for k in range(rows):
                logs[k] = np.log(sums[k])
            for k in range(rows):
                end, share = (start + k + 1) * atoms, masses[k] / sums[k]
                for vector in range(width):
                    at = end - atoms + vector * WIDTH
                    target = load(targets, zero, at, end)
                    surprise = logs[k] - (load(logits, zero, at, end) - peaks[k])
                    loss = loss + doubled(where(target == 0, 0, target * surprise))
                    if gradient:
                        power = get(powers, k * width + vector)
                        store(gradient, (power * share - target) * scale, at, end)
        return total(loss) * scale

    return cross_entropy
