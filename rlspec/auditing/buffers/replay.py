"""Replay buffers beside their plain list.

A step's ends are one letter for each environment: "." goes on, "T" terminates, "X" times out, "B" does both.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlspec.auditing.buffers.numbering import SCALES, States
from rlspec.auditing.buffers.pairs import Coincidence, Positions
from rlspec.auditing.buffers.run import (
    EXERCISED,
    PAIRS,
    ROUNDING,
    Floats,
    Move,
    Rows,
    Run,
    Settings,
    Violation,
    show,
)
from rlspec.reference import stateful as model
from rlspec.reference.stateful import Step, Window

FIELDS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")
# In an expected row: any value will do.
ANY = float("nan")
# How often the first draw after an add is compared with the one before.
_ROUNDS = 24


@dataclass(frozen=True)
class Expected:
    """Every row that may be drawn: the state it starts from, its fields, and its relative odds."""

    states: list[int]
    rows: Rows
    odds: Floats


class RingRun(Run):
    """Also the n-step buffer, if the settings have an n; and the recent-sample buffer, with a fraction."""

    key = "observations"

    def begin(self) -> None:
        super().begin()
        self.envs = self.settings["envs"]
        self.history: list[list[Step]] = [[] for _ in range(self.envs)]
        self.numbers = States(self.settings["continuous"])
        # For each state, its step's time and environment.
        self._origins: dict[int, tuple[int, int]] = {}
        # For each time, the state of the first row drawn then, and how many there were to draw from.
        self._firsts: dict[int, tuple[int, int]] = {}
        self._states: list[int | None] = [None] * self.envs
        self._has_yielded = False
        self.expected = Expected([], {}, np.zeros(0))

    def add(self, ends: str = ".") -> None:
        self.comment = ""
        self.give("add", **self._advance(ends))
        self.look()

    def extend(self, *steps: str) -> None:
        """Several steps in one call. A buffer without `extend` gets them one by one, with no draw between."""
        self.comment = ""
        arrays = [self._advance(ends) for ends in steps]
        if self.offers("extend"):
            self.give("extend", **{name: np.stack([step[name] for step in arrays]) for name in FIELDS})
            self.shown.add("extend")
        else:
            for step in arrays:
                self.give("add", **step)
        self.look()

    def fill(self, steps: int) -> None:
        for _ in range(steps):
            self.add()
        self.comment = f"add('.'), {steps} times"

    def scale(self, scale: float) -> None:
        """States reached from now on have awkward numbers of this size."""
        self.numbers.scale = scale
        self.comment = f"from here on, state s has numbers of ±(s + 0.1){f' x {scale:g}' * (scale != 1)} or 0"

    def cut(self) -> None:
        """Reset every environment from outside."""
        if not self.offers("cut"):
            return
        for steps in self.history:
            if steps and not steps[-1].ends:
                steps[-1] = replace(steps[-1], cut=True)
        self._states = [None] * self.envs
        self.comment = "an outside reset"
        self.give("cut")
        self.shown.add("cut")
        self.changed()
        self.look()

    def reload(self) -> None:
        super().reload()
        self.look()

    def check(self) -> None:
        expected = self.expected
        if expected.states and self.draw(1) is not None:
            self.check_frequencies([f"s{state}" for state in expected.states], expected.odds, self.slack())
            if len(self.history[0]) > self.capacity():
                self.shown |= {EXERCISED, "envs"} if self.envs > 1 else {EXERCISED}

    def pairs(self) -> None:
        """Whether draws are independent, within a batch and from call to call."""
        states = self.expected.states
        if states and not np.ptp(self.expected.odds):
            times, envs = np.array([self._origins[state] for state in states]).T
            self.check_pairs([f"s{state}" for state in states], times, envs, *self._restarts())

    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        size = settings.get("capacity", 4)
        plain: Move = ("add", (".",))
        mixed = list(islice(cycle([".", "T.X", ".", ".", "X.T", ".T", "B", "T", ".X"]), 3 * size + 1))
        # Enough to meet every sign, and to overwrite with it.
        some: list[Move] = [("add", (ends,)) for ends in "...T...X"]
        return [
            [plain] * size,
            [*(("add", (ends,)) for ends in mixed), ("reload", ()), plain],
            [plain, plain, ("cut", ()), *[plain] * (size + 1), ("cut", ()), plain],
            [plain, ("extend", (".",) * size), ("extend", tuple(mixed[: 2 * size + 1])), plain],
            [move for scale in SCALES for move in (("scale", (scale,)), *some)],
        ]

    @staticmethod
    def room(settings: Settings) -> tuple[float, ...]:
        return (settings.get("capacity", settings.get("fraction")) * settings["envs"],)

    @staticmethod
    def crowding(settings: Settings) -> list[list[Move]]:
        size = settings.get("capacity") or min(round(16 / settings["fraction"]), 256)
        return [[("fill", (size + _ROUNDS,)), PAIRS]]

    def slack(self) -> float:
        """The share by which a correct buffer's odds may differ from the list's."""
        return 0.0

    def capacity(self) -> int:
        if "fraction" in self.settings:
            return model.recent_capacity(len(self.history[0]), self.settings["fraction"])
        return int(self.settings["capacity"])

    def fields(self) -> Sequence[str]:
        return (*FIELDS, "discounts")

    def fields_of(self, step: Step) -> dict[str, Any]:
        """Nothing may use what follows a termination."""
        return {
            "observations": self.numbers.observation[step.state],
            "actions": self.numbers.action[step.state],
            "rewards": self.numbers.reward[step.state],
            "next_observations": [ANY, ANY] if step.terminated else self.numbers.observation[step.next_state],
            "terminated": step.terminated,
            "truncated": ANY if step.terminated or step.cut else step.truncated,
        }

    def required(self) -> Sequence[str]:
        return ("rewards", "next_observations", "terminated", "discounts") if self.settings.get("n") else ()

    def entries(self) -> list[tuple[int, dict[str, Any], float]]:
        n = self.settings.get("n")
        if not n:
            return [(x.state, self.fields_of(x), 1) for x in model.stored(self.history, self.capacity())]
        windows = model.n_step_windows(self.history, self.capacity(), n, self.settings["tail"])
        return [(window[0].state, self._folded(window), 1) for window in windows]

    def changed(self) -> None:
        """The list has changed."""

    def look(self) -> None:
        """The quick comparison that follows each move."""
        entries = self.entries()
        names = entries[0][1] if entries else ()
        rows = {
            name: np.array([row[name] for _, row, _ in entries], float).reshape(len(entries), -1)
            for name in names
        }
        self.expected = Expected(
            [state for state, _, _ in entries], rows, np.array([x for _, _, x in entries], float)
        )
        kept = len(model.stored(self.history, self.capacity()))
        # A length may count the steps, those of one environment, or the rows that can be drawn.
        self.check_length(kept, kept // self.envs, len(entries))
        self._has_yielded &= bool(entries)
        if entries and (drawn := self.draw(1)) is not None:
            if not np.ptp(self.expected.odds):
                self._firsts.setdefault(len(self.history[0]), (entries[drawn[0]][0], len(entries)))
            self.draw(64)

    def draw(self, size: int) -> Positions | None:
        rows = self.sample(size, len(self.expected.states))
        if rows is None:
            if size == 1 and self._has_yielded:
                raise Violation(
                    "rows", "sample(1) gave nothing, though it had given rows and still holds some."
                )
            return None
        self._has_yielded = True
        return self.compare(rows)

    def compare(self, rows: Rows) -> Positions:
        """Which expected row each of these is."""
        if missing := [name for name in self.required() if name not in rows]:
            raise Violation("shapes", f"sample() must also return {', '.join(missing)}.")
        states = self.expected.states
        matches = rows[self.key][:, :1] == states
        if not matches.any(1).all():
            raise self._stranger(rows[self.key][matches.any(1).argmin()])
        drawn: Positions = matches.argmax(1)
        for name, table in self.expected.rows.items():
            if name not in rows:
                continue
            got, exact = rows[name], table[drawn]
            if got.shape != exact.shape:
                raise Violation("shapes", f"{name} has {got.shape[1]} numbers a row, not {exact.shape[1]}.")
            # The terms of a sum may cancel, and a running sum has held earlier ones.
            floor = self.numbers.largest_reward if name == "rewards" and self.settings.get("n") else 0.0
            right = (np.abs(got - exact) <= ROUNDING * np.maximum(np.abs(exact), floor)) | np.isnan(exact)
            if not right.all():
                at = right.all(1).argmin()
                due = np.where(np.isnan(exact[at]), got[at], exact[at])
                problem = (
                    f"The row from s{states[drawn[at]]} has {name} {show(got[at])}, exactly {show(due)}."
                )
                raise Violation(name, problem, got[at], due)
            self.shown.add(name)
        if "actions" in rows and self.numbers.continuous:
            self.shown.add("continuous")
        return drawn

    def _restarts(self) -> list[Coincidence]:
        """A generator that `add` winds back draws the same slot, or the same age, after every step."""
        now = len(self.history[0])
        firsts = [self._firsts.get(time) for time in range(now - _ROUNDS, now + 1)]
        if not all(firsts):
            return []
        times, envs = np.array([self._origins[first[0]] for first in firsts if first]).T
        items = min(first[1] for first in firsts if first)
        moved, stayed = np.diff(times), np.diff(envs) == 0
        # A row either stays in its slot or is replaced by the one a whole turn later.
        slot = Coincidence(
            "began after an add with the slot that it began with before",
            stayed & ((moved == 0) | (moved == self.capacity())),
            2 / items,
        )
        age = Coincidence("began after an add with a row as old as before", stayed & (moved == 1), 1 / items)
        return [slot, age]

    def _stranger(self, observation: Floats) -> Violation:
        state, valid = observation[0], ", ".join(f"s{state}" for state in sorted(self.expected.states))
        if any(state == step.state for step in model.stored(self.history, self.capacity())):
            what = f"s{state:g}, where no valid window starts"
        elif any(state == step.state for steps in self.history for step in steps):
            what = f"s{state:g}, which should have been overwritten"
        else:
            what = f"the observation {show(observation[:2])}, from which no step was added"
        problem = f"A row starts from {what}. Valid starts: {valid}."
        return Violation("rows", problem, float(state), sorted(self.expected.states))

    def _folded(self, window: Window) -> dict[str, Any]:
        gamma, numbers, last = self.settings["gamma"], self.numbers, self.fields_of(window[-1])
        return {
            "observations": numbers.observation[window[0].state],
            "actions": numbers.action[window[0].state],
            "rewards": math.fsum(gamma**k * numbers.reward[step.state] for k, step in enumerate(window)),
            "next_observations": last["next_observations"],
            "terminated": last["terminated"],
            "discounts": ANY if window[-1].terminated else gamma ** len(window),
        }

    def _advance(self, ends: str) -> dict[str, NDArray[Any]]:
        steps, numbers = [], self.numbers
        for env, end in enumerate(ends.ljust(self.envs, ".")[: self.envs]):
            step = Step(self._states[env] or numbers.new(), numbers.new(), end in "TB", end in "XB")
            self._origins[step.state] = len(self.history[env]), env
            self._states[env] = None if step.ends else step.next_state
            self.history[env].append(step)
            steps.append(step)
        words = [
            f"s{x.state} -> s{x.next_state}{' terminal' * x.terminated}{' time-out' * x.truncated}"
            + f" pays {numbers.reward[x.state]:.7g}" * (numbers.scale is not None)
            for x in steps
        ]
        self.comment = "; ".join(filter(None, [self.comment, " | ".join(words)]))
        self.changed()
        actions = [numbers.action[step.state] for step in steps]
        return {
            "observations": np.array([numbers.observation[step.state] for step in steps], np.float32),
            "actions": np.array(actions, np.float32 if numbers.continuous else np.int64),
            "rewards": np.array([numbers.reward[step.state] for step in steps], np.float32),
            "next_observations": np.array([numbers.observation[x.next_state] for x in steps], np.float32),
            "terminated": np.array([step.terminated for step in steps]),
            "truncated": np.array([step.truncated for step in steps]),
        }
