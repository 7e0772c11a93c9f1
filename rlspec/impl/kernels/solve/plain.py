"""The search for optimal values in plain torch: for CUDA, and for sparse or large MDPs.

Each round is one backup and one look from the host, and then a step towards the values of its policy: sweeps
while they converge fast, and linear solves from then on, if they are allowed.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rlspec.impl.kernels.solve import models
from rlspec.impl.precision import at_full_precision

# Times the largest value, a residual of the first of these is rounding, and one of the second may be.
FLOOR, NEAR_FLOOR = 2.0**-50, 2.0**-44
# Up to this many states, a linear solve costs no more than a round of sweeps.
MAX_STATES_SOLVED_AT_ONCE = 32
# Beyond this many, LAPACK's blocked solve beats the CPU kernel's.
MAX_KERNEL_SOLVE = 256
CHAIN_SWEEPS = 8
SPARSE_SWEEPS = 16


class Found(NamedTuple):
    """Float64 values [..., S], greedy actions, and four measures [..., 4] of each MDP.

    They are its residual, largest value and largest row sum, and the most additions a term went through.
    """

    values: Tensor
    policy: Tensor
    measures: Tensor


def discounted_sum(chain: Tensor, rewards: Tensor, gamma: float) -> Tensor:
    system = chain * -gamma
    system.diagonal(dim1=-2, dim2=-1).add_(1)
    return at_full_precision(_solved, system, rewards[..., None].to(chain.dtype))[..., 0]


def _solved(system: Tensor, columns: Tensor) -> Tensor:
    # solve_ex leaves out the host synchronisation that looks for a singular matrix; gamma < 1 rules one out.
    values: Tensor = torch.linalg.solve_ex(system, columns)[0]
    return values


def search(
    model: Tensor,
    rewards: Tensor,
    gamma: float,
    goal: float,
    direct: bool,
    alpha: float,
    stalled: Tensor | None = None,
) -> Found:
    """Go on until each residual is within `goal`, is rounding, or stops falling. Soft if alpha > 0.

    `stalled` are values on which sweeps have already given up.
    """
    values, n_states = _backed_up(rewards, alpha) if stalled is None else stalled, rewards.shape[-2]
    masses = _masses(model, values)
    mass = masses.where(rewards > -math.inf, 0).amax((-2, -1))
    direct, leaks, contracts = direct and not models.is_sparse(model), 1 - gamma * masses, gamma * mass < 1
    last = least = torch.full_like(mass, math.inf)
    record, rounds, idle = torch.full_like(values, -math.inf), 0, 0
    solving, solved = direct and (n_states <= MAX_STATES_SOLVED_AT_ONCE or stalled is not None), False
    # A linear solve costs about this many rounds of sweeps.
    worth = 1 + n_states // 64
    while True:
        q = models.q_values(model, rewards, values, gamma)
        best = _backed_up(q, alpha)
        residual = (best - values).abs().amax(-1)
        size = values.abs().amax(-1) + alpha
        enough = (FLOOR * size).clamp(min=goal)
        pending = contracts & (residual > enough) & (residual < math.inf)
        is_slow = residual * (residual / last) ** (worth + 1) > enough
        # Solved values only rise, so a step that sets no record is rounding, and may cycle among ties.
        gains = (values > record).any(-1) if solved else residual < least
        flags = torch.stack([pending, is_slow, gains, residual > NEAR_FLOOR * size]) & pending
        any_pending, any_slow, any_gains, any_far = flags.view(4, pending.numel()).any(-1).tolist()
        rounds, idle = rounds + 1, 0 if any_gains else idle + 1
        patience = 0 if solved else n_states + 1 / (1 - gamma) if any_far else 4
        if not any_pending or idle > patience:
            terms = torch.zeros_like(mass) + models.longest_row(model)
            return Found(values, q.argmax(-1), torch.stack([residual, size, mass, terms], -1))
        last, least = residual, torch.minimum(least, residual)
        solving = solving or (direct and any_slow and rounds > worth)
        if solving:
            record = torch.maximum(record, values) if solved else record
            stepped, solved = greedy_values(model, rewards, q, gamma, alpha), True
        else:
            stepped = _swept(model, rewards, leaks, q, best, gamma, alpha)
        values = stepped.where(pending[..., None], values)


def _swept(
    model: Tensor, rewards: Tensor, leaks: Tensor, q: Tensor, best: Tensor, gamma: float, alpha: float
) -> Tensor:
    """A dense model is cut down to the greedy policy's rows. For a sparse one that would wait on the host."""
    if models.is_sparse(model):
        for _ in range(SPARSE_SWEEPS):
            values, q = best, models.q_values(model, rewards, best, gamma)
            best = _backed_up(q, alpha)
    else:
        chain, paid = _greedy_chain(model, rewards, q, alpha)
        size = q.shape[-2]
        rows, paid, best = chain.reshape(-1, size, size), paid.reshape(-1, 1, size), best.reshape(-1, 1, size)
        for _ in range(CHAIN_SWEEPS):
            values, best = best, paid.baddbmm(best, rows.mT, alpha=gamma)
    return _shifted(values.view(q.shape[:-1]), best.view(q.shape[:-1]), _of_greedy(leaks, q, alpha))


def greedy_values(model: Tensor, rewards: Tensor, q: Tensor, gamma: float, alpha: float) -> Tensor:
    """The values of the policy that is greedy in `q`, by a linear solve."""
    return discounted_sum(*_greedy_chain(model, rewards, q, alpha), gamma)


def _masses(model: Tensor, like: Tensor) -> Tensor:
    if models.is_sparse(model):
        return models.expected(models.mapped(model, torch.abs), torch.ones_like(like))
    masses: Tensor = torch.linalg.vector_norm(model, 1, dim=-1)
    return masses


def _backed_up(q: Tensor, alpha: float) -> Tensor:
    return alpha * (q / alpha).logsumexp(-1) if alpha else q.amax(-1)


def _of_greedy(by_pair: Tensor, q: Tensor, alpha: float) -> Tensor:
    if alpha:
        return ((q / alpha).softmax(-1) * by_pair).sum(-1)
    return by_pair.gather(-1, q.argmax(-1, keepdim=True))[..., 0]


def _greedy_chain(model: Tensor, rewards: Tensor, q: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Its transitions [..., S, S] and what it earns [..., S]."""
    if alpha:
        policy = (q / alpha).softmax(-1)
        unused = policy == 0
        paid = rewards.masked_fill(unused, 0) - alpha * policy.masked_fill(unused, 1).log()
        return models.chain_of(model, policy), (policy * paid).sum(-1)
    best = q.argmax(-1).flatten()
    pairs = best + torch.arange(0, q.numel(), q.shape[-1], device=q.device)
    chain = model.flatten(0, -2).index_select(0, pairs).view(*q.shape[:-1], q.shape[-2])
    return chain, rewards.flatten()[pairs].view(q.shape[:-1])


def _shifted(values: Tensor, swept: Tensor, leaks: Tensor) -> Tensor:
    """Once a chain has mixed, its error is nearly one constant, which the last sweep's change reveals.

    The least such constant leaves a lower bound, from which sweeps only rise. Going half way to `swept`
    calms a periodic chain, which would otherwise swing for as long as gamma lets it.
    """
    change = swept - values
    low, high = (change / leaks).aminmax(dim=-1, keepdim=True)
    shift = low.where((low > 0) | (high < 0), 0)
    return values + shift + (change - leaks * shift) / 2
