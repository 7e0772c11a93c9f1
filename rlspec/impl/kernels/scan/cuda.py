"""Launch the Triton body: choose a tiling, and keep the cost of a repeated launch low."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.runtime import driver

from rlspec.impl.kernels.scan.layout import Scan, densify
from rlspec.impl.kernels.scan.triton_body import scan_kernel

# Loads are this many elements wide when every length, stride and address allows.
ALIGN = 4
_SEVERAL_DEVICES = torch.cuda.device_count() > 1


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
    arguments: tuple[Any, ...]
    launchers: dict[tuple[int, ...], Any]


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
    device = out.get_device()
    if _SEVERAL_DEVICES and device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return launch(scan, outputs, time_major)
    arrays = [scan.rewards if array is None else array for array in scan.arrays]
    plan = _plan(scan.kind, out.dtype, device, time_major, out.shape, *[x.stride() for x in arrays])
    if plan is None:
        arrays = [_as_matrix(array, time_major) for array in arrays]
        plan = _plan(scan.kind, out.dtype, device, time_major, arrays[0].shape, *[x.stride() for x in arrays])
        assert plan is not None

    carries = out
    if plan.chunks > 1 and scan.kind != "n_step":
        # Reduce each chunk of time to one step, and scan those first.
        wide = torch.promote_types(out.dtype, torch.float32)
        offsets = out.new_empty((arrays[0].shape[0], plan.chunks), dtype=wide)
        decays, carries = torch.empty_like(offsets), torch.empty_like(offsets)
        _start(plan, device, (*arrays, offsets, decays, carries), scan.numbers, True)
        launch(Scan("linear", offsets, decays), [carries], False)
    _start(plan, device, (*arrays, out, outputs[-1], carries), scan.numbers, False)
    return None


def _as_matrix(array: Tensor, time_major: bool) -> Tensor:
    """[rows, T] with stride 1 along the inner axis, as a view if there is one."""
    matrix = array.reshape(-1, array.shape[-1])
    return matrix if matrix.stride(0 if time_major else 1) == 1 else densify(matrix, time_major)


@lru_cache(maxsize=1024)
def _plan(
    kind: str, dtype: torch.dtype, device: int, time_major: bool, shape: torch.Size, *strides: tuple[int, ...]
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
    wide, stages = (tl.float64, 1) if dtype == torch.float64 else (tl.float32, tiling.stages)
    constants = kind, wide, time_major, align, tiling.rows, tiling.steps, stages
    return Plan(cdiv(rows, tiling.rows) * chunks, chunks, tiling.warps, (*sizes, *constants), {})


def _start(
    plan: Plan, device: int, tensors: tuple[Tensor, ...], numbers: tuple[Any, ...], summarise: bool
) -> None:
    """Triton's own dispatch costs more than a small scan, so it is asked only once for each variant."""
    addresses = list(map(Tensor.data_ptr, tensors))
    # Beyond what the plan fixes, Triton specialises only on whether each address is a multiple of 16.
    variant = summarise, *[address & 15 for address in addresses]
    if launcher := plan.launchers.get(variant):
        stream = driver.active.get_current_stream(device)
        launcher(*addresses, *numbers, *plan.arguments, summarise, stream=stream)
        return
    arguments = *tensors, *numbers, *plan.arguments, summarise
    if compiled := scan_kernel[(plan.programs,)](*arguments, num_warps=plan.warps):
        plan.launchers[variant] = compiled[plan.programs, 1, 1]
