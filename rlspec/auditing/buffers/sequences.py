"""Buffers of windows of consecutive steps, beside their plain list."""

from collections.abc import Sequence
from typing import Any

from rlspec.auditing.buffers.replay import ANY, FIELDS, RingRun
from rlspec.reference import stateful as model


class SequenceRun(RingRun):
    def required(self) -> Sequence[str]:
        return () if self.settings["starts"].startswith("episode") else ("terminated", "truncated")

    def entries(self) -> list[tuple[int, dict[str, Any], float]]:
        length, starts = self.settings["length"], self.settings["starts"]
        newest, entries = {steps[-1].state for steps in self.history if steps}, []
        for window, odds in model.sequence_windows(self.history, self.capacity(), length, starts):
            steps = [self.fields_of(step) for step in window]
            for step, fields in zip(window[:-1], steps, strict=False):
                if step.cut and not step.terminated:
                    fields["truncated"] = True
            if window[-1].state in newest and not window[-1].truncated:
                steps[-1]["truncated"] = ANY
            entries.append(
                (window[0].state, {name: [x[name] for x in steps] for name in FIELDS}, float(odds))
            )
        return entries
