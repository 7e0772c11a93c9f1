"""The Triton bodies in the interpreter: between fences, and at the edges that Numba's are held to."""

import math
from importlib import import_module
from unittest.mock import Mock

import pytest
import torch

from rlspec.impl.kernels import dispatch
from rlspec.impl.kernels.tabular import operator as tabular
from tests.kernels import rowwise_cases as rowwise
from tests.kernels import scan_cases as scan
from tests.kernels.fences import SIDES, fence_outputs, fenced
from tests.kernels.no_gpu import INTERPRETING, assert_pass_interpreted, natively
from tests.kernels.spies import spy
from tests.kernels.test_rowwise_values import Values
from tests.kernels.test_solve import model
from tests.kernels.test_solve_search import Search, q_values
from tests.kernels.test_tabular_steps import Steps

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def module(name):
    return import_module(f"rlspec.impl.kernels.{name}")


@natively
def test_the_source_in_the_interpreter():
    assert_pass_interpreted(__file__)


class TestScan:
    __test__ = INTERPRETING

    @pytest.fixture(autouse=True)
    def small_tiles(self, monkeypatch):
        cuda = module("scan.cuda")
        scan.use_body(monkeypatch, cuda.launch)
        monkeypatch.setattr(cuda, "choose_tiling", lambda *_: cuda.Tiling(4, 4, 1, 1, 2))
        cuda._plan.cache_clear()
        yield
        cuda._plan.cache_clear()

    @pytest.mark.parametrize("name", scan.OPERATORS)
    @pytest.mark.parametrize(
        ("layout", "shape", "side"),
        [("batch_major", (2, 12), "end"), ("time_major", (7, 5), "end"), ("batch_major", (1, 9), "start")],
    )
    def test_it_stays_inside_its_arrays(self, name, layout, shape, side, monkeypatch):
        fence_outputs(monkeypatch, side)
        case = scan.on_arrays(scan.LAYOUTS[layout], scan.inputs(name, shape, n=3))
        scan.assert_matches_loop(name, scan.on_arrays(lambda x: fenced(x, side), case))

    @pytest.mark.parametrize("name", ["vtrace", "n_step_return"])
    @pytest.mark.parametrize("time_major", [False, True])
    @pytest.mark.parametrize("gap", [1, 4])
    def test_each_array_has_a_stride_of_its_own(self, name, time_major, gap):
        case, strides = scan.inputs(name, (4, 4), ends=0.2, n=3), iter(range(4 + gap, 99, gap))

        def spaced(x):
            order = (next(strides), 1)[:: -1 if time_major else 1]
            return fenced(torch.empty_strided(x.shape, order, dtype=x.dtype).copy_(x), "end")

        scan.assert_matches_loop(name, scan.on_arrays(spaced, case))

    @pytest.mark.parametrize("shape", [(3, 5), (2, 2, 3), (1, 3), (3, 1)], ids=str)
    @pytest.mark.parametrize("odd_one", ["rewards", "values"])
    @pytest.mark.parametrize("layout", ["time_major", "every_other"])
    def test_one_array_is_laid_out_unlike_the_rest(self, shape, odd_one, layout):
        case = scan.inputs("gae", shape)
        scan.assert_matches_loop("gae", case | {odd_one: scan.LAYOUTS[layout](case[odd_one])})

    @pytest.mark.parametrize(
        ("name", "key"), [("gae", "rewards"), ("n_step_return", "rewards"), ("retrace", "log_ratios")]
    )
    def test_a_nan_at_any_step_spoils_only_the_steps_that_lead_to_it(self, name, key):
        case = scan.inputs(name, (12, 12), ends=0.08, gamma=1, lam=1)
        case[key].fill_diagonal_(math.nan)
        scan.assert_matches_loop(name, case)

    @pytest.mark.parametrize("name", ["discounted_return", "vtrace"])
    def test_half_precision_is_carried_between_chunks_in_float32(self, name):
        case = scan.inputs(name, (1, 16), torch.float16, ends=0, gamma=1, rho_max=1, c_max=1)
        case["rewards"][0, 0], case["rewards"][0, -1] = -2048, 2048
        case.get("log_ratios", torch.ones(1)).zero_()
        (got, *_), (exact, *_) = scan.call(name, case), scan.loop(name, case)
        assert got[0, 0].item() == pytest.approx(exact[0, 0].item(), abs=0.01)


