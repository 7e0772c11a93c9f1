import math

import pytest
import torch

import rlspec
from rlspec import impl
from rlspec.impl.precision import widened
from tests.refusals import refused
from tests.worked import worked

NAN = math.nan


def test_q_learning_update():
    # 2 + (1 + 8/2 - 2) / 4, and at a termination 3 + (7 - 3) / 4
    worked(
        "q_learning_update",
        [[[1, "11/4"], [3, 8]], [[1, 2], [4, 8]]],
        q=[[[1, 2], [3, 8]]] * 2,
        states=[0, 1],
        actions=[1, 0],
        rewards=[1, 7],
        next_states=[1, 1],
        terminated=[False, True],
        gamma="1/2",
        step_size="1/4",
    )


def test_one_step_targets():
    step = {
        "rewards": [1, 2, 3],
        "next_q_target": [[4, 10, 6], [-8, -2, -4], [9, 9, 9]],
        "terminated": [False, False, True],
        "gamma": "1/2",
    }
    next_q = [[3, 1, 2], [0, 1, 2], [1, 2, 3]]
    next_mask = [[False, True, True], [True, False, False], [False] * 3]
    worked("dqn_target", [6, 1, 3], **step)
    worked("double_q_target", [3, 0, 3], next_q=next_q, **step)
    worked("masked_dqn_target", [6, -2, 3], next_mask=next_mask, **step)
    worked("masked_double_q_target", [4, -2, 3], next_q=next_q, next_mask=next_mask, **step)


def test_losses():
    batch = {"q": [[1, 9], [9, 5]], "actions": [0, 1], "targets": [2, 1]}
    # The errors are 1 and 4.
    worked("td_loss", "17/2", **batch)
    # (3 * 1/2 + 1/2 * 2 (4 - 1)) / 2
    worked("huber_td_loss", "9/4", weights=[3, "1/2"], delta=2, **batch)


def test_epsilon_greedy():
    due = [["1/10", "4/5", "1/10"], ["9/20", "1/10", "9/20"]]
    worked("epsilon_greedy", due, q=[[1, 5, 2], [7, 0, 7]], epsilon="3/10")


def test_dueling_q():
    worked("dueling_q", [[8, 9, 13]], values=[10], advantages=[[1, 2, 6]])


def test_noisy_linear():
    # f gives (2, -3) and -1/2, so the weights are (1 - 2, 2 + 6) and the bias is 5 - 3.
    worked(
        "noisy_linear",
        [[9]],
        features=[[1, 1]],
        weight_mean=[[1, 2]],
        weight_scale=[[2, 4]],
        bias_mean=[5],
        bias_scale=[6],
        input_noise=[4, -9],
        output_noise=["-1/4"],
    )


def test_priorities():
    worked("priority_probabilities", ["1/6", "1/3", "1/2"], priorities=[1, 4, 9], alpha="1/2")
    worked(
        "priority_weights", ["1/3", "1/2"], probabilities=["1/14", "4/14", "9/14"], indices=[2, 1], beta="1/2"
    )


def test_polyak_update():
    worked("polyak_update", [5, -1], target_params=[4, 0], online_params=[8, -4], tau="1/4")


@pytest.mark.parametrize(("blend", "verdict"), [(0, "passed"), (1, "passed"), (0.5, "wrong")])
def test_any_tied_action_is_right_and_a_blend_of_them_is_not(blend, verdict):
    def target(rewards, next_q, next_q_target, terminated, gamma):
        first, last = next_q.argmax(1), next_q.shape[1] - 1 - next_q.flip(1).argmax(1)
        values = next_q_target.gather(1, torch.stack([first, last], 1))
        return rewards + gamma * ~terminated * values[:, 0].lerp(values[:, 1], blend)

    assert rlspec.check(target, "double_q_target", raises=False, save=False).verdict == verdict


def test_nan_in_terminal_or_illegal_entries_changes_nothing():
    rewards, ended = torch.tensor([1.0, 2.0]), torch.tensor([True, False])
    q, legal = torch.tensor([[NAN, NAN], [NAN, 4.0]]), torch.tensor([[True, False], [False, True]])
    assert impl.masked_dqn_target(rewards, q, legal, ended, 0.5).tolist() == [1, 4]
    assert impl.masked_double_q_target(rewards, q, q, legal, ended, 0.5).tolist() == [1, 4]
    assert impl.dqn_target(rewards, q, ended, 0.5)[0] == 1


