"""How the Triton bodies are launched: what a repeated launch relies on, and the shapes of the tiles."""

import itertools
from importlib import import_module
from unittest.mock import MagicMock, call

import pytest
import torch

from rlspec.impl.kernels.scan.layout import READS, Scan, allocate
from tests.kernels.no_gpu import natively
from tests.kernels.spies import spy

triton = pytest.importorskip("triton")
launcher, scan, solve, tabular = (
    import_module(f"rlspec.impl.kernels.{name}")
    for name in ("launcher", "scan.cuda", "solve.cuda", "tabular.cuda")
)
pytestmark = natively

POWERS_OF_TWO = {2**k for k in range(13)}
SIZES = [1, 5, 33, 47, 48, 128, 129, 300, 511, 512, 2047, 2048, 4096, 4097, 8192, 32768, 32769, 10**6]


@pytest.mark.parametrize(
    "name",
    [
        *(f"{package}.cuda" for package in ("cross_entropy", "lql", "projection", "quantile")),
        *(f"{package}.triton_body" for package in ("scan", "solve", "tabular")),
    ],
)
def test_no_kernel_is_specialised_on_an_integer(name):
    members = vars(import_module(f"rlspec.impl.kernels.{name}")).items()
    kernels = [x for key, x in members if isinstance(x, triton.JITFunction) and not key.startswith("_")]
    integers = [x for kernel in kernels for x in kernel.params if x.annotation_type in ("i32", "i64")]
    assert integers
    assert [x.name for x in integers if not x.do_not_specialize] == []


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setattr(launcher, "_COMPILED", {})
    monkeypatch.setattr(launcher, "_SEVERAL_DEVICES", False)
    monkeypatch.setattr(launcher, "driver", MagicMock())
    launcher.driver.active.get_current_stream = lambda device: f"stream of {device}"
    return MagicMock()


def test_a_second_launch_skips_the_dispatch_and_passes_addresses(kernel):
    first, second = torch.zeros(8).split(4)
    launcher.start(kernel, 3, (first, None), (0.5,), (16,))
    dispatch = kernel.__getitem__
    assert (dispatch.call_args, dispatch.return_value.call_args) == (
        call((3,)),
        call(first, None, 0.5, 16, num_warps=4),
    )
    launcher.start(kernel, 7, (second, None), (0.25,), (16,))
    compiled = dispatch.return_value.return_value.__getitem__
    assert dispatch.call_count == 1
    assert compiled.call_args == call((7, 1, 1))
    assert compiled.return_value.call_args == call(second.data_ptr(), None, 0.25, 16, stream="stream of -1")


def test_whatever_triton_specialises_on_gets_a_launch_of_its_own(kernel):
    array = torch.zeros(16, dtype=torch.uint8)
    seconds = [array, None, array.bool(), array[1:], array[2:], array[4:], array[8:]]
    for second in seconds:
        launcher.start(kernel, 1, (array, second), (), (16,))
    launcher.start(kernel, 1, (array, array), (), (32,))
    launcher.start(kernel, 1, (array, array), (), (16,), 8)
    assert kernel.__getitem__.call_count == len(seconds) + 2
    assert kernel.__getitem__.return_value.call_args.kwargs == {"num_warps": 8}


@pytest.mark.parametrize("several", [False, True])
def test_a_launch_switches_to_the_first_arrays_device_if_there_are_several(kernel, several, monkeypatch):
    monkeypatch.setattr(launcher, "_SEVERAL_DEVICES", several)
    monkeypatch.setattr(torch.cuda, "device", MagicMock())
    launcher.start(kernel, 1, [MagicMock(get_device=lambda: 3), None], (), ())
    assert torch.cuda.device.call_args_list == [call(3)] * several


