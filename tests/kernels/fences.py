"""Arrays that lie against a page which cannot be touched, so that a body which strays from one crashes."""

import ctypes
import mmap
import sys

import pytest
import torch

SIDES = pytest.mark.parametrize("side", ["start", "end"])


def fenced(array, side):
    """A copy with the same strides, whose `side` is next to such a page. Any gaps in it hold NaN."""
    if sys.platform == "win32":
        pytest.skip("needs mprotect")
    if not array.numel():
        return array
    span = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, array.stride(), strict=True))
    page, size = mmap.PAGESIZE, span * array.itemsize
    slack = -size % page
    memory = mmap.mmap(-1, size + slack + 2 * page)
    memory.write(b"\xff" * len(memory))
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in (start, start + len(memory) - page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(page), 0) == 0
    flat = torch.frombuffer(memory, dtype=array.dtype, count=span, offset=page + slack * (side == "end"))
    return flat.as_strided(array.shape, array.stride()).copy_(array)


def fence_outputs(monkeypatch, side):
    """Fence every uninitialised array, and start it as NaN, or as -1 if it holds integers."""

    def fencing(make):
        def made(*arguments, **options):
            array = make(*arguments, **options)
            return fenced(array.fill_(torch.nan if array.is_floating_point() else -1), side)

        return made

    monkeypatch.setattr(torch, "empty_like", fencing(torch.empty_like))
    monkeypatch.setattr(torch.Tensor, "new_empty", fencing(torch.Tensor.new_empty))
