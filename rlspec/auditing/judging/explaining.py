"""A failure in words, with its transitions drawn as a small MDP."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from rlspec.auditing.judging.judge import Failure
from rlspec.auditing.kinds.terms import Expected, Quantity, Term, Violation
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.runs import Run
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.checking.report import Counterexample
from rlspec.reports.numbers import readable
from rlspec.reports.terminal import columns
from rlspec.spec.floats import NumpyArray

_MOST_STEPS, _MOST_PARTS, _WIDEST_TABLE = 6, 4, 4
_ENDS = {(True, False): "terminated", (False, True): "timed out", (True, True): "terminated and timed out"}


def number(x: float) -> str:
    """A fitted value carries float32's noise, which would hide that it is a short fraction."""
    near = Fraction(round(x * 4096), 4096) if np.isfinite(x) else x
    return readable(near if abs(near - x) <= 2e-7 * max(1, abs(x)) else float(x), 6)


def scale_text(scale: float) -> str:
    """The scale of a mean is one over a count."""
    near = Fraction(1, max(round(1 / scale), 1)) if scale < 1 else Fraction(round(scale))
    return readable(near if abs(near - scale) <= 1e-5 * scale else scale, 4)


def _numbers(values: NumpyArray) -> str:
    return f"[{', '.join(map(number, values.ravel().tolist()))}]"


def explain(failure: Failure, faulty: Term | None) -> tuple[str, Counterexample]:
    """`faulty` is the failing term as the known fault that the agent matches would have it."""
    cause, run = failure.cause, failure.run
    if isinstance(cause, Violation):
        return cause.problem, drawn(run, cause.steps, {}, {})
    reversed_ = replace(cause, got=[-x for x in cause.got])
    backwards = reversed_.holds and cause.pinned and not faulty
    pins = faulty and faulty.pinned
    scale = (
        faulty.scale
        if faulty and pins
        else reversed_.scale
        if backwards
        else (failure.pool or cause).consensus
    )
    got, exact, _ = cause.arrays
    wrong = np.flatnonzero(cause.misses(scale)).tolist() or [0]
    if faulty:
        wrong = [i for i in wrong if faulty.expected[i].quantity != cause.expected[i].quantity] or wrong
    at = min(wrong, key=lambda i: len(cause.expected[i].window))
    row, yours = cause.expected[at], got[at] / scale
    theirs = faulty.expected[at] if faulty else None
    gradients = _in_gradients(run, cause.role, row, yours, exact[at], scale)
    if not yours.any():
        problem = (
            f"The transition from s{row.window[0].state} is in the batch and gets no gradient. {gradients}"
        )
    elif backwards:
        problem = f"The gradient of {cause.role} has the wrong sign, so a step makes its loss worse."
    else:
        problem = _in_terms(run, row, theirs, yours, scale) or gradients
    problem += f" {row.remark}" * bool(row.remark)
    window = max(row.window, theirs.window if theirs else (), key=len)
    return problem, drawn(run, window, {"gradient": yours}, {"gradient": exact[at]})


def _in_gradients(
    run: Run, role: str, row: Expected, yours: NumpyArray, exact: NumpyArray, scale: float
) -> str:
    step, layout = row.window[0], run.recorder.layouts[role]
    place = f"s{step.state}"
    # Of a distribution for each action, only that of the action taken has gradient.
    if len(layout.shape) == 2 and not layout.takes_action:
        place = f"({place}, a{step.action})"
        yours, exact = (x.reshape(layout.shape)[step.action] for x in (yours, exact))
    given = ", ".join(f"{name} = {number(value)}" for name, value in row.given)
    return (
        f"The gradient that reaches {role} at {place} is {_numbers(yours)}, exactly {_numbers(exact)}, at a "
        f"scale of {scale_text(scale)}." + f" There, {given}." * bool(given)
    )


