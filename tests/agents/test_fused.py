"""The written-out backward passes equal autograd's."""

import copy
import math

import pytest
import torch

from rlspec import impl
from rlspec.impl.agents.networks import MLP, Ensemble, SquashedDraw

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def both_ways(network, *inputs):
    """Its outputs and parameters, and those of a copy that never takes the written-out path."""
    plain = copy.deepcopy(network)
    plain._wide = math.inf
    ways = [(x(*inputs), list(x.parameters())) for x in (network, plain)]
    assert [is_written_out(outputs.grad_fn) for outputs, _ in ways] == [True, False]
    torch.testing.assert_close(ways[0][0], ways[1][0])
    return ways


def is_written_out(node):
    return bool(node) and ("Layers" in node.name() or any(is_written_out(x) for x, _ in node.next_functions))


@needs_onednn
@pytest.mark.parametrize("steered", [False, True])
@pytest.mark.parametrize(("hidden", "outputs", "count"), [((192, 160), 1, 3), ((160, 192, 8), 3, 1)])
def test_wide_critics_equal_the_plain_ensemble(hidden, outputs, count, steered):
    states, actions = torch.randn(100, 3, 3), torch.randn(100, 3, 2, requires_grad=steered)
    weights = torch.randn(count, 100, 3, outputs) / 10
    # Of three critics, the middle one gets no gradient.
    weights[1:-1] = 0
    ways = both_ways(Ensemble(5, hidden, outputs, count), states, actions)
    torch.testing.assert_close(
        *(torch.autograd.grad(q, actions if steered else own, weights) for q, own in ways)
    )


@needs_onednn
@pytest.mark.parametrize("leading", [(300,), (100, 3)])
def test_a_wide_network_equals_the_plain_one_to_its_second_derivatives(leading):
    states, found = torch.randn(*leading, 3, requires_grad=True), []
    for outputs, own in both_ways(MLP(3, (192, 160), 2), states):
        loss = outputs.square().mean()
        first = torch.autograd.grad(loss, [states, *own], retain_graph=True)
        direction = torch.linspace(-0.1, 0.1, sum(x.numel() for x in own))
        found.append((first, impl.kl_hessian_product(loss, own, 0)(direction)))
    torch.testing.assert_close(*found)


def test_a_wide_network_can_be_mapped():
    network, states = MLP(3, (192, 160), 2), torch.randn(2, 300, 3)
    torch.testing.assert_close(torch.vmap(network)(states), network(states))


def test_the_squashed_draw_equals_the_plain_one_even_when_saturated():
    outputs = torch.linspace(-3, 2, 24, dtype=torch.float64).view(2, 3, 4) * torch.tensor([1, 20, 1, 1])
    noise, (mean, log_std) = torch.randn(2, 3, 2, dtype=torch.float64), outputs.chunk(2, -1)
    pre_tanh = mean + log_std.exp() * noise
    plain = pre_tanh.tanh(), impl.tanh_gaussian_log_prob(pre_tanh, mean, log_std)
    torch.testing.assert_close(SquashedDraw.apply(outputs, noise), plain)
    assert torch.autograd.gradcheck(lambda x: SquashedDraw.apply(x, noise), outputs.requires_grad_())
