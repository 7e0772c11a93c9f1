import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.mdp import MDP, evaluate, trajectories
from rlspec.reference.returns import (
    discounted_return,
    gae,
    n_step_return,
    normalize_advantages,
    retrace,
    td_lambda,
    vtrace,
)
from rlspec.spec.law import Draw, Relations, at_most, equal, on_mdps, provable
from rlspec.spec.record import Function, call_with
from rlspec.spec.trajectories import bootstraps, either, last_step


@provable
def lam_zero_is_the_td_error(
    rewards: Matrix, values: Matrix, next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number
) -> Relations:
    """At lam = 0 the advantage is the TD error."""
    errors = nx.each(
        lambda r, v, after: r + gamma * after - v, rewards, values, bootstraps(next_values, terminated)
    )
    yield equal(gae(rewards, values, next_values, terminated, truncated, gamma, 0), errors)


@provable
def lam_one_is_the_return_less_the_value(
    rewards: Matrix, values: Matrix, next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number
) -> Relations:
    """At lam = 1 the advantage is the bootstrapped return, less the value."""
    advantages = gae(rewards, values, next_values, terminated, truncated, gamma, 1)
    after = bootstraps(next_values, terminated)
    for b, ended in enumerate(either(terminated, truncated)):
        for t, value in enumerate(values[b]):
            end = last_step(ended, t)
            earned = nx.total(gamma ** (k - t) * rewards[b][k] for k in range(t, end + 1))
            yield equal(advantages[b][t], earned + gamma ** (end + 1 - t) * after[b][end] - value)


def _joined(first: Any, second: Any) -> Any:
    """Rows end to end. V-trace gives a tuple of arrays, and a hyperparameter stays as it is."""
    if isinstance(first, tuple):
        return tuple(map(_joined, first, second))
    return [a + b for a, b in zip(first, second, strict=True)] if isinstance(first, list) else first


def _joining(estimator: Function) -> Function:
    def joined_episodes_equal_each_alone(inputs: dict[str, Any], other: dict[str, Any]) -> Relations:
        """Two rows joined at a time-out give what each gives alone."""
        first = inputs | {"truncated": [[*row[:-1], True] for row in inputs["truncated"]]}
        joined = {name: _joined(first[name], other[name]) for name in inputs}
        yield equal(estimator(**joined), _joined(estimator(**inputs), estimator(**other)))

    return joined_episodes_equal_each_alone


def _mean_over_paths(
    estimate: Callable[[dict[str, Any]], Number],
    mdp: MDP,
    behaviour: Matrix,
    target: Matrix,
    truth: Any,
    **start: int,
) -> Number:
    """The mean of estimate(row) over every path of three steps, with the values of `truth` along it."""
    terms = []
    for path in trajectories(mdp, behaviour, 3, **start):
        pairs = list(zip(path.states, path.actions, strict=True))
        # A forced first action may be one that the behaviour never takes.
        ratios = [target[s][a] / (behaviour[s][a] or 1) for s, a in pairs]
        row = {
            "rewards": [path.rewards],
            "values": [[truth.values[s] for s in path.states]],
            "q": [[truth.q_values[s][a] for s, a in pairs]],
            "next_values": [[truth.values[s] for s in path.next_states]],
            "log_ratios": [[nx.log(ratio) if ratio else -math.inf for ratio in ratios]],
            "terminated": [path.terminated],
            "truncated": [path.truncated],
            "gamma": mdp.gamma,
        }
        terms.append(estimate(nx.lift(row)) * path.probability)
    return nx.total(terms)


def _on_policy(estimator: Function) -> Function:
    @on_mdps(max_states=3, max_actions=2)
    def true_values_are_the_fixed_point(mdp: MDP, target: Matrix, inputs: dict[str, Any]) -> Relations:
        """With next_values = V^pi, the expected return of the paths of pi is V^pi."""
        truth = evaluate(mdp, target)
        for state, value in enumerate(truth.values):
            mean = _mean_over_paths(
                lambda row: call_with(estimator, inputs | row)[0][0], mdp, target, target, truth, start=state
            )
            yield equal(mean, value)

    return true_values_are_the_fixed_point


@on_mdps(max_states=3, max_actions=2)
def true_values_give_the_true_advantage(mdp: MDP, target: Matrix, lam: Number) -> Relations:
    """With V = V^pi, the expected estimate is Q^pi - V^pi for every lam."""
    truth = evaluate(mdp, target)

    def estimate(row: dict[str, Any]) -> Number:
        return call_with(gae, row | {"lam": lam})[0][0]

    for action, q in enumerate(truth.q_values[0]):
        mean = _mean_over_paths(estimate, mdp, target, target, truth, start=0, first_action=action)
        yield equal(mean, q - truth.values[0])


@provable
def a_window_as_long_as_the_row_changes_nothing(
    rewards: Matrix, next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number
) -> Relations:
    """The discounted return is the n-step return at n = T."""
    row = rewards, next_values, terminated, truncated, gamma
    yield equal(n_step_return(*row, len(rewards[0])), discounted_return(*row))


@provable
def the_limits_of_lam(
    rewards: Matrix, next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number
) -> Relations:
    """TD(0) is the 1-step return, and TD(1) the discounted return."""
    row = rewards, next_values, terminated, truncated, gamma
    yield equal(td_lambda(*row, 0), n_step_return(*row, 1))
    yield equal(td_lambda(*row, 1), discounted_return(*row))


