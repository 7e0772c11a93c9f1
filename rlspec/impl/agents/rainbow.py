"""Rainbow (Hessel et al. 2018)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from rlspec import impl
from rlspec.impl.agents.base import Metrics, ReplayAgent
from rlspec.impl.agents.config import Count, Positive, ReplayConfig, Unit, Weight, Whole, Widths
from rlspec.impl.agents.optimiser import Adam
from rlspec.impl.agents.spaces import Array


class RainbowConfig(ReplayConfig):
    """Returns beyond [v_min, v_max] are clipped, and the metric `clipped` is their share.

    `beta` rises to 1 over a `train` call.
    """

    hidden: Annotated[Widths, Field(min_length=1)] = (256, 64)
    learning_rate: Positive = 2e-3
    batch_size: Count = 64
    capacity: Count = 100_000
    update_every: Count = 4
    updates: Whole = 1
    target_period: Count = 16
    n_step: Count = 3
    n_atoms: Annotated[int, Field(ge=2)] = 51
    v_min: float = -100.0
    v_max: float = 100.0
    alpha: Unit = 0.2
    beta: Unit = 0.4
    noise: Weight = 0.5
    max_grad_norm: Positive | None = 10.0

    @model_validator(mode="after")
    def _has_a_support(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min={self.v_min} must be below v_max={self.v_max}")
        return self


class NoisyLinear(nn.Linear):
    """It uses the standard normal draws in `draws`, for its inputs and its outputs, or none at all."""

    def __init__(self, inputs: int, outputs: int, noise: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_scale = nn.Parameter(torch.full_like(self.weight, noise * inputs**-0.5))
        self.bias_scale = nn.Parameter(torch.full_like(self.bias, noise * inputs**-0.5))
        self.draws: Sequence[Tensor] = ()

    def forward(self, x: Tensor) -> Tensor:
        if not self.draws:
            return super().forward(x)
        return impl.noisy_linear(x, self.weight, self.weight_scale, self.bias, self.bias_scale, *self.draws)


class RainbowNetwork(nn.Module):
    """Logits [..., A, N]. The last hidden layer belongs to the two noisy streams of a dueling head."""

    def __init__(self, inputs: int, actions: int, config: RainbowConfig) -> None:
        super().__init__()
        *shared, last = inputs, *config.hidden
        self.torso = nn.Sequential(*(x for pair in pairwise(shared) for x in (nn.Linear(*pair), nn.ReLU())))
        self.value, self.advantage = (
            nn.Sequential(
                NoisyLinear(shared[-1], last, config.noise), nn.ReLU(), NoisyLinear(last, size, config.noise)
            )
            for size in (config.n_atoms, actions * config.n_atoms)
        )

    def forward(self, observations: Tensor) -> Tensor:
        features = self.torso(observations)
        values = self.value(features)
        advantages = self.advantage(features).unflatten(-1, (-1, values.shape[-1]))
        return impl.dueling_q(values, advantages.mT).mT


class Rainbow(ReplayAgent[RainbowConfig]):
    """DQN with double, dueling, noisy and distributional networks, n-step returns and prioritised replay."""

    Config = RainbowConfig
    actions = ("discrete",)
    default_envs = 8
    buffer: impl.PrioritisedNStepBuffer

    def build(self) -> None:
        super().build()
        config, spaces = self.config, self.spaces
        self.q = self.network(
            "q", lambda: RainbowNetwork(spaces.observation_size, spaces.action_size, config)
        )
        self.q_target = self.target_of(self.q, period=config.target_period)
        self.optimiser = Adam(self.q.parameters(), config.learning_rate, max_grad_norm=config.max_grad_norm)
        self.atoms = torch.linspace(config.v_min, config.v_max, config.n_atoms, device=self.device)
        self._noisy = {
            network: [layer for layer in network.modules() if isinstance(layer, NoisyLinear)]
            for network in (self.q, self.q_target.target)
        }

    def make_buffer(self, capacity: int) -> impl.PrioritisedNStepBuffer:
        config = self.config
        return impl.PrioritisedNStepBuffer(
            capacity, self.spaces.envs, n=config.n_step, gamma=config.gamma, alpha=config.alpha,
            device=self.device, seed=self.new_seed(),
        )  # fmt: skip

    def greedy(self, observations: Array) -> Array:
        return self._means(observations).argmax(-1).numpy(force=True)

    def values(self, observations: Array) -> Array:
        return self._means(observations).amax(-1).numpy(force=True)

    def explore(self, observations: Array) -> Array:
        with torch.no_grad():
            logits = self._with_noise(self.q, self.tensor(observations))
        return (logits.softmax(-1) @ self.atoms).argmax(-1).numpy(force=True)

    def update(self) -> Metrics:
        config = self.config
        self.buffer.beta = config.beta + (1 - config.beta) * self.progress
        batch = self.buffer.sample(config.batch_size)
        rows, reached = torch.arange(config.batch_size, device=self.device), batch["next_observations"]
        with torch.no_grad():
            # The online network chooses the action n steps on, and the target gives its distribution.
            best = (self._with_noise(self.q, reached).softmax(-1) @ self.atoms).argmax(-1)
            probs = self._with_noise(self.q_target.target, reached)[rows, best].softmax(-1)
            discounts = batch["discounts"].masked_fill(batch["terminated"], 0)
            targets = impl.categorical_projection(
                probs, batch["rewards"], discounts, config.v_min, config.v_max
            )
        logits = self._with_noise(self.q, batch["observations"])[rows, batch["actions"]]
        # Cross-entropy is linear in its target, so this weights each row's loss.
        loss = impl.categorical_cross_entropy(logits, batch["weights"].unsqueeze(-1) * targets)
        metrics = {"loss": self.optimiser.minimise(loss)}
        priorities = impl.categorical_kl(targets.log(), logits.detach()).clamp(min=0)
        self.buffer.update_priorities(batch["indices"], priorities)
        self.q_target.step()
        shifted = batch["rewards"].unsqueeze(-1).addcmul(discounts.unsqueeze(-1), self.atoms)
        beyond = (shifted < config.v_min) | (shifted > config.v_max)
        return metrics | {"clipped": (probs * beyond).sum().item() / config.batch_size}

    @torch.no_grad()
    def _means(self, observations: Array) -> Tensor:
        logits: Tensor = self.q(self.tensor(observations))
        return logits.softmax(-1) @ self.atoms

    def _with_noise(self, network: nn.Module, observations: Tensor) -> Tensor:
        """One pass under fresh noise. Between such passes, a network has none."""
        for layer in self._noisy[network]:
            sizes = layer.in_features, layer.out_features
            layer.draws = [torch.randn(size, generator=self.generator, device=self.device) for size in sizes]
        logits: Tensor = network(observations)
        for layer in self._noisy[network]:
            layer.draws = ()
        return logits
