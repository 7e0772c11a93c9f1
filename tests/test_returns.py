from math import log

import pytest
import torch

import rlspec
from rlspec import impl
from tests.worked import worked

F, T = False, True


def test_gae_with_each_kind_of_ending():
    # The TD errors are 1 + 2/2 - 1 = 1, then 2 + 8/2 - 2 = 4 (or 0 if terminated), then 3 + 6/2 - 4 = 2.
    worked(
        "gae",
        [["17/8", "9/2", 2], [2, 4, 2], [1, 0, 2], [1, 0, 2]],
        rewards=[[1, 2, 3]] * 4,
        values=[[1, 2, 8], *[[1, 2, 4]] * 3],
        next_values=[[2, 8, 14], *[[2, 8, 6]] * 3],
        terminated=[[F, F, F], [F, F, F], [F, T, F], [F, T, F]],
        truncated=[[F, F, F], [F, T, F], [F, F, F], [F, T, F]],
        gamma="1/2",
        lam="1/2",
    )


# No end, a time-out, a termination and both, at the middle step.
ENDINGS = {
    "rewards": [[1, 2, 3]] * 4,
    "next_values": [[2, 8, 6]] * 4,
    "terminated": [[F, F, F], [F, F, F], [F, T, F], [F, T, F]],
    "truncated": [[F, F, F], [F, T, F], [F, F, F], [F, T, F]],
    "gamma": "1/2",
}
# Ratios of 2, 1/2 and 4.
OFF_POLICY = {
    "rewards": [[1, 2, 3]] * 2,
    "next_values": [[2, 4, 6], [2, 8, 6]],
    "log_ratios": [[log(2), log(0.5), log(4)]] * 2,
    "terminated": [[F, F, F]] * 2,
    "truncated": [[F, F, F], [F, T, F]],
    "gamma": "1/2",
}


def test_discounted_return():
    # The last step gives 3 + 6/2. The middle one 2 + 6/2 if it goes on, 2 + 8/2 at a time-out, else 2.
    worked("discounted_return", [["7/2", 5, 6], [4, 6, 6], [2, 2, 6], [2, 2, 6]], **ENDINGS)


def test_n_step_return():
    # The first window is 1 + 2/2 + 8/4, or without the 8/4 if its second step terminates.
    worked("n_step_return", [[4, 5, 6], [4, 6, 6], [2, 2, 6], [2, 2, 6]], **ENDINGS, n=2)


def test_td_lambda():
    # With no end: G[1] = 2 + (3/4 8 + 1/4 6)/2 = 23/4, and G[0] = 1 + (3/4 2 + 1/4 23/4)/2.
    expected = [["79/32", "23/4", 6], ["5/2", 6, 6], [2, 2, 6], [2, 2, 6]]
    worked("td_lambda", expected, **ENDINGS, lam="1/4")


def test_vtrace():
    # rho = (3/2, 1/2, 3/2) and c = (1, 1/2, 1). The TD errors are 1, 2 (or 4 at the time-out) and 2.
    # v - V is 3 at the last step, 1 + 3/4 (or 2) before it, and 3/2 + 7/8 (or 3/2 + 1) at the first.
    targets = [[3.375, 3.75, 7.0], [3.5, 4.0, 7.0]]
    advantages = [[2.8125, 1.75, 3.0], [3.0, 2.0, 3.0]]
    worked("vtrace", (targets, advantages), **OFF_POLICY, values=[[1, 2, 4]] * 2, rho_max="3/2", c_max=1)


def test_retrace():
    # c = (., 1/4, 1/2). G[1] = 2 + 4/2 + (6 - 2)/4 = 5, or 6 at the time-out; G[0] = 2 + (G[1] - 1)/8.
    worked("retrace", [[2.5, 5.0, 6.0], [2.625, 6.0, 6.0]], **OFF_POLICY, q=[[7, 1, 2]] * 2, lam="1/2")


def test_normalize_advantages():
    # The mean is 3, and the sample variance (4 + 0 + 4) / 2.
    worked("normalize_advantages", [-0.8, 0.0, 0.8], advantages=[1, 3, 5], eps="1/2")


def test_a_declared_population_std_passes_and_an_undeclared_one_does_not():
    def with_numpy(advantages, eps):
        return (advantages - advantages.mean()) / (advantages.std() + eps)

    report = rlspec.check(with_numpy, "normalize_advantages", arrays="numpy", raises=False, save=False)
    assert report.declaration == "rlspec.declare(with_numpy, bessel=False)"
    assert rlspec.check(rlspec.declare(with_numpy, bessel=False), "normalize_advantages", arrays="numpy").ok


def test_vast_ratios_raise_no_false_alarm_in_bfloat16():
    assert rlspec.check(impl.vtrace, "vtrace", dtype="bfloat16", save=False).ok


@pytest.mark.parametrize("advantages", [[], [5.0], [0.1] * 7])
def test_equal_advantages_normalise_to_zeros_even_with_no_eps(advantages):
    assert impl.normalize_advantages(torch.tensor(advantages), 0).tolist() == [0] * len(advantages)


def test_normalising_loses_nothing_to_a_large_mean_or_to_half_precision():
    close = torch.tensor([0.0, 1, 2]) + 2**23
    assert impl.normalize_advantages(close, 0).tolist() == [-1, 0, 1]
    half = torch.randn(99, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert torch.equal(
        impl.normalize_advantages(half, 0), impl.normalize_advantages(half.float(), 0).bfloat16()
    )


def test_a_window_may_be_longer_than_any_integer_type_holds():
    step = torch.ones(2), torch.zeros(2), torch.zeros(2) > 0, torch.zeros(2) > 0
    assert impl.n_step_return(*step, 0.5, 10**30).tolist() == [1.5, 1]
