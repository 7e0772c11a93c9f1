"""The sample of a Gaussian policy behind an action that the environment got."""

from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number
from rlspec.auditing.kinds.bootstraps import halves
from rlspec.auditing.kinds.terms import lift
from rlspec.auditing.lab.options import UNIT_BOUNDS, Options
from rlspec.spec.floats import NumpyArray

PAST_BOUND, AT_BOUND = "a sample past the bounds of the actions", "a clipped action in place of its sample"
# A clip may stop a little short of the bounds, as at 0.999.
_SHORT, _OUTSIDE = 2e-3, 1 + 1e-6
_BELOW_ONE = 1 - 1e-7
# In deviations: what a gradient can resolve, and the least offset that it can be measured against.
_RESOLVED, _LEAST_OFFSET = 1e-3, 1e-2


def ways_to_send(options: Options) -> tuple[str, ...]:
    """A sample may be clipped to the bounds, squashed into them, or clipped to [-1, 1] and stretched."""
    if not options.continuous:
        return ("clipped",)
    return ("clipped", "squashed", *["stretched"] * (options.bounds != UNIT_BOUNDS))


def _in_units(options: Options, action: Any) -> NumpyArray:
    low, high = options.bounds
    return np.asarray(2 * (np.array(action) - low) / (high - low) - 1)


def sample_behind(options: Options, action: Any) -> list[Number]:
    """Each carries the rounding of a rescaling to the bounds. Where `hidden`, the true one is further out."""
    low, high = map(lift, options.bounds)
    if options.sent == "clipped":
        return [lift(a) - low + low for a in action]
    if options.sent == "stretched":
        return [2 * (lift(a) - low) / (high - low) - 1 for a in action]
    units = map(lift, _in_units(options, action).clip(-_BELOW_ONE, _BELOW_ONE).tolist())
    return [nx.log((1 + x) / (1 - x)) / 2 for x in units]


def _edges(options: Options) -> tuple[float, float]:
    low, high = options.bounds
    half = (high - low) / 2
    margin = _SHORT * (min(half, 1) if options.sent == "clipped" else half)
    return low + margin, high - margin


def sample_range(options: Options, actions: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """The least and the most that each sample can have been, whether or not the agent clips."""
    low, high = _edges(options)
    samples = np.array([[x.mid for x in sample_behind(options, a)] for a in actions.clip(low, high).tolist()])
    return np.where(actions <= low, -np.inf, samples), np.where(actions >= high, np.inf, samples)


def hidden(options: Options, action: Any) -> NumpyArray:
    """For each dimension, 1 or -1 if the action is at that bound, and otherwise 0."""
    (low, high), units = _edges(options), _in_units(options, action)
    at_edge = (np.array(action) <= low) | (np.array(action) >= high)
    return np.asarray(np.sign(units) * at_edge * (np.abs(units) <= _OUTSIDE))


def trained_on(options: Options, action: Any, outputs: NumpyArray, gradient: NumpyArray) -> set[str]:
    """Whether a row's gradient is that of a sample past a bound, or of the action clipped to it.

    Whatever the row's weight, the gradient of the mean lies along (sample - mean) / variance. So a
    dimension that is not clipped shows the sample in the one that is.
    """
    if options.sent == "squashed":
        return set()
    if np.abs(_in_units(options, action)).max() > _OUTSIDE:
        return {PAST_BOUND}
    sides = hidden(options, action)
    if np.count_nonzero(sides) != 1:
        return set()
    free, clipped = np.argsort(np.abs(sides))
    mean, log_std = halves(outputs)
    offsets = (np.array([x.mid for x in sample_behind(options, action)]) - mean) / np.exp(log_std)
    pulls = halves(gradient)[0] * np.exp(log_std)
    if not pulls[free] or abs(offsets[free]) < _LEAST_OFFSET:
        return set()
    excess = sides[clipped] * (offsets[free] * pulls[clipped] / pulls[free] - offsets[clipped])
    return {PAST_BOUND if excess > _RESOLVED else AT_BOUND}
