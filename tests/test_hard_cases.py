"""Faults that show only on numbers of a special kind."""

import math

import pytest
import torch

import rlspec
from rlspec import impl


@pytest.mark.parametrize("bounds", [(-10, math.inf), (-math.inf, 10)])
@pytest.mark.parametrize(
    "operator", ["normalize_advantages", "masked_whiten", "group_advantages", "batch_norm"]
)
def test_a_clamp_on_a_z_score_is_caught(operator, bounds):
    def clamped(**inputs):
        return getattr(impl, operator)(**inputs).clamp(*bounds)

    assert rlspec.check(clamped, operator, raises=False, save=False).verdict == "wrong"


def test_a_squared_distance_that_cancels_is_unstable():
    def expanded(descriptors, centroids):
        return (centroids.square().sum(1) - 2 * descriptors @ centroids.T).argmin(1)

    assert rlspec.check(expanded, "cvt_cell", raises=False, save=False).verdict == "unstable"


def verdict(operator, change):
    """Of `impl`, on inputs that `change` has altered."""
    function = getattr(impl, operator)
    return rlspec.check(lambda **x: function(**x | change(**x)), operator, raises=False, save=False).verdict


def test_a_cap_on_the_horizon_is_caught():
    assert verdict("finite_horizon_values", lambda horizon, **_: {"horizon": min(horizon, 1000)}) == "wrong"


def test_a_cap_on_gamma_is_caught():
    assert verdict("policy_values", lambda gamma, **_: {"gamma": min(gamma, 0.999)}) == "wrong"


def test_a_floor_under_a_share_of_priority_is_caught():
    def floored(priorities, **_):
        return {"priorities": priorities.maximum(1e-8 * priorities.sum())}

    assert verdict("priority_probabilities", floored) == "wrong"


def test_an_absorbing_state_taken_for_an_end_is_caught():
    def ended(transitions, rewards, values, **_):
        stays = (transitions.diagonal(dim1=0, dim2=2).T == 1) & (rewards == 0)
        return {"values": values.masked_fill(stays.all(1), 0)}

    assert verdict("bellman_optimality_backup", ended) == "wrong"


@pytest.mark.slow
def test_a_cap_on_policy_iteration_is_caught():
    def capped(transitions, rewards, gamma):
        q = rewards.double()
        for _ in range(20):
            policy = q.argmax(1)
            values = impl.policy_values(transitions, rewards.double(), torch.eye(q.shape[1])[policy], gamma)
            q = impl.q_values(transitions, rewards.double(), values, gamma)
        return values, policy

    report = rlspec.check(capped, "policy_iteration", raises=False, save=False)
    assert (report.verdict, len(report.counterexample.inputs["rewards"]) >= 20) == ("wrong", True)


def test_a_pass_says_how_far_it_took_a_count_and_a_discount():
    assert (
        "horizon above 1,030" in rlspec.check(impl.finite_horizon_values, "finite_horizon_values").not_covered
    )
    assert "gamma above 0.999" in rlspec.check(impl.optimal_values, "optimal_values").not_covered
