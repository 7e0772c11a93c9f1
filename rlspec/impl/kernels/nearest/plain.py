"""Nearest neighbours in plain torch, on any device: all pairs, a few rows at a time."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

# Distances held at once: few enough for a CPU's cache, or enough to fill a GPU.
_CPU_PAIRS, _DEVICE_PAIRS = 2**18, 2**25


def novelty(fitness: Tensor, points: Tensor, k: int) -> Tensor:
    live = (fitness > -math.inf) & points.isfinite().all(-1)
    points, levels = torch.where(live[:, None], points, 0), torch.where(live, fitness, -math.inf)
    ranks = torch.searchsorted(levels.sort().values, levels)
    scores = points.new_empty(len(points))
    for rows, squares in _squared_distances(points, points):
        rivals = squares.masked_fill_(ranks[rows, None] > ranks, math.inf)
        # Each is its own nearest rival, so one more is found and the first is dropped.
        nearest = rivals.topk(min(k + 1, len(points)), largest=False).values[:, 1:]
        found = nearest < math.inf
        means = torch.where(found, nearest, 0).sqrt().sum(-1) / found.sum(-1)
        scores[rows] = torch.where(found.any(-1), means, math.inf)
    return torch.where(live, scores, -math.inf)


def closest(queries: Tensor, points: Tensor) -> Tensor:
    indices = queries.new_empty(len(queries), dtype=torch.int64)
    for rows, squares in _squared_distances(queries, points):
        least, nearest = squares.min(-1)
        indices[rows] = torch.where(least < math.inf, nearest, -1)
    return indices


def _squared_distances(points: Tensor, others: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """From a few rows of `points` at a time to all `others`. By differences: |a|^2 - 2ab + |b|^2 cancels."""
    height = max(1, (_CPU_PAIRS if points.is_cpu else _DEVICE_PAIRS) // max(1, len(others)))
    columns = others.T.contiguous()
    for start in range(0, len(points), height):
        rows = slice(start, start + height)
        squares = (points[rows, :1] - columns[0]).square_()
        for axis in range(1, len(columns)):
            gaps = points[rows, axis, None] - columns[axis]
            squares.addcmul_(gaps, gaps)
        yield rows, squares
