"""Tianshou's replay buffers, and its n-step returns over them."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

import gymnasium
import torch
from tianshou.algorithm.algorithm_base import Algorithm
from tianshou.data import (
    Batch,
    Collector,
    PrioritizedReplayBuffer,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
)
from tianshou.env import DummyVectorEnv

from rlspec.adapters.subjects import buffer

_NAMES = {
    "observations": "obs",
    "actions": "act",
    "rewards": "rew",
    "next_observations": "obs_next",
    "terminated": "terminated",
    "truncated": "truncated",
}


class Replay:
    def __init__(self, buffer):
        self.buffer = buffer

    def __len__(self):
        return len(self.buffer)

    def add(self, **step):
        batch = Batch({_NAMES[name]: value for name, value in step.items()})
        self.buffer.add(batch, buffer_ids=list(range(len(batch))))

    def sample(self, batch_size):
        batch, indices = self.buffer.sample(batch_size)
        fields = {ours: batch[theirs] for ours, theirs in _NAMES.items()}
        return fields | {"indices": indices, "weights": batch.get("weight", None)}

    def update_priorities(self, indices, priorities):
        self.buffer.update_weight(indices, priorities)


class NStep(Replay):
    def __init__(self, capacity, envs, n, gamma):
        super().__init__(VectorReplayBuffer(capacity * envs, envs))
        self.n, self.gamma = n, gamma

    def cut(self):
        """Whatever a collector does to the buffer when a second run resets its environments."""
        envs = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * self.buffer.buffer_num)
        Collector(torch.nn.Module(), envs, self.buffer).reset(reset_buffer=False)

    def sample(self, batch_size):
        """The return is linear in its bootstrap value, so values of 0 and 1 give its two parts."""
        batch, indices = self.buffer.sample(batch_size)
        last = []

        def values(buffer, reached):
            last.append(buffer[reached])
            return torch.tensor([[0.0, 1.0]], dtype=torch.float64).repeat(len(reached), 1)

        returns = Algorithm.compute_nstep_return(
            batch, self.buffer, indices, values, self.gamma, self.n
        ).returns
        return {
            "observations": batch.obs,
            "actions": batch.act,
            "rewards": returns[:, 0],
            "discounts": returns[:, 1] - returns[:, 0],
            "next_observations": last[0].obs_next,
            "terminated": last[0].terminated & (returns[:, 1] == returns[:, 0]).numpy(),
        }


def ring(capacity):
    return Replay(ReplayBuffer(capacity))


def without_next(capacity):
    return Replay(ReplayBuffer(capacity, ignore_obs_next=True))


def vector(capacity, envs):
    return Replay(VectorReplayBuffer(capacity * envs, envs))


def prioritised(capacity, alpha, beta):
    return Replay(PrioritizedReplayBuffer(capacity, alpha, beta))


def prioritised_over_buffer(capacity, alpha, beta):
    return Replay(PrioritizedReplayBuffer(capacity, alpha, beta, weight_norm=False))


def prioritised_vector(capacity, envs, alpha, beta):
    return Replay(PrioritizedVectorReplayBuffer(capacity * envs, envs, alpha=alpha, beta=beta))


BUFFERS = (
    buffer("ReplayBuffer", ring, "ring"),
    buffer("ReplayBuffer", without_next, "ring", {"ignore_obs_next": True}),
    buffer("VectorReplayBuffer", vector, "ring"),
    buffer("Algorithm.compute_nstep_return", NStep, "n_step"),
    buffer("PrioritizedReplayBuffer", prioritised, "prioritised"),
    buffer("PrioritizedReplayBuffer", prioritised_over_buffer, "prioritised", {"weight_norm": False}),
    buffer("PrioritizedVectorReplayBuffer", prioritised_vector, "prioritised"),
)
