"""Installed libraries, called as they are."""

from functools import partial

import numpy as np
import pytest

import rlspec

pytestmark = pytest.mark.peers


def steps(report):
    return report.counterexample.inputs["rewards"].size


def test_torchrl_loop_gae_passes():
    from torchrl.objectives.value.functional import generalized_advantage_estimate

    declared = rlspec.declare(generalized_advantage_estimate, "torchrl")
    (sizes,) = rlspec.check(declared, "gae").not_covered
    assert sizes.startswith("more than 1,030 rows or 2,050 steps")
    assert any(
        "as accurate as float32" in note for note in rlspec.check(declared, "gae", dtype="float64").notes
    )


def test_torchrl_vectorised_gae_crashes_without_a_trace():
    from torchrl.objectives.value.functional import vec_generalized_advantage_estimate

    report = rlspec.check(rlspec.declare(vec_generalized_advantage_estimate, "torchrl"), "gae", raises=False)
    inputs = report.counterexample.inputs
    assert report.verdict == "crashed"
    assert "IndexError" in report.problem
    assert inputs["gamma"] * inputs["lam"] == 0
    assert steps(report) <= 2


def test_torchrl_vectorised_gae_cuts_its_series():
    from torchrl.objectives.value.functional import vec_generalized_advantage_estimate

    fixed = {"gamma": 0.5, "lam": 0.0005}
    report = rlspec.check(
        rlspec.declare(vec_generalized_advantage_estimate, "torchrl", fixed=fixed), "gae", raises=False
    )
    assert report.verdict == "wrong"
    assert steps(report) == 2


def rollout_buffer(rewards, values, episode_starts, last_values, dones, gamma, gae_lambda):
    import torch
    from gymnasium.spaces import Discrete
    from stable_baselines3.common.buffers import RolloutBuffer

    length, environments = rewards.shape
    buffer = RolloutBuffer(length, Discrete(1), Discrete(1), "cpu", gae_lambda, gamma, environments)
    buffer.rewards[:], buffer.values[:], buffer.episode_starts[:] = rewards, values, episode_starts
    buffer.compute_returns_and_advantage(torch.from_numpy(last_values), dones)
    return buffer.advantages, buffer.returns


def test_sb3_rollout_buffer_passes_with_time_outs():
    report = rlspec.check(rlspec.declare(rollout_buffer, "sb3"), "gae", arrays="numpy")
    assert not any("time-out" in gap for gap in report.not_covered)


def test_rlax_gae_passes_and_the_report_leaves_out_time_outs():
    import jax

    rlax = pytest.importorskip("rlax")

    declared = rlspec.declare(jax.jit(rlax.truncated_generalized_advantage_estimation), "rlax")
    assert rlspec.check(declared, "gae", arrays="jax").not_covered[0].startswith("time-outs")


def test_skrl_gae_runs_on_through_a_time_out():
    from skrl.agents.torch.ppo.ppo import compute_gae

    report = rlspec.check(rlspec.declare(compute_gae, "skrl"), "gae", raises=False)
    assert report.verdict == "wrong"
    assert "time-out" in report.diagnosis
    assert report.counterexample.inputs["truncated"].tolist() == [[True, False]]


def test_skrl_gae_passes_when_its_agent_folds_the_bootstrap_into_the_reward():
    from skrl.agents.torch.ppo.ppo import compute_gae

    folding = partial(compute_gae, time_limit_bootstrap=True)
    assert rlspec.check(rlspec.declare(folding, "skrl", args={"rewards": "rewards_with_bootstrap"}), "gae").ok


def quantecon(method):
    from quantecon.markov import DiscreteDP

    def solve(transitions, rewards, gamma, tol):
        return DiscreteDP(rewards, transitions, gamma).solve(method, epsilon=tol).v

    return solve


def test_quantecon_policy_iteration_passes():
    assert rlspec.check(quantecon("policy_iteration"), "optimal_values", arrays="numpy", dtype="float64").ok


def test_quantecon_value_iteration_stops_short_in_silence():
    report = rlspec.check(
        quantecon("value_iteration"), "optimal_values", arrays="numpy", dtype="float64", raises=False
    )
    assert report.verdict == "wrong"
    assert len(report.counterexample.inputs["rewards"]) == 1
    assert np.abs(report.counterexample.got["values"]) < np.abs(report.counterexample.exact["values"])
