"""REINFORCE, PPO and TRPO against their updates and policies, reconstructed in plain torch."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal, kl_divergence
from torch.func import functional_call
from torch.nn.utils import clip_grad_norm_, parameters_to_vector, vector_to_parameters
from torch.optim import Adam

from rlspec.impl.agents import make_agent, train
from rlspec.impl.agents.collector import Collector
from tests.agents.textbook import RATES, Noise, assert_same, close, descend, observations, plain


class Policy(nn.Module):
    """A plain copy of the agent's policy, from states to a torch distribution."""

    def __init__(self, agent):
        super().__init__()
        self.layers = plain(agent.policy, nn.Tanh)
        self.log_std = deepcopy(getattr(agent.policy, "log_std", None))

    def forward(self, s):
        if self.log_std is None:
            return Categorical(logits=self.layers(s))
        return Independent(Normal(self.layers(s), self.log_std.exp()), 1)


def started(name, discrete, **settings):
    """The agent, a collector of two environments, and copies of the policy and the value function."""
    envs = [Noise(discrete), Noise(discrete)]
    agent = make_agent(name, envs, **RATES | {"hidden": (2,), "rollout_steps": 5} | settings)
    # Far from uniform, and from unit variance.
    for parameter in agent.policy.parameters():
        parameter.data += 0.5 * torch.randn(parameter.shape, generator=agent.generator)
    return agent, Collector(envs, 0), Policy(agent), plain(agent.value, nn.Tanh)


@torch.no_grad()
def roll_out(agent, collector, value, lam, *, normalise=True, interrupt_at=None):
    """Five steps of each environment, with advantages by GAE."""
    steps = []
    for t in range(5):
        steps.append(collector.step(agent.act(collector.observations)))
        assert agent.observe(steps[-1]) == (t == 4)
        if t == interrupt_at:
            agent.interrupt()
    s, a, r, s2, terminated, truncated = (torch.tensor(np.stack([x[k] for x in steps], 1)) for k in steps[0])
    deltas = r + 0.8 * ~terminated * value(s2)[..., 0] - value(s)[..., 0]
    advantages = deltas.clone()
    for t in [t for t in (3, 2, 1, 0) if t != interrupt_at]:
        advantages[:, t] += 0.8 * lam * ~(terminated | truncated)[:, t] * advantages[:, t + 1]
    s, a, advantages = s.flatten(0, 1), a.flatten(0, 1), advantages.flatten()
    returns = advantages + value(s)[:, 0]
    if normalise:
        advantages = (advantages - advantages.mean()) / advantages.std()
    return SimpleNamespace(s=s, a=a, advantages=advantages, returns=returns)


def fit_values(optimiser, value, data, epochs):
    return [descend(optimiser, (value(data.s)[:, 0] - data.returns).square().mean()) for _ in range(epochs)][
        -1
    ]


def assert_same_networks(agent, policy, value):
    torch.testing.assert_close(Policy(agent).state_dict(), policy.state_dict(), rtol=1e-3, atol=1e-4)
    assert_same(agent.value, value)


@pytest.mark.parametrize(("discrete", "normalise"), [(True, True), (False, False)])
def test_reinforce_follows_returns_less_a_baseline_and_an_interruption_ends_a_return(discrete, normalise):
    agent, collector, policy, value = started(
        "reinforce", discrete, value_epochs=2, normalize_advantages=normalise
    )
    climb, fit = Adam(policy.parameters(), 0.05), Adam(value.parameters(), 0.05)
    for interrupt_at in (None, 2):
        data = roll_out(agent, collector, value, 1, normalise=normalise, interrupt_at=interrupt_at)
        policy_loss = descend(climb, -(policy(data.s).log_prob(data.a) * data.advantages).mean())
        expected = {"policy_loss": policy_loss, "value_loss": fit_values(fit, value, data, 2)}
        assert agent.update() == close(expected)
    assert_same_networks(agent, policy, value)


PROXIMAL = {"lam": 0.6, "epochs": 2, "value_weight": 0.7, "entropy_weight": 0.3, "max_grad_norm": 0.9}


