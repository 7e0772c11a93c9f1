"""What REINFORCE, TRPO and PPO share: a policy, a value function and one rollout at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlspec import impl
from rlspec.impl.agents.base import Agent
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.config import Config, Count, Positive, Widths
from rlspec.impl.agents.distributions import Categorical, Gaussian
from rlspec.impl.agents.networks import MLP, Activation, GaussianActor
from rlspec.impl.agents.spaces import Array


class OnPolicyConfig(Config):
    """A rollout has `rollout_steps` steps of each environment."""

    hidden: Widths = (64, 64)
    activation: Activation = "tanh"
    learning_rate: Positive = 1e-3
    rollout_steps: Count = 32
    normalize_advantages: bool = True


class Rollout(NamedTuple):
    """One row a step. `outputs` and `log_probs` are those of the policy that collected it."""

    observations: Tensor
    actions: Tensor
    outputs: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class OnPolicyAgent[P: OnPolicyConfig](Agent[P]):
    actions = ("discrete", "continuous")
    default_steps = 100_000
    default_envs = 8

    def build(self) -> None:
        config, inputs = self.config, self.spaces.observation_size
        actor = MLP if self.spaces.discrete else GaussianActor
        self.distribution = Categorical() if self.spaces.discrete else Gaussian()

        def network(kind: type[MLP], outputs: int, gain: float) -> nn.Module:
            return kind(inputs, config.hidden, outputs, config.activation, gain)

        self.policy = self.network("policy", lambda: network(actor, self.spaces.action_size, 0.01))
        self.value = self.network("value", lambda: network(MLP, 1, 1.0))
        self._steps: list[Steps] = []

    def greedy(self, observations: Array) -> Array:
        return self.distribution.mode(self.infer(self.policy, observations))

    def act(self, observations: Array) -> Array:
        return self.distribution.sample(self.infer(self.policy, observations), self.rng)

    def probabilities(self, observations: Array) -> Array:
        return torch.from_numpy(self.infer(self.policy, observations)).double().softmax(-1).numpy()

    def values(self, observations: Array) -> Array:
        return self.infer(self.value, observations)[..., 0]

    def observe(self, step: Steps) -> int:
        self._steps.append(step)
        return len(self._steps) >= self.config.rollout_steps

    def interrupt(self) -> None:
        if self._steps:
            self._steps[-1] = self._steps[-1] | {"truncated": np.ones(self.spaces.envs, bool)}

    @torch.no_grad()
    def rollout(self, lam: float) -> Rollout:
        """Use up the stored steps. The value function continues a return that timed out or is unfinished."""
        if not self._steps:
            raise ValueError("there are no new steps to learn from")
        rows, self._steps = self._steps, []
        steps = {name: self.tensor(np.stack([row[name] for row in rows], 1)) for name in rows[0]}
        values, next_values = (self.value(steps[x])[..., 0] for x in ("observations", "next_observations"))
        flags = steps["terminated"], steps["truncated"]
        advantages = impl.gae(steps["rewards"], values, next_values, *flags, self.config.gamma, lam).flatten()
        observations, actions = steps["observations"].flatten(0, 1), steps["actions"].flatten(0, 1)
        outputs, returns = self.policy(observations), advantages + values.flatten()
        log_probs = self.distribution.log_prob(outputs, actions)
        if self.config.normalize_advantages:
            advantages = impl.normalize_advantages(advantages, 1e-8)
        return Rollout(observations, actions, outputs, log_probs, advantages, returns)

    def minibatches(self, rollout: Rollout, size: int, epochs: int) -> Iterator[Rollout]:
        rows = len(rollout.actions)
        for _ in range(epochs):
            if size >= rows:
                yield rollout
            else:
                # Of nearly equal sizes, so that a few rows left over do not get a whole step to themselves.
                parts = self.tensor(self.rng.permutation(rows)).tensor_split(-(-rows // size))
                yield from (Rollout(*(x.index_select(0, part) for x in rollout)) for part in parts)

    def value_loss(self, batch: Rollout) -> Tensor:
        return nn.functional.mse_loss(self.value(batch.observations).squeeze(-1), batch.returns)
