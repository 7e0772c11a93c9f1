"""Archives of cells: who enters one, and how it is measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import quality_diversity as reference
from rlspec.spec.choices import surely_less
from rlspec.spec.domains import Index, Real, Shape, Sizes
from rlspec.spec.faults.quality_diversity import archives as faults
from rlspec.spec.floats import Format, NumpyArray
from rlspec.spec.hyperparameters import Count, Interval
from rlspec.spec.laws import quality_diversity as laws
from rlspec.spec.quality_diversity.novelty import distance
from rlspec.spec.record import Array, Axis, Convention, Inputs
from rlspec.spec.registry import operator

__all__ = ["archive_insert", "coverage", "cvt_cell", "grid_cell", "qd_score"]


@dataclass(frozen=True)
class Elites(Real):
    """The fitness of each cell's elite, or -inf where the cell is empty."""

    # Stands for -inf until the builder has finished scaling the draw.
    _EMPTY = -1e300

    def draw(self, rng: Generator, shape: Shape, texture: str, sizes: Sizes) -> NumpyArray:
        share = rng.choice([0, 0.4, 1], p=[0.15, 0.7, 0.15])
        return np.where(rng.random(shape) < share, self._EMPTY, super().draw(rng, shape, texture, sizes))

    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray:
        return np.where(array <= self._EMPTY, -np.inf, super().nearest(array, format, sizes))

    def simpler(self, part: NumpyArray) -> Iterator[NumpyArray]:
        yield np.full_like(part, -np.inf)
        yield from super().simpler(part)

    def __str__(self) -> str:
        return "real, or -inf for an empty cell"


ELITES = Array("C", Elites())
CELLS = {"C": Axis("cell", (17, 1030), 10_000), "K": Axis("candidate", (17, 1030), 4100)}


def bounds_are_ordered(low: NumpyArray, high: NumpyArray) -> Inputs:
    """low is less than high."""
    start, end = np.minimum(low, high), np.maximum(low, high)
    return {"low": start, "high": np.where(start < end, end, start + np.maximum(1, np.abs(start)))}


def cells_can_be_numbered(low: NumpyArray, bins: int) -> Inputs:
    """There are at most 2^24 cells, so that a float32 holds any index."""
    return {"bins": min(bins, int(2 ** (24 / len(low))))}


def inside_the_grid(descriptors: NumpyArray, low: NumpyArray, high: NumpyArray, rng: Generator) -> Inputs:
    """Descriptors lie between the bounds."""
    return {"descriptors": low + rng.random(descriptors.shape) * (high - low)}


def on_the_bounds(descriptors: NumpyArray, low: NumpyArray, high: NumpyArray, rng: Generator) -> Inputs:
    """Descriptors lie exactly on the bounds."""
    return {"descriptors": np.where(rng.random(descriptors.shape) < 0.3, low, high)}


def on_centroids(descriptors: NumpyArray, centroids: NumpyArray, rng: Generator) -> Inputs:
    """Descriptors lie on centroids, or halfway between two."""
    return {"descriptors": centroids[rng.integers(len(centroids), size=(2, len(descriptors)))].mean(axis=0)}


def far_from_the_origin(descriptors: NumpyArray, centroids: NumpyArray) -> Inputs:
    """Descriptors and centroids are close together and far from zero, where |x|^2 - 2 x c + |c|^2 cancels."""
    return {"descriptors": descriptors / 8 + 1000, "centroids": centroids / 8 + 1000}


def holds_each_descriptor(
    result: Vector, descriptors: Matrix, low: Vector, high: Vector, bins: int
) -> str | None:
    """A descriptor within rounding of an inner edge may go to either side."""
    for b, (cell, point) in enumerate(zip(result, descriptors, strict=True)):
        if cell != int(cell) or not 0 <= cell < bins ** len(low):
            return f"row {b} gets {cell:g}, which is not a cell"
        for d, place in enumerate(map(int, np.unravel_index(int(cell), [bins] * len(low)))):
            position = bins * (point[d] - low[d]) / (high[d] - low[d])
            if (place > 0 and surely_less(position, place)) or (
                place < bins - 1 and surely_less(place + 1, position)
            ):
                return f"row {b} lies outside its cell in dimension {d}"
    return None


def is_a_nearest_centroid(result: Vector, descriptors: Matrix, centroids: Matrix) -> str | None:
    """Any tied centroid may be chosen."""
    rows = zip(result, descriptors, reference.cvt_cell(descriptors, centroids), strict=True)
    for b, (cell, point, nearest) in enumerate(rows):
        if cell != int(cell) or not 0 <= cell < len(centroids):
            return f"row {b} gets {cell:g}, which is not a cell"
        if cell != nearest and surely_less(
            *(reference.distance(point, centroids[int(i)]) for i in (nearest, cell))
        ):
            return f"row {b} is nearer to centroid {nearest} than to {cell:g}"
    return None


