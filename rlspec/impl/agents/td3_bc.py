"""TD3 with behaviour cloning (Fujimoto and Gu 2021)."""

from typing import cast

import torch
from torch import Tensor, nn

from rlspec import impl
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.config import Weight
from rlspec.impl.agents.spaces import Array
from rlspec.impl.agents.td3 import TD3, TD3Config

_LEAST_DEVIATION = 1e-3


class TD3BCConfig(TD3Config):
    """`alpha` weighs the critic against cloning. `standardise` scales observations by the dataset's."""

    alpha: Weight = 2.5
    standardise: bool = True


class Standardiser(nn.Module):
    """A module, so that its statistics are saved with the weights."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        self.fitted = nn.Buffer(torch.tensor(False))

    def fit_once(self, observations: Tensor) -> None:
        """Later data keeps the units that the networks have already learned in."""
        if not self.fitted:
            self.mean.copy_(observations.mean(0))
            self.deviation.copy_(observations.std(0, correction=0) + _LEAST_DEVIATION)
            self.fitted.fill_(True)

    def forward(self, observations: Tensor) -> Tensor:
        return (observations - self.mean) / self.deviation


class TD3BC(TD3[TD3BCConfig]):
    """TD3 on a dataset, with an actor that is also pulled towards the logged actions."""

    Config = TD3BCConfig
    learns = ("offline",)

    def build(self) -> None:
        super().build()
        network = self.network("standardiser", lambda: Standardiser(self.spaces.observation_size))
        self.standardiser = cast(Standardiser, network)

    def remember(self, dataset: Steps) -> None:
        if self.config.standardise:
            self.standardiser.fit_once(self.tensor(dataset["observations"]))
        names = ("observations", "next_observations")
        super().remember(dataset | {name: self.infer(self.standardiser, dataset[name]) for name in names})

    def actor_loss(self, q: Tensor, chosen: Tensor, logged: Tensor) -> Tensor:
        return impl.td3_bc_loss(q, chosen, logged, self.config.alpha)

    def greedy(self, observations: Array) -> Array:
        return super().greedy(self.infer(self.standardiser, observations))

    def values(self, observations: Array) -> Array:
        with torch.no_grad():
            states = self.standardiser(self.tensor(observations))
            return self.q(states, self.actor(states)).mean(0).cpu().numpy()
