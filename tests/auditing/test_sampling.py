"""Collected actions must be drawn from the policy, and an update's noise from its own distribution."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from torch.distributions import Categorical

import rlspec
from rlspec.auditing.judging.chance import not_categorical, not_normal
from tests.auditing.blind.dqn import variant
from tests.auditing.blind.others import SAC
from tests.auditing.blind.single_file import a2c, sample, td3

slow = partial(pytest.param, marks=pytest.mark.slow)
GAUSSIAN = {"continuous": True}


def audit_picking(pick, **declared):
    return rlspec.audit(partial(a2c, pick=pick), "a2c", lam=1.0, raises=False, **declared)


def exploring(share):
    return lambda pi: torch.randint(3, ()) if random.random() < share else pi.sample()


def seeding_itself(agent):
    def one_update(lab):
        torch.manual_seed(0)
        agent(lab)

    return one_update


@pytest.mark.parametrize(
    ("pick", "declared", "words"),
    [
        (lambda pi: pi.probs.argmax(), {}, "fit the most likely action far better"),
        slow(exploring(1), {}, "fit a uniform choice far better"),
        slow(exploring(0.1), {}, "a uniform choice on about"),
        slow(lambda pi: Categorical(logits=pi.probs).sample(), {}, "far better than the policy"),
        slow(lambda pi: Categorical(logits=2 * pi.logits).sample(), {}, "far better than the policy"),
        slow(lambda pi: (pi.logits + torch.rand(3)).argmax(), {}, "far better than the policy"),
        slow(lambda pi: pi.mean, GAUSSIAN, "is zero"),
        (lambda pi: pi.mean + pi.variance * torch.randn(2), GAUSSIAN, "times that deviation"),
        slow(lambda pi: pi.mean + pi.stddev.sqrt() * torch.randn(2), GAUSSIAN, "times that deviation"),
        slow(lambda pi: pi.mean + pi.stddev * torch.randn(1), GAUSSIAN, "in every dimension"),
        slow(lambda pi: pi.mean + pi.stddev * torch.rand(2), GAUSSIAN, "is not normal"),
        slow(lambda pi: pi.sample().tanh(), GAUSSIAN, "is not normal"),
    ],
)
def test_actions_that_the_policy_did_not_draw_are_wrong(pick, declared, words):
    report = audit_picking(pick, **declared)
    assert (report.verdict, report.aspect) == ("wrong", "sampling")
    assert words in report.problem


@pytest.mark.parametrize(
    ("pick", "declared"),
    [
        (lambda pi: torch.tensor(random.choices(range(3), pi.probs.tolist())[0]), {}),
        slow(lambda pi: (pi.logits + torch.tensor(np.random.gumbel(size=3))).argmax(), {}),
        slow(lambda pi: torch.tensor(np.random.normal(pi.mean, pi.stddev), dtype=torch.float32), GAUSSIAN),
    ],
)
def test_any_generator_may_draw_the_actions(pick, declared):
    report = audit_picking(pick, **declared)
    assert report.ok, str(report)
    assert "small errors in the distribution of collected actions" in report.not_covered


@pytest.mark.slow
@pytest.mark.parametrize("continuous", [False, True])
def test_an_agent_may_seed_itself_and_evaluate_greedily(continuous):
    def one_update(lab):
        env = lab.make_env()
        for _ in range(lab.steps):
            outputs = lab.table("policy")(env.reset()[0]).detach()
            env.step(outputs[:2] if continuous else outputs.argmax())
        a2c(lab)

    rlspec.audit(seeding_itself(one_update), "a2c", lam=1.0, continuous=continuous)


@pytest.mark.slow
def test_a_pass_says_so_if_too_few_actions_were_seen():
    def one_update(lab):
        lab.steps = min(lab.steps, 24)
        a2c(lab, sample)

    assert "whether the policy draws the actions" in str(rlspec.audit(one_update, "a2c", lam=1.0))


@pytest.mark.slow
def test_an_undeclared_variant_is_no_convention_if_it_also_collects_greedily():
    def one_update(lab):
        a2c(lab, lambda pi: pi.probs.argmax())

    # It bootstraps, which REINFORCE must declare.
    report = rlspec.audit(one_update, "reinforce", baseline=True, raises=False)
    assert (report.verdict, report.aspect) == ("wrong", "sampling")


def reused_key(a):
    return torch.randn(a.shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (reused_key, "the same at every update"),
        slow(lambda a: 2 * torch.randn_like(a), "2 times that deviation"),
        slow(lambda a: torch.randn_like(a) / 2, "0.5 times that deviation"),
    ],
)
def test_target_noise_that_is_reused_or_of_another_size_is_wrong(draw, words):
    report = rlspec.audit(partial(td3, draw=draw), "td3", raises=False)
    assert (report.verdict, report.aspect) == ("wrong", "noise")
    assert words in report.problem


@pytest.mark.slow
def test_sac_must_also_draw_afresh_at_each_update():
    def train(self):
        torch.manual_seed(self.lab.seed)
        SAC.train(self)

    report = rlspec.audit(variant(SAC, train=train, updates=2).one_update, "sac", raises=False)
    assert "the same at every update" in report.problem


@pytest.mark.slow
def test_several_steps_may_share_one_target():
    def train(self):
        b = self.collate(self.sample())
        y = self.target(b)
        for _ in range(2):
            self.optimiser = self.optimisers[0]
            self.descend(sum(self.distance(q(b.s, b.a)[:, 0], y) for q in self.critics))
            self.optimiser = self.optimisers[1]
            self.descend(self.actor_loss(b))

    rlspec.audit(variant(SAC, train=train).one_update, "sac")


@pytest.mark.slow
def test_noise_that_repeats_only_from_case_to_case_passes_and_is_listed():
    report = rlspec.audit(seeding_itself(td3), "td3")
    assert "for want of independent draws" in str(report)


def censored(draws, clip):
    clipped = draws.clip(-clip, clip)
    return np.where(draws <= -clip, -np.inf, clipped), np.where(draws >= clip, np.inf, clipped)


@pytest.mark.parametrize("clip", [0.5, 2.5, np.inf])
def test_six_hundred_draws_tell_a_deviation_from_its_double_and_its_half(clip):
    for draws in np.random.default_rng(0).normal(size=(10, 600)):
        assert [bool(not_normal(*censored(x * draws, clip))) for x in (1, 2, 0.5)] == [False, True, True]


def test_a_shape_with_the_right_mean_and_deviation_is_not_normal():
    signs = np.resize([-1.0, 1.0], 600)
    assert "are due" in not_normal(signs, signs)


def test_one_unlikely_action_is_no_proof():
    logits = np.array([[0.0, -50.0, 0.0]] * 3)
    assert not_categorical(logits, np.array([1, 0, 2])) is None
    assert not_categorical(logits, np.array([1, 1, 1]))
