"""The solvers' certificates, piece by piece: each allows for all that can go wrong, and for little more."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from rlspec import impl
from rlspec.impl.kernels.solve import certified, operator, plain
from rlspec.impl.kernels.solve.certified import Task
from tests.kernels.spies import spy
from tests.kernels.test_solve import KINDS, exact_error, model
from tests.kernels.test_solve_work import doubles

ROUNDOFF = 2.0**-53


def loop(*rewards, mass=1, dtype=torch.float64):
    """A batch of MDPs, each of one state that pays its reward and stays."""
    rewards = torch.tensor(rewards, dtype=dtype).view(-1, 1, 1)
    return mass * torch.ones_like(rewards)[..., None], rewards


def searches_end_on(monkeypatch, *answers):
    """The first searches give these values, truly measured. Returns the calls of all searches."""
    search, answers = operator.search, list(answers)

    def stopped_early(transitions, rewards, gamma, goal, direct, alpha):
        if not answers:
            return search(transitions, rewards, gamma, goal, direct, alpha)
        values = doubles(answers.pop(0)).view(rewards.shape[:-1])
        return plain.search(transitions.double(), rewards.double(), gamma, math.inf, direct, alpha, values)

    monkeypatch.setattr(operator, "search", stopped_early)
    return spy(monkeypatch, operator, "search").call_args_list


@pytest.mark.parametrize("terms", [1, 1000])
def test_the_excess_allows_for_a_rounding_in_each_addition_and_a_few_more(terms):
    for residual, size in [(0, 3), (3, 0), (3, 3)]:
        excess, gap = certified._excess_and_gap((residual, size, 0.5, terms), 4, Task(0.5))
        # A sum of n products errs by n roundoffs. The discount, the reward and the difference add one each.
        assert terms + 3 <= (excess - residual) / ((size + residual) * ROUNDOFF) <= terms + 32
        assert terms <= (0.75 - gap) / (0.25 * ROUNDOFF) <= terms + 32


def test_the_excess_allows_for_underflow():
    assert 2.0**-1022 < certified._excess_and_gap((0, 0, 1, 1), 1, Task(0.5))[0] < 1e-290


@pytest.mark.parametrize("actions", [1, 1000])
def test_the_excess_allows_for_the_rounding_of_the_entropy(actions):
    excess, _ = certified._excess_and_gap((0, 0, 1, 1), actions, Task(0.5, alpha=8))
    # Each action's exponential is rounded and added, and their logarithm is at most log(actions).
    assert 2 * actions + 8 <= excess / (8 * (1 + math.log(actions)) * ROUNDOFF) <= 2 * actions + 80


def test_a_soft_maximum_of_many_actions_is_certified_less_finely():
    transitions, rewards = torch.zeros(1, 1, 1000, 1).double(), torch.zeros(1, 1, 1000).double()
    impl.soft_values(transitions[:, :, :1], rewards[:, :, :1], 0.5, 1, 1e-12)
    with pytest.raises(ValueError, match="cannot certify"):
        impl.soft_values(transitions, rewards, 0.5, 1, 1e-12)


def test_a_gamma_within_rounding_of_1_is_refused_or_has_a_finite_bound():
    refused = 0
    for steps in range(1, 41):
        try:
            impl.optimal_policy(*loop(1), 1 - steps * ROUNDOFF)
        except ValueError:
            refused += 1
        else:
            assert impl.policy_iteration(*loop(1), 1 - steps * ROUNDOFF, return_bound=True)[2].isfinite()
    assert 0 < refused < 40


@pytest.mark.parametrize("mass", [1, 0.5])
def test_the_bound_is_the_error_itself_where_a_state_only_loops(mass, monkeypatch):
    best = 1 / (1 - 0.75 * mass)
    searches = searches_end_on(monkeypatch, [best - 0.25, best + 0.5])
    _, bound = impl.optimal_values(*loop(1, 1, mass=mass), 0.75, 0.6, return_bound=True)
    assert bound.tolist() == pytest.approx([0.25, 0.5], rel=1e-12)
    assert len(searches) == 1


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("error", "again"), [(0.49, False), (0.51, True)])
def test_values_that_miss_tol_are_searched_again_and_others_cost_no_more(error, again, batched, monkeypatch):
    arrays = loop(1, 1) if batched else [x[0] for x in loop(1)]
    searches = searches_end_on(monkeypatch, [4, 4 - error] if batched else [4 - error])
    checked = spy(monkeypatch, certified, "_certified")
    values = impl.optimal_values(*arrays, 0.75, 0.5)
    assert values.min().item() == pytest.approx(4 if again else 4 - error, abs=1e-3)
    assert (len(searches), checked.called) == (1 + again, again)


def test_with_no_tol_finite_values_need_no_certificate(monkeypatch):
    checked = spy(monkeypatch, certified, "_certified")
    assert len(certified.solve(*model("uniform", 3, 2, 2), Task(0.5))) == 2
    assert not checked.called


def test_a_search_aims_at_half_of_tol_and_a_second_far_below_it(monkeypatch):
    searches = searches_end_on(monkeypatch, [0])
    assert len(impl.value_iteration(*loop(1), 0.75, 0.5)) == 2
    (*_, first, first_direct, _), (*_, second, second_direct, _) = (call.args for call in searches)
    # A residual of r leaves an error of r / (1 - gamma).
    assert (4 * first, first_direct, second_direct) == (0.25, False, False)
    assert 0.5 / 2000 < 4 * second < 0.5 / 1000


@pytest.mark.parametrize("return_bound", [False, True])
def test_a_result_that_rounding_would_take_past_tol_is_searched_again(return_bound, monkeypatch):
    # bfloat16 has 256 and 258. The search is 1.25 off, which rounding would make 2.
    searches_end_on(monkeypatch, [257.25])
    task = Task(0.5, 1.5, return_bound=return_bound)
    assert certified.solve(*loop(128, dtype=torch.bfloat16), task)[0].item() == 256


def test_a_rounding_that_no_search_could_bring_within_tol_costs_no_second_one(monkeypatch):
    searches = searches_end_on(monkeypatch, [256.75])
    transitions, rewards = loop(1, dtype=torch.bfloat16)
    _, bound = impl.optimal_values(transitions, rewards, 1 - 1 / 256.875, 0.5, return_bound=True)
    assert (bound.item(), len(searches)) == (pytest.approx(0.875), 1)


def test_a_second_search_that_falls_short_is_refused_with_its_figures(monkeypatch):
    searches_end_on(monkeypatch, [-1000, 2], [-200, 0])
    message = r"tol=1.0: in float64, values as large as 1.2e\+03 are certain only to 800. Pass a larger tol$"
    with pytest.raises(ValueError, match=message):
        impl.optimal_values(*loop(-1000, 1), 0.5, 1)


def test_the_second_bound_is_its_own_error_and_the_rounding_of_the_sum(monkeypatch):
    searches_end_on(monkeypatch, [0], [7.75])
    assert impl.optimal_values(*loop(2), 0.75, 0.5, return_bound=True)[1].item() == pytest.approx(0.25)


def test_rows_too_heavy_for_exact_products_are_not_refined(monkeypatch):
    searches_end_on(monkeypatch, [0])
    assert impl.optimal_values(*loop(17, mass=15), 1 / 32, 1e-9).item() == pytest.approx(32)
    searches_end_on(monkeypatch, [0])
    with pytest.raises(ValueError, match="certain only to inf"):
        impl.optimal_values(*loop(17, mass=16), 1 / 32, 1e-9)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            loop(1, math.nan),
            "^the values are not finite: look for NaN or infinity in transitions and rewards$",
        ),
        (loop(1, mass=2), "sums to 2 in magnitude, so at gamma=0.5 the values need not be finite$"),
        (loop(1, 4e4, dtype=torch.float16), r"^values as large as 8e\+04 overflow torch.float16$"),
    ],
)
def test_a_refusal_names_its_cause(arrays, message):
    with pytest.raises(ValueError, match=message):
        impl.optimal_policy(*arrays, 0.5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_advantages_are_far_more_accurate_than_the_values(kind, scale):
    (transitions, rewards), gamma = model(kind, 4, 2), 1 - 2**-20
    rewards *= scale
    values = impl.policy_iteration(transitions, rewards, gamma)[0]
    advantages, slack = certified._advantages(transitions, rewards, values, gamma)
    p, r, v, found = (
        np.frompyfunc(Fraction, 1, 1)(x.numpy()) for x in (transitions, rewards, values, advantages)
    )
    due = r + Fraction(gamma) * (p * v[:, None, None]).sum(-1) - v[..., None]
    assert (abs(found - due) <= slack.numpy()[:, None, None] + 16 * ROUNDOFF * abs(due)).all()
    assert (slack < 1e-3 * ROUNDOFF * values.abs().amax(-1) + 32 * ROUNDOFF * scale).all()


@pytest.mark.parametrize(
    ("mass", "reward", "value", "rounded"),
    [
        (0, 8, 8, 8),  # The reward cancels the value.
        (1, 0, 8, 6),  # The discount takes 6 from the next value.
        (1, 6, 8, 12),
        (0, -1e9, 0, 0),  # A fine errs only in proportion to its advantage.
        (0, 8, 5, 8),
        (0, 8, 4, 0),
        (1, -math.inf, 8, 0),
    ],
)
def test_the_slack_of_advantages_is_a_few_roundings_of_what_cancels(mass, reward, value, rounded):
    _, slack = certified._advantages(*loop(reward, 0, mass=mass), doubles([[value], [0]]), 0.25)
    assert 7 * rounded <= slack[0] / ROUNDOFF <= 9 * rounded + 0.01
    assert slack[1] < 1e-100


@pytest.mark.parametrize("size", [1, 32, 100])
def test_the_slack_allows_for_the_products_of_trailing_bits(size):
    values = torch.full((size,), 8.0).double()
    _, slack = certified._advantages(torch.zeros(size, 1, size), torch.zeros(size, 1).double(), values, 0.5)
    # Each trailing part is below 2^-24 of the whole. A row has `size` of its own, and meets the values'
    # with a mass under 16.
    trailing = 8 * (size + 32) * 2.0**-24
    assert (size + 2) * trailing <= slack / ROUNDOFF <= 4.1 * (size + 32) * trailing


@pytest.mark.parametrize("gamma", [0.3, 0.9])
def test_a_refined_bound_covers_the_last_rounding(gamma, monkeypatch):
    arrays = [x[0] for x in loop(1)]
    searches_end_on(monkeypatch, [1 / (1 - gamma) + 1e-9])
    values, bound = impl.optimal_values(*arrays, gamma, 1e-13, return_bound=True)
    assert exact_error(values, *arrays, gamma) <= bound.item() < 24 * ROUNDOFF / (1 - gamma)


@pytest.mark.parametrize("place", [0, 1])
def test_derivatives_are_the_optimal_policys_however_loose_tol_is(place):
    # The first state may take 1/8 and end, or move to one that pays 1/16 for ever. One step favours ending.
    transitions = doubles([[[0, 0], [0, 1]], [[0, 1], [0, 1]]])
    rewards = doubles([[1 / 8, 0], [1 / 16, 0]])
    leaf = (transitions, rewards)[place].requires_grad_()
    values, _ = impl.value_iteration(transitions, rewards, 0.875, 100)
    visits, best = doubles([[0, 1], [7, 0]]), doubles([7 / 16, 1 / 2])
    due = (0.875 * visits[..., None] * best, visits)[place]
    torch.testing.assert_close(torch.autograd.grad(values[0], leaf)[0], due)


def test_soft_values_have_a_third_derivative():
    # With no future, V = log(1 + exp(r)), whose slope is the logistic function p.
    reward = doubles(1).requires_grad_()
    derivative = impl.soft_values(torch.zeros(1, 2, 1), torch.stack([reward, 0 * reward])[None], 0.5, 1, 1e-9)
    for _ in range(3):
        (derivative,) = torch.autograd.grad(derivative, reward, create_graph=True)
    p = 1 / (1 + math.exp(-1))
    assert derivative.item() == pytest.approx(p * (1 - p) * (1 - 2 * p))


@pytest.mark.parametrize(("alpha", "solves"), [(0.0, 1), (0.5, 2)])
def test_derivatives_cost_one_linear_solve_or_two_if_soft(alpha, solves, monkeypatch):
    (transitions, rewards), solved = loop(1), spy(monkeypatch, plain, "greedy_values")
    certified.solve(transitions, rewards.requires_grad_(), Task(0.5, alpha=alpha))
    assert solved.call_count == solves
