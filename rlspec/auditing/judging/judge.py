"""Whether a set of runs fits one hypothesis about the agent, and how much the fit shows."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any

from rlspec import arithmetic as nx
from rlspec.auditing.judging.conduct import check_conduct, schedule_needs
from rlspec.auditing.kinds.faults import Fault
from rlspec.auditing.kinds.registry import Kind
from rlspec.auditing.kinds.terms import Term, Violation, joined
from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.lab import Run, settled
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.tables import TARGET

# A situation counts as covered once this many different transitions have shown it.
_ENOUGH = 3
_AMPLE, _PLENTY = 96, 400
_ANY = "two different transitions"


@dataclass(frozen=True)
class Hypothesis:
    options: Options
    fault: Fault | None = None


@dataclass(frozen=True)
class Failure:
    """`pool` holds the lone rows of other runs that share the scale of a term which cannot pin its own."""

    run: Run
    cause: Term | Violation
    pool: Term | None = None


@dataclass
class Coverage:
    seen: Counter[tuple[str, str]] = field(default_factory=Counter)
    needs: dict[tuple[str, str], None] = field(default_factory=dict)
    hopes: dict[tuple[str, str], None] = field(default_factory=dict)
    scales: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, term: Term) -> None:
        self.needs |= {(term.role, tag): None for tag in term.needs}
        self.hopes |= {(term.role, tag): None for tag in term.hopes}
        if term.pinned:
            self.scales[term.role].append(term.scale)

    @property
    def missing(self) -> list[tuple[str, str]]:
        return [need for need in self.needs if self.seen[need] < _ENOUGH]

    @property
    def ample(self) -> bool:
        """An agent with tiny batches needs more cases to meet the faults that no situation names."""
        return not self.missing and all(self.seen[role, _ANY] >= _AMPLE for role in self.scales)

    @property
    def hopeless(self) -> bool:
        """Whether so many transitions were checked that what is still missing must be left out on purpose."""
        return any(self.seen[role, _ANY] > _PLENTY and not self.seen[role, tag] for role, tag in self.missing)

    @property
    def not_covered(self) -> list[str]:
        return list(dict.fromkeys(tag for role, tag in self.hopes if not self.seen[role, tag]))


def _until_one_fails(terms: Iterator[Term]) -> list[Term]:
    """Most hypotheses are false, and the first term shows it."""
    read = []
    for term in terms:
        read.append(term)
        if not term.holds:
            break
    return read


class Judge:
    """Keeps what it has worked out for each run, since an audit asks again as it adds cases."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self._read: dict[tuple[Run, Hypothesis], tuple[list[Term], set[str]] | Violation] = {}

    def read(self, run: Run, hypothesis: Hypothesis) -> tuple[list[Term], set[str]] | Violation:
        """The terms of every pass, up to the first that fails, and the schedules that were seen."""
        if (run, hypothesis) not in self._read:
            options, memo = settled(hypothesis.options, run.script), dict[Hashable, Any]()
            views = [View(run, backward, options, hypothesis.fault, memo) for backward in run.backwards]
            try:
                with nx.scalars():
                    schedules = check_conduct(run, options)
                    terms = _until_one_fails(
                        x for view in views for terms in self.kind.terms for x in terms(view)
                    )
                self._read[run, hypothesis] = terms, schedules
            except Violation as violation:
                self._read[run, hypothesis] = violation
        return self._read[run, hypothesis]

    def verdict(self, runs: Sequence[Run], hypothesis: Hypothesis) -> Failure | Coverage:
        coverage, counted = Coverage(), set[tuple[Run, int, str, str]]()
        trained = [role for role in self.kind.tables(hypothesis.options) if not role.endswith(TARGET)]
        coverage.needs = dict.fromkeys([(role, _ANY) for role in trained])
        coverage.needs |= dict.fromkeys(("", need) for need in schedule_needs(hypothesis.options))
        lone: dict[Hashable, list[tuple[Run, Term]]] = defaultdict(list)

        def count(run: Run, term: Term) -> None:
            for row in term.expected:
                counted.update((run, row.window[0].state, term.role, tag) for tag in (_ANY, *row.tags))

        for run in runs:
            found = self.read(run, hypothesis)
            if isinstance(found, Violation):
                return Failure(run, found)
            coverage.seen.update(("", schedule) for schedule in found[1])
            for term in found[0]:
                if not term.holds:
                    return Failure(run, term)
                coverage.add(term)
                if term.pinned:
                    count(run, term)
                else:
                    lone[term.shape].append((run, term))
        for group in lone.values():
            pool = joined([term for _, term in group])
            if not pool.holds:
                scale = pool.consensus
                run, term = next((x for x in group if x[1].misses(scale).any()), group[0])
                return Failure(run, term, pool)
            coverage.add(pool)
            for run, term in group if pool.pinned else ():
                count(run, term)
        coverage.seen.update((role, tag) for _, _, role, tag in counted)
        return coverage

    def forms(self, options: Options, losses: Sequence[dict[str, Any]] = ()) -> Iterator[Options]:
        """`options` with each choice that needs no declaration."""
        flushes = (False, True) if options.n_step > 1 else (False,)
        ddofs = (1, 0) if options.normalize_advantages else (1,)
        for loss, flush, ddof in product(losses or self.kind.losses, flushes, ddofs):
            yield replace(options, flushes=flush, ddof=ddof, **loss)

    def fit(
        self,
        runs: Sequence[Run],
        options: Options,
        fault: Fault | None = None,
        losses: Sequence[dict[str, Any]] = (),
    ) -> tuple[Hypothesis, Coverage] | None:
        for form in self.forms(options, losses):
            found = self.verdict(runs, Hypothesis(form, fault))
            if isinstance(found, Coverage):
                return Hypothesis(form, fault), found
            if isinstance(found.cause, Violation) and found.cause.aspect != "line search":
                break
        return None

    def variants(self, options: Options) -> Iterator[dict[str, Any]]:
        """Other declarations: those that change one option, then two."""
        conventions = self.kind.conventions.items()
        changes = [(name, x) for name, choices in conventions for x in choices if x != getattr(options, name)]
        yield from ({name: x} for name, x in changes)
        yield from (dict(pair) for pair in combinations(changes, 2) if pair[0][0] != pair[1][0])
