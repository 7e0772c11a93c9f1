"""Whether an agent's runs fit one hypothesis about it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any, NamedTuple

from rlspec import arithmetic as nx
from rlspec.auditing.judging.conduct import check_conduct, schedule_needs
from rlspec.auditing.judging.coverage import ANY, Coverage
from rlspec.auditing.kinds.critics import apparent_deltas
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.registry import Kind
from rlspec.auditing.kinds.sending import ways_to_send
from rlspec.auditing.kinds.terms import Term, Violation, joined
from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.recorder import TARGET
from rlspec.auditing.lab.runs import Cases, Run

# After these numbers of cases, lone rows are pooled and the coverage is looked at.
_STAGES = (3, 10, 16, 24, 34, 50, 100, 200, 400)


@dataclass(frozen=True)
class Hypothesis:
    options: Options
    fault: Fault | None = None


class Fit(NamedTuple):
    hypothesis: Hypothesis
    coverage: Coverage
    cases: int


@dataclass(frozen=True)
class Failure:
    """`survived` counts the runs whose terms held.

    `pool` holds the lone rows of other runs that share the scale of a term which cannot pin its own.
    """

    hypothesis: Hypothesis
    run: Run
    cause: Term | Violation
    survived: int
    pool: Term | None = None

    def rules_out(self, other: Options) -> bool:
        """Whether another form of the same loss must fail here too."""
        if isinstance(self.cause, Violation):
            return self.cause.aspect != "line search"
        own = self.hypothesis.options
        if own.repeats or replace(own, huber=other.huber) != other:
            return False
        quadratic = min(own.huber or math.inf, other.huber or math.inf)
        return all(row.error < quadratic for row in (self.pool or self.cause).expected)


class Reading(NamedTuple):
    """The terms of every pass of a run, up to the first that fails, and the schedules that were seen."""

    terms: list[Term]
    schedules: set[str]


class Judge:
    """Keeps what it has worked out for each run, since it is asked again as cases are added."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self._readings: dict[tuple[Run, Hypothesis], Reading | Violation] = {}

    def read(self, run: Run, hypothesis: Hypothesis) -> Reading | Violation:
        key = run, hypothesis
        if key not in self._readings:
            try:
                with nx.scalars():
                    self._readings[key] = self._read(run, hypothesis)
            except Violation as violation:
                self._readings[key] = violation
        return self._readings[key]

    def _read(self, run: Run, hypothesis: Hypothesis) -> Reading:
        options, memo = hypothesis.options.in_case(run.script), dict[Hashable, Any]()
        reading = Reading([], check_conduct(run, options))
        views = (View(run, backward, options, hypothesis.fault, memo) for backward in run.backwards)
        parts = (*self.kind.terms, *(noise.terms for noise in self.kind.noises))
        for term in (term for view in views for terms in parts for term in terms(view)):
            reading.terms.append(term)
            if not term.holds:
                break
        return reading

    def verdict(self, runs: Iterable[Run], hypothesis: Hypothesis) -> Failure | Coverage:
        readings: dict[Run, Reading] = {}
        for run in runs:
            reading = self.read(run, hypothesis)
            if isinstance(reading, Violation):
                return Failure(hypothesis, run, reading, len(readings))
            if reading.terms and not reading.terms[-1].holds:
                return Failure(hypothesis, run, reading.terms[-1], len(readings))
            readings[run] = reading
        return self._pooled(readings, hypothesis)

    def _pooled(self, readings: dict[Run, Reading], hypothesis: Hypothesis) -> Failure | Coverage:
        """A term that cannot pin its own scale must share one with all of its shape."""
        options, lone = hypothesis.options, defaultdict[Hashable, list[tuple[Run, Term]]](list)
        trained = [(role, ANY) for role in self.kind.tables(options) if not role.endswith(TARGET)]
        coverage = Coverage(dict.fromkeys([*trained, *(("", need) for need in schedule_needs(options))]))
        for run, reading in readings.items():
            coverage.seen.update(("", schedule) for schedule in reading.schedules)
            coverage.updates.update(term.role for term in reading.terms)
            for term in reading.terms:
                coverage.ask(term)
                if not term.pinned:
                    lone[term.shape].append((run, term))
        pools = {shape: joined([term for _, term in group]) for shape, group in lone.items()}
        for shape, pool in pools.items():
            if not pool.holds:
                run, term = next(
                    (x for x in lone[shape] if x[1].misses(pool.consensus).any()), lone[shape][0]
                )
                return Failure(hypothesis, run, term, len(readings), pool)
            coverage.ask(pool)
        for reading in readings.values():
            coverage.count(term for term in reading.terms if term.pinned or pools[term.shape].pinned)
        return coverage

    def fit(
        self,
        cases: Cases,
        hypothesis: Hypothesis,
        least: int,
        suffices: Callable[[Coverage], bool],
        losses: Sequence[dict[str, Any]] = (),
        hardest: Sequence[Run] = (),
    ) -> Fit | list[Failure]:
        """The first form of the loss that fits `least` cases, and more until their coverage `suffices`.

        If there is none, how each failed. The `hardest` runs go first, to end most searches at once.
        """
        failures: list[Failure] = []
        for form in chain(self._forms(hypothesis.options, losses), _other_deltas(failures)):
            if not any(failure.rules_out(form) for failure in failures):
                found = self._tried(cases, replace(hypothesis, options=form), least, suffices, hardest)
                if isinstance(found, Fit):
                    return found
                failures.append(found)
        return failures

    def _tried(
        self,
        cases: Cases,
        hypothesis: Hypothesis,
        least: int,
        suffices: Callable[[Coverage], bool],
        hardest: Sequence[Run],
    ) -> Fit | Failure:
        if hardest and isinstance(found := self.verdict(hardest, hypothesis), Failure):
            return found
        for count in sorted({least, *_STAGES}):
            found = self.verdict(cases.first(count), hypothesis)
            if isinstance(found, Failure):
                return found
            coverage = found
            if count >= least and (suffices(coverage) or coverage.hopeless):
                break
        return Fit(hypothesis, coverage, count)

    def _forms(self, options: Options, losses: Sequence[dict[str, Any]]) -> Iterator[Options]:
        """`options` with each choice that needs no declaration."""
        flushes = (False, True) if options.n_step > 1 else (False,)
        ddofs = (1, 0) if options.normalize_advantages else (1,)
        ways = ways_to_send(options) if self.kind.on_policy else (options.sent,)
        evaluations = (False, True) if options.normalize_advantages == "rollout" else (False,)
        choices = product(losses or self.kind.losses, flushes, ddofs, ways, evaluations)
        for loss, flush, ddof, sent, evaluates in choices:
            yield replace(options, flushes=flush, ddof=ddof, sent=sent, evaluates=evaluates, **loss)


def _other_deltas(failures: list[Failure]) -> Iterator[Options]:
    """The Huber losses that the failures point to, including those that are added meanwhile."""
    for failure in failures:
        term, options = failure.pool or failure.cause, failure.hypothesis.options
        for delta in apparent_deltas(term, options.huber) if isinstance(term, Term) else ():
            form = replace(options, huber=delta)
            if all(form != other.hypothesis.options for other in failures):
                yield form
