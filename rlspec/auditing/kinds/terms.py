"""The gradient that each row got beside the exact one, and whether they agree up to a positive scale."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from rlspec.arithmetic import Number
from rlspec.arithmetic.dual import Dual
from rlspec.auditing.lab.environment import Step
from rlspec.checking.tolerance import Band, rounded_in
from rlspec.spec.floats import FLOAT32, NumpyArray
from rlspec.spec.record import BATCH

lift = rounded_in(FLOAT32)
_ZERO, _ONE = lift(0.0), lift(1.0)


class Violation(Exception):
    """A fault that needs no comparison of gradients. `aspect` is the report's."""

    def __init__(self, aspect: str, problem: str, steps: Sequence[Step] = ()) -> None:
        super().__init__(problem)
        self.aspect, self.problem, self.steps = aspect, problem, tuple(steps)


@dataclass(frozen=True)
class Quantity:
    """What a row's loss aims at, as the sum of named `parts`.

    `slope` is how the row's largest gradient changes with it, where that change is linear.
    """

    name: str
    value: float | None
    parts: tuple[str, ...]
    slope: float | None = None


@dataclass(frozen=True)
class Expected:
    """The exact gradient of one row. `tags` name the situations that a match rules a fault out of.

    `given` states for a report what the gradient rests on and the planted tables do not show.
    A report ends with the `remark`.
    Losses that are quadratic for errors up to `error` all give this gradient, but for their scale.
    """

    window: tuple[Step, ...]
    gradient: Sequence[Number]
    quantity: Quantity | None = None
    tags: frozenset[str] = frozenset()
    given: tuple[tuple[str, float], ...] = ()
    error: float = 0.0
    remark: str = ""

    @cached_property
    def exact(self) -> NumpyArray:
        return np.array([x.mid for x in self.gradient])


@dataclass(frozen=True)
class Term:
    """Rows whose gradients share one scale. Terms with the same `shape` of batch share it too.

    `needs` and `hopes` are the situations that the term's rows must, and may, be seen in.
    """

    role: str
    got: Sequence[NumpyArray]
    expected: Sequence[Expected]
    shape: Hashable = None
    needs: tuple[str, ...] = ()
    hopes: tuple[str, ...] = ()

    @cached_property
    def arrays(self) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
        """(got, exact, allowance), each [rows, entries]."""
        numbers = np.fromiter((x for row in self.expected for x in row.gradient), object)
        band = Band.around(numbers.reshape(len(self.expected), -1), (BATCH,))
        floor = max(median(band.allowance.ravel().tolist()), FLOAT32.roundoff * np.abs(band.centre).max())
        return np.array(self.got).reshape(band.centre.shape), band.centre, np.maximum(band.allowance, floor)

    @cached_property
    def scale(self) -> float:
        """By least squares, with each row weighted by how well it is known."""
        got, exact, allowance = self.arrays
        weighted = exact * (allowance.min() / allowance) ** 2
        with np.errstate(all="ignore"):
            return float((weighted * got).sum() / (weighted * exact).sum()) if exact.any() else 1.0

    def misses(self, scale: float) -> NumpyArray:
        """Which rows are wrong at this scale."""
        got, exact, allowance = self.arrays
        with np.errstate(all="ignore"):
            return np.asarray(Band(exact, allowance).rejects(got / scale, FLOAT32).any(axis=1))

    @cached_property
    def _clear(self) -> NumpyArray:
        _, exact, allowance = self.arrays
        return np.asarray((np.abs(exact) > allowance).any(axis=1))

    @cached_property
    def holds(self) -> bool:
        if not self._clear.any():
            return not self.misses(1.0).any()
        return self.scale > 0 and not self.misses(self.scale).any()

    @cached_property
    def consensus(self) -> float:
        """The scale that most rows agree on, or failing that the usual one of a mean or a sum."""
        got, exact, _ = self.arrays
        at = np.abs(exact).argmax(axis=1)
        own = [got[i, at[i]] / exact[i, at[i]] for i in np.flatnonzero(self._clear)[:64]]
        usual = [factor / count for count in (len(got), 1) for factor in (1.0, 0.5)]

        def support(scale: float) -> float:
            agreeing = len({row.tobytes() for row in exact[self._clear & ~self.misses(scale)]})
            # A row always agrees with its own scale.
            return agreeing - 1.5 * (scale not in usual)

        return float(max((x for x in [*usual, *own] if 0 < x < np.inf), key=support))

    @cached_property
    def pinned(self) -> bool:
        """Some scale fits any one transition, so it takes two to show anything."""
        _, exact, _ = self.arrays
        return len({row.tobytes() for row in exact[self._clear]}) > 1


def joined(terms: Sequence[Term]) -> Term:
    first = terms[0]
    got, expected = [x for term in terms for x in term.got], [x for term in terms for x in term.expected]
    return Term(first.role, got, expected, first.shape, first.needs, first.hopes)


def lifted(numbers: NumpyArray) -> Any:
    """An array as nested lists of numbers that carry float32's rounding."""
    return [lifted(x) for x in numbers] if numbers.ndim > 1 else list(map(lift, numbers.tolist()))


def variables(outputs: NumpyArray) -> Any:
    """An array as nested lists of numbers that carry their derivatives."""
    flat = [Dual(lift(x), {i: _ONE}) for i, x in enumerate(outputs.ravel().tolist())]
    return flat if outputs.ndim == 1 else np.fromiter(flat, object).reshape(outputs.shape).tolist()


def partials(loss: Number, count: int) -> list[Number]:
    """The flattened gradient of a function of `count` variables."""
    found = loss.partials if type(loss) is Dual else {}
    return [_ZERO.like(found.get(i, _ZERO)) for i in range(count)]


def gradient_of(loss: Callable[[Any], Number], outputs: NumpyArray) -> list[Number]:
    return partials(loss(variables(outputs)), outputs.size)
