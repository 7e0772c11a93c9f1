"""The allowance, worked by hand. Roundings are coarse here, so that every term of a bound shows."""

import math
import sys
import warnings
from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch

from rlspec import arithmetic as nx
from rlspec.arithmetic.dual import Dual
from rlspec.arithmetic.exact import Exact
from rlspec.arithmetic.rounded import FLOOR, Rounded
from rlspec.checking.tolerance import Band, rounded_in
from rlspec.spec.floats import FLOAT32, FORMATS, format_named

UNIT = 1 / 8
INF = math.inf


def ball(mid, radius):
    number = Rounded(float(mid), 0.0, UNIT)
    number.radius = radius
    return number


def parts(number):
    assert number.unit == UNIT
    return number.mid, number.radius


def exactly(*numbers):
    return pytest.approx(numbers, rel=1e-12, abs=0, nan_ok=True)


@pytest.mark.parametrize(("name", "bits"), [("float64", 53), ("float32", 24), ("bfloat16", 8)])
def test_each_format_is_the_one_that_torch_has(name, bits):
    format, dtype = FORMATS[name], getattr(torch, name)
    assert format_named(dtype) is format_named(name) is format_named(format.numpy) is format
    assert (format.roundoff, format.largest) == (torch.finfo(dtype).eps / 2, torch.finfo(dtype).max)
    assert replace(format).numpy == np.dtype(name)
    assert (replace(format).numpy is ml_dtypes.bfloat16) == (name == "bfloat16")
    rounded = format.round(np.array([1 / 3]))
    assert rounded.dtype == np.float64
    assert rounded.item() == torch.tensor(1 / 3, dtype=torch.float64).to(dtype).item()
    assert rounded_in(format)(-3.0).radius == 16 * 3 * 2.0**-bits


def test_an_unknown_format_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"^dtype is one of float64, float32, bfloat16, not torch\.float16$"):
        format_named(torch.float16)
    assert format_named("jax.numpy.float32") is FLOAT32


