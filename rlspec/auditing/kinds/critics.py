"""The exact gradients of critics that learn from a replay buffer or a dataset."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.arithmetic import Number
from rlspec.auditing.kinds import situations
from rlspec.auditing.kinds.bootstraps import Bootstrap, Worth, greedy_needs, greedy_worth
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.terms import Expected, Quantity, Term, Violation, gradient_of, lift
from rlspec.auditing.kinds.view import Row, View
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.scripts import PERIOD

# A Huber loss that never turns linear.
HALF_SQUARED = math.inf
# A loss that gives no gradient to one of these would otherwise pass for never having sampled it.
SIGNS = ("a value below its target", "a value above its target")
RESIDUALS = (*SIGNS, "a value more than 1 below its target", "a value more than 1 above its target")
# A gradient this many times its allowance is known well enough to estimate a delta from.
_CLEAR = 1000
Window = tuple[Step, ...]


def regression(view: View, outputs: Any, action: int, target: Number) -> Number:
    if view.options.huber is None:
        return reference.td_loss([outputs], [action], [target])
    if view.options.huber == HALF_SQUARED:
        return reference.td_loss([outputs], [action], [target]) / 2
    return reference.huber_td_loss([outputs], [action], [target], [1], lift(view.options.huber))


def residual_tags(residual: float) -> frozenset[str]:
    shown = residual < 0, residual > 0, residual < -1, residual > 1
    return frozenset(tag for tag, holds in zip(RESIDUALS, shown, strict=True) if holds)


def fitted(
    view: View, row: Row, action: int, target: Number, parts: tuple[str, ...], window: Window, tags: set[str]
) -> Expected:
    """A row regressed on `target`. Where a Huber loss is linear, the gradient says nothing of the target."""
    residual, huber = abs(row.outputs[action] - target.mid), view.options.huber
    saturated = huber is not None and residual >= huber
    slope = None if saturated else -2.0 if huber is None else -1.0
    return Expected(
        window,
        gradient_of(lambda outputs: regression(view, outputs, action, target), row.outputs),
        Quantity("target", target.mid, parts, slope),
        frozenset(() if saturated else tags) | residual_tags(row.outputs[action] - target.mid),
        error=residual + target.radius,
    )


def apparent_deltas(term: Term, assumed: float | None) -> list[float]:
    """Round values for the delta of a Huber loss, if the gradients grow with the error and then level off."""
    got, exact, allowance = (np.abs(x).max(axis=1) for x in term.arrays)
    errors = np.array([row.error for row in term.expected])
    clear = (exact > _CLEAR * allowance) & (errors > 0) & np.isfinite(errors)
    errors = errors[clear]
    pulls = got[clear] / exact[clear] * np.minimum(errors, assumed or math.inf)
    if len(pulls) < 2 or not (np.isfinite(pulls) & (pulls > 0)).all():
        return []
    slope = (pulls / errors).max()
    delta = pulls.max() / slope
    levels_off = np.allclose(pulls, slope * np.minimum(errors, delta), rtol=1 / _CLEAR, atol=0)
    return [float(f"{delta:.{digits}g}") for digits in (2, 4)] if levels_off else []


def _exponent(view: View, window: Window) -> int:
    faulty: dict[Any, int] = {Fault.DISCOUNTED_ONCE: 1, Fault.DISCOUNTED_IN_FULL: view.options.n_step}
    return faulty.get(view.fault, len(window))


def _n_step(view: View, window: Window, worth: Number) -> Number:
    count = len(window)
    if _exponent(view, window) != count:
        worth = worth * view.gamma ** (_exponent(view, window) - count)
    rewards, terminated = [lift(step.reward) for step in window], [step.terminated for step in window]
    returns = reference.n_step_return(
        [rewards], [[worth] * count], [terminated], [[False] * count], view.gamma, count
    )
    return returns[0][0]


def _column(view: View, role: str, row: Row) -> int:
    """Where in its row the action that was taken is."""
    step = row.step
    if view.options.continuous:
        return 0
    others = [a for a in np.flatnonzero(row.got.reshape(len(row.got), -1).any(axis=1)) if a != step.action]
    if others:
        problem = (
            f"Gradient reaches {role}(s{step.state}, a{others[0]}), but the action taken there was "
            f"a{step.action}. Either the wrong entry is read, or a target is not held constant."
        )
        raise Violation("dependence", problem, [step])
    return int(step.action)


def logged_rows(view: View, role: str, zeros: bool = False) -> list[Row]:
    """The rows of a critic. For continuous actions, it must have been called at those that were taken."""
    rows = view.rows(role, zeros)
    for row in rows if view.options.continuous else ():
        exact = view.q(role, row.step.state, row.step.action)
        if not abs(row.outputs[0] - exact.mid) <= exact.radius:
            problem = (
                f"The critic {role} was trained at s{row.step.state} on an action that was not taken there."
            )
            raise Violation("actions", problem, [row.step])
    return rows


def windows_of(view: View, rows: Sequence[Row]) -> list[Window]:
    n = view.options.n_step
    return [view.cached(("window", row.step), partial(view.window, row.step, n)) for row in rows]


def next_actions(view: View, lasts: Sequence[Step]) -> list[Any]:
    if not view.options.continuous:
        return [None] * len(lasts)
    return view.actions_at((step.next_state for step in lasts), view.target_of(view.critics[0]))


def _next_actions_of(view: View, role: str, rows: Sequence[Row]) -> list[Any]:
    """A row whose error is exactly zero has no gradient, and still takes its turn among a state's actions."""
    options, batch = view.options, rows
    if options.continuous and options.target_network:
        calls = {row.call for row in rows}
        batch = [row for row in view.rows(role, zeros=True) if row.call in calls]
    actions = next_actions(view, [window[-1] for window in windows_of(view, batch)])
    return [action for row, action in zip(batch, actions, strict=True) if options.zeros or row.got.any()]


