"""Exact means over what an MDP can do."""

from collections.abc import Callable
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number
from rlspec.mdp import MDP, solve, trajectories


def optimum(mdp: MDP) -> Any:
    """Q* and gamma, as exact numbers."""
    return nx.lift([solve(mdp).q_values, mdp.gamma])


def expected(mdp: MDP, sample: Callable[[int, int, Number, int, bool], Number]) -> Matrix:
    """The mean of sample(state, action, reward, next_state, terminated), as [S][A]."""
    return [
        [
            nx.total(
                sample(s, a, nx.constant(reward), after, over) * p for p, after, reward, over in outcomes
            )
            for a, outcomes in enumerate(row)
        ]
        for s, row in enumerate(mdp.outcomes)
    ]


def expected_return(mdp: MDP, policy: Matrix, horizon: int, start: int | None = None) -> Number:
    return sum(
        path.probability * mdp.gamma**t * reward
        for path in trajectories(mdp, policy, horizon, start=start)
        for t, reward in enumerate(path.rewards)
    )
