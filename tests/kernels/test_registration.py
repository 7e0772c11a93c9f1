"""What each operator tells torch of itself: its arguments, its tags, its devices, and its results' shapes."""

from inspect import signature
from itertools import count
from unittest.mock import Mock

import pytest
import torch
from torch.utils._pytree import tree_map_only

from rlspec.impl.kernels import dispatch
from rlspec.impl.kernels.losses import Loss
from rlspec.impl.kernels.nearest import operator as nearest
from rlspec.impl.kernels.scan.layout import Scan
from rlspec.impl.kernels.solve import operator as solve
from rlspec.impl.kernels.tabular import operator as tabular
from tests.kernels.rowwise_cases import KERNELS, LAYOUTS, LOSSES, inputs, operator_numbers
from tests.kernels.spies import operators_in

WALK = ["edges", "rewards", "start", "keys", "states"]
# An operator can be defined only once in a process.
UNUSED_NAMES = (f"square_{number}" for number in count())
ROWWISE = {kernel.name: name for name, kernel in KERNELS.items()}


def registered(name):
    return getattr(torch.ops.rlspec, name).default


def parameters(function):
    return list(signature(function).parameters)


def names(operator):
    return [argument.name for argument in registered(operator)._schema.arguments]


def test_arguments_are_named_as_in_python():
    assert names("scan") == list(Scan._fields)
    for function in (nearest.novelty, nearest.closest, solve.policy_values, solve.search):
        assert names(function.__name__) == parameters(function)


@pytest.mark.parametrize("operator", ["projection", "cross_entropy", "quantile", "lql"])
def test_a_row_wise_operator_and_its_twin_for_changing_numbers(operator):
    name = ROWWISE[operator]
    own, options = parameters(KERNELS[name].plain), ["with_gradient"] * (name in LOSSES)
    arrays, numbers = inputs(name, (1, 2))
    assert names(operator) == own + options
    assert torch.Tag.cudagraph_unsafe not in registered(operator).tags
    assert hasattr(torch.ops.rlspec, f"{operator}_annealed") == bool(numbers)
    if numbers:
        assert names(f"{operator}_annealed") == [*own[: len(arrays)], "numbers", *options]
        tags = {torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag}
        assert tags <= set(registered(f"{operator}_annealed").tags)


@pytest.mark.parametrize(
    ("operator", "written", "others"),
    [
        ("q_learning_runs", ["q", "visits"], ["first", "count", "gamma", "epsilon", "step_size", "decay"]),
        ("storm_ac_runs", ["tables", "log"], ["rates", "sizes", "first", "gamma"]),
    ],
)
def test_a_learner_declares_what_it_writes(operator, written, others):
    assert names(operator) == WALK + written + others
    assert [x.name for x in registered(operator)._schema.arguments if x.is_write] == ["states", *written]


@pytest.mark.parametrize(
    "operator", ["scan", "novelty", "closest", "q_learning_runs", "storm_ac_runs", *ROWWISE]
)
def test_may_be_traced_and_has_a_body_for_cuda(operator):
    assert torch.Tag.pt2_compliant_tag in registered(operator).tags
    assert torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"rlspec::{operator}", "CUDA")
    if operator == "scan" or operator.endswith("_runs"):
        assert torch.Tag.needs_exact_strides in registered(operator).tags


def test_a_new_loss_needs_only_a_name_a_check_and_two_bodies(monkeypatch):
    def plain(x, y, scale):
        return scale * (x - y).square().sum()

    def launch(x, y, scale, loss, gradient):
        loss.copy_(plain(x, y, scale))
        gradient.copy_(2 * scale * (x - y))

    name, check = next(UNUSED_NAMES), Mock()
    monkeypatch.setattr(dispatch, "body", lambda *place: {(name, "cpu"): launch}[place])
    kernel, x, y = (
        Loss(name, "x y", "scale", check, plain),
        torch.tensor([3.0], requires_grad=True),
        torch.ones(1),
    )
    for operator, scale in [(kernel.operator, 5.0), (kernel.annealed, torch.tensor([5.0]))]:
        loss, _ = operator(x, y, scale, True)
        check.assert_called_with(x, y, 5)
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        assert (loss, slope, *torch.autograd.grad(slope, x)) == (20, 20, 10)
        assert torch.Tag.pt2_compliant_tag in operator.tags
        assert (torch.Tag.cudagraph_unsafe in operator.tags) == (operator is kernel.annealed)
        assert torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CUDA")
    assert names(f"{name}_annealed") == ["x", "y", "numbers", "with_gradient"]
    assert registered(name)(x.to("meta"), y.to("meta"), scale=1.0, with_gradient=True)[1].shape == (1,)


def assert_foresees(operator, *arguments):
    def described(results):
        return tree_map_only(torch.Tensor, lambda x: (x.shape, x.stride(), x.dtype), results)

    on_meta = tree_map_only(torch.Tensor, lambda x: x.to("meta"), arguments)
    assert described(registered(operator)(*on_meta)) == described(registered(operator)(*arguments))
    # Tracing is to cost an allocation, and not a pass through the plain form.
    assert "aten::where" not in operators_in(lambda: registered(operator)(*on_meta))


def test_shapes_of_neighbours_are_known_without_data():
    assert_foresees("novelty", torch.zeros(3).double(), torch.zeros(3, 2), 1)
    assert_foresees("closest", torch.zeros(5, 2), torch.zeros(3, 2))


def test_shapes_of_solutions_are_known_without_data():
    transitions, rewards = torch.zeros(5, 3, 2, 3), torch.zeros(5, 3, 2)
    assert_foresees("search", transitions, rewards, 0.5, 0.0, True, 0.0)
    assert_foresees("policy_values", transitions, rewards, rewards, 0.5)


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_shapes_of_scans_are_known_without_data(layout):
    ones = LAYOUTS[layout](torch.ones(2, 3))
    assert_foresees("scan", *Scan("vtrace", ones, ones, ones, ones, ones < 0, ones < 0))


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("rows", [0, 2])
def test_shapes_of_row_wise_results_are_known_without_data(name, rows):
    arrays, numbers = inputs(name, (rows, 3))
    arguments = *map(LAYOUTS["transposed"], arrays), *map(float, operator_numbers(name, numbers))
    for options in [[True], [False]] if name in LOSSES else [[]]:
        assert_foresees(KERNELS[name].name, *arguments, *options)


def test_a_learner_returns_nothing_without_data():
    unread, tables = torch.zeros(0, device="meta"), len(tabular.STORM_TABLES)
    assert registered("storm_ac_runs")(*[unread] * 5, [unread] * tables, *[unread] * 3, 0, 0.5) is None
