"""The gradient that each row got beside the exact one, and whether they agree up to a positive scale."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlspec.arithmetic import Number
from rlspec.arithmetic.dual import Dual
from rlspec.auditing.lab.environment import Step
from rlspec.checking.tolerance import Band, rounded_in
from rlspec.spec.floats import FLOAT32, NumpyArray

lift = rounded_in(FLOAT32)
_ZERO = lift(0.0)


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
    """

    window: tuple[Step, ...]
    gradient: Sequence[Number]
    quantity: Quantity | None = None
    tags: frozenset[str] = frozenset()
    given: tuple[tuple[str, float], ...] = ()

    @cached_property
    def band(self) -> Band:
        return Band.around(np.array(self.gradient, dtype=object), ())


@dataclass(frozen=True)
class Term:
    """Rows whose gradients share one scale. Terms with the same `shape` of batch share it too.

    Without each of `needs` an audit is unchecked. Each of `hopes` that is missed is listed as not covered.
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
        exact = np.array([row.band.centre for row in self.expected])
        allowance = np.array([row.band.allowance for row in self.expected])
        floor = max(np.median(allowance), FLOAT32.roundoff * np.abs(exact).max())
        return np.array(self.got).reshape(exact.shape), exact, np.maximum(allowance, floor)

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

    @property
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

    @property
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


def gradient_of(loss: Callable[[Any], Number], outputs: NumpyArray) -> list[Number]:
    """Flattened. `loss` takes nested lists in the shape of `outputs`."""
    variables = (Dual.variable(lift(x), i) for i, x in enumerate(outputs.ravel().tolist()))
    value = loss(np.fromiter(variables, object, outputs.size).reshape(outputs.shape).tolist())
    partials = value.partials if type(value) is Dual else {}
    return [_ZERO.like(partials.get(i, _ZERO)) for i in range(outputs.size)]
