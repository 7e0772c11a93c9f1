"""The variants that popular libraries use by default are named as conventions, and pass once declared."""

import math
from fractions import Fraction

import pytest
import torch
from torch.nn import functional

import rlspec
from rlspec import reference, spec


def huber_dqn(q, actions, targets):
    return functional.smooth_l1_loss(q.gather(1, actions[:, None])[:, 0], targets.detach())


def huber_iql(q, rewards, next_values, terminated, gamma):
    return functional.smooth_l1_loss(q, (rewards + gamma * next_values * ~terminated).detach())


def huber_value_clip(values, old_values, returns, clip):
    old, returns = old_values.detach(), returns.detach()
    both = (values, old + (values - old).clamp(-clip, clip))
    return torch.maximum(*(functional.smooth_l1_loss(x, returns, reduction="none") for x in both)).mean()


def eps_added(logits, target_probs):
    return -(target_probs.detach() * (logits.softmax(1) + 1e-8).log()).sum(1).mean()


def clamped(logits, target_probs):
    return -(target_probs.detach() * logits.softmax(1).clamp(1e-5, 1 - 1e-5).log()).sum(1).mean()


@pytest.mark.parametrize(
    ("function", "operator", "name", "choice"),
    [
        (huber_dqn, "td_loss", "distance", "huber"),
        (huber_iql, "iql_q_loss", "distance", "huber"),
        (huber_value_clip, "ppo_value_clip_loss", "distance", "huber"),
        (eps_added, "categorical_cross_entropy", "log_guard", "added"),
        (clamped, "categorical_cross_entropy", "log_guard", "clamped"),
    ],
)
def test_is_a_convention(function, operator, name, choice):
    report = rlspec.check(function, operator, raises=False, save=False)
    assert report.verdict == "convention", str(report)
    assert report.declaration == f"rlspec.declare({function.__name__}, {name}={choice!r})"
    assert rlspec.check(rlspec.declare(function, **{name: choice}), operator, save=False).ok


def test_another_threshold_is_not_the_huber_convention():
    def loss(q, actions, targets):
        return functional.huber_loss(q.gather(1, actions[:, None])[:, 0], targets.detach(), delta=2.0)

    assert rlspec.check(loss, "td_loss", raises=False, save=False).verdict == "wrong"


@pytest.mark.parametrize("layer", [spec, reference])
def test_huber_by_hand(layer):
    # Errors of 1/2 and 3 cost 1/8 and 5/2.
    due = Fraction(21, 16)
    assert layer.td_loss([[0, 9], [9, 1]], [0, 1], [0.5, 4], distance="huber") == due
    assert layer.iql_q_loss([0, 1], [0.5, 2], [8, 4], [True, False], 0.5, distance="huber") == due
    # The second value has moved 3 and is held to 1, which leaves an error of 3.
    assert layer.ppo_value_clip_loss([0, 3], [0, 0], [0.5, 4], 1, distance="huber") == due


@pytest.mark.parametrize("layer", [spec, reference])
@pytest.mark.parametrize(
    ("guard", "due"), [("none", 100), ("added", 8 * math.log(10)), ("clamped", 5 * math.log(10))]
)
def test_log_guards_by_hand(layer, guard, due):
    # All of the target is on an atom of probability e^-100.
    assert float(layer.categorical_cross_entropy([[0, -100]], [[0, 1]], log_guard=guard)) == pytest.approx(
        due
    )


def test_tied_choices_are_accepted_as_the_records_say():
    def last_best(q, q_target):
        return q_target.mean(1).flip(1).gather(1, q.mean(1).flip(1).argmax(1, keepdim=True))[:, 0]

    def ties_averaged(q, q_target):
        best = q.mean(1) == q.mean(1).amax(1, keepdim=True)
        return (q_target.mean(1) * best).sum(1) / best.sum(1)

    assert rlspec.check(last_best, "best_of_n", save=False).ok
    assert rlspec.check(ties_averaged, "best_of_n", save=False).ok


@pytest.mark.parametrize("first_wins", [torch.lt, torch.le])
def test_either_tied_critic_may_take_the_gradient(first_wins):
    def loss(log_probs, q1, q2, alpha):
        return (alpha * log_probs - torch.where(first_wins(q1, q2), q1, q2)).mean()

    assert rlspec.check(loss, "sac_actor_loss", save=False).ok
