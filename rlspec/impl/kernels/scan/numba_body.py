"""The Numba body of the scan.

Arrays are dense: rows of steps or, time-major, steps of rows. Either way one loop runs backwards through
memory, sixteen elements at a time. Batch-major they are consecutive steps, solved in registers; time-major
they are sixteen rows at one step.
"""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import numpy as np
from numba import njit

from rlspec.impl.kernels.simd import WIDTH, ahead, beyond, every, exp, first, load, spread, store, where
from rlspec.impl.kernels.simd_across import inlined

# In the order of `layout.READS`.
GAE, DISCOUNTED, TD_LAMBDA, N_STEP, VTRACE, RETRACE, LINEAR = range(7)


def compile_for(real: type):
    """The body for float32 or float64: one compilation, cached on disk, serves every kind and size."""

    @njit("void(" + "int64, " * 9 + "float64, " * 4 + "int64, " * 6 + ")", cache=True, nogil=True)
    def scan_rows(
        kind,
        rewards,
        values,
        next_values,
        log_ratios,
        terminated,
        truncated,
        out,
        second_out,
        gamma,
        lam,
        rho_max,
        c_max,
        n,
        rows,
        steps,
        time_major,
        first_row,
        end_row,
    ):
        """Scan rows first_row to end_row - 1 of the arrays at these addresses."""
        zero, flags, size = spread(real(0)), beyond(0), rows * steps
        if time_major:
            lines, line_stride, start, length, stride = steps, rows, first_row, end_row - first_row, rows
        else:
            lines, line_stride, start, length, stride = (
                end_row - first_row,
                steps,
                first_row * steps,
                steps,
                1,
            )
        # Time-major, y at the next step of each row.
        carries = np.zeros(length + WIDTH if time_major else 0, real)
        for line in range(lines - 1, -1, -1):
            line_start, carry = start + line * line_stride, zero
            for column in range((length - 1) // WIDTH * WIDTH, -1, -WIDTH):
                at, end = line_start + column, line_start + length
                left = steps - (line if time_major else column)

                if kind == N_STEP:
                    # Horner's rule over each window, from its far end.
                    window = min(n, left)
                    result = load(next_values, zero, at + (window - 1) * stride, size)
                    for k in range(window - 1, -1, -1):
                        there = at + k * stride
                        cut = load(truncated, flags, there, size)
                        if not time_major and left - k <= WIDTH:
                            cut = cut | beyond(left - k - 1)
                        reached = where(cut, load(next_values, zero, there, size), result)
                        r = load(rewards, zero, there, size)
                        result = where(load(terminated, flags, there, size), r, r + gamma * reached)
                    store(out, result, at, end)
                    continue

                r = load(rewards, zero, at, size)
                # Lanes at or past their row's last step.
                cut = beyond((left - 1) * WIDTH if time_major else left - 1)
                v = reached = one_step = rho = zero
                if kind != DISCOUNTED and kind != TD_LAMBDA:
                    v = load(values, zero, at, size)
                if kind != LINEAR:
                    dead = load(terminated, flags, at, size)
                    cut = cut | dead | load(truncated, flags, at, size)
                    reached = where(dead, zero, load(next_values, zero, at, size))
                    one_step = r + gamma * reached
                if kind == GAE:
                    offset, decay = one_step - v, zero + gamma * lam
                elif kind == DISCOUNTED:
                    offset, decay = where(cut, one_step, r), zero + gamma
                elif kind == TD_LAMBDA:
                    offset, decay = where(cut, one_step, r + gamma * (1 - lam) * reached), zero + gamma * lam
                elif kind == LINEAR:
                    offset, decay = r, v
                else:
                    # V-trace scans targets - values. Retrace scans c (G - q), and reads G off the next step.
                    ratio = exp(load(log_ratios, zero, at, size))
                    c = _clip(ratio, c_max) if kind == VTRACE else lam * _clip(ratio, 1.0)
                    rho = _clip(ratio, rho_max) if kind == VTRACE else c
                    offset, decay = rho * (one_step - v), gamma * c
                decay = where(cut, zero, decay)

                if time_major:
                    following = load(carries.ctypes.data, zero, column, column + WIDTH)
                    y = _apply(offset, decay, following)
                    store(carries.ctypes.data, y, column, column + WIDTH)
                else:
                    y = _solve(offset, decay, carry)
                    following, carry = ahead(y, carry, 1), first(y)

                if kind == VTRACE:
                    reached = where(cut, reached, following + load(values, zero, at + stride, size))
                    store(second_out, rho * (r + gamma * reached - v), at, end)
                    y = y + v
                elif kind == RETRACE:
                    y = where(cut, one_step, one_step + gamma * following)
                store(out, y, at, end)

    return scan_rows


@inlined
def _solve(offset, decay, carry):
    """Solve sixteen steps by doubling. Only the last multiply-add has to wait for the carry."""
    total, product = offset + decay * ahead(offset, 0.0, 1), decay * ahead(decay, 1.0, 1)
    total, product = total + product * ahead(total, 0.0, 2), product * ahead(product, 1.0, 2)
    total, product = total + product * ahead(total, 0.0, 4), product * ahead(product, 1.0, 4)
    total, product = total + product * ahead(total, 0.0, 8), product * ahead(product, 1.0, 8)
    y = total + product * carry
    if every(y == y):
        return y
    # A zero decay fails to cut only before a NaN or an infinity, and then leaves a NaN: select instead.
    total, product = _compose(offset, decay, ahead(offset, 0.0, 1), ahead(decay, 1.0, 1))
    total, product = _compose(total, product, ahead(total, 0.0, 2), ahead(product, 1.0, 2))
    total, product = _compose(total, product, ahead(total, 0.0, 4), ahead(product, 1.0, 4))
    total, product = _compose(total, product, ahead(total, 0.0, 8), ahead(product, 1.0, 8))
    return _apply(total, product, carry)


@inlined
def _apply(offset, decay, later):
    return where(decay == 0.0, offset, offset + decay * later)


@inlined
def _compose(offset, decay, later_offset, later_decay):
    return _apply(offset, decay, later_offset), where(decay == 0.0, decay, decay * later_decay)


@inlined
def _clip(value, ceiling):
    """The smaller of the two, keeping a NaN."""
    return where(value > ceiling, ceiling, value)
