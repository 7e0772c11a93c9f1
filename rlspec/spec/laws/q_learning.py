from collections.abc import Sequence
from itertools import product
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.mdp import MDP, evaluate
from rlspec.reference import q_learning as reference
from rlspec.spec.law import Draw, Relations, at_most, equal, provable, sup_distance
from rlspec.spec.laws.calculus import variables
from rlspec.spec.laws.expectations import expected, optimum


def optimum_is_still_on_average(mdp: MDP, step_size: Number) -> Relations:
    """The expected update leaves Q* where it is."""
    q, gamma = optimum(mdp)

    def updated(s: int, a: int, reward: Number, after: int, over: bool) -> Number:
        (table,) = reference.q_learning_update([q], [s], [a], [reward], [after], [over], gamma, step_size)
        return table[s][a]

    yield equal(expected(mdp, updated), q)


def stays_in_the_range_of_returns(inputs: dict[str, Any], gamma: Number) -> Relations:
    """A table within max |r| / (1 - gamma) of zero stays so."""
    if gamma < 1:
        bound = max(sup_distance(inputs["q"], 0), sup_distance(inputs["rewards"], 0) / (1 - gamma))
        yield at_most(sup_distance(reference.q_learning_update(**inputs), 0), bound)


def optimum_is_the_fixed_point(mdp: MDP, draw: Draw) -> Relations:
    """The expected target of Q* is Q*, and that of any other table is gamma times as close to it."""
    best, gamma = optimum(mdp)

    def backup(q: Matrix) -> Matrix:
        return expected(
            mdp, lambda s, a, r, after, over: reference.dqn_target([r], [q[after]], [over], gamma)[0]
        )

    guess = draw(mdp.n_states, mdp.n_actions)
    yield equal(backup(best), best)
    yield at_most(sup_distance(backup(guess), best), gamma * sup_distance(guess, best))


def never_exceeds_the_dqn_target(
    rewards: Vector, next_q: Matrix, next_q_target: Matrix, terminated: Sequence[bool], gamma: Number
) -> Relations:
    """It is at most the DQN target, and equals it when the two networks agree."""
    plain = reference.dqn_target(rewards, next_q_target, terminated, gamma)
    yield at_most(reference.double_q_target(rewards, next_q, next_q_target, terminated, gamma), plain)
    yield equal(reference.double_q_target(rewards, next_q_target, next_q_target, terminated, gamma), plain)


def evaluates_the_online_policy(mdp: MDP, draw: Draw) -> Relations:
    """The expected target's fixed point is Q^pi, for the policy that is greedy in the online network."""
    online = draw(mdp.n_states, mdp.n_actions)
    q, gamma = nx.lift([evaluate(mdp, [row.index(max(row)) for row in online]).q_values, mdp.gamma])

    def target(s: int, a: int, reward: Number, after: int, over: bool) -> Number:
        return reference.double_q_target([reward], [online[after]], [q[after]], [over], gamma)[0]

    yield equal(expected(mdp, target), q)


def _spoiled(inputs: dict[str, Any], other: dict[str, Any], mask: Flags) -> dict[str, Any]:
    tables = (name for name in ("next_q", "next_q_target") if name in inputs)
    return inputs | {
        x: nx.each(lambda legal, a, b: a if legal else b, mask, inputs[x], other[x]) for x in tables
    }


def illegal_values_change_nothing(
    inputs: dict[str, Any], other: dict[str, Any], next_mask: Flags
) -> Relations:
    """The values of illegal actions change nothing."""
    target = reference.masked_double_q_target if "next_q" in inputs else reference.masked_dqn_target
    yield equal(target(**_spoiled(inputs, other, next_mask)), target(**inputs))


def masked_optimum_is_the_fixed_point(mdp: MDP, draw: Draw) -> Relations:
    """Q* stays the expected target's fixed point when each state gains an illegal action of any value."""
    q, gamma = optimum(mdp)
    extra, mask = draw(mdp.n_states), [False] + [True] * mdp.n_actions

    def target(s: int, a: int, reward: Number, after: int, over: bool) -> Number:
        return reference.masked_dqn_target([reward], [[extra[after], *q[after]]], [mask], [over], gamma)[0]

    yield equal(expected(mdp, target), q)


def no_expected_gradient_at_the_optimum(mdp: MDP) -> Relations:
    """With DQN's targets, the expected gradient at Q* is zero."""
    q, gamma = optimum(mdp)

    def slope(s: int, a: int, reward: Number, after: int, over: bool) -> Number:
        targets = reference.dqn_target([reward], [q[after]], [over], gamma)
        return reference.td_loss([variables(q[s])], [a], targets).partials[a]

    yield equal(expected(mdp, slope), 0)


def is_half_the_squared_loss_within_delta(
    q: Matrix, actions: Vector, targets: Vector, delta: Number
) -> Relations:
    """With unit weights it is at most half the squared loss, and equals it once delta covers every error."""
    half, ones = reference.td_loss(q, actions, targets) / 2, [1] * len(q)
    covering = delta + sup_distance(q, 0) + sup_distance(targets, 0)
    yield at_most(reference.huber_td_loss(q, actions, targets, ones, delta), half)
    yield equal(reference.huber_td_loss(q, actions, targets, ones, covering), half)


