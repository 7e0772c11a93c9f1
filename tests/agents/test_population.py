"""Policies as flat vectors: their layout, their random starts, their mutation and their saved copy."""

import math

import pytest
import torch
from torch import nn

from rlspec.impl.agents.networks import SquashedActor
from rlspec.impl.agents.population import Genome, Repertoire, iso_line
from tests.agents.textbook import close


def seeded():
    return torch.Generator().manual_seed(0)


def test_each_solution_is_the_parameters_of_a_relu_network_with_tanh_outputs():
    genome = Genome(3, (4, 5), 2)
    solutions, states = torch.randn(2, 53, generator=seeded()) / 2, torch.randn(2, 7, 3, generator=seeded())
    network = nn.Sequential(
        nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 2), nn.Tanh()
    )
    assert genome.size == 53
    for solution, own, actions in zip(solutions, states, genome.actions(solutions, states), strict=True):
        nn.utils.vector_to_parameters(solution, network.parameters())
        assert actions.numpy() == close(network(own))


def test_the_actor_enters_the_population_as_its_own_mean():
    actor, genome = SquashedActor(3, (4, 5), 2), Genome(3, (4, 5), 2)
    states = torch.randn(7, 3, generator=seeded())
    assert genome.actions(genome.of(actor)[None], states[None])[0].numpy() == close(
        actor(states)[:, :2].tanh()
    )


def test_an_actor_with_more_layers_than_the_genome_is_not_cut_short():
    with pytest.raises(ValueError, match="shorter"):
        Genome(3, (4,), 2).of(SquashedActor(3, (4, 4), 2))


def test_random_solutions_are_normal_with_the_gain_over_the_root_of_each_layers_inputs():
    deviations = torch.tensor([3 / 2] * (9 * 4 + 9) + [3 / 3] * (2 * 9 + 2))
    expected = deviations * torch.randn(5, 65, generator=seeded())
    assert Genome(4, (9,), 2).random(5, 3, seeded()).numpy() == close(expected)


def test_a_mutation_has_its_own_noise_on_each_entry_and_one_shared_step_towards_the_other_parent():
    parents, apart = torch.tensor([1.0, 2, 3]).expand(20_000, 3), torch.tensor([2.0, -1, 0])
    children = iso_line(parents, parents + apart, 0.4, 0.5, seeded())
    covariance = 0.4**2 * torch.eye(3) + 0.5**2 * apart.outer(apart)
    torch.testing.assert_close(children.mean(0), parents[0], rtol=0, atol=0.03)
    torch.testing.assert_close(children.T.cov(), covariance, rtol=0, atol=0.03)


def test_a_repertoire_starts_with_one_untried_row_of_zeros():
    start = {name: x.tolist() for name, x in Repertoire(3).state_dict().items()}
    assert start == {"solutions": [[0, 0, 0]], "fitness": [-math.inf], "descriptors": [[]]}


def test_a_repertoire_loads_any_number_of_elites_but_only_of_its_own_size():
    saved = {"solutions": torch.ones(4, 3), "fitness": torch.arange(4.0), "descriptors": torch.ones(4, 2)}
    repertoire = Repertoire(3)
    repertoire.load_state_dict(saved)
    torch.testing.assert_close(dict(repertoire.state_dict()), saved)
    with pytest.raises(RuntimeError, match="size mismatch for solutions"):
        Repertoire(5).load_state_dict(saved)
    with pytest.raises(RuntimeError, match=r"Missing key.*descriptors"):
        Repertoire(3).load_state_dict({})
