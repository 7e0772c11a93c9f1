"""QDHUAC's two critics are two residual networks of plain torch layers."""

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm as weight_normed

from rlspec.impl.agents.normalised_critic import NormalisedCritics
from tests.agents.textbook import close


def critics(width=4, blocks=2, batch_norm=True, weight_norm=True):
    torch.manual_seed(0)
    return NormalisedCritics(3, width, blocks, 5, batch_norm=batch_norm, weight_norm=weight_norm).double()


def plain_layer(layer, critic, batch_norm=False, weight_norm=False):
    outputs, inputs = layer.weight.shape[1:]
    linear = nn.Linear(inputs, outputs, bias=not batch_norm)
    linear.weight.data = layer.weight.data[critic]
    if weight_norm:
        weight_normed(linear).parametrizations.weight.original0.data = layer.gains.data[critic, :, None]
    if not batch_norm:
        linear.bias.data = layer.bias.data[critic, :, 0]
        return linear
    norm = nn.BatchNorm1d(outputs, eps=1e-3, momentum=0.05).double()
    norm.weight.data, norm.bias.data = (x.data.chunk(2)[critic] for x in layer.norm.parameters())
    return nn.Sequential(linear, norm)


class Residual(nn.Module):
    def __init__(self, stacked, critic, *norms):
        super().__init__()
        layers = [stacked.first, *(block[i] for block in stacked.blocks for i in (0, 2))]
        self.hidden = nn.ModuleList(plain_layer(layer, critic, *norms) for layer in layers)
        self.last = plain_layer(stacked.last, critic)

    def forward(self, x):
        first, a, b, c, d = self.hidden
        x = first(x).relu()
        x = (x + b(a(x).relu())).relu()
        return self.last((x + d(c(x).relu())).relu())


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("weight_norm", [False, True])
def test_each_critic_is_its_own_network_in_training_and_in_evaluation(batch_norm, weight_norm):
    stacked = critics(batch_norm=batch_norm, weight_norm=weight_norm)
    for parameter in stacked.parameters():
        parameter.data.normal_()
    separate = nn.ModuleList(Residual(stacked, critic, batch_norm, weight_norm) for critic in (0, 1))
    assert sum(x.numel() for x in stacked.parameters()) == sum(x.numel() for x in separate.parameters())
    for training in (True, False):
        rows = torch.randn(6, 3, dtype=torch.float64)
        expected = torch.stack([critic(rows) for critic in separate.train(training)])
        torch.testing.assert_close(stacked.train(training)(rows[:, :2], rows[:, 2:]), expected)


def test_it_starts_as_the_same_function_with_and_without_weight_normalisation():
    rows = torch.linspace(-1, 1, 18, dtype=torch.float64).view(6, 3).split(2, 1)
    with_it, without = (critics(batch_norm=False, weight_norm=x) for x in (True, False))
    assert with_it(*rows).detach().numpy() == close(without(*rows))


def test_weights_start_uniform_within_one_over_the_root_of_the_inputs_and_biases_at_zero():
    last = critics(width=400, blocks=0).last
    assert [x.item() for x in last.weight.aminmax()] == pytest.approx([-1 / 20, 1 / 20], rel=0.01)
    assert not last.bias.any()
