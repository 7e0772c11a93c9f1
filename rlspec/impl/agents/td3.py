"""Twin delayed DDPG (Fujimoto et al. 2018)."""

import torch
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.config import Count, Weight
from rlspec.impl.agents.critics import critic_loss
from rlspec.impl.agents.ddpg import DDPGConfig, DeterministicAgent


class TD3Config(DDPGConfig):
    """The actor and the targets move once in every `policy_delay` updates."""

    target_noise: Weight = 0.2
    noise_clip: Weight = 0.5
    policy_delay: Count = 2


class TD3[T: TD3Config](DeterministicAgent[T]):
    """Twin delayed DDPG: the lesser of two critics, a smoothed target action and a slower actor."""

    Config = TD3Config

    def build(self) -> None:
        super().build()
        self._updates = 0

    def update(self) -> Metrics:
        config, batch = self.config, self.buffer.sample(self.config.batch_size)
        states, actions, reached = batch["observations"], batch["actions"], batch["next_observations"]
        with torch.no_grad():
            noise = config.target_noise * self.noise(*actions.shape)
            next_actions = impl.td3_target_action(self.actor_target(reached), noise, config.noise_clip, -1, 1)
            next_q1, next_q2 = self.q(reached, next_actions, target=True)
            targets = impl.td3_target(batch["rewards"], next_q1, next_q2, batch["terminated"], config.gamma)
        metrics = {
            "critic_loss": self.critic_optimiser.minimise(critic_loss(self.q(states, actions), targets))
        }

        self._updates += 1
        if self._updates % config.policy_delay == 0:
            chosen = self.actor(states)
            loss = self.actor_loss(self.q(states, chosen)[0], chosen, actions)
            metrics["actor_loss"] = self.actor_optimiser.minimise(loss)
            self.critics_target.step()
            self.actor_target.step()
        return metrics

    def actor_loss(self, q: Tensor, chosen: Tensor, logged: Tensor) -> Tensor:
        """`q` is the first critic's value of the `chosen` actions."""
        return impl.ddpg_actor_loss(q)
