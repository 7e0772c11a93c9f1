import math

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse.linalg
import scipy.spatial
import scipy.special

from ..registry import right


def wide(*arrays):
    return (x.astype(float) for x in arrays)


@right("lqr_policy_value", "numpy")
def lyapunov_scipy(dynamics, control, state_cost, action_cost, gain, gamma):
    a, b, q, r, k = wide(dynamics, control, state_cost, action_cost, gain)
    return scipy.linalg.solve_discrete_lyapunov(math.sqrt(gamma) * (a - b @ k).T, q + k.T @ r @ k)


@right("lqr_riccati", "numpy")
def riccati_recursion(dynamics, control, state_cost, action_cost, gamma):
    a, b, q, r = wide(dynamics, control, state_cost, action_cost)
    cost, old = q, 0 * q
    while np.abs(cost - old).max() > 1e-12 * np.abs(cost).max():
        gain = gamma * np.linalg.solve(r + gamma * b.T @ cost @ b, b.T @ cost @ a)
        loop = a - b @ gain
        old, cost = cost, q + gain.T @ r @ gain + gamma * loop.T @ cost @ loop
    return cost, gain


@right("conjugate_gradient", "numpy")
def conjugate_gradient_scipy(matrix, vector, iterations, tol):
    return scipy.sparse.linalg.cg(*wide(matrix, vector), rtol=0, atol=tol, maxiter=iterations)[0]


@right("trpo_line_search", "numpy")
def line_search_loop(parameters, step, improvements, kls, max_kl, shrink):
    for improvement, kl in zip(improvements, kls, strict=True):
        if improvement > 0 and kl <= max_kl:
            return parameters + step
        step = step * shrink
    return parameters.copy()


@right("bellman_backup", "numpy")
def backup_through_the_chain(transitions, rewards, policy, values, gamma):
    return (policy * rewards).sum(1) + gamma * (policy[..., None] * transitions).sum(1) @ values


@right("bellman_optimality_backup", "numpy")
def optimality_by_action(transitions, rewards, values, gamma):
    return np.maximum.reduce(
        [r + gamma * p.dot(values) for p, r in zip(transitions.swapaxes(0, 1), rewards.T, strict=True)]
    )


@right("value_iteration", "numpy")
def value_iteration_on_q(transitions, rewards, gamma, tol):
    transitions, q = wide(transitions, rewards)
    while True:
        old, q = q, rewards + gamma * (transitions @ q.max(1))
        if gamma * np.abs(q - old).max() <= tol * (1 - gamma) / 2:
            return q.max(1), q.argmax(1)


@right("policy_iteration", "numpy")
def howard_keeps_ties(transitions, rewards, gamma):
    transitions, rewards = wide(transitions, rewards)
    states, policy = np.arange(len(rewards)), np.full(len(rewards), rewards.shape[1] - 1)
    while True:
        values = np.linalg.solve(
            np.eye(len(states)) - gamma * transitions[states, policy], rewards[states, policy]
        )
        q = rewards + gamma * transitions @ values
        better = q.max(1) > q[states, policy] + 1e-13 * np.abs(values).max()
        if not better.any():
            return values, policy
        policy = np.where(better, q.argmax(1), policy)


@right("optimal_policy", "numpy")
def howard_policy(transitions, rewards, gamma):
    return howard_keeps_ties(transitions, rewards, gamma)[1]


@right("soft_values", "numpy")
def soft_policy_iteration(transitions, rewards, gamma, alpha, tol):
    transitions, q = wide(transitions, rewards)
    while True:
        policy = scipy.special.softmax(q / alpha, 1)
        paid = (policy * rewards + alpha * scipy.special.entr(policy)).sum(1)
        values = np.linalg.solve(np.eye(len(q)) - gamma * np.einsum("sa,sat->st", policy, transitions), paid)
        q = rewards + gamma * transitions @ values
        if np.abs(alpha * scipy.special.logsumexp(q / alpha, 1) - values).max() <= tol * (1 - gamma) / 2:
            return values


@right("expectile", "numpy")
def expectile_brent(samples, weights, tau):
    def root(x, w):
        def balance(m):
            return w @ (np.where(x > m, tau, 1 - tau) * (x - m))

        counted = x[w > 0]
        return scipy.optimize.brentq(
            balance, counted.min(), counted.max(), xtol=1e-18 * abs(counted).max() + 1e-300, maxiter=2000
        )

    return np.array([root(*row) for row in zip(*wide(samples, weights), strict=True)])


@right("log_counts", "numpy")
def counts_bincount(states, actions, n_states, n_actions):
    return np.bincount(states * n_actions + actions, minlength=n_states * n_actions).reshape(n_states, -1)


@right("log_coverage", "numpy")
def coverage_count_nonzero(counts):
    return np.count_nonzero(counts) / counts.size


@right("importance_sampling_value", "numpy")
def importance_backwards(rewards, log_ratios, terminated, truncated, gamma):
    total = 0
    for paid, logs, ended in zip(rewards.tolist(), log_ratios.tolist(), terminated | truncated, strict=True):
        value = 0
        for t in reversed(range(ended.argmax() + 1 if ended.any() else len(paid))):
            value = math.exp(logs[t]) * (paid[t] + gamma * value)
        total += value
    return total / len(rewards)


