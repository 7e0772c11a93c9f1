"""LQL, with each of its actors, takes the steps that its loss states, and acts as it says."""

import math
from copy import deepcopy
from itertools import combinations

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.optim import Adam

from rlspec import impl
from rlspec.impl.agents import collect_dataset, make_agent
from tests.agents.textbook import (
    Draws,
    Noise,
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

WINDOWS = {"batch_size": 4, "length": 3, "hinge_weight": 0.7, "tau": 0.3}


def long_horizon_loss(q, v, r, terminated, truncated):
    """For q [critics, 4, 3] and next values v [4, 3]: TD, and both hinges over the valid pairs."""
    y = r + 0.8 * ~terminated * v.detach()
    hinges = []
    for i, j in combinations(range(3), 2):
        lower = sum(0.8 ** (t - i) * r[:, t] for t in range(i, j)) + 0.8 ** (j - i) * y[:, j] - q[..., i]
        between = sum(0.8 ** (t - i - 1) * r[:, t] for t in range(i + 1, j))
        upper = between + 0.8 ** (j - i - 1) * q[..., j] - v[:, i].detach()
        valid = ~(terminated | truncated)[:, i:j].any(1)
        hinges.append((lower.relu().square() + upper.relu().square())[:, valid])
    return (y - q).square().mean() + 0.7 * torch.cat(hinges, 1).mean()


def tables(critics, s):
    return torch.stack([critic(s) for critic in critics])


@pytest.mark.parametrize("ensemble", ["mean", "min"])
def test_the_target_critics_score_the_discrete_action_that_the_online_ones_prefer(ensemble):
    agent = filled("lql", discrete=True, ensemble=ensemble, **WINDOWS)
    draws, critics = Draws(agent), plain(agent.critics)
    old_critics, fit = deepcopy(critics), Adam(critics.parameters(), 0.05)
    for _ in range(3):
        s, a, r, s2, *flags = draws.batch()
        one_hot = torch.eye(4)
        v1, v2 = (tables(old_critics, s2) * one_hot[tables(critics, s2).sum(0).argmax(-1)]).sum(-1)
        v = (v1 + v2) / 2 if ensemble == "mean" else torch.minimum(v1, v2)
        loss = descend(fit, long_horizon_loss((tables(critics, s) * one_hot[a]).sum(-1), v, r, *flags))
        polyak(old_critics, critics, 0.3)
        assert agent.update() == close({"critic_loss": loss})
    assert_same(agent.critics, critics)
    assert_same(agent.critics_target, old_critics)


def test_the_greedy_actor_takes_a_uniform_action_with_probability_epsilon():
    agent, s = filled("lql", discrete=True, actor="greedy", epsilon=0.4), observations(3)
    q = tables(plain(agent.critics), torch.tensor(s)).mean(0)
    drawn = agent.act(np.tile(s, (4000, 1))).reshape(4000, 3)
    assert agent.greedy(s).tolist() == q.argmax(1).tolist()
    assert agent.values(s) == close(q.amax(1))
    assert np.eye(4)[drawn].mean(0) == pytest.approx(0.1 + 0.6 * np.eye(4)[q.argmax(1)], abs=0.03)


@pytest.mark.parametrize("bc_weight", [0, 0.6])
def test_the_gaussian_actor_climbs_the_critics_mean_and_its_entropy_stays_out_of_the_target(bc_weight):
    agent = filled("lql", actor="gaussian", alpha=0.4, bc_weight=bc_weight, **WINDOWS)
    draws, critics, policy = Draws(agent), plain(agent.critics), plain(agent.networks["policy"])
    old_critics, log_alpha = deepcopy(critics), torch.tensor(math.log(0.4), requires_grad=True)
    fit, climb, tune = (Adam(x, 0.05) for x in (critics.parameters(), policy.parameters(), [log_alpha]))
    for _ in range(2):
        (s, a, r, s2, *flags), alpha = draws.batch(), log_alpha.exp().item()
        v = q_values(old_critics, s2, squashed(policy(s2), draws)[0]).mean(0)
        critic_loss = descend(fit, long_horizon_loss(q_values(critics, s, a), v, r, *flags))
        (chosen, log_pi), (mean, log_std) = squashed(policy(s), draws), policy(s).chunk(2, -1)
        cloned = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(a).sum(-1)
        loss = alpha * log_pi - q_values(critics, s, chosen).mean(0) - bc_weight * cloned
        actor_loss = descend(climb, loss.mean())
        descend(tune, -(log_alpha.exp() * (log_pi.detach() - 2)).mean())
        polyak(old_critics, critics, 0.3)
        assert agent.update() == close({"critic_loss": critic_loss, "actor_loss": actor_loss, "alpha": alpha})
    assert_same(agent.critics, critics)
    assert_same(agent.networks["policy"], policy)


@pytest.mark.parametrize("bound", [-1, 1])
def test_a_logged_action_on_a_bound_is_cloned_as_if_just_inside_it(bound):
    env = Noise()
    env.action_space = Box(-1, 1, (3,))

    def actor_loss(action):
        agent = make_agent("lql", env, hidden=(2,), batch_size=1, capacity=4, bc_weight=1)
        agent.remember(collect_dataset(env, 4, lambda _: np.full((1, 3), action)))
        return agent.update()["actor_loss"]

    assert actor_loss(0.9999 * bound) != close(actor_loss(bound)) == actor_loss(0.99999 * bound)


def best_of_n(flow, critics, s, noise):
    """Three Euler steps from each of noise [..., N, 2], a clip, and the online critics' favourite."""
    s = s.unsqueeze(-2).expand(*noise.shape[:-1], 3)
    x = noise
    for time in (0, 1 / 3, 2 / 3):
        x = x + flow(torch.cat([s, x, torch.full((*x.shape[:-1], 1), time)], -1)) / 3
    x = x.clamp(-1, 1)
    favourite = q_values(critics, s, x).sum(0).argmax(-1)
    return (x * torch.eye(x.shape[-2])[favourite, :, None]).sum(-2)


BEST_OF_N = {"actor": "best-of-n", "candidates": 5, "flow_steps": 3}


def test_best_of_n_backs_up_the_best_draw_of_a_flow_that_is_matched_to_the_logged_actions():
    agent = filled("lql", **BEST_OF_N, **WINDOWS)
    draws, critics, flow = Draws(agent), plain(agent.critics), plain(agent.networks["flow"])
    old_critics, fit, match = (
        deepcopy(critics),
        Adam(critics.parameters(), 0.05),
        Adam(flow.parameters(), 0.05),
    )
    for _ in range(3):
        s, a, r, s2, *flags = draws.batch()
        v = q_values(old_critics, s2, best_of_n(flow, critics, s2, draws.normal(4, 3, 5, 2))).mean(0)
        critic_loss = descend(fit, long_horizon_loss(q_values(critics, s, a), v, r, *flags))
        noise, t = draws.normal(4, 3, 2), draws.uniform(4, 3, 1)
        velocity = flow(torch.cat([s, (1 - t) * noise + t * a, t], -1))
        flow_loss = descend(match, (velocity - (a - noise)).square().mean())
        polyak(old_critics, critics, 0.3)
        assert agent.update() == close({"critic_loss": critic_loss, "flow_loss": flow_loss})
    assert_same(agent.critics, critics)
    assert_same(agent.networks["flow"], flow)


def test_best_of_n_values_the_candidate_that_the_operator_picks():
    agent = filled("lql", **BEST_OF_N)
    for parameter in agent.critics_target.target.parameters():
        parameter.add_(agent.noise(*parameter.shape))
    states, candidates = agent.noise(32, 3), agent.noise(32, 5, 2)
    q, q_target = (agent.q_of_candidates(states, candidates, target=x).movedim(0, 1) for x in (False, True))
    chosen = agent.q(states, agent.best(states, candidates), target=True).mean(0)
    torch.testing.assert_close(chosen, impl.best_of_n(q, q_target))


def test_best_of_n_explores_with_fresh_draws_and_is_evaluated_on_one_fixed_set():
    agent, s = filled("lql", **BEST_OF_N), torch.tensor(observations(7))
    draws, networks = Draws(agent), (plain(agent.networks["flow"]), plain(agent.critics))
    fixed = filled("lql", seed=1).noise(5, 2, fixed=True)
    assert agent.greedy(s.numpy()) == close(best_of_n(*networks, s, fixed.expand(7, 5, 2)))
    assert agent.act(s.numpy()) == close(best_of_n(*networks, s, draws.normal(7, 5, 2)))


@pytest.mark.parametrize(("actor", "discrete"), [("greedy", False), ("gaussian", True), ("best-of-n", True)])
def test_an_actor_for_other_actions_is_refused(actor, discrete):
    with pytest.raises(ValueError, match=f"the {actor} actor does not suit the actions [BD]"):
        filled("lql", discrete=discrete, actor=actor)
