import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

import rlspec
from rlspec import MDP, solve
from rlspec.auditing.kinds.faults import Fault
from rlspec.generate.mdps import Constraints, random_mdp
from rlspec.mdp import evaluate
from rlspec.search.costs import is_harmless
from rlspec.search.fixed_points import fixed_point, start_value
from rlspec.search.hints import BY_OPERATOR, OF_AGENTS, cost_command
from rlspec.search.rules import CORRECT, fault_names
from rlspec.spec import OPERATORS
from tests.search.claims import mean_target

# Leave with 3, or stay for 1 a step, which is worth 4.
STAY = MDP([[[(1, 0, 3, True)], [(1, 0, 1, False)]]], "3/4")


def right_target(rewards, next_q, terminated, truncated, gamma):
    return rewards + gamma * ~terminated * next_q.max(1)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        # A third of the steps are second steps, and time out: 1 + 3/4 * 2/3 * 3.
        ("time-out-as-terminal", (3, Fraction(5, 2))),
        ("terminal-bootstraps", (12, 10)),
        ("time-out-wins", (4, 4)),
        ("terminal-unpaid", (0, 4)),
        ("rewards-clipped", (1, 4)),
        ("actions-averaged", (3, Fraction(17, 5))),
    ],
)
def test_fixed_points_by_hand(rule, expected):
    assert fixed_point(STAY, rule, time_limit=2) == (expected,)


def test_a_rule_that_diverges_has_no_fixed_point():
    assert fixed_point(STAY, "undiscounted") is None
    assert fixed_point(STAY, lambda rewards, next_q: rewards + 2 * next_q.max(1)) is None


@pytest.mark.parametrize("seed", range(10))
def test_the_right_target_settles_at_q_star(seed):
    mdp = random_mdp(seed, Constraints(max_states=4))
    assert fixed_point(mdp, CORRECT, time_limit=3) == solve(mdp).q_values
    assert np.allclose(
        fixed_point(mdp, right_target), np.array(solve(mdp).q_values, float), rtol=0, atol=1e-8
    )


@pytest.mark.parametrize("fault", fault_names())
def test_every_known_fault_has_a_cost(fault):
    found = rlspec.refute(fault, 2, 2, cases=200)
    learned = evaluate(found.mdp, found.facts["learned policy"]).values
    regret = start_value(found.mdp, solve(found.mdp).values) - start_value(found.mdp, learned)
    assert found.facts["regret"] == regret > 0
    assert all(
        q[a] == max(q) for q, a in zip(found.facts["learned Q"], found.facts["learned policy"], strict=True)
    )


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_a_users_wrong_target_has_an_exact_regret(arrays):
    regret = rlspec.refute(is_harmless(mean_target, arrays=arrays), cases=200).facts["regret"]
    assert isinstance(regret, Fraction)
    assert regret > 0


def test_a_users_right_target_has_none():
    assert rlspec.refute(is_harmless(right_target), cases=300).verdict == "survived"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda rewards, td: rewards, "takes 'td'"),
        (lambda rewards: rewards[:, None], "one float64 for each"),
        (lambda rewards: rewards * np.nan, "NaN"),
        (lambda q: q.max(1) + 1, "nothing was tested"),
    ],
)
def test_a_broken_target_is_an_error(target, message):
    with pytest.raises(ValueError, match=message):
        rlspec.refute(is_harmless(target), 1, 2, cases=10)


def test_hints_join_real_faults_to_real_rules():
    known = {(name, fault.name) for name, record in OPERATORS.items() for fault in record.faults}
    assert set(BY_OPERATOR) <= known
    assert set(OF_AGENTS) <= set(Fault.__members__)
    known |= {("dqn", fault.name) for fault in Fault}
    commands = {cost_command(*pair) for pair in known} - {None}
    assert commands <= {f"rlspec refute {name}" for name in fault_names()}
    assert cost_command("gae", "time-out-as-terminal") == "rlspec refute time-out-as-terminal"
    assert cost_command("gae", "trace-without-lam") is None


def test_hints_import_nothing_heavy():
    script = "import sys, rlspec.search.hints; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
