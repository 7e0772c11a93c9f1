import math

import numpy as np
import pytest
import torch

import rlspec
from rlspec import arithmetic as nx
from rlspec import impl, reference, spec
from tests.refusals import refused
from tests.shared_data import published
from tests.worked import worked

INF, NAN = math.inf, math.nan
TIED_LEADERS = {"fitness": [9, 9, 1, 2], "descriptors": [[0], ["1/4"], [10], [-20]], "k": 1}


def test_dominated_novelty():
    worked("dominated_novelty", ["1/4", "1/4", "39/4", 20], **TIED_LEADERS)
    # The runner-up has one competitor, and the last has two, at 13 and at 8 sqrt(2).
    due = [INF, 5, (13 + 8 * math.sqrt(2)) / 2]
    worked("dominated_novelty", due, fitness=[3, 2, 1], descriptors=[[0, 0], [3, 4], [-5, 12]], k=5)


def test_a_tied_leader_survives():
    worked("dns_survivors", [1, 0, 0, 1], capacity=2, **TIED_LEADERS)


def test_cells():
    points = [[0, 10], [1, 14], ["1/2", 11], [-7, 99]]
    worked("grid_cell", [0, 8, 3, 2], descriptors=points, low=[0, 10], high=[1, 14], bins=3)
    # The origin is 3 from the first centroid and sqrt(8) from the second.
    worked("cvt_cell", [1, 0], descriptors=[[0, 0], [4, 0]], centroids=[[3, 0], [2, 2]])


def test_archive_and_its_metrics():
    after = [5, -1, -INF, 7]
    worked(
        "archive_insert", after, elite_fitness=[5, -INF, -INF, 2], cells=[0, 1, 1, 3], fitness=[4, -1, -3, 7]
    )
    worked("qd_score", 17, elite_fitness=after, offset=-2)
    worked("coverage", "3/4", elite_fitness=after)


def test_normalisation():
    worked("weight_norm", [[6, -8]], directions=[[3, -4]], gains=[10])
    # The mean is 5, and the variance 9.
    worked("batch_norm", [[-5], [7]], features=[[2], [8]], scale=[8], shift=[1], eps=7)
    worked(
        "joint_batch_norm", ([[-5]], [[7]]), features=[[2]], next_features=[[8]], scale=[8], shift=[1], eps=7
    )


def test_target_free_loss():
    # The second critic's next distribution, (1/2, 1/2) on the atoms 0 and 2, has the smaller mean. It moves
    # to 1/2 and 3/2, and projects to (1/2, 1/2). The critics predict (1/4, 3/4) and (1/2, 1/2).
    worked(
        "target_free_loss",
        math.log(4) - math.log(3) / 2 + math.log(2),
        logits=[[[0, math.log(3)], [0, 0]]],
        next_logits=[[[0, 5], [1, 1]]],
        rewards=["1/4"],
        next_log_probs=[-2],
        terminated=[False],
        gamma="1/2",
        alpha="1/4",
        v_min=0,
        v_max=2,
    )


@pytest.mark.parametrize("library", ["pyribs", "qdax"])
def test_reproduces_the_published_vectors(library):
    cases = published("dns_vectors.json")["cases"]
    assert len(cases) == 9
    for case in cases:
        inputs, outputs = dict(case["inputs"]), case["outputs"]
        capacity = inputs.pop("capacity")
        tensors = {
            name: x if name == "k" else torch.tensor(x, dtype=torch.float64) for name, x in inputs.items()
        }
        layers = ((spec, inputs), (reference, inputs), (impl, tensors))
        # QDax writes NaN for no competitor, and has no scores when k exceeds the population.
        if scores := outputs[f"{library}_scores"]:
            due = [INF if isinstance(score, str) else score for score in scores]
            for layer, arguments in layers:
                np.testing.assert_allclose(
                    list(map(float, layer.dominated_novelty(**arguments))), due, 0, 1e-12
                )
        theirs = [int(i in outputs[f"{library}_survivors"]) for i in range(len(inputs["fitness"]))]
        with nx.scalars():
            exact = nx.lift(inputs)
            assert (
                spec.dns_survivors.predicate(theirs, **exact, capacity=capacity, protect_leader=False) is None
            )
        for layer, arguments in layers:
            ours = list(map(int, layer.dns_survivors(**arguments, capacity=capacity, protect_leader=False)))
            # Which of two equal scores falls past the cut is left open.
            assert ours == ([1, 1, 0] if case["name"] == "score_tie_at_cut" else theirs)


def test_the_published_selection_is_a_convention():
    def as_published(fitness, descriptors, k, capacity):
        return impl.dns_survivors(fitness, descriptors, k, capacity, protect_leader=False)

    assert rlspec.check(as_published, "dns_survivors", raises=False, save=False).verdict == "convention"
    assert rlspec.check(rlspec.declare(as_published, protect_leader=False), "dns_survivors").ok


