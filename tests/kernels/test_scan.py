"""The operators on the fused scan, on every device here, against a float64 loop."""

import math

import pytest
import torch

from rlspec import impl
from rlspec.impl.kernels.scan import operator, plain
from tests.kernels.scan_cases import (
    DEVICES,
    FLOATS,
    LAYOUTS,
    OPERATORS,
    TOLERANCE,
    assert_matches_loop,
    call,
    inputs,
    on_arrays,
    poison_outputs,
    time_major,
    use_body,
)

every_operator = pytest.mark.parametrize("name", OPERATORS)


@pytest.fixture(params=[*DEVICES, "plain"])
def device(request, monkeypatch):
    poison_outputs(monkeypatch)
    if request.param != "plain":
        return request.param
    use_body(monkeypatch, operator._plain_body)
    return "cpu"


def test_hand_worked_answers(device):
    def row(*numbers):
        return torch.tensor([numbers], dtype=torch.float32, device=device)

    # Step 1 times out, step 3 terminates, and the row ends within a third episode.
    r, v, next_v = row(1, 2, 3, 4, 5), row(2, 4, 6, 8, 10), row(4, 12, 8, 14, 16)
    flags = row(0, 0, 0, 1, 0).bool(), row(0, 1, 0, 0, 0).bool()
    log_ratios = row(0.5, 0.5, 4, 2, 1).log()
    targets, advantages = impl.vtrace(r, v, next_v, log_ratios, *flags, 0.5, 2, 1)
    for got, exact in [
        (impl.gae(r, v, next_v, *flags, 0.5, 0.5), row(2, 4, 0, -4, 3)),
        (impl.discounted_return(r, next_v, *flags, 0.5), row(5, 8, 5, 4, 13)),
        (impl.td_lambda(r, next_v, *flags, 0.5, 0.5), row(4, 8, 6, 4, 13)),
        (impl.n_step_return(r, next_v, *flags, 0.5, 1), row(3, 8, 7, 4, 13)),
        (impl.retrace(r, v, next_v, log_ratios, *flags, 0.5, 0.5), row(3.5, 8, 6, 4, 13)),
        (targets, row(3, 6, 4, 0, 13)),
        (advantages, row(1, 2, -6, -8, 3)),
    ]:
        torch.testing.assert_close(got, exact)


@every_operator
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_dtypes_on_rows_with_no_end(name, dtype, device):
    case = inputs(name, (2, 2200), dtype, ends=0, device=device, gamma=0.999, lam=0.999)
    assert_matches_loop(name, case)
    assert_matches_loop(name, on_arrays(time_major, case))


@every_operator
@pytest.mark.parametrize("layout", LAYOUTS)
def test_shapes_and_layouts(name, layout, device):
    for shape in [(1,), (19,), (1, 1), (3, 1), (1, 16), (4, 32), (37, 61), (2, 3, 130)]:
        case = on_arrays(LAYOUTS[layout], inputs(name, shape, torch.float32, device=device))
        before = on_arrays(torch.clone, case)
        assert_matches_loop(name, case)
        torch.testing.assert_close(case, before, rtol=0, atol=0)


@every_operator
def test_broadcast_views(name, device):
    case = inputs(name, (1, 9), torch.float32, device=device)
    assert_matches_loop(name, on_arrays(lambda x: x.expand(4, 9), case))
    assert_matches_loop(name, on_arrays(lambda x: x.T.expand(9, 4), case))


@every_operator
@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (2, 0, 3)])
def test_empty_inputs(name, shape, device):
    assert all(x.shape == shape for x in call(name, inputs(name, shape, device=device)))


@every_operator
@pytest.mark.parametrize(
    "numbers",
    [
        {"gamma": 0},
        {"gamma": 1, "lam": 1, "n": 39},
        {"lam": 0, "c_max": 0, "n": 1},
        {"rho_max": 0, "n": 40},
        {"rho_max": math.inf, "c_max": math.inf, "n": 10**30},
    ],
)
def test_hyperparameters_at_their_bounds(name, numbers, device):
    assert_matches_loop(name, inputs(name, (3, 40), ends=0.02, device=device, **numbers))


@pytest.mark.parametrize("n", [operator.LONGEST_FUSED_WINDOW, operator.LONGEST_FUSED_WINDOW + 1])
def test_a_long_window_forgets_a_huge_reward_outside_it(n, device):
    case = inputs("n_step_return", (1, 400), torch.float32, ends=0, device=device, gamma=1, n=n)
    assert_matches_loop("n_step_return", case)
    clean = impl.n_step_return(**case)
    case["rewards"][0, -1] = 1e30
    assert torch.equal(impl.n_step_return(**case)[0, : 400 - n], clean[0, : 400 - n])


@every_operator
@pytest.mark.parametrize("layout", ["batch_major", "time_major"])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_nothing_leaks_from_other_episodes_or_rows(name, layout, poison, flag, device):
    case = on_arrays(LAYOUTS[layout], inputs(name, (3, 70), torch.float32, device=device))
    case[flag][0, 36] = True
    floats = [case[key].requires_grad_() for key in FLOATS if key in case]

    def observe():
        kept = [torch.cat([x[0, :37], x[1]]) for x in call(name, case)]
        gradients = torch.autograd.grad(sum(x.sum() for x in kept), floats)
        return kept + [torch.cat([x[0, :37], x[1]]) for x in gradients]

    clean = observe()
    with torch.no_grad():
        for x in floats:
            x[0, 37:] = x[2] = poison
        case["next_values"][case["terminated"]] = poison
    torch.testing.assert_close(observe(), clean, rtol=0, atol=0)


