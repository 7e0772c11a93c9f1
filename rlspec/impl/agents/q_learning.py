"""Tabular Q-learning (Watkins 1989)."""

import torch
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.config import Config, Unit, Weight
from rlspec.impl.agents.optimiser import finite
from rlspec.impl.agents.spaces import Array
from rlspec.impl.agents.tabular import Samples, StepwiseAgent


class QLearningConfig(Config):
    """After n visits a pair moves by step_size / (1 + decay n). No `decay` means max(1 - gamma, 0.01)."""

    epsilon: Unit = 0.3
    step_size: Unit = 1.0
    decay: Weight | None = None
    initial: float = 0.0

    @property
    def slowing(self) -> float:
        return max(1 - self.gamma, 0.01) if self.decay is None else self.decay


def q_update(q: Tensor, visits: Tensor, step: Samples, config: QLearningConfig) -> Tensor:
    """Move B tables [B,S,A] in place, each by its own sample, and return the TD errors."""
    runs = torch.arange(len(q), device=q.device)
    pair = runs, step["states"], step["actions"]
    targets = impl.dqn_target(step["rewards"], q[runs, step["next_states"]], step["terminated"], config.gamma)
    errors, counts = targets - q[pair], visits[pair]
    q[pair] += errors * config.step_size / (1 + config.slowing * counts.to(q.dtype))
    visits[pair] = counts + 1
    return errors


class QLearning(StepwiseAgent[QLearningConfig]):
    """Tabular Q-learning, with epsilon-greedy exploration."""

    Config = QLearningConfig

    def build(self) -> None:
        super().build()
        tables = self.tables(q=self.table(self.config.initial), visits=self.table().long())
        self.q, self.visits = tables["q"], tables["visits"]

    def greedy(self, observations: Array) -> Array:
        return self.q[self.states(observations)].argmax(-1).cpu().numpy()

    def values(self, observations: Array) -> Array:
        return self.q[self.states(observations)].amax(-1).cpu().numpy()

    def act(self, observations: Array) -> Array:
        """Ties are broken at random, or a fresh table would always take its first action."""
        q = self.q[self.states(observations)].cpu().numpy()
        allowed = (q == q.max(-1, keepdims=True)) | (self.rng.random((len(q), 1)) < self.config.epsilon)
        actions: Array = (allowed + self.rng.random(q.shape)).argmax(-1)
        return actions

    def update(self) -> Metrics:
        error = q_update(self.q[None], self.visits[None], self.waiting.popleft(), self.config)
        return {"td_error": finite("TD error", error)}
