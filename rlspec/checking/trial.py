"""One function, one operator and one setting: the cases to run, and the failures among them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rlspec.checking.aspects import PROBES, Aspect, Failure, aspects_of
from rlspec.checking.backends import BACKENDS
from rlspec.checking.binding import bind
from rlspec.checking.candidate import Candidate, Subject
from rlspec.checking.case import Case, ladder_case
from rlspec.checking.declaration import Declaration, Declared
from rlspec.checking.examining import examine
from rlspec.checking.tolerance import judged_as
from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.generate.ladder import ladder, random_recipes
from rlspec.generate.shrinking import shrink
from rlspec.generate.space import Recipe, Space
from rlspec.profiles import Profile, chosen_profile, chosen_seed
from rlspec.spec.floats import Format, format_named
from rlspec.spec.record import Choice, Inputs, Operator

DEVICE_PATTERN = r"^(cpu|cuda(:\d+)?)$"
_PROBE_EVERY = 12


@dataclass(frozen=True)
class Setting:
    format: Format
    device: str
    arrays: str
    strict: bool
    profile: Profile
    seed: int
    timeout: float

    @staticmethod
    def parse(
        dtype: object,
        device: object,
        arrays: str,
        strict: bool,
        profile: str | None,
        seed: int | None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> "Setting":
        if not re.fullmatch(DEVICE_PATTERN, str(device)):
            raise ValueError(f"device is cpu, cuda or cuda:N, not {device!r}")
        if arrays not in BACKENDS:
            raise ValueError(f"arrays is one of {', '.join(BACKENDS)}, not {arrays!r}")
        chosen = chosen_profile(profile)
        return Setting(
            format_named(dtype), str(device), arrays, strict, chosen, chosen_seed(seed, chosen), timeout
        )

    @property
    def judge(self) -> Format:
        return judged_as(self.format, self.strict)

    def __str__(self) -> str:
        return ", ".join([self.format.name, self.device, *[self.arrays] * (self.arrays != "torch")])


@dataclass(frozen=True)
class Trial:
    """`saved` inputs run first. Without `generated`, nothing else does. `only` picks some aspects."""

    declared: Declared
    operator: Operator
    setting: Setting
    saved: Sequence[Inputs] = ()
    generated: bool = True
    only: Sequence[Aspect] = tuple(Aspect)

    @cached_property
    def candidate(self) -> Candidate:
        bindings = [bind(self.declared, self.operator, tuples=tuples) for tuples in (False, True)]
        backend = BACKENDS[self.setting.arrays](self.setting.device)
        single, paired = (
            Candidate(self.declared.function, each, backend, self.setting.format) for each in bindings
        )
        if single.binding.results == paired.binding.results:
            return single
        first = ladder_case(self._space_of(single), self.setting.judge, ladder(self.operator).core[0])
        return paired if single.values(first).malformed else single

    @cached_property
    def space(self) -> Space:
        return self._space_of(self.candidate)

    @cached_property
    def applicable(self) -> tuple[Aspect, ...]:
        return aspects_of(self.candidate.binding, BACKENDS[self.setting.arrays])

    @cached_property
    def aspects(self) -> tuple[Aspect, ...]:
        return tuple(aspect for aspect in self.applicable if aspect in self.only)

    @cached_property
    def plain_case(self) -> Case:
        return next(self.climb(ladder(self.operator).core))

    @cached_property
    def _leaves_a_fault_to_values(self) -> bool:
        return Aspect.VALUES not in self.only and any(replace(self, only=[Aspect.VALUES]).outcomes())

    def _space_of(self, candidate: Candidate) -> Space:
        binding = candidate.binding
        return Space(binding.operator, self.setting.format, tuple(limit.apply for limit in binding.limits))

    def case(self, inputs: Inputs) -> Case:
        return Case(self.space, self.setting.judge, self.space.conform({}, inputs), thorough=True)

    def climb(self, recipes: Iterable[Recipe]) -> Iterator[Case]:
        return (ladder_case(self.space, self.setting.judge, recipe) for recipe in recipes)

    def cases(self) -> Iterator[tuple[Case, bool]]:
        """Each case, and whether it is also probed in other ways of calling."""
        for inputs in self.saved:
            yield self.case(inputs), True
        if not self.generated:
            # A cache keyed on shapes is right on the first input that it meets, and wrong on the next.
            yield from ((self.case(inputs).sibling, False) for inputs in self.saved)
            return
        rungs, profile = ladder(self.operator), self.setting.profile
        recipes = rungs.climbed(profile.deep)
        for recipe, case in zip(recipes, self.climb(recipes), strict=True):
            yield case, recipe in rungs.probed
        for index, recipe in enumerate(
            random_recipes(self.operator, self.setting.seed, profile.random_cases)
        ):
            yield Case(self.space, self.setting.judge, self.space.build(recipe)), index % _PROBE_EVERY == 0

    def outcomes(self) -> Iterator[Failure | None]:
        """One for each case that any of this trial's aspects looks at."""
        for case, probed in self.cases():
            skipped = PROBES if not probed else () if case.thorough else (Aspect.MODES,)
            if aspects := [aspect for aspect in self.aspects if aspect not in skipped]:
                failure = examine(self.candidate, case, aspects)
                yield (
                    None if failure and failure.may_be_values and self._leaves_a_fault_to_values else failure
                )

    def following(self, conventions: dict[str, Choice]) -> "Trial":
        declaration = self.declared.declaration.extended(Declaration(conventions=conventions))
        return replace(self, declared=Declared(self.declared.function, declaration))


def first_failure(outcomes: Iterable[Failure | None]) -> Failure | None:
    return next(filter(None, outcomes), None)


def shrunk(subject: Subject, failure: Failure, also: Trial | None = None) -> Failure:
    """The simplest failure of the same kind. With `also`, its input must fail that trial too."""
    best = failure

    def fails(inputs: Inputs) -> bool:
        nonlocal best
        found = examine(subject, failure.case.on(inputs), [failure.aspect])
        if not found or (found.aspect, found.symptom) != (failure.aspect, failure.symptom):
            return False
        if also and not examine(also.candidate, also.case(inputs), also.aspects):
            return False
        best = found
        return True

    shrink(failure.case.space, failure.case.inputs, fails)
    return best
