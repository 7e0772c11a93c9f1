"""Name the known fault that a function behaves exactly like, and measure which faults a check can see."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rlspec.checking.aspects import Aspect, Failure, mismatches
from rlspec.checking.candidate import Observation
from rlspec.checking.case import Case, ladder_case
from rlspec.checking.examining import examine
from rlspec.checking.trial import Trial
from rlspec.generate.ladder import ladder
from rlspec.generate.space import Space
from rlspec.spec.floats import FLOAT32, Format
from rlspec.spec.record import BATCH, Fault, Function

# What faulty scalar code may raise on an input that it was never right on.
_UNDEFINED = (ArithmeticError, LookupError, ValueError)
_SMALL_CASE = 400


@dataclass(frozen=True)
class ScalarCode:
    """A known fault as the subject of a check."""

    compute: Function

    def values(self, case: Case) -> Observation:
        try:
            outputs = {name: band.centre for name, band in case.expected_of(self.compute).outputs.items()}
        except _UNDEFINED as error:
            return Observation(crash=repr(error))
        if any(outputs[name].shape != shape for name, shape in case.shapes.items()):
            return Observation(malformed="It has the wrong shape.")
        return Observation(outputs)

    def gradients(self, case: Case) -> Observation:
        return Observation(
            gradients={name: band.centre for name, band in case.expected_of(self.compute).gradients.items()}
        )

    def failure_on(self, case: Case) -> Failure | None:
        return examine(self, case, [Aspect.VALUES, *[Aspect.GRADIENTS] * bool(case.operator.carriers)])


def diagnose(trial: Trial, failure: Failure) -> tuple[Fault, int] | None:
    """The one fault that matches on the failing case and the ladder's sample, and on how many cases."""
    if failure.aspect not in (Aspect.VALUES, Aspect.GRADIENTS) or not failure.wrong:
        return None
    rungs, suspects = ladder(trial.operator), list(trial.space.operator.faults)
    sample = [failure.case, *trial.climb(rungs.sample), *_single_rows(trial)]
    others = (recipe for recipe in (*rungs.core, *rungs.rest) if recipe not in rungs.sample)
    for count, case in enumerate(itertools.chain(sample, trial.climb(others)), 1):
        observations = [trial.candidate.values(case)]
        if Aspect.GRADIENTS in trial.applicable:
            # Whether it detaches its constants is a matter apart from its formula.
            pulled = trial.candidate.gradients(case).gradients
            observations.append(
                Observation(gradients={k: x for k, x in pulled.items() if k in case.operator.carriers})
            )
        if not all(seen.outputs or seen.gradients for seen in observations):
            return None
        if count == 1 and not any(mismatches(case, case.expected, seen) for seen in observations):
            return None
        suspects = [fault for fault in suspects if _matches(fault, case, observations)]
        if not suspects:
            return None
        if len(suspects) == 1 and count >= len(sample):
            return suspects[0], count
    # An interface can make two faults the same function. A coarse allowance only makes them look it.
    return (suspects[0], count) if trial.setting.judge.bits >= FLOAT32.bits else None


def _single_rows(trial: Trial) -> list[Case]:
    """A mean over rows can hide how two formulas differ on each."""
    operator, case = trial.space.operator, trial.plain_case
    if operator.rowwise or BATCH not in operator.input_axes or operator.input_axes[BATCH].least > 1:
        return []
    rows = range(operator.sizes(case.inputs)[BATCH])
    return [case.on(trial.space.take(case.inputs, BATCH, np.array([row]))) for row in rows]


def _matches(fault: Fault, case: Case, observations: list[Observation]) -> bool:
    if not ScalarCode(fault.compute).values(case).outputs:
        return False
    return not any(mismatches(case, case.expected_of(fault.compute), seen) for seen in observations)


@dataclass(frozen=True)
class Power:
    """What the small cases of the ladder can see: which faults, and whether even a result of all zeros."""

    faults: frozenset[str]
    sees_zeros: bool


@lru_cache(maxsize=256)
def power(space: Space, judge: Format) -> Power:
    rungs = ladder(space.operator)
    small = (
        recipe for recipe in (*rungs.core, *rungs.rest) if np.prod([*recipe.sizes.values()]) <= _SMALL_CASE
    )
    cases = [ladder_case(space, judge, recipe) for recipe in small]
    seen = (
        fault.name for fault in space.operator.faults if any(map(ScalarCode(fault.compute).failure_on, cases))
    )
    bands = (band for case in cases for band in case.expected.outputs.values())
    return Power(frozenset(seen), any((np.abs(band.centre) > band.allowance).any() for band in bands))
