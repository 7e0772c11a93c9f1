"""The solvers' Triton bodies: on a GPU if there is one, in the interpreter, and compiled for sm_90."""

import math

import pytest
import torch

from rlspec import impl
from rlspec.impl.kernels.solve import operator, plain
from tests.kernels.no_gpu import INTERPRETING, assert_pass_interpreted, compiled_for_sm_90, natively
from tests.kernels.test_solve import KINDS, exact_error, model

pytest.importorskip("triton")
cuda = operator._bodies("CUDA")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = [1, 6, 20] if INTERPRETING else [1, 2, 15, 16, 17, 32, 33, 64, 100, 127, 128]


@natively
def test_the_source_in_the_interpreter():
    assert_pass_interpreted(f"{__file__}::TestBodies")


def placed(*arrays):
    """Strided, and followed in memory by NaN."""
    return [torch.stack([x, x * math.nan], -1).to(DEVICE)[..., 0] for x in arrays]


class TestBodies:
    __test__ = INTERPRETING or torch.cuda.is_available()

    @pytest.fixture(autouse=True)
    def cuda_bodies(self, monkeypatch):
        monkeypatch.setattr(operator, "_bodies", lambda _: cuda)

    @pytest.mark.parametrize("size", SIZES)
    def test_policy_values_solve_the_bellman_equation(self, size):
        transitions, rewards = model("leaking", size, 2)
        policy = rewards.flip(-1).softmax(-1)
        values = impl.policy_values(*placed(transitions, rewards, policy), 0.99).cpu()
        backed_up = (policy * (rewards + 0.99 * torch.einsum("bsat,bt->bsa", transitions, values))).sum(-1)
        torch.testing.assert_close(values, backed_up, rtol=0, atol=1e-13)

    @pytest.mark.parametrize("size", SIZES)
    @pytest.mark.parametrize("kind", KINDS)
    def test_the_search_agrees_with_plain_torch(self, kind, size):
        arrays = model(kind, size, 1 if INTERPRETING else 3)
        values, policy, measures = (x.cpu() for x in cuda.search(*placed(*arrays), 0.99, 1e-11, True, 0.0))
        due = plain.search(*arrays, 0.99, 0.0, True, 0.0)
        torch.testing.assert_close(values, due.values, rtol=0, atol=1e-9)
        assert torch.equal(policy, due.policy)
        assert measures[:, 0].max() <= 1e-11
        torch.testing.assert_close(measures[:, 1:], due.measures[:, 1:], rtol=1e-9, atol=0)

    @pytest.mark.parametrize("kind", ["garnet", "cycles", "leaking"])
    @pytest.mark.parametrize(("dtype", "tol"), [(torch.float32, 0.1), (torch.float64, 1e-14)], ids=str)
    def test_the_exact_error_is_within_the_bound(self, kind, dtype, tol):
        arrays = model(kind, 4, dtype=dtype)
        for solver in (impl.optimal_values, impl.value_iteration):
            values, *_, bound = solver(*placed(*arrays), 0.75, tol, return_bound=True)
            assert exact_error(values, *arrays, 0.75) <= float(bound) <= tol

    def test_a_barred_action_counts_for_nothing(self):
        transitions, rewards = model("garnet", 5)
        transitions[:, 0], rewards[:, 0] = 7, -math.inf
        values = impl.optimal_values(*placed(transitions, rewards), 0.9, 1e-9)
        assert exact_error(values, transitions[:, 1:], rewards[:, 1:], 0.9) <= 1e-9

    @pytest.mark.filterwarnings("ignore::RuntimeWarning")
    @pytest.mark.parametrize(
        ("array", "place", "number", "message"),
        [
            (0, (4, 2, 4), math.nan, "NaN or infinity"),
            (1, (2, 1), math.nan, "NaN or infinity"),
            (1, (0, 0), math.inf, "NaN or infinity"),
            (1, 3, -math.inf, "NaN or infinity"),
            (0, (3, 1), -0.25, "sums to 1.25"),
        ],
    )
    def test_unsound_models_are_refused(self, array, place, number, message):
        spoiled = model("uniform", 5)
        spoiled[array][place] = number
        with pytest.raises(ValueError, match=message):
            impl.policy_iteration(*placed(*spoiled), 0.9)


def test_what_the_bodies_cannot_read_is_refused():
    transitions, rewards = model("uniform", 5, 2)
    with pytest.raises(ValueError, match="rewards is on meta, but transitions is on cpu"):
        cuda.search(transitions, rewards.to("meta"), 0.9, 0.1, True, 0.0)
    with pytest.raises(ValueError, match="rewards"):
        cuda.search(transitions[:1], rewards, 0.9, 0.1, True, 0.0)
    with pytest.raises(ValueError, match="policy has shape"):
        cuda.policy_values(transitions, rewards, rewards[:1], 0.9)
    with pytest.raises(ValueError, match="alpha must be 0"):
        cuda.search(transitions, rewards, 0.9, 0.1, True, 1.0)


@natively
@pytest.mark.parametrize("sizes", [(1, 15), pytest.param((68, 128), marks=pytest.mark.slow)])
def test_compiles_for_sm_90_with_no_size_compiled_in(sizes, monkeypatch, tmp_path):
    def solving(size, gamma, direct):
        transitions, rewards = model("uniform", size, n_actions=size, dtype=torch.float32)
        cuda.search(transitions, rewards, gamma, 0.0, direct, 0.0)
        cuda.policy_values(transitions, rewards, rewards, gamma)

    small = compiled_for_sm_90(lambda: solving(sizes[0], 0.0, True), monkeypatch, tmp_path)
    assert small == compiled_for_sm_90(lambda: solving(sizes[1], 0.9, False), monkeypatch, tmp_path)
