"""The scan in plain torch: the source of its gradients, and the path of devices with no kernel."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rlspec.impl.kernels.scan.layout import Scan

Solver = Callable[[Tensor, Tensor], Tensor]


def ahead(array: Tensor, steps: int = 1) -> Tensor:
    """array[..., t + steps], and zero past the row's end."""
    return torch.cat([array[..., steps:], torch.zeros_like(array[..., :steps])], dim=-1)


def solve_by_doubling(offsets: Tensor, decays: Tensor) -> Tensor:
    """Solve y[t] = offsets[t] + decays[t] y[t+1] in log2(T) rounds."""
    span = 1
    while span < offsets.shape[-1]:
        offsets, decays = _compose(offsets, decays, ahead(offsets, span), ahead(decays, span))
        span *= 2
    return offsets


def evaluate(scan: Scan, solve: Solver = solve_by_doubling) -> list[Tensor]:
    """The scan's outputs, accumulated in at least float32."""
    dtype = scan.rewards.dtype
    wide = torch.promote_types(dtype, torch.float32)
    rewards, values, next_values, log_ratios = (
        (scan.rewards if array is None else array).to(wide)
        for array in (scan.rewards, scan.values, scan.next_values, scan.log_ratios)
    )
    if scan.terminated is None or scan.truncated is None:
        return [solve(rewards, values).to(dtype)]

    gamma, lam = scan.gamma, scan.lam
    linked = ~(scan.terminated | scan.truncated) & ahead(torch.ones_like(scan.terminated))
    discounts = gamma * linked.to(wide)
    one_step = rewards + gamma * torch.where(scan.terminated, 0, next_values)
    match scan.kind:
        case "gae":
            outputs = [solve(one_step - values, lam * discounts)]
        case "discounted":
            outputs = [solve(torch.where(linked, rewards, one_step), discounts)]
        case "td_lambda":
            offsets = torch.where(linked, rewards + gamma * (1 - lam) * next_values, one_step)
            outputs = [solve(offsets, lam * discounts)]
        case "n_step":
            outputs = [_window(torch.where(linked, rewards, one_step), discounts, one_step, scan.n)]
        case "retrace":
            traces = lam * discounts * _clipped_ratios(torch.where(linked, ahead(log_ratios), 0), 1.0)
            outputs = [solve(one_step - traces * torch.where(linked, ahead(values), 0), traces)]
        case _:
            rhos = _clipped_ratios(log_ratios, scan.rho_max)
            traces = torch.where(linked, gamma * _clipped_ratios(log_ratios, scan.c_max), 0)
            targets = values + solve(rhos * (one_step - values), traces)
            q = torch.where(linked, rewards + gamma * ahead(targets), one_step)
            outputs = [targets, rhos * (q - values)]
    return [output.to(dtype) for output in outputs]


def _compose(offsets: Tensor, decays: Tensor, later: Tensor, later_decays: Tensor) -> tuple[Tensor, Tensor]:
    cut = decays == 0
    return offsets + decays * torch.where(cut, 0, later), decays * torch.where(cut, 0, later_decays)


def _window(offsets: Tensor, decays: Tensor, returns: Tensor, n: int) -> Tensor:
    """Put n - 1 more steps in front of the one-step `returns`, a power of two at a time."""
    span = 1
    while span < n:
        if (n - 1) // span % 2:
            returns = offsets + decays * torch.where(decays == 0, 0, ahead(returns, span))
        offsets, decays = _compose(offsets, decays, ahead(offsets, span), ahead(decays, span))
        span *= 2
    return returns


def _clipped_ratios(log_ratios: Tensor, ceiling: float) -> Tensor:
    # The inner clamp keeps exp finite: an infinite ratio would turn its zero gradient into NaN.
    return log_ratios.clamp(max=math.log(2 * ceiling + 1)).exp().clamp(max=ceiling)