# The radius is what the operands pass on, and then an eighth of the result.
@pytest.mark.parametrize(
    ("compute", "mid", "radius"),
    [
        (lambda a, b: a + b, -1, 1 + 2 + 1 / 8),
        (lambda a, b: a - b, 7, 1 + 2 + 7 / 8),
        (lambda a, b: a * b, -12, 3 * 2 + 4 * 1 + 1 * 2 + 12 / 8),
        (lambda a, b: -b, 4, 2),
        (lambda a, b: abs(b), 4, 2),
        (lambda a, b: abs(a), 3, 1),
        # A constant is rounded too.
        (lambda a, b: a + 8, 11, 1 + 1 + 11 / 8),
        (lambda a, b: 8 + a, 11, 1 + 1 + 11 / 8),
        (lambda a, b: a - Exact.of(8), -5, 1 + 1 + 5 / 8),
        (lambda a, b: 8 - a, 5, 1 + 1 + 5 / 8),
        (lambda a, b: 8 * a, 24, 3 + 8 + 1 + 3),
        (lambda a, b: a**0, 1, 1 / 8),
        (lambda a, b: a**1, 3, 1),
        (lambda a, b: a**2, 9, 16 - 9 + 9 / 8),
        (lambda a, b: b**-1, -1 / 4, 1 / 2 - 1 / 4 + 1 / 32),
        (lambda a, b: a / b, -3 / 4, 4 * (1 / 4 + 9 / 32) - 3 / 4 + 3 / 32),
        (lambda a, b: Exact.of(8) / b, -2, 9 * (1 / 4 + 9 / 32) - 2 + 2 / 8),
        (lambda a, b: ball(2, 2).reciprocal(), 1 / 2, INF),
        (lambda a, b: ball(-0.0, 1).reciprocal(), -INF, INF),
        (lambda a, b: ball(-INF, INF).reciprocal(), 0, FLOOR),
        # The further end of the image counts.
        (lambda a, b: nx.exp(a), math.exp(3), math.exp(4) - math.exp(3) * 7 / 8),
        (lambda a, b: nx.exp(ball(-INF, INF)), 0, FLOOR),
        (lambda a, b: nx.log(a), math.log(3), math.log(3 / 2) + math.log(3) / 8),
        (lambda a, b: nx.log(ball(1 / 2, 1 / 4)), -math.log(2), math.log(2) * 9 / 8),
        (lambda a, b: nx.log(ball(1, 2)), 0, INF),
        (lambda a, b: nx.sqrt(ball(4, 5)), 2, 2 + 2 / 8),
        (lambda a, b: nx.sqrt(ball(1 / 4, 3 / 16)), 1 / 2, 1 / 4 + 1 / 16),
        (lambda a, b: nx.sqrt(ball(0, 4)), 0, 2),
        (lambda a, b: nx.tanh(ball(1, 2)), math.tanh(1), math.tanh(1) * (2 + 1 / 8)),
        (lambda a, b: nx.tanh(ball(-1, 1 / 2)), -math.tanh(1), math.tanh(1) * 9 / 8 - math.tanh(1 / 2)),
        # Five terms of sizes 17 in all may be reordered, at sqrt(5 - 1) roundings each.
        (lambda a, b: nx.total([a, b, a, a, b]), 1, 7 + 2 * 17 / 8 + 1 / 8),
        (lambda a, b: nx.total([a, 8]), 11, 2 + 11 / 8 + 11 / 8),
        (lambda a, b: nx.total([a, nx.hinge(b)]), 3, 1),
        (lambda a, b: nx.give_or_take(a, 5), 3, 1 + 5),
        (lambda a, b: nx.at_scale_of(a, [2, b]), 3, 1 + 4 / 8),
        (lambda a, b: nx.root_in(a, 2, 16), 3, 1 + 16 / 8),
        (lambda a, b: nx.root_in(a, -16, 2), 3, 1 + 16 / 8),
        (lambda a, b: nx.root_in(a, 0, 0), 3, 1 + 2**-9 / 8),
        # Where the sign is in doubt, [2, 4] and [-6, -2] are both covered.
        (lambda a, b: ball(1, 2).if_negative(a, b), -1, 5),
        (lambda a, b: ball(-1, 2).if_negative(b, a), -1, 5),
        (lambda a, b: ball(1, 2).if_negative(8, 16), 12.5, 5.5),
        (lambda a, b: ball(-2, 2).if_negative(a, b), 3, 1),
        (lambda a, b: ball(0, 0).if_negative(a, b), -4, 2),
        (lambda a, b: ball(1 / 2, 1 / 4).if_negative(a, b), -4, 2),
        (lambda a, b: a.between(ball(3, 2)), 3, 2),
        (lambda a, b: ball(3, 2).between(a), 3, 2),
        (lambda a, b: ball(INF, INF).between(ball(INF, INF)), INF, INF),
        (lambda a, b: ball(-INF, INF).between(a), 3, INF),
        (lambda a, b: ball(-1e308, 0).between(ball(1.5e308, 0)), -1e308, INF),
        (lambda a, b: a.between(ball(-4, INF)), 3, INF),
        (lambda a, b: b.between(ball(3, INF)), 3, INF),
        # The larger of [2, 4] and [-3, 7] lies in [2, 7], and that of [-1, 7] and [1, 3] in [1, 7].
        (lambda a, b: nx.maximum(a, ball(2, 5)), 3, 4),
        (lambda a, b: nx.maximum(ball(2, 5), a), 3, 4),
        (lambda a, b: nx.maximum(ball(3, 4), ball(2, 1)), 3, 4),
        (lambda a, b: nx.minimum(-a, ball(-2, 5)), -3, 4),
        (lambda a, b: nx.minimum(ball(-2, 5), -a), -3, 4),
        (lambda a, b: nx.maximum(a, b), 3, 1),
        (lambda a, b: nx.minimum(a, b), -4, 2),
        (lambda a, b: nx.hinge(ball(-1, 3)), 0, 2),
        (lambda a, b: nx.hinge(ball(1, 3)), 1, 3),
        (lambda a, b: nx.squared_hinge(a), 9, 16 - 9 + 9 / 8),
        (lambda a, b: nx.clip(ball(9, 1), b, a), 3, 1),
        (lambda a, b: nx.clip(ball(-16, 1), b, a), -4, 2),
    ],
)
def test_each_operation(compute, mid, radius):
    assert parts(compute(ball(3, 1), ball(-4, 2))) == exactly(mid, radius)


