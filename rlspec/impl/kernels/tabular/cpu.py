"""Launch the Numba bodies, on as many threads as torch is allowed."""

from typing import Any

from torch import Tensor

from rlspec.impl.kernels.tabular import numba_body
from rlspec.impl.kernels.threads import share_out

# Waking a thread costs about as much as this many steps.
STEPS_PER_THREAD = 1 << 14


def q_learning(
    walk: list[Tensor], q: Tensor, visits: Tensor, first: int, count: int, *numbers: float
) -> None:
    _launch(numba_body.q_learning, walk, first, count, q.numpy(), visits.numpy(), *numbers)


def storm_ac(
    walk: list[Tensor],
    tables: list[Tensor],
    log: Tensor,
    rates: Tensor,
    sizes: Tensor,
    first: int,
    gamma: float,
) -> None:
    arrays = (x.numpy() for x in (*tables, log, rates, sizes))
    _launch(numba_body.storm_ac, walk, first, len(rates), *arrays, gamma)


def _launch(body: Any, walk: list[Tensor], first: int, count: int, *own: Any) -> None:
    shared, runs = tuple(x.numpy() for x in walk), len(walk[-1])
    share_out(lambda *share: body(share, shared, first, count, *own), runs, runs * count // STEPS_PER_THREAD)
