"""An agent's file."""

import json

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from rlspec.impl.agents import load_agent, make_agent, save_agent
from tests.agents.helpers import Counting, refused

HEADER = {"version": 1, "agent": "dqn", "seed": 3, "steps": 0, "settings": {"hidden": []}}
WEIGHTS = {"q.layers.0.weight": np.float32([[1], [2]]), "q.layers.0.bias": np.float32([0, 5])}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.npz"


def write(path, header):
    np.savez(path, **WEIGHTS, **{"rlspec-agent": json.dumps(header)})


def test_a_file_of_version_one_loads(path):
    write(path, HEADER)
    agent = load_agent(path, Counting())
    assert (agent.seed, agent.steps, agent.device.type) == (3, 0, "cpu")
    for network in (agent.q, agent.q_target):
        assert network(torch.tensor([[10.0]])).tolist() == [[10, 25]]
    with refused("device must be cpu, cuda or cuda:N, not 'tpu'"):
        load_agent(path, Counting(), device="tpu")


def test_an_agent_comes_back_as_it_was_saved(path):
    agent = make_agent("dqn", Counting(), seed=np.int64(7), hidden=3, gamma=0.5)
    agent.steps, agent.q.layers[0].bias.data[0] = 40, 9
    save_agent(str(path), agent)
    loaded = load_agent(str(path), Counting())
    assert (type(loaded), loaded.seed, loaded.steps, loaded.config) == (type(agent), 7, 40, agent.config)
    torch.testing.assert_close(loaded.networks.state_dict(), agent.networks.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "header", [[], {}, HEADER | {"settings": 3}, *(HEADER | {"steps": x} for x in (-1, 1.5, float("inf")))]
)
def test_a_damaged_header_is_refused(path, header):
    write(path, header)
    with refused(f"cannot read {path}: it is not an agent that rlspec saved"):
        load_agent(path, Counting())


def test_a_later_version_is_refused(path):
    write(path, HEADER | {"version": 2})
    with refused(f"cannot read {path}: its version is 2, and this rlspec reads 1"):
        load_agent(path, Counting())


def test_weights_for_another_environment_are_refused(path):
    write(path, HEADER)
    with refused(f"the weights in {path} do not fit this environment: size mismatch for q.layers.0.bias..."):
        load_agent(path, Counting(Discrete(3)))


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "plain.npz", x=[1])
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "plain.npz").read_bytes()[:100])
    for stem, cause in {"plain": "not an agent", "objects": "plain arrays", "cut": "not an .npz"}.items():
        with pytest.raises(ValueError, match=cause):
            load_agent(tmp_path / f"{stem}.npz", Counting())
