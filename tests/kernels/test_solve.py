"""The solvers' CPU kernel, their plain and sparse paths, and their bounds, against exact arithmetic."""

import math
import multiprocessing
import sys
import threading
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlspec import impl, reference
from rlspec.impl.kernels.solve import cpu, operator, plain
from rlspec.impl.kernels.threads import share_out

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def model(kind, size, *batch, n_actions=3, dtype=torch.float64):
    generator = torch.Generator().manual_seed(size)
    shape = (*batch, size, n_actions, size)
    weights, rewards = (torch.rand(x, generator=generator, dtype=torch.float64) for x in (shape, shape[:-1]))
    states = torch.arange(size)[:, None]
    if kind == "garnet":
        weights = weights * (weights >= weights.topk(min(3, size)).values[..., -1:])
    elif kind == "cycles":
        weights = torch.eye(size)[(states + torch.arange(n_actions) + 1) % size].expand(shape)
    elif kind == "islands":
        weights = weights * (states[..., None] // 2 == states.T // 2)
    transitions = weights.double() / weights.sum(-1, keepdim=True)
    if kind == "leaking":
        transitions, rewards = transitions * (1 - rewards.flip(-2) ** 4)[..., None], rewards - 0.7
    return transitions.to(dtype), rewards.to(dtype)


KINDS = ["uniform", "garnet", "cycles", "islands", "leaking"]


def exact_error(values, transitions, rewards, gamma):
    exactly = np.frompyfunc(Fraction, 1, 1)
    transitions, rewards = (exactly(x.double().numpy()).tolist() for x in (transitions, rewards))
    due = reference.optimal_values(transitions, rewards, Fraction(gamma))
    return max(abs(Fraction(value) - best) for value, best in zip(values.tolist(), due, strict=True))


@pytest.fixture(params=["kernel", "plain", "sparse", CUDA])
def on_path(request, monkeypatch):
    """Makes (transitions, rewards) take one path."""
    if request.param == "plain":
        monkeypatch.setattr(operator, "_suits_kernel", lambda *_: False)
        monkeypatch.setattr(plain, "MAX_STATES_SOLVED_AT_ONCE", 0)
    if request.param == "sparse":
        return lambda transitions, rewards: (transitions.to_sparse(), rewards)
    return lambda *arrays: [x.cuda() if request.param == "cuda" else x for x in arrays]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "gamma", "tol"),
    [
        (torch.float64, 0.9, 0.5),
        (torch.float64, 0.98, 1e-13),
        (torch.float32, 0.9, 6e-7),
        (torch.float64, 0, 4e-15),
    ],
)
def test_the_exact_error_is_within_the_bound_and_the_bound_within_tol(on_path, kind, dtype, gamma, tol):
    arrays = model(kind, 6, dtype=dtype)
    for solver in (impl.optimal_values, impl.value_iteration):
        values, *_, bound = solver(*on_path(*arrays), gamma, tol, return_bound=True)
        assert (values.dtype, bound.dtype, bound.shape) == (dtype, torch.float64, ())
        assert exact_error(values, *arrays, gamma) <= float(bound) <= tol
    assert torch.equal(impl.value_iteration(*on_path(*arrays), gamma, tol)[0], values)


@pytest.mark.parametrize("kind", KINDS)
def test_a_gamma_near_1_is_certified_to_a_few_units_in_the_last_place(kind):
    arrays = model(kind, 6)
    values, bound = impl.optimal_values(*arrays, 0.9999, 3e-11, return_bound=True)
    assert exact_error(values, *arrays, 0.9999) <= float(bound) <= 3e-11
    values, _, bound = impl.policy_iteration(*arrays, 0.9999, return_bound=True)
    assert exact_error(values, *arrays, 0.9999) <= float(bound) <= 1e-6


def test_a_tol_finer_than_float32_gives_the_nearest_float32_and_an_honest_bound(on_path):
    values, bound = impl.optimal_values(
        *on_path(torch.ones(1, 1, 1), torch.ones(1, 1)), 0.25, 1e-12, return_bound=True
    )
    assert torch.equal(values.cpu(), torch.tensor([4 / 3]))
    assert 0 <= float(bound) - abs(float(values) - 4 / 3) <= 1e-12


