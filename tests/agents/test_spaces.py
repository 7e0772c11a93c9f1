"""Between an environment's units and an agent's."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence

from rlspec.impl.agents.spaces import Spaces
from tests.agents.helpers import Counting, refused


def test_actions_are_scaled_to_each_dimensions_own_bounds():
    low, high = (
        np.array([[10, -np.inf], [0, 3]], np.float32),
        np.array([[20, np.inf], [np.inf, 3]], np.float32),
    )
    spaces = Spaces(Discrete(1), Box(low, high))
    taken = spaces.to_env(np.array([[0, 7, 7, 1], [5, -7, -7, 0]]))
    assert taken.tolist() == [[[15, 7], [7, 3]], [[20, -7], [0, 3]]]
    assert spaces.from_env(taken).tolist() == [[0, 7, 7, 0], [1, -7, 0, 0]]
    assert not spaces.bounded


def test_the_ends_of_a_bounded_box_are_minus_one_and_one():
    spaces = Spaces(Discrete(1), Box(np.float32([-3, 1]), np.float32([5, 2])))
    own, theirs = np.array([[-1, 1], [0.5, -0.5]]), np.array([[-3, 2], [3, 1.25]])
    assert (spaces.action_size, spaces.discrete, spaces.bounded, spaces.envs) == (2, False, True, 1)
    np.testing.assert_array_equal(spaces.to_env(own), theirs.astype(np.float32), strict=True)
    np.testing.assert_array_equal(spaces.from_env(theirs), own.astype(np.float32), strict=True)


def test_a_dimension_with_one_value_is_shifted_but_not_scaled():
    assert Spaces(Discrete(1), Box(3, 3, (1,))).from_env(np.array([[3.5]])).tolist() == [[0.5]]


def test_a_box_of_one_number_has_no_axis():
    spaces = Spaces(Box(0, 9, ()), Box(0, 4, ()))
    assert spaces.to_env(np.array([[0.5], [0]])).tolist() == [3, 2]
    assert spaces.from_env(np.array([3, 2])).tolist() == [[0.5], [0]]
    assert spaces.encode([7, 8]).tolist() == [[7], [8]]


def test_bounds_are_not_rounded_on_the_way():
    # Halving this range in float16 would put its centre at 1024 rather than 1024.5.
    spaces = Spaces(Discrete(1), Box(1, 2048, (1,), np.float16))
    assert spaces.from_env(np.array([[1], [2048]], np.float16)).tolist() == [[-1], [1]]


@pytest.mark.parametrize("start", [0, -5])
def test_discrete_actions_are_counted_from_zero(start):
    spaces = Spaces(Discrete(1), Discrete(3, start=start))
    assert (spaces.action_size, spaces.discrete, spaces.bounded) == (3, True, False)
    assert spaces.to_env(np.array([0, 2])).tolist() == [start, start + 2]
    np.testing.assert_array_equal(spaces.from_env(np.float32([start + 2])), np.int64([2]), strict=True)


@pytest.mark.parametrize(
    ("space", "observations", "rows"),
    [
        (Discrete(3, start=-1), [1, -1], [[0, 0, 1], [1, 0, 0]]),
        (Box(0, 9, (2, 2), int), [[[1, 2], [3, 4]]], [[1, 2, 3, 4]]),
        (Dict(a=Discrete(2), b=Box(0, 9, (1,))), [{"a": 1, "b": np.array([7.0])}], [[0, 1, 7]]),
    ],
)
def test_observations_become_flat_float32_rows(space, observations, rows):
    spaces = Spaces(space, Discrete(1))
    assert spaces.observation_size == len(rows[0])
    np.testing.assert_array_equal(spaces.encode(observations), np.float32(rows), strict=True)


def test_random_actions_are_uniform_in_the_agents_units():
    rng = np.random.default_rng(0)
    choices = Spaces(Discrete(1), Discrete(3, start=5)).random_actions(rng, 3000)
    assert np.bincount(choices) == pytest.approx([1000] * 3, rel=0.1)
    points = Spaces(Discrete(1), Box(10, 20, (1, 2))).random_actions(rng, 3000)
    assert (points.shape, points.dtype) == ((3000, 2), np.float32)
    assert np.quantile(points, [0, 0.25, 0.5, 1]) == pytest.approx([-1, -0.5, 0, 1], abs=0.05)


def test_a_list_of_environments_shares_its_spaces():
    assert [Spaces.of(x).envs for x in (Counting(), (Counting(), Counting(), Counting()))] == [1, 3]
    box = Counting.observation_space
    with refused(
        f"expected observations {box} and actions Discrete(2, start=5), "
        f"but the environment has {box} and Discrete(3)"
    ):
        Spaces.of([Counting(), Counting(Discrete(3))])


@pytest.mark.parametrize(
    "make", [list, lambda: [Counting(), "CartPole-v1"], lambda: gym.make_vec("CartPole-v1")]
)
def test_anything_but_environments_is_refused(make):
    with refused(f"expected a gymnasium.Env or a list of them, not {(given := make())!r}"):
        Spaces.of(given)


def test_one_environment_cannot_fill_two_places_even_in_a_wrapper():
    with refused("the list holds one environment twice; make a new one for each place"):
        Spaces.of([env := Counting(), gym.Wrapper(env)])


@pytest.mark.parametrize("actions", [MultiDiscrete([2, 2]), Box(0, 3, (1,), int)])
def test_other_actions_are_refused(actions):
    with refused(f"actions must be Discrete or a Box of floats, not {actions}"):
        Spaces(Discrete(1), actions)


def test_observations_of_no_fixed_size_are_refused():
    with refused("observations must have a fixed size, and Sequence(...) does not"):
        Spaces(Sequence(Discrete(2)), Discrete(1))
