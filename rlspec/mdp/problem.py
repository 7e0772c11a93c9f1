"""An MDP as the float64 solvers see it, and how far their arithmetic can stray from the exact MDP's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlspec.mdp import loops
from rlspec.mdp.arrays import Rows, rows_of
from rlspec.mdp.model import MDP
from rlspec.mdp.solution import NotCertified
from rlspec.mdp.table import EPSILON, OutcomeTable

# A dense solve of this many states takes a few milliseconds, and spares importing SciPy.
MAX_DENSE_SOLVE = 400


@dataclass(frozen=True)
class Problem:
    """Rows that sum to 1, since termination leads to an absorbing state."""

    rows: Rows
    rewards: np.ndarray  # [S,A]
    gamma: float
    gap: float  # 1 - gamma, rounded once
    reward_sizes: np.ndarray  # [S,A]: the largest reward of any outcome, in magnitude
    terms: int

    @classmethod
    def of(cls, mdp: MDP) -> "Problem":
        table = OutcomeTable.of(mdp.outcomes)
        rows, rewards = rows_of(table)
        sizes = abs(rewards)
        if not table.has_one_reward_a_pair:
            largest = np.maximum.reduceat(abs(table.rewards), table.offsets[:-1])
            sizes[: len(table)] = largest.reshape(len(table), -1)
        return cls(rows, rewards, float(mdp.gamma), float(1 - mdp.gamma), sizes, table.longest_row)

    def under(self, weights: np.ndarray) -> "Problem":
        """The problem whose one action is to follow the policy `weights` [S,A]."""
        offsets, targets, probabilities = self.rows
        lengths, taken = np.diff(offsets), weights.ravel() > 0
        kept = np.repeat(taken, lengths)
        rows = Rows(
            np.r_[0, np.cumsum(lengths * taken)][:: weights.shape[1]].astype(offsets.dtype),
            targets[kept],
            probabilities[kept] * np.repeat(weights.ravel()[taken], lengths[taken]),
        )
        return replace(
            self,
            rows=rows,
            rewards=(weights * self.rewards).sum(axis=1, keepdims=True),
            reward_sizes=np.where(weights > 0, self.reward_sizes, 0).max(axis=1, keepdims=True),
            terms=(self.terms + 1) * weights.shape[1],
        )

    @cached_property
    def transitions(self) -> Any:
        """A SciPy CSR array [S*A,S]."""
        return self.rows.sparse(len(self.rewards))

    @cached_property
    def largest_reward(self) -> float:
        return float(self.reward_sizes.max())

    def run(self, loop: Any, *arguments: Any) -> Any:
        return loops.run(
            loop, len(self.rows.targets), *self.rows, self.rewards.ravel(), self.gamma, *arguments
        )

    def back_up(
        self, gain: float, values: np.ndarray, margin: float, *outputs: np.ndarray
    ) -> tuple[float, float, int]:
        """See `loops.back_up`."""
        model = *self.rows, self.rewards.ravel(), self.gamma
        found: tuple[float, float, int] = loops.share(
            loops.back_up, len(self.rows.targets), len(values), *model, gain, values, margin, *outputs
        )
        return found

    def q_values(self, values: np.ndarray) -> np.ndarray:
        q_values, policy = np.empty(self.rewards.shape), np.zeros(len(values), np.uint32)
        self.back_up(0.0, values, 0.0, q_values.ravel(), np.empty(len(values)), policy)
        return q_values

    def chain(self, policy: np.ndarray) -> tuple[Any, np.ndarray]:
        pairs = np.arange(len(policy)) * self.rewards.shape[1] + policy
        return self.transitions[pairs], self.rewards.ravel()[pairs]

    def policy_values(self, policy: np.ndarray, gain: float) -> np.ndarray:
        """By a linear solve, with `gain` taken off every reward."""
        if len(policy) > MAX_DENSE_SOLVE:
            transitions, rewards = self.chain(policy)
            return linear_solve(self.gamma * transitions, rewards - gain)
        chain = self.under(np.eye(self.rewards.shape[1])[policy])
        matrix = np.eye(len(policy)) - self.gamma * chain.rows.dense(len(policy))
        return np.asarray(np.linalg.solve(matrix, chain.rewards[:, 0] - gain))

    def rounding(self, largest_value: float, gain: float = 0) -> float:
        """A bound on the difference between a computed backup and the exact MDP's.

        Each term may err by an epsilon three times: as a float for a fraction, in normalising and in the sum.
        """
        size = 2 * self.scale(largest_value) + abs(gain)
        return (3 * self.terms + 12) * (EPSILON * size + (5e-324 if size else 0))

    def scale(self, largest_value: float) -> float:
        """The largest number that matters. A huge penalty that only rules an action out does not."""
        if self.largest_reward <= 2 * largest_value:
            return max(largest_value, self.largest_reward)
        shortfall = self.rewards.max(axis=1, keepdims=True) - self.rewards
        ruled_out = (shortfall > 4 * largest_value) & (shortfall > 1e-3 * self.reward_sizes)
        size = max(largest_value, float(self.reward_sizes[~ruled_out].max()))
        # With gamma = 1 the bonus for each step is drawn from this, and must not be 0.
        return size if size or self.gap else float(self.reward_sizes[self.reward_sizes > 0].min())


def magnitude(values: np.ndarray) -> float:
    return float(abs(values).max())


def linear_solve(transitions: Any, rewards: np.ndarray) -> np.ndarray:
    """Krylov steps suit chains that mix well, where LU fills in. LU suits the others."""
    from scipy import sparse
    from scipy.sparse import linalg

    matrix = sparse.eye_array(len(rewards), format="csr") - transitions
    values = np.zeros(len(rewards))
    with np.errstate(all="ignore"):
        for _ in range(2):
            step, failed = linalg.bicgstab(matrix, rewards - matrix @ values, rtol=1e-9, maxiter=100)
            values = values + step
            if failed:
                break
        if magnitude(rewards - matrix @ values) <= 16 * EPSILON * magnitude(values):
            return values
    try:
        factors = linalg.splu(matrix.tocsc())
    except RuntimeError:
        raise NotCertified("episodes are too long for float64: use gamma < 1, or exact=True") from None
    values = factors.solve(rewards)
    return np.asarray(values + factors.solve(rewards - matrix @ values))
