"""Distributions of returns, as probabilities on fixed atoms or as quantiles."""

import math
from collections.abc import Callable, Sequence

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.q_learning import huber

__all__ = [
    "categorical_cross_entropy", "categorical_projection", "distributional_policy_evaluation",
    "quantile_huber_loss", "quantile_target",
]  # fmt: skip


def atoms(count: int, v_min: Number, v_max: Number) -> Vector:
    spacing = nx.constant(v_max - v_min) / (count - 1)
    return [v_min + i * spacing for i in range(count)]


def binned(masses: Vector, points: Vector, count: int, v_min: Number, v_max: Number) -> Vector:
    """Each mass goes to the nearest of `count` atoms, less a share for the neighbour that it leans toward."""
    density = (count - 1) / nx.constant(v_max - v_min)
    # A spare bin at each end takes the zero shares that lean outward.
    bins: list[list[Number]] = [[] for _ in range(count + 2)]
    for mass, point in zip(masses, points, strict=True):
        position = (nx.clip(point, v_min, v_max) - v_min) * density
        nearest = min(max(math.floor(position + 0.5), 0), count - 1)
        lean = position - nearest
        for place, share in enumerate((nx.hinge(-lean), 1 - abs(lean), nx.hinge(lean)), nearest):
            bins[place].append(mass * share)
    return list(map(nx.total, bins[1:-1]))


@nx.exact
def categorical_projection(
    probs: Matrix, rewards: Vector, discounts: Vector, v_min: Number, v_max: Number
) -> Matrix:
    support = atoms(len(probs[0]), v_min, v_max)
    return [
        binned(row, [reward + discount * z for z in support], len(row), v_min, v_max)
        for row, reward, discount in zip(probs, rewards, discounts, strict=True)
    ]


@nx.exact
def categorical_cross_entropy(logits: Matrix, target_probs: Matrix, log_guard: str = "none") -> Number:
    rows = zip(logits, target_probs, strict=True)
    if log_guard != "none":
        guard: Callable[[Number], Number] = (
            (lambda p: p + 1e-8) if log_guard == "added" else (lambda p: nx.clip(p, 1e-5, 1 - 1e-5))
        )
        return nx.mean(-nx.dot(target, [nx.log(guard(p)) for p in nx.softmax(row)]) for row, target in rows)
    return nx.mean(nx.total(target) * nx.logsumexp(row) - nx.dot(target, row) for row, target in rows)


@nx.exact
def quantile_huber_loss(
    quantiles: Matrix, targets: Matrix, kappa: Number, summed: str = "quantiles", smooth_l1: bool = False
) -> Number:
    count, samples = len(quantiles[0]), len(targets[0])

    def cost(i: int, quantile: Number, row: Vector) -> Number:
        level = nx.constant(2 * i + 1) / (2 * count)
        # The loss and its slope vanish where the side changes, so a plain comparison of inputs is safe.
        above = nx.total(huber(quantile - target, kappa) for target in row if target >= quantile)
        below = nx.total(huber(quantile - target, kappa) for target in row if target < quantile)
        return level * above + (1 - level) * below

    loss = nx.total(
        cost(i, x, row) for xs, row in zip(quantiles, targets, strict=True) for i, x in enumerate(xs)
    )
    averaged = {"quantiles": samples, "targets": count, "neither": count * samples}[summed]
    return loss / (len(quantiles) * averaged) / (kappa if smooth_l1 else 1)


@nx.exact
def quantile_target(
    rewards: Vector, next_quantiles: Sequence[Matrix], terminated: Sequence[bool], gamma: Number
) -> Matrix:
    return [
        [reward if over else reward + gamma * x for x in max(actions, key=nx.total)]
        for reward, actions, over in zip(rewards, next_quantiles, terminated, strict=True)
    ]


@nx.exact
def distributional_policy_evaluation(
    probs: Matrix,
    transitions: Sequence[Matrix],
    rewards: Matrix,
    policy: Matrix,
    gamma: Number,
    v_min: Number,
    v_max: Number,
) -> Matrix:
    """The projection is linear, so the next states are mixed first and each state is projected once."""
    columns = list(zip(*probs, strict=True))
    shrunk = [gamma * z for z in atoms(len(columns), v_min, v_max)]

    def backup(outcomes: Matrix, paid: Vector, chances: Vector) -> Vector:
        masses = [
            p * nx.dot(odds, column) for p, odds in zip(chances, outcomes, strict=True) for column in columns
        ]
        return binned(masses, [reward + z for reward in paid for z in shrunk], len(columns), v_min, v_max)

    return list(map(backup, transitions, rewards, policy))
