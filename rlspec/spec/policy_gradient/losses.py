"""REINFORCE and PPO."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number, Vector
from rlspec.reference import policy_gradient as reference
from rlspec.spec.conventions import HALVED, REDUCTION
from rlspec.spec.domains import Real
from rlspec.spec.faults.policy_gradient import losses as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Interval, not_negative, positive
from rlspec.spec.laws import policy_gradient as laws
from rlspec.spec.record import Array, Convention
from rlspec.spec.registry import operator
from rlspec.spec.regression import DISTANCE, error_cost

__all__ = [
    "adaptive_kl_coefficient",
    "ppo_clip_loss",
    "ppo_dual_clip_loss",
    "ppo_penalty_loss",
    "ppo_value_clip_loss",
    "reinforce_loss",
]

LOG_PROBS = Array("B", gradient=True)
SAMPLES = {"log_probs": LOG_PROBS, "old_log_probs": Array("B"), "advantages": Array("B")}
CLIP = Interval(0, 1, typical=0.2, closed=(True, False), simplest=0.25)
LOG_RATIO_LIMIT = Convention(
    "log_ratio_limit", {"none": "the ratio as it is", 20: "the log-ratio clamped to [-20, 20], as in verl"}
)
# On a kink, either side of it by little more than rounding, and clear of it.
_AROUND = np.array([1, 1 - 2.0**-12, 1 + 2.0**-12, 0.97, 1.03])


def ratios_are_finite(log_probs: NumpyArray, old_log_probs: NumpyArray) -> dict[str, Any]:
    """A log-ratio is at most 48 in size, short of overflow."""
    gaps = log_probs - old_log_probs
    return {"log_probs": np.where(np.abs(gaps) <= 48, log_probs, old_log_probs + np.fmod(gaps, 30))}


def first_epoch(old_log_probs: NumpyArray) -> dict[str, Any]:
    """The policy has not moved, so every ratio is 1."""
    return {"log_probs": old_log_probs}


def ratios_near_one(old_log_probs: NumpyArray, rng: Generator) -> dict[str, Any]:
    """The policy has moved a little."""
    return {"log_probs": old_log_probs + rng.normal(0, 0.2, old_log_probs.shape)}


def ratios_at_the_lower_bound(old_log_probs: NumpyArray, clip: float, rng: Generator) -> dict[str, Any]:
    """The ratios are on and around 1 - clip."""
    return {"log_probs": old_log_probs + np.log((1 - clip) * rng.choice(_AROUND, len(old_log_probs)))}


def ratios_at_the_upper_bound(old_log_probs: NumpyArray, clip: float, rng: Generator) -> dict[str, Any]:
    """The ratios are on and around 1 + clip."""
    return {"log_probs": old_log_probs + np.log((1 + clip) * rng.choice(_AROUND, len(old_log_probs)))}


def ratios_at_the_dual_bound(old_log_probs: NumpyArray, dual_clip: float, rng: Generator) -> dict[str, Any]:
    """The ratios are on and around dual_clip."""
    return {"log_probs": old_log_probs + np.log(dual_clip * rng.choice(_AROUND, len(old_log_probs)))}


def values_at_the_bounds(old_values: NumpyArray, clip: float, rng: Generator) -> dict[str, Any]:
    """The values have moved by about clip, by half of it, or not at all."""
    moves = rng.choice([*_AROUND, 0.5, 0], len(old_values)) * rng.choice([-clip, clip], len(old_values))
    return {"values": old_values + moves}


def kl_at_the_thresholds(kl: NumpyArray, target_kl: float, rng: Generator) -> dict[str, Any]:
    """The divergences are on and around the target and both thresholds."""
    return {"kl": target_kl * rng.choice([1 / 1.5, 1, 1.5], len(kl)) * rng.choice(_AROUND, len(kl))}


_RATIO_CORNERS = (first_epoch, ratios_near_one, ratios_at_the_lower_bound, ratios_at_the_upper_bound)


def _ratios(log_probs: Vector, old_log_probs: Vector, limit: Number = "none") -> Vector:
    log_ratios = nx.each(lambda new, old: new - old, log_probs, old_log_probs)
    return [nx.exp(x if limit == "none" else max(-limit, min(limit, x))) for x in log_ratios]


def _clipped_objectives(ratios: Vector, advantages: Vector, clip: Number) -> Vector:
    samples = zip(ratios, advantages, strict=True)
    return [min(r * advantage, nx.clip(r, 1 - clip, 1 + clip) * advantage) for r, advantage in samples]


@operator(
    inputs={"log_probs": LOG_PROBS, "returns": Array("B"), "baselines": Array("B")},
    outputs={"loss": ""},
    reference=reference.reinforce_loss,
    equation="loss = -mean log_probs (returns - baselines)",
    source="Williams 1992, as rlax 0.1.9 computes it",
    conventions=(REDUCTION,),
    laws=laws.REINFORCE_LOSS,
    faults=faults.REINFORCE_LOSS,
    provable=True,
)
def reinforce_loss(log_probs: Vector, returns: Vector, baselines: Vector) -> Number:
    """The loss whose gradient is the REINFORCE estimate. With a discount, weight step t by gamma^t."""
    return -nx.mean(nx.each(lambda log_prob, g, b: log_prob * (g - b), log_probs, returns, baselines))


@operator(
    inputs={**SAMPLES, "clip": CLIP},
    outputs={"loss": ""},
    reference=reference.ppo_clip_loss,
    equation="loss = -mean min(r A, clip(r, 1 - clip, 1 + clip) A),  r = exp(log_probs - old_log_probs)",
    source="Schulman et al. 2017 (PPO), as stated in Spinning Up",
    constraints=(ratios_are_finite,),
    corners=_RATIO_CORNERS,
    conventions=(REDUCTION, LOG_RATIO_LIMIT),
    laws=laws.PPO_CLIP_LOSS,
    faults=faults.PPO_CLIP_LOSS,
)
def ppo_clip_loss(
    log_probs: Vector,
    old_log_probs: Vector,
    advantages: Vector,
    clip: Number,
    log_ratio_limit: Number = "none",
) -> Number:
    """PPO's clipped objective, negated. The advantages are used as given.

    At a ratio on 1 - clip or 1 + clip, the gradient of either side is accepted, and any between them.
    """
    ratios = _ratios(log_probs, old_log_probs, log_ratio_limit)
    return -nx.mean(_clipped_objectives(ratios, advantages, clip))


@operator(
    inputs={**SAMPLES, "clip": CLIP, "dual_clip": Interval(1, math.inf, typical=3, closed=(False, False))},
    outputs={"loss": ""},
    reference=reference.ppo_dual_clip_loss,
    equation="loss = -mean (max(L, dual_clip A) if A < 0 else L),  L = the clipped objective",
    source="Ye et al. 2020 (dual-clip PPO), as in Tianshou",
    constraints=(ratios_are_finite,),
    corners=(*_RATIO_CORNERS, ratios_at_the_dual_bound),
    conventions=(REDUCTION, LOG_RATIO_LIMIT),
    laws=laws.PPO_DUAL_CLIP_LOSS,
    faults=faults.PPO_DUAL_CLIP_LOSS,
)
def ppo_dual_clip_loss(
    log_probs: Vector,
    old_log_probs: Vector,
    advantages: Vector,
    clip: Number,
    dual_clip: Number,
    log_ratio_limit: Number = "none",
) -> Number:
    """PPO's clipped loss, with a second clip that bounds what a negative advantage can cost."""
    ratios = _ratios(log_probs, old_log_probs, log_ratio_limit)
    samples = zip(_clipped_objectives(ratios, advantages, clip), advantages, strict=True)
    return -nx.mean(max(x, dual_clip * advantage) if advantage < 0 else x for x, advantage in samples)


