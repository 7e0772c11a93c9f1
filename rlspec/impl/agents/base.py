"""What the training loop asks of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from rlspec.impl.agents import config as configs
from rlspec.impl.agents.collector import Steps
from rlspec.impl.agents.networks import infer
from rlspec.impl.agents.spaces import Array, Spaces
from rlspec.impl.stateful import RingBuffer, TargetNetwork
from rlspec.impl.validation import check_count

Metrics = dict[str, float]

_NEEDS = {"discrete": "Discrete actions", "bounded": "a Box of actions with finite bounds"}


class Agent[C: configs.Config](ABC):
    """Observations and actions are NumPy batches in the units of `Spaces`.

    actions        the action spaces that it takes
    learns         from an environment, a dataset or both
    default_steps  for `rlspec train`: steps in the environment, or updates if it learns offline only
    default_envs   for `rlspec train`: how many environments it steps together
    steps          how many steps it has taken, over all environments
    progress       the share of the current `train` call that is done, for schedules
    networks       all that is saved
    """

    Config: ClassVar[type[configs.Config]]
    actions: ClassVar[tuple[Literal["discrete", "bounded", "continuous"], ...]]
    learns: ClassVar[tuple[Literal["online", "offline"], ...]] = ("online",)
    default_steps: ClassVar[int] = 50_000
    default_envs: ClassVar[int] = 1

    def __init__(
        self,
        spaces: Spaces,
        config: C,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        networks: Mapping[str, nn.Module] | None = None,
    ) -> None:
        check_count("seed", seed, 0)
        offered = {"discrete"} if spaces.discrete else {"continuous", "bounded" if spaces.bounded else ""}
        if offered.isdisjoint(self.actions):
            needs = " or ".join(_NEEDS.get(kind, "a Box of actions") for kind in self.actions)
            raise ValueError(f"{type(self).__name__} needs {needs}, and the environment has {spaces.actions}")
        self.spaces, self.config, self.seed, self.device = spaces, config, seed, _usable(device)
        self.steps, self.progress = 0, 0.0
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(self.device).manual_seed(self.new_seed())
        self.networks, self._given = nn.ModuleDict(), dict(networks or {})
        self._targets: list[TargetNetwork] = []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.new_seed())
            self.build()
        if unused := [role for role in self._given if role not in self.networks]:
            raise ValueError(f"there is no network {unused[0]!r}; there are: {', '.join(self.networks)}")

    @abstractmethod
    def build(self) -> None:
        """Make the networks, optimisers and buffers. Torch's global generator is seeded meanwhile."""

    @abstractmethod
    def greedy(self, observations: Array) -> Array:
        """The actions to evaluate, without exploration. It must leave the agent's generators alone."""

    def act(self, observations: Array) -> Array:
        """The actions to collect with."""
        return self.greedy(observations)

    @abstractmethod
    def observe(self, step: Steps) -> int:
        """Take in one step of every environment, and say how many updates are now due."""

    @abstractmethod
    def update(self) -> Metrics:
        """Learn once from what is stored."""

    def remember(self, dataset: Steps) -> None:
        """Take in a dataset, if `learns` has "offline"."""
        raise NotImplementedError

    def interrupt(self) -> None:  # noqa: B027
        """Told when the environments are reset in mid-episode, as each `train` call does."""

    def values(self, observations: Array) -> Array | None:
        """Its estimate of each state's value [B], if it has one."""
        return None

    def probabilities(self, observations: Array) -> Array:
        """[B, A] for the discrete policy whose exact regret is reported: by default, the greedy one."""
        one_hot: Array = np.eye(self.spaces.action_size)[self.greedy(observations)]
        return one_hot

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Take a `state_dict` of `networks`, and restart each target network from it."""
        self.networks.load_state_dict(weights)
        for follower in self._targets:
            follower.target.load_state_dict(follower.online.state_dict())

    def target_of(self, network: nn.Module, **schedule: Any) -> TargetNetwork:
        """A target network that `load_weights` knows of."""
        self._targets.append(TargetNetwork(network, **schedule))
        return self._targets[-1]

    def network(self, role: str, make: Callable[[], nn.Module]) -> nn.Module:
        """The network that the caller gave for `role`, or else a new one."""
        self.networks[role] = (self._given[role] if role in self._given else make()).to(self.device)
        return self.networks[role]

    def infer(self, network: nn.Module, observations: Array) -> Array:
        return infer(network, observations, self.device)

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def new_seed(self) -> int:
        return int(self.rng.integers(2**62))


class ReplayAgent[R: configs.ReplayConfig](Agent[R]):
    """An agent that learns from a replay buffer. Its `build` calls this one."""

    learns: ClassVar[tuple[Literal["online", "offline"], ...]] = ("online", "offline")

    def build(self) -> None:
        self.buffer = self.make_buffer(-(-self.config.capacity // self.spaces.envs))
        self._logged = 0

    def make_buffer(self, capacity: int) -> RingBuffer:
        return RingBuffer(capacity, self.spaces.envs, device=self.device, seed=self.new_seed())

    @property
    def warming_up(self) -> bool:
        """Whether it has yet to see enough data to have learned from."""
        return self.steps + self._logged < self.config.learning_starts

    def act(self, observations: Array) -> Array:
        if self.warming_up and "online" in self.learns:
            return self.spaces.random_actions(self.rng, len(observations))
        return self.explore(observations)

    def explore(self, observations: Array) -> Array:
        """The actions to collect with, once it has warmed up."""
        return self.greedy(observations)

    def observe(self, step: Steps) -> int:
        self.buffer.add(**step)
        every = self.config.update_every
        rounds = self.steps // every - (self.steps - self.spaces.envs) // every
        # Not `warming_up`: a loaded agent is past that and acts by its policy, but its buffer starts empty.
        return rounds * self.config.updates if self.buffer.added >= self.config.learning_starts else 0

    def interrupt(self) -> None:
        self.buffer.cut()

    def remember(self, dataset: Steps) -> None:
        """The buffer grows, if it must, to hold the whole dataset beside what it already has."""
        if self.spaces.envs != 1:
            raise ValueError(
                f"an agent that learns from a dataset takes 1 environment, not {self.spaces.envs}"
            )
        rows = len(dataset["rewards"])
        parts = [dataset]
        if (needed := len(self.buffer) + rows) > self.config.capacity:
            parts.insert(0, self.buffer.state_dict()["fields"])
            self.buffer = self.make_buffer(needed)
        for part in filter(None, parts):
            self.buffer.extend(**{name: array[:, None] for name, array in part.items()})
        self._logged += rows


def _usable(device: str | torch.device) -> torch.device:
    try:
        found = torch.device(device)
    except RuntimeError:
        found = None
    if found is None or found.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu, cuda or cuda:N, not {device!r}")
    if found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"cannot use {device}: torch finds {torch.cuda.device_count()} CUDA devices")
    return found
