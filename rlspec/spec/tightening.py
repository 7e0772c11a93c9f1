"""Optimality tightening, and long-horizon Q-learning (LQL)."""

import math
from collections.abc import Callable, Sequence
from itertools import chain, product
from typing import Any

from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.reference import tightening as reference
from rlspec.spec.batches import FEW_ROWS
from rlspec.spec.conventions import HALVED
from rlspec.spec.domains import Flag
from rlspec.spec.faults import tightening as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import GAMMA, Count, Interval, not_negative
from rlspec.spec.laws import tightening as laws
from rlspec.spec.record import Array, Axis, Convention
from rlspec.spec.registry import operator
from rlspec.spec.trajectories import ENDS, STEPS, bootstraps, either

__all__ = ["best_of_n", "lql_chunked_loss", "lql_loss", "tightening_bounds", "tightening_loss"]

# The work grows with the square of the length.
_PAIRED_STEPS = {**FEW_ROWS, "T": Axis("step", (17, 33, 130), 520)}
_BOUNDED_STEPS = {**FEW_ROWS, "T": Axis("step", (33, 130), 1030)}
_BOUNDS_INPUTS: dict[str, Array | Interval] = {
    "q_target": STEPS,
    "next_values": STEPS,
    "rewards": STEPS,
    **ENDS,
    "gamma": Interval(0, 1, typical=0.9, closed=(False, True), simplest=0.5),
    "n": Count(1, 31, typical=2),
}


def _earned(rewards: Vector, gamma: Number, a: int, b: int) -> Number:
    return nx.total(gamma ** (t - a) * rewards[t] for t in range(a, b))


