"""REINFORCE and PPO."""

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number, Vector
from rlspec.reference import policy_gradient as reference
from rlspec.reference.policy_gradient import ratios
from rlspec.spec.faults.common import broadcast, detached, mapped, negated
from rlspec.spec.record import Fault, Function, Kind


def _ppo_with(objective: Function) -> Function:
    def loss(log_probs: Vector, old_log_probs: Vector, advantages: Vector, **bounds: Number) -> Number:
        samples = zip(ratios(log_probs, old_log_probs), advantages, strict=True)
        return -nx.mean(objective(ratio, advantage, **bounds) for ratio, advantage in samples)

    return loss


def _clipped(ratio: Number, clip: Number) -> Number:
    return nx.clip(ratio, 1 - clip, 1 + clip)


def _objective(ratio: Number, advantage: Number, clip: Number) -> Number:
    return nx.minimum(ratio * advantage, _clipped(ratio, clip) * advantage)


def _all_pairs(log_probs: Vector, old_log_probs: Vector, advantages: Vector, clip: Number) -> Number:
    # The loss is linear in the advantages of each sign.
    parts = (nx.mean(max(a, 0) for a in advantages), nx.mean(min(a, 0) for a in advantages))
    return nx.total(
        reference.ppo_clip_loss(log_probs, old_log_probs, [a] * len(advantages), clip) for a in parts
    )


def _value_loss_with(combine: Function) -> Function:
    def loss(values: Vector, old_values: Vector, returns: Vector, clip: Number) -> Number:
        clipped = nx.each(lambda v, old: old + nx.clip(v - old, -clip, clip), values, old_values)
        return combine(*(nx.each(lambda v, g: (v - g) ** 2, x, returns) for x in (values, clipped)))

    return loss


def _adapted(lower: float, upper: float, down: float, up: float) -> Function:
    return lambda beta, kl, target_kl: [
        old * nx.if_less(seen, lower * target_kl, down, nx.if_less(upper * target_kl, seen, up, 1))
        for old, seen in zip(beta, kl, strict=True)
    ]


REINFORCE_LOSS = (
    negated(reference.reinforce_loss),
    broadcast(reference.reinforce_loss, "baselines", linear=True),
    Fault(
        "baseline-ignored",
        "the baseline is ignored",
        Kind.FORMULA,
        mapped(reference.reinforce_loss, baselines=lambda _: 0),
    ),
    Fault(
        "baseline-added",
        "the baseline is added",
        Kind.FORMULA,
        mapped(reference.reinforce_loss, baselines=lambda b: -b),
    ),
    detached(reference.reinforce_loss, "log_probs"),
)

PPO_CLIP_LOSS = (
    negated(reference.ppo_clip_loss),
    Fault(
        "no-minimum",
        "the ratio is always clipped, with no outer minimum",
        Kind.FORMULA,
        _ppo_with(lambda r, a, clip: _clipped(r, clip) * a),
    ),
    Fault(
        "maximum",
        "it takes the larger objective, not the smaller",
        Kind.FORMULA,
        _ppo_with(lambda r, a, clip: -_objective(r, -a, clip)),
    ),
    Fault(
        "minimum-of-ratios",
        "the minimum is taken before the advantage multiplies, which is wrong where that is negative",
        Kind.FORMULA,
        _ppo_with(lambda r, a, clip: nx.minimum(r, 1 + clip) * a),
    ),
    Fault(
        "log-ratio-clipped",
        "the log-ratio is clipped to [-clip, clip]",
        Kind.FORMULA,
        _ppo_with(lambda r, a, clip: nx.minimum(r * a, nx.clip(r, nx.exp(-clip), nx.exp(clip)) * a)),
    ),
    Fault(
        "ratio-inverted",
        "the ratio is old over new",
        Kind.OPERAND,
        lambda log_probs, old_log_probs, **rest: reference.ppo_clip_loss(old_log_probs, log_probs, **rest),
    ),
    Fault(
        "broadcast-pairs",
        "a column broadcasts, pairing every ratio with every advantage",
        Kind.SHAPE,
        _all_pairs,
    ),
    Fault(
        "clip-passes-gradient",
        "a clipped ratio keeps its gradient",
        Kind.GRADIENT,
        _ppo_with(
            lambda r, a, clip: _objective(nx.stop_gradient(r), a, clip) + (r - nx.stop_gradient(r)) * a
        ),
    ),
)

PPO_DUAL_CLIP_LOSS = (
    Fault(
        "both-signs",
        "the second clip applies to positive advantages too, and removes their gradient",
        Kind.FORMULA,
        _ppo_with(lambda r, a, clip, dual_clip: nx.maximum(_objective(r, a, clip), dual_clip * a)),
    ),
    Fault(
        "no-second-clip",
        "the second clip has no effect",
        Kind.FORMULA,
        lambda dual_clip, **rest: reference.ppo_clip_loss(**rest),
    ),
    Fault(
        "second-clip-reversed",
        "the second clip takes a minimum",
        Kind.FORMULA,
        _ppo_with(
            lambda r, a, clip, dual_clip: nx.maximum(r, dual_clip) * a if a < 0 else _objective(r, a, clip)
        ),
    ),
    negated(reference.ppo_dual_clip_loss),
)

PPO_VALUE_CLIP_LOSS = (
    Fault(
        "minimum",
        "it takes the smaller error",
        Kind.FORMULA,
        _value_loss_with(lambda plain, clipped: nx.mean(map(nx.minimum, plain, clipped))),
    ),
    Fault(
        "maximum-of-means",
        "the errors are averaged before the maximum",
        Kind.REDUCTION,
        _value_loss_with(lambda plain, clipped: nx.maximum(nx.mean(plain), nx.mean(clipped))),
    ),
    Fault(
        "never-clipped",
        "the clip has no effect",
        Kind.FORMULA,
        _value_loss_with(lambda plain, _: nx.mean(plain)),
    ),
    Fault(
        "clipped-around-zero",
        "the value is clipped, not its change",
        Kind.OPERAND,
        mapped(reference.ppo_value_clip_loss, old_values=lambda _: 0),
    ),
)

PPO_PENALTY_LOSS = (
    Fault(
        "divergence-rewarded",
        "the penalty has the wrong sign",
        Kind.FORMULA,
        mapped(reference.ppo_penalty_loss, beta=lambda x: -x),
    ),
    negated(reference.ppo_penalty_loss),
    detached(reference.ppo_penalty_loss, "kl"),
    broadcast(reference.ppo_penalty_loss, "advantages", linear=True),
)

ADAPTIVE_KL_COEFFICIENT = (
    Fault(
        "reversed", "beta falls when the divergence is too high", Kind.FORMULA, _adapted(2 / 3, 1.5, 2, 0.5)
    ),
    Fault(
        "no-dead-band",
        "beta changes on either side of the target itself",
        Kind.FORMULA,
        _adapted(1, 1, 0.5, 2),
    ),
    Fault(
        "factors-swapped",
        "the band is a factor 2 and the step 1.5",
        Kind.FORMULA,
        _adapted(0.5, 2, 2 / 3, 1.5),
    ),
    Fault("never-falls", "beta is never lowered", Kind.FORMULA, _adapted(2 / 3, 1.5, 1, 2)),
)
