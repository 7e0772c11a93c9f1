"""Calling `one_update` on a script, and what it did."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, tee

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from rlspec.auditing.generators import seeded
from rlspec.auditing.lab.environment import Journal, Step
from rlspec.auditing.lab.lab import Lab
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.recorder import TARGET, Backward, Layout, Recorder, Sheet
from rlspec.auditing.lab.scripts import PERIOD, Script
from rlspec.checking.locating import describe_exception
from rlspec.checking.watching import Fatal, watched
from rlspec.spec.floats import NumpyArray


@dataclass(eq=False)
class Run:
    """What one call of `one_update` did. `weights` are the parameters as it left them."""

    recorder: Recorder
    backwards: list[Backward]
    weights: dict[Sheet, NumpyArray]

    @property
    def journal(self) -> Journal:
        return self.recorder.journal

    @property
    def script(self) -> Script:
        return self.recorder.journal.script

    @cached_property
    def frontiers(self) -> list[int]:
        return sorted({backward.frontier for backward in self.backwards})

    @cached_property
    def trained(self) -> list[Sheet]:
        reached = {call.sheet for backward in self.backwards for call in backward.gradients}
        return sorted(reached, key=lambda sheet: (sheet.copy < 0, sheet.copy))

    @cached_property
    def trained_steps(self) -> set[Step]:
        states = {
            call.states[row]
            for backward in self.backwards
            for call, gradient in backward.gradients.items()
            for row in np.nonzero(gradient)[0].tolist()
            if call.states
        }
        return {self.journal.steps[state] for state in states & self.journal.steps.keys()}

    @cached_property
    def experience(self) -> list[Step]:
        """The steps before the last pass, less those of an environment never trained on: an evaluation's."""
        envs, end = {step.env for step in self.trained_steps}, max(self.frontiers, default=0)
        return [step for step in self.journal.steps.values() if step.env in envs and step.number < end]

    def sheet(self, role: str, backward: Backward) -> Sheet:
        """Who played `role`: the table in training is online, and its last-called sibling the target."""
        family = role.removesuffix(TARGET)
        online = next((sheet for sheet in self.trained if sheet.role == family), Sheet(family))
        if role == family:
            return online
        called = (self.recorder.calls[i].sheet for i in reversed(range(backward.calls)))
        return next((s for s in called if s != online and s.role in (role, family)), Sheet(role))

    def reaching(self, sheet: Sheet) -> list[Backward]:
        return [b for b in self.backwards if any(call.sheet == sheet for call in b.gradients)]

    def applied(self, sheet: Sheet, backward: Backward) -> bool:
        """Whether the parameter moved before this pass's gradient was cleared."""
        for later in self.backwards[self.backwards.index(backward) + 1 :]:
            if not np.array_equal(later.weights[sheet], backward.weights[sheet]):
                return True
            if sheet not in later.uncleared:
                return False
        return not np.array_equal(self.weights[sheet], backward.weights[sheet])

    def moved(self, sheet: Sheet) -> bool:
        first, *later = (
            weights.get(sheet) for weights in [*(b.weights for b in self.reaching(sheet)), self.weights]
        )
        return any(not np.array_equal(first, weight) for weight in later)  # type: ignore[arg-type]

    @np.errstate(all="ignore")
    def ascends(self, sheet: Sheet) -> bool:
        """Whether the parameter's first move is along every gradient before it, as when it maximises.

        From zero, no decay of weights and no momentum can turn a descent that way. A move of other
        rows too is no step, but a reset or a sync.
        """
        passes = self.reaching(sheet)
        after = [*(backward.weights[sheet] for backward in passes), self.weights[sheet]]
        count = next((i for i, weight in enumerate(after) if weight.any()), 0)
        gains, elsewhere = np.zeros(count), after[count].copy()
        for i, backward in enumerate(passes[:count]):
            for call, gradient in backward.gradients.items():
                if call.sheet == sheet and not call.frozen:
                    rows = np.array(call.states, int) % PERIOD
                    elsewhere[rows] = 0
                    # What an actor's loss leaves on a critic may or may not have been applied.
                    gains[i] += np.nan if call.steered else np.sum(gradient * after[count][rows])
        return bool(gains.any() and (gains >= 0).all() and not elsewhere.any())

    def between_steps(self, sheet: Sheet, backward: Backward) -> int:
        """How many passes share a step of the optimiser with this one. A loss may be divided by that."""
        return self._sharing[sheet, backward.weights[sheet].tobytes()]

    @cached_property
    def _sharing(self) -> Counter[tuple[Sheet, bytes]]:
        reached = ((b, sheet) for b in self.backwards for sheet in {call.sheet for call in b.gradients})
        return Counter((sheet, backward.weights[sheet].tobytes()) for backward, sheet in reached)


class Crash(Exception):
    """`one_update` raised or exited. `trained` says whether a gradient had reached a table by then."""

    def __init__(self, problem: str, script: Script, trained: bool) -> None:
        super().__init__(problem)
        self.problem, self.script, self.trained = problem, script, trained


class Agent:
    """Runs `one_update` once on each script that it is asked about."""

    def __init__(
        self, one_update: Callable[[Lab], object], options: Options, layouts: dict[str, Layout]
    ) -> None:
        self.one_update, self._options, self._layouts = one_update, options, layouts
        self._runs: dict[Script, Run] = {}

    def run(self, script: Script) -> Run:
        if script not in self._runs:
            self._runs[script] = self._recorded(script)
        return self._runs[script]

    def _recorded(self, script: Script) -> Run:
        recorder = Recorder(Journal(script), self._layouts)
        lab = Lab(recorder, self._options.in_case(script))
        with (
            seeded(script.seed),
            torch.inference_mode(False),
            torch.enable_grad(),
            register_optimizer_step_post_hook(recorder.after_step),
        ):
            try:
                with watched(script):
                    self.one_update(lab)
            except (KeyboardInterrupt, Fatal):
                raise
            except BaseException as error:
                problem = describe_exception(error) + _undeclared(lab, error)
                raise Crash(problem, script, bool(recorder.backwards)) from None
        run = Run(recorder, list(recorder.backwards.values()), recorder.weights())
        # To ascend an objective is to descend its negative.
        for sheet in [sheet for sheet in run.trained if run.ascends(sheet)]:
            for backward in run.backwards:
                backward.gradients |= {c: -x for c, x in backward.gradients.items() if c.sheet == sheet}
        return run


def _undeclared(lab: Lab, error: BaseException) -> str:
    if not (lab.undeclared and (isinstance(error, TypeError) or "None" in str(error))):
        return ""
    read = " and ".join(f"lab.{name}" for name in lab.undeclared)
    example = ", ".join(f"{name}=..." for name in lab.undeclared)
    return f"\nThe agent read {read}, and got None. If it needs a value, declare one to the audit: {example}"


class Cases:
    """An endless series of runs. Each is made when it is first reached, so a failure ends the work."""

    def __init__(self, agent: Agent, scripts: Iterable[Script]) -> None:
        self.agent, self._scripts = agent, iter(scripts)
        self.made: list[Run] = []

    def scripts(self) -> Iterator[Script]:
        self._scripts, copy = tee(self._scripts)
        return copy

    def first(self, count: int) -> Iterator[Run]:
        for i, script in enumerate(islice(self.scripts(), count)):
            if i == len(self.made):
                self.made.append(self.agent.run(script))
            yield self.made[i]
