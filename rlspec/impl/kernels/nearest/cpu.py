"""Build the tree and search it, in float64, on as many threads as torch is allowed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlspec.impl.kernels.nearest import numba_body
from rlspec.impl.kernels.threads import share_out

# Waking a thread costs about as much as this many searches, for each dimension.
COORDINATES_PER_THREAD = 4096
# Sorting a point into place costs about as much as measuring it against this many queries.
QUERIES_TO_REPAY_SORTING = 32


class Tree:
    """Points [N, D], ready for any number of searches. For a few `queries` they are left unsorted."""

    def __init__(self, points: NDArray[Any], queries: float = np.inf) -> None:
        points = np.ascontiguousarray(points, np.float64)
        self._dimensions = points.shape[1]
        # A NaN among the points makes every query's least distance NaN.
        fitness = np.full(len(points), np.nan if np.isnan(points).any() else 0.0)
        self._arrays = numba_body.build(points, fitness, queries >= QUERIES_TO_REPAY_SORTING)

    def closest(self, queries: NDArray[Any]) -> NDArray[np.int64]:
        if queries.shape[1:] != (self._dimensions,):
            raise ValueError(f"queries must have shape [B, {self._dimensions}], got {queries.shape}")
        queries, indices = np.ascontiguousarray(queries, np.float64), np.empty(len(queries), np.int64)
        share_out(
            lambda first, end: numba_body.closest(self._arrays, queries, indices, first, end),
            len(queries),
            queries.size // COORDINATES_PER_THREAD,
        )
        return indices


def novelty(fitness: NDArray[Any], points: NDArray[Any], k: int) -> NDArray[np.float64]:
    points, fitness = np.ascontiguousarray(points), np.ascontiguousarray(fitness)
    tree, scores = numba_body.build(points, fitness, True), np.full(len(points), -np.inf)
    k = max(min(k, len(points)), 0)
    share_out(
        lambda first, end: numba_body.novelty(tree, points, fitness, k, scores, first, end),
        len(tree[0]),
        points.size // COORDINATES_PER_THREAD,
    )
    return scores
