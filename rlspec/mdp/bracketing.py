"""Float64 values for gamma = 1, where a residual bounds nothing."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rlspec.mdp.problem import Problem, linear_solve, magnitude
from rlspec.mdp.solution import Certificate, NotCertified


def solve(
    problem: Problem, guess: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Certificate]:
    """Bracket the values between those with a tiny bonus for each step and those with a tiny fee.

    Values that every backup strictly lowers are above the total of every policy, and show that
    every loop loses. Values that one ending policy's backup raises are below that policy's total.
    The search starts from the policy `guess`, in the states from which that ends.
    """
    n_states, n_actions = problem.rewards.shape
    live = np.isfinite(_steps_to(problem.transitions, n_actions, problem.reward_sizes.max(axis=1) > 0))
    # No reward can follow the other states, so reaching one is the end.
    steps = _steps_to(problem.transitions, n_actions, ~live)
    _refuse_loops(steps, np.zeros(n_states, int))
    entries = problem.transitions.tocoo()
    nearer = entries.data * (steps[entries.col] < steps[entries.row // n_actions])
    policy = np.bincount(entries.row, nearer, n_states * n_actions).reshape(-1, n_actions).argmax(axis=1)
    if guess is not None:
        policy = np.where(np.isfinite(_steps_to(problem.chain(guess)[0], 1, ~live)), guess, policy)

    values, policy, iterations = _ending_optimum(problem, live, policy, 0.0)
    bonus = 8 * problem.rounding(magnitude(values))
    upper, _, _ = _ending_optimum(problem, live, policy, bonus)
    lower = _total(problem, live, policy, -bonus)
    rounding = max(problem.rounding(magnitude(upper)), problem.rounding(magnitude(lower)))
    lowered = problem.q_values(upper).max(axis=1) + rounding < upper
    raised = problem.q_values(lower)[np.arange(n_states), policy] - rounding > lower
    width = float((np.maximum(upper, values) - np.minimum(lower, values)).max()) + rounding
    bound = width if (lowered & raised)[live].all() else np.inf
    q_values = problem.q_values(values)
    residual = magnitude(q_values.max(axis=1) - values)
    return (
        values,
        q_values,
        policy,
        Certificate("policy iteration", False, iterations, residual, bound, bound),
    )


def _ending_optimum(
    problem: Problem, live: np.ndarray, policy: np.ndarray, bonus: float
) -> tuple[np.ndarray, np.ndarray, int]:
    for iterations in range(1, len(live) + 100):  # noqa: B007
        values = _total(problem, live, policy, bonus)
        q_values = problem.q_values(values)
        better = q_values.max(axis=1) > q_values[np.arange(len(live)), policy] + 2 * problem.rounding(
            magnitude(values)
        )
        if not better.any():
            break
        policy = np.where(better, q_values.argmax(axis=1), policy)
    return values, policy, iterations


def _total(problem: Problem, live: np.ndarray, policy: np.ndarray, bonus: float) -> np.ndarray:
    transitions, rewards = problem.chain(policy)
    _refuse_loops(_steps_to(transitions, 1, ~live), policy, transitions)
    values = np.zeros(len(live))
    if live.any():
        values[live] = linear_solve(transitions[live][:, live], rewards[live] + bonus)
    return values


def _steps_to(transitions: Any, n_actions: int, targets: np.ndarray) -> np.ndarray:
    """The fewest steps from each state to one of `targets`."""
    if not targets.any():
        return np.full(len(targets), np.inf)
    entries = transitions.tocoo()
    edges = (entries.col.astype(np.int32), (entries.row // n_actions).astype(np.int32))
    backwards = sparse.csr_array((np.ones(entries.nnz), edges), shape=(len(targets),) * 2)
    return np.asarray(
        csgraph.dijkstra(backwards, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
    )


def _refuse_loops(steps: np.ndarray, policy: np.ndarray, chain: Any = None) -> None:
    if np.isfinite(steps).all():
        return
    state = int(np.argmax(steps))
    if chain is not None:
        # Name a state on the loop, not one that merely leads to it.
        seen = set()
        while state not in seen:
            seen.add(state)
            state = int(chain.indices[chain.indptr[state]])
    raise NotCertified(
        f"state {state}, action {policy[state]}: with gamma = 1 the episode can be endless from here, which "
        "float64 cannot certify unless ending is strictly better. Use gamma < 1, or exact=True"
    )
