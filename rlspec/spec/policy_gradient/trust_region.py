"""The parts of a TRPO step."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import policy_gradient as reference
from rlspec.reference.matrices import table
from rlspec.spec.domains import Real
from rlspec.spec.faults.policy_gradient import trust_region as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Count, Interval, not_negative, positive
from rlspec.spec.laws import policy_gradient as laws
from rlspec.spec.matrices import positive_definite
from rlspec.spec.record import BATCH, Array, Axis
from rlspec.spec.registry import operator

__all__ = ["conjugate_gradient", "fisher_vector_product", "trpo_line_search"]

_SOURCE = "Schulman et al. 2015 (TRPO), as stated in Spinning Up"


def matrix_is_positive_definite(matrix: NumpyArray) -> dict[str, Any]:
    """The matrix is symmetric and positive definite, with a condition number of at most 1,000."""
    return {"matrix": positive_definite(matrix, 1000)}


def damped_fisher(matrix: NumpyArray) -> dict[str, Any]:
    """The matrix is of low rank, plus a little damping."""
    scores = matrix[: (len(matrix) + 1) // 2]
    gram = scores.T @ scores
    return {"matrix": gram + gram.trace() / 200 * np.eye(len(matrix))}


def solved_in_one_step(matrix: NumpyArray) -> dict[str, Any]:
    """The matrix is 2 I, so the first step leaves a residual of exactly zero."""
    return {"matrix": 2 * np.eye(len(matrix))}


def shrinking_divergences(kls: NumpyArray, max_kl: float, shrink: float, rng: Generator) -> dict[str, Any]:
    """The divergence falls with the square of the step, and crosses max_kl part-way."""
    return {"kls": max_kl * shrink ** (2 * (np.arange(len(kls)) - rng.uniform(0, min(len(kls), 3))))}


def only_the_last_trial(improvements: NumpyArray, kls: NumpyArray, max_kl: float) -> dict[str, Any]:
    """Only the last trial is accepted."""
    last = np.arange(len(kls)) == len(kls) - 1
    return {"improvements": np.abs(improvements), "kls": np.where(last, max_kl / 2, 2 * max_kl + kls)}


@operator(
    inputs={
        "logits": Array("B A"),
        "jacobian": Array("B A D"),
        "vector": Array("D"),
        "damping": not_negative(0.1),
    },
    outputs={"product": "D"},
    reference=reference.fisher_vector_product,
    equation="(F + damping I) vector,  F = mean_b sum_a p[a] g[a] g[a]^T,  g[a] = grad log p[a]",
    source=_SOURCE,
    axes={BATCH: Axis("row", (9, 130), 520)},
    laws=laws.FISHER_VECTOR_PRODUCT,
    faults=faults.FISHER_VECTOR_PRODUCT,
)
def fisher_vector_product(logits: Matrix, jacobian: list[Matrix], vector: Vector, damping: Number) -> Vector:
    """The damped Fisher matrix of a softmax policy times a vector. `jacobian` is d logits / d parameters."""
    fishers = []
    for row, slopes in zip(logits, table(jacobian), strict=True):
        probs = table(nx.softmax(row))
        scores = slopes - probs @ slopes
        fishers.append(scores.T * probs @ scores)
    return list(sum(fishers) @ table(vector) / len(logits) + table(vector) * damping)


@operator(
    inputs={
        "matrix": Array("D D"),
        "vector": Array("D"),
        "iterations": Count(1, math.inf, typical=2),
        "tol": Interval(0, math.inf, typical=1e-5, closed=(False, False), simplest=2.0**-16),
    },
    outputs={"solution": "D"},
    reference=reference.conjugate_gradient,
    equation="x = argmin x^T A x / 2 - b^T x over span(b, A b, ..., A^(iterations - 1) b)",
    source="Hestenes and Stiefel 1952, as sb3-contrib 2.9.2 computes it but for its random start",
    constraints=(matrix_is_positive_definite,),
    corners=(damped_fisher, solved_in_one_step),
    axes={"D": Axis("dimension", (5, 19), 40)},
    laws=laws.CONJUGATE_GRADIENT,
    faults=faults.CONJUGATE_GRADIENT,
    iterates=True,
)
def conjugate_gradient(matrix: Matrix, vector: Vector, iterations: Number, tol: Number = 0) -> Vector:
    """Conjugate gradient's iterate for A x = b, from x = 0, where A is `matrix` and b is `vector`.

    A solver may stop once its residual's norm, not the square of it, is within `tol`. Rounding delays
    convergence, so past three iterations a result may be as far off as the exact iterate is after half as
    many.
    """
    a, b = table(matrix), table(vector)
    basis: list[Any] = []
    for _ in range(min(int(iterations), len(b))):
        spanning = a @ basis[-1] if basis else b
        # Orthogonal in the inner product of A, so that the minimum separates into one term a vector.
        spanning = spanning - sum(p * (p @ a @ spanning / (p @ a @ p)) for p in basis)
        if not any(spanning):
            break
        basis.append(spanning)
    return list(sum((p * (p @ b / (p @ a @ p)) for p in basis), b * 0))


@operator(
    inputs={
        "parameters": Array("D"),
        "step": Array("D"),
        "improvements": Array("N"),
        "kls": Array("N", Real(low=0)),
        "max_kl": positive(1.5),
        "shrink": Interval(0, 1, typical=0.8, closed=(False, False), simplest=0.5),
    },
    outputs={"next_parameters": "D"},
    reference=reference.trpo_line_search,
    equation="parameters + shrink^n step, for the least n with improvements[n] > 0 and kls[n] <= max_kl",
    source=_SOURCE,
    corners=(shrinking_divergences, only_the_last_trial),
    axes={"N": Axis("trial", (10, 33), 130)},
    laws=laws.TRPO_LINE_SEARCH,
    faults=faults.TRPO_LINE_SEARCH,
)
def trpo_line_search(
    parameters: Vector, step: Vector, improvements: Vector, kls: Vector, max_kl: Number, shrink: Number
) -> Vector:
    """The parameters after backtracking, unchanged if no trial is accepted.

    Trial n measured the surrogate's improvement and the mean divergence at parameters + shrink^n step.
    """
    trials = enumerate(zip(improvements, kls, strict=True))
    share = next((shrink**n for n, (gain, kl) in trials if gain > 0 and kl <= max_kl), 0)
    return [theta + share * move for theta, move in zip(parameters, step, strict=True)]
