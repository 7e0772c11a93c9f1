"""`audit_buffer`, both ways: it passes correct structures and fails faulty ones."""

import json
import os
import random
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

import rlspec
from rlspec import Verdict
from rlspec.auditing.buffers import own
from rlspec.auditing.buffers.frequencies import draws_to_reach, outlier
from rlspec.auditing.buffers.run import Violation
from tests import plain_buffers as plain

audit = partial(rlspec.audit_buffer, raises=False)

STRUCTURES = {
    "ring": (plain.Ring, "ring", {}),
    "deque": (plain.Deque, "ring", {"capacity": [17]}),
    "queue": (plain.QueuedNStep, "n_step", {"tail": "queued"}),
    "slices": (plain.Slices, "sequence", {"starts": "whole"}),
    "prioritised": (plain.Prioritised, "prioritised", {}),
    "unweighted": (partial(plain.Prioritised, weights=False), "prioritised", {}),
    "within": (partial(plain.Prioritised, new="stored"), "prioritised", {"new": "stored"}),
    "grid": (plain.grid, "grid", {}),
    "cvt": (plain.cvt, "cvt", {}),
    "unstructured": (plain.unstructured, "unstructured", {}),
    "dns": (plain.Novelty, "dns", {"selection": "published"}),
    "target": (plain.Target, "target", {}),
}
# Those with a library's name were shipped by it.
FAULTS = [
    ("ring", "time-out stored as terminal"),  # Dopamine
    ("ring", "batch shifted back"),  # QDax
    ("ring", "long batch cut"),
    ("ring", "environments before steps"),
    ("ring", "last slot unreachable"),
    ("ring", "unwritten slots"),
    ("ring", "modulo bias"),
    ("deque", "aliasing"),
    ("queue", "runs through a time-out"),  # TF-Agents
    ("queue", "runs through a reset"),  # Stable-Baselines3
    ("queue", "last steps dropped"),  # RLlib
    ("queue", "done not carried"),  # RLlib
    ("queue", "single gamma"),  # FastTD3
    ("queue", "gamma to the n"),
    ("slices", "one start short"),  # TorchRL
    ("slices", "crosses the write head"),  # Flashbax
    ("prioritised", "highest slot left out"),  # Stable Baselines
    ("prioritised", "maximum cast to an integer"),  # Flashbax
    ("prioritised", "power of two"),  # TorchRL
    ("prioritised", "duplicates counted twice"),
    ("prioritised", "alpha applied twice"),
    ("prioritised", "weights inverted"),
    ("unweighted", "maximum cast to an integer"),
    ("unweighted", "alpha applied twice"),
    ("grid", "margin lost in float32"),  # pyribs
    ("grid", "last of a batch wins"),  # QDax
    ("grid", "empty cells at zero"),
    ("grid", "rounds to a cell"),
    ("cvt", "manhattan distance"),
    ("unstructured", "own fitness from the nearest"),  # QDax
    ("dns", "divides by k"),
    ("target", "shared layer"),  # Stable-Baselines3
    ("target", "detached weights"),  # AgileRL
    ("target", "tau reversed"),
    ("target", "period too long"),
    ("target", "buffers stale"),
]


def rerun(report, **names):
    """What the printed program raises."""
    with pytest.raises(Violation) as raised:
        exec(report.counterexample.text, names)
    return raised.value.problem


def test_impl_passes():
    reports = list(map(own.audit_impl, own.STRUCTURES))
    assert len(reports) == len(rlspec.impl.stateful.__all__)
    assert [str(report) for report in reports if not report.ok] == []


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_correct_structure_passes(name):
    make, kind, options = STRUCTURES[name]
    assert rlspec.audit_buffer(make, kind, **options).cases > 25


@pytest.mark.parametrize(("name", "fault"), FAULTS)
def test_a_fault_is_caught_by_a_short_program_that_runs(name, fault):
    build, kind, options = STRUCTURES[name]
    make = partial(build, fault=fault)
    report = audit(make, kind, **options)
    assert report.verdict is Verdict.WRONG, report
    assert len(report.counterexample.inputs["moves"]) <= 8
    assert rerun(report, make=make) == report.problem
    assert (report.fault == "aliasing") == (fault == "aliasing")
    json.dumps(report.to_json(), allow_nan=False)


def test_a_maximum_that_is_not_lowered_fails_a_buffer_that_promises_it():
    """TorchRL's fault leaves the largest priority ever seen, which is the other convention."""
    make = partial(plain.Prioritised, new="stored", fault="maximum not lowered")
    report = audit(make, "prioritised", new="stored")
    assert (report.verdict, report.aspect) == (Verdict.CONVENTION, "weights")


@pytest.mark.parametrize(
    ("make", "kind", "declared"),
    [
        (plain.QueuedNStep, "n_step", "tail='queued'"),
        (plain.Novelty, "dns", "selection='published'"),
        (partial(plain.grid, fault="ties replace"), "grid", "ties='replace'"),
    ],
)
def test_an_undeclared_convention_is_named(make, kind, declared):
    report = audit(make, kind)
    assert report.verdict is Verdict.CONVENTION
    assert report.declaration == f"audit_buffer(make, {kind!r}, {declared})"


def test_a_fault_does_not_hide_behind_an_undeclared_convention():
    assert audit(partial(plain.QueuedNStep, fault="runs through a reset"), "n_step").verdict is Verdict.WRONG


