import json
import random
import time
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from itertools import permutations, product
from multiprocessing import get_context

import numpy as np
import pytest
import torch

import rlspec
from rlspec import MDP, solve
from rlspec.generate.mdps import Constraints
from rlspec.mdp import evaluate, graph
from rlspec.search.claims import SKIP, Claim, ClaimError
from rlspec.search.grids import Grid
from rlspec.search.inputs import Distribution, Numbers
from rlspec.search.sampling import neighbour, random_case
from tests.search.claims import discount_is_irrelevant, raises_with_two_states, values_are_bounded


def outcomes(mdp):
    return [outcome for rows in mdp.outcomes for row in rows for outcome in row]


CORNERS = {
    "gamma near 1": (lambda m: m.gamma < 0.995, (1, 1)),
    "gamma 0": (lambda m: m.gamma > 0, (1, 1)),
    "a tiny probability": (lambda m: min(o.probability for o in outcomes(m)) > 1e-5, (1, 1)),
    "random rewards": (lambda m: not graph.has_random_rewards(m), (1, 1)),
    "a near tie": (lambda m: not any(0 < max(q) - min(q) < 1e-5 for q in solve(m).q_values), (1, 2)),
    "a triple tie": (lambda m: all(q.count(max(q)) < 3 for q in solve(m).q_values), (1, 3)),
    "four values": (lambda m: len(set(solve(m).values)) < 4, (4, 1)),
    "the discount": (discount_is_irrelevant, (1, 2)),
}


@pytest.mark.parametrize(("claim", "size"), CORNERS.values(), ids=CORNERS)
def test_a_corner_is_found_at_its_smallest_size(claim, size):
    found = rlspec.refute(claim, cases=2000)
    assert not claim(found.mdp)
    assert (found.mdp.n_states, found.mdp.n_actions) == size


def test_a_true_claim_survives_and_says_what_was_searched():
    found = rlspec.refute(values_are_bounded, cases=1000)
    assert (found.mdp, found.inputs, found.verdict, found.margin, found.minimal) == (
        None,
        {},
        "survived",
        0,
        False,
    )
    assert all(found.tried[stage] for stage in ("listed", "random", "climbing"))
    assert "states 1 to 4, actions 1 to 3" in str(found)
    assert "not a proof" in str(found)


def test_climbing_finds_what_a_truth_value_hides():
    def margin(mdp):
        return abs(float(solve(mdp).values[0]) - 2.71828) - 1e-5

    assert rlspec.refute(lambda mdp: margin(mdp) >= 0, 1, 1, cases=1000).mdp is None
    assert margin(rlspec.refute(margin, 1, 1, cases=1000).mdp) < 0


def test_rounding_in_a_float_margin_refutes_nothing():
    assert not rlspec.refute(lambda mdp: 0.3 - (0.1 + 0.2), cases=20)
    assert rlspec.refute(lambda mdp: Fraction(-1, 10**30), cases=20)


def test_minimal_is_said_only_within_exhausted_spaces():
    assert rlspec.refute(discount_is_irrelevant, cases=1000).minimal
    found = rlspec.refute(lambda mdp: mdp.n_states < 3, cases=200)
    assert not found.minimal
    assert "inimal" not in str(found)


def test_a_grid_holds_each_mdp_once_up_to_relabelling():
    def orbit(table):
        return min(
            tuple(
                tuple(sorted((order[to] if to >= 0 else -1, r) for to, r in table[order.index(s)]))
                for s in range(3)
            )
            for order in [(0, *rest) for rest in permutations((1, 2))]
        )

    space, claim = Constraints(reward_range=(1, 1)), Claim(values_are_bounded)
    grid = Grid(3, 2, False, (Fraction(1, 2),), space, {})
    listed = [
        orbit([[(-1 if o.terminated else o.next_state, 1) for (o,) in rows] for rows in case.mdp.outcomes])
        for case in grid.cases(claim, 0, grid.count(claim))
    ]
    every = product(product([(to, 1) for to in range(-1, 3)], repeat=2), repeat=3)
    assert sorted(listed) == sorted(set(map(orbit, every)))


@pytest.mark.parametrize(
    "constraints",
    [
        {"deterministic": True},
        {"deterministic": False, "episodic": False},
        {"episodic": True, "gamma": 1},
        {"ergodic": True, "random_rewards": True},
        {"reward_range": (10, 11), "gamma": ("1/10", "1/5"), "min_states": 3},
    ],
    ids=str,
)
def test_every_mdp_tried_meets_the_constraints_and_is_well_posed(constraints):
    space = Constraints(**{"max_states": 4, "gamma": (0, "999/1000")} | constraints)
    seen = []
    rlspec.refute(lambda mdp: seen.append(mdp) or abs(solve(mdp).values[0]), cases=200, **constraints)
    assert len(seen) > 200
    assert all(map(space.admits, seen))


def test_inputs_come_by_name_and_shrink_with_the_mdp():
    found = rlspec.refute(lambda mdp, policy: evaluate(mdp, policy).values == solve(mdp).values, cases=1000)
    assert (found.mdp.n_states, found.mdp.n_actions) == (1, 2)
    assert evaluate(found.mdp, found.inputs["policy"]).values != solve(found.mdp).values
    found = rlspec.refute(lambda mdp, actions, features: len(features[0]) < 2 or actions[0] == 0, cases=300)
    assert found.inputs == {"actions": (1,), "features": ((0, 0),)}


