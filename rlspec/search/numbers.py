"""Drawing exact numbers, and moving them a little."""

import math
import random
from collections.abc import Sequence
from fractions import Fraction

from rlspec.mdp.numbers import ONE, ZERO

TINY = tuple(Fraction(1, 10**digits) for digits in (1, 2, 3, 4, 6, 9))


def simple_numbers(low: Fraction, high: Fraction) -> list[Fraction]:
    """0, 1 and -1, or the bounds where those do not fit."""
    inside = [x for x in (ZERO, ONE, -ONE) if low <= x <= high]
    return inside if len(inside) > 1 else list(dict.fromkeys([*inside, low, high]))


def draw_number(rng: random.Random, low: Fraction, high: Fraction, grain: int) -> Fraction:
    """A multiple of 1 / grain where the range holds several. Grain 0 gives simple numbers, so ties."""
    if not grain:
        return rng.choice(simple_numbers(low, high))
    first, last = math.ceil(low * grain), math.floor(high * grain)
    if first < last:
        return Fraction(rng.randint(first, last), grain)
    return low + (high - low) * Fraction(rng.randint(0, 4 * grain), 4 * grain) if low < high else low


def nudge_number(rng: random.Random, number: Fraction, low: Fraction, high: Fraction) -> Fraction:
    """A step whose scale is random, from the whole range down to a millionth of it."""
    scale = Fraction(10) ** (
        math.floor(math.log10(high - low or 1)) - rng.choice((0, 0, 1, 1, 1, 2, 2, 3, 4, 6))
    )
    return min(max(number + scale * rng.choice((-5, -2, -1, 1, 2, 5)), low), high)


def nudge_distribution(rng: random.Random, probabilities: Sequence[Fraction]) -> tuple[Fraction, ...]:
    """Mass moves between two entries, and neither reaches 0."""
    moved = list(probabilities)
    if len(moved) > 1:
        giver = rng.choice([i for i, p in enumerate(moved) if p])
        taker = rng.choice([i for i in range(len(moved)) if i != giver])
        share = moved[giver] * rng.choice((Fraction(1, 2), Fraction(9, 10), *TINY[:3]))
        share = Fraction(math.floor(share * 10**9), 10**9)
        moved[giver], moved[taker] = moved[giver] - share, moved[taker] + share
    return tuple(moved)
