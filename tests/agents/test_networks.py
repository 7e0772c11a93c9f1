"""The networks, against the same layers in plain torch."""

import copy
import math
from typing import get_args

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal

from rlspec.impl.agents.networks import (
    MLP,
    Activation,
    DeterministicActor,
    Ensemble,
    GaussianActor,
    SquashedActor,
    SquashedDraw,
    infer,
    squashed_sample,
)
from rlspec.impl.agents.optimiser import Adam
from tests.agents.textbook import plain

CPU = torch.device("cpu")
KINDS = [MLP, DeterministicActor, GaussianActor, SquashedActor]


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def assert_computes(network, x, expected):
    """Both in torch, and as an agent acts."""
    torch.testing.assert_close(network(x), expected)
    torch.testing.assert_close(torch.from_numpy(infer(network, x.numpy(), CPU)), expected)


@pytest.mark.parametrize("hidden", [(), (4,), (4, 6, 5)])
@pytest.mark.parametrize(("options", "activation"), [({}, nn.ReLU), ({"activation": "tanh"}, nn.Tanh)])
def test_an_mlp_is_linear_layers_with_an_activation_between(hidden, options, activation):
    network, x = MLP(3, hidden, 2, **options), torch.randn(4, 5, 3)
    assert [layer.out_features for layer in network.layers] == [*hidden, 2]
    assert_computes(network, x, plain(network, activation)(x))


def test_a_setting_may_name_either_activation():
    assert get_args(Activation) == ("relu", "tanh")


def test_a_deterministic_actor_ends_in_tanh():
    network, x = DeterministicActor(3, (4,), 2), torch.randn(5, 3)
    assert_computes(network, x, plain(network)(x).tanh())


@pytest.mark.parametrize(
    ("options", "activation", "log_std"),
    [({}, nn.ReLU, 0), ({"log_std": -30}, nn.ReLU, -20), ({"log_std": 5, "activation": "tanh"}, nn.Tanh, 2)],
)
def test_a_gaussian_actor_appends_one_bounded_log_std_to_every_mean(options, activation, log_std):
    network, x = GaussianActor(3, (4,), 2, **options), torch.randn(4, 5, 3)
    assert_computes(network, x, nn.functional.pad(plain(network, activation)(x), (0, 2), value=log_std))


def test_a_squashed_actor_bounds_its_log_std_and_not_its_mean():
    network, x = SquashedActor(3, (4,), 3), torch.zeros(2, 5, 3)
    network.layers[-1].weight.data.zero_()
    network.layers[-1].bias.data = torch.tensor([-30.0, 5, 30, -30, 1, 5])
    assert_computes(network, x, torch.tensor([-30.0, 5, 30, -20, 1, 2]).expand(2, 5, 6))


@pytest.mark.parametrize("kind", [MLP, GaussianActor])
def test_with_a_gain_weights_start_orthogonal_and_biases_at_zero(kind):
    for layer, square in zip(kind(5, (4, 3), 2, gain=0.5).layers, [2, 2, 0.25], strict=True):
        torch.testing.assert_close(layer.weight @ layer.weight.T, square * torch.eye(layer.out_features))
        assert not layer.bias.any()


@pytest.mark.parametrize("kind", KINDS)
def test_acting_in_numpy_follows_the_network_through_every_change(kind):
    network, x = kind(3, (8, 8), 2), torch.randn(2, 5, 3)
    assert_computes(network, x, network(x))
    for one in (network, copy.deepcopy(network)):
        one.layers[0].bias.data += 1
        assert_computes(one, x, one(x))
        optimiser = Adam(one.parameters(), 0.1)
        for _ in range(2):
            optimiser.minimise(one(x).square().mean())
            assert_computes(one, x, one(x))


@pytest.mark.parametrize("kind", KINDS)
def test_acting_on_a_cpu_neither_calls_torch_nor_remakes_its_views(kind):
    network, x = kind(3, (4,), 2), np.ones((1, 3), np.float32)
    network.register_forward_hook(lambda *_: pytest.fail("it ran in torch"))
    infer(network, x, CPU)
    views = network._views.arrays
    infer(network, x, CPU)
    assert network._views.arrays is views


def test_a_subclass_acts_by_its_own_forward_on_the_device_given():
    class Negated(MLP):
        def forward(self, x):
            return -super().forward(x)

    network, x = Negated(3, (4,), 2), torch.randn(5, 3)
    with torch.device("meta"):
        acted = infer(network, x.numpy(), CPU)
    torch.testing.assert_close(torch.from_numpy(acted), -plain(network)(x))


def test_a_squashed_sample_is_tanh_of_a_normal_draw_with_its_density():
    outputs, generator = torch.randn(2, 5, 6, dtype=torch.float64), torch.Generator().manual_seed(1)
    with torch.device("meta"):
        drawn = squashed_sample(outputs, generator)
    normal = Normal(outputs[..., :3], outputs[..., 3:].exp())
    u = normal.loc + normal.scale * torch.randn(
        2, 5, 3, dtype=torch.float64, generator=generator.manual_seed(1)
    )
    torch.testing.assert_close(drawn, (u.tanh(), (normal.log_prob(u) + 2 * u.cosh().log()).sum(-1)))


def test_the_gradient_of_a_squashed_draw_holds_even_when_saturated():
    outputs = torch.linspace(-3, 2, 24, dtype=torch.float64).view(2, 3, 4) * torch.tensor([1, 20, 1, 1])
    noise = torch.randn(2, 3, 2, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: SquashedDraw.apply(x, noise), outputs.requires_grad_())


@pytest.mark.parametrize("leading", [(), (5,), (5, 6)])
@pytest.mark.parametrize(("hidden", "outputs"), [((4,), 1), ((7, 4), 2)])
def test_an_ensemble_is_its_members_side_by_side(leading, hidden, outputs):
    ensemble, states, actions = (
        Ensemble(3, hidden, outputs, 3),
        torch.randn(*leading, 2),
        torch.randn(*leading, 1),
    )
    expected = torch.stack([member(torch.cat([states, actions], -1)) for member in plain(ensemble)])
    assert expected.shape == (3, *leading, outputs)
    torch.testing.assert_close(ensemble(states, actions), expected)


def test_two_critics_start_as_linear_layers_do():
    weights = Ensemble(16, (400,), 300).state_dict()
    assert {name: x.shape for name, x in weights.items()} == {
        "weight0": (2, 16, 400), "bias0": (2, 1, 400), "weight1": (2, 400, 300), "bias1": (2, 1, 300),
    }  # fmt: skip
    for x, inputs in zip(weights.values(), [16, 16, 400, 400], strict=True):
        assert [math.sqrt(inputs) * end.item() for end in x.aminmax()] == pytest.approx([-1, 1], abs=0.02)


@pytest.mark.parametrize("steered", [False, True])
def test_a_critics_gradient_goes_to_its_weights_or_to_the_action_and_never_both(steered):
    ensemble, actions = Ensemble(3, (4,), 1), torch.randn(5, 1, requires_grad=steered)
    ensemble(torch.randn(5, 2), actions).sum().backward()
    assert [x.grad is None for x in (actions, *ensemble.parameters())] == [not steered] + [steered] * 4


@pytest.mark.parametrize(
    ("device", "outputs", "batched"), [("cpu", 1, False), ("cpu", 2, True), ("meta", 1, True)]
)
def test_only_a_cpu_avoids_the_batched_product_with_one_column(device, outputs, batched):
    values = Ensemble(3, (), outputs).to(device)(torch.ones(5, 3, device=device))
    assert ("Baddbmm" in values.grad_fn.name()) == batched
