"""The projection and the fused losses: their values, and their memory."""

import math

import pytest
import torch

import rlspec
from rlspec import impl
from rlspec.impl.kernels import dispatch, losses
from tests.kernels.rowwise_cases import (
    KERNELS,
    LAYOUTS,
    LOSSES,
    assert_keeps_nan_to_itself,
    assert_matches_plain,
    inputs,
    peak_bytes,
    poison_outputs,
    results,
)
from tests.kernels.scan_cases import DEVICES, TOLERANCE

pytestmark = pytest.mark.parametrize("device", DEVICES)
every_operator = pytest.mark.parametrize("name", KERNELS)
every_loss = pytest.mark.parametrize("name", LOSSES)


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    poison_outputs(monkeypatch)


@every_operator
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
def test_across_the_edges_of_blocks(name, dtype, device):
    for shape in [(2,), (1, 15), (15, 16), (16, 17), (17, 33), (2, 17, 8), (3, 130)]:
        assert_matches_plain(name, *inputs(name, shape, dtype, device))


@every_operator
def test_long_rows_with_no_end(name, device):
    length = 300 if name.startswith("lql") else 1100
    assert_matches_plain(name, *inputs(name, (2, length), torch.float32, device, ends=0, number=0.999))


@every_loss
def test_rows_of_one(name, device):
    assert_matches_plain(name, *inputs(name, (20, 1), device=device))


@every_operator
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_and_inputs_stay_as_they_were(name, layout, device):
    arrays, numbers = inputs(name, (5, 19), device=device)
    arrays = list(map(LAYOUTS[layout], arrays))
    before = [x.clone() for x in arrays]
    assert_matches_plain(name, arrays, numbers)
    assert all(map(torch.equal, arrays, before))


@every_operator
def test_an_empty_batch(name, device):
    assert_matches_plain(name, *inputs(name, (0, 4), device=device))


@every_loss
def test_empty_rows(name, device):
    assert_matches_plain(name, *inputs(name, (3, 0), device=device))


@every_operator
def test_other_arrays_take_the_dtype_of_the_first(name, device):
    arrays, numbers = inputs(name, (3, 5), device=device)
    assert_matches_plain(name, [arrays[0].float(), *arrays[1:]], numbers)


@every_operator
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_nan_stays_in_its_row_and_episode(name, dtype, device):
    assert_keeps_nan_to_itself(name, dtype, device)


def test_a_loss_past_float32_is_infinite(device):
    huge = torch.full((2, 3), 3e38, device=device)
    assert impl.quantile_huber_loss(huge, torch.zeros_like(huge), 10).item() == math.inf


@pytest.mark.parametrize("name", ["categorical_cross_entropy", "quantile_huber_loss", "lql_loss"])
def test_a_large_batch_loses_no_accuracy(name, device):
    arrays, numbers = inputs(name, (1, 4), torch.float32, device)
    loss = getattr(impl, name)
    repeated = [x.repeat(2**17, 1) for x in arrays]
    assert loss(*repeated, *numbers).item() == pytest.approx(loss(*arrays, *numbers).item(), rel=1e-6)


@pytest.mark.parametrize("discount", [1e-30, 1e-3, 0.3, 0.5, 0.9, 0.999, 1, 1.001, 40, -1])
def test_the_projection_keeps_mass_at_any_discount_and_shift(discount, device):
    (probs, rewards, _), support = inputs("categorical_projection", (200, 101), torch.float32, device)
    arrays = [probs, 4 * rewards, torch.full_like(rewards, discount)]
    found = results("categorical_projection", arrays, support)
    assert_matches_plain("categorical_projection", arrays, support, found)
    torch.testing.assert_close(found[0].sum(-1), probs.sum(-1), rtol=0, atol=1e-6)


def test_more_atoms_than_float32_can_count_are_refused(device):
    one = torch.ones(1, device=device)
    with pytest.raises(ValueError, match="use float64"):
        impl.categorical_projection(one.expand(1, 2**24 + 1), one, one, 0, 1)


@pytest.mark.slow
@every_operator
def test_plain_torch_is_right_across_its_blocks(name, device, monkeypatch):
    monkeypatch.setattr(dispatch, "is_transformed", lambda: True)
    monkeypatch.setattr(losses, "PARTNERS", 5)
    assert rlspec.check(getattr(impl, name), name, device=device, save=False).ok


def first_derivative(name, arrays, numbers):
    results(name, arrays, numbers)


def second_derivative(name, arrays, numbers):
    first = arrays[0].requires_grad_()
    loss = getattr(impl, name)(*arrays, *numbers)
    torch.autograd.grad(torch.autograd.grad(loss, first, create_graph=True)[0].square().sum(), first)


def derivative_of_each_row(name, arrays, numbers):
    torch.vmap(torch.func.grad(lambda *row: getattr(impl, name)(*row, *numbers)))(*arrays)


@pytest.mark.parametrize(
    ("name", "use"),
    [("categorical_projection", first_derivative)]
    + [
        (name, use)
        for name in ("quantile_huber_loss", "lql_loss")
        for use in (first_derivative, second_derivative, derivative_of_each_row)
    ],
)
def test_no_array_holds_every_pair(name, use, device):
    rows, length = 4, 768
    use(name, *inputs(name, (2, 3), torch.float32, device))
    arrays, numbers = inputs(name, (rows, length), torch.float32, device, ends=0)
    # Pairs would take at least a byte each, as a mask.
    assert peak_bytes(lambda: use(name, arrays, numbers), device) < rows * length**2


def test_the_memory_probe_sees_torch_and_numba(device):
    assert peak_bytes(lambda: torch.empty(2**20, device=device).numel(), device) >= 2**22
    row = inputs("lql_loss", (1, 4096), torch.float32)
    results("lql_loss", *row)
    # The Numba body holds sixteen lanes of each step, even for one row.
    assert peak_bytes(lambda: results("lql_loss", *row)) >= 16 * 4096 * 4
