"""Deep Q-learning (Mnih et al. 2015)."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Metrics, ReplayAgent
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.config import Count, Positive, ReplayConfig, Unit, Whole
from rlspec.impl.agents.networks import MLP
from rlspec.impl.agents.optimiser import Adam
from rlspec.impl.agents.spaces import Array

_MOST_AT_ONCE = 8


class DQNConfig(ReplayConfig):
    """Epsilon falls from 1 to `epsilon` over `exploration_steps`. `target_period` counts updates.

    The loss is squared if `huber` is None. Only then is Q* the fixed point when targets are widely spread.
    """

    learning_rate: Positive = 2.3e-3
    batch_size: Count = 64
    capacity: Count = 100_000
    update_every: Count = 256
    updates: Whole = 128
    target_period: Count = 128
    epsilon: Unit = 0.04
    exploration_steps: Count = 8000
    double: bool = False
    huber: Positive | None = 1.0
    max_grad_norm: Positive | None = 10.0


class DQN(ReplayAgent[DQNConfig]):
    """Deep Q-learning, with replay and a target network."""

    Config = DQNConfig
    actions = ("discrete",)

    def build(self) -> None:
        super().build()
        config, spaces = self.config, self.spaces
        self.q = self.network("q", lambda: MLP(spaces.observation_size, config.hidden, spaces.action_size))
        self.q_target = self.target_of(self.q, period=config.target_period)
        self.optimiser = Adam(self.q.parameters(), config.learning_rate, max_grad_norm=config.max_grad_norm)
        self._drawn: list[tuple[Tensor, ...]] = []

    def greedy(self, observations: Array) -> Array:
        actions: Array = self.infer(self.q, observations).argmax(-1)
        return actions

    def values(self, observations: Array) -> Array:
        values: Array = self.infer(self.q, observations).max(-1)
        return values

    def act(self, observations: Array) -> Array:
        left = max(1 - self.steps / self.config.exploration_steps, 0)
        epsilon = 1 if self.warming_up else left + (1 - left) * self.config.epsilon
        actions = self.greedy(observations)
        for index in range(len(actions)):
            if self.rng.random() < epsilon:
                actions[index] = self.rng.integers(self.spaces.action_size)
        return actions

    def observe(self, step: Steps) -> int:
        self._drawn.clear()
        return super().observe(step)

    def remember(self, dataset: Steps) -> None:
        self._drawn.clear()
        super().remember(dataset)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self._drawn.clear()
        super().load_weights(weights)

    def update(self) -> Metrics:
        self._drawn = self._drawn or self._draw()
        observations, actions, targets = self._drawn.pop()
        q = self.q(observations)
        if self.config.huber is None:
            loss = impl.td_loss(q, actions, targets)
        else:
            loss = impl.huber_td_loss(q, actions, targets, None, self.config.huber)
        metrics = {"loss": self.optimiser.minimise(loss)}
        self.q_target.step()
        return metrics

    @torch.no_grad()
    def _draw(self) -> list[tuple[Tensor, ...]]:
        """Minibatches and their targets: several at once, while neither the buffer nor the target changes."""
        config = self.config
        # A divisor of both the period and the updates so far cannot run past the target's next copy.
        most = math.gcd(config.updates, config.target_period, self.q_target.steps, _MOST_AT_ONCE)
        count = 1 if config.double else most
        batch = self.buffer.sample(count * config.batch_size)
        rewards, reached, terminated = batch["rewards"], batch["next_observations"], batch["terminated"]
        next_q = self.q_target(reached)
        if config.double:
            targets = impl.double_q_target(rewards, self.q(reached), next_q, terminated, config.gamma)
        else:
            targets = impl.dqn_target(rewards, next_q, terminated, config.gamma)
        columns = batch["observations"], batch["actions"], targets
        return list(zip(*(x.chunk(count) for x in columns), strict=True))
