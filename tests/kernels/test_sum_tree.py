"""The tree of priorities, on trees worked by hand."""

import math

import numpy as np
import pytest

from rlspec.impl.stateful.sum_tree import assign, draw, fill


def tree_of(*leaves):
    """Node 0 is unused, and node 1 is the root."""
    levels = [np.array(leaves, float)]
    while len(levels[0]) > 1:
        levels.insert(0, levels[0].reshape(-1, 2).sum(1))
    return np.concatenate([[0], *levels])


def test_filling_wraps_round_the_rows():
    tree = tree_of(1, 2, 3, 4, 5, 0, 0, 0)
    fill(tree, 8, 11, 5, 10.0)
    assert tree.tolist() == tree_of(10, 2, 3, 10, 10, 0, 0, 0).tolist()


@pytest.mark.parametrize(
    ("added", "indices", "leaves", "largest"),
    [
        (3, [0, 2, 1, 1], [0.5, 3, 5, 0], 25),
        (7, [4, 3, 5, 6], [3, 0.5, 2, 0], 9),  # Step 3 is gone, and its priority with it.
        (7, [6, 6, 3, 0], [5, 1, 1, 0], 25),
        (7, [4, 0, 0, 0], [1, 0.5, 1, 0], 0.25),
        (7, [0, 1, 2, 3], [1, 1, 1, 0], 0),
    ],
)
def test_a_stored_step_gets_its_priority_plus_epsilon_to_the_alpha(added, indices, leaves, largest):
    tree, priorities = tree_of(1, 1, 1, 0), np.array([0, 24.75, 3.75, 8.75])
    assert assign(tree, np.array(indices), priorities, 0.25, 0.5, added, 3) == largest
    assert tree.tolist() == tree_of(*leaves).tolist()


@pytest.mark.parametrize(("index", "priority"), [(-1, 1), (2, 1), (1, -0.5), (1, math.inf), (1, math.nan)])
def test_one_bad_entry_changes_nothing(index, priority):
    tree = tree_of(1, 1)
    assert assign(tree, np.array([0, index]), np.array([5.0, priority]), 0.25, 1.0, 2, 2) == -1
    assert tree.tolist() == [0, 2, 1, 1]


@pytest.mark.parametrize(("added", "steps"), [(5, [0, 1, 2, 3, 4]), (12, [10, 11, 7, 8, 9])])
def test_each_step_owns_a_half_open_share_of_the_uniforms(added, steps):
    masses = np.array([2, 0.5, 0, 1, 0.5])
    slots = [0, 0, 0, 0, 1, 3, 3, 4]
    indices, ratios = draw(tree_of(*masses, 0, 0, 0), np.arange(8) / 8, added, 5)
    assert indices.tolist() == [steps[slot] for slot in slots]
    assert ratios.tolist() == (0.5 / masses[slots]).tolist()


def test_a_draw_never_ends_on_an_empty_leaf():
    assert draw(tree_of(1, 1, 1, 0, 0, 0, 0, 0), np.ones(1), 3, 8)[0].tolist() == [2]


def test_a_tree_of_one_leaf():
    tree = np.zeros(2)
    fill(tree, 6, 7, 1, 3.0)
    assert [x.tolist() for x in (tree, *draw(tree, np.array([0.5]), 7, 1))] == [[0, 3], [6], [1]]
