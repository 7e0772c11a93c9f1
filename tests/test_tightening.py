from fractions import Fraction
from itertools import product
from math import inf

import numpy as np
import pytest
import torch

from rlspec import arithmetic as nx
from rlspec import impl, spec
from rlspec.arithmetic.exact import Exact
from rlspec.checking import oracle
from rlspec.reference.tightening import lql_gaps, mean_square, mean_violation, pairs, step_gaps
from tests.shared_data import published
from tests.worked import worked

NO_ENDS = {"terminated": [[False] * 3], "truncated": [[False] * 3]}


def test_lql_loss_with_both_hinges_active():
    # td = (1.5^2 + 1^2) / 2, lower = (1 + 2/2 + 4/4)^2, upper = (3 - 1)^2
    ends = {"terminated": [[False, False]], "truncated": [[False, False]]}
    worked(
        "lql_loss",
        "117/8",
        q=[[0, 3]],
        next_values=[[1, 4]],
        rewards=[[1, 2]],
        **ends,
        gamma="1/2",
        hinge_weight=1,
    )


def test_tightening_bounds():
    # lower[0] = max(1 + 2/2 + 4/4, 1 + 2/2 + 0/4 + 16/8), and upper[2] = (5 - 1 - 2/2) / (1/4)
    inputs = {"q_target": [[5, 0, 0]], "next_values": [[0, 4, 16]], "rewards": [[1, 2, 0]], **NO_ENDS}
    worked("tightening_bounds", ([[4, 6, -inf]], [[inf, inf, 12]]), **inputs, gamma="1/2", n=2)


@pytest.mark.parametrize("n", [*range(1, 13), 100])
def test_impl_tightening_bounds_reach_exactly_n_steps(n):
    # With rewards of 1 and no discount, the farthest bound on each side is the tightest.
    zeros, never, steps = torch.zeros(1, 14), torch.zeros(1, 14, dtype=torch.bool), torch.arange(14.0)
    lower, upper = impl.tightening_bounds(zeros, zeros, zeros + 1, never, never, 1.0, n)
    assert lower[0].tolist() == [*(14 - steps[:-1]).clamp(max=n + 1).tolist(), -inf]
    assert upper[0].tolist() == [inf, inf, *(-steps[2:].clamp(max=n + 1)).tolist()]


def test_impl_tightening_bounds_need_an_axis_of_steps():
    zero, no = torch.tensor(0.0), torch.tensor(False)
    with pytest.raises(ValueError, match="rewards must have axes"):
        impl.tightening_bounds(zero, zero, zero, no, no, 0.9, 2)


def test_tightening_loss():
    # With the bounds above, td = (1 + 9 + 36) / 3 and hinges = ((4 - 0)^2 + (6 - 1)^2 + (14 - 12)^2) / 3.
    inputs = {"q_target": [[5, 0, 0]], "next_values": [[0, 4, 16]], "rewards": [[1, 2, 0]], **NO_ENDS}
    worked("tightening_loss", "136/3", q=[[0, 1, 14]], **inputs, gamma="1/2", n=2, hinge_weight=2)


def test_lql_chunked_loss_with_an_end_inside_the_first_chunk():
    # Only the second chunk is valid, with the target 2 + 4/2 + 8/4 = 6, and there is no lower pair.
    # td = (1^2 + 5^2) / 2. The first chunk's last step is in the second's episode: upper = (2^2 + 0) / 2.
    ends = {"terminated": [[[True, False], [False, False]]], "truncated": [[[False] * 2] * 2]}
    inputs = {"q": [[[9, 5], [9, 1]]], "next_values": [[3, 8]], "rewards": [[[1, 1], [2, 4]]], **ends}
    worked("lql_chunked_loss", 19, **inputs, gamma="1/2", hinge_weight=3, chunk_size=2)