@right("fitted_q_evaluation", "numpy")
def fitted_q_lstd(states, actions, rewards, next_states, terminated, policy, gamma):
    pairs, size = states * policy.shape[1] + actions, policy.size
    system = np.diag(np.maximum(np.bincount(pairs, minlength=size), 1.0)).reshape(size, *policy.shape)
    np.subtract.at(system, (pairs, next_states), gamma * ~terminated[:, None] * policy[next_states])
    return np.linalg.solve(system.reshape(size, size), np.bincount(pairs, rewards, size)).reshape(
        policy.shape
    )


@right("offline_backup_naive", "numpy")
def naive_indexed(rewards, next_q, terminated, gamma):
    targets = rewards.copy()
    targets[~terminated] += gamma * next_q[~terminated].max(1)
    return targets


@right("offline_backup_seen", "numpy")
def seen_masked_array(rewards, next_q, next_seen, terminated, gamma):
    return rewards + gamma * ~terminated * np.ma.array(next_q, mask=~next_seen).max(1).filled(0)


@right("q_learning_update", "numpy")
def q_learning_mixture(q, states, actions, rewards, next_states, terminated, gamma, step_size):
    q, rows = q.copy(), np.arange(len(q))
    targets = rewards + gamma * ~terminated * q[rows, next_states].max(1)
    q[rows, states, actions] = (1 - step_size) * q[rows, states, actions] + step_size * targets
    return q


@right("distributional_policy_evaluation", "numpy")
def distributional_add_at(probs, transitions, rewards, policy, gamma, v_min, v_max):
    size, backed_up = probs.shape[1], np.zeros(probs.shape)
    atoms = np.linspace(v_min, v_max, size)
    positions = np.interp(rewards[..., None] + gamma * atoms, atoms, np.arange(size))
    mass, below = np.einsum("sa,sat,tn->san", policy, transitions, probs), positions.astype(int)
    states = np.arange(len(probs))[:, None, None]
    np.add.at(backed_up, (states, below), mass * (below + 1 - positions))
    np.add.at(backed_up, (states, np.minimum(below + 1, size - 1)), mass * (positions - below))
    return backed_up


@right("tightening_bounds", "numpy")
def bounds_by_window(q_target, next_values, rewards, terminated, truncated, gamma, n):
    """For each window's length, its discounted rewards are summed once and serve both bounds."""
    steps, on = rewards.shape[1], ~(terminated | truncated)
    lower, upper = np.full(rewards.shape, -np.inf), np.full(rewards.shape, np.inf)
    sums, unbroken = rewards.astype(float), on
    for k in range(1, min(n, steps - 1) + 1):
        sums, inside = sums[:, :-1] + gamma**k * rewards[:, k:].astype(float), unbroken[:, :-1]
        unbroken, power = inside & on[:, k:], np.float64(gamma ** (k + 1))
        later = sums + power * (next_values * ~terminated)[:, k:]
        earlier = np.where(unbroken, (q_target[:, :-k] - sums) / power, np.inf)
        lower[:, :-k] = np.maximum(lower[:, :-k], np.where(inside, later, -np.inf))
        upper[:, k + 1 :] = np.minimum(upper[:, k + 1 :], earlier[:, :-1])
    return lower, upper


@right("tightening_loss", "numpy")
def tightening_by_window(q, q_target, next_values, rewards, terminated, truncated, gamma, n, hinge_weight):
    lower, upper = bounds_by_window(q_target, next_values, rewards, terminated, truncated, gamma, n)
    hinges = np.square((lower - q)[q < lower]).sum() + np.square((q - upper)[q > upper]).sum()
    return np.mean((rewards + gamma * ~terminated * next_values - q) ** 2) + hinge_weight * hinges / q.size


@right("dns_survivors", "numpy")
def survivors_cdist(fitness, descriptors, k, capacity):
    distances, scores = scipy.spatial.distance.cdist(descriptors, descriptors), np.zeros(len(fitness))
    for i, row in enumerate(distances):
        rivals = np.delete(row, i)[np.delete(fitness, i) >= fitness[i]]
        scores[i] = np.sort(rivals)[:k].mean() if len(rivals) else np.inf
    scores[fitness.argsort()[-1]] = np.inf
    return np.isin(np.arange(len(fitness)), scores.argsort()[::-1][:capacity])


@right("cvt_cell", "numpy")
def cvt_tree(descriptors, centroids):
    return scipy.spatial.KDTree(centroids).query(descriptors)[1]


@right("qd_score", "numpy")
def qd_score_pyribs(elite_fitness, offset):
    filled = elite_fitness[np.isfinite(elite_fitness)]
    return filled.sum() - len(filled) * offset


@right("coverage", "numpy")
def coverage_of_the_empty(elite_fitness):
    return 1 - np.isneginf(elite_fitness).mean()


@right("storm_critic_step", "numpy")
def storm_critic_indexed(
    q, estimate, old_q, policy, old_policy, states, actions, rewards, next_states, terminated, gamma, nu, beta
):
    def error(table, probs):
        next_values = np.einsum("ba,ba->b", probs[rows, next_states], table[rows, next_states])
        return rewards + gamma * ~terminated * next_values - table[rows, states, actions]

    rows, estimate = np.arange(len(q)), (1 - nu) * estimate
    estimate[rows, states, actions] += error(q, policy) - (1 - nu) * error(old_q, old_policy)
    return q + beta * estimate, estimate
