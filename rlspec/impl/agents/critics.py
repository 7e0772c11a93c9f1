"""What the agents with an ensemble of critics and a Polyak-averaged copy of it share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlspec.impl.agents.base import ReplayAgent
from rlspec.impl.agents.config import Positive, ReplayConfig, Unit
from rlspec.impl.agents.networks import Ensemble
from rlspec.impl.agents.optimiser import Adam
from rlspec.impl.agents.spaces import Array


class CriticConfig(ReplayConfig):
    """After each update, the targets move a share `tau` of the way to their networks."""

    learning_rate: Positive = 1e-3
    tau: Unit = 0.005


class CriticAgent[K: CriticConfig](ReplayAgent[K]):
    """Critics give [E, ..., A] from observations, or [E, ..., 1] from observations and continuous actions."""

    default_steps = 20_000
    critic_count = 2

    def build(self) -> None:
        super().build()
        config, size, actions = self.config, self.spaces.observation_size, self.spaces.action_size
        inputs, outputs = (size, actions) if self.spaces.discrete else (size + actions, 1)
        self.critics = self.network(
            "critics", lambda: Ensemble(inputs, config.hidden, outputs, self.critic_count)
        )
        self.critics_target = self.target_of(self.critics, tau=config.tau)
        self.critic_optimiser = self.optimiser(self.critics, "critic loss")

    def optimiser(self, network: nn.Module, name: str) -> Adam:
        return Adam(network.parameters(), self.config.learning_rate, name=name)

    def q(self, observations: Tensor, actions: Tensor, *, target: bool = False) -> Tensor:
        """Each critic's value of the actions, [E, ...]."""
        critics = self.critics_target if target else self.critics
        if self.spaces.discrete:
            values: Tensor = critics(observations).take_along_dim(actions[None, ..., None], -1)
        else:
            values = critics(observations, actions)
        return values.squeeze(-1)

    def q_of_candidates(self, observations: Tensor, candidates: Tensor, *, target: bool = False) -> Tensor:
        """[E, ..., N], for N continuous actions [..., N, D] at each observation."""
        return self.q(repeated(observations, candidates.shape[-2]), candidates, target=target)

    def best(self, observations: Tensor, candidates: Tensor) -> Tensor:
        """Of the candidates [..., N, D], the one that the online critics' mean prefers."""
        index = self.q_of_candidates(observations, candidates).mean(0).argmax(-1)
        return candidates.take_along_dim(index[..., None, None], -2).squeeze(-2)

    def values(self, observations: Array) -> Array:
        """The critics' mean value of the greedy action."""
        with torch.no_grad():
            q = self.q(self.tensor(observations), self.tensor(self.greedy(observations)))
        return q.mean(0).cpu().numpy()

    def noise(self, *shape: int, fixed: bool = False) -> Tensor:
        """Standard normal draws. `fixed` ones are the same at every call, and leave the generator alone."""
        generator = torch.Generator(self.device).manual_seed(0) if fixed else self.generator
        return torch.randn(shape, generator=generator, device=self.device)


def critic_loss(q: Tensor, targets: Tensor) -> Tensor:
    """The mean squared error of every critic's q [E, B] from the same targets [B]."""
    return functional.mse_loss(q, targets.detach().expand_as(q))


def repeated(rows: Tensor, count: int) -> Tensor:
    """[..., D] as [..., count, D]."""
    return rows.unsqueeze(-2).expand(*rows.shape[:-1], count, -1)
