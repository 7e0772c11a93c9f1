"""Where a reference allows more than its own roundings, it allows that much and no more.

Each test is named after its family. The inputs make the term in question the whole bound, or nearly.
"""

import math

import numpy as np
import pytest
from flint import arb

from rlspec import arithmetic as nx
from rlspec import reference
from rlspec.arithmetic.dual import Dual
from rlspec.arithmetic.rounded import Rounded
from rlspec.reference import dynamic_programming

UNIT = 2.0**-40


@pytest.fixture(autouse=True)
def _among_scalars():
    with nx.scalars():
        yield


def rounded(numbers, unit=UNIT):
    return nx.each(lambda x: Rounded(float(x), 0.0, unit), numbers)


def roundings(number):
    return number.radius / UNIT


@pytest.mark.parametrize("far", [-1000, 1000])
def test_offline_an_expectile_is_due_to_the_spacing_at_the_furthest_sample(far):
    (root,) = reference.expectile(*rounded([[[far, 0]], [[0, 1]], 0.75]))
    assert roundings(root) == pytest.approx(1000)


@pytest.mark.parametrize("reward", [2.0**-6, 8])
def test_offline_sweeps_add_up_the_spacing_at_the_largest_logged_q(reward):
    # V = 0, so the logged Q are the rewards. Nothing is logged in the second state.
    model = rounded([[[[1, 0]] * 3, [[0, 1]] * 3], [[reward, -reward, 99], [99] * 3]])
    counts, gamma = nx.lift([[1, 1, 0], [0, 0, 0]]), rounded(0.75)
    values = reference.iql_fixed_point(*model, counts, gamma, nx.lift(0.5))
    solved = reference.policy_values(*model, nx.each(lambda count: count / 2, counts), gamma)
    assert roundings(values[0]) - roundings(solved[0]) == pytest.approx(reward / (1 - 0.75))


MATRIX, VECTOR = np.diag([2, 3, 5, 8, 13]).tolist(), [1, 1, 1, 1, 1]


def iterate(steps, *tol):
    return reference.conjugate_gradient(*rounded([MATRIX, VECTOR], 0.0), steps, *tol)


@pytest.mark.parametrize("steps", [4, 6])
def test_policy_gradient_a_long_search_may_be_as_far_off_as_after_half_its_steps(steps):
    error = np.array([x.mid for x in iterate(steps // 2)]) - 1 / np.diag(MATRIX)
    # An error's length is at most its energy norm over the root of the least eigenvalue, 2.
    due = 2 * math.sqrt(error @ MATRIX @ error / 2)
    assert [x.radius for x in iterate(steps, 0.5)] == pytest.approx([due + 0.5 / 2] * 5)


def test_policy_gradient_a_short_search_is_allowed_only_its_tol():
    assert [iterate(3)[0].radius, iterate(3, 0.5)[0].radius] == pytest.approx([0, 0.5 / 2])


def test_policy_gradient_a_finished_search_is_due_to_the_condition_number():
    _, idle = reference.conjugate_gradient(*rounded([[[2, 0], [0, 16]], [1 / 32, 0]]), 9)
    assert roundings(idle) == pytest.approx(8 / 64)


def test_continuous_control_an_epsilon_costs_the_slope_half_a_rounding_and_its_derivative_one():
    u, epsilon = Dual.variable(rounded(20), "u"), 1e-6
    (log_prob,) = reference.tanh_gaussian_log_prob([[u]], *rounded([[[20]], [[0]]]), epsilon)
    found = [roundings(x) * epsilon for x in (log_prob.value, log_prob.partials["u"])]
    assert found == pytest.approx([1 / 2, 1], rel=1e-2)


@pytest.mark.parametrize("name", ["value_iteration", "optimal_values", "soft_values"])
def test_dynamic_programming_a_solver_is_allowed_its_tol_and_by_default_none(name):
    def allowed(**tol):
        alpha = [1] * (name == "soft_values")
        found = getattr(reference, name)(*rounded([[[[1]]], [[1]], 0.5, *alpha]), **tol)
        return np.ravel(found)[0].radius

    assert [allowed(), allowed(tol=0.25)] == pytest.approx([0, 0.25], abs=1e-9)


def test_dynamic_programming_the_soft_policy_is_enclosed_however_early_its_search_stops(monkeypatch):
    # The first state chooses between a state that pays 1 for ever and one that pays nothing.
    model = [[[0, 1, 0], [0, 0, 1]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2], [[0, 0], [1, 1], [0, 0]]
    monkeypatch.setattr(dynamic_programming, "_SOFT_RESIDUAL", math.inf)
    (_, worse), *_ = dynamic_programming._soft_log_policy(*nx.each(arb, [*model, 0.99, 0.5]))
    assert worse.contains(-0.99 * 100 / 0.5)
