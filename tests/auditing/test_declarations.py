"""A right agent that is one declaration short passes, or is told which."""

from functools import partial

import pytest

import rlspec
from tests.auditing.blind.single_file import td3

PUBLISHED = {"tau": 0.005, "policy_delay": 2}
small = partial(td3, size=4)


@pytest.mark.slow
def test_targets_may_move_with_an_actor_whose_delay_is_not_declared():
    rlspec.audit(partial(small, delay=2), "td3", tau=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("every_update", [("actor", "q1", "q2"), ("q1", "q2")])
def test_targets_that_follow_every_update_are_a_convention(every_update):
    agent = partial(small, every_update=every_update)
    report = rlspec.audit(agent, "td3", raises=False, **PUBLISHED)
    assert report.verdict == "convention"
    assert "It follows every update, where TD3 as published" in report.problem
    assert report.declaration.endswith("policy_delay=2, target_period=1)")
    rlspec.audit(agent, "td3", target_period=1, **PUBLISHED)


@pytest.mark.parametrize(("every_update", "declared"), [(["q1"], {}), ([], {"target_period": 1})])
def test_targets_on_neither_schedule_or_not_on_the_declared_one_are_wrong(every_update, declared):
    agent = partial(small, every_update=every_update)
    report = rlspec.audit(agent, "td3", raises=False, **PUBLISHED | declared)
    assert (report.verdict, report.aspect) == ("wrong", "schedule")


def test_a_crash_on_an_option_that_is_none_names_it():
    report = rlspec.audit(lambda lab: 1 - lab.tau, "dqn", raises=False)
    assert report.verdict == "crashed"
    assert "read lab.tau, and got None" in report.problem
    assert report.problem.endswith("tau=...")


def test_another_crash_does_not_blame_it():
    report = rlspec.audit(lambda lab: lab.tau or 1 / 0, "dqn", raises=False)
    assert "got None" not in report.problem