def test_a_log_is_one_that_the_mdp_can_produce():
    claim, rng, space = Claim(lambda mdp, log: True), random.Random(0), Constraints()
    for _ in range(100):
        case = neighbour(rng, claim, random_case(rng, claim, space, 4), space)
        log, state = claim.arguments(case)["log"], None
        for step in log:
            assert step.state == state or (state is None and case.mdp.start[step.state])
            assert (step.next_state, step.reward, step.terminated) in [
                o[1:] for o in case.mdp.outcomes[step.state][step.action]
            ]
            state = None if step.terminated or step.truncated else step.next_state
        assert state is None


def test_plain_arrays_need_no_mdp(tmp_path):
    def mean_is_at_most_the_middle(xs, weights):
        return np.dot(xs, weights) <= sorted(xs)[len(xs) // 2]

    found = rlspec.refute(
        mean_is_at_most_the_middle,
        inputs={"xs": Numbers("N", 0, 9, whole=True), "weights": Distribution("N")},
        cases=300,
    )
    assert (found.refuted, found.mdp, sorted(found.inputs["xs"])) == (True, None, [0, 0, 1])
    found.save(tmp_path / "xs.json")
    assert json.loads((tmp_path / "xs.json").read_text())["inputs"]["xs"] == list(found.inputs["xs"])


@pytest.mark.parametrize("wrap", [np.bool_, torch.tensor, lambda x: np.array([x])])
def test_array_truth_values_count(wrap):
    assert rlspec.refute(lambda mdp: wrap(mdp.n_states < 2), cases=100).mdp.n_states == 2
    assert rlspec.refute(lambda mdp: wrap(True), cases=20).mdp is None


@pytest.mark.parametrize("junk", [None, "yes", [True], np.array([True, True]), float("nan"), 1j])
def test_any_other_answer_is_an_error(junk):
    with pytest.raises(ClaimError, match="must return True or False"):
        rlspec.refute(lambda mdp: junk)


def flickers(mdp, calls=iter(range(10**9))):  # noqa: B008
    return next(calls) > 0


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (raises_with_two_states, r"(?s)ZeroDivisionError.*It was given MDP\("),
        (lambda mdp: __import__("sys").exit(0), "SystemExit"),
        (lambda mdp: int(mdp.n_states < 2), "return a bool"),
        (lambda mdp: float(mdp.n_states < 2), "return a bool"),
        (lambda mdp: SKIP, "nothing was tested"),
        (flickers, "both failed and held"),
        (lambda mdp, widget: True, "nothing says what that is"),
        (lambda: True, "takes no arguments"),
        (3, "a claim is a function"),
    ],
)
def test_a_broken_claim_is_an_error(claim, message):
    with pytest.raises(ValueError, match=message):
        rlspec.refute(claim, cases=100)


def test_a_claim_that_hangs_is_an_error_with_its_mdp():
    with pytest.raises(ClaimError, match=r"(?s)within 0.1 s.*It was given MDP\("):
        rlspec.refute(lambda mdp: time.sleep(60), timeout=0.1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_states": 0},
        {"max_actions": 1.5},
        {"gamma": 2},
        {"episodc": True},
        {"reward_range": 3},
        {"seed": -1},
    ],
    ids=str,
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        rlspec.refute(values_are_bounded, **arguments)


def test_an_interrupt_keeps_the_best_so_far_and_never_looks_like_survival():
    def interrupted_after(failures):
        failed = []

        def claim(mdp):
            if len(failed) == failures:
                failed.append(None)
                raise KeyboardInterrupt
            failed.extend([mdp] * (mdp.n_states > 2))
            return mdp.n_states <= 2

        return claim

    found = rlspec.refute(interrupted_after(2), cases=200)
    assert (found.stopped, found.mdp.n_states > 2) == ("interrupted", True)
    with pytest.raises(KeyboardInterrupt):
        rlspec.refute(interrupted_after(0))
    assert rlspec.refute(values_are_bounded, seconds=1e-9).verdict == "unfinished"


def test_progress_names_the_best_so_far(capsys):
    rlspec.refute(discount_is_irrelevant, cases=200, progress=True)
    assert "refuted with 1 state" in " ".join(capsys.readouterr().err.split())


def test_a_process_pool_gives_the_same_result():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for claim in (discount_is_irrelevant, values_are_bounded, "projection-keeps-mean"):
            options = {"cases": 600, "seed": 3}
            assert rlspec.refute(claim, executor=pool, **options) == rlspec.refute(claim, **options)
        with pytest.raises(ClaimError, match="ZeroDivisionError"):
            rlspec.refute(raises_with_two_states, executor=pool)
        with pytest.raises(ValueError, match="top level of a module"):
            rlspec.refute(lambda mdp: True, executor=pool)


@pytest.mark.peers
def test_a_dask_cluster_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 2, "threads_per_worker": 1}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        for claim in (discount_is_irrelevant, lambda mdp: values_are_bounded(mdp), "n-step-off-policy"):
            executor = client.get_executor(pure=False)
            assert rlspec.refute(claim, cases=1000, executor=executor) == rlspec.refute(claim, cases=1000)


def test_a_saved_counterexample_still_refutes(tmp_path):
    rlspec.refute(discount_is_irrelevant, cases=200).save(tmp_path / "found.json")
    assert not discount_is_irrelevant(MDP.load(tmp_path / "found.json"))
