"""Target networks beside their plain list of weights."""

from fractions import Fraction

import numpy as np

from rlspec.auditing.buffers.run import EXERCISED, ROUNDING, Move, Run, Settings, Violation, guarded, show
from rlspec.checking.backends import to_numpy
from rlspec.reference.stateful import target_after

_NAMES = ("weight[0]", "weight[1]", "inner.weight", "inner.running_mean")


class TargetRun(Run):
    """The target is read by calling it, so that weights which its forward pass does not use fool nobody."""

    def begin(self) -> None:
        from rlspec.auditing.buffers.readout import Readout

        self.online, self.steps, self._trained = Readout(), 0, 0
        self.exact = self._online()
        # The largest size that each weight has had, which its rounding follows.
        self._sizes = np.abs(np.array(self.exact, float))
        build = self.build
        self.build = lambda: build(self.online)
        super().begin()
        self._compare("Before any step")

    def train(self) -> None:
        """Change every weight of the online network, as an optimiser and a batch norm would."""
        self._trained += 1
        self.online.change(self._trained)
        weights = np.array(self._online(), float)
        self._sizes = np.maximum(self._sizes, np.abs(weights))
        self.comment = f"the online weights become {show(weights)}"
        self._compare("After a change to the online network and no step")

    def step(self) -> None:
        """Train, then call `step()`."""
        self.train()
        online, settings = self._online(), self.settings
        self.give("step")
        self.steps += 1
        if (self.steps - (settings["first"] == "at-once")) % settings["period"] == 0:
            *weights, mean = target_after(self.exact, online, settings["tau"])
            means = {"copied": online[-1], "averaged": mean, "own": self.exact[-1]}
            self.exact = [*weights, means[settings["buffers"]]]
            self.shown.add(EXERCISED)
        if self._online() != online:
            raise Violation("online", f"Step {self.steps} changed the online network.")
        self._compare(f"After step {self.steps}")

    def reload(self) -> None:
        super().reload()
        self._compare("After load_state_dict()")

    @staticmethod
    def ladder(settings: Settings) -> list[list[Move]]:
        step: Move = ("step", ())
        return [[step] * (3 * settings["period"] + 1), [step, ("reload", ()), *[step] * settings["period"]]]

    def _online(self) -> list[Fraction]:
        return [Fraction(x) for x in self.online().tolist()[:-1]]

    def _compare(self, when: str) -> None:
        with guarded("target()"):
            got = to_numpy(self.subject.target())
        if got.shape != (len(_NAMES) + 1,):
            raise Violation("shapes", "target must be a copy of the online module.")
        if self.settings["buffers"] == "own" and not got[-1]:
            raise Violation("mode", "A target in evaluation mode cannot keep running statistics of its own.")
        # Each update rounds, and its error decays by 1 - tau.
        updates = min(self.steps + 1, 1 / max(self.settings["tau"], 1e-3))
        for name, value, exact, size in zip(
            _NAMES, got[:-1], map(float, self.exact), self._sizes, strict=True
        ):
            if not np.abs(value - exact) <= ROUNDING / 8 * updates * size:
                raise Violation(
                    name, f"{when}, the target's {name} is {value:.7g}, exactly {exact:.7g}.", value, exact
                )
