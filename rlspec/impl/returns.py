"""Returns and advantages, on one fused reverse scan.

Arrays are [..., T], in any memory layout. Flags describe the step just taken: `terminated` removes the
bootstrap and either flag ends the episode. `next_values[t]` is the value of the state that step t reached.
Below, a step is *linked* when it ends neither its episode nor its row. Results are differentiable in every
float input: detach them to use them as targets.
"""

import torch
from torch import Tensor

from rlspec.impl.kernels.scan.layout import Scan
from rlspec.impl.kernels.scan.operator import run
from rlspec.impl.validation import check_count, check_flags, check_floating, check_range, check_same_shape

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
    rewards, values, next_values = _trajectory(
        terminated, truncated, rewards=rewards, values=values, next_values=next_values
    )
    gamma, lam = _fraction("gamma", gamma), _fraction("lam", lam)
    return run(Scan("gae", rewards, values, next_values, None, terminated, truncated, gamma, lam))[0]


def discounted_return(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: float
) -> Tensor:
    """The return to the episode's or the row's end, bootstrapped there unless terminated.

    G[t] = r[t] + gamma (1 - terminated[t]) (G[t+1] if linked[t] else next_values[t])
    """
    rewards, next_values = _trajectory(terminated, truncated, rewards=rewards, next_values=next_values)
    gamma = _fraction("gamma", gamma)
    return run(Scan("discounted", rewards, None, next_values, None, terminated, truncated, gamma))[0]


def td_lambda(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, lam: float
) -> Tensor:
    """Lambda-returns.

    G[t] = r[t] + gamma (1 - terminated[t]) (next_values[t] + lam linked[t] (G[t+1] - next_values[t]))
    """
    rewards, next_values = _trajectory(terminated, truncated, rewards=rewards, next_values=next_values)
    gamma, lam = _fraction("gamma", gamma), _fraction("lam", lam)
    return run(Scan("td_lambda", rewards, None, next_values, None, terminated, truncated, gamma, lam))[0]


def n_step_return(
    rewards: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, n: int
) -> Tensor:
    """The return over n steps, or to the episode's or the row's end, bootstrapped unless terminated.

    G_n[t] = r[t] + gamma (1 - terminated[t]) (G_{n-1}[t+1] if linked[t] and n > 1 else next_values[t])
    """
    rewards, next_values = _trajectory(terminated, truncated, rewards=rewards, next_values=next_values)
    gamma = _fraction("gamma", gamma)
    check_count("n", n)
    kind, n = ("n_step", int(n)) if n < rewards.shape[-1] else ("discounted", 1)
    return run(Scan(kind, rewards, None, next_values, None, terminated, truncated, gamma, n=n))[0]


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
    rewards, values, next_values, log_ratios = _trajectory(
        terminated, truncated, rewards=rewards, values=values, next_values=next_values, log_ratios=log_ratios
    )
    check_range("rho_max", rho_max, 0)
    check_range("c_max", c_max, 0)
    numbers = _fraction("gamma", gamma), 1.0, float(rho_max), float(c_max)
    targets, advantages = run(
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
    rewards, q, next_values, log_ratios = _trajectory(
        terminated, truncated, rewards=rewards, q=q, next_values=next_values, log_ratios=log_ratios
    )
    gamma, lam = _fraction("gamma", gamma), _fraction("lam", lam)
    return run(Scan("retrace", rewards, q, next_values, log_ratios, terminated, truncated, gamma, lam))[0]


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


def _trajectory(terminated: Tensor, truncated: Tensor, **floats: Tensor) -> list[Tensor]:
    """Check a trajectory's arrays, and return the floats in their common dtype."""
    arrays = [*floats.values()]
    if _already_agree(arrays, terminated, truncated):
        return arrays
    check_floating(**floats)
    check_flags(terminated=terminated, truncated=truncated)
    check_same_shape(**floats, terminated=terminated, truncated=truncated)
    if terminated.ndim == 0:
        raise ValueError("rewards must have axes [..., T], got shape ()")
    dtype = arrays[0].dtype
    for array in arrays:
        dtype = torch.promote_types(dtype, array.dtype)
    return [array.to(dtype) for array in arrays]


def _already_agree(floats: list[Tensor], terminated: Tensor, truncated: Tensor) -> bool:
    """The usual case, in one pass: the checks that name a cause take longer than a small scan."""
    first = floats[0]
    if not (isinstance(first, Tensor) and isinstance(terminated, Tensor) and isinstance(truncated, Tensor)):
        return False
    shape, device, dtype = first.shape, first.device, first.dtype
    for x in floats[1:]:
        if not isinstance(x, Tensor) or x.dtype is not dtype or x.shape != shape or x.device != device:
            return False
    return (
        dtype.is_floating_point
        and terminated.dtype is truncated.dtype is torch.bool
        and terminated.shape == truncated.shape == shape != ()
        and terminated.device == truncated.device == device
    )


def _fraction(name: str, value: float) -> float:
    if type(value) is not float or not 0 <= value <= 1:
        check_range(name, value, 0, 1)
    return float(value)
