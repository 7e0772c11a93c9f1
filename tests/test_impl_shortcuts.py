"""Where `impl` takes a quicker way than the obvious one, the two agree, at the corners too."""

import math

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rlspec import impl
from rlspec.impl.primitives import log_policy
from rlspec.impl.validation import check_axes


@pytest.mark.parametrize("shape", [(3, 4), (2, 200, 3), (100, 15), (100, 16)])
def test_short_rows_side_by_side_give_the_same_log_softmax(shape):
    logits = torch.linspace(-90, 90, math.prod(shape), dtype=torch.float64).sin().mul(50).view(shape)
    logits[..., 1] = -math.inf
    torch.testing.assert_close(log_policy(logits), logits.log_softmax(-1))
    entropies = (
        impl.categorical_entropy(logits.requires_grad_()),
        torch.special.entr(logits.softmax(-1)).sum(-1),
    )
    torch.testing.assert_close(*entropies)
    assert torch.autograd.grad(entropies[0].sum(), logits)[0].isfinite().all()


def test_the_kl_has_second_derivatives_in_both_modes():
    logits = torch.linspace(-1, 2, 12, dtype=torch.float64).view(2, 2, 3)
    pair = [x.clone().requires_grad_() for x in (logits[0], logits[1].flip(-1))]
    assert torch.autograd.gradgradcheck(impl.categorical_kl, pair, check_fwd_over_rev=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_with_no_room_to_clip_the_first_step_is_still_the_policy_gradient(dtype):
    log_probs, advantages = (
        torch.zeros(2, dtype=dtype, requires_grad=True),
        torch.tensor([2, -4], dtype=dtype),
    )
    impl.ppo_clip_loss(log_probs, log_probs, advantages, 0).backward()
    assert log_probs.grad.tolist() == [-1, 2]


def test_a_ratio_that_overflows_costs_nothing_where_it_is_clipped_or_has_no_advantage():
    log_probs = torch.tensor([200.0, 200, 200, -math.inf], requires_grad=True)
    loss = impl.ppo_clip_loss(log_probs, torch.zeros(4), torch.tensor([4, 0, -0.0, -4]), 0.25)
    loss.backward()
    assert (loss.item(), log_probs.grad.tolist()) == (pytest.approx(-0.5), [0] * 4)


def test_grid_cells_with_their_own_counts_and_with_more_than_a_float_can_count():
    points, low, high = (
        torch.tensor([[0.75, 0.5, 9], [-math.inf, math.inf, 0]]),
        torch.zeros(3),
        torch.ones(3),
    )
    assert impl.grid_cell(points, low, high, [2, 5, 3]).tolist() == [23, 12]
    assert impl.grid_cell(points[:, 2:], low[:1], high[:1], 2**62 + 1).tolist() == [2**62, 0]


def test_shapes_that_were_accepted_do_not_excuse_others():
    q = torch.zeros(2, 3)
    for _ in range(2):
        check_axes(q=(q, "... A"), actions=(q[:, 0], "..."))
        with pytest.raises(ValueError, match="actions"):
            check_axes(q=(q, "... A"), actions=(q[0], "..."))
        with pytest.raises(ValueError, match="actions"):
            check_axes(q=(q, "... A"), actions=(q[:, 0], "A"))


def test_symbolic_shapes_are_checked_too():
    trace = make_fx(lambda values, advantages: impl.dueling_q(values, advantages), tracing_mode="symbolic")
    assert trace(torch.ones(2), torch.ones(2, 3))(torch.ones(4), torch.ones(4, 2)).tolist() == [[1, 1]] * 4
    with pytest.raises(ValueError, match="advantages"):
        trace(torch.ones(5), torch.ones(2, 3))


def test_huber_loss_with_no_weights_counts_every_row_alike():
    q = torch.tensor([[0.5, 9], [9, -4]], requires_grad=True)
    targets = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    loss = impl.huber_td_loss(q, torch.tensor([0, 1]), targets, None, 2)
    loss.backward()
    assert (loss.item(), loss.dtype) == ((0.125 + 6) / 2, torch.float32)
    assert (q.grad.tolist(), targets.grad) == ([[0.25, 0], [0, -1]], None)


def test_a_masked_nan_reaches_no_derivative_in_any_mode():
    values, mask = torch.tensor([1.0, math.nan, 3], dtype=torch.float64), torch.tensor([True, False, True])
    for derivative in (torch.func.jacrev, torch.func.jacfwd):
        assert derivative(impl.masked_mean)(values, mask).tolist() == [0.5, 0, 0.5]
    assert torch.func.hessian(lambda x: impl.masked_mean(x, mask) ** 2)(values)[0].tolist() == [0.5, 0, 0.5]