def _weighted(view: View, expected: Expected) -> Expected:
    if not view.options.prioritised or view.fault is Fault.UNWEIGHTED:
        return expected
    weight = float(view.run.script.importance()[expected.window[0].state % PERIOD])
    quantity = expected.quantity
    if quantity and quantity.slope:
        quantity = replace(quantity, slope=quantity.slope * weight)
    return replace(expected, gradient=[x * weight for x in expected.gradient], quantity=quantity)


def _terms(
    view: View, expect: Callable[[str, Row, Window, Any], Expected], needs: tuple[str, ...]
) -> list[Term]:
    n, terms = view.options.n_step, []
    for role in view.critics:
        rows = logged_rows(view, role)
        windows = windows_of(view, rows)
        actions = _next_actions_of(view, role, rows)
        expected = [
            view.cached((role, row.step.state, action), partial(expect, role, row, window, action))
            for row, window, action in zip(rows, windows, actions, strict=True)
        ]
        terms += view.term(
            role,
            rows,
            [_weighted(view, row) for row in expected],
            needs=(*situations.boundary_needs(view, n > 1), *needs),
            hopes=(situations.OUTSIDE_RESET, situations.ROLLOUT_END) * (n > 1),
        )
    return terms


def td_terms(view: View, bootstrap: Bootstrap, conservative: bool = False) -> list[Term]:
    def expect(role: str, row: Row, window: Window, next_action: Any) -> Expected:
        worth = bootstrap.after(view, window[-1], next_action)
        parts = situations.return_parts(window, worth.name, _exponent(view, window))
        tags = situations.boundary_tags(view, window) | worth.tags
        action = row.step.action if conservative else _column(view, role, row)
        expected = fitted(view, row, action, _n_step(view, window, worth.value), parts, window, tags)
        if not conservative:
            return expected
        penalty = gradient_of(
            lambda q: view.options.cql_weight * reference.cql_penalty([q], [action]), row.outputs
        )
        gradient = [a + b for a, b in zip(expected.gradient, penalty, strict=True)]
        quantity = expected.quantity and replace(expected.quantity, slope=None)
        return replace(expected, gradient=gradient, quantity=quantity, error=math.inf)

    return _terms(view, expect, (*bootstrap.needs(view), *RESIDUALS))


def _next_distribution(
    view: View, last: Step, read: Callable[[Any], Any], mean: Callable[[Any], Number]
) -> Worth:
    """The target table's distribution at the action with the best mean. After a termination, any will do."""
    state = last.next_state
    if last.terminated:
        return Worth(read(view.values(view.target_of("q"), state)[0]), "")
    online, target = ([read(x) for x in view.values(role, state)] for role in ("q", view.target_of("q")))
    keys = [mean(x) for x in online], [mean(x) for x in target]
    if view.fault is Fault.BEST_PER_QUANTILE:
        return Worth([nx.maximum(*column) for column in zip(*target, strict=True)], "max Z_target({})")
    worths = [greedy_worth(view, *keys, list(column)) for column in zip(*target, strict=True)]
    return Worth([worth.value for worth in worths], worths[0].name.replace("Q", "Z"), worths[0].tags)


