"""Learning from a fixed log."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.reference.dynamic_programming import Transitions, policy_values, q_values
from rlspec.reference.q_learning import mean_cost

__all__ = [
    "awr_loss",
    "bcq_action",
    "bcq_target",
    "cql_penalty",
    "expectile",
    "expectile_loss",
    "fitted_q_evaluation",
    "importance_sampling_value",
    "iql_fixed_point",
    "iql_q_loss",
    "iql_value_loss",
    "log_counts",
    "log_coverage",
    "offline_backup_naive",
    "offline_backup_penalty",
    "offline_backup_seen",
    "td3_bc_loss",
]

Ends = Sequence[bool]
Indices = Sequence[int]


@nx.exact
def expectile(samples: Matrix, weights: Matrix, tau: Number) -> Vector:
    return [_expectile(xs, ws, tau) for xs, ws in zip(samples, weights, strict=True)]


def _expectile(samples: Vector, weights: Vector, tau: Number) -> Number:
    """The condition is linear between neighbouring samples: walk up them to the piece that holds its root."""
    ordered = sorted(zip(samples, weights, strict=True), key=lambda pair: pair[0].midpoint())
    moment, mass = tau * nx.dot(samples, weights), tau * nx.total(weights)
    tilt, below = 1 - 2 * tau, 0
    while below < len(ordered) - 1 and moment > ordered[below][0] * mass:
        sample, weight = ordered[below]
        moment, mass, below = moment + tilt * weight * sample, mass + tilt * weight, below + 1
    # Summed afresh, so that the bound is that of one sum and not of the walk.
    tilted = [(1 - tau if i < below else tau) * weight for i, (_, weight) in enumerate(ordered)]
    root = nx.dot(tilted, [sample for sample, _ in ordered]) / nx.total(tilted)
    return nx.root_in(root, ordered[0][0], ordered[-1][0])


@nx.exact
def expectile_loss(values: Vector, targets: Vector, tau: Number) -> Number:
    gaps = (target - value for value, target in zip(values, targets, strict=True))
    return nx.mean(tau * nx.squared_hinge(gap) + (1 - tau) * nx.squared_hinge(-gap) for gap in gaps)


@nx.exact
def iql_value_loss(values: Vector, q1: Vector, q2: Vector, tau: Number) -> Number:
    return expectile_loss(values, nx.each(nx.minimum, q1, q2), tau)


def _targets(rewards: Vector, next_values: Vector, terminated: Ends, gamma: Number) -> Vector:
    steps = zip(rewards, next_values, terminated, strict=True)
    return [reward if over else reward + gamma * value for reward, value, over in steps]


@nx.exact
def iql_q_loss(
    q: Vector,
    rewards: Vector,
    next_values: Vector,
    terminated: Ends,
    gamma: Number,
    distance: str = "squared",
) -> Number:
    errors = nx.each(lambda x, target: x - target, q, _targets(rewards, next_values, terminated, gamma))
    return mean_cost(errors, distance)


@nx.exact
def awr_loss(
    log_probs: Vector,
    advantages: Vector,
    temperature: Number,
    max_weight: Number,
    inverse_temperature: bool = False,
) -> Number:
    scale, cap = temperature if inverse_temperature else 1 / temperature, nx.log(max_weight)
    weights = [nx.exp(nx.minimum(scale * advantage, cap)) for advantage in advantages]
    return -nx.dot(weights, log_probs) / len(weights)


@nx.exact
def cql_penalty(q: Matrix, actions: Indices) -> Number:
    return nx.mean(nx.logsumexp(row) - row[action] for row, action in zip(q, actions, strict=True))


@nx.exact
def td3_bc_loss(q: Vector, actions: Matrix, logged_actions: Matrix, alpha: Number) -> Number:
    gaps = [gap for row in nx.each(lambda a, b: a - b, actions, logged_actions) for gap in row]
    cloned = nx.dot(gaps, gaps) / len(gaps)
    return cloned - alpha * nx.total(q) / nx.total(abs(nx.stop_gradient(x)) for x in q)


@nx.exact
def bcq_action(q: Matrix, behaviour_probs: Matrix, threshold: Number) -> list[int]:
    def best_that_passes(row: Vector, probs: Vector) -> int:
        bar = threshold * max(probs)
        return next(a for a in sorted(range(len(row)), key=lambda a: -row[a]) if probs[a] > bar)

    return list(map(best_that_passes, q, behaviour_probs))


@nx.exact
def bcq_target(
    rewards: Vector, next_q1: Matrix, next_q2: Matrix, terminated: Ends, gamma: Number, lam: Number
) -> Vector:
    def mixed(first: Number, second: Number) -> Number:
        low, high = sorted((first, second))
        return high - lam * (high - low)

    targets: Vector = offline_backup_naive(rewards, nx.each(mixed, next_q1, next_q2), terminated, gamma)
    return targets


@nx.exact
def offline_backup_naive(rewards: Vector, next_q: Matrix, terminated: Ends, gamma: Number) -> Vector:
    return _targets(rewards, [nx.maximum(*row) for row in next_q], terminated, gamma)


@nx.exact
def offline_backup_seen(
    rewards: Vector, next_q: Matrix, next_seen: Flags, terminated: Ends, gamma: Number
) -> Vector:
    logged = [list(compress(row, seen)) or [0] for row, seen in zip(next_q, next_seen, strict=True)]
    targets: Vector = offline_backup_naive(rewards, logged, terminated, gamma)
    return targets


@nx.exact
def offline_backup_penalty(
    rewards: Vector, next_q: Matrix, counts: Vector, terminated: Ends, gamma: Number, weight: Number
) -> Vector:
    lowered = nx.each(lambda reward, count: reward - weight / nx.sqrt(count), rewards, counts)
    targets: Vector = offline_backup_naive(lowered, next_q, terminated, gamma)
    return targets


@nx.exact
def log_counts(states: Indices, actions: Indices, n_states: int, n_actions: int) -> list[list[int]]:
    tally = Counter(zip(map(int, states), map(int, actions), strict=True))
    return [[tally[s, a] for a in range(n_actions)] for s in range(n_states)]


@nx.exact
def log_coverage(counts: Matrix) -> Number:
    pairs = [count for row in counts for count in row]
    return nx.constant(len(pairs) - pairs.count(0)) / len(pairs)


@nx.exact
def iql_fixed_point(
    transitions: Transitions, rewards: Matrix, counts: Matrix, gamma: Number, tau: Number
) -> Vector:
    """V is the value of the log's policy, tilted toward the actions that beat V. Re-tilt until it repeats."""
    below = [[False] * len(row) for row in counts]
    tried = []
    while below not in tried:
        tried.append(below)
        tilted = nx.each(lambda count, low: count * (1 - tau if low else tau), counts, below)
        masses = [nx.total(row) or 1 for row in tilted]
        policy = [[weight / mass for weight in row] for row, mass in zip(tilted, masses, strict=True)]
        values = policy_values(transitions, rewards, policy, gamma)
        q = q_values(transitions, rewards, values, gamma)
        below = [[x < value for x in row] for row, value in zip(q, values, strict=True)]
    logged = [
        [x for x, count in zip(*row, strict=True) if count] or [0] for row in zip(q, counts, strict=True)
    ]
    # Each sweep may find its expectiles by a search, whose resolution the sweeps then add up.
    reach = max(abs(x) for row in logged for x in row) / (1 - gamma)
    return [nx.root_in(value, 0, reach) for value in values]


