"""Hand-worked answers for impl's buffers, archives and target network, and what the audit cannot reach."""

import io
import itertools
import math

import numpy as np
import pytest
import torch

from rlspec import impl
from rlspec.auditing.buffers.own import STRUCTURES, audit_impl
from rlspec.impl.kernels.nearest import plain
from rlspec.reference import stateful as model


def fill(buffer, rewards, ends=""):
    for t, (reward, end) in enumerate(zip(rewards, ends.ljust(len(rewards), "."), strict=True)):
        buffer.add(
            observations=[t],
            rewards=[reward],
            next_observations=[t + 1],
            terminated=[end == "T"],
            truncated=[end == "X"],
        )
    return buffer


def rows(buffer, *names):
    batch = buffer.sample(500)
    return set(zip(*(batch[name].tolist() for name in names), strict=True))


def test_n_step_windows_stop_at_every_kind_of_end():
    buffer = fill(impl.NStepBuffer(5, n=3, gamma=0.5, seed=0), [9, 1, 2, 4, 8, 16], "..T.X")
    assert rows(buffer, "observations", "rewards", "discounts", "next_observations", "terminated") == {
        (1, 2, 0.25, 3, True),
        (2, 2, 0.5, 3, True),
        (3, 8, 0.25, 5, False),
        (4, 8, 0.5, 5, False),
        (5, 16, 0.5, 6, False),
    }


def test_the_list_gives_the_same_hand_worked_windows():
    steps = [model.Step(1, 2), model.Step(2, 3, terminated=True), model.Step(4, 5), model.Step(5, 6)]
    returns = {
        tail: [
            sum(step.state / 2**k for k, step in enumerate(window))
            for window in model.n_step_windows([steps], 3, 2, tail)
        ]
        for tail in ("short", "withheld", "queued")
    }
    assert returns == {"short": [2, 6.5, 5], "withheld": [2, 6.5], "queued": [2, 2, 6.5]}


def test_a_nan_beyond_the_window_stays_out_and_n_may_exceed_the_capacity():
    batch = fill(impl.NStepBuffer(2, n=5, gamma=0.5, seed=0), [1, math.nan], "T").sample(50)
    assert batch["rewards"][batch["observations"] == 0].unique().tolist() == [1]


def test_a_sequence_runs_on_behind_a_boundary_that_is_not_stored():
    buffer = fill(impl.SequenceBuffer(3, length=2, seed=0), [0, 1, 2, 3])
    batch = buffer.sample(100)
    found = {(*r, *x) for r, x in zip(batch["rewards"].tolist(), batch["truncated"].tolist(), strict=True)}
    assert found == {(1, 2, False, False), (2, 3, False, True), (3, 1, True, False)}
    assert not buffer.state_dict()["fields"]["truncated"].any()


def test_cut_takes_a_mask():
    buffer = impl.RingBuffer(2, 2, seed=0)
    buffer.add(rewards=[0, 1], truncated=[False, False])
    buffer.cut([False, True])
    assert rows(buffer, "rewards", "truncated") == {(0, False), (1, True)}


def test_the_recent_buffer_reads_its_fraction_in_decimal():
    assert rows(fill(impl.RecentBuffer(0.07, seed=0), range(100)), "rewards") == {
        (x,) for x in range(93, 100)
    }


def test_priorities_of_zero_and_of_overwritten_steps():
    buffer = fill(impl.PrioritisedBuffer(3, alpha=1, beta=1, epsilon=1e-30, seed=0), [0, 1, 2, 3])
    buffer.update_priorities(torch.tensor([1, 2, 3, 0]), torch.tensor([1.0, 0, 4, 100], requires_grad=True))
    assert rows(buffer, "rewards", "indices", "weights") == {(1, 1, 1), (3, 3, 0.25)}
    for indices, priorities in (
        ([1, 3], [9, math.nan]),
        ([1, 3], [9, -1]),
        ([1, 4], [9, 1]),
        ([1, 3], [[9], [1]]),
    ):
        with pytest.raises(ValueError, match="priorities"):
            buffer.update_priorities(indices, priorities)
    assert rows(buffer, "rewards", "weights") == {(1, 1), (3, 0.25)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": [0.5]}, "actions is stored as int64"),
        ({"actions": [[0]]}, "actions must have shape"),
        ({"extra": [0]}, "expected the fields"),
        ({"terminated": [1.0]}, "terminated is stored as bool"),
    ],
)
def test_a_bad_step_changes_nothing(change, cause):
    buffer = impl.RingBuffer(1)
    buffer.add(rewards=[1], actions=[1], terminated=[False])
    with pytest.raises(ValueError, match=cause):
        buffer.add(**{"rewards": [2], "actions": [2], "terminated": [True]} | change)
    assert rows(buffer, "rewards", "actions", "terminated") == {(1, 1, False)}


