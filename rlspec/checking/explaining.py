"""Innocent explanations of a failure: an undeclared convention or interface, or rounding."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rlspec.checking.aspects import PROBES, Aspect, Failure, Symptom
from rlspec.checking.declaration import Declaration, Declared
from rlspec.checking.examining import examine
from rlspec.checking.locating import name_of
from rlspec.checking.trial import Trial, first_failure
from rlspec.spec.floats import BFLOAT16, FLOAT32, FLOAT64, Format
from rlspec.spec.record import BATCH, Choice

# Rounding errors fall at least this much from float32 to float64. Those of a wrong formula stay.
_SHRINKAGE = 2.0**-8
_FLOAT16 = Format("float16", 11, 65504.0)


@dataclass(frozen=True)
class Variant:
    """Other conventions that account for a failure, and the first failure that remains under them."""

    changes: dict[str, Choice]
    trial: Trial
    failure: Failure | None


def variant_for(trial: Trial, failure: Failure) -> Variant | None:
    """The fewest changes of convention that pass. Failing that, those that hold on the most cases."""
    if failure.aspect in (*PROBES, Aspect.INPUTS):
        return None
    best, furthest = None, 0
    for changes in other_conventions(trial):
        other = trial.following(changes)
        try:
            case = other.case(failure.case.inputs)
        except ValueError:  # the declared layout rules these conventions out
            continue
        if examine(other.candidate, case, [aspect for aspect in other.aspects if aspect not in PROBES]):
            continue
        reached, remaining = next(((i, f) for i, f in enumerate(other.outcomes()) if f), (0, None))
        if remaining is None:
            return Variant(changes, other, None)
        if reached > furthest:
            best, furthest = Variant(changes, other, remaining), reached
    # Agreeing on one case may be chance, so they must also get further than the declared ones did.
    return best if best and first_failure(itertools.islice(trial.outcomes(), furthest)) else None


def other_conventions(trial: Trial) -> list[dict[str, Choice]]:
    conventions, declared = trial.operator.conventions, trial.declared.declaration.conventions
    changes = (
        {
            c.name: choice
            for c, choice in zip(conventions, choices, strict=True)
            if choice != declared.get(c.name, c.default)
        }
        for choices in itertools.product(*(convention.choices for convention in conventions))
    )
    return sorted(filter(None, changes), key=len)


def missing_declaration(trial: Trial) -> str | None:
    """What to declare, if the function is right in numpy, or time-major, or on float flags."""
    if not (trial.generated and examine(trial.candidate, trial.plain_case, [Aspect.VALUES])):
        return None
    stated, function, setting = trial.declared.declaration, trial.declared.function, trial.setting
    libraries = dict.fromkeys(
        [setting.arrays, *["numpy"] * (setting.device == "cpu" and setting.format != BFLOAT16)]
    )
    layouts = [None, *["T B"] * (list(trial.operator.input_axes) == [BATCH, "T"] and not stated.layout)]
    flag_types = [None, *["float"] * bool(trial.operator.flags and not stated.flags)]
    for arrays, layout, flags in list(itertools.product(libraries, layouts, flag_types))[1:]:
        declaration = stated.extended(Declaration(layout=layout, flags=flags))
        other = Trial(Declared(function, declaration), trial.operator, replace(setting, arrays=arrays))
        if not any(other.outcomes()):
            changes = [f"as {declaration.as_python(name_of(function))}"] * (declaration != stated)
            changes += [f"with arrays={arrays!r}"] * (arrays != setting.arrays)
            return f"It passes {', '.join(changes)}."
    return None


@dataclass(frozen=True)
class Instability:
    """`reason` is None if rounding does not account for `failure`."""

    failure: Failure
    reason: str | None


def instability(trial: Trial, first: Failure, later: Iterator[Failure | None]) -> Instability:
    # Code that is far off on plain numbers has more than a rounding problem, whatever it does in float64.
    if examine(trial.candidate, replace(trial.plain_case, judge=BFLOAT16), [first.aspect]):
        return Instability(first, None)
    reason = _rounding_reason(trial, first)
    if reason is None:
        return Instability(first, None)
    unexplained = first_failure(x for x in later if x and _rounding_reason(trial, x) is None)
    return Instability(unexplained, None) if unexplained else Instability(first, reason)


def _rounding_reason(trial: Trial, failure: Failure) -> str | None:
    if failure.aspect not in (Aspect.VALUES, Aspect.GRADIENTS):
        return None
    candidate, format = trial.candidate, trial.setting.format
    if reason := _coarser_inside(trial, failure):
        return reason
    if failure.seen.crash and format != FLOAT64:
        # A solver raises on a matrix that rounding has made singular.
        finer = examine(candidate.in_format(FLOAT64), failure.case, [failure.aspect])
        return None if finer and finer.seen.crash else "It raises only by rounding: in float64 it does not."
    if not failure.wrong:
        return None
    arrays = [*failure.seen.outputs.values(), *failure.seen.gradients.values()]
    for coarse in (BFLOAT16, _FLOAT16):
        with np.errstate(over="ignore"):
            held = coarse.bits < format.bits and all(np.array_equal(coarse.round(x), x) for x in arrays)
        if (
            held
            and (_slight(trial, failure) or _out_of_range(failure, coarse))
            and _only_returns(trial, coarse)
        ):
            return f"Its results have the precision of {coarse.name}, not of {format.name}."
    finer = (
        failure
        if format == FLOAT64
        else examine(candidate.in_format(FLOAT64), failure.case, [failure.aspect])
    )
    if not finer:
        cause = candidate.backend.reduced_precision()
        reason = f"In float64 it is right on this input, so it loses accuracy in {format.name}"
        return f"{reason}: {cause}." if cause else f"{reason}."
    if finer and finer.wrong and _error(finer) < _error(failure) * _SHRINKAGE < math.inf:
        return "Its error all but vanishes in float64, so it comes from rounding."
    if failure.symptom is Symptom.NOT_FINITE and not _chose_infinity(trial, failure):
        return "It is right wherever it is finite: look for an overflow, or for 0/0."
    if trial.setting.strict and not examine(
        candidate, replace(failure.case, judge=FLOAT32), [failure.aspect]
    ):
        return "It is only as accurate as float32."
    return None


def _coarser_inside(trial: Trial, failure: Failure) -> str | None:
    if trial.setting.format == BFLOAT16:
        return None
    with trial.candidate.backend.full_precision() as causes:
        remains = examine(trial.candidate, failure.case, [failure.aspect])
    if remains or not causes:
        return None
    return f"It is right on this input at float32's precision, but {' and '.join(causes)}."


def _out_of_range(failure: Failure, coarse: Format) -> bool:
    """Whether an input or a result overflows float16, or lies among its subnormal numbers."""
    case = failure.case
    arrays = [
        *(case.inputs[name] for name in case.operator.floats),
        *(x.centre for x in case.expected.outputs.values()),
    ]
    sizes = np.abs(np.concatenate([x[x != 0] for x in arrays]))
    return coarse == _FLOAT16 and bool(((sizes < 2.0**-14) | (sizes > coarse.largest)).any())


def _chose_infinity(trial: Trial, failure: Failure) -> bool:
    """Whether infinity is one of the operator's ordinary results, and so no sign of an overflow."""
    bands = (band for case in (failure.case, trial.plain_case) for band in case.expected.outputs.values())
    has_nan = any(np.isnan(x).any() for x in failure.seen.outputs.values())
    return not has_nan and any(np.isinf(band.centre).any() for band in bands)


def _error(failure: Failure) -> float:
    seen, expected = failure.seen, failure.case.expected
    arrays, bands = (seen.outputs, expected.outputs) if seen.outputs else (seen.gradients, expected.gradients)
    gaps = (arrays[name][mask] - bands[name].centre[mask] for name, mask in failure.wrong.items())
    return float(max(np.abs(gap).max() for gap in gaps))


def _only_returns(trial: Trial, coarse: Format) -> bool:
    """Whether on plain numbers it is right to the precision of `coarse` and no better."""
    case = trial.plain_case
    outputs = trial.candidate.values(case).outputs.values()
    fine, rough = (examine(trial.candidate, x, [Aspect.VALUES]) for x in (case, replace(case, judge=coarse)))
    fits = all(np.array_equal(coarse.round(x), x) for x in outputs)
    # Whole numbers, such as actions, fit any format.
    return fits and bool(fine) and not rough and any((x % 1).any() for x in outputs)


def _slight(trial: Trial, failure: Failure) -> bool:
    return not examine(trial.candidate, replace(failure.case, judge=BFLOAT16), [failure.aspect])
