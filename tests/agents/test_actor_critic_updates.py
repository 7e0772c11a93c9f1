"""DDPG, TD3 and SAC against their updates and policies, reconstructed in plain torch."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.optim import Adam

from tests.agents.textbook import (
    Draws,
    assert_same,
    close,
    descend,
    filled,
    observations,
    plain,
    polyak,
    q_values,
    squashed,
)


def test_ddpg_fits_its_critic_climbs_it_and_then_moves_both_targets():
    agent = filled("ddpg", tau=0.3)
    draws, critics, actor = Draws(agent), plain(agent.critics), plain(agent.actor)
    old_critics, old_actor = deepcopy((critics, actor))
    fit, climb = Adam(critics.parameters(), 0.05), Adam(actor.parameters(), 0.05)
    for _ in range(3):
        s, a, r, s2, terminated, _ = draws.batch()
        [next_q] = q_values(old_critics, s2, old_actor(s2).tanh()).detach()
        y = r + 0.8 * ~terminated * next_q
        expected = {"critic_loss": descend(fit, (q_values(critics, s, a) - y).square().mean())}
        expected["actor_loss"] = descend(climb, -q_values(critics, s, actor(s).tanh()).mean())
        polyak(old_critics, critics, 0.3)
        polyak(old_actor, actor, 0.3)
        assert agent.update() == close(expected)
    assert_same(agent.critics, critics)
    assert_same(agent.critics_target, old_critics)
    assert_same(agent.actor, actor)
    assert_same(agent.actor_target, old_actor)


@pytest.mark.parametrize("delay", [2, 3])
def test_td3_smooths_its_target_takes_the_lesser_critic_and_delays_the_actor_and_targets(delay):
    agent = filled("td3", tau=0.3, target_noise=1.5, noise_clip=1.1, policy_delay=delay)
    draws, critics, actor = Draws(agent), plain(agent.critics), plain(agent.actor)
    old_critics, old_actor = deepcopy((critics, actor))
    fit, climb = Adam(critics.parameters(), 0.05), Adam(actor.parameters(), 0.05)
    for update in range(1, 7):
        s, a, r, s2, terminated, _ = draws.batch()
        a2 = (old_actor(s2).tanh() + (1.5 * draws.normal(6, 2)).clamp(-1.1, 1.1)).clamp(-1, 1)
        y = r + 0.8 * ~terminated * torch.minimum(*q_values(old_critics, s2, a2).detach())
        expected = {"critic_loss": descend(fit, (q_values(critics, s, a) - y).square().mean())}
        if update % delay == 0:
            expected["actor_loss"] = descend(climb, -q_values(critics, s, actor(s).tanh())[0].mean())
            polyak(old_critics, critics, 0.3)
            polyak(old_actor, actor, 0.3)
        assert agent.update() == close(expected)
    assert_same(agent.critics, critics)
    assert_same(agent.critics_target, old_critics)
    assert_same(agent.actor, actor)
    assert_same(agent.actor_target, old_actor)


@pytest.mark.parametrize(
    ("settings", "entropy"), [({}, -2), ({"target_entropy": 3}, 3), ({"learn_alpha": False}, None)]
)
def test_sac_pays_for_entropy_in_its_target_and_its_actor_and_tunes_the_temperature(settings, entropy):
    agent = filled("sac", tau=0.3, alpha=0.4, **settings)
    draws, critics, policy = Draws(agent), plain(agent.critics), plain(agent.networks["policy"])
    old_critics, log_alpha = deepcopy(critics), torch.tensor(math.log(0.4), requires_grad=True)
    fit, climb, tune = (Adam(x, 0.05) for x in (critics.parameters(), policy.parameters(), [log_alpha]))
    for _ in range(3):
        (s, a, r, s2, terminated, _), alpha = draws.batch(), log_alpha.exp().item()
        a2, log_pi = squashed(policy(s2), draws)
        y = r + 0.8 * ~terminated * (torch.minimum(*q_values(old_critics, s2, a2)) - alpha * log_pi).detach()
        critic_loss = descend(fit, (q_values(critics, s, a) - y).square().mean())
        chosen, log_pi = squashed(policy(s), draws)
        actor_loss = descend(climb, (alpha * log_pi - torch.minimum(*q_values(critics, s, chosen))).mean())
        if entropy is not None:
            descend(tune, -(log_alpha.exp() * (log_pi.detach() + entropy)).mean())
        polyak(old_critics, critics, 0.3)
        assert agent.update() == close({"critic_loss": critic_loss, "actor_loss": actor_loss, "alpha": alpha})
    assert_same(agent.critics, critics)
    assert_same(agent.critics_target, old_critics)
    assert_same(agent.networks["policy"], policy)
    assert agent.networks["log_alpha"]().item() == close(log_alpha.item())


@pytest.mark.parametrize("name", ["ddpg", "td3"])
def test_a_deterministic_actor_explores_with_gaussian_noise_clipped_to_the_bounds(name):
    agent, s = filled(name, exploration_noise=0.9), observations(12)
    mean = plain(agent.actor)(torch.tensor(s)).tanh().detach().numpy()
    expected = (mean + 0.9 * Draws(agent).rng.standard_normal((12, 2), np.float32)).clip(-1, 1)
    assert {-1, 1} < set(expected.flat)
    assert agent.greedy(s) == close(mean)
    assert agent.act(s) == close(expected)


@pytest.mark.parametrize("name", ["sac", "lql"])
def test_a_soft_actor_explores_by_a_squashed_draw_and_is_evaluated_at_its_squashed_mean(name):
    agent, s = filled(name), observations(5)
    mean, log_std = np.split(plain(agent.networks["policy"])(torch.tensor(s)).detach().numpy(), 2, -1)
    noise = Draws(agent).rng.standard_normal((5, 2), np.float32)
    assert agent.greedy(s) == close(np.tanh(mean))
    assert agent.act(s) == close(np.tanh(mean + np.exp(log_std) * noise))


def test_a_state_is_worth_the_online_critics_mean_value_of_the_greedy_action():
    agent, s = filled("td3"), torch.tensor(observations(5))
    agent.update()
    first, second = q_values(plain(agent.critics), s, plain(agent.actor)(s).tanh())
    assert agent.values(s.numpy()) == close((first + second) / 2)
