"""Archives of cells: who enters one, and how it is measured."""

import math

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number, Vector
from rlspec.reference import quality_diversity as reference
from rlspec.reference.quality_diversity import archive_insert, grid_cell
from rlspec.spec.faults.common import mapped
from rlspec.spec.record import Fault, Function, Kind, altered


def _binned(place: Function) -> Function:
    """place(the share of the way from low to high, bins) gives one coordinate of the cell."""
    return lambda descriptors, low, high, bins: [
        sum(
            place((x - low[d]) / (high[d] - low[d]), bins) * bins ** (len(low) - 1 - d)
            for d, x in enumerate(row)
        )
        for row in descriptors
    ]


def _clamped(position: Number, top: int) -> int:
    place: int = math.floor(position)
    return min(max(place, 0), top)


def _least(cost: Function) -> Function:
    return lambda descriptors, centroids: [
        min(range(len(centroids)), key=lambda i: nx.total(map(cost, point, centroids[i])))
        for point in descriptors
    ]


def _last_improver_wins(elite_fitness: Vector, cells: Vector, fitness: Vector) -> Vector:
    written = {cell: f for cell, f in zip(cells, fitness, strict=True) if f > elite_fitness[cell]}
    return [written.get(cell, elite) for cell, elite in enumerate(elite_fitness)]


def _only_positive_enter(elite_fitness: Vector, cells: Vector, fitness: Vector) -> Vector:
    rows = zip(cells, fitness, strict=True)
    return [-math.inf if elite_fitness[cell] == -math.inf and f <= 0 else f for cell, f in rows]


def _emptied(elite_fitness: Vector, cells: Vector) -> Vector:
    offered = set(cells)
    return [-math.inf if cell in offered else elite for cell, elite in enumerate(elite_fitness)]


GRID_CELL = (
    Fault(
        "upper-bound-overflows",
        "a descriptor on the upper bound lands one past the last bin",
        Kind.DEGENERATE,
        _binned(lambda share, bins: _clamped(share * bins, bins)),
    ),
    Fault(
        "one-bin-short",
        "the range is cut into bins - 1 parts",
        Kind.FORMULA,
        _binned(lambda share, bins: _clamped(share * (bins - 1), bins - 1)),
    ),
    Fault(
        "rounded",
        "the position is rounded, not floored",
        Kind.FORMULA,
        _binned(lambda share, bins: _clamped(share * bins + 0.5, bins - 1)),
    ),
    Fault(
        "column-major",
        "the first dimension varies fastest",
        Kind.SHAPE,
        altered(
            grid_cell,
            descriptors=lambda descriptors: [point[::-1] for point in descriptors],
            low=lambda low: low[::-1],
            high=lambda high: high[::-1],
        ),
    ),
)

CVT_CELL = (
    Fault("farthest", "it picks the farthest centroid", Kind.FORMULA, _least(lambda x, c: -((x - c) ** 2))),
    Fault(
        "manhattan",
        "the distance is the sum of absolute differences",
        Kind.FORMULA,
        _least(lambda x, c: abs(x - c)),
    ),
    Fault(
        "inner-product", "the centroids' own lengths are left out", Kind.FORMULA, _least(lambda x, c: -x * c)
    ),
)

ARCHIVE_INSERT = (
    Fault(
        "last-write-wins",
        "of the candidates that beat one cell's elite, the last wins, not the best",
        Kind.DEGENERATE,
        _last_improver_wins,
    ),
    Fault(
        "elite-overwritten",
        "a worse candidate replaces the elite",
        Kind.FORMULA,
        altered(archive_insert, elite_fitness=_emptied),
    ),
    Fault(
        "empty-beats-negative",
        "an empty cell counts as fitness 0, and turns negative candidates away",
        Kind.DEGENERATE,
        altered(archive_insert, fitness=_only_positive_enter),
    ),
)


def _positive_only(measure: Function) -> Fault:
    compute = mapped(measure, elite_fitness=lambda f: -math.inf if f <= 0 else f)
    return Fault("positive-only", "only positive fitness counts", Kind.DEGENERATE, compute)


QD_SCORE = (
    Fault(
        "offset-ignored", "the offset is ignored", Kind.FORMULA, altered(reference.qd_score, offset=lambda: 0)
    ),
    Fault(
        "empty-cells-count",
        "empty cells earn the offset",
        Kind.REDUCTION,
        mapped(reference.qd_score, elite_fitness=lambda f: 0 if f == -math.inf else f),
    ),
    _positive_only(reference.qd_score),
)

COVERAGE = (
    _positive_only(reference.coverage),
    Fault(
        "zero-as-empty",
        "a fitness of 0 counts as empty",
        Kind.DEGENERATE,
        mapped(reference.coverage, elite_fitness=lambda f: -math.inf if f == 0 else f),
    ),
    Fault(
        "count",
        "it is the number of filled cells",
        Kind.REDUCTION,
        lambda elite_fitness: reference.coverage(elite_fitness) * len(elite_fitness),
    ),
)
