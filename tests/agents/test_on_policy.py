"""REINFORCE, TRPO and PPO: audited, and run to the optimal policy."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import rlspec
from rlspec.impl.agents import make_agent, train
from rlspec.training.exact import scorer
from rlspec.training.lqr import LQREnv
from tests.agents.helpers import MDP_SEEDS, TimeOutsTerminate, small_mdp, trained


class InAgentUnits(nn.Module):
    """The planted Gaussian is in the environment's units, and an agent's bounds are [-1, 1]."""

    def __init__(self, table, bound):
        super().__init__()
        self.table, self.bound = table, bound

    def forward(self, observations):
        mean, log_std = self.table(observations).chunk(2, -1)
        return torch.cat([mean / self.bound, log_std - math.log(self.bound)], -1)


PROXIMAL = {"epochs": 2, "batch_size": 10, "anneal": False, "entropy_weight": 0.125}
AUDITS = {
    "reinforce": ("reinforce", {"value_epochs": 1}, {"baseline": True, "bootstrap": True}),
    "trpo": ("trpo", {"value_epochs": 1, "cg_iterations": 3}, {}),
    "ppo": ("ppo", PROXIMAL, {"clip": 0.2, "entropy_weight": 0.125}),
    "ppo-penalty": ("ppo", PROXIMAL, {"kl_weight": 1.0, "entropy_weight": 0.125}),
}


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", AUDITS)
def test_passes_the_audit(name, continuous):
    kind, settings, declared = AUDITS[name]

    def one_update(lab):
        env, policy = [lab.make_env(), lab.make_env()], lab.table("policy")
        networks = {"policy": InAgentUnits(policy, lab.bounds[1]) if continuous else policy}
        agent = make_agent(
            name, env, seed=lab.seed, networks=networks | {"value": lab.table("value")}, gamma=lab.gamma,
            rollout_steps=lab.steps, **settings, **{"lam": lab.lam} if kind != "reinforce" else {},
        )  # fmt: skip
        for steps in lab.rollouts:
            train(agent, env, 2 * steps)

    rlspec.audit(one_update, kind, continuous=continuous, normalize_advantages="rollout", **declared)


TABULAR = {"hidden": (), "rollout_steps": 16, "learning_rate": 0.1}
SETTINGS = {
    "reinforce": TABULAR | {"value_epochs": 2},
    "trpo": TABULAR | {"value_epochs": 3, "cg_iterations": 5, "max_kl": 0.01},
    "ppo": TABULAR | {"epochs": 4, "learning_rate": 0.04, "rollout_steps": 32},
    "ppo-penalty": TABULAR | {"epochs": 4},
}


def scores(name, seed, wrap=None):
    mdp = small_mdp(seed)
    return scorer(mdp)(trained(name, mdp, 24_000, envs=16, wrap=wrap, **SETTINGS[name]))


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(
    "seed", [MDP_SEEDS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in MDP_SEEDS[1:])]
)
def test_reaches_the_optimal_policy(name, seed):
    found = scores(name, seed)
    assert found["regret"] < 0.04
    assert found["value_error"] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_misses_the_optimal_policy_if_time_outs_terminate(name):
    assert scores(name, MDP_SEEDS[0], TimeOutsTerminate)["regret"] > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_reaches_the_riccati_policy(name):
    envs = [LQREnv() for _ in range(16)]
    settings = SETTINGS[name] | {"learning_rate": 0.02, "rollout_steps": 30, "gamma": 0.9}
    agent = make_agent(name, envs, **settings | ({} if name == "reinforce" else {"lam": 1}))
    score = scorer(envs[0])
    assert score(agent)["regret"] > 0.35
    train(agent, envs, 24_000)
    assert score(agent)["regret"] < 0.03


def test_trpo_steps_along_the_natural_gradient():
    """The audit leaves this out. With one state, that direction moves each logit by its action's reward."""
    rewards = np.array([1.0, 0.0, -3.0])
    env = rlspec.MDP([[[(1, 0, reward, True)] for reward in rewards]], gamma=0).to_gymnasium()
    policy, value = nn.Linear(1, 3, bias=False), nn.Linear(1, 1, bias=False)
    start = torch.tensor([[0.1], [0.6], [0.3]]).log()
    policy.weight.data.copy_(start)
    networks = {"policy": policy, "value": value}
    agent = make_agent("trpo", env, networks=networks, rollout_steps=10, damping=1e-5)
    # Exactly the policy's own frequencies, so that the sampled gradient is the true one.
    actions = iter([0] + [1] * 6 + [2] * 3)
    agent.act = lambda observations: np.array([next(actions)])
    kl = train(agent, env, 10).metrics["kl"]
    moved = (policy.weight.detach() - start).numpy().ravel()
    assert (moved - moved[1]) / (moved[0] - moved[1]) == pytest.approx(rewards, abs=0.01)
    assert moved[0] > moved[1]
    assert 0.006 < kl <= 0.01
