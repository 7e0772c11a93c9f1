"""Whether equally likely rows are drawn together more often than any correct sampler draws them.

In a batch of two from N items, independent draws, draws without replacement and stratified draws all give
  - a given pair a chance of at most 4 / N^2, which two strata reach, and
  - two of one group a chance of at most the sum of the groups' squared shares.
So each coincidence has a known ceiling, whatever the earlier calls gave. Only an excess fails: correct
samplers may spread a batch out as much as they like. The order of a batch is never looked at.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlspec.auditing.buffers.frequencies import too_often

Positions = NDArray[np.int64]
CALLS = 256


class Coincidence(NamedTuple):
    """`seen` says for each call whether it happened. A correct sampler has at most `chance` each time."""

    what: str
    seen: NDArray[np.bool_]
    chance: float


def coincidences(batches: Positions, places: Positions, envs: Positions) -> list[Coincidence]:
    """Of `batches` [calls, 2], the plainest first. Item i is number places[i] of environment envs[i]."""
    items, places = len(places), places - places.min()
    one_pair, (low, high) = 4 / items**2, np.sort(batches).T
    pairs, apart = low * items + high, np.abs(places[low] - places[high])

    def grouped(what: str, groups: Positions) -> Coincidence:
        return Coincidence(
            what, groups[low] == groups[high], float(((np.bincount(groups) / items) ** 2).sum())
        )

    shared = (batches[1:, :, None] == batches[:-1, None]).any((1, 2))
    abreast, half = np.bincount(places), len(batches) // 2
    # Strata that share one offset keep their rows half of the items apart.
    early = np.unique(pairs[:half][np.abs(apart[:half] - len(abreast) / 2) > 1])
    return [
        Coincidence("gave the same rows as the call before", pairs[1:] == pairs[:-1], one_pair),
        grouped("gave one row twice", np.arange(items)),
        grouped("gave two rows from the same step of the environments", places),
        Coincidence("gave two neighbouring rows", apart == 1, float(abreast[1:] @ abreast[:-1]) * one_pair),
        grouped("gave two rows from one environment", envs),
        Coincidence("gave a row of the call before", shared, 4 / items),
        Coincidence(
            f"gave one of {len(early)} pairs that it had given earlier",
            np.isin(pairs[half:], early),
            len(early) * one_pair,
        ),
    ]


def excess(found: Sequence[Coincidence], level: float) -> Coincidence | None:
    """The first that is too common. For a correct sampler there is one with probability <= level."""
    return next(
        (x for x in found if too_often(int(x.seen.sum()), len(x.seen), x.chance, level / len(found))), None
    )


def in_pairs(draw: Callable[[int], Positions | None]) -> Positions | None:
    batches = []
    for _ in range(CALLS):
        if (batch := draw(2)) is None:
            return None
        batches.append(batch)
    return np.array(batches)
