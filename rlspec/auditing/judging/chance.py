"""Tests of independent draws, whose false-alarm rates are proved bounds at any number of draws.

If draws follow p, their likelihood ratio for any other q has a mean of at most 1. By Markov's inequality,
the best of K ratios exceeds K / level with a probability of at most `level`.
"""

import math

import numpy as np
import torch

from rlspec.spec.floats import NumpyArray

# An audit makes at most six of these tests.
LEVEL = 1e-10
# Other normal distributions: (mean, deviation), in deviations of the one that is due.
_NORMALS = (
    *((0.0, scale) for scale in (1 / 16, 1 / 4, 1 / 2, 0.7, 0.85, 1.2, 1.4, 2.0, 4.0)),
    *((sign * shift, 1.0) for shift in (0.25, 0.5, 1.0) for sign in (-1, 1)),
)
_SHARES = (1.0, 0.3, 0.1, 0.03)
# A sampler may keep its probabilities off zero. Raising p only lowers a ratio, so the bound stands.
_LEAST_CHANCE = 1e-6


def _best(log_ratios: dict[str, float], level: float) -> str | None:
    name = max(log_ratios, key=log_ratios.__getitem__)
    return name if log_ratios[name] > math.log(len(log_ratios) / level) else None


def outnumbers(tails: int, heads: int, level: float = LEVEL) -> bool:
    """Whether there are too many `tails` for a coin that does not favour them, by Hoeffding's bound."""
    return tails - heads > math.sqrt(2 * (tails + heads) * math.log(1 / level))


def _softmax(logits: NumpyArray) -> NumpyArray:
    return torch.from_numpy(logits).softmax(-1).numpy()


def not_categorical(logits: NumpyArray, actions: NumpyArray, level: float = LEVEL) -> str | None:
    """What explains `actions` [B] far better than `logits` [B, A] do, if anything."""
    due, greedy = _softmax(logits), np.eye(logits.shape[1])[logits.argmax(1)]
    others = {
        f"a softmax of the logits times {x:g}": _softmax(x * logits) for x in (-1, 0.25, 0.5, 0.7, 1.5, 2, 4)
    }
    for name, choice in (("the most likely action", greedy), ("a uniform choice", 1 / logits.shape[1])):
        for share in _SHARES:
            often = f" on about {share:.0%} of the steps" * (share < 1)
            others[name + often] = share * choice + (1 - share) * due
    taken = np.arange(len(actions)), actions
    chances = np.maximum(due[taken], _LEAST_CHANCE)
    with np.errstate(divide="ignore"):
        return _best({name: float(np.log(q[taken] / chances).sum()) for name, q in others.items()}, level)


def _log_likelihood(least: NumpyArray, most: NumpyArray, mean: float, scale: float) -> float:
    low, high = (torch.from_numpy((x - mean) / scale) for x in (least, most))
    tails = torch.special.log_ndtr(torch.where(high.isinf(), -low, high))
    return float(torch.where(low == high, -(low**2) / 2 - math.log(scale), tails).sum())


def _other_normal(least: NumpyArray, most: NumpyArray, level: float) -> str | None:
    due = _log_likelihood(least, most, 0.0, 1.0)
    names = (
        f"a mean {mean:+g} deviations off" if mean else f"{scale:g} times that deviation"
        for mean, scale in _NORMALS
    )
    ratios = (_log_likelihood(least, most, *normal) - due for normal in _NORMALS)
    name = _best(dict(zip(names, ratios, strict=True)), level)
    return name and f"{least.size} draws are far more likely with {name}"


def _other_shape(least: NumpyArray, most: NumpyArray, level: float) -> str | None:
    """By the Dvoretzky-Kiefer-Wolfowitz bound."""
    count = least.size
    allowed = math.sqrt(math.log(2 / level) / (2 * count))
    for side, sign, bounds in (("below", 1, most), ("above", -1, -least)):
        ordered = np.sort(bounds.ravel())
        due = torch.special.ndtr(torch.from_numpy(ordered)).numpy()
        excess = np.arange(1, count + 1) / count - due
        if excess[at := int(excess.argmax())] > allowed:
            return (
                f"{at + 1} of {count} draws are {side} {sign * ordered[at]:.2f} deviations, where about "
                f"{due[at] * count:.0f} are due"
            )
    return None


def not_normal(least: NumpyArray, most: NumpyArray, level: float = LEVEL) -> str | None:
    """Each draw is known, or known only to lie past a clip: then `least` or `most` is infinite."""
    evidence = least.size and (_other_normal(least, most, level) or _other_shape(least, most, level))
    return f"is not normal with the deviation that it should have: {evidence}" if evidence else None
