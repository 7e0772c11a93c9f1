from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.mdp import MDP
from rlspec.reference import continuous_control as reference
from rlspec.reference.matrices import Table, table
from rlspec.reference.policy_gradient import gaussian_entropy, gaussian_log_prob
from rlspec.spec.law import Draw, Relations, at_most, equal, on_mdps, provable
from rlspec.spec.laws.calculus import gradient, integral, nearly, variables


@dataclass(frozen=True)
class _Regulator:
    """A linear-quadratic system, with a linear policy and its cost."""

    system: list[Table]
    gamma: Number
    gain: Table
    cost: Table

    def step(self, state: Table, action: Table) -> tuple[Number, Table]:
        a, b, q, r = self.system
        return -(state @ q @ state + action @ r @ action), a @ state + b @ action

    def value(self, state: Table) -> Number:
        return -(state @ self.cost @ state)

    def q(self, state: Table, action: Table) -> Number:
        reward, reached = self.step(state, action)
        return reward + self.gamma * self.value(reached)


def _drawn_regulator(draw: Draw, optimal: bool) -> _Regulator:
    """Two dimensions and one action, with entries small enough for the drawn gain to stabilise it."""
    dynamics, control, gain = (table(draw(*shape)) / 20 for shape in ((2, 2), (2, 1), (1, 2)))
    system = [dynamics, control, table([[2, 1], [1, 3]]), table([[0.5]])]
    lists, gamma = [x.tolist() for x in system], nx.constant(9) / 10
    if optimal:
        cost, best = reference.lqr_riccati(*lists, gamma)
        return _Regulator(system, gamma, table(best), table(cost))
    return _Regulator(system, gamma, gain, table(reference.lqr_policy_value(*lists, gain.tolist(), gamma)))


def _fixes_q(draw: Draw, target: Callable[[Number, Number, Number], Vector]) -> Relations:
    lqr, state, action = _drawn_regulator(draw, optimal=False), table(draw(2)), table(draw(1))
    reward, reached = lqr.step(state, action)
    yield equal(target(reward, lqr.q(reached, -lqr.gain @ reached), lqr.gamma), [lqr.q(state, action)])


def fixes_the_q_of_a_regulator(draw: Draw) -> Relations:
    """The exact Q of a linear policy on a linear-quadratic system is its fixed point."""
    yield from _fixes_q(draw, lambda r, q, gamma: reference.ddpg_target([r], [q], [False], gamma))


def fixes_the_same_q_if_one_critic_overestimates(draw: Draw) -> Relations:
    """The exact Q of a linear policy is its fixed point, even if one critic overestimates."""
    excess = abs(draw(1)[0])
    yield from _fixes_q(
        draw, lambda r, q, gamma: reference.td3_target([r], [q + excess], [q], [False], gamma)
    )


def never_exceeds_either_critics_target(
    rewards: Vector, next_q1: Vector, next_q2: Vector, terminated: list[bool], gamma: Number
) -> Relations:
    """It is at most each critic's own target."""
    clipped = reference.td3_target(rewards, next_q1, next_q2, terminated, gamma)
    for next_q in (next_q1, next_q2):
        yield at_most(clipped, reference.ddpg_target(rewards, next_q, terminated, gamma))


def is_least_at_the_riccati_gain(draw: Draw) -> Relations:
    """With the optimal critic of a linear-quadratic system, it is least, and flat, at the optimal gain."""
    lqr, states = _drawn_regulator(draw, optimal=True), table(draw(3, 2))

    def loss(gain: Table) -> Number:
        return reference.ddpg_actor_loss([lqr.q(s, -gain @ s) for s in states])

    yield equal(gradient(loss(table([variables(list(lqr.gain[0]))])), 2), 0)
    yield at_most(loss(lqr.gain), loss(lqr.gain + table(draw(1, 2))))


def moves_with_the_range(inputs: dict[str, Any], draw: Draw) -> Relations:
    """Shifting the actions and both bounds shifts the result, so the range's centre adds no noise."""
    (shift,) = draw(1)
    shifted = {name: nx.each(lambda x: x + shift, inputs[name]) for name in ("actions", "low", "high")}
    moved = nx.each(lambda x: x + shift, reference.exploration_action(**inputs))
    yield equal(reference.exploration_action(**inputs | shifted), moved)