def test_a_live_state_with_no_value_gives_nan_and_not_a_plausible_target():
    rewards, live, q = torch.ones(1), torch.tensor([False]), torch.ones(1, 2)
    none = torch.zeros(1, 2, dtype=torch.bool)
    assert impl.masked_dqn_target(rewards, q, none, live, 0.5).isnan().all()
    assert impl.masked_double_q_target(rewards, q, q, none, live, 0.5).isnan().all()
    assert impl.double_q_target(rewards, q * NAN, q, live, 0.5).isnan().all()


def test_a_row_of_weight_zero_may_hold_nan():
    q = torch.tensor([[NAN], [1.0]], requires_grad=True)
    loss = impl.huber_td_loss(
        q, torch.tensor([0, 0]), torch.tensor([NAN, 0.0]), torch.tensor([0.0, 1.0]), 1.0
    )
    loss.backward()
    assert (loss.item(), q.grad.tolist()) == (0.25, [[0], [0.5]])


def test_empty_slots_are_never_drawn_and_do_not_scale_the_weights():
    assert impl.priority_probabilities(torch.tensor([3.0, 0.0, 1.0]), 0).tolist() == [0.5, 0, 0.5]
    probabilities, drawn = torch.tensor([0.5, 0.0, 0.125, 0.375]), torch.tensor([0, 3])
    assert impl.priority_weights(probabilities, drawn, 1).tolist() == pytest.approx([1 / 4, 1 / 3])
    assert impl.priority_weights(probabilities, drawn, 1, normaliser="batch").tolist() == [0.75, 1]


def test_a_hard_update_is_an_exact_copy():
    online = torch.tensor([1e-8, 1.0])
    copied = impl.polyak_update(torch.tensor([1e8, NAN]), online, 1)
    assert torch.equal(copied, online)
    assert copied.data_ptr() != online.data_ptr()


def test_a_column_of_actions_or_targets_is_refused():
    q, actions = torch.ones(3, 2), torch.zeros(3, dtype=torch.int64)
    with pytest.raises(ValueError, match="actions"):
        impl.td_loss(q, actions[:, None], torch.ones(3))
    with pytest.raises(ValueError, match="targets"):
        impl.td_loss(q, actions, torch.ones(3, 1))


def test_huber_as_a_quadratic_part_plus_an_excess_is_right():
    def loss(q, actions, targets, weights, delta):
        size = (q.gather(1, actions[:, None])[:, 0] - targets.detach()).abs()
        quadratic = size.clamp(max=delta)
        return (weights.detach() * (quadratic**2 / 2 + delta * (size - quadratic))).mean()

    assert rlspec.check(loss, "huber_td_loss").ok


def test_no_weights_count_every_row_alike():
    # The errors are 1 and 4, so (1/2 + 2 (4 - 1)) / 2.
    q, targets = torch.tensor([[1], [5]], dtype=torch.bfloat16), torch.tensor([2.0, 1])
    loss = impl.huber_td_loss(q, torch.tensor([0, 0]), targets, None, 2)
    assert (loss.item(), loss.dtype) == (3.25, torch.bfloat16)


@pytest.mark.parametrize("dtypes", [(torch.bfloat16,) * 2, (torch.float32, torch.float64)])
def test_a_loss_is_worked_in_float32_or_the_wider_of_its_inputs(dtypes):
    q, targets = torch.randn(2, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    actions, slopes = torch.zeros(64, dtype=torch.int64), []
    for ours, theirs in (dtypes, dtypes[::-1], (torch.float64,) * 2):
        leaf = q.to(ours, copy=True).requires_grad_()
        impl.huber_td_loss(leaf[:, None], actions, targets.to(theirs), torch.full((64,), 0.75), 9).backward()
        slopes.append(leaf.grad.bfloat16())
    assert torch.equal(slopes[0], slopes[2])
    assert torch.equal(slopes[1], slopes[2])


def test_only_half_precision_is_widened():
    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64
    assert [widened(torch.ones(1, dtype=x)).dtype for x in dtypes] == [torch.float32] * 3 + [torch.float64]


def test_a_hard_update_keeps_the_targets_dtype():
    assert impl.polyak_update(torch.ones(1).double(), torch.ones(1), 1).dtype == torch.float64


def test_an_unknown_normaliser_is_refused():
    with refused("normaliser must be 'buffer' or 'batch', got 'all'"):
        impl.priority_weights(torch.ones(1), torch.tensor([0]), 1, normaliser="all")
