"""Each offline learner reaches the exact fixed point of its log, and fails to if time-outs are terminal.

With one-hot states and no hidden layer, the networks are tables, and critics are linear in the action.
"""

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.optimize import brentq, fsolve
from scipy.special import softmax

from rlspec import reference
from rlspec.impl.agents import load_agent, make_agent, save_agent
from tests.agents.annealing import settle
from tests.agents.logs import log, stage

GAMMA, TOLERANCE = 0.5, 0.03
STATES = np.eye(2, dtype=np.float32)
# Action a leads to state NEXT[s, a]. The best action of state 1 is rare in the log.
NEXT = np.array([[0, 1, 1], [0, 1, 0]])
REWARDS = np.array([[0.5, 0.0, -0.5], [0.0, 1.0, 2.0]])
COUNTS = np.array([[4, 3, 3], [5, 4, 1]])
BEHAVIOUR = COUNTS / 10
# With continuous actions the two states alternate, and the reward is BASE + SLOPE action.
BASE, SLOPE = np.array([1.0, 2.0]), 0.5
LOGGED = np.array([-0.75, 0.25])


def two_states(discrete):
    return stage(gym.spaces.Discrete(2), gym.spaces.Discrete(3) if discrete else gym.spaces.Box(-1, 1, (1,)))


def discrete_log():
    states, actions = np.divmod(np.repeat(np.arange(6), COUNTS.ravel()), 3)
    return log(states, actions, REWARDS[states, actions], NEXT[states, actions])


def continuous_log(logged=LOGGED):
    states, actions = np.repeat([0, 1], len(logged)), np.tile(logged, 2)
    return log(states, actions[:, None], BASE[states] + SLOPE * actions, 1 - states)


def learned(name, dataset, broken, **settings):
    if broken:
        dataset = dataset | {"terminated": dataset["truncated"]}
    settings = {"hidden": (), "gamma": GAMMA, "learning_rate": 0.1, "batch_size": 512} | settings
    settings |= {} if name == "awr" else {"tau": 0.5}
    agent = make_agent(name, two_states(dataset["actions"].ndim == 1), **settings)
    return settle(agent, dataset=dataset, offline_updates=300)


def table(network):
    return network(torch.eye(2)).detach().numpy()


def alternating_values(actions):
    """V of the policy that takes these actions, one for each state."""
    return np.linalg.solve([[1, -GAMMA], [-GAMMA, 1]], BASE + SLOPE * actions)


def tilted(q, values, temperature):
    return softmax(np.log(BEHAVIOUR) + (q - values[:, None]) / temperature, axis=1)


def iql(broken):
    agent = learned("iql", discrete_log(), broken, expectile=0.8, temperature=1)
    values = np.array(reference.iql_fixed_point(STATES[NEXT], REWARDS, COUNTS, GAMMA, 0.8), float)
    q = REWARDS + GAMMA * values[NEXT]
    found = table(agent.critics).mean(0), agent.values(STATES), softmax(table(agent.actor.policy), axis=1)
    return found, (q, values, tilted(q, values, 1))


def iql_continuous(broken):
    """The expectile of two equally likely values lies a share tau of the way up."""
    agent = learned("iql", continuous_log(), broken, expectile=0.8, temperature=0.5)
    mean = softmax(SLOPE * LOGGED / 0.5) @ LOGGED
    return (agent.values(STATES), agent.greedy(STATES)), (alternating_values(LOGGED @ [0.2, 0.8]), mean)


def awr(broken):
    agent = learned("awr", discrete_log(), broken, refresh=5)
    chain = np.einsum("sa,sat->st", BEHAVIOUR, STATES[NEXT])
    values = np.linalg.solve(np.eye(2) - GAMMA * chain, (BEHAVIOUR * REWARDS).sum(1))
    found = agent.values(STATES), softmax(table(agent.actor.policy), axis=1)
    return found, (values, tilted(REWARDS + GAMMA * values[NEXT], values, 1))


