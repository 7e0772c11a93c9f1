"""The projection and the fused losses among torch's machinery: autograd, tracers, threads and processes."""

import math
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from rlspec import impl
from rlspec.impl.kernels import pages, pieces, threads
from tests.kernels.rowwise_cases import (
    KERNELS,
    LAYOUTS,
    LOSSES,
    assert_matches_plain,
    inputs,
    operator_numbers,
    poison_outputs,
    results,
)
from tests.kernels.scan_cases import DEVICES

every_operator = pytest.mark.parametrize("name", KERNELS)
every_loss = pytest.mark.parametrize("name", LOSSES)
every_device = pytest.mark.parametrize("device", DEVICES)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def of_first_array(name, shape=(2, 5), device="cpu"):
    (first, *others), numbers = inputs(name, shape, device=device)
    return lambda x: getattr(impl, name)(x, *others, *numbers), first.requires_grad_()


@every_device
@every_loss
def test_first_second_forward_and_batched_derivatives(name, device):
    loss, first = of_first_array(name, device=device)
    assert torch.autograd.gradcheck(
        loss, first, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(loss, first, fast_mode=True)


@every_loss
def test_torch_func_agrees_with_autograd(name):
    loss, first = of_first_array(name)
    torch.testing.assert_close(torch.func.grad(loss)(first), torch.autograd.grad(loss(first), first)[0])
    torch.testing.assert_close(
        torch.func.hessian(loss)(first), torch.autograd.functional.hessian(loss, first)
    )


@every_operator
def test_vmap_over_any_one_array(name):
    arrays, numbers = inputs(name, (2, 3, 6), ends=0.2)
    for place, batched in enumerate(arrays):

        def call(array, place=place):
            return getattr(impl, name)(
                *[array if k == place else x[0] for k, x in enumerate(arrays)], *numbers
            )

        torch.testing.assert_close(torch.vmap(call)(batched), torch.stack(list(map(call, batched))))


@every_loss
def test_each_backward_pass_has_a_gradient_of_its_own(name):
    loss, first = of_first_array(name)
    value, due = loss(first), torch.func.grad(loss)(first)
    for weight in (1, 3, 1):
        (gradient,) = torch.autograd.grad(weight * value, first, retain_graph=True)
        torch.testing.assert_close(gradient, weight * due)
        gradient.detach().zero_()
    torch.testing.assert_close(torch.autograd.grad(-2 * loss(first), first)[0], -2 * due)


@every_loss
def test_under_checkpointing(name):
    loss, first = of_first_array(name)
    (gradient,) = torch.autograd.grad(checkpoint(loss, first, use_reentrant=False), first)
    torch.testing.assert_close(gradient, torch.func.grad(loss)(first))


@every_loss
def test_targets_from_inference_mode(name):
    arrays, numbers = inputs(name, (2, 5))
    with torch.inference_mode():
        targets = [x.clone() for x in arrays[1:]]
    assert_matches_plain(name, arrays, numbers, results(name, [arrays[0], *targets], numbers))
    loss = getattr(impl, name)
    assert torch.autograd.gradgradcheck(
        lambda x: loss(x, *targets, *numbers), arrays[0].requires_grad_(), fast_mode=True
    )


@every_loss
def test_a_target_that_changes_after_forward_is_never_used_in_silence(name):
    arrays, numbers = inputs(name, (2, 5))
    due = results(name, arrays, numbers)[1]
    loss = getattr(impl, name)(arrays[0].requires_grad_(), *arrays[1:], *numbers)
    arrays[1] += 1
    assert torch.equal(torch.autograd.grad(loss, arrays[0], retain_graph=True)[0], due)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, arrays[0], create_graph=True)


@every_operator
def test_a_tracer_records_the_operator(name):
    arrays, numbers = inputs(name, (3, 9))
    traced = make_fx(lambda *xs: getattr(impl, name)(*xs, *numbers))(*map(torch.zeros_like, arrays))
    assert_matches_plain(name, arrays, numbers, results(name, arrays, [], traced))


@every_device
@every_operator
def test_opcheck(name, device):
    kernel, (arrays, numbers) = KERNELS[name], inputs(name, (3, 6), device=device)
    arrays, numbers = list(map(LAYOUTS["transposed"], arrays)), operator_numbers(name, numbers)
    arrays[0].requires_grad_(name in LOSSES)
    options = [True] if name in LOSSES else []
    calls = [(kernel.operator, (*arrays, *map(float, numbers), *options))]
    if name == "quantile_huber_loss":
        calls.append((kernel.annealed, (*arrays, torch.tensor(numbers, dtype=torch.float64), False)))
    for operator, arguments in calls:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("with_gradient", [False, True])
def test_the_operator_has_two_derivatives(with_gradient):
    (quantiles, targets), _ = inputs("quantile_huber_loss", (2, 3))

    def loss(x):
        return torch.ops.rlspec.quantile(x, targets, 1.0, with_gradient)[0]

    assert torch.autograd.gradcheck(loss, quantiles.requires_grad_())
    assert torch.autograd.gradgradcheck(loss, quantiles)


