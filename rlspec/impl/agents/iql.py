"""Implicit Q-learning (Kostrikov et al. 2022)."""

from typing import Annotated

import torch
from pydantic import Field

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.cloning import Clone
from rlspec.impl.agents.config import Positive
from rlspec.impl.agents.critics import CriticAgent, CriticConfig
from rlspec.impl.agents.networks import MLP
from rlspec.impl.agents.spaces import Array


class IQLConfig(CriticConfig):
    """A logged action is cloned with the weight min(exp(advantage / temperature), max_weight)."""

    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.7
    temperature: Positive = 1 / 3
    max_weight: Positive = 100.0


class IQL(CriticAgent[IQLConfig]):
    """Implicit Q-learning: V is an upper expectile of Q over logged actions, so no other action is valued."""

    Config = IQLConfig
    actions = ("discrete", "continuous")
    learns = ("offline",)

    def build(self) -> None:
        super().build()
        self.value = self.network("value", lambda: MLP(self.spaces.observation_size, self.config.hidden, 1))
        self.value_optimiser = self.optimiser(self.value, "value loss")
        self.actor = Clone(self, self.config.hidden, self.config.learning_rate)

    def greedy(self, observations: Array) -> Array:
        return self.actor.greedy(observations)

    def values(self, observations: Array) -> Array:
        return self.infer(self.value, observations)[..., 0]

    def update(self) -> Metrics:
        config, batch = self.config, self.buffer.sample(self.config.batch_size)
        states, actions = batch["observations"], batch["actions"]
        with torch.no_grad():
            q1, q2 = self.q(states, actions, target=True)
        loss = impl.iql_value_loss(self.value(states).squeeze(-1), q1, q2, config.expectile)
        metrics = {"value_loss": self.value_optimiser.minimise(loss)}

        with torch.no_grad():
            values, next_values = self.value(torch.stack([states, batch["next_observations"]])).squeeze(-1)
        advantages, log_probs = torch.minimum(q1, q2) - values, self.actor.log_probs(states, actions)
        loss = impl.awr_loss(log_probs, advantages, config.temperature, config.max_weight)
        metrics["policy_loss"] = self.actor.optimiser.minimise(loss)

        q = self.q(states, actions)
        rewards, next_values, terminated = (
            x.expand_as(q) for x in (batch["rewards"], next_values, batch["terminated"])
        )
        loss = impl.iql_q_loss(q, rewards, next_values, terminated, config.gamma)
        metrics["critic_loss"] = self.critic_optimiser.minimise(loss)

        self.critics_target.step()
        return metrics
