"""From a trial to its report. Every door (Python, the command, pytest) comes through here."""

from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace

from rlspec.checking import compiled, oracle
from rlspec.checking.aspects import Aspect, Failure, Symptom
from rlspec.checking.backends import Unavailable
from rlspec.checking.candidate import Observation
from rlspec.checking.diagnosis import diagnose
from rlspec.checking.examining import examine, unrepeatable
from rlspec.checking.explaining import instability, missing_declaration, variant_for
from rlspec.checking.locating import label_of, name_of
from rlspec.checking.passing import coverage
from rlspec.checking.report import Report, Verdict
from rlspec.checking.trial import Trial, shrunk
from rlspec.checking.watching import Fatal, time_limit
from rlspec.reports.tables import counterexample_of
from rlspec.search.hints import cost_command
from rlspec.spec.floats import BFLOAT16, FLOAT32, FLOAT64
from rlspec.spec.record import Kind


def blank_report(trial: Trial) -> Report:
    return Report(
        Verdict.UNCHECKED,
        trial.operator.name,
        label_of(trial.declared.function),
        str(trial.setting),
        trial.setting.seed,
        cases=0,
    )


def run(trial: Trial) -> Report:
    report = blank_report(trial)
    try:
        # The function may change folder, and its case is saved by a relative path.
        with time_limit(trial.setting.timeout), compiled.budget(), chdir("."):
            return _judged(trial, report)
    except Unavailable as error:
        return replace(report, problem=f"{error}.")
    except Fatal as fatal:
        failure = Failure(Aspect.VALUES, Symptom.CRASH, fatal.problem, fatal.on, Observation(), {})
        return _with_counterexample(replace(report, verdict=Verdict.CRASHED), trial, failure)


def _judged(trial: Trial, report: Report) -> Report:
    if not trial.aspects:
        return replace(report, problem=f"The check {', '.join(trial.only)} does not apply here.")
    outcomes, count = trial.outcomes(), 0
    for count, failure in enumerate(outcomes, 1):
        if failure:
            return _failed(trial, replace(report, cases=count), failure, outcomes)
    return _passed(trial, replace(report, cases=count))


def _passed(trial: Trial, report: Report) -> Report:
    found = coverage(trial)
    notes = (f"Checked: {', '.join(trial.aspects)}.", *found.notes)
    report = replace(report, problem=found.vacuous, notes=notes, not_covered=found.not_covered)
    if not found.vacuous:
        report = replace(report, verdict=Verdict.PASSED)
    return _also_in_float32(trial, report) if trial.setting.format == BFLOAT16 and trial.generated else report


def _also_in_float32(trial: Trial, report: Report) -> Report:
    """bfloat16's allowance hides faults that float32's does not, so a pass there is tried in both."""
    finer = run(replace(trial, setting=replace(trial.setting, format=FLOAT32)))
    if finer.fault or finer.verdict is Verdict.CONVENTION:
        return replace(finer, notes=(*finer.notes, "In bfloat16, rounding hides this."))
    if finer.verdict is Verdict.WRONG:
        problem = "It is wrong in float32, by less than bfloat16 can show. Check it in float32."
        return replace(report, verdict=Verdict.UNCHECKED, problem=problem)
    return report


def _failed(trial: Trial, report: Report, failure: Failure, later: Iterator[Failure | None]) -> Report:
    if failure.aspect is Aspect.VALUES and (flaky := unrepeatable(trial.candidate, failure)):
        return _shown(replace(report, verdict=Verdict.WRONG), trial, flaky)

    declared = None
    if variant := variant_for(trial, failure):
        choices = {convention.name: convention.choices for convention in trial.operator.conventions}
        follows = "; ".join(
            f"{name}={choice!r} ({choices[name][choice]})" for name, choice in variant.changes.items()
        )
        if variant.failure is None:
            declaration = variant.trial.declared.declaration.as_python(name_of(trial.declared.function))
            note = f"It follows a published convention that was not declared: {follows}."
            report = replace(report, verdict=Verdict.CONVENTION, declaration=declaration, notes=(note,))
            return _shown(report, trial, failure)
        if examine(trial.candidate, trial.case(variant.failure.case.inputs), trial.aspects):
            declared, trial, failure, later = trial, variant.trial, variant.failure, variant.trial.outcomes()
            report = replace(report, notes=(f"Compared under what it seems to follow: {follows}.",))

    # bfloat16's allowance is so wide that a function which only rounds badly can resemble a fault.
    finer = trial.candidate.in_format(FLOAT64)
    rounds_badly = trial.setting.format == BFLOAT16 and not examine(finer, failure.case, [failure.aspect])
    diagnosis = None if rounds_badly else diagnose(trial, failure)
    if diagnosis is None:
        found = instability(trial, failure, later)
        if found.reason:
            report = replace(report, verdict=Verdict.UNSTABLE, notes=(*report.notes, found.reason))
            return _shown(report, trial, failure, declared)
        if found.failure is not failure:
            failure, diagnosis = found.failure, diagnose(trial, found.failure)
    report = replace(report, verdict=Verdict.CRASHED if failure.symptom is Symptom.CRASH else Verdict.WRONG)
    if diagnosis:
        fault, compared = diagnosis
        report = replace(
            report,
            verdict=Verdict.UNSTABLE if fault.kind is Kind.PRECISION else Verdict.WRONG,
            diagnosis=fault.description,
            fault=fault.name,
            notes=(f'Behaves exactly like "{fault.description}" on all {compared} cases.', *report.notes),
        )
    if (diagnosis is None or diagnosis[0].kind is Kind.SHAPE) and (hint := missing_declaration(trial)):
        report = replace(report, notes=(*report.notes, hint))
    return _shown(report, trial, failure, declared)


def _shown(report: Report, trial: Trial, failure: Failure, declared: Trial | None = None) -> Report:
    failure = shrunk(trial.candidate, failure, also=declared)
    if failure.aspect is Aspect.GRADIENTS:
        # The plain gradient is easier to read, if it is wrong too.
        plain = replace(failure.case, cotangents_for=oracle.unit_cotangents)
        failure = examine(trial.candidate, plain, [Aspect.GRADIENTS]) or failure
    return _with_counterexample(report, trial, failure)


def _with_counterexample(report: Report, trial: Trial, failure: Failure) -> Report:
    operator = trial.operator
    equation = "     ".join(filter(None, [operator.equation, operator.source]))
    cost = report.fault and cost_command(operator.name, report.fault)
    return replace(
        report,
        problem=failure.problem,
        aspect=failure.aspect,
        counterexample=counterexample_of(failure),
        footer=tuple(filter(None, [equation, cost and f"What it costs: {cost}"])),
    )
