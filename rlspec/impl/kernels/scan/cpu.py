"""Launch the Numba body, on as many threads as torch is allowed."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlspec.impl.kernels.pages import ask_for_huge_pages
from rlspec.impl.kernels.scan.layout import READS, Scan, allocate, densify
from rlspec.impl.kernels.threads import share_out

# Waking a thread costs about as much as scanning this many elements, or twice as many time-major.
ELEMENTS_PER_THREAD = 1 << 18
# Time-major threads share every step's line of memory, so each needs a long run of it.
COLUMNS_PER_THREAD = 1024
_REALS = {torch.float32: np.float32, torch.float64: np.float64}
_KINDS = {kind: number for number, kind in enumerate(READS)}


def run_if_small(scan: Scan, addresses: list[int]) -> list[Tensor] | None:
    """The outputs, if the arrays at `addresses` can be read as they lie and are not worth a second thread."""
    rewards = scan.rewards
    size, dtype = rewards.numel(), rewards.dtype
    if not (rewards.is_cpu and dtype in _REALS and 0 < size * scan.n < ELEMENTS_PER_THREAD):
        return None
    steps, time_major = rewards.shape[-1], not rewards.is_contiguous()
    rows = size // steps
    if time_major and rewards.stride() != (1, rows):
        return None
    out = last = torch.empty_like(rewards)
    if scan.kind == "vtrace":
        last = torch.empty_like(rewards)
    places = out.data_ptr(), last.data_ptr()
    _compiled(dtype)(_KINDS[scan.kind], *addresses, *places, *scan[7:], rows, steps, time_major, 0, rows)
    return [out] if last is out else [out, last]


def launch(scan: Scan, outputs: list[Tensor], time_major: bool) -> None:
    """Fill `outputs`."""
    out = outputs[0]
    if out.dtype not in _REALS:
        _launch_in_float32(scan, outputs, time_major)
        return
    arrays = [x if x is None or x.stride() == out.stride() else densify(x, time_major) for x in scan.arrays]
    addresses = [0 if x is None else x.data_ptr() for x in (*arrays, out, outputs[-1])]
    size, steps = out.numel(), out.shape[-1]
    rows = size // steps
    body = _compiled(out.dtype)
    arguments = _KINDS[scan.kind], *addresses, *scan.numbers, rows, steps, time_major
    for output in outputs:
        ask_for_huge_pages(output)
    repaid = size // ELEMENTS_PER_THREAD
    if time_major:
        repaid = min(repaid // 2, rows // COLUMNS_PER_THREAD)

    def work(first: int, last: int, owners: object = (arrays, outputs)) -> None:
        body(*arguments, first, last)

    share_out(work, rows, repaid)


def _launch_in_float32(scan: Scan, outputs: list[Tensor], time_major: bool) -> None:
    wide = Scan._make(x.float() if isinstance(x, Tensor) and x.is_floating_point() else x for x in scan)
    results = allocate(wide, time_major)
    launch(wide, results, time_major)
    for output, result in zip(outputs, results, strict=True):
        output.copy_(result)


@cache
def _compiled(dtype: torch.dtype) -> Any:
    from rlspec.impl.kernels.scan import numba_body

    return numba_body.compile_for(_REALS[dtype])
