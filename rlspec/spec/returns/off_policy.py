"""V-trace and Retrace, which correct for the policy that acted."""

import math
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number
from rlspec.reference import returns as reference
from rlspec.spec.domains import Real
from rlspec.spec.faults.returns import off_policy as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import GAMMA, LAM, positive
from rlspec.spec.laws import returns as laws
from rlspec.spec.record import Array, Axis
from rlspec.spec.registry import operator
from rlspec.spec.returns.on_policy import each_step, windows
from rlspec.spec.trajectories import ENDS, STEPS, bootstraps, values_follow_on

__all__ = ["retrace", "vtrace"]


# log(pi / mu) of the action taken, for ratios that float32 holds.
LOG_RATIOS = Array("B T", Real(-80, 80))
_WEIGHTED_STEPS = {"T": Axis("step", (33, 128, 130, 1030), 8200), "B": Axis("row", (17, 130), 4100)}


def traces_stay_finite(rewards: NumpyArray, c_max: float) -> dict[str, Any]:
    """c_max^T is at most 2^40, since traces multiply along a row."""
    return {"c_max": c_max if rewards.shape[-1] * math.log2(c_max) <= 40 else 1}


@operator(
    inputs={
        "rewards": STEPS,
        "values": STEPS,
        "next_values": STEPS,
        "log_ratios": LOG_RATIOS,
        **ENDS,
        "gamma": GAMMA,
        "rho_max": positive(1.6),
        "c_max": positive(1.1),
    },
    outputs={"targets": "B T", "advantages": "B T"},
    derived={"errors": lambda targets, values: targets - values},
    reference=reference.vtrace,
    equation="v[t] = V[t] + rho[t] delta[t] + gamma c[t] (1 - ended[t]) (v[t+1] - V[t+1])\n"
    "A[t] = rho[t] (r[t] + gamma v[t+1] - V[t])",
    source="Espeholt et al. 2018 (IMPALA), authors' code, where c_max is 1",
    constraints=(values_follow_on, traces_stay_finite),
    axes=_WEIGHTED_STEPS,
    laws=laws.VTRACE,
    faults=faults.VTRACE,
)
def vtrace(
    rewards: Matrix,
    values: Matrix,
    next_values: Matrix,
    log_ratios: Matrix,
    terminated: Flags,
    truncated: Flags,
    gamma: Number,
    rho_max: Number,
    c_max: Number,
) -> tuple[Matrix, Matrix]:
    """V-trace targets, and the advantages of its policy gradient.

    v[t] = values[t] + the sum of gamma^(k-t) c[t] ... c[k-1] rho[k] delta[k] to the end of the episode or
    row, where delta is the TD error, rho = min(rho_max, ratio) and c = min(c_max, ratio). At that end the
    advantage bootstraps from next_values, unless terminated. `log_ratios` are log target - log behaviour, of
    the action taken. rho_max clips the advantages too.
    """
    window, after = windows(rewards, next_values, terminated, gamma), bootstraps(next_values, terminated)
    rho = nx.each(lambda x: nx.minimum(rho_max, nx.exp(x)), log_ratios)
    c = nx.each(lambda x: nx.minimum(c_max, nx.exp(x)), log_ratios)

    def target(b: int, t: int, left: int) -> Number:
        return values[b][t] + nx.total(
            gamma ** (k - t) * math.prod(c[b][t:k]) * rho[b][k] * (window(b, k, 1) - values[b][k])
            for k in range(t, t + left)
        )

    def advantage(b: int, t: int, left: int) -> Number:
        following = target(b, t + 1, left - 1) if left > 1 else after[b][t]
        return rho[b][t] * (rewards[b][t] + gamma * following - values[b][t])

    return each_step(target, terminated, truncated), each_step(advantage, terminated, truncated)


@operator(
    inputs={
        "rewards": STEPS,
        "q": STEPS,
        "next_values": STEPS,
        "log_ratios": LOG_RATIOS,
        **ENDS,
        "gamma": GAMMA,
        "lam": LAM,
    },
    outputs={"targets": "B T"},
    derived={"errors": lambda targets, q: targets - q},
    reference=reference.retrace,
    equation="G[t] = r[t] + gamma (1 - terminated[t]) V'[t] + gamma (1 - ended[t]) c[t+1] (G[t+1] - q[t+1])",
    source="Munos et al. 2016, as rlax 0.1.9 computes it",
    axes=_WEIGHTED_STEPS,
    laws=laws.RETRACE,
    faults=faults.RETRACE,
)
def retrace(
    rewards: Matrix,
    q: Matrix,
    next_values: Matrix,
    log_ratios: Matrix,
    terminated: Flags,
    truncated: Flags,
    gamma: Number,
    lam: Number,
) -> Matrix:
    """Retrace targets for q[t] = Q(s[t], a[t]), where V' = next_values is the target policy's mean of Q.

    q[t] + the sum of gamma^(k-t) c[t+1] ... c[k] delta[k] to the end of the episode or row, where
    delta = rewards + gamma (1 - terminated) V' - q and c = lam min(1, exp(log_ratios)). `log_ratios` are
    log target - log behaviour, of the action taken.
    """
    window = windows(rewards, next_values, terminated, gamma)
    c = nx.each(lambda x: lam * nx.minimum(1, nx.exp(x)), log_ratios)

    def target(b: int, t: int, left: int) -> Number:
        return q[b][t] + nx.total(
            gamma ** (k - t) * math.prod(c[b][t + 1 : k + 1]) * (window(b, k, 1) - q[b][k])
            for k in range(t, t + left)
        )

    return each_step(target, terminated, truncated)
