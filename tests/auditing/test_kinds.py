from functools import partial

import pytest

import rlspec
from tests.auditing import agents

reinforce, a2c, ppo = (partial(agents.policy_gradient, kind=kind) for kind in ("reinforce", "a2c", "ppo"))
next_step, same_step = (partial(agents.vector_dqn, autoreset=mode) for mode in ("next_step", "same_step"))
AGENTS = {
    "reinforce": reinforce, "a2c": a2c, "ppo": ppo, "ddpg": agents.td3, "next_step": next_step,
    "same_step": same_step,
}  # fmt: skip
NORMALISED = {"normalize_advantages": True}


def audit(name, how, declared):
    agent = AGENTS.get(name) or getattr(agents, name)
    return rlspec.audit(agent(*how.split()), "dqn" if "_step" in name else name, raises=False, **declared)


@pytest.mark.parametrize(
    ("name", "how", "declared"),
    [
        ("next_step", "", {}),
        ("same_step", "", {}),
        ("c51", "", {"double": True, "n_step": 2}),
        ("quantile", "", {}),
        ("reinforce", "", {}),
        ("reinforce", "", {"baseline": True, "continuous": True}),
        ("a2c", "normalises", {"entropy_weight": 0.125, **NORMALISED}),
        ("ppo", "", {"dual_clip": 1.125, "value_clip": 0.0625}),
        ("ppo", "", {"kl_weight": 0.5, "continuous": True}),
        ("trpo", "", {}),
        ("ddpg", "", {"bounds": (0, 4), "exploration_noise": 0.01, "bc_weight": 2.5}),
        ("td3", "", {"tau": 0.25, "policy_delay": 2}),
        ("sac", "", {"target_entropy": -2}),
        ("sac", "", {"continuous": False, "target_entropy": 0.5}),
        ("sac", "", {"target_network": False}),
        ("iql", "", {}),
        ("iql", "", {"continuous": True}),
        ("cql", "", {}),
        ("lql", "", {}),
    ],
)
def test_a_correct_agent_passes(name, how, declared):
    report = audit(name, how, declared)
    assert report.ok, str(report)


# Most are faults that libraries shipped, rewritten in the small agents.
@pytest.mark.parametrize(
    ("name", "how", "declared", "words"),
    [
        ("next_step", "stores_the_reset", {}, "the step of an autoreset"),
        ("same_step", "ignores_final_observation", {}, "the next episode's first observation"),
        ("c51", "masked_probabilities", {}, "gets no gradient"),
        ("c51", "mass_lost_on_grid", {}, "The gradient that reaches q"),
        ("quantile", "best_per_quantile", {}, "for each quantile apart"),
        ("quantile", "mean_over_actions", {}, "the mean over actions"),
        ("reinforce", "own_reward_left_out", {}, "The gradient that reaches policy"),
        ("a2c", "square_baseline", {}, "The gradient that reaches policy"),
        ("a2c", "undetached_baseline", {}, "The target for s"),
        ("a2c", "rollout_as_termination", {}, "the end of a rollout"),
        ("ppo", "timeout_as_termination", {}, "a time-out is treated as a termination"),
        ("ppo", "through_timeout", {}, "the trace runs on through it"),
        ("ppo", "last_advantage_zero", {}, " s"),
        ("ppo", "unclipped", {}, "the ratio is not clipped"),
        ("ppo", "dual_clip_on_both", {"dual_clip": 3.0}, "The gradient that reaches policy"),
        ("ppo", "normalises one_branch_raw", NORMALISED, "The gradient that reaches policy"),
        ("ppo", "no_entropy", {"entropy_weight": 0.125}, "the entropy term is left out"),
        pytest.param("a2c", "normalises floored", NORMALISED, "reaches policy", marks=pytest.mark.slow),
        ("a2c", "normalises capped", NORMALISED, "The gradient that reaches policy"),
        ("trpo", "keeps_rejected_step", {}, "must stay as it was"),
        ("trpo", "no_bound", {}, "above max_kl"),
        ("ddpg", "noise_off_centre", {"bounds": (0, 4), "exploration_noise": 0.01}, "too far for noise"),
        ("ddpg", "action_from_this_state", {}, "The target critic was called at"),
        ("td3", "first_critic", {}, "only the first critic"),
        ("td3", "unclipped_noise", {}, "the clip on noise"),
        ("td3", "no_delay", {"policy_delay": 2}, "The actor moved after updates 1, 2, 3"),
        ("td3", "follows_at_the_end", {"tau": 0.25}, "moved after none"),
        ("sac", "entropy_outside", {}, "The target for s"),
        ("sac", "entropy_of_one", {"target_entropy": -2}, "reaches log_alpha"),
        ("sac", "no_jacobian", {}, "The target for s"),
        ("sac", "not_reparameterised", {}, "not reparameterised"),
        ("sac", "wrong_sign", {"continuous": False}, "wrong sign"),
        ("iql", "trainable_twin", {}, " s"),
        ("iql", "expectile_reversed", {}, "The gradient that reaches value"),
        ("cql", "logged_action_left_out", {}, "The gradient that reaches q"),
        ("lql", "through_timeout", {}, "timed out"),
    ],
)
def test_a_fault_is_caught(name, how, declared, words):
    report = audit(name, how, declared)
    assert report.verdict == "wrong", str(report)
    assert words in str(report)


def test_undeclared_normalisation_is_a_convention():
    report = audit("ppo", "normalises", {})
    assert report.verdict == "convention"
    assert "normalize_advantages=True" in report.declaration


def test_ends_that_an_interface_cannot_express_are_left_out_and_listed():
    report = audit("a2c", "timeout_as_termination", {"without": "truncation"})
    assert report.ok
    assert "truncation, as declared" in report.not_covered
