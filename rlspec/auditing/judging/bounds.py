"""What an agent does where the bounds of its actions bind."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rlspec.auditing.judging.judge import Reading
from rlspec.auditing.judging.probing import Finding, Prober
from rlspec.auditing.kinds.noise import target_actions
from rlspec.auditing.kinds.sending import AT_BOUND, PAST_BOUND
from rlspec.auditing.kinds.terms import Violation
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.runs import Run
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.spec.floats import NumpyArray

# A sample that passes a bound stops too close to it to tell in under 3% of steps.
_FEWEST_CLIPPED, _MAJORITY = 8, 3
# Symmetric, as TD3's own code assumes.
_WIDE, _PROBED_STEPS = (-4.0, 4.0), 32
# Clipped noise can bring one or two outputs of the actor to exactly 1, and no more.
_DIFFERENT_OUTPUTS = 3


def clipped_samples(prober: Prober) -> Iterator[Finding]:
    at, past = (prober.fit.coverage.seen["policy", tag] for tag in (AT_BOUND, PAST_BOUND))
    if at < max(_FEWEST_CLIPPED, _MAJORITY * past):
        return
    problem = (
        f"In {at} of {at + past} steps at a bound, the policy is trained on the clipped action, which biases "
        "its gradient. Store the sample, and clip only what goes to the environment."
    )
    for run in prober.runs:
        reading = prober.judge.read(run, prober.fit.hypothesis)
        assert isinstance(reading, Reading)
        for row in (row for term in reading.terms for row in term.expected if AT_BOUND in row.tags):
            yield Finding(run, Violation("bounds", problem, row.window[:1]))


def other_bounds(prober: Prober) -> Iterator[Finding | str]:
    """A clip to [-1, 1] is right only if the agent rescales actions between its tables and the space."""
    journal = prober.runs[0].journal
    if journal.logged == len(journal.steps):
        # Logged arrays do not say what the space is, so an offline learner may rightly ask for [-1, 1].
        yield "bounds other than [-1, 1] (declare bounds)"
        return
    run = prober.run(_PROBED_STEPS, replace(prober.options, bounds=_WIDE))
    if run is None:
        yield f"bounds other than [-1, 1], since it raised on {list(_WIDE)}"
        return
    acted = {s for call in run.recorder.calls if call.sheet.role == "actor" for s in call.states}
    planted = run.recorder.values(run.sheet("actor", run.backwards[0])) if run.backwards else None
    uses = {
        "Target actions": list(_targets(prober, run)) if _in_units_of_the_space(run) else [],
        "Collected actions": [
            (step, planted[state % PERIOD], np.array(step.action))
            for state, step in run.journal.steps.items()
            if state in acted and planted is not None
        ],
    }
    for subject, rows in uses.items():
        if steps := _held_at_one(rows):
            problem = (
                f"{subject} are clipped to [-1, 1] where the action space is {list(_WIDE)}. Clip to the "
                "space's own bounds, or declare bounds=(-1, 1) if the agent is meant for no others."
            )
            yield Finding(run, Violation("bounds", problem, steps[:2]))


def _in_units_of_the_space(run: Run) -> bool:
    """Whether the critics are trained on actions as the environment got them."""
    steps = run.journal.steps
    return all(
        np.allclose(call.actions[i], steps[state].action, atol=1e-4)
        for backward in run.backwards
        for call, gradient in backward.gradients.items()
        if call.actions is not None and not call.steered
        for i, state in enumerate(call.states)
        if state in steps and gradient[i].any()
    )


def _targets(prober: Prober, run: Run) -> Iterator[tuple[Step, NumpyArray, NumpyArray]]:
    for view in prober.views(run):
        with suppress(Violation):
            if used := target_actions(view, prober.options.targets_actor):
                yield from zip(used.steps, used.outputs, used.actions, strict=True)


def _held_at_one(rows: list[tuple[Step, NumpyArray, NumpyArray]]) -> list[Step]:
    """The steps at which an output of the actor beyond [-1, 1] became an action of exactly 1 or -1."""
    held = {
        abs(output): step
        for step, outputs, actions in rows
        for output, action in zip(outputs.tolist(), actions.tolist(), strict=True)
        if abs(output) > 1 and abs(action) == 1
    }
    return list(dict.fromkeys(held.values())) if len(held) >= _DIFFERENT_OUTPUTS else []