def test_lql_chunked_loss_with_skipped_steps():
    # td = ((1 + 2/2)^2 + (4 + 8/2 - 6)^2) / 2, lower = (1 + 2/2 + 4/4 + 8/8)^2, upper = (2 + 6/2 - 2)^2
    ends = {"terminated": [[[False] * 2] * 2], "truncated": [[[False] * 2] * 2]}
    inputs = {"q": [[[0, 6]]], "next_values": [[2, 8]], "rewards": [[[1, 2], [4, 100]]], **ends}
    worked("lql_chunked_loss", 29, **inputs, gamma="1/2", hinge_weight=1, chunk_size=1)


def test_best_of_n():
    # The online means are 2, 3 and 5/2, so the second candidate wins though neither critic likes it best.
    worked("best_of_n", [4], q=[[[4, 3, 0], [0, 3, 5]]], q_target=[[[9, 2, 9], [9, 6, 9]]])


def folded(given):
    """The authors' inputs as those of lql_chunked_loss."""
    q = np.array(given["q"]).swapaxes(0, 1)
    shape = len(q), q.shape[-1], given["chunk_size"] * given["eval_interval"]
    steps = {name: np.reshape(given[name], shape) for name in ("rewards", "terminated", "truncated")}
    numbers = {name: given[name] for name in ("gamma", "hinge_weight", "chunk_size")}
    return {"q": q, "next_values": np.array(given["v_next"]), **steps, **numbers}


@pytest.mark.parametrize("index", range(12))
def test_every_layer_reproduces_the_authors_case(index):
    cases = published("lql_vectors.json")["cases"]
    assert len(cases) == 12
    inputs, due = folded(cases[index]["inputs"]), cases[index]["outputs"]
    expected = pytest.approx([due["total"], *np.swapaxes(due["grad_q"], 0, 1).flat], abs=1e-12)
    operators = [(spec.lql_chunked_loss, inputs)]
    if inputs["q"].shape[1] == inputs["rewards"].shape[2] == 1:
        plain = {name: inputs[name] for name in spec.lql_loss.inputs}
        plain |= {name: plain[name].reshape(plain["next_values"].shape) for name in spec.lql_loss.arrays}
        operators.append((spec.lql_loss, plain))
    for operator, given in operators:
        for layer in (operator.definition, operator.reference):
            found = oracle.evaluate(operator, layer, given, Exact.of, oracle.unit_cotangents)
            assert [
                float(x.plain()) for x in (found.outputs["loss"].item(), *found.gradients["q"].flat)
            ] == expected
        tensors = {name: torch.tensor(x) if name in operator.arrays else x for name, x in given.items()}
        q = tensors["q"].requires_grad_()
        loss = getattr(impl, operator.name)(**tensors)
        assert [loss.item(), *torch.autograd.grad(loss, q)[0].flatten().tolist()] == expected

    critics = inputs["q"].shape[1]
    del inputs["hinge_weight"]
    td, lower, upper = lql_gaps(**nx.lift(inputs))
    terms = [float(x.plain()) for x in (mean_square(td), mean_violation(lower), mean_violation(upper))]
    assert terms == pytest.approx([due["td"], due["lower"], due["upper"]], abs=1e-12)
    counts = [len(td) / critics, max(1, pairs(lower) / critics), max(1, pairs(upper) / critics)]
    assert counts == [due["td_count"], due["lower_denominator"], due["upper_denominator"]]


def coin_flips(q, gamma, steps):
    """The gaps of every row of one state and one action that pays +1 or -1, where Q* = 0."""
    rewards = list(product((1, -1), repeat=steps))
    same, never = [[q] * steps] * len(rewards), [[False] * steps] * len(rewards)
    return step_gaps(*nx.lift([same, same, rewards, never, never, gamma]))


