"""Rainbow, against its update, reconstructed in plain torch."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

from rlspec.impl.agents import collect_dataset, make_agent, train
from rlspec.impl.agents.rainbow import RainbowConfig, RainbowNetwork
from tests.agents.helpers import refused
from tests.agents.textbook import Draws, Noise, close, filled, observations

LOGGED = {name: torch.as_tensor(x) for name, x in collect_dataset(Noise(discrete=True), 16).items()}
ATOMS = torch.tensor([-1.0, -0.25, 0.5, 1.25, 2.0])
SUPPORT = {"n_atoms": 5, "v_min": -1, "v_max": 2}


def rainbow(**settings):
    return filled("rainbow", discrete=True, **SUPPORT | {"hidden": (7, 6)} | settings)


def distributions(network, states, draws=None):
    """[..., A, N] from the weights, under factorised noise if it can draw."""

    def noisy(layer, x):
        noises = [draws.normal(size) if draws else torch.zeros(size) for size in layer.weight.T.shape]
        before, after = (noise.sign() * noise.abs().sqrt() for noise in noises)
        weight = layer.weight + layer.weight_scale * after.outer(before)
        return x @ weight.T + layer.bias + layer.bias_scale * after

    features = network.torso[0](states).relu()
    value, advantage = (noisy(x[2], noisy(x[0], features).relu()) for x in (network.value, network.advantage))
    advantage = advantage.unflatten(-1, (4, 5))
    return (value[..., None, :] + advantage - advantage.mean(-2, keepdim=True)).softmax(-1)


def two_steps_from(row):
    """Where the window ends, and the atoms discounted and shifted by its rewards."""
    last = row if LOGGED["terminated"][row] or LOGGED["truncated"][row] else row + 1
    total = sum(0.8 ** (step - row) * LOGGED["rewards"][step] for step in range(row, last + 1))
    return LOGGED["next_observations"][last], total + 0.8 ** (last + 1 - row) * ~LOGGED["terminated"][
        last
    ] * ATOMS


def test_a_support_needs_some_width():
    with refused("v_min=100.0 must be below v_max=100.0"):
        RainbowConfig.of({"v_min": 100})


def test_updates_match_plain_torch():
    agent = rainbow(n_step=2, alpha=0.7, beta=0.25, target_period=2, max_grad_norm=0.3)
    q, target, priorities = copy.deepcopy(agent.q), copy.deepcopy(agent.q), torch.ones(16)
    optimiser = torch.optim.Adam(q.parameters(), 0.05)
    for update, (agent.progress, beta) in enumerate([(0, 0.25), (0.2, 0.4), (0.6, 0.7), (1, 1)], 1):
        draws = Draws(agent)
        rows = draws.buffer.sample(6)["indices"]
        reached, shifted = map(torch.stack, zip(*map(two_steps_from, rows.tolist()), strict=True))
        with torch.no_grad():
            best = (distributions(q, reached, draws) @ ATOMS).argmax(-1)
            p = distributions(target, reached, draws)[range(6), best]
            # The categorical projection.
            shares = (1 - (shifted.clamp(-1, 2)[:, :, None] - ATOMS).abs() / 0.75).clamp(min=0)
            m = (p[:, :, None] * shares).sum(1)
        log_p = distributions(q, LOGGED["observations"][rows], draws)[range(6), LOGGED["actions"][rows]].log()
        weights = (priorities[rows] ** 0.7) ** -beta
        loss = (weights / weights.max() * -(m * log_p).sum(-1)).mean()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(q.parameters(), 0.3)
        optimiser.step()
        for row, kl in zip(rows, (m.xlogy(m) - m * log_p.detach()).sum(-1), strict=True):
            priorities[row] = kl
        if update % 2 == 0:
            target.load_state_dict(q.state_dict())
        clipped = (p * (shifted != shifted.clamp(-1, 2))).sum(-1).mean()
        assert agent.update() == close({"loss": loss.item(), "clipped": clipped.item()})
        for found, expected in ((agent.q, q), (agent.q_target.target, target)):
            torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=1e-3, atol=1e-3)


def test_it_explores_under_fresh_noise_and_evaluates_under_none():
    agent, states = rainbow(noise=2), observations(20).reshape(2, 10, 3)
    draws = Draws(agent)
    for _ in range(2):
        noisy = distributions(agent.q, torch.from_numpy(states), draws) @ ATOMS
        assert agent.act(states).tolist() == noisy.argmax(-1).tolist()
        values, actions = (distributions(agent.q, torch.from_numpy(states)) @ ATOMS).max(-1)
        assert agent.values(states) == close(values)
        assert agent.greedy(states).tolist() == actions.tolist()


@pytest.mark.parametrize(("hidden", "torso", "features"), [((9,), [], 4), ((5, 16, 9), [5, 16], 16)])
def test_the_last_hidden_layer_is_noisy_with_scales_that_start_at_noise_over_root_inputs(
    hidden, torso, features
):
    network = RainbowNetwork(4, 2, RainbowConfig(hidden=hidden, n_atoms=3, noise=0.3))
    assert [layer.out_features for layer in network.torso[::2]] == torso
    for stream, outputs in ((network.value, 3), (network.advantage, 6)):
        for layer, shape in zip(stream[::2], [(9, features), (outputs, 9)], strict=True):
            scale = torch.full(shape, 0.3 / math.sqrt(shape[1]))
            torch.testing.assert_close((layer.weight_scale, layer.bias_scale), (scale, scale[:, 0]))
    assert network(torch.zeros(7, 5, 4)).shape == (7, 5, 2, 3)


@pytest.mark.parametrize(("reward", "share"), [(-1.5, 1), (-1, 0), (2, 0), (2.5, 1)])
def test_a_return_on_the_edge_of_the_support_is_not_clipped(reward, share):
    agent = make_agent("rainbow", env := Noise(discrete=True), hidden=4, capacity=1, batch_size=2, **SUPPORT)
    step = collect_dataset(env, 1) | {"rewards": np.array([reward]), "terminated": np.array([True])}
    assert train(agent, dataset=step, offline_updates=1).metrics["clipped"] == pytest.approx(share)


def test_its_seed_settles_its_batches_from_several_environments():
    def rows(seed):
        agent = make_agent("rainbow", env := [Noise(True), Noise(True)], seed=seed, hidden=4, capacity=16)
        train(agent, env, 16)
        return agent.buffer.sample(20)["indices"].tolist()

    assert rows(0) == rows(0) != rows(1)


def test_a_buffer_that_grows_keeps_single_steps_and_not_their_windows():
    agent = rainbow(capacity=16)
    agent.remember(collect_dataset(Noise(discrete=True), 2))
    assert torch.equal(agent.buffer.state_dict()["fields"]["rewards"][:16], LOGGED["rewards"])


def test_it_keeps_to_its_own_device():
    expected, network = rainbow().update(), rainbow().q
    with torch.device("meta"):
        agent = rainbow(networks={"q": network})
        assert agent.update() == close(expected)
    agent.device = torch.device("meta")
    buffer = agent.make_buffer(1)
    buffer.add(**{name: x[:1] for name, x in LOGGED.items()})
    assert buffer.sample(1)["observations"].is_meta
