"""Collecting, saving and checking a dataset, and bringing it into an agent's units."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rlspec.impl.agents import collect_dataset, load_dataset, save_dataset
from rlspec.impl.agents.datasets import encoded
from rlspec.impl.agents.spaces import Spaces
from tests.agents.logs import log

STATES, CHOICES = Discrete(4, start=10), Discrete(2, start=5)
ROWS = log([10, 11, 13], [5, 6, 6], [1, 2, 3], [11, 12, 10])


class Ladder(gym.Env):
    """From state 10 to the end at 13. A step pays its action and a random fraction."""

    observation_space = STATES

    def __init__(self, actions=CHOICES):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 10
        return self.state, {}

    def step(self, action):
        self.state += 1
        return self.state, np.sum(action) + self.np_random.random(), self.state == 13, False, {}


def lists(dataset):
    return {name: np.asarray(column).tolist() for name, column in dataset.items()}


def first_action(observations):
    return np.zeros(len(observations), int)


def test_a_policy_is_logged_in_the_environments_units_and_its_last_step_is_cut_off():
    dataset = collect_dataset(Ladder(), 5, lambda one_hot: one_hot.argmax(-1) % 2)
    assert lists(dataset | {"rewards": np.floor(dataset["rewards"])}) == {
        "observations": [10, 11, 12, 10, 11],
        "actions": [5, 6, 5, 5, 6],
        "rewards": [5, 6, 5, 5, 6],
        "next_observations": [11, 12, 13, 11, 12],
        "terminated": [False, False, True, False, False],
        "truncated": [False, False, False, False, True],
    }
    assert not collect_dataset(Ladder(), 3)["truncated"].any()
    assert collect_dataset(gym.wrappers.TimeLimit(Ladder(), 3), 3)["truncated"][-1]


@pytest.mark.parametrize(
    ("policy", "epsilon", "share"), [(None, 0, 0.5), (first_action, 1, 0.5), (first_action, 0.4, 0.2)]
)
def test_a_share_epsilon_of_the_actions_is_uniform(policy, epsilon, share):
    actions = collect_dataset(Ladder(), 600, policy, epsilon=epsilon)["actions"]
    assert np.mean(actions == 6) == pytest.approx(share, abs=0.06)


def test_the_seed_decides_the_actions_and_the_environments_draws():
    default, zero, one = (collect_dataset(Ladder(), 20, **seed) for seed in ({}, {"seed": 0}, {"seed": 1}))
    assert lists(default) == lists(zero)
    assert (zero["actions"] != one["actions"]).any()
    assert not np.allclose(zero["rewards"] % 1, one["rewards"] % 1, atol=1e-3)


@pytest.mark.parametrize(
    ("steps", "epsilon", "cause"),
    [(0, 0, "^steps must be"), (1, -0.1, r"^epsilon must lie in \[0, 1\], got -0.1"), (1, 1.1, "^epsilon")],
)
def test_bad_arguments_are_refused(steps, epsilon, cause):
    with pytest.raises(ValueError, match=cause):
        collect_dataset(Ladder(), steps, epsilon=epsilon)


def test_a_file_keeps_the_six_fields_with_flat_rewards_and_boolean_flags(tmp_path):
    untidy = {"rewards": [[1], [2], [3]], "terminated": [[0.0]] * 3, "truncated": [1] * 3, "notes": "none"}
    save_dataset(str(tmp_path / "log.npz"), ROWS | untidy)
    loaded = load_dataset(str(tmp_path / "log.npz"))
    assert lists(loaded) == lists(ROWS)
    assert loaded["terminated"].dtype == loaded["truncated"].dtype == bool


def test_a_file_that_is_no_dataset_is_named_with_what_it_lacks(tmp_path):
    np.savez(tmp_path / "log.npz", **{name: x for name, x in ROWS.items() if name[0] != "t"})
    with pytest.raises(ValueError, match=r"log\.npz: the dataset lacks terminated, truncated$"):
        load_dataset(tmp_path / "log.npz")


def test_discrete_rows_are_encoded_whether_they_are_columns_or_floats():
    columns = {name: np.array(x, float)[:, None] for name, x in ROWS.items()}
    steps = encoded(columns, Spaces(STATES, CHOICES))
    assert lists(steps) == lists(log(np.eye(4)[[0, 1, 3]], [0, 1, 1], [1, 2, 3], np.eye(4)[[1, 2, 0]]))
    assert (steps["actions"].dtype, steps["rewards"].dtype) == (np.int64, np.float32)


def test_boxes_become_flat_float32_rows_with_actions_from_minus_1_to_1():
    states, actions = np.arange(8).reshape(2, 2, 2), [[[0, 4, 1]], [[2, 3, 4]]]
    steps = encoded(log(states, actions, [0, 0], -states), Spaces(Box(-9, 9, (2, 2)), Box(0, 4, (1, 3))))
    flat = states.reshape(2, 4)
    assert lists(steps) == lists(log(flat, [[-1, 1, -0.5], [0, 0.5, 1]], [0, 0], -flat))
    assert steps["observations"].dtype == steps["next_observations"].dtype == np.float32


def test_a_row_that_the_next_does_not_continue_is_truncated_unless_it_terminated():
    dataset = log([10, 11, 12, 10, 13, 12], [5] * 6, [0] * 6, [11, 12, 13, 11, 12, 13])
    dataset |= {"terminated": [0, 0, 1, 0, 0, 0], "truncated": [1, 0, 0, 0, 0, 0]}
    assert encoded(dataset, Spaces(STATES, CHOICES))["truncated"].tolist() == [1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("action", "allowed"),
    [([-5e-6, 1e6 + 5], True), ([-1e-4, 0], False), ([0, 1e6 + 50], False), ([5, 1e6], False)],
)
def test_an_action_may_pass_its_own_bound_by_a_rounding_and_no_more(action, allowed):
    spaces = Spaces(STATES, Box(0, np.array([1, 1e6], np.float32)))
    dataset = log([10, 10], [[0, 0], action], [0, 0], [10, 10])
    if allowed:
        assert encoded(dataset, spaces)["actions"][1] == pytest.approx([-1, 1], abs=1e-4)
    else:
        with pytest.raises(ValueError, match=r"^the dataset has actions outside Box"):
            encoded(dataset, spaces)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": []}, "^the dataset is empty$"),
        ({"actions": [5, 6]}, r"has 3 rewards, but actions has shape \(2,\)"),
        ({"rewards": [1, 2, np.inf]}, "'s rewards must be finite numbers"),
        ({"actions": ["5", "6", "6"]}, "'s actions must be finite numbers"),
        ({"terminated": [0, 2, 1]}, "'s terminated must be one flag a row"),
        ({"truncated": [[0, 1]] * 3}, "'s truncated must be one flag a row"),
        ({"actions": [5, 6, 7]}, r"'s actions are not all in Discrete\(2, start=5\)"),
        ({"observations": [10, 10.5, 11]}, "'s observations are not all in"),
        ({"next_observations": [[10, 11]] * 3}, "'s next_observations are not all in"),
    ],
)
def test_a_bad_dataset_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        encoded(ROWS | change, Spaces(STATES, CHOICES))


def test_a_row_of_the_wrong_width_is_refused():
    with pytest.raises(ValueError, match=r"'s actions have 3 numbers a row, and Box.* has 2$"):
        encoded(log([10], [[0, 0, 0]], [0], [10]), Spaces(STATES, Box(-1, 1, (2,))))