class TestRowwise(Values):
    __test__ = INTERPRETING

    @pytest.fixture(autouse=True)
    def tensor(self, monkeypatch):
        monkeypatch.setattr(dispatch, "body", lambda name, _: module(f"{name}.cuda").launch)
        fence_outputs(monkeypatch, "end")
        return lambda numbers: torch.tensor(numbers, dtype=torch.float64)

    @SIDES
    @pytest.mark.parametrize("name", rowwise.KERNELS)
    def test_it_stays_inside_its_arrays(self, name, side, monkeypatch):
        fence_outputs(monkeypatch, side)
        for shape in [(2,), (7, 1, 5), (8, 16), (1, 64), (2, 65)]:
            arrays, numbers = rowwise.inputs(name, shape, ends=0.1 * (shape[-1] > 16))
            rowwise.assert_matches_plain(name, [fenced(x, side) for x in arrays], numbers)

    @pytest.mark.parametrize("length", [2, 3, 9, 10, 11, 18])
    def test_lql_reaches_the_first_and_last_steps_across_its_runs_of_distances(self, length):
        arrays, numbers = rowwise.inputs("lql_loss", (1, length), ends=0)
        for sign in (1, -1):
            arrays[0][0, 0], arrays[0][0, -1] = -50 * sign, 50
            rowwise.assert_matches_plain("lql_loss", arrays, numbers)


class TestTabular(Steps):
    __test__ = INTERPRETING

    @pytest.fixture(autouse=True)
    def cuda_body(self, monkeypatch):
        monkeypatch.setattr(tabular, "_body", lambda _: module("tabular.cuda"))


class TestSolve(Search):
    __test__ = INTERPRETING
    body = module("solve.cuda")

    @pytest.mark.parametrize(("kind", "size"), [("uniform", 1), ("garnet", 16), ("leaking", 17)])
    @pytest.mark.parametrize("direct", [False, True])
    def test_the_measures_are_those_of_the_values_returned(self, kind, size, direct):
        self.assert_measures_its_values(kind, size, direct)

    @SIDES
    @pytest.mark.parametrize(
        ("size", "dtype"), [(3, torch.float32), (16, torch.float64), (20, torch.float32)]
    )
    def test_it_stays_inside_its_arrays_and_works_in_float64(self, size, dtype, side, monkeypatch):
        fence_outputs(monkeypatch, side)
        transitions, rewards = model("cycles", size, 2, dtype=dtype)
        policy = rewards.softmax(-1)
        arrays = [fenced(x, side) for x in (transitions, rewards, policy)]
        values, best = self.body.policy_values(*arrays, 0.99), self.search(*arrays[:2], 0.99)[0]
        q, best_q = (q_values(transitions.double(), rewards, x, 0.99) for x in (values, best))
        torch.testing.assert_close(
            (values, best), ((policy * q).sum(-1), best_q.amax(-1)), rtol=0, atol=1e-12
        )

    @pytest.mark.parametrize(
        ("kind", "gamma", "direct", "most_rounds", "solves"),
        [
            ("uniform", 0.999, True, 4, False),
            ("cycles", 0.999, True, 12, True),
            ("cycles", 0.7, False, 12, False),
        ],
    )
    def test_only_a_slow_chain_is_solved_directly(
        self, kind, gamma, direct, most_rounds, solves, monkeypatch
    ):
        rounds, solved = (
            spy(monkeypatch, module("solve.triton_body"), x) for x in ("_back_up", "_eliminate")
        )
        assert self.search(*model(kind, 9), gamma, 1e-9, direct)[2] <= 1e-9
        assert rounds.call_count <= most_rounds
        assert solved.called == solves

    @pytest.mark.parametrize(("direct", "sweeps", "solves"), [(False, 1 + 8 + 4, 0), (True, 3, 2)])
    def test_steps_that_gain_nothing_are_given_up(self, direct, sweeps, solves, monkeypatch):
        """Sweeps get S + 1 / (1 - gamma) idle rounds. Solves begin after 2 + S / 8, and get one."""
        steps = {name: Mock(side_effect=lambda chain, paid, *_: paid) for name in ("_sweep", "_eliminate")}
        for name, step in steps.items():
            monkeypatch.setattr(module("solve.triton_body"), name, step)
        self.search(*model("uniform", 8, n_actions=1), 0.75, 1e-9, direct)
        assert [step.call_count for step in steps.values()] == [sweeps, solves]

    @pytest.mark.parametrize("reward", [math.nan, math.inf])
    def test_values_that_cannot_be_finite_take_one_round(self, reward, monkeypatch):
        rounds, (transitions, rewards) = (
            spy(monkeypatch, module("solve.triton_body"), "_back_up"),
            model("uniform", 3),
        )
        rewards[1, 1] = reward
        assert self.search(transitions, rewards)[2] == math.inf
        assert rounds.call_count == 1
