"""The projection in Triton. Each atom gathers the few masses that land near it, so there are no atomics."""

# Triton's decorators and its `constexpr` are opaque to mypy.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import triton
import triton.language as tl
from torch import Tensor

from rlspec.impl.kernels.launcher import start

ROWS, ATOMS = 8, 64


def launch(
    probs: Tensor, rewards: Tensor, discounts: Tensor, v_min: float, v_max: float, out: Tensor
) -> None:
    rows, atoms = rewards.numel(), out.shape[-1]
    numbers = v_min, (atoms - 1) / (v_max - v_min), rows, atoms
    start(project, -(-rows // ROWS), (probs, rewards, discounts, out), numbers, (ROWS, ATOMS))


@triton.jit(do_not_specialize=["rows", "atoms"])
def project(
    probs, rewards, discounts, out, v_min: tl.float64, density: tl.float64, rows: tl.int64, atoms: tl.int64,
    ROWS: tl.constexpr, ATOMS: tl.constexpr,
):  # fmt: skip
    REAL: tl.constexpr = out.dtype.element_ty
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    lane, present, top = tl.arange(0, ATOMS)[None, :].to(tl.int64), row < rows, (atoms - 1).to(REAL)
    paid, discount = tl.load(rewards + row, present, 0), tl.load(discounts + row, present, 0)
    origin = (paid + (discount - 1) * tl.full((), v_min, REAL)) * tl.full((), density, REAL)
    # A terminal state's distribution may be NaN, so all its mass is taken to be on its first atom.
    live = present & (discount != 0)
    step = tl.where(live, discount, 1)

    # The two end atoms also take all that is clipped.
    lowest, highest = tl.zeros((ROWS, ATOMS), REAL), tl.zeros((ROWS, ATOMS), REAL)
    for block in range(0, atoms, ATOMS):
        source = block + lane
        mass = _mass(probs + row * atoms, source, live, atoms)
        position = origin + discount * source.to(REAL)
        lowest += mass * _clipped(1 - position, 1)
        highest += mass * _clipped(position - (top - 1), 1)
    tl.store(out + row * atoms, tl.sum(lowest, 1)[:, None], present)
    tl.store(out + row * atoms + atoms - 1, tl.sum(highest, 1)[:, None], present)

    # Sources within one atom of a place lie in a window 2 / |discount| wide.
    window = tl.max(_index(tl.where(live, 2 / tl.abs(step) + 2, 1), top + 1))
    for block in range(0, atoms - 1, ATOMS):
        atom = block + lane
        place = atom.to(REAL)
        edge = (place - tl.where(step > 0, 1, -1) - origin) / step
        first = tl.where(live, _index(edge, top), 0)
        landed = tl.zeros((ROWS, ATOMS), REAL)
        for offset in range(window):
            near = first + offset
            distance = tl.abs(origin + discount * near.to(REAL) - place)
            landed += _mass(probs + row * atoms, near, live, atoms) * _clipped(1 - distance, 1)
        tl.store(out + row * atoms + atom, landed, present & (atom > 0) & (atom < atoms - 1))


@triton.jit
def _mass(row, source, live, atoms):
    return tl.where(~live & (source == 0), 1, tl.load(row + source, live & (source < atoms), 0))


@triton.jit
def _clipped(value, high):
    """To [0, high], keeping a NaN."""
    return tl.where(value < 0, 0, tl.where(value > high, high, value))


@triton.jit
def _index(value, high):
    """Rounded down into [0, high]. NaN gives 0."""
    return tl.where(value > 0, tl.where(value > high, high, value), 0).to(tl.int64)
