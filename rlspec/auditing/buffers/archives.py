"""Quality-diversity archives beside their plain list.

Candidate c has the solution [c, an awkward number]. A move gives it as (fitness, x, y), where x and y run
from 0 at the low bound to 1 at the high one. Where the rules leave a choice, the list adopts the archive's.
"""

import math
from collections.abc import Hashable, Sequence
from itertools import count, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlspec.auditing.buffers.numbering import SCALES, awkward, single
from rlspec.auditing.buffers.pairs import Positions
from rlspec.auditing.buffers.run import (
    EXERCISED,
    PAIRS,
    ROUNDING,
    Move,
    Rows,
    Run,
    Settings,
    Violation,
    guarded,
    show,
)
from rlspec.reference import stateful as model
from rlspec.reference.stateful import Elite, Point

FITNESSES = (1.0, 0.0, -3.0, 0.5, 2.0, 9.0)
# Each beats the one before, but not once it is rounded, clipped, or held to a margin or a finite floor.
_RISING = (-3e7, -2e7, -1000.2, -1000.1, -2e-9, 0.0, 1e-9, 2e-9, 0.1, 0.10001, 1000.1, 1000.2, 2e7, 3e7)
COORDINATES = (0.0, 1.0, 0.5, 0.25, 0.75, 0.1, 0.9, -0.5, 1.5)
# Within this many cell widths of an edge, rounding or a library's margin decides the side.
_EDGE = 1e-4

Candidate = tuple[float, float, float]


