import math

from .arrays import portable
from .policies import gaussian_log_prob
from .values import backup

# 0.99 to the power 2^12 is below float64's roundoff.
DOUBLINGS = 13


@portable("numpy", "jit", "aot_eager")
def ddpg_target(xp, rewards, next_q, terminated, gamma):
    return backup(xp, rewards, next_q, terminated, gamma)


@portable("numpy", "aot_eager")
def ddpg_actor_loss(xp, q):
    return -q.mean()


@portable("numpy", "jit")
def exploration_action(xp, actions, noise, sigma, low, high):
    return xp.clip(actions + sigma * noise, low, high)


@portable("numpy", "jit")
def td3_target_action(xp, actions, noise, noise_clip, low, high):
    return xp.clip(actions + xp.sign(noise) * xp.clip(abs(noise), None, noise_clip), low, high)


@portable("numpy", "jit", "aot_eager")
def td3_target(xp, rewards, next_q1, next_q2, terminated, gamma):
    return backup(xp, rewards, xp.minimum(next_q1, next_q2), terminated, gamma)


@portable("numpy")
def lqr_policy_value(xp, dynamics, control, state_cost, action_cost, gain, gamma):
    cost, loop = state_cost + gain.T @ action_cost @ gain, gamma**0.5 * (dynamics - control @ gain)
    for _ in range(DOUBLINGS):
        cost, loop = cost + loop.T @ cost @ loop, loop @ loop
    return cost


@portable("float64")
def lqr_riccati(xp, dynamics, control, state_cost, action_cost, gamma):
    """The structured doubling algorithm."""
    a, b, cost = gamma**0.5 * dynamics, gamma**0.5 * control, state_cost
    power, reach, eye = a, b @ xp.linalg.solve(action_cost, b.T), xp.eye(len(a), dtype=a.dtype)
    for _ in range(DOUBLINGS):
        inverse = xp.linalg.inv(eye + reach @ cost)
        cost, reach = cost + power.T @ cost @ inverse @ power, reach + power @ inverse @ reach @ power.T
        power = power @ inverse @ power
    return cost, xp.linalg.solve(action_cost + b.T @ cost @ b, b.T @ cost @ a)


@portable("numpy", "jit")
def tanh_gaussian_log_prob(xp, pre_tanh, mean, log_std):
    log_slopes = 2 * (math.log(2) - xp.logaddexp(pre_tanh, -pre_tanh))
    return gaussian_log_prob(xp, pre_tanh, mean, log_std) - log_slopes.sum(1)


@portable("float64", "jit", "inductor")
def sac_target(xp, rewards, next_q1, next_q2, next_log_probs, terminated, gamma, alpha):
    return backup(xp, rewards, xp.minimum(next_q1, next_q2) - alpha * next_log_probs, terminated, gamma)


@portable("numpy", "aot_eager")
def sac_actor_loss(xp, log_probs, q1, q2, alpha):
    return alpha * log_probs.mean() - xp.amin(xp.stack([q1, q2]), 0).mean()


@portable("numpy", "jit")
def sac_discrete_actor_loss(xp, logits, q1, q2, alpha):
    gains = xp.constant(xp.minimum(q1, q2)) - alpha * xp.log_softmax(logits, 1)
    return -(xp.softmax(logits, 1) * gains).sum(1).mean()


@portable("numpy", "aot_eager")
def sac_temperature_loss(xp, log_alpha, log_probs, target_entropy):
    return (xp.exp(log_alpha) * xp.constant(-log_probs - target_entropy)).mean()
