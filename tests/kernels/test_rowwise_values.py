"""The projection and the fused losses where their bodies branch: hand-worked values, and sweeps of sizes."""

import math

import pytest
import torch

from rlspec import impl
from tests.kernels.rowwise_cases import (
    assert_matches_plain,
    inputs,
    poison_outputs,
    results,
)
from tests.kernels.scan_cases import DEVICES

PROJECTION, CROSS_ENTROPY = "categorical_projection", "categorical_cross_entropy"


class Values:
    """Tests that are small enough for Triton's interpreter too. A subclass gives `tensor`."""

    def test_the_projection_of_a_terminal_reward_is_clipped_to_the_support(self, tensor):
        rewards = tensor([-9, -1, -0.75, 0, 1.5, 2, 9])
        projected = impl.categorical_projection(tensor([[0.25] * 4] * 7), rewards, 0 * rewards, -1, 2)
        first, last = [1, 0, 0, 0], [0, 0, 0, 1]
        assert projected.tolist() == [
            first,
            first,
            [0.75, 0.25, 0, 0],
            [0, 1, 0, 0],
            [0, 0, 0.5, 0.5],
            last,
            last,
        ]

    @pytest.mark.parametrize("atoms", [2, 3, 21])
    @pytest.mark.parametrize("discount", [1, 0.5, 0.3, 0.02, 2.5, -1, -0.3])
    def test_the_projection_on_and_between_atoms_and_past_both_ends(self, atoms, discount, tensor):
        # One discount a call, since a tile looks as far as its smallest discount needs.
        rewards = tensor([-1e30, -atoms, -1.25, 0, 0.5, atoms - 1.5, 70, 1e30])
        discounts = torch.full_like(rewards, discount)
        probs = tensor(range(1, atoms + 1)).expand(len(rewards), atoms) / atoms**2
        assert_matches_plain(PROJECTION, [probs, rewards, discounts], [0, atoms - 1])

    def test_the_projection_of_a_nan_reward_is_nan_wherever_it_could_land(self, tensor):
        rewards = tensor([math.nan, math.nan, 0])
        projected = impl.categorical_projection(tensor([[0.25] * 4] * 3), rewards, tensor([0, 0.5, 1]), 0, 3)
        assert projected[:2].isnan().all()
        assert projected[2].tolist() == [0.25] * 4

    @pytest.mark.parametrize("level", [0, -1000, 1000])
    def test_cross_entropy_of_a_sure_target_an_empty_one_and_an_atom_ruled_out(self, level, tensor):
        logits = tensor([[1, 3, 0], [1, 1, 2], [2, 1, 1]]).log() + level
        targets = tensor([[1, 0, 0], [0, 0, 0], [0, 1, 1]])
        loss, gradient = results(CROSS_ENTROPY, [logits, targets], [])
        torch.testing.assert_close(loss, tensor(math.log(4)))
        torch.testing.assert_close(gradient, tensor([[-0.75, 0.75, 0], [0, 0, 0], [1, -0.5, -0.5]]) / 3)

    def test_cross_entropy_with_one_logit_far_above_the_rest_anywhere_in_a_long_row(self, tensor):
        peaks = tensor([[atom == peak for atom in range(130)] for peak in (0, 17, 63, 64, 129)])
        loss, gradient = results(CROSS_ENTROPY, [2000 * peaks - 1000, peaks.roll(1, -1)], [])
        torch.testing.assert_close((loss, gradient), (tensor(2000), (peaks - peaks.roll(1, -1)) / 5))

    def test_cross_entropy_of_a_row_with_no_target_ignores_its_logits(self, tensor):
        logits, targets = tensor([[math.nan, 0], [0, 0]]), tensor([[0, 0], [1, 0]])
        torch.testing.assert_close(impl.categorical_cross_entropy(logits, targets), tensor(math.log(2) / 2))

    def test_the_quantile_loss_inside_at_and_past_kappa(self, tensor):
        # The levels are 1/4 and 3/4. The errors are 0, -1/2, -2 and 1, 1/2, -1.
        loss, gradient = results("quantile_huber_loss", [tensor([[0, 1]]), tensor([[0, 0.5, 2]])], [1])
        torch.testing.assert_close(loss, tensor((1 / 8 + 3 / 2 + 1 / 2 + 1 / 8 + 3 / 2) / 4 / 3))
        torch.testing.assert_close(gradient, tensor([[-1.5 / 4, 1.5 / 4 - 3 / 4]]) / 3)

    @pytest.mark.parametrize("chunk_size", [1, 2, 3, 6])
    def test_lql_with_an_end_at_each_step_of_a_chunk(self, chunk_size, tensor):
        generator = torch.Generator().manual_seed(0)
        shapes = (12, 2, 4), (12, 4), (12, 4, 6)
        arrays = [tensor(torch.randn(x, generator=generator).tolist()) for x in shapes]
        flags = tensor([[[[0] * 6] * 4] * 12] * 2).bool()
        for row in range(12):
            flags[row // 6, row, 1, row % 6] = True
        assert_matches_plain("lql_chunked_loss", [*arrays, *flags], [0.9, 1.5, chunk_size])

    @pytest.mark.parametrize("ends", [[0, 0], [1, 0]], ids=str)
    def test_lql_with_one_term_or_none_in_a_mean(self, ends, tensor):
        flags = tensor([ends]).bool()
        for q in ([[-5, 5]], [[5, -5]]):
            arrays = [tensor(q), tensor([[1, 2]]), tensor([[0.5, 1]]), flags, flags & False]
            assert_matches_plain("lql_loss", arrays, [0.9, 1.5])

    def test_lql_with_every_chunk_broken_is_zero(self, tensor):
        ones, flags = tensor([[[1, 1]] * 3]), tensor([[[1, 0]] * 3]).bool()
        found = results("lql_chunked_loss", [ones.mT, ones[..., 0], ones, flags, flags], [0.9, 1.5, 2])
        assert not any(x.any() for x in found)


@pytest.mark.parametrize("device", DEVICES)
class TestOnEachDevice(Values):
    @pytest.fixture(autouse=True)
    def tensor(self, device, monkeypatch):
        poison_outputs(monkeypatch)
        return lambda numbers: torch.tensor(numbers, dtype=torch.float64, device=device)

    @pytest.mark.parametrize("atoms", [16, 47, 101, 256])
    def test_the_projection_at_every_shift_and_many_discounts(self, atoms, tensor):
        discounts = tensor([0.004, 0.07, 0.3, 0.5, 0.8, 0.94, 1, 1.1, 2, 30, -0.1, -0.9, -1, -3])
        rewards, discounts = torch.cartesian_prod(tensor(range(-60, 61)) * atoms / 43, discounts).T
        probs = (tensor(range(atoms)).sin() + 2).expand(len(rewards), atoms)
        assert_matches_plain(PROJECTION, [probs, rewards, discounts], [0, atoms - 1])

    @pytest.mark.parametrize("name", [PROJECTION, CROSS_ENTROPY, "quantile_huber_loss"])
    def test_each_count_of_vectors(self, name, device):
        for vectors in range(1, 35 if name == "quantile_huber_loss" else 70):
            arrays, numbers = inputs(name, (1 + vectors % 3, 16 * vectors - vectors % 2), device=device)
            if name == "quantile_huber_loss":
                arrays[1] = arrays[1][:, :2]
            assert_matches_plain(name, arrays, numbers)

    @pytest.mark.parametrize("samples", [1, 2, 255, 256, 257, 513])
    def test_the_quantile_loss_across_its_runs_of_targets(self, samples, device):
        (_, targets), numbers = inputs("quantile_huber_loss", (3, 513), device=device)
        assert_matches_plain("quantile_huber_loss", [targets[:, -5:], targets[:, :samples]], numbers)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_cross_entropys_softmax_is_right_to_the_last_bits_down_to_the_subnormals(dtype):
    limits = torch.finfo(dtype)
    # Each row's first logit is 0. Targets of 0 and a mean over 2^12 rows leave the other's softmax unrounded.
    x = torch.linspace(math.log(limits.tiny) - 50, 0, 2**12, dtype=dtype)
    targets = torch.tensor([2.0**12, 0], dtype=dtype).expand(len(x), 2)
    _, gradient = results(CROSS_ENTROPY, [torch.stack([0 * x, x], -1), targets], [])
    torch.testing.assert_close(
        gradient[:, 1].double(), x.double().sigmoid(), rtol=4 * limits.eps, atol=limits.tiny
    )
