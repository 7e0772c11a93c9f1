"""Numbers that carry how far a floating-point evaluation of them may fall from the truth.

The midpoint is a float64. The radius is a running error bound in which every input, constant and
operation rounds by `unit`. It also certifies the midpoint, whose own roundings are smaller than `unit`.
"""

import math
import sys

import numpy as np

from rlspec.arithmetic.scalar import Elementary, Matrix, Number, Scalar, Vector

# A result may miss the truth by this many times its rounding-error bound.
SAFETY = 16
# float32 and bfloat16 may flush anything below their smallest normal number to zero.
FLOOR = SAFETY * 2.0**-126

# Iterations commonly stop on an absolute change, so what is solved for counts as at least this large.
# In float32 that allows a last step of about 2e-9.
SMALLEST_SOLUTION = 2.0**-10

_LOG_MAX = math.log(sys.float_info.max)
_INCREASING = {
    "exp": lambda x: math.inf if x > _LOG_MAX else math.exp(x),
    "log": lambda x: math.log(x) if x > 0 else -math.inf if x == 0 else math.nan,
    "sqrt": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "tanh": math.tanh,
}


class Rounded(Scalar):
    __slots__ = ("mid", "radius", "unit")
    rank = 1

    def __init__(self, mid: float, inherited: float, unit: float) -> None:
        self.mid = mid
        self.radius = inherited + unit * abs(mid) + FLOOR
        self.unit = unit

    def like(self, other: Number) -> "Rounded":
        if type(other) is Rounded:
            return other
        return Rounded(float(other.midpoint() if isinstance(other, Scalar) else other), 0.0, self.unit)

    def __add__(self, other: Number) -> Number:
        if type(other) is not Rounded:
            if self.outranked_by(other):
                return other + self
            other = self.like(other)
        return Rounded(self.mid + other.mid, self.radius + other.radius, self.unit)

    def __sub__(self, other: Number) -> Number:
        if type(other) is not Rounded:
            if self.outranked_by(other):
                return other.__rsub__(self)
            other = self.like(other)
        return Rounded(self.mid - other.mid, self.radius + other.radius, self.unit)

    def __mul__(self, other: Number) -> Number:
        if type(other) is not Rounded:
            if self.outranked_by(other):
                return other * self
            other = self.like(other)

        mine, theirs = abs(self.mid), abs(other.mid)
        spread = mine * other.radius + self.radius * (theirs + other.radius)
        return Rounded(self.mid * other.mid, spread, self.unit)

    def __neg__(self) -> "Rounded":
        return self._exactly(-self.mid, self.radius)

    def reciprocal(self) -> "Rounded":
        size = abs(self.mid)
        mid = 1 / self.mid if size else math.copysign(math.inf, self.mid)
        if size == math.inf:
            return Rounded(mid, 0.0, self.unit)
        spread = self.radius / size / (size - self.radius) if size > self.radius else math.inf
        return Rounded(mid, spread, self.unit)

    def apply(self, function: Elementary) -> "Rounded":
        curve = _INCREASING[function]
        mid = curve(self.mid)
        if math.isinf(self.mid):
            return Rounded(mid, 0.0, self.unit)
        low = self.mid - self.radius
        lowest = curve(max(low, 0.0) if function in ("log", "sqrt") else low)
        return Rounded(mid, max(curve(self.mid + self.radius) - mid, mid - lowest), self.unit)

    def midpoint(self) -> float:
        return self.mid

    def total(self, terms: Vector) -> "Rounded":
        mids = [term.mid for term in terms]
        # Whatever order a candidate sums in, its roundings add up like a random walk.
        reordering = self.unit * math.sqrt(len(terms) - 1) * sum(map(abs, mids))
        return Rounded(sum(mids), sum(term.radius for term in terms) + reordering, self.unit)

    def fixed_point(self, matrix: Matrix, offset: Vector) -> list[Number]:
        mids = np.array([[entry.mid for entry in row] for row in matrix])
        inverse = np.linalg.inv(np.eye(len(offset)) - mids)
        solution = inverse @ [entry.mid for entry in offset]
        # For policy values this is u (|r| + 2 |v|) / (1 - gamma) in the max norm.
        residual = max(entry.radius for entry in offset) + 2 * self.unit * max(
            np.abs(solution).max(), SMALLEST_SOLUTION
        )
        spread = float(np.abs(inverse).sum(axis=1).max() * residual)
        return [self._exactly(mid, spread) for mid in solution.tolist()]

    def if_negative(self, then: Number, otherwise: Number) -> Number:
        if abs(self.mid) < self.radius:
            kind = then if self.outranked_by(then) else otherwise if self.outranked_by(otherwise) else self
            return kind.like(then).between(kind.like(otherwise))
        return then if self.mid < 0 else otherwise

    def between(self, other: "Rounded") -> "Rounded":
        if self.mid == other.mid:
            return self if self.radius > other.radius else other
        low = min(self.mid - self.radius, other.mid - other.radius)
        high = max(self.mid + self.radius, other.mid + other.radius)
        if not math.isfinite(high - low):
            return self._exactly(min(self.mid, other.mid, key=abs), math.inf)
        return self._exactly((low + high) / 2, (high - low) / 2)

    def as_larger_of(self, a: Number, b: Number) -> "Rounded":
        a, b = self.like(a), self.like(b)
        mid = max(a.mid, b.mid)
        return self._exactly(mid, max(a.mid + a.radius, b.mid + b.radius) - mid)

    def widened(self, slack: Number, scales: Vector) -> "Rounded":
        more = self.like(slack).mid + self.unit * max(abs(self.like(scale).mid) for scale in scales)
        return self._exactly(self.mid, self.radius + more)

    def _exactly(self, mid: float, radius: float) -> "Rounded":
        """A number that no further rounding has touched."""
        number = Rounded.__new__(Rounded)
        number.mid, number.radius, number.unit = mid, radius, self.unit
        return number

    def __repr__(self) -> str:
        return f"{self.mid} +/- {self.radius:.1e}"
