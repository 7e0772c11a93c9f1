"""Deep deterministic policy gradient (Lillicrap et al. 2016), with Gaussian exploration noise."""

import numpy as np
import torch

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.config import Weight
from rlspec.impl.agents.critics import CriticAgent, CriticConfig, critic_loss
from rlspec.impl.agents.networks import DeterministicActor
from rlspec.impl.agents.spaces import Array


class DDPGConfig(CriticConfig):
    """Noise is in units of half the range of the actions."""

    exploration_noise: Weight = 0.1


class DeterministicAgent[D: DDPGConfig](CriticAgent[D]):
    """A deterministic actor and its target, beside the critics."""

    actions = ("bounded",)

    def build(self) -> None:
        super().build()
        config, spaces = self.config, self.spaces
        self.actor = self.network(
            "actor", lambda: DeterministicActor(spaces.observation_size, config.hidden, spaces.action_size)
        )
        self.actor_target = self.target_of(self.actor, tau=config.tau)
        self.actor_optimiser = self.optimiser(self.actor, "actor loss")

    def greedy(self, observations: Array) -> Array:
        return self.infer(self.actor, observations)

    def explore(self, observations: Array) -> Array:
        actions = torch.from_numpy(self.greedy(observations))
        noise = torch.from_numpy(self.rng.standard_normal(actions.shape, np.float32))
        return impl.exploration_action(actions, noise, self.config.exploration_noise, -1, 1).numpy()


class DDPG(DeterministicAgent[DDPGConfig]):
    """Deep deterministic policy gradient: one critic, and an actor that climbs it."""

    Config = DDPGConfig
    critic_count = 1

    def update(self) -> Metrics:
        batch = self.buffer.sample(self.config.batch_size)
        states, reached = batch["observations"], batch["next_observations"]
        with torch.no_grad():
            [next_q] = self.q(reached, self.actor_target(reached), target=True)
            targets = impl.ddpg_target(batch["rewards"], next_q, batch["terminated"], self.config.gamma)
        loss = critic_loss(self.q(states, batch["actions"]), targets)
        metrics = {"critic_loss": self.critic_optimiser.minimise(loss)}

        loss = impl.ddpg_actor_loss(self.q(states, self.actor(states))[0])
        metrics["actor_loss"] = self.actor_optimiser.minimise(loss)

        self.critics_target.step()
        self.actor_target.step()
        return metrics
