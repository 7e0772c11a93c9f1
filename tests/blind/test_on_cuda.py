"""The checker on a GPU, whose roundings and defaults are not the CPU's."""

from dataclasses import replace

import pytest
import torch

import rlspec

from .registry import candidates, with_signature_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
BODIES = [x for x in candidates() if x.is_right and x.name == f"{x.operator}.torch"]


@pytest.mark.parametrize("candidate", BODIES, ids=lambda x: x.name)
def test_each_operators_right_body_passes(candidate):
    def body(x):
        with torch.device("cuda"):
            return x.right()

    report = replace(candidate, function=with_signature_of(candidate.function, body)).check(device="cuda")
    assert report.ok, str(report)


def q_values(transitions, rewards, values, gamma):
    # Tensor cores take only a product of two matrices.
    columns = values[:, None][:, [0] * 16]
    return rewards + gamma * (transitions.reshape(-1, len(values)) @ columns)[:, 0].reshape(rewards.shape)


def check(function=q_values, **options):
    return rlspec.check(function, "q_values", device="cuda", raises=False, save=False, **options)


def assert_blamed_on(cause, report):
    assert (report.verdict, f"in {cause}" in str(report)) == ("unstable", True), str(report)


def test_torchs_tf32_is_named_and_hides_no_fault():
    assert check().ok
    torch.set_float32_matmul_precision("high")
    try:
        assert_blamed_on("TF32", check())
        undiscounted = check(
            lambda transitions, rewards, values, gamma: q_values(transitions, rewards, values, 1)
        )
        assert undiscounted.verdict == "wrong"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_autocast_is_named():
    assert_blamed_on("bfloat16", check(torch.autocast("cuda", torch.bfloat16)(q_values)))


def test_jaxs_default_tf32_is_named():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    assert_blamed_on("TF32", check(arrays="jax"))
    with jax.default_matmul_precision("highest"):
        assert check(arrays="jax").ok
