"""Each offline learner takes the steps of its algorithm, stated here in plain torch on the same draws."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence
from torch.optim import Adam

from rlspec.impl.agents import awr, collect_dataset, make_agent, train
from rlspec.impl.agents.datasets import FIELDS
from tests.agents.textbook import (
    RATES,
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

GAMMA, RATE, TAU = RATES["gamma"], RATES["learning_rate"], 0.3
STATES = observations(12)
BOTH_FORMS = pytest.mark.parametrize("discrete", [True, False])


def copied(agent, role):
    """A plain copy of a network, and its optimiser."""
    network = plain(agent.networks[role])
    return network, Adam(network.parameters(), RATE)


def q_of(critics, s, a):
    if a.is_floating_point():
        return q_values(critics, s, a)
    return torch.stack([critic(s)[range(len(s)), a] for critic in critics])


class Policy:
    """A softmax, or a Gaussian whose deviation starts at 1 and is the same in every state."""

    def __init__(self, agent):
        self.agent, self.body = agent, plain(agent.networks["policy"])
        self.log_std = nn.Parameter(torch.zeros(2))
        self.optimiser = Adam([*self.body.parameters(), self.log_std], RATE)

    def fit(self, s, a, weights):
        if a.is_floating_point():
            log_probs = Normal(self.body(s), self.log_std.exp()).log_prob(a).sum(-1)
        else:
            log_probs = Categorical(logits=self.body(s)).log_prob(a)
        return descend(self.optimiser, -(weights.detach() * log_probs).mean())

    def assert_is_followed(self):
        assert_same(self.agent.networks["policy"], self.body)
        outputs = self.body(torch.tensor(STATES))
        assert self.agent.greedy(STATES) == close(
            outputs.argmax(-1) if self.agent.spaces.discrete else outputs
        )


@BOTH_FORMS
def test_iql(discrete):
    agent = filled("iql", discrete=discrete, tau=TAU, expectile=0.9, temperature=0.5, max_weight=0.9)
    (critics, of_critics), (value, of_value) = copied(agent, "critics"), copied(agent, "value")
    targets, policy, draws = copy.deepcopy(critics), Policy(agent), Draws(agent)
    for _ in range(3):
        s, a, r, s2, ended, _ = draws.batch()
        q = q_of(targets, s, a).amin(0).detach()
        u = q - value(s)[:, 0]
        losses = {"value_loss": descend(of_value, (torch.where(u < 0, 0.1, 0.9) * u**2).mean())}
        losses["policy_loss"] = policy.fit(s, a, ((q - value(s)[:, 0]) / 0.5).exp().clamp(max=0.9))
        y = r + GAMMA * ~ended * value(s2)[:, 0].detach()
        losses["critic_loss"] = descend(of_critics, ((q_of(critics, s, a) - y) ** 2).mean())
        polyak(targets, critics, TAU)
        assert agent.update() == close(losses)
    assert_same(agent.critics_target, targets)
    assert agent.values(STATES) == close(value(torch.tensor(STATES)).view(12))
    policy.assert_is_followed()


def lambda_returns(r, next_values, ended, cut, lam):
    returns, later = torch.zeros(len(r)), 0
    for t in reversed(range(len(r))):
        ahead = next_values[t] if cut[t] else (1 - lam) * next_values[t] + lam * later
        returns[t] = later = r[t] + GAMMA * ~ended[t] * ahead
    return returns


@BOTH_FORMS
def test_awr_whose_returns_are_renewed_periodically_and_by_more_data(discrete, monkeypatch):
    monkeypatch.setattr(awr, "_CHUNK", 5)
    env, settings = Noise(discrete), {"lam": 0.6, "refresh": 4, "temperature": 0.5, "max_weight": 2}
    agent = make_agent("awr", env, hidden=(5,), batch_size=6, **RATES, **settings)
    (value, of_value), policy, rng = copied(agent, "value"), Policy(agent), copy.deepcopy(agent.rng)
    logs = []
    for seed, updates in [(0, 6), (1, 1)]:
        logs.append(collect_dataset(env, 12, seed=seed))
        train(agent, dataset=logs[-1])
        s, a, r, s2, ended, cut = (torch.tensor(np.concatenate([x[name] for x in logs])) for name in FIELDS)
        for k in range(updates):
            if k in (0, 4):
                returns = lambda_returns(r, value(s2)[:, 0].detach(), ended, cut, 0.6)
            rows = rng.integers(len(r), size=6)
            advantages = returns[rows] - value(s[rows])[:, 0]
            losses = {"value_loss": descend(of_value, (advantages**2).mean())}
            losses["policy_loss"] = policy.fit(s[rows], a[rows], (advantages / 0.5).exp().clamp(max=2))
            assert agent.update() == close(losses)
    assert agent.values(STATES) == close(value(torch.tensor(STATES)).view(12))
    policy.assert_is_followed()


def test_discrete_bcq():
    agent = filled("bcq", discrete=True, tau=TAU, threshold=0.7)
    ([critic], of_critic), behaviour, draws = copied(agent, "critics"), Policy(agent), Draws(agent)
    target = copy.deepcopy(critic)

    def choice(s):
        likelihoods = behaviour.body(s).exp()
        return critic(s).where(likelihoods / likelihoods.amax(-1, keepdim=True) > 0.7, -torch.inf).argmax(-1)

    for _ in range(3):
        s, a, r, s2, ended, _ = draws.batch()
        y = r + GAMMA * ~ended * q_of([target], s2, choice(s2)).detach()
        losses = {"critic_loss": descend(of_critic, ((q_of([critic], s, a) - y) ** 2).mean())}
        losses["policy_loss"] = behaviour.fit(s, a, torch.ones(6))
        polyak(target, critic, TAU)
        assert agent.update() == close(losses)
    states = STATES.reshape(2, 6, 3)
    assert agent.greedy(states).tolist() == choice(torch.tensor(states)).tolist()


def test_continuous_bcq():
    """The latent has twice the actions' size, is clipped at 0.5, and its KL is weighted by 0.5."""
    agent = filled("bcq", tau=TAU, candidates=3, max_perturbation=3, lam=0.6)
    (critics, of_critics), (nudge, of_nudge) = copied(agent, "critics"), copied(agent, "perturbation")
    encoder, decoder = plain(agent.networks["encoder"]), plain(agent.networks["decoder"])
    of_vae, draws = Adam([*encoder.parameters(), *decoder.parameters()], RATE), Draws(agent)
    targets, nudge_target = copy.deepcopy(critics), copy.deepcopy(nudge)

    def proposed(s, z, network):
        likely = decoder(torch.cat([s, z.clamp(-0.5, 0.5)], -1)).tanh().detach()
        return (likely + 3 * network(torch.cat([s, likely], -1)).tanh()).clamp(-1, 1)

    for _ in range(3):
        s, a, r, s2, ended, _ = draws.batch()
        mean, log_std = encoder(torch.cat([s, a], -1)).split(4, -1)
        rebuilt = decoder(torch.cat([s, mean + log_std.exp() * draws.normal(6, 4)], -1)).tanh()
        kl = kl_divergence(Normal(mean, log_std.exp()), Normal(0, 1)).mean()
        losses = {"vae_loss": descend(of_vae, ((rebuilt - a) ** 2).mean() + 0.5 * kl)}
        s2 = s2[:, None].repeat(1, 3, 1)
        q = q_values(targets, s2, proposed(s2, draws.normal(6, 3, 4), nudge_target)).detach()
        y = r + GAMMA * ~ended * (0.6 * q.amin(0) + 0.4 * q.amax(0)).amax(-1)
        losses["critic_loss"] = descend(of_critics, ((q_values(critics, s, a) - y) ** 2).mean())
        gain = q_values(critics, s, proposed(s, draws.normal(6, 4), nudge))[0].mean()
        losses["actor_loss"] = descend(of_nudge, -gain)
        polyak(targets, critics, TAU)
        polyak(nudge_target, nudge, TAU)
        assert agent.update() == close(losses)

    s = torch.tensor(STATES)[:, None].repeat(1, 3, 1)
    candidates = proposed(s, agent.noise(3, 4, fixed=True).repeat(12, 1, 1), nudge)
    assert agent.greedy(STATES) == close(
        candidates[range(12), q_values(critics, s, candidates).mean(0).argmax(-1)]
    )


