"""The Triton bodies of the projection and the losses with no GPU: interpreted, and compiled for sm_90."""

from importlib import import_module

import pytest
import torch

import rlspec
from rlspec import impl
from rlspec.impl.kernels import dispatch
from tests.kernels.no_gpu import INTERPRETING, assert_pass_interpreted, compiled_for_sm_90, natively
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
    assert_pass_interpreted(f"{__file__}::{tests}")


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


def call(name, shape, dtype=torch.float32, with_gradient=True):
    arrays, numbers = inputs(name, shape, dtype)
    return lambda: getattr(impl, name)(arrays[0].requires_grad_(with_gradient), *arrays[1:], *numbers)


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
    small, large = (
        compiled_for_sm_90(call(name, shape, dtype, with_gradient), monkeypatch, tmp_path)
        for shape in [(1, 2), (64, 304)]
    )
    assert small == large, "a size is compiled in"


@natively
@every_operator
def test_no_launch_is_given_an_array_of_pairs(name, monkeypatch):
    rows, length, given = 2, 512, []
    monkeypatch.setattr(triton.JITFunction, "run", lambda kernel, *arguments, **_: given.extend(arguments))
    call(name, (rows, length))()
    assert rows * length <= max(x.numel() for x in given if isinstance(x, torch.Tensor)) < 10 * rows * length
