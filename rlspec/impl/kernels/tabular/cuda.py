"""Launch the Triton bodies: a program for each run."""

from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels.tabular import triton_body
from rlspec.impl.kernels.tabular.operator import tile

# A warp holds this many bytes of each table: eight registers a thread.
BYTES_PER_WARP = 1024


def warps(height: int, width: int, itemsize: int) -> int:
    """One if the tables fit, as it never waits for another."""
    return min(max(height * width * itemsize // BYTES_PER_WARP, 1), 16)


def q_learning(
    walk: list[Tensor], q: Tensor, visits: Tensor, first: int, count: int, *numbers: float
) -> None:
    _launch(triton_body.q_learning, walk, q, visits, first, count, *numbers)


def storm_ac(
    walk: list[Tensor],
    tables: list[Tensor],
    log: Tensor,
    rates: Tensor,
    sizes: Tensor,
    first: int,
    gamma: float,
) -> None:
    _launch(triton_body.storm_ac, walk, *tables, log, rates, sizes, log.shape[1], first, len(rates), gamma)


def _launch(body: Any, walk: list[Tensor], *own: Any) -> None:
    rewards, runs = walk[1], len(walk[-1])
    mdps, n_states, n_actions = rewards.shape
    shape = tile(n_states, n_actions)
    with torch.cuda.device_of(rewards):  # type: ignore[no-untyped-call]
        body[(runs,)](
            *walk, *own, runs // mdps, n_states, n_actions, *shape, num_warps=warps(*shape, rewards.itemsize)
        )
