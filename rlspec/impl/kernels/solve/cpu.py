"""Launch the Numba bodies, on as many threads as torch is allowed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlspec.impl.kernels.simd import WIDTH
from rlspec.impl.kernels.solve import numba_body
from rlspec.impl.kernels.solve.plain import FLOOR
from rlspec.impl.kernels.threads import share_out
from rlspec.impl.precision import widened

# Waking a thread costs about as much as solving MDPs of this many probabilities.
ENTRIES_PER_THREAD = 1 << 17


def policy_values(transitions: Tensor, rewards: Tensor, policy: Tensor, gamma: float) -> Tensor:
    model, paid, weights = _flat(transitions, rewards, policy)
    values = np.empty((len(paid), model.shape[2]))
    _launch(numba_body.policy_values, model, paid, weights, gamma, values)
    return torch.from_numpy(values.reshape(rewards.shape[:-1]))


def search(
    transitions: Tensor, rewards: Tensor, gamma: float, goal: float, direct: bool
) -> tuple[Tensor, ...]:
    model, paid = _flat(transitions, rewards)
    states, batch = rewards.shape[:-1], rewards.shape[:-2]
    size = len(paid), states[-1]
    values, policy, residual, mass = (
        np.empty(size),
        np.empty(size, np.int64),
        np.empty(size[0]),
        np.empty(size[0]),
    )
    _launch(numba_body.search, model, paid, gamma, goal, FLOOR, direct, values, policy, residual, mass)
    outputs = values.reshape(states), policy.reshape(states), residual.reshape(batch), mass.reshape(batch)
    return tuple(map(torch.from_numpy, outputs))


def _flat(transitions: Tensor, *by_pair: Tensor) -> list[np.ndarray]:
    """[B,S*A,S], and then [B,S*A] for each of the others."""
    n_states, n_actions = transitions.shape[-3:-1]
    model, *others = (widened(x).contiguous().numpy(force=True) for x in (transitions, *by_pair))
    pairs = n_states * n_actions
    return [model.reshape(-1, pairs, n_states), *(x.reshape(-1, pairs) for x in others)]


def _launch(body: Callable[..., None], model: np.ndarray, *arguments: Any) -> None:
    n_states = model.shape[2]
    width = -(-n_states // WIDTH) * WIDTH

    def work(first: int, last: int) -> None:
        # Rows begin on cache lines, so that no vector straddles two.
        system = torch.zeros(n_states, width, dtype=torch.float64, device="cpu").numpy()
        body(model, *arguments, system, first, last)

    share_out(work, len(model), model.size // ENTRIES_PER_THREAD)
