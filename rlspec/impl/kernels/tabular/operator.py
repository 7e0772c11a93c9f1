"""`torch.ops.rlspec.q_learning_runs` and `storm_ac_runs`, which advance B runs on M MDPs in place.

edges    [M, S A, S]  each pair's cumulative transition probabilities, ending at exactly 1
rewards  [M, S, A]
start    [M, S]       the cumulative probabilities of the first state
keys     [B]          each run's key to `draws`. B / M consecutive runs share an MDP
states   [B]          where each run stands

`rlspec.impl.agents.many_mdps` takes the same steps in plain torch. It also vouches for what the arrays hold,
which cannot be checked here without waiting for the device.
"""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels.eager import HAS_TRITON
from rlspec.impl.validation import check_axes

# The Triton body keeps a run's tables in registers, padded to powers of two.
LARGEST_TILE = 4096
STORM_TABLES = ("q", "estimate", "old_q", "logits", "policy", "old_policy")


def tile(n_states: int, n_actions: int) -> tuple[int, int]:
    return max(1 << (n_states - 1).bit_length(), 16), max(1 << (n_actions - 1).bit_length(), 2)


def has_body(rewards: Tensor) -> bool:
    """Whether a kernel serves MDPs of this size on this device."""
    height, width = tile(*rewards.shape[1:])
    return rewards.is_cpu or (rewards.is_cuda and height * width <= LARGEST_TILE and HAS_TRITON)


def _body(rewards: Tensor) -> Any:
    return import_module(f"{__package__}.{'cpu' if rewards.is_cpu else 'cuda'}")


def _check(walk: list[Tensor], **own: tuple[Tensor, str, torch.dtype]) -> None:
    """The bodies read raw memory."""
    edges, rewards, start, keys, states = walk
    arrays = own | {
        "edges": (edges, "M P S", rewards.dtype),
        "rewards": (rewards, "M S A", torch.float64 if rewards.itemsize == 8 else torch.float32),
        "start": (start, "M S", rewards.dtype),
        "keys": (keys, "B", torch.int64),
        "states": (states, "B", torch.int64),
    }
    check_axes(**{name: (array, axes) for name, (array, axes, _) in arrays.items()})
    for name, (array, _, dtype) in arrays.items():
        if array.dtype != dtype or array.device != rewards.device or not array.is_contiguous():
            raise ValueError(f"{name} must be a contiguous {dtype} tensor on {rewards.device}")
    if not rewards.numel() or len(keys) % len(edges) or edges.shape[1] != rewards.shape[1:].numel():
        raise ValueError("expected a row of edges for each pair, and equally many runs on each MDP")


def _q_learning(*arguments: Any) -> None:
    walk, (q, visits) = list(arguments[:5]), arguments[5:7]
    _check(walk, q=(q, "B S A", walk[1].dtype), visits=(visits, "B S A", torch.int64))
    _body(q).q_learning(walk, *arguments[5:])


def _storm_ac(*arguments: Any) -> None:
    walk, (tables, log, rates, sizes) = list(arguments[:5]), arguments[5:9]
    _check(
        walk,
        **{name: (table, "B S A", walk[1].dtype) for name, table in zip(STORM_TABLES, tables, strict=True)},
        log=(log, "B N two", torch.int32),
        rates=(rates, "T three", torch.float64),
        sizes=(sizes, "T", torch.int64),
    )
    if log.shape[2] != 2 or rates.shape[1] != 3 or log.shape[1] < len(rates):
        raise ValueError("expected rates [T, 3], and a log [B, N, 2] with room for T steps")
    _body(log).storm_ac(walk, *arguments[5:])


for _name, _function, _own in [
    (
        "rlspec::q_learning_runs",
        _q_learning,
        "Tensor(b!) q, Tensor(c!) visits, SymInt first, SymInt count, float gamma, float epsilon,"
        " float step_size, float decay",
    ),
    (
        # A step for each row of `rates`, (eta, beta, nu). It writes (pair, next state) to one of the last
        # rows of `log`, and replays one of the newest `sizes`.
        "rlspec::storm_ac_runs",
        _storm_ac,
        "Tensor(b!)[] tables, Tensor(c!) log, Tensor rates, Tensor sizes, SymInt first, float gamma",
    ),
]:
    torch.library.define(
        _name,
        f"(Tensor edges, Tensor rewards, Tensor start, Tensor keys, Tensor(a!) states, {_own}) -> ()",
        tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
    )
    torch.library.impl(_name, ("cpu", "cuda"), _function)
    torch.library.register_fake(_name, lambda *arguments: None)
