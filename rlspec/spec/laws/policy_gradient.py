from collections.abc import Callable
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.mdp import MDP, Trajectory, evaluate, trajectories
from rlspec.reference import policy_gradient as reference
from rlspec.reference.matrices import table
from rlspec.reference.returns import gae
from rlspec.spec.law import Draw, Relations, at_most, equal, on_mdps, provable
from rlspec.spec.laws.calculus import gradient, integral, nearly, variables

_HORIZON = 3


def _density(x: Number, mean: Number, log_std: Number) -> Number:
    return nx.exp(_log_density(x, mean, log_std))


def _log_density(x: Number, mean: Number, log_std: Number) -> Number:
    return reference.gaussian_log_prob([[x]], [[mean]], [[log_std]])[0]


def _tracked(policy: Matrix) -> Matrix:
    """The same policy as weights over their sum, with the weights as its parameters."""
    rows = (variables(row, s * len(row)) for s, row in enumerate(policy))
    return [[weight / nx.total(row) for weight in row] for row in rows]


def _model(mdp: MDP, policy: Matrix) -> tuple[Matrix, Vector]:
    """The discounted chain and the expected rewards of a policy."""
    chain, paid = [[nx.constant(0)] * mdp.n_states for _ in policy], [nx.constant(0)] * mdp.n_states
    for s, choice in enumerate(policy):
        for chance, outcomes in zip(choice, mdp.outcomes[s], strict=True):
            for probability, reached, reward, terminated in outcomes:
                paid[s] += chance * probability * reward
                chain[s][reached] += chance * (0 if terminated else probability * mdp.gamma)
    return chain, paid


def _expected_objective(
    mdp: MDP, policy: Matrix, scores: Callable[[Trajectory], tuple[Vector, Vector]], tail: Vector
) -> Number:
    """The negated loss with step t weighted by gamma^t, plus `tail` at a cut, averaged over all episodes."""
    log_policy = nx.each(nx.log, _tracked(policy))

    def objective(path: Trajectory) -> Number:
        steps = enumerate(zip(path.states, path.actions, strict=True))
        log_probs = [log_policy[s][a] * mdp.gamma**t for t, (s, a) in steps]
        cut = tail[path.next_states[-1]] * mdp.gamma**_HORIZON if path.truncated[-1] else 0
        return cut - reference.reinforce_loss(log_probs, *nx.lift(scores(path))) * len(log_probs)

    return nx.total(
        objective(path) * path.probability for path in trajectories(mdp, policy, _HORIZON, start=0)
    )


@on_mdps(max_states=3, max_actions=2)
def is_unbiased_with_any_state_baseline(mdp: MDP, behaviour: Matrix, draw: Draw) -> Relations:
    """Weighted by gamma^t, the expected estimate is the exact gradient of the finite-horizon value."""
    baseline, size = draw(mdp.n_states), mdp.n_states * mdp.n_actions
    chain, paid = _model(mdp, _tracked(behaviour))
    values = paid
    for _ in range(_HORIZON - 1):
        values = [reward + nx.dot(row, values) for reward, row in zip(paid, chain, strict=True)]

    def scores(path: Trajectory) -> tuple[Vector, Vector]:
        later = (enumerate(path.rewards[t:]) for t in range(len(path.rewards)))
        return [sum(mdp.gamma**k * r for k, r in rest) for rest in later], [baseline[s] for s in path.states]

    estimate = _expected_objective(mdp, behaviour, scores, [nx.constant(0)] * mdp.n_states)
    yield equal(gradient(estimate, size), gradient(values[0], size))


@on_mdps(max_states=3, max_actions=2)
def is_unbiased_with_gae_on_true_values(mdp: MDP, behaviour: Matrix, draw: Draw) -> Relations:
    """With GAE on V^pi, at any lam, the expected estimate plus that of later steps is grad V^pi."""
    truth, lam, size = evaluate(mdp, behaviour).values, abs(draw(1)[0]) / 5, mdp.n_states * mdp.n_actions
    values = nx.fixed_point(*_model(mdp, _tracked(behaviour)))

    def scores(path: Trajectory) -> tuple[Vector, Vector]:
        here, reached = ([truth[s] for s in states] for states in (path.states, path.next_states))
        row = nx.lift([[path.rewards], [here], [reached], [path.terminated], [path.truncated], mdp.gamma])
        return gae(*row, lam)[0], [0] * len(here)

    yield equal(
        gradient(_expected_objective(mdp, behaviour, scores, values), size), gradient(values[0], size)
    )


