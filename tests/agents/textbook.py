"""For exact tests: a tiny agent, and plain torch copies of its networks on which to state its update."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal

from rlspec.impl.agents import collect_dataset, make_agent
from rlspec.impl.agents.datasets import FIELDS
from rlspec.impl.agents.networks import Ensemble

TINY = {"hidden": (5,), "batch_size": 6, "capacity": 32, "learning_starts": 0}
# Far from every default, and large enough that a wrong step shows.
RATES = {"gamma": 0.8, "learning_rate": 0.05}


class Noise(gym.Env):
    """Random observations of 3 numbers, rewards and endings. Actions are 1 of 4, or 2 numbers in [-1, 1]."""

    def __init__(self, discrete=False):
        self.observation_space = gym.spaces.Box(-2, 2, (3,))
        self.action_space = gym.spaces.Discrete(4) if discrete else gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-2, 2, 3).astype(np.float32), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.2
        return self.reset()[0], self.np_random.normal(), terminated, truncated, {}


def observations(count, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (count, 3)).astype(np.float32)


def filled(name, *, discrete=False, **settings):
    """A replay agent that holds 16 steps of `Noise`, with terminations and time-outs among them."""
    env = Noise(discrete)
    agent = make_agent(name, env, **TINY | RATES | settings)
    agent.remember(collect_dataset(env, 16))
    return agent


class Draws:
    """The batches and noise that the agent is about to draw, if they are asked for in the same order."""

    def __init__(self, agent):
        self.buffer, self.size = copy.deepcopy(agent.buffer), agent.config.batch_size
        self.rng, self.generator = copy.deepcopy(agent.rng), torch.Generator()
        self.generator.set_state(agent.generator.get_state())

    def batch(self):
        """s, a, r, s', terminated and truncated."""
        batch = self.buffer.sample(self.size)
        return [batch[name] for name in FIELDS]

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator)

    def uniform(self, *shape):
        return torch.rand(shape, generator=self.generator)


def plain(network, activation=nn.ReLU):
    """An MLP's layers as an nn.Sequential, without an actor's head. An Ensemble gives a list of them."""
    if isinstance(network, Ensemble):
        stacked = list(network.parameters())
        layers = list(zip(stacked[::2], stacked[1::2], strict=True))
        return nn.ModuleList(
            _sequential([(weight[i].T, bias[i, 0]) for weight, bias in layers], activation)
            for i in range(network.count)
        )
    return _sequential([(layer.weight, layer.bias) for layer in network.layers], activation)


def _sequential(layers, activation):
    modules = []
    for weight, bias in layers:
        linear = nn.Linear(*weight.T.shape)
        linear.load_state_dict({"weight": weight, "bias": bias})
        modules += [linear, activation()]
    return nn.Sequential(*modules[:-1])


def q_values(critics, states, actions):
    """[critics, ...], from plain critics of continuous actions."""
    return torch.stack([critic(torch.cat([states, actions], -1))[..., 0] for critic in critics])


def squashed(outputs, draws):
    """SAC's reparameterised action and its log-density."""
    mean, log_std = outputs.chunk(2, -1)
    normal = Normal(mean, log_std.clamp(-20, 2).exp())
    u = mean + normal.scale * draws.normal(*mean.shape)
    return u.tanh(), (normal.log_prob(u) + 2 * u.cosh().log()).sum(-1)


def descend(optimiser, loss):
    """One step of a torch.optim optimiser. Returns the loss."""
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()


@torch.no_grad()
def polyak(target, online, tau):
    for old, new in zip(target.parameters(), online.parameters(), strict=True):
        old.copy_((1 - tau) * old + tau * new)


def close(expected):
    """Equal to a number, an array or a dictionary of metrics, but for float32's rounding."""
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else expected
    return pytest.approx(expected, rel=1e-4, abs=1e-5)


def assert_same(network, expected):
    """An agent's network, or its target network, has the weights of the plain copy."""
    found = plain(getattr(network, "target", network))
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-4)
