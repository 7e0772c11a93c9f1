"""The modules that stand for an agent's networks.

A table's values are not its parameters. So they survive a sync from the online table and any optimiser,
while the parameters stay free to show how the target follows. Which values a call gets goes by the
parameter that it ran with, which is what keeps copies and functional calls apart.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlspec.auditing.lab.environment import OBSERVATION_SIZE, observation_of, states_in
from rlspec.auditing.lab.recorder import (
    RESTORED,
    TARGET,
    TEMPERATURE,
    Call,
    Motion,
    Recorder,
    Sheet,
    numbers_of,
)
from rlspec.auditing.lab.scripts import PERIOD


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
        states = states_in(numbers_of(observations))
        sheet = recorder.owner(weight, self.sheet)
        stage = recorder.stage(sheet.role, weight) if layout.motion is Motion.JUMPS else 0
        places = np.asarray(states % PERIOD)
        planted = torch.from_numpy(recorder.values(sheet, stage).take(places, axis=0)).to(weight)
        if actions is not None:
            planted = planted[..., :1] + (planted[..., 1:] * actions).sum(-1, keepdim=True)
        rows = weight[torch.from_numpy(places)]
        if layout.motion is Motion.FOLLOWS:
            wrecked = recorder.journal.script.hostile and np.abs(numbers_of(weight)).max() > RESTORED
            outputs = (planted - 4 * planted.sign() if wrecked else planted) + rows
        else:
            outputs = planted + (rows - rows.detach())
        call = Call(
            len(recorder.calls),
            sheet,
            states.ravel().tolist(),
            numbers_of(outputs).reshape(states.size, *weight.shape[1:]),
            None if actions is None else numbers_of(actions).reshape(states.size, actions.shape[-1]),
            actions is not None and actions.requires_grad and outputs.requires_grad,
            stage,
            not weight.requires_grad,
            len(recorder.journal.steps),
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
