"""Masked token sequences. Arrays are [..., T], and `mask` is true at the tokens that count.

Masked entries are replaced before any arithmetic, so even NaN there reaches neither results nor gradients.
"""

from typing import Literal, get_args

import torch
from torch import Tensor

from rlspec.impl.precision import widened
from rlspec.impl.primitives import unless_at_most
from rlspec.impl.returns import gae
from rlspec.impl.validation import check_axes, check_flags, check_floating, check_range, check_same_shape

__all__ = ["aggregate_loss", "group_advantages", "kl_estimate", "masked_gae", "masked_mean", "masked_whiten"]

Aggregation = Literal["sequence_mean", "token_mean", "sequence_sum", "fixed_length", "token_sum"]
Estimator = Literal["k3", "k1", "k2"]
Scale = Literal["std", "none", "leave_one_out"]
_CHOICES = {"aggregation": get_args(Aggregation), "estimator": get_args(Estimator), "scale": get_args(Scale)}


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of all counted entries, or 0 if there is none."""
    (kept,) = _counted(mask, values=values)
    return (kept.sum() / mask.count_nonzero().clamp(min=1)).to(values.dtype)


def masked_whiten(values: Tensor, mask: Tensor, eps: float) -> Tensor:
    """(values - mean) / sqrt(variance + eps) over all counted entries, with Bessel's correction."""
    (kept,) = _counted(mask, values=values)
    check_range("eps", eps, 0, open_low=True)
    count = mask.count_nonzero()
    # A second pass takes out the rounding of the first mean, so equal entries give exact zeros.
    shifted = unless_at_most(kept - kept.detach().sum() / count.clamp(min=1), mask)
    centred = unless_at_most(shifted - shifted.sum() / count.clamp(min=1), mask)
    variance = centred.square().sum() / (count - 1).clamp(min=1)
    return (centred * (variance + eps).rsqrt()).to(values.dtype)


def masked_gae(rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, lam: float) -> Tensor:
    """GAE over the counted tokens of each row: holes take no time, and the last counted token terminates."""
    paid, own = _counted(mask, rewards=rewards, values=values)
    # With each row's counted tokens moved to its front, it is one episode followed by zeros.
    rank, steps = mask.cumsum(-1), torch.arange(mask.shape[-1], device=mask.device)
    count = rank[..., -1:]
    places = torch.where(mask, rank - 1, count + steps - rank)
    paid, own = (torch.zeros_like(x).scatter(-1, places, x) for x in (paid, own))
    over = steps >= count - 1
    advantages = gae(paid, own, own.roll(-1, -1), over, over, gamma, lam)
    return advantages.gather(-1, places).to(torch.promote_types(rewards.dtype, values.dtype))


def group_advantages(rewards: Tensor, eps: float, scale: Scale = "std") -> Tensor:
    """(r - mean) / (std + eps) along the last axis, with Bessel's correction; exact zeros for equal rewards.

    `scale="none"` only subtracts the mean, and `"leave_one_out"` only the mean of the other answers.
    """
    check_floating(rewards=rewards)
    check_axes(rewards=(rewards, "... N"))
    check_range("eps", eps, 0, open_low=True)
    _check_choice("scale", scale)
    wide, size = widened(rewards), rewards.shape[-1]
    # Measured from one of its members, a group of equal rewards leaves no rounding for 1 / eps to amplify.
    shifted = wide - wide.detach()[..., :1]
    centred = shifted - shifted.mean(-1, keepdim=True)
    if scale == "std":
        std = torch.linalg.vector_norm(centred, dim=-1, keepdim=True) / max(size - 1, 1) ** 0.5
        centred = centred / (std + eps)
    elif scale == "leave_one_out":
        centred = centred * (size / max(size - 1, 1))
    return centred.to(rewards.dtype)


def kl_estimate(
    log_probs: Tensor, ref_log_probs: Tensor, mask: Tensor, estimator: Estimator = "k3"
) -> Tensor:
    """Each token's estimate of KL(policy, reference). Only `log_probs` carries gradient.

    With log r = ref_log_probs - log_probs: k1 = -log r, k2 = (log r)^2 / 2 and k3 = r - 1 - log r.
    """
    own, ref = _counted(mask, log_probs=log_probs, ref_log_probs=ref_log_probs)
    _check_choice("estimator", estimator)
    log_ratio = ref.detach() - own
    if estimator == "k3":
        return (log_ratio.expm1() - log_ratio).to(log_probs.dtype)
    return (-log_ratio if estimator == "k1" else log_ratio.square() / 2).to(log_probs.dtype)


def aggregate_loss(losses: Tensor, mask: Tensor, aggregation: Aggregation = "sequence_mean") -> Tensor:
    """One loss from the losses of tokens. Rows that are masked whole are left out; if all are, it is 0.

    `sequence_mean`, `sequence_sum` and `fixed_length` are the mean over rows of each row's mean, its sum,
    and its sum over T. `token_mean` and `token_sum` take all counted tokens together.
    """
    (kept,) = _counted(mask, losses=losses)
    _check_choice("aggregation", aggregation)
    sums, lengths = kept.sum(-1), mask.sum(-1)
    total = (sums / lengths.clamp(min=1) if aggregation == "sequence_mean" else sums).sum()
    if aggregation != "token_sum":
        count = (lengths if aggregation == "token_mean" else lengths > 0).sum()
        total = total / (count * mask.shape[-1] if aggregation == "fixed_length" else count).clamp(min=1)
    return total.to(losses.dtype)


def _counted(mask: Tensor, **arrays: Tensor) -> list[Tensor]:
    """Check the arrays, and return them widened, with 0 in the masked places."""
    check_floating(**arrays)
    check_flags(mask=mask)
    check_same_shape(**arrays, mask=mask)
    check_axes(mask=(mask, "... T"))
    return [unless_at_most(widened(array), mask) for array in arrays.values()]


def _check_choice(name: str, choice: str) -> None:
    if choice not in _CHOICES[name]:
        raise ValueError(f"{name} must be one of {', '.join(_CHOICES[name])}, got {choice!r}")
