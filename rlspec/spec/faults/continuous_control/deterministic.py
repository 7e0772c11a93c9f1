"""DDPG and TD3."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number
from rlspec.reference import continuous_control as reference
from rlspec.spec.faults.common import detached, negated, twin_faults
from rlspec.spec.faults.one_step import flag_inverted, terminal_bootstraps, terminal_unpaid, undiscounted
from rlspec.spec.record import Fault, Function, Kind, altered


def target_faults(target: Function) -> tuple[Fault, ...]:
    return terminal_bootstraps(target), flag_inverted(target), terminal_unpaid(target, "terminal-reward-lost")


def _range_faults(shift: Function) -> tuple[Fault, ...]:
    """`shift` gives what one entry of the noise adds, from that entry and the other hyperparameter."""

    def finished(finish: Function) -> Function:
        def compute(actions: Matrix, noise: Matrix, low: Number, high: Number, **rest: Number) -> Any:
            return nx.each(lambda a, n: finish(a, shift(n, **rest), low, high), actions, noise)

        return compute

    return (
        Fault(
            "action-not-clipped",
            "the action may leave its range",
            Kind.FORMULA,
            finished(lambda a, n, *_: a + n),
        ),
        Fault(
            "clipped-before-noise",
            "the action is clipped before the noise is added, and not after",
            Kind.FORMULA,
            finished(lambda a, n, low, high: nx.clip(a, low, high) + n),
        ),
        Fault(
            "symmetric-range",
            "the range is taken to be [-high, high]",
            Kind.OPERAND,
            finished(lambda a, n, _, high: nx.clip(a + n, -high, high)),
        ),
        Fault(
            "unit-range",
            "the range is taken to be [-1, 1]",
            Kind.OPERAND,
            finished(lambda a, n, *_: nx.clip(a + n, -1, 1)),
        ),
        Fault(
            "noise-off-centre",
            "the noise is centred on the middle of the range",
            Kind.FORMULA,
            finished(lambda a, n, low, high: nx.clip(a + n + (low + high) / 2, low, high)),
        ),
    )


DDPG_TARGET = (*target_faults(reference.ddpg_target), undiscounted(reference.ddpg_target))

DDPG_ACTOR_LOSS = (
    negated(reference.ddpg_actor_loss),
    detached(reference.ddpg_actor_loss, "q"),
    Fault(
        "best-sample-only", "it takes the batch's largest value", Kind.REDUCTION, lambda q: -nx.maximum(*q)
    ),
)

EXPLORATION_ACTION = (
    *_range_faults(lambda n, sigma: sigma * n),
    Fault(
        "noise-shared-by-rows",
        "every row gets the first row's noise",
        Kind.SHAPE,
        altered(reference.exploration_action, noise=lambda noise: [noise[0]] * len(noise)),
    ),
)

TD3_TARGET_ACTION = (
    *_range_faults(lambda n, noise_clip: nx.clip(n, -noise_clip, noise_clip)),
    Fault(
        "noise-not-clipped",
        "the noise is not clipped",
        Kind.FORMULA,
        altered(reference.td3_target_action, noise_clip=lambda: 1e30),
    ),
)

TD3_TARGET = (*target_faults(reference.td3_target), *twin_faults(reference.td3_target, "next_q1", "next_q2"))
