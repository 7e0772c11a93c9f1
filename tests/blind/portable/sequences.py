"""Returns, masked tokens and tightening."""

import math

from .arrays import portable


def trace(xp, terms, decays):
    def step(running, term, decay):
        running = term + decay * running
        return running, running

    return xp.scan_back(step, xp.zeros_like(terms[:, 0]), terms, decays)


def alive(xp, flags, like):
    return 1 - xp.cast(flags, like.dtype)


def goes_on(xp, terminated, truncated):
    """Whether the row holds another step of the same episode."""
    return ~(terminated | truncated) & xp.later(xp.ones_like(terminated), False)


@portable("numpy", "jit")
def gae(xp, rewards, values, next_values, terminated, truncated, gamma, lam):
    """Brax's order: the lambda-returns first, and the advantages from them."""
    return td_lambda(xp, rewards, next_values, terminated, truncated, gamma, lam) - values


@portable("numpy", "jit")
def discounted_return(xp, rewards, next_values, terminated, truncated, gamma):
    on = xp.cast(goes_on(xp, terminated, truncated), rewards.dtype)
    return trace(xp, rewards + gamma * (1 - on) * alive(xp, terminated, rewards) * next_values, gamma * on)


@portable("float64")
def n_step_return(xp, rewards, next_values, terminated, truncated, gamma, n):
    on, discounts = goes_on(xp, terminated, truncated), gamma * alive(xp, terminated, rewards)
    returns = rewards + discounts * next_values
    for _ in range(min(n, rewards.shape[1]) - 1):
        returns = rewards + discounts * xp.where(on, xp.later(returns, 0), next_values)
    return returns


@portable("numpy", "jit")
def td_lambda(xp, rewards, next_values, terminated, truncated, gamma, lam):
    def step(returns, reward, discount, value, mix):
        returns = reward + discount * ((1 - mix) * value + mix * returns)
        return returns, returns

    discounts, mixes = gamma * alive(xp, terminated, rewards), lam * alive(xp, truncated, rewards)
    return xp.scan_back(step, next_values[:, -1], rewards, discounts, next_values, mixes)


@portable("numpy", "jit")
def vtrace(xp, rewards, values, next_values, log_ratios, terminated, truncated, gamma, rho_max, c_max):
    ratios, on = xp.exp(log_ratios), goes_on(xp, terminated, truncated)
    rho, c = xp.clip(ratios, None, rho_max), xp.clip(ratios, None, c_max)
    discounts = gamma * alive(xp, terminated, rewards)
    targets = values + trace(xp, rho * (rewards + discounts * next_values - values), discounts * c * on)
    return targets, rho * (rewards + discounts * xp.where(on, xp.later(targets, 0), next_values) - values)


@portable("numpy", "jit")
def retrace(xp, rewards, q, next_values, log_ratios, terminated, truncated, gamma, lam):
    c = xp.later(lam * xp.exp(xp.clip(log_ratios, None, 0)), 0) * ~(terminated | truncated)
    return q + trace(xp, rewards + gamma * next_values * ~terminated - q, gamma * c)


@portable("numpy", "inductor")
def normalize_advantages(xp, advantages, eps):
    centred = advantages - advantages.mean()
    return centred / (xp.sqrt((centred**2).sum() / (advantages.shape[0] - 1)) + eps)


@portable("numpy", "jit", "aot_eager")
def masked_mean(xp, values, mask):
    return xp.where(mask, values, 0).sum() / xp.cast(mask.sum(), values.dtype)


@portable("numpy", "jit")
def masked_whiten(xp, values, mask, eps):
    centred, count = xp.where(mask, values - masked_mean(xp, values, mask), 0), mask.sum()
    variance = masked_mean(xp, centred**2, mask) * (count / (count - 1))
    return centred / xp.sqrt(variance + eps)


@portable("numpy", "jit")
def masked_gae(xp, rewards, values, mask, gamma, lam):
    def step(carry, reward, value, counts):
        next_value, running = carry
        advantage = reward + gamma * next_value - value + gamma * lam * running
        carry = value * counts + (1 - counts) * next_value, advantage * counts + (1 - counts) * running
        return carry, advantage * counts

    rewards, values = xp.where(mask, rewards, 0), xp.where(mask, values, 0)
    zero = xp.zeros_like(values[:, 0])
    return xp.scan_back(step, (zero, zero), rewards, values, xp.cast(mask, values.dtype))


@portable("numpy", "jit")
def group_advantages(xp, rewards, eps):
    centred = rewards - rewards.mean(1)[:, None]
    return centred / (xp.sqrt((centred**2).sum(1) / max(rewards.shape[1] - 1, 1))[:, None] + eps)


