"""Float64 values for gamma < 1.

Each round is one backup, which alone proves anything, and then a step towards the values of its policy.
Steps start cheap and grow stronger when they stall:

1. Jacobi sweeps. Where the chain mixes fast, the error soon is one constant, and the last change reveals it.
2. Gauss-Seidel sweeps from below, best state first, which carry values along a whole path at once. They wait
   until the best state's value is known: while all values still climb, those swept last only look better.
3. A linear solve, once sweeps have cost as much as one. Solves come ever sooner, and end as policy iteration.

The constant is kept apart from the values, as `gain`, so that rounding grows only with their spread.
"""

import math

import numpy as np

from rlspec.mdp import loops
from rlspec.mdp.problem import Problem, magnitude
from rlspec.mdp.solution import Certificate
from rlspec.mdp.table import EPSILON

# Without a `tol`, aim for this times the largest value.
AIM = 1e-9
# The easiest MDPs are solved in this many rounds, with the work of about this many backups.
EASY_ROUNDS, EASY_BACKUPS = 10, 20
# Sweeps go in pairs.
PAIRS = 4


def solve(problem: Problem, tol: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray, Certificate]:
    """Values, Q values, a greedy policy, and the best certificate that was reached."""
    n_states, gap = len(problem.rewards), problem.gap
    loops.expect(EASY_BACKUPS * len(problem.rows.targets))
    search = _Search(problem)
    for rounds in range(1, 4 * n_states + 1000):  # noqa: B007
        spread = magnitude(search.values)
        rounding = problem.rounding(spread, search.gain)
        low, high, switched = search.back_up(rounding / 4)
        shift = _nearest_zero(low, high)
        residual, level = max(high - shift, shift - low), (search.gain + shift) / gap
        bound = (residual + rounding) / gap + 2 * EPSILON * (abs(level) + spread)
        aim = AIM * problem.scale(abs(level) + spread) if tol is None else tol
        if bound <= aim or residual <= rounding / 4 or (search.solved and not switched):
            break
        search.step(low, residual, switched, goal=max(aim * gap - rounding, rounding / 4))
    certificate = Certificate("modified policy iteration", False, rounds, residual, bound, 2 * bound)
    search.q += level - shift
    return search.values + level, search.q, search.policy, certificate


def _nearest_zero(low: float, high: float) -> float:
    """The part that all numbers from `low` to `high` share. Taking it never overshoots, nor moves a zero."""
    return min(max(low, 0.0), high)


