"""Deterministic policies as flat vectors, many at a time."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rlspec.impl.agents.networks import SquashedActor


class Genome:
    """The layout of a ReLU network with tanh outputs: each layer's weights [out, in], then its biases."""

    def __init__(self, inputs: int, hidden: Sequence[int], action_size: int) -> None:
        self.shapes = [(after, before) for before, after in pairwise([inputs, *hidden, action_size])]
        self._sizes = [size for rows, columns in self.shapes for size in (rows * columns, rows)]
        self.size = sum(self._sizes)

    def actions(self, solutions: Tensor, observations: Tensor) -> Tensor:
        """What each of the solutions [N, size] does at its own observations [N,B,O], as [N,B,D]."""
        parts, x = solutions.split_with_sizes(self._sizes, -1), observations
        for index, shape in enumerate(self.shapes):
            weight, bias = torch.unflatten(parts[2 * index], -1, shape), parts[2 * index + 1]
            x = torch.baddbmm(bias[:, None], x.relu() if index else x, weight.mT)
        return x.tanh()

    def random(self, count: int, gain: float, generator: torch.Generator) -> Tensor:
        """Normal entries, whose deviation is gain / sqrt(the layer's inputs)."""
        noise = torch.randn(count, self.size, generator=generator, device=generator.device)
        scales = [noise.new_full((rows * (inputs + 1),), gain * inputs**-0.5) for rows, inputs in self.shapes]
        return noise * torch.cat(scales)

    def of(self, actor: SquashedActor) -> Tensor:
        """The solution [size] that takes the actor's most likely actions before tanh."""
        rows = [rows for rows, _ in self.shapes for _ in ("weight", "bias")]
        return torch.cat([x.detach()[:n].flatten() for x, n in zip(actor.parameters(), rows, strict=True)])


class Repertoire(nn.Module):
    """A copy of the elites, which is saved with the agent. It starts with one row of zeros, never tried."""

    solutions: Tensor
    fitness: Tensor
    descriptors: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("solutions", torch.zeros(1, size))
        self.register_buffer("fitness", torch.full((1,), -math.inf))
        self.register_buffer("descriptors", torch.zeros(1, 0))

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *others: Any) -> None:
        """Make room for as many elites as were saved."""
        if (saved := state.get(prefix + "descriptors")) is not None:
            self.solutions = self.solutions.new_zeros(len(saved), self.solutions.shape[1])
            self.fitness, self.descriptors = (
                self.fitness.new_zeros(len(saved)),
                self.fitness.new_zeros(saved.shape),
            )
        super()._load_from_state_dict(state, prefix, *others)


def iso_line(parents: Tensor, others: Tensor, iso: float, line: float, generator: torch.Generator) -> Tensor:
    """Gaussian noise on every entry, plus a Gaussian step along the line to another elite."""
    noise = torch.randn(len(parents), 1 + parents.shape[1], generator=generator, device=parents.device)
    return parents + iso * noise[:, 1:] + line * noise[:, :1] * (others - parents)
