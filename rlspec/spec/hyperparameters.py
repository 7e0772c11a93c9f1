"""What a hyperparameter may be, and which of its values are worth trying."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from numpy.random import Generator

_SIMPLE = (1.0, 0.5, 2.0, 0.0, -1.0, 0.25, 0.75, 4.0, -2.0, 0.125, 0.875, 0.9, 0.1, 0.99, 0.01, 10.0)


@dataclass(frozen=True)
class Interval:
    """A Python float between `low` and `high`. `typical` should differ from the operator's other numbers."""

    low: float
    high: float
    typical: float
    closed: tuple[bool, bool] = (True, True)
    simplest: float | None = None

    python: ClassVar[type] = float

    def __post_init__(self) -> None:
        if self.typical not in self:
            raise ValueError(f"the typical value {self.typical} is not {self}")

    def __contains__(self, value: float) -> bool:
        at_bound = (value == self.low and self.closed[0]) or (value == self.high and self.closed[1])
        return math.isfinite(value) and (at_bound or self.low < value < self.high)

    @cached_property
    def edges(self) -> tuple[float, ...]:
        """The bounds, values near them and a few between, in increasing order."""
        width = self.high - self.low
        if math.isfinite(width):
            values = [self.low + width * share for share in (0, 2.0**-12, 0.5, 0.99, 0.999, 1)]
        else:
            finite = [bound for bound in (self.low, self.high) if math.isfinite(bound)]
            anchor = finite[0] if finite else 0.0
            step = (self.typical - anchor) or 1.0
            values = [anchor + step * factor for factor in (-8, -1, 0, 2.0**-8, 0.25, 4, 64)]
        return tuple(sorted(float(value) for value in values if value in self))

    @cached_property
    def outliers(self) -> tuple[float, ...]:
        """Values that are each tried alone: beside the middle, or far out where there is no bound."""
        if math.isfinite(width := self.high - self.low):
            values = [self.low + width * (0.5 + side * 2.0**-8) for side in (-1, 1)]
        else:
            values = [self.typical * 2.0**power for power in (-20, 14)]
        return tuple(self.python(value) for value in values if value in self)

    @cached_property
    def extremes(self) -> tuple[float, ...]:
        """Values so near a bound that iterative code takes long on them."""
        width = self.high - self.low
        return (self.low + width * 1e-6, self.low + width * 0.9999) if math.isfinite(width) else ()

    @cached_property
    def simple(self) -> tuple[float, ...]:
        """The values that the shrinker prefers, the simplest first."""
        preferred = () if self.simplest is None else (float(self.simplest),)
        return tuple(dict.fromkeys(value for value in (*preferred, *_SIMPLE, *self.edges) if value in self))

    @cached_property
    def whole(self) -> float | None:
        """The simplest whole number in it but zero, if there is one."""
        return next((value for value in self.simple if value and value % 1 == 0), None)

    def draw(self, rng: Generator) -> float:
        pick = rng.random()
        if pick < 0.25:
            return self.edges[rng.integers(len(self.edges))]
        if pick < 0.35:
            return self.simple[rng.integers(len(self.simple))]
        if math.isfinite(self.high - self.low):
            return float(rng.uniform(self.edges[0], self.edges[-1]))
        edge = self.edges[rng.integers(len(self.edges))]
        return self.typical + (edge - self.typical) * rng.random() ** 2

    def __str__(self) -> str:
        left = "[" if self.closed[0] and math.isfinite(self.low) else "("
        right = "]" if self.closed[1] and math.isfinite(self.high) else ")"
        return f"in {left}{self.low:g}, {self.high:g}{right}"


@dataclass(frozen=True)
class Count(Interval):
    """A Python int from `low` to `high`. `far` is a value past the usual ones, tried once."""

    far: int | None = None

    python = int

    def __contains__(self, value: float) -> bool:
        return super().__contains__(value) and value == int(value)

    @cached_property
    def edges(self) -> tuple[float, ...]:
        values = {self.low, self.low + 1, self.typical + 1, self.typical + 2, 4 * self.typical + 1}
        return tuple(sorted(int(value) for value in {*values, min(self.high, 200)} if value in self))

    @cached_property
    def outliers(self) -> tuple[float, ...]:
        return ()

    @cached_property
    def extremes(self) -> tuple[float, ...]:
        return ()

    @cached_property
    def simple(self) -> tuple[float, ...]:
        return tuple(
            sorted({*self.edges, *(n for n in range(int(self.low), int(self.low) + 9) if n in self)})
        )

    def draw(self, rng: Generator) -> float:
        return self.simple[rng.integers(len(self.simple))]

    def __str__(self) -> str:
        return f"an integer {super().__str__()}"


def positive(typical: float) -> Interval:
    return Interval(0, math.inf, typical, closed=(False, False))


def not_negative(typical: float) -> Interval:
    return Interval(0, math.inf, typical)


GAMMA = Interval(0, 1, typical=0.9, simplest=0.5)
GAMMA_BELOW_ONE = Interval(0, 1, typical=0.9, closed=(True, False), simplest=0.5)
LAM = Interval(0, 1, typical=0.7)
