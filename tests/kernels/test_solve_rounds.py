"""When the Numba search sweeps, solves or stops. Its loop runs as Python here, on scripted residuals."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest

from rlspec.impl.kernels.solve import numba_body


@pytest.fixture
def steps(monkeypatch):
    """The steps taken on `residuals`: "-" for a round of sweeps, and "S" for a solve."""

    def run(residuals, size=2, gamma=0.75, goal=1e-9, direct=True, records=()):
        taken, scripted = [], itertools.chain([1.0], residuals)
        for name, stand_in in {
            **dict.fromkeys(["list_entries", "back_up", "set_row", "weigh"], Mock(return_value=0)),
            "is_listed": lambda _: False,
            "_choose": lambda *_: (next(scripted), 1.0),
            "_raises": Mock(side_effect=records),
            "_sweep": lambda *_: taken.append("-"),
            "eliminate": lambda *_: taken.append("S"),
        }.items():
            monkeypatch.setattr(numba_body, name, stand_in)
        by_pair, by_state = [range(size), *np.ones((2, size))], [np.zeros(size, int), *np.ones((2, size))]
        arguments = [None], np.ones(size), gamma, goal, direct, 0.0, np.ones(size), by_pair, by_state, None
        numba_body._search.py_func(*arguments)
        return "".join(taken)

    return run


@pytest.mark.parametrize(
    ("residuals", "sweeps"),
    [([1] * 99, 7), ([1] + [3, 2] * 50, 7), ([1, 2, 2, 2] + [0.5] * 99, 11)],
    ids=["level", "falling, but not to a record", "a late record"],
)
def test_sweeps_get_as_many_idle_rounds_as_the_states_plus_the_horizon(steps, residuals, sweeps):
    assert steps(residuals, direct=False) == "-" * sweeps


@pytest.mark.parametrize(("last", "goal"), [(0.25, 0.25), (2.0**-50, 0), (np.inf, 0), (np.nan, 0)])
def test_a_residual_that_is_at_the_goal_at_rounding_or_not_finite_ends_the_search(steps, last, goal):
    assert steps([1, 0.5, last], goal=goal, direct=False) == "--"


def test_once_begun_solves_go_on_until_no_state_sets_a_record(steps):
    assert steps([1, 1, 1e-7, 2e-9, 1], records=[True, True, False]) == "-SSS"


@pytest.mark.parametrize(("goal", "taken"), [(1 / 8, "--"), (1 / 9, "-S")])
def test_sweeps_go_on_if_at_their_rate_they_will_be_done_for_the_price_of_a_solve(steps, goal, taken):
    # For two states a solve costs one round, and two more halvings would leave 1/8.
    assert steps([1, 0.5, 0], goal=goal, records=[True]) == taken


def test_the_larger_the_mdp_the_longer_a_solve_is_put_off(steps):
    delays = [steps([1] * 99, size, records=[False]).index("S") for size in (2, 64, 256)]
    assert 1 == delays[0] < delays[1] < delays[2] < 32


@pytest.mark.parametrize(
    ("changes", "shift"),
    [([0.25, 2], 1), ([-0.25, -2], -8), ([-0.25, 0.5], 0), ([0, 2], 0), ([-2, 0], 0)],
    ids=str,
)
def test_a_round_ends_on_the_least_constant_that_all_changes_share_and_half_the_rest(
    changes, shift, monkeypatch
):
    monkeypatch.setattr(numba_body, "back_up", lambda *given: np.add(given[3], changes, out=given[-1]))
    values = np.empty(2)
    numba_body._sweep.py_func(None, None, 0.75, np.ones(2), [0, 1], 3, 0.0, values, np.zeros(2))
    assert values.tolist() == [2 * change + shift + (change - shift / 4) / 2 for change in changes]
