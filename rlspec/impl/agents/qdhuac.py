"""Quality-diversity with a target-free critic (Koohy and Bayne 2026), in part reconstructed."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from rlspec import impl
from rlspec.impl.agents.base import Metrics, ReplayAgent
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.config import Count, Positive, ReplayConfig, Unit, Weight, Whole, Widths
from rlspec.impl.agents.networks import SquashedActor, squashed_sample
from rlspec.impl.agents.normalised_critic import NormalisedCritics
from rlspec.impl.agents.optimiser import Adam, NonFiniteError
from rlspec.impl.agents.population import Genome, Repertoire, iso_line
from rlspec.impl.agents.spaces import Array


def mean_action(episode: Steps) -> Array:
    """The default descriptor: the mean of the first two action dimensions, in [-1, 1]."""
    means: Array = episode["actions"][:, :2].mean(0)
    return means


class QDHUACConfig(ReplayConfig):
    """`updates` is the update-to-data ratio. At 0 this is a plain genetic algorithm, such as MAP-Elites."""

    descriptor: Callable[[Steps], Any] = Field(mean_action, exclude=True)
    archive: Literal["dns", "grid"] = "dns"
    elites: Count = 100
    neighbours: Count = 3
    bins: Count = 10
    descriptor_low: float | tuple[float, ...] = -1.0
    descriptor_high: float | tuple[float, ...] = 1.0
    # Variation.
    hidden: Widths = (32, 32)
    population: Count = 8
    initial_gain: Positive = 1.0
    iso: Weight = 0.03
    line: Weight = 0.3
    gradient_share: Unit = 0.5
    gradient_steps: Count = 20
    gradient_rate: Positive = 5e-3
    # The critic and its actor.
    updates: Whole = 10
    learning_starts: Whole = 256
    batch_size: Count = 128
    learning_rate: Positive = 1e-3
    policy_delay: Count = 3
    alpha: Weight = 1e-3
    width: Count = 64
    blocks: Whole = 1
    batch_norm: bool = True
    weight_norm: bool = True
    n_atoms: Annotated[int, Field(ge=2)] = 51
    v_min: float = -2.0
    v_max: float = 2.0
    scale_rewards: bool = True

    @model_validator(mode="after")
    def _has_a_support(self) -> Self:
        if self.v_min >= self.v_max:
            raise ValueError(f"v_min must be below v_max, got {self.v_min} and {self.v_max}")
        return self


class QDHUAC(ReplayAgent[QDHUACConfig]):
    """An archive of diverse policies, varied by mutation and by the gradient of a target-free critic.

    Each episode tries one candidate, whose fitness is its total reward. `greedy` follows the fittest elite.
    """

    Config = QDHUACConfig
    actions = ("bounded",)
    learns = ("online",)
    default_steps = 8000

    def build(self) -> None:
        super().build()
        config, inputs, outputs = self.config, self.spaces.observation_size, self.spaces.action_size
        sizes = inputs + outputs, config.width, config.blocks, config.n_atoms
        self.q = self.network(
            "q",
            lambda: NormalisedCritics(*sizes, batch_norm=config.batch_norm, weight_norm=config.weight_norm),
        )
        self.policy = self.network("policy", lambda: SquashedActor(inputs, config.hidden, outputs))
        self.q_optimiser = Adam(self.q.parameters(), config.learning_rate, name="critic loss")
        self.policy_optimiser = Adam(self.policy.parameters(), config.learning_rate, name="actor loss")
        self.atoms = torch.linspace(config.v_min, config.v_max, config.n_atoms, device=self.device)
        self.genome = Genome(inputs, config.hidden, outputs)
        self.archive: impl.DNSArchive | impl.GridArchive | None = None
        self.repertoire = cast(Repertoire, self.network("repertoire", lambda: Repertoire(self.genome.size)))
        self._updates, self._largest_return = 0, 0.0
        self._offspring: list[Tensor] = []
        self._to_retry: list[Tensor] = []
        self._tried: list[tuple[Tensor, float, Array]] = []
        self._running = torch.zeros(self.spaces.envs, self.genome.size, device=self.device)
        self._episodes: list[list[Steps]] = [[] for _ in range(self.spaces.envs)]
        self._idle = list(range(self.spaces.envs))

    def update(self) -> Metrics:
        config, batch = self.config, self.buffer.sample(self.config.batch_size)
        observations, reached = batch["observations"], batch["next_observations"]
        with torch.no_grad():
            next_actions, next_log_probs = squashed_sample(self.policy(reached), self.generator)
        # One pass, so that both halves share their batch statistics. The loss holds the second constant.
        self.q.train()
        both = self.q(torch.cat([observations, reached]), torch.cat([batch["actions"], next_actions]))
        self.q.eval()
        rewards = batch["rewards"] / (self._largest_return or 1.0)
        logits, next_logits = both.transpose(0, 1).chunk(2)
        loss = impl.target_free_loss(
            logits, next_logits, rewards, next_log_probs, batch["terminated"],
            config.gamma, config.alpha, config.v_min, config.v_max,
        )  # fmt: skip
        metrics = {"critic_loss": self.q_optimiser.minimise(loss)}
        self._updates += 1
        if self._updates % config.policy_delay == 0:
            actions, log_probs = squashed_sample(self.policy(observations), self.generator)
            loss = (config.alpha * log_probs - self._worth(observations, actions)).mean()
            metrics["actor_loss"] = self.policy_optimiser.minimise(loss)
        return metrics

    def _worth(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The smaller of the critics' means."""
        means: Tensor = self.q(observations, actions).softmax(-1) @ self.atoms
        return means.amin(0)

    def _breed(self) -> list[Tensor]:
        """Mutated elites, elites moved up the critic's gradient, and the critic's own actor."""
        config = self.config
        if not self.archive:
            # A loaded agent tries its saved elites again, since their descriptor function was not saved.
            self._to_retry = list(self.repertoire.solutions[self.repertoire.fitness > -math.inf])
            return list(
                self._to_retry or self.genome.random(config.population, config.initial_gain, self.generator)
            )
        parents, others = self.archive.sample(2 * config.population)["solutions"].chunk(2)
        offspring = iso_line(parents, others, config.iso, config.line, self.generator)
        guided = round(config.gradient_share * config.population) if self._updates else 0
        if guided:
            offspring[0] = self.genome.of(cast(SquashedActor, self.policy))
        if guided > 1:
            offspring[1:guided] = self._ascend(parents[1:guided])
        return list(offspring)

    @torch.enable_grad()
    def _ascend(self, parents: Tensor) -> Tensor:
        solutions = parents.clone().requires_grad_()
        optimiser = Adam([solutions], self.config.gradient_rate, name="variation loss")
        for _ in range(self.config.gradient_steps):
            observations = self.buffer.sample(self.config.batch_size)["observations"].expand(
                len(parents), -1, -1
            )
            actions = self.genome.actions(solutions, observations)
            optimiser.minimise(-self._worth(observations.flatten(0, 1), actions.flatten(0, 1)).mean())
        return solutions.detach()

    def greedy(self, observations: Array) -> Array:
        fittest = self.repertoire.solutions[self.repertoire.fitness.argmax()]
        return self.genome.actions(fittest[None], self.tensor(observations)[None])[0].cpu().numpy()

    def act(self, observations: Array) -> Array:
        """Each environment's candidate acts. Any other batch, such as a dataset's, gets the fittest elite."""
        if len(observations) != self.spaces.envs:
            return self.greedy(observations)
        while self._idle:
            self._offspring = self._offspring or self._breed()
            self._running[self._idle.pop()] = self._offspring.pop()
        return self.genome.actions(self._running, self.tensor(observations)[:, None])[:, 0].cpu().numpy()

    def observe(self, step: Steps) -> int:
        for index, rows in enumerate(self._episodes):
            rows.append({name: column[index] for name, column in step.items()})
            if rows[-1]["terminated"] or rows[-1]["truncated"]:
                self._score(self._running[index], {name: np.array([x[name] for x in rows]) for name in step})
                self._idle.append(index)
                rows.clear()
        if len(self._tried) >= self.config.population:
            self._select()
        return super().observe(step)

    def interrupt(self) -> None:
        """An unfinished episode has no fitness, so its candidate starts again."""
        super().interrupt()
        self._episodes = [[] for _ in self._episodes]
        if self._tried:
            self._select()

    def _score(self, solution: Tensor, episode: Steps) -> None:
        rewards, gamma = episode["rewards"].astype(np.float64), self.config.gamma
        fitness, descriptor = float(rewards.sum()), np.asarray(self.config.descriptor(episode), float).ravel()
        if not math.isfinite(fitness) or not np.isfinite(descriptor).all():
            raise NonFiniteError(f"an episode has fitness {fitness} and descriptor {descriptor}")
        self._tried.append((solution.clone(), fitness, descriptor))
        if self.config.scale_rewards and self.config.updates:
            ahead = 0.0
            if gamma < 1 and not episode["terminated"][-1]:
                # The critic bootstraps through a time-out, so such an episode counts as if it repeated.
                ahead = float(rewards @ gamma ** np.arange(len(rewards))) / (1 - gamma ** len(rewards))
            for reward in rewards[::-1].tolist():
                ahead = reward + gamma * ahead
                self._largest_return = max(self._largest_return, abs(ahead))

    def _select(self) -> None:
        config, (solutions, fitness, descriptors) = self.config, zip(*self._tried, strict=True)
        self._tried = []
        if self.archive is None:
            options: dict[str, Any] = {"device": self.device, "seed": self.new_seed()}
            grid = [config.bins] * len(descriptors[0]), config.descriptor_low, config.descriptor_high
            self.archive = (
                impl.GridArchive(*grid, **options)
                if config.archive == "grid"
                else impl.DNSArchive(config.elites, config.neighbours, **options)
            )
        self.archive.add(torch.stack(solutions), np.array(fitness), np.array(descriptors))
        self._to_retry = [x for x in self._to_retry if not any(map(x.equal, solutions))]
        # Until the archive has seen every loaded elite, the repertoire holds the only copy of some.
        if not self._to_retry:
            for name, column in self.archive.elites().items():
                setattr(self.repertoire, name, column)
