"""The cross-entropy and its gradient in Numba, with a row's atoms in the lanes."""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import math
from functools import cache

import numpy as np
from llvmlite import ir
from numba import njit
from numba.extending import intrinsic
from torch import Tensor

from rlspec.impl.kernels.pieces import REAL, in_pieces, write
from rlspec.impl.kernels.simd import WIDTH, beyond, load, spread, store, where
from rlspec.impl.kernels.simd_across import doubled, get, larger, largest, put, total, vectors

# Each pass takes about this many vectors, so that no row waits for its own reductions.
BLOCK = 64
# log(2) is split so that a whole number times its head is exact.
_LOG_2_HEAD, _LOG_2_EXCESS = 355 / 512, 2.1219444005469058e-4


def launch(logits: Tensor, target_probs: Tensor, loss: Tensor, gradient: Tensor | None) -> None:
    atoms, size, body = logits.shape[-1], logits.numel(), compiled(REAL[loss.dtype])
    rows, arrays = size // atoms, (logits, target_probs, gradient)
    write(loss, sum(in_pieces(body, arrays, 1 / rows, atoms, rows=rows, nanoseconds=size / 4 + 12 * rows)))


@cache
def compiled(real):
    @njit(
        "float64(" + "int64, " * 3 + "float64, " + "int64, " * 3 + ")",
        cache=True,
        nogil=True,
        error_model="numpy",
    )
    def cross_entropy(logits, targets, gradient, scale, atoms, first_row, end_row):
        zero, loss = spread(real(0)), 0.0
        width = (atoms + WIDTH - 1) // WIDTH
        height, padding = (
            min(max(BLOCK // width, 1), end_row - first_row),
            beyond(atoms - (width - 1) * WIDTH),
        )
        block, (peaks, sums, masses) = vectors(height * width, real), np.empty((3, height), real)
        for start in range(first_row, end_row, height):
            rows, crossed = min(height, end_row - start), spread(0.0)
            for k in range(rows):
                at, peak = (start + k) * atoms, zero - np.inf
                for vector in range(width):
                    row = load(logits, zero, at + vector * WIDTH, at + atoms)
                    row = where(padding, -np.inf, row) if vector == width - 1 else row
                    peak = larger(peak, row)
                    put(block, k * width + vector, row)
                peaks[k] = largest(peak)
            for k in range(rows):
                at, peak, summed, mass, dot = (start + k) * atoms, peaks[k], zero, zero, zero
                for vector in range(width):
                    shifted = get(block, k * width + vector) - peak
                    target, power = load(targets, zero, at + vector * WIDTH, at + atoms), _decay(shifted)
                    put(block, k * width + vector, power)
                    summed, mass = summed + power, mass + target
                    dot = where(target == 0, dot, dot + target * shifted)
                sums[k], masses[k], crossed = total(summed), total(mass), crossed + doubled(dot)
            loss -= total(crossed)
            for k in range(rows):
                loss += masses[k] * np.float64(np.log(sums[k])) if masses[k] != 0 else 0
            for k in range(rows if gradient else 0):
                at, share = (start + k) * atoms, masses[k] / sums[k]
                for vector in range(width):
                    target = load(targets, zero, at + vector * WIDTH, at + atoms)
                    slope = (get(block, k * width + vector) * share - target) * scale
                    store(gradient, slope, at + vector * WIDTH, at + atoms)
        return loss * scale

    return cross_entropy


@intrinsic
def _decay(typing, lanes):
    """e^x for x <= 0, and 0 where that is subnormal. `simd.exp` is twice as long, and scalar in float64."""
    bits = lanes.dtype.bitwidth
    limits, degree = np.finfo(f"float{bits}"), 7 if bits == 32 else 13

    def generate(context, builder, signature, arguments):
        (x,) = arguments

        def multiply_add(*terms):
            a, b, c = (x.type(y) if isinstance(y, float) else y for y in terms)
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        # e^x = 2^k e^r. Adding `offset` rounds to k, and leaves the exponent field of 2^k in the lowest bits.
        offset = 1.5 * 2**limits.nmant + limits.maxexp - 1
        rounded = multiply_add(x, math.log2(math.e), offset)
        k = builder.fsub(rounded, x.type(offset))
        r = multiply_add(k, _LOG_2_EXCESS, multiply_add(k, -_LOG_2_HEAD, x))
        # Two terms of the series at a time, which halves the wait.
        square, series = builder.fmul(r, r), None
        for n in range(degree, 0, -2):
            terms = multiply_add(r, 1 / math.factorial(n), 1 / math.factorial(n - 1))
            series = terms if series is None else multiply_add(series, square, terms)
        integers = ir.VectorType(ir.IntType(bits), WIDTH)
        power = builder.bitcast(
            builder.shl(builder.bitcast(rounded, integers), integers(limits.nmant)), x.type
        )
        tiny = builder.fcmp_ordered("<", x, x.type(limits.minexp * math.log(2)))
        return builder.select(tiny, x.type(0.0), builder.fmul(series, power))

    return lanes(lanes), generate
