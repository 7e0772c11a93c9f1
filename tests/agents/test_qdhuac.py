"""QDHUAC: audited, and run to a known best fitness and coverage."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import rlspec
from rlspec import impl
from rlspec.auditing.kinds.target_free import AtActions
from rlspec.impl.agents import episode_returns, load_agent, make_agent, save_agent, train
from rlspec.training.sprint import SprintEnv
from tests.agents.helpers import Stacked

SMALL = {"hidden": 16, "width": 24, "batch_size": 64, "n_atoms": 15, "learning_starts": 64, "updates": 1}


class InTwoPasses(Stacked):
    def forward(self, observations, actions):
        halves = zip(observations.chunk(2), actions.chunk(2), strict=True)
        return torch.cat([Stacked.forward(self, *half) for half in halves], 1)


def audited(critics=Stacked, observed=lambda step: step, **changes):
    def one_update(lab):
        networks = {
            "q": critics(*(AtActions(lab.table(role)) for role in ("q1", "q2"))),
            "policy": lab.table("policy"),
        }
        settings = {name: getattr(lab, name) for name in ("gamma", "alpha", "n_atoms", "v_min", "v_max")}
        agent = make_agent(
            "qdhuac", lab.env, seed=lab.seed, networks=networks, capacity=lab.capacity, batch_size=6,
            updates=0, policy_delay=1, scale_rewards=False, archive="grid", **settings | changes,
        )  # fmt: skip
        observe = agent.observe
        agent.observe = lambda step: observe(observed(step))
        for steps in lab.rollouts:
            train(agent, lab.env, steps)
        agent.update()

    return rlspec.audit(one_update, "target-free", n_atoms=5, raises=False)


def test_the_update_passes_the_audit():
    report = audited()
    assert report.verdict == "passed", str(report)


def test_the_audit_names_a_time_out_that_terminates():
    report = audited(observed=lambda step: step | {"terminated": step["terminated"] | step["truncated"]})
    assert (report.verdict, report.fault) == ("wrong", "timeout_as_termination")


def test_the_audit_wants_one_joint_pass():
    report = audited(InTwoPasses)
    assert report.verdict == "wrong"
    assert "in one batch" in report.problem


def test_the_audit_sees_the_wrong_support():
    assert audited(v_max=5.0).verdict == "wrong"


@pytest.mark.parametrize(("gamma", "right"), [(1.0, True), pytest.param(0.0, False, marks=pytest.mark.slow)])
def test_it_reaches_the_best_fitness_and_coverage_unless_the_critic_never_bootstraps(gamma, right):
    envs = [SprintEnv(horizon=2, motors=3) for _ in range(8)]
    agent = make_agent(
        "qdhuac", envs, gamma=gamma, descriptor=SprintEnv.descriptor, elites=30, learning_rate=1e-2,
        alpha=0.005, policy_delay=1, scale_rewards=False, v_min=-1.5, v_max=0.5, iso=0.02,
        gradient_steps=2, gradient_rate=0.02, gradient_share=0.25, **SMALL,
    )  # fmt: skip
    train(agent, envs, 800)
    grid = impl.GridArchive([5], -1, 1)
    grid.add(**agent.archive.elites())
    regret = envs[0].best_fitness()[0] - episode_returns(agent.greedy, envs[0], 1)[0]
    assert grid.coverage() == 1
    assert (0 <= regret < 0.02) == right


def test_sprint_attains_its_best_fitness_in_each_cell_and_no_plan_beats_it():
    env, rng = SprintEnv(), np.random.default_rng(0)
    check_env(env, skip_render_check=True)

    def outcome(plan):
        env.reset()
        steps = [env.step(action) for action in plan]
        return sum(step[1] for step in steps), steps[-1][0][1]

    best = env.best_fitness(4)
    assert best.tolist() == [6 / 16, 7 / 16, 7 / 16, 6 / 16]
    for cell, lane in enumerate([-0.5, 0, 0, 0.5]):
        plan = np.array([[lane, *(env.gears * left / 4)] for left in (3, 2, 1, 0)])
        assert outcome(plan) == (best[cell], lane)
        for fitness, reached in (outcome(plan + rng.normal(0, 0.05, plan.shape)) for _ in range(50)):
            assert fitness < best[int(2 * reached + 2)]


def test_it_runs_on_pendulum_and_keeps_its_elites_when_saved(tmp_path):
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    agent = make_agent("qdhuac", env, **SMALL | {"gradient_steps": 2})
    assert math.isfinite(train(agent, env, 100).metrics["critic_loss"])
    save_agent(tmp_path / "agent.npz", agent)
    loaded, observations = load_agent(tmp_path / "agent.npz", env), np.eye(3, dtype=np.float32)
    assert loaded.repertoire.descriptors.shape == (10, 1)
    np.testing.assert_array_equal(loaded.greedy(observations), agent.greedy(observations))
