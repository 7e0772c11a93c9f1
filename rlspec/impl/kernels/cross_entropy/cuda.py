"""The cross-entropy and its gradient in Triton. A program reads its rows three times, twice from cache."""

# Triton's decorators and its `constexpr` are opaque to mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

from rlspec.impl.kernels.launcher import start

ROWS, ATOMS = 16, 16


def launch(logits: Tensor, target_probs: Tensor, loss: Tensor, gradient: Tensor | None) -> None:
    atoms = logits.shape[-1]
    rows = logits.numel() // atoms
    programs = -(-rows // ROWS)
    parts = loss.new_empty(programs)
    start(
        cross_entropy,
        programs,
        (logits, target_probs, parts, gradient),
        (1 / rows, rows, atoms),
        (ROWS, ATOMS),
    )
    torch.sum(parts, 0, out=loss)


@triton.jit(do_not_specialize=["rows", "atoms"])
def cross_entropy(
    logits, targets, parts, gradient, scale: tl.float64, rows: tl.int64, atoms: tl.int64,
    ROWS: tl.constexpr, ATOMS: tl.constexpr,
):  # fmt: skip
    REAL: tl.constexpr = parts.dtype.element_ty
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    lane, weight = tl.arange(0, ATOMS)[None, :], tl.full((), scale, REAL)
    places = row * atoms + lane

    peaks = tl.full((ROWS, ATOMS), -float("inf"), REAL)
    for first in range(0, atoms, ATOMS):
        inside = (row < rows) & (first + lane < atoms)
        peaks = tl.maximum(peaks, tl.load(logits + places + first, inside, -float("inf")))
    peak = tl.where(row < rows, tl.max(peaks, 1)[:, None], 0)

    powers, masses = tl.zeros((ROWS, ATOMS), REAL), tl.zeros((ROWS, ATOMS), REAL)
    for first in range(0, atoms, ATOMS):
        inside = (row < rows) & (first + lane < atoms)
        powers += tl.exp(tl.load(logits + places + first, inside, -float("inf")) - peak)
        masses += tl.load(targets + places + first, inside, 0)
    summed = tl.where(row < rows, tl.sum(powers, 1)[:, None], 1)
    normaliser, share = tl.log(summed), tl.sum(masses, 1)[:, None] / summed

    losses = tl.zeros((ROWS, ATOMS), REAL)
    for first in range(0, atoms, ATOMS):
        inside = (row < rows) & (first + lane < atoms)
        shifted = tl.load(logits + places + first, inside, -float("inf")) - peak
        target = tl.load(targets + places + first, inside, 0)
        losses += target * tl.where(target == 0, 0, normaliser - shifted)
        if gradient is not None:
            tl.store(gradient + places + first, (tl.exp(shifted) * share - target) * weight, inside)
    tl.store(parts + tl.program_id(0), tl.sum(losses) * weight)
