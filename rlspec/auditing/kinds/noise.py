"""Each row, and each dimension of its action, must get a normal draw of its own."""

import math
from statistics import NormalDist

import numpy as np

from rlspec.auditing.kinds.bootstraps import halves
from rlspec.auditing.kinds.critics import next_actions, windows_of
from rlspec.auditing.kinds.terms import Term, Violation
from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.environment import Step
from rlspec.spec.floats import NumpyArray

# Six independent draws agree this closely, in units of their deviation, about once in 10^15 times.
_DRAWS, _ALIKE = 6, 1e-4
_FALSE_ALARMS = 1e-12
_cdf = np.vectorize(NormalDist().cdf)

# For each step, the least and the most that its draws can have been, in deviations: [2, D].
# The two differ where a clip hides the draw.
Draws = dict[Step, NumpyArray]


def _target_actions(view: View) -> dict[Step, NumpyArray]:
    lasts = [window[-1] for window in windows_of(view, view.rows(view.critics[0]))]
    used = zip(lasts, next_actions(view, lasts), strict=True)
    return {step: np.array(action) for step, action in used if action and not step.terminated}


def _shared(least: NumpyArray, most: NumpyArray) -> str | None:
    noise = np.where(least == most, least, np.nan)
    ways = {
        "is zero": noise,
        "is the same for every row of the batch": np.diff(noise, axis=0),
        "is the same in every dimension of an action": np.diff(noise, axis=1),
    }
    for way, gaps in ways.items():
        shown = gaps[np.isfinite(gaps)]
        if len(shown) >= _DRAWS and np.abs(shown).max() < _ALIKE:
            return f"{way}. Each entry needs a draw of its own"
    return None


def _not_normal(least: NumpyArray, most: NumpyArray) -> str | None:
    """By the Dvoretzky-Kiefer-Wolfowitz bound. One pass at a time, since an agent may reseed in each case."""
    count = least.size
    allowed = math.sqrt(math.log(2 / _FALSE_ALARMS) / (2 * count))
    for side, sign, bounds in (("below", 1, most), ("above", -1, -least)):
        ordered = np.sort(bounds.ravel())
        due = _cdf(ordered)
        excess = np.arange(1, count + 1) / count - due
        if excess[at := int(excess.argmax())] > allowed:
            return (
                f"is not normal with the deviation that it should have: {at + 1} of {count} draws are {side} "
                f"{sign * ordered[at]:.2f} deviations, where about {due[at] * count:.0f} are due"
            )
    return None


def _check(draws: Draws, subject: str) -> None:
    if draws:
        least, most = np.stack(list(draws.values()), axis=1)
        if problem := _shared(least, most) or _not_normal(least, most):
            raise Violation("noise", f"The noise on {subject} {problem}.", list(draws)[:2])


def check_smoothing(view: View) -> list[Term]:
    options, draws = view.options, {}
    if not (options.target_noise and options.noise_clip):
        return []
    (low, high), clip = options.bounds, options.noise_clip
    near = _ALIKE * min(options.target_noise, clip)
    for step, action in _target_actions(view).items():
        noise = action - view.planted("actor_target" if options.target_actor else "actor", step.next_state)
        least = np.where(np.minimum(clip + noise, action - low) > near, noise, -np.inf)
        most = np.where(np.minimum(clip - noise, high - action) > near, noise, np.inf)
        draws[step] = np.array([least, most]) / options.target_noise
    _check(draws, "the target action")
    return []


def check_sampling(view: View) -> list[Term]:
    def draw(state: int, action: NumpyArray) -> NumpyArray:
        mean, log_std = halves(view.planted("policy", state))
        return np.array([(np.arctanh(action) - mean) / np.exp(log_std)] * 2)

    if view.options.continuous:
        reached = _target_actions(view)
        _check({step: draw(step.next_state, a) for step, a in reached.items()}, "the next action")
        steps = [row.step for row in view.rows("policy")]
        actions = view.actions_at((step.state for step in steps), view.critics[0], steered=True)
        drawn = {step: draw(step.state, np.array(a)) for step, a in zip(steps, actions, strict=True) if a}
        _check(drawn, "the actor's sample")
    return []
