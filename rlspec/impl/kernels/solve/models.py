"""Products with `transitions`: dense [..., S, A, S], or for one sparse MDP [S, A, S] or [S*A, S]."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlspec.impl.precision import at_full_precision

# Products of small matrices are slow, and of large ones spare a copy of the model.
MAX_STATES_MIXED_BY_ELEMENT = 32


def is_sparse(transitions: Tensor) -> bool:
    return transitions.layout is not torch.strided


def prepared(transitions: Tensor, dtype: torch.dtype) -> Tensor:
    """In the form in which products are quickest: contiguous, or CSR [S*A,S]."""
    if not is_sparse(transitions):
        return transitions.to(dtype).contiguous()
    if transitions.ndim == 3:
        entries = transitions.to_sparse(layout=torch.sparse_coo).coalesce()
        (state, action, reached), (n_states, n_actions, _) = entries.indices(), entries.shape
        return from_entries(
            state * n_actions + action, reached, entries.values().to(dtype), n_states * n_actions, n_states
        )
    return transitions.to(dtype).to_sparse_csr()


def from_entries(rows: Tensor, columns: Tensor, entries: Tensor, height: int, width: int) -> Tensor:
    """A CSR matrix, in which entries at one place add up."""
    places = torch.stack([rows, columns])
    return torch.sparse_coo_tensor(places, entries, (height, width), check_invariants=False).to_sparse_csr()


def mapped(model: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """A prepared model with `function`, which keeps zeros, applied to each probability."""
    if not is_sparse(model):
        return function(model)
    parts = model.crow_indices(), model.col_indices(), function(model.values())
    return torch.sparse_csr_tensor(*parts, model.shape, check_invariants=False)


def expected(model: Tensor, values: Tensor) -> Tensor:
    """The mean [..., S, A] of `values` [..., S] over next states."""
    if is_sparse(model):
        return at_full_precision(torch.matmul, model, values).view(len(values), -1)
    if model.ndim == 3:
        return at_full_precision(torch.matmul, model, values)
    # With the values on the left, a batched product on the CPU is several times quicker.
    return at_full_precision(torch.matmul, values[..., None, :], model.flatten(-3, -2).mT).view(
        model.shape[:-1]
    )


def q_values(model: Tensor, rewards: Tensor, values: Tensor, gamma: float) -> Tensor:
    return rewards.add(expected(model, values), alpha=gamma)


def chain_of(model: Tensor, policy: Tensor) -> Tensor:
    """The transitions [..., S, S] under `policy` [..., S, A]."""
    if not is_sparse(model):
        if model.shape[-1] <= MAX_STATES_MIXED_BY_ELEMENT:
            return (policy[..., None] * model).sum(-2)
        dtype = torch.promote_types(policy.dtype, model.dtype)
        return at_full_precision(torch.matmul, policy.to(dtype)[..., None, :], model.to(dtype))[..., 0, :]
    entries, (n_states, n_actions) = model.to_sparse(layout=torch.sparse_coo).coalesce(), policy.shape
    pairs, reached = entries.indices()
    return from_entries(
        pairs // n_actions, reached, entries.values() * policy.flatten()[pairs], n_states, n_states
    )


def longest_row(model: Tensor) -> int | Tensor:
    """The most terms in one expectation."""
    return model.crow_indices().diff().max().double() if is_sparse(model) else model.shape[-1]