@every_operator
def test_a_nan_that_matters_is_not_hidden(name, device):
    for key in {"rewards", "log_ratios"} & inputs(name, (1,)).keys():
        case = inputs(name, (1, 20), torch.float32, ends=0, device=device)
        case[key][0, 18] = math.nan
        assert_matches_loop(name, case)
        assert call(name, case)[0][0, 17].isnan()


@pytest.mark.parametrize("name", ["vtrace", "retrace"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_huge_log_ratios(name, dtype, device):
    case = inputs(name, (4, 24), dtype, device=device)
    huge = torch.tensor([1e30, -1e30, 90, -110, math.inf, -math.inf], device=device)
    case["log_ratios"][:, ::4] = huge
    case["log_ratios"].requires_grad_()
    assert_matches_loop(name, case)
    assert torch.autograd.grad(call(name, case)[0].sum(), case["log_ratios"])[0].isfinite().all()


def test_float32_ratios_are_right_to_the_last_bits():
    log_ratios = torch.linspace(-103, 88.5, 100_001).unsqueeze(-1)
    zeros = torch.zeros_like(log_ratios)
    ratios, _ = impl.vtrace(zeros + 1, zeros, zeros, log_ratios, zeros > 0, zeros > 0, 1, math.inf, 1)
    torch.testing.assert_close(ratios.double(), log_ratios.double().exp(), rtol=2**-23, atol=2**-149)


def test_mixed_dtypes_are_promoted(device):
    case = inputs("gae", (2, 9), torch.float32, device=device)
    case["values"] = case["values"].bfloat16()
    assert_matches_loop("gae", case)


@pytest.mark.parametrize("n", range(1, 12))
def test_every_window_length_by_doubling(n):
    case = inputs("n_step_return", (2, 12), ends=0.03, n=n)
    assert_matches_loop("n_step_return", case, plain.evaluate(operator.Scan("n_step", **case)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": torch.zeros(2, 1)}, r"values has shape \(2, 1\), but rewards has shape \(2, 3\)"),
        ({"truncated": torch.zeros(3) > 0}, "truncated has shape"),
        ({"values": torch.zeros(2, 3, device="meta")}, "values is on meta"),
        ({"truncated": torch.zeros(2, 3, device="meta") > 0}, "truncated is on meta"),
        ({"terminated": torch.zeros(2, 3)}, "terminated must be a bool tensor"),
        ({"truncated": None}, "truncated must be a bool tensor"),
        ({"rewards": torch.zeros(2, 3).long()}, "rewards must be a floating-point tensor"),
        ({"rewards": torch.zeros(2, 3).numpy()}, "rewards must be a floating-point tensor, got ndarray"),
        ({"gamma": 1.01}, r"gamma must lie in \[0, 1\]"),
        ({"lam": math.nan}, "lam must lie in"),
        ({"gamma": torch.tensor(0.5)}, "gamma must be a Python number"),
        (inputs("gae", ()), r"axes \[\.\.\., T\]"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        impl.gae(**inputs("gae", (2, 3), torch.float32) | change)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("n_step_return", "n", 0),
        ("n_step_return", "n", 2.0),
        ("vtrace", "rho_max", -1),
        ("vtrace", "c_max", -1),
    ],
)
def test_bad_hyperparameters_are_named(name, key, value):
    with pytest.raises(ValueError, match=f"^{key} must"):
        call(name, inputs(name, (2, 3), **{key: value}))


@pytest.mark.parametrize(
    ("advantages", "eps", "exact"),
    [
        ([1.0, 3.0, 5.0], 0, [-1.0, 0.0, 1.0]),
        ([[1.0, 3.0, 5.0]], 2, [[-0.5, 0.0, 0.5]]),
        ([2.0**24 - 3, 2.0**24 - 2, 2.0**24 - 1], 0, [-1.0, 0.0, 1.0]),
        ([-(2.0**100), 0.0, 2.0**100], 0, [-1.0, 0.0, 1.0]),
        ([-(2.0**-100), 0.0, 2.0**-100], 0, [-1.0, 0.0, 1.0]),
        ([7.0], 1e-8, [0.0]),
        ([0.1] * 7, 0, [0.0] * 7),
        ([], 1e-8, []),
    ],
)
def test_normalize_advantages(advantages, eps, exact):
    advantages = torch.tensor(advantages, requires_grad=True)
    normalized = impl.normalize_advantages(advantages, eps)
    assert normalized.tolist() == exact
    assert torch.autograd.grad(normalized.square().sum(), advantages)[0].isfinite().all()


def test_normalize_advantages_has_the_right_gradient():
    advantages = inputs("gae", (6,))["rewards"].requires_grad_()
    assert torch.autograd.gradcheck(lambda x: impl.normalize_advantages(x, 0.1), advantages)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", ["batch_major", "time_major"])
@pytest.mark.parametrize("kept", [(1, 5), (3, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("key", ["rewards", "values", "terminated"])
def test_an_input_that_is_broadcast(key, kept, layout, dtype, device):
    case = on_arrays(LAYOUTS[layout], inputs("vtrace", (3, 5), dtype, device=device))
    assert_matches_loop("vtrace", case | {key: case[key][: kept[0], : kept[1]].expand(3, 5)})
