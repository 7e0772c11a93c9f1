"""The inputs that a check may use, and the one builder of cases among them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlspec.spec.floats import Format, NumpyArray
from rlspec.spec.record import Function, Inputs, Operator, call_with


@dataclass(frozen=True, eq=False)
class Recipe:
    """A few structural choices and a seed.

    textures  by array name; "plain" where absent. A flag may instead take "pattern", which with the other
              flags fills the rows with every combination, starting from number `first_pattern`
    twins     if not None, the real arrays of one shape are one array, plus this multiple of their own
    spike     if not 0, each real array is small but for one entry, which is this
    corners   some of the operator's corners
    thorough  whether the case gets the probes that call once for each input
    """

    sizes: Mapping[str, int]
    textures: Mapping[str, str]
    hyperparameters: Mapping[str, float]
    seed: int
    twins: float | None = None
    corners: tuple[Function, ...] = ()
    first_pattern: int = 0
    thorough: bool = False
    spike: float = 0.0


@dataclass(frozen=True)
class Space:
    """An operator's domain in one format, less what `limits` leave out. Limits work like constraints."""

    operator: Operator
    format: Format
    limits: tuple[Function, ...] = ()

    def build(self, recipe: Recipe) -> Inputs:
        rng = np.random.default_rng(recipe.seed)
        inputs: dict[str, Any] = dict(recipe.hyperparameters)
        first_of_shape: dict[tuple[str, ...], NumpyArray] = {}
        for name, array in self.operator.arrays.items():
            shape = tuple(recipe.sizes[axis] for axis in array.axes)
            texture = recipe.textures.get(name, "plain")
            if texture == "pattern":
                drawn = self._pattern(name, shape, recipe.first_pattern)
            else:
                known = texture if texture in array.domain.textures else "plain"
                drawn = array.domain.draw(rng, shape, known, recipe.sizes)
            if recipe.twins is not None and name in self.operator.floats and not array.domain.by_row:
                drawn = first_of_shape.setdefault(array.axes, drawn) + recipe.twins * drawn
            if recipe.spike and name in self.operator.floats and not array.domain.by_row:
                drawn = drawn / 64
                drawn.flat[rng.integers(drawn.size)] = recipe.spike
            inputs[name] = drawn
        conformed = self.conform({}, inputs)
        for corner in recipe.corners:
            conformed = self.conform(conformed, call_with(corner, {**conformed, "rng": rng}))
        return conformed

    def conform(self, inputs: Inputs, changes: Inputs) -> Inputs:
        """The member of this space that is nearest to `inputs`, itself a member, after `changes`."""
        merged = {**inputs, **changes}
        sizes = self.operator.sizes(merged)
        merged |= self._nearest(changes, sizes)
        for relation in (*self.limits, *self.operator.constraints):
            merged |= self._nearest(call_with(relation, {**merged, "inputs": merged}), sizes)
        return {name: merged[name] for name in self.operator.inputs}

    def take(self, inputs: Inputs, axis: str, kept: NumpyArray) -> Inputs:
        """`inputs` with only the positions `kept` along `axis`."""
        arrays = self.operator.arrays.items()
        return self.conform(
            inputs, {name: array.domain.take(inputs[name], array.axes, axis, kept) for name, array in arrays}
        )

    def _nearest(self, values: Inputs, sizes: Mapping[str, int]) -> dict[str, Any]:
        arrays, hyperparameters = self.operator.arrays, self.operator.hyperparameters
        return {
            name: arrays[name].domain.nearest(np.asarray(value), self.format, sizes)
            if name in arrays
            else hyperparameters[name].python(value)
            for name, value in values.items()
        }

    def _pattern(self, name: str, shape: tuple[int, ...], first: int) -> NumpyArray:
        """This flag's share of the binary digits of each row's number."""
        width = int(np.prod(shape[1:]))
        digits = self.operator.flags.index(name) * width + np.arange(width)
        return np.asarray((first + np.arange(shape[0])[:, None]) >> digits & 1).reshape(shape)
