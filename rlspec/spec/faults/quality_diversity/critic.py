"""The parts of a critic that has no target network."""

from collections.abc import Sequence
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import quality_diversity as reference
from rlspec.spec.faults.one_step import terminal_bootstraps, undiscounted
from rlspec.spec.record import Fault, Function, Kind, altered

_loss = reference.target_free_loss


def _divided_by(length: Function) -> Function:
    def weights(directions: Matrix, gains: Vector) -> Matrix:
        factors = [gain / length(row) for row, gain in zip(directions, gains, strict=True)]
        return [[u * factor for u in row] for row, factor in zip(directions, factors, strict=True)]

    return weights


def _whole_matrix(directions: Matrix, gains: Vector) -> Any:
    length = nx.sqrt(nx.total(nx.dot(row, row) for row in directions))
    return _divided_by(lambda _: length)(directions, gains)


def _standardised(statistics: Function) -> Function:
    """statistics(mean, biased variance, rows, eps) gives what a column is shifted and divided by."""

    def normalise(features: Matrix, scale: Vector, shift: Vector, eps: Number) -> Matrix:
        columns = []
        for column, gain, bias in zip(zip(*features, strict=True), scale, shift, strict=True):
            mean = nx.mean(column)
            variance = nx.mean((x - nx.stop_gradient(mean)) ** 2 for x in column)
            centre, spread = statistics(mean, variance, len(column), eps)
            columns.append([(x - centre) / spread * gain + bias for x in column])
        return list(map(list, zip(*columns, strict=True)))

    return normalise


def _layer_norm(features: Matrix, scale: Vector, shift: Vector, eps: Number) -> Matrix:
    rows = (reference.batch_norm([[x] for x in row], [1], [0], eps) for row in features)
    return [[x * gain + bias for (x,), gain, bias in zip(row, scale, shift, strict=True)] for row in rows]


def _separately(features: Matrix, next_features: Matrix, **layer: Any) -> tuple[Matrix, Matrix]:
    return reference.batch_norm(features, **layer), reference.batch_norm(next_features, **layer)


def _by_the_first_half(
    features: Matrix, next_features: Matrix, scale: Vector, shift: Vector, eps: Number
) -> tuple[Matrix, Matrix]:
    means = list(map(nx.mean, zip(*features, strict=True)))
    spreads = [
        nx.sqrt(nx.mean((row[d] - mean) ** 2 for row in features) + eps) for d, mean in enumerate(means)
    ]
    after = [
        [scale[d] * (x - means[d]) / spreads[d] + shift[d] for d, x in enumerate(row)]
        for row in next_features
    ]
    return reference.batch_norm(features, scale, shift, eps), after


def _bonus_outside(rewards: Vector, next_log_probs: Vector, alpha: Number) -> Vector:
    return [reward - alpha * log_prob for reward, log_prob in zip(rewards, next_log_probs, strict=True)]


def _own_targets(logits: Sequence[Matrix], next_logits: Sequence[Matrix], **rest: Any) -> Number:
    return nx.total(
        _loss(*([[row[e]] for row in half] for half in (logits, next_logits)), **rest)
        for e in range(len(logits[0]))
    )


WEIGHT_NORM = (
    Fault(
        "squared-norm", "it divides by the squared length", Kind.FORMULA, _divided_by(lambda u: nx.dot(u, u))
    ),
    Fault("whole-matrix", "one length is taken over all units", Kind.SHAPE, _whole_matrix),
    Fault(
        "norm-detached",
        "the length is detached",
        Kind.GRADIENT,
        _divided_by(lambda u: nx.stop_gradient(nx.sqrt(nx.dot(u, u)))),
    ),
)

BATCH_NORM = (
    Fault(
        "unbiased-variance",
        "the variance is divided by N - 1",
        Kind.FORMULA,
        _standardised(lambda mean, variance, n, eps: (mean, nx.sqrt(variance * n / (n - 1) + eps))),
    ),
    Fault(
        "eps-outside",
        "eps is added to the standard deviation",
        Kind.FORMULA,
        _standardised(
            lambda mean, variance, n, eps: (mean, (nx.sqrt(variance) if variance > 0 else 0) + eps)
        ),
    ),
    Fault(
        "statistics-detached",
        "the mean and variance are detached",
        Kind.GRADIENT,
        _standardised(lambda mean, variance, n, eps: map(nx.stop_gradient, (mean, nx.sqrt(variance + eps)))),
    ),
    Fault("over-features", "the statistics run over the features", Kind.SHAPE, _layer_norm),
)

JOINT_BATCH_NORM = (
    Fault("two-passes", "each half has statistics of its own", Kind.STATE, _separately),
    Fault(
        "first-half-statistics", "the first half's statistics serve both", Kind.OPERAND, _by_the_first_half
    ),
    Fault(
        "halves-swapped",
        "the halves come back in the wrong order",
        Kind.OPERAND,
        lambda **inputs: reference.joint_batch_norm(**inputs)[::-1],
    ),
)

TARGET_FREE_LOSS = (
    terminal_bootstraps(_loss),
    undiscounted(_loss),
    Fault(
        "bonus-outside",
        "the entropy bonus is neither discounted nor removed at a termination",
        Kind.BOUNDARY,
        altered(_loss, rewards=_bonus_outside, alpha=lambda: 0),
    ),
    Fault("bonus-sign", "alpha log pi is added", Kind.FORMULA, altered(_loss, alpha=lambda alpha: -alpha)),
    Fault(
        "own-targets", "each critic bootstraps from itself, not from the least", Kind.OPERAND, _own_targets
    ),
)
