import math

import pytest
import torch

import rlspec
from rlspec import impl
from tests.worked import worked


@pytest.mark.parametrize(
    ("reward", "discount", "due"),
    [
        # The atoms 0, 1 and 2 move to 1/4, 3/4 and 5/4.
        ("1/4", "1/2", ["7/16", "1/2", "1/16"]),
        (0, 1, ["1/2", "1/4", "1/4"]),
        (1, 1, [0, "1/2", "1/2"]),
        (1, 0, [0, 1, 0]),
        (2, 0, [0, 0, 1]),
        (-9, 1, [1, 0, 0]),
    ],
)
def test_categorical_projection(reward, discount, due):
    probs = [["1/2", "1/4", "1/4"]]
    worked(
        "categorical_projection", [due], probs=probs, rewards=[reward], discounts=[discount], v_min=0, v_max=2
    )


def test_categorical_cross_entropy():
    # The softmax is (1/4, 3/4).
    due = math.log(4) - math.log(3) / 2
    worked("categorical_cross_entropy", due, logits=[[0, math.log(3)]], target_probs=[["1/2", "1/2"]])


def test_quantile_huber_loss():
    # Level 1/4 has the errors 1 and 4, and level 3/4 has -1 and 2.
    # (1/4 * 1/2 + 1/4 * 7/2) / 2 + (1/4 * 1/2 + 3/4 * 3/2) / 2
    worked("quantile_huber_loss", "9/8", quantiles=[[0, 2]], targets=[[1, 4]], kappa=1)


def test_quantile_target_takes_one_action_where_the_curves_cross():
    crossing = [[-6, 10], [2, 4]]
    worked(
        "quantile_target",
        [[2, 3], [5, 5]],
        rewards=[1, 5],
        next_quantiles=[crossing, crossing],
        terminated=[False, True],
        gamma="1/2",
    )


def test_distributional_policy_evaluation():
    # State 0 earns 0 or 1 and then half of a return of 2. State 1 earns 0 and then half of 0 or of 2.
    worked(
        "distributional_policy_evaluation",
        [[0, "1/4", "3/4"], ["1/2", "1/2", 0]],
        probs=[[1, 0, 0], [0, 0, 1]],
        transitions=[[[0, 1], [0, 1]], [["1/2", "1/2"], [1, 0]]],
        rewards=[[0, 1], [0, 9]],
        policy=[["1/4", "3/4"], [1, 0]],
        gamma="1/2",
        v_min=0,
        v_max=2,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_top_of_any_support_is_the_last_atom(dtype):
    probs = torch.full((1, 51), 1 / 51, dtype=dtype)
    for top in range(1, 200):
        projected = impl.categorical_projection(probs, probs.new_full([1], top), probs.new_zeros(1), 0, top)
        assert projected[0, -1] == pytest.approx(1, abs=1e-5)


# The case that raises in float32 is right in float64.
@pytest.mark.parametrize(("dtype", "verdict"), [("float32", "unstable"), ("float64", "crashed")])
def test_the_check_finds_an_index_that_rounds_past_the_last_atom(dtype, verdict):
    def project(probs, rewards, discounts, v_min, v_max):
        atoms = torch.linspace(v_min, v_max, probs.shape[1], dtype=probs.dtype)
        spacing = (v_max - v_min) / (len(atoms) - 1)
        b = ((rewards[:, None] + discounts[:, None] * atoms).clamp(v_min, v_max) - v_min) / spacing
        share = b - b.floor()
        lower = torch.zeros_like(probs).scatter_add(1, b.floor().long(), probs * (1 - share))
        return lower.scatter_add(1, b.ceil().long(), probs * share)

    assert (
        rlspec.check(project, "categorical_projection", dtype=dtype, raises=False, save=False).verdict
        == verdict
    )


def test_the_projection_takes_linear_memory():
    # All pairs of atoms would take 16 TB.
    probs = torch.full((1, 2**21), 2.0**-21)
    assert torch.equal(impl.categorical_projection(probs, torch.zeros(1), torch.ones(1), -10, 10), probs)


def test_nan_stays_in_its_row_and_a_terminal_state_may_hold_it():
    probs = torch.tensor([[math.nan] * 3, [1, 0, 0], [1, 0, 0]])
    projected = impl.categorical_projection(
        probs, torch.tensor([1, math.nan, 2]), torch.tensor([0.0, 1, 1]), 0, 2
    )
    assert projected[[0, 2]].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert projected[1].isnan().any()


def test_an_atom_that_both_sides_rule_out_costs_nothing():
    logits = torch.tensor([[0, -math.inf]], requires_grad=True)
    loss = impl.categorical_cross_entropy(logits, torch.tensor([[1.0, 0.0]]))
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (0, [[0, 0]])


@pytest.mark.parametrize(("atoms", "v_max", "cause"), [(1, 1, "at least 2 atoms"), (3, 0, "v_max")])
def test_a_support_with_no_width_is_refused(atoms, v_max, cause):
    with pytest.raises(ValueError, match=cause):
        impl.categorical_projection(torch.ones(1, atoms), torch.ones(1), torch.ones(1), 0, v_max)


def test_the_classic_floor_and_ceiling_projection_is_named():
    def project(probs, rewards, discounts, v_min, v_max):
        top = probs.shape[1] - 1
        atoms = torch.linspace(v_min, v_max, top + 1)
        moved = (rewards[:, None] + discounts[:, None] * atoms).clamp(v_min, v_max)
        b = ((moved - v_min) / ((v_max - v_min) / top)).clamp(0, top)
        lower = torch.zeros_like(probs).scatter_add(1, b.floor().long(), probs * (b.ceil() - b))
        return lower.scatter_add(1, b.ceil().long(), probs * (b - b.floor()))

    report = rlspec.check(project, "categorical_projection", raises=False, save=False)
    assert (report.verdict, report.fault) == ("wrong", "lost-on-grid-points")
