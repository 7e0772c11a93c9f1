"""Which steps and passes an update rests on: evaluations, accumulated gradients, and rare large numbers."""

import pytest
import torch
from torch.nn import functional as F

import rlspec
from tests.auditing.blind.dqn import DQN, variant
from tests.auditing.blind.others import C51, PPO
from tests.auditing.blind.single_file import a2c


def audit(agent, kind, **declared):
    return rlspec.audit(agent.one_update, kind, raises=False, **declared)


def evaluating(base, **overrides):
    def collect(self, steps):
        base.collect(self, steps)
        env = self.lab.make_env()
        for _ in range(30):
            env.reset()
            env.step(0)

    return variant(base, collect=collect, **overrides)


def normalised(self, b, values):
    raw = PPO.advantages(self, b, values)
    self.surrogate = lambda ratio, x: PPO.surrogate(self, ratio, (x - raw.mean()) / (raw.std() + 1e-8))
    return raw


@pytest.mark.parametrize(
    ("agent", "kind", "declared"),
    [
        (evaluating(DQN), "dqn", {}),
        (evaluating(PPO, epochs=2), "ppo", {}),
        (evaluating(PPO, epochs=2, advantages=normalised), "ppo", {"normalize_advantages": "rollout"}),
    ],
)
def test_an_evaluation_before_the_update_is_not_experience(agent, kind, declared):
    report = audit(agent, kind, **declared)
    assert report.ok, str(report)


def test_a_rollout_whose_later_steps_are_never_trained_on_is_no_pass():
    def train(self):
        b = self.collate(self.memory)
        with torch.no_grad():
            values = self.value(b.s)[:, 0]
            advantages = self.advantages(b, values)
        i = slice(len(values) // 2)
        gain = (self.log_prob(b.s[i], b.a[i]) * advantages[i]).mean()
        self.descend(F.mse_loss(self.value(b.s[i])[:, 0], (advantages + values)[i]) - gain)

    report = audit(variant(PPO, train=train), "a2c")
    assert report.verdict == "unchecked"
    assert "the last third collected" in report.problem


def accumulating(between):
    def train(self):
        self.optimiser.zero_grad()
        self.loss(self.collate(self.memory[::2])).backward()
        kept = between(self)
        self.loss(self.collate(self.memory[1::2])).backward()
        self.q.weight.grad += kept
        self.optimiser.step()

    return variant(train=train)


def set_aside(self):
    kept = self.q.weight.grad.clone()
    self.optimiser.zero_grad()
    return kept


def warm_up(self):
    self.optimiser.param_groups[0]["lr"] = 0
    self.optimiser.step()
    self.optimiser.param_groups[0]["lr"] = 0.1
    return 0 * set_aside(self)


def test_a_gradient_cleared_while_accumulating_is_wrong():
    report = audit(accumulating(lambda self: 0 * set_aside(self)), "dqn")
    assert (report.verdict, report.aspect) == ("wrong", "optimiser")
    assert "cleared before any step applies it" in report.problem


@pytest.mark.parametrize("between", [lambda self: 0, set_aside, warm_up])
def test_a_gradient_may_be_kept_set_aside_or_stepped_on_at_a_rate_of_zero(between):
    report = audit(accumulating(between), "dqn")
    assert report.ok, str(report)


@pytest.mark.parametrize("cap", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_a_cap_on_the_ratio_is_wrong(cap):
    capped = variant(PPO, epochs=2, surrogate=lambda self, x, y: PPO.surrogate(self, x.clamp(max=cap), y))
    assert audit(capped, "ppo").verdict == "wrong"


@pytest.mark.slow
def test_a_dual_clip_that_is_declared_and_missing_is_wrong():
    assert audit(variant(PPO, epochs=2), "ppo", dual_clip=3.0).verdict == "wrong"


@pytest.mark.parametrize(("floor", "verdict"), [(0.01, "wrong"), (1e-5, "passed")])
def test_a_floor_under_probabilities_is_wrong_where_it_binds(floor, verdict):
    def loss(self, b):
        logs = self.q(b.s)[range(len(b.a)), b.a].softmax(-1).clamp(min=floor).log()
        return -(self.target(b) * logs).sum(-1).mean()

    assert audit(variant(C51, loss=loss), "c51").verdict == verdict


def test_an_epsilon_inside_a_logarithm_passes():
    def log_prob(self, s, a):
        return (self.policy(s).softmax(-1)[range(len(a)), a] + 1e-8).log()

    report = audit(variant(PPO, epochs=2, log_prob=log_prob), "ppo")
    assert report.ok, str(report)


def test_a_draw_that_two_steps_share_is_wrong():
    def one_update(lab):
        draws = (x for x in torch.randn(lab.steps, 2) for _ in range(2))
        a2c(lab, lambda pi: pi.mean + pi.stddev * next(draws))

    report = rlspec.audit(one_update, "a2c", lam=1.0, continuous=True, raises=False)
    assert "as when environments share a draw" in report.problem
