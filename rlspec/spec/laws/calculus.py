"""Exact derivatives and near-exact integrals, for the laws that speak of them."""

from collections.abc import Callable

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number, Vector
from rlspec.arithmetic.dual import Dual
from rlspec.spec.law import Relation, at_most

_QUADRATURE_ERROR = 2.0**-64


def variables(values: Vector, first_key: int = 0) -> Vector:
    return [Dual.variable(nx.constant(x), key) for key, x in enumerate(values, first_key)]


def gradient(result: Number, size: int) -> Vector:
    """The partial derivatives of `result` in the `variables` that it was computed from."""
    return [getattr(result, "partials", {}).get(key, 0) for key in range(size)]


def integral(function: Callable[[Number], Number], centre: Number, std: Number) -> Number:
    """The trapezoid rule, whose error is below 2^-64 for a Gaussian of this width times a quadratic."""
    return nx.total(function(centre + std * n / 2) for n in range(-24, 25)) * std / 2


def nearly(left: Number, right: Number) -> Relation:
    return at_most(abs(left - right), _QUADRATURE_ERROR * (1 + abs(nx.constant(right))))