class _Search:
    """The present guess, values + gain / (1 - gamma), and the steps that better it."""

    def __init__(self, problem: Problem) -> None:
        size = len(problem.rewards)
        self.problem, self.gain = problem, 0.0
        self.values = np.asfortranarray(problem.rewards).max(axis=1)
        self.best, self.q = np.empty(size), np.empty_like(problem.rewards)
        self.policy, self.order = np.zeros(size, np.uint32), np.arange(size, dtype=np.uint32)
        room = min(len(problem.rows.targets), size * problem.terms)
        self.chain = np.zeros(size + 1, np.uint32), np.empty(room, np.uint32), np.empty(room), np.empty(size)
        self.held = np.full(size, self.q.shape[1], np.uint32)
        self.in_place = self.stalled = self.leapt = self.solved = False
        # Work is counted in rounds of Jacobi sweeps. On a grid, factorising costs about `patience` of them.
        self.spent, self.patience = 0, EASY_ROUNDS + 1.5 * math.sqrt(size)
        self.last_residual = math.inf

    def back_up(self, margin: float) -> tuple[float, float, int]:
        return self.problem.back_up(self.gain, self.values, margin, self.q.ravel(), self.best, self.policy)

    def step(self, low: float, residual: float, switched: int, goal: float) -> None:
        """Move on from a backup whose changes began at `low`, towards a residual of `goal`."""
        is_slow = residual * min(residual / self.last_residual, 1) ** max(self.patience / 8, 1) > goal
        self.solved = self.spent >= self.patience or (is_slow and not switched and self.spent > EASY_ROUNDS)
        creeps, self.last_residual = residual > self.last_residual / 2, residual
        if (self.stalled or creeps) and not self.in_place and self._best_state_is_known(residual):
            self.values += low / self.problem.gap
            self.in_place = True
        if self.in_place:
            self.problem.run(loops.improve, self.problem.gap, self.gain, self.values, self.policy)
        if self.solved:
            self.values = self.problem.policy_values(self.policy, self.gain)
            self.in_place, self.spent, self.patience = True, 0, 0.75 * self.patience - 1
        elif self.in_place:
            self.order = np.argsort(-self.values).astype(np.uint32)
            self._follow()
            self._sweep(PAIRS)
            self._extrapolate()
            self.spent += 3
        else:
            # The more of the policy has just changed, the less its values are worth knowing.
            self._jacobi(residual, max(goal, residual * switched / len(self.values)) / 2)
        if self.in_place or self.stalled:
            common = _nearest_zero(float(self.values.min()), float(self.values.max()))
            self.values -= common
            self.gain += self.problem.gap * common

    def _best_state_is_known(self, residual: float) -> bool:
        """Whether it has come to rest, or stays put, which Gauss-Seidel sums at once."""
        state, (offsets, targets, _) = int(self.values.argmax()), self.problem.rows
        pair = state * self.q.shape[1] + int(self.policy[state])
        # After a leap it may be near rest by chance.
        near = 0 if self.leapt else residual / 20
        at_rest = not self.gain and abs(self.best[state] - self.values[state]) <= near
        return bool(at_rest or (targets[offsets[pair] : offsets[pair + 1]] == state).all())

    def _jacobi(self, span: float, goal: float) -> None:
        """Sweep until changes span only `goal`, for as long as that span falls fast."""
        self.values, self.best = self.best, self.values
        self._follow()
        while True:
            low, high = self._sweep(PAIRS, goal)
            if not goal < high - low < span / 3:
                break
            span = high - low
        self.spent += 1
        self.stalled = high - low > goal or self.spent > EASY_ROUNDS
        shift, paid = self.problem.gamma * _nearest_zero(low, high), self.chain[3]
        self.gain += shift
        if self.stalled:
            paid -= shift
            self._extrapolate()

    def _extrapolate(self) -> None:
        """Sweep on. If the changes only shrink, and keep their shape, the rest is a geometric series."""
        start = self.values.copy()
        self._sweep(PAIRS // 2)
        first, start = self.values - start, self.values.copy()
        self._sweep(PAIRS // 2)
        second, peak = self.values - start, abs(first).argmax()
        ratio = second[peak] / first[peak] if abs(second[peak]) < abs(first[peak]) else 1
        self.leapt = magnitude(second - ratio * first) < (1 - ratio) * abs(second[peak]) / 2
        if self.leapt:
            self.values += ratio / (1 - ratio) * second

    def _follow(self) -> None:
        rows = self.policy, self.order, self.in_place, self.held
        self.problem.run(loops.follow, self.problem.gap, self.gain, *rows, *self.chain)

    def _sweep(self, pairs: int, goal: float = -1.0) -> tuple[float, float]:
        rows, size, outcomes = (*self.chain, self.order), len(self.values), int(self.chain[0][-1])
        if self.in_place or loops.threads_for(outcomes) == 1:
            arrays = self.values, self.values if self.in_place else self.best
            low, high = loops.run(loops.sweep, 2 * pairs * outcomes, *rows, *arrays, 2 * pairs, goal, 0, size)
            return low, high
        # Threads must meet after each sweep.
        for _ in range(pairs):
            loops.share(loops.sweep, outcomes, size, *rows, self.values, self.best, 1, goal)
            low, high = loops.share(loops.sweep, outcomes, size, *rows, self.best, self.values, 1, goal)
            if high - low <= goal:
                break
        return low, high
