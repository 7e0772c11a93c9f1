import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import rlspec

pytestmark = pytest.mark.peers


def report(candidate, operator, **options):
    return rlspec.check(candidate, operator, raises=False, save=False, **options)


def test_sb3_squashed_gaussian_follows_the_epsilon_convention():
    def log_prob(pre_tanh, mean, log_std):
        policy = SquashedDiagGaussianDistribution(mean.shape[-1]).proba_distribution(mean, log_std)
        return policy.log_prob(pre_tanh.tanh(), pre_tanh)

    found = report(log_prob, "tanh_gaussian_log_prob")
    assert found.verdict == "convention"
    assert "squash_epsilon=1e-06" in found.declaration


def test_torch_tanh_transform_agrees():
    def log_prob(pre_tanh, mean, log_std):
        squash = TanhTransform(cache_size=1)
        policy = TransformedDistribution(Normal(mean, log_std.exp()), squash, validate_args=False)
        return policy.log_prob(squash(pre_tanh)).sum(-1)

    assert report(log_prob, "tanh_gaussian_log_prob").ok


@pytest.mark.slow
def test_the_distrax_tanh_behind_rlax_agrees():
    distrax = pytest.importorskip("distrax")

    def log_prob(pre_tanh, mean, log_std):
        gaussian = distrax.Normal(mean, jnp.exp(log_std)).log_prob(pre_tanh)
        return (gaussian - distrax.Tanh().forward_log_det_jacobian(pre_tanh)).sum(-1)

    assert report(jax.jit(log_prob), "tanh_gaussian_log_prob", arrays="jax").ok


def test_scipy_lyapunov_solver_agrees():
    def cost(dynamics, control, state_cost, action_cost, gain, gamma):
        loop = math.sqrt(gamma) * (dynamics - control @ gain)
        return linalg.solve_discrete_lyapunov(loop.T, state_cost + gain.T @ action_cost @ gain)

    assert report(cost, "lqr_policy_value", arrays="numpy", dtype="float64").ok


def test_scipy_riccati_solver_agrees():
    def solve(dynamics, control, state_cost, action_cost, gamma):
        a, b = math.sqrt(gamma) * dynamics, math.sqrt(gamma) * control
        cost = linalg.solve_discrete_are(a, b, state_cost, action_cost)
        return cost, np.linalg.solve(action_cost + b.T @ cost @ b, b.T @ cost @ a)

    found = report(solve, "lqr_riccati", arrays="numpy", dtype="float64")
    assert found.ok, str(found)