def _lql(
    q: Sequence[Matrix],
    next_values: Matrix,
    rewards: Matrix,
    terminated: Flags,
    truncated: Flags,
    gamma: Number,
    hinge_weight: Number,
    size: int,
) -> Number:
    """On rows of steps, with q as [B][E][N] and N chunks of `size` steps at equal distances."""
    ended, chunks = either(terminated, truncated), range(len(next_values[0]))
    t = [i * len(rewards[0]) // len(chunks) for i in chunks]
    td, lower, upper = [], [], []
    for b, e, i, j in product(range(len(q)), range(len(q[0])), chunks, chunks):
        end = t[j] + size
        if i <= j and not any(ended[b][t[i] : end - 1]):
            after = 0 if terminated[b][end - 1] else next_values[b][j]
            residual = _earned(rewards[b], gamma, t[i], end) + gamma ** (end - t[i]) * after - q[b][e][i]
            if i == j:
                td.append(residual**2)
            else:
                lower.append(nx.hinge(residual) ** 2)
        if i < j and not any(ended[b][t[i] + size - 1 : end - 1]):
            logged = (
                _earned(rewards[b], gamma, t[i] + size, t[j]) + gamma ** (t[j] - t[i] - size) * q[b][e][j]
            )
            upper.append(nx.hinge(logged - next_values[b][i]) ** 2)
    means = [nx.total(terms) / max(1, len(terms)) for terms in (td, lower, upper)]
    return means[0] + hinge_weight * (means[1] + means[2])


@operator(
    inputs={
        "q": Array("B T", gradient=True),
        "next_values": STEPS,
        "rewards": STEPS,
        **ENDS,
        "gamma": GAMMA,
        "hinge_weight": not_negative(0.6),
    },
    outputs={"loss": ""},
    reference=reference.lql_loss,
    equation="loss = mean td^2 + hinge_weight (mean lower+^2 + mean upper+^2), over the batch's valid pairs",
    source="the code of arXiv 2605.05812",
    axes=_PAIRED_STEPS,
    conventions=(HALVED,),
    laws=laws.LQL_LOSS,
    faults=faults.LQL_LOSS,
    provable=True,
)
def lql_loss(
    q: Matrix,
    next_values: Matrix,
    rewards: Matrix,
    terminated: Flags,
    truncated: Flags,
    gamma: Number,
    hinge_weight: Number,
) -> Number:
    """The TD loss, plus hinges that hold q between bounds from later and earlier steps of its episode.

    A pair i < j is valid if no episode ends at steps i to j-1. With v = next_values:
    lower(i,j) = G(i,j+1) + gamma^(j+1-i) (1 - terminated[j]) v[j] - q[i], td(t) = lower(t,t), and
    upper(i,j) = G(i+1,j) + gamma^(j-i-1) q[j] - v[i]. Satisfied pairs count in the means, and a mean of no
    pairs is 0. G(a,b) is the sum of gamma^(t-a) rewards[t] for a <= t < b.
    """
    return _lql([[row] for row in q], next_values, rewards, terminated, truncated, gamma, hinge_weight, 1)


def strides_hold_whole_chunks(rewards: NumpyArray, chunk_size: int) -> dict[str, Any]:
    """chunk_size divides K."""
    return {"chunk_size": max(size for size in range(1, chunk_size + 1) if rewards.shape[-1] % size == 0)}


def one_end_in_each_row(terminated: NumpyArray, rng: Generator) -> dict[str, Any]:
    """Each row has one end of an episode, so that long pairs lie on both sides of it."""
    chance = rng.random(terminated.shape)
    end = chance == chance.max(axis=(1, 2), keepdims=True)
    kind = rng.integers(3, size=end.shape)
    return {"terminated": end & (kind < 2), "truncated": end & (kind > 0)}


@operator(
    inputs={
        "q": Array("B E N", gradient=True),
        "next_values": Array("B N"),
        "rewards": Array("B N K"),
        "terminated": Array("B N K", Flag()),
        "truncated": Array("B N K", Flag()),
        "gamma": GAMMA,
        "hinge_weight": not_negative(0.6),
        "chunk_size": Count(1, math.inf, typical=2),
    },
    outputs={"loss": ""},
    reference=reference.lql_chunked_loss,
    equation="loss = mean td^2 + hinge_weight (mean lower+^2 + mean upper+^2), each over its own valid terms",
    source="the code of arXiv 2605.05812",
    constraints=(strides_hold_whole_chunks,),
    corners=(one_end_in_each_row,),
    axes={
        "B": Axis("row", (3, 17), 520),
        "E": Axis("critic", (2, 10), 20),
        "N": Axis("chunk", (5, 17, 33), 130),
        "K": Axis("step", (6, 12), 50),
    },
    conventions=(HALVED,),
    laws=laws.LQL_CHUNKED_LOSS,
    faults=faults.LQL_CHUNKED_LOSS,
)
def lql_chunked_loss(
    q: Sequence[Matrix],
    next_values: Matrix,
    rewards: Sequence[Matrix],
    terminated: Sequence[Flags],
    truncated: Sequence[Flags],
    gamma: Number,
    hinge_weight: Number,
    chunk_size: int,
) -> Number:
    """LQL's loss for E critics of action chunks, of which only some are evaluated.

    A row's N K steps are folded into N strides of K = C I, for chunks of C = chunk_size steps evaluated every
    I-th: `rewards.unflatten(-1, (N, -1))`. q[i] sits at step t_i = i K, and v[i] follows step t_i + C - 1.
    With end = t_j + C, lower(i,j) = G(t_i,end) + gamma^(end-t_i) (1 - terminated[end-1]) v[j] - q[i] is valid
    if no episode ends at steps t_i to end-2, and td(i) = lower(i,i). upper(i,j) = G(t_i+C,t_j) +
    gamma^(t_j-t_i-C) q[j] - v[i] is valid if none ends at steps t_i+C-1 to end-2. G and v are as in
    `lql_loss`.
    """
    paid, over, cut = ([list(chain(*row)) for row in rows] for rows in (rewards, terminated, truncated))
    return _lql(q, next_values, paid, over, cut, gamma, hinge_weight, int(chunk_size))


def upper_bounds_are_finite(gamma: float, n: int) -> dict[str, Any]:
    """gamma^(n+1) is at least 2^-64, since the upper bounds divide by it."""
    return {"gamma": max(gamma, 2.0 ** -(64 // (n + 1)))}


@operator(
    inputs=_BOUNDS_INPUTS,
    outputs={"lower": "B T", "upper": "B T"},
    reference=reference.tightening_bounds,
    equation="lower[j] = max_k G(j,j+k+1) + gamma^(k+1) V[j+k]\n"
    "upper[j] = min_k (Q[j-k-1] - G(j-k-1,j)) / gamma^(k+1)",
    source="He et al. 2016 (reconstructed; agrees in form with the author's code)",
    constraints=(upper_bounds_are_finite,),
    axes=_BOUNDED_STEPS,
    laws=laws.TIGHTENING_BOUNDS,
    faults=faults.TIGHTENING_BOUNDS,
)
def tightening_bounds(
    q_target: Matrix,
    next_values: Matrix,
    rewards: Matrix,
    terminated: Flags,
    truncated: Flags,
    gamma: Number,
    n: int,
) -> tuple[Matrix, Matrix]:
    """The tightest bounds on each step's Q from k = 1 to n steps later and earlier in its episode.

    `q_target` is the target network's value of the logged action, and `next_values` its greatest value in
    the state reached. Where there is no such step the bounds are -inf and +inf.
    G(a,b) is the sum of gamma^(t-a) rewards[t] for a <= t < b.
    """
    after, ended, steps = bootstraps(next_values, terminated), either(terminated, truncated), len(rewards[0])

    def lower(b: int, j: int) -> Number:
        later = (k for k in range(1, n + 1) if j + k < steps and not any(ended[b][j : j + k]))
        bounds = (
            _earned(rewards[b], gamma, j, j + k + 1) + gamma ** (k + 1) * after[b][j + k] for k in later
        )
        return max(bounds, default=-math.inf)

    def upper(b: int, j: int) -> Number:
        earlier = (j - k - 1 for k in range(1, n + 1) if j - k - 1 >= 0 and not any(ended[b][j - k - 1 : j]))
        bounds = ((q_target[b][i] - _earned(rewards[b], gamma, i, j)) / gamma ** (j - i) for i in earlier)
        return min(bounds, default=math.inf)

    def table(bound: Callable[[int, int], Number]) -> Matrix:
        return [[bound(b, j) for j in range(steps)] for b in range(len(rewards))]

    return table(lower), table(upper)


def squares_are_finite(gamma: float, n: int) -> dict[str, Any]:
    """gamma^(n+1) is at least 2^-32, since the upper bounds divide by it and are then squared."""
    return {"gamma": max(gamma, 2.0 ** -(32 // (n + 1)))}


@operator(
    inputs={"q": Array("B T", gradient=True), **_BOUNDS_INPUTS, "hinge_weight": not_negative(4)},
    outputs={"loss": ""},
    reference=reference.tightening_loss,
    equation="loss = mean (q - y)^2 + hinge_weight ((lower - q)+^2 + (q - upper)+^2)",
    source="He et al. 2016 (reconstructed)",
    constraints=(squares_are_finite,),
    axes=_BOUNDED_STEPS,
    conventions=(HALVED,),
    laws=laws.TIGHTENING_LOSS,
    faults=faults.TIGHTENING_LOSS,
)
def tightening_loss(
    q: Matrix,
    q_target: Matrix,
    next_values: Matrix,
    rewards: Matrix,
    terminated: Flags,
    truncated: Flags,
    gamma: Number,
    n: int,
    hinge_weight: Number,
) -> Number:
    """The squared error from the one-step target y, plus hinges on the two `tightening_bounds`.

    This is the paper's penalty. Its author's code instead regresses on a mixture of y and a violated bound.
    """
    bounds = tightening_bounds.definition(q_target, next_values, rewards, terminated, truncated, gamma, n)

    def loss(x: Number, reward: Number, after: Number, lower: Number, upper: Number) -> Number:
        hinges = (lower - x if lower > -math.inf else 0, x - upper if upper < math.inf else 0)
        return (x - reward - gamma * after) ** 2 + hinge_weight * nx.total(
            nx.hinge(gap) ** 2 for gap in hinges
        )

    return nx.mean(chain(*nx.each(loss, q, rewards, bootstraps(next_values, terminated), *bounds)))


@operator(
    inputs={"q": Array("B E N"), "q_target": Array("B E N")},
    outputs={"values": "B"},
    reference=reference.best_of_n,
    equation="v = mean_e q_target[e, argmax_n mean_e q[e,n]]",
    source="the code of arXiv 2605.05812",
    axes={**FEW_ROWS, "N": Axis("candidate", (16, 130), 1030)},
    conventions=(
        Convention(
            "ensemble", {"mean": "the mean of the target critics", "min": "the least of the target critics"}
        ),
    ),
    laws=laws.BEST_OF_N,
    faults=faults.BEST_OF_N,
)
def best_of_n(q: Sequence[Matrix], q_target: Sequence[Matrix], ensemble: str = "mean") -> Vector:
    """The target critics' value of the candidate, of N actions, that the online critics' mean prefers.

    Where means tie, or differ only by rounding, any of those candidates' values is accepted, and so is any
    value between them.
    """

    def value(online: Matrix, target: Matrix) -> Number:
        best = max(range(len(online[0])), key=lambda n: nx.mean(critic[n] for critic in online))
        scores = [critic[best] for critic in target]
        return nx.mean(scores) if ensemble == "mean" else min(scores)

    return list(map(value, q, q_target))
