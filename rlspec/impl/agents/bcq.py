"""Batch-constrained Q-learning (Fujimoto et al. 2019), in its continuous and its discrete form."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from rlspec import impl
from rlspec.impl.agents.base import Metrics
from rlspec.impl.agents.cloning import Clone
from rlspec.impl.agents.config import Count, Unit, Weight
from rlspec.impl.agents.critics import CriticAgent, CriticConfig, critic_loss, repeated
from rlspec.impl.agents.networks import DeterministicActor, SquashedActor
from rlspec.impl.agents.optimiser import Adam
from rlspec.impl.agents.spaces import Array
from rlspec.impl.stateful.buffers import Batch

# Actions are proposed from the middle of the prior, where the decoder has seen the most.
_LATENT_CLIP = 0.5
_KL_WEIGHT = 0.5


class BCQConfig(CriticConfig):
    """A discrete action is allowed if it is more than `threshold` times as likely as the likeliest.

    Continuous ones are the best of `candidates` proposals, each moved by at most `max_perturbation`. A target
    scores them as lam min + (1 - lam) max of the two critics, and the policy by the critics' mean.
    """

    batch_size: Count = 100
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.3
    candidates: Count = 10
    max_perturbation: Weight = 0.05
    lam: Unit = 0.75


class BCQ(CriticAgent[BCQConfig]):
    """Batch-constrained Q-learning: maximise only over actions that a model of the log finds likely."""

    Config = BCQConfig
    actions = ("discrete", "bounded")
    learns = ("offline",)

    def build(self) -> None:
        self.critic_count = 1 if self.spaces.discrete else 2
        super().build()
        self.form = _Discrete(self) if self.spaces.discrete else _Continuous(self)

    def greedy(self, observations: Array) -> Array:
        with torch.no_grad():
            return self.form.choose(self.tensor(observations)).cpu().numpy()

    def update(self) -> Metrics:
        metrics = self.form.update(self.buffer.sample(self.config.batch_size))
        self.critics_target.step()
        return metrics


class _Discrete:
    def __init__(self, agent: BCQ) -> None:
        self.agent, self.behaviour = agent, Clone(agent, agent.config.hidden, agent.config.learning_rate)

    def choose(self, states: Tensor) -> Tensor:
        [q], likelihoods = self.agent.critics(states), self.behaviour.policy(states).softmax(-1)
        return impl.bcq_action(q, likelihoods, self.agent.config.threshold)

    def update(self, batch: Batch) -> Metrics:
        agent, gamma = self.agent, self.agent.config.gamma
        states, actions, reached = batch["observations"], batch["actions"], batch["next_observations"]
        with torch.no_grad():
            [next_q] = agent.q(reached, self.choose(reached), target=True)
            targets = impl.ddpg_target(batch["rewards"], next_q, batch["terminated"], gamma)
        loss = critic_loss(agent.q(states, actions), targets)
        return {
            "critic_loss": agent.critic_optimiser.minimise(loss),
            "policy_loss": self.behaviour.optimiser.minimise(
                -self.behaviour.log_probs(states, actions).mean()
            ),
        }


class _Continuous:
    """A conditional VAE proposes actions, and a second network nudges them up the first critic."""

    def __init__(self, agent: BCQ) -> None:
        self.agent, self.config, hidden = agent, agent.config, agent.config.hidden
        size, actions = agent.spaces.observation_size, agent.spaces.action_size
        self.latents = latents = 2 * actions
        self.encoder = agent.network("encoder", lambda: SquashedActor(size + actions, hidden, latents))
        self.decoder = agent.network("decoder", lambda: DeterministicActor(size + latents, hidden, actions))
        self.nudge = agent.network(
            "perturbation", lambda: DeterministicActor(size + actions, hidden, actions)
        )
        self.nudge_target = agent.target_of(self.nudge, tau=self.config.tau)
        self.nudge_optimiser = agent.optimiser(self.nudge, "actor loss")
        both = [*self.encoder.parameters(), *self.decoder.parameters()]
        self.vae_optimiser = Adam(both, self.config.learning_rate, name="VAE loss")

    def propose(self, states: Tensor, count: int, *, target: bool = False, fixed: bool = False) -> Tensor:
        """[B, count, D]. Gradient reaches the perturbation alone."""
        states, leading = repeated(states, count), () if fixed else states.shape[:-1]
        latents = self.agent.noise(*leading, count, self.latents, fixed=fixed).clamp(
            -_LATENT_CLIP, _LATENT_CLIP
        )
        with torch.no_grad():
            likely: Tensor = self.decoder(torch.cat([states, latents.expand(*states.shape[:-1], -1)], -1))
        nudges = (self.nudge_target if target else self.nudge)(torch.cat([states, likely], -1))
        return likely.add(nudges, alpha=self.config.max_perturbation).clamp(-1, 1)

    def choose(self, states: Tensor) -> Tensor:
        return self.agent.best(states, self.propose(states, self.config.candidates, fixed=True))

    def update(self, batch: Batch) -> Metrics:
        agent, config = self.agent, self.config
        states, actions, reached = batch["observations"], batch["actions"], batch["next_observations"]
        mean, log_std = self.encoder(torch.cat([states, actions], -1)).chunk(2, -1)
        rebuilt = self.decoder(torch.cat([states, mean + log_std.exp() * agent.noise(*mean.shape)], -1))
        prior = torch.zeros_like(mean)
        kl = impl.gaussian_kl(mean, log_std, prior, prior).mean() / self.latents
        metrics = {
            "vae_loss": self.vae_optimiser.minimise(functional.mse_loss(rebuilt, actions) + _KL_WEIGHT * kl)
        }

        with torch.no_grad():
            candidates = self.propose(reached, config.candidates, target=True)
            q1, q2 = agent.q_of_candidates(reached, candidates, target=True)
            targets = impl.bcq_target(batch["rewards"], q1, q2, batch["terminated"], config.gamma, config.lam)
        metrics["critic_loss"] = agent.critic_optimiser.minimise(
            critic_loss(agent.q(states, actions), targets)
        )

        loss = impl.ddpg_actor_loss(agent.q(states, self.propose(states, 1)[:, 0])[0])
        metrics["actor_loss"] = self.nudge_optimiser.minimise(loss)
        self.nudge_target.step()
        return metrics
