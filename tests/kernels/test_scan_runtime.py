"""The scan among torch's machinery: autograd, tracers, CUDA graphs, threads and processes."""

import math
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rlspec import impl
from rlspec.impl.kernels import pages, threads
from rlspec.impl.kernels.scan import cpu, operator, plain
from rlspec.impl.kernels.scan.layout import Scan
from tests.kernels.scan_cases import (
    DEVICES,
    FLOATS,
    LAYOUTS,
    OPERATORS,
    assert_matches_loop,
    call,
    inputs,
    on_arrays,
    poison_outputs,
    time_major,
)

every_operator = pytest.mark.parametrize("name", OPERATORS)
every_device = pytest.mark.parametrize("device", DEVICES)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def as_function(name, case):
    keys = [key for key in FLOATS if key in case]
    return lambda *xs: tuple(call(name, case | dict(zip(keys, xs, strict=True)))), [case[key] for key in keys]


def scan_of(kind, shape, device):
    case = inputs("vtrace", shape, torch.float32, device=device)
    return Scan(kind, **{key: case[key] for key in operator.READS[kind]}, gamma=0.9, lam=0.8, n=3)


@every_device
@every_operator
def test_first_second_and_forward_derivatives(name, device):
    function, floats = as_function(name, inputs(name, (2, 7), device=device))
    floats = [x.requires_grad_() for x in floats]
    assert torch.autograd.gradcheck(function, floats, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, floats, fast_mode=True)


def test_gradient_when_two_arguments_are_one_tensor():
    function, (rewards, values, _) = as_function("gae", inputs("gae", (2, 5)))
    assert torch.autograd.gradcheck(lambda x: function(rewards, x, x), values.requires_grad_())
    assert torch.autograd.gradcheck(lambda x: function(rewards, x, x.roll(-1, 1)), values)


def test_vmap():
    case = inputs("gae", (3, 9))
    assert_matches_loop("gae", case, [torch.vmap(impl.gae, (0,) * 5 + (None,) * 2)(*case.values())])


def test_a_tracer_records_the_scan():
    case = inputs("gae", (3, 9))
    function, floats = as_function("gae", case)
    traced = make_fx(function)(*map(torch.zeros_like, floats))
    assert_matches_loop("gae", case, traced(*floats))


@every_device
@pytest.mark.parametrize(
    ("kind", "layout"), list(zip(operator.READS, [*LAYOUTS, "batch_major"], strict=True))
)
def test_opcheck(kind, layout, device):
    arguments = on_arrays(LAYOUTS[layout], scan_of(kind, (3, 6), device)._asdict())
    arguments = on_arrays(lambda x: x.requires_grad_(x.is_floating_point()), arguments)
    assert set(torch.library.opcheck(torch.ops.rlspec.scan, tuple(arguments.values())).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "other"},
        {"values": None},
        {"values": torch.ones(1)},
        {"values": torch.ones(2, 3).half()},
        {"n": 0},
    ],
)
def test_the_operator_refuses_what_the_bodies_could_not_read(change):
    with pytest.raises(ValueError, match=next(iter(change)) + "|no scan"):
        torch.ops.rlspec.scan(*scan_of("gae", (2, 3), "cpu")._replace(**change))


@every_device
@every_operator
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiles_to_one_graph_for_all_sizes_and_gammas(name, backend, device):
    torch.compiler.reset()
    compiled = torch.compile(getattr(impl, name), fullgraph=True, backend=backend)
    with torch._dynamo.config.patch(recompile_limit=2):
        for shape, gamma in [((3, 7), 0.9), ((4, 9), 0.8), ((5, 12), 0.7)]:
            case = on_arrays(time_major, inputs(name, shape, device=device, gamma=gamma))
            result = compiled(**case)
            assert_matches_loop(name, case, result if name == "vtrace" else [result])


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(cpu, "ELEMENTS_PER_THREAD", 16)
    monkeypatch.setattr(cpu, "COLUMNS_PER_THREAD", 1)
    poison_outputs(monkeypatch)


@every_operator
@pytest.mark.usefixtures("three_threads")
@pytest.mark.parametrize("layout", ["batch_major", "time_major"])
def test_threads_share_the_rows(name, layout):
    for shape in [(7, 50), (6500, 2)]:
        assert_matches_loop(name, on_arrays(LAYOUTS[layout], inputs(name, shape, torch.float32)))


