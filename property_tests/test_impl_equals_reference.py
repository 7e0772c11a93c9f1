import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rlspec
from property_tests.catalogue import each_operator
from rlspec import impl, strategies
from rlspec.checking.declaration import as_declared
from rlspec.checking.examining import examine
from rlspec.checking.trial import Setting, Trial

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@each_operator()
@pytest.mark.parametrize("device", DEVICES)
def test_passes_the_check(operator, device):
    assert rlspec.check(getattr(impl, operator.name), operator.name, device=device).ok


@each_operator()
@pytest.mark.parametrize("device", DEVICES)
@given(data=st.data(), dtype=st.sampled_from(["float64", "float32", "bfloat16"]))
def test_on_drawn_inputs(operator, device, data, dtype):
    setting = Setting.parse(dtype, device, "torch", strict=False, profile="quick", seed=0)
    trial = Trial(as_declared(getattr(impl, operator.name)), operator, setting)
    failure = examine(
        trial.candidate, trial.case(data.draw(strategies.inputs(operator, dtype=dtype))), trial.aspects
    )
    assert failure is None, failure.problem


@pytest.mark.slow
@each_operator()
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_in_depth(operator, dtype):
    report = rlspec.check(
        getattr(impl, operator.name), operator.name, dtype=dtype, profile="deep", raises=False
    )
    assert report.ok or (dtype == "bfloat16" and report.verdict == "unchecked"), str(report)
