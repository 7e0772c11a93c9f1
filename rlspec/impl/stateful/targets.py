"""Target networks."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from rlspec.impl.validation import check_count, check_range

# The dictionaries in which the target's and the online module keep a tensor, and its name there.
Place = tuple[Any, ...]


class TargetNetwork:
    """A frozen copy of `online`, in `target`. Every `period`-th `step()` moves it by `tau` towards `online`.

    tau = 1 is a periodic copy, and period = 1 is Polyak averaging. Buffers, such as batch norm's running
    statistics, are averages already, and are copied whole. The copy is in evaluation mode.
    """

    def __init__(self, online: nn.Module, *, period: int = 1, tau: float = 1.0) -> None:
        check_count("period", period)
        check_range("tau", tau, 0, 1)
        self.online, self.period, self.tau, self.steps = online, period, tau, 0
        self.target = copy.deepcopy(online).requires_grad_(False).eval()
        self.target.zero_grad()
        # Walking a module costs more than averaging a small one, so walk once. Tensors are still looked up
        # at each update, as a module may rebind them.
        self._parameters, self._buffers = self._places("_parameters"), self._places("_buffers")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.target(*args, **kwargs)

    def step(self) -> None:
        """Call once after each optimiser step."""
        self.steps += 1
        if self.steps % self.period == 0:
            with torch.no_grad():
                _move(self._parameters, self.tau)
                _move(self._buffers, 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "target": copy.deepcopy(self.target.state_dict())}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.target.load_state_dict(state["target"])
        self.steps = state["steps"]

    def _places(self, store: str) -> list[Place]:
        paths = (name.rpartition(".") for name, _ in getattr(self.online, f"named{store}")())
        networks = self.target, self.online
        return [(*(getattr(x.get_submodule(at), store) for x in networks), name) for at, _, name in paths]


def _move(places: list[Place], tau: float) -> None:
    if not places:
        return
    targets = [target[name] for target, _, name in places]
    sources = [online[name] for _, online, name in places]
    if tau == 1:
        torch._foreach_copy_(targets, sources)
    else:
        torch._foreach_lerp_(targets, sources, tau)
