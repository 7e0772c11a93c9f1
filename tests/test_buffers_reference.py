"""The plain-list models that buffers and archives are audited against, worked by hand."""

import math

import pytest

from rlspec.reference import stateful
from rlspec.reference.stateful import Elite, Step


def steps(first, endings):
    """States numbered from `first`. Each letter ends a step: Terminated, Out of time, Cut, or not at all."""
    flags = {"T": {"terminated": True}, "O": {"truncated": True}, "C": {"cut": True}, ".": {}}
    return [Step(first + t, first + t + 1, **flags[ending]) for t, ending in enumerate(endings)]


def states(window):
    return [step.state for step in window]


def test_each_environment_keeps_its_newest_steps():
    assert states(stateful.stored([steps(0, "....."), steps(10, ".")], 2)) == [3, 4, 10]
    assert [step.ends for step in steps(0, ".TOC")] == [False, True, True, True]
    assert Step(0, 1) == Step(0, 1, terminated=False, truncated=False, cut=False)


def test_a_share_of_the_steps_is_rounded_up_as_a_decimal():
    assert [stateful.recent_capacity(n, 0.1) for n in (30, 31)] == [3, 4]


@pytest.mark.parametrize(
    ("options", "due"),
    [
        ({}, [[2], [12, 13], [13], [3, 4], [4], [14]]),
        ({"tail": "withheld"}, [[2], [12, 13], [13], [3, 4]]),
        ({"tail": "queued"}, [[1, 2], [2], [11, 12], [12, 13], [13], [3, 4]]),
        ({"tail": "queued-per-env"}, [[1, 2], [2], [11, 12], [12, 13], [13], [3, 4]]),
    ],
)
def test_n_step_windows(options, due):
    windows = stateful.n_step_windows([steps(0, "..T.."), steps(10, "...O.")], 3, 2, **options)
    assert list(map(states, windows)) == due


@pytest.mark.parametrize(
    ("tail", "due"), [("queued", [[1, 2], [2]]), ("queued-per-env", [[10, 11], [2]]), ("short", [[2], [12]])]
)
def test_one_ring_lets_an_environment_crowd_out_another(tail, due):
    history = [steps(0, "..T"), steps(10, "..." if tail == "short" else "..")]
    assert list(map(states, stateful.n_step_windows(history, 1, 2, tail))) == due


def test_a_reset_finishes_its_short_windows_after_the_other_environments():
    windows = stateful.n_step_windows([steps(0, ".C"), steps(10, ".T")], 9, 2, "queued")
    assert list(map(states, windows)) == [[0, 1], [10, 11], [11], [1]]
    windows = stateful.n_step_windows([steps(0, ".C."), steps(10, ".T.")], 9, 3)
    assert list(map(states, windows)) == [[10, 11], [11], [0, 1], [1], [2], [12]]


@pytest.mark.parametrize(
    ("options", "due"),
    [
        ({}, {(1, 2): 1, (2, 3): 1, (3, 4): 1, (4, 5): 1, (5, 1): 1, (10, 11): 1, (11, 10): 1}),
        ({"starts": "whole"}, {(1, 2): 1, (2, 3): 1, (3, 4): 1, (4, 5): 1, (10, 11): 1}),
        ({"starts": "episode"}, {(1, 2): 1, (3, 4): 1, (4, 5): 1, (10, 11): 1}),
        ({"starts": "episode-first"}, {(1, 2): 1, (3, 4): 0.5, (4, 5): 0.5, (10, 11): 1}),
    ],
)
def test_sequence_windows(options, due):
    windows = stateful.sequence_windows([steps(0, "..T..."), steps(10, ".."), []], 5, 2, **options)
    assert [(tuple(states(window)), odds) for window, odds in windows] == list(due.items())


def test_the_newest_step_is_a_boundary_and_an_end_anywhere_inside_splits_a_window():
    window, _ = stateful.sequence_windows([steps(0, "..")], 2, 3)[0]
    assert [(step.state, step.cut) for step in window] == [(0, False), (1, True), (0, False)]
    windows = stateful.sequence_windows([steps(0, ".T...")], 5, 3, "episode")
    assert [states(window) for window, _ in windows] == [[2, 3, 4]]


@pytest.mark.parametrize(
    ("options", "due"),
    [
        ({}, {1: 3, 2: 9}),
        ({"new": "stored"}, {1: 3, 2: 3}),
        ({"new": "stored", "duplicates": "first"}, {1: 4, 2: 4}),
        ({"new": "stored", "duplicates": "largest"}, {1: 9, 2: 9}),
    ],
)
def test_priorities(options, due):
    priorities = stateful.Priorities(**options)
    priorities.hold([0, 1])
    assert priorities.of == {0: 1, 1: 1}
    priorities.update([(1, 4), (1, 9), (1, 5), (1, 3), (0, 2)])
    priorities.hold([1, 2])
    assert priorities.of == due


def test_cells_near_a_point():
    def cells(*point, slack=0.125):
        return stateful.grid_cells(point, (4, 2), (2, -1), (10, 1), slack)

    assert cells(7, -0.5) == [(2, 0)]
    assert cells(6.125, 0) == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert cells(-99, 99) == [(0, 1)]
    centroids = [(3, 4), (0, 6), (0, -7.5), (8, 0)]
    assert [stateful.nearest_centroids((0, 0), centroids, slack) for slack in (0, 0.5)] == [[0], [0, 1, 2]]


def test_who_may_hold_a_cell():
    held, batch = (
        [Elite(0, 5, (0,)), Elite(1, 1, (1,))],
        [Elite(2, 5, (0,)), *[Elite(n, 2, (1,)) for n in (3, 4)]],
    )
    for options, due in [({}, [[0], [3, 4]]), ({"ties": "replace"}, [[2], [3, 4]])]:
        winners = stateful.cell_winners(held, batch, lambda point: point, **options)
        assert [[elite.number for elite in cell] for cell in winners] == due


POOL = [Elite(0, 9, (0,)), Elite(1, 9, (1,)), Elite(2, 2, (10,)), Elite(3, 1, (-20,))]


def test_novelties():
    assert list(stateful.novelties(POOL, 2).values()) == [1, 1, 9.5, 20.5]
    assert list(stateful.novelties(POOL, 1, "fitter").values()) == [math.inf, math.inf, 9, 20]


@pytest.mark.parametrize(
    ("kept", "slack", "published", "elitist"),
    [
        ([2, 3], 0, True, False),
        ([0, 3], 0, False, True),
        ([0, 2], 0, False, False),
        ([0, 1, 3], 0, False, False),
        ([0, 2, 3], 0, True, True),
        ([0, 1, 2, 3], 0, True, True),
        ([2], 0.5, True, False),
        ([2], 0.25, False, False),
    ],
)
def test_who_may_survive(kept, slack, published, elitist):
    scores, kept = dict(zip(POOL, (0.5, 0.5, 10, 20), strict=True)), [POOL[i] for i in kept]
    assert stateful.may_survive(scores, kept, "published", slack) == published
    assert stateful.may_survive(scores, kept, "elitist", slack) == elitist


def test_a_target_moves_a_share_of_the_way():
    assert stateful.target_after([4, 0], [8, -4], 0.25) == [5, -1]
