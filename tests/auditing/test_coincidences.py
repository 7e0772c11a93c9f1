"""Faults that show only at a tie, on a reward of exactly zero, or once in many updates."""

import itertools

import pytest
import torch

import rlspec
from tests.auditing.blind.dqn import DQN, variant
from tests.auditing.blind.faulty_dqn import storing
from tests.auditing.blind.others import TD3


def among_the_best(pick, double=False, **overrides):
    """`pick` maps which actions are best, and their values, to the bootstrap."""

    def next_value(self, b):
        keys = (self.q if double else self.q_target)(b.s2)
        return pick(keys == keys.amax(1, keepdim=True), self.q_target(b.s2))

    return variant(next_value=next_value, double=double, **overrides)


def summed(best, values):
    return (best * values).sum(1)


def averaged(best, values):
    return summed(best, values) / best.sum(1)


def drawn(best, values):
    return values.gather(1, torch.multinomial(best.float(), 1))[:, 0]


def one_row(self):
    return self.memory[self.lab.seed % len(self.memory) :][:1]


def audit(agent):
    return rlspec.audit(agent.one_update, "dqn", double=agent.double, raises=False)


@pytest.mark.parametrize(
    "agent",
    [
        among_the_best(averaged, double=True),
        among_the_best(drawn, double=True),
        among_the_best(drawn, double=True, sample=one_row),
    ],
    ids=["averaged", "drawn", "drawn, batch of one"],
)
def test_any_way_to_break_a_tie_passes(agent):
    report = audit(agent)
    assert report.ok, str(report)


FAULTY = {
    "tied actions are summed": among_the_best(summed),
    "tied actions are summed, double": among_the_best(summed, double=True),
    "tied actions are summed, batch of one": among_the_best(summed, sample=one_row),
    "a tie is worth nothing": among_the_best(lambda best, x: summed(best, x) * (best.sum(1) == 1)),
    "a zero reward counts as padding": variant(predict=lambda self, b: DQN.predict(self, b) * (b.r != 0)),
    "a zero reward gets a default": storing(lambda self, step: step._replace(r=step.r or -0.01)),
    "an end without a reward is missed": storing(lambda self, x: x._replace(term=x.term and x.r != 0)),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_at_a_tie_or_a_zero_is_wrong(name):
    assert audit(FAULTY[name]).verdict == "wrong"


def test_summed_ties_are_named():
    report = audit(among_the_best(summed))
    assert report.fault == "ties_summed"
    assert "it has gamma 2 Q_target(s" in report.problem or "it has gamma 3 Q_target(s" in report.problem


def test_dropping_the_steps_without_reward_is_no_pass():
    report = audit(variant(store=lambda self, step: step.r and self.memory.append(step)))
    assert report.verdict == "unchecked"
    assert "a reward of exactly zero" in report.problem


@pytest.mark.parametrize(("below", "verdict"), [(torch.le, "passed"), (torch.lt, "wrong")])
def test_a_minimum_must_hold_on_equal_critics(below, verdict):
    def next_value(self, b):
        action = self.next_action(b)
        first, second = (q(b.s2, action)[:, 0] for q in self.targets)
        return first * (first < second) + second * below(second, first)

    report = rlspec.audit(variant(TD3, next_value=next_value).one_update, "td3", raises=False)
    assert report.verdict == verdict, str(report)


def test_one_wrong_update_in_fifty_is_met():
    calls = itertools.count(1)
    agent = variant(target=lambda self, b: DQN.target(self, b) + (next(calls) % 50 == 0))
    assert audit(agent).verdict == "wrong"
