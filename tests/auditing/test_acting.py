"""An off-policy agent may explore as it likes, short of seeking the worst or acting by the wrong table."""

import random

import numpy as np
import pytest
import torch

import rlspec
from rlspec.auditing.judging.chance import outnumbers
from tests.auditing import agents
from tests.auditing.blind.dqn import variant
from tests.auditing.blind.others import SAC, TD3

SUPPORT = torch.linspace(-4, 4, 9)
NOISY = {"exploration_noise": 0.1}


def audit(agent, kind="dqn", **declared):
    return rlspec.audit(agent.one_update, kind, raises=False, **declared)


def assert_acts_wrongly(report, words):
    assert (report.verdict, report.aspect) == ("wrong", "acting"), str(report)
    assert words in report.problem


def acting(pick, epsilon=0.1, table="q"):
    def act(self, s):
        return random.randrange(3) if random.random() < epsilon else int(pick(self.lab.table(table)(s)))

    return variant(act=act)


def boltzmann(temperature):
    return lambda q: torch.multinomial((q / temperature).softmax(0), 1)


@pytest.mark.parametrize("agent", [acting(torch.argmin), acting(torch.argmin, 0.5), acting(boltzmann(-0.5))])
def test_a_taste_for_the_least_value_is_wrong(agent):
    assert_acts_wrongly(audit(agent), "the action that q values least")


@pytest.mark.parametrize("pick", [torch.argmax, boltzmann(1), lambda q: 0])
def test_any_other_way_to_act_passes(pick):
    report = audit(acting(pick))
    assert report.ok
    assert "how much it explores, and whether replay is uniform" in report.not_covered


def test_acting_by_the_target_table_is_wrong():
    assert_acts_wrongly(audit(acting(torch.argmax, table="q_target")), "fit q_target better")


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


def exploring(noise, table="actor"):
    def act(self, s):
        action = self.lab.table(table)(s).detach().numpy() + 0.1 * noise()
        return action.clip(self.env.action_space.low, self.env.action_space.high).astype(np.float32)

    return variant(TD3, act=act)


@pytest.mark.parametrize(
    ("agent", "declared", "words"),
    [
        (exploring(lambda: np.random.randn(2), "actor_target"), {}, "fit actor_target better"),
        (exploring(lambda: np.random.randn(1)), NOISY, "in every dimension"),
        (exploring(lambda: np.array([0.5, -1.0])), NOISY, "for every row"),
        (exploring(lambda: 0), NOISY, "is zero"),
    ],
)
def test_an_actor_must_explore_around_its_own_action(agent, declared, words):
    assert_acts_wrongly(audit(agent, "td3", **declared), words)


def test_fresh_noise_passes():
    assert audit(exploring(lambda: np.random.randn(2)), "td3", **NOISY).ok


def test_sac_must_sample_what_it_collects():
    def collecting(action):
        return variant(SAC, act=lambda self, s: action(self, torch.tensor(s)[None])[0].detach().numpy())

    assert_acts_wrongly(
        audit(collecting(lambda self, s: self.actor(s)[:, :2].tanh()), "sac"), "policy's mode"
    )
    assert audit(collecting(lambda self, s: self.draw(s)[0]), "sac").ok
