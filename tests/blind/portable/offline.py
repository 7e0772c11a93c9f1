import math

from .arrays import portable
from .planning import policy_values, q_values
from .values import backup


@portable("numpy", "jit")
def expectile(xp, samples, weights, tau):
    """Newton's method on the balance of excess and shortfall, which is piecewise linear."""

    def step(m):
        errors = samples - m[:, None]
        slopes = xp.where(errors > 0, tau * weights, (1 - tau) * weights)
        return m + (slopes * errors).sum(1) / slopes.sum(1)

    return xp.repeat(30, step, (weights * samples).sum(1) / weights.sum(1))


@portable("numpy", "aot_eager")
def expectile_loss(xp, values, targets, tau):
    errors = xp.constant(targets) - values
    return xp.where(errors < 0, (1 - tau) * errors**2, tau * errors**2).mean()


@portable("numpy", "inductor")
def iql_value_loss(xp, values, q1, q2, tau):
    return expectile_loss(xp, values, xp.minimum(q1, q2), tau)


@portable("numpy", "aot_eager")
def iql_q_loss(xp, q, rewards, next_values, terminated, gamma):
    errors = q - xp.constant(backup(xp, rewards, next_values, terminated, gamma))
    return errors @ errors / len(errors)


@portable("numpy", "jit")
def awr_loss(xp, log_probs, advantages, temperature, max_weight):
    weights = xp.clip(xp.exp(xp.constant(advantages) * (1 / temperature)), None, max_weight)
    return -(weights * log_probs).mean()


@portable("numpy", "jit", "aot_eager")
def cql_penalty(xp, q, actions):
    return xp.logsumexp(q, 1).mean() - xp.pick(q, actions).mean()


@portable("numpy", "aot_eager")
def td3_bc_loss(xp, q, actions, logged_actions, alpha):
    cloning = ((actions - xp.constant(logged_actions)) ** 2).mean(1)
    return (cloning - alpha * q / xp.constant(abs(q).mean())).mean()


@portable("numpy")
def log_counts(xp, states, actions, n_states, n_actions):
    return xp.one_hot(states, n_states, xp.float32).T @ xp.one_hot(actions, n_actions, xp.float32)


@portable("numpy", "jit")
def log_coverage(xp, counts):
    return xp.clip(counts, None, 1).mean()


@portable("float64")
def iql_fixed_point(xp, transitions, rewards, counts, gamma, tau):
    """Policy iteration on which actions lie above the value. Unlogged states get a policy of zeros."""
    weights, met = counts, []
    while weights.tolist() not in met:
        met.append(weights.tolist())
        totals = weights.sum(1)[:, None]
        values = policy_values(xp, transitions, rewards, weights / xp.where(totals > 0, totals, 1), gamma)
        above = q_values(xp, transitions, rewards, values, gamma) > values[:, None]
        weights = xp.where(above, tau * counts, (1 - tau) * counts)
    return values


@portable("numpy", "jit")
def importance_sampling_value(xp, rewards, log_ratios, terminated, truncated, gamma):
    counted = xp.earlier(terminated | truncated, False).cumsum(1) == 0
    weights = xp.exp((log_ratios * counted).cumsum(1)) * counted
    return (gamma ** xp.arange(rewards.shape[1], dtype=rewards.dtype) * weights * rewards).sum(1).mean()


@portable("numpy")
def fitted_q_evaluation(xp, states, actions, rewards, next_states, terminated, policy, gamma):
    n_states, n_actions = policy.shape
    visits = xp.one_hot(states * n_actions + actions, n_states * n_actions, policy.dtype).T
    counts = xp.clip(visits.sum(1), 1, None)
    arrivals = xp.one_hot(next_states, n_states, policy.dtype) * ~terminated[:, None]
    transitions = (visits @ arrivals / counts[:, None]).reshape(n_states, n_actions, n_states)
    paid = (visits @ rewards / counts).reshape(n_states, n_actions)
    return q_values(xp, transitions, paid, policy_values(xp, transitions, paid, policy, gamma), gamma)


@portable("numpy", "jit")
def bcq_action(xp, q, behaviour_probs, threshold):
    likely = behaviour_probs / xp.amax(behaviour_probs, 1)[:, None] > threshold
    return xp.where(likely, q, -math.inf).argmax(1)


@portable("numpy", "aot_eager")
def bcq_target(xp, rewards, next_q1, next_q2, terminated, gamma, lam):
    larger = xp.maximum(next_q1, next_q2)
    return backup(xp, rewards, xp.amax(larger - lam * abs(next_q1 - next_q2), 1), terminated, gamma)


@portable("numpy")
def offline_backup_naive(xp, rewards, next_q, terminated, gamma):
    return backup(xp, rewards, xp.amax(next_q, 1), terminated, gamma)


@portable("numpy")
def offline_backup_seen(xp, rewards, next_q, next_seen, terminated, gamma):
    return rewards + gamma * xp.where(terminated, 0, xp.amax(xp.where(next_seen, next_q, -math.inf), 1))


@portable("numpy", "jit")
def offline_backup_penalty(xp, rewards, next_q, counts, terminated, gamma, weight):
    return offline_backup_naive(xp, rewards - weight / xp.sqrt(counts), next_q, terminated, gamma)
