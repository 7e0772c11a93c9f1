"""The search: which jobs to run, in what order, and what to keep."""

import math
import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from typing import Any

from rlspec.generate.mdp_shrinking import complexity, shrink_mdp
from rlspec.generate.mdps import Constraints
from rlspec.mdp import MDP
from rlspec.search.claims import Case, Claim, ClaimError
from rlspec.search.grids import Grid, affordable_grids
from rlspec.search.jobs import Climb, Exhaust, Job, Sample, Size, Tally

JOB_CASES = 100
CLIMB_STEPS = 400
JOBS_IN_FLIGHT = 256
# Shrinking stops at a local minimum, so a few counterexamples of the best size are shrunk and compared.
RIVALS = 4


@dataclass
class Search:
    """Jobs count in the order planned, however they are run, so a seed fixes the result.

    After a counterexample, only jobs that could give a smaller one still run.
    """

    claim: Claim
    space: Constraints
    max_size: int
    cases: int
    seed: int
    executor: Executor | None
    deadline: float
    progress: Callable[[float, "Search"], None]

    best: Case | None = None
    tried: Counter[str] = field(default_factory=Counter)
    exhausted: list[tuple[Grid, int]] = field(default_factory=list)
    closest: dict[Size, Tally] = field(default_factory=dict)
    answers: set[int | None] = field(default_factory=set)
    skipped: int = 0
    _rivals: int = 0

    def run(self) -> None:
        """Raises TimeoutError at the deadline. Then, as on an interrupt, the fields hold what was done."""
        jobs, listed = self._plan(), Counter[int]()
        broken_grids = set()
        for position, job, tally in self._results(jobs):
            if isinstance(job, Exhaust):
                listed[id(job.grid)] += tally.tried
                broken_grids |= {id(job.grid)} if tally.broken else set()
                if job.last == job.grid.count(self.claim) and id(job.grid) not in broken_grids:
                    self.exhausted.append((job.grid, listed[id(job.grid)]))
            self._record(job, tally, 0.8 * position / len(jobs))
        for done, stage in ((0.8, self._climbs), (0.9, self._second_look)):
            jobs = stage()
            for position, job, tally in self._results(jobs):
                self._record(job, tally, done + 0.1 * position / len(jobs))

    def sizes(self) -> list[Size]:
        states = _spread(self.space.fewest_states, self.space.max_states)
        return [(s, a) for s in states for a in _spread(self.space.min_actions, self.space.max_actions)]

    def _of_size(self, size: Size) -> Constraints:
        return replace(
            self.space, min_states=size[0], max_states=size[0], min_actions=size[1], max_actions=size[1]
        )

    def _plan(self) -> list[Job]:
        """Small grids first. Large ones follow the first round of random cases, which usually settles it."""
        small: list[Job] = []
        large: list[Job] = []
        for grid in affordable_grids(self.claim, self.space, self.max_size, self.cases // 2):
            count, space = grid.count(self.claim), self._of_size((grid.n_states, grid.n_actions))
            (small if count <= 3 * JOB_CASES else large).extend(
                Exhaust(self.claim, space, grid, first, min(first + JOB_CASES, count))
                for first in range(0, count, JOB_CASES)
            )
        sizes = self.sizes()
        samples = self._samples(sizes, self.cases / 2, "first")
        return [*small, *samples[: len(sizes)], *large, *samples[len(sizes) :]]

    def _second_look(self) -> list[Job]:
        """Once the claim is known to be false, the sizes that are left get a budget of their own.

        Deterministic MDPs go first: shrinking seldom reaches them, since several numbers must move at once.
        """
        sizes = [size for size in self.sizes() if self.best and (1, 1) < size <= _size(self.best)]
        if not sizes:
            return []
        self._rivals = 0
        free = self.space.deterministic is None and not self.space.random_rewards
        plain = {"deterministic": True} if free else {}
        return self._samples(sizes, self.cases / 4, "plain", **plain) + self._samples(
            sizes, self.cases / 4, "again"
        )

    def _samples(self, sizes: list[Size], cases: float, stage: str, **changes: Any) -> list[Job]:
        weights = [math.sqrt(s * a) for s, a in sizes]
        rounds = math.ceil(cases / (JOB_CASES * len(sizes)))
        share = cases / rounds / sum(weights)
        return [
            # Large MDPs take longer to solve, and get fewer cases.
            Sample(
                self.claim,
                replace(self._of_size(size), **changes),
                f"{self.seed} {stage} {size} {lap}",
                math.ceil(share * weight / max(1, math.prod(size) / 16)),
                self.max_size,
            )
            for lap in range(rounds)
            for size, weight in zip(sizes, weights, strict=True)
        ]

    def _climbs(self) -> list[Job]:
        """From the closest case of each size, the sizes with the least margin first."""
        starts = [
            (size, tally.closest)
            for size, tally in sorted(self.closest.items(), key=lambda item: item[1].margin)
            if tally.closest and (self.best is None or size < _size(self.best))
        ]
        count = math.ceil(self.cases / 4 / CLIMB_STEPS) if starts else 0
        return [
            Climb(self.claim, self._of_size(size), f"{self.seed} climb {n}", CLIMB_STEPS, start)
            for n, (size, start) in enumerate((starts * count)[:count])
        ]

    def _wanted(self, job: Job) -> bool:
        if self.best is None or job.size < _size(self.best):
            return True
        return job.size == _size(self.best) and self._rivals < RIVALS

    def _results(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Job, Tally]]:
        pending: deque[tuple[int, Job, Future[Tally] | None]] = deque()
        waiting, window = deque(enumerate(jobs)), 1
        try:
            while waiting or pending:
                while waiting and len(pending) < window:
                    position, job = waiting.popleft()
                    early = self.executor.submit(job.run) if self.executor and self._wanted(job) else None
                    pending.append((position, job, early))
                position, job, future = pending.popleft()
                window = min(2 * window, JOBS_IN_FLIGHT)
                if time.monotonic() > self.deadline:
                    raise TimeoutError
                if self._wanted(job):
                    yield position, job, self._collected(future) if future else job.run()
                elif future:
                    future.cancel()
        finally:
            for *_, future in pending:
                if future:
                    future.cancel()

    def _collected(self, future: Future[Tally]) -> Tally:
        try:
            return future.result()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(
                f"the executor cannot send the claim {self.claim.name} to its workers ({error}). "
                "Define it at the top level of a module"
            ) from error

    def _record(self, job: Job, tally: Tally, done: float) -> None:
        self.tried[job.stage] += tally.tried
        self.skipped += tally.skipped
        self.answers |= tally.answers
        if tally.margin < self.closest.get(job.size, Tally()).margin:
            self.closest[job.size] = tally
        if tally.broken and self.best and job.size == _size(self.best):
            self._rivals += 1
        if tally.broken:
            self._offer(tally.broken)
            self.progress(done, self)
            self._shrink(tally.broken)
        self.progress(done, self)

    def _offer(self, case: Case) -> None:
        if self.best is None or self._complexity(case) < self._complexity(self.best):
            if self.best is None or _size(case) < _size(self.best):
                self._rivals = 0
            self.best = case

    def _companions(self, case: Case) -> dict[str, Any]:
        return {name: input.companion(case.values[name]) for name, input in self.claim.inputs.items()}

    def _complexity(self, case: Case) -> tuple[int, ...]:
        return complexity(case.mdp, self._companions(case))

    def _shrink(self, case: Case) -> None:
        axes = self.claim.free_axes(self.max_size)

        def fails(mdp: MDP, /, **values: Any) -> bool:
            smaller = Case(mdp, values)
            if not all(input.admits(values[name]) for name, input in self.claim.inputs.items()):
                return False
            lengths = (c.lengths().items() for c in self._companions(smaller).values())
            if any(length not in axes[axis] for items in lengths for axis, length in items):
                return False
            self.tried["shrinking"] += 1
            try:
                holds = self.claim.answer(smaller).holds
            except ClaimError:  # The counterexample in hand stands, whatever happens on another input.
                return False
            if not holds:
                self._offer(smaller)
            return not holds

        shrink_mdp(case.mdp, fails, self._companions(case), constraints=self.space)


def _size(case: Case) -> Size:
    return case.mdp.n_states, case.mdp.n_actions


def _spread(least: int, most: int) -> list[int]:
    """Every small size, then sizes that double."""
    doubling = (least + 2**power for power in range(3, most.bit_length()))
    return sorted({*range(least, min(least + 6, most)), *(n for n in doubling if n < most), most})
