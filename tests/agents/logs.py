"""Logs that are written out, and the environments that they need only for their spaces."""

import gymnasium as gym
import numpy as np


def stage(observations, actions):
    """An environment that is never stepped."""
    env = gym.Env()
    env.observation_space, env.action_space = observations, actions
    return env


def log(states, actions, rewards, reached):
    """Every row times out, so each return is one step long."""
    ends = np.ones(len(states), bool)
    return {
        "observations": states, "actions": actions, "rewards": rewards, "next_observations": reached,
        "terminated": ~ends, "truncated": ends,
    }  # fmt: skip
