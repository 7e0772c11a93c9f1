"""The values that are planted in one case, and the record of every call, gradient and optimiser step."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlspec.auditing.lab.environment import Journal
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
    A `critic` has ties in some cases: with the other critic, and between discrete actions.
    In a case that leaps, it jumps `leap` times as far.
    """

    shape: tuple[int, ...]
    gain: Any = 1.0
    offset: Any = 0.0
    returns: bool = False
    takes_action: bool = False
    critic: bool = False
    motion: Motion = Motion.NONE
    leap: float = 1.0


class Sheet(NamedTuple):
    """One set of planted values: a role's own, or those of a copy that may serve as its target."""

    role: str
    copy: int = 0


@dataclass(eq=False)
class Call:
    """One forward pass, with leading axes flattened.

    `steered` says that the actions carry gradient, and `frozen` that the parameter carries none.
    `frontier` is how many steps had been collected.
    """

    number: int
    sheet: Sheet
    states: list[int]
    outputs: NumpyArray
    actions: NumpyArray | None
    steered: bool
    stage: int
    frozen: bool
    frontier: int


@dataclass(eq=False)
class Backward:
    """One backward pass, and how things stood when it began.

    frontier   how many steps had been collected
    calls      how many calls had been made
    steps      how many steps optimisers of any table had taken
    uncleared  the sheets whose parameter still held a gradient
    added_to   the sheets to whose parameter's gradient the pass went on to add
    """

    frontier: int
    calls: int
    steps: int
    weights: dict[Sheet, NumpyArray]
    uncleared: set[Sheet]
    added_to: set[Sheet] = field(default_factory=set)
    gradients: dict[Call, NumpyArray] = field(default_factory=dict)


class Recorder:
    """stepped      the sheets whose parameter an optimiser's step found with a gradient
    passed_over  those that had been given a gradient when an optimiser of any table took a step
    """

    def __init__(self, journal: Journal, layouts: dict[str, Layout]) -> None:
        self.journal, self.layouts = journal, layouts
        self.calls: list[Call] = []
        self.backwards: dict[int, Backward] = {}
        self.parameters: dict[Sheet, Tensor] = {}
        self.stepped: set[Sheet] = set()
        self.passed_over: set[Sheet] = set()
        self._steps = 0
        self._given: set[Sheet] = set()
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
            if layout.critic and script.coincides:
                shared = f"{sheet.role.endswith(TARGET)} {bool(sheet.copy)}"
                planted = script.with_tied_critics(planted, shared)
                planted = planted if layout.takes_action else script.with_tied_actions(planted)
            if stage:
                jump = script.planted(f"{sheet.role} stage {stage}", layout.shape) / 2
                planted = planted + jump * (layout.leap if script.leaps else 1.0)
            values = layout.offset + layout.gain * planted
            if layout.returns:
                values = values * script.magnitude
                shaped = values[:, 0] if layout.takes_action else values
                shaped += script.potentials.reshape(-1, *[1] * (shaped.ndim - 1))
            self._values[sheet, stage] = values.astype(np.float32).astype(np.float64)
        return self._values[sheet, stage]

    def adopt(self, weight: Tensor, sheet: Sheet) -> None:
        self._owners.append((weight, sheet))
        if sheet not in self.parameters or sheet.copy == _FROZEN_COPY:
            self.parameters[sheet] = weight
        if weight.is_leaf and weight.requires_grad:
            weight.register_post_accumulate_grad_hook(partial(self._accumulated, sheet))  # type: ignore[no-untyped-call]

    def _accumulated(self, sheet: Sheet, weight: Tensor) -> None:
        if backward := self.backwards.get(torch._C._current_graph_task_id()):
            backward.added_to.add(sheet)
            self._given |= {sheet} if _has_gradient(weight) else set()

    def after_step(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        held = {id(weight) for group in optimiser.param_groups for weight in group["params"]}
        if ours := [(weight, sheet) for weight, sheet in self._owners if id(weight) in held]:
            self.stepped |= {sheet for weight, sheet in ours if _has_gradient(weight)}
            self.passed_over |= self._given
            self._steps += 1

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
        numbers = numbers_of(weight)
        if not numbers.any():
            return 0
        return self._stages.setdefault((role, numbers.tobytes()), len(self._stages) + 1)

    def weights(self) -> dict[Sheet, NumpyArray]:
        return {sheet: numbers_of(weight) for sheet, weight in self.parameters.items()}

    def receive(self, call: Call, weight: Tensor, gradient: Tensor | None) -> None:
        if gradient is None:
            return
        # Of the tensors that share a sheet, the one in training is the one to watch.
        self.parameters[call.sheet] = torch.func.debug_unwrap(weight)
        task = torch._C._current_graph_task_id()
        if task not in self.backwards:
            held = {sheet for sheet, weight in self.parameters.items() if _has_gradient(weight)}
            counts = len(self.journal.steps), len(self.calls), self._steps
            self.backwards[task] = Backward(*counts, self.weights(), held)
        self.backwards[task].gradients[call] = numbers_of(gradient).reshape(call.outputs.shape)


def _has_gradient(weight: Tensor) -> bool:
    return weight.is_leaf and weight.grad is not None and bool(weight.grad.any())


def numbers_of(tensor: Tensor) -> NumpyArray:
    """A float64 copy, also from inside torch.func.grad."""
    with torch._C._DisableFuncTorch():
        return torch.func.debug_unwrap(tensor).detach().to("cpu", torch.float64, copy=True).numpy()
