"""Planted tables, and the record of what they were asked and which gradients came back.

A table's values are not its parameters. So they survive a sync from the online table and any optimiser,
while the parameters stay free to show how the target follows. Which values a call gets goes by the
parameter that it ran with, which is what keeps copies and functional calls apart.
"""

import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlspec.auditing.lab.environment import OBSERVATION_SIZE, Journal, observation_of, states_in
from rlspec.auditing.lab.scripts import PERIOD
from rlspec.spec.floats import NumpyArray

TARGET = "_target"
# The one table that takes no observations.
TEMPERATURE = "log_alpha"
_FROZEN_COPY = -1
# A parameter this near to where it began has been put back.
RESTORED = 1e-6


class Motion(Enum):
    """How a table's values answer a change of its parameter."""

    NONE = auto()
    # To other planted values, so that ratios are known and reach past the clip at any learning rate.
    JUMPS = auto()
    FOLLOWS = auto()


@dataclass(frozen=True)
class Layout:
    """A row is `offset + gain * planted`. Tables that hold `returns` grow with the rewards.

    One that `takes_action` plants a base and a slope for each action dimension, and gives one number.
    """

    shape: tuple[int, ...]
    gain: Any = 1.0
    offset: Any = 0.0
    returns: bool = False
    takes_action: bool = False
    motion: Motion = Motion.NONE


class Sheet(NamedTuple):
    """One set of planted values: a role's own, or those of a copy that may serve as its target."""

    role: str
    copy: int = 0


@dataclass(eq=False)
class Call:
    """One forward pass, with leading axes flattened.

    `steered` says that the actions carry gradient, and `frozen` that the parameter carries none.
    """

    number: int
    sheet: Sheet
    states: list[int]
    outputs: NumpyArray
    actions: NumpyArray | None
    steered: bool
    stage: int
    frozen: bool


@dataclass(eq=False)
class Backward:
    """One backward pass, and how things stood when it began.

    frontier   how many steps had been collected
    calls      how many calls had been made
    uncleared  the sheets whose parameter still held a gradient
    added_to   the sheets to whose parameter's gradient the pass went on to add
    """

    frontier: int
    calls: int
    weights: dict[Sheet, NumpyArray]
    uncleared: set[Sheet]
    added_to: set[Sheet] = field(default_factory=set)
    gradients: dict[Call, NumpyArray] = field(default_factory=dict)


