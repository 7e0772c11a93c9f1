"""Softmax and diagonal Gaussian policies."""

from typing import Any

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import policy_gradient as reference
from rlspec.spec.batches import FEW_ROWS
from rlspec.spec.domains import Real
from rlspec.spec.faults.policy_gradient import distributions as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.laws import policy_gradient as laws
from rlspec.spec.record import Array, Axis
from rlspec.spec.registry import operator

__all__ = ["categorical_entropy", "categorical_kl", "gaussian_entropy", "gaussian_kl", "gaussian_log_prob"]

LOGITS = Array("B A", gradient=True)
POINTS = Array("B D", gradient=True)
LOG_STD = Array("B D", Real(-20, 10), gradient=True)
# Every probability depends on every logit, so the gradient's work grows with the square of their number.
FEW_ACTIONS = {**FEW_ROWS, "A": Axis("action", (7, 34), 260)}

# The gradient in a variance is of order (distance / variance)^2, which float32 holds up to here.
_REACH = 20


def within_reach(distance: NumpyArray, log_std: NumpyArray) -> NumpyArray:
    """`log_std`, raised where `distance` is over e^20 standard deviations."""
    least = np.log(np.maximum(np.abs(distance), 1e-30)) - _REACH
    return np.where(log_std < least, np.ceil(least), log_std)


def actions_within_reach(actions: NumpyArray, mean: NumpyArray, log_std: NumpyArray) -> dict[str, Any]:
    """An action is within e^20 standard deviations of the mean, short of overflow."""
    return {"log_std": within_reach(actions - mean, log_std)}


def first_within_reach(
    mean: NumpyArray, log_std: NumpyArray, other_mean: NumpyArray, other_log_std: NumpyArray
) -> dict[str, Any]:
    """The first Gaussian is within e^20 of the other's standard deviations, short of overflow."""
    return {"other_log_std": within_reach(np.abs(mean - other_mean) + np.exp(log_std), other_log_std)}


def sampled_actions(mean: NumpyArray, log_std: NumpyArray, rng: Generator) -> dict[str, Any]:
    """The actions are samples of the policy."""
    return {"actions": mean + np.exp(log_std) * rng.normal(size=mean.shape)}


def masked_actions(logits: NumpyArray, rng: Generator) -> dict[str, Any]:
    """Some actions are ruled out by a logit of -1e9."""
    masked = (rng.random(logits.shape) < 0.4) & (logits < logits.max(axis=-1, keepdims=True))
    return {"logits": np.where(masked, -1e9, logits)}


@operator(
    inputs={"logits": LOGITS},
    outputs={"entropy": "B"},
    reference=reference.categorical_entropy,
    equation="H = -sum_a p[a] log p[a] = logsumexp(logits) - sum_a p[a] logits[a],  p = softmax(logits)",
    source="Shannon's entropy",
    corners=(masked_actions,),
    axes=FEW_ACTIONS,
    laws=laws.CATEGORICAL_ENTROPY,
    faults=faults.CATEGORICAL_ENTROPY,
)
def categorical_entropy(logits: Matrix) -> Vector:
    """The entropy of a softmax policy, in nats."""
    return [nx.logsumexp(row) - nx.dot(nx.softmax(row), row) for row in logits]


@operator(
    inputs={"logits": LOGITS, "other_logits": LOGITS},
    outputs={"kl": "B"},
    reference=reference.categorical_kl,
    equation="KL = sum_a p[a] log(p[a] / q[a]),  p = softmax(logits),  q = softmax(other_logits)",
    source="Kullback and Leibler's divergence",
    corners=(masked_actions,),
    axes=FEW_ACTIONS,
    laws=laws.CATEGORICAL_KL,
    faults=faults.CATEGORICAL_KL,
)
def categorical_kl(logits: Matrix, other_logits: Matrix) -> Vector:
    """KL(p || q) between softmax policies: the cross-entropy of q under p, less the entropy of p."""
    rows = zip(logits, other_logits, categorical_entropy(logits), strict=True)
    return [nx.logsumexp(other) - nx.dot(nx.softmax(row), other) - entropy for row, other, entropy in rows]


@operator(
    inputs={"log_std": LOG_STD},
    outputs={"entropy": "B"},
    reference=reference.gaussian_entropy,
    equation="H = sum_d log(2 pi e std[d]^2) / 2",
    source="The differential entropy of a Gaussian",
    axes=FEW_ROWS,
    laws=laws.GAUSSIAN_ENTROPY,
    faults=faults.GAUSSIAN_ENTROPY,
)
def gaussian_entropy(log_std: Matrix) -> Vector:
    """The differential entropy of a diagonal Gaussian, in nats. It may be negative."""
    return [nx.total(nx.log(2 * nx.pi() * nx.exp(1) * nx.exp(x) ** 2) / 2 for x in row) for row in log_std]


@operator(
    inputs={"actions": POINTS, "mean": POINTS, "log_std": LOG_STD},
    outputs={"log_probs": "B"},
    reference=reference.gaussian_log_prob,
    equation="log p = -sum_d ((actions - mean)^2 / std^2 + log(2 pi std^2)) / 2",
    source="The density of a Gaussian",
    constraints=(actions_within_reach,),
    corners=(sampled_actions,),
    axes=FEW_ROWS,
    laws=laws.GAUSSIAN_LOG_PROB,
    faults=faults.GAUSSIAN_LOG_PROB,
)
def gaussian_log_prob(actions: Matrix, mean: Matrix, log_std: Matrix) -> Vector:
    """The log-density of a diagonal Gaussian."""

    def term(action: Number, centre: Number, spread: Number) -> Number:
        variance = nx.exp(spread) ** 2
        return -((action - centre) ** 2 / variance + nx.log(2 * nx.pi() * variance)) / 2

    return [nx.total(row) for row in nx.each(term, actions, mean, log_std)]


@operator(
    inputs={"mean": POINTS, "log_std": LOG_STD, "other_mean": POINTS, "other_log_std": LOG_STD},
    outputs={"kl": "B"},
    reference=reference.gaussian_kl,
    equation="KL = sum_d log(other_std / std) + (std^2 + (mean - other_mean)^2) / (2 other_std^2) - 1/2",
    source="Kullback and Leibler's divergence",
    constraints=(first_within_reach,),
    axes=FEW_ROWS,
    laws=laws.GAUSSIAN_KL,
    faults=faults.GAUSSIAN_KL,
)
def gaussian_kl(mean: Matrix, log_std: Matrix, other_mean: Matrix, other_log_std: Matrix) -> Vector:
    """KL(first || other) between diagonal Gaussians."""

    def term(centre: Number, spread: Number, other_centre: Number, other_spread: Number) -> Number:
        std, other_std = nx.exp(spread), nx.exp(other_spread)
        return nx.log(other_std / std) + (std**2 + (centre - other_centre) ** 2) / (2 * other_std**2) - 0.5

    return [nx.total(row) for row in nx.each(term, mean, log_std, other_mean, other_log_std)]
