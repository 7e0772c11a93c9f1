"""Run scalar code on one case, with its gradients, in any kind of number."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic.dual import Dual
from rlspec.arithmetic.scalar import Scalar
from rlspec.spec.floats import NumpyArray
from rlspec.spec.record import Function, Inputs, Operator

Arrays = Mapping[str, NumpyArray]
Cotangents = Callable[[Mapping[str, tuple[int, ...]]], Arrays]


@dataclass(frozen=True)
class Evaluation:
    """Object arrays of Scalars. `gradients` are of the sum of `outputs`, weighted by `cotangents`."""

    outputs: Arrays
    gradients: Arrays
    cotangents: Arrays


def random_cotangents(shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Signed multiples of 1/16, which every format holds. They depend on the shapes alone."""
    rng = np.random.default_rng(0)
    return {
        name: np.asarray(rng.integers(17, 40, shape) * rng.choice((-1, 1), shape) / 16)
        for name, shape in shapes.items()
    }


def unit_cotangents(shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    return {name: np.ones(shape) for name, shape in shapes.items()}


def lifted(
    operator: Operator, inputs: Inputs, lift: Callable[[float], Scalar], dual: bool = False
) -> dict[str, Any]:
    """`inputs` as scalar code takes them. With `dual`, those that carry gradient track it."""
    scalars = {}
    for name, value in inputs.items():
        if name in operator.floats:
            numbers: list[Scalar] = [lift(number) for number in value.ravel().tolist()]
            if dual and name in operator.carriers:
                numbers = [Dual.variable(number, (name, index)) for index, number in enumerate(numbers)]
            scalars[name] = _shaped(numbers, value.shape).tolist()
        elif name in operator.arrays:
            scalars[name] = value.tolist()
        else:
            scalars[name] = lift(value) if isinstance(value, float) else value
    return scalars


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Scalars form no cycles, yet making so many sets off passes over the whole heap, torch's included."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def evaluate(
    operator: Operator,
    function: Function,
    inputs: Inputs,
    lift: Callable[[float], Scalar],
    cotangents_for: Cotangents = random_cotangents,
) -> Evaluation:
    kind = lift(0.0)
    with nx.scalars():
        result = function(**lifted(operator, inputs, lift, dual=True))
        results = result if len(operator.outputs) > 1 else [result]
        tracked = {name: np.array(x, dtype=object) for name, x in zip(operator.outputs, results, strict=True)}
        outputs = {
            name: _shaped([kind.like(x.value if type(x) is Dual else x) for x in array.flat], array.shape)
            for name, array in tracked.items()
        }
        if not operator.carriers:
            return Evaluation(outputs, {}, {})
        cotangents = cotangents_for({name: array.shape for name, array in tracked.items()})
        weighted = nx.total(
            x * weight
            for name, array in tracked.items()
            for x, weight in zip(array.flat, cotangents[name].ravel().tolist(), strict=True)
        )
    partials = weighted.partials if type(weighted) is Dual else {}
    gradients = {
        name: _shaped([partials.get((name, i), kind) for i in range(inputs[name].size)], inputs[name].shape)
        for name in operator.differentiated
    }
    return Evaluation(outputs, gradients, cotangents)


def _shaped(numbers: list[Any], shape: tuple[int, ...]) -> NumpyArray:
    return np.fromiter(numbers, dtype=object, count=len(numbers)).reshape(shape)
