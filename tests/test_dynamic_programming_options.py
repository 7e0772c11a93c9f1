import pytest
import torch
from flint import arb

from rlspec import impl, reference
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