def cql(broken):
    def gradient(flat):
        q = flat.reshape(2, 3)
        errors = q - REWARDS - GAMMA * q.max(1)[NEXT]
        return (BEHAVIOUR * errors + 0.5 * (softmax(q, axis=1) - BEHAVIOUR)).ravel()

    agent = learned("cql", discrete_log(), broken, cql_weight=0.5, batch_size=2048)
    return table(agent.critics), [fsolve(gradient, np.zeros(6)).reshape(2, 3)]


def cql_continuous(broken):
    """The penalty's gradient in the slope w is the mean action under exp(w a), less the logged mean."""

    def gradient(w):
        return (w - SLOPE) * LOGGED.var() + 0.25 * (1 / np.tanh(w) - 1 / w - LOGGED.mean())

    agent = learned("cql", continuous_log(), broken, cql_weight=0.25, learn_alpha=False, batch_size=256)
    slope = brentq(gradient, 0.01, SLOPE)
    # The policy's mean action is taken as it was learned, and the values that follow from it are exact.
    with torch.no_grad():
        mean = agent.actor.sample(torch.eye(2).expand(20_000, 2, 2))[0].mean(0)[:, 0].numpy()
        ends = [agent.q(torch.eye(2), torch.full((2, 1), a)).mean(0).numpy() for a in (0.0, 1.0)]
    values = alternating_values(LOGGED.mean() + slope / SLOPE * (mean - LOGGED.mean()))
    return (ends[1] - ends[0], ends[0] + slope * mean), (slope, values)


def bcq(broken):
    agent, q = learned("bcq", discrete_log(), broken), np.zeros((2, 3))
    for _ in range(60):
        q = REWARDS + GAMMA * np.where(COUNTS > 1, q, -np.inf).max(1)[NEXT]
    return (table(agent.critics), agent.greedy(STATES)), (q, [1 if q[0, 1] > q[0, 0] else 0, 1])


def bcq_continuous(broken):
    """The log's actions are all but equal, so the best is theirs plus the largest perturbation."""
    dataset = continuous_log(np.array([-0.125, 0.125]))
    agent = learned("bcq", dataset, broken, max_perturbation=0.25, batch_size=128)
    return (agent.greedy(STATES), agent.values(STATES)), (0.25, alternating_values(0.25))


def td3_bc(broken):
    """The actor settles where the pull of the log, 2 (a - mean), equals alpha slope / mean |Q|."""
    logged = np.array([-0.75, 1.0])
    action = brentq(lambda a: 2 * (a - logged.mean()) - 2.5 * SLOPE / alternating_values(a).mean(), -1, 1)
    agent = learned("td3-bc", continuous_log(logged), broken, alpha=2.5, target_noise=0.1)
    return (agent.greedy(STATES), agent.values(STATES)), (action, alternating_values(action))


def error(case, broken):
    return max(np.abs(np.subtract(*pair)).max() for pair in zip(*case(broken), strict=True))


CONTINUOUS = [
    pytest.param(x, marks=pytest.mark.slow) for x in (iql_continuous, cql_continuous, bcq_continuous)
]


@pytest.mark.parametrize("case", [iql, awr, cql, bcq, td3_bc, *CONTINUOUS])
def test_it_reaches_the_fixed_point_of_the_log(case):
    assert error(case, broken=False) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("case", [iql, awr, cql, bcq, td3_bc])
def test_it_misses_when_time_outs_are_terminal(case):
    assert error(case, broken=True) > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["bcq", "td3-bc", "cql", "iql", "awr"])
def test_a_saved_agent_acts_and_values_alike(name, tmp_path):
    agent = make_agent(name, two_states(False), hidden=(8,))
    save_agent(tmp_path / "agent.npz", settle(agent, dataset=continuous_log(), offline_updates=4))
    loaded = load_agent(tmp_path / "agent.npz", two_states(False))
    assert np.array_equal(loaded.greedy(STATES), agent.greedy(STATES))
    assert np.array_equal(loaded.values(STATES), agent.values(STATES))


def test_an_agent_that_learns_offline_only_never_warms_up_at_random():
    env, states = gym.make("Pendulum-v1"), np.zeros((4, 3), np.float32)
    for name, follows_its_actor in [("td3-bc", True), ("td3", False)]:
        agent = make_agent(name, env, hidden=(4,), exploration_noise=0)
        assert np.allclose(agent.act(states), agent.greedy(states)) == follows_its_actor
