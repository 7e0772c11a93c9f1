"""The buffer audit on real libraries."""

import importlib

import pytest

pytestmark = pytest.mark.peers

# Every audit not listed here passes. Each listed one fails on this field, in a program with this move.
FAILURES = {
    ("sb3", "stable_baselines3"): {
        ("ReplayBuffer", "handle_timeout_termination"): ("terminated", "add"),
        ("NStepReplayBuffer",): ("rewards", "cut"),
    },
    ("torchrl", "torchrl"): {},
    ("tianshou", "tianshou"): {
        ("ReplayBuffer", "ignore_obs_next"): ("next_observations", "add"),
        ("Algorithm.compute_nstep_return",): ("rewards", "cut"),
    },
    ("pyribs", "ribs"): {},
}


@pytest.mark.parametrize(("adapter", "library"), FAILURES)
def test_only_the_known_faults_are_found(adapter, library):
    pytest.importorskip(library)
    expected = dict(FAILURES[adapter, library])
    for subject in importlib.import_module(f"rlspec.adapters.buffers.{adapter}").BUFFERS:
        name, options, report = subject.name, subject.options, subject.report()
        if (name, *options) in expected:
            aspect, move = expected.pop((name, *options))
            assert (report.verdict, report.aspect) == ("wrong", aspect), report
            assert move in dict(report.counterexample.inputs["moves"]), report
            with pytest.raises(AssertionError):
                exec(report.counterexample.text, {})
        else:
            assert report.ok, report
    assert not expected