def stays_in_range_and_near_the_action(
    actions: Matrix, noise: Matrix, noise_clip: Number, low: Number, high: Number
) -> Relations:
    """It lies in [low, high], within noise_clip of the clipped action."""
    smoothed = reference.td3_target_action(actions, noise, noise_clip, low, high)
    yield at_most(low, smoothed)
    yield at_most(smoothed, high)
    yield at_most(nx.each(lambda x, a: abs(x - nx.clip(a, low, high)), smoothed, actions), noise_clip)


def integrates_to_one(draw: Draw) -> Relations:
    """The density of the action integrates to 1 over (-1, 1)."""
    mean, spread = draw(2)
    log_std = spread / 5

    def mass(u: Number) -> Number:
        (log_prob,) = reference.tanh_gaussian_log_prob([[u]], [[mean]], [[log_std]])
        return nx.exp(log_prob) * gradient(nx.tanh(variables([u])[0]), 1)[0]

    yield nearly(integral(mass, mean, nx.exp(log_std)), 1)


def is_symmetric_and_denser(pre_tanh: Matrix, mean: Matrix, log_std: Matrix) -> Relations:
    """Negating pre_tanh and the mean changes nothing, and squashing never lowers the density."""
    log_probs = reference.tanh_gaussian_log_prob(pre_tanh, mean, log_std)
    mirrored = (nx.each(lambda x: -x, array) for array in (pre_tanh, mean))
    yield equal(reference.tanh_gaussian_log_prob(*mirrored, log_std), log_probs)
    yield at_most(gaussian_log_prob(pre_tanh, mean, log_std), log_probs)


@on_mdps(max_states=3, max_actions=2)
def fixes_the_soft_q(mdp: MDP, behaviour: Matrix, alpha: Number) -> Relations:
    """A policy's soft Q, its discounted rewards and later entropies, is fixed by the expected target."""
    policy, gamma = nx.lift(behaviour), nx.constant(mdp.gamma)
    pairs = [(s, a) for s in range(mdp.n_states) for a in range(mdp.n_actions)]
    entropies = [-nx.total(p * nx.log(p) for p in row) for row in policy]
    onward = {
        (s, a): [
            gamma * sum(o.probability for o in mdp.outcomes[s][a] if o.next_state == to and not o.terminated)
            for to in range(mdp.n_states)
        ]
        for s, a in pairs
    }
    paid = [
        sum(o.probability * o.reward for o in mdp.outcomes[s][a]) + alpha * nx.dot(onward[s, a], entropies)
        for s, a in pairs
    ]
    chain = [[onward[pair][s] * policy[s][a] for s, a in pairs] for pair in pairs]
    q = dict(zip(pairs, nx.fixed_point(chain, paid), strict=True))
    for s, a in pairs:
        expected = nx.total(
            reference.sac_target([reward], [q[to, b]], [q[to, b]], [nx.log(p)], [over], gamma, alpha)[0]
            * p
            * probability
            for probability, to, reward, over in mdp.outcomes[s][a]
            for b, p in enumerate(policy[to])
        )
        yield equal(expected, q[s, a])


def is_td3_at_zero_temperature(inputs: dict[str, Any]) -> Relations:
    """At alpha = 0 it is the clipped double-Q target."""
    shared = {name: x for name, x in inputs.items() if name not in ("next_log_probs", "alpha")}
    yield equal(reference.sac_target(**inputs | {"alpha": 0}), reference.td3_target(**shared))


def is_least_at_the_boltzmann_policy(draw: Draw) -> Relations:
    """For Q = -c (a - m)^2, its expectation is least, and flat, at the Gaussian density exp(Q / alpha)."""
    peak, curvature, alpha = (abs(x) + 1 for x in draw(3))

    def loss(mean: Number, log_std: Number) -> Number:
        # The loss is quadratic in the noise, so its mean over -1 and 1 is its expectation.
        actions = [mean + noise * nx.exp(log_std) for noise in (-1, 1)]
        log_probs = gaussian_log_prob([[a] for a in actions], [[mean]] * 2, [[log_std]] * 2)
        q = [-curvature * (a - peak) ** 2 for a in actions]
        return reference.sac_actor_loss(log_probs, q, q, alpha)

    best = [peak, nx.log(alpha / (2 * curvature)) / 2]
    yield equal(gradient(loss(*variables(best)), 2), 0)
    yield at_most(loss(*best), loss(*draw(2)))


