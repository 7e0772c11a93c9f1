import pytest
import torch

from rlspec import impl


def test_half_precision_rewards_do_not_round_gamma():
    # All the mass is on the atom at 1, and 0.9 of it stays there.
    one = torch.ones(1, 1)
    probs = impl.distributional_policy_evaluation(
        torch.tensor([[0.0, 1]]), one[None], 0 * one.bfloat16(), one, 0.9, 0, 1
    )
    assert probs[0].tolist() == pytest.approx([0.1, 0.9])
