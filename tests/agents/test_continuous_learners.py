"""DDPG, TD3, SAC and LQL reach the Riccati solution of an LQR, and discrete LQL reaches Q*."""

import numpy as np
import pytest
import torch

import rlspec
from rlspec.impl.agents import collect_dataset, make_agent, train
from rlspec.impl.agents.networks import Ensemble
from rlspec.training.exact import scorer
from rlspec.training.lqr import LQREnv
from tests.agents.annealing import settle
from tests.agents.helpers import TimeOutsTerminate

TINY = {"hidden": (16,), "batch_size": 64, "learning_rate": 0.01, "tau": 0.2, "gamma": 0.9}
SOFT = {"alpha": 0.0002, "learn_alpha": False}
WINDOWS = {"batch_size": 32, "length": 2}
ON_THE_LQR = {
    "ddpg": {},
    "td3": {"target_noise": 0.02},
    "sac": SOFT,
    "lql:gaussian": SOFT | WINDOWS,
    "lql:best-of-n": {"actor": "best-of-n", "flow_steps": 4, "candidates": 32, "length": 2, "batch_size": 12},
}
# The regret, the largest error of V, and that of the gain. V* reaches -3.5, and the gain is (-0.08, 0.76).
LQR_BOUNDS = (0.02, 0.05, 0.05)


class Quadratic(Ensemble):
    """Critics that can hold Q* exactly, so that what is left of the error is the learner's."""

    def __init__(self, count):
        super().__init__(9, (), 1, count)

    def forward(self, *inputs):
        joined = torch.cat(inputs, -1)
        return super().forward((4 * joined[..., None] * joined[..., None, :]).flatten(-2))


def lqr_errors(name, wrap=lambda env: env, seed=0):
    env = LQREnv(time_limit=3)
    settings = TINY | ON_THE_LQR[name] | {"learning_starts": 500, "learning_rate": 0.03, "tau": 0.9}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        networks = {"critics": Quadratic(1 if name == "ddpg" else 2)}
    agent = make_agent(name.partition(":")[0], env, seed=seed, networks=networks, **settings)
    settle(agent, wrap(env), 1500, falling=1 / 3)
    states = np.random.default_rng(0).uniform(-1, 1, (256, 2)).astype(np.float32)
    gain = -np.linalg.lstsq(states, agent.greedy(states))[0].T
    scores = scorer(env)(agent)
    return np.array([scores["regret"], scores["value_error"], np.abs(gain - env.riccati()[1]).max()])


@pytest.mark.parametrize("name", ON_THE_LQR)
def test_it_reaches_the_riccati_solution(name):
    np.testing.assert_array_less(lqr_errors(name), LQR_BOUNDS)


@pytest.mark.slow
def test_an_agent_that_stops_at_time_outs_misses_it():
    assert (lqr_errors("ddpg", TimeOutsTerminate) > LQR_BOUNDS).any()


def corridor():
    """Deterministic, as only then is Q* a fixed point of LQL. Leaving pays at once; walking on pays more."""
    rows = [[[(1, s, 0.25, True)], [(1, min(s + 1, 3), -0.25 if s < 3 else 1, False)]] for s in range(4)]
    return rlspec.MDP(rows, gamma=0.75, start=[0.25] * 4)


def q_error(wrap=lambda env: env, steps=500, offline_updates=0):
    mdp = corridor()
    env = wrap(mdp.to_gymnasium(time_limit=3))
    settings = {"hidden": (), "learning_rate": 0.1, "tau": 0.5, "epsilon": 0.5, "batch_size": 16}
    agent = make_agent("lql", env, gamma=0.75, learning_starts=100, **settings)
    dataset = collect_dataset(env, 200) if offline_updates else None
    settle(agent, env, steps, dataset=dataset, offline_updates=offline_updates)
    q = agent.critics(torch.eye(4)).detach().numpy()
    return np.abs(q - np.array(rlspec.solve(mdp).q_values, float)).max()


@pytest.mark.parametrize(("steps", "offline_updates"), [(500, 0), (50, 300)])
def test_discrete_lql_reaches_q_star_online_and_from_a_log(steps, offline_updates):
    assert q_error(steps=steps, offline_updates=offline_updates) < 0.01


@pytest.mark.slow
def test_discrete_lql_that_stops_at_time_outs_misses_it():
    assert q_error(TimeOutsTerminate) > 0.1


def test_lql_settles_above_q_star_when_rewards_are_random():
    """One state, and a reward of +1 or -1. Q* is 0, and the lower hinge holds Q at 4/7."""
    env = rlspec.MDP([[[(0.5, 0, 1, False), (0.5, 0, -1, False)]]], gamma=0.5).to_gymnasium()
    dataset = collect_dataset(env, 400) | {"rewards": np.tile([1.0, 1.0, -1.0, -1.0], 100)}
    agent = make_agent(
        "lql", env, gamma=0.5, length=2, hidden=(), learning_rate=0.03, tau=0.5, batch_size=256
    )
    settle(agent, dataset=dataset, offline_updates=250)
    assert agent.values(np.ones((1, 1), np.float32)) == pytest.approx(4 / 7, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("actor", ["gaussian", "best-of-n"])
def test_lql_can_clone_a_log(actor):
    """With no rewards, only the flow or the cloning term can lead to the logged action."""
    env = LQREnv()
    dataset = collect_dataset(env, 100, lambda _: np.full((1, 1), -0.5, np.float32)) | {
        "rewards": np.zeros(100)
    }
    agent = make_agent(
        "lql",
        env,
        actor=actor,
        bc_weight=1,
        **TINY | SOFT | WINDOWS,
        flow_steps=4,
        candidates=1,
        learning_starts=0,
    )
    settle(agent, dataset=dataset, offline_updates=200)
    assert agent.act(dataset["observations"]).mean() == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize("name", ON_THE_LQR)
def test_evaluating_changes_nothing_that_is_learned(name):
    def weights(hook):
        env = LQREnv()
        agent = make_agent(name.partition(":")[0], env, **TINY | ON_THE_LQR[name], learning_starts=4)
        train(agent, env, 8, hook=lambda _: hook(agent) is None, every=1)
        return agent.networks.state_dict()

    evaluated = weights(lambda agent: agent.values(np.ones((3, 2), np.float32)))
    torch.testing.assert_close(evaluated, weights(lambda agent: 0), rtol=0, atol=0)
