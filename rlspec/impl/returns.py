"""Returns and advantages, on one fused reverse scan.

Arrays are [..., T], in any memory layout. Flags describe the step just taken: `terminated` removes the
bootstrap and either flag ends the episode. `next_values[t]` is the value of the state that step t reached.
Below, a step is *linked* when it ends neither its episode nor its row. Results are differentiable in every
float input: detach them to use them as targets.
"""

from functools import reduce

import torch
from torch import Tensor

from rlspec.impl.kernels.scan.layout import FLAGS, READS, Scan
from rlspec.impl.kernels.scan.operator import run, run_if_usual
from rlspec.impl.validation import (
    check_count,
    check_flags,
    check_floating,
    check_range,
    check_rows,
    check_same_shape,
)

__all__ = [
    "discounted_return",
    "gae",
    "n_step_return",
    "normalize_advantages",
    "retrace",
    "td_lambda",
    "vtrace",
]


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Generalised advantage estimates (Schulman et al. 2016).

    A[t] = r[t] + gamma (1 - terminated[t]) next_values[t] - values[t] + gamma lam linked[t] A[t+1]
    """
    gamma, lam = _fraction("gamma", gamma), _fraction("lam", lam)
    return _run(Scan("gae", rewards, values, next_values, None, terminated, truncated, gamma, lam))[0]


def discounted_return(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: float
) -> Tensor:
    """The return to the episode's or the row's end, bootstrapped there unless terminated.

    G[t] = r[t] + gamma (1 - terminated[t]) (G[t+1] if linked[t] else next_values[t])
    """
    gamma = _fraction("gamma", gamma)
    return _run(Scan("discounted", rewards, None, next_values, None, terminated, truncated, gamma))[0]


def td_lambda(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, lam: float
) -> Tensor:
    """Lambda-returns.

    G[t] = r[t] + gamma (1 - terminated[t]) (next_values[t] + lam linked[t] (G[t+1] - next_values[t]))
    """
    gamma, lam = _fraction("gamma", gamma), _fraction("lam", lam)
    return _run(Scan("td_lambda", rewards, None, next_values, None, terminated, truncated, gamma, lam))[0]


def n_step_return(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, n: int
) -> Tensor:
    """The return over n steps, or to the episode's or the row's end, bootstrapped unless terminated.

    G_n[t] = r[t] + gamma (1 - terminated[t]) (G_{n-1}[t+1] if linked[t] and n > 1 else next_values[t])
    """
    gamma = _fraction("gamma", gamma)
    check_count("n", n)
    check_rows("T", rewards=rewards)
    kind, n = ("n_step", int(n)) if n < rewards.shape[-1] else ("discounted", 1)
    return _run(Scan(kind, rewards, None, next_values, None, terminated, truncated, gamma, n=n))[0]


def vtrace(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    log_ratios: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    rho_max: float,
    c_max: float,
) -> tuple[Tensor, Tensor]:
    """V-trace targets and policy-gradient advantages (Espeholt et al. 2018).

    With rho = min(rho_max, exp(log_ratios)), c = min(c_max, exp(log_ratios)) and GAE's TD error delta:

    targets[t] = values[t] + rho[t] delta[t] + gamma c[t] linked[t] (targets[t+1] - values[t+1])
    advantages[t] = rho[t] (r[t] + gamma (1 - terminated[t]) w[t] - values[t])
    w[t] = targets[t+1] if linked[t] else next_values[t]
    """
    check_range("rho_max", rho_max, 0)
    check_range("c_max", c_max, 0)
    numbers = _fraction("gamma", gamma), 1.0, float(rho_max), float(c_max)
    targets, advantages = _run(
        Scan("vtrace", rewards, values, next_values, log_ratios, terminated, truncated, *numbers)
    )
    return targets, advantages


def retrace(
    rewards: Tensor,
    q: Tensor,
    next_values: Tensor,
    log_ratios: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> Tensor:
    """Retrace targets for q[t] = Q(s[t], a[t]) (Munos et al. 2016).

    With next_values[t] = E_pi Q(s'[t], .) and c = lam min(1, exp(log_ratios)):

    G[t] = r[t] + gamma (1 - terminated[t]) next_values[t] + gamma linked[t] c[t+1] (G[t+1] - q[t+1])
    """
    gamma, lam = _fraction("gamma", gamma), _fraction("lam", lam)
    return _run(Scan("retrace", rewards, q, next_values, log_ratios, terminated, truncated, gamma, lam))[0]


def normalize_advantages(advantages: Tensor, eps: float) -> Tensor:
    """(A - mean) / (std + eps) over all elements, with Bessel's correction; zeros if they are all equal."""
    check_floating(advantages=advantages)
    check_range("eps", eps, 0)
    if advantages.numel() == 0:
        return advantages.clone()
    wide = advantages.to(torch.promote_types(advantages.dtype, torch.float32))
    # Measuring from one of the elements is exact for close values, so a large mean costs no accuracy.
    shifted = wide - wide.detach().flatten()[0]
    centred = shifted - shifted.mean()
    # Squares are taken in units of the largest deviation, where they neither overflow nor vanish.
    unit = centred.detach().abs().amax()
    flat = unit == 0
    variance = (centred / torch.where(flat, 1, unit)).square().sum() / max(advantages.numel() - 1, 1)
    # The square root has no finite slope at zero, and with eps = 0 there would be nothing to divide by.
    scale = unit * torch.where(flat, 1, variance).sqrt() + eps
    return (centred / torch.where(scale == 0, 1, scale)).to(advantages.dtype)


def _run(scan: Scan) -> list[Tensor]:
    return run_if_usual(scan) or run(_checked(scan))


def _checked(scan: Scan) -> Scan:
    """`scan` with its floats in their common dtype."""
    fields = [name for name in Scan._fields if name in READS[scan.kind] and name not in FLAGS]
    floats = {
        "q" if (scan.kind, name) == ("retrace", "values") else name: getattr(scan, name) for name in fields
    }
    flags = {name: getattr(scan, name) for name in FLAGS}
    check_rows("T", **floats)
    check_flags(**flags)
    check_same_shape(rewards=scan.rewards, **flags)
    dtype = reduce(torch.promote_types, [x.dtype for x in floats.values()])
    return Scan(
        *[getattr(scan, name).to(dtype) if name in fields else getattr(scan, name) for name in Scan._fields]
    )


def _fraction(name: str, value: float) -> float:
    if type(value) is not float or not 0 <= value <= 1:
        check_range(name, value, 0, 1)
    return float(value)
