"""The quantile loss and its gradient in Triton. A thread holds a quantile, and walks its row's targets."""

# Triton's decorators and its `constexpr` are opaque to mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

from rlspec.impl.kernels.launcher import start

# RUN targets are loaded together, and summed before they join the total.
BLOCK, RUN = 128, 8


def launch(quantiles: Tensor, targets: Tensor, kappa: float, loss: Tensor, gradient: Tensor | None) -> None:
    numbers = kappa, 1 / targets.numel(), quantiles.numel(), quantiles.shape[-1], targets.shape[-1]
    programs = -(-quantiles.numel() // BLOCK)
    parts = loss.new_empty(programs)
    start(quantile_loss, programs, (quantiles, targets, parts, gradient), numbers, (BLOCK, RUN))
    torch.sum(parts, 0, out=loss)


@triton.jit(do_not_specialize=["size", "count", "samples"])
def quantile_loss(
    quantiles, targets, parts, gradient, kappa: tl.float64, scale: tl.float64,
    size: tl.int64, count: tl.int64, samples: tl.int64, BLOCK: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    REAL: tl.constexpr = parts.dtype.element_ty
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, row, rank = at < size, targets + at // count * samples, at % count
    level, complement = (
        (rank.to(REAL) + 0.5) / count.to(REAL),
        ((count - rank).to(REAL) - 0.5) / count.to(REAL),
    )
    q, bound, weight = tl.load(quantiles + at, inside, 0), tl.full((), kappa, REAL), tl.full((), scale, REAL)
    losses, slopes = tl.zeros((BLOCK,), REAL), tl.zeros((BLOCK,), REAL)
    partners = tl.where(inside, samples, 0)
    for first in range(0, samples, RUN):
        loss, slope = tl.zeros((BLOCK,), REAL), tl.zeros((BLOCK,), REAL)
        for k in tl.static_range(RUN):
            paired = first + k < partners
            error = tl.where(paired, q - tl.load(row + first + k, paired, 0), 0)
            bounded = tl.where(error > bound, bound, tl.where(error < -bound, -bound, error))
            pull = tl.where(error > 0, complement, level) * bounded
            loss += pull * (error - 0.5 * bounded)
            slope += pull
        losses += loss
        slopes += slope
    if gradient is not None:
        tl.store(gradient + at, slopes * weight, inside)
    tl.store(parts + tl.program_id(0), tl.sum(losses * weight))