def test_neighbours_far_from_the_origin_are_exact_across_chunks():
    count = 1500
    line = 4096 + torch.arange(count) / 1024
    points = torch.stack([line, torch.full_like(line, 4096)], 1)
    assert impl.dominated_novelty(-line, points, 3).tolist() == [INF, 1 / 1024, 1.5 / 1024] + [2 / 1024] * (
        count - 3
    )
    assert torch.equal(impl.cvt_cell(points, points), torch.arange(count))


def test_empty_slots_and_failed_evaluations_neither_compete_nor_survive():
    fitness = torch.tensor([-INF, NAN, 9, 2, 1])
    descriptors = torch.tensor([[0], [1], [NAN], [3], [7]])
    assert impl.dominated_novelty(fitness, descriptors, 2).tolist() == [-INF, -INF, -INF, INF, 4]
    assert impl.dns_survivors(fitness, descriptors, 2, 4).tolist() == [False, False, False, True, True]
    assert impl.dns_survivors(fitness[:0], descriptors[:0], 2, 4).tolist() == []


def test_a_failed_evaluation_has_no_cell_and_changes_no_elite():
    descriptors = torch.tensor([[NAN, 0.5], [1e30, -1e30], [0.5, 0.5]])
    cells = impl.grid_cell(descriptors, torch.zeros(2), torch.ones(2), (2, 3))
    assert cells.tolist() == [-1, 3, 4]
    assert impl.cvt_cell(descriptors[[0, 2]], torch.eye(2)).tolist() == [-1, 0]
    archive = impl.archive_insert(torch.zeros(6), cells, torch.tensor([9, 8, NAN]))
    assert archive.tolist() == [0, 0, 0, 8, 0, 0]


def test_weight_norm_of_rows_whose_squares_overflow_or_vanish():
    directions = torch.tensor([[3e30, 4e30], [3e-30, 4e-30], [0, 0]], requires_grad=True)
    weights = impl.weight_norm(directions, torch.full((3,), 5.0))
    torch.testing.assert_close(weights, torch.tensor([[3.0, 4], [3, 4], [0, 0]]))
    weights.sum().backward()
    assert directions.grad.isfinite().all()


def test_a_counterexample_with_an_empty_cell_is_saved_and_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = rlspec.check(
        lambda elite_fitness, offset: (elite_fitness - offset).sum(), "qd_score", raises=False
    )
    assert report.counterexample.inputs["elite_fitness"].tolist() == [-INF]
    assert "-inf" in str(report)
    assert rlspec.check(impl.qd_score, "qd_score").ok


@pytest.mark.parametrize(("strictly_fitter", "due"), [(False, [1, 0, 0, 1]), (True, [1, 1, 0, 0])])
def test_tied_leaders_crowd_each_other_unless_rivals_must_be_strictly_fitter(strictly_fitter, due):
    leaders = TIED_LEADERS | {"descriptors": [[0], [0.25], [10], [-20]]}
    assert reference.dns_survivors(**leaders, capacity=2, strictly_fitter=strictly_fitter) == due


def test_there_must_be_a_descriptor_dimension_and_a_centroid():
    flat, points = torch.ones(2, 3, 0), torch.ones(3, 1)
    for act in (
        lambda: impl.dominated_novelty(torch.ones(3), flat[0], 1),
        lambda: impl.cvt_cell(flat, flat[0]),
    ):
        with refused("the number of descriptor dimensions must ..."):
            act()
    with refused("the number of centroids must ..."):
        impl.cvt_cell(points, points[:0])


def test_an_empty_slot_is_no_leader_and_ties_go_to_the_lower_index():
    fitness, places = torch.tensor([-INF, 9, 9, 1, 2]), torch.tensor([[0], [0], [0.25], [10], [-20]])
    assert impl.dns_survivors(fitness, places, 1, 2).tolist() == [False, True, False, False, True]
    kept = impl.dns_survivors(torch.ones(300), torch.zeros(300, 1), 1, 100)
    assert kept.nonzero().flatten().tolist() == list(range(100))


def test_a_grid_may_have_as_many_cells_as_an_int64_can_number():
    def last_cell(*bins):
        low = torch.zeros(len(bins))
        return impl.grid_cell(low + INF, low, low + 1, bins).item()

    assert [last_cell(), last_cell(2**31, 2**32 - 1)] == [0, 2**63 - 2**31 - 1]
    with refused("bins=(2147483648, 4294967296) gives more cells than an int64 can number"):
        last_cell(2**31, 2**32)


def test_a_grid_of_no_width_has_no_cell_and_one_of_endless_width_only_its_first():
    one = torch.ones(1)
    assert [impl.grid_cell(x, one, x, 4).item() for x in (one, one * INF)] == [-1, 0]


def test_a_candidate_with_no_cell_leaves_an_archive_of_one_cell_alone():
    assert impl.archive_insert(torch.zeros(1), torch.tensor([-1]), torch.ones(1)).tolist() == [0]
