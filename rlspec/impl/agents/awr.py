"""Advantage-weighted regression (Peng et al. 2019), on a fixed dataset."""

import torch
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Agent, Metrics
from rlspec.impl.agents.cloning import Clone
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.config import Config, Count, Positive, Unit, Widths
from rlspec.impl.agents.networks import MLP
from rlspec.impl.agents.optimiser import Adam
from rlspec.impl.agents.spaces import Array

# How many rows go through the value network at once, which bounds the memory of a pass over the dataset.
_CHUNK = 16_384


class AWRConfig(Config):
    """The returns are worked out again every `refresh` updates.

    A logged action is cloned with the weight min(exp(advantage / temperature), max_weight).
    """

    hidden: Widths = (256, 256)
    learning_rate: Positive = 1e-3
    batch_size: Count = 256
    lam: Unit = 0.95
    refresh: Count = 100
    temperature: Positive = 1.0
    max_weight: Positive = 20.0


class AWR(Agent[AWRConfig]):
    """Advantage-weighted regression: clone the logged actions whose lambda-returns beat the value."""

    Config = AWRConfig
    actions = ("discrete", "continuous")
    learns = ("offline",)
    default_steps = 20_000

    def build(self) -> None:
        config = self.config
        self.value = self.network("value", lambda: MLP(self.spaces.observation_size, config.hidden, 1))
        self.value_optimiser = Adam(self.value.parameters(), config.learning_rate, name="value loss")
        self.actor = Clone(self, config.hidden, config.learning_rate)
        self.data: dict[str, Tensor] = {}

    def remember(self, dataset: Steps) -> None:
        """The rows stay in order, as the returns need them."""
        for name, array in dataset.items():
            new = self.tensor(array)
            self.data[name] = torch.cat([self.data.get(name, new[:0]), new])
        self._updates = 0

    def observe(self, step: Steps) -> int:
        raise ValueError("AWR learns from a dataset only")

    def greedy(self, observations: Array) -> Array:
        return self.actor.greedy(observations)

    def values(self, observations: Array) -> Array:
        return self.infer(self.value, observations)[..., 0]

    def update(self) -> Metrics:
        config, data = self.config, self.data
        if not data:
            raise ValueError("an update needs a dataset")
        if self._updates % config.refresh == 0:
            with torch.no_grad():
                next_values = torch.cat(
                    [self.value(x) for x in torch.split(data["next_observations"], _CHUNK)]
                )
            flags = data["terminated"], data["truncated"]
            self.returns = impl.td_lambda(
                data["rewards"], next_values[:, 0], *flags, config.gamma, config.lam
            )
        self._updates += 1

        rows = self.tensor(self.rng.integers(len(self.returns), size=config.batch_size))
        states, actions, returns = data["observations"][rows], data["actions"][rows], self.returns[rows]
        values = self.value(states)
        loss = impl.td_loss(values, torch.zeros_like(rows), returns)
        metrics = {"value_loss": self.value_optimiser.minimise(loss)}

        advantages, log_probs = returns - values[:, 0], self.actor.log_probs(states, actions)
        loss = impl.awr_loss(log_probs, advantages, config.temperature, config.max_weight)
        metrics["policy_loss"] = self.actor.optimiser.minimise(loss)
        return metrics
