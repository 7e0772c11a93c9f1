"""Policy-gradient losses, the distributions that they are built on, and the parts of a TRPO step."""

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference.matrices import bare, midpoints
from rlspec.reference.q_learning import huber

__all__ = [
    "adaptive_kl_coefficient",
    "categorical_entropy",
    "categorical_kl",
    "conjugate_gradient",
    "fisher_vector_product",
    "gaussian_entropy",
    "gaussian_kl",
    "gaussian_log_prob",
    "ppo_clip_loss",
    "ppo_dual_clip_loss",
    "ppo_penalty_loss",
    "ppo_value_clip_loss",
    "reinforce_loss",
    "trpo_line_search",
]

# A running error bound grows by orders of magnitude with each step of conjugate gradient.
_TRACKED_STEPS = 3


def log_softmax(logits: Vector) -> Vector:
    normaliser = nx.logsumexp(logits)
    return [logit - normaliser for logit in logits]


def row_sums(terms: Matrix) -> Vector:
    return [nx.total(row) for row in terms]


@nx.exact
def reinforce_loss(log_probs: Vector, returns: Vector, baselines: Vector) -> Number:
    return (nx.dot(log_probs, baselines) - nx.dot(log_probs, returns)) / len(log_probs)


@nx.exact
def categorical_entropy(logits: Matrix) -> Vector:
    return [-nx.total(nx.exp(x) * x for x in log_softmax(row)) for row in logits]


@nx.exact
def categorical_kl(logits: Matrix, other_logits: Matrix) -> Vector:
    return [
        nx.total(nx.exp(p) * (p - q) for p, q in zip(log_softmax(row), log_softmax(other), strict=True))
        for row, other in zip(logits, other_logits, strict=True)
    ]


@nx.exact
def gaussian_entropy(log_std: Matrix) -> Vector:
    standard = (1 + nx.log(2 * nx.pi())) / 2
    return [nx.total(row) + len(row) * standard for row in log_std]


@nx.exact
def gaussian_log_prob(actions: Matrix, mean: Matrix, log_std: Matrix) -> Vector:
    normaliser = nx.log(2 * nx.pi()) / 2

    def term(action: Number, centre: Number, spread: Number) -> Number:
        return -(((action - centre) * nx.exp(-spread)) ** 2) / 2 - spread - normaliser

    return row_sums(nx.each(term, actions, mean, log_std))


@nx.exact
def gaussian_kl(mean: Matrix, log_std: Matrix, other_mean: Matrix, other_log_std: Matrix) -> Vector:
    def term(centre: Number, spread: Number, other_centre: Number, other_spread: Number) -> Number:
        shift, stretch = (centre - other_centre) * nx.exp(-other_spread), spread - other_spread
        return (shift**2 + nx.exp(2 * stretch) - 1) / 2 - stretch

    return row_sums(nx.each(term, mean, log_std, other_mean, other_log_std))


def ratios(log_probs: Vector, old_log_probs: Vector, limit: Number = "none") -> Vector:
    gaps = (new - old for new, old in zip(log_probs, old_log_probs, strict=True))
    return [nx.exp(gap if limit == "none" else nx.clip(gap, -limit, limit)) for gap in gaps]


def _one_sided(ratio: Number, advantage: Number, clip: Number) -> Number:
    """The outer minimum leaves one bound in force, which the advantage's sign picks.

    The other is a kink all the same: on it both objectives tie, and autograd may take half of each.
    """
    return (nx.maximum if advantage < 0 else nx.minimum)(ratio, nx.clip(ratio, 1 - clip, 1 + clip))


@nx.exact
def ppo_clip_loss(
    log_probs: Vector,
    old_log_probs: Vector,
    advantages: Vector,
    clip: Number,
    log_ratio_limit: Number = "none",
) -> Number:
    samples = zip(ratios(log_probs, old_log_probs, log_ratio_limit), advantages, strict=True)
    return -nx.mean(advantage * _one_sided(ratio, advantage, clip) for ratio, advantage in samples)


@nx.exact
def ppo_dual_clip_loss(
    log_probs: Vector,
    old_log_probs: Vector,
    advantages: Vector,
    clip: Number,
    dual_clip: Number,
    log_ratio_limit: Number = "none",
) -> Number:
    def weight(ratio: Number, advantage: Number) -> Number:
        single = _one_sided(ratio, advantage, clip)
        return nx.minimum(single, dual_clip) if advantage < 0 else single

    weights = nx.each(weight, ratios(log_probs, old_log_probs, log_ratio_limit), advantages)
    return -nx.dot(weights, advantages) / len(advantages)