class ArchiveRun(Run):
    key = "solutions"

    def begin(self) -> None:
        super().begin()
        self.held: list[Elite] = []
        self._all: dict[float, Elite] = {}
        self._numbers = count(1)

    def add(self, *candidates: Candidate) -> None:
        batch = [Elite(next(self._numbers), single(value), self.placed(x, y)) for value, x, y in candidates]
        self._all |= {elite.number: elite for elite in batch}
        self.comment = "; ".join(map(_described, batch))
        self.give("add", **_arrays(batch))
        kept = self._elites()
        if not kept and not self.held and self._never_yields():
            return
        if strangers := [x for x in kept if x not in self.held and x not in batch]:
            raise Violation("elites", f"c{strangers[0].number} is back, after it had been evicted.")
        self.judge(batch, kept)
        if len(kept) < len(self.held) + len(batch):
            self.shown.add(EXERCISED)
        self.held = kept
        self.check_length(len(kept))
        # So that whatever it caches for drawing can go stale.
        if kept and self.offers("sample"):
            self.draw(len(kept) + 1)

    def reload(self) -> None:
        super().reload()
        if set(kept := self._elites()) != set(self.held):
            raise self.mismatch("After load_state_dict()", kept, self.held)

    def check(self) -> None:
        if self.held and self.offers("sample"):
            self.check_frequencies([f"c{x.number}" for x in self.held], np.ones(len(self.held)))

    def pairs(self) -> None:
        """Whether parents are drawn independently. Neighbours are those in the order of `elites()`."""
        if self.offers("sample"):
            places = np.arange(len(self.held))
            self.check_pairs([f"c{x.number}" for x in self.held], places, np.zeros_like(places))

    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        worse, better = (1.0, 0.1, 0.1), (2.0, 0.1, 0.1)
        border = [(float(-k), x, y) for k, (x, y) in enumerate(product((0.0, 1.0, 0.5, 0.9), repeat=2))]
        leaders = ((9.0, 0.5, 0.5), (9.0, 0.5, 0.5), (1.0, 0.0, 0.0), (2.0, 1.0, 1.0))
        return [
            [("add", (worse, better)), ("add", (better,)), ("add", ((9.0, 0.1, 0.1), worse))],
            [("add", (better, worse)), ("reload", ()), ("add", (worse,)), ("add", leaders)],
            [*(("add", (candidate,)) for candidate in border), ("add", ((0.5, -0.5, 1.5), (0.0, 1.5, 0.1)))],
            [("add", leaders), ("add", tuple(border)), ("add", leaders)],
            [("add", ((fitness, 0.1, 0.1),)) for fitness in _RISING],
            [("add", ((fitness, 0.1, 0.1),)) for fitness in reversed(_RISING)],
            # In one batch, in both orders.
            [
                ("add", ((low, 0.1, 0.1), (high, 0.1, 0.1), (high, 0.9, 0.9), (low, 0.9, 0.9)))
                for low, high in zip(_RISING[::2], _RISING[1::2], strict=True)
            ],
        ]

    @staticmethod
    def room(settings: Settings) -> tuple[float, ...]:
        return (
            settings.get("capacity", 0),
            len(settings.get("centroids", ())),
            math.prod(settings.get("shape", ())),
        )

    @staticmethod
    def crowding(settings: Settings) -> list[list[Move]]:
        spots = (0.1, 0.3, 0.55, 0.7, 0.9)
        rows = [tuple((float(5 * i + j), x, y) for j, y in enumerate(spots)) for i, x in enumerate(spots)]
        return [[*(("add", row) for row in rows), PAIRS]]

    def fields(self) -> Sequence[str]:
        return ("solutions", "fitness", "descriptors")

    def bounds(self) -> tuple[Point, Point]:
        return (0.0, 0.0), (1.0, 1.0)

    def placed(self, x: float, y: float) -> Point:
        low, high = map(np.array, self.bounds())
        unit = np.resize([x, y], len(low))
        unit = unit.clip(0, 1) if self.settings.get("outside") == "refused" else unit
        return tuple((low + unit * (high - low)).astype(np.float32).tolist())

    def judge(self, batch: Sequence[Elite], kept: Sequence[Elite]) -> None:
        winners = model.cell_winners(self.held, batch, self.cell_of, self.settings["ties"])
        exact = [next((x for x in rivals if x in kept), rivals[0]) for rivals in winners]
        if set(kept) != set(exact):
            raise self.mismatch("Each cell keeps its fittest", kept, exact)

    def cell_of(self, point: Point) -> Hashable:
        raise NotImplementedError

    def mismatch(self, rule: str, kept: Sequence[Elite], exact: Sequence[Elite]) -> Violation:
        got, due = (sorted(x.number for x in each) for each in (kept, exact))
        words = [", ".join(f"c{number}" for number in each) or "nothing" for each in (got, due)]
        return Violation("elites", f"{rule}: it holds {words[0]}, exactly {words[1]}.", got, due)

    def _never_yields(self) -> bool:
        """Whether a new archive also shows nothing for a plain candidate. That is unchecked, not wrong."""
        with guarded("add or elites"):
            archive = self.build()
            archive.add(
                **_arrays([Elite(1, 1.0, self.placed(0.1, 0.1)), Elite(2, 2.0, self.placed(0.9, 0.9))])
            )
            return self.read(archive.elites(), "elites") is None

    def _elites(self) -> list[Elite]:
        with guarded("elites"):
            rows = self.read(self.subject.elites(), "elites")
        kept = [self._all[number] for number in self._numbered(rows)] if rows else []
        if len(set(kept)) < len(kept):
            raise Violation("elites", f"c{max(kept, key=kept.count).number} is held twice.")
        return kept

    def draw(self, size: int) -> Positions | None:
        rows = self.sample(size, len(self.held))
        if rows is None:
            return None
        matches = self._numbered(rows)[:, None] == [elite.number for elite in self.held]
        if not matches.any(1).all():
            number = rows[self.key][matches.any(1).argmin(), 0]
            raise Violation("rows", f"sample() gave c{number:g}, which is no elite.")
        return np.asarray(matches.argmax(1))

    def _numbered(self, rows: Rows) -> NDArray[Any]:
        """The candidate of each row, once every field is known to be that candidate's."""
        numbers, where = np.unique(rows[self.key][:, 0], return_inverse=True)
        if unknown := [number for number in numbers if number not in self._all]:
            raise Violation(
                "rows", f"It gave a solution that starts with {unknown[0]:g}, which was never added."
            )
        for name, table in _arrays([self._all[number] for number in numbers]).items():
            if name in rows:
                got, exact = rows[name], table.reshape(len(numbers), -1)[where]
                right = (got == exact).all(1) if got.shape == exact.shape else np.zeros(1, bool)
                if not right.all():
                    at = right.argmin()
                    problem = (
                        f"c{numbers[where[at]]:g} has {name} {show(got[at])}, exactly {show(exact[at])}."
                    )
                    raise Violation(name, problem, got[at], exact[at])
                self.shown.add(name)
        return numbers[where]


class _TiledRun(ArchiveRun):
    """A point on the edge between cells may go to any of them, but always to the same one."""

    def begin(self) -> None:
        super().begin()
        self._cells: dict[Point, Hashable] = {}

    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        # Just short of the middle, where many cells end: a descriptor that is rounded crosses over.
        near: list[Move] = [("add", ((float(k), x, x),)) for k, x in enumerate((0.45, 0.55, 0.4999, 0.505))]
        return [*ArchiveRun.ladder(settings), near]

    def choices(self, point: Point) -> list[Hashable]:
        raise NotImplementedError

    def centre(self, cell: Any) -> Point:
        raise NotImplementedError

    def cell_of(self, point: Point) -> Hashable:
        if point not in self._cells:
            cells = self.choices(point)
            self._cells[point] = cells[0] if len(cells) == 1 else self._probe(point, cells)
        return self._cells[point]

    def _probe(self, point: Point, cells: Sequence[Hashable]) -> Hashable:
        """Fill those cells of a new archive, and see whom the point evicts."""
        with guarded("add or elites, on a descriptor at a cell's edge"):
            archive = self.build()
            for number, cell in enumerate(cells, 1):
                archive.add(**_arrays([Elite(number, 1.0, self.centre(cell))]))
            archive.add(**_arrays([Elite(len(cells) + 1, 2.0, point)]))
            rows = self.read(archive.elites(), "elites")
        left = rows[self.key][:, 0].tolist() if rows else []
        return next((cell for number, cell in enumerate(cells, 1) if number not in left), cells[0])


