"""What is asked of an agent once its gradients fit, of all its runs together or on a case made for it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rlspec.auditing.judging.judge import Fit, Judge
from rlspec.auditing.kinds.terms import Violation
from rlspec.auditing.kinds.view import View
from rlspec.auditing.lab.options import Options
from rlspec.auditing.lab.recorder import Layout
from rlspec.auditing.lab.runs import Agent, Cases, Crash, Run


class Finding(NamedTuple):
    run: Run
    violation: Violation


@dataclass(frozen=True)
class Prober:
    judge: Judge
    cases: Cases
    fit: Fit

    @property
    def options(self) -> Options:
        return self.fit.hypothesis.options

    @property
    def runs(self) -> list[Run]:
        return self.cases.made[: self.fit.cases]

    @property
    def layouts(self) -> dict[str, Layout]:
        return self.runs[0].recorder.layouts

    def views(self, run: Run) -> Iterator[View]:
        options, memo = self.options.in_case(run.script), dict[Any, Any]()
        return (View(run, backward, options, None, memo) for backward in run.backwards)

    def run(
        self, steps: int, options: Options, layouts: dict[str, Layout] | None = None, attempt: int = 0
    ) -> Run | None:
        """The first case again, drawn out to `steps`, with other options or tables. None if it raises.

        Each `attempt` has its own seed.
        """
        script = self.runs[0].script
        ends = script.ends * max(steps // len(script.ends), 1)
        agent = Agent(self.cases.agent.one_update, options, layouts or self.judge.kind.tables(options))
        try:
            return agent.run(replace(script, ends=ends, seed=script.seed + attempt))
        except Crash:
            return None