def _distributional(
    view: View, read: Callable[[Any], Any], mean: Callable[[Any], Number], loss: Callable[..., Number]
) -> list[Term]:
    """`loss` takes the row of the action, the next distribution, and the window's reward and discount."""

    def expect(role: str, row: Row, window: Window, _: Any) -> Expected:
        action, over = _column(view, role, row), window[-1].terminated
        worth = _next_distribution(view, window[-1], read, mean)
        earned, exponent = _n_step(view, window, lift(0.0)), _exponent(view, window)
        discount = lift(0.0) if over else view.gamma**exponent
        gradient = gradient_of(lambda x: loss(x[action], worth.value, earned, discount), row.outputs)
        quantity = Quantity("target", None, situations.return_parts(window, worth.name, exponent))
        tags = situations.boundary_tags(view, window) | worth.tags
        return Expected(window, gradient, quantity, frozenset(tags))

    return _terms(view, expect, greedy_needs(view))


def categorical_terms(view: View) -> list[Term]:
    ends = lift(view.options.v_min), lift(view.options.v_max)
    support = reference.distributional.atoms(view.options.n_atoms, *ends)

    def loss(logits: Any, probs: Any, reward: Number, discount: Number) -> Number:
        target = reference.categorical_projection([probs], [reward], [discount], *ends)
        return reference.categorical_cross_entropy([logits], target)

    return _distributional(view, nx.softmax, partial(nx.dot, support), loss)


def quantile_terms(view: View) -> list[Term]:
    def loss(quantiles: Any, after: Any, reward: Number, discount: Number) -> Number:
        targets = reference.quantile_target([reward], [[after]], [False], discount)
        return reference.quantile_huber_loss([quantiles], targets, lift(view.options.kappa))

    return _distributional(view, list, nx.mean, loss)


def lql_terms(view: View, bootstrap: Bootstrap) -> list[Term]:
    return [term for role in view.critics for term in _lql_term(view, role, bootstrap)]


def _lql_term(view: View, role: str, bootstrap: Bootstrap) -> list[Term]:
    rows, length = logged_rows(view, role, zeros=True), view.options.length
    if len(rows) % length:
        raise Violation(
            "shapes", f"The table {role} got {len(rows)} rows, which are no sequences of {length}."
        )
    if not rows:
        return []
    steps = [view.window(row.step, 1)[0] for row in rows]
    worths = [
        bootstrap.after(view, step, action)
        for step, action in zip(steps, next_actions(view, steps), strict=True)
    ]
    columns = [_column(view, role, row) for row in rows]
    # A sequence is cut wherever its next row is not what happened next, as at the head of a ring.
    cut = [step.next_state != after.state for step, after in zip(steps, [*steps[1:], steps[0]], strict=True)]

    def sequences(flat: Sequence[Any]) -> list[list[Any]]:
        return [list(flat[i : i + length]) for i in range(0, len(flat), length)]

    def loss(q: Any) -> Number:
        return reference.lql_loss(
            sequences(q),
            sequences([worth.value for worth in worths]),
            sequences([lift(step.reward) for step in steps]),
            sequences([step.terminated for step in steps]),
            sequences([step.truncated or apart for step, apart in zip(steps, cut, strict=True)]),
            view.gamma,
            lift(view.options.hinge_weight),
        )

    gradient = gradient_of(loss, np.array([row.outputs[a] for row, a in zip(rows, columns, strict=True)]))
    expected = [
        Expected(
            (steps[i], *(steps[j] for j in range(i - i % length, i - i % length + length) if j != i)),
            [gradient[i] if a == columns[i] else lift(0.0) for a in range(row.outputs.size)],
            tags=frozenset(situations.boundary_tags(view, [steps[i]]) | worths[i].tags),
        )
        for i, row in enumerate(rows)
    ]
    return view.term(
        role, rows, expected, needs=(*situations.boundary_needs(view, False), *bootstrap.needs(view))
    )
