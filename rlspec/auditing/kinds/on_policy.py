"""The exact gradients of REINFORCE, A2C and PPO, and what a TRPO step must satisfy."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.arithmetic import Number
from rlspec.auditing.kinds import sending, situations
from rlspec.auditing.kinds.actors import CAPPED, log_prob
from rlspec.auditing.kinds.bootstraps import halves
from rlspec.auditing.kinds.critics import RESIDUALS, Window, fitted
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.terms import (
    Expected,
    Quantity,
    Term,
    Violation,
    gradient_of,
    lift,
    lifted,
    partials,
    variables,
)
from rlspec.auditing.kinds.view import Row, View
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.recorder import RESTORED
from rlspec.auditing.lab.scripts import PERIOD

_CLIPPED = "a ratio past the clip, which takes a second gradient step"
_ACCEPTED, _REJECTED = "an accepted step", "a rejected step"
_AT_A_BOUND = (
    "The action is at a bound, so the entries that rest on the sample beyond it are shown as 0. The stored "
    "action and its log-probability must both be the sample's, from before the clip."
)
_EPSILON = 1e-8
# The gradient of a row with a smaller advantage may be mostly rounding.
_LEAST_WEIGHT = 1e-3
# Below this, a pass over the policy is the gradient of the KL divergence at its minimum.
_NOISE = 1e-5


class Advantage(NamedTuple):
    value: Number
    baseline: Number
    parts: tuple[str, ...]
    window: Window


def _stage_at(view: View, role: str, step: Step) -> int:
    end, sheet = view.rollout_end(step), view.sheets[role]

    def stage() -> int:
        passes = (backward for backward in view.run.backwards if backward.frontier >= end)
        return next((call.stage for b in passes for call in b.gradients if call.sheet == sheet), 0)

    return view.cached(("stage", role, end), stage)


def _collected_with(view: View, role: str, step: Step) -> Any:
    """A function from a state to the table's values, as they were when `step` was collected."""
    return partial(view.values, role, stage=_stage_at(view, role, step))


def _advantage(view: View, step: Step, lam: float) -> Advantage:
    window, options = view.window(step, math.inf, rollouts=True), view.options
    critic = "value" in view.sheets
    table = _collected_with(view, "value", step) if critic else lambda state: [lift(0.0)]
    terminated = [x.terminated for x in window]
    terminated[-1] |= not (critic and options.bootstrap)
    values = [table(x.state)[0] for x in window]
    reached = [*(x.state for x in window[1:]), window[-1].next_state]
    if view.fault is Fault.TRACE_THROUGH_TIMEOUT:
        reached = [x.next_state for x in window]
    [[value, *_]] = reference.gae(
        [[lift(x.reward) for x in window]],
        [values],
        [[table(state)[0] for state in reached]],
        [terminated],
        [[False] * len(window)],
        view.gamma,
        lift(lam),
    )
    parts = []
    for k, x in enumerate(window if lam else window[:1]):
        weight = situations.power("gamma" if lam == 1 else "(gamma lam)", k)
        parts.append(f"{weight}r(s{x.state})")
        parts += [f"{weight}gamma V(s{reached[k]})"] * (critic and not terminated[k])
        parts += [f"-{weight}V(s{x.state})"] * critic
    return Advantage(value, values[0], tuple(parts), window)


def _advantage_of(view: View, step: Step, lam: float) -> Advantage:
    return view.cached(("advantage", step.state, lam), partial(_advantage, view, step, lam))


def _tags(view: View, window: Window, lam: float) -> set[str]:
    return situations.boundary_tags(view, window if lam else window[:1])


def _needs(view: View) -> tuple[str, ...]:
    # With lam = 0 in every case, no step sees past its own.
    return situations.boundary_needs(view, view.run.script.lam > 0)


def value_terms(view: View) -> list[Term]:
    options = view.options
    lam = options.lam if options.value_target == "gae" else 1.0

    def expect(row: Row) -> Expected:
        advantage = _advantage_of(view, row.step, lam)
        target = advantage.value + advantage.baseline
        parts = tuple(part for part in advantage.parts if part != f"-V(s{row.step.state})")
        expected = fitted(view, row, 0, target, parts, advantage.window, _tags(view, advantage.window, lam))
        if options.value_clip is None:
            return expected
        rest = [advantage.baseline], [target], lift(options.value_clip), options.value_clipping == "max"
        gradient = gradient_of(lambda value: reference.ppo_value_clip_loss(value, *rest), row.outputs)
        return replace(expected, gradient=gradient, quantity=Quantity("target", target.mid, parts))

    rows = view.rows("value", zeros=options.value_clip is not None) if "value" in view.sheets else []
    expected = [view.cached(("value", row.step.state, row.call.stage), partial(expect, row)) for row in rows]
    return view.term("value", rows, expected, needs=(*_needs(view), *RESIDUALS))


