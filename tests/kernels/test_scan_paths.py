"""Which way a scan goes: past the checks or not, to which body, in what layout, on how many threads."""

from unittest.mock import Mock

import pytest
import torch
from torch._subclasses import FakeTensorMode

from rlspec import impl
from rlspec.impl.kernels.scan import cpu, layout, operator, plain
from rlspec.impl.kernels.scan.layout import Scan
from tests.kernels.scan_cases import (
    LAYOUTS,
    OPERATORS,
    TOLERANCE,
    assert_matches_loop,
    call,
    inputs,
    on_arrays,
    time_major,
)
from tests.kernels.spies import kernels_in, operators_in, pretend_compiling, spy


def gae_scan(shape=(2, 3), change=torch.clone, **changed):
    return Scan("gae", **on_arrays(change, inputs("gae", shape, torch.float32)) | changed)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("order", ["batch_major", "time_major"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5)])
def test_a_small_plain_call_does_nothing_in_torch_but_allocate(name, order, shape, monkeypatch):
    case, shared = on_arrays(LAYOUTS[order], inputs(name, shape, n=2)), spy(monkeypatch, cpu, "share_out")
    assert_matches_loop(name, case)
    assert all(x.startswith("aten::empty") for x in operators_in(lambda: call(name, case)))
    assert not shared.called


@pytest.mark.parametrize("name", OPERATORS)
def test_a_call_that_needs_a_gradient_goes_through_the_operator(name):
    case = inputs(name, (2, 7))
    case["next_values"].requires_grad_()
    assert set(kernels_in(lambda: assert_matches_loop(name, case))) == {"scan"}


def test_the_recurrence_alone_and_its_gradient():
    offsets, decays = torch.tensor([[1, 2, 4], [0.5, 0.25, 9]], requires_grad=True)
    (solution,) = operator.run(Scan("linear", offsets, decays))
    assert solution.tolist() == [2.5, 3, 4]
    gradients = torch.autograd.grad(solution[0], (offsets, decays))
    assert [x.tolist() for x in gradients] == [[1, 0.5, 0.125], [3, 2, 0]]


def test_numbers_left_out_neither_discount_nor_truncate_more_than_is_usual():
    case = inputs("vtrace", (2, 5), gamma=1, rho_max=1, c_max=1)
    arrays = {key: x for key, x in case.items() if isinstance(x, torch.Tensor)}
    assert_matches_loop("vtrace", case, operator.run(Scan("vtrace", **arrays)))
    del arrays["log_ratios"]
    assert_matches_loop("gae", arrays | {"gamma": 1, "lam": 1}, operator.run(Scan("gae", **arrays)))
    del arrays["values"]
    assert_matches_loop(
        "n_step_return", arrays | {"gamma": 1, "n": 1}, operator.run(Scan("n_step", **arrays))
    )


def test_arrays_that_are_alike_are_read_where_they_lie():
    scan = gae_scan(change=LAYOUTS["sliced"])
    assert layout.addresses_if_alike(scan) == [0 if x is None else x.data_ptr() for x in scan.arrays]
    assert_matches_loop("gae", inputs("gae", (2, 3), torch.float32), operator.run_if_usual(scan))


@pytest.mark.parametrize(
    "change",
    [
        torch.Tensor.numpy,
        torch.Tensor.to_sparse,
        torch.Tensor.double,
        torch.Tensor.requires_grad_,
        torch._neg_view,
        time_major,
        lambda x: x[:1],
        lambda x: x.to("meta"),
        lambda x: torch.nn.Parameter(x, False),
    ],
)
@pytest.mark.parametrize("key", ["rewards", "values"])
def test_one_unusual_array_sends_the_call_to_the_checks(key, change):
    assert operator.run_if_usual(gae_scan(**{key: change(torch.ones(2, 3))})) is None


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 3)])
def test_a_scan_other_than_vtrace_has_one_output_even_if_empty(shape):
    assert [x.shape for x in operator.run_if_usual(gae_scan(shape))] == [shape]


def test_scalars_and_integers_are_sent_to_the_checks():
    assert operator.run_if_usual(gae_scan(())) is None
    assert operator.run_if_usual(gae_scan(change=lambda x: x.long() if x.is_floating_point() else x)) is None


