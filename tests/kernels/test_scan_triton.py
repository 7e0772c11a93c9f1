"""The Triton body with no GPU: its real source runs in the interpreter, and compiles for sm_90."""

import importlib
import itertools
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from rlspec.impl.kernels.scan import operator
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

triton = pytest.importorskip("triton")
cuda = importlib.import_module("rlspec.impl.kernels.scan.cuda")

# Triton reads this once, on import, so the interpreted tests run in a process of their own.
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
natively = pytest.mark.skipif(INTERPRETING, reason="needs Triton's compiler")
SIZES = [1, 5, 33, 100, 200, 600, 3000, 5000, 10_000, 100_000]


@natively
def test_the_source_in_the_interpreter():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "TestInterpreted",
    ]
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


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
    """Every way that the launcher specialises the kernel, over a grid of sizes."""
    found = set()
    for rows, steps, time_major in itertools.product(SIZES, SIZES, [False, True]):
        strides = [(1, rows) if time_major else (steps, 1)] * 6
        plan = cuda._plan(kind, dtype, -1, time_major, (rows, steps), *strides)
        for summarise in {False, plan.chunks > 1 and kind != "n_step"}:
            found.add((plan.warps, (*plan.arguments[-7:], summarise)))
    return sorted(found, key=str)


def assert_compiles(warps, constants, element):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel = cuda.scan_kernel
    pointers = dict.fromkeys(kernel.arg_names[:9], f"*{element}") | {
        "terminated": "*i1",
        "truncated": "*i1",
    }
    signature = {
        p.name: "constexpr" if p.is_constexpr else pointers.get(p.name, p.annotation) for p in kernel.params
    }
    aligned = {(place,): [["tt.divisibility", 16]] for place in range(9)}
    source = ASTSource(kernel, signature, dict(zip(kernel.arg_names[-8:], constants, strict=True)), aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": warps})
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= 99 * 1024, "more shared memory than a consumer card has"


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


ELEMENTS = {torch.float32: "fp32", torch.float64: "fp64", torch.bfloat16: "bf16", torch.float16: "fp16"}


@natively
@pytest.mark.usefixtures("private_cache")
@pytest.mark.parametrize(("place", "kind"), list(enumerate(operator.READS)))
def test_each_kind_compiles_for_sm_90(place, kind):
    dtype = list(ELEMENTS)[place % 4]
    found = variants(kind, dtype)
    assert_compiles(*found[5 * place % len(found)], ELEMENTS[dtype])


@natively
@pytest.mark.slow
@pytest.mark.usefixtures("private_cache")
@pytest.mark.parametrize("kind", operator.READS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_variant_compiles_for_sm_90(kind, dtype):
    for variant in variants(kind, dtype):
        assert_compiles(*variant, ELEMENTS[dtype])


@natively
def test_no_size_or_hyperparameter_is_compiled_in():
    integers = [p for p in cuda.scan_kernel.params if p.annotation == "i64"]
    assert len(integers) == 11
    assert all(p.do_not_specialize for p in integers)
    assert [p.name for p in cuda.scan_kernel.params if p.annotation == "fp64"] == [
        "gamma",
        "lam",
        "rho_max",
        "c_max",
    ]
