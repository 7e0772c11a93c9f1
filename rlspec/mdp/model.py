"""The MDP type."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rlspec.mdp.arrays import arrays_of, outcomes_of
from rlspec.mdp.numbers import ONE, ZERO, Number, brief, distribution, literal, named_exact, to_numpy
from rlspec.mdp.outcomes import CheckedOutcomes, Outcomes, checked_outcomes
from rlspec.mdp.table import OutcomeTable

if TYPE_CHECKING:
    import gymnasium


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MDP:
    """A finite MDP in exact rationals.

    `outcomes[state][action]` lists (probability, next_state, reward, terminated). `start` is a state
    or a distribution over states. `action_names` and `layout` (a gridworld's rows, one character a
    state) only label pictures and tables, and take no part in equality.
    """

    outcomes: Outcomes
    gamma: Fraction
    start: tuple[Fraction, ...]
    action_names: tuple[str, ...] | None
    layout: tuple[str, ...] | None

    def __init__(
        self,
        outcomes: Sequence[Sequence[Iterable[Sequence[Any]]]],
        gamma: Number,
        start: Any = 0,
        *,
        action_names: Sequence[str] | None = None,
        layout: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(outcomes, CheckedOutcomes | OutcomeTable):
            outcomes = checked_outcomes(outcomes)
        vars(self).update(
            outcomes=outcomes,
            gamma=checked_gamma(gamma),
            start=_checked_start(start, len(outcomes)),
            action_names=None if action_names is None else tuple(map(str, action_names)),
            layout=None if layout is None else tuple(layout),
        )
        if self.action_names is not None and len(self.action_names) != self.n_actions:
            raise ValueError(f"there are {len(self.action_names)} action names for {self.n_actions} actions")
        if self.layout is not None and (
            len(set(map(len, self.layout))) != 1 or len("".join(self.layout)) != self.n_states
        ):
            raise ValueError(f"the layout must be a rectangle of {self.n_states} cells, one for each state")

    @property
    def n_states(self) -> int:
        return len(self.outcomes)

    @property
    def n_actions(self) -> int:
        # A table works out the fractions of any state that it is asked for.
        return self.outcomes.n_actions if isinstance(self.outcomes, OutcomeTable) else len(self.outcomes[0])

    def replace(self, **changes: Any) -> "MDP":
        """A copy with other `outcomes`, `gamma`, `start` or labels."""
        return replace(self, **changes)

    @classmethod
    def from_arrays(
        cls, transitions: Any, rewards: Any, gamma: Number, *, start: Any = 0, terminated: Any = None
    ) -> "MDP":
        """Build from nested lists, or from numpy, torch, JAX or SciPy sparse arrays.

        transitions: [S,A,S]; if sparse, also [S*A,S].
        rewards: [S,A], or [S,A,S] when they depend on the next state.
        terminated: flags [S] (on entering a state), [S,A] or [S,A,S].
        """
        return cls(outcomes_of(transitions, rewards, terminated), gamma, start)

    def to_arrays(self, *, exact: bool = False, sparse: bool = False) -> tuple[Any, np.ndarray]:
        """Transitions [S,A,S] and expected rewards [S,A], in float64 or, if `exact`, of Fractions.

        If any outcome terminates, it leads to one more state, the last, which absorbs and pays 0.
        With `sparse`, transitions are a SciPy CSR array [S*A,S].
        """
        return arrays_of(self.outcomes, exact=exact, sparse=sparse)

    @classmethod
    def from_gymnasium(cls, env: "gymnasium.Env[Any, Any] | str", gamma: Number) -> "MDP":
        """The model of a toy-text environment, or of its id. A time limit is no part of it."""
        from rlspec.mdp.environments import mdp_of

        return mdp_of(env, gamma)

    def to_gymnasium(
        self, *, observations: Literal["discrete", "one_hot"] = "discrete", time_limit: int | None = None
    ) -> "gymnasium.Env[Any, Any]":
        """An environment to train on. Episodes are truncated after `time_limit` steps."""
        from rlspec.mdp.environments import MDPEnv

        return MDPEnv(self, observations, time_limit)

    @classmethod
    def load(cls, path: str | PathLike[str], *, gamma: Number | None = None) -> "MDP":
        """Read a `.npz` or JSON file. `gamma` replaces the file's own."""
        from rlspec.mdp import json_files, npz_files

        load = npz_files.load if Path(path).suffix.lower() == ".npz" else json_files.load
        return load(Path(path), gamma)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `.npz` or JSON file, atomically and with no loss."""
        from rlspec.mdp import json_files, npz_files

        save = npz_files.save if Path(path).suffix.lower() == ".npz" else json_files.save
        save(self, Path(path))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MDP):
            return NotImplemented
        return (self.gamma, self.start, self.outcomes) == (other.gamma, other.start, other.outcomes)

    def __hash__(self) -> int:
        return hash((self.gamma, self.n_states, self.outcomes[:16]))

    def __repr__(self) -> str:
        """Small MDPs print as the call that builds them, so that a falsifying example can be pasted."""
        if self.n_states * self.n_actions > 64:
            return f"<MDP of {self.n_states} states and {self.n_actions} actions, gamma {brief(self.gamma)}>"
        outcomes = [
            [[(literal(p), s, literal(r), ended) for p, s, r, ended in row] for row in rows]
            for rows in self.outcomes
        ]
        return f"MDP({outcomes}, gamma={literal(self.gamma)!r}, start={start_literal(self)})"


def checked_gamma(gamma: Number) -> Fraction:
    discount = named_exact(gamma, "gamma")
    if not 0 <= discount <= 1:
        raise ValueError(f"gamma is {brief(discount)}, and must lie between 0 and 1")
    return discount


def _checked_start(start: Any, n_states: int) -> tuple[Fraction, ...]:
    if isinstance(start, int | np.integer):
        if not 0 <= start < n_states:
            raise ValueError(f"the start state {start} is not one of 0 to {n_states - 1}")
        state = operator.index(start)
        return (ZERO,) * state + (ONE,) + (ZERO,) * (n_states - state - 1)
    start = start if isinstance(start, list | tuple) else np.atleast_1d(to_numpy(start))
    if len(start) != n_states:
        raise ValueError(f"start must be a state or {n_states} probabilities, and has {len(start)} entries")
    try:
        return tuple(distribution(start))
    except ValueError as error:
        raise ValueError(f"start: {error}") from None


def start_literal(mdp: MDP) -> int | list[int | str]:
    return mdp.start.index(ONE) if ONE in mdp.start else [literal(p) for p in mdp.start]
