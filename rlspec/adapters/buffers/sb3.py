"""Stable-Baselines3's replay buffers."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from functools import cache

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.logger import Logger

from rlspec.adapters.subjects import buffer

_OBSERVATIONS, _ACTIONS = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(10_000)


class Replay:
    def __init__(self, capacity, envs, kind=ReplayBuffer, space=_OBSERVATIONS, **options):
        self.buffer = kind(capacity * envs, space, _ACTIONS, "cpu", envs, **options)
        self.keyed = isinstance(space, spaces.Dict)

    def add(self, observations, actions, rewards, next_observations, terminated, truncated):
        # As a VecEnv reports it.
        infos = [{"TimeLimit.truncated": flag} for flag in truncated & ~terminated]
        pair = [{"x": x} if self.keyed else x for x in (observations, next_observations)]
        self.buffer.add(*pair, actions, rewards, terminated | truncated, infos)

    def cut(self):
        """Whatever a second `learn()` does to the buffer when it resets the environments."""
        agent = _agent()
        agent.replay_buffer, agent.optimize_memory_usage = self.buffer, self.buffer.optimize_memory_usage
        agent.learn(0)

    def sample(self, batch_size):
        batch = self.buffer.sample(batch_size)._asdict()
        if self.keyed:
            batch |= {name: batch[name]["x"] for name in ("observations", "next_observations")}
        return batch | {"terminated": batch["dones"]}


@cache
def _agent():
    agent = DQN("MlpPolicy", "CartPole-v1", buffer_size=1, policy_kwargs={"net_arch": []}, device="cpu")
    agent.set_logger(Logger(None, []))
    return agent


def keyed(capacity, envs):
    return Replay(capacity, envs, DictReplayBuffer, spaces.Dict(x=_OBSERVATIONS))


def n_step(capacity, envs, n, gamma):
    return Replay(capacity, envs, NStepReplayBuffer, n_steps=n, gamma=gamma)


def without_time_outs(capacity, envs):
    return Replay(capacity, envs, handle_timeout_termination=False)


BUFFERS = (
    buffer("ReplayBuffer", Replay, "ring"),
    buffer("ReplayBuffer", without_time_outs, "ring", {"handle_timeout_termination": False}),
    buffer("DictReplayBuffer", keyed, "ring"),
    buffer("NStepReplayBuffer", n_step, "n_step"),
)
