"""Claims about learning from a fixed log."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from itertools import compress
from typing import Any

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.mdp import MDP
from rlspec.mdp.numbers import ONE, ZERO
from rlspec.search.costs import regret_of
from rlspec.search.fixed_points import Table, best_policy_among, greedy_actions, settle_on, transitions
from rlspec.search.inputs import Numbers, Step
from rlspec.search.library.common import Figures, claim_about, has_no_bias, has_no_regret, largest_gap, model


def _best_logged_value(mdp: MDP, counts: Table) -> Fraction:
    return best_policy_among(mdp, [list(compress(range(mdp.n_actions), row)) for row in counts])[1]


def _swept_log(
    mdp: MDP, log: Sequence[Step], weights: Sequence[Fraction], backup: Callable[..., Any], q0: Fraction
) -> Any:
    fixed = nx.lift(
        {"rewards": [x.reward for x in log], "terminated": [x.terminated for x in log], "gamma": mdp.gamma}
    )
    return settle_on(mdp, log, weights, lambda q: backup(**fixed, next_q=[q[x.next_state] for x in log]), q0)


def iql(mdp: MDP, counts: Table, tau: Fraction) -> Figures:
    """With tau < 1, the logged actions that are greedy in IQL's fixed point are the best logged policy."""
    if not all(map(any, counts)):
        return {}
    values = reference.iql_fixed_point(*model(mdp), counts, mdp.gamma, tau)
    q = reference.q_values(*model(mdp), values, mdp.gamma)
    return {
        "IQL's Q": q,
        **regret_of(mdp, greedy_actions(q, allowed=counts), _best_logged_value(mdp, counts)),
    }


def naive_equals_seen(mdp: MDP, log: Sequence[Step]) -> Figures:
    """From a table of zeros, the `naive` backup settles where the `seen` one does."""
    counts = reference.log_counts(
        [x.state for x in log], [x.action for x in log], mdp.n_states, mdp.n_actions
    )
    next_seen = [list(map(bool, counts[step.next_state])) for step in log]
    naive, seen = (
        _swept_log(mdp, log, [ONE] * len(log), backup, ZERO)
        for backup in (
            reference.offline_backup_naive,
            partial(reference.offline_backup_seen, next_seen=next_seen),
        )
    )
    return {"naive": naive, "seen": seen, "bias": largest_gap(naive, seen)}


def penalty_guards(mdp: MDP, root_counts: Table, q0: Fraction, weight: Fraction) -> Figures:
    """A count penalty that finds the best logged policy from q0 = 0 also does so from an optimistic q0 > 0.

    Each pair is logged root_counts^2 times, with its outcomes in their true proportions.
    """
    if not all(map(any, root_counts)):
        return {}
    logged = [row for row in transitions(mdp) if root_counts[row.step.state][row.step.action]]
    log, shares, _ = zip(*logged, strict=True)
    counts = [root_counts[step.state][step.action] ** 2 for step in log]
    backup = partial(reference.offline_backup_penalty, **nx.lift({"counts": counts, "weight": weight}))
    best = _best_logged_value(mdp, root_counts)
    plain, optimistic = (_swept_log(mdp, log, shares, backup, start) for start in (ZERO, q0))
    # From zeros it must prefer only logged actions, and not merely tie with the others.
    chosen = greedy_actions(plain)
    if not all(root_counts[s][a] for s, actions in enumerate(chosen) for a in actions):
        return {}
    if regret_of(mdp, chosen, best)["regret"] > 0:
        return {}
    return {"Q from 0": plain, "Q from q0": optimistic, **regret_of(mdp, greedy_actions(optimistic), best)}


_POSITIVE = Numbers(low="1/10", high=10)
CLAIMS = {
    "iql-finds-best-logged": claim_about(
        iql, has_no_regret, {"tau": Numbers(low="7/10", high="99/100")}, 0.5
    ),
    "naive-equals-seen": claim_about(naive_equals_seen, has_no_bias, effort=0.2),
    "penalty-guards-unseen": claim_about(
        penalty_guards,
        has_no_regret,
        {"root_counts": Numbers("S A", 0, 4, whole=True), "q0": _POSITIVE, "weight": _POSITIVE},
        0.2,
    ),
}
