"""Solutions worked by hand, gamma = 1, and the float64 certificates."""

import subprocess
import sys
from fractions import Fraction as F

import numpy as np
import pytest

from rlspec.mdp import MDP, IllPosed, NotCertified, evaluate, families, loops, solve, value_iteration


def undiscounted(*states):
    """Each action is (next state, or None to terminate; reward)."""
    return MDP([[[(1, to or 0, reward, to is None)] for to, reward in actions] for actions in states], 1)


def test_two_states_by_hand():
    mdp = MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], ["1/2", "1/2"]]], [[1, 0], [2, 4]], "1/2")
    solution = solve(mdp)
    assert (solution.values, solution.policy) == ((F(16, 5), F(32, 5)), (1, 1))
    assert solution.q_values == ((F(13, 5), F(16, 5)), (F(26, 5), F(32, 5)))
    assert solution.exact
    assert evaluate(mdp, [0, 0]).values == (2, 4)
    assert evaluate(mdp, [[0.5, 0.5], 0]).values == (2, 4)


def test_a_difference_below_float64_decides_the_policy():
    rewards = [[1, 1 + F(1, 10**40)]] * 70
    transitions = np.eye(70, dtype=int)[:, None].repeat(2, axis=1)
    assert solve(MDP.from_arrays(transitions, rewards, 0.9)).policy == (1,) * 70


@pytest.mark.parametrize(
    ("mdp", "values", "policy"),
    [
        # Waiting ties with leaving in Q, and never collects the reward.
        (undiscounted([(0, 0), (None, 1)]), (1,), (1,)),
        # -1 satisfies the Bellman equation too, but waiting for ever is free.
        (undiscounted([(None, -1), (0, 0)]), (0,), (1,)),
        (undiscounted([(1, 0), (None, -1)], [(None, -2), (0, 0)]), (0, 0), (0, 1)),
        # A loop that pays on the way and loses overall.
        (undiscounted([(1, 1), (None, 0)], [(0, -2), (None, 0)]), (1, 0), (0, 1)),
        # An absorbing state, as arrays have.
        (undiscounted([(0, -1), (1, 3)], [(1, 0), (1, 0)]), (3, 0), (1, 0)),
    ],
)
def test_gamma_1(mdp, values, policy):
    solution = solve(mdp)
    assert (solution.values, solution.policy) == (values, policy)


@pytest.mark.parametrize(
    ("mdp", "message"),
    [
        (undiscounted([(1, 5), (None, 0)], [(None, 0), (1, 1)]), "state 1, action 1: .* gains without bound"),
        (undiscounted([(None, 0)], [(2, 7)], [(2, -1)]), "state 2, action 0: .* no policy can end"),
        (undiscounted([(None, 0), (1, -1)], [(0, 1), (None, 0)]), "state 1, action 0: .* cancel"),
    ],
)
def test_endless_rewards_name_the_state_and_action(mdp, message):
    with pytest.raises(IllPosed, match=message):
        solve(mdp)
    with pytest.raises(NotCertified):
        solve(mdp, exact=False)


def test_evaluating_a_policy_that_never_ends():
    mdp = undiscounted([(1, 2), (0, -1)], [(1, 0), (None, 3)])
    assert evaluate(mdp, [0, 0]).values == (2, 0)
    with pytest.raises(IllPosed, match=r"state 0, action 1: .* under this policy"):
        evaluate(mdp, [1, 0])


@pytest.mark.parametrize("policy", [[0], [0, 2], [0, [0.5, 0.6]], [0, [1]], [0, 0.5]])
def test_bad_policies(policy):
    with pytest.raises(ValueError, match=r"covers 1 states|in state 1"):
        evaluate(families.chain(2), policy)


def test_value_iteration_reaches_its_tolerance_or_raises():
    mdp = MDP.from_arrays([[[1]]], [[1]], 0.999)
    solution = value_iteration(mdp, "1/100")
    assert 0 < 1000 - solution.values[0] <= solution.certificate.error_bound <= F(1, 100)
    assert not solution.exact
    with pytest.raises(NotCertified, match="250 sweeps"):
        value_iteration(mdp, "1/100", max_iterations=250)


@pytest.mark.parametrize(
    "mdp",
    [
        families.garnet(80, gamma=0.99999),
        families.riverswim(80, gamma=0.9999),
        families.cliff(8, 10, slip=0.2),
        families.gridworld(["S" + "." * 8] + ["..H...H.."] * 7 + ["." * 8 + "G"], gamma=0.999),
    ],
)
def test_float64_is_within_its_bound(mdp):
    uniform = np.full((mdp.n_states, mdp.n_actions), 1 / mdp.n_actions)
    for run in (solve, lambda mdp, **options: evaluate(mdp, uniform, **options)):
        truth, rounded = run(mdp), run(mdp, exact=False)
        error = max(abs(F(a) - b) for a, b in zip(rounded.values, truth.values, strict=True))
        assert error <= rounded.certificate.error_bound <= 1e-6 * max(1, *map(abs, truth.values))


def test_large_mdps_are_solved_in_float64_and_say_so():
    mdp = families.garnet(5000)
    solution = solve(mdp, tol=1e-10)
    assert not solution.exact
    assert solution.certificate.error_bound <= 1e-10
    with pytest.raises(NotCertified, match="only to"):
        solve(mdp, tol=1e-20)
    with pytest.raises(ValueError, match="limited to 3,000 states"):
        solve(mdp, exact=True)


