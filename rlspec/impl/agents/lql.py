"""Long-horizon Q-learning: the TD loss on windows of steps, with hinges between the steps of a window."""

from typing import Literal

import torch

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.config import Count, Weight
from rlspec.impl.agents.critics import CriticAgent
from rlspec.impl.agents.lql_actors import ActorConfig, make_actor
from rlspec.impl.agents.spaces import Array
from rlspec.impl.stateful import SequenceBuffer


class LQLConfig(ActorConfig):
    """A batch is `batch_size` windows of `length` steps. `ensemble` joins the target critics' values."""

    batch_size: Count = 64
    length: Count = 4
    hinge_weight: Weight = 1.0
    ensemble: Literal["mean", "min"] = "mean"


class LQL(CriticAgent[LQLConfig]):
    """Long-horizon Q-learning: TD, held between bounds from the later and earlier steps of each window."""

    Config = LQLConfig
    actions = ("discrete", "bounded")

    def build(self) -> None:
        super().build()
        self.actor = make_actor(self, self.config)

    def make_buffer(self, capacity: int) -> SequenceBuffer:
        return SequenceBuffer(
            capacity, self.spaces.envs, length=self.config.length, device=self.device, seed=self.new_seed()
        )

    def greedy(self, observations: Array) -> Array:
        return self.actor.greedy(observations)

    def explore(self, observations: Array) -> Array:
        return self.actor.explore(observations)

    def update(self) -> Metrics:
        config, batch = self.config, self.buffer.sample(self.config.batch_size)
        states, actions, reached = batch["observations"], batch["actions"], batch["next_observations"]
        with torch.no_grad():
            next_q = self.q(reached, self.actor.choose(reached), target=True)
            next_values = next_q.mean(0) if config.ensemble == "mean" else next_q.amin(0)
        # The critics share a batch's valid pairs, so the loss over all their rows is the mean of theirs.
        q = self.q(states, actions)
        steps = next_values, batch["rewards"], batch["terminated"], batch["truncated"]
        next_values, rewards, terminated, truncated = (x.expand_as(q) for x in steps)
        loss = impl.lql_loss(
            q, next_values, rewards, terminated, truncated, config.gamma, config.hinge_weight
        )
        metrics = {"critic_loss": self.critic_optimiser.minimise(loss)}

        metrics |= self.actor.update(states.flatten(0, 1), actions.flatten(0, 1))
        self.critics_target.step()
        return metrics
