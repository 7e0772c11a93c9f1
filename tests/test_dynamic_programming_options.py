import pytest
import torch
from flint import arb

from rlspec import impl, reference
from rlspec.impl.kernels.solve import operator
from tests.refusals import refused

# Two states that stay where they are, with one action each.
STAY, PAID = torch.eye(2, dtype=torch.float64)[:, None], torch.tensor([[1.0], [2]], dtype=torch.float64)
SOLVERS = {"optimal_values": (), "soft_values": (1,), "value_iteration": ()}


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (
            lambda: impl.occupancy_measure(STAY.to_sparse(), PAID, PAID[:, 0], 0.5),
            "transitions must be dense here: call to_dense()",
        ),
        (
            lambda: impl.optimal_policy(STAY.to_sparse().requires_grad_(), PAID, 0.5),
            "sparse transitions carry no gradients: detach every input, or call to_dense()",
        ),
        (
            lambda: impl.optimal_policy(STAY.to_sparse(), PAID[None], 0.5),
            "rewards must have axes [S, A], got shape (1, 2, 1)",
        ),
        (
            lambda: impl.optimal_policy(STAY[:, :0], PAID[:, :0], 0.5),
            "rewards must have a state and an action, got shape (2, 0)",
        ),
    ],
)
def test_each_refusal(act, message):
    with refused(message):
        act()


def test_swept_values_keep_the_rewards_dtype():
    values = impl.policy_values(STAY.float().to_sparse(), PAID.float(), torch.ones(2, 1), 0.5)
    torch.testing.assert_close(values, torch.tensor([2.0, 4]))


@pytest.mark.parametrize("name", SOLVERS)
def test_each_solver_refuses_a_tol_that_it_cannot_certify(name):
    with pytest.raises(ValueError, match="tol"):
        getattr(impl, name)(STAY, PAID / 3, 0.9, *SOLVERS[name], 1e-300)


def test_the_reference_takes_rewards_that_are_balls():
    assert reference.optimal_policy([[[1], [1]]], [[1, arb(2).sqrt()]], 0.5) == [1]


def test_value_iteration_only_sweeps_however_slowly_the_chain_mixes(monkeypatch):
    monkeypatch.setattr(torch.linalg, "solve_ex", None)
    monkeypatch.setattr(operator, "_suits_kernel", lambda *_: False)
    values, _ = impl.value_iteration(STAY, PAID, 0.99, 1e-6)
    torch.testing.assert_close(values, 100 * PAID[:, 0], rtol=0, atol=1e-6)


def test_a_sparse_float32_chain_is_mixed_in_float64():
    # Each row sums to 3 float32(1/3) 0.9999, and 1 / (1 - that) magnifies a rounding ten thousand times.
    transitions, policy = torch.full((1, 3, 1), 0.9999), torch.full((1, 3), 1 / 3)
    values = impl.policy_values(transitions.to_sparse(), torch.ones(1, 3), policy, 1 - 1e-6)
    weight = 3 * policy[0, 0].item()
    assert values.item() == pytest.approx(weight / (1 - (1 - 1e-6) * weight * transitions[0, 0, 0].item()))