@pytest.mark.parametrize(
    ("shape", "strides", "due"),
    [
        ((2, 3), (3, 1), (3, 1)),
        ((2, 3), (1, 2), (1, 2)),
        ((2, 3), (2, 5), (1, 2)),
        ((2, 3), (6, 2), (3, 1)),
        ((2, 3), (2, 2), (3, 1)),
        ((2, 3), (0, 1), (3, 1)),
        ((2, 3), (0, 2), (1, 2)),
        ((3,), (2,), (1,)),
        ((2, 3, 4), (3, 1, 6), (3, 1, 6)),
        ((2, 3, 4), (1, 2, 6), (3, 1, 6)),
        ((2, 3, 4), (12, 1, 3), (12, 4, 1)),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_the_result_is_dense_and_time_major_if_time_is_slowest_in_rewards(shape, strides, due, dtype):
    case = on_arrays(lambda x: x.as_strided(shape, strides), inputs("vtrace", (24,), dtype))
    dense = layout.densify(case["values"], layout.is_time_major(case["rewards"]))
    assert (dense.stride(), dense.tolist()) == (due, case["values"].tolist())
    outputs = call("vtrace", case)
    assert [x.stride() for x in outputs] == [due] * 2
    assert_matches_loop("vtrace", case, outputs)


@pytest.mark.parametrize("order", ["batch_major", "time_major"])
def test_a_large_call_copies_only_what_lies_unlike_its_result(order, monkeypatch):
    monkeypatch.setattr(cpu, "ELEMENTS_PER_THREAD", 1)
    case = on_arrays(LAYOUTS[order], inputs("gae", (2, 3)))
    assert all(x.startswith("aten::empty") for x in operators_in(lambda: call("gae", case)))
    case["values"] = LAYOUTS["every_other"](case["values"])
    steps = operators_in(lambda: call("gae", case))
    assert (steps.count("aten::copy_"), "rlspec::scan" in steps) == (1, False)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize(("n", "fused"), [(256, True), (257, False)])
def test_windows_of_up_to_256_steps_are_fused_in_every_dtype(n, fused, dtype, monkeypatch):
    evaluated = spy(monkeypatch, plain, "evaluate")
    impl.n_step_return(**inputs("n_step_return", (1024,), dtype, n=n))
    assert evaluated.called != fused


@pytest.mark.parametrize(
    ("shape", "order", "repaid"),
    [
        ((1, 2**18 - 1), torch.clone, None),
        ((2, 2**17), torch.clone, 1),
        ((4, 2**17), torch.clone, 2),
        # Time-major threads need twice the elements, and 1,024 columns each.
        ((4096, 256), time_major, 2),
        ((1024, 1024), time_major, 1),
    ],
)
def test_a_thread_is_woken_for_each_quarter_million_elements(shape, order, repaid, monkeypatch):
    shared, asked = spy(monkeypatch, cpu, "share_out"), spy(monkeypatch, cpu, "ask_for_huge_pages")
    zeros, flags = order(torch.zeros(shape)), order(torch.zeros(shape, dtype=torch.bool))
    returns = impl.discounted_return(zeros, zeros, flags, flags, 0.5)
    assert [repr(x.args[2]) for x in shared.call_args_list] == ([repr(repaid)] if repaid else [])
    assert [x.args[0] is returns for x in asked.call_args_list] == ([True] if repaid else [])


def test_cuda_takes_triton_if_it_is_there_and_other_devices_plain_torch(monkeypatch):
    pytest.importorskip("triton")
    from rlspec.impl.kernels.scan import cuda

    choose = operator._body.__wrapped__
    assert (choose(False, True), choose(False, False)) == (cuda.launch, operator._plain_body)
    monkeypatch.setattr(operator, "HAS_TRITON", False)
    assert choose(False, True) is operator._plain_body


def test_the_body_is_chosen_by_the_device_of_rewards(monkeypatch):
    monkeypatch.setattr(operator, "_body", Mock())
    with FakeTensorMode():
        operator._compute(Scan("linear", *[torch.empty(3, device="cuda")] * 2))
    operator._body.assert_called_once_with(False, True)


@pytest.mark.parametrize(("changed", "kind"), [(None, "gae"), (0.99, "linear"), (0.9, "linear")])
def test_a_graph_holds_the_whole_scan_until_a_number_changes_and_then_the_recurrence(
    changed, kind, monkeypatch
):
    case, computed = inputs("gae", (2, 3), gamma=0.99, lam=0.9), spy(monkeypatch, operator, "_compute")
    pretend_compiling(monkeypatch, changed)
    assert kernels_in(lambda: assert_matches_loop("gae", case)) == ["scan"]
    assert computed.call_args.args[0].kind == kind


def test_a_result_may_be_changed_in_place_before_backward():
    case = inputs("discounted_return", (2,), ends=0, gamma=0.5)
    rewards = case["rewards"].requires_grad_()
    assert torch.autograd.grad(impl.discounted_return(**case).mul_(2)[0], rewards)[0].tolist() == [2, 1]


def test_a_first_derivative_is_fused_and_keeps_no_graph():
    case = inputs("td_lambda", (2, 9))
    rewards = case["rewards"].requires_grad_()
    case["next_values"].requires_grad_()
    loss = impl.td_lambda(**case).square().sum()
    assert "scan" in kernels_in(lambda: loss.backward(retain_graph=True))
    assert not torch.autograd.grad(loss, rewards)[0].requires_grad


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "td_lambda"}, "^no scan of kind 'td_lambda' takes rewards, values, next_values"),
        ({"values": torch.ones(2, 3).half()}, r"^values must be a torch\.float32 tensor, got torch\.float16"),
        ({"truncated": torch.ones(2, 3)}, r"^truncated must be a torch\.bool tensor"),
        ({"n": 0}, "^n must be an integer"),
    ],
)
def test_a_direct_caller_is_told_what_is_wrong(change, message):
    with pytest.raises(ValueError, match=message):
        torch.ops.rlspec.scan(*gae_scan()._replace(**change))
