"""Share rows out among as many threads as torch is allowed."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import torch


def share_out(work: Callable[[int, int], object], rows: int, repaid: int) -> None:
    """Call `work(first_row, end_row)` on runs of rows that cover them all, and wait for it.

    `repaid` is how many threads have enough to do to repay waking them. `work` must release the GIL, and hold
    a reference to the memory that it touches: it runs on even if the caller is interrupted.
    """
    threads = min(repaid, torch.get_num_threads(), rows)
    if threads <= 1:
        work(0, rows)
        return
    mine, *others = pairwise(rows * thread // threads for thread in range(threads + 1))
    try:
        futures = [_pool(os.getpid()).submit(work, *share) for share in others]
    except RuntimeError:
        # A pool takes no work once the main thread has ended, though other threads may train on.
        mine, others, futures = (0, rows), [], []
    work(*mine)
    for future, share in zip(futures, others, strict=True):
        if future.cancel():
            work(*share)
        else:
            future.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, as threads do not survive a fork.

    Numba's own pools do not serve: its OpenMP one aborts after a fork, its workqueue under two callers.
    """
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="rlspec-kernel")
