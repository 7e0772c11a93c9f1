"""Stepping environments, and evaluating a policy."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from rlspec.impl.agents import episode_returns
from rlspec.impl.agents.collector import Collector
from rlspec.impl.agents.optimiser import NonFiniteError
from tests.agents.helpers import Counting, refused
from tests.agents.textbook import Noise


class Lasting(Counting):
    """Episodes of `length` steps, with integers for its reward and flags."""

    def __init__(self, length):
        super().__init__()
        self.left = self.length = length

    def step(self, action):
        self.left = (self.left - 1) % self.length
        return self.state, 1, int(self.left == 0), 0, {"left": self.left}


def first_action(observations):
    return np.zeros(len(observations), int)


def test_the_collector_keeps_the_last_state_and_tells_the_two_ends_apart():
    collector = Collector(Counting(), seed=0)
    steps = [collector.step(np.array([1])) for _ in range(4)]
    columns = {name: [step[name].item() for step in steps] for name in steps[0]}
    assert columns["observations"] == [0, 1, 0, 1]
    assert columns["next_observations"] == [1, 2, 1, 2]
    assert columns["truncated"] == [False, True, False, False]
    assert columns["terminated"] == [False, False, False, True]
    assert (collector.returns, collector.envs[0].taken) == ([2, 2], [6] * 4)


def test_each_environment_has_its_own_episodes():
    collector = Collector([Lasting(2), Lasting(3)], seed=0)
    assert collector.infos == ()
    steps = [collector.step(np.array([0, 1])) for _ in range(4)]
    assert collector.returns == [2, 3, 2]
    assert collector.infos == ({"left": 0}, {"left": 2})
    assert (steps[0]["actions"].tolist(), steps[0]["rewards"].tolist()) == ([0, 1], [1, 1])
    assert [steps[0][name].dtype for name in ("rewards", "terminated", "truncated")] == [
        np.float32,
        bool,
        bool,
    ]


def test_an_environment_gets_a_python_integer_or_an_array():
    discrete, continuous = Counting(), Counting(Box(10, 20, (2,)))
    Collector(discrete, 0).step(np.array([1]))
    Collector(continuous, 0).step(np.array([[0, 1]]))
    assert type(discrete.taken[0]) is int
    assert continuous.taken[0].tolist() == [15, 20]


def test_each_environment_needs_an_action():
    with pytest.raises(ValueError, match="shorter"):
        Collector([Counting(), Counting()], 0).step(np.array([1]))


def test_no_two_environments_or_neighbouring_seeds_share_a_start():
    first, again, second = (Collector([Noise(), Noise()], seed).observations for seed in (0, 0, 1))
    assert first.tolist() == again.tolist()
    assert len({*first[:, 0], *second[:, 0]}) == 4


@pytest.mark.parametrize("reward", [np.inf, np.nan])
def test_a_reward_that_is_not_finite_is_refused(reward):
    with refused(f"the environment gave a reward of {reward}", NonFiniteError):
        Collector(Counting(reward=reward), 0).step(np.array([0]))


def test_evaluation_takes_ten_episodes_of_each_environment_unless_told():
    assert episode_returns(first_action, [Lasting(2), Lasting(3)]) == [2] * 10 + [3] * 10
    assert episode_returns(first_action, Counting(reward=0.25), 3) == [0.5] * 3


def test_evaluation_follows_its_seed():
    def returns(**seed):
        return episode_returns(lambda x: x.argmax(-1), [Noise(True), Noise(True)], 1, **seed)

    assert returns() == returns(seed=0) != returns(seed=1)
    assert len(set(returns())) == 2


def test_an_episode_that_does_not_end_is_refused():
    assert episode_returns(first_action, Lasting(3), 2, max_steps=3) == [3, 3]
    with refused("an episode ran past 2 steps; give the environment a TimeLimit"):
        episode_returns(first_action, Lasting(3), max_steps=2)
    with refused("an episode ran past 10,000 steps; give the environment a TimeLimit"):
        episode_returns(first_action, Lasting(10_001), 1)
