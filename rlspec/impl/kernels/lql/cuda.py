"""LQL's loss and its gradient in Triton.

`summarise` reduces each chunk's steps to a few numbers. In `pair`, a thread holds one q, and walks on
through its lower bounds and back through its upper ones, so no two threads add to one place. `weigh`
divides by the counts, which are known only then.
"""

# Triton's decorators and its `constexpr` are opaque to mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

from rlspec.impl.kernels.launcher import start

# A program looks for the end of its episodes once in RUN distances.
BLOCK, RUN = 128, 8
# The bits of a chunk's links: no episode ends inside it, and none from its last step to the next chunk.
WHOLE, LINKED = tl.constexpr(1), tl.constexpr(2)


def launch(
    q: Tensor, next_values: Tensor, rewards: Tensor, terminated: Tensor, truncated: Tensor,
    gamma: float, hinge_weight: float, chunk_size: float, loss: Tensor, gradient: Tensor | None,
) -> None:  # fmt: skip
    size, cells, own = q.numel(), next_values.numel(), int(chunk_size)
    stride, programs = rewards.numel() // cells, -(-size // BLOCK)
    summaries, links = q.new_empty(3, cells), q.new_empty(cells, dtype=torch.int8)
    arrays = next_values, rewards, terminated, truncated, summaries, links
    start(summarise, -(-cells // BLOCK), arrays, (gamma, gamma**own, cells, stride, own), (BLOCK,))

    slopes = None if gradient is None else q.new_empty(3, size)
    parts = q.new_empty(6, programs, dtype=torch.float64)
    numbers = gamma ** (stride - own), gamma**stride, size, cells, size // cells, q.shape[-1]
    start(pair, programs, (q, summaries, links, parts, slopes), numbers, (BLOCK, RUN))

    programs = 1 if gradient is None else programs
    start(weigh, programs, (parts.sum(1), slopes, loss, gradient), (hinge_weight, size), (BLOCK,))


@triton.jit(do_not_specialize=["cells", "stride", "own"])
def summarise(
    next_values, rewards, terminated, truncated, summaries, links, gamma: tl.float64, after_chunk: tl.float64,
    cells: tl.int64, stride: tl.int64, own: tl.int64, BLOCK: tl.constexpr,
):  # fmt: skip
    """Each chunk's target, its rewards up to the next chunk, the start of its upper gaps, and its links."""
    REAL: tl.constexpr = summaries.dtype.element_ty
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, discount, across = at < cells, tl.full((), gamma, REAL), tl.full((), after_chunk, REAL)
    earned, skipped = tl.zeros((BLOCK,), REAL), tl.zeros((BLOCK,), REAL)
    whole, linked = inside, inside
    for back in range(stride):
        k = stride - 1 - back
        step = at * stride + k
        reward = tl.load(rewards + step, inside, 0)
        alive = (tl.load(terminated + step, inside, 0) == 0) & (tl.load(truncated + step, inside, 0) == 0)
        earned = tl.where(k < own, reward + discount * earned, earned)
        skipped = tl.where(k < own, skipped, reward + discount * skipped)
        whole, linked = whole & (alive | (k >= own - 1)), linked & (alive | (k < own - 1))
    value = tl.load(next_values + at, inside, 0)
    dead = tl.load(terminated + at * stride + own - 1, inside, 0) != 0
    tl.store(summaries + at, earned + across * tl.where(dead, 0, value), inside)
    tl.store(summaries + cells + at, earned + across * skipped, inside)
    tl.store(summaries + 2 * cells + at, skipped - value, inside)
    tl.store(links + at, (whole.to(tl.int32) * WHOLE + linked.to(tl.int32) * LINKED).to(tl.int8), inside)


@triton.jit(do_not_specialize=["size", "cells", "critics", "chunks"])
def pair(
    q, summaries, links, parts, slopes, after_skipped: tl.float64, after_stride: tl.float64,
    size: tl.int64, cells: tl.int64, critics: tl.int64, chunks: tl.int64,
    BLOCK: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    """For TD errors, lower gaps and upper gaps: a program's squares and counts, and half each q's slope."""
    REAL: tl.constexpr = summaries.dtype.element_ty
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, chunk = at < size, at % chunks
    cell = at // (critics * chunks) * chunks + chunk
    targets, earnings, upper_starts = summaries + cell, summaries + cells + cell, summaries + 2 * cells + cell
    onward, across = tl.full((), after_skipped, REAL), tl.full((), after_stride, REAL)
    earlier, later = chunk.to(tl.int32), (chunks - 1 - chunk).to(tl.int32)

    online, link = tl.load(q + at, inside, 0), tl.load(links + cell, inside, 0)
    whole = (link & WHOLE) != 0
    error = tl.where(whole, online - tl.load(targets, inside, 0), 0)
    ahead, behind = link == WHOLE + LINKED, whole
    between, logged = tl.load(earnings, inside, 0), online
    lower_squares, lower_slope = tl.zeros((BLOCK,), REAL), tl.zeros((BLOCK,), REAL)
    upper_squares, upper_slope = tl.zeros((BLOCK,), REAL), tl.zeros((BLOCK,), REAL)
    lower_count, upper_count = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.int32)
    power, passed = tl.full((), 1, REAL), tl.full((), 0, tl.int32)
    while tl.max(((ahead & (passed < later)) | (behind & (passed < earlier))).to(tl.int32)) > 0:
        for k in tl.static_range(1, RUN + 1):
            # Loads are masked by the row alone, so that none waits for another.
            distance = passed + k
            exists = inside & (distance <= earlier)
            link = tl.load(links + cell - distance, exists, 0)
            behind = behind & ((link & LINKED) != 0)
            gap = _hinge(tl.load(upper_starts - distance, exists, 0) + onward * logged, behind)
            upper_squares += gap * gap
            upper_slope += gap * (onward * power)
            upper_count += behind.to(tl.int32)
            behind = behind & ((link & WHOLE) != 0)
            logged = tl.load(earnings - distance, exists, 0) + across * logged

            power *= across
            exists = inside & (distance <= later)
            link = tl.load(links + cell + distance, exists, 0)
            ahead = ahead & ((link & WHOLE) != 0)
            gap = _hinge(between + power * tl.load(targets + distance, exists, 0) - online, ahead)
            lower_squares += gap * gap
            lower_slope -= gap
            lower_count += ahead.to(tl.int32)
            ahead = ahead & ((link & LINKED) != 0)
            between += power * tl.load(earnings + distance, exists, 0)
        passed += RUN

    _report(parts, slopes, 0, error * error, whole, error, at, size)
    _report(parts, slopes, 1, lower_squares, lower_count, lower_slope, at, size)
    _report(parts, slopes, 2, upper_squares, upper_count, upper_slope, at, size)


@triton.jit
def _hinge(gap, valid):
    """max(gap, 0), keeping a NaN."""
    return tl.where(valid, tl.where(gap < 0, 0, gap), 0)


@triton.jit
def _report(parts, slopes, TERM: tl.constexpr, squares, count, slope, at, size):
    programs = tl.num_programs(0).to(tl.int64)
    tl.store(parts + TERM * programs + tl.program_id(0), tl.sum(squares.to(tl.float64)))
    tl.store(parts + (3 + TERM) * programs + tl.program_id(0), tl.sum(count.to(tl.int64)).to(tl.float64))
    if slopes is not None:
        tl.store(slopes + TERM * size + at, slope, at < size)


@triton.jit(do_not_specialize=["size"])
def weigh(totals, slopes, loss, gradient, hinge_weight: tl.float64, size: tl.int64, BLOCK: tl.constexpr):
    REAL: tl.constexpr = loss.dtype.element_ty
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value, slope = tl.full((), 0, tl.float64), tl.zeros((BLOCK,), REAL)
    for term in tl.static_range(3):
        weight = tl.full((), hinge_weight if term > 0 else 1, tl.float64)
        weight /= tl.maximum(tl.load(totals + 3 + term), 1)
        value += weight * tl.load(totals + term)
        if gradient is not None:
            slope += weight.to(REAL) * tl.load(slopes + term * size + at, at < size, 0)
    if gradient is not None:
        tl.store(gradient + at, 2 * slope, at < size)
    tl.store(loss, value.to(REAL), tl.program_id(0) == 0)
