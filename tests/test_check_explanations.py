"""A failure's report names the cause: a declaration that is missing, or the fault that it is and no other."""

import pytest
import torch

import rlspec
from tests.candidates import gae, leaky_gae


def check(function, operator, **options):
    return rlspec.check(function, operator, raises=False, save=False, **options)


def time_major(batch_major):
    def advantages(rewards, values, next_values, terminated, truncated, gamma, lam):
        return batch_major(rewards.T, values.T, next_values.T, terminated.T, truncated.T, gamma, lam).T

    return advantages


def on_floats(rewards, next_q, terminated, gamma):
    return rewards + gamma * (1 - terminated) * next_q


def in_numpy(rewards, next_q_target, terminated, gamma):
    return rewards + gamma * ~terminated * next_q_target.max(axis=1)


@pytest.mark.parametrize(
    ("function", "operator", "hint"),
    [
        (time_major(gae), "gae", "It passes as rlspec.declare(advantages, layout='T B')."),
        (on_floats, "ddpg_target", "It passes as rlspec.declare(on_floats, flags='float')."),
        (in_numpy, "dqn_target", "It passes with arrays='numpy'."),
    ],
)
def test_a_missing_declaration_is_named_and_the_check_still_fails(function, operator, hint):
    report = check(function, operator)
    assert (report.ok, report.notes[-1]) == (False, hint)


def test_no_declaration_is_offered_to_a_function_that_would_fail_under_it():
    assert "It passes" not in str(check(time_major(leaky_gae), "gae"))


def test_an_input_that_a_convention_never_uses_need_not_be_taken():
    def centred(rewards):
        return rewards - rewards.mean(1, keepdim=True)

    assert check(rlspec.declare(centred, scale="none"), "group_advantages").ok
    assert not check(rlspec.declare(centred, scale="leave_one_out"), "group_advantages").ok
    with pytest.raises(ValueError, match="does not take eps"):
        check(centred, "group_advantages")


def test_a_loss_is_not_named_for_a_fault_that_it_matches_only_on_average():
    def minimum_of_means(log_probs, old_log_probs, advantages, clip):
        ratios = (log_probs - old_log_probs.detach()).exp()
        return -torch.minimum(
            *((x * advantages.detach()).mean() for x in (ratios, ratios.clamp(1 - clip, 1 + clip)))
        )

    report = check(minimum_of_means, "ppo_clip_loss")
    assert (report.verdict, report.diagnosis) == ("wrong", None)


def test_a_missing_eps_is_named_when_the_declared_one_is_too_small_to_see():
    function = rlspec.declare(
        lambda advantages: (advantages - advantages.mean()) / advantages.std(), fixed={"eps": 1e-8}
    )
    assert check(function, "normalize_advantages").fault == "no-eps"


def test_an_ignored_input_fails_values_and_not_state_as_well():
    def forgets(rewards, next_q_target, terminated, gamma):
        return rewards + gamma * next_q_target.max(axis=1)

    verdicts = [check(forgets, "dqn_target", arrays="numpy", only=x).verdict for x in ("values", "state")]
    assert verdicts == ["wrong", "passed"]


def test_a_cache_that_leaves_out_an_input_still_fails_state():
    cache = {}

    def cached(rewards, next_q_target, terminated, gamma):
        key = rewards.tobytes(), next_q_target.tobytes(), next_q_target.shape, gamma
        return cache.setdefault(key, in_numpy(rewards, next_q_target, terminated, gamma)).copy()

    assert check(cached, "dqn_target", arrays="numpy", only="state").aspect == "state"