@provable
def gae_plus_the_value_is_td_lambda(inputs: dict[str, Any]) -> Relations:
    """The advantage plus the value is the lambda-return."""
    returns = nx.each(lambda advantage, value: advantage + value, gae(**inputs), inputs["values"])
    yield equal(returns, call_with(td_lambda, inputs))


def on_policy_vtrace_is_td_lambda(inputs: dict[str, Any], c_max: Number) -> Relations:
    """With ratios of 1 and rho_max >= 1, the targets are lambda-returns at lam = min(1, c_max)."""
    on_policy = {"log_ratios": nx.each(lambda _: 0, inputs["rewards"]), "rho_max": max(1, inputs["rho_max"])}
    yield equal(vtrace(**inputs | on_policy)[0], call_with(td_lambda, inputs | {"lam": min(1, c_max)}))


@on_mdps(max_states=3, max_actions=2)
def vtrace_has_its_papers_fixed_point(
    mdp: MDP, target: Matrix, behaviour: Matrix, rho_max: Number, c_max: Number
) -> Relations:
    """Under mu, the fixed point is the value V of the policy proportional to min(rho_max mu, pi).

    The expected advantage of an action is then rho (Q - V) of that policy.
    """
    most = Fraction(nx.constant(rho_max).plain())
    kept = nx.each(lambda mu, pi: min(most * mu, pi), behaviour, target)
    truth = evaluate(mdp, [[weight / sum(row) for weight in row] for row in kept])

    def mean(output: int, **start: int) -> Number:
        def estimate(row: dict[str, Any]) -> Number:
            return call_with(vtrace, row | {"rho_max": rho_max, "c_max": c_max})[output][0][0]

        return _mean_over_paths(estimate, mdp, behaviour, target, truth, start=0, **start)

    yield equal(mean(0), truth.values[0])
    for action, q in enumerate(truth.q_values[0]):
        yield equal(
            mean(1, first_action=action), kept[0][action] / behaviour[0][action] * (q - truth.values[0])
        )


@on_mdps(max_states=3, max_actions=2)
def retrace_has_the_true_q_as_its_fixed_point(
    mdp: MDP, target: Matrix, behaviour: Matrix, lam: Number
) -> Relations:
    """With q = Q^pi and next_values = V^pi, the expected target under any behaviour is Q^pi."""
    truth = evaluate(mdp, target)

    def estimate(row: dict[str, Any]) -> Number:
        return call_with(retrace, row | {"lam": lam})[0][0]

    for action, q in enumerate(truth.q_values[0]):
        yield equal(
            _mean_over_paths(estimate, mdp, behaviour, target, truth, start=0, first_action=action), q
        )


def the_limits_of_retrace(inputs: dict[str, Any], q: Matrix) -> Relations:
    """At lam = 0 it is the 1-step return. With ratios of 1 and next_values[t] = q[t+1] it is TD(lambda)."""
    yield equal(retrace(**inputs | {"lam": 0}), call_with(n_step_return, inputs | {"n": 1}))
    following = [[*row[1:], row[0]] for row in q]
    sarsa = inputs | {"log_ratios": nx.each(lambda _: 0, q), "next_values": following}
    yield equal(retrace(**sarsa), call_with(td_lambda, sarsa))


def mean_zero_and_variance_one(advantages: Vector, eps: Number) -> Relations:
    """The mean is 0. The sample variance is at most 1, and is 1 at eps = 0 unless all entries are equal."""
    result = normalize_advantages(advantages, eps)
    yield equal(nx.total(result), 0)
    yield at_most(nx.dot(result, result), len(result) - 1)
    if min(advantages) < max(advantages):
        unit = normalize_advantages(advantages, 0)
        yield equal(nx.dot(unit, unit), len(unit) - 1)


def units_do_not_matter(advantages: Vector, eps: Number, draw: Draw) -> Relations:
    """Adding a constant changes nothing, nor does scaling the advantages and eps alike."""
    shift, root = draw(2)
    scale = 1 + root * root
    moved = normalize_advantages([scale * x + shift for x in advantages], scale * eps)
    yield equal(moved, normalize_advantages(advantages, eps))


GAE = (
    lam_zero_is_the_td_error,
    lam_one_is_the_return_less_the_value,
    gae_plus_the_value_is_td_lambda,
    _joining(gae),
    true_values_give_the_true_advantage,
)
DISCOUNTED_RETURN = (
    a_window_as_long_as_the_row_changes_nothing,
    _joining(discounted_return),
    _on_policy(discounted_return),
)
N_STEP_RETURN = (_joining(n_step_return), _on_policy(n_step_return))
TD_LAMBDA = (the_limits_of_lam, _joining(td_lambda), _on_policy(td_lambda))
VTRACE = (on_policy_vtrace_is_td_lambda, _joining(vtrace), vtrace_has_its_papers_fixed_point)
RETRACE = (the_limits_of_retrace, _joining(retrace), retrace_has_the_true_q_as_its_fixed_point)
NORMALIZE_ADVANTAGES = (mean_zero_and_variance_one, units_do_not_matter)
