from math import inf, log, nan

import numpy as np
import pytest
import torch

import rlspec
from rlspec import impl
from tests.refusals import refused
from tests.worked import worked

F, T = False, True
HOLES = {"mask": [[T, F, T], [F, T, F], [F, F, F]]}
ENTRIES = [[1, nan, 3], [inf, 8, 100], [nan, 7, -inf]]


def test_masked_mean():
    worked("masked_mean", 4, values=ENTRIES, **HOLES)


def test_masked_whiten():
    # The mean is 4, and the sample variance (9 + 1 + 16) / 2 = 13.
    worked("masked_whiten", [[-0.75, 0, -0.25], [0, 1.0, 0], [0, 0, 0]], values=ENTRIES, **HOLES, eps=3)


def test_masked_gae_skips_a_hole():
    # A[2] = 7 - 3, and A[0] = (2 + 3/2 - 1) + 4/4.
    rewards, expected = [[2, nan, 7], [nan, 5, 9], [1, 1, 1]], [["7/2", 0, 4], [0, -3, 0], [0, 0, 0]]
    worked("masked_gae", expected, rewards=rewards, values=ENTRIES, **HOLES, gamma="1/2", lam="1/2")


def test_group_advantages():
    # The first group has the mean 3 and the deviation 2.
    worked("group_advantages", [[-0.8, 0.0, 0.8], [0, 0, 0]], rewards=[[1, 3, 5], [7, 7, 7]], eps="1/2")


def test_kl_estimate():
    # The ratios are 2 and 1/4.
    own, ref = [[log(0.25), nan, log(0.5)]], [[log(0.5), -inf, log(0.125)]]
    worked(
        "kl_estimate", [[1 - log(2), 0, log(4) - 0.75]], log_probs=own, ref_log_probs=ref, mask=[[T, F, T]]
    )


def test_aggregate_loss_leaves_out_an_empty_row():
    worked("aggregate_loss", 5, losses=ENTRIES, **HOLES)


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [("token_mean", 4), ("sequence_sum", 6), ("fixed_length", 2), ("token_sum", 12)],
)
def test_the_other_aggregations(aggregation, expected):
    assert rlspec.reference.aggregate_loss(ENTRIES, HOLES["mask"], aggregation) == expected


@pytest.mark.parametrize(
    ("name", "option", "choice"),
    [
        *(
            ("aggregate_loss", "aggregation", x)
            for x in ("token_mean", "sequence_sum", "fixed_length", "token_sum")
        ),
        *(("kl_estimate", "estimator", x) for x in ("k1", "k2")),
        *(("group_advantages", "scale", x) for x in ("none", "leave_one_out")),
    ],
)
def test_each_option_of_impl_follows_its_convention(name, option, choice):
    def candidate(**inputs):
        return getattr(impl, name)(**inputs, **{option: choice})

    assert rlspec.check(rlspec.declare(candidate, **{option: choice}), name, save=False).ok


def test_an_unknown_option_is_refused():
    with pytest.raises(ValueError, match="aggregation must be one of sequence_mean"):
        impl.aggregate_loss(torch.ones(1, 1), torch.ones(1, 1, dtype=torch.bool), "token-mean")


MASKED = {
    "masked_mean": impl.masked_mean,
    "masked_whiten": lambda x, mask: impl.masked_whiten(x, mask, 1e-8),
    "masked_gae": lambda x, mask: impl.masked_gae(x, 2 * x, mask, 0.9, 0.7),
    "kl_estimate": lambda x, mask: impl.kl_estimate(x, x / 2, mask),
    "aggregate_loss": impl.aggregate_loss,
}


@pytest.mark.parametrize("function", MASKED.values(), ids=MASKED)
def test_masked_entries_reach_no_gradient(function):
    mask, gradients = torch.tensor(HOLES["mask"]), []
    for entries in (torch.tensor(ENTRIES), torch.tensor(ENTRIES).where(mask, 0)):
        function(entries.requires_grad_(), mask).pow(3).sum().backward()
        gradients.append(entries.grad)
    assert torch.equal(*gradients)
    assert torch.equal(gradients[0] != 0, mask)


@pytest.mark.parametrize("function", MASKED.values(), ids=MASKED)
def test_a_batch_that_is_masked_whole_gives_zeros(function):
    entries = torch.tensor(ENTRIES, requires_grad=True)
    result = function(entries, torch.zeros(3, 3, dtype=torch.bool))
    result.sum().backward()
    assert not result.any()
    assert not entries.grad.any()


def test_equal_rewards_give_exact_zeros():
    rewards = torch.full((2, 7), 0.1)
    assert not impl.group_advantages(rewards, 1e-8).any()
    assert not impl.masked_whiten(rewards, rewards > 0, 1e-8).any()


def test_a_nan_gradient_behind_a_right_value_is_caught():
    def masks_too_late(log_probs, ref_log_probs, mask):
        log_ratio = ref_log_probs.detach() - log_probs
        return (log_ratio.exp() - log_ratio - 1).where(mask, 0)

    report = rlspec.check(masks_too_late, "kl_estimate", raises=False, save=False)
    assert (report.verdict, report.fault) == ("wrong", "masked-after-exp")


def multiplies(values, mask):
    return (values * mask).sum() / mask.sum()


def test_a_saved_case_keeps_its_nan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = rlspec.check(multiplies, "masked_mean", raises=False)
    again = rlspec.replay(first.saved, multiplies, raises=False)
    assert first.fault == "masks-by-multiplying"
    assert np.isnan(first.counterexample.inputs["values"]).any()
    assert again.cases == 1
    np.testing.assert_equal(again.counterexample.inputs, first.counterexample.inputs)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x: impl.kl_estimate(x, x, x > 0, "k4"), "estimator must be one of k3, k1, k2, got 'k4'"),
        (lambda x: impl.group_advantages(x, 1, ""), "scale must be one of std, none, leave_one_out, got ''"),
    ],
)
def test_an_unknown_option_lists_the_known_ones(act, message):
    with refused(message):
        act(torch.ones(1, 1))


@pytest.mark.parametrize("scale", ["std", "leave_one_out"])
def test_a_group_of_one_has_no_advantage(scale):
    assert impl.group_advantages(torch.tensor([[3.0]]), 1e-8, scale).tolist() == [[0]]


def test_the_options_keep_leading_axes_and_the_dtype():
    x, mask = torch.ones(1, 2, 4, dtype=torch.bfloat16), torch.ones(1, 2, 4, dtype=torch.bool)
    assert impl.aggregate_loss(x, mask, "fixed_length") == 1
    assert impl.kl_estimate(x, x, mask, "k2").dtype == torch.bfloat16
