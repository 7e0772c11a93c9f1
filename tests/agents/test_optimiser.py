"""Adam on one flat vector."""

import copy

import pytest
import torch
from torch import nn

from rlspec.impl.agents.optimiser import Adam, NonFiniteError
from tests.agents.helpers import refused


def parameter(*values):
    return nn.Parameter(torch.tensor(values))


@pytest.mark.parametrize(
    ("options", "max_grad_norm", "scale"),
    [({}, None, 1), ({}, None, 1e-8), ({}, 4.0, 1), ({"betas": (0.5, 0.75), "eps": 0.1}, 0.5, 1)],
)
def test_adam_is_torchs_adam(options, max_grad_norm, scale):
    ours = nn.ParameterList([torch.linspace(-1, 1, 6).view(2, 3), torch.tensor(0.5)]).double()
    theirs = copy.deepcopy(ours)
    flat = Adam(ours.parameters(), 0.05, max_grad_norm=max_grad_norm, **options)
    plain = torch.optim.Adam(theirs.parameters(), 0.05, **options)

    def loss(matrix, number):
        return scale * (matrix * number - 3).square().mean()

    for step in range(70):
        if step == 20:
            flat.learning_rate = plain.param_groups[0]["lr"] = 0.02
        assert flat.minimise(loss(*ours)) == pytest.approx(loss(*theirs).item(), rel=1e-4)
        plain.zero_grad()
        loss(*theirs).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), max_grad_norm or torch.inf)
        plain.step()
    torch.testing.assert_close(list(ours), list(theirs), atol=1e-5, rtol=0)


def test_it_moves_each_of_its_own_parameters_once_and_no_other():
    own, unused, frozen, other = (parameter(1.0) for _ in range(4))
    Adam([own, own, unused, frozen.requires_grad_(False)], 0.25).minimise((own + frozen + other).sum())
    assert [x.item() for x in (own, unused, frozen, other)] == pytest.approx([0.75, 1, 1, 1])
    assert other.grad is None


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (torch.log, {}, "the loss is -inf"),
        (lambda x: x / x, {"name": "actor loss"}, "the actor loss is nan"),
        (torch.sqrt, {"name": "actor loss"}, "the squared gradient of the actor loss is inf"),
    ],
)
def test_a_step_that_is_not_finite_is_refused_and_leaves_no_trace(loss, options, message):
    optimiser = Adam([x := parameter(0.0)], 0.25, **options)
    with refused(message, NonFiniteError):
        optimiser.minimise(loss(x).sum())
    optimiser.minimise(x.sum())
    assert x.item() == pytest.approx(-0.25)


def test_every_64_steps_it_drops_moments_that_are_on_their_way_to_being_subnormal():
    optimiser, zeros = Adam([x := parameter(0.0, 0.0, 0.0)], 0.1), []
    for _ in range(65):
        optimiser.minimise(x @ torch.tensor([1e-33, 1e-17, 1e-9]))
        zeros.append(((optimiser._mean == 0).tolist(), (optimiser._square[1:] == 0).tolist()))
    assert zeros.pop(63) == ([True, False, False], [True, False])
    assert zeros == [([False] * 3, [False] * 2)] * 64


def test_it_keeps_to_its_parameters_whatever_the_default_device_and_dtype():
    x = parameter(1.0)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            optimiser = Adam([x], 0.25)
    finally:
        torch.set_default_dtype(torch.float32)
    # Torch's fused kernel for a GPU reads the count as float32.
    assert (optimiser._count.device, optimiser._count.dtype) == (x.device, torch.float32)
