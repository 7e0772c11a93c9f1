"""The normal draws behind the actions of one pass. Each row and dimension must get one of its own."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlspec.auditing.kinds.bootstraps import halves
from rlspec.auditing.kinds.critics import next_actions, windows_of
from rlspec.auditing.kinds.terms import Term, Violation
from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.environment import Step
from rlspec.spec.floats import NumpyArray

# Six independent draws agree this closely, in units of their deviation, about once in 10^20 times.
_DRAWS, ALIKE = 6, 1e-4


class Draws(NamedTuple):
    """The least and the most that each draw can have been, in deviations: [steps, D].

    The two differ where a clip hides the draw, and are NaN where a row shows none. Passes with the same
    `source`, the number of an actor's call, may rightly share their draws.
    """

    steps: Sequence[Step]
    least: NumpyArray
    most: NumpyArray
    source: int = 0

    @property
    def known(self) -> NumpyArray:
        return np.where(self.least == self.most, self.least, np.nan)


class Noise(NamedTuple):
    """`subject` is what the noise is put on."""

    subject: str
    read: Callable[[View], Draws | None]

    def terms(self, view: View) -> list[Term]:
        if draws := self.read(view):
            # One row for each transition, since a repeated one may be given the same action.
            rows = list({step: i for i, step in enumerate(draws.steps)}.values())
            if problem := shared(draws.known[rows]):
                raise Violation("noise", f"The noise on {self.subject} {problem}.", draws.steps[:2])
        return []


def shared(noise: NumpyArray) -> str | None:
    ways = {
        "is zero": noise,
        "is the same for every row of the batch": np.diff(noise, axis=0),
        "is the same in every dimension of an action": np.diff(noise, axis=1),
    }
    for way, gaps in ways.items():
        shown = gaps[np.isfinite(gaps)]
        if len(shown) >= _DRAWS and np.abs(shown).max() < ALIKE:
            return f"{way}. Each entry needs a draw of its own"
    return None


class TargetActions(NamedTuple):
    """For each row of a critic's pass: its last step, the actor's output after it, and the action used."""

    steps: list[Step]
    outputs: NumpyArray
    actions: NumpyArray
    source: int


def target_actions(view: View, actor: str) -> TargetActions | None:
    lasts = [window[-1] for window in windows_of(view, view.rows(view.critics[0]))]
    pairs = zip(lasts, next_actions(view, lasts), strict=True)
    used = [None if step.terminated else action for step, action in pairs]
    if (first := next((i for i, action in enumerate(used) if action), None)) is None:
        return None
    source = view.backward.calls
    for role in (view.target_of(view.critics[0]), actor):
        calls = (view.run.recorder.calls[i] for i in reversed(range(source)))
        source = next(
            (c.number for c in calls if c.sheet == view.sheets[role] and lasts[first].next_state in c.states),
            0,
        )
    outputs = np.array([view.planted(actor, step.next_state) for step in lasts])
    return TargetActions(lasts, outputs, _stacked(used), source)


def _stacked(actions: Sequence[Any]) -> NumpyArray:
    blank = np.full(len(next(filter(None, actions))), np.nan)
    return np.array([action or blank for action in actions])


def _smoothing(view: View) -> Draws | None:
    options = view.options
    if not (options.target_noise and options.noise_clip):
        return None
    if not (used := target_actions(view, options.targets_actor)):
        return None
    (low, high), clip, noise = options.bounds, options.noise_clip, used.actions - used.outputs
    near = ALIKE * min(options.target_noise, clip)
    least = np.where(np.minimum(clip + noise, used.actions - low) <= near, -np.inf, noise)
    most = np.where(np.minimum(clip - noise, high - used.actions) <= near, np.inf, noise)
    return Draws(used.steps, least / options.target_noise, most / options.target_noise, used.source)


def _before_tanh(steps: Sequence[Step], outputs: NumpyArray, actions: NumpyArray, source: int) -> Draws:
    mean, log_std = halves(outputs.T)
    with np.errstate(all="ignore"):
        noise = (np.arctanh(actions) - mean.T) / np.exp(log_std.T)
    noise[np.isinf(noise)] = np.nan
    return Draws(steps, noise, noise, source)


def _next_sample(view: View) -> Draws | None:
    used = view.options.continuous and target_actions(view, "policy")
    return _before_tanh(*used) if used else None


def _actors_sample(view: View) -> Draws | None:
    rows = view.rows("policy") if view.options.continuous else []
    actions = view.actions_at((row.step.state for row in rows), view.critics[0], steered=True)
    if not any(actions):
        return None
    outputs = np.array([row.outputs for row in rows])
    return _before_tanh([row.step for row in rows], outputs, _stacked(actions), rows[0].call.number)


SMOOTHING = (Noise("the target action", _smoothing),)
SAMPLING = (Noise("the next action", _next_sample), Noise("the actor's sample", _actors_sample))
