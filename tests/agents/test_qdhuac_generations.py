"""How QDHUAC breeds, tries and keeps its policies."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.optim import Adam

from rlspec import impl
from rlspec.impl.agents import load_agent, make_agent, save_agent, train
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.agents.population import iso_line
from rlspec.training.sprint import SprintEnv
from tests.agents.textbook import TINY, Draws, Noise, close, descend, observations

SMALL = TINY | {"width": 4, "n_atoms": 5, "updates": 0, "population": 4, "capacity": 64}


def sprinter(envs=1, motors=1, **settings):
    """Episodes have 2 steps, so a generation has 8. The default archive has room for all that are tried."""
    envs = [SprintEnv(2, motors) for _ in range(envs)]
    return make_agent("qdhuac", envs, **SMALL | settings), envs


def assert_newest(agent, expected):
    """The last to enter the archive were these solutions, in any order."""
    found = agent.archive.elites()["solutions"][-len(expected) :]
    assert np.array(sorted(found.tolist())) == close(np.array(sorted(expected.tolist())))


def outcome(agent, solution, env):
    """The total reward and the actions of one episode."""
    state, total, actions = env.reset()[0], 0, []
    for _ in range(2):
        actions.append(agent.genome.actions(solution[None], torch.tensor(state)[None, None])[0, 0].numpy())
        state, reward, *_ = env.step(actions[-1])
        total += reward
    return total, np.array(actions)


def test_the_first_generation_is_random_and_is_selected_once_all_are_tried():
    (agent, envs), sizes = sprinter(initial_gain=0.7), []
    expected = agent.genome.random(4, 0.7, Draws(agent).generator)
    train(agent, envs, 8)
    assert_newest(agent, expected)
    train(agent, envs, 18, hook=lambda _: sizes.append(len(agent.archive)), every=2)
    assert sizes == [4, 4, 4, 8, 8, 8, 8, 12, 13]


@pytest.mark.parametrize(
    ("share", "updated", "guided"),
    [(1, False, 0), (0.1, True, 0), (0.25, True, 1), (0.5, True, 2), (0.7, True, 3)],
)
def test_a_generation_is_the_actor_elites_moved_up_the_critic_and_mutated_elites(share, updated, guided):
    variation = {"iso": 0.2, "line": 0.6, "gradient_steps": 2, "gradient_rate": 0.1}
    agent, envs = sprinter(gradient_share=share, **variation)
    train(agent, envs, 8)
    if updated:
        agent.update()
    draws, genome = Draws(agent), agent.genome
    parents, others = deepcopy(agent.archive).sample(8)["solutions"].split(4)
    mutants = iso_line(parents, others, 0.2, 0.6, draws.generator)
    climbers = [x.clone().requires_grad_() for x in parents[1:guided]]
    if climbers:
        optimiser = Adam(climbers, 0.1)
        for s in (draws.batch()[0], draws.batch()[0]):
            logits = torch.cat([agent.q(s, genome.actions(x[None], s[None])[0]) for x in climbers], 1)
            descend(optimiser, -torch.minimum(*logits.softmax(-1) @ torch.linspace(-2, 2, 5)).mean())
    expected = torch.stack([genome.of(agent.policy), *climbers][:guided] + list(mutants[guided:]))
    with torch.no_grad():
        train(agent, envs, 8)
    assert_newest(agent, expected)


def test_a_critic_that_is_not_finite_stops_the_variation():
    agent, envs = sprinter()
    train(agent, envs, 8)
    agent.update()
    agent.q.last.bias.data.fill_(np.nan)
    with pytest.raises(NonFiniteError, match="the variation loss is nan"):
        train(agent, envs, 1)


def test_each_elite_earns_its_fitness_and_mean_action_whatever_the_interruptions():
    agent, envs = sprinter(envs=3, motors=2)
    for steps in (3, 9, 15):
        train(agent, envs, steps)
    elites = agent.archive.elites()
    assert len(elites["solutions"].unique(dim=0)) == 9
    for index, solution in enumerate(elites["solutions"]):
        total, actions = outcome(agent, solution, envs[0])
        assert elites["fitness"][index].item() == close(total)
        assert elites["descriptors"][index].numpy() == close(actions.mean(0)[:2])


def test_an_interruption_ends_the_stored_episode():
    agent, envs = sprinter()
    train(agent, envs, 1)
    assert agent.buffer.sample(1)["truncated"].item()


def test_the_fittest_elite_acts_in_evaluation_and_on_any_other_batch():
    (agent, envs), s = sprinter(), observations(5)
    assert not agent.greedy(s).any()
    train(agent, envs, 16)
    fittest = max(agent.archive.elites()["solutions"], key=lambda x: outcome(agent, x, envs[0])[0])
    expected = agent.genome.actions(fittest[None], torch.tensor(s)[None])[0]
    assert agent.greedy(s) == close(expected)
    assert agent.act(s) == close(expected)


@pytest.mark.parametrize(
    ("settings", "archive"),
    [
        ({"elites": 5, "neighbours": 1}, lambda: impl.DNSArchive(5, 1)),
        (
            {"archive": "grid", "bins": 3, "descriptor_low": (-0.5, -0.2), "descriptor_high": 0.4},
            lambda: impl.GridArchive([3, 3], (-0.5, -0.2), 0.4),
        ),
    ],
    ids=["dns", "grid"],
)
def test_the_settings_choose_the_archive(settings, archive):
    (everything, envs), expected = sprinter(population=16), archive()
    train(everything, envs, 32)
    expected.add(**everything.archive.elites())
    agent, envs = sprinter(population=16, **settings)
    train(agent, envs, 32)
    torch.testing.assert_close(dict(agent.repertoire.state_dict()), expected.elites())


def test_the_seed_decides_which_elites_of_a_grid_become_parents():
    (first, envs), (second, _) = sprinter(archive="grid"), sprinter(archive="grid")
    for agent in (first, second):
        train(agent, envs, 24)
    torch.testing.assert_close(first.archive.elites(), second.archive.elites(), rtol=0, atol=0)


def test_a_time_out_ends_an_episode_as_a_termination_does():
    env = Noise()
    agent = make_agent("qdhuac", env, **SMALL)
    returns = train(agent, env, 30).returns
    assert agent.repertoire.fitness.tolist() == close(returns)


@pytest.mark.parametrize("envs", [1, 3])
def test_a_loaded_agent_tries_its_elites_again_and_loses_none_meanwhile(envs, tmp_path):
    agent, envs = sprinter(envs, descriptor=SprintEnv.descriptor)
    train(agent, envs, 18)
    save_agent(tmp_path / "agent.npz", agent)
    loaded, saved = load_agent(tmp_path / "agent.npz", envs), agent.repertoire.solutions
    for tried in (3, 6):
        train(loaded, envs, 6)
        assert len(loaded.archive) == tried
        torch.testing.assert_close(loaded.networks["repertoire"].state_dict(), agent.repertoire.state_dict())
    train(loaded, envs, 6)
    assert_newest(loaded, saved)
    assert loaded.repertoire.descriptors.shape == (9, 2)