def slope_is_the_clipped_error(
    q: Matrix, actions: Vector, targets: Vector, weights: Vector, delta: Number
) -> Relations:
    """A row's gradient is its weight times its error, clipped to [-delta, delta]."""
    for row, action, target, weight in zip(q, actions, targets, weights, strict=True):
        loss = reference.huber_td_loss([variables([row[action]])], [0], [target], [weight], delta)
        yield equal(loss.partials[0], weight * nx.clip(row[action] - target, -delta, delta))


def mixes_the_best_with_the_mean(q: Matrix, epsilon: Number) -> Relations:
    """It sums to 1, and its expected Q is (1 - epsilon) max Q + epsilon mean Q."""
    for probs, row in zip(reference.epsilon_greedy(q, epsilon), q, strict=True):
        yield equal(nx.total(probs), 1)
        yield equal(nx.dot(probs, row), (1 - epsilon) * max(row) + epsilon * nx.mean(row))


def improves_a_soft_policy(mdp: MDP, target: Matrix, epsilon: Number) -> Relations:
    """Acting epsilon-greedily on the Q of an epsilon-soft policy is at least as good in every state."""
    soft = nx.each(lambda p: epsilon / mdp.n_actions + (1 - epsilon) * p, target)
    before = evaluate(mdp, nx.lower(soft))
    greedy = reference.epsilon_greedy(nx.lift(before.q_values), epsilon)
    yield at_most(before.values, evaluate(mdp, nx.lower(greedy)).values)


@provable
def averages_to_the_value(values: Vector, advantages: Matrix) -> Relations:
    """The mean Q is the value, and a constant added to a row's advantages changes nothing."""
    q = reference.dueling_q(values, advantages)
    yield equal(list(map(nx.mean, q)), values)
    yield equal(reference.dueling_q(values, [[x + row[0] for x in row] for row in advantages]), q)


def averages_to_the_plain_layer(inputs: dict[str, Any]) -> Relations:
    """Its mean over the signs of the two noises is the layer without noise."""
    signed = (
        {name: [sign * e for e in inputs[name]] for name, sign in (("input_noise", a), ("output_noise", b))}
        for a, b in product((1, -1), repeat=2)
    )
    mean = nx.each(lambda *ys: nx.mean(ys), *(reference.noisy_linear(**inputs | noise) for noise in signed))
    units = list(zip(inputs["weight_mean"], inputs["bias_mean"], strict=True))
    # As a difference in units of the inputs' size, since the noise cancels only to the balls' precision.
    size = 1 + max(sup_distance(array, 0) for array in inputs.values()) ** 3
    plain = [[nx.dot(w, x) + b for w, b in units] for x in inputs["features"]]
    yield equal(sup_distance(mean, plain) / size, 0)


def runs_from_uniform_to_proportional(priorities: Vector, alpha: Number) -> Relations:
    """It sums to 1, and is uniform at alpha = 0 and proportional at alpha = 1."""
    yield equal(nx.total(reference.priority_probabilities(priorities, alpha)), 1)
    yield equal(reference.priority_probabilities(priorities, 0), nx.constant(1) / len(priorities))
    yield equal(
        reference.priority_probabilities(priorities, 1), [p / nx.total(priorities) for p in priorities]
    )


def undoes_the_priorities(probabilities: Vector, beta: Number) -> Relations:
    """The largest weight is 1, and at beta = 1 every item has the same expected weight."""
    everything = range(len(probabilities))
    yield equal(max(reference.priority_weights(probabilities, everything, beta)), 1)
    full = reference.priority_weights(probabilities, everything, 1)
    yield equal(nx.each(lambda p, w: p * w, probabilities, full), min(probabilities))


@provable
def closes_the_gap_geometrically(target_params: Vector, online_params: Vector, tau: Number) -> Relations:
    """Two updates at the rate tau are one at the rate 1 - (1 - tau)^2, and tau = 1 copies."""
    twice = reference.polyak_update(
        reference.polyak_update(target_params, online_params, tau), online_params, tau
    )
    yield equal(twice, reference.polyak_update(target_params, online_params, 1 - (1 - tau) ** 2))
    yield equal(reference.polyak_update(target_params, online_params, 1), online_params)


Q_LEARNING_UPDATE = (optimum_is_still_on_average, stays_in_the_range_of_returns)
DQN_TARGET = (optimum_is_the_fixed_point,)
DOUBLE_Q_TARGET = (never_exceeds_the_dqn_target, evaluates_the_online_policy)
MASKED_DQN_TARGET = (illegal_values_change_nothing, masked_optimum_is_the_fixed_point)
MASKED_DOUBLE_Q_TARGET = (illegal_values_change_nothing,)
TD_LOSS = (no_expected_gradient_at_the_optimum,)
HUBER_TD_LOSS = (is_half_the_squared_loss_within_delta, slope_is_the_clipped_error)
EPSILON_GREEDY = (mixes_the_best_with_the_mean, improves_a_soft_policy)
DUELING_Q = (averages_to_the_value,)
NOISY_LINEAR = (averages_to_the_plain_layer,)
PRIORITY_PROBABILITIES = (runs_from_uniform_to_proportional,)
PRIORITY_WEIGHTS = (undoes_the_priorities,)
POLYAK_UPDATE = (closes_the_gap_geometrically,)
