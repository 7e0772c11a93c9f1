"""`rlspec.audit`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rlspec.auditing.judging.diagnosis import Diagnosis
from rlspec.auditing.judging.judge import Failure, Fit, Hypothesis, Judge
from rlspec.auditing.judging.passing import fitted_report
from rlspec.auditing.kinds.registry import Kind, find_kind
from rlspec.auditing.lab.lab import Lab
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.runs import Agent, Cases, Crash, Run
from rlspec.auditing.lab.scripts import LADDER, Script, scripts
from rlspec.checking.api import concluded
from rlspec.checking.locating import label_of
from rlspec.checking.report import Report, Verdict
from rlspec.checking.watching import DEFAULT_TIMEOUT, Fatal, time_limit
from rlspec.checking.witness import witnessed
from rlspec.profiles import chosen_profile, chosen_seed

# An agent that waits for a full minibatch, or cannot draw one, is given longer scripts.
_LENGTHS = (8, 40, 136, 264, 1032)
# The fewest cases for a pass.
_QUICK_CASES, _DEEP_CASES = 24, 400


def audit(
    one_update: Callable[[Lab], object],
    kind: str,
    *,
    raises: bool = True,
    seed: int | None = None,
    profile: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **declared: Any,
) -> Report:
    """Compare the gradients of an agent's update with the exact ones.

    one_update  builds the agent from `lab.env` and `lab.table(role)`, collects `lab.steps` steps and trains
    kind        dqn, c51, quantile, reinforce, a2c, ppo, trpo, ddpg, td3, sac, iql, cql, bcq, awr, lql
                or target-free
    raises      whether any verdict but `passed` raises CheckFailed. Bad arguments raise in either case
    timeout     the seconds that one call of `one_update` may take
    declared    the variant that the agent means to be, such as double=True or n_step=3
    """
    __tracebackhide__ = True
    if not callable(one_update):
        raise ValueError(f"one_update is a function of the lab, not {one_update!r}")
    record, effort = find_kind(kind), chosen_profile(profile)
    options, seed = record.options(declared), chosen_seed(seed, effort)
    setting = ", ".join(f"{name}={value!r}" for name, value in declared.items()) or "nothing declared"
    blank = Report(Verdict.UNCHECKED, kind, label_of(one_update), setting, seed, 0)
    audited = _Audit(
        one_update, record, options, declared, _DEEP_CASES if effort.deep else _QUICK_CASES, blank
    )
    try:
        with time_limit(timeout), witnessed(blank, _described):
            report = audited.report()
    except Fatal as fatal:
        report = _crashed(blank, fatal.problem, fatal.on)
    return concluded(report, raises)


def _crashed(blank: Report, problem: str, script: Script) -> Report:
    return replace(blank, verdict=Verdict.CRASHED, problem=problem, notes=(_described(script),))


def _described(script: Script) -> str:
    return f"The case has {script}."


class _Audit:
    def __init__(
        self,
        one_update: Callable[[Lab], object],
        kind: Kind,
        options: Options,
        declared: dict[str, Any],
        least: int,
        blank: Report,
    ) -> None:
        self.agent, self.judge = Agent(one_update, options, kind.tables(options)), Judge(kind)
        self.options, self.declared, self.least, self.blank = options, declared, least, blank

    def report(self) -> Report:
        """Of the shortest scripts on which the agent learns."""
        first: Crash | None = None
        for steps in _LENGTHS:
            cases = self._cases(steps)
            try:
                if next(cases.first(1)).backwards:
                    return _noting(self._judged(cases), first)
            except Crash as crash:
                # A buffer that holds windows back, or wraps, may be too small in some cases only.
                too_short = steps <= _LENGTHS[1] and len(cases.made) < len(LADDER) and not crash.trained
                if cases.made and not too_short:
                    return _crashed(self.blank, crash.problem, crash.script)
                first = first or crash
        if first:
            return _crashed(self.blank, first.problem, first.script)
        return replace(self.blank, problem="No gradient reached any table of the lab.")

    def _cases(self, steps: int) -> Cases:
        options = self.options
        stated = {name: x for name in ("gamma", "lam") if (x := getattr(options, name)) is not None}
        series = scripts(self.blank.seed, steps, options.n_step + 1, options.without)
        return Cases(self.agent, (replace(script, **stated) for script in series))

    def _judged(self, cases: Cases) -> Report:
        passes = (backward for run in cases.first(self.least) for backward in run.backwards)
        if not any(gradient.any() for backward in passes for gradient in backward.gradients.values()):
            return replace(self.blank, problem="No gradient reached any table of the lab, other than zero.")
        diagnosis = Diagnosis(self.judge, cases, self.options, self.declared, self.least, self.blank)
        fit = self.judge.fit(cases, Hypothesis(self.options), self.least, lambda coverage: coverage.ample)
        if not isinstance(fit, Fit):
            return diagnosis.report(fit)
        if fit.coverage.missing and (failure := self._silenced(cases.made, fit)):
            return diagnosis.shown(failure)
        if isinstance(probed := diagnosis.probed(fit), Report):
            return probed
        return fitted_report(self.blank, self.judge.kind, fit, cases.made, probed)

    def _silenced(self, runs: list[Run], fit: Fit) -> Failure | None:
        """A situation may be missing because its rows are in the batch and get no gradient.

        A row without gradient is innocent where a table is also called on next states.
        """
        for run in runs:
            states = {state for b in run.backwards for call in b.gradients for state in call.states}
            if not states <= run.journal.steps.keys():
                return None
        found = self.judge.verdict(runs, Hypothesis(replace(fit.hypothesis.options, zeros=True)))
        return found if isinstance(found, Failure) else None


def _noting(report: Report, crash: Crash | None) -> Report:
    if not (crash and report.ok):
        return report
    gap = f"scripts of {len(crash.script.ends)} steps, on which it raised {crash.problem.splitlines()[0]}"
    return replace(report, not_covered=(*report.not_covered, gap))
