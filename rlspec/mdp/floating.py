"""Large MDPs in sparse float64. Each answer carries a bound that allows for rounding, or is refused."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rlspec.mdp import discounted
from rlspec.mdp.model import MDP
from rlspec.mdp.problem import Problem, magnitude
from rlspec.mdp.solution import Certificate, Evaluation, NotCertified, Solution

# Without a `tol`, refuse a bound beyond this times the largest value.
WORST_ACCEPTED = 1e-6
NEARLY_1 = 0.999999


def solve(mdp: MDP, tol: float | None) -> Solution:
    size = mdp.n_states
    values, q_values, policy, certificate = _certified(Problem.of(mdp), tol, mdp.gamma == 1)
    return Solution(*_read_only(values[:size], q_values[:size]), certificate, tuple(policy[:size].tolist()))


def evaluate(mdp: MDP, policy: np.ndarray, tol: float | None) -> Evaluation:
    problem, size = Problem.of(mdp), mdp.n_states
    n_states, n_actions = problem.rewards.shape
    chain = problem.under(np.r_[policy, np.eye(n_states - size, n_actions)])
    values, _, _, certificate = _certified(chain, tol, mdp.gamma == 1)
    certificate = replace(certificate, regret_bound=0.0)
    return Evaluation(*_read_only(values[:size], problem.q_values(values)[:size]), certificate)


def guess_policy(mdp: MDP) -> list[int] | None:
    """A nearly optimal policy, which leaves exact policy iteration few solves to do."""
    try:
        return list(solve(mdp.replace(gamma=min(mdp.gamma, NEARLY_1)), None).policy)
    except ValueError:
        return None


def _certified(
    problem: Problem, tol: float | None, undiscounted: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Certificate]:
    if undiscounted:
        from rlspec.mdp import bracketing

        nearly = replace(problem, gamma=NEARLY_1, gap=1 - NEARLY_1)
        found = bracketing.solve(problem, discounted.solve(nearly, None)[2] if _fits(nearly) else None)
    elif not _fits(problem):
        raise NotCertified("float64 cannot hold these values, or tell this gamma from 1: pass exact=True")
    else:
        found = discounted.solve(problem, tol)
    values, _, _, certificate = found
    allowed = WORST_ACCEPTED * problem.scale(magnitude(values)) if tol is None else tol
    if not certificate.error_bound <= allowed:
        raise NotCertified(
            f"float64 certifies these values only to {certificate.error_bound:.3g}, not {allowed:.3g}: "
            "pass a larger tol, or exact=True"
        )
    return found


def _fits(problem: Problem) -> bool:
    return problem.gap >= 1e-12 and math.isfinite(8 * problem.largest_reward / problem.gap)


def _read_only(values: np.ndarray, q_values: np.ndarray) -> tuple[Any, Any]:
    values.flags.writeable = q_values.flags.writeable = False
    return values, q_values
