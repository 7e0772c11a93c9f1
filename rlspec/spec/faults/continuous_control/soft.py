"""Soft actor-critic."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import continuous_control as reference
from rlspec.reference.policy_gradient import gaussian_log_prob
from rlspec.spec.faults.common import detached, mapped, negated, twin_faults
from rlspec.spec.faults.continuous_control.deterministic import target_faults
from rlspec.spec.faults.policy_gradient.distributions import gaussian_faults
from rlspec.spec.record import Fault, Function, Kind, altered


def _squashed_with(log_slope: Function) -> Function:
    def log_prob(pre_tanh: Matrix, mean: Matrix, log_std: Matrix) -> Vector:
        rows = zip(gaussian_log_prob(pre_tanh, mean, log_std), pre_tanh, strict=True)
        return [x - nx.total(map(log_slope, row)) for x, row in rows]

    return log_prob


def _entropy_outside(discounted: bool) -> Function:
    def target(rewards: Vector, next_log_probs: Vector, alpha: Number, **rest: Any) -> Vector:
        weight = alpha * rest["gamma"] if discounted else alpha
        return list(
            reference.td3_target(nx.each(lambda r, x: r - weight * x, rewards, next_log_probs), **rest)
        )

    return target


def _entropy_undiscounted(rewards: Vector, next_log_probs: Vector, **rest: Any) -> Vector:
    masked = [0 if over else x for x, over in zip(next_log_probs, rest["terminated"], strict=True)]
    return list(_entropy_outside(discounted=False)(rewards, masked, **rest))


def _entropy_penalised(function: Function) -> Fault:
    return Fault(
        "entropy-penalised",
        "the entropy term has the wrong sign",
        Kind.FORMULA,
        mapped(function, alpha=lambda x: -x),
    )


TANH_GAUSSIAN_LOG_PROB = (
    Fault(
        "no-squash-term",
        "the Jacobian of tanh is left out",
        Kind.FORMULA,
        lambda pre_tanh, mean, log_std: gaussian_log_prob(pre_tanh, mean, log_std),
    ),
    Fault(
        "squash-term-added",
        "the Jacobian term has the wrong sign",
        Kind.FORMULA,
        _squashed_with(lambda u: -reference.log_tanh_slope(u)),
    ),
    Fault(
        "squashed-twice",
        "the Jacobian is taken at tanh(pre_tanh)",
        Kind.OPERAND,
        _squashed_with(lambda u: reference.log_tanh_slope(nx.tanh(u))),
    ),
    Fault(
        "squash-term-detached",
        "the Jacobian term carries no gradient",
        Kind.GRADIENT,
        _squashed_with(lambda u: reference.log_tanh_slope(nx.stop_gradient(u))),
    ),
    *gaussian_faults(reference.tanh_gaussian_log_prob, "pre_tanh"),
)

SAC_TARGET = (
    Fault(
        "entropy-outside",
        "the entropy bonus is outside both the discount and the terminal mask",
        Kind.BOUNDARY,
        _entropy_outside(discounted=False),
    ),
    Fault(
        "entropy-unmasked",
        "a termination keeps its entropy bonus",
        Kind.BOUNDARY,
        _entropy_outside(discounted=True),
    ),
    Fault("entropy-undiscounted", "the entropy bonus is not discounted", Kind.FORMULA, _entropy_undiscounted),
    _entropy_penalised(reference.sac_target),
    Fault(
        "no-entropy",
        "the entropy bonus is left out",
        Kind.FORMULA,
        altered(reference.sac_target, alpha=lambda: 0),
    ),
    *target_faults(reference.sac_target),
    *twin_faults(reference.sac_target, "next_q1", "next_q2"),
)

SAC_ACTOR_LOSS = (
    negated(reference.sac_actor_loss),
    _entropy_penalised(reference.sac_actor_loss),
    detached(reference.sac_actor_loss, "log_probs"),
    Fault(
        "critics-detached",
        "the critics are detached, so only the entropy is learned",
        Kind.GRADIENT,
        mapped(reference.sac_actor_loss, q1=nx.stop_gradient, q2=nx.stop_gradient),
    ),
    *twin_faults(reference.sac_actor_loss, "q1", "q2"),
)

SAC_DISCRETE_ACTOR_LOSS = (
    negated(reference.sac_discrete_actor_loss),
    _entropy_penalised(reference.sac_discrete_actor_loss),
    Fault(
        "mean-over-actions",
        "it averages over the actions, and should sum",
        Kind.REDUCTION,
        lambda **inputs: reference.sac_discrete_actor_loss(**inputs) / len(inputs["logits"][0]),
    ),
    *twin_faults(reference.sac_discrete_actor_loss, "q1", "q2"),
)

SAC_TEMPERATURE_LOSS = (
    negated(reference.sac_temperature_loss),
    Fault(
        "target-subtracted",
        "the target has the wrong sign",
        Kind.FORMULA,
        mapped(reference.sac_temperature_loss, target_entropy=lambda x: -x),
    ),
    Fault(
        "target-fixed",
        "the target is -1, whatever the actions' dimension",
        Kind.SHAPE,
        altered(reference.sac_temperature_loss, target_entropy=lambda: -1),
    ),
    detached(reference.sac_temperature_loss, "log_alpha"),
)
