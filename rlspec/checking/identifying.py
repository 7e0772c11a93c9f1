"""`rlspec.identify`: the declaration under which a function is right, if there is one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from rlspec.checking import compiled
from rlspec.checking.aspects import Aspect
from rlspec.checking.backends import Unavailable
from rlspec.checking.declaration import STYLES, Declaration, Declared, as_declared
from rlspec.checking.engine import run
from rlspec.checking.examining import examine
from rlspec.checking.explaining import other_conventions
from rlspec.checking.locating import name_of
from rlspec.checking.report import Report
from rlspec.checking.trial import Setting, Trial, first_failure
from rlspec.checking.watching import Fatal, time_limit
from rlspec.generate.ladder import ladder
from rlspec.spec.record import Choice, Function, Operator
from rlspec.spec.registry import find


@dataclass(frozen=True)
class Identification:
    """`declaration` is Python to paste, and `declared` what it makes. None unless `report` passed."""

    report: Report
    declaration: str | None = None
    declared: Declared | None = None
    conventions: dict[str, Choice] | None = None

    @property
    def ok(self) -> bool:
        return self.report.ok

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return f"{self.declaration or 'No declaration makes it pass.'}\n\n{self.report}"

    __repr__ = __str__


def identify(
    function: Function,
    operator: str | Operator,
    *,
    dtype: object = "float32",
    device: object = "cpu",
    arrays: str = "torch",
    seed: int | None = None,
    profile: str | None = None,
) -> Identification:
    """Try the library styles, layouts and published conventions of `operator` on `function`.

    A declaration is given only after a whole check has passed under it. Its report says what it leaves out.
    """
    declared, record = as_declared(function), find(operator)
    base = Trial(declared, record, Setting.parse(dtype, device, arrays, False, profile, seed))
    best = base
    # A fatal call ends the search. The check that follows meets it again, and reports it.
    with suppress(Fatal, Unavailable), time_limit(base.setting.timeout), compiled.budget():
        # The interface under which it holds out longest is the one to judge it by.
        trials = (each for trial in _interfaces(base) for each in _with_conventions(trial))
        best = max(trials, key=_cases_survived, default=base)
    report = run(best)
    if report.declaration:
        best = next(each for each in _with_conventions(best) if not first_failure(each.outcomes()))
        report = run(best)
    if not report.ok:
        return Identification(report)
    stated = best.declared.declaration
    conventions = {each.name: stated.conventions.get(each.name, each.default) for each in record.conventions}
    return Identification(report, stated.as_python(name_of(declared.function)), best.declared, conventions)


def _interfaces(base: Trial) -> Iterator[Trial]:
    """Those that fit the function's signature. What was declared stays."""
    axes = list(base.operator.input_axes)
    layouts = [" ".join(axes[::-1]), " ".join([*axes, "1"]), " ".join([*axes[::-1], "1"]), " ".join(axes[1:])]
    guesses = [Declaration(), *(Declaration(style) for style in STYLES)]
    guesses += [
        Declaration(layout=layout, flags=flags) for layout in (None, *layouts) for flags in (None, "float")
    ]
    stated = base.declared.declaration
    names_fit = _binds(base)
    for guess in guesses:
        trial = replace(base, declared=Declared(base.declared.function, guess.extended(stated)))
        # A function that takes the catalogue's names has no library's habits to explain its results.
        if not (guess.style and names_fit) and (guess.style or names_fit) and _binds(trial):
            yield trial


def _binds(trial: Trial) -> bool:
    try:
        return bool(trial.candidate)
    except ValueError:
        return False


def _with_conventions(trial: Trial) -> Iterator[Trial]:
    yield trial
    yield from filter(_binds, map(trial.following, other_conventions(trial)))


def _cases_survived(trial: Trial) -> float:
    aspects = [aspect for aspect in trial.aspects if aspect in (Aspect.VALUES, Aspect.GRADIENTS)]
    for count, case in enumerate(trial.climb(ladder(trial.operator).core)):
        if failure := examine(trial.candidate, case, aspects):
            return count + bool(failure.wrong) / 2
    return float("inf")
