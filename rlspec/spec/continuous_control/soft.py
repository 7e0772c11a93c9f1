"""Soft actor-critic."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import continuous_control as reference
from rlspec.spec.batches import ENDING, FEW_ROWS
from rlspec.spec.continuous_control.deterministic import TWIN_CRITICS
from rlspec.spec.conventions import REDUCTION
from rlspec.spec.domains import Real
from rlspec.spec.faults.continuous_control import soft as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Interval, not_negative
from rlspec.spec.laws import continuous_control as laws
from rlspec.spec.policy_gradient import categorical_entropy, gaussian_log_prob
from rlspec.spec.policy_gradient.distributions import (
    FEW_ACTIONS,
    LOG_STD,
    LOGITS,
    POINTS,
    masked_actions,
    within_reach,
)
from rlspec.spec.record import Array, Convention
from rlspec.spec.registry import operator

__all__ = [
    "sac_actor_loss",
    "sac_discrete_actor_loss",
    "sac_target",
    "sac_temperature_loss",
    "tanh_gaussian_log_prob",
]

_SAC = "Haarnoja et al. 2018 (SAC), as stated in Spinning Up"
_ALPHA = not_negative(0.2)
_LEARNED = Array("B", gradient=True)


def pre_tanh_within_reach(pre_tanh: NumpyArray, mean: NumpyArray, log_std: NumpyArray) -> dict[str, Any]:
    """pre_tanh is within e^20 standard deviations of the mean, short of overflow."""
    return {"log_std": within_reach(pre_tanh - mean, log_std)}


def sampled(mean: NumpyArray, log_std: NumpyArray, rng: Generator) -> dict[str, Any]:
    """pre_tanh is a sample of the policy."""
    return {"pre_tanh": mean + np.exp(log_std) * rng.normal(size=mean.shape)}


def saturated_samples(mean: NumpyArray, rng: Generator) -> dict[str, Any]:
    """Samples of a policy whose mean is 3 to 24 in size, so that the squashing term is the largest."""
    far = np.copysign(3 * 8 ** rng.random(mean.shape), mean)
    log_std = rng.uniform(-1, 1, mean.shape)
    return {"mean": far, "log_std": log_std, **sampled(far, log_std, rng)}


def narrow_samples(mean: NumpyArray, rng: Generator) -> dict[str, Any]:
    """Samples of a nearly deterministic policy near 0, where floats can still tell them from the mean."""
    log_std = rng.uniform(-20, -4, mean.shape)
    near = np.exp(log_std) * rng.normal(size=mean.shape)
    return {"mean": near, "log_std": log_std, **sampled(near, log_std, rng)}


@operator(
    inputs={"pre_tanh": POINTS, "mean": POINTS, "log_std": LOG_STD},
    outputs={"log_probs": "B"},
    reference=reference.tanh_gaussian_log_prob,
    equation="log pi(tanh(u)) = log N(u; mean, std) - sum_d log(1 - tanh(u[d])^2),  u = pre_tanh",
    source="Haarnoja et al. 2018 (SAC), as in Spinning Up's code",
    constraints=(pre_tanh_within_reach,),
    corners=(sampled, saturated_samples, narrow_samples),
    axes=FEW_ROWS,
    conventions=(
        Convention(
            "squash_epsilon",
            {
                0: "the exact density",
                1e-6: "log(1 - tanh(u)^2 + 1e-6), as in SB3: too low by 0.7 a dimension at |u| = 7.6 and by"
                " up to 2 more for each further unit, where its gradient no longer resists saturation",
            },
        ),
    ),
    laws=laws.TANH_GAUSSIAN_LOG_PROB,
    faults=faults.TANH_GAUSSIAN_LOG_PROB,
)
def tanh_gaussian_log_prob(
    pre_tanh: Matrix, mean: Matrix, log_std: Matrix, squash_epsilon: Number = 0
) -> Vector:
    """The log-density of the action tanh(pre_tanh), in (-1, 1), under a squashed diagonal Gaussian.

    It has no term for rescaling the action to other bounds, and `log_std` is not clamped.
    """

    def log_slope(u: Number) -> Number:
        cosh = (nx.exp(u) + nx.exp(-u)) / 2  # 1 - tanh^2 = 1 / cosh^2
        return nx.log(1 + squash_epsilon * cosh**2) - 2 * nx.log(cosh)

    rows = zip(gaussian_log_prob(pre_tanh, mean, log_std), pre_tanh, strict=True)
    return [log_prob - nx.total(map(log_slope, row)) for log_prob, row in rows]


@operator(
    inputs={**TWIN_CRITICS, "next_log_probs": Array("B"), **ENDING, "alpha": _ALPHA},
    outputs={"targets": "B"},
    reference=reference.sac_target,
    equation="y = rewards + gamma (1 - terminated) (min(next_q1, next_q2) - alpha next_log_probs)",
    source=_SAC,
    laws=laws.SAC_TARGET,
    faults=faults.SAC_TARGET,
)
def sac_target(
    rewards: Vector,
    next_q1: Vector,
    next_q2: Vector,
    next_log_probs: Vector,
    terminated: list[bool],
    gamma: Number,
    alpha: Number,
) -> Vector:
    """The critics' target, at a next action that the current policy sampled."""
    steps = zip(rewards, next_q1, next_q2, next_log_probs, terminated, strict=True)
    return [r + gamma * (1 - d) * (min(q1, q2) - alpha * log_prob) for r, q1, q2, log_prob, d in steps]