def test_a_tol_that_float64_cannot_certify_is_refused(on_path):
    with pytest.raises(ValueError, match="cannot certify tol=1e-17"):
        impl.soft_values(*on_path(*model("uniform", 4)), 0.5, 1, 1e-17)


def test_half_precision_is_rounded_once_and_its_bound_says_by_how_much():
    arrays = model("garnet", 6, dtype=torch.bfloat16)
    values, bound = impl.optimal_values(*arrays, 0.9, 1e-5, return_bound=True)
    assert values.dtype == torch.bfloat16
    assert float(bound) - 2e-5 <= exact_error(values, *arrays, 0.9) <= float(bound) <= 2**-5 + 1e-5


def test_unsound_models_are_refused(on_path):
    transitions, rewards = model("uniform", 5)
    with pytest.raises(ValueError, match=r"sums to 1\.01|sums to 1\.00999"):
        impl.policy_iteration(*on_path(1.01 * transitions, rewards), 0.995)
    with pytest.raises(ValueError, match=r"overflow torch\.float32"):
        impl.policy_iteration(*on_path(transitions, 3e38 * rewards.float()), 0.9)
    for array, place, number in [(0, (4, 2, 4), math.nan), (1, (0, 0), math.inf), (1, 3, -math.inf)]:
        spoiled = [transitions.clone(), rewards.clone()]
        spoiled[array][place] = number
        with pytest.raises(ValueError, match="NaN or infinity"):
            impl.value_iteration(*on_path(*spoiled), 0.9, 1e-3)


def test_a_barred_or_heavily_fined_action_costs_no_accuracy(on_path):
    transitions, rewards = model("garnet", 6)
    rewards[:, 0], rewards[:, 1] = -math.inf, -1e30
    values = impl.optimal_values(*on_path(transitions, rewards), 0.99, 1e-12)
    assert exact_error(values, transitions[:, 2:], rewards[:, 2:], 0.99) <= 1e-12


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 33, 100, 260])
def test_the_kernel_agrees_with_plain_torch_across_its_blocks_and_limits(kind, size, monkeypatch):
    def poisoned(shape, dtype=None):
        return np.full(shape, -1 if dtype else np.nan, dtype)

    monkeypatch.setattr(cpu, "np", SimpleNamespace(empty=poisoned, int64=np.int64, asarray=np.asarray))
    arrays = model(kind, size, 2)

    def solved(transitions, rewards):
        return (
            impl.policy_iteration(transitions, rewards, 0.99),
            impl.soft_values(transitions, rewards, 0.99, 0.01, 1e-10),
            impl.policy_values(transitions, rewards, rewards.flip(-1).softmax(-1), 0.99),
        )

    found = solved(*(x.mT.contiguous().mT for x in arrays))
    monkeypatch.setattr(operator, "_suits_kernel", lambda *_: False)
    due = solved(*arrays)
    torch.testing.assert_close(found, due, rtol=0, atol=1e-9)


def test_any_thread_count_gives_the_same_bits():
    arrays, before, results = model("garnet", 16, 401), torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(
                (impl.optimal_values(*arrays, 0.9, 1e-3), impl.policy_values(*arrays, arrays[1] / 3, 0.9))
            )
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_solves_on_threads_of_its_own(monkeypatch):
    transitions, rewards = model("garnet", 6, 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(cpu, "ENTRIES_PER_THREAD", 1)
    # Neither share starts alone, or the caller could cover for a pool whose threads were left behind.
    both = threading.Barrier(2, timeout=20)
    monkeypatch.setattr(
        cpu, "share_out", lambda work, *sizes: share_out(lambda *rows: (both.wait(), work(*rows)), *sizes)
    )

    def solved():
        values = impl.optimal_values(transitions, rewards, 0.9, 1e-9)
        return values.tolist(), impl.policy_values(transitions, rewards, rewards / 3, 0.9).tolist()

    due = solved()
    worker = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(solved() != due))
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_an_empty_batch_and_an_mdp_without_actions():
    values, policy, bound = impl.value_iteration(*model("uniform", 4, 0), 0.9, 1e-3, return_bound=True)
    assert (values.shape, policy.shape, bound.shape) == ((0, 4), (0, 4), (0,))
    with pytest.raises(ValueError, match="a state and an action"):
        impl.optimal_values(torch.ones(2, 0, 2), torch.ones(2, 0), 0.9, 1e-3)