def proximal_epochs(agent, policy, value, optimiser, data, surrogate, sizes):
    """PPO's whole objective, on shuffled minibatches of these sizes."""
    old, rng = deepcopy(policy).requires_grad_(False), deepcopy(agent.rng)
    for _ in range(2):
        for rows in torch.tensor(rng.permutation(10)).split(sizes):
            before, after, a = old(data.s[rows]), policy(data.s[rows]), data.a[rows]
            ratios = (after.log_prob(a) - before.log_prob(a)).exp()
            policy_loss = -surrogate(ratios, data.advantages[rows], kl_divergence(before, after)).mean()
            value_loss = (value(data.s[rows])[:, 0] - data.returns[rows]).square().mean()
            optimiser.zero_grad()
            (policy_loss + 0.7 * value_loss - 0.3 * after.entropy().mean()).backward()
            clip_grad_norm_([*policy.parameters(), *value.parameters()], 0.9)
            optimiser.step()
    kl = kl_divergence(old(data.s), policy(data.s)).mean()
    return {"policy_loss": policy_loss.item(), "value_loss": value_loss.item(), "kl": kl.item()}


@pytest.mark.parametrize(
    ("discrete", "anneal", "batch_size", "sizes"), [(True, True, 4, [4, 3, 3]), (False, False, 10, [10])]
)
def test_ppo_clips_the_ratio_and_anneals_the_clip_with_the_learning_rate(discrete, anneal, batch_size, sizes):
    agent, collector, policy, value = started(
        "ppo", discrete, clip=0.1, anneal=anneal, batch_size=batch_size, **PROXIMAL
    )
    optimiser = Adam([*policy.parameters(), *value.parameters()], eps=1e-5)
    for agent.progress in (0.25, 0.5):
        left = 1 - agent.progress if anneal else 1
        optimiser.param_groups[0]["lr"] = 0.05 * left

        def clipped(ratios, advantages, _, clip=0.1 * left):
            return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)

        data = roll_out(agent, collector, value, 0.6)
        expected = proximal_epochs(agent, policy, value, optimiser, data, clipped, sizes)
        assert agent.update() == close(expected)
    assert_same_networks(agent, policy, value)


@pytest.mark.parametrize(("discrete", "target_kl", "factor"), [(True, 1e-6, 2), (False, 10, 0.5)])
def test_ppo_with_a_penalty_charges_for_the_divergence_and_adapts_the_price(discrete, target_kl, factor):
    agent, collector, policy, value = started(
        "ppo-penalty", discrete, kl_weight=0.3, target_kl=target_kl, batch_size=5, **PROXIMAL
    )
    optimiser = Adam([*policy.parameters(), *value.parameters()], 0.05, eps=1e-5)
    for beta in (0.3, 0.3 * factor):

        def penalised(ratios, advantages, kl, beta=beta):
            return ratios * advantages - beta * kl

        data = roll_out(agent, collector, value, 0.6)
        expected = proximal_epochs(agent, policy, value, optimiser, data, penalised, [5, 5])
        assert agent.update() == close(expected | {"kl_weight": beta * factor})
        assert agent.kl_weight == beta * factor
    assert_same_networks(agent, policy, value)


def test_a_batch_as_large_as_the_rollout_is_the_rollout_unshuffled():
    def weights(batch_size):
        agent, collector, *_ = started("ppo", True, epochs=1, batch_size=batch_size)
        train(agent, collector.envs, 20)
        return agent.networks.state_dict()

    torch.testing.assert_close(weights(10), weights(1000))


@pytest.mark.parametrize(("bound", "target_kl"), [(2.0**-20, 1e9), (2.0**20, 1e-12)])
def test_the_price_of_divergence_stays_within_bounds(bound, target_kl):
    agent, collector, *_ = started("ppo-penalty", True, kl_weight=bound, target_kl=target_kl, epochs=1)
    assert train(agent, collector.envs, 10).metrics["kl_weight"] == bound


def trust_region_step(policy, data, max_kl, backtracks):
    """TRPO's step, with the Fisher matrix written out. Gives the KL and the trial taken."""
    policy.double()
    s, start = data.s.double(), parameters_to_vector(policy.parameters()).detach()
    old, named = deepcopy(policy).requires_grad_(False)(s), dict(policy.named_parameters())

    def at(theta):
        parts = theta.split([x.numel() for x in named.values()])
        return functional_call(policy, {k: x.view_as(named[k]) for k, x in zip(named, parts, strict=True)}, s)

    def surrogate(theta):
        return ((at(theta).log_prob(data.a) - old.log_prob(data.a)).exp() * data.advantages).mean()

    def kl(theta):
        return kl_divergence(old, at(theta)).mean()

    g = torch.autograd.functional.jacobian(surrogate, start)
    fisher = torch.autograd.functional.hessian(kl, start) + 0.03 * torch.eye(len(start))
    # Two steps of conjugate gradient solve the system within the span of g and F g.
    span = torch.stack([g, fisher @ g], 1)
    direction = span @ torch.linalg.solve(span.T @ fisher @ span, span.T @ g)
    step = (2 * max_kl / (direction @ fisher @ direction)).sqrt() * direction
    trials = [start + 0.6**n * step for n in range(backtracks)]
    accepted = [surrogate(x) > surrogate(start) and kl(x) <= max_kl for x in trials]
    theta = trials[accepted.index(True)] if any(accepted) else start
    vector_to_parameters(theta, policy.parameters())
    policy.float()
    return kl(theta).item(), accepted.index(True) + 1 if any(accepted) else None


