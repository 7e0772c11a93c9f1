"""The operators `rlspec::policy_values` and `rlspec::search`, and the choice between them and plain torch."""

# torch.library has no static types.
# mypy: disable-error-code="no-untyped-call, untyped-decorator"

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels.eager import HAS_TRITON, is_transformed
from rlspec.impl.kernels.solve import models, plain
from rlspec.impl.kernels.solve.plain import MAX_KERNEL_SOLVE, NEAR_FLOOR, Found
from rlspec.impl.precision import widened

# The most states whose chain fits in one program's registers.
MAX_CUDA_STATES = 128

_LIBRARY = torch.library.Library("rlspec", "FRAGMENT")
_LIBRARY.define("policy_values(Tensor transitions, Tensor rewards, Tensor policy, float gamma) -> Tensor")
_LIBRARY.define(
    "search(Tensor transitions, Tensor rewards, float gamma, float goal, bool direct, float alpha) "
    "-> (Tensor, Tensor, Tensor)"
)


def is_tracked(*arrays: Tensor) -> bool:
    """Whether a result must carry derivatives."""
    return is_transformed() or (torch.is_grad_enabled() and any(array.requires_grad for array in arrays))


def policy_values(transitions: Tensor, rewards: Tensor, policy: Tensor, gamma: float) -> Tensor:
    """V of a policy in a dense MDP, in float32 or better."""
    if transitions.shape[-1] <= MAX_KERNEL_SOLVE and _suits_kernel(transitions, rewards, policy):
        values: Tensor = torch.ops.rlspec.policy_values.default(transitions, rewards, policy, gamma)
        return values
    policy = widened(policy)
    return plain.discounted_sum(models.chain_of(transitions, policy), (policy * rewards).sum(-1), gamma)


def discounted_sum(chain: Tensor, rewards: Tensor, gamma: float) -> Tensor:
    """The x with x = rewards + gamma chain x, for gamma < 1."""
    if chain.shape[-1] > MAX_KERNEL_SOLVE or not _suits_kernel(chain, rewards):
        return plain.discounted_sum(chain, rewards, gamma)
    paid = rewards[..., None].to(chain.dtype)
    return policy_values(chain[..., None, :], paid, torch.ones_like(paid), gamma).to(chain.dtype)


def search(
    transitions: Tensor, rewards: Tensor, gamma: float, goal: float, direct: bool, alpha: float
) -> Found:
    """See `plain.search`. Sparse transitions come prepared."""
    stalled, is_small = None, transitions.shape[-1] <= MAX_KERNEL_SOLVE
    if (not alpha or (is_small and transitions.is_cpu)) and _suits_kernel(transitions, rewards):
        found = Found(*torch.ops.rlspec.search.default(transitions, rewards, gamma, goal, direct, alpha))
        if is_small or not direct:
            return found
        residual, size, _, _ = found.measures.unbind(-1)
        if not (residual > (NEAR_FLOOR * size).clamp(min=goal)).any():
            return found
        stalled = found.values
    model = models.prepared(transitions, torch.float64)
    return plain.search(model, rewards.double(), gamma, goal, direct, alpha, stalled)


def _suits_kernel(model: Tensor, *others: Tensor) -> bool:
    # A compiled graph would specialise the operator on gamma, and compile again for each.
    return (
        not torch.compiler.is_compiling()
        and (model.is_cpu or (model.is_cuda and HAS_TRITON and model.shape[-1] <= MAX_CUDA_STATES))
        and not models.is_sparse(model)
        and model.numel() > 0
        and not is_tracked(model, *others)
    )


@cache
def _bodies(key: str) -> Any:
    return import_module(f"rlspec.impl.kernels.solve.{key.lower()}")


for _key in ("CPU", "CUDA"):
    _LIBRARY.impl("policy_values", lambda *arguments, key=_key: _bodies(key).policy_values(*arguments), _key)
    _LIBRARY.impl("search", lambda *arguments, key=_key: _bodies(key).search(*arguments), _key)


@torch.library.register_fake("rlspec::policy_values", lib=_LIBRARY)
def _values_like(transitions: Tensor, rewards: Tensor, policy: Tensor, gamma: float) -> Tensor:
    return rewards.new_empty(rewards.shape[:-1], dtype=torch.float64)


@torch.library.register_fake("rlspec::search", lib=_LIBRARY)
def _found_like(
    transitions: Tensor, rewards: Tensor, gamma: float, goal: float, direct: bool, alpha: float
) -> tuple[Tensor, ...]:
    values = rewards.new_empty(rewards.shape[:-1], dtype=torch.float64)
    return values, torch.empty_like(values, dtype=torch.int64), values.new_empty((*rewards.shape[:-2], 4))
