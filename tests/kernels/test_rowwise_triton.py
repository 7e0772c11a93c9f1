"""The Triton bodies of the projection and the losses with no GPU: interpreted, and compiled for sm_90."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

import rlspec
from rlspec import impl
from rlspec.impl.kernels import dispatch
from tests.kernels.rowwise_cases import (
    KERNELS,
    LAYOUTS,
    assert_keeps_nan_to_itself,
    assert_matches_plain,
    inputs,
    poison_outputs,
    results,
)

triton = pytest.importorskip("triton")

# Triton reads this once, on import, so the interpreted tests run in a process of their own.
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
natively = pytest.mark.skipif(INTERPRETING, reason="needs Triton's compiler")
every_operator = pytest.mark.parametrize("name", KERNELS)


def bodies(name):
    return import_module(f"rlspec.impl.kernels.{KERNELS[name].name}.cuda")


@pytest.fixture(autouse=True)
def cuda_bodies(monkeypatch):
    body = dispatch.body
    monkeypatch.setattr(dispatch, "body", lambda name, device: body(name, "cuda"))
    poison_outputs(monkeypatch)


@natively
@pytest.mark.parametrize("tests", ["TestInterpreted", pytest.param("TestChecked", marks=pytest.mark.slow)])
def test_the_source_in_the_interpreter(tests):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{__file__}::{tests}"]
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@every_operator
class TestInterpreted:
    __test__ = INTERPRETING

    @pytest.mark.parametrize(
        ("layout", "shape", "dtype"),
        [("dense", (7, 11), torch.float64), ("every_other", (2, 2), torch.bfloat16)],
    )
    def test_small_tiles(self, name, layout, shape, dtype, monkeypatch):
        for constant, value in {"ROWS": 2, "ATOMS": 4, "BLOCK": 64, "RUN": 2}.items():
            monkeypatch.setattr(bodies(name), constant, value, raising=False)
        arrays, numbers = inputs(name, shape, dtype)
        assert_matches_plain(name, list(map(LAYOUTS[layout], arrays)), numbers)

    def test_the_real_tiles_past_their_edges(self, name):
        shape = (7, 19) if name.startswith("lql") else (9, 70)
        assert_matches_plain(name, *inputs(name, shape, torch.float32, ends=0.005))

    def test_without_a_gradient(self, name):
        arrays, numbers = inputs(name, (3, 5))
        assert torch.equal(getattr(impl, name)(*arrays, *numbers), results(name, arrays, numbers)[0])

    def test_nan_stays_in_its_row_and_episode(self, name):
        assert_keeps_nan_to_itself(name, torch.float32)


@every_operator
class TestChecked:
    __test__ = INTERPRETING

    def test_against_the_reference(self, name, monkeypatch):
        # The interpreter's cost is by the program, not by the element.
        for constant, value in {"ROWS": 512, "BLOCK": 4096, "RUN": 2}.items():
            monkeypatch.setattr(bodies(name), constant, value, raising=False)
        assert rlspec.check(getattr(impl, name), name, save=False).ok


def launches(name, shape, dtype, with_gradient, monkeypatch):
    """Each kernel that a call would launch, with its arguments, and without running it."""
    found = []
    monkeypatch.setattr(triton.JITFunction, "run", lambda kernel, *given, **_: found.append((kernel, given)))
    arrays, numbers = inputs(name, shape, dtype)
    getattr(impl, name)(arrays[0].requires_grad_(with_gradient), *arrays[1:], *numbers)
    return found


def assert_compiles(kernel, arguments):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import mangle_type

    given = list(zip(kernel.params, arguments, strict=True))
    constants = {p.name: x for p, x in given if p.is_constexpr or x is None}
    signature = {
        p.name: "constexpr" if p.name in constants else p.annotation or mangle_type(x) for p, x in given
    }
    source = ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= 48 * 1024
    assert "atom." not in compiled.asm["ptx"]


@natively
@pytest.mark.parametrize("name", list(KERNELS)[:4])
@pytest.mark.parametrize(
    ("dtype", "with_gradient"),
    [(torch.float32, True)]
    + [
        pytest.param(*variant, marks=pytest.mark.slow)
        for variant in [(torch.float32, False), (torch.float64, True), (torch.float64, False)]
    ],
    ids=str,
)
def test_compiles_for_sm_90(name, dtype, with_gradient, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    found = launches(name, (3, 5), dtype, with_gradient, monkeypatch)
    assert found
    for launch in found:
        assert_compiles(*launch)


@natively
@every_operator
def test_no_size_or_hyperparameter_is_compiled_in(name, monkeypatch):
    small, large = (launches(name, shape, torch.float32, True, monkeypatch) for shape in [(1, 2), (70, 300)])
    for (kernel, arguments), (_, others) in zip(small, large, strict=True):
        for parameter, one, other in zip(kernel.params, arguments, others, strict=True):
            if parameter.is_constexpr:
                assert one == other
            elif not isinstance(one, torch.Tensor):
                assert parameter.annotation == "fp64" or (
                    parameter.annotation == "i64" and parameter.do_not_specialize
                )


@natively
@pytest.mark.parametrize("name", KERNELS)
def test_no_launch_is_given_an_array_of_pairs(name, monkeypatch):
    rows, length = 2, 512
    given = [
        x
        for _, arguments in launches(name, (rows, length), torch.float32, True, monkeypatch)
        for x in arguments
    ]
    assert rows * length <= max(x.numel() for x in given if isinstance(x, torch.Tensor)) < 10 * rows * length
