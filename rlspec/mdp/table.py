"""Outcomes as flat float64 columns, which is how a large MDP is held and solved."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rlspec.mdp.numbers import rounding_slack
from rlspec.mdp.outcomes import Outcomes, Row, checked_row

EPSILON = 2.0**-52


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeTable(Sequence[tuple[Row, ...]]):
    """The outcomes of pair i = state * n_actions + action lie at offsets[i]:offsets[i + 1].

    Indexing by state gives the exact outcomes, which are worked out on first use.
    """

    n_actions: int
    offsets: np.ndarray
    probabilities: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    _exact: dict[int, tuple[Row, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, outcomes: Outcomes) -> "OutcomeTable":
        if isinstance(outcomes, OutcomeTable):
            return outcomes
        rows = [row for state in outcomes for row in state]
        probabilities, next_states, rewards, terminated = zip(*(o for row in rows for o in row), strict=True)
        try:
            float_rewards = np.array([r.numerator / r.denominator for r in rewards])
        except OverflowError:
            raise ValueError("a reward is too large for float64") from None
        return cls(
            n_actions=len(outcomes[0]),
            offsets=np.cumsum([0, *map(len, rows)]),
            probabilities=np.array([p.numerator / p.denominator for p in probabilities]),
            next_states=np.array(next_states),
            rewards=float_rewards,
            terminated=np.array(terminated),
        )

    def check(self) -> "OutcomeTable":
        """Find suspect rows in bulk, and leave the verdict and its wording to the exact check."""
        suspects = np.flatnonzero(self.lengths == 0)
        if not suspects.size and not self._is_plainly_valid():
            wrong = ~(self.probabilities >= 0) | ~np.isfinite(self.rewards)
            wrong |= (self.next_states < 0) | (self.next_states >= len(self))
            sums_to_one = abs(self._totals() - 1) < 0.999 * rounding_slack(self.lengths)
            suspects = np.flatnonzero(~sums_to_one | np.logical_or.reduceat(wrong, self.offsets[:-1]))
        for pair in suspects.tolist():
            self._row(pair)
        return self

    def _is_plainly_valid(self) -> bool:
        return bool(
            self._largest_excess < rounding_slack(0)
            and self.probabilities.min() >= 0
            and 0 <= self.next_states.min() <= self.next_states.max() < len(self)
            and np.isfinite(self.rewards).all()
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def longest_row(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def has_one_reward_a_pair(self) -> bool:
        changes = self.rewards[1:] != self.rewards[:-1]
        changes[self.offsets[1:-1] - 1] = False
        return not changes.any()

    def sum_by_pair(self, column: np.ndarray) -> np.ndarray:
        return np.add.reduceat(column, self.offsets[:-1])

    def normalised_probabilities(self) -> np.ndarray:
        """The table's own array, if its rows sum to 1 as nearly as dividing would make them."""
        if self._largest_excess <= 4 * EPSILON:
            return self.probabilities
        return np.asarray(self.probabilities / np.repeat(self._totals(), self.lengths))

    @cached_property
    def _largest_excess(self) -> float:
        totals = self._totals()
        return float(max(totals.max() - 1, 1 - totals.min()))

    def _totals(self) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.sum_by_pair(self.probabilities)

    def __len__(self) -> int:
        return (len(self.offsets) - 1) // self.n_actions

    def __getitem__(self, index: Any) -> Any:
        state = range(len(self))[index]
        if isinstance(state, range):
            return tuple(self[s] for s in state)
        if state not in self._exact:
            self._exact[state] = tuple(self._row(state * self.n_actions + a) for a in range(self.n_actions))
        return self._exact[state]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, OutcomeTable) and self.n_actions == other.n_actions:
            mine, theirs = (self.offsets, *self.columns()), (other.offsets, *other.columns())
            if all(map(np.array_equal, mine, theirs)):
                return True
        if not isinstance(other, Sequence) or len(other) != len(self):
            return False
        return all(mine == theirs for mine, theirs in zip(self, other, strict=True))

    def columns(self) -> tuple[np.ndarray, ...]:
        return self.probabilities, self.next_states, self.rewards, self.terminated

    def _row(self, pair: int) -> Row:
        span = slice(self.offsets[pair], self.offsets[pair + 1])
        row = zip(*(column[span].tolist() for column in self.columns()), strict=True)
        return checked_row(row, *divmod(pair, self.n_actions), len(self))
