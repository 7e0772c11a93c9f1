from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.mdp import MDP, evaluate, solve
from rlspec.reference.dynamic_programming import (
    Transitions,
    bellman_backup,
    bellman_optimality_backup,
    exact_policy_gradient,
    finite_horizon_values,
    occupancy_measure,
    optimal_policy,
    optimal_values,
    policy_iteration,
    policy_values,
    q_values,
    soft_values,
    value_iteration,
)
from rlspec.spec.law import Draw, Relations, at_most, equal, provable, sup_distance
from rlspec.spec.laws.expectations import expected_return
from rlspec.spec.record import Function, Inputs

_HORIZON = 3


def _certain(actions: list[int], rewards: Matrix) -> Matrix:
    return [[int(a == action) for a in range(len(rewards[0]))] for action in actions]


def _flat_dot(first: Matrix, second: Matrix) -> Number:
    return nx.total(map(nx.dot, first, second))


def _shaped(transitions: Transitions, rewards: Matrix, gamma: Number, potential: Vector) -> Matrix:
    gains = q_values(transitions, rewards, potential, gamma)
    return [[gain - here for gain in row] for row, here in zip(gains, potential, strict=True)]


def _model(mdp: MDP) -> Any:
    """Transitions and rewards. A last, absorbing state stands for termination, if the MDP has any."""
    return nx.lift(mdp.to_arrays(exact=True))


@provable
def solves_the_bellman_equation(
    transitions: Transitions, rewards: Matrix, policy: Matrix, gamma: Number
) -> Relations:
    """The values solve the policy's Bellman equation."""
    values = policy_values(transitions, rewards, policy, gamma)
    yield equal(values, list(map(nx.dot, policy, q_values(transitions, rewards, values, gamma))))


def greedy_improves(transitions: Transitions, rewards: Matrix, policy: Matrix, gamma: Number) -> Relations:
    """The policy that is greedy in a policy's values is at least as good in every state."""
    values = policy_values(transitions, rewards, policy, gamma)
    q = q_values(transitions, rewards, values, gamma)
    greedy = _certain([row.index(max(row)) for row in q], rewards)
    yield at_most(values, policy_values(transitions, rewards, greedy, gamma))


def solves_the_optimality_equation(transitions: Transitions, rewards: Matrix, gamma: Number) -> Relations:
    """The values solve Bellman's optimality equation."""
    values = optimal_values(transitions, rewards, gamma)
    yield equal(values, [max(row) for row in q_values(transitions, rewards, values, gamma)])


def shaping_shifts_by_the_potential(
    transitions: Transitions, rewards: Matrix, gamma: Number, draw: Draw
) -> Relations:
    """Potential shaping lowers each state's value by its potential."""
    potential = draw(len(rewards))
    shaped = _shaped(transitions, rewards, gamma, potential)
    values = optimal_values(transitions, rewards, gamma)
    yield equal(optimal_values(transitions, shaped, gamma), nx.each(lambda v, p: v - p, values, potential))


def relabelling_states_relabels_values(transitions: Transitions, rewards: Matrix, gamma: Number) -> Relations:
    """Numbering the states backwards reverses the values."""
    backwards = [[odds[::-1] for odds in outcomes] for outcomes in transitions[::-1]]
    yield equal(
        optimal_values(backwards, rewards[::-1], gamma), optimal_values(transitions, rewards, gamma)[::-1]
    )


def turns_a_policys_v_into_its_q(mdp: MDP, target: Any) -> Relations:
    """From the V of a policy it gives the Q of that policy."""
    truth, (transitions, rewards) = evaluate(mdp, target), _model(mdp)
    values = nx.lift([*truth.values, 0][: len(rewards)])
    yield equal(
        q_values(transitions, rewards, values, nx.constant(mdp.gamma))[: mdp.n_states], truth.q_values
    )


