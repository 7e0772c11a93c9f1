import math

import numpy as np
import pytest
import torch
from torch import tensor

import rlspec
from rlspec import impl, reference
from tests.refusals import refused
from tests.worked import worked


@pytest.mark.parametrize(
    ("tau", "due"), [("1/2", 4), ("7/10", "100/19"), ("9/10", "100/13"), ("99/100", "1000/103")]
)
def test_expectile_of_five_samples(tau, due):
    worked("expectile", [due], samples=[[3, 10, 1, 4, 2]], weights=[[1] * 5], tau=tau)


@pytest.mark.parametrize(("tau", "due"), [("1/10", 1), ("1/2", 5), ("4/5", 8)])
def test_expectile_of_zero_and_ten_is_ten_tau(tau, due):
    worked(
        "expectile", [due, due], samples=[[0, 10, 99], [10, 0, 0]], weights=[[1, 1, 0], [4, 1, 3]], tau=tau
    )


def test_expectile_loss():
    # (3/4 * 2^2 + 1/4 * 4^2) / 2
    worked("expectile_loss", "7/2", values=[1, 5], targets=[3, 1], tau="3/4")


def test_iql_value_loss_takes_the_smaller_critic():
    # Targets 3 and 1, as above.
    worked("iql_value_loss", "7/2", values=[1, 5], q1=[3, 9], q2=[4, 1], tau="3/4")


def test_iql_q_loss():
    # Targets 1 + 4/2 and 2: (2^2 + 3^2) / 2
    worked(
        "iql_q_loss",
        "13/2",
        q=[1, 5],
        rewards=[1, 2],
        next_values=[4, 9],
        terminated=[False, True],
        gamma="1/2",
    )


@pytest.mark.parametrize(
    ("advantage", "temperature", "weight"),
    [(1, 1, 2.718), (-1, 1, 0.368), (1, 3, 1.396), (-1, 3, 0.717), (5, 1, 148.41)],
)
def test_awr_weights(advantage, temperature, weight):
    assert float(reference.awr_loss([-1], [advantage], temperature, 1000)) == pytest.approx(
        weight, rel=2e-4, abs=5e-4
    )


def test_awr_loss_caps_the_weight():
    # Weights e and 20, not e^5.
    worked(
        "awr_loss", (math.e + 40) / 2, log_probs=[-1, -2], advantages=[2, 10], temperature=2, max_weight=20
    )


def test_cql_penalty():
    # The logged actions have softmax probabilities 1/2 and 1/4.
    worked("cql_penalty", 1.5 * math.log(2), q=[[7, 7], [0, math.log(3)]], actions=[1, 0])


def test_td3_bc_loss():
    # lambda = 3/2 and mean q = 1; the squared errors are 1, 0, 4, 1.
    inputs = {"q": [3, -1], "actions": [[1, 0], [2, 1]], "logged_actions": [[0, 0], [0, 2]]}
    worked("td3_bc_loss", 0, **inputs, alpha=3)
    worked("td3_bc_loss", 1, **inputs, alpha=1)


def test_bcq_action_filters_relative_to_the_likeliest():
    # The bar is 0.3 * 0.7 = 0.21. In the second row only the worst action passes.
    probs = [["7/10", "1/4", "1/20"], [0, 1, 0]]
    worked("bcq_action", [1, 1], q=[[1, 2, 9], [5, -3, 4]], behaviour_probs=probs, threshold="3/10")


def test_bcq_target_mixes_before_it_maximises():
    # The candidates score 3/4 * 0 + 1/4 * 8 = 2 and 3/4 * 2 + 1/4 * 6 = 3.
    critics = {"next_q1": [[8, 2]] * 2, "next_q2": [[0, 6]] * 2}
    worked(
        "bcq_target", ["5/2", 1], rewards=[1, 1], **critics, terminated=[False, True], gamma="1/2", lam="3/4"
    )


STEP = {"rewards": ["-1/10"], "terminated": [False], "gamma": "19/20"}


@pytest.mark.parametrize(("count", "due"), [(1, "4/5"), (4, "13/10"), (25, "8/5")])
def test_the_penalty_fades_with_data(count, due):
    worked("offline_backup_naive", ["9/5"], **STEP, next_q=[[2, -1]])
    worked("offline_backup_penalty", [due], **STEP, next_q=[[2, -1]], counts=[count], weight=1)


