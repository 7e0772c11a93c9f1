"""Prioritised buffers beside their plain list."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from rlspec.auditing.buffers.pairs import Positions
from rlspec.auditing.buffers.replay import RingRun
from rlspec.auditing.buffers.run import ROUNDING, Floats, Move, Rows, Settings, Violation
from rlspec.reference import stateful as model

PRIORITIES = (2.5, 0.5, 1.0, 1.5, 0.25, 7.5, 0.3, 4.1)
_SMALL, _LARGE = (0.003, 0.07, 0.02), (250_000.0, 30_000.0, 900_000.0)
# A buffer may add this much to every priority without declaring it.
_UNDECLARED_EPSILON = 1e-5
# From here up, a declared epsilon dwarfs an undeclared one, so a priority of zero has a known mass.
_TELLING_EPSILON = 1e-3
_MOST_DRAWS = 20_000


class PrioritisedRun(RingRun):
    def begin(self) -> None:
        super().begin()
        self.priorities = model.Priorities(self.settings["new"], self.settings["duplicates"])
        # The buffer's own index for each state, from the draws since the list last changed.
        self._indices: dict[int, Floats] = {}

    def update(self, *pairs: tuple[int, float]) -> None:
        """Set priorities in one call. Each pair is (how many items back from the newest, priority)."""
        states, epsilon = sorted(self.expected.states, reverse=True), self.settings["epsilon"]
        if not states:
            return
        chosen = [(states[back % len(states)], priority) for back, priority in pairs]
        # Only the weights, or a declaration, can tell a floor under small priorities from an epsilon.
        if min(x for _, x in pairs) < min(PRIORITIES) and not ("weights" in self.shown or epsilon):
            return
        draws = 0
        while any(state not in self._indices for state, _ in chosen):
            drawn = self.draw(64)
            if drawn is None or (draws := draws + len(drawn)) > _MOST_DRAWS:
                # Not ready, or unreachable: that is for check() to judge.
                return
        indices = np.array([self._indices[state] for state, _ in chosen], np.int64)
        self.comment = ", ".join(f"s{state} gets priority {priority:g}" for state, priority in chosen)
        values = np.array([priority for _, priority in chosen], np.float32)
        self.give("update_priorities", indices[:, 0] if indices.shape[1] == 1 else indices, values)
        self.priorities.update([(state, priority + epsilon) for state, priority in chosen])
        self.shown |= {"update"} if all(priority for _, priority in chosen) else {"update", "zero"}
        self.look()

    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        size = settings["capacity"]
        plain: Move = ("add", (".",))
        spread, full = _everywhere(PRIORITIES, settings), [plain] * (size + 1)
        return [
            *([*program[:-1], spread, program[-1]] for program in RingRun.ladder(settings)),
            [*full, ("update", ((1, 1.5),)), plain],
            [*full, ("update", ((0, 0.5), (1, 7.5))), ("update", ((1, 0.25),)), plain],
            [*full, ("update", ((0, 7.5), (0, 0.5), (1, 0.25), (1, 2.5), (1, 2.5)))],
            [*full, ("update", ((0, 7.5),)), *full, ("update", ((0, 0.5),)), ("reload", ()), plain],
        ]

    @staticmethod
    def room(settings: Settings) -> tuple[float, ...]:
        return (*RingRun.room(settings), settings["alpha"], settings["beta"] or 0)

    @staticmethod
    def crowding(settings: Settings) -> list[list[Move]]:
        """Never from large to small: a tree that adds up changes in float32 would keep the rounding."""
        full: Move = ("fill", (settings["capacity"] + 1,))
        zero: list[Move] = [("update", ((0, 0.0),))] * (settings["epsilon"] >= _TELLING_EPSILON)
        # A step could finish a window that was still waiting at priority 1, and would never be drawn.
        another: list[Move] = [] if settings["n"] else [("add", (".",))]
        return [
            *RingRun.crowding(settings),
            [full, _everywhere(_SMALL, settings), *zero],
            [full, ("update", ((0, 300.7),))],
            [full, _everywhere(_LARGE, settings), *another],
        ]

    def slack(self) -> float:
        return ROUNDING + 2 * _UNDECLARED_EPSILON / min(*PRIORITIES, *self.priorities.of.values())

    def fields(self) -> Sequence[str]:
        return (*super().fields(), "indices", "weights")

    def required(self) -> Sequence[str]:
        return (*super().required(), "indices")

    def changed(self) -> None:
        self._indices = {}
        if self.settings["n"] and self.settings["tail"].startswith("queued"):
            self.priorities.hold([state for state, _, _ in super().entries()])
        else:
            self.priorities.hold([step.state for step in model.stored(self.history, self.capacity())])

    def entries(self) -> list[tuple[int, dict[str, Any], float]]:
        alpha = self.settings["alpha"]
        return [(state, row, self.priorities.of[state] ** alpha) for state, row, _ in super().entries()]

    def compare(self, rows: Rows) -> Positions:
        drawn = super().compare(rows)
        for position, at in zip(*np.unique(drawn, return_index=True), strict=True):
            self._indices[self.expected.states[position]] = rows["indices"][at]
        if "weights" in rows and self.settings["beta"] is not None:
            self._compare_weights(rows["weights"], drawn)
        return drawn

    def _compare_weights(self, got: Floats, drawn: Positions) -> None:
        """(N P_i)^-beta: over the batch's largest, over the buffer's largest, or as it stands."""
        if got.shape[1] != 1:
            raise Violation("shapes", f"weights has {got.shape[1]} numbers a row, not 1.")
        odds = self.expected.odds
        every = (len(odds) * odds / odds.sum()) ** -self.settings["beta"]
        forms = every[drawn] / np.array([[every[drawn].max()], [every.max()], [1.0]])
        errors = np.nan_to_num(np.abs(got[:, 0] / forms - 1), nan=np.inf)
        closest = errors.max(1).argmin()
        if errors[closest].max() > self.slack():
            at = errors[closest].argmax()
            held = ", ".join(f"s{state} {value:g}" for state, value in self.priorities.of.items())
            raise Violation(
                "weights",
                f"The row from s{self.expected.states[drawn[at]]} has weight {got[at, 0]:.7g}, exactly "
                f"{forms[closest, at]:.7g} in the nearest normalisation. Priorities: {held}.",
                float(got[at, 0]),
                float(forms[closest, at]),
            )
        self.shown.add("weights")


def _everywhere(priorities: Sequence[float], settings: Settings) -> Move:
    return "update", tuple(enumerate(islice(cycle(priorities), settings["capacity"] * settings["envs"])))
