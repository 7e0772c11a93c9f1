"""QDHUAC's critics and actor take the stated steps, on rewards in the stated units."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.optim import Adam

from rlspec.impl.agents import make_agent
from rlspec.impl.agents.normalised_critic import NormalisedCritics
from rlspec.impl.agents.optimiser import NonFiniteError
from tests.agents.textbook import TINY, Draws, Noise, assert_same, close, descend, filled, plain, squashed

CRITICS = {"width": 4, "n_atoms": 5, "v_min": -1, "v_max": 3}
ATOMS = torch.tensor([-1.0, 0, 1, 2, 3])


def test_one_pass_of_the_critics_gives_their_soft_categorical_target_and_the_actor_follows_later():
    agent = filled("qdhuac", alpha=0.3, policy_delay=2, **CRITICS)
    draws, critics, policy = Draws(agent), deepcopy(agent.q), plain(agent.policy)
    fit, climb = Adam(critics.parameters(), 0.05), Adam(policy.parameters(), 0.05)
    for update in range(1, 5):
        s, a, r, s2, terminated, _ = draws.batch()
        a2, log_pi = (x.detach() for x in squashed(policy(s2), draws))
        logits, next_logits = critics.train()(torch.cat([s, s2]), torch.cat([a, a2])).split(6, 1)
        p1, p2 = next_logits.detach().softmax(-1)
        lesser = torch.where((p1 @ ATOMS < p2 @ ATOMS)[:, None], p1, p2)
        moved = (r[:, None] + 0.8 * ~terminated[:, None] * (ATOMS - 0.3 * log_pi[:, None])).clamp(-1, 3)
        target = (lesser[..., None] * (1 - (moved[..., None] - ATOMS).abs()).relu()).sum(1)
        expected = {"critic_loss": descend(fit, -(target * logits.log_softmax(-1)).sum((0, 2)).mean())}
        if update in (2, 4):
            chosen, log_pi = squashed(policy(s), draws)
            worth = torch.minimum(*critics.eval()(s, chosen).softmax(-1) @ ATOMS)
            expected["actor_loss"] = descend(climb, (0.3 * log_pi - worth).mean())
        assert agent.update() == close(expected)
    torch.testing.assert_close(agent.q.state_dict(), critics.state_dict(), rtol=1e-3, atol=1e-3)
    assert_same(agent.policy, policy)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_the_settings_shape_the_critics(batch_norm):
    norms = {"batch_norm": batch_norm, "weight_norm": not batch_norm}
    found, expected = filled("qdhuac", blocks=2, **CRITICS, **norms).q, NormalisedCritics(5, 4, 2, 5, **norms)
    assert {k: x.shape for k, x in found.state_dict().items()} == {
        k: x.shape for k, x in expected.state_dict().items()
    }


def after(episodes, ending="terminated", **settings):
    """An agent that has seen episodes with these rewards."""
    agent = make_agent("qdhuac", Noise(), **TINY | CRITICS | settings)
    for rewards in episodes:
        for left, reward in enumerate(rewards, 1 - len(rewards)):
            state = np.ones((1, 3), np.float32)
            step = {"observations": state, "actions": state[:, :2] / 2, "next_observations": state}
            flags = {name: np.array([name == ending and not left]) for name in ("terminated", "truncated")}
            agent.observe(step | flags | {"rewards": np.array([reward], np.float32)})
    return agent


@pytest.mark.parametrize(
    ("episodes", "ending", "settings", "scale"),
    [
        ([[-2, -2], [1]], "terminated", {"gamma": 0.5}, 3),
        ([[-0.25, 0.125, 0.5]], "terminated", {"gamma": 0.5}, 0.5),
        ([[0, 0]], "terminated", {"gamma": 0.5}, 1),
        # An episode that timed out counts as repeating for ever: 2 + 1/2 + 2/4 + 1/8 + ... = 10/3.
        ([[1, 2]], "truncated", {"gamma": 0.5}, 10 / 3),
        ([[3, 0, -3]], "truncated", {"gamma": 0.5}, 18 / 7),
        ([[1, 2]], "truncated", {"gamma": 1}, 3),
        ([[1, 2]], "terminated", {"updates": 0}, 1),
    ],
)
def test_rewards_are_in_units_of_the_largest_discounted_return_so_far(episodes, ending, settings, scale):
    by_hand = after([np.divide(x, scale) for x in episodes], ending, scale_rewards=False, **settings)
    assert after(episodes, ending, **settings).update() == close(by_hand.update())


def test_an_episode_whose_fitness_or_descriptor_is_not_finite_stops_training():
    with pytest.raises(NonFiniteError, match=r"^an episode has fitness inf and descriptor \[1\.\]$"):
        after([[np.inf]], descriptor=lambda _: 1)
    with pytest.raises(NonFiniteError, match=r"^an episode has fitness 2\.0 and descriptor \[ 1\. nan\]$"):
        after([[2]], descriptor=lambda _: [1, np.nan])


def test_fitness_is_summed_without_losing_small_rewards_beside_large_ones():
    assert after([[1e8, 1, -1e8]], population=1).repertoire.fitness.tolist() == [1]
