"""A replay learner may explore and sample as it likes, short of seeking the worst or never learning more."""

import random

import numpy as np
import pytest
import torch

import rlspec
from rlspec.auditing.judging.chance import outnumbers
from tests.auditing import agents
from tests.auditing.blind.dqn import DQN, Step, variant
from tests.auditing.blind.others import SAC

SUPPORT = torch.linspace(-4, 4, 9)


def audit(agent, kind="dqn"):
    return rlspec.audit(agent.one_update, kind, raises=False)


def acting(pick, epsilon):
    def act(self, s):
        return random.randrange(3) if random.random() < epsilon else int(pick(self.q(s)))

    return variant(act=act)


@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_acting_by_the_least_value_is_wrong(epsilon):
    report = audit(acting(torch.argmin, epsilon))
    assert (report.verdict, report.aspect) == ("wrong", "acting")
    assert "the action that q values least" in report.problem


@pytest.mark.parametrize("pick", [torch.argmax, lambda q: torch.multinomial(q.softmax(0), 1), lambda q: 0])
def test_any_other_way_to_act_passes(pick):
    assert audit(acting(pick, 0.1)).ok


@pytest.mark.parametrize(
    ("kind", "means"), [("c51", lambda z: z.softmax(1) @ SUPPORT), ("quantile", lambda z: z.mean(1))]
)
def test_a_distribution_is_ranked_by_its_mean(kind, means):
    agent = getattr(agents, kind)
    assert rlspec.audit(agent(act=lambda z: means(z).argmin()), kind, raises=False).aspect == "acting"
    assert rlspec.audit(agent(act=lambda z: means(z).argmax()), kind).ok


def test_a_coin_is_doubted_only_past_the_level():
    assert not outnumbers(46, 0)
    assert outnumbers(47, 0)
    assert not outnumbers(0, 1000)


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
