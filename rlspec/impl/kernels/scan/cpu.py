"""Launch the Numba body, on as many threads as torch is allowed."""

import ctypes
import mmap
import sys
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlspec.impl.kernels.scan import numba_body
from rlspec.impl.kernels.scan.layout import Scan, allocate, densify
from rlspec.impl.kernels.threads import share_out

# Waking a thread costs about as much as scanning this many elements, or twice as many time-major.
ELEMENTS_PER_THREAD = 1 << 18
# Time-major threads share every step's line of memory, so each needs a long run of it.
COLUMNS_PER_THREAD = 1024
HUGE_PAGE_ELEMENTS = 1 << 22


def launch(scan: Scan, outputs: list[Tensor], time_major: bool) -> None:
    """Fill `outputs`."""
    out = outputs[0]
    dtype = out.dtype
    if dtype.itemsize < 4:
        _launch_in_float32(scan, outputs, time_major)
        return
    # `arrays` owns any copies until the body has finished with their addresses.
    arrays, addresses, strides = [], [], out.stride()
    for array in scan.arrays:
        if array is not None and array.stride() != strides:
            array = densify(array, time_major)
            arrays.append(array)
        addresses.append(0 if array is None else array.data_ptr())
    size, steps = out.numel(), out.shape[-1]
    rows = size // steps
    body, kind = _compiled(dtype), numba_body.KINDS.index(scan.kind)
    arguments = (
        kind,
        *addresses,
        out.data_ptr(),
        outputs[-1].data_ptr(),
        *scan.numbers,
        rows,
        steps,
        time_major,
    )
    if size < 2 * ELEMENTS_PER_THREAD:
        body(*arguments, 0, rows)
        return
    if size >= HUGE_PAGE_ELEMENTS and sys.platform == "linux":
        _ask_for_huge_pages(outputs)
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


def _ask_for_huge_pages(outputs: list[Tensor]) -> None:
    """Faulting a large output in 4 kB at a time takes longer than the scan. NumPy gives the same hint."""
    for output in outputs:
        skip = -output.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(output.data_ptr() + skip), ctypes.c_size_t(output.nbytes - skip)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


@cache
def _compiled(dtype: torch.dtype) -> Any:
    return numba_body.compile_for(np.float32 if dtype == torch.float32 else np.float64)
