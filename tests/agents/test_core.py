"""What holds across the learners: seeds, NaN, saving, datasets and exact scores."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from rlspec import MDP, reference
from rlspec.impl import agents
from rlspec.impl.agents import collect_dataset, make_agent, train
from rlspec.impl.agents.datasets import encoded
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.agents.spaces import Spaces
from rlspec.training.exact import scorer
from rlspec.training.lqr import LQREnv, quadratic
from tests.agents.helpers import Counting

SMALL = {
    "reinforce": {"rollout_steps": 8},
    "trpo": {"rollout_steps": 8, "value_epochs": 2},
    "ppo": {"rollout_steps": 8, "epochs": 2, "batch_size": 5},
    "ppo-penalty": {"rollout_steps": 8, "epochs": 2},
    "dqn": {"learning_starts": 8, "update_every": 8, "updates": 2},
    "rainbow": {"learning_starts": 8, "update_every": 8},
}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def small_run(name, seed=0, **options):
    env = gym.make("CartPole-v1")
    agent = make_agent(name, env, seed=seed, hidden=8, **SMALL[name])
    train(agent, env, 40, **options)
    return agent


def weights(agent):
    return torch.cat([x.flatten() for x in agent.networks.state_dict().values()]).tolist()


@pytest.mark.parametrize("name", SMALL)
def test_a_loss_that_is_not_finite_stops_training_and_spoils_no_weight(name):
    env = gym.wrappers.TransformObservation(Counting(), lambda x: x * np.nan, None)
    agent = make_agent(name, env, hidden=8, **SMALL[name])
    before = weights(agent)
    with pytest.raises(NonFiniteError, match=r"stopped after \d+ steps and 0 updates: the .* is nan"):
        train(agent, env, 40)
    assert weights(agent) == before


@pytest.mark.parametrize("name", SMALL)
def test_a_run_depends_on_its_seed_alone(name):
    state = torch.get_rng_state()
    first = weights(small_run(name))
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert weights(small_run(name)) == first != weights(small_run(name, seed=1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SMALL)
def test_a_saved_agent_loads_and_trains_on(name, device, tmp_path):
    agent, env = small_run(name), gym.make("CartPole-v1")
    agents.save_agent(tmp_path / "a.npz", agent)
    loaded = agents.load_agent(tmp_path / "a.npz", env, device=device)
    states = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    assert (loaded.config, weights(loaded)) == (agent.config, weights(agent))
    assert loaded.values(states) == pytest.approx(agent.values(states), abs=1e-4)
    if name in ("dqn", "rainbow"):
        assert all(map(torch.equal, loaded.q_target.target.parameters(), loaded.q.parameters()))
    train(loaded, env, 16)
    assert weights(loaded) != weights(agent)


def test_a_dataset_is_in_the_environments_units_and_survives_a_file(tmp_path):
    env = Counting(Box(10, 20, (1,)))
    dataset = collect_dataset(env, 5, lambda observations: np.array([[0.5]]))
    agents.save_dataset(tmp_path / "d.npz", dataset)
    loaded = agents.load_dataset(tmp_path / "d.npz")
    assert loaded["actions"].ravel().tolist() == [17.5] * 5
    assert loaded["truncated"].tolist() == [False, True, False, False, True]
    assert encoded(loaded, Spaces.of(env))["actions"].ravel().tolist() == [0.5] * 5


def test_a_gap_in_a_dataset_ends_the_episode():
    dataset = {name: x[[0, 2, 3]] for name, x in collect_dataset(Counting(), 4).items()}
    assert encoded(dataset, Spaces.of(Counting()))["truncated"].tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [0, 1]}, r"actions are not all in Discrete\(2, start=5\)"),
        ({"rewards": [1, np.nan]}, "rewards must be finite"),
        ({"terminated": [0.5, 0]}, "terminated must be one flag a row"),
        ({"observations": np.zeros((2, 3))}, "observations have 3 numbers a row"),
        ({"truncated": [True]}, "2 rewards, but truncated has shape"),
    ],
)
def test_a_bad_dataset_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        encoded(collect_dataset(Counting(), 2) | change, Spaces.of(Counting()))


class Linear:
    def __init__(self, gain, cost):
        self.greedy = lambda states: -states @ gain.T
        self.values = lambda states: -quadratic(states, cost)


def test_the_lqr_scores_agree_with_the_reference():
    env, gain = LQREnv(), np.array([[0.125, 0.25]])
    best, best_gain = env.riccati()
    assert scorer(env)(Linear(best_gain, best)) == pytest.approx({"regret": 0, "value_error": 0}, abs=1e-9)
    system = env.dynamics, env.control, env.state_cost, env.action_cost
    cost = np.array(reference.lqr_policy_value(*system, gain, env.gamma), float)
    # 21/64 is the mean square of a coordinate on the grid of starts.
    assert scorer(env)(Linear(gain, cost))["regret"] == pytest.approx(np.trace(cost - best) * 21 / 64)


def test_the_mdp_scores_are_of_the_stochastic_policy_and_the_states_that_it_meets():
    row = [[(1, 0, 1, False)], [(1, 1, 0, True)]]
    mdp = MDP([row, [[(1, 1, 50, False)]] * 2], gamma="1/2")
    agent = make_agent("ppo", mdp.to_gymnasium())
    for parameter in agent.networks.parameters():
        parameter.data.zero_()
    assert scorer(mdp)(agent) == pytest.approx({"regret": 2 - 2 / 3, "value_error": 2})
