"""Quality-diversity archives.

Fitness and the bookkeeping stay on the host. Distances are measured on the archive's device, in float64.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlspec.impl.quality_diversity import coverage, cvt_cell, dns_survivors, grid_cell, qd_score
from rlspec.impl.stateful.columns import Columns, Slots, on_host
from rlspec.impl.validation import check_count


def _rows(array: Any, indices: Slots) -> Any:
    """NumPy's `take` is several times quicker than its indexing."""
    return array.take(indices, 0) if type(array) is np.ndarray else array[indices]


class _Archive:
    def __init__(
        self,
        slots: int,
        dimensions: int | None,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        seed: int | None = None,
    ) -> None:
        self._columns = Columns(slots, device, dtype, on_host=("fitness", "descriptors"))
        self._dimensions, self._rng = dimensions, np.random.default_rng(seed)
        self._fitness = np.full(slots, -np.inf, self._columns.real)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._fitness > -np.inf))

    def add(self, solutions: Any, fitness: Any, descriptors: Any, **others: Any) -> Tensor:
        """Let candidates [B, ...] compete, and return a mask [B] of those that entered.

        One whose fitness is NaN or -inf, or whose descriptor is not finite, never does.
        """
        fitness, descriptors = on_host(fitness, self._columns.real), on_host(descriptors, self._columns.real)
        width = descriptors.shape[1] if descriptors.ndim == 2 else 0
        if fitness.ndim != 1 or not width or self._dimensions not in (None, width):
            raise ValueError(
                f"expected fitness [B] and descriptors [B, {self._dimensions or 'D'}], "
                f"got {fitness.shape} and {descriptors.shape}"
            )
        fields = {"solutions": solutions, "fitness": fitness, "descriptors": descriptors, **others}
        values = self._columns.checked(fields, fitness.shape)
        valid, finite = fitness > -np.inf, np.isfinite(descriptors)
        live = np.flatnonzero(valid if finite.all() else valid & finite.all(1))
        entered = np.zeros(len(fitness), bool)
        if len(live):
            winners, slots = self._compete(fitness[live], descriptors.take(live, 0))
            winners = live[winners]
            self._columns.write(slots, {name: _rows(value, winners) for name, value in values.items()})
            self._fitness[slots], entered[winners] = fitness[winners], True
        return self._columns.tensor(entered)

    def elites(self) -> dict[str, Tensor]:
        """A copy of every field, with a row for each elite. It has no fields before the first `add`."""
        return self._columns.copy(self._filled())

    def sample(self, batch_size: int) -> dict[str, Tensor]:
        """Elites drawn uniformly, with replacement."""
        check_count("batch_size", batch_size)
        filled = self._filled()
        if not len(filled):
            raise ValueError("cannot sample from an empty archive")
        return self._columns.copy(filled[self._rng.integers(len(filled), size=batch_size)])

    def state_dict(self) -> dict[str, Any]:
        slots, rng = torch.from_numpy(self._filled()), self._rng.bit_generator.state
        return {"layout": self._layout(), "slots": slots, "fields": self.elites(), "rng": rng}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("layout") != self._layout():
            raise ValueError(f"the state is not of a {type(self).__name__} with these cells or this capacity")
        slots = on_host(state["slots"])
        self._columns = self._columns.holding(self._columns.rows, slots, state["fields"])
        self._fitness[:] = -np.inf
        self._fitness[slots] = on_host(state["fields"].get("fitness", ()))
        self._rng.bit_generator.state = state["rng"]

    def _filled(self) -> Slots:
        return np.flatnonzero(self._fitness > -np.inf)

    def _layout(self) -> list[Any]:
        raise NotImplementedError

    def _compete(self, fitness: NDArray[Any], descriptors: NDArray[Any]) -> tuple[Slots, Slots]:
        """The candidates that enter, and their slots."""
        raise NotImplementedError


class _CellArchive(_Archive):
    """A batch's first fittest candidate for a cell replaces the elite if it is strictly fitter."""

    def qd_score(self, offset: float = 0.0) -> float:
        """The sum of fitness - offset over the elites."""
        return qd_score(torch.from_numpy(self._fitness).double(), offset).item()

    def coverage(self) -> float:
        """The share of cells that are filled."""
        return coverage(torch.from_numpy(self._fitness).double()).item()

    def _cells(self, descriptors: NDArray[Any]) -> Slots:
        raise NotImplementedError

    def _compete(self, fitness: NDArray[Any], descriptors: NDArray[Any]) -> tuple[Slots, Slots]:
        cells = self._cells(descriptors)
        fitter = np.flatnonzero((fitness > self._fitness[cells]) & (cells >= 0))
        cells, fitness = cells[fitter], fitness[fitter]
        np.maximum.at(self._fitness, cells, fitness)
        best = fitness == self._fitness[cells]
        cells, fittest = cells[best], fitter[best]
        # Ties are settled without a sort: only the cells named here are ever read.
        first = np.empty(len(self._fitness), np.int64)
        first[cells] = fittest
        np.minimum.at(first, cells, fittest)
        won = first[cells] == fittest
        return fittest[won], cells[won]


