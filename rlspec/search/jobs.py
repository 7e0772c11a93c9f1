"""Pieces of a search. Each is picklable and has its own seed, so it gives the same result on any worker."""

import math
import random
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar

from rlspec.generate.mdps import Constraints
from rlspec.search.claims import Case, Claim
from rlspec.search.grids import Grid
from rlspec.search.sampling import neighbour, random_case, rows_of, with_rows

Size = tuple[int, int]
_FAR = 1e100


class _Refuted(Exception):
    """Ends a job at its first counterexample, also from inside SciPy's loop."""


@dataclass
class Tally:
    """What a job saw: the case that broke the claim, or else the one with the least margin."""

    tried: int = 0
    skipped: int = 0
    broken: Case | None = None
    closest: Case | None = None
    margin: Any = math.inf
    # 0, 1, or None for any other answer: a claim that gives only 0 and 1 meant them as truth values.
    answers: set[int | None] = field(default_factory=set)

    def judge(self, claim: Claim, case: Case) -> Any:
        """The margin on `case`. A plain True counts as an infinite one."""
        holds, margin, skipped = claim.answer(case)
        self.tried += 1
        self.skipped += skipped
        if not skipped:
            self.answers.add(int(margin) if isinstance(margin, int | float) and margin in (0, 1) else None)
        if not holds:
            self.broken = case
            raise _Refuted
        if margin is not None and margin < self.margin:
            self.closest, self.margin = case, margin
        return math.inf if margin is None else margin


@dataclass(frozen=True)
class Job:
    """`stage` names its cases in a result."""

    stage: ClassVar[str]
    claim: Claim
    space: Constraints

    @property
    def size(self) -> Size:
        return self.space.max_states, self.space.max_actions

    def run(self) -> Tally:
        tally = Tally()
        with self.claim.timed(), suppress(_Refuted):
            self.search(tally)
        return tally

    def search(self, tally: Tally) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Exhaust(Job):
    stage = "listed"
    grid: Grid
    first: int
    last: int

    def search(self, tally: Tally) -> None:
        for case in self.grid.cases(self.claim, self.first, self.last):
            tally.judge(self.claim, case)


@dataclass(frozen=True)
class Sample(Job):
    stage = "random"
    seed: str
    count: int
    max_size: int

    def search(self, tally: Tally) -> None:
        rng = random.Random(self.seed)
        for _ in range(self.count):
            tally.judge(self.claim, random_case(rng, self.claim, self.space, self.max_size))


@dataclass(frozen=True)
class Climb(Job):
    """Random changes that are kept unless the margin grows, then Powell's method on the rewards."""

    stage = "climbing"
    seed: str
    count: int
    start: Case

    def search(self, tally: Tally) -> None:
        rng = random.Random(self.seed)
        case, margin = self.start, tally.judge(self.claim, self.start)
        for _ in range(self.count * 3 // 4 if self.claim.mdp_parameter else self.count):
            moved = neighbour(rng, self.claim, case, self.space)
            if moved != case and (lower := tally.judge(self.claim, moved)) <= margin:
                case, margin = moved, lower
        if self.claim.mdp_parameter:
            self._tune_rewards(case, tally)

    def _tune_rewards(self, case: Case, tally: Tally) -> None:
        """Each action's rewards move together, so a reward that was certain stays so."""
        from scipy.optimize import minimize

        (low, high), mdp = self.space.reward_bounds, case.mdp
        rows = rows_of(mdp)

        def margin(shifts: Any) -> float:
            moved = {
                pair: [o._replace(reward=min(max(o.reward + shift, low), high)) for o in row]
                for (pair, row), shift in zip(
                    rows.items(), (Fraction(round(x * 10**9), 10**9) for x in shifts), strict=True
                )
            }
            if not self.space.admits(changed := with_rows(mdp, moved)):
                return _FAR
            return float(min(tally.judge(self.claim, Case(changed, case.values)), _FAR))

        reach = [(float(low - row[0].reward), float(high - row[0].reward)) for row in rows.values()]
        options = {"maxfev": self.count // 4 + 1, "xtol": 1e-9}
        minimize(margin, [0.0] * len(rows), method="Powell", bounds=reach, options=options)
