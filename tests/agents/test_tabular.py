"""The online tabular learners: held to the references on the same samples, and run to exact answers."""

import math
from fractions import Fraction
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rlspec import MDP, reference
from rlspec.impl.agents import load_agent, make_agent, save_agent, train
from rlspec.impl.agents.collector import Collector
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.agents.storm_ac import StormConfig
from rlspec.mdp import families
from rlspec.training.exact import scorer
from tests.agents.logs import stage

# Slips, terminations and time-outs.
WORLD = families.gridworld("S.H ..G", step_reward="-1/4", hole_reward=-1, gamma="3/4")
# Waiting pays at once, and walking on pays more.
CORRIDOR = MDP(
    [[[(1, 0, "1/4", False)], [(1, 1, 0, False)]], [[(1, 0, 0, False)], [(1, 0, 2, False)]]],
    "3/4",
    [0.5, 0.5],
)


def same(table, exact):
    np.testing.assert_allclose(np.asarray(table), np.asarray(exact).astype(float), rtol=1e-10, atol=1e-12)


def sample_of(step, index):
    return (
        int(step["observations"][index].argmax()), int(step["actions"][index]),
        Fraction(float(step["rewards"][index])), int(step["next_observations"][index].argmax()),
        bool(step["terminated"][index]),
    )  # fmt: skip


def updates(agent, envs, steps):
    """Each update's sample, once the agent has learned from it."""
    collector, ends = Collector(envs, 0), np.zeros(2)
    for _ in range(steps):
        step = collector.step(agent.act(collector.observations))
        ends += step["terminated"].sum(), (step["truncated"] & ~step["terminated"]).sum()
        for index in range(agent.observe(step)):
            agent.update()
            yield sample_of(step, index)
    assert ends.all()


def test_q_learning_matches_the_reference_at_every_step():
    envs = [WORLD.to_gymnasium(time_limit=3) for _ in range(2)]
    agent = make_agent("q-learning", envs, gamma=0.75, step_size=0.5, initial=1.0)
    q, visits = [[[1] * 4 for _ in range(6)]], np.zeros((6, 4), int)
    for sample in updates(agent, envs, 40):
        step_size = Fraction(1, 2) / (1 + Fraction(int(visits[sample[:2]]), 4))
        q = reference.q_learning_update(q, *([x] for x in sample), Fraction(3, 4), step_size)
        visits[sample[:2]] += 1
        same(agent.q, q[0])


class ReferenceStorm:
    """The recursion as the docs give it, rounded to float64 after each step."""

    def __init__(self, shape, gamma, momentum):
        self.q, self.old_q, self.estimate, self.logits, self.old_logits = np.zeros((5, 1, *shape))
        self.gamma, self.momentum, self.k = gamma, momentum, 0

    def step(self, fresh, replayed):
        shrunk = (1 + self.k / 4) ** -0.5
        nu = min(1, 6 / (self.k + 4)) if self.momentum else 1
        policies = (np.exp(x) / np.exp(x).sum(-1, keepdims=True) for x in (self.logits, self.old_logits))
        q, estimate = reference.storm_critic_step(
            self.q, self.estimate, self.old_q, *policies, *([x] for x in replayed), self.gamma, nu, shrunk / 4
        )
        logits = reference.storm_actor_step(self.logits, self.q, [fresh[0]], [fresh[1]], 2 * shrunk)
        self.old_q, self.old_logits, self.k = self.q, self.logits, self.k + 1
        self.q, self.estimate, self.logits = (np.array(x, float) for x in (q, estimate, logits))


STORM = {"actor_step": 2, "critic_step": 0.25, "power": 0.5, "delay": 4, "forgetting": 6, "fraction": 0.25}


