"""Whether a replay learner's batches reach the steps that it goes on to collect."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from rlspec.auditing.judging.chance import LEVEL
from rlspec.auditing.judging.probing import Finding, Prober
from rlspec.auditing.kinds.terms import Violation
from rlspec.auditing.lab.runs import Run

# An agent that trained this far into its longest case is not asked again.
_FAR_ENOUGH = 0.9
_LONGER, _PROBED_UPDATES, _MOST_PROBES = 4, 4, 16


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
    return {step.number for run in runs for step in run.trained_steps}
