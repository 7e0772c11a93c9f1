"""Launch the Triton body, with a tiling for the arrays' shape."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from rlspec.impl.kernels.launcher import start
from rlspec.impl.kernels.scan.layout import Scan, densify
from rlspec.impl.kernels.scan.triton_body import scan_kernel

# Loads are this many elements wide when every length, stride and address allows.
ALIGN = 4


class Tiling(NamedTuple):
    """A program's tile, its warps, the depth of its load pipeline, and how many pieces time is cut into."""

    rows: int
    steps: int
    warps: int
    stages: int
    chunks: int = 1


class Plan(NamedTuple):
    """All of a launch that follows from the arrays' shapes and strides."""

    programs: int
    chunks: int
    warps: int
    sizes: tuple[int, ...]
    constants: tuple[Any, ...]


def choose_tiling(kind: str, rows: int, steps: int, time_major: bool) -> Tiling:
    """One of a few tiles, tuned on an H100. Time is cut up only if the rows cannot fill the device."""
    if time_major:
        if kind == "n_step":
            return Tiling(32, 32, 4, 1, cdiv(steps, 32))
        if rows >= 8192:
            return Tiling(32, 16, 1, 3)
        if rows >= 2048 or steps <= 128:
            return Tiling(16, 64, 4, 3)
        if rows >= 512 or steps <= 4096:
            return Tiling(8, 256, 8, 2)
        return Tiling(32, 16, 1, 3, cdiv(1024, cdiv(rows, 32)))
    if rows < 512 and steps > 4096 and kind != "n_step":
        if rows >= 48 or steps <= 32768:
            return Tiling(1, 2048, 16, 3)
        return Tiling(1, 512, 4, 1, cdiv(8192, rows))
    width = min(max(next_power_of_2(steps), 32), 512)
    return Tiling(512 // width, width, 4, 1, cdiv(steps, width) if kind == "n_step" else 1)


def launch(scan: Scan, outputs: list[Tensor], time_major: bool) -> None:
    """Fill `outputs`."""
    out = outputs[0]
    arrays = [scan.rewards if array is None else array for array in scan.arrays]
    plan = _plan(scan.kind, out.dtype, time_major, out.shape, *[x.stride() for x in arrays])
    if plan is None:
        arrays = [_as_matrix(array, time_major) for array in arrays]
        plan = _plan(scan.kind, out.dtype, time_major, arrays[0].shape, *[x.stride() for x in arrays])
        assert plan is not None

    carries, numbers = out, (*scan.numbers, *plan.sizes)
    if plan.chunks > 1 and scan.kind != "n_step":
        # Reduce each chunk of time to one step, and scan those first.
        wide = torch.promote_types(out.dtype, torch.float32)
        offsets = out.new_empty((arrays[0].shape[0], plan.chunks), dtype=wide)
        decays, carries = torch.empty_like(offsets), torch.empty_like(offsets)
        start(
            scan_kernel,
            plan.programs,
            (*arrays, offsets, decays, carries),
            numbers,
            (*plan.constants, True),
            plan.warps,
        )
        launch(Scan("linear", offsets, decays), [carries], False)
    start(
        scan_kernel,
        plan.programs,
        (*arrays, out, outputs[-1], carries),
        numbers,
        (*plan.constants, False),
        plan.warps,
    )


def _as_matrix(array: Tensor, time_major: bool) -> Tensor:
    """[rows, T] with stride 1 along the inner axis, as a view if there is one."""
    matrix = array.reshape(-1, array.shape[-1])
    return matrix if matrix.stride(0 if time_major else 1) == 1 else densify(matrix, time_major)


@lru_cache(maxsize=1024)
def _plan(
    kind: str, dtype: torch.dtype, time_major: bool, shape: torch.Size, *strides: tuple[int, ...]
) -> Plan | None:
    """None unless the arrays are matrices whose inner axis is dense."""
    inner = 0 if time_major else 1
    if len(shape) != 2 or (shape[inner] > 1 and any(stride[inner] != 1 for stride in strides)):
        return None
    rows, steps = shape
    tiling = choose_tiling(kind, rows, steps, time_major)
    blocks = cdiv(cdiv(steps, tiling.steps), tiling.chunks)
    chunks = cdiv(steps, blocks * tiling.steps)
    outer = [stride[1 - inner] for stride in strides]
    align = 1 if any(size % ALIGN for size in (*outer, shape[inner])) else ALIGN
    lengths = (rows // align, steps) if time_major else (rows, steps // align)
    sizes = *(stride // align for stride in outer), *lengths, chunks, blocks
    # A float64 pipeline would outgrow the shared memory of most cards.
    stages = 1 if dtype == torch.float64 else tiling.stages
    constants = kind, time_major, align, tiling.rows, tiling.steps, stages
    return Plan(cdiv(rows, tiling.rows) * chunks, chunks, tiling.warps, sizes, constants)