@pytest.mark.parametrize(("momentum", "buffer"), [(True, True), (True, False), (False, True)])
def test_storm_ac_matches_the_reference_at_every_step(momentum, buffer):
    env = WORLD.to_gymnasium(time_limit=4)
    agent = make_agent("storm-ac", env, gamma=0.75, momentum=momentum, buffer=buffer, **STORM)
    exact, seen, drawn, draw = ReferenceStorm((6, 4), 0.75, momentum), [], [], agent.buffer.sample
    agent.buffer.sample = lambda count: drawn.append(draw(count)) or drawn[-1]
    stale = 0
    for fresh in updates(agent, [env], 40):
        seen.append(fresh)
        names = "states", "actions", "rewards", "next_states", "terminated"
        replayed = tuple(drawn[-1][name].item() for name in names) if buffer else fresh
        assert replayed in seen[-math.ceil(len(seen) / 4) :]
        stale += replayed != fresh
        exact.step(fresh, replayed)
        for name in ("q", "estimate", "logits"):
            same(agent.state[name], getattr(exact, name)[0])
    assert bool(stale) == buffer


@pytest.mark.parametrize("broken", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "settings"),
    [("q-learning", {}), ("storm-ac", {"actor_step": 1, "critic_step": 1})],
)
def test_online_learners_reach_the_optimum_unless_time_outs_terminate(name, settings, broken):
    env = CORRIDOR.to_gymnasium(time_limit=2)
    agent = make_agent(name, env, gamma=0.75, **settings)
    if broken:
        observe = agent.observe
        agent.observe = lambda step: observe(step | {"terminated": step["truncated"]})
    train(agent, env, 1500)
    scores = scorer(CORRIDOR)(agent)
    assert (scores["regret"] < 0.1 and scores["value_error"] < 0.1) != broken, scores


def planted(name, **tables):
    """An agent of 2 states and 3 actions, with these tables."""
    agent = make_agent(name, stage(Discrete(2), Discrete(3)))
    agent.load_weights(agent.networks.state_dict() | {f"tables.{x}": torch.tensor(tables[x]) for x in tables})
    return agent


def shares(agent):
    """How often it takes each action in each state, in one batch that holds both."""
    actions = agent.act(np.eye(2)[[0, 1] * 10_000]).reshape(-1, 2)
    return np.eye(3)[actions].mean(0)


def test_q_learning_explores_uniformly_and_shares_the_rest_among_its_best_actions():
    agent = planted("q-learning", q=[[1.0, 0.0, 2.0], [5.0, 5.0, 3.0]])
    assert agent.greedy(np.eye(2)).tolist() == [2, 0]
    assert agent.values(np.eye(2)).tolist() == [2, 5]
    np.testing.assert_allclose(shares(agent), [[0.1, 0.1, 0.8], [0.45, 0.45, 0.1]], atol=0.02)


def test_storm_ac_acts_and_values_by_its_policy():
    policy = [[0.25, 0.125, 0.625], [0.0, 0.75, 0.25]]
    agent = planted("storm-ac", policy=policy, q=[[4.0, 8.0, 0.0], [1.0, 4.0, 8.0]])
    assert agent.probabilities(np.eye(2)).tolist() == policy
    assert agent.greedy(np.eye(2)).tolist() == [2, 1]
    assert agent.values(np.eye(2)).tolist() == [2, 5]
    np.testing.assert_allclose(shares(agent), policy, atol=0.02)


def test_storms_schedule_keeps_no_estimate_at_its_first_step_alone():
    config = StormConfig(actor_step=6, critic_step=12, power=1, delay=2, forgetting=1)
    same(config.schedule(0, 3), [[6, 12, 1], [4, 8, 1 / 3], [3, 6, 1 / 4]])


