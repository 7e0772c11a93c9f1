"""Right float32 code that drops to fewer bits inside. The report must say so."""

from dataclasses import replace

import pytest
import torch

from .registry import candidates, with_signature_of

RIGHT = {candidate.name: candidate for candidate in candidates()}
CAST = (
    "gae dqn_target double_q_target ppo_clip_loss td_loss categorical_entropy categorical_projection "
    "normalize_advantages kl_estimate polyak_update q_values cvt_cell"
)
MULTIPLY = "q_values bellman_backup noisy_linear fisher_vector_product"
HALVES = ("bfloat16", "float16")

pytestmark = pytest.mark.slow


def is_real(x):
    return torch.is_tensor(x) and x.is_floating_point()


def assert_blamed_on(cause, operator, body):
    base = RIGHT[f"{operator}.torch"]
    report = replace(base, function=with_signature_of(base.function, body)).check()
    assert report.verdict == "unstable", str(report)
    assert f"in {cause}" in str(report)


class RoundedProducts(torch.overrides.TorchFunctionMode):
    """Rounds the factors of float32 matrix products to TF32's 10 bits, as a GPU would."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "__matmul__", "einsum"):
            args = [self.rounded(x) if is_real(x) and x.dtype == torch.float32 else x for x in args]
        return function(*args, **(kwargs or {}))

    @staticmethod
    def rounded(x):
        bits = (x.detach().view(torch.int32) + 0x1000) & ~0x1FFF
        return x + (bits.view(torch.float32) - x.detach())


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("operator", CAST.split())
def test_a_cast_is_named(operator, half):
    def body(x):
        result = x.right(**{name: a.to(getattr(torch, half)) for name, a in vars(x).items() if is_real(a)})
        return result.float() if is_real(result) else result

    assert_blamed_on(half, operator, body)


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("operator", MULTIPLY.split())
def test_autocast_is_named(operator, half):
    def body(x):
        with torch.autocast("cpu", getattr(torch, half)):
            return x.right()

    assert_blamed_on(half, operator, body)


@pytest.mark.parametrize("operator", [*MULTIPLY.split(), "policy_values", "categorical_projection"])
def test_tf32_is_named(operator):
    def body(x):
        with RoundedProducts():
            return x.right()

    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        assert_blamed_on("TF32", operator, body)
    finally:
        torch.set_float32_matmul_precision(before)


def test_bad_rounding_in_bfloat16_is_not_taken_for_a_known_fault():
    report = RIGHT["expectile.torch"].check(dtype="bfloat16", seed=145415848)
    assert (report.verdict, report.diagnosis) == ("unstable", None)
    assert "loses accuracy in bfloat16" in str(report)
