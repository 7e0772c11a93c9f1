"""Proximal policy optimisation (Schulman et al. 2017), with a clip or with an adaptive penalty."""

from abc import abstractmethod
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.config import Count, Positive, Unit, Weight
from rlspec.impl.agents.on_policy import OnPolicyAgent, OnPolicyConfig, Rollout
from rlspec.impl.agents.optimiser import Adam

# Halving for long enough would reach 0, which doubling never leaves.
_KL_WEIGHTS = (2.0**-20, 2.0**20)


class ProximalConfig(OnPolicyConfig):
    """With `anneal`, the learning rate and the clip fall linearly to 0 over a `train` call."""

    gamma: Unit = 0.98
    lam: Unit = 0.8
    epochs: Count = 20
    batch_size: Count = 256
    value_weight: Weight = 0.5
    entropy_weight: Weight = 0.0
    max_grad_norm: Positive | None = 0.5
    anneal: bool = True


class PPOConfig(ProximalConfig):
    clip: Annotated[float, Field(gt=0, lt=1)] = 0.2


class PPOPenaltyConfig(ProximalConfig):
    """`kl_weight` is where the penalty's coefficient starts."""

    kl_weight: Positive = 1.0
    target_kl: Positive = 0.01


class Proximal[P: ProximalConfig](OnPolicyAgent[P]):
    def build(self) -> None:
        super().build()
        config = self.config
        self.optimiser = Adam(
            self.networks.parameters(), config.learning_rate, max_grad_norm=config.max_grad_norm, eps=1e-5
        )

    @property
    def remaining(self) -> float:
        return 1 - self.progress if self.config.anneal else 1.0

    @abstractmethod
    def surrogate_loss(self, outputs: Tensor, log_probs: Tensor, batch: Rollout) -> Tensor: ...

    def update(self) -> Metrics:
        config, rollout = self.config, self.rollout(self.config.lam)
        self.optimiser.learning_rate = config.learning_rate * self.remaining
        for batch in self.minibatches(rollout, config.batch_size, config.epochs):
            outputs = self.policy(batch.observations)
            log_probs = self.distribution.log_prob(outputs, batch.actions)
            policy_loss, value_loss = self.surrogate_loss(outputs, log_probs, batch), self.value_loss(batch)
            loss = policy_loss.add(value_loss, alpha=config.value_weight)
            if config.entropy_weight:
                loss = loss - config.entropy_weight * self.distribution.entropy(outputs).mean()
            self.optimiser.minimise(loss)
        with torch.no_grad():
            kl = self.distribution.kl(rollout.outputs, self.policy(rollout.observations)).mean()
        return {"policy_loss": policy_loss.item(), "value_loss": value_loss.item(), "kl": kl.item()}


class PPO(Proximal[PPOConfig]):
    """Several epochs on each rollout, with the probability ratio clipped."""

    Config = PPOConfig

    def surrogate_loss(self, outputs: Tensor, log_probs: Tensor, batch: Rollout) -> Tensor:
        clip = self.config.clip * self.remaining
        return impl.ppo_clip_loss(log_probs, batch.log_probs, batch.advantages, clip)


class PPOPenalty(Proximal[PPOPenaltyConfig]):
    """PPO with an adaptive penalty on the KL divergence in place of the clip."""

    Config = PPOPenaltyConfig

    def build(self) -> None:
        super().build()
        self.kl_weight = self.config.kl_weight

    def surrogate_loss(self, outputs: Tensor, log_probs: Tensor, batch: Rollout) -> Tensor:
        kl = self.distribution.kl(batch.outputs, outputs)
        return impl.ppo_penalty_loss(log_probs, batch.log_probs, batch.advantages, kl, self.kl_weight)

    def update(self) -> Metrics:
        metrics = super().update()
        weight, kl = torch.tensor([self.kl_weight, metrics["kl"]], dtype=torch.float64, device="cpu")
        weight = impl.adaptive_kl_coefficient(weight, kl, self.config.target_kl)
        self.kl_weight = weight.clamp(*_KL_WEIGHTS).item()
        return metrics | {"kl_weight": self.kl_weight}
