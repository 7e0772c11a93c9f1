"""A test of sampling frequencies whose false-alarm rate is a proved bound, not an approximation.

An item of probability p, drawn a share q of n times, has the surprise n KL(q || p). By Hoeffding (1963),
Theorems 1 and 4, a surprise over t has probability at most exp(-t) on each side, whether the draws are
independent, stratified or without replacement. A union bound covers both sides of every item.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _threshold(items: int, level: float) -> float:
    return math.log(2 * items / level)


def draws_to_reach(probabilities: NDArray[np.float64], level: float) -> int:
    """Enough draws that the test rejects whenever some item never comes up."""
    return math.ceil(_threshold(len(probabilities), level) / float(probabilities.min())) + 1


def _surprise(seen: Any, total: int, probability: Any) -> Any:
    sides = ((seen, total * probability), (total - seen, total * (1 - probability)))
    return sum(count * np.log(np.maximum(count, 1) / due) for count, due in sides)


def outlier(
    counts: NDArray[np.int64], probabilities: NDArray[np.float64], level: float, slack: float = 0.0
) -> int | None:
    """An item drawn too often or too seldom. For a correct sampler there is one with probability <= level.

    Such a sampler's odds of an item against the rest may be off by the share `slack`.
    """
    if len(counts) < 2:
        return None
    total = int(counts.sum())
    least, most = (probabilities / (probabilities + (1 - probabilities) * x) for x in (1 + slack, 1 - slack))
    surprise = _surprise(counts, total, np.clip(counts / total, least, most))
    rejected = surprise > _threshold(len(counts), level)
    # An item that cannot be reached explains the others' excess.
    return int(np.lexsort((surprise, rejected & (counts == 0)))[-1]) if rejected.any() else None


def too_often(seen: int, trials: int, chance: float, level: float) -> bool:
    """True with probability <= level, if each trial has at most that chance given the earlier ones."""
    return 0 < chance * trials < seen and bool(_surprise(seen, trials, chance) > -math.log(level))