@operator(
    inputs={"log_probs": _LEARNED, "q1": _LEARNED, "q2": _LEARNED, "alpha": _ALPHA},
    outputs={"loss": ""},
    reference=reference.sac_actor_loss,
    equation="loss = mean (alpha log_probs - min(q1, q2))",
    source=_SAC,
    conventions=(REDUCTION,),
    laws=laws.SAC_ACTOR_LOSS,
    faults=faults.SAC_ACTOR_LOSS,
)
def sac_actor_loss(log_probs: Vector, q1: Vector, q2: Vector, alpha: Number) -> Number:
    """The actor's loss at reparameterised actions, through which the critics' values carry gradient.

    Where the critics tie, the gradient may go to either, or be shared.
    """
    return nx.mean(nx.each(lambda log_prob, a, b: alpha * log_prob - min(a, b), log_probs, q1, q2))


@operator(
    inputs={"logits": LOGITS, "q1": Array("B A"), "q2": Array("B A"), "alpha": _ALPHA},
    outputs={"loss": ""},
    reference=reference.sac_discrete_actor_loss,
    equation="loss = mean sum_a p[a] (alpha log p[a] - min(q1[a], q2[a])),  p = softmax(logits)",
    source="Christodoulou 2019 (discrete SAC), as in Tianshou",
    corners=(masked_actions,),
    axes=FEW_ACTIONS,
    conventions=(REDUCTION,),
    laws=laws.SAC_DISCRETE_ACTOR_LOSS,
    faults=faults.SAC_DISCRETE_ACTOR_LOSS,
)
def sac_discrete_actor_loss(logits: Matrix, q1: Matrix, q2: Matrix, alpha: Number) -> Number:
    """The actor's loss with discrete actions: its soft value, as an exact expectation, negated."""
    rows = zip(logits, nx.each(min, q1, q2), categorical_entropy(logits), strict=True)
    return -nx.mean(nx.dot(nx.softmax(row), q) + alpha * entropy for row, q, entropy in rows)


@operator(
    inputs={
        "log_alpha": Array("B", Real(-20, 10), gradient=True),
        "log_probs": Array("B"),
        "target_entropy": Interval(-math.inf, math.inf, typical=-3),
    },
    outputs={"loss": ""},
    reference=reference.sac_temperature_loss,
    equation="loss = -mean alpha (log_probs + target_entropy),  alpha = exp(log_alpha)",
    source="Haarnoja et al. 2019, as CleanRL computes it",
    conventions=(
        REDUCTION,
        Convention(
            "multiplier",
            {"alpha": "alpha multiplies the gap", "log_alpha": "log_alpha does, as in SB3 and TorchRL"},
        ),
    ),
    laws=laws.SAC_TEMPERATURE_LOSS,
    faults=faults.SAC_TEMPERATURE_LOSS,
    provable=True,
)
def sac_temperature_loss(
    log_alpha: Vector, log_probs: Vector, target_entropy: Number, multiplier: str = "alpha"
) -> Number:
    """The loss that steers the entropy to its target.

    `log_alpha` is given for each sample: a function of one log_alpha must broadcast it.
    """
    return -nx.mean(
        (nx.exp(x) if multiplier == "alpha" else x) * (log_prob + target_entropy)
        for x, log_prob in zip(log_alpha, log_probs, strict=True)
    )