def test_discrete_cql():
    agent = filled("cql", discrete=True, tau=TAU, cql_weight=0.4)
    ([critic], of_critic), draws = copied(agent, "critics"), Draws(agent)
    target = copy.deepcopy(critic)
    for _ in range(3):
        s, a, r, s2, ended, _ = draws.batch()
        q, y = q_of([critic], s, a), r + GAMMA * ~ended * target(s2).amax(-1).detach()
        loss = descend(of_critic, (0.5 * (q - y) ** 2 + 0.4 * (critic(s).logsumexp(-1) - q)).mean())
        polyak(target, critic, TAU)
        assert agent.update() == close({"critic_loss": loss})
    assert agent.greedy(STATES).tolist() == critic(torch.tensor(STATES)).argmax(-1).tolist()


def test_continuous_cql():
    """The integral of exp Q is the mean of exp Q / density over the draws. The uniform density is 1/4."""
    agent = filled("cql", tau=TAU, cql_weight=0.4, samples=4, alpha=0.5)
    (critics, of_critics), (actor, of_actor) = copied(agent, "critics"), copied(agent, "policy")
    log_alpha, targets, draws = nn.Parameter(torch.tensor(0.5).log()), copy.deepcopy(critics), Draws(agent)
    of_alpha = Adam([log_alpha], RATE)
    for _ in range(3):
        s, a, r, s2, ended, _ = draws.batch()
        many, alpha = s[:, None].repeat(1, 4, 1), log_alpha.exp().item()
        with torch.no_grad():
            y = r + GAMMA * ~ended * q_values(targets, s2, squashed(actor(s2), draws)[0]).amin(0)
            (drawn, log_probs), uniform = squashed(actor(many), draws), 2 * draws.uniform(6, 4, 2) - 1
        ratios = (
            q_values(critics, many, drawn).exp() / log_probs.exp(),
            q_values(critics, many, uniform).exp() * 4,
        )
        q, integral = q_values(critics, s, a), torch.cat(ratios, -1).mean(-1)
        losses = {
            "critic_loss": descend(of_critics, (0.5 * (q - y) ** 2 + 0.4 * (integral.log() - q)).mean())
        }
        chosen, log_probs = squashed(actor(s), draws)
        losses["actor_loss"] = descend(
            of_actor, (alpha * log_probs - q_values(critics, s, chosen).amin(0)).mean()
        )
        descend(of_alpha, -log_alpha.exp() * (log_probs.detach() - 2).mean())
        polyak(targets, critics, TAU)
        assert agent.update() == close(losses | {"alpha": alpha})
    assert agent.greedy(STATES) == close(actor(torch.tensor(STATES))[:, :2].tanh())