@portable("numpy", "inductor")
def kl_estimate(xp, log_probs, ref_log_probs, mask):
    log_ratios = xp.where(mask, xp.constant(ref_log_probs) - log_probs, 0)
    return xp.expm1(log_ratios) - log_ratios


@portable("numpy", "jit")
def aggregate_loss(xp, losses, mask):
    counts = xp.cast(mask.sum(1), losses.dtype)
    return (xp.where(mask, losses, 0).sum(1) / xp.clip(counts, 1, None)).sum() / (counts > 0).sum()


@portable("numpy")
def lql_chunked_loss(xp, q, next_values, rewards, terminated, truncated, gamma, hinge_weight, chunk_size):
    v, r, ended = xp.constant(next_values), xp.constant(rewards), terminated | truncated
    c, stride = chunk_size, r.shape[2]
    powers = gamma ** xp.arange(stride, dtype=r.dtype)
    head, tail = (r[..., :c] * powers[:c]).sum(2), (r[..., c:] * powers[: stride - c]).sum(2)
    targets, paid = head + gamma**c * v * ~terminated[..., c - 1], head + gamma**c * tail
    whole, leaves, breaks = ~ended[..., : c - 1].any(2), ~ended[..., c - 1 :].any(2), 1 * ended.any(2)
    gap = xp.arange(r.shape[1]) - xp.arange(r.shape[1])[:, None]
    through = breaks.cumsum(1)
    before, pairs = through - breaks, (gap > 0) & whole[:, None]

    def rolled_out(skip, last):
        """[B,E,i,j]: the rewards of strides i + skip to j - 1, and then last[j]."""
        discounts = (gamma**stride) ** xp.cast(xp.clip(gap - skip, 0, None), r.dtype) * (gap >= skip)
        return xp.earlier((discounts * paid[:, None]).cumsum(2), 0)[:, None] + discounts * last[:, :, None]

    def mean_square(errors, valid):
        return xp.where(valid[:, None], errors**2, 0).sum() / max(int(valid.sum()) * q.shape[1], 1)

    lower = rolled_out(0, targets[:, None]) - q[..., None]
    upper = (tail - v)[:, None, :, None] + gamma ** (stride - c) * rolled_out(1, q)
    lower_valid = pairs & (before[:, None] == before[..., None])
    upper_valid = pairs & leaves[..., None] & (before[:, None] == through[..., None])
    hinges = mean_square(xp.clip(lower, 0, None), lower_valid)
    hinges = hinges + mean_square(xp.clip(upper, 0, None), upper_valid)
    return mean_square(targets[:, None] - q, whole) + hinge_weight * hinges


@portable("float64")
def lql_loss(xp, q, next_values, rewards, terminated, truncated, gamma, hinge_weight):
    steps = (x[..., None] for x in (rewards, terminated, truncated))
    return lql_chunked_loss(xp, q[:, None], next_values, *steps, gamma, hinge_weight, 1)


@portable("numpy")
def tightening_bounds(xp, q_target, next_values, rewards, terminated, truncated, gamma, n):
    def step_forward(bound):
        return xp.earlier(xp.where(ended, math.inf, (bound - rewards) / gamma), math.inf)

    ended = terminated | truncated
    lowers, uppers = [rewards + gamma * next_values * ~terminated], [step_forward(q_target)]
    for _ in range(n):
        lowers.append(xp.where(ended, -math.inf, rewards + gamma * xp.later(lowers[-1], -math.inf)))
        uppers.append(step_forward(uppers[-1]))
    return xp.amax(xp.stack(lowers[1:]), 0), xp.amin(xp.stack(uppers[1:]), 0)


@portable("numpy")
def tightening_loss(xp, q, q_target, next_values, rewards, terminated, truncated, gamma, n, hinge_weight):
    q_target, next_values, rewards = (xp.constant(x) for x in (q_target, next_values, rewards))
    lower, upper = tightening_bounds(xp, q_target, next_values, rewards, terminated, truncated, gamma, n)
    hinges = xp.clip(lower - q, 0, None) ** 2 + xp.clip(q - upper, 0, None) ** 2
    return ((q - rewards - gamma * next_values * ~terminated) ** 2 + hinge_weight * hinges).mean()


@portable("numpy", "jit")
def best_of_n(xp, q, q_target):
    return (q_target * xp.one_hot(q.sum(1).argmax(1), q.shape[2], q.dtype)[:, None]).sum(2).mean(1)