def test_the_operators_pass_opcheck():
    transitions, rewards = model("uniform", 5, 2)
    torch.library.opcheck(torch.ops.rlspec.search.default, (transitions, rewards, 0.9, 1e-6, True, 0.0))
    torch.library.opcheck(torch.ops.rlspec.policy_values.default, (transitions, rewards, rewards / 3, 0.9))


def test_policy_values_compiles_whole_and_maps():
    transitions, rewards = model("uniform", 5, 2)
    arguments = transitions, rewards, rewards.softmax(-1), 0.9
    due = impl.policy_values(*arguments)
    torch.testing.assert_close(
        torch.compile(impl.policy_values, fullgraph=True, backend="eager")(*arguments), due
    )
    torch.testing.assert_close(torch.vmap(impl.policy_values, (0, 0, 0, None))(*arguments), due)


@pytest.mark.parametrize(
    "solver",
    [
        lambda *arrays: impl.optimal_values(*arrays, 0.8, 0.1),
        lambda *arrays: impl.value_iteration(*arrays, 0.8, 0.1)[0],
        lambda *arrays: impl.soft_values(*arrays, 0.8, 0.5, 0.1),
    ],
)
def test_optimal_values_are_twice_differentiable(solver):
    def always_tracked(*arrays):
        with torch.enable_grad():
            return solver(*(x if x.requires_grad else x.clone().requires_grad_() for x in arrays))

    arrays = [x.requires_grad_() for x in model("uniform", 3, n_actions=2)]
    assert torch.autograd.gradcheck(always_tracked, arrays)
    assert torch.autograd.gradgradcheck(always_tracked, arrays)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(
    "sparse",
    [
        torch.Tensor.to_sparse,
        lambda x: x.flatten(0, 1).to_sparse_csr(),
        lambda x: x.flatten(0, 1).to_sparse_csc(),
    ],
)
def test_sparse_transitions_give_what_dense_ones_do(sparse, device):
    transitions, rewards = (x.to(device) for x in model("garnet", 40))
    policy, values = rewards.softmax(-1), rewards[:, 0]
    for function, others in [
        (impl.q_values, (values, 0.9)),
        (impl.bellman_backup, (policy, values, 0.9)),
        (impl.finite_horizon_values, (1, 3)),
        (impl.policy_values, (policy, 0.9)),
        (impl.policy_iteration, (0.9,)),
        (impl.soft_values, (0.9, 0.5, 1e-10)),
    ]:
        torch.testing.assert_close(
            function(sparse(transitions), rewards, *others),
            function(transitions, rewards, *others),
            rtol=0,
            atol=1e-9,
        )


def test_what_sparse_transitions_cannot_do_is_named():
    transitions, rewards = model("garnet", 4)
    with pytest.raises(ValueError, match="no gradients"):
        impl.optimal_values(transitions.to_sparse(), rewards.clone().requires_grad_(), 0.9, 1e-3)
    with pytest.raises(ValueError, match=r"shape \(4, 3, 4\) or \(12, 4\)"):
        impl.optimal_values(transitions[0].to_sparse(), rewards, 0.9, 1e-3)
    with pytest.raises(ValueError, match="must be dense"):
        impl.occupancy_measure(transitions.to_sparse(), rewards, rewards[:, 0], 0.9)


@pytest.mark.parametrize(("alpha", "tol"), [(2, 1e-3), (2, 1e-12), (1e-9, 1e-12)])
def test_soft_values_are_within_their_bound(on_path, alpha, tol):
    # Two states swap places whatever they do. Each is paid alpha log 2 for two equal actions, and one 1 more.
    transitions = torch.eye(2, dtype=torch.float64).flip(0)[:, None].repeat(1, 3, 1)
    rewards = torch.tensor([[1, 1, -math.inf], [0, -math.inf, 0]], dtype=torch.float64)
    values, bound = impl.soft_values(*on_path(transitions, rewards), 0.75, alpha, tol, return_bound=True)
    entropy = 4 * Fraction(alpha) * Fraction(Decimal(2).ln())
    due = entropy + Fraction(16, 7), entropy + Fraction(12, 7)
    assert max(abs(Fraction(x) - y) for x, y in zip(values.tolist(), due, strict=True)) <= float(bound) <= tol
