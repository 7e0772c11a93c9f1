"""The checker in both directions: each kind of misbehaviour gets its verdict, and good code gets none."""

import contextlib
import itertools
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import rlspec
from tests.candidates import gae, leaky_gae, loss, storm, undetached_loss


def check(function, operator="storm_step", **options):
    return rlspec.check(function, operator, raises=False, **options)


def after(change):
    """`storm`, with its result changed."""
    return lambda **inputs: change(storm(**inputs))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("arrays", ["torch", "numpy", "jax"])
def test_every_library_and_dtype_both_ways(arrays, dtype):
    seen = set()

    def right(**inputs):
        seen.add((type(inputs["estimate"]).__module__[:3], str(inputs["estimate"].dtype).rpartition(".")[2]))
        return storm(**inputs)

    assert check(right, arrays=arrays, dtype=dtype, only=["values", "strides", "state"]).verdict == "passed"
    assert (arrays[:3], dtype) in seen
    assert check(lambda nu, **rest: storm(nu=nu / 2, **rest), arrays=arrays, dtype=dtype).verdict == "wrong"


def test_jax_gradients_both_ways():
    import jax

    held = jax.jit(lambda values, targets, tau: undetached_loss(values, jax.lax.stop_gradient(targets), tau))
    frozen = jax.jit(
        lambda values, targets, tau: jax.lax.stop_gradient(undetached_loss(values, targets, tau))
    )
    assert check(held, "expectile_loss", arrays="jax").ok
    assert check(frozen, "expectile_loss", arrays="jax").fault == "values-detached"


def test_a_failure_raises_an_assertion_error_that_survives_pickling():
    with pytest.raises(AssertionError, match="WRONG  gae") as caught:
        rlspec.check(leaky_gae, "gae")
    assert isinstance(caught.value, rlspec.CheckFailed)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not caught.value.report


def test_the_counterexample_is_minimal_and_really_fails():
    found = check(leaky_gae, "gae").counterexample
    assert found.inputs["truncated"].tolist() == [[True, False]]
    tensors = {
        name: torch.as_tensor(x) if isinstance(x, np.ndarray) else x for name, x in found.inputs.items()
    }
    assert leaky_gae(**tensors).tolist() == found.got["advantages"].tolist()
    assert (
        rlspec.reference.gae(**found.inputs)
        == found.exact["advantages"].tolist()
        != leaky_gae(**tensors).tolist()
    )


@pytest.mark.parametrize(
    ("function", "verdict", "message"),
    [
        (after(lambda x: None), "wrong", "returned None"),
        (after(lambda x: "1.0"), "wrong", "returned a str"),
        (after(lambda x: {"estimate": x}), "wrong", "returned a dict"),
        (after(lambda x: (x, x)), "wrong", "a tuple of 2"),
        (after(lambda x: x * 1j), "wrong", "not an array of real numbers"),
        (after(lambda x: x[..., None]), "wrong", "shape [1, 1, 1]"),
        (after(lambda x: x.squeeze()), "wrong", "shape"),
        (after(lambda x: x * torch.nan), "wrong", "is NaN"),
        (after(lambda x: x / 0), "wrong", "is "),
        (after(lambda x: 1 / 0), "crashed", "ZeroDivisionError"),
        (after(lambda x: sys.exit(0)), "crashed", "SystemExit"),
        (after(lambda x: x * 1.001), "wrong", "is wrong"),
        (after(lambda x: x.clamp(-1e6, 1e6)), "wrong", "is wrong"),
        (after(lambda x: x + 1e-7), "wrong", "is wrong"),
        (after(lambda x: x.round()), "wrong", "is wrong"),
        (after(lambda x: x * (torch.arange(x.shape[1]) < 1000)), "wrong", "is wrong"),
        (after(lambda x: x * (torch.arange(len(x)) < 1000)[:, None]), "wrong", "is wrong"),
        (after(lambda x: x.bfloat16().float()), "unstable", "computes in bfloat16"),
        (after(lambda x: x + 1e4 - 1e4), "unstable", "In float64 it is right"),
        (after(lambda x: x.exp().log()), "unstable", ""),
        (lambda estimate, new_grad, old_grad, nu: new_grad, "wrong", "is wrong"),
    ],
)
def test_bad_results(function, verdict, message):
    report = check(function)
    assert (report.verdict, report.ok) == (verdict, False), str(report)
    assert message in str(report)
    assert "rlspec/checking" not in str(report)


