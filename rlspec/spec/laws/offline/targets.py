from collections.abc import Callable

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.mdp import MDP
from rlspec.reference.offline import (
    Ends,
    bcq_action,
    bcq_target,
    offline_backup_naive,
    offline_backup_penalty,
    offline_backup_seen,
)
from rlspec.spec.law import Relations, at_most, equal
from rlspec.spec.laws.expectations import expected, optimum
from rlspec.spec.record import Inputs


def _chosen(table: Matrix, actions: list[int]) -> Vector:
    return [row[a] for row, a in zip(table, actions, strict=True)]


def a_higher_threshold_gives_up_value(q: Matrix, behaviour_probs: Matrix, threshold: Number) -> Relations:
    """The chosen Q falls as the threshold rises, but never below that of a likeliest action."""
    loose, strict = (_chosen(q, bcq_action(q, behaviour_probs, x)) for x in (threshold, (1 + threshold) / 2))
    yield at_most(strict, loose)
    yield at_most(_chosen(q, [list(probs).index(max(probs)) for probs in behaviour_probs]), strict)


def a_uniform_log_filters_nothing(q: Matrix, threshold: Number) -> Relations:
    """If all actions are equally likely, it is the greedy action."""
    uniform = nx.each(lambda _: nx.constant(1) / len(q[0]), q)
    yield equal(_chosen(q, bcq_action(q, uniform, threshold)), list(map(max, q)))


def falls_as_lam_rises(inputs: Inputs, lam: Number) -> Relations:
    """More weight on the smaller critic never raises the target."""
    yield at_most(bcq_target(**{**inputs, "lam": (1 + lam) / 2}), bcq_target(**inputs))


def _fixes_the_optimal_q(mdp: MDP, target: Callable[[Vector, Matrix, Ends, Number], Vector]) -> Relations:
    q, gamma = optimum(mdp)
    yield equal(expected(mdp, lambda s, a, reward, to, over: target([reward], [q[to]], [over], gamma)[0]), q)


def exact_critics_fix_the_optimal_q(mdp: MDP, lam: Number) -> Relations:
    """With both critics at Q* and every action a candidate, the expected target is Q*."""
    return _fixes_the_optimal_q(mdp, lambda r, q, ends, gamma: bcq_target(r, q, q, ends, gamma, lam))


def fixes_the_optimal_q(mdp: MDP) -> Relations:
    """At Q*, the expected target is Q*."""
    return _fixes_the_optimal_q(mdp, offline_backup_naive)


def unseen_actions_have_no_effect(
    inputs: Inputs, other: Inputs, next_q: Matrix, next_seen: Flags
) -> Relations:
    """The Q values of actions that are not logged change nothing."""
    changed = nx.each(lambda x, y, seen: x if seen else y, next_q, other["next_q"], next_seen)
    yield equal(offline_backup_seen(**{**inputs, "next_q": changed}), offline_backup_seen(**inputs))


def is_at_most_the_naive_target(
    rewards: Vector, next_q: Matrix, next_seen: Flags, terminated: Ends, gamma: Number
) -> Relations:
    """It is at most the naive target, and equals it when every action is logged."""
    naive = offline_backup_naive(rewards, next_q, terminated, gamma)
    yield at_most(offline_backup_seen(rewards, next_q, next_seen, terminated, gamma), naive)
    yield equal(
        offline_backup_seen(rewards, next_q, nx.each(lambda _: True, next_q), terminated, gamma), naive
    )


def four_times_the_data_halves_the_penalty(
    rewards: Vector, next_q: Matrix, counts: Vector, terminated: Ends, gamma: Number, weight: Number
) -> Relations:
    """With four times the counts, the target is half as far below the naive one."""
    naive = offline_backup_naive(rewards, next_q, terminated, gamma)
    few, many = (
        offline_backup_penalty(rewards, next_q, [times * n for n in counts], terminated, gamma, weight)
        for times in (1, 4)
    )
    yield at_most(few, naive)
    yield equal(many, nx.each(lambda x, y: (x + y) / 2, few, naive))


BCQ_ACTION = (a_higher_threshold_gives_up_value, a_uniform_log_filters_nothing)
BCQ_TARGET = (falls_as_lam_rises, exact_critics_fix_the_optimal_q)
OFFLINE_BACKUP_NAIVE = (fixes_the_optimal_q,)
OFFLINE_BACKUP_SEEN = (unseen_actions_have_no_effect, is_at_most_the_naive_target)
OFFLINE_BACKUP_PENALTY = (four_times_the_data_halves_the_penalty,)
