"""What the tabular learners share."""

from collections import deque
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rlspec.impl.agents.base import Agent
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.config import Config
from rlspec.impl.agents.spaces import Array

# states, actions, rewards, next_states and terminated, named as the operators name them.
Samples = Mapping[str, Tensor]


class Tables(nn.Module):
    """Named tensors, held so that they are saved with the agent."""

    def __init__(self, **tables: Tensor) -> None:
        super().__init__()
        for name, table in tables.items():
            self.register_buffer(name, table)


class TabularAgent[C: Config](Agent[C]):
    """An agent with a float64 row for each state. Observations are Discrete, or one-hot vectors."""

    actions = ("discrete",)

    def table(self, fill: float = 0.0) -> Tensor:
        shape = self.spaces.observation_size, self.spaces.action_size
        return torch.full(shape, fill, dtype=torch.float64, device=self.device)

    def tables(self, **tables: Tensor) -> dict[str, Tensor]:
        """Register tables for saving. Change them in place from then on."""
        return dict(self.network("tables", lambda: Tables(**tables)).named_buffers())

    def states(self, observations: Array) -> Tensor:
        if not ((observations.max(-1) == 1) & ((observations != 0).sum(-1) == 1)).all():
            raise ValueError(
                f"{type(self).__name__} needs Discrete or one-hot observations, "
                f"and the environment has {self.spaces.observations}"
            )
        return self.tensor(observations.argmax(-1))

    def samples(self, steps: Steps) -> dict[str, Tensor]:
        return {
            "states": self.states(steps["observations"]),
            "actions": self.tensor(steps["actions"]).long(),
            "rewards": self.tensor(steps["rewards"]).double(),
            "next_states": self.states(steps["next_observations"]),
            "terminated": self.tensor(steps["terminated"]),
        }


class StepwiseAgent[C: Config](TabularAgent[C]):
    """It updates once for each step, in order. Its `build` calls this one."""

    default_steps = 20_000

    def build(self) -> None:
        self.waiting = deque[Samples]()

    def observe(self, step: Steps) -> int:
        samples, count = self.samples(step), self.spaces.envs
        self.waiting += ({name: x[i : i + 1] for name, x in samples.items()} for i in range(count))
        return count