def in_place(estimate, new_grad, old_grad, nu):
    return estimate.sub_(old_grad).mul_(1 - nu).add_(new_grad)


def flat_view(estimate, new_grad, old_grad, nu):
    return storm(estimate.view(-1), new_grad.view(-1), old_grad.view(-1), nu).view(estimate.shape)


def raw_memory(estimate, new_grad, old_grad, nu):
    return storm(estimate.as_strided(estimate.shape, (estimate.shape[1], 1)), new_grad, old_grad, nu)


def carrying():
    last = torch.zeros(())
    return after(lambda x: (x + last, last.copy_(x.mean()))[0])


def reusing_its_output():
    buffers = {}
    return after(lambda x: buffers.setdefault(x.shape, x).copy_(x))


def caching_by_identity():
    cache = {}

    def function(estimate, **rest):
        return storm(cache.setdefault(id(estimate), (estimate, estimate.clone()))[1], **rest)

    return function


def wrong_once_in_fifty():
    calls = itertools.count(1)
    return after(lambda x: x + (next(calls) % 50 == 0))


@pytest.mark.parametrize(
    ("make", "aspect"),
    [
        (lambda: in_place, "inputs"),
        (lambda: flat_view, "strides"),
        (lambda: raw_memory, "strides"),
        (carrying, "state"),
        (reusing_its_output, "state"),
        (caching_by_identity, "state"),
        (wrong_once_in_fifty, None),
    ],
)
def test_right_values_are_not_enough(make, aspect):
    report = check(make())
    assert report.counterexample
    assert report.aspect == aspect or aspect is None, str(report)


def test_a_hang_is_a_verdict_even_if_it_catches_exceptions():
    def hangs(**inputs):
        while True:
            with contextlib.suppress(Exception):
                time.sleep(1)

    report = check(hangs, timeout=0.05)
    assert report.verdict == "crashed"
    assert "within 0.05 s" in report.problem


@pytest.mark.parametrize(
    "change", [lambda: torch.set_default_dtype(torch.float64), lambda: torch.set_grad_enabled(False)]
)
def test_changed_global_settings_are_reported_and_put_back(change):
    assert "It changed torch's" in check(after(lambda x: (change(), x)[1])).problem
    assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float32, True)


def test_a_cache_keyed_on_shapes_fails_again_in_a_replay():
    def caching():
        first = {}
        return lambda nu, **arrays: storm(nu=first.setdefault(arrays["estimate"].shape, nu), **arrays)

    assert not rlspec.replay(check(caching()).saved, caching(), raises=False).ok


def test_rows_that_depend_on_their_position():
    by_position = after(lambda x: x + (len(x) == 1 and x.shape[1] == 130))
    assert check(by_position, only="rows").aspect == "rows"


def test_a_wrong_formula_fails_only_the_values():
    verdicts = {only: check(leaky_gae, "gae", only=only).verdict for only in ("values", "shapes", "strides")}
    assert verdicts == {"values": "wrong", "shapes": "passed", "strides": "passed"}


class ForgetsItsCotangent(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, weight: torch.ones_like(weight))


