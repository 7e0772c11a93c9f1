"""What buffers, archives and target networks hold, worked out from plain lists that forget nothing."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product


@dataclass(frozen=True)
class Step:
    """A transition between numbered states, which pays its state's number.

    cut  the environment was reset from outside after it, with neither flag set
    """

    state: int
    next_state: int
    terminated: bool = False
    truncated: bool = False
    cut: bool = False

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated or self.cut


# Every step ever added, by environment and then by time.
History = Sequence[Sequence[Step]]
Window = Sequence[Step]
Point = tuple[float, ...]


def stored(history: History, capacity: int) -> list[Step]:
    return [step for steps in history for step in steps[-capacity:]]


def recent_capacity(steps: int, fraction: float) -> int:
    return math.ceil(Fraction(str(fraction)) * steps)


def n_step_windows(history: History, capacity: int, n: int, tail: str = "short") -> list[Window]:
    """Up to n steps of one episode from each stored step. `tail` is the fate of a window not yet finished.

    short            it is sampled as it stands
    withheld         its steps take up room, but it is not sampled
    queued           it waits outside, and finished windows enter one ring of capacity x envs
    queued-per-env   the same, with a ring for each environment
    """
    by_env = []
    for steps in history:
        found = []
        for start in range(0 if tail.startswith("queued") else max(len(steps) - capacity, 0), len(steps)):
            window = steps[start : start + n]
            window = window[: next((k + 1 for k, step in enumerate(window) if step.ends), n)]
            if tail == "short" or len(window) == n or window[-1].ends:
                # A reset finishes a window only after every environment's step has been added.
                found.append(((start + len(window), len(window) < n and window[-1].cut), window))
        by_env.append(found if tail == "queued" else found[-capacity:])
    finished = sorted((each for found in by_env for each in found), key=lambda each: each[0])
    return [window for _, window in finished[-capacity * len(history) :]]


def sequence_windows(
    history: History, capacity: int, length: int, starts: str = "anywhere"
) -> list[tuple[Window, Fraction]]:
    """Windows of `length` consecutive steps, with their relative odds.

    anywhere       from any stored step; the newest is a boundary, and the oldest follows it
    whole          from any step that has `length` - 1 stored after it
    episode        those of `whole` that lie in one episode
    episode-first  the same, drawn by choosing an episode and then a window in it
    """
    found: list[tuple[Window, tuple[int, int]]] = []
    for env, all_steps in enumerate(history):
        steps = list(all_steps[-capacity:])
        line = steps
        if starts == "anywhere" and steps:
            line = [*steps[:-1], replace(steps[-1], cut=True)] * length
        for start in range(len(steps)):
            window = line[start : start + length]
            crosses = any(step.ends for step in window[:-1])
            if len(window) == length and not (crosses and starts.startswith("episode")):
                found.append((window, (env, sum(step.ends for step in steps[:start]))))
    episodes = [episode for _, episode in found]
    return [
        (window, Fraction(1, episodes.count(x) if starts == "episode-first" else 1)) for window, x in found
    ]


class Priorities:
    """The priority of each stored item.

    new         a new item gets the largest priority ever set and at least 1 ("ever"), or the largest now
                "stored"
    duplicates  which value counts when one update repeats an item: "last", "first" or "largest"
    """

    def __init__(self, new: str = "ever", duplicates: str = "last") -> None:
        self.new, self.duplicates, self.largest = new, duplicates, 1.0
        self.of: dict[int, float] = {}

    def hold(self, items: Sequence[int]) -> None:
        entry = self.largest if self.new == "ever" else max(self.of.values(), default=1.0)
        self.of = {item: self.of.get(item, entry) for item in items}

    def update(self, pairs: Sequence[tuple[int, float]]) -> None:
        for item, _ in pairs:
            values = [value for other, value in pairs if other == item]
            self.of[item] = {"last": values[-1], "first": values[0], "largest": max(values)}[self.duplicates]
            self.largest = max(self.largest, *values)


@dataclass(frozen=True)
class Elite:
    number: int
    fitness: float
    descriptor: Point


def grid_cells(point: Point, shape: Sequence[int], low: Point, high: Point, slack: float) -> list[Hashable]:
    """The cells that hold the point, or lie within `slack` cell widths of it. Border cells run outwards."""
    axes = []
    for x, cells, lo, hi in zip(point, shape, low, high, strict=True):
        at = (Fraction(x) - Fraction(lo)) / (Fraction(hi) - Fraction(lo)) * cells
        axes.append(sorted({min(max(math.floor(at + side), 0), cells - 1) for side in (-slack, slack)}))
    return list(product(*axes))


def nearest_centroids(point: Point, centroids: Sequence[Point], slack: float) -> list[Hashable]:
    distances = [math.dist(point, centroid) for centroid in centroids]
    return [cell for cell, distance in enumerate(distances) if distance <= min(distances) * (1 + slack)]


def cell_winners(
    held: Sequence[Elite], batch: Sequence[Elite], cell_of: Callable[[Point], Hashable], ties: str = "keep"
) -> list[list[Elite]]:
    """For each filled cell, those who may hold it. A tied incumbent stays ("keep") or goes ("replace")."""
    cells: dict[Hashable, list[Elite]] = {}
    for elite in (*held, *batch):
        cells.setdefault(cell_of(elite.descriptor), []).append(elite)
    winners = []
    for rivals in cells.values():
        best = [x for x in rivals if x.fitness == max(rival.fitness for rival in rivals)]
        winners.append([x for x in best if (x in held) == (ties == "keep")] or best)
    return winners


def novelties(pool: Sequence[Elite], k: int, rivals: str = "as-fit") -> dict[Elite, float]:
    """The mean distance to the k nearest that are at least "as-fit", or strictly "fitter"."""
    scores = {}
    for elite in pool:
        others = [
            x
            for x in pool
            if x.fitness > elite.fitness or (rivals == "as-fit" and x.fitness == elite.fitness and x != elite)
        ]
        nearest = sorted(math.dist(elite.descriptor, x.descriptor) for x in others)[:k]
        scores[elite] = math.fsum(nearest) / len(nearest) if nearest else math.inf
    return scores


def may_survive(scores: Mapping[Elite, float], kept: Sequence[Elite], selection: str, slack: float) -> bool:
    """Whether `kept` have the top scores ("published"), or do but for one of the fittest ("elitist")."""
    bar = max((score for x, score in scores.items() if x not in kept), default=0.0) * (1 - slack)
    short = [x for x in kept if scores[x] < bar]
    if selection == "published":
        return not short
    best = max(x.fitness for x in scores)
    return any(x.fitness == best and short in ([], [x]) for x in kept)


def target_after(target: Sequence[Fraction], online: Sequence[Fraction], tau: float) -> list[Fraction]:
    return [(1 - Fraction(tau)) * old + Fraction(tau) * new for old, new in zip(target, online, strict=True)]
