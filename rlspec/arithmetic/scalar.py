"""What every kind of number offers to the scalar code of specs and references."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

# One function body runs on every kind of Scalar, mixed with Python's own numbers.
type Number = Any
type Vector = Sequence[Number]
type Matrix = Sequence[Vector]
type Flags = Sequence[Sequence[bool]]
type Elementary = Literal["exp", "log", "sqrt", "tanh"]


class Scalar(ABC):
    """A real number. It has no __float__, so that math.exp(x) fails instead of losing track of x."""

    __slots__ = ()

    # When two kinds meet, the one of higher rank gives the result.
    rank: ClassVar[int]

    @abstractmethod
    def __add__(self, other: Number) -> Number: ...

    @abstractmethod
    def __mul__(self, other: Number) -> Number: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    @abstractmethod
    def reciprocal(self) -> Self: ...

    @abstractmethod
    def apply(self, function: Elementary) -> Self: ...

    @abstractmethod
    def midpoint(self) -> Any:
        """The value that comparisons and rounding to an integer go by."""

    @abstractmethod
    def like(self, other: Number) -> Number:
        """`other` as this kind of number."""

    @abstractmethod
    def fixed_point(self, matrix: Matrix, offset: Vector) -> list[Number]:
        """The x with x = offset + matrix x, where every entry is this kind of number."""

    def total(self, terms: Vector) -> Number:
        """The sum of `terms`, all of this kind."""
        return sum(terms[1:], terms[0])

    def if_negative(self, then: Number, otherwise: Number) -> Number:
        return then if self < 0 else otherwise

    def between(self, other: Self) -> Self:
        """A number that stands for this one, `other` and all between. Exact kinds keep this one."""
        return self

    def as_larger_of(self, a: Number, b: Number) -> Self:
        """This number, known to be max(a, b). Exact kinds learn nothing from that."""
        return self

    def widened(self, slack: Number, scales: Vector) -> Self:
        """This number, allowed `slack` and one rounding of the largest scale. Exact kinds ignore both."""
        return self

    def constant(self) -> "Scalar":
        return self

    def outranked_by(self, other: Number) -> bool:
        return getattr(other, "rank", -1) > self.rank

    def __radd__(self, other: Number) -> Number:
        return self + other

    def __sub__(self, other: Number) -> Number:
        return self + -other

    def __rsub__(self, other: Number) -> Number:
        return -self + other

    def __rmul__(self, other: Number) -> Number:
        return self * other

    def __truediv__(self, other: Number) -> Number:
        return self * (other if isinstance(other, Scalar) else self.like(other)).reciprocal()

    def __rtruediv__(self, other: Number) -> Number:
        return self.reciprocal() * other

    def __pow__(self, exponent: int) -> Number:
        if not hasattr(exponent, "__index__"):
            raise TypeError("** takes a whole exponent; use rlspec.arithmetic.power or sqrt for others")
        exponent = exponent.__index__()
        if exponent < 0:
            return self.reciprocal() ** -exponent
        if exponent < 2:
            return self if exponent else self.like(1)
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __abs__(self) -> Number:
        return self.if_negative(-self, self)

    def __floor__(self) -> int:
        return math.floor(float(self.midpoint()))

    def __ceil__(self) -> int:
        return -math.floor(-self)

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.midpoint())

    def __eq__(self, other: object) -> bool:
        if other is None or isinstance(other, str | list | tuple):
            return False
        mine, theirs = self._midpoints(other)
        return bool(mine == theirs)

    def __lt__(self, other: Number) -> bool:
        mine, theirs = self._midpoints(other)
        return bool(mine < theirs)

    def __le__(self, other: Number) -> bool:
        mine, theirs = self._midpoints(other)
        return bool(mine <= theirs)

    def __gt__(self, other: Number) -> bool:
        mine, theirs = self._midpoints(other)
        return bool(mine > theirs)

    def __ge__(self, other: Number) -> bool:
        mine, theirs = self._midpoints(other)
        return bool(mine >= theirs)

    def _midpoints(self, other: Number) -> tuple[Any, Any]:
        kind = other if self.outranked_by(other) else self
        return kind.like(self).midpoint(), kind.like(other).midpoint()
