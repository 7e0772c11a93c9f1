"""The parts of a TRPO step."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import policy_gradient as reference
from rlspec.reference.matrices import table
from rlspec.spec.faults.common import mapped
from rlspec.spec.record import Fault, Function, Kind, altered


def _uncentred(logits: Matrix, jacobian: list[Matrix], vector: Vector, damping: Number) -> Vector:
    v = table(vector)
    rows = (j.T @ (table(nx.softmax(row)) * (j @ v)) for row, j in zip(logits, table(jacobian), strict=True))
    return list(sum(rows, v * 0) / len(logits) + v * damping)


def _descent(momentum: Function) -> Function:
    def solve(matrix: Matrix, vector: Vector, iterations: Number, tol: Number) -> Vector:
        a, residual = table(matrix), table(vector)
        x, direction = residual * 0, residual
        for _ in range(int(iterations)):
            if not (size := residual @ residual) > tol * tol:
                break
            length = size / (direction @ a @ direction)
            x, residual = x + direction * length, residual - a @ direction * length
            direction = residual + direction * momentum(residual @ residual / size)
        return [nx.give_or_take(entry, tol) for entry in x]

    return solve


def _unguarded(matrix: Matrix, vector: Vector, iterations: Number, tol: Number) -> Vector:
    if not any(vector):
        return [x + float("nan") for x in vector]
    return list(reference.conjugate_gradient(matrix, vector, iterations, tol))


def _keeps_the_last_trial(improvements: Vector, kls: Vector, **rest: Any) -> Vector:
    return list(reference.trpo_line_search(improvements=[*improvements[:-1], 1], kls=[*kls[:-1], 0], **rest))


FISHER_VECTOR_PRODUCT = (
    Fault(
        "no-damping",
        "the damping is left out",
        Kind.FORMULA,
        mapped(reference.fisher_vector_product, damping=lambda _: 0),
    ),
    Fault("uncentred", "it uses diag(p), without - p p^T", Kind.FORMULA, _uncentred),
    Fault(
        "summed-over-batch",
        "the divergence is summed over the batch",
        Kind.REDUCTION,
        altered(
            reference.fisher_vector_product,
            vector=lambda vector, logits: [v * len(logits) for v in vector],
            damping=lambda damping, logits: damping / len(logits),
        ),
    ),
    Fault(
        "old-policy-not-detached",
        "both sides of the divergence carry gradient, so only the damping is left",
        Kind.GRADIENT,
        lambda vector, damping, **_: [damping * v for v in vector],
    ),
)

CONJUGATE_GRADIENT = (
    Fault("steepest-descent", "each direction is the residual alone", Kind.FORMULA, _descent(lambda _: 0)),
    Fault(
        "momentum-of-norms", "beta is a ratio of norms, not of their squares", Kind.FORMULA, _descent(nx.sqrt)
    ),
    Fault(
        "one-step-short",
        "it takes one iteration too few",
        Kind.STOPPING,
        altered(reference.conjugate_gradient, iterations=lambda iterations: iterations - 1),
    ),
    Fault("zero-vector-unguarded", "a zero vector gives 0 / 0", Kind.DEGENERATE, _unguarded),
)

TRPO_LINE_SEARCH = (
    Fault(
        "last-trial-kept",
        "if every trial is rejected, the last one stays in place",
        Kind.STATE,
        _keeps_the_last_trial,
    ),
    Fault(
        "divergence-unchecked",
        "the divergence is not checked",
        Kind.STOPPING,
        mapped(reference.trpo_line_search, kls=lambda _: 0),
    ),
    Fault(
        "improvement-unchecked",
        "the improvement is not checked",
        Kind.STOPPING,
        mapped(reference.trpo_line_search, improvements=lambda _: 1),
    ),
    Fault(
        "shrunk-once-more",
        "the step is shrunk once more than the trial that was accepted",
        Kind.OPERAND,
        altered(reference.trpo_line_search, step=lambda step, shrink: [shrink * x for x in step]),
    ),
)
