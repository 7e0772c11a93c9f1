"""What a user's numbers mean exactly.

Integers, Fractions, Decimals and strings are taken as they are. A float stands for every number
that rounds to it, and is read as the one that its author most likely wrote.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Rational
from typing import Any

import flint
import numpy as np

from rlspec.files import MAX_DIGITS, parse_fraction

Number = Fraction | int | float | str

ZERO, ONE = Fraction(0), Fraction(1)
FLOATS = (float, np.floating)
_TOO_LARGE = 10**MAX_DIGITS
# Unrelated denominators multiply, so a row of them costs far more than its entries' own digits suggest.
MAX_ROW_DIGITS = 10 * MAX_DIGITS


def exact(value: Any) -> Fraction:
    """`value` as a Fraction: 0.9 is 9/10, and 1/3 is a third, in float32 as in float64."""
    fraction: Fraction = value if type(value) is Fraction else _to_fraction(value)
    numerator, denominator = fraction.as_integer_ratio()
    if abs(numerator) >= _TOO_LARGE or denominator >= _TOO_LARGE:
        raise ValueError(f"a number has more than {MAX_DIGITS} digits")
    return fraction


def named_exact(value: Any, name: str) -> Fraction:
    try:
        return exact(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def positive(value: Any, name: str) -> Fraction:
    number = named_exact(value, name)
    if number <= 0:
        raise ValueError(f"{name} is {brief(number)}, and must be positive")
    return number


def distribution(values: Sequence[Any]) -> list[Fraction]:
    """Probabilities that sum to exactly 1. Only a row with floats in it may miss 1, by rounding."""
    probabilities = [exact(value) for value in values]
    common = 1
    for denominator in {probability.denominator for probability in probabilities}:
        if (common := math.lcm(common, denominator)).bit_length() > MAX_ROW_DIGITS / math.log10(2):
            raise ValueError(f"the probabilities' common denominator has more than {MAX_ROW_DIGITS:,} digits")
    weights, scale = over_common_denominator(probabilities)
    if min(weights, default=0) < 0:
        raise ValueError(f"the probability {brief(min(probabilities))} is negative")
    total = sum(weights)
    rounded = any(isinstance(value, FLOATS) for value in values)
    if total != scale:
        slack = rounding_slack(sum(map(bool, weights))) if rounded else 0
        excess = Fraction(total - scale, scale)
        if abs(excess) > slack:
            near_1 = f"1 {'+' if excess > 0 else '-'} {brief(abs(excess))}"
            raise ValueError(
                f"the probabilities sum to {near_1 if abs(excess) < 1e-8 else brief(1 + excess)}, not 1"
            )
    if rounded and (intended := _intended_row(values, probabilities)):
        return intended
    return probabilities if total == scale else [Fraction(weight, total) for weight in weights]


def rounding_slack(terms: Any) -> Any:
    """How far rounding can move the sum of `terms` probabilities. They may once have been float32."""
    return 2.0**-23 * (2 + terms**0.5)


def over_common_denominator(values: Sequence[Fraction]) -> tuple[list[int], int]:
    """Integer numerators and their one denominator, on which sums need no gcd."""
    ratios = [value.as_integer_ratio() for value in values]
    scale = math.lcm(*[denominator for _, denominator in ratios])
    return [numerator * (scale // denominator) for numerator, denominator in ratios], scale


def literal(value: Fraction) -> int | str:
    """An int, or text such as "3/4". Exact values can outgrow Python's limit on digits, but not flint's."""
    if value.denominator == 1 and abs(value.numerator) <= 2**53:
        return value.numerator
    return str(flint.fmpq(value.numerator, value.denominator))


def brief(value: Fraction | float, digits: int = 10) -> str:
    """A short fraction as it is, and anything else as a decimal of `digits` digits."""
    if not isinstance(value, Fraction):
        return f"{value:.{digits}g}"
    if max(abs(value.numerator), value.denominator) < 10 ** (digits // 2 + 1):
        return str(value)
    if Fraction(1, 10**300) < abs(value) < 10**300:
        return f"{float(value):.{digits}g}"
    return f"{Decimal(value.numerator) / value.denominator:.{digits}g}"


def _to_fraction(value: Any) -> Fraction:
    if isinstance(value, FLOATS):
        return _meaning_of_float(value)
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if isinstance(value, np.bool_):
        return Fraction(int(value))
    if isinstance(value, str | Decimal):
        return parse_fraction(str(value))
    if getattr(value, "shape", None) == () and not isinstance(value, np.generic):
        return _to_fraction(to_numpy(value)[()])
    raise ValueError(f"{value!r:.40} is not a real number")


def to_numpy(array: Any) -> np.ndarray:
    """A numpy, torch or JAX array as a numpy one, in its own precision where numpy has it."""
    if hasattr(array, "detach"):
        array = array.detach().cpu().to_dense()
        array = array.float() if array.is_floating_point() and array.element_size() < 4 else array
    return np.asarray(array)


@lru_cache(maxsize=4096, typed=True)
def _meaning_of_float(value: Any) -> Fraction:
    """The simplest of its binary value and the short decimal and small fraction, if any, that round to it."""
    try:
        numerator, denominator = value.as_integer_ratio()
    except (OverflowError, ValueError):
        raise ValueError(f"{value} is not a finite number") from None
    if not numerator:
        return ZERO
    kind, precision = type(value), np.finfo(type(value))
    # Each reading is ranked by about how many numbers of its form are as simple as it is.
    readings = [(abs(numerator) // (numerator & -numerator), numerator, denominator)]
    decimal = np.format_float_scientific(value, trim="-")
    if (digits := len(decimal.partition("e")[0].lstrip("-").replace(".", ""))) <= precision.precision:
        readings.append((10**digits, *Decimal(decimal).as_integer_ratio()))
    top, bottom = _simple_fraction(numerator, denominator, bits=3 * precision.nmant // 4)
    if top and bottom and kind(top) / kind(bottom) == value:
        readings.append((abs(top) * bottom, top, bottom))
    return Fraction(*min(readings)[1:])


def _simple_fraction(numerator: int, denominator: int, bits: int) -> tuple[int, int]:
    """The last convergent p/q with |p| q below 2**bits, or 1/0: few floats lie that near one by chance."""
    rest, divisor = abs(numerator), denominator
    p, q, last_p, last_q = 1, 0, 0, 1
    while divisor:
        whole, remainder = divmod(rest, divisor)
        next_p, next_q = whole * p + last_p, whole * q + last_q
        if (next_p * next_q) >> bits:
            break
        p, q, last_p, last_q, rest, divisor = next_p, next_q, p, q, divisor, remainder
    return (p if numerator > 0 else -p), q


def _intended_row(values: Sequence[Any], probabilities: list[Fraction]) -> list[Fraction] | None:
    """The simple row behind one such as [0.9, 1 - 0.9], whose subtraction rounded relative to 1."""
    row = []
    for value, probability in zip(values, probabilities, strict=True):
        if isinstance(value, FLOATS) and probability.denominator > 1000:
            precision = np.finfo(type(value))
            near = probability.limit_denominator(2 ** (precision.nmant // 2 - 3))
            if near and abs(float(near) - float(value)) <= precision.eps:
                probability = near
            elif probability.denominator > 10**precision.precision:
                return None
        row.append(probability)
    return row if sum(row) == 1 else None
