"""DDPG and TD3."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import continuous_control as reference
from rlspec.spec.batches import ENDING
from rlspec.spec.conventions import REDUCTION
from rlspec.spec.faults.continuous_control import deterministic as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Interval, not_negative
from rlspec.spec.laws import continuous_control as laws
from rlspec.spec.record import Array, Convention
from rlspec.spec.registry import operator

__all__ = ["ddpg_actor_loss", "ddpg_target", "exploration_action", "td3_target", "td3_target_action"]
TWIN_CRITICS = {"rewards": Array("B"), "next_q1": Array("B"), "next_q2": Array("B")}

_DDPG = "Lillicrap et al. 2016 (DDPG), as stated in Spinning Up"
_NOISY = {"actions": Array("B D"), "noise": Array("B D")}
_RANGE = {
    "low": Interval(-math.inf, math.inf, typical=-0.75, simplest=-1),
    "high": Interval(-math.inf, math.inf, typical=2.5, simplest=2),
}
_NOISE_UNIT = Convention(
    "noise_unit",
    {
        "action": "the noise is in the units of the actions",
        "half_range": "the noise is then scaled by (high - low) / 2, as in CleanRL and SB3",
    },
)


def low_is_below_high(low: float, high: float) -> dict[str, Any]:
    """low < high."""
    return {"low": min(low, high), "high": max(low, high) + (low == high)}


def actions_in_range(actions: NumpyArray, low: float, high: float, rng: Generator) -> dict[str, Any]:
    """The actions come from a squashed actor: inside the range, and some at its ends."""
    return {"actions": low + (high - low) * np.clip(rng.uniform(-0.2, 1.2, actions.shape), 0, 1)}


def noise_at_its_bounds(noise: NumpyArray, noise_clip: float, rng: Generator) -> dict[str, Any]:
    """The noise is inside, on and just beyond its bounds."""
    return {"noise": np.sign(noise) * noise_clip * rng.choice([0.25, 0.97, 1, 1.03], noise.shape)}


def _unit(low: Number, high: Number, noise_unit: str) -> Number:
    return 1 if noise_unit == "action" else (high - low) / 2


@operator(
    inputs={"rewards": Array("B"), "next_q": Array("B"), **ENDING},
    outputs={"targets": "B"},
    reference=reference.ddpg_target,
    equation="y = rewards + gamma (1 - terminated) next_q",
    source=_DDPG,
    laws=laws.DDPG_TARGET,
    faults=faults.DDPG_TARGET,
    provable=True,
)
def ddpg_target(rewards: Vector, next_q: Vector, terminated: list[bool], gamma: Number) -> Vector:
    """The critic's target. `next_q` is the target critic at the next state and the target actor's action."""
    return [r + gamma * (1 - d) * q for r, q, d in zip(rewards, next_q, terminated, strict=True)]


@operator(
    inputs={"q": Array("B", gradient=True)},
    outputs={"loss": ""},
    reference=reference.ddpg_actor_loss,
    equation="loss = -mean q",
    source=_DDPG,
    conventions=(REDUCTION,),
    laws=laws.DDPG_ACTOR_LOSS,
    faults=faults.DDPG_ACTOR_LOSS,
    provable=True,
)
def ddpg_actor_loss(q: Vector) -> Number:
    """The actor's loss in DDPG and TD3. `q` is the critic at the actor's own action."""
    return -nx.mean(q)


@operator(
    inputs={**_NOISY, "sigma": not_negative(0.3), **_RANGE},
    outputs={"noisy_actions": "B D"},
    reference=reference.exploration_action,
    equation="clip(actions + sigma noise, low, high)",
    source=_DDPG,
    constraints=(low_is_below_high,),
    corners=(actions_in_range,),
    conventions=(_NOISE_UNIT,),
    laws=laws.EXPLORATION_ACTION,
    faults=faults.EXPLORATION_ACTION,
)
def exploration_action(
    actions: Matrix, noise: Matrix, sigma: Number, low: Number, high: Number, noise_unit: str = "action"
) -> Matrix:
    """The action taken while collecting. `noise` is a standard draw, centred on zero whatever the range."""
    unit = _unit(low, high, noise_unit)
    return list(nx.each(lambda a, n: nx.clip(a + unit * sigma * n, low, high), actions, noise))


@operator(
    inputs={**_NOISY, "noise_clip": not_negative(0.5), **_RANGE},
    outputs={"target_actions": "B D"},
    reference=reference.td3_target_action,
    equation="clip(actions + clip(noise, -noise_clip, noise_clip), low, high)",
    source="Fujimoto et al. 2018 (TD3), authors' code",
    constraints=(low_is_below_high,),
    corners=(actions_in_range, noise_at_its_bounds),
    conventions=(_NOISE_UNIT,),
    laws=laws.TD3_TARGET_ACTION,
    faults=faults.TD3_TARGET_ACTION,
)
def td3_target_action(
    actions: Matrix, noise: Matrix, noise_clip: Number, low: Number, high: Number, noise_unit: str = "action"
) -> Matrix:
    """Target policy smoothing. `noise` has already been scaled by its standard deviation."""
    unit = _unit(low, high, noise_unit)
    return list(
        nx.each(
            lambda a, n: nx.clip(a + unit * nx.clip(n, -noise_clip, noise_clip), low, high), actions, noise
        )
    )


@operator(
    inputs={**TWIN_CRITICS, **ENDING},
    outputs={"targets": "B"},
    reference=reference.td3_target,
    equation="y = rewards + gamma (1 - terminated) min(next_q1, next_q2)",
    source="Fujimoto et al. 2018 (TD3), authors' code",
    laws=laws.TD3_TARGET,
    faults=faults.TD3_TARGET,
)
def td3_target(
    rewards: Vector, next_q1: Vector, next_q2: Vector, terminated: list[bool], gamma: Number
) -> Vector:
    """The clipped double-Q target, from both target critics at the smoothed target action."""
    steps = zip(rewards, next_q1, next_q2, terminated, strict=True)
    return [r + gamma * (1 - d) * min(q1, q2) for r, q1, q2, d in steps]
