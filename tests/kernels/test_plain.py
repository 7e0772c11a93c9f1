"""The plain-torch forms by themselves: all that a device with no kernel has, and the bodies' yardstick."""

import math
from fractions import Fraction

import pytest
import torch

from rlspec import reference
from rlspec.impl.kernels import losses
from rlspec.impl.kernels.nearest import plain as nearest
from rlspec.impl.kernels.scan import plain as scan
from rlspec.impl.kernels.scan.layout import Scan
from tests.kernels.rowwise_cases import KERNELS, LOSSES, inputs, operator_numbers, results
from tests.kernels.spies import Results, spy

every_operator = pytest.mark.parametrize("name", KERNELS)


def plainly(name, arrays, numbers):
    return KERNELS[name].plain(*arrays, *operator_numbers(name, numbers))


@every_operator
@pytest.mark.parametrize("partners", [1, 3, 16])
def test_equals_the_reference_in_blocks_of_any_size(name, partners, monkeypatch):
    monkeypatch.setattr(losses, "PARTNERS", partners)
    arrays, numbers = inputs(name, (2, 6), ends=0.03, number=0.75)
    exact = getattr(reference, name)(*(x.tolist() for x in arrays), *map(Fraction, numbers))
    due = float(exact) if name in LOSSES else [[float(x) for x in row] for row in exact]
    torch.testing.assert_close(
        plainly(name, arrays, numbers), torch.tensor(due, dtype=torch.float64), rtol=1e-13, atol=1e-14
    )


@every_operator
def test_keeps_the_device_and_dtype_of_its_inputs_whatever_the_defaults(name):
    arrays, numbers = inputs(name, (2, 5), torch.float32)
    due = plainly(name, arrays, numbers)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            found = plainly(name, arrays, numbers)
    finally:
        torch.set_default_dtype(torch.float32)
    assert due.dtype == torch.float32
    torch.testing.assert_close(found, due, rtol=0, atol=0)


@every_operator
def test_a_row_needs_no_batch_axis(name):
    arrays, numbers = inputs(name, (6,), ends=0)
    batched = plainly(name, [x[None] for x in arrays], numbers)
    torch.testing.assert_close(plainly(name, arrays, numbers), batched.squeeze(0))


def test_an_atom_that_both_sides_rule_out_costs_nothing():
    logits, target = torch.tensor([[0, 0, -math.inf]]), torch.tensor([[1.0, 0, 0]])
    assert plainly("categorical_cross_entropy", [logits, target], []).item() == pytest.approx(math.log(2))


def test_a_terminal_row_ignores_its_distribution_and_a_nan_reward_stays_in_its_row():
    probs, rewards = torch.full((2, 3), math.nan), torch.tensor([0.25, math.nan])
    projected = plainly("categorical_projection", [probs, rewards, torch.zeros(2)], [0, 2])
    assert projected[0].tolist() == [0.75, 0.25, 0]
    assert projected[1].isnan().any()


@pytest.mark.parametrize(("error", "curvature"), [(-2, 0), (-0.5, 0.25), (0, 0.25), (0.5, 0.75), (2, 0)])
def test_a_quantile_curves_by_its_tilt_within_kappa(error, curvature):
    def loss(quantiles):
        return plainly("quantile_huber_loss", [quantiles, torch.zeros(1)], [1.0])

    assert torch.autograd.functional.hessian(loss, torch.tensor([error, 9.0]))[0, 0] == curvature


def test_lql_on_one_pair_of_steps():
    q, next_values, rewards = torch.tensor([[0.0, 5], [2, 4], [1, 2]])
    flags = torch.zeros(2, dtype=torch.bool)
    # The targets are 2 and 4. The first q is 3 below 1 + 4 / 2, and the second 3 above the value before it.
    loss = plainly("lql_loss", [q, next_values, rewards, flags, flags], [0.5, 10])
    assert loss.item() == (2**2 + 1**2) / 2 + 10 * (3**2 + 3**2)