def test_a_draw_of_zero_takes_no_action_that_has_no_chance():
    agent = planted("storm-ac", policy=[[0.0, 0.5, 0.5]] * 2)
    agent.rng = SimpleNamespace(random=np.zeros)
    assert agent.act(np.eye(2)).tolist() == [1, 1]
    agent = make_agent("q-learning", stage(Discrete(2), Discrete(3)), epsilon=0)
    agent.q[:, 2], agent.rng = 1, SimpleNamespace(random=np.zeros)
    assert agent.act(np.eye(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("settings", "decay"), [({"gamma": 0.5}, 0.5), ({"gamma": 1}, 0.01), ({"decay": 0}, 0), ({"decay": 3}, 3)]
)
def test_q_learnings_second_step_is_slowed_by_the_decay(settings, decay):
    agent = make_agent("q-learning", stage(Discrete(1), Discrete(1)), **settings)
    assert [learn_from_an_ending(agent, reward) for reward in (2, 5)] == [{"td_error": 2}, {"td_error": 3}]
    same(agent.q, [[2 + 3 / (1 + decay)]])


def learn_from_an_ending(agent, reward):
    step = {"observations": [[1]], "actions": [0], "rewards": [reward], "next_observations": [[1]]}
    agent.observe({name: np.array(x) for name, x in (step | {"terminated": [True]}).items()})
    return agent.update()


def test_storm_ac_keeps_every_digit_of_a_reward_in_its_buffer():
    agent = make_agent("storm-ac", stage(Discrete(1), Discrete(1)))
    same(learn_from_an_ending(agent, -0.1)["estimate_norm"], 0.1)


@pytest.mark.parametrize(("name", "cause"), [("q-learning", "TD error"), ("storm-ac", "critic's estimate")])
def test_a_table_that_is_not_finite_stops_training(name, cause):
    with pytest.raises(NonFiniteError, match=f"^the {cause} is (inf|nan)$"):
        learn_from_an_ending(make_agent(name, stage(Discrete(1), Discrete(1))), math.inf)


@pytest.mark.parametrize("name", ["q-learning", "storm-ac"])
def test_a_seed_gives_one_table_whatever_torchs_default_device(name):
    env, agents = WORLD.to_gymnasium(time_limit=5), []
    for device in ("cpu", "meta"):
        with torch.device(device):
            agents.append(make_agent(name, env, **({"fraction": 1} if name == "storm-ac" else {})))
            train(agents[-1], env, 20)
    same(*(agent.values(np.eye(6)) for agent in agents))


@pytest.mark.parametrize("name", ["q-learning", "storm-ac"])
def test_a_saved_table_acts_the_same(name, tmp_path):
    env = WORLD.to_gymnasium(time_limit=5)
    agent = make_agent(name, env)
    train(agent, env, 50)
    save_agent(tmp_path / "agent.npz", agent)
    loaded, states = load_agent(tmp_path / "agent.npz", env), np.eye(6)
    assert agent.values(states).any()
    same(loaded.values(states), agent.values(states))
    same(loaded.probabilities(states), agent.probabilities(states))


@pytest.mark.parametrize("row", [[0, 0], [1, 1], [0, 2], [1, -1], [0, 0.5]])
def test_observations_that_name_no_state_are_refused(row):
    agent = make_agent("q-learning", stage(Box(-2, 2, (2,)), Discrete(2)))
    cause = r"^QLearning needs Discrete or one-hot observations, and the environment has Box\(-2"
    with pytest.raises(ValueError, match=cause):
        agent.greedy(np.array([[0, 1], row]))


@pytest.mark.parametrize("name", ["q-learning", "storm-ac"])
def test_a_reward_of_nan_stops_training(name):
    env = gym.wrappers.TransformReward(WORLD.to_gymnasium(), lambda _: math.nan)
    with pytest.raises(ValueError, match="reward of nan"):
        train(make_agent(name, env), env, 5)


def test_a_loaded_storm_ac_goes_on_with_its_schedule(tmp_path):
    env = CORRIDOR.to_gymnasium(time_limit=3)
    agent = make_agent("storm-ac", env, buffer=False, **STORM)
    train(agent, env, 9)
    save_agent(tmp_path / "agent.npz", agent)
    loaded, step = load_agent(tmp_path / "agent.npz", env), Collector(env, 0).step(np.array([0]))
    for each in (agent, loaded):
        each.observe(step)
        each.update()
    torch.testing.assert_close(loaded.state, agent.state, rtol=0, atol=0)
