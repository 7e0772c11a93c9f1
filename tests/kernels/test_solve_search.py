"""The search's bodies by themselves: the measures behind the error bound, and what a round achieves."""

import math

import pytest
import torch

from rlspec.impl.kernels.solve import cpu
from tests.kernels.test_solve import KINDS, model


def search(transitions, rewards, gamma=0.9, goal=0.0, direct=True, alpha=0.0, body=cpu):
    values, policy, measures = body.search(transitions, rewards, gamma, goal, direct, alpha)
    return values, policy, *measures.unbind(-1)


def q_values(transitions, rewards, values, gamma=0.9):
    return rewards + gamma * (transitions @ values[..., None, :, None])[..., 0]


class Search:
    """Tests of any body of the search, small enough for Triton's interpreter."""

    body = cpu

    def search(self, *arguments, **options):
        return search(*arguments, **options, body=self.body)

    def one_round(self, transitions, rewards, gamma, direct=False):
        """The values and residual at a goal that the first guess only just misses."""
        first = self.search(transitions, rewards, gamma, math.inf)[2].item()
        values, _, residual, *_ = self.search(transitions, rewards, gamma, 0.99 * first, direct)
        return values, residual

    def assert_measures_its_values(self, kind, size, direct, alpha=0.0):
        transitions, rewards = model(kind, size, 2)
        # Some entries are negative, all values are, and the heaviest row is barred.
        transitions, rewards = transitions * rewards[..., None].abs() * 0.9, rewards - 2
        transitions[..., ::3] *= -0.1
        transitions[:, 0, 0], rewards[:, 0, 0] = 50 * transitions[:, 0, 0], -math.inf
        for goal in (math.inf, 1e-2, 1e-11):
            values, policy, residual, largest, mass, _ = self.search(
                transitions, rewards, 0.9, goal, direct, alpha
            )
            q = q_values(transitions, rewards, values)
            backup = alpha * (q / alpha).logsumexp(-1) if alpha else q.amax(-1)
            masses = transitions.abs().sum(-1).flatten(1)[:, 1:]
            due = [x.abs().amax(-1) for x in (backup - values, values, masses)]
            torch.testing.assert_close([residual, largest, mass], due, rtol=0, atol=1e-13)
            assert (residual <= goal).all()
            assert torch.equal(policy, q.argmax(-1))

    def test_the_first_guess_is_the_best_reward_and_a_tie_goes_to_the_lowest_action(self):
        rewards = torch.tensor([[-3.0, -2, -2], [1, 1, 0]])
        values, policy, *_ = self.search(torch.full((2, 3, 2), 0.5).double(), rewards, goal=math.inf)
        assert (values.tolist(), policy.tolist()) == ([-2, 1], [1, 0])

    @pytest.mark.parametrize("direct", [False, True])
    @pytest.mark.parametrize("rewards", [[0.01, 0.03], [-0.01, -0.03], [-1, 3], [100, 300]], ids=str)
    @pytest.mark.parametrize("mass", [1, 0.75])
    def test_one_round_solves_a_chain_that_mixes_at_once(self, rewards, mass, direct):
        paid = torch.tensor(rewards, dtype=torch.float64)
        values, _ = self.one_round(torch.full((2, 1, 2), mass / 2).double(), paid[:, None], 0.99, direct)
        torch.testing.assert_close(values, paid + paid.mean() * 0.99 * mass / (1 - 0.99 * mass))

    def test_a_state_with_every_action_barred_still_names_an_action(self):
        transitions, rewards = model("uniform", 5)
        assert self.search(transitions, rewards - math.inf)[1].tolist() == [0] * 5

    def test_one_round_calms_a_chain_that_swings(self):
        swap = torch.eye(2).flip(0)[:, None].double()
        assert self.one_round(swap, torch.tensor([[1.0], [-1]]), 0.999)[1] < 1e-3

    @pytest.mark.parametrize("sign", [1, -1])
    @pytest.mark.parametrize("worst", range(3))
    def test_one_round_leaves_a_lower_bound_that_is_exact_in_the_worst_state(self, sign, worst):
        stays = torch.tensor([1, 0.97, 0.99], dtype=torch.float64).roll(worst)
        rewards = sign * torch.tensor([1, 1.1, 1.2], dtype=torch.float64).roll(worst)
        values, _ = self.one_round(stays.diag()[:, None], rewards[:, None], 0.95)
        assert (rewards / (1 - 0.95 * stays) - values).min().item() == pytest.approx(0, abs=1e-12)

    @pytest.mark.parametrize("direct", [False, True])
    def test_a_far_reward_is_found_though_the_residual_barely_falls(self, direct):
        # Staying pays a little, and walking on to the last state pays well.
        states = torch.arange(12)
        transitions = torch.eye(12).double()[torch.stack([states, (states + 1).clamp(max=11)], -1)]
        rewards = torch.tensor([[0.01, 0]] * 11 + [[1, 1]])
        values = self.search(transitions, rewards, 0.9, 1e-9, direct)[0]
        torch.testing.assert_close(values, 10 * 0.9 ** (11 - states.double()))

    def test_sweeps_go_on_while_the_residual_works_its_way_back_down(self):
        # The first round shifts both states by the first's value, which is ten times the second's.
        stays = torch.tensor([1, 0.99], dtype=torch.float64)
        assert self.search(stays.diag()[:, None], -torch.ones(2, 1), 0.999, 0.5, False)[2] <= 0.5

    @pytest.mark.parametrize(("gamma", "mass"), [(0.5, 2), (0.5, 3)])
    def test_a_model_that_does_not_contract_is_left_at_the_first_guess(self, gamma, mass):
        values, _, *measures, _ = self.search(torch.full((1, 1, 1), mass).double(), torch.ones(1, 1), gamma)
        assert [x.item() for x in (values, *measures)] == [1, gamma * mass, 1, mass]


