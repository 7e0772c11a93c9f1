"""Launch the Numba bodies, on as many threads as torch is allowed."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlspec.impl.kernels.solve import numba_body
from rlspec.impl.kernels.threads import share_out
from rlspec.impl.precision import widened

# Waking a thread costs about as much as solving MDPs of this many probabilities.
ENTRIES_PER_THREAD = 1 << 17


def policy_values(transitions: Tensor, rewards: Tensor, policy: Tensor, gamma: float) -> Tensor:
    model, paid, weights = _flat(transitions, rewards, policy)
    values = np.empty(rewards.shape[:-1])
    work = partial(numba_body.policy_values, model, paid, weights, gamma, values.reshape(-1, model.shape[2]))
    share_out(work, len(model), model.size // ENTRIES_PER_THREAD)
    return torch.from_numpy(values)


def search(
    transitions: Tensor, rewards: Tensor, gamma: float, goal: float, direct: bool, alpha: float
) -> tuple[Tensor, ...]:
    (model, paid), states = _flat(transitions, rewards), rewards.shape[:-1]
    outputs = np.empty(states), np.empty(states, np.int64), np.empty((*states[:-1], 4))
    rows = (output.reshape(-1, output.shape[-1]) for output in outputs)
    # One dtype of rewards halves what there is to compile.
    work = partial(numba_body.search, model, np.asarray(paid, float), gamma, goal, direct, alpha, *rows)
    share_out(work, len(model), model.size // ENTRIES_PER_THREAD)
    return tuple(map(torch.from_numpy, outputs))


def _flat(transitions: Tensor, *by_pair: Tensor) -> list[np.ndarray]:
    """[B,S*A,S], and then [B,S*A] for each of the others."""
    n_states, n_actions = transitions.shape[-3:-1]
    model, *others = (widened(x).contiguous().numpy(force=True) for x in (transitions, *by_pair))
    pairs = n_states * n_actions
    return [model.reshape(-1, pairs, n_states), *(x.reshape(-1, pairs) for x in others)]
