"""The written-out backward passes equal autograd's."""

import copy
import math
from unittest import mock

import pytest
import torch

from rlspec import impl
from rlspec.impl.agents import fused
from rlspec.impl.agents.networks import MLP, Ensemble

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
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
    return bool(node) and (
        "Layers" in type(node).__name__ or any(is_written_out(x) for x, _ in node.next_functions)
    )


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


@needs_onednn
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("kind", [MLP, Ensemble])
def test_a_row_that_is_not_finite_stays_so(kind, bad):
    states = torch.randn(300, 3)
    states[0] = bad
    outputs = kind(3, (192, 160), 1)(states)
    assert is_written_out(outputs.grad_fn)
    assert outputs[..., 0, :].isnan().all()
    assert outputs[..., 1:, :].isfinite().all()


@needs_onednn
@pytest.mark.parametrize("kind", [MLP, Ensemble])
def test_it_starts_at_two_to_the_23_multiplications_between_hidden_layers(kind):
    network = kind(3, (8, 256, 128), 1)
    assert [is_written_out(network(torch.ones(rows, 3)).grad_fn) for rows in (255, 256)] == [False, True]


def test_other_networks_stay_with_autograd(monkeypatch):
    states = torch.ones(300, 3)
    assert not is_written_out(MLP(3, (192, 160), 1, "tanh")(states).grad_fn)
    assert not is_written_out(MLP(3, (192, 160), 1).double()(states.double()).grad_fn)
    assert not is_written_out(Ensemble(3, (192, 160), 1).to("meta")(states.to("meta")).grad_fn)
    assert fused.least_entries(3, (10**6,)) == math.inf
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert fused.least_entries(3, (192, 160)) == math.inf


@needs_onednn
@pytest.mark.parametrize(("rows", "signal", "calls"), [(255, 1, 0), (256, 1, 2), (256, 0, 1)])
def test_onednn_gets_the_large_products_and_none_for_a_critic_that_has_no_gradient(rows, signal, calls):
    states = torch.ones(rows, 256, requires_grad=True)
    parameters = [torch.ones(256, 128), torch.ones(128), torch.ones(128, 1), torch.ones(1)]
    operator = torch.ops.mkldnn._linear_pointwise
    with mock.patch.object(operator, "default", wraps=operator.default) as product:
        (signal * fused.layers(states, parameters)).sum().backward()
    assert product.call_count == calls
    assert (states.grad == signal * 128).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_only_the_gradients_asked_for_are_worked_out_each_laid_out_as_its_weight(transposed):
    weights = [torch.randn(n, m).T if transposed else torch.randn(m, n) for m, n in [(3, 4), (4, 2)]]
    parameters = [weights[0], torch.randn(4), weights[1], torch.randn(2)]
    for index, wanted in enumerate(parameters):
        outputs = fused.layers(
            torch.randn(5, 3), [x.detach().requires_grad_(x is wanted) for x in parameters]
        )
        with torch.no_grad():
            of_rows, *found = outputs.grad_fn.apply(torch.ones(5, 2))
        assert found.pop(index).stride() == wanted.stride()
        assert [of_rows, *found] == [None] * 4
