"""What an agent does where the bounds of its actions bind."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlspec
from tests.auditing import agents
from tests.auditing.blind.single_file import a2c, clip, ppo, td3

slow = partial(pytest.param, marks=pytest.mark.slow)


def stretched(units, space):
    return space.low + (units + 1) / 2 * (space.high - space.low)


def stretch(action, space):
    return stretched(action.clip(-1, 1), space)


def squash(action, space):
    return stretched(np.tanh(action), space)


@pytest.mark.parametrize(
    ("send", "declared"),
    [
        (clip, {}),
        slow(lambda action, space: action, {}),
        slow(lambda action, space: action.clip(-0.999, 0.999), {}),
        slow(lambda action, space: np.tanh(action), {}),
        slow(stretch, {}),
        slow(clip, {"bounds": (-0.5, 2)}),
        slow(stretch, {"bounds": (0, 4)}),
        slow(squash, {"bounds": (-2, 3)}),
    ],
)
def test_a_sample_may_be_clipped_or_squashed_on_its_way_to_the_environment(send, declared):
    rlspec.audit(partial(ppo, send=send), "ppo", continuous=True, **declared)


@pytest.mark.parametrize("clipped", [["action"], slow(["log_prob"])])
def test_an_action_and_a_log_probability_from_either_side_of_the_clip_are_wrong(clipped):
    report = rlspec.audit(partial(ppo, clipped=clipped), "ppo", continuous=True, raises=False)
    assert report.verdict == "wrong"
    assert "from before the clip" in report.problem


@pytest.mark.parametrize(
    ("kind", "agent"),
    [
        ("a2c", partial(a2c, send=clip, trains_on_sent=True)),
        slow("ppo", partial(ppo, clipped=["action", "log_prob"])),
    ],
)
def test_training_on_the_clipped_action_is_wrong(kind, agent):
    report = rlspec.audit(agent, kind, continuous=True, lam=1.0, raises=False)
    assert (report.verdict, report.aspect) == ("wrong", "bounds")


@pytest.mark.slow
def test_a_trust_region_step_is_judged_on_the_samples_behind_clipped_actions():
    def one_update(lab):
        lab.env = gym.wrappers.ClipAction(lab.env)
        agents.trpo()(lab)

    rlspec.audit(one_update, "trpo", continuous=True, bounds=(-0.5, 0.5))


@pytest.mark.slow
def test_a_pass_says_so_if_the_bounds_never_bound():
    report = rlspec.audit(ppo, "ppo", continuous=True, bounds=(-100, 100))
    assert "a sample past the bounds of the actions" in report.not_covered


@pytest.mark.parametrize(
    ("part", "words"), [("bounds", "Target actions"), slow("explores_within", "Collected actions")]
)
def test_a_clip_to_the_unit_box_whatever_the_space_is_wrong(part, words):
    report = rlspec.audit(partial(td3, **{part: (-1, 1)}), "td3", raises=False)
    assert (report.verdict, report.aspect) == ("wrong", "bounds")
    assert report.problem.startswith(words)


@pytest.mark.slow
def test_an_agent_for_the_unit_box_alone_may_declare_it():
    rlspec.audit(partial(td3, bounds=(-1, 1)), "td3", bounds=(-1, 1))


@pytest.mark.slow
def test_an_offline_agent_may_take_the_unit_box_for_granted():
    def one_update(lab):
        (qs, targets), actor = agents.critics(lab), lab.table("actor")
        s, a, r, s2, over, _ = map(torch.as_tensor, lab.dataset.values())
        with torch.no_grad():
            a2 = lab.table("actor_target")(s2).clamp(-1, 1)
            y = r + lab.gamma * ~over * targets[0](s2, a2)[:, 0]
        agents.descend((qs[0](s, a)[:, 0] - y).square().mean(), *qs)
        agents.descend(-qs[0](s, actor(s)).mean(), actor)

    assert "bounds other than [-1, 1]" in str(rlspec.audit(one_update, "ddpg"))


@pytest.mark.slow
def test_an_agent_that_rescales_its_actions_may_clip_to_the_unit_box():
    def one_update(lab):
        lab.env = gym.wrappers.RescaleAction(lab.env, np.float32(-1), np.float32(1))
        td3(lab, bounds=(-1, 1))

    rlspec.audit(one_update, "td3")
