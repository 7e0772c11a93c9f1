"""`audit_buffer` on the joint draw: rows that come together fail, and every honest way to draw passes."""

from functools import partial

import numpy as np
import pytest
from numpy import random

from rlspec import Verdict
from rlspec.auditing.buffers.frequencies import outlier, too_often
from rlspec.auditing.buffers.pairs import CALLS, coincidences, excess
from tests import plain_buffers as plain
from tests.test_buffers_audit import audit, rerun


def independent(self, held, size):
    return random.randint(held, size=size)


def without_replacement(self, held, size):
    return random.choice(held, size, replace=False)


def sorted_or_replacing(self, held, size):
    return np.sort(random.choice(held, size, replace=size > held))


def stratified(self, held, size, offsets=None):
    return ((np.arange(size) + random.random(offsets or size)) * held / size).astype(int)


def in_epochs(self, held, size):
    if getattr(self, "epoch", (0, []))[0] != held or len(self.epoch[1]) < size:
        self.epoch = held, random.permutation(held)
    drawn, self.epoch = self.epoch[1][:size], (held, self.epoch[1][size:])
    return drawn


RIGHT = [
    independent,
    without_replacement,
    sorted_or_replacing,
    stratified,
    partial(stratified, offsets=1),
    in_epochs,
]


def contiguous(self, held, size):
    return (random.randint(held) + np.arange(size)) % held


def in_blocks(self, held, size):
    return (random.randint(held, size=(size, 1)) + np.arange(4)).ravel()[:size] % held


def in_turn(self, held, size):
    self.cursor = getattr(self, "cursor", 0) + size
    return (self.cursor + np.arange(size)) % held


def shuffled_once(self, held, size):
    return random.RandomState(0).permutation(held)[contiguous(self, held, size)]


def doubled(self, held, size):
    return random.randint(held, size=size).repeat(2)[:size]