@pytest.mark.parametrize(
    "function",
    [
        lambda **inputs: loss(**inputs).item(),
        lambda **inputs: 2 * loss(**inputs) - loss(**inputs).detach(),
        lambda **inputs: ForgetsItsCotangent.apply(loss(**inputs)),
        lambda values, targets, tau: (
            loss(values, targets, tau) + 0 * (values - targets.detach()).square().sqrt().sum()
        ),
    ],
)
def test_right_values_with_wrong_gradients(function):
    report = check(function, "expectile_loss")
    assert report.aspect == "gradients"
    assert not report.ok


def test_numpy_says_that_gradients_were_not_covered():
    assert check(undetached_loss, "expectile_loss", arrays="numpy").not_covered[0].startswith("gradients")


def test_a_convention_fails_until_it_is_declared():
    def halved(**inputs):
        return undetached_loss(**inputs) / 2

    report = check(halved, "expectile_loss")
    assert (report.verdict, report.ok) == ("convention", False)
    assert check(eval(report.declaration), "expectile_loss").ok
    assert check(rlspec.declare(loss, halved=True), "expectile_loss").verdict == "convention"


def test_a_fault_behind_a_convention_is_still_named():
    def both(values, targets, tau):
        return undetached_loss(values, targets, min(tau, 0.9)) / 2

    report = check(both, "expectile_loss")
    assert report.verdict == "wrong"
    assert report.counterexample.inputs["tau"] > 0.9


def test_an_unknown_fault_gets_no_diagnosis():
    assert check(lambda lam, **rest: gae(lam=lam**2, **rest), "gae").diagnosis is None


def test_float64_is_judged_as_float32_unless_strict():
    through_float32 = after(lambda x: x.float().double())
    assert "only as accurate as float32" in str(rlspec.check(through_float32, "storm_step", dtype="float64"))
    assert check(through_float32, dtype="float64", strict=True).verdict == "unstable"
    assert "float32" not in str(rlspec.check(storm, "storm_step", dtype="float64", strict=True))


def test_bfloat16_does_not_pass_what_it_cannot_see():
    assert check(after(lambda x: x * 1.01), dtype="bfloat16").verdict == "unchecked"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_device_is_unchecked():
    report = check(storm, device="cuda")
    assert (report.verdict, report.cases) == ("unchecked", 0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"operator": "gea"}, LookupError, "Did you mean gae"),
        ({"operator": None}, ValueError, "named by a string"),
        ({"function": 3}, ValueError, "must be a function"),
        ({"dtype": "float16"}, ValueError, "float64, float32, bfloat16"),
        ({"device": "gpu"}, ValueError, "cpu, cuda"),
        ({"arrays": "cupy"}, ValueError, "torch, numpy, jax"),
        ({"arrays": "numpy", "device": "cuda"}, ValueError, "live on the cpu"),
        ({"seed": -1}, ValueError, "whole number"),
        ({"profile": "thorough"}, ValueError, "quick, deep"),
        ({"only": []}, ValueError, "shapes, values"),
        (
            {"function": lambda estimate, grad, old_grad, nu: 0},
            ValueError,
            "estimate, new_grad, old_grad, nu",
        ),
        ({"function": lambda estimate, new_grad, old_grad, a=0.3: 0}, ValueError, "does not take nu"),
    ],
)
def test_bad_arguments_raise_whatever_raises_is(arguments, error, message):
    with pytest.raises(error, match=message):
        check(**{"function": storm} | arguments)


def test_one_seed_gives_one_report_and_the_deep_profile_draws_a_fresh_one():
    first, second = (check(leaky_gae, "gae", seed=7) for _ in range(2))
    assert (str(first), first.to_json()) == (str(second), second.to_json())
    assert check(leaky_gae, "gae", profile="deep").seed != check(leaky_gae, "gae", profile="deep").seed


def test_checking_numpy_code_loads_nothing_heavy():
    program = (
        "import sys, rlspec\n"
        "rlspec.check(lambda **inputs: inputs['new_grad'], 'storm_step', arrays='numpy', raises=False)\n"
        "print({'torch', 'sympy', 'scipy', 'numba', 'hypothesis', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
