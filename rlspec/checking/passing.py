"""What it is worth that no case failed: what was left out, and whether anything could have failed."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rlspec.checking import compiled
from rlspec.checking.aspects import PROBES, Aspect, mismatches
from rlspec.checking.case import ladder_case
from rlspec.checking.diagnosis import ScalarCode, power
from rlspec.checking.encodings import NO_ENDS
from rlspec.checking.examining import examine
from rlspec.checking.trial import Trial, first_failure
from rlspec.generate.ladder import ladder
from rlspec.generate.space import Space
from rlspec.spec.floats import FLOAT32, FLOAT64

_ACCURACY_CASES = 8


@dataclass(frozen=True)
class Coverage:
    """`vacuous` says why the pass is worth nothing, if so."""

    vacuous: str | None
    notes: tuple[str, ...]
    not_covered: tuple[str, ...]


def coverage(trial: Trial) -> Coverage:
    left_out = list(_left_out(trial))
    if not trial.generated:
        return Coverage(None, (), (*left_out, "any other input"))
    vacuous, hidden = _blindness(trial)
    if set(trial.aspects) <= set(PROBES) and not _right_somewhere(trial):
        vacuous = "Its values are wrong on every case, so there is nothing to compare other calls with."
    left_out += _larger_numbers(trial)
    if hidden:
        left_out.append(f"the known faults {', '.join(hidden)}")
    note = "It is only as accurate as float32; strict=True makes that a failure."
    return Coverage(vacuous, (note,) if _float32_accurate(trial) else (), (*left_out, _larger_sizes(trial)))


def _left_out(trial: Trial) -> Iterator[str]:
    operator = trial.space.operator
    for limit in trial.candidate.binding.limits:
        yield f"{limit.left_out}, which its interface cannot express"
    if operator.carriers and Aspect.GRADIENTS in trial.only and Aspect.GRADIENTS not in trial.aspects:
        yield "gradients, which numpy does not have" if trial.setting.arrays == "numpy" else "gradients"
    if skipped := [aspect for aspect in trial.applicable if aspect not in trial.aspects]:
        yield f"the checks {', '.join(skipped)}"
    if compiled.graphs_made():
        yield compiled.LEFT_OUT
    derives = operator.outputs.keys() - trial.operator.outputs.keys()
    if not derives and (unread := [name for name in trial.operator.outputs if name not in operator.outputs]):
        yield f"the {' and '.join(unread)}"


def _larger_numbers(trial: Trial) -> Iterator[str]:
    """Counts with no bound, and numbers that cannot reach theirs, such as a solver's gamma."""
    recipes = ladder(trial.operator).climbed(trial.setting.profile.deep)
    for name, domain in trial.operator.hyperparameters.items():
        endless = domain.python is int if math.isinf(domain.high) else not domain.closed[1]
        if endless and name not in trial.declared.declaration.fixed:
            yield f"{name} above {max(recipe.hyperparameters[name] for recipe in recipes):,g}"


def _larger_sizes(trial: Trial) -> str:
    operator = trial.space.operator
    recipes = ladder(operator).climbed(trial.setting.profile.deep)
    lengths = (
        f"{max(recipe.sizes[name] for recipe in recipes):,} {axis.noun}s"
        for name, axis in operator.input_axes.items()
    )
    entries = max(
        math.prod(recipe.sizes[axis] for axis in array.axes)
        for recipe in recipes
        for array in operator.arrays.values()
    )
    in_all = f", or {entries:,} entries in an array" if len(operator.input_axes) > 1 else ""
    return f"more than {' or '.join(lengths)}{in_all}"


def _blindness(trial: Trial) -> tuple[str | None, list[str]]:
    """Why a declaration or a coarse dtype leaves nothing to see, if so, and the faults that it hides."""
    limits, operator, setting = trial.candidate.binding.limits, trial.space.operator, trial.setting
    if not limits and setting.judge.bits >= FLOAT32.bits:
        return None, []
    whole = Space(operator, FLOAT32)
    here, usual = power(trial.space, setting.judge), power(whole, FLOAT32)
    hidden = [fault.name for fault in operator.faults if fault.name in usual.faults - here.faults]
    cause = "Under this declaration" if limits else f"In {setting.format.name}"
    if NO_ENDS in limits:
        return "Its interface cannot express the end of an episode, which is where most faults are.", hidden
    if not here.sees_zeros:
        return f"{cause} even a result of all zeros would pass.", hidden
    if 2 * len(hidden) > len(usual.faults):
        return f"{cause} {len(hidden)} of {len(usual.faults)} known faults would pass too.", hidden
    if fixed := trial.declared.declaration.fixed:
        free = [name for name in (*operator.floats, *operator.hyperparameters) if name not in fixed]
        if idle := [name for name in free if not _matters(name, trial.space) and _matters(name, whole)]:
            return f"{cause} a function that ignores {' and '.join(idle)} would pass.", hidden
    return None, hidden


def _matters(name: str, space: Space) -> bool:
    """Whether changing the input `name` alone changes the right result on some case."""
    for recipe in ladder(space.operator).core:
        case = ladder_case(space, FLOAT32, recipe)
        other = case.changing(name, case.sibling.inputs[name])
        if mismatches(case, case.expected, ScalarCode(space.operator.reference).values(other)):
            return True
    return False


def _right_somewhere(trial: Trial) -> bool:
    return any(
        probed and not examine(trial.candidate, case, [Aspect.VALUES]) for case, probed in trial.cases()
    )


def _float32_accurate(trial: Trial) -> bool:
    if trial.setting.format != FLOAT64 or trial.setting.strict or Aspect.VALUES not in trial.aspects:
        return False
    cases = itertools.islice(trial.climb(ladder(trial.operator).core), _ACCURACY_CASES)
    return bool(
        first_failure(
            examine(trial.candidate, replace(case, judge=FLOAT64), [Aspect.VALUES]) for case in cases
        )
    )