def every_other_call(self, held, size):
    self.calls = getattr(self, "calls", 0) + 1
    return random.default_rng(self.calls // 2).integers(held, size=size)


def reseeded_by_add(self, held, size):
    if getattr(self, "seeded_at", None) != self.count:
        self.seeded_at, self.rng = self.count, random.default_rng(5)
    return self.rng.integers(held, size=size)


def in_lockstep(self, held, size):
    steps = random.randint(held // self.envs, size=(size, 1))
    return (steps * self.envs + random.permutation(self.envs)).ravel()[:size]


def newest_first(self, held, size):
    return (self.count - 1 - np.arange(min(size, held))) % self.size


def newest_in_every_batch(self, held, size):
    return np.append(random.randint(held, size=size - 1), (self.count - 1) % self.size)


def often_the_newest(self, held, size):
    return (newest_in_every_batch if random.random() < 0.35 else independent)(self, held, size)


def ring(draw):
    return type("Drawn", (plain.Ring,), {"slots": lambda x, size: draw(x, min(x.count, x.size), size)})


def assert_caught(make, kind, words, **options):
    report = audit(make, kind, **options)
    assert report.verdict is Verdict.WRONG, report
    assert words in report.problem, report
    assert len(report.counterexample.inputs["moves"]) <= 8
    assert rerun(report, make=make) == report.problem
    return report


@pytest.mark.parametrize("draw", RIGHT)
def test_an_honest_sampler_passes(draw):
    report = audit(ring(draw), "ring", capacity=17)
    assert report.ok, report
    assert not any("independent" in gap for gap in report.not_covered)
    assert "under 1e-09" in str(report)


@pytest.mark.parametrize(
    ("draw", "options", "words"),
    [
        (contiguous, {"envs": 1}, "neighbouring rows"),
        (in_blocks, {"envs": 1}, "neighbouring rows"),
        (in_turn, {"envs": 1}, "neighbouring rows"),
        (shuffled_once, {"envs": 1}, "given earlier"),
        (doubled, {"envs": 1}, "one row twice"),
        (every_other_call, {"envs": 1}, "the call before"),
        (reseeded_by_add, {"envs": 1}, "after an add"),
        (in_lockstep, {"envs": 3}, "same step"),
        (newest_first, {"envs": 1}, "never came up"),
        (newest_in_every_batch, {"envs": 1}, "a row of the call before"),
        (often_the_newest, {"envs": 1}, "in batches of two"),
    ],
)
def test_rows_that_come_together_fail(draw, options, words):
    assert_caught(ring(draw), "ring", words, capacity=17, **options)


def test_one_seed_gives_one_report():
    first, second = (str(audit(ring(contiguous), "ring", capacity=17, envs=1, seed=7)) for _ in range(2))
    assert first == second
    assert "run.pairs()" in first


def test_too_few_rows_to_tell_are_listed_as_not_covered():
    assert any("independent" in gap for gap in audit(plain.Ring, "ring", capacity=2, envs=1).not_covered)


def sliced(structure):
    """Its batches are runs of the rows that it can draw, in order."""

    def sample(self, batch_size):
        if (rows := structure.sample(self, 600)) is None:
            return None
        _, each = np.unique(rows["observations"].reshape(600, -1)[:, 0], return_index=True)
        at = each[contiguous(self, len(each), batch_size)]
        return {name: x[at] for name, x in rows.items() if x is not None}

    return type("Sliced", (structure,), {"sample": sample})


@pytest.mark.parametrize(
    ("structure", "kind", "options"),
    [
        (plain.QueuedNStep, "n_step", {"tail": "queued", "n": 2, "gamma": 0.5}),
        (plain.Slices, "sequence", {"starts": "whole", "length": 3}),
        (plain.Prioritised, "prioritised", {"alpha": 0.0, "beta": 1.0}),
    ],
)
def test_slices_fail_in_every_kind_of_buffer(structure, kind, options):
    assert_caught(sliced(structure), kind, "neighbouring rows", capacity=8, envs=1, **options)


class Successive(plain.Prioritised):
    """Priorities, drawn without replacement."""

    power = 1

    def sample(self, batch_size):
        mass = self.priorities[: min(self.count, self.size)] ** (self.alpha * self.power)
        slots = random.choice(len(mass), batch_size, replace=False, p=mass / mass.sum())
        return {"observations": self.data["observations"][slots], "indices": slots}


def test_priorities_may_be_drawn_without_replacement():
    options = {"capacity": 5, "alpha": 1.0, "beta": 1.0}
    assert audit(Successive, "prioritised", **options).ok
    assert_caught(type("Flat", (Successive,), {"power": 0}), "prioritised", "came up", **options)


def parents(draw, stale=False):
    def make(shape, low, high):
        archive = plain.grid(shape, low, high)

        def sample(batch_size):
            if not (stale and hasattr(archive, "held")):
                archive.held = len(archive.cells)
            at = draw(archive, archive.held, batch_size)
            return {name: column[at] for name, column in archive.elites().items()}

        archive.sample = sample
        return archive

    return make


def test_parents_are_held_to_the_same():
    assert audit(parents(stratified), "grid").ok
    assert_caught(parents(contiguous), "grid", "neighbouring rows", shape=(4, 5))
    assert_caught(parents(independent, stale=True), "grid", "never came up")


@pytest.mark.parametrize("draw", RIGHT[:4])
@pytest.mark.parametrize(("steps", "envs"), [(3, 1), (8, 1), (4, 3)])
def test_no_honest_draw_exceeds_a_ceiling(draw, steps, envs):
    random.seed(0)
    items = np.arange(steps * envs)
    batches = np.array([draw(None, len(items), 2) for _ in range(8 * CALLS)])
    for layout in ((items // envs, items % envs), (items % steps, items // steps)):
        assert excess(coincidences(batches, *layout), 1e-3) is None


def test_an_excess_is_judged_by_its_chernoff_bound():
    # Ten heads in ten tosses have probability 1/1024, and the bound is exact there.
    assert too_often(10, 10, 0.5, 1 / 1000)
    assert not too_often(10, 10, 0.5, 1 / 1100)
    assert not too_often(0, 1000, 0.5, 0.1)
    assert not too_often(10, 10, 1.5, 0.1)


def test_odds_within_the_slack_are_no_outlier():
    counts, even = np.array([510_000, 490_000]), np.array([0.5, 0.5])
    assert outlier(counts, even, 1e-9) is not None
    assert outlier(counts, even, 1e-9, slack=0.05) is None
