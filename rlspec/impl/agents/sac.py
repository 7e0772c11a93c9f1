"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.config import Positive
from rlspec.impl.agents.critics import CriticAgent, CriticConfig, critic_loss
from rlspec.impl.agents.distributions import Gaussian
from rlspec.impl.agents.networks import SquashedActor, squashed_sample
from rlspec.impl.agents.spaces import Array


class SACConfig(CriticConfig):
    """The temperature starts at `alpha`. With `learn_alpha` it seeks `target_entropy`, by default -D."""

    alpha: Positive = 1.0
    learn_alpha: bool = True
    target_entropy: float | None = None


class SAC(CriticAgent[SACConfig]):
    """Soft actor-critic: two critics, and a squashed Gaussian actor that is paid for its entropy."""

    Config = SACConfig
    actions = ("bounded",)

    def build(self) -> None:
        super().build()
        self.actor = SoftActor(self, self.config)

    def greedy(self, observations: Array) -> Array:
        return self.actor.greedy(observations)

    def explore(self, observations: Array) -> Array:
        return self.actor.explore(observations)

    def update(self) -> Metrics:
        batch, gamma, alpha = self.buffer.sample(self.config.batch_size), self.config.gamma, self.actor.alpha
        states, reached = batch["observations"], batch["next_observations"]
        with torch.no_grad():
            next_actions, log_probs = self.actor.sample(reached)
            q1, q2 = self.q(reached, next_actions, target=True)
            targets = impl.sac_target(batch["rewards"], q1, q2, log_probs, batch["terminated"], gamma, alpha)
        loss = critic_loss(self.q(states, batch["actions"]), targets)
        metrics = {"critic_loss": self.critic_optimiser.minimise(loss)}

        actions, log_probs = self.actor.sample(states)
        q1, q2 = self.q(states, actions)
        metrics |= self.actor.minimise(impl.sac_actor_loss(log_probs, q1, q2, alpha), log_probs)

        self.critics_target.step()
        return metrics


class SoftActor:
    """A squashed Gaussian policy and its temperature, which LQL and CQL use too."""

    def __init__(self, agent: CriticAgent[Any], config: SACConfig) -> None:
        self.agent, size, actions = agent, agent.spaces.observation_size, agent.spaces.action_size
        self.policy = agent.network("policy", lambda: SquashedActor(size, config.hidden, actions))
        self.log_alpha = agent.network("log_alpha", lambda: _Scalar(math.log(config.alpha)))
        self.learn_alpha = config.learn_alpha
        # Their losses share no parameter, so one step of Adam on the sum is a step on each.
        self.optimiser = agent.optimiser(nn.ModuleList([self.policy, self.log_alpha]), "actor loss")
        self.target_entropy = -actions if config.target_entropy is None else config.target_entropy

    @property
    def alpha(self) -> float:
        return math.exp(self.log_alpha().item())

    def sample(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised actions and their log-densities."""
        return squashed_sample(self.policy(observations), self.agent.generator)

    def minimise(self, loss: Tensor, log_probs: Tensor) -> Metrics:
        """A step of the policy down `loss`, and one of the temperature."""
        metrics = {"actor_loss": loss.item(), "alpha": self.alpha}
        if self.learn_alpha:
            loss = loss + impl.sac_temperature_loss(self.log_alpha(), log_probs, self.target_entropy)
        self.optimiser.minimise(loss)
        return metrics

    def greedy(self, observations: Array) -> Array:
        actions: Array = np.tanh(Gaussian().mode(self.agent.infer(self.policy, observations)))
        return actions

    def explore(self, observations: Array) -> Array:
        outputs = self.agent.infer(self.policy, observations)
        actions: Array = np.tanh(Gaussian().sample(outputs, self.agent.rng))
        return actions


class _Scalar(nn.Module):
    def __init__(self, start: float) -> None:
        super().__init__()
        self.value = nn.Parameter(torch.tensor(start))

    def forward(self) -> Tensor:
        return self.value
