"""What the CPU bodies share: threads, pieces of a batch, huge pages, and when memory may be read."""

import ctypes
import math
import mmap
import os
import sys
import threading
from concurrent.futures import Future
from importlib.machinery import PathFinder
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from rlspec.impl.kernels import eager, pages, pieces, threads
from tests.kernels.spies import spy


@pytest.fixture
def allow_threads(monkeypatch):
    return lambda count: monkeypatch.setattr(torch, "get_num_threads", lambda: count)


@pytest.mark.parametrize(
    ("rows", "repaid", "allowed", "bounds"),
    [
        (10, 3, 8, [0, 3, 6, 10]),
        (10, 8, 2, [0, 5, 10]),
        (2, 8, 8, [0, 1, 2]),
        (10, 1, 8, [0, 10]),
        (10, 0, 8, [0, 10]),
    ],
)
def test_rows_are_shared_evenly_among_the_threads_that_are_allowed_and_repaid(
    rows, repaid, allowed, bounds, allow_threads
):
    allow_threads(allowed)
    done = []
    threads.share_out(lambda *share: done.append(share), rows, repaid)
    assert sorted(done) == list(pairwise(bounds))


def test_a_second_thread_works_at_the_same_time_and_its_error_is_raised(allow_threads):
    allow_threads(2)
    both = threading.Barrier(2, timeout=10)

    def work(first, end):
        both.wait()
        if first:
            raise KeyError(threading.current_thread().name)

    with pytest.raises(KeyError, match=r"^'rlspec-kernel_"):
        threads.share_out(work, 2, 2)


@pytest.mark.parametrize(
    ("submit", "shares"),
    [(lambda *_: Future(), [(0, 2), (2, 4), (4, 6)]), (Mock(side_effect=RuntimeError), [(0, 6)])],
    ids=["busy", "shut down"],
)
def test_the_caller_does_what_the_pool_does_not_start(submit, shares, allow_threads, monkeypatch):
    allow_threads(3)
    monkeypatch.setattr(threads, "_pool", lambda process: SimpleNamespace(submit=submit))
    done = []
    threads.share_out(lambda *share: done.append(share), 6, 3)
    assert done == shares


def test_each_process_has_one_pool_with_a_thread_for_each_core(allow_threads, monkeypatch):
    allow_threads(2)
    pools = Mock(return_value=SimpleNamespace(submit=lambda *_: Future()))
    monkeypatch.setattr(threads, "ThreadPoolExecutor", pools)
    try:
        for process in (-1, -1, -2):
            with monkeypatch.context() as patch:
                patch.setattr(os, "getpid", lambda process=process: process)
                threads.share_out(lambda *_: None, 2, 2)
    finally:
        threads._pool.cache_clear()
    assert [call.args for call in pools.call_args_list] == [(os.cpu_count(),)] * 2


@pytest.mark.parametrize(
    ("rows", "microseconds", "bounds"),
    [
        (100, 199, [0, 100]),
        (100, 200, [0, 48, 100]),
        (100, 399, [0, 48, 100]),
        (100, 400, [0, 16, 48, 80, 100]),
        (16, 1e6, [0, 16]),
        (17, 1e6, [0, 16, 17]),
        (2048, 1e6, range(0, 2049, 64)),
    ],
)
def test_pieces_are_a_power_of_two_of_whole_vectors_and_each_repays_a_thread(
    rows, microseconds, bounds, allow_threads, monkeypatch
):
    array, shared = torch.zeros(1), spy(monkeypatch, pieces, "share_out")
    for allowed in (1, 3):
        allow_threads(allowed)
        body = Mock(side_effect=lambda *arguments: arguments)
        calls = pieces.in_pieces(body, (array, None), 0.5, rows=rows, nanoseconds=1000 * microseconds)
        assert calls == [(array.data_ptr(), 0, 0.5, *piece) for piece in pairwise(bounds)]
        assert len(body.call_args_list) == len(calls)
    assert shared.called == (microseconds >= 200)


@pytest.mark.parametrize(("dtype", "held"), [(torch.float32, math.inf), (torch.float64, 1e39)])
def test_a_scalar_is_written_in_its_own_dtype(dtype, held):
    out = torch.zeros(2, dtype=dtype)
    pieces.write(out[0], 1e39)
    assert out.tolist() == [held, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="the hint is Linux's")
@pytest.mark.parametrize("offset", [0, 1, mmap.PAGESIZE - 1])
def test_huge_pages_are_asked_for_from_the_first_whole_page_to_the_last_byte(offset, monkeypatch):
    library = Mock()
    monkeypatch.setattr(ctypes, "CDLL", library)
    memory = torch.frombuffer(mmap.mmap(-1, 2**22), dtype=torch.uint8)
    pages.ask_for_huge_pages(memory[offset:][: 2**21])
    start, length, advice = library.return_value.madvise.call_args.args
    assert start.value == memory.data_ptr() + (mmap.PAGESIZE if offset else 0)
    assert (start.value + length.value, advice) == (memory.data_ptr() + offset + 2**21, mmap.MADV_HUGEPAGE)


@pytest.mark.parametrize(
    ("size", "device", "platform"),
    [(2**21 - 1, "cpu", "linux"), (2**21, "meta", "linux"), (2**21, "cpu", "darwin")],
)
def test_no_huge_pages_for_a_small_output_or_another_device_or_system(size, device, platform, monkeypatch):
    library = Mock()
    monkeypatch.setattr(ctypes, "CDLL", library)
    monkeypatch.setattr(pages, "sys", SimpleNamespace(platform=platform))
    pages.ask_for_huge_pages(torch.empty(size, dtype=torch.uint8, device=device))
    assert not library.called


def test_a_call_is_observed_by_autograd_subclasses_lazy_negation_and_modes():
    ones = torch.ones(2)
    assert not eager.is_observed([ones, None])
    for array in (ones.clone().requires_grad_(), torch.nn.Parameter(ones, False), torch._neg_view(ones)):
        assert eager.is_observed([None, ones, array])
    with FlopCounterMode(display=False):
        assert eager.is_observed([])


def test_forward_mode_and_torch_func_are_transforms():
    assert not eager.is_transformed()
    with forward_ad.dual_level():
        assert eager.is_transformed()
    assert torch.vmap(lambda x: x * eager.is_transformed())(torch.ones(1)).item() == 1


def test_triton_is_found_if_it_is_installed():
    assert eager.HAS_TRITON is bool(PathFinder.find_spec("triton"))
