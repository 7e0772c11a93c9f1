"""Q-learning, DQN and the parts of Rainbow."""

from collections.abc import Sequence

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector

__all__ = [
    "double_q_target", "dqn_target", "dueling_q", "epsilon_greedy", "huber_td_loss", "masked_double_q_target",
    "masked_dqn_target", "noisy_linear", "polyak_update", "priority_probabilities", "priority_weights",
    "q_learning_update", "td_loss",
]  # fmt: skip


@nx.exact
def q_learning_update(
    q: Sequence[Matrix],
    states: Vector,
    actions: Vector,
    rewards: Vector,
    next_states: Vector,
    terminated: Sequence[bool],
    gamma: Number,
    step_size: Number,
) -> list[Matrix]:
    reached = [table[state] for table, state in zip(q, next_states, strict=True)]
    targets = dqn_target(rewards, reached, terminated, gamma)
    tables = [[list(row) for row in table] for table in q]
    for table, state, action, target in zip(tables, states, actions, targets, strict=True):
        table[state][action] += step_size * (target - table[state][action])
    return list(tables)


@nx.exact
def dqn_target(rewards: Vector, next_q_target: Matrix, terminated: Sequence[bool], gamma: Number) -> Vector:
    return list(double_q_target(rewards, next_q_target, next_q_target, terminated, gamma))


@nx.exact
def double_q_target(
    rewards: Vector, next_q: Matrix, next_q_target: Matrix, terminated: Sequence[bool], gamma: Number
) -> Vector:
    everything = [[True] * len(row) for row in next_q]
    return list(masked_double_q_target(rewards, next_q, next_q_target, everything, terminated, gamma))


@nx.exact
def masked_dqn_target(
    rewards: Vector, next_q_target: Matrix, next_mask: Flags, terminated: Sequence[bool], gamma: Number
) -> Vector:
    return list(masked_double_q_target(rewards, next_q_target, next_q_target, next_mask, terminated, gamma))


@nx.exact
def masked_double_q_target(
    rewards: Vector,
    next_q: Matrix,
    next_q_target: Matrix,
    next_mask: Flags,
    terminated: Sequence[bool],
    gamma: Number,
) -> Vector:
    targets = list(rewards)
    for b, (keys, legal) in enumerate(zip(next_q, next_mask, strict=True)):
        if not terminated[b]:
            greedy = max((a for a in range(len(keys)) if legal[a]), key=keys.__getitem__)
            targets[b] += gamma * next_q_target[b][greedy]
    return targets


@nx.exact
def td_loss(q: Matrix, actions: Vector, targets: Vector, distance: str = "squared") -> Number:
    errors = [row[action] - target for row, action, target in zip(q, actions, targets, strict=True)]
    return mean_cost(errors, distance)


def mean_cost(errors: Vector, distance: str) -> Number:
    if distance == "squared":
        return nx.dot(errors, errors) / len(errors)
    return nx.mean(huber(error, nx.constant(1)) for error in errors)


def huber(error: Number, delta: Number) -> Number:
    """The largest c error - c^2 / 2 over |c| <= delta. The c that attains it is also the slope."""
    # It is due only to the spacing of the floats at delta: the usual form of the loss, a quadratic part plus
    # delta times the excess, has a gradient that adds delta and takes it away again.
    slope = nx.at_scale_of(nx.clip(nx.stop_gradient(error), -delta, delta), [delta])
    return slope * (error - slope / 2)


@nx.exact
def huber_td_loss(
    q: Matrix, actions: Vector, targets: Vector, weights: Vector, delta: Number, smooth_l1: bool = False
) -> Number:
    rows = zip(q, actions, targets, strict=True)
    loss = nx.dot(weights, [huber(row[action] - target, delta) for row, action, target in rows]) / len(q)
    return loss / delta if smooth_l1 else loss


@nx.exact
def epsilon_greedy(q: Matrix, epsilon: Number) -> Matrix:
    def policy(row: Vector) -> Vector:
        best, floor = max(row), epsilon / len(row)
        ties = sum(value == best for value in row)
        rest = (1 - floor * (len(row) - ties)) / ties
        return [rest if value == best else floor for value in row]

    return list(map(policy, q))


@nx.exact
def dueling_q(values: Vector, advantages: Matrix, baseline: str = "mean") -> Matrix:
    centres = (nx.mean(row) if baseline == "mean" else nx.maximum(*row) for row in advantages)
    shifts = [value - centre for value, centre in zip(values, centres, strict=True)]
    return [[advantage + shift for advantage in row] for row, shift in zip(advantages, shifts, strict=True)]


@nx.exact
def noisy_linear(
    features: Matrix,
    weight_mean: Matrix,
    weight_scale: Matrix,
    bias_mean: Vector,
    bias_scale: Vector,
    input_noise: Vector,
    output_noise: Vector,
) -> Matrix:
    """The noise has rank one, so it scales the inputs and outputs of a second layer."""
    before, after = (
        [-nx.sqrt(-x) if x < 0 else nx.sqrt(x) for x in noise] for noise in (input_noise, output_noise)
    )

    def layer(row: Vector) -> Vector:
        scaled = [x * factor for x, factor in zip(row, before, strict=True)]
        units = zip(weight_mean, bias_mean, weight_scale, bias_scale, after, strict=True)
        return [nx.dot(w, row) + b + f * (nx.dot(dw, scaled) + db) for w, b, dw, db, f in units]

    return list(map(layer, features))


@nx.exact
def priority_probabilities(priorities: Vector, alpha: Number) -> Vector:
    return nx.softmax([alpha * nx.log(priority) for priority in priorities])


@nx.exact
def priority_weights(
    probabilities: Vector, indices: Vector, beta: Number, normaliser: str = "buffer"
) -> Vector:
    """The buffer's size cancels, and the largest weight is that of the least likely item."""
    drawn = [probabilities[index] for index in indices]
    least = nx.log(min(probabilities if normaliser == "buffer" else drawn))
    return [nx.exp(beta * (least - nx.log(probability))) for probability in drawn]


@nx.exact
def polyak_update(target_params: Vector, online_params: Vector, tau: Number) -> Vector:
    return [old + tau * (new - old) for old, new in zip(target_params, online_params, strict=True)]
