"""`rlspec.audit`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from rlspec.auditing.judging.explaining import explain, number, scale_text
from rlspec.auditing.judging.judge import Coverage, Failure, Hypothesis, Judge
from rlspec.auditing.kinds.critics import HALF_SQUARED
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.registry import Kind, find_kind
from rlspec.auditing.kinds.terms import Term, Violation
from rlspec.auditing.lab.lab import Lab, Run, run_case
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.scripts import Script, Size, scripts
from rlspec.checking.api import concluded
from rlspec.checking.locating import label_of
from rlspec.checking.report import Report, Verdict
from rlspec.checking.watching import DEFAULT_TIMEOUT, Fatal, time_limit
from rlspec.profiles import chosen_profile, chosen_seed
from rlspec.search.hints import cost_command

# An agent that waits for a full minibatch, or cannot draw one, is given longer scripts.
_LENGTHS = (8, 40, 136, 264, 1032)
_QUICK_CASES, _DEEP_CASES = 24, 240
# While a situation is missing, cases are added up to this many times as many.
_PATIENCE = 16
_SHRINKS = 24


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
    cases = _DEEP_CASES if effort.deep else _QUICK_CASES
    try:
        with time_limit(timeout):
            report = _Audit(one_update, record, options, declared, blank).report(cases)
    except Fatal as fatal:
        problem = f"{fatal.problem} The case has lab.steps = {len(fatal.on.ends)}."
        report = replace(blank, verdict=Verdict.CRASHED, problem=problem)
    return concluded(report, raises)


class _Audit:
    def __init__(
        self,
        one_update: Callable[[Lab], object],
        kind: Kind,
        options: Options,
        declared: dict[str, Any],
        blank: Report,
    ) -> None:
        self.run = partial(run_case, one_update, options=options, layouts=kind.tables(options))
        self.kind, self.options, self.declared, self.blank = kind, options, declared, blank
        self.judge, self.runs = Judge(kind), list[Run]()
        self.early_crash: Run | None = None

    def report(self, cases: int) -> Report:
        arriving, wanted = self._arriving(), cases
        while True:
            for run in islice(arriving, wanted - len(self.runs)):
                if run.crash:
                    return self._report(Verdict.CRASHED, problem=run.crash, cases=0)
                self.runs.append(run)
            gradients = [x for run in self.runs for b in run.backwards for x in b.gradients.values()]
            if not any(x.any() for x in gradients):
                problem = "No gradient reached any table of the lab" + ", other than zero" * bool(gradients)
                return self._report(Verdict.UNCHECKED, problem=f"{problem}.", cases=0)
            fit = self.judge.fit(self.runs, self.options)
            if fit is None:
                return self._failed()
            if fit[1].ample or wanted >= _PATIENCE * cases or fit[1].hopeless:
                return self._fitted(*fit)
            wanted *= 2

    def _scripts(self, steps: int) -> Iterator[Script]:
        stated = {name: x for name in ("gamma", "lam") if (x := getattr(self.options, name)) is not None}
        for script in scripts(self.blank.seed, steps, self.options.n_step + 1, self.options.without):
            yield replace(script, **stated)

    def _arriving(self) -> Iterator[Run]:
        """Runs at the shortest length at which the agent learns, or else the first attempt alone."""
        attempts = []
        for steps in _LENGTHS:
            runs = map(self.run, self._scripts(steps))
            attempts.append(first := next(runs))
            # A buffer that holds windows back, or wraps, may be too small in some cases only.
            if first.backwards and not first.crash:
                probes = [first, *islice(runs, 9)]
                attempts += probes
                if not any(run.crash and not run.backwards for run in probes) or steps > _LENGTHS[1]:
                    self.early_crash = next((x for x in attempts if x.crash and x not in probes), None)
                    yield from probes
                    yield from runs
        yield next((run for run in attempts if run.crash), attempts[0])

    def _report(self, verdict: Verdict, **fields: Any) -> Report:
        return replace(self.blank, verdict=verdict, **{"cases": len(self.runs), **fields})

    def _fitted(self, hypothesis: Hypothesis, coverage: Coverage) -> Report:
        if coverage.missing and (silenced := self._silenced(hypothesis)) is not None:
            return silenced
        if coverage.missing:
            idle = [role for role, _ in coverage.missing if role and role not in coverage.scales]
            lacking = [
                f"{tag} ({role})" if role else tag for role, tag in coverage.missing if role not in idle
            ]
            problems = [
                f"Too little gradient reached {role} to pin the scale of its loss."
                for role in dict.fromkeys(idle)
            ]
            problems += [f"The updates never, or too seldom, showed: {'; '.join(lacking)}."] * bool(lacking)
            if coverage.hopeless and lacking:
                problems.append(
                    "Hundreds of other transitions were trained on, so this is not chance. If the agent does "
                    "not leave these out on purpose, it loses them between the environment and the loss."
                )
            return self._report(Verdict.UNCHECKED, problem="\n".join(problems))
        options, takes = self.options, self.kind.declarable
        unseen = [
            *(f"{name}, as declared" for name in options.without),
            *coverage.not_covered,
            *self.kind.unseen,
        ]
        if crashed := self.early_crash:
            error = str(crashed.crash).splitlines()[0]
            unseen.append(f"scripts of {len(crashed.script.ends)} steps, on which it raised {error}")
        if "target_entropy" in takes and options.target_entropy is None:
            unseen.append("a learned temperature (declare target_entropy)")
        if "tau" in takes and options.target_network and not (options.tau or options.target_period):
            unseen.append("how the target follows (declare tau or target_period)")
        return self._report(
            Verdict.PASSED, notes=(self._loss(hypothesis, coverage),), not_covered=tuple(unseen)
        )

    def _silenced(self, hypothesis: Hypothesis) -> Report | None:
        """A situation may be missing because its rows are in the batch and get no gradient.

        A row without gradient is innocent where a table is also called on next states.
        """
        for run in self.runs:
            states = {state for b in run.backwards for call in b.gradients for state in call.states}
            if not states <= run.journal.steps.keys():
                return None
        strict = Hypothesis(replace(hypothesis.options, zeros=True))
        found = self.judge.verdict(self.runs, strict)
        return self._explained(strict, found, None) if isinstance(found, Failure) else None

    def _loss(self, hypothesis: Hypothesis, coverage: Coverage) -> str:
        spans = {
            role: dict.fromkeys(map(scale_text, (min(xs), max(xs)))) for role, xs in coverage.scales.items()
        }
        scales = "Scale of each row's loss: " + ", ".join(
            f"{role} {' to '.join(x)}" for role, x in spans.items()
        )
        if len(self.kind.losses) == 1 or list(spans) == ["policy"]:
            return f"{scales}."
        huber = hypothesis.options.huber
        name = (
            "squared"
            if huber is None
            else "half-squared"
            if huber == HALF_SQUARED
            else f"Huber({number(huber)})"
        )
        return f"The loss is {name}. {scales}."

    def _failed(self) -> Report:
        judge = self.judge
        # The form of loss under which the agent gets furthest. Pools are judged after all the runs.
        attempts = [(form, judge.verdict(self.runs, Hypothesis(form))) for form in judge.forms(self.options)]
        failures = [(Hypothesis(form), found) for form, found in attempts if isinstance(found, Failure)]
        hypothesis, failure = max(
            failures, key=lambda pair: (bool(pair[1].pool), self.runs.index(pair[1].run))
        )
        if (
            failure.run.script.size is Size.FINE
            and (imprecise := self._imprecise(hypothesis, failure)) is not None
        ):
            return imprecise
        runs = [failure.run, *(run for run in self.runs if run is not failure.run)]
        # Each further form of loss multiplies the search, so only the likely ones are tried.
        losses = [*self.kind.losses[:3], {"huber": hypothesis.options.huber}]
        for changes in judge.variants(self.options):
            fit = judge.fit(runs, replace(self.options, **changes), losses=losses)
            if fit and not fit[1].missing:
                stated = "".join(f", {name}={value!r}" for name, value in (self.declared | changes).items())
                declaration = f'rlspec.audit(one_update, "{self.kind.name}"{stated})'
                found = self._explained(self._as_declared(fit[0]), failure, fit[0])
                return replace(found, verdict=Verdict.CONVENTION, declaration=declaration)
        for fault in Fault:
            if fit := judge.fit(runs, self.options, fault, losses):
                found = self._explained(self._as_declared(fit[0]), failure, fit[0])
                note = f'Behaves exactly like "{fault.value}" on all {len(runs)} cases.'
                cost = cost_command(self.kind.name, fault.name)
                footer = (f"What it costs: {cost}",) if cost else ()
                return replace(
                    found, diagnosis=fault.value, fault=fault.name.lower(), notes=(note,), footer=footer
                )
        return self._explained(hypothesis, failure, None)

    def _imprecise(self, hypothesis: Hypothesis, failure: Failure) -> Report | None:
        """If the same cases pass once their rewards are short fractions, only precision is at fault."""
        runs = [
            self.run(replace(run.script, size=Size.SMALL))
            if run.script.size in (Size.FINE, Size.HUGE)
            else run
            for run in self.runs
        ]
        if any(run.crash for run in runs) or not self.judge.fit(runs, self.options):
            return None
        note = "It is exact when rewards are short binary fractions, so they lose digits, as in float16."
        return replace(self._explained(hypothesis, failure, None), verdict=Verdict.UNSTABLE, notes=(note,))

    def _as_declared(self, matched: Hypothesis) -> Hypothesis:
        return Hypothesis(replace(self.options, huber=matched.options.huber, ddof=matched.options.ddof))

    def _explained(self, hypothesis: Hypothesis, fallback: Failure, matched: Hypothesis | None) -> Report:
        found = self.judge.verdict(sorted(self.runs, key=_hard_to_read), hypothesis)
        failure = self._shrunk(found if isinstance(found, Failure) else fallback, hypothesis)
        faulty = self._counterpart(failure, hypothesis, matched) if matched else None
        problem, counterexample = explain(failure, faulty)
        aspect = failure.cause.aspect if isinstance(failure.cause, Violation) else failure.cause.role
        return self._report(Verdict.WRONG, problem=problem, aspect=aspect, counterexample=counterexample)

    def _counterpart(self, failure: Failure, hypothesis: Hypothesis, matched: Hypothesis) -> Term | None:
        ours, theirs = (self.judge.read(failure.run, x) for x in (hypothesis, matched))
        if isinstance(ours, Violation) or isinstance(theirs, Violation):
            return None
        return next((b for a, b in zip(ours[0], theirs[0], strict=False) if a is failure.cause), None)

    def _shrunk(self, failure: Failure, hypothesis: Hypothesis) -> Failure:
        """Drop steps and episode ends while the same thing goes wrong."""
        tried = {failure.run.script}
        while len(tried) < _SHRINKS:
            for script in (
                x for x in _simpler(failure.run.script) if x not in tried and len(tried) < _SHRINKS
            ):
                tried.add(script)
                run = self.run(script)
                found = None if run.crash else self.judge.verdict([run], hypothesis)
                if isinstance(found, Failure) and _sort_of(found) == _sort_of(failure):
                    failure = found
                    break
            else:
                break
        return failure


def _hard_to_read(run: Run) -> tuple[bool, bool]:
    return run.script.size is not Size.SMALL, run.script.gamma != 0.5


def _sort_of(failure: Failure) -> tuple[str, bool]:
    cause = failure.cause
    return (cause.aspect, True) if isinstance(cause, Violation) else (cause.role, cause.pinned)


def _simpler(script: Script) -> Iterator[Script]:
    ends, half = script.ends, len(script.ends) // 2
    shorter = [ends[:half], ends[half:], *(ends[:i] + ends[i + 1 :] for i in range(len(ends)))]
    yield from (replace(script, ends=x) for x in shorter if len(x) >= 3)
    yield from (
        replace(script, ends=f"{ends[:i]}.{ends[i + 1 :]}") for i, end in enumerate(ends) if end != "."
    )
