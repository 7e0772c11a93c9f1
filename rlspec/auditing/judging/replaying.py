"""What a replay learner does on either side of its buffer: how it acts, and which steps it draws."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from rlspec.auditing.judging.chance import LEVEL, outnumbers
from rlspec.auditing.judging.probing import Finding, Prober
from rlspec.auditing.kinds.terms import Violation
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.runs import Run
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.spec.floats import NumpyArray

# An agent that trained this far into its longest case is not asked again.
_FAR_ENOUGH = 0.9
_LONGER, _PROBED_UPDATES, _MOST_PROBES = 4, 4, 16


def preferred_actions(
    prober: Prober, action_values: Callable[[NumpyArray, Options], NumpyArray]
) -> Iterator[Finding]:
    """Any way to explore is right, and none takes the worst action more often than the best."""
    best, worst = 0, list[tuple[Run, Step]]()
    for run in (run for run in prober.runs if run.backwards):
        values = action_values(run.recorder.values(run.sheet("q", run.backwards[0])), prober.options)
        # Later states repeat the planted values, and would not be independent trials.
        for step in (step for step in run.journal.steps.values() if step.state < PERIOD):
            row = values[step.state].tolist()
            is_best, is_worst = row[step.action] == max(row), row[step.action] == min(row)
            best += is_best and not is_worst
            worst += [(run, step)] * (is_worst and not is_best)
    if outnumbers(len(worst), best):
        run, step = worst[0]
        problem = (
            f"The agent took the action that q values least {len(worst)} times, and its best {best} times."
        )
        yield Finding(run, Violation("acting", problem, [step]))


def reach_of_batches(prober: Prober) -> Iterator[Finding | str]:
    """Whether the batches stay within the first steps, however many more are collected.

    Each longer case counts as one draw, since the rows of a batch may be drawn together. An agent that
    seeds itself repeats that draw, so the steps must also fill half of their range.
    """
    reach = max(_trained(prober.runs), default=0) + 1
    if reach >= _FAR_ENOUGH * _collected(prober.runs):
        return
    steps = _LONGER * max(len(run.script.ends) for run in prober.runs)
    options, chance, seen = replace(prober.options, updates=_PROBED_UPDATES), 1.0, set[int]()
    # Logged data may rightly be read in order, of which one update sees only the start.
    for attempt in range(0 if prober.runs[0].journal.logged else _MOST_PROBES):
        run = prober.run(steps, options, attempt=attempt)
        if run is None or not run.backwards:
            break
        seen |= _trained([run])
        if max(seen, default=0) >= reach:
            return
        chance *= min(reach / _collected([run]), 1.0)
        if chance <= LEVEL and 2 * len(seen) >= reach:
            problem = (
                f"No batch holds a step after the first {reach}, though {_collected([run])} were collected. "
                "Either the sampler's range is not the buffer's size, or a full buffer takes no more."
            )
            yield Finding(run, Violation("sampling", problem, list(run.journal.steps.values())[reach:][:1]))
    yield f"steps after the first {reach}, which no batch held"


def _collected(runs: Iterable[Run]) -> int:
    return max((frontier for run in runs for frontier in run.frontiers), default=0)


def _trained(runs: Iterable[Run]) -> set[int]:
    """The numbers of the steps that got a gradient."""
    trained = (
        run.journal.steps.get(call.states[row])
        for run in runs
        for backward in run.backwards
        for call, gradient in backward.gradients.items()
        if call.states
        for row in np.flatnonzero(gradient.reshape(len(call.states), -1).any(axis=1))
    )
    return {step.number for step in trained if step}