@every_operator
@pytest.mark.parametrize("change", [lambda x: x[:1], torch.Tensor.half, torch.Tensor.long])
def test_the_operator_refuses_what_the_bodies_could_not_read(name, change):
    kernel, (arrays, numbers) = KERNELS[name], inputs(name, (2, 3))
    options = [*map(float, operator_numbers(name, numbers)), *([True] if name in LOSSES else [])]
    for place, array in enumerate(arrays):
        with pytest.raises(ValueError, match=kernel.names[place]):
            kernel.operator(*arrays[:place], change(array), *arrays[place + 1 :], *options)


@every_operator
def test_arrays_on_two_devices_are_refused(name):
    arrays, numbers = inputs(name, (2, 3))
    arrays[1] = arrays[1].to("meta")
    with pytest.raises(ValueError, match="is on meta"):
        getattr(impl, name)(*arrays, *numbers)


@every_operator
def test_meta_tensors(name):
    arrays, numbers = inputs(name, (2, 5))
    found = results(name, [x.to("meta") for x in arrays], numbers)
    assert [(x.shape, x.is_meta) for x in found] == [(x.shape, True) for x in results(name, arrays, numbers)]


@every_device
@every_operator
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiles_to_one_graph_for_all_sizes_and_numbers(name, backend, device, monkeypatch):
    torch.compiler.reset()
    compiled = torch.compile(getattr(impl, name), fullgraph=True, backend=backend)
    for shape, number in [((5, 7), 0.9), ((6, 9), 0.8), ((8, 12), 0.7), ((9, 10), 0.6)]:
        case = inputs(name, shape, device=device, number=number)
        with torch._dynamo.config.patch(recompile_limit=2), monkeypatch.context() as patch:
            patch.delattr(KERNELS[name], "plain")
            found = results(name, *case, compiled)
        assert_matches_plain(name, *case, found)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(pieces, "NANOSECONDS_A_PIECE", 10)
    monkeypatch.setattr(pages, "HUGE_PAGE_ELEMENTS", 2048)
    poison_outputs(monkeypatch)


@every_operator
@pytest.mark.usefixtures("three_threads")
def test_threads_give_the_same_bits_and_one_needs_no_pool(name, monkeypatch):
    case = inputs(name, (150, 19))
    shared = results(name, *case)
    assert_matches_plain(name, *case, shared)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.delattr(threads, "_pool")
    assert all(map(torch.equal, results(name, *case), shared))


@pytest.mark.usefixtures("three_threads")
def test_concurrent_callers():
    cases = [(name, *inputs(name, (70, 30 + k))) for name in KERNELS for k in range(2)] * 3
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: results(*case), cases))
    for found, case in zip(together, cases, strict=True):
        assert all(map(torch.equal, found, results(*case)))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("three_threads")
def test_a_forked_worker():
    arrays, numbers = inputs("lql_loss", (70, 9))
    due = impl.lql_loss(*arrays, *numbers).item()
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(impl.lql_loss(*arrays, *numbers).item() != due)
    )
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_each_body_compiles_once_and_is_cached():
    for name in KERNELS:
        results(name, *inputs(name, (1, 2), torch.float32))
    program = """
import sys, numpy, torch
from tests.kernels.rowwise_cases import KERNELS, inputs, results
assert not {"numba", "triton"} & set(sys.modules)
for name, kernel in KERNELS.items():
    for shape, number in [((1, 2), 1), ((20, 50), 0.5)]:
        results(name, *inputs(name, shape, torch.float32, number=number))
    stats = sys.modules[f"rlspec.impl.kernels.{kernel.name}.cpu"].compiled(numpy.float32).stats
    assert stats.cache_hits.total() == 1 and not stats.cache_misses, (name, stats)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120, cwd=Path(__file__).parents[2])


@needs_cuda
@every_operator
def test_cuda_graph(name):
    arrays, numbers = inputs(name, (40, 70), torch.float32, "cuda")
    results(name, arrays, numbers)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = results(name, arrays, numbers)
    arrays[1] += 1
    graph.replay()
    assert_matches_plain(name, arrays, numbers, found)


@needs_cuda
@pytest.mark.slow
@pytest.mark.parametrize("name", list(KERNELS)[:4])
def test_past_two_to_the_31_elements(name, monkeypatch):
    shape, copies = (8, 8), 2**25 + 8
    if torch.cuda.mem_get_info()[1] < (48 if name == "lql_loss" else 14) * copies * math.prod(shape):
        pytest.skip("needs more GPU memory")
    poison_outputs(monkeypatch)
    arrays, numbers = inputs(name, shape, torch.float32, "cuda")
    *loss, rows = results(name, [x.expand(copies, *x.shape) for x in arrays], numbers)
    assert torch.equal(rows[0], rows[-1])
    assert_matches_plain(name, arrays, numbers, [*loss, rows[-1] * (copies if loss else 1)])
