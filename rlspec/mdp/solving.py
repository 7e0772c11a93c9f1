"""`solve` and `evaluate`: exact where that is quick, and certified float64 beyond."""

from fractions import Fraction
from typing import Any

from rlspec.mdp.exact import MAX_EXACT_STATES, policy_evaluation, policy_iteration
from rlspec.mdp.model import MDP
from rlspec.mdp.numbers import Number, positive
from rlspec.mdp.policies import action_probabilities, float_probabilities
from rlspec.mdp.solution import Evaluation, Solution

EXACT_BY_DEFAULT = 300
# Float64 cannot tell a free loop from one that gains very little, so gamma = 1 stays exact for longer.
EXACT_BY_DEFAULT_UNDISCOUNTED = 1000
_WORTH_A_GUESS = 64


def solve(mdp: MDP, *, exact: bool | None = None, tol: Number | None = None) -> Solution:
    """Optimal values, Q values and policy, with a certificate.

    They are exact up to 300 states (1,000 if gamma = 1) and float64 above; `exact` overrides that.
    Float64 values are within `tol` of the true ones, or NotCertified is raised.
    """
    tolerance = _tolerance(tol)
    if not _is_exact(mdp, exact):
        from rlspec.mdp import floating

        return floating.solve(mdp, tolerance)
    if _WORTH_A_GUESS < mdp.n_states <= MAX_EXACT_STATES:
        from rlspec.mdp import floating

        return policy_iteration(mdp, floating.guess_policy(mdp))
    return policy_iteration(mdp)


def evaluate(mdp: MDP, policy: Any, *, exact: bool | None = None, tol: Number | None = None) -> Evaluation:
    """Values and Q values of a policy, given as actions [S] or probabilities [S,A]. See `solve`."""
    tolerance = _tolerance(tol)
    if _is_exact(mdp, exact):
        return policy_evaluation(mdp, action_probabilities(mdp, policy))
    from rlspec.mdp import floating

    return floating.evaluate(mdp, float_probabilities(mdp, policy), tolerance)


def _is_exact(mdp: MDP, exact: bool | None) -> bool:
    if not isinstance(mdp, MDP):
        raise ValueError(f"expected an MDP, not a {type(mdp).__name__}: see MDP.from_arrays and MDP.load")
    if exact is not None:
        return exact
    return mdp.n_states <= (EXACT_BY_DEFAULT_UNDISCOUNTED if mdp.gamma == 1 else EXACT_BY_DEFAULT)


def _tolerance(tol: Number | None) -> float | None:
    return None if tol is None else float(min(positive(tol, "tol"), Fraction(10**300)))