def _in_terms(
    run: Run, row: Expected, theirs: Expected | None, yours: NumpyArray, scale: float
) -> str | None:
    exact = row.quantity
    if exact is None:
        return None
    subject = f"The {exact.name} for s{row.window[0].state}"
    if theirs and theirs.quantity and theirs.quantity != exact and theirs.quantity.parts != exact.parts:
        values = (theirs.quantity.value, exact.value)
        stated = "is wrong" if None in values else "is {}, exactly {}".format(*map(number, values))  # type: ignore[arg-type]
        return f"{subject} {stated}; {_difference(theirs.quantity, exact)}{_because(run, row.window[-1])}."
    if exact.slope is None or exact.value is None:
        return None
    at = int(np.abs(yours).argmax())
    implied = exact.value + (yours[at] - row.exact[at]) / exact.slope
    return (
        f"{subject} acts as {number(implied)} (at a scale of {scale_text(scale)}), exactly "
        f"{number(exact.value)} = {_sum(exact.parts)}{_because(run, row.window[-1])}."
    )


def _sum(parts: Sequence[str]) -> str:
    return " + ".join([*parts[:_MOST_PARTS], *["..."] * (len(parts) > _MOST_PARTS)]).replace("+ -", "- ")


def _difference(theirs: Quantity, exact: Quantity) -> str:
    excess = [part for part in theirs.parts if part not in exact.parts]
    lacking = [part for part in exact.parts if part not in theirs.parts]
    if excess and lacking:
        return f"it has {_sum(excess)} in place of {_sum(lacking)}"
    return f"the excess is {_sum(excess)}" if excess else f"it lacks {_sum(lacking)}"


def _reset_after(run: Run, step: Step) -> bool:
    after = run.journal.following.get(step.number)
    return after is not None and not step.ended and after.state != step.next_state


def _because(run: Run, last: Step) -> str:
    if last.terminated:
        return f", and s{last.next_state} is terminal"
    if last.truncated:
        return f", and the episode only timed out at s{last.next_state}"
    return f", and the environment was reset at s{last.next_state}" if _reset_after(run, last) else ""


def drawn(
    run: Run, window: Sequence[Step], got: dict[str, NumpyArray], exact: dict[str, NumpyArray]
) -> Counterexample:
    steps = sorted((run.journal.steps[step.state] for step in window), key=lambda step: step.number)
    arrows, states = [], dict[int, None]()
    for step in steps[:_MOST_STEPS]:
        action = f"a{step.action}" if isinstance(step.action, int) else _numbers(np.round(step.action, 3))
        end = "then reset" if _reset_after(run, step) else _ENDS.get((step.terminated, step.truncated), "")
        arrows.append(
            (f"   s{step.state}", f"--{action}, r = {number(step.reward)}-->", f"s{step.next_state}", end)
        )
        states |= {step.state: None, step.next_state: None}
    blocks = [columns(arrows) + "\n   ..." * (len(steps) > _MOST_STEPS)] if arrows else []
    if states and run.backwards:
        layouts = run.recorder.layouts
        narrow = [role for role, layout in layouts.items() if np.prod(layout.shape) <= _WIDEST_TABLE]
        tables = [run.recorder.values(run.sheet(role, run.backwards[0])) for role in narrow]
        lines = [(f"   s{state}", *(_numbers(table[state % PERIOD]) for table in tables)) for state in states]
        blocks += [columns([("", *narrow), *lines])] * bool(narrow)
        if any(layouts[role].takes_action for role in narrow):
            blocks[-1] += "\n   A critic's [c, u, v] gives c + u a[0] + v a[1] at the action a."
    uses_lam = "policy" in run.recorder.layouts and "q" not in "".join(run.recorder.layouts)
    settings = {"gamma": run.script.gamma} | ({"lam": run.script.lam} if uses_lam else {})
    collected = len(run.journal.steps)
    stated = ", ".join(f"{name} = {number(value)}" for name, value in settings.items())
    blocks.append(f"   {stated}; {collected} step{'s' * (collected != 1)} collected")
    inputs = {
        "states": np.array([step.state for step in steps], dtype=int),
        "actions": np.array([step.action for step in steps]),
        "rewards": np.array([step.reward for step in steps]),
        "next_states": np.array([step.next_state for step in steps], dtype=int),
        "terminated": np.array([step.terminated for step in steps], dtype=bool),
        "truncated": np.array([step.truncated for step in steps], dtype=bool),
    }
    return Counterexample(inputs | settings, "\n\n".join(blocks), got, exact)