class TestNumba(Search):
    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize("size", [1, 5, 16, 35, 100])
    @pytest.mark.parametrize(("direct", "alpha"), [(True, 0.0), (False, 0.0), (True, 0.3)])
    def test_the_measures_are_those_of_the_values_returned(self, kind, size, direct, alpha):
        self.assert_measures_its_values(kind, size, direct, alpha)


def with_entries(size, counts):
    """Each pair reaches the last states, as many as its count."""
    weights = (torch.arange(size).flip(0) < torch.tensor(counts)[..., None]).double()
    return weights / weights.sum(-1, keepdim=True).clamp(min=1), torch.arange(size * 2.0).view(size, 2).sin()


@pytest.mark.parametrize("size", [96, 113])
@pytest.mark.parametrize("longest", [0, 100, -1])
def test_a_sparse_row_goes_through_as_many_additions_as_it_has_entries(size, longest):
    counts = [pair % 3 for pair in range(2 * size)]
    counts[longest] = 40
    assert search(*with_entries(size, [counts[k : k + 2] for k in range(0, 2 * size, 2)]))[-1] == 40


@pytest.mark.parametrize(("size", "count"), [(1, 1), (16, 16), (17, 1), (95, 1), (96, 8), (130, 130)])
def test_a_dense_row_goes_through_an_addition_a_vector_and_four_across_the_lanes(size, count):
    terms = search(*with_entries(size, [[count] * 2] * size))[-1].item()
    assert terms in {math.ceil(size / 16) + 4, size // 16 + 5}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_models_on_both_sides_of_being_listed_share_a_batch(dtype):
    # There is room to list eight entries a pair, less a vector.
    counts = [[[1, 1]] * 96, *([[8, 8]] * 94 + [[8, 0], [0, last]] for last in (1, 8, 24, 40)), [[2, 1]] * 96]
    transitions, rewards = map(torch.stack, zip(*(with_entries(96, x) for x in counts), strict=True))
    transitions = transitions.to(dtype)
    values = search(transitions, rewards)[0]
    backup = q_values(transitions.double(), rewards, values).amax(-1)
    torch.testing.assert_close(values, backup, rtol=0, atol=1e-13)


@pytest.mark.parametrize(("size", "solved"), [(256, True), (257, False)])
def test_a_slow_chain_is_solved_directly_or_left_to_lapack(size, solved):
    arrays = model("cycles", size, n_actions=1)
    assert (search(*arrays, 0.9999, 1e-6)[2] < 1e-10) == solved


def test_sweeps_alone_serve_a_large_model_that_mixes_fast():
    assert search(*model("garnet", 257), 0.99, 1e-9)[2] <= 1e-9


@pytest.mark.parametrize("alpha", [0.0, 0.3])
@pytest.mark.parametrize("action", range(3))
def test_a_nan_in_any_action_makes_the_residual_nan(action, alpha):
    transitions, rewards = model("uniform", 4)
    rewards[1, action] = math.nan
    assert search(transitions, rewards, alpha=alpha)[2].isnan()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("direct", "alpha"), [(True, 0.0), (False, 0.0), (True, 0.01)])
def test_with_no_goal_a_search_ends_where_rounding_stops_it(kind, direct, alpha):
    transitions, rewards = model(kind, 12, 40)
    # Rewards about zero keep the values small beside their rounding.
    *_, residual, _, _, _ = search(
        transitions, rewards - rewards.amax(-1).mean(-1)[:, None, None], 0.99, 0.0, direct, alpha
    )
    assert residual.max() < 1e-12


def test_a_singular_system_gives_infinite_values():
    ones = torch.ones(1, 1, dtype=torch.float64)
    assert cpu.policy_values(2 * ones[None], ones, ones, 0.5).item() == math.inf