def test_exp_is_finite_up_to_the_largest_float():
    edge = math.log(sys.float_info.max)
    assert [nx.exp(ball(x, 0)).mid for x in (edge, math.nextafter(edge, INF))] == [math.exp(edge), INF]


def test_a_linear_solve():
    # The inverse of I - matrix is [[2, -4], [0, 4]], whose largest row has size 6 and column 8.
    matrix = [[ball(1 / 2, 0), ball(-1 / 2, 0)], [0, 3 / 4]]
    first, second = nx.fixed_point(matrix, [ball(1, 1), ball(3, 2)])
    spread = 6 * (2 + 2 * 12 / 8)
    assert (*parts(first), *parts(second)) == exactly(-10, spread, 12, spread)
    assert parts(*nx.fixed_point([[1 / 2]], [ball(0, 0)])) == exactly(0, 2 * 2 * 2**-10 / 8)


def band_of(number):
    return Band.around(np.array([number], dtype=object), ("B",))


def test_a_band_holds_its_edge_and_no_more():
    results = np.array([2, 4, math.nextafter(4, 5), 2 - 2**-50])
    assert band_of(ball(3, 1)).rejects(results, FLOAT32).tolist() == [False, False, True, True]


def test_a_lost_bound_allows_anything_and_an_infinite_value_nothing():
    assert band_of(ball(3, math.nan)).allowance == INF
    assert band_of(ball(INF, INF)).allowance == 0
    with warnings.catch_warnings(action="error"):
        assert not band_of(ball(INF, INF)).rejects(np.array([INF]), FLOAT32)
    assert band_of(ball(FLOAT32.largest, 1)).rejects(np.array([INF]), FLOAT32)


def test_only_the_batch_axis_keeps_bounds_apart_wherever_it_lies():
    numbers = np.array([[ball(0, 1), ball(0, 2)], [ball(0, 4), ball(0, 3)]])
    assert Band.around(numbers, ("B", "T")).allowance.tolist() == [[2], [4]]
    assert Band.around(numbers, ("T", "B")).allowance.tolist() == [[4, 3]]
    assert Band.around(numbers[:, :0], ("B", "T")).allowance.tolist() == [[0], [0]]


def slopes(number):
    return number.value.midpoint(), {key: x.midpoint() for key, x in number.partials.items()}


@pytest.mark.parametrize("lift", [Exact.of, lambda x: Rounded(float(x), 0.0, 2.0**-20)])
@pytest.mark.parametrize(
    ("compute", "value", "partials"),
    [
        (lambda x, y: x.value + y, 6, {"y": 1}),
        (lambda x, y: x.value - y, -2, {"y": -1}),
        (lambda x, y: x.value * y, 8, {"y": 2}),
        (lambda x, y: 8 - x, 6, {"x": -1}),
        (lambda x, y: x.like(3) * y, 12, {"y": 3}),
        (lambda x, y: nx.sqrt(x.like(0)), 0, {}),
        (lambda x, y: nx.stop_gradient(x) * y, 8, {"y": 2}),
        (lambda x, y: nx.total([x.value, x, y, x]), 10, {"x": 2, "y": 1}),
        (lambda x, y: nx.give_or_take(3 * x, y), 6, {"x": 3}),
        (lambda x, y: x.value / y, 1 / 2, {"y": -1 / 8}),
        (lambda x, y: abs(x), 2, {"x": 1}),
        (lambda x, y: abs(x - y), 2, {"x": -1, "y": 1}),
        # x' = 8 + x y'/ 8 and y' = y, so x' = 8 + x y / 8.
        (lambda x, y: nx.fixed_point([[0, x / 8], [0, 0]], [8, y])[0], 9, {"x": 1 / 2, "y": 1 / 4}),
        (lambda x, y: nx.fixed_point([[0, x / 8], [0, 0]], [8, y])[1], 4, {"x": 0, "y": 1}),
    ],
)
def test_each_derivative(lift, compute, value, partials):
    found, partial = slopes(compute(Dual.variable(lift(2), "x"), Dual.variable(lift(4), "y")))
    assert (float(found), {key: float(x) for key, x in partial.items()}) == (value, partials)