def _normalised(view: View, steps: Sequence[Step]) -> list[Number]:
    options, group = view.options, list(steps)
    if options.normalize_advantages == "rollout":
        end = view.rollout_end(steps[0])
        collected = view.run.experience if options.evaluates else view.run.journal.steps.values()
        group = [step for step in collected if view.rollout_end(step) == end]
    numbers = [_advantage_of(view, step, options.lam).value for step in group]
    if options.normalize_advantages and len(group) > 1:
        numbers = reference.normalize_advantages(numbers, lift(_EPSILON), bool(options.ddof))
    by_step = dict(zip(group, numbers, strict=True))
    return [by_step.get(step, lift(0.0)) for step in steps]


def _divergence(view: View, first: Any, second: Any) -> Number:
    if not view.options.continuous:
        return reference.categorical_kl([first], [second])[0]
    return reference.gaussian_kl(*([half] for half in (*halves(first), *halves(second))))[0]


def _sample(view: View, step: Step) -> Any:
    if not view.options.continuous:
        return step.action
    return view.cached(("sample", step.state), partial(sending.sample_behind, view.options, step.action))


def _old_policy(view: View, step: Step) -> tuple[Any, Number]:
    """The row of the policy that collected `step`, and the log-probability of its action."""

    def compute() -> tuple[Any, Number]:
        outputs = _collected_with(view, "policy", step)(step.state)
        return outputs, log_prob(view, outputs, _sample(view, step))

    return view.cached(("old policy", step.state), compute)


def _policy_loss(
    view: View, step: Step, advantage: Number, proximal: bool, outputs: Any, new: Number
) -> Number:
    options = view.options
    if proximal:
        before, old = _old_policy(view, step)
        given = [new], [old], [advantage]
        if options.kl_weight is not None or view.fault is Fault.UNCLIPPED:
            loss = reference.ppo_penalty_loss(
                *given, [_divergence(view, before, outputs)], options.kl_weight or 0
            )
        elif options.dual_clip:
            loss = reference.ppo_dual_clip_loss(*given, lift(options.clip), lift(options.dual_clip))
        else:
            loss = reference.ppo_clip_loss(*given, lift(options.clip))
    else:
        loss = reference.reinforce_loss([new], [advantage], [0])
    if not options.entropy_weight or view.fault is Fault.NO_ENTROPY:
        return loss
    if options.continuous:
        return loss - options.entropy_weight * reference.gaussian_entropy([halves(outputs)[1]])[0]
    return loss - options.entropy_weight * reference.categorical_entropy([outputs])[0]


def policy_terms(view: View, proximal: bool = False) -> list[Term]:
    options, rows = view.options, view.rows("policy", zeros=True)
    if not rows:
        return []
    # Normalising two advantages leaves only their order.
    telling = options.normalize_advantages in (False, "rollout") or len({row.step for row in rows}) > 2
    judged, expected = [], []
    for row, weight in zip(rows, _normalised(view, [row.step for row in rows]), strict=True):
        step, advantage = row.step, _advantage_of(view, row.step, options.lam)
        outputs = variables(row.outputs)
        new = log_prob(view, outputs, _sample(view, step))
        gradient = partials(_policy_loss(view, step, weight, proximal, outputs, new), len(outputs))
        tags = _tags(view, advantage.window, options.lam) if telling and row.got.any() else set()
        given = [("advantage", weight.mid)]
        if proximal and row.call.stage:
            ratio = nx.exp(nx.stop_gradient(new) - _old_policy(view, step)[1])
            tags |= {_CLIPPED} if abs(ratio.mid - 1) > options.clip else set()
            given += [("ratio", ratio.mid), ("clip", options.clip)]
        quantity = Quantity("advantage", advantage.value.mid, advantage.parts)
        exact = Expected(advantage.window, gradient, quantity, frozenset(tags), tuple(given))
        seen, exact = _short_of_the_bounds(view, row, exact, weight) if options.continuous else (row, exact)
        judged.append(seen)
        expected.append(exact)
    clips = options.continuous and options.sent != "squashed"
    hopes = (situations.ROLLOUT_END, *[_CLIPPED] * proximal, *[sending.PAST_BOUND] * clips)
    return view.term("policy", judged, expected, hopes=hopes, needs=_needs(view))


