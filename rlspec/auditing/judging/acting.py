"""How an off-policy agent acts. It may explore as it likes, and no gradient shows what it did."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from rlspec.auditing.judging.chance import outnumbers
from rlspec.auditing.judging.probing import Finding, Prober
from rlspec.auditing.kinds.bootstraps import halves
from rlspec.auditing.kinds.noise import ALIKE, shared
from rlspec.auditing.kinds.terms import Violation
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.recorder import TARGET, Sheet
from rlspec.auditing.lab.runs import Run
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.spec.floats import NumpyArray

type ActionValues = Callable[[NumpyArray, Options], NumpyArray]
# For each step, a number whose sign says which of two ways of acting it favours.
type Votes = list[tuple[float, Run, Step]]

# With values this much further apart, a softmax over them is nearly greedy.
_SHARPER, _PROBED_STEPS, _DOUBTFUL = 32, 360, 0.1
# A planted policy gives no action more than 0.79, so this many in a row are past the level of chance.
_STREAK = 130


def by_values(prober: Prober, action_values: ActionValues) -> Iterator[Finding]:
    def values(run: Run, sheet: Sheet) -> NumpyArray:
        return action_values(run.recorder.values(sheet), prober.options)

    def is_best(table: NumpyArray) -> NumpyArray:
        return np.asarray(table == table.max(axis=1, keepdims=True), dtype=float)

    def for_the_worst(run: Run) -> Callable[[Step], float]:
        table = values(run, _online(run, "q"))
        scores = is_best(-table) - is_best(table)
        return lambda step: scores[step.state, step.action]

    def for_the_target(run: Run) -> Callable[[Step], float]:
        scores = is_best(values(run, Sheet("q" + TARGET))) - is_best(values(run, _online(run, "q")))
        return lambda step: scores[step.state, step.action]

    votes = _votes(prober.runs, for_the_worst)
    if outnumbers(*_tally(votes), _DOUBTFUL) and not outnumbers(*_tally(votes)):
        layouts = {role: replace(x, gain=x.gain * _SHARPER) for role, x in prober.layouts.items()}
        votes = _votes(filter(None, [prober.run(_PROBED_STEPS, prober.options, layouts)]), for_the_worst)
    yield from _carried(votes, "The agent took the action that q values least {} times, and its best {}.")
    yield from _carried(_votes(prober.runs, for_the_target), _by_target("q"))


def by_actor(prober: Prober) -> Iterator[Finding]:
    def for_the_target(run: Run) -> Callable[[Step], float]:
        online, target = map(run.recorder.values, (_online(run, "actor"), Sheet("actor" + TARGET)))
        return lambda step: float(
            np.abs(step.action - online[step.state]).sum() - np.abs(step.action - target[step.state]).sum()
        )

    yield from _carried(_votes(prober.runs, for_the_target), _by_target("actor"))
    deviation, (low, high) = prober.options.exploration_noise, prober.options.bounds
    run = _longest(prober)
    steps = run.experience
    if deviation and steps:
        actions = np.array([step.action for step in steps])
        noise = np.where((low < actions) & (actions < high), actions - _outputs(run, "actor", steps), np.nan)
        if problem := shared(noise / deviation):
            yield Finding(run, Violation("acting", f"The exploration noise {problem}.", steps[:2]))


def by_policy(prober: Prober) -> Iterator[Finding]:
    run = _longest(prober)
    steps = run.experience
    if not steps:
        return
    actions, outputs = np.array([step.action for step in steps]), _outputs(run, "policy", steps)
    if prober.options.continuous:
        modal = np.abs(actions - np.tanh(halves(outputs.T)[0].T)).max(axis=1) < ALIKE
    else:
        modal = actions == outputs.argmax(axis=1)
    for is_modal, group in groupby(zip(modal, steps, strict=True), key=lambda pair: pair[0]):
        if is_modal and len(streak := [step for _, step in group]) >= _STREAK:
            problem = (
                f"The agent collects without sampling: {len(streak)} actions in a row are the policy's mode."
            )
            yield Finding(run, Violation("acting", problem, streak[:2]))


def _by_target(role: str) -> str:
    return (
        f"The agent acts by its target: {{}} actions fit {role}{TARGET} better, and {{}} fit {role} better."
    )


def _online(run: Run, role: str) -> Sheet:
    return run.sheet(role, run.backwards[0])


def _outputs(run: Run, role: str, steps: list[Step]) -> NumpyArray:
    return np.asarray(run.recorder.values(_online(run, role))[[step.state % PERIOD for step in steps]])


def _longest(prober: Prober) -> Run:
    return max(prober.runs, key=lambda run: len(run.experience))


def _votes(runs: Iterable[Run], voter: Callable[[Run], Callable[[Step], float]]) -> Votes:
    """Later states repeat the planted values, and would not be independent trials."""
    voters = ((run, voter(run)) for run in runs if run.backwards)
    return [(vote(step), run, step) for run, vote in voters for step in run.experience if step.state < PERIOD]


def _tally(votes: Votes) -> tuple[int, int]:
    return sum(vote > 0 for vote, _, _ in votes), sum(vote < 0 for vote, _, _ in votes)


def _carried(votes: Votes, problem: str) -> Iterator[Finding]:
    if outnumbers(*_tally(votes)):
        run, step = next((run, step) for vote, run, step in votes if vote > 0)
        yield Finding(run, Violation("acting", problem.format(*_tally(votes)), [step]))