@pytest.mark.parametrize("standardise", [True, False])
def test_td3_bc_in_the_units_of_its_first_dataset(standardise):
    agent = filled("td3-bc", tau=TAU, alpha=1.5, target_noise=0, policy_delay=1, standardise=standardise)
    (critics, of_critics), (actor, of_actor) = copied(agent, "critics"), copied(agent, "actor")
    targets, actor_target = copy.deepcopy(critics), copy.deepcopy(actor)
    logs = [collect_dataset(Noise(), 16, seed=seed) for seed in (0, 1)]
    first = logs[0]["observations"]

    def scaled(rows):
        return torch.tensor((rows - first.mean(0)) / (first.std(0) + 1e-3) if standardise else rows)

    agent.remember(logs[1])
    # The same draws, from a buffer of the steps as they were logged.
    draws = Draws(agent)
    draws.buffer.extend(**{name: np.concatenate([x[name] for x in logs])[:, None] for name in FIELDS})
    for _ in range(3):
        s, a, r, s2, ended, _ = draws.batch()
        s, s2 = scaled(s.numpy()), scaled(s2.numpy())
        y = r + GAMMA * ~ended * q_values(targets, s2, actor_target(s2).tanh()).amin(0).detach()
        losses = {"critic_loss": descend(of_critics, ((q_values(critics, s, a) - y) ** 2).mean())}
        chosen = actor(s).tanh()
        q = q_values(critics, s, chosen)[0]
        loss = -1.5 / q.abs().mean().detach() * q.mean() + ((chosen - a) ** 2).mean()
        losses["actor_loss"] = descend(of_actor, loss)
        polyak(targets, critics, TAU)
        polyak(actor_target, actor, TAU)
        assert agent.update() == close(losses)
    s = scaled(STATES)
    assert agent.greedy(STATES) == close(actor(s).tanh())
    assert agent.values(STATES) == close(q_values(critics, s, actor(s).tanh()).mean(0))