def _short_of_the_bounds(view: View, row: Row, exact: Expected, weight: Number) -> tuple[Row, Expected]:
    """Both without the entries that rest on a sample which a clip has hidden."""
    options, action = view.options, row.step.action
    moved = row.call.stage != _stage_at(view, "policy", row.step)
    readable = abs(weight.mid) > _LEAST_WEIGHT and not (moved and options.kl_weight)
    tags = sending.trained_on(options, action, row.outputs, row.got) if readable else set()
    hidden = np.tile(sending.hidden(options, action) != 0, 2)
    if not hidden.any():
        return row, replace(exact, tags=exact.tags | tags)
    # A ratio other than 1 rests on every dimension.
    hidden |= moved
    gradient = [lift(0.0) if unknown else x for x, unknown in zip(exact.gradient, hidden, strict=True)]
    exact = replace(exact, gradient=gradient, tags=frozenset(tags), remark=_AT_A_BOUND)
    return row._replace(got=np.where(hidden, 0.0, row.got)), exact


def weighted_return_terms(view: View) -> list[Term]:
    """AWR's policy clones each action with a weight that grows with its lambda-advantage."""
    options, rows = view.options, view.rows("policy", zeros=True)

    def expect(row: Row, advantage: Number) -> Expected:
        step, weighting = row.step, ([advantage], lift(options.temperature), lift(options.max_weight))
        window = _advantage_of(view, step, options.lam).window
        gradient = gradient_of(
            lambda x: reference.awr_loss([log_prob(view, x, step.action)], *weighting), row.outputs
        )
        # A weight at its cap says nothing of the return behind it.
        capped = advantage.mid > options.temperature * np.log(options.max_weight)
        return Expected(
            window, gradient, tags=frozenset({CAPPED} if capped else _tags(view, window, options.lam))
        )

    expected = list(map(expect, rows, _normalised(view, [row.step for row in rows]))) if rows else []
    return view.term("policy", rows, expected, needs=_needs(view), hopes=(CAPPED,))


def trust_region_terms(view: View) -> list[Term]:
    """Only the first update is judged. Its first pass that is not noise is the surrogate's gradient."""
    run, sheet = view.run, view.sheets["policy"]
    first = next(
        (
            b
            for b in run.backwards
            for c, g in b.gradients.items()
            if c.sheet == sheet and np.abs(g).max() > _NOISE
        ),
        None,
    )
    if view.backward is not first:
        return []
    [term] = policy_terms(view)
    # The surrogate may be maximised or its negative minimised: the step shows which way it went.
    got = [-x for x in term.got] if term.scale < 0 else term.got
    rows = view.rows("policy", zeros=True)
    outcome = _step_taken(view, rows, term.scale) if replace(term, got=got).holds else set()
    expected = [replace(row, tags=row.tags | outcome) for row in term.expected]
    return [replace(term, got=got, expected=expected, needs=(*term.needs, _ACCEPTED, _REJECTED))]


def _unclipped(view: View, row: Row, weight: float) -> Any:
    """The row's sample. Where a clip hid it, the gradient of the mean shows it."""
    sample = _sample(view, row.step)
    if not (view.options.continuous and weight):
        return sample
    mean, log_std = halves(row.outputs)
    shown = lifted(mean - halves(row.got)[0] * np.exp(2 * log_std) / weight)
    sides = sending.hidden(view.options, row.step.action)
    return [y if side else x for x, y, side in zip(sample, shown, sides, strict=True)]


def _step_taken(view: View, rows: Sequence[Row], scale: float) -> set[str]:
    run, sheet, steps = view.run, view.sheets["policy"], [row.step for row in rows]
    later = (b.weights for b in run.backwards if b.frontier > view.backward.frontier)
    moved = next(later, run.weights)[sheet]
    if np.abs(moved).max() <= RESTORED:
        return {_REJECTED} if run.script.hostile else set()
    if run.script.hostile:
        problem = (
            "Every step of the line search broke the bound on the KL divergence, so the policy must stay as "
            f"it was. Its parameters ended up to {np.abs(moved).max():.3g} away."
        )
        raise Violation("line search", problem)
    old = [lifted(row.outputs) for row in rows]
    new = [lifted(row.outputs + moved[row.step.state % PERIOD]) for row in rows]
    # Either direction of the divergence is in use.
    kl = min(nx.mean(map(partial(_divergence, view), *pair)) for pair in ((old, new), (new, old)))
    if not kl.mid - kl.radius <= view.options.max_kl:
        problem = f"The step has a mean KL divergence of {kl.mid:.4g}, above max_kl = {view.options.max_kl}."
        raise Violation("line search", problem)
    advantages, nothing = _normalised(view, steps), [0] * len(steps)
    samples = [
        _unclipped(view, row, scale * x.mid * (abs(x.mid) > x.radius))
        for row, x in zip(rows, advantages, strict=True)
    ]
    before, after = (list(map(partial(log_prob, view), xs, samples)) for xs in (old, new))
    gain = -reference.ppo_penalty_loss(after, before, advantages, nothing, 0) - nx.mean(advantages)
    if gain.mid + gain.radius < 0:
        raise Violation("line search", f"The step lowers the surrogate objective, by {-gain.mid:.4g}.")
    return {_ACCEPTED}