def _backup_laws(backup: Function) -> tuple[Function, ...]:
    def contracts(inputs: Inputs, other: Inputs, values: Vector, gamma: Number) -> Relations:
        """It brings any two value functions closer by the factor gamma, in the max norm."""
        after = sup_distance(backup(**inputs), backup(**{**inputs, "values": other["values"]}))
        yield at_most(after, gamma * sup_distance(values, other["values"]))

    def is_monotone(inputs: Inputs, other: Inputs, values: Vector) -> Relations:
        """Raising values never lowers the result."""
        yield at_most(backup(**inputs), backup(**{**inputs, "values": nx.each(max, values, other["values"])}))

    def discounts_a_constant(inputs: Inputs, values: Vector, gamma: Number) -> Relations:
        """Adding 1 to every value adds gamma to the result."""
        raised = backup(**{**inputs, "values": [value + 1 for value in values]})
        yield equal(raised, nx.each(lambda x: x + gamma, backup(**inputs)))

    return contracts, is_monotone, discounts_a_constant


def no_policy_backs_up_more(inputs: Inputs, draw: Draw, rewards: Matrix) -> Relations:
    """It is at least the backup of any policy."""
    weights = nx.each(lambda x: abs(x) + 1, draw(len(rewards), len(rewards[0])))
    policy = [[w / nx.total(row) for w in row] for row in weights]
    yield at_most(bellman_backup(**inputs, policy=policy), bellman_optimality_backup(**inputs))


def agrees_with_the_mdp_solver(mdp: MDP) -> Relations:
    """On an MDP with terminations and random rewards, it is what `rlspec.solve` certifies."""
    yield equal(optimal_values(*_model(mdp), nx.constant(mdp.gamma))[: mdp.n_states], solve(mdp).values)


def earns_the_optimal_values(transitions: Transitions, rewards: Matrix, gamma: Number) -> Relations:
    """Its value is V* in every state."""
    policy = _certain(optimal_policy(transitions, rewards, gamma), rewards)
    yield equal(
        policy_values(transitions, rewards, policy, gamma), optimal_values(transitions, rewards, gamma)
    )


def survives_shaping(transitions: Transitions, rewards: Matrix, gamma: Number, draw: Draw) -> Relations:
    """A policy that is optimal under potential shaping is optimal without it."""
    policy = _certain(
        optimal_policy(transitions, _shaped(transitions, rewards, gamma, draw(len(rewards))), gamma), rewards
    )
    yield equal(
        policy_values(transitions, rewards, policy, gamma), optimal_values(transitions, rewards, gamma)
    )


def sweeps_approach_it(transitions: Transitions, rewards: Matrix, gamma: Number, draw: Draw) -> Relations:
    """After a sweep that moves values by d, they are within d gamma / (1 - gamma) of it."""
    best, before = value_iteration(transitions, rewards, gamma)[0], draw(len(rewards))
    for _ in range(_HORIZON):
        after = bellman_optimality_backup(transitions, rewards, before, gamma)
        yield at_most(sup_distance(after, best), sup_distance(after, before) * gamma / (1 - gamma))
        before = after


def no_action_improves_it(transitions: Transitions, rewards: Matrix, gamma: Number) -> Relations:
    """The values are the policy's own, and no action looks better than them."""
    values, actions = policy_iteration(transitions, rewards, gamma)
    yield equal(values, policy_values(transitions, rewards, _certain(actions, rewards), gamma))
    yield equal(values, bellman_optimality_backup(transitions, rewards, values, gamma))


def is_within_the_entropy_of_the_optimum(
    transitions: Transitions, rewards: Matrix, gamma: Number, alpha: Number
) -> Relations:
    """It lies between V* and V* + alpha log(A) / (1 - gamma)."""
    hard, soft = optimal_values(transitions, rewards, gamma), soft_values(transitions, rewards, gamma, alpha)
    yield at_most(hard, soft)
    yield at_most(soft, [value + alpha * nx.log(len(rewards[0])) / (1 - gamma) for value in hard])


