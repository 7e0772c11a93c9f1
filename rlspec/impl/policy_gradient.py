"""Policy-gradient losses, the distributions that they are built on, and the parts of a TRPO step.

The distributions reduce the last axis and keep any others. The losses average over every axis.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from rlspec.impl.precision import at_full_precision, autocast_off, widened, widened_together
from rlspec.impl.primitives import log_policy, unless_at_most
from rlspec.impl.validation import (
    check_alike,
    check_axes,
    check_count,
    check_floating,
    check_range,
    check_rows,
    check_unmapped,
)

__all__ = [
    "adaptive_kl_coefficient",
    "categorical_entropy",
    "categorical_kl",
    "conjugate_gradient",
    "fisher_vector_product",
    "gaussian_entropy",
    "gaussian_kl",
    "gaussian_log_prob",
    "kl_hessian_product",
    "ppo_clip_loss",
    "ppo_dual_clip_loss",
    "ppo_penalty_loss",
    "ppo_value_clip_loss",
    "reinforce_loss",
    "trpo_line_search",
]

Product = Callable[[Tensor], Tensor]

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_LEAST_NORMAL = torch.finfo(torch.float32).tiny
_LOOP = "call it in a loop"


def expectation(log_probs: Tensor, terms: Tensor) -> Tensor:
    """The sum of p terms along the last axis. An impossible action adds nothing, to the gradient either."""
    return (log_probs.exp() * unless_at_most(terms, log_probs, -math.inf)).sum(-1)


def reinforce_loss(log_probs: Tensor, returns: Tensor, baselines: Tensor) -> Tensor:
    """The mean of -log_probs (returns - baselines). The returns and baselines are held constant."""
    check_alike(log_probs=log_probs, returns=returns, baselines=baselines)
    shortfall = widened(baselines.detach()) - widened(returns.detach())
    return (widened(log_probs) * shortfall).mean().to(log_probs.dtype)


def categorical_entropy(logits: Tensor) -> Tensor:
    """The entropy of softmax(logits), in nats. A logit of -inf masks its action."""
    check_rows("A", logits=logits)
    log_probs = log_policy(logits)
    return -expectation(log_probs, log_probs).to(logits.dtype)


def categorical_kl(logits: Tensor, other_logits: Tensor) -> Tensor:
    """KL(softmax(logits) || softmax(other_logits)). A logit of -inf masks its action."""
    check_rows("A", logits=logits, other_logits=other_logits)
    log_probs = log_policy(logits)
    return expectation(log_probs, log_probs - log_policy(other_logits)).to(logits.dtype)


def gaussian_entropy(log_std: Tensor) -> Tensor:
    """The differential entropy of a diagonal Gaussian, in nats."""
    check_rows("D", log_std=log_std)
    return (widened(log_std).sum(-1) + log_std.shape[-1] * (0.5 + LOG_SQRT_TWO_PI)).to(log_std.dtype)


def gaussian_terms(actions: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Each dimension's negative log-density, less its constant."""
    spread = widened(log_std)
    scores = (widened(actions) - widened(mean)) * (-spread).exp()
    return torch.addcmul(spread, scores, scores, value=0.5)