@operator(
    inputs={
        "descriptors": Array("B D"),
        "low": Array("D"),
        "high": Array("D"),
        "bins": Count(1, 1000, typical=10),
    },
    outputs={"cells": "B"},
    reference=reference.grid_cell,
    predicate=holds_each_descriptor,
    equation="cell = sum_d c_d bins^(D-1-d),  c = clip(floor(bins (x - low) / (high - low)), 0, bins - 1)",
    source="Mouret and Clune 2015, as pyribs 0.12.2 numbers the cells",
    axes={"D": Axis("dimension", (4, 7), 12), "B": Axis("row", (17, 130), 4100)},
    constraints=(bounds_are_ordered, cells_can_be_numbered),
    corners=(inside_the_grid, on_the_bounds),
    laws=laws.GRID_CELL,
    faults=faults.GRID_CELL,
)
def grid_cell(descriptors: Matrix, low: Vector, high: Vector, bins: int) -> Vector:
    """The row-major index of a descriptor's cell. Points on or past the bounds go to the outer cells."""

    def place(x: Number, d: int) -> int:
        return sum(x >= low[d] + (high[d] - low[d]) * edge / bins for edge in range(1, bins))

    return [
        sum(place(x, d) * bins ** (len(low) - 1 - d) for d, x in enumerate(point)) for point in descriptors
    ]


@operator(
    inputs={"descriptors": Array("B D"), "centroids": Array("N D")},
    outputs={"cells": "B"},
    reference=reference.cvt_cell,
    predicate=is_a_nearest_centroid,
    equation="cell = argmin_i |x - centroid_i|",
    source="Vassiliades et al. 2018, as pyribs 0.12.2 computes it",
    axes={"B": Axis("row", (9, 130), 4100), "N": Axis("centroid", (9, 300), 4100)},
    corners=(on_centroids, far_from_the_origin),
    laws=laws.CVT_CELL,
    faults=faults.CVT_CELL,
)
def cvt_cell(descriptors: Matrix, centroids: Matrix) -> Vector:
    """The index of the nearest centroid. Any tied choice is right."""
    cells = range(len(centroids))
    return [min(cells, key=lambda i: distance(point, centroids[i])) for point in descriptors]


@operator(
    inputs={"elite_fitness": ELITES, "cells": Array("K", Index("C")), "fitness": Array("K")},
    outputs={"updated_fitness": "C"},
    reference=reference.archive_insert,
    equation="elite_c <- max(elite_c, the fitness of each candidate in cell c)",
    source="Mouret and Clune 2015, as pymap_elites computes it",
    axes=CELLS,
    laws=laws.ARCHIVE_INSERT,
    faults=faults.ARCHIVE_INSERT,
)
def archive_insert(elite_fitness: Vector, cells: Vector, fitness: Vector) -> Vector:
    """Each cell's best fitness after MAP-Elites has been offered a batch of candidates."""
    return [
        max([elite, *(value for cell, value in zip(cells, fitness, strict=True) if cell == c)])
        for c, elite in enumerate(elite_fitness)
    ]


@operator(
    inputs={"elite_fitness": ELITES, "offset": Interval(-math.inf, math.inf, typical=-4.5)},
    outputs={"score": ""},
    reference=reference.qd_score,
    equation="score = sum over filled cells of (fitness - offset)",
    source="Pugh et al. 2015, as pyribs 0.12.2 computes it",
    axes=CELLS,
    conventions=(Convention("offset_added", {False: "subtracted, as in pyribs", True: "added, as in QDax"}),),
    laws=laws.QD_SCORE,
    faults=faults.QD_SCORE,
)
def qd_score(elite_fitness: Vector, offset: Number, offset_added: bool = False) -> Number:
    """The total fitness of an archive, measured from the offset."""
    return nx.total(f + offset if offset_added else f - offset for f in elite_fitness if f > -math.inf)


@operator(
    inputs={"elite_fitness": ELITES},
    outputs={"coverage": ""},
    reference=reference.coverage,
    equation="coverage = filled cells / cells",
    source="Mouret and Clune 2015, as pyribs 0.12.2 computes it",
    axes=CELLS,
    conventions=(Convention("percent", {False: "a share, as in pyribs", True: "a percentage, as in QDax"}),),
    laws=laws.COVERAGE,
    faults=faults.COVERAGE,
)
def coverage(elite_fitness: Vector, percent: bool = False) -> Number:
    """The share of an archive's cells that hold an elite."""
    return nx.mean(int(f > -math.inf) for f in elite_fitness) * (100 if percent else 1)
