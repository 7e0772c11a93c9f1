"""Single steps of the tabular bodies, at the ties and extremes that a random run never meets."""

import math

import numpy as np
import pytest
import torch

from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.agents.optimiser import NonFiniteError
from rlspec.impl.kernels.tabular import draws
from rlspec.impl.kernels.tabular.numba_body import sweep_in_order
from tests.agents.test_many_mdps import mdps
from tests.kernels.fences import SIDES, fence_outputs, fenced

every_learner = pytest.mark.parametrize("kind", [QLearningRuns, StormRuns])
# The draws of the first step of a lone run.
FIRST = draws.uniforms(QLearningRuns(*mdps(1)).keys, 0)[:, 0].tolist()


def two_states(kind, stay, restart_in_0, actions=2, **settings):
    """Any action leads to state 0 with probability `stay`, and is paid 1."""
    transitions, start = (torch.tensor([p, 1 - p], dtype=torch.float64) for p in (stay, restart_in_0))
    rewards = torch.ones(1, 2, actions, dtype=torch.float64)
    return kind(transitions.expand(1, 2, actions, 2), rewards, start[None], **settings)


def assert_same_steps(fused, plain, steps):
    fused.run(steps)
    plain.run(steps, fused=False)
    assert torch.equal(fused._states, plain._states)
    torch.testing.assert_close(fused._tables, plain._tables, rtol=1e-11, atol=1e-11)


class Steps:
    """Tests that are small enough for Triton's interpreter too."""

    @every_learner
    @pytest.mark.parametrize(("above", "state"), [(0, 1), (2**-40, 0)])
    def test_an_outcome_needs_a_draw_strictly_below_its_probability(self, kind, above, state):
        move, go_on, start = (FIRST[x] + above for x in (draws.NEXT_STATE, draws.RESTART, draws.START))
        for stay, restart_in_0, gamma in [(move, 0.5, 0.999), (0.5, start, 0), (1, 0, go_on)]:
            assert two_states(kind, stay, restart_in_0, gamma=gamma).run(1)._states.item() == state

    @pytest.mark.parametrize(("above", "action"), [(0, 0), (2**-40, int(16 * FIRST[draws.ACTION]))])
    def test_exploring_needs_a_draw_strictly_below_epsilon(self, above, action):
        runs = two_states(QLearningRuns, 1, 1, actions=16, epsilon=FIRST[draws.EXTRA] + above)
        assert runs.run(1).table("visits").argmax() == action

    @pytest.mark.parametrize(
        ("policy", "action"),
        [([FIRST[draws.ACTION], 0.5, 0], 1), ([FIRST[draws.ACTION] + 2**-40, 0, 0], 0), ([0, 0, 0], 2)],
        ids=["at", "below", "the last takes what rounding leaves"],
    )
    def test_the_actors_action_needs_a_draw_strictly_below_its_probability(self, policy, action):
        runs = two_states(StormRuns, 1, 1, actions=3)
        runs._tables["policy"][:] = torch.tensor(policy, dtype=torch.float64)
        assert runs.run(1).table("q").flatten().nonzero().tolist() == [[action]]

    @pytest.mark.parametrize("level", [-1e4, 0, 1e4])
    def test_a_step_from_any_tables_with_logits_at_any_level(self, level):
        fused, plain = (StormRuns(*mdps(1, 3, 3), forgetting=5).run(1, fused=False) for _ in range(2))
        for phase, name in enumerate(fused._tables):
            table = (phase + torch.arange(9.0).double()).sin().view(1, 3, 3)
            table = table.softmax(-1) if "policy" in name else table + level * (name == "logits")
            fused._tables[name], plain._tables[name] = table, table.clone()
        for runs in (fused, plain):
            runs._tables["policy"] = runs._tables["logits"].softmax(-1)
        assert_same_steps(fused, plain, 3)

    @pytest.mark.parametrize(("kind", "settings"), [(QLearningRuns, {}), (StormRuns, {"buffer": False})])
    def test_steps_past_two_to_the_32(self, kind, settings):
        fused, plain = (kind(*mdps(1, 5), **settings) for _ in range(2))
        fused.steps = plain.steps = 2**33 - 2
        assert_same_steps(fused, plain, 4)

    def test_a_row_of_nan_leads_to_an_action_that_exists(self):
        runs = two_states(QLearningRuns, 1, 1, actions=3, epsilon=0)
        runs._tables["q"].fill_(math.nan)
        with pytest.raises(NonFiniteError):
            runs.run(3)
        assert runs.table("visits").sum(-1).flatten().tolist() == [3, 0]

    @SIDES
    @every_learner
    def test_a_body_stays_inside_its_arrays(self, kind, side, monkeypatch):
        fence_outputs(monkeypatch, side)
        fused, plain = (kind(*mdps(2, 3, 3), gamma=0.5) for _ in range(2))
        for name in ("_edges", "_rewards", "_start", "keys", "_states"):
            setattr(fused, name, fenced(getattr(fused, name), side))
        fused._tables = {name: fenced(table, side) for name, table in fused._tables.items()}
        assert_same_steps(fused, plain, 3)


class TestNumba(Steps):
    def test_an_estimate_is_dropped_before_it_is_subnormal(self):
        runs = two_states(StormRuns, 1, 1, forgetting=50.5).run(1)
        runs._tables["estimate"][0, 1] = torch.tensor([-1e-29, 1e-31])
        assert runs.run(1).table("estimate")[0, 0, 1].tolist() == [
            pytest.approx(-0.5e-29, rel=1e-6, abs=0),
            0,
        ]


@pytest.mark.parametrize(
    ("allowed", "terminated", "best"),
    [([1, 1, 1], 0, -2), ([1, 0, 1], 0, -4), ([1, 0, 0], 0, -8), ([0, 0, 0], 0, 0), ([1, 1, 1], 1, 0)],
)
def test_a_sweep_takes_the_best_allowed_action_and_each_step_sees_the_last(allowed, terminated, best):
    q, allowed = (
        np.array([[-8.0, -2, -4], [-math.inf, 0, 6], [0, 2, 0]]),
        np.array([allowed, [0, 0, 1], [0] * 3]),
    )
    # Two steps: (1, 2) pays 3 and reaches state 0, and then (2, 1) pays 1 and reaches state 1.
    log = [1, 2], [2, 1], [3.0, 1], [0, 1], [terminated > 0, False]
    sweep_in_order(q, allowed > 0, *map(np.array, log), 0.5, 0.25)
    first = 0.75 * 6 + 0.25 * (3 + best / 2)
    assert q.tolist() == [[-8, -2, -4], [-math.inf, 0, first], [0, 0.75 * 2 + 0.25 * (1 + first / 2), 0]]
