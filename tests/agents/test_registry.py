"""The agents by name."""

import pytest
import torch

from rlspec.impl.agents import AGENTS, agent_class, make_agent
from rlspec.impl.agents.dqn import DQN
from rlspec.impl.agents.registry import name_of
from tests.agents.helpers import Counting, refused

DOCUMENTED = [
    "reinforce", "trpo", "ppo", "ppo-penalty", "dqn", "rainbow", "ddpg", "td3", "sac", "lql", "bcq", "td3-bc",
    "cql", "iql", "awr", "q-learning", "storm-ac", "naive", "seen", "penalty", "qdhuac",
]  # fmt: skip


def test_the_agents_are_those_of_the_manual():
    assert list(AGENTS) == DOCUMENTED


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_name_finds_the_class_of_that_name_and_back(name):
    kind = agent_class(name)
    assert kind.__name__.lower() == name.replace("-", "")
    assert name_of(object.__new__(kind)) == name


def test_an_unknown_name_is_told_the_known_ones():
    with refused(f"there is no agent 'pop'; there are: {', '.join(DOCUMENTED)}", LookupError):
        agent_class("pop")


def test_a_subclass_does_not_pass_for_its_parent():
    class Tweaked(DQN):
        pass

    with refused("Tweaked is not one of the registered agents", LookupError):
        name_of(object.__new__(Tweaked))


def test_an_agent_is_made_as_asked():
    q = torch.nn.Linear(1, 2)
    agent = make_agent("dqn", [Counting(), Counting()], seed=7, networks={"q": q}, gamma=0.5)
    assert (agent.seed, agent.q, agent.config.gamma, agent.spaces.envs) == (7, q, 0.5, 2)
    usual = make_agent("dqn", Counting(), hidden=2)
    assert (usual.seed, usual.device.type) == (0, "cpu")
    with refused("device must be cpu, cuda or cuda:N, not 'tpu'"):
        make_agent("dqn", Counting(), device="tpu")