@pytest.mark.parametrize("kind", ["gae", "n_step"])
@pytest.mark.parametrize("time_major", [False, True])
def test_every_tiling_of_the_scan_can_be_compiled_and_suits_its_shape(kind, time_major):
    for rows, steps in itertools.product(SIZES, SIZES):
        tiling = scan.choose_tiling(kind, rows, steps, time_major)
        assert {tiling.rows, tiling.steps / scan.ALIGN, tiling.warps} <= POWERS_OF_TWO
        assert 128 * tiling.warps <= tiling.rows * tiling.steps <= 512 * tiling.warps, (
            "4 to 16 elements a thread"
        )
        assert tiling.rows >= 8 if time_major else tiling.steps >= 32, "loads are consecutive"
        assert 1 <= tiling.stages <= 4
        assert isinstance(tiling.chunks, int)
        if kind == "n_step":
            # Windows carry nothing, so each block is a program.
            assert tiling.chunks == triton.cdiv(steps, tiling.steps)
        elif rows >= 512 or steps <= 4096:
            assert tiling.chunks == 1, "cutting time reads the inputs twice"
        elif rows < 48 and steps > 32768:
            assert triton.cdiv(rows, tiling.rows) * tiling.chunks >= 512, "the device is filled"


@pytest.mark.parametrize("kind", ["gae", "n_step"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(
    ("inner", "stride", "align"), [(9000, 9000, 4), (8, 12, 4), (8, 9, 1), (7, 8, 1), (2, 2, 1)]
)
def test_the_scan_reads_a_matrix_in_place_with_the_widest_loads(
    kind, dtype, time_major, inner, stride, align, monkeypatch
):
    array = torch.empty_strided((100, inner), (stride, 1), dtype=dtype, device="meta")
    array = array.T if time_major else array
    arguments = Scan(kind, **dict.fromkeys(READS[kind], array))
    monkeypatch.setattr(scan, "start", MagicMock())
    reshaped = spy(monkeypatch, scan, "_as_matrix")
    scan._plan.cache_clear()
    scan.launch(arguments, allocate(arguments, time_major), time_major)
    tiling = scan.choose_tiling(kind, *array.shape, time_major)
    stages = 1 if dtype == torch.float64 else tiling.stages
    *_, constants, warps = scan.start.call_args.args
    assert (constants, warps) == ((kind, time_major, align, *tiling[:2], stages, False), tiling.warps)
    assert not reshaped.called
    assert scan.start.call_count == (3 if tiling.chunks > 1 and kind != "n_step" else 1)


@pytest.mark.parametrize(
    ("shape", "itemsize", "warps"), [((16, 2), 4, 1), ((64, 4), 4, 1), ((64, 4), 8, 2), ((2048, 2), 8, 16)]
)
def test_a_warp_holds_a_kilobyte_of_a_table_up_to_sixteen_warps(shape, itemsize, warps):
    body, rewards = MagicMock(), torch.empty(1, *shape, dtype=getattr(torch, f"float{8 * itemsize}"))
    tabular._launch(body, [rewards, rewards, rewards])
    assert repr(body.__getitem__.return_value.call_args.kwargs) == repr({"num_warps": warps})


@pytest.mark.parametrize(
    ("states", "constants"),
    [(1, (16, 1)), (16, (16, 4)), (17, (32, 1)), (36, (64, 4)), (64, (64, 4)), (128, (128, 4))],
)
def test_the_solver_pads_to_a_power_of_two_and_loads_widely_where_it_can(states, constants, monkeypatch):
    monkeypatch.setattr(solve, "start", MagicMock())
    solve.search(torch.empty(states, 1, states), torch.empty(states, 1), 0.9, 0.0, True, 0.0)
    *_, found, warps = solve.start.call_args.args
    assert found == constants
    assert warps in POWERS_OF_TWO
    assert constants[0] ** 2 <= 64 * 32 * warps, "a thread holds the chain in half of its registers"


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(3, 2, 3), (4, 2)], r"rewards has axes \[\.\.\., S, A\]"),
        ([(3, 2, 3), (3, 4)], r"rewards has axes \[\.\.\., S, A\]"),
        ([(3, 2, 4), (3, 2)], r"transitions has axes \[\.\.\., S, A, S\]"),
    ],
)
def test_the_solver_refuses_sizes_that_it_would_overrun(shapes, message):
    with pytest.raises(ValueError, match=message):
        solve.search(*map(torch.empty, shapes), 0.9, 0.0, True, 0.0)
