"""Why an agent fails: lost precision, an undeclared variant or a known fault, shown on a short case."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from rlspec.auditing.judging import acting, bounds, replaying, sampling
from rlspec.auditing.judging.coverage import Coverage
from rlspec.auditing.judging.explaining import explain
from rlspec.auditing.judging.judge import Failure, Fit, Hypothesis, Judge
from rlspec.auditing.judging.probing import Finding, Prober
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.terms import Term, Violation
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.runs import Cases, Crash, Run
from rlspec.auditing.lab.scripts import LADDER, Script, Size
from rlspec.checking.report import Report, Verdict
from rlspec.search.hints import cost_command

_SHRINKS = 24


@dataclass(frozen=True)
class Diagnosis:
    """`least` is how many cases a pass needs. Each report is `blank`, filled in."""

    judge: Judge
    cases: Cases
    options: Options
    declared: Mapping[str, Any]
    least: int
    blank: Report

    def report(self, failures: list[Failure]) -> Report:
        # The form of loss under which the agent gets furthest. An estimated delta may fit a few by chance.
        usual = {loss.get("huber") for loss in self.judge.kind.losses}
        likely = (x for x in failures if x.hypothesis.options.huber in usual or x.survived >= len(LADDER))
        failure = max(likely, key=lambda x: x.survived)
        # Each further form of loss multiplies the search, so only the likely ones are tried.
        losses = [*self.judge.kind.losses[:3], {"huber": failure.hypothesis.options.huber}]
        return next(self._causes(failure, losses))

    def _causes(self, failure: Failure, losses: list[dict[str, Any]]) -> Iterator[Report]:
        kind = self.judge.kind
        if failure.run.script.size is Size.FINE and self._is_exact_on_short_fractions():
            note = "It is exact when rewards are short binary fractions, so they lose digits, as in float16."
            yield replace(self.shown(failure), verdict=Verdict.UNSTABLE, notes=(note,))
        for changes in _variants(kind.conventions(self.options), self.options):
            variant = Hypothesis(replace(self.options, **changes))
            fit = self.judge.fit(self.cases, variant, self.least, lambda x: x.ample, losses, [failure.run])
            if isinstance(fit, Fit) and not fit.coverage.missing:
                if isinstance(probed := self.probed(fit), Report):
                    yield probed
                stated = "".join(
                    f", {name}={value!r}" for name, value in {**self.declared, **changes}.items()
                )
                declaration = f'rlspec.audit(one_update, "{kind.name}"{stated})'
                yield replace(self.shown(failure, fit), verdict=Verdict.CONVENTION, declaration=declaration)
        for fault in Fault:
            faulty, least = Hypothesis(self.options, fault), max(len(LADDER), len(self.cases.made))
            fit = self.judge.fit(self.cases, faulty, least, self._names_a_fault, losses, [failure.run])
            if isinstance(fit, Fit):
                cost = cost_command(kind.name, fault.name)
                yield replace(
                    self.shown(failure, fit),
                    diagnosis=fault.value,
                    fault=fault.name.lower(),
                    notes=(f'Behaves exactly like "{fault.value}" on all {fit.cases} cases.',),
                    footer=(f"What it costs: {cost}",) if cost else (),
                )
        yield self.shown(failure)

    def probed(self, fit: Fit) -> Report | list[str]:
        """A fault that leaves every gradient exact, or else what the search for one could not cover."""
        gaps = []
        for found in self._probes(Prober(self.judge, self.cases, fit)):
            if isinstance(found, Finding):
                return self._reported(Failure(fit.hypothesis, found.run, found.violation, fit.cases), None)
            gaps.append(found)
        return gaps

    def _probes(self, prober: Prober) -> Iterator[Finding | str]:
        kind = self.judge.kind
        for noise in kind.noises:
            yield from sampling.noise_in_updates(prober, noise)
        if kind.replays:
            if kind.action_values:
                yield from acting.by_values(prober, kind.action_values)
            else:
                yield from (acting.by_actor if "actor" in prober.layouts else acting.by_policy)(prober)
            yield from replaying.reach_of_batches(prober)
        if kind.on_policy:
            yield from sampling.collected_actions(prober)
            yield from bounds.clipped_samples(prober)
        elif "bounds" in kind.declarable and "bounds" not in self.declared:
            yield from bounds.other_bounds(prober)

    def _names_a_fault(self, coverage: Coverage) -> bool:
        return coverage.broad or len(self.cases.made) >= self.least

    def _is_exact_on_short_fractions(self) -> bool:
        scripts = (
            replace(script, size=Size.SMALL) if script.size in (Size.FINE, Size.HUGE) else script
            for script in self.cases.scripts()
        )
        cases = Cases(self.cases.agent, scripts)
        return isinstance(self.judge.fit(cases, Hypothesis(self.options), self.least, lambda _: True), Fit)

    def shown(self, failure: Failure, matched: Fit | None = None) -> Report:
        """The failure on its most readable case, beside what the agent `matched` in its place."""
        hypothesis = failure.hypothesis
        if matched:
            form = matched.hypothesis.options
            found_out = {name: getattr(form, name) for name in ("huber", "ddof", "sent", "evaluates")}
            hypothesis = Hypothesis(replace(self.options, **found_out))
        found = self.judge.verdict(sorted(self.cases.made, key=_hard_to_read), hypothesis)
        return self._reported(self._shrunk(found if isinstance(found, Failure) else failure), matched)

    def _reported(self, failure: Failure, matched: Fit | None) -> Report:
        problem, counterexample = explain(failure, self._counterpart(failure, matched))
        return replace(
            self.blank,
            verdict=Verdict.WRONG,
            cases=len(self.cases.made),
            problem=problem,
            aspect=_sort_of(failure)[0],
            counterexample=counterexample,
        )

    def _counterpart(self, failure: Failure, matched: Fit | None) -> Term | None:
        if matched is None:
            return None
        ours, theirs = (self.judge.read(failure.run, x.hypothesis) for x in (failure, matched))
        if isinstance(ours, Violation) or isinstance(theirs, Violation):
            return None
        return next((b for a, b in zip(ours.terms, theirs.terms, strict=False) if a is failure.cause), None)

    def _shrunk(self, failure: Failure) -> Failure:
        """Drop steps and episode ends while the same thing goes wrong."""
        tried = {failure.run.script}
        while len(tried) < _SHRINKS:
            script = next((x for x in _simpler(failure.run.script) if x not in tried), None)
            if script is None:
                break
            tried.add(script)
            with suppress(Crash):
                found = self.judge.verdict([self.cases.agent.run(script)], failure.hypothesis)
                if isinstance(found, Failure) and _sort_of(found) == _sort_of(failure):
                    failure = found
        return failure


def _variants(conventions: Mapping[str, tuple[Any, ...]], options: Options) -> Iterator[dict[str, Any]]:
    """Other declarations: those that change one option, then two."""
    changes = [
        (name, x) for name, choices in conventions.items() for x in choices if x != getattr(options, name)
    ]
    yield from ({name: x} for name, x in changes)
    yield from (dict(pair) for pair in combinations(changes, 2) if pair[0][0] != pair[1][0])


def _hard_to_read(run: Run) -> tuple[bool, bool, bool]:
    return run.script.size is not Size.SMALL, run.script.coincides, run.script.gamma != 0.5


def _sort_of(failure: Failure) -> tuple[str, bool]:
    cause = failure.cause
    return (cause.aspect, True) if isinstance(cause, Violation) else (cause.role, cause.pinned)


def _simpler(script: Script) -> Iterator[Script]:
    yield replace(script, size=Size.SMALL, coincides=False)
    ends, half = script.ends, len(script.ends) // 2
    shorter = [ends[:half], ends[half:], *(ends[:i] + ends[i + 1 :] for i in range(len(ends)))]
    yield from (replace(script, ends=x) for x in shorter if len(x) >= 3)
    yield from (
        replace(script, ends=f"{ends[:i]}.{ends[i + 1 :]}") for i, end in enumerate(ends) if end != "."
    )