def test_a_huge_penalty_on_an_action_costs_no_accuracy():
    transitions, rewards = families.garnet(400).to_arrays()
    rewards[:, 0] = -1e30
    masked = solve(MDP.from_arrays(transitions, rewards, 0.9))
    removed = solve(MDP.from_arrays(transitions[:, 1:], rewards[:, 1:], 0.9))
    assert masked.certificate.error_bound < 1e-7
    assert np.allclose(masked.values, removed.values, rtol=0, atol=1e-7)
    rewards[:, 1:] = 0
    assert not solve(MDP.from_arrays(transitions, rewards, 0.9), tol=1e-12).values.any()


def roaming(side, gamma):
    """A grid with no end and random rewards, in which several places are worth circling."""
    transitions, rewards = families.gridworld(["S" * side] * side).to_arrays(sparse=True)
    return MDP.from_arrays(transitions, np.random.default_rng(0).integers(100, size=rewards.shape) / 8, gamma)


def leaking(n_states, gamma):
    transitions, rewards = families.garnet(n_states).to_arrays()
    return MDP.from_arrays(transitions, rewards - 0.25, gamma, terminated=np.arange(n_states) == 1)


HARD = {
    "costly grid": lambda gamma: families.cliff(7, 9, slip="2/3", gamma=gamma),
    "cycles": lambda gamma: families.garnet(60, 2, 1, gamma=gamma),
    "leaking": lambda gamma: leaking(60, gamma),
    "roaming": lambda gamma: roaming(7, gamma),
    "one state": lambda gamma: families.chain(1, gamma=gamma),
}


@pytest.mark.parametrize("gamma", [0, 0.9, 0.9999])
@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("tol", [None, 0.25])
def test_each_kind_of_step_keeps_to_the_certificate(name, gamma, tol):
    mdp = HARD[name](gamma)
    truth, found = solve(mdp).values, solve(mdp, exact=False, tol=tol)
    bound, earned = found.certificate.error_bound, evaluate(mdp, found.policy).values
    assert max(abs(F(a) - b) for a, b in zip(found.values, truth, strict=True)) <= bound <= (tol or 1e-3)
    assert max(b - a for a, b in zip(earned, truth, strict=True)) <= found.certificate.regret_bound
    assert np.allclose(found.q_values.max(axis=1), found.values, rtol=0, atol=bound)


@pytest.mark.parametrize("name", ["costly grid", "leaking", "roaming"])
def test_python_numba_and_threads_give_the_same_bits(name, monkeypatch):
    answers = []
    for budget, threads in [(10**12, 1), (0, 1), (0, 3)]:
        monkeypatch.setattr(loops, "threads_for", lambda _, threads=threads: threads)
        monkeypatch.setattr(loops, "_outcomes_left", budget)
        found = solve(HARD[name](0.999), exact=False)
        answers.append((found.values.tobytes(), found.q_values.tobytes(), found.policy, found.certificate))
    assert answers[0] == answers[1] == answers[2]


def test_a_small_solve_loads_neither_numba_nor_scipy():
    script = """
import sys
from rlspec.mdp import families, solve
solve(families.garnet(100)), solve(families.garnet(1000)), solve(families.cliff(20, 20, gamma=0.99))
sys.exit(" ".join({"numba", "scipy", "torch"} & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_gamma_near_1_is_certified_by_the_spread_of_the_values_not_their_size():
    found = solve(families.garnet(400, gamma=0.9999), tol=1e-8)
    assert found.values.min() > 5000
    assert found.certificate.error_bound <= 1e-8


@pytest.mark.parametrize(
    ("mdp", "most_rounds"),
    [
        (lambda: families.cliff(4, 2000, gamma=0.9999), 20),
        (lambda: families.riverswim(2000, gamma=0.9999), 80),
        (lambda: leaking(2000, 0.9999), 40),
    ],
)
def test_slow_mixing_takes_few_rounds(mdp, most_rounds):
    assert solve(mdp()).certificate.iterations <= most_rounds


def test_terminal_states_are_worth_exactly_0_in_float64():
    assert solve(families.cliff(30, 30, slip=0.2, gamma=0.99)).values[-1] == 0


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_actions_of_a_large_mdp_are_checked_in_bulk(form):
    mdp = families.garnet(400)
    best = solve(mdp)
    assert np.allclose(evaluate(mdp, form(best.policy)).values, best.values, rtol=0, atol=1e-6)
    with pytest.raises(ValueError, match="in state 399"):
        evaluate(mdp, form([0] * 399 + [3]))


def test_an_mdp_does_not_share_its_arrays():
    transitions, rewards = families.garnet(400).to_arrays(sparse=True)
    mdp = MDP.from_arrays(transitions, rewards, 0.9)
    before = solve(mdp).values
    for matrix, paid in ((transitions, rewards), mdp.to_arrays(sparse=True)):
        matrix.data[:], matrix.indices[:], paid[:] = 0, 0, 0
    assert np.array_equal(solve(mdp).values, before)


def test_a_tol_beyond_float64_and_a_garnet_of_wide_rows():
    mdp = families.garnet(150, 2, 150)
    assert (mdp.to_arrays()[0] > 0).all()
    assert solve(mdp, exact=False, tol="1e999").certificate.iterations == 1
