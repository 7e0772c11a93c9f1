"""The search in plain torch: the sweeps and linear solves that it takes, when it stops, and its measures."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from rlspec.impl.kernels.solve import models, plain
from tests.kernels.spies import spy
from tests.kernels.test_solve import KINDS, model

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
every_layout = pytest.mark.parametrize(
    "layout", [torch.clone, lambda x: x.flatten(0, 1).to_sparse_csr()], ids=["dense", "sparse"]
)


def doubles(numbers):
    return torch.tensor(numbers, dtype=torch.float64)


@pytest.fixture
def search(monkeypatch):
    """`plain.search`, with the rounds of sweeps and the linear solves that it took."""

    def counted(transitions, rewards, gamma, goal=0.0, direct=True, alpha=0.0, stalled=None):
        with monkeypatch.context() as patch:
            sweeps, solves = spy(patch, plain, "_swept"), spy(patch, plain, "greedy_values")
            found = plain.search(transitions, rewards, gamma, goal, direct, alpha, stalled)
        return SimpleNamespace(**found._asdict(), work=(sweeps.call_count, solves.call_count))

    return counted


def loops(size, *batch):
    """Every state pays 1 and stays. At gamma 1/2 it is worth 2, and the first residual is 1/2."""
    rewards = torch.ones(*batch, size, 1, dtype=torch.float64)
    return rewards[..., None] * torch.eye(size)[:, None], rewards


def script(monkeypatch, step, size, residuals, gamma=0.5):
    """Make a step on `loops` leave these residuals in turn."""
    values = [((1 - doubles(x)) / (1 - gamma)).expand(size) for x in residuals]
    monkeypatch.setattr(plain, step, Mock(side_effect=values))


@every_layout
def test_the_measures_of_values_that_are_good_enough_at_once(search, layout):
    # The second state's barred action has the heaviest row, which must not count.
    transitions = doubles([[[0.25, -0.5], [0, 0.5]], [[0, 0.25], [3, 0]]])
    rewards = doubles([[-9, -8], [2, -math.inf]])
    found = search(layout(transitions), rewards, 0.5, goal=0.5)
    assert (found.values.tolist(), found.policy.tolist(), found.work) == ([-8, 2], [1, 0], (0, 0))
    assert found.measures.tolist() == [0.5, 8, 0.75, 2]


def test_soft_values_are_measured_against_alpha_even_where_they_are_zero(search):
    found = search(torch.zeros(1, 1, 1).double(), torch.zeros(1, 1).double(), 0.5, alpha=3.0)
    assert found.measures.tolist() == [0, 3, 0, 1]


def test_a_soft_search_starts_from_the_soft_maximum_of_the_rewards(search):
    found = search(torch.zeros(1, 2, 1).double(), torch.zeros(1, 2).double(), 0.5, alpha=3.0)
    assert (found.values.item(), found.work) == (pytest.approx(3 * math.log(2)), (0, 0))


@pytest.mark.parametrize(("mass", "reward"), [(2, 1), (3, 1), (1, 1.5e308), (1, math.nan)])
def test_no_step_is_spent_on_values_that_cannot_be_finite(search, mass, reward):
    transitions, rewards = loops(2)
    assert search(mass * transitions, reward * rewards, 0.5).work == (0, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_mdp_takes_the_steps_of_policy_iteration(search, kind):
    (transitions, rewards), states, policies = model(kind, 32), torch.arange(32), []
    values = rewards.amax(-1)
    while (policy := (rewards + 0.9 * transitions @ values).argmax(-1).tolist()) not in policies:
        policies.append(policy)
        system = torch.eye(32) - 0.9 * transitions[states, policy]
        values = torch.linalg.solve(system, rewards[states, policy])
    found = search(transitions, rewards, 0.9, goal=1e-10)
    assert (found.policy.tolist(), found.work) == (policy, (0, len(policies)))


def test_values_that_sweeps_gave_up_on_go_straight_to_a_solve(search):
    transitions, rewards = loops(40)
    assert search(transitions, rewards, 0.5, stalled=rewards[:, 0]).work == (0, 1)
    assert search(transitions, rewards, 0.5, stalled=2 * rewards[:, 0]).work == (0, 0)


@every_layout
@pytest.mark.parametrize("alpha", [0.0, 0.05])
@pytest.mark.parametrize("offset", [-2, 0])
@pytest.mark.parametrize("kind", ["uniform", "garnet"])
def test_a_chain_that_mixes_takes_a_few_rounds_however_near_gamma_is_to_1(
    search, layout, kind, offset, alpha
):
    transitions, rewards = model(kind, 20)
    found = search(layout(transitions), rewards + offset, 0.9999, 1e-6, direct=False, alpha=alpha)
    assert found.measures[0] <= 1e-6
    assert found.work <= ({"uniform": 4, "garnet": 9}[kind], 0)


@every_layout
@pytest.mark.parametrize("alpha", [0.0, 0.01])
@pytest.mark.parametrize("reward", [-4, 0.125])
def test_an_error_that_is_one_constant_goes_in_one_round(search, layout, reward, alpha):
    # Each state has one good action, and the others end the episode at other rates.
    good = torch.eye(3, dtype=torch.float64)[[2, 0, 1, 2]]
    transitions = (0.25 + 0.5 * good)[..., None].expand(4, 3, 4) / 4
    found = search(layout(transitions), reward - 50 * (1 - good), 0.99, 1e-12, direct=False, alpha=alpha)
    assert found.work == (1, 0)
    torch.testing.assert_close(found.values, doubles([reward / (1 - 0.99 * 0.75)] * 4))


def test_a_soft_round_allows_for_the_rate_at_which_its_whole_policy_ends():
    # One action stays and the other ends. Equal in q, each is taken half the time.
    transitions, rewards, q = doubles([[[1], [0]]]), doubles([[3, 1]]), doubles([[0, 0]])
    values = plain._swept(transitions, rewards, doubles([[0.1, 1]]), q, doubles([0]), 0.9, 1.0)
    assert values.item() == pytest.approx((2 + math.log(2)) / (1 - 0.9 / 2), rel=1e-12)


@every_layout
def test_a_chain_that_swings_is_calmed_in_two_rounds(search, layout):
    transitions, rewards = doubles([[[0, 1]], [[1, 0]]]), doubles([[1], [-1]])
    assert search(layout(transitions), rewards, 0.9999, 1e-8, direct=False).work == (2, 0)


@pytest.mark.parametrize(
    ("changes", "stepped"),
    [([1, 2], [2, 2.5]), ([-1, -2], [-3.5, -4]), ([-1, 2], [-0.5, 1]), ([0, -2], [0, -1])],
)
def test_a_round_ends_on_the_least_constant_that_all_changes_share_and_half_the_rest(changes, stepped):
    values = doubles([[10, 20], [0, 0]])
    shifted = plain._shifted(values, values + doubles([changes, [0, 0]]), doubles([[0.5, 0.5]] * 2))
    assert (shifted - values).tolist() == [stepped, [0, 0]]


@pytest.mark.parametrize(("size", "sweeps"), [(32, 0), (33, 1), (63, 1), (64, 2), (128, 3)])
def test_slow_sweeps_give_way_once_they_have_cost_as_much_as_a_solve(search, size, sweeps, monkeypatch):
    script(monkeypatch, "_swept", size, [0.45, 0.4, 0.36, 0.32])
    assert search(*loops(size), 0.5, goal=1e-3).work == (sweeps, 1)


@pytest.mark.parametrize(("goal", "work"), [(2**-13, (3, 0)), (2**-14, (1, 1))])
def test_sweeps_go_on_if_at_their_rate_they_will_soon_be_done(search, goal, work, monkeypatch):
    script(monkeypatch, "_swept", 40, [2**-5, 2**-9, 2**-13])
    assert search(*loops(40), 0.5, goal).work == work


def test_once_begun_solves_go_on_however_fast_the_residual_falls(search, monkeypatch):
    script(monkeypatch, "_swept", 40, [0.4])
    script(monkeypatch, "greedy_values", 40, [1e-4, 0])
    assert search(*loops(40), 0.5, goal=1e-5).work == (1, 2)


@every_layout
def test_a_sparse_model_or_value_iteration_is_never_solved(search, layout):
    transitions, rewards = model("cycles", 12)
    transitions = layout(transitions)
    sweeps, solves = search(transitions, rewards, 0.95, 1e-9, direct=models.is_sparse(transitions)).work
    assert (sweeps > 2, solves) == (True, 0)


@pytest.mark.parametrize(
    ("residuals", "sweeps"),
    [
        # Far from rounding, news may need a pass over the 3 states and a horizon of 4 steps to show.
        ([0.25] * 20, 1 + 8),
        ([0.25] + [0.5, 0.375] * 10, 1 + 8),
        ([0.25] * 8 + [0.125] * 20, 9 + 8),
        ([2**-41] * 20, 1 + 8),
        # Within 256 units in the last place of the values, it may be rounding already.
        ([3 * 2**-44] * 20, 1 + 5),
        ([2**-47] * 20, 1 + 5),
        # Within 4, it is.
        ([3 * 2**-50] * 20, 1),
    ],
)
def test_sweeps_stop_when_the_residual_has_long_set_no_record(search, residuals, sweeps, monkeypatch):
    script(monkeypatch, "_swept", 3, residuals, gamma=0.75)
    assert search(*loops(3), 0.75, direct=False).work == (sweeps, 0)


@pytest.mark.parametrize(
    ("residuals", "solves"),
    [
        ([0.25] * 20, 2),
        ([[0.25, 0.75], [0.75, 0.25]] * 10, 3),
        # The worst state does not improve, but the other does.
        ([[2, 1.5], [2, 1.25], [2, 1], [2, 1]], 4),
    ],
)
def test_solves_stop_when_no_state_sets_a_record(search, residuals, solves, monkeypatch):
    script(monkeypatch, "greedy_values", 2, residuals)
    assert search(*loops(2), 0.5).work == (0, solves)


@pytest.mark.parametrize("alpha", [0.0, 0.1])
@pytest.mark.parametrize("direct", [False, True])
def test_each_mdp_of_a_batch_stops_by_itself_on_its_own_device(search, direct, alpha):
    transitions, rewards = model("leaking", 5, 2, 2)
    rewards[0] *= 1e-4
    with torch.device("meta"):
        together = search(transitions, rewards, 0.9, 1e-3, direct, alpha)
    for place in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        alone = search(transitions[place], rewards[place], 0.9, 1e-3, direct, alpha)
        torch.testing.assert_close(together.values[place], alone.values, rtol=0, atol=1e-13)
        torch.testing.assert_close(together.measures[place], alone.measures, rtol=0, atol=1e-13)
        assert torch.equal(together.policy[place], alone.policy)


@every_layout
def test_a_round_of_sweeps_carries_a_reward_several_states_along_a_corridor(search, layout):
    transitions = torch.diag(torch.ones(39, dtype=torch.float64), 1)[:, None]
    transitions, rewards = layout(transitions), torch.eye(40, dtype=torch.float64)[:, -1:]
    sweeps = plain.SPARSE_SWEEPS if models.is_sparse(transitions) else plain.CHAIN_SWEEPS
    found = search(transitions, rewards, 0.5, goal=0.25, direct=False)
    assert found.work == (1, 0)
    # The start, the round's own backup, and its sweeps.
    assert found.values.count_nonzero() == 2 + sweeps


def test_a_linear_solve_takes_rewards_of_another_dtype():
    values = plain.discounted_sum(doubles([[0, 1], [0, 1]]), torch.tensor([3.0, 1]), 0.5)
    torch.testing.assert_close(values, doubles([4, 2]))
