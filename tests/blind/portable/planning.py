from .arrays import portable


def resolvent(xp, transitions, policy, gamma):
    return xp.eye(len(policy), dtype=policy.dtype) - gamma * xp.einsum("sa,sat->st", policy, transitions)


def settle(xp, sweep, start, gamma, tol):
    """Sweep until MacQueen's bounds are within tol of their midpoint, and give that."""

    def unsettled(state):
        change = state[1] - state[0]
        return gamma * (change.max() - change.min()) > tol * (1 - gamma)

    old, values = xp.while_loop(unsettled, lambda state: (state[1], sweep(state[1])), (start, sweep(start)))
    return values + gamma / (1 - gamma) * ((values - old).max() + (values - old).min()) / 2


@portable("numpy", "jit", "aot_eager")
def q_values(xp, transitions, rewards, values, gamma):
    return rewards + transitions @ (gamma * values)


@portable("numpy", "jit")
def bellman_backup(xp, transitions, rewards, policy, values, gamma):
    return (policy * q_values(xp, transitions, rewards, values, gamma)).sum(1)


@portable("numpy", "jit")
def bellman_optimality_backup(xp, transitions, rewards, values, gamma):
    return xp.amax(q_values(xp, transitions, rewards, values, gamma), 1)


@portable("float64", "jit")
def policy_values(xp, transitions, rewards, policy, gamma):
    return xp.linalg.solve(resolvent(xp, transitions, policy, gamma), (policy * rewards).sum(1))


@portable("float64", "jit")
def optimal_values(xp, transitions, rewards, gamma, tol):
    def sweep(values):
        return bellman_optimality_backup(xp, transitions, rewards, values, gamma)

    return settle(xp, sweep, xp.zeros_like(rewards[:, 0]), gamma, tol)


@portable("numpy")
def value_iteration(xp, transitions, rewards, gamma, tol):
    values = optimal_values(xp, transitions, rewards, gamma, tol)
    return values, q_values(xp, transitions, rewards, values, gamma).argmax(1)


@portable("float64")
def policy_iteration(xp, transitions, rewards, gamma):
    """It stops at the first policy that it has met before, so rounding cannot make it cycle."""
    policy, met = rewards.argmax(1), []
    while policy.tolist() not in met:
        met.append(policy.tolist())
        probs = xp.one_hot(policy, rewards.shape[1], rewards.dtype)
        values = policy_values(xp, transitions, rewards, probs, gamma)
        policy = q_values(xp, transitions, rewards, values, gamma).argmax(1)
    return values, policy


@portable("numpy")
def optimal_policy(xp, transitions, rewards, gamma):
    return policy_iteration(xp, transitions, rewards, gamma)[1]


@portable("float64", "jit")
def soft_values(xp, transitions, rewards, gamma, alpha, tol):
    def sweep(values):
        return alpha * xp.logsumexp(q_values(xp, transitions, rewards, values, gamma) / alpha, 1)

    return settle(xp, sweep, xp.zeros_like(rewards[:, 0]), gamma, tol)


@portable("numpy", "jit")
def finite_horizon_values(xp, transitions, rewards, gamma, horizon):
    def sweep(q):
        return rewards + gamma * (transitions * xp.amax(q, 1)).sum(2)

    return xp.amax(xp.repeat(horizon, sweep, xp.zeros_like(rewards)), 1)


@portable("numpy")
def occupancy_measure(xp, transitions, policy, start, gamma):
    return policy * ((1 - gamma) * start @ xp.linalg.inv(resolvent(xp, transitions, policy, gamma)))[:, None]


@portable("numpy")
def exact_policy_gradient(xp, transitions, rewards, logits, start, gamma):
    policy = xp.softmax(logits, 1)
    values = policy_values(xp, transitions, rewards, policy, gamma)
    visits = xp.linalg.solve(resolvent(xp, transitions, policy, gamma).T, start)
    return visits[:, None] * policy * (q_values(xp, transitions, rewards, values, gamma) - values[:, None])
