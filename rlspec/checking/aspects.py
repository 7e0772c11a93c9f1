"""The checks that every operator gets, and how one observation is held against the oracle."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

import numpy as np

from rlspec.checking.backends import Backend
from rlspec.checking.binding import Binding
from rlspec.checking.candidate import Observation
from rlspec.checking.case import Case, Expectation
from rlspec.checking.oracle import Arrays
from rlspec.checking.tolerance import Band


class Aspect(StrEnum):
    SHAPES = "shapes"
    VALUES = "values"
    GRADIENTS = "gradients"
    INPUTS = "inputs"
    ROWS = "rows"
    STRIDES = "strides"
    STATE = "state"
    MODES = "modes"


class Symptom(Enum):
    CRASH = auto()
    NOT_FINITE = auto()
    MISMATCH = auto()


@dataclass(frozen=True)
class Failure:
    """`wrong` marks the wrong entries of the outputs or, for the aspect `gradients`, of the gradients.

    It is `ambiguous` if a wrong formula would explain it as well as what `aspect` names.
    """

    aspect: Aspect
    symptom: Symptom
    problem: str
    case: Case
    seen: Observation
    wrong: Arrays
    ambiguous: bool = False

    @property
    def may_be_values(self) -> bool:
        return self.ambiguous or (self.aspect is Aspect.VALUES and self.symptom is not Symptom.CRASH)


def aspects_of(binding: Binding, backend: type[Backend]) -> tuple[Aspect, ...]:
    """Those that mean something for this operator in this array library."""
    operator, passed = binding.operator, set(binding.arguments.values())
    applies = {
        Aspect.GRADIENTS: backend.differentiates and bool(passed & set(operator.carriers)),
        Aspect.INPUTS: backend.mutable,
        Aspect.ROWS: operator.rowwise and not binding.one_row,
        Aspect.STRIDES: backend.mutable,
        Aspect.MODES: backend.has_grad_modes
        or any(domain.python is float and domain.whole for domain in operator.hyperparameters.values()),
    }
    return tuple(aspect for aspect in Aspect if applies.get(aspect, True))


PROBES = (Aspect.ROWS, Aspect.STRIDES, Aspect.STATE, Aspect.MODES)


def compare(aspect: Aspect, case: Case, seen: Observation, context: str = "") -> Failure | None:
    """Hold one observation against the oracle. `context` says what was special about the call."""
    if seen.crash:
        return Failure(aspect, Symptom.CRASH, f"{context}It raised {seen.crash}", case, seen, {})
    if seen.malformed:
        aspect = Aspect.SHAPES if aspect is Aspect.VALUES else aspect
        return Failure(aspect, Symptom.MISMATCH, context + seen.malformed, case, seen, {})
    wrong = mismatches(case, case.expected, seen)
    arrays = {**seen.outputs, **seen.gradients}
    if seen.outputs and case.operator.predicate:
        objection = case.objection(seen.outputs)
        problem = objection and f"Its result is not a right one: {objection}."
    else:
        problem = _describe(case, wrong, arrays, gradients=not seen.outputs) if wrong else None
    if not problem:
        return None
    finite = all(np.isfinite(arrays[name][mask]).all() for name, mask in wrong.items())
    return Failure(
        aspect, Symptom.MISMATCH if finite else Symptom.NOT_FINITE, context + problem, case, seen, wrong
    )


def mismatches(case: Case, expected: Expectation, seen: Observation) -> Arrays:
    bands: Mapping[str, Band] = expected.outputs if seen.outputs else expected.gradients
    arrays = seen.outputs or seen.gradients
    masks = {name: bands[name].rejects(array, case.space.format) for name, array in arrays.items()}
    return {name: mask for name, mask in masks.items() if mask.any()}


def _describe(case: Case, wrong: Arrays, arrays: Arrays, gradients: bool) -> str:
    name = next(iter(wrong))
    bad = arrays[name][wrong[name]]
    flaw = "NaN" if np.isnan(bad).any() else "infinite" if np.isinf(bad).any() else "wrong"
    if not gradients:
        return f"The result ({name}) is {flaw}."
    if name not in case.operator.carriers:
        return f"Gradient reaches {name}, which must be held constant."
    return f"The gradient in {name} is {flaw}."