def shifted_back(capacity):
    return plain.Ring(capacity, fault="batch shifted back")


def test_the_printed_program_imports_make():
    with pytest.raises(rlspec.CheckFailed) as raised:
        rlspec.audit_buffer(shifted_back, "ring")
    assert rerun(raised.value.report) == raised.value.report.problem


@pytest.mark.parametrize(
    ("sample", "verdict"),
    [
        (lambda self, size: None, Verdict.UNCHECKED),
        (lambda self, size: {"observations": np.zeros((0, 2))}, Verdict.UNCHECKED),
        (
            lambda self, size: plain.Ring.sample(self, size) if self.count <= self.size else None,
            Verdict.WRONG,
        ),
        (lambda self, size: sys.exit(0), Verdict.CRASHED),
        (lambda self, size: {"observations": ["text"]}, Verdict.CRASHED),
        (lambda self, size: plain.Ring.sample(self, 1), Verdict.WRONG),
        (lambda self, size: 3, Verdict.WRONG),
        (lambda self, size: {"observations": 1.0}, Verdict.WRONG),
        (lambda self, size: {"observations": np.zeros((size, 0))}, Verdict.WRONG),
        (lambda self, size: {"observations": np.full((size, 2), np.nan)}, Verdict.WRONG),
    ],
)
def test_whatever_sample_does_is_a_verdict(sample, verdict):
    assert audit(type("Odd", (plain.Ring,), {"sample": sample}), "ring").verdict is verdict


def test_a_sampler_that_hangs_is_a_crash_with_its_program():
    report = audit(type("Stuck", (plain.Ring,), {"sample": lambda *_: time.sleep(60)}), "ring", timeout=0.1)
    assert report.verdict is Verdict.CRASHED
    assert "In sample: It did not return within 0.1 s" in report.problem
    assert "run.add('.')" in str(report)


def test_a_structure_that_cannot_be_made_or_shows_nothing_does_not_pass():
    assert audit(lambda capacity: 1 / 0, "ring").verdict is Verdict.CRASHED
    assert audit(lambda capacity: None, "ring").verdict is Verdict.CRASHED
    assert (
        audit(type("Mute", (plain.Novelty,), {"elites": lambda self: {}}), "dns").verdict is Verdict.UNCHECKED
    )


@pytest.mark.parametrize(
    ("make", "kind", "options", "cause"),
    [
        (plain.Ring, "rign", {}, "rign"),
        (plain.Ring(2), "ring", {}, "make must be"),
        (plain.Ring, "ring", {"gamma": 1}, "no option 'gamma'"),
        (plain.Ring, "ring", {"capacity": 0}, "capacity"),
        (plain.Ring, "ring", {"false_alarm": 0}, "false_alarm"),
        (plain.Ring, "n_step", {}, "make must take n"),
        (plain.QueuedNStep, "n_step", {"tail": "long"}, "tail is one of"),
        (plain.grid, "grid", {"low": 2, "high": 1}, "low"),
        (lambda size: None, "ring", {}, "size"),
    ],
)
def test_bad_arguments_raise(make, kind, options, cause):
    with pytest.raises((ValueError, LookupError), match=cause):
        audit(make, kind, **options)


@pytest.mark.parametrize("probabilities", [[0.5, 0.5], [0.01, 0.09, 0.9], [1 / 24] * 24])
def test_the_frequency_test_keeps_its_rate_and_has_power(probabilities):
    rng, exact, level = np.random.default_rng(0), np.array(probabilities), 0.1

    def rate(actual, trials):
        return np.mean([outlier(x, exact, level) is not None for x in rng.multinomial(4096, actual, trials)])

    assert level / 50 < rate(exact, 2000) < level
    skewed = exact * np.where(np.arange(len(exact)) == 1, 1.6, 1)
    assert rate(skewed / skewed.sum(), 200) > 0.98
    draws = draws_to_reach(exact, level)
    missing = (draws * exact).astype(int)
    missing[:2] = 0, draws - missing[2:].sum()
    assert outlier(missing, exact, level) == 0


@pytest.mark.slow
def test_a_whole_audit_keeps_its_false_alarm_rate():
    alarms = sum(not audit(plain.Ring, "ring", seed=seed, false_alarm=0.5).ok for seed in range(120))
    assert 0 < alarms < 60


def test_global_generators_are_left_as_they_were():
    before = random.getstate(), np.random.get_state()[1].tolist()
    audit(plain.Ring, "ring", capacity=2)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


SCRIPT = """
import sys, zlib, hypothesis, rlspec
from tests.plain_buffers import Novelty
class Logged(Novelty):
    digest = 0
    def add(self, **batch):
        Logged.digest = zlib.crc32(repr(batch).encode(), Logged.digest)
        super().add(**batch)
before = hypothesis.settings.default
report = rlspec.audit_buffer(Logged, "dns", selection="published", seed=int(sys.argv[1]))
assert hypothesis.settings.default is before and "torch" not in sys.modules
print(Logged.digest, report.cases)
"""


def test_one_seed_gives_one_search_under_ci_too_and_no_file_is_left(tmp_path, pytestconfig):
    def run(seed, **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "CI"}
        environment = inherited | variables | {"PYTHONPATH": str(pytestconfig.rootpath)}
        return subprocess.check_output([sys.executable, "-c", SCRIPT, seed], cwd=tmp_path, env=environment)

    assert run("3") == run("3", CI="true") != run("4", CI="true")
    assert list(tmp_path.iterdir()) == []