def gaussian_log_prob(actions: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of a diagonal Gaussian. Expand a `log_std` that all states share."""
    check_rows("D", actions=actions, mean=mean, log_std=log_std)
    terms = gaussian_terms(actions, mean, log_std)
    return (-actions.shape[-1] * LOG_SQRT_TWO_PI - terms.sum(-1)).to(actions.dtype)


def gaussian_kl(mean: Tensor, log_std: Tensor, other_mean: Tensor, other_log_std: Tensor) -> Tensor:
    """KL(first || other) between diagonal Gaussians."""
    check_rows("D", mean=mean, log_std=log_std, other_mean=other_mean, other_log_std=other_log_std)
    other_spread = widened(other_log_std)
    shift = (widened(mean) - widened(other_mean)) * (-other_spread).exp()
    stretch = 2 * (widened(log_std) - other_spread)
    # expm1 keeps the small divergences of a trust region. Its backward pass adds 1 back, which is harmless.
    return ((shift.square() + (stretch.expm1() - stretch)).sum(-1) / 2).to(mean.dtype)


def _clipped_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float, most: float
) -> Tensor:
    check_alike(log_probs=log_probs, old_log_probs=old_log_probs, advantages=advantages)
    check_range("clip", clip, 0, 1, open_high=True)
    log_ratios, gains = widened(log_probs) - widened(old_log_probs.detach()), widened(advantages.detach())
    # Clipped before exp, so that a clipped ratio which would overflow has a gradient of 0 and not NaN.
    # hardtanh's gradient is 0 on a bound, so a `clip` of 0 must leave room for a ratio of exactly 1.
    falling = functional.hardtanh(log_ratios, min(math.log1p(-clip), -_LEAST_NORMAL), most)
    rising = functional.hardtanh(log_ratios, -math.inf, max(math.log1p(clip), _LEAST_NORMAL))
    bounded = unless_at_most(falling, -gains) + unless_at_most(rising, gains)
    return -(bounded.exp() * gains).mean().to(log_probs.dtype)


def ppo_clip_loss(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's clipped objective, negated. Only `log_probs` carries gradient."""
    return _clipped_loss(log_probs, old_log_probs, advantages, clip, math.inf)


def ppo_dual_clip_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float, dual_clip: float
) -> Tensor:
    """`ppo_clip_loss`, with the ratio of a negative advantage capped at `dual_clip`."""
    check_range("dual_clip", dual_clip, 1, open_low=True)
    return _clipped_loss(log_probs, old_log_probs, advantages, clip, math.log(dual_clip))


def ppo_value_clip_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    """The mean of the larger squared error: of `values`, or of `values` kept within `clip` of the old."""
    check_alike(values=values, old_values=old_values, returns=returns)
    check_range("clip", clip, 0)
    new, old, targets = widened(values), widened(old_values.detach()), widened(returns.detach())
    error, clipped = new - targets, new.clamp(old - clip, old + clip) - targets
    return torch.where(clipped.abs() > error.abs(), clipped, error).square().mean().to(values.dtype)


def ppo_penalty_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, kl: Tensor, beta: float
) -> Tensor:
    """The mean of beta kl - ratio advantages, where `kl` is each state's KL(old || new), with gradient."""
    check_alike(log_probs=log_probs, old_log_probs=old_log_probs, advantages=advantages, kl=kl)
    check_range("beta", beta, 0)
    ratios = (widened(log_probs) - widened(old_log_probs.detach())).exp()
    return (beta * widened(kl) - ratios * widened(advantages.detach())).mean().to(log_probs.dtype)


def adaptive_kl_coefficient(beta: Tensor, kl: Tensor, target_kl: float) -> Tensor:
    """`beta` doubled if `kl` is over 1.5 target_kl, halved if under target_kl / 1.5. Scalars will do."""
    check_alike(beta=beta, kl=kl)
    check_range("target_kl", target_kl, 0, open_low=True)
    seen = widened(kl)
    return torch.where(seen > 1.5 * target_kl, 2 * beta, torch.where(seen < target_kl / 1.5, beta / 2, beta))


def fisher_vector_product(logits: Tensor, jacobian: Tensor, vector: Tensor, damping: float) -> Tensor:
    """(F + damping I) vector for a softmax policy whose `logits` [B,A] have the `jacobian` [B,A,D].

    For a network, `kl_hessian_product` gives the same product without the Jacobian.
    """
    check_floating(logits=logits, jacobian=jacobian, vector=vector)
    check_axes(logits=(logits, "... A"), jacobian=(jacobian, "... A D"), vector=(vector, "D"))
    check_range("damping", damping, 0)
    scores, slopes, direction = widened_together(logits, jacobian, vector)
    probs, moves = scores.softmax(-1), at_full_precision(torch.matmul, slopes, direction)
    weights = probs * (moves - (probs * moves).sum(-1, keepdim=True))
    pulled = at_full_precision(torch.matmul, weights.flatten(), slopes.flatten(0, -2))
    return (pulled / math.prod(logits.shape[:-1]) + damping * direction).to(vector.dtype)