def is_least_at_the_softmax_of_q(logits: Matrix, q1: Matrix, q2: Matrix, alpha: Number) -> Relations:
    """Its least value is -alpha logsumexp(q / alpha), at logits = q / alpha."""
    if alpha > 0:
        best = nx.each(lambda a, b: min(a, b) / alpha, q1, q2)
        least = -alpha * nx.mean(map(nx.logsumexp, best))
        yield equal(reference.sac_discrete_actor_loss(best, q1, q2, alpha), least)
        yield at_most(least, reference.sac_discrete_actor_loss(logits, q1, q2, alpha))


def steers_the_entropy_to_its_target(target_entropy: Number, draw: Draw) -> Relations:
    """Its expected gradient is alpha (entropy - target), so alpha rises while the entropy is too low."""
    log_alpha, log_std = draw(2)
    actions = [[noise * nx.exp(log_std)] for noise in (-1, 1)]
    log_probs = gaussian_log_prob(actions, [[0]] * 2, [[log_std]] * 2)
    loss = reference.sac_temperature_loss([variables([log_alpha])[0]] * 2, log_probs, target_entropy)
    yield equal(gradient(loss, 1), nx.exp(log_alpha) * (gaussian_entropy([[log_std]])[0] - target_entropy))


@provable
def vanishes_at_the_target(log_alpha: Vector, target_entropy: Number) -> Relations:
    """It is zero where every sample's -log_prob is the target."""
    yield equal(
        reference.sac_temperature_loss(log_alpha, [-target_entropy] * len(log_alpha), target_entropy), 0
    )


def is_the_return_of_a_rollout(inputs: dict[str, Any], draw: Draw) -> Relations:
    """A state's value is the discounted reward of three simulated steps, plus the value where they end."""
    *system, gain = (table(x) for name, x in inputs.items() if name != "gamma")
    lqr = _Regulator(system, inputs["gamma"], gain, table(reference.lqr_policy_value(**inputs)))
    state = start = table(draw(len(lqr.cost)))
    earned = 0
    for t in range(3):
        reward, state = lqr.step(state, -gain @ state)
        earned += lqr.gamma**t * reward
    yield equal(lqr.value(start), earned + lqr.gamma**3 * lqr.value(state))


def no_action_does_better(inputs: dict[str, Any], draw: Draw) -> Relations:
    """V* is the Q of the gain's own action, and no other action has a higher Q."""
    cost, gain = map(table, reference.lqr_riccati(**inputs))
    lqr = _Regulator([table(x) for name, x in inputs.items() if name != "gamma"], inputs["gamma"], gain, cost)
    state = table(draw(len(cost)))
    yield equal(lqr.q(state, -gain @ state), lqr.value(state))
    yield at_most(lqr.q(state, table(draw(len(gain))) / 64 - gain @ state), lqr.value(state))


DDPG_TARGET = (fixes_the_q_of_a_regulator,)
DDPG_ACTOR_LOSS = (is_least_at_the_riccati_gain,)
EXPLORATION_ACTION = (moves_with_the_range,)
TD3_TARGET_ACTION = (stays_in_range_and_near_the_action,)
TD3_TARGET = (fixes_the_same_q_if_one_critic_overestimates, never_exceeds_either_critics_target)
TANH_GAUSSIAN_LOG_PROB = (integrates_to_one, is_symmetric_and_denser)
SAC_TARGET = (fixes_the_soft_q, is_td3_at_zero_temperature)
SAC_ACTOR_LOSS = (is_least_at_the_boltzmann_policy,)
SAC_DISCRETE_ACTOR_LOSS = (is_least_at_the_softmax_of_q,)
SAC_TEMPERATURE_LOSS = (steers_the_entropy_to_its_target, vanishes_at_the_target)
LQR_POLICY_VALUE = (is_the_return_of_a_rollout,)
LQR_RICCATI = (no_action_does_better,)
