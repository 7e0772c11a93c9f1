"""One input, with what is expected of it."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic.exact import Exact
from rlspec.checking import oracle
from rlspec.checking.locating import describe_exception
from rlspec.checking.oracle import Arrays, Cotangents, Evaluation
from rlspec.checking.tolerance import Band, rounded_in
from rlspec.generate.space import Recipe, Space
from rlspec.spec.floats import Format
from rlspec.spec.record import Function, Inputs, Operator


@dataclass(frozen=True)
class Expectation:
    outputs: dict[str, Band]
    gradients: dict[str, Band]
    cotangents: Arrays


@dataclass(frozen=True, eq=False)
class Case:
    """`judge` is the format whose roundoff sets the allowance. A `thorough` case gets the costly probes."""

    space: Space
    judge: Format
    inputs: Inputs
    cotangents_for: Cotangents = oracle.random_cotangents
    thorough: bool = False
    _expectations: dict[Function, Expectation] = field(default_factory=dict, init=False, repr=False)

    @property
    def operator(self) -> Operator:
        return self.space.operator

    @cached_property
    def expected(self) -> Expectation:
        """Anything amiss here is the operator's fault, and must not become a verdict on the candidate."""
        culprit, sizes = f"the reference of {self.operator.name}", self.operator.sizes(self.inputs)
        try:
            expected = self.expected_of(self.operator.reference)
        except (TypeError, ArithmeticError, LookupError) as error:
            hint = "Scalar code takes nested lists, and uses rlspec.arithmetic in place of math and numpy."
            raise ValueError(f"{culprit} raised {describe_exception(error)}\n{hint}") from error
        for output, band in expected.outputs.items():
            axes, shape = self.operator.outputs[output].split(), list(band.centre.shape)
            due = [sizes.get(axis, size) for axis, size in zip(axes, [*shape, *axes], strict=False)]
            if shape != due:
                raise ValueError(
                    f"{culprit} gives the shape {shape}, where its axes [{','.join(axes)}] are {due}"
                )
            if np.isnan(band.centre).any():
                raise ValueError(f"{culprit} gives NaN, so its domain is too wide: {dict(self.inputs)}")
        return expected

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the outputs. Only one with an axis that no input has needs the oracle to tell."""
        sizes = self.operator.sizes(self.inputs)
        return {
            name: tuple(sizes[axis] for axis in axes.split())
            if sizes.keys() >= {*axes.split()}
            else self.expected.outputs[name].centre.shape
            for name, axes in self.operator.outputs.items()
        }

    def expected_of(self, function: Function) -> Expectation:
        """What a floating-point version of the scalar code `function` may return."""
        if function not in self._expectations:
            operator = self.operator
            found = oracle.evaluate(
                operator, function, self.inputs, rounded_in(self.judge), self.cotangents_for
            )
            self._expectations[function] = Expectation(
                {
                    name: Band.around(x, tuple(operator.outputs[name].split()))
                    for name, x in found.outputs.items()
                },
                {name: Band.around(x, operator.arrays[name].axes) for name, x in found.gradients.items()},
                found.cotangents,
            )
        return self._expectations[function]

    @cached_property
    def exact(self) -> Evaluation:
        return oracle.evaluate(
            self.operator, self.operator.reference, self.inputs, Exact.of, self.cotangents_for
        )

    def objection(self, outputs: Arrays) -> str | None:
        """What the operator's predicate finds wrong with `outputs`."""
        assert self.operator.predicate
        results = [array.tolist() for array in outputs.values()]
        if not all(np.isfinite(array).all() for array in outputs.values()):
            return "it is not finite"
        with nx.scalars():
            inputs = oracle.lifted(self.operator, self.inputs, rounded_in(self.judge))
            found: str | None = self.operator.predicate(results if len(results) > 1 else results[0], **inputs)
        return found

    @cached_property
    def sibling(self) -> "Case":
        """Other numbers and other hyperparameters in the same shapes."""
        hyperparameters = {
            name: next((value for value in domain.simple if value != self.inputs[name]), domain.typical)
            for name, domain in self.operator.hyperparameters.items()
        }
        recipe = Recipe(self.operator.sizes(self.inputs), {}, hyperparameters, seed=2**32)
        return self.on(self.space.build(recipe))

    def changing(self, name: str, value: object) -> "Case":
        return self.on(self.space.conform(self.inputs, {name: value}))

    def on(self, inputs: Inputs) -> "Case":
        return replace(self, inputs=inputs)


@lru_cache(maxsize=2048)
def ladder_case(space: Space, judge: Format, recipe: Recipe) -> Case:
    """Kept, so that the second function checked against an operator does not pay for the oracle again."""
    return Case(space, judge, space.build(recipe), thorough=recipe.thorough)