@pytest.mark.parametrize(
    ("discrete", "max_kl", "backtracks", "accepted"),
    [(True, 0.01, 8, 1), (True, 30, 8, 2), (False, 0.01, 8, 2), (False, 30, 8, 3), (False, 30, 2, None)],
)
def test_trpo_shrinks_a_natural_gradient_step_until_it_gains_within_the_bound(
    discrete, max_kl, backtracks, accepted
):
    search = {"max_kl": max_kl, "backtracks": backtracks, "shrink": 0.6, "damping": 0.03, "cg_iterations": 2}
    agent, collector, policy, value = started(
        "trpo", discrete, lam=0.6, value_epochs=2, normalize_advantages=False, **search
    )
    data = roll_out(agent, collector, value, 0.6, normalise=False)
    kl, trial = trust_region_step(policy, data, max_kl, backtracks)
    assert trial == accepted
    value_loss = fit_values(Adam(value.parameters(), 0.05), value, data, 2)
    assert agent.update() == close({"kl": kl, "value_loss": value_loss})
    assert_same_networks(agent, policy, value)


def test_trpo_tries_no_step_after_the_one_that_it_takes():
    def passes(backtracks):
        (agent, collector, *_), calls = started("trpo", True, backtracks=backtracks, cg_iterations=2), []
        agent.policy.register_forward_hook(lambda *_: calls.append(1))
        assert train(agent, collector.envs, 10).metrics["kl"] > 1e-3
        return len(calls)

    assert passes(10) == passes(5)


def test_trpo_stays_where_it_is_when_no_action_has_an_advantage():
    env = Noise()
    agent = make_agent("trpo", env, hidden=(2,), rollout_steps=1, value_epochs=1)
    before = deepcopy(agent.policy.state_dict())
    assert train(agent, env, 1).metrics["kl"] == close(0)
    torch.testing.assert_close(agent.policy.state_dict(), before, rtol=0, atol=0)


def test_a_discrete_policy_draws_from_its_softmax_and_is_evaluated_at_its_mode():
    (agent, _, policy, _), s = started("ppo", True), observations(3)
    probabilities = policy(torch.tensor(s)).probs.detach().numpy()
    drawn = agent.act(np.tile(s, (4000, 1))).reshape(4000, 3)
    assert agent.probabilities(s[None])[0] == close(probabilities)
    assert np.eye(4)[drawn].mean(0) == pytest.approx(probabilities, abs=0.03)
    assert agent.greedy(s).tolist() == probabilities.argmax(1).tolist()


def test_a_gaussian_policy_draws_without_clipping_and_is_evaluated_at_its_mean():
    (agent, _, policy, value), s = started("ppo", False), observations(5)
    normal = policy(torch.tensor(s))
    noise = torch.tensor(deepcopy(agent.rng).standard_normal((5, 2), np.float32))
    assert agent.act(s) == close(normal.mean + normal.stddev * noise)
    assert agent.greedy(s) == close(normal.mean)
    assert agent.values(s) == close(value(torch.tensor(s))[:, 0])


@pytest.mark.parametrize("discrete", [True, False])
def test_last_layers_start_orthogonal_with_a_policy_that_hardly_depends_on_the_state(discrete):
    agent = make_agent("ppo", Noise(discrete), hidden=(6,))
    for network, gain in ((agent.policy, 0.01), (agent.value, 1)):
        assert torch.linalg.svdvals(network.layers[-1].weight.detach()).numpy() == close(gain)


def test_the_activation_can_be_relu():
    agent, s = make_agent("ppo", Noise(), hidden=(6,), activation="relu"), observations(5)
    assert agent.values(s) == close(plain(agent.value, nn.ReLU)(torch.tensor(s))[:, 0])


def test_a_rollout_is_learned_from_only_once():
    agent, collector, *_ = started("reinforce", True, value_epochs=1)
    train(agent, collector.envs, 10)
    with pytest.raises(ValueError, match=r"^there are no new steps to learn from$"):
        agent.update()