def test_a_derivative_has_a_bound_of_its_own():
    x, y = Dual(ball(3, 1), {"x": ball(8, 1)}), Dual(ball(2, 5), {"y": ball(-8, 3)})
    larger = nx.maximum(x, y)
    # Each partial covers its own branch's, and the other's 0.
    assert [parts(z) for z in (larger.value, *map(larger.partials.get, "xy"))] == [
        (3, 4), (4.5, 4.5), (-5.5, 5.5),
    ]  # fmt: skip
    for then, otherwise in ((x, 16), (16, x)):
        either = ball(0, 1).if_negative(then, otherwise)
        assert (parts(either.value), parts(either.partials["x"])) == ((10, 8), (4.5, 4.5))
    assert parts(nx.root_in(x, 0, 16).value) == (3, 3)
    assert parts(nx.root_in(x, 0, 16).partials["x"]) == (8, 1)


@pytest.mark.parametrize("lift", [Exact.of, lambda x: ball(x, 1), lambda x: Dual.variable(ball(x, 1), "x")])
def test_comparisons_and_whole_parts_go_by_the_midpoint(lift):
    for a in (-2.5, 0, 1, 2.5):
        x = lift(a)
        assert (bool(x), math.floor(x), math.ceil(x)) == (bool(a), math.floor(a), math.ceil(a))
        for b in (0, 1):
            for y in (b, Exact.of(b), ball(b, 1)):
                assert (x < y, x <= y, x == y, x >= y, x > y) == (a < b, a <= b, a == b, a >= b, a > b)
    assert len({lift(1), lift(1), lift(2)}) == len({hash(lift(1)), hash(lift(2))}) == 2
    assert not any(lift(1) == other for other in (None, "1", [1], (1,)))


def test_a_comparison_is_made_in_the_coarser_kind():
    third = Exact.of(Fraction(1, 3))
    assert third == ball(1 / 3, 0) == third != 1 / 3


@pytest.mark.parametrize(
    ("compute", "due"),
    [
        (lambda: nx.constant(2) ** 5, 32),
        (lambda: nx.constant(2) ** -3, 1 / 8),
        (lambda: nx.constant(2) ** nx.constant(7), 128),
        (lambda: 3 / nx.constant(2) - 1, 1 / 2),
        (lambda: nx.power(0, 0), 1),
        (lambda: nx.power(0, 2), 0),
        (lambda: nx.power(4, 1.5), 8),
        (lambda: nx.pi(), math.pi),
        (lambda: nx.total([]), 0),
        (lambda: nx.total([5]), 5),
        (lambda: nx.mean([1, 2, 6]), 3),
        (lambda: nx.dot([1, 2], [3, 4]), 11),
        (lambda: nx.hinge(1 / 2), 1 / 2),
        (lambda: nx.squared_hinge(-3), 0),
        (lambda: nx.if_less(1, 1, 5, 7), 7),
        (lambda: nx.if_less(1, 1.5, 5, 7), 5),
        (lambda: nx.at_argmax([1, 3, 3], [4, 5, 6]), 5),
        (lambda: nx.logsumexp([1, 1]), 1 + math.log(2)),
        (lambda: nx.logsumexp([Rounded(x, 0.0, 0.0) for x in (1e3, 0.0)]).mid, 1e3),
        (lambda: nx.softmax([1, 1 + nx.log(3)])[1], 3 / 4),
        (lambda: nx.root_in(3, 0, 8), 3),
        (lambda: sum(nx.each(pow, [[2, 3]], [[3, 2]])[0]), 17),
    ],
)
def test_each_function_on_exact_numbers(compute, due):
    with nx.scalars():
        assert (float(nx.lower(compute())),) == exactly(due)


def test_lists_of_unequal_length_are_never_cut_short():
    for pair_up in (nx.dot, nx.at_argmax, lambda *lists: nx.each(max, *lists)):
        with pytest.raises(ValueError, match="zip"):
            pair_up([2, 1], [1])


def test_a_fractional_power_says_what_to_use():
    with pytest.raises(
        TypeError, match=r"^\*\* takes a whole exponent; use rlspec.arithmetic.power .* others$"
    ):
        ball(2, 0) ** 0.5