@nx.exact
def ppo_value_clip_loss(
    values: Vector,
    old_values: Vector,
    returns: Vector,
    clip: Number,
    pessimistic: bool = True,
    distance: str = "squared",
) -> Number:
    def term(value: Number, old: Number, target: Number) -> Number:
        error, clipped = value - target, old + nx.clip(value - old, -clip, clip) - target
        costs = [x**2 if distance == "squared" else huber(x, nx.constant(1)) for x in (error, clipped)]
        return nx.maximum(*costs) if pessimistic else costs[1]

    return nx.mean(nx.each(term, values, old_values, returns))


@nx.exact
def ppo_penalty_loss(
    log_probs: Vector, old_log_probs: Vector, advantages: Vector, kl: Vector, beta: Number
) -> Number:
    return beta * nx.mean(kl) - nx.dot(ratios(log_probs, old_log_probs), advantages) / len(kl)


@nx.exact
def adaptive_kl_coefficient(beta: Vector, kl: Vector, target_kl: Number) -> Vector:
    return [
        old * nx.if_less(3 * target_kl, 2 * seen, 2, 1) / nx.if_less(3 * seen, 2 * target_kl, 2, 1)
        for old, seen in zip(beta, kl, strict=True)
    ]


@nx.exact
def fisher_vector_product(logits: Matrix, jacobian: list[Matrix], vector: Vector, damping: Number) -> Vector:
    """J^T (diag p - p p^T) J v, from right to left."""
    pulled = []
    for row, slopes in zip(logits, jacobian, strict=True):
        probs, moves = nx.softmax(row), [nx.dot(slope, vector) for slope in slopes]
        average = nx.dot(probs, moves)
        weights = [p * (move - average) for p, move in zip(probs, moves, strict=True)]
        pulled.append([nx.dot(weights, column) for column in zip(*slopes, strict=True)])
    return [nx.mean(column) + damping * v for *column, v in zip(*pulled, vector, strict=True)]


@nx.exact
def conjugate_gradient(matrix: Matrix, vector: Vector, iterations: Number, tol: Number = 0) -> Vector:
    """The iterate itself, whatever `tol` is."""
    steps = int(iterations)
    rough, right = midpoints(matrix), midpoints(vector)
    least, greatest = np.linalg.eigvalsh(rough)[[0, -1]]
    if least <= 0:
        raise ValueError("matrix must be positive definite")
    # Exact numbers finish within len(vector) steps, and float64 midpoints a little later.
    path = _conjugate_path(matrix, vector, min(steps, 4 * len(vector)))
    early = tol / float(least)
    if steps <= _TRACKED_STEPS:
        return [nx.give_or_take(x, early) for x in path[-1]]
    # Rounding delays convergence: allow the error that exact arithmetic has after half of the steps.
    solution = np.linalg.solve(rough, right)
    error = midpoints(path[min(steps // 2, len(path) - 1)]) - solution
    delayed = 2 * float(np.sqrt(abs(error @ rough @ error) / least))
    attainable = float(greatest / least * np.linalg.norm(solution))
    return [
        nx.root_in(nx.give_or_take(0 * b + bare(x), early + delayed), 0, attainable)
        for x, b in zip(path[-1], vector, strict=True)
    ]


def _conjugate_path(matrix: Matrix, vector: Vector, steps: int) -> list[Vector]:
    path: list[Vector] = [[0 * b for b in vector]]
    residual, direction, size = vector, vector, nx.dot(vector, vector)
    # A rounded residual never reaches 0, and would go on shrinking until its reciprocal overflows.
    spent = 1e-40 * size.midpoint() if isinstance(size.midpoint(), float) else 0
    for _ in range(steps):
        if size <= spent:
            break
        image = [nx.dot(row, direction) for row in matrix]
        length = size / nx.dot(direction, image)
        path.append([x + length * p for x, p in zip(path[-1], direction, strict=True)])
        residual = [r - length * z for r, z in zip(residual, image, strict=True)]
        previous, size = size, nx.dot(residual, residual)
        direction = [r + size / previous * p for r, p in zip(residual, direction, strict=True)]
    return path


@nx.exact
def trpo_line_search(
    parameters: Vector, step: Vector, improvements: Vector, kls: Vector, max_kl: Number, shrink: Number
) -> Vector:
    """From the last trial back to the first, so that the earliest accepted one stands."""
    share = nx.constant(0)
    for gain, kl in zip(improvements[::-1], kls[::-1], strict=True):
        later = shrink * share
        share = nx.if_less(max_kl, kl, later, nx.if_less(0, gain, 1, later))
    return [theta + share * move for theta, move in zip(parameters, step, strict=True)]
