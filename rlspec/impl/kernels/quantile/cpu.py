"""The quantile loss and its gradient in Numba. Sixteen quantiles meet each target in registers."""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

from functools import cache

from numba import njit
from torch import Tensor

from rlspec.impl.kernels.pieces import REAL, in_pieces, write
from rlspec.impl.kernels.simd import WIDTH, beyond, load, spread, store, where
from rlspec.impl.kernels.simd_across import clipped, doubled, get, inlined, pointer, total, vectors

# Targets are summed in runs of this many, so that a long row keeps its accuracy.
RUN = 256


def launch(quantiles: Tensor, targets: Tensor, kappa: float, loss: Tensor, gradient: Tensor | None) -> None:
    count, samples, size = quantiles.shape[-1], targets.shape[-1], targets.numel()
    body, arrays = compiled(REAL[loss.dtype]), (quantiles, targets, gradient)
    cost = 0.7 * size * -(-count // WIDTH)
    write(
        loss,
        sum(in_pieces(body, arrays, kappa, 1 / size, count, samples, rows=size // samples, nanoseconds=cost)),
    )


@cache
def compiled(real):
    @njit("float64(" + "int64, " * 3 + "float64, " * 2 + "int64, " * 4 + ")", cache=True, nogil=True)
    def quantile_loss(quantiles, targets, gradient, kappa, scale, count, samples, first_row, end_row):
        zero, loss = spread(real(0)), spread(0.0)
        target, width = pointer(targets, zero), (count + WIDTH - 1) // WIDTH
        levels, complements = vectors(width, real), vectors(width, real)
        for i in range(count):
            levels.flat[i] = complements.flat[count - 1 - i] = (i + 0.5) / count
        for row in range(first_row, end_row):
            end, last = (row + 1) * count, (row + 1) * samples
            for column in range(0, count, WIDTH):
                q, slope = load(quantiles, zero, row * count + column, end), zero
                tilts = get(levels, column // WIDTH), get(complements, column // WIDTH)
                for start in range(row * samples, last, RUN):
                    # Two sets of sums, so that no addition waits for the one before.
                    even = odd = zero, zero
                    length = min(RUN, last - start)
                    for j in range(length >> 1):
                        even = _add_pair(even, q - target[start + 2 * j], tilts, kappa)
                        odd = _add_pair(odd, q - target[start + 2 * j + 1], tilts, kappa)
                    if length & 1:
                        even = _add_pair(even, q - target[start + length - 1], tilts, kappa)
                    loss = loss + doubled(where(beyond(count - column), 0, even[0] + odd[0]))
                    slope = slope + (even[1] + odd[1])
                if gradient:
                    store(gradient, slope * scale, row * count + column, end)
        return total(loss) * scale

    return quantile_loss


@inlined
def _add_pair(sums, error, tilts, kappa):
    bounded = clipped(error, -kappa, kappa)
    pull = where(error > 0, tilts[1], tilts[0]) * bounded
    return sums[0] + pull * (error - 0.5 * bounded), sums[1] + pull
