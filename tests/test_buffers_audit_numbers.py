"""`audit_buffer` fails storage that loses numbers, and passes storage that keeps float32's."""

import math
from functools import partial, wraps

import numpy as np
import pytest

from rlspec import Verdict
from tests import plain_buffers as plain
from tests.test_buffers_audit import audit, rerun

LOSSES = {
    "integer": lambda x: x.astype(np.int64),
    "float16": lambda x: x.astype(np.float16),
    "byte": lambda x: x.astype(np.uint8),
    "negatives lost": lambda x: np.maximum(x, 0),
    "sign lost": np.abs,
    "clipped": lambda x: x.astype(float).clip(-1e4, 1e4),
    "clipped at ten": lambda x: x.clip(-10, 10),
    "rounded": lambda x: x.astype(float).round(6),
    "two decimals": lambda x: x.astype(float).round(2),
    "zero is missing": lambda x: np.where(x == 0, 1, x),
    "floored": lambda x: np.maximum(x, 0.01),
    "inside the unit box": lambda x: x.clip(0, 1),
    "float32": lambda x: x.astype(np.float32),
    "float64": lambda x: x.astype(np.float64),
    "int16": lambda x: x.astype(np.int16),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:(overflow|invalid value|divide by zero) encountered:RuntimeWarning"
)


def storing(structure, field, loss):
    """`structure`, with `field` passed through `loss` on its way in."""
    method = "extend" if hasattr(structure, "extend") else "add"

    def store(self, **fields):
        getattr(structure, method)(self, **fields | {field: LOSSES[loss](fields[field])})

    return type("Lossy", (structure,), {method: store})


def assert_caught(make, kind, aspect, **options):
    report = audit(make, kind, **options)
    assert (report.verdict, report.aspect) == (Verdict.WRONG, aspect), report
    assert len(report.counterexample.inputs["moves"]) <= 8
    assert rerun(report, make=make) == report.problem
    return report


FLOAT_LOSSES = ["integer", "float16", "negatives lost", "sign lost", "clipped", "rounded", "zero is missing"]


@pytest.mark.parametrize("loss", FLOAT_LOSSES)
@pytest.mark.parametrize("field", ["rewards", "observations", "next_observations", "actions"])
def test_a_ring_that_loses_numbers_fails(field, loss):
    assert_caught(storing(plain.Ring, field, loss), "ring", field, continuous=field == "actions")


@pytest.mark.parametrize("loss", FLOAT_LOSSES)
def test_windows_that_lose_rewards_fail(loss):
    assert_caught(storing(plain.QueuedNStep, "rewards", loss), "n_step", "rewards", tail="queued")
    assert_caught(storing(plain.Slices, "rewards", loss), "sequence", "rewards", starts="whole")


@pytest.mark.parametrize("loss", ["byte", "float16", "zero is missing"])
def test_discrete_actions_that_are_lost_fail(loss):
    assert_caught(storing(plain.Ring, "actions", loss), "ring", "actions", envs=1)


def test_the_counterexample_names_a_plain_fraction():
    report = assert_caught(storing(plain.Ring, "rewards", "integer"), "ring", "rewards")
    assert report.problem == "The row from s1 has rewards -1, exactly -1.1."
    assert "run.add('.')  # s1 -> s2 pays -1.1" in str(report)


def test_integer_actions_pass_until_actions_are_declared_continuous():
    report = audit(storing(plain.Ring, "actions", "int16"), "ring", capacity=3)
    assert report.ok
    assert any("continuous" in gap for gap in report.not_covered)
    report = audit(storing(plain.Ring, "actions", "float32"), "ring", capacity=3, continuous=True)
    assert report.ok
    assert not any("continuous" in gap for gap in report.not_covered)


class RunningSums(plain.QueuedNStep):
    """Takes a window's return as a difference of two float32 totals of its episode so far."""

    def add(self, **step):
        totals = np.array([rows[-1]["after"] if rows else 0 for rows in self.pending], np.float32)
        super().add(**step, before=totals, after=totals + step["rewards"])

    def fold(self, window):
        total = window[-1]["after"] - window[0]["before"]
        super().fold(window)
        self.items[-1]["rewards"] = total


def test_float32_sums_whose_terms_cancel_pass():
    assert audit(RunningSums, "n_step", tail="queued", gamma=1.0, capacity=5).ok


def prioritising(loss, **options):
    class Lossy(plain.Prioritised):
        def update_priorities(self, indices, priorities):
            super().update_priorities(indices, loss(priorities).astype(float))

    return partial(Lossy, **options)


@pytest.mark.parametrize(
    ("loss", "weights"),
    [
        *((loss, True) for loss in ("float16", "clipped", "clipped at ten", "two decimals", "floored")),
        *((loss, False) for loss in ("clipped", "clipped at ten")),
    ],
)
def test_priorities_that_are_lost_fail(loss, weights):
    make = prioritising(LOSSES[loss], weights=weights)
    assert_caught(make, "prioritised", "weights" if weights else "frequencies")