def test_naive_from_zero_is_not_seen_when_seen_values_are_negative():
    worked("offline_backup_naive", ["-1/10"], **STEP, next_q=[[0, -2]])
    worked("offline_backup_seen", [-2], **STEP, next_q=[[0, -2]], next_seen=[[False, True]])


def test_counts_and_coverage():
    counts = [[0, 1], [0, 0], [2, 0]]
    worked("log_counts", counts, states=[2, 0, 2], actions=[0, 1, 0], n_states=3, n_actions=2)
    worked("log_coverage", "1/3", counts=counts)


@pytest.mark.parametrize(("tau", "due"), [("1/2", 10), ("4/5", 16), ("99/100", "99/5")])
def test_iql_fixed_point_of_a_bandit_that_repeats(tau, due):
    # V = 10 tau + V / 2. The action that pays 99 is not logged.
    model = {"transitions": [[[1]] * 3], "rewards": [[0, 10, 99]]}
    worked("iql_fixed_point", [due], **model, counts=[[2, 2, 0]], gamma="1/2", tau=tau)


def test_importance_sampling_value():
    # Row 0: 2 * 1 + (2 * 3) * 4 / 2 = 14. Row 1 ends at once: 4 / 2 = 2.
    worked(
        "importance_sampling_value",
        8.0,
        rewards=[[1, 4], [4, 99]],
        log_ratios=[[math.log(2), math.log(3)], [-math.log(2), 5]],
        terminated=[[False, False], [True, False]],
        truncated=[[False, False], [False, False]],
        gamma="1/2",
    )


def test_fitted_q_evaluation():
    # Q[1,1] = 8, so V[1] = 6, and Q[0,0] is the mean of 1 + 6/2 and 2.
    log = {"states": [0, 0, 1], "actions": [0, 0, 1], "rewards": [1, 2, 8], "next_states": [1, 1, 0]}
    policy = [[1, 0], ["1/4", "3/4"]]
    worked(
        "fitted_q_evaluation",
        [[3, 0], [0, 8]],
        **log,
        terminated=[False, True, True],
        policy=policy,
        gamma="1/2",
    )


def test_what_is_masked_may_be_nan():
    nan, ends = math.nan, tensor([False, True])
    next_q, seen = tensor([[2, nan], [nan, nan]]), tensor([[True, False], [False, False]])
    assert impl.offline_backup_seen(torch.ones(2), next_q, seen, ends, 0.5).tolist() == [2, 1]
    q = torch.zeros(2, requires_grad=True)
    impl.iql_q_loss(q, torch.ones(2), tensor([2, nan]), ends, 0.5).backward()
    assert q.grad.tolist() == [-2, -1]
    transitions, rewards = tensor([[[1], [nan]]]), tensor([[1, nan]])
    assert impl.iql_fixed_point(transitions, rewards, tensor([[3, 0]]), 0.5, 0.9).tolist() == [2]
    # The second action is one that the target never takes, and the third step is padding.
    over = tensor([[False, True, False]])
    value = impl.importance_sampling_value(
        tensor([[3, 5, nan]]), tensor([[0, -math.inf, nan]]), over, over, 0.5
    )
    assert value == 3


def test_td3_bc_with_a_silent_critic_only_clones():
    q = torch.zeros(2, requires_grad=True)
    loss = impl.td3_bc_loss(q, torch.ones(2, 1), torch.zeros(2, 1), 2.5)
    loss.backward()
    assert (loss.item(), q.grad.tolist()) == (1, [0, 0])


def test_bcq_never_takes_a_filtered_action():
    assert impl.bcq_action(tensor([0, -math.inf]), tensor([0.01, 0.99]), 1 - 1e-12) == 1


@pytest.mark.parametrize(("state", "action"), [(0, 2), (1, -1), (-1, 0), (2, 0)])
def test_a_pair_outside_the_table_is_not_counted_in_another_cell(state, action):
    with pytest.raises(IndexError):
        impl.log_counts(tensor([state]), tensor([action]), 2, 2)


def test_logs_take_leading_axes():
    generator = torch.Generator().manual_seed(0)
    states, actions, reached = torch.randint(3, (3, 4, 20), generator=generator)
    rewards, chance = torch.rand(2, 4, 20, generator=generator)
    policy = torch.rand(4, 3, 3, generator=generator).softmax(-1)
    model = torch.rand(4, 3, 3, 3, generator=generator).softmax(-1)
    for function, arrays, numbers in [
        (impl.log_counts, (states, actions), (3, 3)),
        (impl.fitted_q_evaluation, (states, actions, rewards, reached, chance < 0.2, policy), (0.9,)),
        (impl.iql_fixed_point, (model, policy, impl.log_counts(states, actions, 3, 3)), (0.9, 0.8)),
    ]:
        alone = [function(*row, *numbers) for row in zip(*arrays, strict=True)]
        torch.testing.assert_close(function(*arrays, *numbers), torch.stack(alone))