@pytest.mark.parametrize("name", ["lql_loss", "lql_chunked_loss"])
@pytest.mark.parametrize("ends", [0, 0.1])
def test_the_curvature_of_lql_is_the_rate_at_which_its_slope_changes(name, ends):
    (q, *others), numbers = inputs(name, (1, 4), ends=ends, number=0.75)
    loss = KERNELS[name].plain
    numbers, held = operator_numbers(name, numbers), q.clone().requires_grad_()
    (slope,) = torch.autograd.grad(loss(held, *others, *numbers), held, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), held)
    # Each term reads one q, so that all can move at once.
    above, below = (results(name, [q + step, *others], numbers, loss)[1] for step in (1e-6, -1e-6))
    torch.testing.assert_close(curvature, (above - below) / 2e-6, rtol=0, atol=1e-7)


def test_a_long_discount_is_rounded_once():
    steps, gamma = 200, 0.999
    q, rewards, flags = torch.zeros(1, 1), torch.zeros(1, steps), torch.zeros(1, steps, dtype=torch.bool)
    rewards[0, -1] = 1
    loss = plainly("lql_chunked_loss", [q, q[0], rewards, flags, flags], [gamma, 0, steps])
    assert loss.item() == pytest.approx(gamma ** (2 * steps - 2), rel=3e-7)


@pytest.mark.parametrize(("steps", "rounds"), [(1, 0), (2, 1), (8, 3), (9, 4)])
def test_doubling_takes_log2_rounds(steps, rounds, monkeypatch):
    composed, ones = spy(monkeypatch, scan, "_compose"), torch.ones(steps)
    assert scan.solve_by_doubling(ones, ones).tolist() == list(range(steps, 0, -1))
    assert composed.call_count == rounds
    ones, flags = torch.ones(20), torch.zeros(20, dtype=torch.bool)
    (returns,) = scan.evaluate(Scan("n_step", ones, None, 0 * ones, None, flags, flags, n=steps))
    assert (returns[0], composed.call_count) == (steps, 2 * rounds)


def test_a_scan_is_rounded_to_the_dtype_of_its_rewards():
    offsets, decays = torch.tensor([[1, 2, 4], [0.5, 0.25, 9]], dtype=torch.bfloat16)
    (solution,) = scan.evaluate(Scan("linear", offsets, decays))
    assert (solution.tolist(), solution.dtype) == ([2.5, 3, 4], torch.bfloat16)
    (returns,) = scan.evaluate(Scan("discounted", offsets, None, decays, None, decays < 0, decays < 0, 0.5))
    assert (returns.tolist(), returns.dtype) == ([4.125, 6.25, 8.5], torch.bfloat16)


def test_the_closest_point_is_an_int64_index_or_minus_1():
    indices = nearest.closest(torch.tensor([[3.0], [math.nan], [1]]), torch.tensor([[0.0], [2]]))
    torch.testing.assert_close(indices, torch.tensor([1, -1, 0]))


@pytest.mark.parametrize(("device", "pairs"), [("cpu", 2**18), ("meta", 2**25)])
def test_distances_are_held_a_megabyte_at_a_time_or_enough_to_fill_a_gpu(device, pairs):
    others = torch.zeros(pairs // 4, 1, device=device)
    with Results() as made:
        nearest.closest(others[:9], others)
    assert max(x.numel() for x in made.tensors) == pairs


@pytest.mark.parametrize(("count", "heights"), [(1, [4, 1]), (2, [2, 2, 1]), (5, [1] * 5)])
def test_a_block_of_distances_has_at_least_one_row(count, heights, monkeypatch):
    monkeypatch.setattr(nearest, "_CPU_PAIRS", 4)
    blocks = nearest._squared_distances(torch.zeros(5, 1), torch.zeros(count, 1))
    assert [len(squares) for _, squares in blocks] == heights
