from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import distributional as reference
from rlspec.reference.dynamic_programming import policy_values
from rlspec.reference.q_learning import dqn_target
from rlspec.spec.law import Relations, at_most, equal, sup_distance
from rlspec.spec.laws.calculus import variables


def conserves_mass(inputs: dict[str, Any]) -> Relations:
    """Each row is a distribution."""
    rows = reference.categorical_projection(**inputs)
    yield equal(list(map(nx.total, rows)), 1)
    yield at_most(0, rows)


def keeps_the_clipped_mean(
    probs: Matrix, rewards: Vector, discounts: Vector, v_min: Number, v_max: Number
) -> Relations:
    """Its mean is that of the clipped returns, and so is reward + discount E[Z] when nothing is clipped."""
    support = reference.atoms(len(probs[0]), v_min, v_max)
    rows = reference.categorical_projection(probs, rewards, discounts, v_min, v_max)
    for after, before, reward, discount in zip(rows, probs, rewards, discounts, strict=True):
        clipped = [nx.clip(reward + discount * z, v_min, v_max) for z in support]
        yield equal(nx.dot(after, support), nx.dot(before, clipped))


def leaves_the_atoms_alone(probs: Matrix, v_min: Number, v_max: Number) -> Relations:
    """With no reward and a discount of 1 it changes nothing."""
    yield equal(
        reference.categorical_projection(probs, [0] * len(probs), [1] * len(probs), v_min, v_max), probs
    )


def slope_is_the_gap_in_probability(logits: Matrix, target_probs: Matrix) -> Relations:
    """A row's gradient is softmax(logits) less the target, so the loss is least where the two agree."""
    for row, target in zip(logits, target_probs, strict=True):
        loss = reference.categorical_cross_entropy([variables(row)], [target])
        yield equal([loss.partials[i] + m for i, m in enumerate(target)], nx.softmax(row))


def slope_counts_the_targets_below(quantiles: Matrix, targets: Matrix, kappa: Number) -> Relations:
    """With no target within kappa, quantile i has the slope kappa (share of targets below it - tau_i)."""
    for row, samples in zip(quantiles, targets, strict=True):
        loss = reference.quantile_huber_loss([variables(row)], [samples], kappa)
        for i, x in enumerate(row):
            if all(abs(y - x) >= kappa for y in samples):
                below = nx.mean(int(y < x) for y in samples)
                yield equal(loss.partials[i], kappa * (below - (i + nx.constant(0.5)) / len(row)))


def is_symmetric(quantiles: Matrix, targets: Matrix, kappa: Number) -> Relations:
    """Negating the returns and reversing the quantiles changes nothing."""
    mirrored = ([[-x for x in row[::-1]] for row in rows] for rows in (quantiles, targets))
    yield equal(
        reference.quantile_huber_loss(*mirrored, kappa),
        reference.quantile_huber_loss(quantiles, targets, kappa),
    )


def averages_to_the_dqn_target(
    rewards: Vector, next_quantiles: Sequence[Matrix], terminated: Sequence[bool], gamma: Number
) -> Relations:
    """Its mean is the DQN target of the actions' means."""
    means = [list(map(nx.mean, actions)) for actions in next_quantiles]
    targets = reference.quantile_target(rewards, next_quantiles, terminated, gamma)
    yield equal(list(map(nx.mean, targets)), dqn_target(rewards, means, terminated, gamma))


def true_means_are_kept(
    probs: Matrix, transitions: Sequence[Matrix], rewards: Matrix, policy: Matrix, gamma: Number
) -> Relations:
    """On a support that holds every return, distributions with the means V^pi keep those means."""
    if gamma < 1:
        reach, count = 1 + sup_distance(rewards, 0) / (1 - gamma), len(probs[0])
        values = policy_values(transitions, rewards, policy, gamma)
        start = [reference.binned([1], [value], count, -reach, reach) for value in values]
        after = reference.distributional_policy_evaluation(
            start, transitions, rewards, policy, gamma, -reach, reach
        )
        yield equal([nx.dot(row, reference.atoms(count, -reach, reach)) for row in after], values)


def contracts_in_cramer_distance(inputs: dict[str, Any], other: dict[str, Any], gamma: Number) -> Relations:
    """The largest squared Cramer distance between two estimates shrinks by the factor gamma."""

    def distance(first: Matrix, second: Matrix) -> Number:
        gaps = nx.each(lambda a, b: a - b, first, second)
        return max(nx.total(x**2 for x in accumulate(row)) for row in gaps)

    before = inputs["probs"], other["probs"]
    after = (reference.distributional_policy_evaluation(**inputs | {"probs": probs}) for probs in before)
    yield at_most(distance(*after), gamma * distance(*before))


CATEGORICAL_PROJECTION = (conserves_mass, keeps_the_clipped_mean, leaves_the_atoms_alone)
CATEGORICAL_CROSS_ENTROPY = (slope_is_the_gap_in_probability,)
QUANTILE_HUBER_LOSS = (slope_counts_the_targets_below, is_symmetric)
QUANTILE_TARGET = (averages_to_the_dqn_target,)
DISTRIBUTIONAL_POLICY_EVALUATION = (true_means_are_kept, contracts_in_cramer_distance)
