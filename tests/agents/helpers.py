"""What the tests of the learners share."""

import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from rlspec.generate.mdps import Constraints, random_mdp
from rlspec.impl.agents import make_agent, train

# Of `small_mdp`: the first three whose best actions lead by 0.2 and are not those of highest reward.
MDP_SEEDS = (1, 4, 21)


def refused(message, kind=ValueError):
    """Expects an error with just this message, in which ... stands for any text."""
    return pytest.raises(kind, match="^" + ".*".join(map(re.escape, message.split("..."))) + "$")


class Counting(gym.Env):
    """Counts its steps in one array that it reuses. Episodes of 2 steps time out and terminate in turn."""

    observation_space = Box(0, 9, (1, 1), np.float32)

    def __init__(self, action_space=None, reward=1.0):
        self.action_space, self.reward = action_space or Discrete(2, start=5), reward
        self.state, self.episodes, self.taken = np.zeros((1, 1), np.float32), 0, []

    def reset(self, *, seed=None, options=None):
        self.state[:], self.episodes = 0, self.episodes + 1
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.taken.append(action)
        self.state += 1
        ended = self.state.item() == 2
        return self.state, self.reward, ended and self.episodes % 2 == 0, ended and self.episodes % 2 == 1, {}


class Stacked(nn.Module):
    """Planted tables in the place of an Ensemble."""

    def __init__(self, *tables):
        super().__init__()
        self.tables = nn.ModuleList(tables)

    def forward(self, *inputs):
        return torch.stack([table(*inputs) for table in self.tables])


def small_mdp(seed):
    """4 states and 3 actions."""
    constraints = Constraints(
        4, 4, 3, 3, deterministic=False, random_rewards=False, reward_range=(-1, 1), gamma="3/4"
    )
    return random_mdp(seed, constraints).replace(start=["1/4"] * 4)


def trained(name, mdp, steps, *, envs=1, wrap=None, seed=0, **settings):
    """Episodes time out after 3 steps, so an agent that stops its returns there is far off."""
    env = [mdp.to_gymnasium(time_limit=3) for _ in range(envs)]
    env = [wrap(one) for one in env] if wrap else env
    agent = make_agent(name, env, seed=seed, gamma=float(mdp.gamma), **settings)
    train(agent, env, steps)
    return agent


class TimeOutsTerminate(gym.Wrapper):
    """Plants the commonest fault in any agent: done = terminated or truncated."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, False, info