class GridArchive(_CellArchive):
    """MAP-Elites on `shape` cells from `low` to `high`. Descriptors beyond them go to border cells."""

    def __init__(
        self,
        shape: Sequence[int],
        low: float | Sequence[float],
        high: float | Sequence[float],
        **options: Any,
    ) -> None:
        if np.ndim(shape) != 1 or not len(shape):
            raise ValueError(f"shape must list the cells along each axis, got {shape!r}")
        for cells in shape:
            check_count("each entry of shape", cells)
        self._shape = [int(cells) for cells in shape]
        bounds = [on_host(bound, np.float64) for bound in (low, high)]
        if any(bound.shape not in ((), (len(shape),)) for bound in bounds):
            raise ValueError(f"low and high must be numbers, or {len(shape)} of them")
        self._low, self._high = (torch.tensor(bound, device="cpu").expand(len(shape)) for bound in bounds)
        if not ((self._low < self._high) & (self._high - self._low).isfinite()).all():
            raise ValueError(f"low must be below high, and both finite, got {low} and {high}")
        super().__init__(int(np.prod(self._shape, dtype=object)), len(shape), **options)

    def _layout(self) -> list[Any]:
        return [self._shape, self._low.tolist(), self._high.tolist()]

    def _cells(self, descriptors: NDArray[Any]) -> Slots:
        points = torch.from_numpy(descriptors.astype(np.float64))
        with torch.inference_mode():
            return grid_cell(points, self._low, self._high, self._shape).numpy()


class CVTArchive(_CellArchive):
    """MAP-Elites with a cell for each of `centroids` [C, D]. The nearest wins, and the lowest if tied."""

    def __init__(self, centroids: Any, **options: Any) -> None:
        from rlspec.impl.kernels.nearest.cpu import Tree

        self._centroids = on_host(centroids).astype(float)
        if self._centroids.ndim != 2 or not self._centroids.size or not np.isfinite(self._centroids).all():
            raise ValueError(f"centroids must be a finite array [C, D], got shape {self._centroids.shape}")
        super().__init__(*self._centroids.shape, **options)
        # Kept, where `cvt_cell` would build it again for each batch.
        self._tree = Tree(self._centroids) if self._columns.device.type == "cpu" else None
        self._on_device = self._columns.tensor(self._centroids)

    def _layout(self) -> list[Any]:
        return [self._centroids.tolist()]

    def _cells(self, descriptors: NDArray[Any]) -> Slots:
        if self._tree:
            return self._tree.closest(descriptors)
        return on_host(cvt_cell(self._columns.tensor(descriptors).double(), self._on_device))


class DNSArchive(_Archive):
    """Dominated Novelty Search: of the elites and a batch, the `capacity` highest scores survive.

    One of the fittest always does. The published rule, `protect_leader=False`, can evict all tied leaders.
    """

    def __init__(self, capacity: int, k: int = 3, *, protect_leader: bool = True, **options: Any) -> None:
        check_count("capacity", capacity)
        check_count("k", k)
        super().__init__(capacity, None, **options)
        self._k, self._protect_leader = k, protect_leader

    def _layout(self) -> list[Any]:
        return [len(self._fitness)]

    def _compete(self, fitness: NDArray[Any], descriptors: NDArray[Any]) -> tuple[Slots, Slots]:
        filled, free = self._filled(), self._fitness == -np.inf
        winners = np.arange(len(fitness))
        if len(filled) + len(fitness) > len(free):
            held = self._columns.arrays["descriptors"].take(filled, 0)
            levels, points = (
                self._columns.tensor(np.concatenate(parts, dtype=np.float64))
                for parts in ((self._fitness[filled], fitness), (held, descriptors))
            )
            mask = dns_survivors(levels, points, self._k, len(free), protect_leader=self._protect_leader)
            kept = on_host(mask)
            free[filled], winners = ~kept[: len(filled)], np.flatnonzero(kept[len(filled) :])
        return winners, np.flatnonzero(free)[: len(winners)]
