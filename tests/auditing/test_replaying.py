"""A replay learner may sample as it likes, so long as every kind of step can reach its batches."""

import random

import numpy as np
import pytest

import rlspec
from tests.auditing.blind.dqn import DQN, NStep, Step, variant
from tests.auditing.blind.others import SAC


def audit(agent, kind="dqn", **declared):
    return rlspec.audit(agent.one_update, kind, raises=False, **declared)


def first_rows(count):
    return lambda self: random.choices(self.memory[:count], k=32)


def storing_up_to(count):
    return lambda self, step: self.memory.extend([step] * (len(self.memory) < count))


@pytest.mark.parametrize(
    ("agent", "kind", "reach"),
    [
        (variant(sample=first_rows(32)), "dqn", 32),
        (variant(store=storing_up_to(256)), "dqn", 256),
        pytest.param(variant(SAC, sample=first_rows(64)), "sac", 64, marks=pytest.mark.slow),
    ],
)
def test_batches_that_stay_among_the_first_steps_are_wrong(agent, kind, reach):
    report = audit(agent, kind)
    assert (report.verdict, report.aspect) == ("wrong", "sampling")
    assert f"after the first {reach}," in report.problem


def one_stretch(generator):
    def sample(self):
        start = generator().randint(max(len(self.memory) - 15, 1))
        return self.memory[start : start + 16]

    return variant(sample=sample)


@pytest.mark.parametrize("seed", [None, 0, 1, 2, 3, 4])
def test_a_batch_may_be_one_stretch_even_from_a_generator_that_repeats(seed):
    report = audit(one_stretch(lambda: np.random if seed is None else np.random.RandomState(seed)))
    assert report.verdict != "wrong", str(report)


def test_batches_may_go_through_the_buffer_in_order():
    def run(self):
        self.collect(self.lab.steps)
        for start in range(0, min(32 * self.lab.updates, self.lab.steps), 32):
            self.descend(self.loss(self.collate(self.memory[start : start + 32])))

    assert audit(variant(run=run)).ok


def test_logged_data_may_be_read_from_its_start_and_the_rest_is_listed():
    def collect(self, steps):
        names = "observations", "actions", "rewards", "next_observations", "terminated", "truncated"
        self.memory = [Step(*row) for row in zip(*map(self.lab.dataset.get, names), strict=True)][:32]

    report = audit(variant(DQN, collect=collect))
    assert report.ok
    assert "steps after the first 32, which no batch held" in report.not_covered


def test_windows_left_unflushed_at_a_termination_are_missed():
    def flush(self, step):
        # Short episodes still give windows of every length.
        if self.window and not (self.memory and self.memory[-1].s2 is step.s2):
            self.emit()
        self.window.clear()

    report = audit(variant(NStep, flush=flush), n_step=3)
    assert report.verdict == "unchecked"
    assert "just the last step of a longer episode" in report.problem
