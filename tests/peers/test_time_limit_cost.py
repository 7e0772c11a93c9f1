"""SB3's DQN really learns the worse policy that the search predicts, and only with the fault."""

import runpy
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rlspec

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("stable_baselines3")
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "time_limit_cost.py"))
    return SimpleNamespace(**names, found=names["counterexample"]())


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_only_the_faulty_dqn_has_regret(example, seed):
    mdp, facts, limit = example.found.mdp, example.found.facts, example.found.inputs["time_limit"]
    right, faulty = (example.learned_q(mdp, limit, handled, seed) for handled in (True, False))
    assert right == pytest.approx(np.array(rlspec.solve(mdp).q_values, float), abs=0.05)
    assert example.regret(mdp, right) == 0
    assert tuple(faulty.argmax(axis=1)) == facts["learned policy"]
    assert example.regret(mdp, faulty) == facts["regret"] > Fraction(1, 4)
