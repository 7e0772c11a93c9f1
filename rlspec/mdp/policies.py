"""Policies, as one action or one distribution over actions for each state."""

from fractions import Fraction
from typing import Any

import numpy as np

from rlspec.mdp.model import MDP
from rlspec.mdp.numbers import ONE, ZERO, distribution, rounding_slack, to_numpy

Policy = tuple[tuple[Fraction, ...], ...]


def action_probabilities(mdp: MDP, policy: Any) -> Policy:
    """Exact probabilities [S][A] of a policy given as actions [S] or as probabilities [S,A]."""
    policy = policy if isinstance(policy, list | tuple) else np.atleast_1d(to_numpy(policy))
    if len(policy) != mdp.n_states:
        raise ValueError(f"the policy covers {len(policy)} states, and the MDP has {mdp.n_states}")
    rows = []
    for state, choice in enumerate(policy):
        try:
            rows.append(_row(choice, mdp.n_actions))
        except ValueError as error:
            raise ValueError(f"the policy in state {state}: {error}") from None
    return tuple(rows)


def float_probabilities(mdp: MDP, policy: Any) -> np.ndarray:
    """`action_probabilities` in float64, in bulk for the arrays that large MDPs come with."""
    n_states, n_actions = mdp.n_states, mdp.n_actions
    if hasattr(policy, "shape"):
        policy = to_numpy(policy)
        if policy.shape == (n_states, n_actions) and policy.dtype.kind == "f" and (policy >= 0).all():
            totals = policy.sum(axis=1, keepdims=True, dtype=np.float64)
            if (abs(totals - 1) <= rounding_slack(1)).all():
                return np.asarray(policy / totals)
    is_plain = isinstance(policy, list | tuple) and set(map(type, policy)) == {int}
    actions = np.array(policy) if is_plain else policy
    if isinstance(actions, np.ndarray) and actions.shape == (n_states,) and actions.dtype.kind in "iu":
        chosen = actions[:, None] == np.arange(n_actions)
        if chosen.sum() == n_states:
            return np.asarray(chosen, np.float64)
    return np.array(action_probabilities(mdp, policy), dtype=np.float64)


def _row(choice: Any, n_actions: int) -> tuple[Fraction, ...]:
    if isinstance(choice, int | np.integer) and 0 <= choice < n_actions:
        return tuple(ONE if action == choice else ZERO for action in range(n_actions))
    choice = to_numpy(choice) if getattr(choice, "ndim", 0) else choice
    if not (isinstance(choice, list | tuple) or np.ndim(choice) == 1) or len(choice) != n_actions:
        raise ValueError(
            f"{choice!s:.40} is neither an action from 0 to {n_actions - 1} nor {n_actions} probabilities"
        )
    return tuple(distribution(choice))
