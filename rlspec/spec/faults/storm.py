from collections.abc import Sequence
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.storm import (
    Tables,
    storm_actor_step,
    storm_adaptive_step,
    storm_critic_step,
    storm_step,
)
from rlspec.spec.faults.common import mapped, mirrored
from rlspec.spec.faults.one_step import terminal_bootstraps
from rlspec.spec.record import Fault, Function, Kind, altered


def _rescheduled(
    name: str, description: str, *, root: int = 3, capped: bool = True, stale: bool = False
) -> Fault:
    def compute(
        params: Matrix,
        estimate: Matrix,
        new_grad: Matrix,
        old_grad: Matrix,
        sum_squares: Vector,
        k: Number,
        w: Number,
        c: Number,
    ) -> Any:
        def step(x: Vector, d: Vector, new: Vector, old: Vector, before: Number) -> Any:
            after = before + nx.dot(new, new)
            previous, newest = (k / nx.power(w + total, nx.constant(1) / root) for total in (before, after))
            (d,) = storm_step(
                [d], [new], [old], nx.minimum(c * previous**2, 1) if capped else c * previous**2
            )
            return nx.each(lambda at, slope: at - (previous if stale else newest) * slope, x, d), d, after

        return tuple(zip(*map(step, params, estimate, new_grad, old_grad, sum_squares), strict=True))

    return Fault(name, description, Kind.FORMULA, compute)


def _one_entry_moves(**inputs: Any) -> Any:
    stepped, estimate = storm_critic_step(**inputs)
    q = nx.each(lambda x: x, inputs["q"])
    for b, (s, a) in enumerate(zip(inputs["states"], inputs["actions"], strict=True)):
        q[b][s][a] = stepped[b][s][a]
    return q, estimate


def _stale_estimate(**inputs: Any) -> Any:
    _, estimate = storm_critic_step(**inputs)
    return nx.each(lambda x, h: x + inputs["beta"] * h, inputs["q"], inputs["estimate"]), estimate


def _plain_momentum(step: Function) -> Fault:
    description = "both gradients are taken at the new iterate, which makes it a moving average"
    return Fault(
        "plain-momentum", description, Kind.OPERAND, altered(step, old_grad=lambda new_grad: new_grad)
    )


def _actor(name: str, description: str, change: Function) -> Fault:
    """`change` takes the sampled Q, the state's V, whether a logit is the one taken, and its probability."""

    def compute(logits: Tables, q: Tables, states: Sequence[int], actions: Sequence[int], eta: Number) -> Any:
        moved = nx.each(lambda x: x, logits)
        for b, (s, a) in enumerate(zip(states, actions, strict=True)):
            policy = nx.softmax(logits[b][s])
            value = nx.dot(policy, q[b][s])
            for other, p in enumerate(policy):
                moved[b][s][other] += eta * change(q[b][s][a], value, int(other == a), p)
        return moved

    return Fault(name, description, Kind.FORMULA, compute)


STORM_STEP = (
    mirrored(storm_step, "nu"),
    _plain_momentum(storm_step),
    Fault(
        "gradients-swapped",
        "the old and the new gradient are swapped",
        Kind.OPERAND,
        altered(storm_step, old_grad=lambda new_grad: new_grad, new_grad=lambda old_grad: old_grad),
    ),
    Fault(
        "correction-added",
        "the old gradient is added, not subtracted",
        Kind.FORMULA,
        mapped(storm_step, old_grad=lambda x: -x),
    ),
    Fault(
        "new-gradient-scaled",
        "the new gradient is scaled by nu",
        Kind.FORMULA,
        altered(storm_step, new_grad=lambda new_grad, nu: nx.each(lambda x: nu * x, new_grad)),
    ),
)

STORM_ADAPTIVE_STEP = (
    _rescheduled("square-root", "the step size uses a square root, as in AdaGrad", root=2),
    _rescheduled("momentum-uncapped", "c eta^2 may pass 1, which flips the correction's sign", capped=False),
    _rescheduled("stale-step-size", "the step size leaves out the newest gradient", stale=True),
    _plain_momentum(storm_adaptive_step),
    Fault(
        "sum-forgotten",
        "the earlier gradients are dropped from the sum",
        Kind.STATE,
        altered(storm_adaptive_step, sum_squares=lambda sum_squares: [0] * len(sum_squares)),
    ),
)

STORM_CRITIC_STEP = (
    mirrored(storm_critic_step, "nu"),
    Fault(
        "old-q-is-new",
        "the old update reads the new Q, as when no copy was kept",
        Kind.STATE,
        altered(storm_critic_step, old_q=lambda q: q),
    ),
    Fault(
        "old-policy-is-new",
        "the old update reads the new policy",
        Kind.STATE,
        altered(storm_critic_step, old_policy=lambda policy: policy),
    ),
    terminal_bootstraps(storm_critic_step),
    Fault("one-entry-moves", "only the sampled entry of Q moves", Kind.REDUCTION, _one_entry_moves),
    Fault(
        "stale-estimate", "Q moves along the estimate from before this sample", Kind.OPERAND, _stale_estimate
    ),
)

STORM_ACTOR_STEP = (
    Fault(
        "descends",
        "it steps against the gradient",
        Kind.FORMULA,
        altered(storm_actor_step, eta=lambda eta: -eta),
    ),
    _actor(
        "one-logit-moves",
        "only the sampled action's logit moves",
        lambda q, v, taken, p: taken * (q - v) * (1 - p),
    ),
    _actor(
        "no-normaliser", "the score lacks the softmax's - pi term", lambda q, v, taken, p: taken * (q - v)
    ),
    _actor(
        "no-baseline",
        "it weights the score by Q: the same mean step, but another sample",
        lambda q, v, taken, p: q * (taken - p),
    ),
)
