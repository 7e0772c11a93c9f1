"""Which way a solver goes: to the kernel or to plain torch, on how many threads, and in what precision."""

import warnings

import pytest
import torch
from torch._subclasses import FakeTensorMode

from rlspec import impl
from rlspec.impl.kernels.solve import cpu, models, operator, plain
from tests.kernels.spies import kernels_in, operators_in, spy
from tests.kernels.test_solve import model

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")


@pytest.mark.parametrize(("size", "kernels"), [(1, ["policy_values"]), (256, ["policy_values"]), (257, [])])
def test_the_kernel_solves_systems_of_up_to_256_states(size, kernels):
    chain, ones = torch.eye(size), torch.ones(size, 1)
    assert kernels_in(lambda: operator.policy_values(chain[:, None], ones, ones, 0.5)) == kernels
    assert kernels_in(lambda: operator.discounted_sum(chain, ones[:, 0], 0.5)) == kernels


@pytest.mark.parametrize(("size", "tracked"), [(257, None), (2, 0), (2, 1)])
def test_a_chain_that_plain_torch_solves_is_not_first_copied_into_an_mdp(size, tracked, monkeypatch):
    arrays, mixed = (
        [torch.eye(size)[None, None], torch.ones(1, 1, size)],
        spy(monkeypatch, models, "chain_of"),
    )
    arrays = [x.requires_grad_(place == tracked) for place, x in enumerate(arrays)]
    assert operator.discounted_sum(*arrays, 0.5).eq(2).all()
    assert not mixed.called


@pytest.mark.parametrize(
    ("extra", "triton", "served"), [(0, True, True), (1, True, False), (0, False, False)]
)
def test_cuda_takes_the_kernel_for_small_mdps_if_it_has_triton(extra, triton, served, monkeypatch):
    monkeypatch.setattr(operator, "HAS_TRITON", triton)
    size = operator.MAX_CUDA_STATES + extra
    with FakeTensorMode():
        assert operator._suits_kernel(torch.empty(size, 2, size, device="cuda")) == served


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("dtypes", [(torch.float32, torch.float64), (torch.float64, torch.float32)], ids=str)
def test_a_discounted_sum_has_the_dtype_of_its_chain(dtypes, tracked):
    chain = torch.tensor([[[0, 1], [0, 1]]], dtype=dtypes[0])
    rewards = torch.tensor([[3, 1]], dtype=dtypes[1], requires_grad=tracked)
    torch.testing.assert_close(operator.discounted_sum(chain, rewards, 0.5), torch.tensor([[4, 2]]).to(chain))


@pytest.mark.parametrize("place", range(3))
def test_a_gradient_for_any_one_input_takes_plain_torch_unless_gradients_are_off(place):
    # One state that pays r and stays with probability p: V = pi r / (1 - gamma pi p).
    arrays = [torch.ones(1, 1, 1), torch.full((1, 1), 3.0), torch.ones(1, 1)]
    leaf = arrays[place].requires_grad_()
    assert torch.autograd.grad(operator.policy_values(*arrays, 0.5), leaf)[0].item() == [6, 2, 12][place]
    if place < 2:
        summed = operator.discounted_sum(arrays[0][0], arrays[1][0], 0.5)
        assert torch.autograd.grad(summed, leaf)[0].item() == [6, 2][place]
        optimal = impl.optimal_values(*arrays[:2], 0.5, 1e-3)
        assert torch.autograd.grad(optimal, leaf)[0].item() == [6, 2][place]
        assert not kernels_in(lambda: operator.search(*arrays[:2], 0.5, 0.0, True, 0.0))
    with torch.no_grad():
        assert kernels_in(lambda: operator.policy_values(*arrays, 0.5)) == ["policy_values"]


def test_plain_torch_serves_other_devices_empty_batches_and_half_precision():
    transitions, rewards = model("uniform", 3, 2, dtype=torch.bfloat16)
    for change in (lambda x: x.to("meta"), lambda x: x[:0]):
        arrays = change(transitions), change(rewards), change(rewards)
        assert not kernels_in(lambda arrays=arrays: operator.policy_values(*arrays, 0.5))
    due = operator.policy_values(transitions, rewards, rewards / 3, 0.5)
    found = operator.policy_values(transitions, rewards.requires_grad_(), rewards / 3, 0.5)
    torch.testing.assert_close(found, due.float())


@pytest.mark.parametrize(
    ("kind", "size", "goal", "direct", "alpha", "due"),
    [
        ("cycles", 256, 0.0, True, 0.0, "kernel"),
        ("uniform", 256, 1e-3, True, 0.5, "kernel"),
        ("uniform", 257, 1e-3, True, 0.5, "plain"),
        ("uniform", 257, 0.0, True, 0.0, "kernel"),
        ("uniform", 257, 1e-3, True, 0.0, "kernel"),
        ("cycles", 257, 1e-3, False, 0.0, "kernel"),
        ("cycles", 257, 1e-3, True, 0.0, "both"),
    ],
)
def test_a_large_mdp_leaves_the_kernel_only_for_a_linear_solve(
    kind, size, goal, direct, alpha, due, monkeypatch
):
    transitions, rewards = model(kind, size, n_actions=1, dtype=torch.float32)
    kernel, searched = spy(monkeypatch, cpu, "search"), spy(monkeypatch, plain, "search")
    swept = spy(monkeypatch, plain, "_swept")
    found = operator.search(transitions, rewards, 0.999, goal, direct, alpha)
    assert (kernel.called, searched.called) == (due != "plain", due != "kernel")
    assert found.values.dtype == torch.float64
    assert found.measures[0] <= max(goal, 1e-10)
    assert due == "plain" or not swept.called