def test_bcq_accepts_the_last_of_tied_actions_and_a_ratio_on_the_threshold():
    def last_best(q, behaviour_probs, threshold):
        logs = behaviour_probs.log()
        unlikely = logs - logs.amax(-1, keepdim=True) < tensor(threshold).log()
        return q.shape[-1] - 1 - q.masked_fill(unlikely, -math.inf).flip(-1).argmax(-1)

    assert rlspec.check(last_best, "bcq_action").ok


def test_minus_infinity_times_zero_at_a_terminal_state_is_caught():
    def multiplied(rewards, next_q, next_seen, terminated, gamma):
        return rewards + gamma * ~terminated * next_q.masked_fill(~next_seen, -math.inf).amax(-1)

    assert not rlspec.check(multiplied, "offline_backup_seen", raises=False, save=False).ok


def test_fitted_q_evaluation_that_stops_early_is_caught():
    def hasty(states, actions, rewards, next_states, terminated, policy, gamma):
        pairs, q = states * policy.shape[1] + actions, np.zeros(policy.shape)
        counts = np.bincount(pairs, minlength=q.size).clip(1)
        for _ in range(250):
            targets = rewards + gamma * ~terminated * (policy * q).sum(1)[next_states]
            q = (np.bincount(pairs, targets, q.size) / counts).reshape(q.shape)
        return q

    assert not rlspec.check(hasty, "fitted_q_evaluation", arrays="numpy", raises=False, save=False).ok


def test_bcq_filters_an_action_exactly_on_the_threshold():
    worked("bcq_action", [0], q=[[1, 2]], behaviour_probs=[["2/3", "1/3"]], threshold="1/2")


def test_a_live_state_with_no_logged_action_is_worth_zero():
    step = tensor([1.0]), tensor([[5.0, 7]]), tensor([[False, False]]), tensor([False]), 0.5
    assert reference.offline_backup_seen(*step) == impl.offline_backup_seen(*step).tolist() == [1]


def test_an_expectile_below_a_half_takes_leading_axes():
    # A quarter of the weight on 4, and three quarters on 0.
    assert impl.expectile(tensor([[[0.0, 4]]]), torch.ones(1, 1, 2), 0.25).tolist() == [[1]]


def test_a_state_with_no_logged_action_leaves_the_other_rows_alone():
    seen = tensor([[False, False], [True, False]])
    targets = impl.offline_backup_seen(torch.ones(2), tensor([[4.0, 8]] * 2), seen, tensor([False] * 2), 0.5)
    assert targets.tolist() == [1, 3]


def test_integer_counts_take_the_precision_of_the_rewards_or_else_the_default():
    one = torch.ones(1, dtype=torch.float64)
    target = impl.offline_backup_penalty(0 * one, torch.zeros(1, 1), tensor([2]), tensor([True]), 0.5, 1)
    assert target.item() == pytest.approx(-math.sqrt(0.5), rel=1e-14)
    torch.testing.assert_close(impl.log_coverage(tensor([[3, 0]])), tensor(0.5))


def test_a_backup_has_the_dtype_of_its_rewards():
    next_q = torch.ones(1, 1, dtype=torch.float64)
    assert impl.offline_backup_naive(torch.ones(1), next_q, tensor([False]), 0.5).dtype == torch.float32


def test_log_ratios_are_summed_without_rounding():
    # In float32, the second would vanish beside the first.
    log_ratios, live = tensor([[64, 2.0**-18]]), torch.zeros(1, 2, dtype=torch.bool)
    value = impl.importance_sampling_value(tensor([[-1.0, 1]]), log_ratios, live, live, 1)
    assert value == pytest.approx(math.exp(64) * math.expm1(2.0**-18))


def test_each_log_needs_a_policy_of_its_own():
    zeros = torch.zeros(2, 3, dtype=torch.int64)
    with refused("policy has axes ... in rewards"):
        impl.fitted_q_evaluation(zeros, zeros, zeros.float(), zeros, zeros > 0, torch.ones(1, 1, 1), 0.5)
