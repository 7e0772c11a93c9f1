"""Other ways of calling a function, and declarations that leave nothing to see."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import rlspec
from rlspec import impl
from rlspec.checking import compiled
from tests.candidates import gae, loss, storm


def check(function, operator="storm_step", **options):
    return rlspec.check(function, operator, raises=False, save=False, **options)


REFUSALS = {
    "no_grad": lambda inputs: not torch.is_grad_enabled(),
    "tracked": lambda inputs: inputs["estimate"].requires_grad,
    "int": lambda inputs: type(inputs["nu"]) is int,
}


@pytest.mark.parametrize("is_special", REFUSALS.values(), ids=REFUSALS)
def test_a_mode_may_be_refused_but_not_got_wrong(is_special):
    def refusing(**inputs):
        assert not is_special(inputs)
        return storm(**inputs)

    assert check(refusing, only="modes").ok
    report = check(lambda **inputs: storm(**inputs) + is_special(inputs), only="modes")
    assert (report.verdict, report.aspect) == ("wrong", "modes")


def test_the_values_of_the_call_that_is_differentiated():
    def off_when_training(values, targets, tau):
        return loss(values, targets, tau) + (values.requires_grad and len(values) > 100)

    report = check(off_when_training, "expectile_loss", only="gradients")
    assert report.verdict == "wrong"
    assert len(report.counterexample.inputs["values"]) == 101


@pytest.mark.parametrize("arrays", ["torch", "numpy"])
def test_a_kernel_that_gives_every_input_the_strides_of_the_first(arrays):
    def one_layout(estimate, new_grad, old_grad, nu):
        if arrays == "torch":
            old_grad = old_grad.as_strided(old_grad.shape, estimate.stride())
        else:
            old_grad = np.lib.stride_tricks.as_strided(old_grad, strides=estimate.strides)
        return storm(estimate, new_grad, old_grad, nu)

    report = check(one_layout, arrays=arrays, only="strides")
    assert report.verdict == "wrong"
    assert "broadcast" in report.problem


@pytest.mark.parametrize("left_out", ["estimate", "new_grad", "old_grad", "nu"])
def test_a_cache_whose_key_leaves_out_one_input(left_out):
    results = {}

    def cached(**inputs):
        key = str([np.asarray(x).tolist() for name, x in inputs.items() if name != left_out])
        return results.setdefault(key, storm(**inputs)).copy()

    assert check(cached, arrays="numpy").verdict == "wrong"


def test_a_compiled_function_stays_compiled_past_torchs_limit():
    graphs = []

    def backend(graph, example_inputs):
        graphs.append(graph)
        error = len(graphs) >= 10
        return lambda *arrays: [x + error for x in graph(*arrays)]

    assert check(torch.compile(storm, backend=backend, dynamic=False), only="values").verdict == "wrong"


def test_fullgraph_does_not_run_into_a_limit(monkeypatch):
    monkeypatch.setattr(compiled, "MOST_GRAPHS", 10)
    function = torch.compile(storm, backend="eager", fullgraph=True, dynamic=False)
    report = check(function, only="values")
    assert report.ok
    assert compiled.LEFT_OUT in report.not_covered
    assert function(*torch.ones(3, 7, 11), 0.5).eq(1).all()


def test_raising_only_by_rounding_is_unstable():
    def divides_by_a_difference(estimate, new_grad, old_grad, nu):
        if estimate.any() and (1 + estimate.abs().max()) - 1 == 0:
            raise ZeroDivisionError
        return storm(estimate, new_grad, old_grad, nu)

    assert check(divides_by_a_difference, only="values").verdict == "unstable"
    assert check(lambda **inputs: storm(**inputs) @ torch.eye(1).double()).verdict == "crashed"


def test_a_wrong_infinity_is_no_overflow_where_infinity_is_a_result():
    def forgets_rivals(fitness, descriptors, k):
        scores = impl.dominated_novelty(fitness, descriptors, k)
        return scores.masked_fill(torch.arange(len(scores)) >= 100, torch.inf)

    assert check(forgets_rivals, "dominated_novelty").verdict == "wrong"


@pytest.mark.parametrize(
    ("operator", "fixed", "idle"),
    [
        ("dqn_target", {"terminated": True}, "next_q_target and gamma"),
        ("polyak_update", {"tau": 1}, "target_params"),
        ("gae", {"truncated": True}, "lam"),
    ],
)
def test_a_declaration_that_leaves_an_input_without_effect(operator, fixed, idle):
    report = check(rlspec.declare(getattr(impl, operator), fixed=fixed), operator)
    assert report.verdict == "unchecked"
    assert f"ignores {idle} would pass" in report.problem


def test_a_declaration_that_leaves_every_input_its_effect():
    assert check(rlspec.declare(gae, fixed={"lam": 1.0}), "gae", only="values").ok


def test_an_array_fixed_outside_its_domain():
    with pytest.raises(ValueError, match="fixed gives mask = False"):
        check(rlspec.declare(impl.masked_mean, fixed={"mask": False}), "masked_mean")


def test_a_pass_names_the_checks_and_results_left_out():
    report = check(rlspec.declare(impl.vtrace, returns=["targets", None]), "vtrace", only=["shapes", "rows"])
    assert report.not_covered[:2] == ("the checks values, inputs, strides, state, modes", "the advantages")


@pytest.mark.parametrize("seed", range(4))
def test_one_wrong_call_in_fifty_at_random(seed):
    rng = np.random.default_rng(seed)
    report = check(lambda **inputs: storm(**inputs) + (rng.random() < 0.02), only="state")
    assert (report.verdict, report.aspect) == ("wrong", "state")


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda: torch.set_float32_matmul_precision("medium"), "matmul precision"),
        (lambda: torch.set_flush_denormal(True), "subnormal"),
    ],
)
def test_a_global_loss_of_precision_is_named_and_undone(change, name):
    report = check(lambda **inputs: (change(), storm(**inputs))[1])
    assert name in report.problem
    assert torch.get_float32_matmul_precision() == "highest"
    assert torch.tensor(1e-38) / 100 > 0


def test_a_change_of_folder_is_undone(tmp_path):
    before = Path.cwd()
    assert check(lambda **inputs: (os.chdir(tmp_path), storm(**inputs))[1], only="shapes").ok
    assert Path.cwd() == before


def q_values(transitions, rewards, values, gamma):
    return rewards + gamma * (transitions @ values)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_inside_is_named(dtype):
    def cast(values, targets, tau):
        return loss(values.to(dtype), targets.to(dtype), tau).float()

    for function, operator in [
        (cast, "expectile_loss"),
        (torch.autocast("cpu", dtype)(q_values), "q_values"),
    ]:
        report = check(function, operator, only=["values", "gradients"])
        assert report.verdict == "unstable"
        assert f"computes in {str(dtype).removeprefix('torch.')}, by a cast or under autocast" in str(report)


def test_half_precision_does_not_excuse_a_slight_fault():
    def slightly_off(nu, **arrays):
        return storm(**{k: x.half() for k, x in arrays.items()}, nu=nu * 0.999).float() + 1e-4

    assert check(slightly_off, only="values").verdict == "wrong"


def test_float16_in_numpy_is_named():
    def halved(estimate, new_grad, old_grad, nu):
        return storm(*(x.astype(np.float16) for x in (estimate, new_grad, old_grad)), nu)

    assert "precision of float16" in str(check(halved, arrays="numpy", only="values"))


def test_tf32_is_named():
    def on_tensor_cores(transitions, rewards, values, gamma):
        if torch.get_float32_matmul_precision() == "high":
            values = (values.float().contiguous().view(torch.int32) & -(2**13)).view(torch.float32)
        return q_values(transitions.float(), rewards, values.float(), gamma)

    torch.set_float32_matmul_precision("high")
    try:
        report = check(on_tensor_cores, "q_values", only="values")
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert report.verdict == "unstable"
    assert "matrices in TF32" in str(report)
