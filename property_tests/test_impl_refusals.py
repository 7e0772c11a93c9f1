"""What `impl` says when torch.vmap cannot map an operator, or an index is out of range."""

import pytest
import torch
from torch.utils._pytree import tree_map

from property_tests.catalogue import each_operator
from property_tests.test_impl_arguments import call, plain
from rlspec import impl

STOP_ON_DATA = {
    "conjugate_gradient", "iql_fixed_point", "lqr_riccati", "optimal_policy", "optimal_values",
    "policy_iteration", "soft_values", "value_iteration",
}  # fmt: skip
INDICES = {"states", "actions", "next_states", "indices", "cells"}


def stacked(members):
    return tree_map(lambda *arrays: torch.stack(arrays), *members)


def indices_of(operator):
    return sorted(INDICES & operator.arrays.keys() - {*operator.floats})


@each_operator()
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_gives_what_a_loop_does_or_is_refused_with_a_remedy(operator):
    first, second = plain(operator), plain(operator, seed=1)

    def function(arrays):
        return call(operator, first | arrays)

    for names in [list(operator.arrays), *([name] for name in operator.arrays)]:
        members = [{name: problem[name] for name in names} for problem in (first, second)]
        if operator.name in STOP_ON_DATA:
            remedy = "call it in a loop" if operator.name == "conjugate_gradient" else "leading batch axes"
            with pytest.raises(ValueError, match=f"over ({'|'.join(names)}), .* stops: .*{remedy} instead"):
                torch.vmap(function)(stacked(members))
        else:
            due = stacked(map(function, members))
            torch.testing.assert_close(torch.vmap(function)(stacked(members)), due, equal_nan=True)


def test_a_solver_is_refused_only_where_its_own_arguments_are_mapped():
    def value(rewards):
        return impl.optimal_values(torch.ones(1, 1, 1), rewards, 0.5, 1e-6).sum()

    rewards = torch.ones(1, 1)
    assert torch.vmap(lambda x: x * value(rewards))(torch.tensor([1.0, 3.0])).tolist() == [2, 6]
    for derivative in (torch.func.grad, torch.func.jacrev, torch.func.jacfwd):
        assert derivative(value)(rewards).item() == 2
    with pytest.raises(ValueError, match="cannot map over rewards"):
        torch.vmap(torch.func.grad(value))(torch.ones(2, 1, 1))


def test_a_product_that_closes_over_a_mapped_matrix_is_refused():
    with pytest.raises(ValueError, match="cannot map over matrix"):
        torch.vmap(lambda matrix: impl.conjugate_gradient(matrix.mv, torch.ones(1), 1))(torch.ones(2, 1, 1))


@each_operator(indices_of)
def test_an_index_is_named_just_past_each_end_of_its_range(operator):
    arguments = plain(operator)
    if "terminated" in arguments:
        arguments["terminated"].fill_(False)
    for name in indices_of(operator):

        def with_last(index, name=name):
            changed = arguments[name].clone()
            changed.view(-1)[-1] = index
            return call(operator, arguments | {name: changed})

        start = -1 if name == "cells" else 0
        with pytest.raises(IndexError, match=rf"^{name} must lie in \[{start}, \d+\), got {start - 1}$") as e:
            with_last(start - 1)
        stop = int(str(e.value).split(", ")[1].removesuffix(")"))
        with pytest.raises(IndexError, match=rf"^{name} must lie in .*, got {stop}$"):
            with_last(stop)
        with_last(start)
        with_last(stop - 1)


def test_an_index_is_named_under_vmap():
    with pytest.raises(IndexError, match=r"^actions must lie in \[0, 2\), got 2$"):
        torch.vmap(impl.cql_penalty)(torch.ones(2, 1, 2), torch.tensor([[0], [2]]))