@pytest.mark.usefixtures("three_threads")
def test_one_torch_thread_means_no_pool(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.delattr(threads, "_pool")
    assert_matches_loop("gae", inputs("gae", (7, 50)))


@pytest.mark.usefixtures("three_threads")
def test_a_pool_that_has_shut_down(monkeypatch):
    pool = ThreadPoolExecutor(1)
    pool.shutdown()
    monkeypatch.setattr(threads, "_pool", lambda process: pool)
    assert_matches_loop("gae", inputs("gae", (7, 50)))


def test_a_large_output_on_huge_pages(monkeypatch):
    monkeypatch.setattr(pages, "HUGE_PAGE_ELEMENTS", 1)
    monkeypatch.setattr(cpu, "ELEMENTS_PER_THREAD", 1024)
    assert_matches_loop("vtrace", inputs("vtrace", (3, 1000)))


@pytest.mark.usefixtures("three_threads")
def test_concurrent_callers():
    cases = [inputs("gae", (16, 2000 + i), torch.float32) for i in range(4)] * 10
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: impl.gae(**case), cases))
    assert all(torch.equal(got, impl.gae(**case)) for got, case in zip(together, cases, strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("three_threads")
def test_a_forked_worker():
    case = inputs("gae", (7, 50))
    assert_matches_loop("gae", case)
    worker = multiprocessing.get_context("fork").Process(target=assert_matches_loop, args=("gae", case))
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_compilers_load_late_and_compile_once():
    impl.gae(**inputs("gae", (1, 1), torch.float32))
    program = """
import sys, torch
from rlspec import impl
assert not {"numba", "triton", "torch._dynamo"} & set(sys.modules)
for steps, gamma in [(1, 1), (50, 0.5)]:
    x = torch.ones(2, steps)
    impl.gae(x, x, x, x < 0, x < 0, gamma, 0.5)
from rlspec.impl.kernels.scan import cpu
stats = cpu._compiled(torch.float32).stats
assert stats.cache_hits.total() == 1 and not stats.cache_misses, stats
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_meta_tensors():
    case = on_arrays(lambda x: x.to("meta"), inputs("vtrace", (2, 5)))
    assert [(x.shape, x.is_meta) for x in impl.vtrace(**case)] == [((2, 5), True)] * 2


@needs_cuda
@pytest.mark.parametrize("kind", operator.READS)
@pytest.mark.parametrize("layout", ["batch_major", "time_major", "sliced"])
def test_every_cuda_tiling(kind, layout, monkeypatch):
    poison_outputs(monkeypatch)
    for shape in [(9000, 32), (8200, 200), (1000, 1000), (600, 2052), (52, 9000), (8, 70_000), (3, 300_001)]:
        arguments = scan_of(kind, shape, "cuda")
        if kind == "linear":
            arguments = arguments._replace(values=arguments.values.tanh())
        else:
            arguments.terminated[0] = arguments.truncated[0] = False
            arguments = arguments._replace(gamma=0.9999, lam=1.0)
        arguments = on_arrays(LAYOUTS[layout], arguments._asdict())
        wide = on_arrays(lambda x: x.double() if x.is_floating_point() else x, arguments)
        # The second launch takes the path that skips Triton's dispatch.
        for _ in range(2):
            for got, exact in zip(operator.run(Scan(**arguments)), plain.evaluate(Scan(**wide)), strict=True):
                torch.testing.assert_close(got.double(), exact, rtol=0, atol=5e-4 * exact.abs().max().item())


@needs_cuda
@pytest.mark.parametrize("shape", [(8, 128), (2, 70_000)])
def test_cuda_graph(shape):
    case = inputs("vtrace", shape, torch.float32, device="cuda")
    call("vtrace", case)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = call("vtrace", case)
    case["rewards"] += 1
    graph.replay()
    assert_matches_loop("vtrace", case, outputs)


@needs_cuda
@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2**20 + 64, 2048), (1, 2**31 + 2**12)])
@pytest.mark.parametrize("layout", ["batch_major", "time_major"])
def test_past_two_to_the_31_elements(shape, layout, monkeypatch):
    if torch.cuda.mem_get_info()[1] < 14 * math.prod(shape):
        pytest.skip("needs 30 GB of GPU memory")
    poison_outputs(monkeypatch)
    rewards = LAYOUTS[layout](torch.randn(shape, device="cuda", dtype=torch.bfloat16))
    flags = rewards > 2
    advantages = impl.gae(rewards, rewards, rewards, flags, flags, 0.99, 0.9)
    assert not advantages.isnan().any()
    corner, ends = rewards[-2:, -2048:], flags[-2:, -2048:]
    case = dict(zip(inputs("gae", (1,)), (corner, corner, corner, ends, ends, 0.99, 0.9), strict=True))
    assert_matches_loop("gae", case, [advantages[-2:, -2048:]])