def lies_between_zero_and_the_uniform_entropy(logits: Matrix) -> Relations:
    """It lies in [0, log A], and the uniform policy attains log A."""
    most = nx.log(len(logits[0]))
    yield at_most(0, reference.categorical_entropy(logits))
    yield at_most(reference.categorical_entropy(logits), most)
    yield equal(reference.categorical_entropy([[row[0]] * len(row) for row in logits]), most)


def is_least_between_equals(logits: Matrix, other_logits: Matrix) -> Relations:
    """It is never negative, and is zero between logits that differ by a constant."""
    yield at_most(0, reference.categorical_kl(logits, other_logits))
    yield equal(reference.categorical_kl(logits, nx.each(lambda x: x + 3, logits)), 0)


def is_the_entropy_deficit_from_uniform(logits: Matrix) -> Relations:
    """The divergence from the uniform policy is log A less the entropy."""
    deficits = [nx.log(len(logits[0])) - entropy for entropy in reference.categorical_entropy(logits)]
    yield equal(reference.categorical_kl(logits, nx.each(lambda _: nx.constant(0), logits)), deficits)


def integrates_to_one(draw: Draw) -> Relations:
    """The density integrates to 1."""
    mean, log_std = draw(2)
    yield nearly(integral(lambda x: _density(x, mean, log_std), mean, nx.exp(log_std)), 1)


def is_the_expected_surprise(draw: Draw) -> Relations:
    """It is the integral of -p log p."""
    mean, log_std = draw(2)
    surprise = integral(
        lambda x: -_density(x, mean, log_std) * _log_density(x, mean, log_std), mean, nx.exp(log_std)
    )
    yield nearly(surprise, reference.gaussian_entropy([[log_std]])[0])


def is_the_expected_log_ratio(draw: Draw) -> Relations:
    """It is the integral of p log(p / q)."""
    first, other = draw(2, 2)
    divergence = integral(
        lambda x: _density(x, *first) * (_log_density(x, *first) - _log_density(x, *other)),
        first[0],
        nx.exp(first[1]),
    )
    yield nearly(divergence, reference.gaussian_kl(*([[x]] for x in (*first, *other)))[0])


def is_a_pessimistic_bound(inputs: dict[str, Any]) -> Relations:
    """It is at least the unclipped loss, and falls as the clip widens."""
    loss = reference.ppo_clip_loss(**inputs)
    ratios = reference.ratios(inputs["log_probs"], inputs["old_log_probs"])
    yield at_most(-nx.dot(ratios, inputs["advantages"]) / len(ratios), loss)
    yield at_most(reference.ppo_clip_loss(**inputs | {"clip": (1 + inputs["clip"]) / 2}), loss)


def starts_along_the_policy_gradient(log_probs: Vector, advantages: Vector, clip: Number) -> Relations:
    """Before the policy moves, its gradient is that of REINFORCE with the same advantages."""
    tracked, size = variables(log_probs), len(log_probs)
    plain = reference.reinforce_loss(tracked, advantages, [0] * size)
    yield equal(
        gradient(reference.ppo_clip_loss(tracked, log_probs, advantages, clip), size), gradient(plain, size)
    )


def bounds_only_negative_advantages(inputs: dict[str, Any]) -> Relations:
    """With no negative advantage it is the clipped loss. No sample costs more than dual_clip |A|."""
    sizes = [abs(advantage) for advantage in inputs["advantages"]]
    single = reference.ppo_clip_loss(inputs["log_probs"], inputs["old_log_probs"], sizes, inputs["clip"])
    yield equal(reference.ppo_dual_clip_loss(**inputs | {"advantages": sizes}), single)
    yield at_most(reference.ppo_dual_clip_loss(**inputs), inputs["dual_clip"] * nx.mean(sizes))


