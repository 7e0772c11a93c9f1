"""DQN and Rainbow: audited, and run to Q*."""

import numpy as np
import pytest
import torch

import rlspec
from rlspec.impl.agents import make_agent, train
from rlspec.mdp import graph
from rlspec.training.exact import scorer
from tests.agents.helpers import MDP_SEEDS, TimeOutsTerminate, small_mdp, trained

# Each of the 12 values has about 650 samples, of a target whose deviation can pass 1.
TOLERANCE = 0.15


def collect(agent, env, lab):
    for steps in lab.rollouts:
        train(agent, env, steps * len(env))


@pytest.mark.parametrize(("double", "envs", "huber"), [(False, 1, 1.0), (True, 2, None)])
def test_dqn_passes_the_audit(double, envs, huber):
    def one_update(lab):
        env = [lab.make_env() for _ in range(envs)]
        agent = make_agent(
            "dqn", env, seed=lab.seed, networks={"q": lab.table("q")}, gamma=lab.gamma, double=double,
            capacity=lab.capacity * envs, batch_size=8, target_period=2, updates=0, huber=huber,
        )  # fmt: skip
        collect(agent, env, lab)
        for _ in range(lab.updates):
            agent.update()

    rlspec.audit(one_update, "dqn", double=double, target_period=2)


def test_rainbow_passes_the_audit():
    def one_update(lab):
        env = [lab.make_env(), lab.make_env()]
        agent = make_agent(
            "rainbow", env, seed=lab.seed, networks={"q": lab.table("q")}, gamma=lab.gamma,
            capacity=2 * lab.capacity, batch_size=6, target_period=1, updates=0, n_atoms=lab.n_atoms,
            v_min=lab.v_min, v_max=lab.v_max,
        )  # fmt: skip
        sample = agent.buffer.sample
        agent.buffer.sample = lambda size: (x := sample(size)) | {"weights": lab.weights(x["observations"])}
        collect(agent, env, lab)
        for _ in range(lab.updates):
            agent.update()

    rlspec.audit(one_update, "c51", double=True, n_step=3, prioritised=True, target_period=1)


def q_error(agent, mdp):
    states = sorted(graph.reachable_states(mdp))
    q = agent.infer(agent.q, np.eye(mdp.n_states, dtype=np.float32))
    if q.ndim == 3:
        q = (torch.from_numpy(q).softmax(-1) @ agent.atoms).numpy()
    return np.abs(q - np.array(rlspec.solve(mdp).q_values, float))[states]


def dqn_error(seed, wrap=None, huber=None):
    mdp = small_mdp(seed)
    agent = trained(
        "dqn", mdp, 8000, envs=8, wrap=wrap, hidden=16, learning_rate=0.005, batch_size=1024, epsilon=1,
        learning_starts=7500, update_every=8, updates=8, target_period=16, huber=huber,
    )  # fmt: skip
    return q_error(agent, mdp).max()


def rainbow_error(seed, wrap=None):
    """Uniform data and one step, as n steps of another policy do not lead to Q*."""
    mdp = small_mdp(seed)
    agent = trained(
        "rainbow", mdp, 8000, envs=8, wrap=wrap, hidden=32, learning_rate=0.01, batch_size=256, n_step=1,
        learning_starts=7900, update_every=8, updates=24, target_period=12, n_atoms=17, v_min=-4, v_max=4,
    )  # fmt: skip
    return q_error(agent, mdp).max()


@pytest.mark.parametrize("error", [dqn_error, rainbow_error])
@pytest.mark.parametrize(
    "seed", [MDP_SEEDS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in MDP_SEEDS[1:])]
)
def test_reaches_q_star(error, seed):
    assert error(seed) < TOLERANCE


@pytest.mark.parametrize("error", [dqn_error, rainbow_error])
def test_misses_q_star_if_time_outs_terminate(error):
    assert error(MDP_SEEDS[0], TimeOutsTerminate) > 5 * TOLERANCE


def test_the_huber_loss_misses_q_star_where_targets_are_widely_spread():
    assert dqn_error(MDP_SEEDS[1], huber=1.0) > 1.5 * TOLERANCE


def test_rainbow_finds_the_optimal_policy_with_all_six_parts():
    mdp = small_mdp(MDP_SEEDS[0])
    agent = trained(
        "rainbow", mdp, 4800, envs=16, hidden=32, learning_starts=1000, update_every=16, target_period=10,
        n_atoms=17, v_min=-4, v_max=4, learning_rate=0.005,
    )  # fmt: skip
    assert scorer(mdp)(agent)["regret"] == 0
