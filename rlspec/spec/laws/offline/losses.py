from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.mdp import MDP, evaluate
from rlspec.reference.offline import (
    Indices,
    awr_loss,
    cql_penalty,
    expectile,
    expectile_loss,
    iql_q_loss,
    iql_value_loss,
    td3_bc_loss,
)
from rlspec.spec.law import Draw, Relations, at_most, equal, on_mdps, provable
from rlspec.spec.laws.expectations import expected

_HALF = nx.constant(0.5)


def balances_both_sides(samples: Matrix, weights: Matrix, tau: Number) -> Relations:
    """tau times the weighted excess above it equals 1 - tau times the weighted shortfall below it."""
    for xs, ws, m in zip(samples, weights, expectile(samples, weights, tau), strict=True):
        above, below = ([nx.hinge(sign * (x - m)) for x in xs] for sign in (1, -1))
        yield equal(tau * nx.dot(ws, above), (1 - tau) * nx.dot(ws, below))


def is_the_mean_at_one_half(samples: Matrix, weights: Matrix) -> Relations:
    """At tau = 1/2 it is the weighted mean."""
    means = [nx.dot(xs, ws) / nx.total(ws) for xs, ws in zip(samples, weights, strict=True)]
    yield equal(expectile(samples, weights, _HALF), means)


def rises_toward_the_largest_sample(samples: Matrix, weights: Matrix, tau: Number) -> Relations:
    """It rises with tau, and never passes the largest sample that has weight."""
    higher = expectile(samples, weights, (1 + tau) / 2)
    yield at_most(expectile(samples, weights, tau), higher)
    yield at_most(
        higher,
        [max(x for x, w in zip(*row, strict=True) if w > 0) for row in zip(samples, weights, strict=True)],
    )


@provable
def is_half_the_squared_error_at_one_half(values: Vector, targets: Vector) -> Relations:
    """At tau = 1/2 it is half the mean squared error."""
    errors = nx.each(lambda value, target: (target - value) ** 2, values, targets)
    yield equal(expectile_loss(values, targets, _HALF), nx.mean(errors) / 2)


def is_least_at_the_expectile(values: Vector, targets: Vector, tau: Number) -> Relations:
    """No constant prediction does better than the targets' expectile."""
    (best,) = expectile([targets], [[1] * len(targets)], tau)
    least = expectile_loss([best] * len(targets), targets, tau)
    for value in values:
        yield at_most(least, expectile_loss([value] * len(targets), targets, tau))


def only_the_smaller_critic_counts(values: Vector, q1: Vector, q2: Vector, tau: Number) -> Relations:
    """Swapping the critics, or raising the larger, changes nothing."""
    loss = iql_value_loss(values, q1, q2, tau)
    yield equal(iql_value_loss(values, q2, q1, tau), loss)
    raised = nx.each(lambda first, second: max(first, second) + 1, q1, q2)
    yield equal(iql_value_loss(values, nx.each(min, q1, q2), raised, tau), loss)


@on_mdps(random_rewards=True)
def is_least_at_the_true_q(mdp: MDP, target: Any, draw: Draw) -> Relations:
    """With V of a policy, an error e in that policy's Q adds exactly e^2 to the expected loss."""
    truth, (error,) = evaluate(mdp, target), draw(1)

    q, gamma = nx.lift([truth.q_values, mdp.gamma])

    def loss(shift: Number) -> Matrix:
        return expected(
            mdp,
            lambda s, a, reward, to, over: iql_q_loss(
                [q[s][a] + shift], [reward], [truth.values[to]], [over], gamma
            ),
        )

    yield equal(loss(error), nx.each(lambda x: x + error**2, loss(0)))


def no_advantage_is_cloning(log_probs: Vector, temperature: Number, max_weight: Number) -> Relations:
    """With no advantage and a cap of at least 1, it is plain behaviour cloning."""
    yield equal(awr_loss(log_probs, [0] * len(log_probs), temperature, max_weight + 1), -nx.mean(log_probs))


def weights_rise_to_the_cap(advantages: Vector, temperature: Number, max_weight: Number) -> Relations:
    """A row's weight rises with its advantage, from 0 to at most `max_weight`."""
    weights = [awr_loss([-1], [x], temperature, max_weight) for x in sorted(advantages)]
    yield at_most([0, *weights], [*weights, max_weight])


def is_a_cross_entropy(q: Matrix) -> Relations:
    """It is minus the log of a probability: over all actions, exp(-penalty) sums to 1."""
    for row in q:
        yield equal(nx.total(nx.exp(-cql_penalty([row], [a])) for a in range(len(row))), 1)


def ignores_a_shift_of_a_row(q: Matrix, actions: Indices, draw: Draw) -> Relations:
    """Adding one number to all of a state's Q values changes nothing."""
    shifted = [[x + shift for x in row] for row, shift in zip(q, draw(len(q)), strict=True)]
    yield equal(cql_penalty(shifted, actions), cql_penalty(q, actions))


def ignores_the_scale_of_q(q: Vector, actions: Matrix, logged_actions: Matrix, alpha: Number) -> Relations:
    """Scaling Q changes nothing, and Q's term is at most alpha in size."""
    loss = td3_bc_loss(q, actions, logged_actions, alpha)
    yield equal(td3_bc_loss([7 * x for x in q], actions, logged_actions, alpha), loss)
    yield at_most(abs(loss - td3_bc_loss(q, actions, logged_actions, 0)), alpha)


EXPECTILE = (balances_both_sides, is_the_mean_at_one_half, rises_toward_the_largest_sample)
EXPECTILE_LOSS = (is_half_the_squared_error_at_one_half, is_least_at_the_expectile)
IQL_VALUE_LOSS = (only_the_smaller_critic_counts,)
IQL_Q_LOSS = (is_least_at_the_true_q,)
AWR_LOSS = (no_advantage_is_cloning, weights_rise_to_the_cap)
CQL_PENALTY = (is_a_cross_entropy, ignores_a_shift_of_a_row)
TD3_BC_LOSS = (ignores_the_scale_of_q,)