class Recorder:
    def __init__(self, journal: Journal, layouts: dict[str, Layout]) -> None:
        self.journal, self.layouts = journal, layouts
        self.calls: list[Call] = []
        self.backwards: dict[int, Backward] = {}
        self.parameters: dict[Sheet, Tensor] = {}
        self._owners: list[tuple[Tensor, Sheet]] = []
        self._stages: dict[tuple[str, bytes], int] = {}
        self._values: dict[tuple[Sheet, int], NumpyArray] = {}

    def __deepcopy__(self, memo: Any) -> "Recorder":
        return self

    def values(self, sheet: Sheet, stage: int = 0) -> NumpyArray:
        """[PERIOD, *shape]. Index it by state % PERIOD."""
        if (sheet, stage) not in self._values:
            layout, script = self.layouts[sheet.role], self.journal.script
            planted = script.planted(f"{sheet.role} {sheet.copy}", layout.shape)
            if stage:
                planted = planted + script.planted(f"{sheet.role} stage {stage}", layout.shape) / 2
            values = layout.offset + layout.gain * planted
            if layout.returns:
                values = values * script.magnitude
                shaped = values[:, 0] if layout.takes_action else values
                shaped += script.potentials().reshape(-1, *[1] * (shaped.ndim - 1))
            self._values[sheet, stage] = values.astype(np.float32).astype(np.float64)
        return self._values[sheet, stage]

    def adopt(self, weight: Tensor, sheet: Sheet) -> None:
        self._owners.append((weight, sheet))
        if sheet not in self.parameters or sheet.copy == _FROZEN_COPY:
            self.parameters[sheet] = weight
        if weight.is_leaf and weight.requires_grad:
            weight.register_post_accumulate_grad_hook(lambda _: self._accumulated(sheet))  # type: ignore[no-untyped-call]

    def _accumulated(self, sheet: Sheet) -> None:
        if backward := self.backwards.get(torch._C._current_graph_task_id()):
            backward.added_to.add(sheet)

    def copy_of(self, sheet: Sheet, number: int) -> Sheet:
        """Only a table that has a target gets new values when copied: an old policy must equal the policy."""
        return (
            Sheet(sheet.role, number) if sheet.role.removesuffix(TARGET) + TARGET in self.layouts else sheet
        )

    def owner(self, weight: Tensor, default: Sheet) -> Sheet:
        plain = torch.func.debug_unwrap(weight)
        for known, sheet in self._owners:
            if known is plain or known.data_ptr() == plain.data_ptr():
                return sheet
        sheet = default if weight.requires_grad else self.copy_of(default, _FROZEN_COPY)
        self.adopt(plain, sheet)
        return sheet

    def stage(self, role: str, weight: Tensor) -> int:
        """Counts the values that the parameter has had, from 0 for the first."""
        numbers = _numbers(weight)
        if not numbers.any():
            return 0
        return self._stages.setdefault((role, numbers.tobytes()), len(self._stages) + 1)

    def weights(self) -> dict[Sheet, NumpyArray]:
        return {sheet: _numbers(weight) for sheet, weight in self.parameters.items()}

    def receive(self, call: Call, weight: Tensor, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        # Of the tensors that share a sheet, the one in training is the one to watch.
        self.parameters[call.sheet] = torch.func.debug_unwrap(weight)
        task = torch._C._current_graph_task_id()
        if task not in self.backwards:
            held = {
                s for s, w in self.parameters.items() if w.is_leaf and w.grad is not None and w.grad.any()
            }
            self.backwards[task] = Backward(len(self.journal.steps), len(self.calls), self.weights(), held)
        self.backwards[task].gradients[call] = _numbers(gradient).reshape(call.outputs.shape)


class Table(nn.Module):
    """Observations [..., 2] to planted values.

    A critic of continuous actions takes (observations, actions), or the two joined on the last axis.
    """

    def __init__(self, recorder: Recorder, role: str) -> None:
        super().__init__()
        self.recorder, self.sheet, self.layout = recorder, Sheet(role), recorder.layouts[role]
        shape = (1,) if self.layout.takes_action else self.layout.shape
        start = 0.5 if role.endswith(TARGET) else 0.0
        self.weight = nn.Parameter(torch.full((PERIOD, *shape), start, dtype=torch.float32))
        recorder.adopt(self.weight, self.sheet)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Table":
        twin = memo[id(self)] = Table.__new__(Table)
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        twin.sheet = self.recorder.copy_of(self.sheet, len(self.recorder.parameters))
        if twin.sheet != self.sheet and not twin.weight.is_meta:
            self.recorder.adopt(twin.weight, twin.sheet)
        return twin

    def forward(self, observations: Any = None, actions: Tensor | None = None) -> Tensor:
        recorder, layout, weight = self.recorder, self.layout, self.weight
        if observations is None and self.sheet.role == TEMPERATURE:
            observations = observation_of(0)
        observations, actions = self._inputs(torch.as_tensor(observations), actions)
        states = states_in(_numbers(observations))
        sheet = recorder.owner(weight, self.sheet)
        stage = recorder.stage(sheet.role, weight) if layout.motion is Motion.JUMPS else 0
        planted = torch.tensor(recorder.values(sheet, stage)[states % PERIOD]).to(weight)
        if actions is not None:
            planted = planted[..., :1] + (planted[..., 1:] * actions).sum(-1, keepdim=True)
        rows = weight[torch.as_tensor(states % PERIOD)]
        if layout.motion is Motion.FOLLOWS:
            wrecked = recorder.journal.script.hostile and np.abs(_numbers(weight)).max() > RESTORED
            outputs = (planted - 4 * planted.sign() if wrecked else planted) + rows
        else:
            outputs = planted + (rows - rows.detach())
        call = Call(
            len(recorder.calls),
            sheet,
            states.ravel().tolist(),
            _numbers(outputs).reshape(states.size, *weight.shape[1:]),
            None if actions is None else _numbers(actions).reshape(states.size, actions.shape[-1]),
            actions is not None and actions.requires_grad and outputs.requires_grad,
            stage,
            not weight.requires_grad,
        )
        recorder.calls.append(call)
        if outputs.requires_grad:
            outputs.register_hook(lambda gradient: recorder.receive(call, weight, gradient))  # type: ignore[no-untyped-call]
        # The caller may write into what it gets, and the hook must still see the table's own output.
        return outputs.clone()

    def _inputs(self, observations: Tensor, actions: Tensor | None) -> tuple[Tensor, Tensor | None]:
        takes_action, name = self.layout.takes_action, f"the table {self.sheet.role!r}"
        if takes_action and actions is None:
            observations, actions = observations[..., :OBSERVATION_SIZE], observations[..., OBSERVATION_SIZE:]
        if observations.shape[-1:] != (OBSERVATION_SIZE,):
            raise ValueError(f"{name} takes observations [..., 2], not {list(observations.shape)}")
        if actions is not None:
            if not takes_action:
                raise ValueError(f"{name} takes no actions")
            expected = (*observations.shape[:-1], self.layout.shape[0] - 1)
            if actions.shape != expected:
                raise ValueError(f"{name} takes actions {list(expected)}, not {list(actions.shape)}")
        return observations, actions


def _numbers(tensor: Tensor) -> NumpyArray:
    """A float64 copy, also from inside torch.func.grad."""
    with torch._C._DisableFuncTorch():
        return torch.func.debug_unwrap(tensor).detach().to("cpu", torch.float64, copy=True).numpy()
