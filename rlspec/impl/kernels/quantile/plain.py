"""The quantile loss in plain torch, a few targets at a time."""

import math

import torch
from torch import Tensor

from rlspec.impl.kernels.losses import partners_at_once, quadratic


def loss(quantiles: Tensor, targets: Tensor, kappa: float) -> Tensor:
    held, count = quantiles.detach(), quantiles.shape[-1]
    levels = (torch.arange(count, dtype=held.dtype, device=held.device) + 0.5) / count
    value = slope = curvature = torch.zeros_like(held)
    for block in torch.split(targets, partners_at_once(held, targets.shape[-1]), -1):
        errors = held.unsqueeze(-2) - block.unsqueeze(-1)
        tilt, clipped = torch.where(errors > 0, levels.flip(0), levels), errors.clamp(-kappa, kappa)
        pull = tilt * clipped
        value = value + (pull * errors.sub(clipped, alpha=0.5)).sum(-2)
        slope = slope + pull.sum(-2)
        curvature = curvature + tilt.where(errors == clipped, 0).sum(-2)
    return quadratic(quantiles, value.sum(), slope, curvature) / math.prod(targets.shape)