def kl_hessian_product(kl: Tensor, parameters: Sequence[Tensor], damping: float) -> Product:
    """The function v -> (F + damping I) v, on flat vectors in the order of `parameters`.

    `kl` is the mean divergence between a detached copy of the policy and the policy, whose Hessian is F.
    """
    check_floating(kl=kl)
    check_axes(kl=(kl, ""))
    check_range("damping", damping, 0)
    leaves = list(parameters)

    def flat_gradient(scalar: Tensor, create_graph: bool) -> Tensor:
        parts = torch.autograd.grad(
            scalar, leaves, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
        return torch.cat([part.flatten() for part in parts])

    with torch.enable_grad(), autocast_off(kl):
        slope = flat_gradient(kl, create_graph=True)

    def product(vector: Tensor) -> Tensor:
        with torch.enable_grad(), autocast_off(slope):
            curved = flat_gradient(slope @ vector.detach().to(slope.dtype), create_graph=False)
            return curved.to(vector.dtype) + damping * vector

    return product


def _as_product(matrix: Tensor | Product, vector: Tensor) -> Product:
    """Multiplication by `matrix`, on widened vectors."""
    if callable(matrix):
        return lambda direction: matrix(direction.to(vector.dtype)).to(direction.dtype)
    check_floating(matrix=matrix)
    check_axes(matrix=(matrix, "D D"), vector=(vector, "D"))
    return partial(at_full_precision, torch.mv, matrix.detach().to(widened(vector).dtype))


def conjugate_gradient(
    matrix: Tensor | Product, vector: Tensor, iterations: int, tol: float = 1e-10
) -> Tensor:
    """`iterations` steps from 0 toward the x with matrix x = vector, or fewer once |residual| <= tol.

    `matrix` is symmetric and positive definite: a [D,D] tensor, or a function that multiplies by one.
    The search also stops at a direction with no positive curvature, along which no step is defined.
    """
    check_floating(vector=vector)
    check_axes(vector=(vector, "D"))
    check_count("iterations", iterations)
    check_range("tol", tol, 0)
    check_unmapped(_LOOP, vector=vector)
    product = _as_product(matrix, vector)
    residual = direction = widened(vector.detach())
    # Autocast lowers `@`, but not `dot`.
    solution, size = torch.zeros_like(residual), residual.dot(residual)
    for _ in range(iterations):
        if size <= tol * tol:
            break
        image = product(direction)
        check_unmapped(_LOOP, matrix=image)
        curvature = direction.dot(image)
        if curvature <= 0:
            break
        length = size / curvature
        solution, residual = solution + length * direction, residual - length * image
        previous, size = size, residual.dot(residual)
        direction = residual + size / previous * direction
    return solution.to(vector.dtype)


def trpo_line_search(
    parameters: Tensor, step: Tensor, improvements: Tensor, kls: Tensor, max_kl: float, shrink: float
) -> Tensor:
    """parameters + shrink^n step, at the first trial n with improvements[n] > 0 and kls[n] <= max_kl.

    A NaN rejects its trial. If every trial is rejected, the result is `parameters`, bit for bit.
    """
    check_alike(parameters=parameters, step=step)
    check_alike(improvements=improvements, kls=kls)
    check_axes(parameters=(parameters, "... D"), kls=(kls, "... N"))
    check_range("max_kl", max_kl, 0, open_low=True)
    check_range("shrink", shrink, 0, 1, open_low=True, open_high=True)
    accepted = (improvements > 0) & (widened(kls) <= max_kl)
    move = widened(step)
    rejections = (accepted.cumsum(-1) == 0).sum(-1, keepdim=True).to(move.dtype)
    moved = (widened(parameters) + shrink**rejections * move).to(parameters.dtype)
    return torch.where(accepted.any(-1, keepdim=True), moved, parameters)