class GridRun(_TiledRun):
    def bounds(self) -> tuple[Point, Point]:
        low, high = (np.resize(self.settings[name], len(self.settings["shape"])) for name in ("low", "high"))
        return tuple(low.tolist()), tuple(high.tolist())

    def choices(self, point: Point) -> list[Hashable]:
        return model.grid_cells(point, self.settings["shape"], *self.bounds(), _EDGE)

    def centre(self, cell: Any) -> Point:
        axes = zip(cell, self.settings["shape"], *self.bounds(), strict=True)
        return tuple(low + (at + 0.5) / cells * (high - low) for at, cells, low, high in axes)

    def judge(self, batch: Sequence[Elite], kept: Sequence[Elite]) -> None:
        if self.settings["outside"] == "dropped":
            low, high = np.array(self.bounds(), np.float32)
            batch = [x for x in batch if ((low <= x.descriptor) & (x.descriptor <= high)).all()]
        super().judge(batch, kept)


class CVTRun(_TiledRun):
    def bounds(self) -> tuple[Point, Point]:
        centroids = np.array(self.settings["centroids"], float)
        return tuple(centroids.min(0, initial=0).tolist()), tuple(centroids.max(0, initial=1).tolist())

    def choices(self, point: Point) -> list[Hashable]:
        return model.nearest_centroids(point, self.settings["centroids"], ROUNDING)

    def centre(self, cell: Any) -> Point:
        return tuple(self.settings["centroids"][cell])


class UnstructuredRun(ArchiveRun):
    """Descriptors lie in clusters well under a radius wide and well over one apart, which act as cells."""

    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        near: list[Move] = [("add", (x,)) for x in ((1.0, 0.0, 0.0), (2.0, 0.003, 0.0), (0.5, 0.0, 0.016))]
        return [*ArchiveRun.ladder(settings), near]

    def bounds(self) -> tuple[Point, Point]:
        return (0.0, 0.0), (100 * self.settings["radius"],) * 2

    def cell_of(self, point: Point) -> Hashable:
        return tuple(round(x / self.settings["radius"]) for x in point)


class DNSRun(ArchiveRun):
    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        spots = [(float(k * 5 % 11), k * 7 % 13 - 6, k * k % 17 - 8) for k in range(12)]
        scaled: list[list[Move]] = [
            [("add", ((fitness, x * scale, y * scale),)) for fitness, x, y in spots]
            for scale in (2.0**-7, 1e4)
        ]
        return [*ArchiveRun.ladder(settings), *scaled]

    def judge(self, batch: Sequence[Elite], kept: Sequence[Elite]) -> None:
        pool, selection = [*self.held, *batch], self.settings["selection"]
        scores = model.novelties(pool, self.settings["k"], self.settings["rivals"])
        size = min(len(pool), self.settings["capacity"])
        if len(kept) != size or not model.may_survive(scores, kept, selection, ROUNDING):
            leader = max(pool, key=lambda x: (x.fitness, scores[x])) if selection == "elitist" else None
            exact = sorted(pool, key=lambda x: (x != leader, -scores[x]))[:size]
            listed = ", ".join(f"c{x.number} {score:.4g}" for x, score in scores.items())
            rule = f"{'One of the fittest and the' if leader else 'The'} top scores survive ({listed})"
            raise self.mismatch(rule, kept, exact)


def _arrays(batch: Sequence[Elite]) -> dict[str, NDArray[np.float32]]:
    return {
        "solutions": np.array([[x.number, _entry(x.number)] for x in batch], np.float32),
        "fitness": np.array([x.fitness for x in batch], np.float32),
        "descriptors": np.array([x.descriptor for x in batch], np.float32),
    }


def _entry(number: int) -> float:
    return awkward(number, SCALES[number % len(SCALES)])


def _described(elite: Elite) -> str:
    return f"c{elite.number}: fitness {elite.fitness:g} at {show(elite.descriptor)}"