@pytest.mark.parametrize(("size", "direct"), [(2, True), (257, False)])
def test_plain_torch_does_not_repeat_a_search_to_which_it_could_add_nothing(size, direct, monkeypatch):
    searched = spy(monkeypatch, plain, "search")
    found = operator.search(2 * torch.eye(size)[:, None], torch.ones(size, 1), 0.75, 0.0, direct, 0.0)
    assert (found.measures[0] > 1, searched.called) == (True, False)


@pytest.mark.parametrize("fused", [False, True])
def test_only_value_iteration_does_without_linear_solves(fused, monkeypatch):
    if not fused:
        monkeypatch.setattr(operator, "_suits_kernel", lambda *_: False)
    arrays = model("cycles", 30, n_actions=1)
    for solver, is_exact in [(impl.optimal_values, True), (impl.value_iteration, False)]:
        # A linear solve overshoots any tol, down to rounding.
        assert (solver(*arrays, 0.99, 1e-3, return_bound=True)[-1] < 1e-9) == is_exact


@pytest.mark.parametrize(("count", "repaid"), [(511, 0), (512, 1)])
def test_a_thread_is_woken_for_each_131072_probabilities(count, repaid, monkeypatch):
    transitions, rewards = torch.zeros(count, 8, 4, 8), torch.zeros(count, 8, 4)
    shared = spy(monkeypatch, cpu, "share_out")
    cpu.policy_values(transitions, rewards, rewards, 0.5)
    cpu.search(transitions, rewards, 0.5, 0.0, True, 0.0)
    assert [repr(call.args[1:]) for call in shared.call_args_list] == [repr((count, repaid))] * 2


def test_the_kernel_reads_float32_and_lazily_negated_arrays_and_finds_int64_actions():
    transitions, rewards = torch._neg_view(-torch.ones(1, 2, 1)), torch.tensor([[1.0, 3]])
    values, policy, _ = cpu.search(transitions, rewards, 0.5, 0.0, True, 0.0)
    torch.testing.assert_close((values, policy), (torch.tensor([6.0]).double(), torch.tensor([1])))


@pytest.mark.parametrize(
    "layout", [torch.clone, torch.Tensor.to_sparse, lambda x: x.flatten(0, 1).to_sparse_csc()]
)
def test_a_prepared_model_has_the_dtype_asked_for_and_counts_its_longest_row(layout):
    transitions = torch.tensor([[[1, 0, 0]], [[0.5, 0, 0.5]], [[0, 0, 0]]])
    prepared = models.prepared(layout(transitions), torch.float64)
    torch.testing.assert_close(prepared.to_dense().view(3, 1, 3), transitions.double())
    assert models.longest_row(prepared) == (3 if layout is torch.clone else 2)


@pytest.mark.parametrize(("size", "multiplied"), [(32, False), (33, True)])
@pytest.mark.parametrize("dtypes", [(torch.float32, torch.float64), (torch.float64, torch.float32)], ids=str)
def test_a_large_chain_is_mixed_by_a_matrix_product_in_the_wider_dtype(dtypes, size, multiplied):
    transitions, policy = (x.to(dtype) for x, dtype in zip(model("uniform", size), dtypes, strict=True))
    due = torch.einsum("sa,sat->st", policy.double(), transitions.double())
    torch.testing.assert_close(models.chain_of(transitions, policy), due, rtol=1e-14, atol=0)
    assert ("aten::matmul" in operators_in(lambda: models.chain_of(transitions, policy))) == multiplied


@pytest.mark.parametrize("batch", [(), (2,), (2, 5), (2, 1, 5)])
def test_an_expectation_takes_any_batch_axes(batch):
    transitions, rewards = model("uniform", 4, *batch)
    due = torch.einsum("...sat,...t->...sa", transitions, rewards[..., 0])
    torch.testing.assert_close(models.expected(transitions, rewards[..., 0]), due)


def test_one_mdp_is_backed_up_by_a_product_with_a_vector():
    transitions, rewards = model("uniform", 4)
    assert "aten::mv" in operators_in(lambda: models.expected(transitions, rewards[:, 0]))


def negated_sparse_model():
    summed = models.from_entries(torch.tensor([0, 0]), torch.tensor([1, 1]), torch.ones(2), 2, 3)
    return models.mapped(summed, torch.neg)


def test_a_mapped_sparse_model_keeps_a_state_that_nothing_reaches():
    assert negated_sparse_model().to_dense().tolist() == [[0, -2, 0], [0, 0, 0]]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.11 warns even when told not to check")
def test_a_sparse_model_warns_of_no_checks():
    before = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            negated_sparse_model()
    finally:
        torch.set_warn_always(before)
    assert not [x for x in caught if "Sparse invariant checks" in str(x.message)]


def test_a_sparse_chain_finds_the_state_of_a_pair_past_what_float32_counts():
    actions = 2**24 + 1
    pairs = torch.sparse_coo_tensor([[actions - 1], [1]], [0.5], (2 * actions, 2), check_invariants=True)
    chain = models.chain_of(pairs, torch.ones(2, actions, dtype=torch.uint8))
    assert chain.to_dense().tolist() == [[0, 0.5], [0, 0]]
