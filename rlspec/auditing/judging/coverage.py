"""How much a set of runs that fit has shown."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rlspec.auditing.kinds.terms import Term

# A situation counts as covered once this many different transitions have shown it.
_ENOUGH = 3
# Tiny batches need more cases to meet the faults that no situation names.
_AMPLE_TRANSITIONS = 96
# So that a fault which shows on one update in fifty is met.
_AMPLE_UPDATES = 50
_PLENTY = 400
ANY = "two different transitions"

# A role, or "" for the run as a whole, and a situation.
Need = tuple[str, str]


@dataclass
class Coverage:
    """Without each of `needs` an audit is unchecked. Each of `hopes` that is missed is only listed."""

    needs: dict[Need, None]
    hopes: dict[Need, None] = field(default_factory=dict)
    seen: Counter[Need] = field(default_factory=Counter)
    updates: Counter[str] = field(default_factory=Counter)
    scales: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def ask(self, term: Term) -> None:
        self.needs |= {(term.role, tag): None for tag in term.needs}
        self.hopes |= {(term.role, tag): None for tag in term.hopes}
        if term.pinned:
            self.scales[term.role].append(term.scale)

    def count(self, terms: Iterable[Term]) -> None:
        """`terms` are of one run, in which a transition counts once however often it is sampled."""
        shown = {(term.role, row.window[0].state, row.tags) for term in terms for row in term.expected}
        tagged = {(role, state, tag) for role, state, tags in shown for tag in (ANY, *tags)}
        self.seen.update((role, tag) for role, _, tag in tagged)

    @property
    def missing(self) -> list[Need]:
        return [need for need in self.needs if self.seen[need] < _ENOUGH]

    @property
    def broad(self) -> bool:
        return bool(self.scales) and all(self.seen[role, ANY] >= _AMPLE_TRANSITIONS for role in self.scales)

    @property
    def ample(self) -> bool:
        often = all(self.updates[role] >= _AMPLE_UPDATES for role in self.scales)
        return self.broad and often and not self.missing

    @property
    def hopeless(self) -> bool:
        """Whether so many transitions were checked that what is still missing must be left out on purpose."""
        return any(self.seen[role, ANY] > _PLENTY and not self.seen[role, tag] for role, tag in self.missing)

    @property
    def not_covered(self) -> list[str]:
        return list(dict.fromkeys(tag for role, tag in self.hopes if not self.seen[role, tag]))
