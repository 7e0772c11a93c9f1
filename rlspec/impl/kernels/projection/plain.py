"""The projection in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def project(probs: Tensor, rewards: Tensor, discounts: Tensor, v_min: float, v_max: float) -> Tensor:
    top, paid, discount = probs.shape[-1] - 1, rewards.unsqueeze(-1), discounts.unsqueeze(-1)
    steps = torch.arange(top + 1, dtype=probs.dtype, device=probs.device)
    # A terminal state's distribution may be NaN, and any other has the same image.
    mass = torch.where(discount == 0, (steps == 0).to(probs.dtype), probs)
    # In units of atoms, so that a reward of 0 with a discount of 1 moves nothing at all.
    origin = (paid + (discount - 1) * v_min) * (top / (v_max - v_min))
    position = origin.addcmul(discount, steps).clamp(0, top)
    # Clamped as an integer, so that neither rounding nor NaN can leave the row.
    lower = position.long().clamp(0, top - 1)
    upper_share = (position - lower) * mass
    zeros = torch.zeros_like(upper_share)
    above = zeros[..., 1:].scatter_add(-1, lower, upper_share)
    return pad(above, (1, 0)).scatter_add(-1, lower, mass - upper_share)
