"""DQN, against its update, reconstructed in plain torch."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from rlspec.impl.agents import collect_dataset, make_agent, train
from rlspec.impl.agents.datasets import FIELDS
from tests.agents.textbook import Draws, Noise, assert_same, close, filled, observations, plain

LOGGED = collect_dataset(Noise(discrete=True), 16)


def dqn(**settings):
    return filled("dqn", discrete=True, **settings)


def minibatches(agent):
    """A list that gains the observations of each minibatch that the agent learns from."""
    seen = []
    agent.q.register_forward_pre_hook(
        lambda _, inputs: seen.extend(inputs if torch.is_grad_enabled() else ())
    )
    return seen


def logged_rows(states):
    rows = (states.numpy()[:, None] == LOGGED["observations"]).all(-1).argmax(-1)
    return [torch.as_tensor(LOGGED[name][rows]) for name in FIELDS]


@pytest.mark.parametrize(
    ("double", "huber", "max_grad_norm", "period"),
    [(False, 0.5, None, 2), (False, None, 0.5, 3), (True, 1.0, 0.2, 4)],
)
def test_updates_match_plain_torch(double, huber, max_grad_norm, period):
    agent = dqn(
        double=double, huber=huber, max_grad_norm=max_grad_norm, target_period=period, learning_rate=0.2
    )
    q, seen = plain(agent.q), minibatches(agent)
    target, optimiser = copy.deepcopy(q), torch.optim.Adam(q.parameters(), 0.2)
    for update in range(1, 8):
        metrics = agent.update()
        s, a, r, reached, terminated, _ = logged_rows(seen.pop())
        with torch.no_grad():
            best = (q if double else target)(reached).argmax(-1)
            y = r + 0.8 * ~terminated * target(reached)[range(6), best]
        loss = (nn.HuberLoss(delta=huber) if huber else nn.MSELoss())(q(s)[range(6), a], y)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(q.parameters(), max_grad_norm or torch.inf)
        optimiser.step()
        if update % period == 0:
            target.load_state_dict(q.state_dict())
        assert metrics == close({"loss": loss.item()})
        assert_same(agent.q, q)
        assert_same(agent.q_target, target)


def test_its_one_network_can_be_replaced():
    q = nn.Linear(3, 4)
    assert dict(dqn(networks={"q": q}).networks) == {"q": q}


def test_it_is_greedy_in_its_action_values():
    agent, states = dqn(), observations(20).reshape(2, 10, 3)
    values, actions = plain(agent.q)(torch.from_numpy(states)).max(-1)
    assert agent.values(states) == close(values)
    assert agent.greedy(states).tolist() == actions.tolist()


@pytest.mark.parametrize(
    ("steps", "epsilon"), [(0, 1), (24, 1), (25, 0.8), (50, 0.6), (100, 0.2), (900, 0.2)]
)
def test_epsilon_is_one_in_the_warm_up_and_then_on_a_line_to_its_floor(steps, epsilon):
    agent = make_agent("dqn", Noise(True), hidden=5, learning_starts=25, exploration_steps=100, epsilon=0.2)
    agent.steps, states = steps, observations(1).repeat(4000, 0)
    expected = epsilon / 4 + (1 - epsilon) * agent.probabilities(states)[0]
    assert np.bincount(agent.act(states)) / 4000 == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(
    ("settings", "at_once"), [({}, 8), ({"updates": 12}, 4), ({"target_period": 6}, 2), ({"double": True}, 1)]
)
def test_several_minibatches_are_drawn_at_once_and_each_is_used_once(settings, at_once):
    agent = dqn(**settings)
    seen, drawn = minibatches(agent), copy.deepcopy(agent.buffer).sample(6 * at_once)["observations"]
    with mock.patch.object(agent.buffer, "sample", wraps=agent.buffer.sample) as sample:
        for _ in range(at_once):
            agent.update()
    sample.assert_called_once_with(6 * at_once)
    assert sorted(torch.cat(seen).tolist()) == sorted(drawn.tolist())


@pytest.mark.parametrize("source", ["steps", "dataset"])
def test_a_minibatch_comes_from_the_buffer_as_it_now_is(source):
    agent, env = dqn(), Noise(discrete=True)
    agent.update()
    if source == "steps":
        train(agent, env, 16)
    else:
        train(agent, dataset=collect_dataset(env, 16, seed=1))
    seen, expected = minibatches(agent), Draws(agent).batch()[0]
    agent.update()
    assert torch.equal(seen.pop(), expected)


def test_no_target_outlives_the_network_that_gave_it():
    agent = dqn(target_period=8, huber=None)
    agent.update()
    agent.load_weights(dqn(seed=1).networks.state_dict())
    seen = minibatches(agent)
    for _ in range(10):
        q, target = plain(agent.q), plain(agent.q_target.target)
        metrics = agent.update()
        s, a, r, reached, terminated, _ = logged_rows(seen.pop())
        errors = r + 0.8 * ~terminated * target(reached).amax(-1) - q(s)[range(6), a]
        assert metrics["loss"] == close(errors.square().mean().item())