@operator(
    inputs={
        "values": Array("B", gradient=True),
        "old_values": Array("B"),
        "returns": Array("B"),
        "clip": not_negative(0.2),
    },
    outputs={"loss": ""},
    reference=reference.ppo_value_clip_loss,
    equation="loss = mean max((V - returns)^2, (clip(V, old_values - clip, old_values + clip) - returns)^2)",
    source="PPO's value clipping, as in TorchRL and Tianshou",
    corners=(values_at_the_bounds,),
    conventions=(
        REDUCTION,
        HALVED,
        DISTANCE,
        Convention(
            "pessimistic", {True: "the larger of the two errors", False: "the clipped error alone, as in SB3"}
        ),
    ),
    laws=laws.PPO_VALUE_CLIP_LOSS,
    faults=faults.PPO_VALUE_CLIP_LOSS,
)
def ppo_value_clip_loss(
    values: Vector,
    old_values: Vector,
    returns: Vector,
    clip: Number,
    pessimistic: bool = True,
    distance: str = "squared",
) -> Number:
    """The squared error of the values, with no credit for moving further than `clip` from the old ones."""

    def term(value: Number, old: Number, target: Number) -> Number:
        clipped = nx.clip(value, old - clip, old + clip)
        return max(
            error_cost(v - target, distance) for v in ((value, clipped) if pessimistic else (clipped,))
        )

    return nx.mean(nx.each(term, values, old_values, returns))


@operator(
    inputs={**SAMPLES, "kl": Array("B", Real(low=0), gradient=True), "beta": not_negative(0.7)},
    outputs={"loss": ""},
    reference=reference.ppo_penalty_loss,
    equation="loss = -mean (r A - beta kl),  r = exp(log_probs - old_log_probs)",
    source="Schulman et al. 2017 (PPO), as in TorchRL",
    constraints=(ratios_are_finite,),
    corners=(first_epoch, ratios_near_one),
    conventions=(REDUCTION,),
    laws=laws.PPO_PENALTY_LOSS,
    faults=faults.PPO_PENALTY_LOSS,
    provable=True,
)
def ppo_penalty_loss(
    log_probs: Vector, old_log_probs: Vector, advantages: Vector, kl: Vector, beta: Number
) -> Number:
    """PPO's penalised objective, negated. `kl` is KL(old || new) at each sample's state."""
    samples = zip(_ratios(log_probs, old_log_probs), advantages, kl, strict=True)
    return -nx.mean(r * advantage - beta * divergence for r, advantage, divergence in samples)


@operator(
    inputs={"beta": Array("B", Real(low=0)), "kl": Array("B", Real(low=0)), "target_kl": positive(0.7)},
    outputs={"next_beta": "B"},
    reference=reference.adaptive_kl_coefficient,
    equation="beta / 2 if kl < target_kl / 1.5,  2 beta if kl > 1.5 target_kl,  else beta",
    source="Schulman et al. 2017 (PPO), as in TorchRL",
    corners=(kl_at_the_thresholds,),
    laws=laws.ADAPTIVE_KL_COEFFICIENT,
    faults=faults.ADAPTIVE_KL_COEFFICIENT,
)
def adaptive_kl_coefficient(beta: Vector, kl: Vector, target_kl: Number) -> Vector:
    """The penalty's next coefficient, given an update's mean divergence. Each row is a separate run."""
    return [
        old / 2 if seen < target_kl / 1.5 else old * 2 if seen > target_kl * 1.5 else old
        for old, seen in zip(beta, kl, strict=True)
    ]
