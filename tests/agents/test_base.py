"""What every agent inherits: its checks, seeds and networks, and the schedule of replay."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from rlspec.impl.agents import Agent, collect_dataset, train
from rlspec.impl.agents.base import ReplayAgent, _usable
from rlspec.impl.agents.config import Config, ReplayConfig
from rlspec.impl.agents.spaces import Spaces
from tests.agents.helpers import Counting, refused
from tests.agents.textbook import Noise

SPACES = Spaces(Box(0, 9, (1,)), Discrete(3))
BOUNDED, UNBOUNDED = Box(-1, 1, (1,)), Box(-1, np.inf, (1,))


class Echo(Agent):
    """Its action is its observation."""

    actions = ("discrete",)

    def build(self):
        super().build()
        self.first, self.second = (
            self.network(role, lambda: nn.Linear(1, 1)) for role in ("first", "second")
        )

    def greedy(self, observations):
        return observations[:, 0].astype(int)

    def observe(self, step):
        return super().observe(step) or 0

    def update(self):
        return {}


class Replaying(Echo, ReplayAgent):
    pass


def replaying(env, seed=0, **settings):
    return Replaying(Spaces.of(env), ReplayConfig(**{"capacity": 100} | settings), seed=seed)


def updates_by_step(agent, env, steps, **work):
    counts = []
    train(agent, env, steps, hook=lambda progress: counts.append(progress.updates), every=1, **work)
    return np.diff([0, *counts]).tolist()


def test_a_plain_agent_is_greedy_has_no_values_and_learns_online():
    agent, observations = Echo(SPACES, Config()), np.float32([[2], [0]])
    assert (agent.seed, agent.device.type, agent.steps, agent.progress) == (0, "cpu", 0, 0)
    assert (agent.learns, agent.default_steps, agent.default_envs) == (("online",), 50_000, 1)
    assert agent.act(observations).tolist() == [2, 0]
    assert agent.probabilities(observations).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert agent.values(observations) is None


@pytest.mark.parametrize(
    ("kinds", "taken", "other", "needs"),
    [
        (("discrete",), Discrete(2), BOUNDED, "Discrete actions"),
        (("bounded",), BOUNDED, UNBOUNDED, "a Box of actions with finite bounds"),
        (("continuous",), UNBOUNDED, Discrete(2), "a Box of actions"),
        (
            ("discrete", "bounded"),
            BOUNDED,
            UNBOUNDED,
            "Discrete actions or a Box of actions with finite bounds",
        ),
    ],
)
def test_an_agent_takes_only_its_kinds_of_action(kinds, taken, other, needs):
    kind = type("Picky", (Echo,), {"actions": kinds})
    assert kind(Spaces(Discrete(1), taken), Config()).spaces.actions == taken
    with refused(f"Picky needs {needs}, and the environment has {other}"):
        kind(Spaces(Discrete(1), other), Config())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed must be an integer of at least 0, got -1"),
        ({"device": "tpu"}, "device must be cpu, cuda or cuda:N, not 'tpu'"),
        ({"device": "meta"}, "device must be cpu, cuda or cuda:N, not 'meta'"),
        ({"networks": {"Q": nn.ReLU()}}, "there is no network 'Q'; there are: first, second"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with refused(message):
        Echo(SPACES, Config(), **options)


@pytest.mark.parametrize(
    ("count", "there", "absent"), [(0, "cpu", "cuda"), (1, "cuda", "cuda:1"), (2, "cuda:1", "cuda:2")]
)
def test_a_gpu_must_be_among_those_that_torch_finds(monkeypatch, count, there, absent):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    assert _usable(there) == torch.device(there)
    with refused(f"cannot use {absent}: torch finds {count} CUDA devices"):
        Echo(SPACES, Config(), device=absent)


def test_an_agent_on_the_cpu_does_not_wake_a_gpu(monkeypatch):
    woken = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", woken.append)
    Echo(SPACES, Config())
    assert woken == []


def test_the_seed_settles_every_draw_and_torchs_own_generator_is_left_alone():
    def draws(seed):
        agent = replaying(env := Noise(discrete=True), seed)
        agent.remember(collect_dataset(env, 20))
        sampled, noise = agent.buffer.sample(8)["rewards"], torch.rand((), generator=agent.generator)
        return agent.first.weight.item(), agent.rng.random(), noise.item(), sampled.tolist()

    state = torch.get_rng_state()
    assert draws(0) == draws(0)
    assert all(one != other for one, other in zip(draws(0), draws(1), strict=True))
    assert torch.equal(torch.get_rng_state(), state)


def test_new_seeds_fill_62_bits():
    agent = Echo(SPACES, Config())
    assert max(agent.new_seed() for _ in range(50)).bit_length() == 62


def test_a_given_network_takes_the_place_of_its_role():
    given = nn.Linear(1, 2)
    agent = Echo(SPACES, Config(), networks={"second": given})
    assert dict(agent.networks) == {"first": agent.first, "second": given}
    assert agent.infer(given, np.float32([[0]]))[0].tolist() == given.bias.tolist()


def test_networks_tensors_and_batches_go_to_the_agents_device():
    agent = replaying(Counting())
    agent.device, buffer = torch.device("meta"), agent.buffer
    agent.build()
    agent.buffer.add(x=[1.0])
    assert agent.buffer is not buffer
    assert all(x.is_meta for x in (agent.first.weight, agent.tensor([1]), agent.buffer.sample(1)["x"]))


def test_loading_weights_restarts_every_target_network():
    agent, other = Echo(SPACES, Config()), Echo(SPACES, Config(), seed=1)
    first, second = agent.target_of(agent.first, period=3), agent.target_of(agent.second, tau=0.5)
    assert (first.period, second.tau) == (3, 0.5)
    agent.load_weights(other.networks.state_dict())
    assert agent.first.weight == first.target.weight == other.first.weight
    assert agent.second.weight == second.target.weight == other.second.weight


@pytest.mark.parametrize(
    ("envs", "settings", "due"),
    [
        (1, {"learning_starts": 3}, [0, 0, 1, 1, 1]),
        (1, {"learning_starts": 3, "update_every": 2, "updates": 5}, [0, 0, 0, 5, 0, 5]),
        # After 3, 6, 9 and 12 steps, the multiples of 2 just passed are (2), (4, 6), (8) and (10, 12).
        (3, {"learning_starts": 4, "update_every": 2, "updates": 5}, [0, 10, 5, 10]),
    ],
)
def test_updates_follow_every_so_many_steps_after_the_warm_up(envs, settings, due):
    env = [Counting() for _ in range(envs)]
    assert updates_by_step(replaying(env, **settings), env, envs * len(due)) == due


def test_it_acts_at_random_until_steps_and_logged_rows_fill_the_warm_up():
    agent, ones = replaying(env := Counting(), learning_starts=6), np.ones((50, 1))
    for rows in (2, 1):
        train(agent, dataset=collect_dataset(env, rows))
    assert updates_by_step(agent, env, 2) == [0, 0]
    assert set(agent.act(ones)) == {0, 1}
    assert updates_by_step(agent, env, 1) == [1]
    assert set(agent.act(ones)) == {1}


def test_an_offline_agent_never_acts_at_random():
    agent = replaying(Counting())
    agent.learns = ("offline",)
    assert set(agent.act(np.ones((50, 1)))) == {1}


def test_a_loaded_agent_refills_its_buffer_by_its_policy_before_it_learns_again():
    agent = replaying(env := Counting(), learning_starts=4)
    agent.steps = 1000
    assert updates_by_step(agent, env, 6) == [0, 0, 0, 1, 1, 1]
    assert env.taken == [5, 6] * 3


def test_the_capacity_is_shared_among_the_environments_and_rounded_up():
    agent = replaying(env := [Counting() for _ in range(3)], capacity=7)
    train(agent, env, 30)
    assert len(agent.buffer) == 9


def test_the_end_of_training_cuts_the_episode():
    agent = replaying(env := Counting())
    train(agent, env, 1)
    assert agent.buffer.sample(1)["truncated"].item()


@pytest.mark.parametrize("sizes", [(9,), (1, 3), (3, 2), (2, 9, 1)])
def test_the_buffer_grows_only_as_it_must_to_keep_every_dataset_in_order(sizes):
    agent = replaying(env := Noise(discrete=True), capacity=4)
    first, datasets = agent.buffer, [collect_dataset(env, rows, seed=rows) for rows in sizes]
    for dataset in datasets:
        train(agent, dataset=dataset)
    for name, column in agent.buffer.state_dict()["fields"].items():
        assert column.tolist() == [row for dataset in datasets for row in dataset[name].tolist()]
    train(agent, env, 2)
    assert (len(agent.buffer), agent.buffer is first) == (sum(sizes), sum(sizes) <= 4)


def test_a_dataset_is_refused_beside_several_environments():
    with refused("an agent that learns from a dataset takes 1 environment, not 2"):
        replaying([Counting(), Counting()]).remember(collect_dataset(Counting(), 1))
