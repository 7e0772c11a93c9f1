"""A claim: its function, what that takes, and what its answers mean."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

from rlspec.checking.locating import describe_exception, name_of
from rlspec.checking.watching import DEFAULT_TIMEOUT, Fatal, time_limit, watched
from rlspec.mdp import MDP
from rlspec.search.inputs import Actions, Input, Log, Numbers, Policy

# A float margin this little below 0 is rounding, which no exact computation would confirm.
ROUNDING = 1e-9

BY_NAME: dict[str, Input] = {
    "policy": Policy(),
    "pi": Policy(),
    "behaviour": Policy(full_support=True),
    "behavior": Policy(full_support=True),
    "actions": Actions(),
    "values": Numbers("S"),
    "potential": Numbers("S"),
    "q": Numbers("S A"),
    "features": Numbers("S D"),
    "counts": Numbers("S A", 0, 4, whole=True),
    "log": Log(),
}


class Skip(Enum):
    """What a claim returns where its premise fails. Such cases are counted apart."""

    SKIP = "skip"


SKIP = Skip.SKIP


class ClaimError(ValueError):
    """The claim raised, hung, or gave an answer that is neither a truth value nor a margin."""


class Case(NamedTuple):
    """An MDP and the other inputs, in the form that the search holds them in."""

    mdp: MDP
    values: Mapping[str, Any]


class Answer(NamedTuple):
    holds: bool
    margin: Fraction | float | int | None = None
    skipped: bool = False


@dataclass(frozen=True)
class Claim:
    """A function that returns whether a statement holds, or a margin that is negative where it does not.

    constraints  the MDPs that the statement is about, as keywords of `refute`, which may override them
    declared     the inputs that neither a parameter's name nor its default describes
    explain      takes what `function` takes, and gives the figures to print beside a counterexample
    effort       the share of a profile's cases to try, for a claim that is slow to evaluate
    timeout      the seconds that one call may take
    """

    function: Callable[..., Any]
    constraints: Mapping[str, Any] = field(default_factory=dict)
    declared: Mapping[str, Input] = field(default_factory=dict)
    explain: Callable[..., Mapping[str, Any]] | None = None
    effort: float = 1
    timeout: float = DEFAULT_TIMEOUT
    title: str = ""
    statement: str = ""

    @property
    def name(self) -> str:
        return self.title or name_of(self.function)

    @property
    def summary(self) -> str:
        own = inspect.getdoc(self.function) if inspect.isroutine(self.function) else None
        return self.statement or " ".join((own or "").partition("\n\n")[0].split())

    @property
    def signature(self) -> inspect.Signature:
        if not callable(self.function):
            raise ValueError(f"a claim is a function of an MDP, not {self.function!r:.60}")
        return inspect.signature(self.function)

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(self.signature.parameters)

    @cached_property
    def mdp_parameter(self) -> inspect.Parameter | None:
        """The one named mdp, or else the first, unless that is some other input."""
        first = next(iter(self._parameters.values()), None)
        if first is None:
            raise ValueError(f"the claim {self.name} takes no arguments, so there is nothing to search")
        return self._parameters.get("mdp", None if self._input_for(first) else first)

    @cached_property
    def inputs(self) -> dict[str, Input]:
        inputs = dict(self.declared)
        for name, input in inputs.items():
            if not isinstance(input, Input):
                raise ValueError(f"the input {name} must be one of rlspec.search.inputs, not {input!r:.60}")
        for name, parameter in self._parameters.items():
            if parameter.kind in _VARIADIC or (self.mdp_parameter and name == self.mdp_parameter.name):
                continue
            if input_ := self._input_for(parameter):
                inputs[name] = input_
            elif parameter.default is parameter.empty:
                raise ValueError(
                    f"the claim {self.name} takes {name!r}, and nothing says what that is. Give it a default "
                    f'such as Numbers("S") from rlspec.search.inputs, or name it {", ".join(BY_NAME)}. '
                    "A target function is no claim: pass it with --rule, or as is_harmless(function)"
                )
        for name, input in inputs.items():
            if self.mdp_parameter is None and ("S" in input.axes or isinstance(input, Log)):
                raise ValueError(
                    f"{name} belongs to an MDP, so the claim {self.name} must take one, as `mdp`"
                )
        return inputs

    def _input_for(self, parameter: inspect.Parameter) -> Input | None:
        if parameter.name in self.declared:
            return self.declared[parameter.name]
        if parameter.default is not parameter.empty:
            return parameter.default if isinstance(parameter.default, Input) else None
        words = parameter.name.rstrip("0123456789").split("_")
        return next((BY_NAME[word] for word in words if word in BY_NAME and "mdp" not in words), None)

    def free_axes(self, max_size: int) -> dict[str, range]:
        axes: dict[str, range] = {}
        for input in self.inputs.values():
            for axis, lengths in input.free_axes(max_size).items():
                axes[axis] = max(axes.get(axis, lengths), lengths, key=lambda lengths: lengths.start)
        return axes

    def arguments(self, case: Case) -> dict[str, Any]:
        return {name: input.present(case.values[name], case.mdp) for name, input in self.inputs.items()}

    def call(self, function: Callable[..., Any], case: Case) -> Any:
        parameter, arguments = self.mdp_parameter, self.arguments(case)
        if parameter is None:
            return function(**arguments)
        if parameter.name == next(iter(self._parameters)) and parameter.kind != parameter.KEYWORD_ONLY:
            return function(case.mdp, **arguments)
        return function(**{parameter.name: case.mdp}, **arguments)

    def answer(self, case: Case) -> Answer:
        try:
            with watched(case):
                result = self.call(self.function, case)
        except (Exception, SystemExit) as error:
            raise ClaimError(
                f"the claim {self.name} raised, which is no refutation: {describe_exception(error)}\n"
                f"{self._given(case)}\nIf it is not about such MDPs, rule them out with constraints."
            ) from error
        if (answer := _understood(result)) is None:
            raise ClaimError(
                f"the claim {self.name} returned {result!r:.80}. It must return True or False, or one number "
                f"that is negative where it fails.\n{self._given(case)}"
            )
        return answer

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Inside, a call that hangs, or is known to end its process, ends the search."""
        try:
            with time_limit(self.timeout):
                yield
        except Fatal as fatal:
            raise ClaimError(
                f"the claim {self.name} gave no answer. {fatal.problem}\n{self._given(fatal.on)}"
            ) from None

    def _given(self, case: Case) -> str:
        shown = [repr(case.mdp)] * bool(self.mdp_parameter)
        return "It was given " + ", ".join(shown + [f"{k}={v!r}" for k, v in self.arguments(case).items()])


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _understood(result: Any) -> Answer | None:
    if result is SKIP:
        return Answer(True, skipped=True)
    if hasattr(result, "item") and math.prod(getattr(result, "shape", (0,))) == 1:
        result = result.item()
    if isinstance(result, bool):
        return Answer(result)
    if isinstance(result, int | Fraction):
        return Answer(result >= 0, result)
    if isinstance(result, Real) and not math.isnan(result):
        return Answer(float(result) >= -ROUNDING, float(result))
    return None
