"""The Triton body with no GPU: its real source runs in the interpreter, and compiles for sm_90."""

import importlib
import itertools
import math

import pytest
import torch

from rlspec.impl.kernels.scan.layout import FLAGS, READS, Scan, allocate
from tests.kernels.no_gpu import INTERPRETING, assert_pass_interpreted, compiled_for_sm_90, natively
from tests.kernels.scan_cases import (
    FLOATS,
    LAYOUTS,
    OPERATORS,
    assert_matches_loop,
    call,
    inputs,
    on_arrays,
    poison_outputs,
    use_body,
)

pytest.importorskip("triton")
cuda = importlib.import_module("rlspec.impl.kernels.scan.cuda")

SIZES = [1, 5, 33, 100, 200, 600, 3000, 5000, 10_000, 100_000]


@natively
def test_the_source_in_the_interpreter():
    assert_pass_interpreted(f"{__file__}::TestInterpreted")


class TestInterpreted:
    __test__ = INTERPRETING

    @pytest.fixture(autouse=True)
    def small_tiles(self, monkeypatch):
        """Tiles of 2 x 8 in up to 3 chunks, so that short rows cross every kind of boundary."""
        poison_outputs(monkeypatch)
        use_body(monkeypatch, cuda.launch)
        monkeypatch.setattr(cuda, "choose_tiling", lambda *_: cuda.Tiling(2, 8, 1, 1, 3))
        cuda._plan.cache_clear()

    @pytest.mark.parametrize("name", OPERATORS)
    @pytest.mark.parametrize(
        ("layout", "shape", "dtype"),
        [
            ("batch_major", (3, 36), torch.float64),
            ("time_major", (4, 27), torch.float64),
            ("sliced", (2, 17), torch.float32),
            ("sliced_time_major", (3, 9), torch.float16),
            ("every_other", (8,), torch.bfloat16),
            ("mixed", (2, 1, 3), torch.float32),
        ],
    )
    def test_matches_the_loop(self, name, layout, shape, dtype):
        assert_matches_loop(name, on_arrays(LAYOUTS[layout], inputs(name, shape, dtype, ends=0.03, n=4)))

    @pytest.mark.parametrize("name", OPERATORS)
    def test_nothing_leaks(self, name):
        case = inputs(name, (2, 20), torch.float32, ends=0, n=3)
        case["terminated"][0, 2] = case["truncated"][0, 10] = True
        case["next_values"][0, 2] = math.nan
        for key in case.keys() & set(FLOATS):
            case[key][0, 11:] = case[key][1] = math.nan
        assert_matches_loop(name, case)
        assert all(x[0, :11].isfinite().all() for x in call(name, case))

    def test_the_tuned_tiling_past_its_block(self, monkeypatch):
        monkeypatch.undo()
        poison_outputs(monkeypatch)
        use_body(monkeypatch, cuda.launch)
        assert_matches_loop("gae", inputs("gae", (1, 1028), ends=0, gamma=0.999, lam=1))


def variants(kind, dtype):
    """A size and a layout for each way that the launcher specialises the kernel."""
    found = {}
    for rows, steps, time_major in itertools.product(SIZES, SIZES, [False, True]):
        strides = [(1, rows) if time_major else (steps, 1)] * 6
        plan = cuda._plan(kind, dtype, time_major, (rows, steps), *strides)
        found.setdefault((plan.warps, plan.chunks > 1, *plan.constants), (rows, steps, time_major))
    return list(found.values())


def launch(kind, dtype, rows, steps, time_major, **numbers):
    shape, strides = (rows, steps), (1, rows) if time_major else (steps, 1)
    arrays = {
        name: torch.empty_strided(shape, strides, dtype=torch.bool if name in FLAGS else dtype, device="meta")
        for name in READS[kind]
    }
    scan = Scan(kind, **arrays, **numbers)
    return lambda: cuda.launch(scan, allocate(scan, time_major), time_major)


DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


@natively
@pytest.mark.parametrize(("place", "kind"), list(enumerate(READS)))
def test_each_kind_compiles_for_sm_90(place, kind, monkeypatch, tmp_path):
    dtype = DTYPES[place % 4]
    found = variants(kind, dtype)
    compiled_for_sm_90(launch(kind, dtype, *found[5 * place % len(found)]), monkeypatch, tmp_path)


@natively
@pytest.mark.slow
@pytest.mark.parametrize("kind", READS)
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_every_variant_compiles_for_sm_90(kind, dtype, monkeypatch, tmp_path):
    for variant in variants(kind, dtype):
        compiled_for_sm_90(launch(kind, dtype, *variant), monkeypatch, tmp_path)


@natively
def test_no_size_or_hyperparameter_is_compiled_in(monkeypatch, tmp_path):
    calls = [
        launch("n_step", torch.float32, 1, 260, False, gamma=1.0, n=1),
        launch("n_step", torch.float32, 2**21, 2048, False, gamma=0.9, n=16),
    ]
    (small,), (large,) = (compiled_for_sm_90(call, monkeypatch, tmp_path) for call in calls)
    assert small is large
