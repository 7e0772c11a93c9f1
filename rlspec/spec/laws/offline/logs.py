from itertools import takewhile
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.mdp import MDP, Trajectory, evaluate, trajectories
from rlspec.reference.dynamic_programming import Transitions, optimal_values, policy_values
from rlspec.reference.offline import (
    Ends,
    Indices,
    fitted_q_evaluation,
    importance_sampling_value,
    iql_fixed_point,
    log_counts,
    log_coverage,
)
from rlspec.spec.law import Relations, at_most, equal, on_mdps, sup_distance
from rlspec.spec.laws.expectations import expected_return
from rlspec.spec.record import Inputs

_HORIZON = 3


def joined_logs_add(inputs: Inputs, other: Inputs, n_states: int, n_actions: int) -> Relations:
    """The counts sum to the log's length, and those of two logs joined are the sum of their own."""
    counts = log_counts(**inputs)
    yield equal(sum(map(sum, counts)), len(inputs["states"]))
    joined = log_counts(
        inputs["states"] + other["states"], inputs["actions"] + other["actions"], n_states, n_actions
    )
    yield equal(joined, nx.each(lambda x, y: x + y, counts, log_counts(**other)))


def more_data_never_covers_less(counts: Matrix, other: Inputs) -> Relations:
    """Adding a log never lowers it, repeating one never raises it, and it is at most 1."""
    joined = log_coverage(nx.each(lambda x, y: x + y, counts, other["counts"]))
    yield at_most([log_coverage(counts), joined], [joined, 1])
    yield equal(log_coverage(nx.each(lambda x: 2 * x, counts)), log_coverage(counts))


def is_the_logs_value_at_one_half(
    transitions: Transitions, rewards: Matrix, counts: Matrix, gamma: Number
) -> Relations:
    """At tau = 1/2 it is the value of the policy that made the log."""
    behaviour = [[n / (nx.total(row) or 1) for n in row] for row in counts]
    yield equal(
        iql_fixed_point(transitions, rewards, counts, gamma, nx.constant(0.5)),
        policy_values(transitions, rewards, behaviour, gamma),
    )


def rises_toward_the_best_logged_actions(
    transitions: Transitions, rewards: Matrix, counts: Matrix, gamma: Number, tau: Number
) -> Relations:
    """It rises with tau toward the best value that logged actions reach, within a multiple of 1 - tau."""
    model, paid = [], []
    for s, row in enumerate(counts):
        # An unlogged action is replaced by the commonest, and an unlogged state absorbs for nothing.
        logged = [a if n else list(row).index(max(row)) for a, n in enumerate(row)]
        model.append(
            [transitions[s][a] if any(row) else [int(to == s) for to in range(len(counts))] for a in logged]
        )
        paid.append([rewards[s][a] if any(row) else 0 for a in logged])
    best = optimal_values(model, paid, gamma)
    multiple = 2 * sup_distance(rewards, 0) * max(map(nx.total, counts)) / (1 - gamma) ** 2
    taus = [1 - (1 - tau) / divisor for divisor in (1, 2, 2**120)]
    values = [iql_fixed_point(transitions, rewards, counts, gamma, x) for x in taus]
    yield at_most(values, [*values[1:], best])
    for x, found in zip(taus, values, strict=True):
        yield at_most(sup_distance(found, best), multiple * (1 - x) / x)


def unlogged_actions_have_no_effect(inputs: Inputs, other: Inputs, counts: Matrix) -> Relations:
    """The rewards and transitions of a pair with no count change nothing."""
    changed = {
        name: [
            [mine if n else theirs for mine, theirs, n in zip(*rows, strict=True)]
            for rows in zip(inputs[name], other[name], counts, strict=True)
        ]
        for name in ("transitions", "rewards")
    }
    yield equal(iql_fixed_point(**{**inputs, **changed}), iql_fixed_point(**inputs))


def is_unbiased(mdp: MDP, target: Any, behaviour: Any) -> Relations:
    """Over all episodes of the behaviour policy, its mean is the target policy's expected return."""

    def estimate(path: Trajectory) -> Number:
        ratios = (target[s][a] / behaviour[s][a] for s, a in zip(path.states, path.actions, strict=True))
        # From an action that the target never takes, every weight is 0.
        logs = list(map(nx.log, takewhile(bool, ratios)))
        rows = ([row[: len(logs)]] for row in (path.rewards, logs, path.terminated, path.truncated))
        return importance_sampling_value(*rows, nx.constant(mdp.gamma))

    due = expected_return(mdp, target, _HORIZON)
    yield equal(
        nx.total(estimate(path) * path.probability for path in trajectories(mdp, behaviour, _HORIZON)), due
    )


def regression_changes_nothing(
    inputs: Inputs,
    states: Indices,
    actions: Indices,
    rewards: Vector,
    next_states: Indices,
    terminated: Ends,
    policy: Matrix,
    gamma: Number,
) -> Relations:
    """For each pair, the TD errors of its logged steps sum to zero."""
    q = fitted_q_evaluation(**inputs)
    errors = nx.each(lambda _: 0, q)
    for s, a, reward, to, over in zip(states, actions, rewards, next_states, terminated, strict=True):
        errors[s][a] += reward + (0 if over else gamma * nx.dot(policy[to], q[to])) - q[s][a]
    yield equal(errors, 0)


@on_mdps(deterministic=True)
def a_complete_log_gives_the_true_q(mdp: MDP, target: Any) -> Relations:
    """On a log of every pair of a deterministic MDP, it is the policy's true Q."""
    steps = [
        (s, a, nx.constant(outcome.reward), outcome.next_state, outcome.terminated)
        for s, row in enumerate(mdp.outcomes)
        for a, (outcome,) in enumerate(row)
    ]
    found = fitted_q_evaluation(*zip(*steps, strict=True), nx.lift(target), nx.constant(mdp.gamma))
    yield equal(found, evaluate(mdp, target).q_values)


LOG_COUNTS = (joined_logs_add,)
LOG_COVERAGE = (more_data_never_covers_less,)
IQL_FIXED_POINT = (
    is_the_logs_value_at_one_half,
    rises_toward_the_best_logged_actions,
    unlogged_actions_have_no_effect,
)
IMPORTANCE_SAMPLING_VALUE = (is_unbiased,)
FITTED_Q_EVALUATION = (regression_changes_nothing, a_complete_log_gives_the_true_q)