@nx.exact
def importance_sampling_value(
    rewards: Matrix, log_ratios: Matrix, terminated: Flags, truncated: Flags, gamma: Number
) -> Number:
    def backwards(*row: Vector) -> Number:
        value: Number = 0
        for reward, log_ratio, over, cut in reversed(list(zip(*row, strict=True))):
            value = nx.exp(log_ratio) * (reward if over or cut else reward + gamma * value)
        return value

    return nx.mean(map(backwards, rewards, log_ratios, terminated, truncated))


@nx.exact
def fitted_q_evaluation(
    states: Indices,
    actions: Indices,
    rewards: Vector,
    next_states: Indices,
    terminated: Ends,
    policy: Matrix,
    gamma: Number,
) -> Matrix:
    """Q of the policy in the log's empirical model, where a pair that is not logged ends with no reward."""
    rows = defaultdict(list)
    for i, pair in enumerate(zip(map(int, states), map(int, actions), strict=True)):
        rows[pair].append(i)
    transitions: list[list[list[Number]]] = [[[0] * len(policy) for _ in row] for row in policy]
    paid: list[list[Number]] = [[0] * len(row) for row in policy]
    for (s, a), logged in rows.items():
        paid[s][a] = nx.mean(rewards[i] for i in logged)
        for to, count in Counter(int(next_states[i]) for i in logged if not terminated[i]).items():
            transitions[s][a][to] = gamma.like(count) / len(logged)
    q: Matrix = q_values(transitions, paid, policy_values(transitions, paid, policy, gamma), gamma)
    return q