def is_at_least_the_squared_error(
    values: Vector, old_values: Vector, returns: Vector, clip: Number
) -> Relations:
    """It is at least the mean squared error, and equals it before the values move."""
    squared = nx.mean(nx.each(lambda value, target: (value - target) ** 2, values, returns))
    yield at_most(squared, reference.ppo_value_clip_loss(values, old_values, returns, clip))
    yield equal(reference.ppo_value_clip_loss(values, values, returns, clip), squared)


@provable
def is_linear_in_beta(inputs: dict[str, Any]) -> Relations:
    """Each unit of beta adds the mean divergence."""
    raised = reference.ppo_penalty_loss(**inputs | {"beta": inputs["beta"] + 1})
    yield equal(raised - reference.ppo_penalty_loss(**inputs), nx.mean(inputs["kl"]))


def rises_with_the_divergence(beta: Vector, kl: Vector, target_kl: Number) -> Relations:
    """It never falls as the divergence rises, and stays put at the target."""
    higher = reference.adaptive_kl_coefficient(beta, [2 * x for x in kl], target_kl)
    yield at_most(reference.adaptive_kl_coefficient(beta, kl, target_kl), higher)
    yield equal(reference.adaptive_kl_coefficient(beta, [target_kl] * len(beta), target_kl), beta)


def is_the_curvature_of_the_divergence(draw: Draw) -> Relations:
    """Undamped, it is how fast the gradient of the mean divergence changes along the vector."""
    logits, jacobian, vector, reach = draw(2, 3), draw(2, 3, 2), draw(2), nx.constant(2.0**-90)
    moved = table(logits) + table(jacobian) @ table(variables([reach * v for v in vector]))
    slopes = gradient(nx.mean(reference.categorical_kl(logits, moved.tolist())), 2)
    for slope, due in zip(slopes, reference.fisher_vector_product(logits, jacobian, vector, 0), strict=True):
        yield nearly(slope / reach, due)


def solves_the_system_in_d_steps(matrix: Matrix, vector: Vector) -> Relations:
    """After as many steps as there are dimensions, matrix x = vector."""
    solution = reference.conjugate_gradient(matrix, vector, len(vector))
    yield equal([nx.dot(row, solution) for row in matrix], vector)


def every_iterate_ascends(matrix: Matrix, vector: Vector, iterations: Number) -> Relations:
    """x^T matrix x = x^T vector at every iterate, so a truncated solve still points uphill."""
    x = table(reference.conjugate_gradient(matrix, vector, iterations))
    yield equal(x @ table(matrix) @ x, x @ table(vector))


def a_rejected_step_changes_nothing(inputs: dict[str, Any]) -> Relations:
    """If no trial improves, or none is within max_kl, the parameters are unchanged."""
    worse = {"improvements": [-abs(x) for x in inputs["improvements"]]}
    too_far = {"kls": [x + 2 * inputs["max_kl"] for x in inputs["kls"]]}
    for rejected in (worse, too_far):
        yield equal(reference.trpo_line_search(**inputs | rejected), inputs["parameters"])


REINFORCE_LOSS = (is_unbiased_with_any_state_baseline, is_unbiased_with_gae_on_true_values)
CATEGORICAL_ENTROPY = (lies_between_zero_and_the_uniform_entropy,)
CATEGORICAL_KL = (is_least_between_equals, is_the_entropy_deficit_from_uniform)
GAUSSIAN_ENTROPY = (is_the_expected_surprise,)
GAUSSIAN_LOG_PROB = (integrates_to_one,)
GAUSSIAN_KL = (is_the_expected_log_ratio,)
PPO_CLIP_LOSS = (is_a_pessimistic_bound, starts_along_the_policy_gradient)
PPO_DUAL_CLIP_LOSS = (bounds_only_negative_advantages,)
PPO_VALUE_CLIP_LOSS = (is_at_least_the_squared_error,)
PPO_PENALTY_LOSS = (is_linear_in_beta,)
ADAPTIVE_KL_COEFFICIENT = (rises_with_the_divergence,)
FISHER_VECTOR_PRODUCT = (is_the_curvature_of_the_divergence,)
CONJUGATE_GRADIENT = (solves_the_system_in_d_steps, every_iterate_ascends)
TRPO_LINE_SEARCH = (a_rejected_step_changes_nothing,)
