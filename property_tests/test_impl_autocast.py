"""`torch.autocast` changes no bit of what `impl` computes, and still applies to the caller's own code."""

from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from property_tests.catalogue import each_operator
from property_tests.test_impl_arguments import call, plain
from rlspec import impl
from rlspec.impl.kernels.solve.models import MAX_STATES_MIXED_BY_ELEMENT

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
assert_same = partial(torch.testing.assert_close, rtol=0, atol=0)


def assert_unmoved(function, arguments, device, floats=()):
    """Results with and without gradients, and the gradients of a backward pass inside the block and after."""

    def outcomes(enabled):
        tracked = {name: arguments[name].clone().requires_grad_() for name in floats}

        def gradients(results):
            losses = [x.float().square().sum() for x in results if x.requires_grad]
            leaves = list(tracked.values())
            return losses and torch.autograd.grad(losses, leaves, retain_graph=True, materialize_grads=True)

        with torch.autocast(device, torch.bfloat16, enabled):
            untracked, results = function(**arguments), tree_leaves(function(**arguments | tracked))
            inside = gradients(results)
            assert torch.is_autocast_enabled(device) == enabled
        return untracked, results, inside, gradients(results)

    # CUDA's scatter_add sums in no fixed order.
    compare = assert_same if device == "cpu" else torch.testing.assert_close
    compare(outcomes(True), outcomes(False))


def drawn(*shape, device="cpu"):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device)


@each_device
@each_operator()
def test_every_operator_and_its_gradients_ignore_autocast(operator, device):
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        arguments = tree_map_only(torch.Tensor, lambda x: x.to(device), plain(operator, dtype))
        assert_unmoved(lambda **given: call(operator, given), arguments, device, operator.floats)


@each_device
@pytest.mark.parametrize("batch", [(), (2,)])
def test_large_and_batched_models_ignore_autocast(batch, device):
    size = MAX_STATES_MIXED_BY_ELEMENT + 1
    transitions, rewards = drawn(*batch, size, 3, size, device=device), drawn(*batch, size, 3, device=device)

    def values(transitions, rewards):
        policy = rewards.softmax(-1)
        return (
            impl.finite_horizon_values(transitions, rewards, 0.9, 3),
            impl.policy_values(transitions, rewards, policy, 0.9),
            impl.occupancy_measure(transitions, policy, policy[..., 0], 0.9),
        )

    arguments = {"transitions": transitions.softmax(-1), "rewards": rewards}
    assert_unmoved(values, arguments, device, arguments)


@each_device
@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_sparse_models_ignore_autocast(device):
    transitions, rewards = drawn(4, 3, 4, device=device).softmax(-1).to_sparse(), drawn(4, 3, device=device)
    assert_unmoved(partial(impl.finite_horizon_values, transitions, rewards, 0.9, 3), {}, device)


@each_device
def test_the_hessian_product_ignores_autocast(device):
    weights = drawn(4, 3, device=device).requires_grad_()
    logits = drawn(5, 4, device=device) @ weights
    kl = impl.categorical_kl(logits.detach(), logits).mean()
    assert_unmoved(lambda: impl.kl_hessian_product(kl, [weights], 0.1)(drawn(12, device=device)), {}, device)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_sum_passes_256_where_bfloat16_would_stall(compiled):
    backup = torch.compile(impl.q_values, fullgraph=True, backend="eager") if compiled else impl.q_values
    with torch.autocast("cpu", torch.bfloat16):
        assert backup(torch.ones(1, 1, 1), torch.ones(1, 1), torch.tensor([257.0]), 1.0).item() == 258
        assert impl.finite_horizon_values(torch.ones(1, 1, 1), torch.ones(1, 1), 1.0, 500).item() == 500


def test_a_compiled_backward_pass_ignores_autocast():
    def loss(transitions, rewards):
        values = impl.policy_values(transitions, rewards, rewards.softmax(-1), 0.9)
        return impl.q_values(transitions, rewards, values, 0.9).square().sum()

    arrays = drawn(2, 4, 3, 4).softmax(-1).requires_grad_(), drawn(2, 4, 3).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        found = torch.compile(loss, fullgraph=True, backend="aot_eager")(*arrays)
    torch.testing.assert_close(*(torch.autograd.grad(x, arrays) for x in (found, loss(*arrays))))


def test_the_meta_device_has_no_autocast_to_switch_off():
    transitions, rewards = torch.ones(4, 3, 4, device="meta"), torch.ones(4, 3, device="meta")
    with torch.autocast("cpu", torch.bfloat16):
        assert impl.finite_horizon_values(transitions, rewards, 0.9, 2).shape == (4,)


def test_the_callers_product_and_backward_pass_stay_under_autocast():
    seen = []

    def note(*_):
        seen.append(torch.is_autocast_enabled("cpu"))

    values = torch.ones(1, requires_grad=True).clone()
    values.grad_fn.register_hook(note)
    with torch.autocast("cpu", torch.bfloat16):
        assert impl.conjugate_gradient(lambda x: note() or 2 * x, torch.ones(1), 1).item() == 0.5
        impl.q_values(torch.ones(1, 1, 1), torch.ones(1, 1), values, 1.0).backward()
    assert seen == [True, True]


def test_storm_sees_each_iterate_and_not_autocasts_copy_of_an_earlier_one():
    def trained(cache_enabled):
        weights = drawn(3, 3).requires_grad_()
        optimiser = impl.Storm([weights], c=0.1)
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=cache_enabled):
            for _ in range(3):
                optimiser.step(lambda: (drawn(2, 3) @ weights).square().sum().backward())
        return weights

    assert_same(trained(True), trained(False))


def test_the_form_that_is_compiled_ignores_autocast_when_run_as_it_is(monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    arguments = {"transitions": drawn(4, 3, 4), "rewards": drawn(4, 3), "values": drawn(4)}
    assert_unmoved(partial(impl.q_values, gamma=0.9), arguments, "cpu", arguments)