@pytest.mark.parametrize(
    ("gamma", "settles"), [(Fraction(1, 2), Fraction(4, 7)), (Fraction(9, 10), Fraction(190, 59))]
)
def test_noisy_rewards_move_lql_off_the_optimum(gamma, settles):
    assert mean_violation(coin_flips(0, gamma, 2).lower) == (1 + gamma**2) / 2
    assert mean_violation(coin_flips(0, gamma, 2).upper) == 0 < mean_violation(coin_flips(0, gamma, 3).upper)

    def pull(q):
        td, lower, _ = coin_flips(q, gamma, 2)
        return nx.mean(td) + nx.mean(nx.hinge(gap) for bounds in lower for gap in bounds.gaps)

    assert pull(0) > 0
    assert pull(settles) == 0


def test_surviving_paths_overstate_the_lower_bound():
    # Reward 1, even odds of terminating and gamma = 1/2 give Q* = 4/3. The first step survives in both rows.
    best, never = [[Fraction(4, 3)] * 2] * 2, [[False] * 2] * 2
    gaps = step_gaps(
        *nx.lift([best, best, [[1, 1]] * 2, [[False, False], [False, True]], never, Fraction(1, 2)])
    )
    bounds = [x.q + gap for x in gaps.lower for gap in x.gaps]
    assert bounds[0] == Fraction(11, 6)
    assert nx.mean(bounds) == Fraction(5, 3)


def test_a_poor_policy_breaks_the_upper_bound_at_the_optimum():
    # One state whose actions pay 0 and 1, so Q* = (1, 2). The log takes the second.
    # next_values scores the first.
    never = [[False] * 2]
    gaps = step_gaps(*nx.lift([[[2, 2]], [[1, 1]], [[1, 1]], never, never, Fraction(1, 2)]))
    assert (mean_violation(gaps.lower), mean_violation(gaps.upper)) == (0, 1)


def long_rows(steps):
    generator = torch.Generator().manual_seed(0)
    q, next_values, rewards = torch.randn(3, 2, steps, generator=generator, dtype=torch.float64)
    terminated, truncated = torch.rand(2, 2, steps, generator=generator) < 0.5 / steps
    return q.requires_grad_(), next_values, rewards, terminated, truncated


def test_impl_lql_loss_keeps_linear_memory_for_backward():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda _: None):
        impl.lql_loss(*long_rows(500), 0.99, 1.0)
    assert 0 < sum(saved) < 10 * 2 * 500


@pytest.fixture(params=["fused", "plain"])
def _either_body(request, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr("rlspec.impl.kernels.dispatch.is_transformed", lambda: True)


@pytest.mark.usefixtures("_either_body")
def test_impl_lql_loss_does_not_hide_a_nan():
    q, next_values, *rest = long_rows(6)
    next_values[0, 2] = torch.nan
    assert impl.lql_loss(q, next_values, *rest, 0.9, 1.0).isnan()


def test_impl_lql_loss_has_one_gradient_under_autograd_and_torch_func():
    q, *constants = long_rows(9)
    (due,) = torch.autograd.grad(impl.lql_loss(q, *constants, 0.9, 1.0), q)
    torch.testing.assert_close(torch.func.grad(impl.lql_loss)(q, *constants, 0.9, 1.0), due)


@pytest.mark.usefixtures("_either_body")
def test_impl_lql_loss_has_right_second_derivatives():
    q, *constants = long_rows(6)
    assert torch.autograd.gradgradcheck(lambda q: impl.lql_loss(q, *constants, 0.9, 1.0), q)


@pytest.mark.usefixtures("_either_body")
@pytest.mark.parametrize(("gamma", "steps"), [(0.0, 8), (0.5, 64), (0.5, 300)])
def test_impl_lql_loss_is_finite_where_negative_powers_of_gamma_are_not(gamma, steps):
    q, next_values, rewards = torch.randn(3, 2, steps, generator=torch.Generator().manual_seed(0))
    never = torch.zeros(2, steps, dtype=torch.bool)
    loss = impl.lql_loss(q.requires_grad_(), next_values, rewards, never, never, gamma, 1.0)
    loss.backward()
    assert loss.isfinite()
    assert q.grad.isfinite().all()
