import pytest
import torch

from rlspec import impl, reference
from tests.refusals import refused


@pytest.mark.parametrize(("ensemble", "due"), [("mean", [[3, 7]]), ("min", [[2, 6]])])
def test_the_best_candidate_is_scored_by_the_mean_or_the_least_of_the_critics(ensemble, due):
    q = torch.tensor([[[[0.0, 1], [0, 1]], [[1, 0], [1, 0]]]])
    q_target = torch.tensor([[[[9.0, 2], [9, 4]], [[6, 0], [8, 0]]]])
    assert impl.best_of_n(q, q_target, ensemble).tolist() == due


def test_an_unknown_ensemble_is_refused():
    with refused("ensemble must be one of mean, min, got 'max'"):
        impl.best_of_n(torch.ones(1, 1), torch.ones(1, 1), "max")


def test_bounds_reach_along_the_last_axis_whatever_the_others_are():
    paid, live = torch.ones(1, 1, 5), torch.zeros(1, 1, 5, dtype=torch.bool)
    lower, _ = impl.tightening_bounds(paid, 0 * paid, paid, live, live, 1, 9)
    assert lower.tolist() == [[[5, 4, 3, 2, -torch.inf]]]


def test_each_window_has_its_discounted_rewards_and_the_discount_after_them():
    found = reference.tightening.windows([1, 2, 4], [False, True, False], 0.5, 2)
    assert list(found) == [(0, 0, 1, 0.5), (1, 1, 2, 0.5), (0, 1, 2, 0.25), (2, 2, 4, 0.5)]
