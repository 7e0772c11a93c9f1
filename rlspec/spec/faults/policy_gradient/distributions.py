"""Softmax and diagonal Gaussian policies."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Vector
from rlspec.reference import policy_gradient as reference
from rlspec.reference.policy_gradient import log_softmax
from rlspec.spec.faults.common import averaged, detached, mapped
from rlspec.spec.record import Fault, Function, Kind


def _log_variance(function: Function) -> Fault:
    def compute(**inputs: Any) -> Any:
        return function(
            **{k: nx.each(lambda x: x / 2, v) if "log_std" in k else v for k, v in inputs.items()}
        )

    return Fault("log-variance", "log_std is taken for the log of the variance", Kind.FORMULA, compute)


def gaussian_faults(log_prob: Function, point: str) -> tuple[Fault, ...]:
    """For a log-density that holds a Gaussian's, of the input `point`."""

    def plus(term: Function) -> Function:
        def compute(**inputs: Any) -> Vector:
            terms = nx.each(term, inputs[point], inputs["mean"], inputs["log_std"])
            return [x + nx.total(row) for x, row in zip(log_prob(**inputs), terms, strict=True)]

        return compute

    return (
        Fault(
            "no-normaliser",
            "the constant log(2 pi) / 2 is left out",
            Kind.FORMULA,
            plus(lambda *_: nx.log(2 * nx.pi()) / 2),
        ),
        Fault(
            "std-for-variance",
            "the squared error is divided by the standard deviation, not the variance",
            Kind.FORMULA,
            plus(lambda x, mean, s: (x - mean) ** 2 * (nx.exp(-2 * s) - nx.exp(-s)) / 2),
        ),
        averaged(log_prob, point),
        detached(log_prob, point),
    )


def _entropy_with(term: Function) -> Function:
    return lambda logits: [-nx.total(map(term, log_softmax(row))) for row in logits]


def _columns(rows: Matrix) -> Matrix:
    return list(zip(*rows, strict=True))


def _entropy_down_the_batch(logits: Matrix) -> Vector:
    rows = _columns([log_softmax(column) for column in _columns(logits)])
    return [-nx.total(nx.exp(x) * x for x in row) for row in rows]


def _cross_entropy(logits: Matrix, other_logits: Matrix) -> Vector:
    return [-nx.dot(nx.softmax(p), log_softmax(q)) for p, q in zip(logits, other_logits, strict=True)]


CATEGORICAL_ENTROPY = (
    Fault("sign-flipped", "it is the sum of p log p", Kind.FORMULA, _entropy_with(lambda x: -nx.exp(x) * x)),
    Fault(
        "in-bits", "it is in bits, not nats", Kind.FORMULA, _entropy_with(lambda x: nx.exp(x) * x / nx.log(2))
    ),
    Fault("softmax-over-batch", "the softmax runs over the batch", Kind.SHAPE, _entropy_down_the_batch),
    Fault(
        "probabilities-detached",
        "the probabilities are detached, which leaves a gradient of zero",
        Kind.GRADIENT,
        _entropy_with(lambda x: nx.exp(nx.stop_gradient(x)) * x),
    ),
    averaged(reference.categorical_entropy, "logits"),
)

CATEGORICAL_KL = (
    Fault(
        "reversed",
        "it is KL(q || p)",
        Kind.OPERAND,
        lambda logits, other_logits: reference.categorical_kl(other_logits, logits),
    ),
    Fault("cross-entropy", "it is the cross-entropy", Kind.FORMULA, _cross_entropy),
    averaged(reference.categorical_kl, "logits"),
    detached(reference.categorical_kl, "logits"),
)

GAUSSIAN_ENTROPY = (
    Fault(
        "half-left-out",
        "it has log(2 pi) for log(2 pi e)",
        Kind.FORMULA,
        mapped(reference.gaussian_entropy, log_std=lambda x: x - 0.5),
    ),
    _log_variance(reference.gaussian_entropy),
    averaged(reference.gaussian_entropy, "log_std"),
    detached(reference.gaussian_entropy, "log_std"),
)

GAUSSIAN_LOG_PROB = (
    *gaussian_faults(reference.gaussian_log_prob, "actions"),
    _log_variance(reference.gaussian_log_prob),
)

GAUSSIAN_KL = (
    Fault(
        "reversed",
        "it is KL(other || first)",
        Kind.OPERAND,
        lambda mean, log_std, other_mean, other_log_std: reference.gaussian_kl(
            other_mean, other_log_std, mean, log_std
        ),
    ),
    Fault(
        "half-left-out",
        "the -1/2 of each dimension is left out",
        Kind.FORMULA,
        lambda **inputs: [x + len(inputs["mean"][0]) / 2 for x in reference.gaussian_kl(**inputs)],
    ),
    _log_variance(reference.gaussian_kl),
    averaged(reference.gaussian_kl, "mean"),
)
