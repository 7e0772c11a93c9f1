"""Q-learning and distributions of returns."""

import math

from .arrays import portable


def backup(xp, rewards, next_values, terminated, gamma):
    return rewards + (1 - xp.cast(terminated, rewards.dtype)) * gamma * next_values


def huber(xp, errors, delta):
    """optax's form, which never squares a large error."""
    quadratic = xp.clip(abs(errors), None, delta)
    return 0.5 * quadratic**2 + delta * (abs(errors) - quadratic)


def atoms(xp, probs, v_min, v_max):
    return xp.linspace(v_min, v_max, probs.shape[-1], dtype=probs.dtype)


@portable("numpy", "jit")
def epsilon_greedy(xp, q, epsilon):
    best = xp.cast(q == xp.amax(q, 1)[:, None], q.dtype)
    return (1 - epsilon) * best / best.sum(1)[:, None] + epsilon / q.shape[1]


@portable("numpy", "aot_eager")
def dueling_q(xp, values, advantages):
    return (values - advantages.mean(1))[:, None] + advantages


@portable("numpy")
def noisy_linear(xp, features, weight_mean, weight_scale, bias_mean, bias_scale, input_noise, output_noise):
    """DQN Zoo's order, which never builds the noisy matrix."""
    into, out = (xp.sign(e) * xp.sqrt(abs(e)) for e in (input_noise, output_noise))
    return features @ weight_mean.T + bias_mean + ((features * into) @ weight_scale.T + bias_scale) * out


@portable("numpy", "jit")
def priority_probabilities(xp, priorities, alpha):
    return priorities**alpha / (priorities**alpha).sum()


@portable("numpy", "jit")
def priority_weights(xp, probabilities, indices, beta):
    return (probabilities.min() / probabilities[indices]) ** beta


@portable("numpy", "jit", "inductor")
def polyak_update(xp, target_params, online_params, tau):
    return tau * online_params + (1 - tau) * target_params


@portable("numpy")
def q_learning_update(xp, q, states, actions, rewards, next_states, terminated, gamma, step_size):
    rows, (_, n_states, n_actions) = xp.arange(len(q)), q.shape
    errors = (
        backup(xp, rewards, xp.amax(q[rows, next_states], 1), terminated, gamma) - q[rows, states, actions]
    )
    visited = xp.one_hot(states * n_actions + actions, n_states * n_actions, q.dtype)
    return q + (step_size * errors[:, None] * visited).reshape(q.shape)


@portable("numpy", "jit", "inductor")
def dqn_target(xp, rewards, next_q_target, terminated, gamma):
    return xp.amax(backup(xp, rewards[:, None], next_q_target, terminated[:, None], gamma), 1)


@portable("float64", "jit", "aot_eager")
def double_q_target(xp, rewards, next_q, next_q_target, terminated, gamma):
    chosen = xp.one_hot(next_q.argmax(1), next_q.shape[1], next_q.dtype)
    return backup(xp, rewards, (chosen * next_q_target).sum(1), terminated, gamma)


@portable("numpy", "jit")
def masked_dqn_target(xp, rewards, next_q_target, next_mask, terminated, gamma):
    legal = xp.where(next_mask, next_q_target, xp.amin(next_q_target, 1)[:, None])
    return backup(xp, rewards, xp.amax(legal, 1), terminated, gamma)


@portable("numpy", "jit")
def masked_double_q_target(xp, rewards, next_q, next_q_target, next_mask, terminated, gamma):
    chosen = xp.where(next_mask, next_q, -math.inf).argmax(1)
    return backup(xp, rewards, xp.pick(next_q_target, chosen), terminated, gamma)


@portable("numpy", "jit", "aot_eager")
def td_loss(xp, q, actions, targets):
    return (((q * xp.one_hot(actions, q.shape[1], q.dtype)).sum(1) - xp.constant(targets)) ** 2).mean()


@portable("numpy", "jit")
def huber_td_loss(xp, q, actions, targets, weights, delta):
    return (xp.constant(weights) * huber(xp, xp.constant(targets) - xp.pick(q, actions), delta)).mean()


@portable("numpy", "jit")
def categorical_projection(xp, probs, rewards, discounts, v_min, v_max):
    size = probs.shape[1]
    returns = xp.clip(rewards[:, None] + discounts[:, None] * atoms(xp, probs, v_min, v_max), v_min, v_max)
    positions = (returns - v_min) / ((v_max - v_min) / (size - 1))
    shares = xp.clip(1 - abs(positions[..., None] - xp.arange(size, dtype=probs.dtype)), 0, 1)
    return xp.einsum("bj,bji->bi", probs, shares)


@portable("numpy", "inductor")
def categorical_cross_entropy(xp, logits, target_probs):
    return -(xp.constant(target_probs) * xp.log_softmax(logits, 1)).sum(1).mean()


@portable("numpy")
def quantile_huber_loss(xp, quantiles, targets, kappa):
    levels = ((xp.arange(quantiles.shape[1], dtype=quantiles.dtype) + 0.5) / quantiles.shape[1])[:, None]
    errors = xp.constant(targets)[:, None] - quantiles[..., None]
    return (xp.where(errors < 0, 1 - levels, levels) * huber(xp, errors, kappa)).mean(2).sum(1).mean()


@portable("numpy", "jit")
def quantile_target(xp, rewards, next_quantiles, terminated, gamma):
    chosen = next_quantiles[xp.arange(len(rewards)), next_quantiles.mean(2).argmax(1)]
    return backup(xp, rewards[:, None], chosen, terminated[:, None], gamma)


@portable("numpy")
def distributional_policy_evaluation(xp, probs, transitions, rewards, policy, gamma, v_min, v_max):
    mixed, paid = (transitions @ probs).reshape(-1, probs.shape[1]), rewards.reshape(-1)
    projected = categorical_projection(xp, mixed, paid, gamma * xp.ones_like(paid), v_min, v_max)
    return xp.einsum("sa,san->sn", policy, projected.reshape(*policy.shape, -1))


@portable("numpy")
def target_free_loss(
    xp, logits, next_logits, rewards, next_log_probs, terminated, gamma, alpha, v_min, v_max
):
    probs, discounts = xp.softmax(next_logits, 2), gamma * (1 - xp.cast(terminated, rewards.dtype))
    least = probs[xp.arange(len(rewards)), (probs @ atoms(xp, probs, v_min, v_max)).argmin(1)]
    soft_rewards = rewards - discounts * alpha * next_log_probs
    targets = xp.constant(categorical_projection(xp, least, soft_rewards, discounts, v_min, v_max))
    return -(targets[:, None] * xp.log_softmax(logits, 2)).sum(2).mean(0).sum()