def without_rewards_it_is_pure_entropy(
    transitions: Transitions, rewards: Matrix, gamma: Number, alpha: Number
) -> Relations:
    """With no rewards it is alpha log(A) / (1 - gamma)."""
    nothing = nx.each(lambda _: 0, rewards)
    yield equal(
        soft_values(transitions, nothing, gamma, alpha), alpha * nx.log(len(rewards[0])) / (1 - gamma)
    )


def no_policy_earns_more_in_time(mdp: MDP, target: Any) -> Relations:
    """No policy expects more over all trajectories of that length. With one action they are equal."""
    best = finite_horizon_values(*_model(mdp), nx.constant(mdp.gamma), _HORIZON)
    for s in range(mdp.n_states):
        earned = expected_return(mdp, target, _HORIZON, s)
        yield (equal if mdp.n_actions == 1 else at_most)(earned, best[s])


def tends_to_the_optimal_values(
    transitions: Transitions, rewards: Matrix, gamma: Number, horizon: int
) -> Relations:
    """For gamma < 1 it is within gamma^horizon max |V*| of V*."""
    if gamma < 1:
        best = optimal_values(transitions, rewards, gamma)
        gap = sup_distance(finite_horizon_values(transitions, rewards, gamma, horizon), best)
        yield at_most(gap, gamma**horizon * sup_distance(best, 0))


@provable
def is_a_distribution(inputs: Inputs) -> Relations:
    """It sums to 1."""
    yield equal(nx.total(map(nx.total, occupancy_measure(**inputs))), 1)


def gives_the_performance_difference(
    transitions: Transitions, policy: Matrix, start: Vector, gamma: Number, other: Inputs, draw: Draw
) -> Relations:
    """A policy beats another by the other's advantages, weighted by its own occupancy, over 1 - gamma."""
    rewards = draw(len(policy), len(policy[0]))
    mine, theirs = (policy_values(transitions, rewards, x, gamma) for x in (policy, other["policy"]))
    # Advantages are the rewards shaped by the other policy's values.
    gain = _flat_dot(
        occupancy_measure(transitions, policy, start, gamma), _shaped(transitions, rewards, gamma, theirs)
    )
    yield equal(nx.dot(start, mine) - nx.dot(start, theirs), gain / (1 - gamma))


def sums_to_zero_in_each_state(inputs: Inputs) -> Relations:
    """Each state's entries sum to 0, since shifting its logits changes nothing."""
    yield equal(list(map(nx.total, exact_policy_gradient(**inputs))), 0)


def ignores_shaping(
    inputs: Inputs, transitions: Transitions, rewards: Matrix, gamma: Number, draw: Draw
) -> Relations:
    """Potential shaping does not change it."""
    shaped = _shaped(transitions, rewards, gamma, draw(len(rewards)))
    yield equal(exact_policy_gradient(**{**inputs, "rewards": shaped}), exact_policy_gradient(**inputs))


Q_VALUES = (turns_a_policys_v_into_its_q,)
BELLMAN_BACKUP = _backup_laws(bellman_backup)
BELLMAN_OPTIMALITY_BACKUP = (*_backup_laws(bellman_optimality_backup), no_policy_backs_up_more)
POLICY_VALUES = (solves_the_bellman_equation, greedy_improves)
OPTIMAL_VALUES = (
    solves_the_optimality_equation,
    shaping_shifts_by_the_potential,
    relabelling_states_relabels_values,
    agrees_with_the_mdp_solver,
)
OPTIMAL_POLICY = (earns_the_optimal_values, survives_shaping)
VALUE_ITERATION = (sweeps_approach_it,)
POLICY_ITERATION = (no_action_improves_it,)
SOFT_VALUES = (is_within_the_entropy_of_the_optimum, without_rewards_it_is_pure_entropy)
FINITE_HORIZON_VALUES = (no_policy_earns_more_in_time, tends_to_the_optimal_values)
OCCUPANCY_MEASURE = (is_a_distribution, gives_the_performance_difference)
EXACT_POLICY_GRADIENT = (sums_to_zero_in_each_state, ignores_shaping)