def test_an_integer_first_reward_does_not_truncate_later_ones():
    assert rows(fill(impl.RingBuffer(2, seed=0), [0, 0.5]), "rewards") == {(0,), (0.5,)}


def test_a_saved_buffer_draws_the_same_batches():
    def make(capacity=4):
        return impl.PrioritisedNStepBuffer(capacity, n=2, gamma=0.5)

    saved, loaded, file = fill(make(), range(7)), make(), io.BytesIO()
    saved.update_priorities([5], [3.0])
    torch.save(saved.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    loaded.load_state_dict(state)
    torch.testing.assert_close(fill(loaded, [7]).sample(32), fill(saved, [7]).sample(32))
    with pytest.raises(ValueError, match="the state is of"):
        make(5).load_state_dict(state)


def test_a_grid_keeps_the_first_fittest_and_drops_what_is_not_finite():
    archive = impl.GridArchive((4,), 0, 1)
    fitness, places = [1, 3, 3, -2, math.nan, 9], [[0.0], [0.1], [0.2], [1.0], [0.5], [math.inf]]
    assert archive.add(range(6), fitness, places).tolist() == [False, True, False, True, False, False]
    assert (archive.elites()["solutions"].tolist(), archive.coverage(), archive.qd_score(-2)) == (
        [1, 3],
        0.5,
        5,
    )


@pytest.mark.parametrize(("protect", "kept"), [(True, [2, 9]), (False, [1, 2])])
def test_dns_keeps_a_tied_leader(protect, kept):
    archive = impl.DNSArchive(2, 1, protect_leader=protect)
    archive.add(range(4), [9, 9, 1, 2], [[0], [0.25], [10], [-20]])
    assert sorted(archive.elites()["fitness"].tolist()) == kept


@pytest.mark.parametrize("dimensions", [1, 2, 7])
@pytest.mark.parametrize("levels", [4, 2**20])
def test_archives_agree_with_all_pairs_on_many_points_and_many_ties(dimensions, levels, monkeypatch):
    rng = np.random.default_rng(0)
    centroids, points = rng.integers(levels, size=(2, 700, dimensions)) / levels
    fitness = rng.integers(levels, size=700)

    def elites(*archives):
        for archive, part in itertools.product(archives, np.split(np.arange(700), 2)):
            archive.add(part, fitness[part], points[part])
        return [archive.elites() for archive in archives]

    k, treeless = 1 if levels == 4 else 3, impl.CVTArchive(centroids)
    by_tree, treeless._tree = elites(impl.CVTArchive(centroids), impl.DNSArchive(200, k)), None
    monkeypatch.setattr(impl.quality_diversity, "nearest", plain)
    torch.testing.assert_close(by_tree, elites(treeless, impl.DNSArchive(200, k)))


def test_a_target_is_frozen_and_follows_a_rebound_buffer():
    online = torch.nn.BatchNorm1d(1)
    network = impl.TargetNetwork(online, period=2, tau=0.25)
    online.weight.data.fill_(5)
    online.running_mean = torch.tensor([3.0])
    seen = []
    for _ in range(4):
        network.step()
        seen.append((network.target.weight.item(), network.target.running_mean.item()))
    assert seen == [(1, 0), (2, 3), (2, 3), (2.75, 3)]
    assert not network(torch.ones(2, 1)).requires_grad


def test_storage_on_another_device_returns_batches_there():
    batch = fill(impl.PrioritisedNStepBuffer(3, n=2, gamma=0.5, device="meta"), range(5)).sample(4)
    assert {name for name, x in batch.items() if not x.is_meta} == {"indices"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_impl_passes_on_cuda():
    reports = (audit_impl(name, "cuda") for name in STRUCTURES)
    assert [str(report) for report in reports if not report.ok] == []
