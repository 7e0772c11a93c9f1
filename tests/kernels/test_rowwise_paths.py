"""Which way the projection and the fused losses go, and what they keep for backward."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rlspec import impl
from rlspec.impl.kernels import dispatch, losses
from tests.kernels.rowwise_cases import (
    KERNELS,
    LAYOUTS,
    LOSSES,
    assert_matches_plain,
    inputs,
    operator_numbers,
    results,
)
from tests.kernels.spies import kernels_in, operators_in, pretend_compiling, spy

every_operator = pytest.mark.parametrize("name", KERNELS)
QUANTILE = KERNELS["quantile_huber_loss"]


@every_operator
@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_a_plain_call_is_one_launch_past_the_dispatcher(name, layout, monkeypatch):
    arrays, numbers = inputs(name, (2, 5))
    arrays, found = list(map(LAYOUTS[layout], arrays)), []
    with monkeypatch.context() as patch:
        patch.delattr(KERNELS[name], "plain")
        launched, asked = spy(patch, dispatch, "body"), spy(patch, dispatch, "ask_for_huge_pages")
        assert not kernels_in(lambda: found.extend(results(name, arrays, numbers)))
    assert (launched.call_count, asked.call_count) == (1, 1)
    assert_matches_plain(name, arrays, numbers, found)


@every_operator
@pytest.mark.parametrize("annealed", [False, True])
def test_the_operator_and_its_twin_give_the_same(name, annealed):
    kernel, (arrays, numbers) = KERNELS[name], inputs(name, (2, 5), number=0.3)

    def call(*arguments):
        with torch.device("meta"):
            return kernel._dispatched(arguments, operator_numbers(name, numbers), annealed and bool(numbers))

    assert_matches_plain(name, arrays, numbers, results(name, arrays, [], call))


@every_operator
def test_only_the_first_array_carries_gradient_and_half_precision_is_rounded_once(name):
    arrays, numbers = inputs(name, (2, 5), torch.bfloat16)
    assert_matches_plain(name, [arrays[0].double(), *arrays[1:]], numbers)
    arrays[1] = arrays[1].double()
    assert_matches_plain(name, arrays, numbers)
    others = [x.requires_grad_(x.is_floating_point()) for x in arrays[1:]]
    assert not getattr(impl, name)(arrays[0], *others, *numbers).requires_grad


@every_operator
@pytest.mark.parametrize("place", [0, 1])
def test_an_array_whose_memory_holds_its_negative_goes_through_the_operator(name, place):
    (arrays, numbers), found = inputs(name, (2, 5)), []
    arrays[place] = torch._neg_view(-arrays[place])
    assert set(kernels_in(lambda: found.extend(results(name, arrays, numbers)))) == {KERNELS[name].name}
    assert_matches_plain(name, arrays, numbers, found)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("needed", [False, True])
@pytest.mark.parametrize("enabled", [False, True])
def test_a_gradient_is_found_only_if_it_can_be_asked_for(name, needed, enabled, monkeypatch):
    (first, *others), numbers = inputs(name, (2, 5))
    allocated = spy(monkeypatch, dispatch, "allocate")
    for compiling in (False, True):
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda compiling=compiling: compiling)
        with torch.set_grad_enabled(enabled):
            getattr(impl, name)(first.requires_grad_(needed), *others, *numbers)
    assert allocated.call_count == 2 * (needed and enabled)


@pytest.mark.parametrize("name", ["categorical_projection", "quantile_huber_loss"])
@pytest.mark.parametrize("changed", [False, True])
def test_a_graph_takes_the_twin_once_a_number_changes(name, changed, monkeypatch):
    (arrays, numbers), found = inputs(name, (2, 3)), []
    with monkeypatch.context() as patch:
        pretend_compiling(patch, numbers[-1] if changed else None)
        called = kernels_in(lambda: found.extend(results(name, arrays, numbers)))
    assert set(called) == {KERNELS[name].name + "_annealed" * changed}
    assert_matches_plain(name, arrays, numbers, found)


def test_backward_through_a_trace_only_scales_the_gradient_that_forward_found(monkeypatch):
    arrays, numbers = inputs("quantile_huber_loss", (2, 3))
    traced = make_fx(lambda *xs: impl.quantile_huber_loss(*xs, *numbers))(*arrays)
    assert "rlspec.quantile.default" in traced.code
    due = results("quantile_huber_loss", arrays, numbers)[1]
    monkeypatch.delattr(QUANTILE, "plain")
    torch.testing.assert_close(
        results("quantile_huber_loss", arrays, [], lambda *xs: 3 * traced(*xs))[1], 3 * due
    )


def test_backward_makes_no_array_of_zeros_for_the_gradient_of_the_gradient():
    (quantiles, targets), _ = inputs("quantile_huber_loss", (2, 3))
    loss, _ = QUANTILE.operator(quantiles.requires_grad_(), targets, 1.0, True)
    assert "aten::zeros" not in operators_in(loss.backward)


def test_a_weight_on_the_loss_scales_a_gradient_that_keeps_its_graph_or_is_mapped():
    (quantiles, targets), _ = inputs("quantile_huber_loss", (2, 3))
    loss = impl.quantile_huber_loss(quantiles.requires_grad_(), targets, 1.0)
    (due,) = torch.autograd.grad(loss, quantiles, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(3 * loss, quantiles, create_graph=True)[0], 3 * due)
    weights = torch.tensor([1, -2], dtype=torch.float64)
    mapped = torch.vmap(lambda weight: torch.autograd.grad(loss, quantiles, weight)[0])(weights)
    torch.testing.assert_close(mapped, weights[:, None, None] * due)


def test_the_operators_gradient_and_targets_are_constants():
    (quantiles, targets), _ = inputs("quantile_huber_loss", (2, 3))
    loss, gradient = QUANTILE.operator(quantiles, targets.requires_grad_(), 1.0, True)
    assert not gradient.requires_grad
    assert torch.autograd.grad(loss, targets, allow_unused=True, create_graph=True) == (None,)
    loss, _ = QUANTILE.operator(quantiles.requires_grad_(), targets, 1.0, False)
    (found,) = torch.autograd.grad(loss, quantiles)
    assert not found.requires_grad
    torch.testing.assert_close(found, gradient)


@pytest.mark.parametrize(("weight", "scalings"), [(1, 0), (2, 1)])
def test_backward_hands_over_the_gradient_that_forward_wrote(weight, scalings, monkeypatch):
    (quantiles, targets), _ = inputs("quantile_huber_loss", (2, 3))
    asked = spy(monkeypatch, dispatch, "ask_for_huge_pages")
    loss = weight * impl.quantile_huber_loss(quantiles.requires_grad_(), targets, 1.0)
    (gradient,) = torch.autograd.grad(loss, quantiles)
    assert (gradient.data_ptr(), gradient._version) == (asked.call_args.args[0].data_ptr(), scalings)


@pytest.mark.parametrize("triton", [False, True])
def test_cuda_takes_the_body_only_with_triton(triton, monkeypatch):
    probs = SimpleNamespace(dtype=torch.float32, is_cpu=False, is_cuda=True)
    kernel, fused, plain = KERNELS["categorical_projection"], Mock(), Mock()
    monkeypatch.setattr(dispatch, "HAS_TRITON", triton)
    monkeypatch.setattr(kernel, "_eager", fused)
    monkeypatch.setattr(kernel, "plain", plain)
    assert kernel([probs]) is (fused if triton else plain).return_value


def test_arrays_on_one_other_device_go_to_the_cuda_body(monkeypatch):
    launch, ones = Mock(), torch.ones(2, 3, device="meta")
    monkeypatch.setattr(dispatch, "body", lambda *place: {("quantile", "cuda"): launch}[place])
    QUANTILE._launch([ones, ones], [2], ones, None)
    launch.assert_called_once_with(ones, ones, 2.0, ones, None)
    with pytest.raises(ValueError, match=r"^targets is on cpu, but quantiles is on meta$"):
        QUANTILE._launch([ones, torch.ones(2, 3)], [2], ones, None)


@pytest.mark.parametrize(
    ("elements", "device", "partners", "compiling", "block"),
    [
        (0, "cpu", 100, False, 16),
        (10, "cpu", 5, False, 5),
        (10, "cpu", 0, False, 1),
        (2**14, "cpu", 100, False, 8),
        (2**20, "cpu", 100, False, 1),
        (2**21, "meta", 100, False, 8),
        (2**20, "cpu", 100, True, 12),
        (10, "cpu", 100, True, 16),
    ],
)
def test_plain_torch_pairs_what_fits_a_cache_or_fills_a_gpu_and_unrolls_few_blocks(
    elements, device, partners, compiling, block, monkeypatch
):
    array = torch.empty(1, device=device).expand(elements)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: compiling)
    assert repr(losses.partners_at_once(array, partners)) == repr(block)


def test_a_trace_holds_its_numbers_as_constants():
    arrays, numbers = inputs("categorical_projection", (2, 3))
    traced = make_fx(lambda *xs: impl.categorical_projection(*xs, *numbers))(*arrays)
    assert "rlspec.projection.default" in traced.code
