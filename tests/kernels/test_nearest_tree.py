"""What makes the k-d tree quick: tight boxes that do not overlap, and searches that pass them by."""

import itertools
import math

import numpy as np
import pytest

from rlspec.impl.kernels.nearest import numba_body


def shuffled(points):
    return np.random.default_rng(0).permutation(np.array(points, float))


def tree_of(points, fitness=None):
    return numba_body.build(points, np.zeros(len(points)) if fitness is None else fitness, True)


@pytest.mark.parametrize("count", [17, 33, 256, 300, 5000])
@pytest.mark.parametrize("repeats", [1, 7, 40])
def test_points_on_a_line_fill_the_leaves_in_order(count, repeats):
    along = np.arange(count) // repeats - 9000
    # The other two axes are far from zero, and narrow.
    points = shuffled([(1e6 + x / 1e6, x, -1e6 - x / 1e6) for x in along])
    order = tree_of(points)[0]
    assert sorted(order) == list(range(count))
    for start in range(0, count, 16):
        assert sorted(points[order[start : start + 16], 1]) == along[start : start + 16].tolist()


@pytest.mark.parametrize("scale", [1, 2**-20])
def test_a_square_grid_is_cut_into_square_leaves(scale):
    leaves = tree_of(shuffled(list(itertools.product(range(16), repeat=2))) * scale)[1]
    assert (np.ptp(leaves[:, :2], axis=-1) == 3 * scale).all()


@pytest.mark.parametrize(
    ("count", "nodes"), [(16, []), (17, [1]), (256, [1]), (257, [2, 1]), (4200, [17, 2, 1])]
)
def test_each_box_is_the_least_that_holds_its_points(count, nodes):
    drawn = np.random.default_rng(0).normal(5, 1, (count, 3))
    points, fitness = drawn[:, :2].copy(), drawn[:, 2].copy()
    order, leaves, boxes, starts = tree_of(points, fitness)
    assert len(leaves) == math.ceil(count / 16)
    assert np.diff([*starts, len(boxes)]).tolist() == nodes
    for level, start in enumerate(starts):
        children, size = boxes[start : start + nodes[level]].swapaxes(1, 2).reshape(-1, 5), 16 ** (level + 1)
        for child, box in enumerate(children):
            held = drawn[order[child * size : (child + 1) * size]]
            assert box.tolist() == [*held[:, :2].min(0, initial=math.inf), *held.max(0, initial=-math.inf)]


def test_a_search_opens_no_box_that_is_out_of_reach():
    points = np.stack([np.arange(600.0), np.arange(600.0)], -1)
    tree, found = tree_of(points), np.empty(1, np.int64)
    # Decoys lie on the query, in every leaf but the one that holds points 288 to 303.
    query = np.array([[295.25, 295.25]])
    tree[1][np.arange(len(tree[1])) != 18, :2] = query.T
    numba_body.closest(tree, query, found, 0, 1)
    assert found.tolist() == [295]


def test_a_search_opens_no_box_with_nobody_as_fit():
    points, scores = np.arange(600.0)[:, None], np.zeros(600)
    fitness = (points[:, 0] % 599 == 0).astype(float)
    tree = tree_of(points, fitness)
    tree[1][1:-1, 1] = 1  # Decoys, which their boxes do not admit to.
    numba_body.novelty(tree, points, fitness, 1, scores, 0, 16)
    assert scores[0] == 599
