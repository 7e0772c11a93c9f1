"""Faulting a large output in 4 kB at a time takes longer than filling it. NumPy gives the same hint."""

import ctypes
import mmap
import sys

from torch import Tensor

HUGE_PAGE_ELEMENTS = 1 << 21


def ask_for_huge_pages(output: Tensor) -> None:
    """Call this on a dense array before it is first written."""
    if output.numel() >= HUGE_PAGE_ELEMENTS and output.is_cpu and sys.platform == "linux":
        skip = -output.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(output.data_ptr() + skip), ctypes.c_size_t(output.nbytes - skip)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)
