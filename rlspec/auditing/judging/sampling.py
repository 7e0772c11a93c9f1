"""Whether random draws have the distribution that the gradients assume. No one pass can show that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rlspec.auditing.judging.chance import LEVEL, not_categorical, not_normal
from rlspec.auditing.judging.probing import Finding, Prober
from rlspec.auditing.kinds.bootstraps import halves
from rlspec.auditing.kinds.noise import ALIKE, Draws, Noise, shared
from rlspec.auditing.kinds.sending import sample_range
from rlspec.auditing.kinds.terms import Violation
from rlspec.auditing.lab.environment import Step
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.runs import Run
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.spec.floats import NumpyArray

# With fewer draws than these, a uniform choice, or a doubled deviation behind a narrow clip, might pass.
_FEWEST_STEPS, _FEWEST_DRAWS = 100, 600
_MOST_DRAWS, _PROBED_UPDATES = 4000, 8
# (steps, level): a short case clears most right agents, and only a long one convicts.
_TRIALS = ((200, 0.1), (800, LEVEL))
# Close odds show a greedy choice, and long odds a random one.
_SHARPNESS = np.resize([1.5, 2.0, 2.5, 20.0, 20.0], (PERIOD, 1))
# Wide enough that a squashed sample cannot pass for a clipped one.
_WIDER = np.array([0.0, 0.0, 0.5, 0.5])
_COMPARED, _SAME_DRAW, _REPEATS = 8, 2e-6, 16


def collected_actions(prober: Prober) -> Iterator[Finding | str]:
    """A policy gradient is that of the policy's return only if the policy drew the actions.

    All draws come from one case, since an agent that seeds itself repeats them in the next.
    """
    options, first = prober.options, prober.runs[0]
    layouts, policy = dict(prober.layouts), prober.layouts["policy"]
    changes = {"offset": policy.offset + _WIDER} if options.continuous else {"gain": policy.gain * _SHARPNESS}
    layouts["policy"] = replace(policy, **changes)
    envs = max(len(_acted(first)) // len(first.script.ends), 1)
    for steps, level in _TRIALS:
        run = prober.run(steps // envs, options, layouts)
        acted = _acted(run) if run else {}
        problem = _not_drawn(options, acted, level) if acted else None
        if not problem and len(acted) > steps * 3 // 4:
            break
    if run and problem:
        problem += " The gradient is right only for actions that are drawn from the policy."
        yield Finding(run, Violation("sampling", problem, list(acted)[:3]))
    if len(acted) < _FEWEST_STEPS:
        why = "trained on too few steps of" if run else "raised on"
        yield f"whether the policy draws the actions, since the agent {why} a long case"
    else:
        yield "small errors in the distribution of collected actions"


def _acted(run: Run) -> dict[Step, NumpyArray]:
    """The policy's output for each step that it was trained on. Other steps may be an evaluation's."""
    trained = {s for b in run.backwards for c in b.gradients if c.sheet.role == "policy" for s in c.states}
    steps, outputs, unclear = run.journal.steps, dict[int, NumpyArray](), set()
    for call in (call for call in run.recorder.calls if call.sheet.role == "policy"):
        for state, row in zip(call.states, call.outputs, strict=True):
            if state not in outputs:
                outputs[state] = row
            elif state in steps and call.frontier <= steps[state].number and (row != outputs[state]).any():
                # The policy changed between two calls, and the agent may have acted on either.
                unclear.add(state)
    usable = (state for state in sorted(trained - unclear) if state in steps)
    return {steps[state]: outputs[state] for state in usable if np.isfinite(outputs[state]).all()}


def _not_drawn(options: Options, acted: dict[Step, NumpyArray], level: float) -> str | None:
    steps, outputs = list(acted), np.array(list(acted.values()))
    if not options.continuous:
        other = not_categorical(outputs, np.array([step.action for step in steps]), level)
        return other and f"The {len(steps)} actions collected fit {other} far better than the policy."
    mean, log_std = halves(outputs.T)
    samples = sample_range(options, np.array([step.action for step in steps]))
    least, most = ((x - mean.T) / np.exp(log_std.T) for x in samples)
    known = Draws(steps, least, most).known
    problem = shared(known) or _shared_by_environments(known) or not_normal(least, most, level)
    return problem and f"The noise on the collected actions {problem}."


def _shared_by_environments(noise: NumpyArray) -> str | None:
    """With two environments or more, half of the draws then repeat the one before."""
    gaps = np.abs(np.diff(noise, axis=0))
    repeats = int((gaps < ALIKE).sum())
    if repeats > max(_REPEATS, np.isfinite(gaps).sum() / 4):
        return f"repeats that of the step before in {repeats} draws, as when environments share a draw"
    return None


def noise_in_updates(prober: Prober, noise: Noise) -> Iterator[Finding | str]:
    batches: dict[Run, list[Draws]] = {}
    for run in prober.runs:
        batches[run] = _batches(prober, run, noise)
        if len(batches) >= _COMPARED and _independent(batches) and _count(batches) >= _MOST_DRAWS:
            break
    if not (batches := {run: found for run, found in batches.items() if found}):
        return
    if not _independent(batches):
        # An agent that seeds itself repeats its draws in every case, so one case is all there is to go by.
        batches = dict([max(batches.items(), key=lambda item: _count(dict([item])))])
    yield from _afresh(prober, noise, batches)
    pooled = [draws for found in batches.values() for draws in found]
    least, most = (np.concatenate(x) for x in zip(*((d.least, d.most) for d in pooled), strict=True))
    shown = ~np.isnan(least)
    least, most = least[shown][:_MOST_DRAWS], most[shown][:_MOST_DRAWS]
    if problem := not_normal(least, most):
        violation = Violation("noise", f"The noise on {noise.subject} {problem}.", pooled[0].steps[:2])
        yield Finding(next(iter(batches)), violation)
    if least.size < _FEWEST_DRAWS:
        yield f"the deviation of the noise on {noise.subject}, for want of independent draws"


def _batches(prober: Prober, run: Run, noise: Noise) -> list[Draws]:
    found: dict[int, Draws] = {}
    for view in prober.views(run):
        # A probe's gradients have not been judged.
        with suppress(Violation):
            if draws := noise.read(view):
                found.setdefault(draws.source, draws)
    return list(found.values())


def _count(batches: dict[Run, list[Draws]]) -> int:
    return sum(int((~np.isnan(draws.least)).sum()) for found in batches.values() for draws in found)


def _independent(batches: dict[Run, list[Draws]]) -> bool:
    """Whether cases of one length, in which a seeded agent would repeat itself, begin with other draws."""
    length = len(next(iter(batches)).script.ends)
    firsts = [found[0].known for run, found in batches.items() if found and len(run.script.ends) == length]
    shown = [x[np.isfinite(x)][:_COMPARED] for x in firsts if np.isfinite(x).any()][: 2 * _COMPARED]
    # Two of so many draws may agree by chance.
    return len(shown) >= 4 and int((np.diff(np.sort(np.concatenate(shown))) < _SAME_DRAW).sum()) < 2


def _repeats(batches: Sequence[Draws]) -> Iterator[bool]:
    """Whether each draw is the one in its place at the next update, where either of the two is known."""
    for pair in pairwise(batches):
        rows = min(len(draws.steps) for draws in pair)
        known, least = np.array([(draws.known[:rows], draws.least[:rows]) for draws in pair]).swapaxes(0, 1)
        telling = np.isfinite(known).any(axis=0) & ~np.isnan(least).any(axis=0)
        yield from (np.abs(known[0] - known[1]) < ALIKE)[telling].tolist()


def _afresh(prober: Prober, noise: Noise, batches: dict[Run, list[Draws]]) -> Iterator[Finding | str]:
    repeats = [same for found in batches.values() for same in _repeats(found)]
    if len(repeats) < _COMPARED and (run := prober.run(0, replace(prober.options, updates=_PROBED_UPDATES))):
        batches = {run: _batches(prober, run, noise)}
        repeats = list(_repeats(batches[run]))
    if len(repeats) < _COMPARED:
        yield f"whether each update draws new noise on {noise.subject} (make lab.updates of them)"
    elif sum(repeats) > len(repeats) / 2:
        run, found = next(iter(batches.items()))
        problem = f"The noise on {noise.subject} is the same at every update, as when a key is used again."
        yield Finding(run, Violation("noise", problem, found[0].steps[:2]))
