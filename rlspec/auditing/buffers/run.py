"""One structure of the user's beside its plain list. Each move acts on both, and compares them."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rlspec.auditing.buffers.frequencies import draws_to_reach, outlier, too_often
from rlspec.auditing.buffers.pairs import CALLS, Coincidence, Positions, coincidences, excess, in_pairs
from rlspec.auditing.generators import seed_globally
from rlspec.checking.backends import to_numpy
from rlspec.checking.locating import describe_exception
from rlspec.checking.report import Verdict
from rlspec.checking.watching import Fatal, watched

Settings = Mapping[str, Any]
# A method of a run, and its arguments.
Move = tuple[str, tuple[Any, ...]]
Floats = NDArray[np.float64]
Rows = dict[str, Floats]

# What the caller's arrays are overwritten with, once they have been passed.
SCRIBBLE = -7
# The feature without which a run has shown too little for a pass.
EXERCISED = "exercised"
# Sums of up to 32 terms, and powers, in float32.
ROUNDING = 32 * 2.0**-23
_LEAST_DRAWS, _MOST_DRAWS, _LARGE_BATCH = 5632, 200_000, 512
# For a sampler that must be asked for small batches.
_MOST_CALLS = 512
PAIRS: Move = ("pairs", ())
# The aspects that are judged by chance, at a run's `level`.
BY_CHANCE = ("frequencies", "independence")


class Violation(AssertionError):
    def __init__(
        self, aspect: str, problem: str, got: Any = None, exact: Any = None, verdict: Verdict = Verdict.WRONG
    ) -> None:
        super().__init__(problem)
        self.aspect, self.problem, self.got, self.exact, self.verdict = aspect, problem, got, exact, verdict


@dataclass(frozen=True)
class Kind:
    """sweeps       the values tried for each of `make`'s parameters, simplest first
    optional     the parameters that `make` may leave out, and the value that then holds
    conventions  the legitimate choices for each, the default first
    moves        for each move, the values its arguments take and how many it may have
    gaps         what the report lists as not covered, unless some run showed that feature
    """

    run: type["Run"]
    sweeps: Mapping[str, Sequence[Any]]
    moves: Mapping[str, tuple[Sequence[Any], int]]
    gaps: Mapping[str, str]
    optional: Mapping[str, Any] = field(default_factory=dict)
    conventions: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Run:
    """`build()` makes the user's structure. `level` is the false-alarm rate of one `check()` or `pairs()`."""

    # The first column of this field numbers the items.
    key: ClassVar[str]

    def __init__(
        self, build: Callable[..., Any], settings: Settings, seed: int, level: float, scribble: bool = True
    ) -> None:
        self.build, self.settings, self.level, self.scribble = build, settings, level, scribble
        self.shown: set[str] = set()
        # The last move, in words.
        self.comment = ""
        self._takes_large, self._repeats = True, False
        seed_globally(seed)
        self.begin()

    def begin(self) -> None:
        with guarded("make"):
            self.subject = self.build()

    def check(self) -> None:
        """The thorough comparison that closes a program."""

    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        """The programs that always run."""
        raise NotImplementedError

    @staticmethod
    def room(settings: Settings) -> tuple[float, ...]:
        """A key that grows with the number of items that it can hold, and then with their differences."""
        return ()

    @staticmethod
    def crowding(settings: Settings) -> list[list[Move]]:
        """The programs that run only on the settings with the most room."""
        return []

    def reload(self) -> None:
        """Carry on with a new structure, given the old one's state_dict."""
        if self.offers("state_dict") and self.offers("load_state_dict"):
            with guarded("state_dict or load_state_dict"):
                state = copy.deepcopy(self.subject.state_dict())
                self.subject = self.build()
                self.subject.load_state_dict(state)
            self.shown.add("reload")
            self.comment = "a new one loads the old one's state_dict()"

    def offers(self, method: str) -> bool:
        with guarded(method):
            return callable(getattr(self.subject, method, None))

    def give(self, method: str, *positional: NDArray[Any], **named: NDArray[Any]) -> None:
        before = {name: array.tobytes() for name, array in named.items()}
        with guarded(method):
            getattr(self.subject, method)(*positional, **named)
        if changed := [name for name, array in named.items() if array.tobytes() != before[name]]:
            raise Violation("inputs", f"{method}() changed the caller's array of {changed[0]}.")
        for array in (*positional, *named.values()) if self.scribble else ():
            array.flags.writeable = True
            array[...] = ~array if array.dtype == bool else SCRIBBLE

    def check_length(self, *allowed: int) -> None:
        if self.offers("__len__"):
            with guarded("len"):
                length = len(self.subject)
            if length not in allowed:
                raise Violation("length", f"len() is {length}, exactly {allowed[0]}.", length, allowed[0])

    def sample(self, size: int, items: int) -> Rows | None:
        """A batch, or None if it is not ready. If it refuses more than its `items`, it gets that."""
        if size > items and self._takes_large:
            try:
                rows = self._sample(size, items)
            except Violation as violation:
                if violation.verdict is not Verdict.CRASHED:
                    raise
                rows = None
            if rows is not None:
                self.shown.add("large")
                return rows
            self._takes_large = False
        return self._sample(min(size, items), items)

    def _sample(self, size: int, items: int) -> Rows | None:
        with guarded("sample"):
            rows = self.read(self.subject.sample(size), "sample")
        if rows and not min(size, items) <= (count := len(rows[self.key])) <= size:
            raise Violation("shapes", f"sample({size}) gave {count} rows.", count, size)
        if rows and not self._repeats:
            self._repeats = len(np.unique(rows[self.key][:, 0])) < count
        return rows

    def read(self, returned: Any, method: str) -> Rows | None:
        """The fields that the audit knows, as float64 [rows, width]."""
        if returned is None or (isinstance(returned, Mapping | list) and not returned):
            return None
        fields = returned._asdict() if hasattr(returned, "_asdict") else returned
        names = list(fields.keys()) if hasattr(fields, "keys") else []
        if self.key not in names:
            found = f"the fields {names}" if names else f"a {type(returned).__name__}"
            raise Violation("shapes", f"{method}() must return a mapping with {self.key!r}, not {found}.")
        arrays = {
            name: to_numpy(fields[name])
            for name in self.fields()
            if name in names and fields[name] is not None
        }
        count = len(arrays[self.key]) if arrays[self.key].ndim else -1
        for name, array in arrays.items():
            if array.shape[:1] != (count,) or 0 in array.shape[1:]:
                raise Violation("shapes", f"{name} has shape {array.shape}: it needs a row for each item.")
        return {name: array.reshape(count, -1) for name, array in arrays.items()} if count else None

    def fields(self) -> Sequence[str]:
        raise NotImplementedError

    def draw(self, size: int) -> Positions | None:
        """Sample about that many, compare them, and give their positions among the items."""
        raise NotImplementedError

    def check_frequencies(self, names: Sequence[str], odds: Floats, slack: float = 0.0) -> None:
        probabilities, counts = odds / odds.sum(), np.zeros(len(names), np.int64)
        wanted = max(draws_to_reach(probabilities, self.level), _LEAST_DRAWS if len(names) > 1 else 1)
        size, most = _LARGE_BATCH, _MOST_DRAWS
        if not self._repeats:
            # Without replacement, a batch of everything shows nothing, and only one row follows unequal odds.
            size = 1 if np.ptp(odds) else max(len(names) // 2, 1)
            most = _MOST_CALLS * size
        while counts.sum() < min(wanted, most):
            drawn = self.draw(size)
            drawn = self.draw(1) if drawn is None else drawn
            if drawn is None:
                return
            counts += np.bincount(drawn, minlength=len(names))
        _judge_counts(names, counts, probabilities, self.level, slack, "draws")
        self.shown.add("frequencies")

    def check_pairs(
        self, names: Sequence[str], places: Positions, envs: Positions, *others: Coincidence
    ) -> None:
        """Judge batches of two of these equally likely items, and `others` with them."""
        items, level = len(names), self.level / 2
        if items < 3 or (batches := in_pairs(self.draw)) is None:
            return
        self.comment = f"{CALLS} batches of two from {items} rows"
        found = [*coincidences(batches, places, envs), *others]
        if common := excess(found, level):
            seen, calls = int(common.seen.sum()), len(common.seen)
            problem = (
                f"In {seen} of {calls} calls, sample() {common.what}. A correct sampler does so with "
                f"probability at most {common.chance:.2g}, or in about {common.chance * calls:.0f} of them."
            )
            raise Violation("independence", problem, seen / calls, common.chance)
        counts = np.bincount(batches.ravel(), minlength=items)
        _judge_counts(names, counts, np.full(items, 1 / items), level, 0.0, "draws in batches of two")
        # Whether a sampler of slices would have failed.
        spots = len(np.unique(places))
        if too_often(CALLS * (spots - 1) // spots, CALLS, 4 * (spots - 1) / spots**2, level / len(found)):
            self.shown.add("independence")


def _judge_counts(
    names: Sequence[str], counts: Positions, probabilities: Floats, level: float, slack: float, draws: str
) -> None:
    at, total = outlier(counts, probabilities, level, slack), int(counts.sum())
    if at is not None:
        came = f"came up {counts[at]:,} times" if counts[at] else "never came up"
        raise Violation(
            "frequencies",
            f"{names[at]} {came} in {total:,} {draws}; its probability is {probabilities[at]:.4g}, "
            f"or about {probabilities[at] * total:,.0f} draws.",
            float(counts[at] / total),
            float(probabilities[at]),
        )


@contextmanager
def guarded(doing: str) -> Iterator[None]:
    """Whatever the user's code raises becomes a verdict."""
    try:
        with watched(doing):
            yield
    except (KeyboardInterrupt, Violation, Fatal):
        raise
    except BaseException as error:
        problem = f"In {doing}: {describe_exception(error)}"
        raise Violation("crash", problem, verdict=Verdict.CRASHED) from error


def show(values: Any) -> str:
    words = [f"{x:.7g}" for x in np.ravel(values)]
    return words[0] if len(words) == 1 else f"[{', '.join(words)}]"