@pytest.mark.parametrize("loss", [lambda x: x.astype(np.float16), lambda x: np.maximum(x, 0.01)])
def test_weights_that_are_lost_fail(loss):
    class Lossy(plain.Prioritised):
        def sample(self, batch_size):
            batch = super().sample(batch_size)
            return batch | {"weights": loss(batch["weights"])}

    assert_caught(Lossy, "prioritised", "weights")


def test_a_cap_on_the_priority_of_new_steps_fails():
    class Capped(plain.Prioritised):
        def update_priorities(self, indices, priorities):
            super().update_priorities(indices, priorities)
            self.largest = min(self.largest, 1000)

    assert_caught(Capped, "prioritised", "weights", capacity=3)


def test_a_priority_of_zero_counts_as_epsilon():
    def make(capacity, alpha, beta, loss=np.asarray):
        return prioritising(lambda x: loss(x) + 0.125)(capacity, alpha, beta)

    report = audit(make, "prioritised", epsilon=0.125, capacity=4)
    assert report.ok
    assert not any("zero" in gap for gap in report.not_covered)
    assert_caught(partial(make, loss=LOSSES["zero is missing"]), "prioritised", "weights", epsilon=0.125)


@pytest.mark.parametrize(("epsilon", "weights"), [(1e-5, True), (0.01, False)])
def test_small_priorities_do_not_turn_a_harmless_epsilon_into_a_fault(epsilon, weights):
    assert audit(prioritising(lambda x: x + epsilon, weights=weights), "prioritised", capacity=4).ok


def archiving(make, field, loss):
    """It competes on what is left of `field`, and shows only solutions."""

    @wraps(make)
    def lossy(**settings):
        archive = make(**settings)
        add, elites = archive.add, archive.elites
        archive.add = lambda **batch: add(**batch | {field: LOSSES[loss](batch[field])})
        archive.elites = lambda: elites() and {"solutions": elites()["solutions"]}
        return archive

    return lossy


ARCHIVES = {
    "grid": (plain.grid, {}),
    "cvt": (plain.cvt, {}),
    "unstructured": (plain.unstructured, {}),
    "dns": (plain.Novelty, {"selection": "published"}),
}


@pytest.mark.parametrize(
    ("kind", "field", "loss"),
    [
        *(("grid", "solutions", loss) for loss in FLOAT_LOSSES),
        *((kind, "fitness", loss) for kind in ARCHIVES for loss in ("float16", "clipped", "rounded")),
        *((kind, "descriptors", "float16") for kind in ("grid", "cvt")),
        *((kind, "descriptors", "two decimals") for kind in ("grid", "cvt", "dns")),
        *(("cvt", "descriptors", loss) for loss in ("inside the unit box", "negatives lost")),
        ("dns", "descriptors", "clipped at ten"),
    ],
)
def test_an_archive_that_loses_numbers_fails(kind, field, loss):
    make, options = ARCHIVES[kind]
    assert_caught(archiving(make, field, loss), kind, field if field == "solutions" else "elites", **options)


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_in_float64_passes(kind):
    make, options = ARCHIVES[kind]
    assert audit(archiving(make, "descriptors", "float64"), kind, **options).ok


class Within(plain.Cells):
    """A candidate competes with an elite that is `close` to it."""

    def __init__(self, radius, close):
        def cell_of(point):
            near = (at for at, x in self.cells.items() if close(math.dist(point, x["descriptors"]), radius))
            return next(near, len(self.cells))

        super().__init__(cell_of)


def test_a_radius_is_a_distance():
    assert audit(partial(Within, close=lambda distance, radius: distance < radius), "unstructured").ok
    for close in (lambda d, radius: d**2 < radius / 2, lambda d, radius: d < radius**2, lambda d, _: d == 0):
        assert_caught(partial(Within, close=close), "unstructured", "elites")


@pytest.mark.parametrize("loss", [lambda x: x.half(), lambda x: x.round(), lambda x: x.clamp(-1e3, 1e3)])
def test_a_periodic_copy_that_loses_numbers_fails(loss):
    class Lossy(plain.Target):
        def step(self):
            super().step()
            for weight in self.target.parameters():
                weight.data.copy_(loss(weight.data))

    report = audit(Lossy, "target", tau=1.0)
    assert report.verdict is Verdict.WRONG
    assert "weight" in report.aspect


def test_a_buffer_that_writes_into_the_callers_arrays_fails():
    class Merging(plain.Ring):
        def extend(self, **steps):
            super().extend(**steps)
            steps["truncated"] |= steps["terminated"]

    assert "caller's array of truncated" in assert_caught(Merging, "ring", "inputs").problem
