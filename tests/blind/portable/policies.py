"""Policy gradients and STORM."""

import math

from .arrays import portable
from .values import backup


@portable("numpy", "jit", "inductor")
def categorical_entropy(xp, logits):
    log_probs = xp.log_softmax(logits, 1)
    return -(xp.exp(log_probs) * log_probs).sum(1)


@portable("numpy", "jit", "aot_eager")
def categorical_kl(xp, logits, other_logits):
    return (xp.softmax(logits, 1) * (xp.log_softmax(logits, 1) - xp.log_softmax(other_logits, 1))).sum(1)


@portable("numpy", "aot_eager")
def gaussian_entropy(xp, log_std):
    return log_std.sum(1) + 0.5 * log_std.shape[1] * math.log(2 * math.pi * math.e)


@portable("numpy", "inductor")
def gaussian_log_prob(xp, actions, mean, log_std):
    return -0.5 * (((actions - mean) * xp.exp(-log_std)) ** 2 + 2 * log_std + math.log(2 * math.pi)).sum(1)


@portable("numpy", "jit")
def gaussian_kl(xp, mean, log_std, other_mean, other_log_std):
    """rsl_rl's form, without its epsilon."""
    spread = (xp.exp(2 * log_std) + (mean - other_mean) ** 2) * xp.exp(-2 * other_log_std)
    return (other_log_std - log_std + spread / 2 - 0.5).sum(1)


@portable("numpy", "aot_eager")
def reinforce_loss(xp, log_probs, returns, baselines):
    return -(log_probs * xp.constant(returns - baselines)).mean()


def clipped_costs(xp, log_probs, old_log_probs, advantages, clip):
    ratios = xp.exp(log_probs - xp.constant(old_log_probs))
    return xp.maximum(-advantages * ratios, -advantages * xp.clip(ratios, 1 - clip, 1 + clip))


@portable("numpy", "jit", "inductor")
def ppo_clip_loss(xp, log_probs, old_log_probs, advantages, clip):
    return clipped_costs(xp, log_probs, old_log_probs, xp.constant(advantages), clip).mean()


@portable("numpy", "jit")
def ppo_dual_clip_loss(xp, log_probs, old_log_probs, advantages, clip, dual_clip):
    advantages = xp.constant(advantages)
    costs = clipped_costs(xp, log_probs, old_log_probs, advantages, clip)
    return xp.where(advantages < 0, xp.minimum(costs, -advantages * dual_clip), costs).mean()


@portable("numpy", "jit")
def ppo_value_clip_loss(xp, values, old_values, returns, clip):
    old_values, returns = xp.constant(old_values), xp.constant(returns)
    clipped = old_values + xp.clip(values - old_values, -clip, clip)
    return xp.maximum((values - returns) ** 2, (clipped - returns) ** 2).mean()


@portable("numpy", "aot_eager")
def ppo_penalty_loss(xp, log_probs, old_log_probs, advantages, kl, beta):
    return (
        beta * kl.mean() - (xp.exp(log_probs - xp.constant(old_log_probs)) * xp.constant(advantages)).mean()
    )


@portable("numpy", "jit")
def adaptive_kl_coefficient(xp, beta, kl, target_kl):
    return beta * 2 ** (xp.cast(kl > target_kl * 1.5, kl.dtype) - xp.cast(kl < target_kl / 1.5, kl.dtype))


@portable("numpy", "jit")
def fisher_vector_product(xp, logits, jacobian, vector, damping):
    probs, moves = xp.softmax(logits, 1), jacobian @ vector
    pulled = probs * (moves - (probs * moves).sum(1)[:, None])
    return xp.einsum("ba,bad->d", pulled, jacobian) / len(logits) + damping * vector


@portable("numpy", "jit")
def conjugate_gradient(xp, matrix, vector, iterations, tol):
    def step(state):
        count, x, residual, direction = state
        product, square = matrix @ direction, residual @ residual
        size = square / (direction @ product)
        residual = residual - size * product
        return count + 1, x + size * direction, residual, residual + residual @ residual / square * direction

    def goes_on(state):
        return (xp.linalg.norm(state[2]) > tol) & (state[0] < iterations)

    return xp.while_loop(goes_on, step, (0, xp.zeros_like(vector), vector, vector))[1]


@portable("numpy", "jit")
def trpo_line_search(xp, parameters, step, improvements, kls, max_kl, shrink):
    fractions = shrink ** xp.arange(len(kls), dtype=kls.dtype)
    return parameters + (fractions * ((improvements > 0) & (kls <= max_kl))).max() * step


@portable("float64", "aot_eager")
def storm_step(xp, estimate, new_grad, old_grad, nu):
    return (1 - nu) * estimate + (new_grad - (1 - nu) * old_grad)


@portable("numpy", "aot_eager")
def storm_adaptive_step(xp, params, estimate, new_grad, old_grad, sum_squares, k, w, c):
    total = sum_squares + (new_grad**2).sum(1)
    old_size, size = (k * (w + squares[:, None]) ** (-1 / 3) for squares in (sum_squares, total))
    estimate = new_grad + (1 - xp.clip(c * old_size**2, None, 1)) * (estimate - old_grad)
    return params - size * estimate, estimate, total


@portable("numpy")
def storm_critic_step(
    xp,
    q,
    estimate,
    old_q,
    policy,
    old_policy,
    states,
    actions,
    rewards,
    next_states,
    terminated,
    gamma,
    nu,
    beta,
):
    def update(table, probs):
        targets = backup(xp, rewards, (probs * table).sum(2)[rows, next_states], terminated, gamma)
        return visited * (targets[:, None, None] - table)

    rows, (_, n_states, n_actions) = xp.arange(len(q)), q.shape
    visited = (
        xp.one_hot(states, n_states, q.dtype)[..., None] * xp.one_hot(actions, n_actions, q.dtype)[:, None]
    )
    estimate = storm_step(xp, estimate, update(q, policy), update(old_q, old_policy), nu)
    return q + beta * estimate, estimate


@portable("numpy")
def storm_actor_step(xp, logits, q, states, actions, eta):
    probs, taken = xp.softmax(logits, 2), xp.one_hot(actions, q.shape[2], q.dtype)[:, None]
    advantages = ((taken - probs) * q).sum(2) * xp.one_hot(states, q.shape[1], q.dtype)
    return logits + eta * advantages[..., None] * (taken - probs)
