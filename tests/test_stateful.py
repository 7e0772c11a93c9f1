"""The defaults, options and refusals of impl's buffers, archives and target network."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from rlspec import impl
from tests.refusals import refused

NAN, INF = math.nan, math.inf
BUFFERS = {
    "RingBuffer": partial(impl.RingBuffer, 3),
    "NStepBuffer": partial(impl.NStepBuffer, 3, n=2, gamma=0.5),
    "SequenceBuffer": partial(impl.SequenceBuffer, 3, length=2),
    "RecentBuffer": partial(impl.RecentBuffer, 0.5),
    "PrioritisedBuffer": partial(impl.PrioritisedBuffer, 3),
}
ARCHIVES = {
    "GridArchive": partial(impl.GridArchive, (2, 2), 0, 1),
    "CVTArchive": partial(impl.CVTArchive, [[0.25, 0.25], [0.25, 0.75], [0.75, 0.25], [0.75, 0.75]]),
    "DNSArchive": partial(impl.DNSArchive, 4),
}
CANDIDATES = [10, 11, 12], [1, 2, 3], [[0.1, 0.1], [0.1, 0.9], [0.9, 0.9]]
LAYER = torch.nn.Linear(1, 1)
each_buffer = pytest.mark.parametrize("make", BUFFERS.values(), ids=BUFFERS)
each_archive = pytest.mark.parametrize("make", ARCHIVES.values(), ids=ARCHIVES)


def steps(count, envs=1, first=0):
    """Step t of environment e is numbered, and pays, t envs + e."""
    numbers = np.arange(first * envs, (first + count) * envs).reshape(count, envs)
    flags = {"terminated": numbers == 7, "truncated": numbers == 4}
    return {"observations": numbers, "rewards": numbers, "next_observations": numbers + envs, **flags}


def filled(buffer, count=5):
    buffer.extend(**steps(count, buffer.envs))
    return buffer


def drawn(structure, *names):
    batch = structure.sample(300)
    return {tuple(row) for row in torch.stack([batch[x].double() for x in names], 1).flatten(1).tolist()}


@pytest.mark.parametrize(
    ("make", "name", "good", "bad"),
    [
        (impl.RingBuffer, "capacity", [1], [0]),
        (BUFFERS["RingBuffer"], "envs", [1], [0]),
        (BUFFERS["RingBuffer"], "dtype", [torch.float16, torch.float64], [torch.bfloat16]),
        (BUFFERS["NStepBuffer"], "n", [1], [0]),
        (BUFFERS["NStepBuffer"], "gamma", [0, 1], [-0.1, 1.1]),
        (BUFFERS["SequenceBuffer"], "length", [1], [0]),
        (impl.RecentBuffer, "fraction", [0.01, 1], [0, 1.1]),
        (BUFFERS["PrioritisedBuffer"], "alpha", [0, 1], [-0.1, 1.1]),
        (BUFFERS["PrioritisedBuffer"], "beta", [0, 1], [-0.1, 1.1]),
        (BUFFERS["PrioritisedBuffer"], "epsilon", [1e-9, 1], [0, 1.1]),
        (impl.DNSArchive, "capacity", [1], [0]),
        (ARCHIVES["DNSArchive"], "k", [1], [0]),
        (partial(impl.TargetNetwork, LAYER), "period", [1], [0]),
        (partial(impl.TargetNetwork, LAYER), "tau", [0, 1], [-0.1, 1.1]),
    ],
)
def test_each_setting_is_held_to_its_range(make, name, good, bad):
    for value in good:
        make(**{name: value})
    for value in bad:
        with refused(f"{name} must ..., got {value}"):
            make(**{name: value})


def prioritised(**options):
    return filled(impl.PrioritisedBuffer(3, seed=0, **options), 3)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: impl.RingBuffer(1).sample(1), "cannot sample from an empty buffer"),
        (lambda: impl.DNSArchive(1).sample(1), "cannot sample from an empty archive"),
        (lambda: prioritised().sample(0), "batch_size must ..."),
        (lambda: impl.DNSArchive(1).sample(0), "batch_size must ..."),
        (lambda: impl.RingBuffer(1).add(), "expected the fields to store, got []"),
        (lambda: impl.RingBuffer(1).extend(), "expected the fields to store, got []"),
        (lambda: impl.RingBuffer(1).extend(x=1), "x must have shape (1, 1), got ()"),
        (lambda: impl.RingBuffer(1).add(x=["a"]), "x must hold numbers or booleans, got <U1"),
        (lambda: impl.RingBuffer(1).add(rewards=[[1]]), "rewards must have shape (1,), got (1, 1)"),
        (lambda: prioritised().add(x=[1]), "expected the fields ['next_observations', ...], got ['x']"),
        (lambda: prioritised().extend(**steps(1) | {"rewards": [[1j]]}), "rewards is stored as float32, ..."),
        (lambda: impl.RingBuffer(1).cut([1]), "which must be a boolean mask of shape (1,)"),
        (lambda: impl.RingBuffer(1).cut([True, True]), "which must be a boolean mask of shape (1,)"),
        (
            lambda: BUFFERS["NStepBuffer"]().add(x=[1]),
            "a NStepBuffer needs the fields ['rewards', 'next_observations', 'terminated', 'truncated']",
        ),
        (
            lambda: impl.PrioritisedNStepBuffer(1, n=1, gamma=1).extend(
                **steps(1), discounts=0, indices=0, weights=0
            ),
            "the fields ['discounts', 'indices', 'weights'] are filled in by sample(); choose other names",
        ),
        (lambda: prioritised().update_priorities([0.0], [1]), "expected integer indices ..."),
        (lambda: prioritised().update_priorities([[0]], [[1]]), "expected integer indices ..."),
        (lambda: prioritised().update_priorities([0], [-1]), "priorities must be ... from sample()"),
        (lambda: impl.GridArchive((), 0, 1), "shape must list the cells along each axis, got ()"),
        (lambda: impl.GridArchive(4, 0, 1), "shape must list the cells along each axis, got 4"),
        (lambda: impl.GridArchive((0,), 0, 1), "each entry of shape must ..."),
        (lambda: impl.GridArchive((2,), [0, 0], 1), "low and high must be numbers, or 1 of them"),
        (lambda: impl.GridArchive((2,), 1, 1), "low must be below high, ..."),
        (lambda: impl.GridArchive((2,), 0, INF), "low must be below high, ..."),
        (lambda: impl.CVTArchive([1, 2]), "centroids must ..., got shape (2,)"),
        (lambda: impl.CVTArchive([[]]), "centroids must ..., got shape (1, 0)"),
        (lambda: impl.CVTArchive([[NAN]]), "centroids must ..., got shape (1, 1)"),
        (lambda: impl.DNSArchive(1).add([0], [1], [0]), "expected ... descriptors [B, D], got (1,) and (1,)"),
        (lambda: impl.DNSArchive(1).add([0], [[1]], [[0]]), "expected fitness [B] ..."),
        (lambda: ARCHIVES["GridArchive"]().add([0], [1], [[0]]), "expected ... [B, 2], got ..."),
        (lambda: ARCHIVES["CVTArchive"]().add([0], [1], [[0]]), "expected ... [B, 2], got ..."),
    ],
)
def test_each_refusal_names_its_cause(act, message):
    with refused(message):
        act()


@each_buffer
@pytest.mark.parametrize("chunks", [(9,), (2, 0, 2, 5), (1, 1, 4, 3)])
def test_steps_may_come_one_by_one_or_in_runs_that_wrap(make, chunks):
    single, many, first = make(2, seed=0), make(2, seed=0), 0
    for count in chunks:
        many.extend(**steps(count, 2, first))
        for t in range(first, first := first + count):
            single.add(**{name: x[0] for name, x in steps(1, 2, t).items()})
        torch.testing.assert_close(many.sample(50), single.sample(50))
    kept = 10 if make.func is impl.RecentBuffer else 6
    assert len(many) == kept
    assert many.sample(300)["observations"].unique().tolist() == list(range(18 - kept, 18))


@each_buffer
@pytest.mark.parametrize("count", [0, 2, 5])
def test_a_saved_buffer_goes_on_as_it_would_have(make, count):
    saved, loaded = filled(make(2), count), filled(make(2), 1)
    loaded.load_state_dict(saved.state_dict())
    torch.testing.assert_close(filled(loaded, 1).sample(50), filled(saved, 1).sample(50))
    with refused(f"the state is of a {make.func.__name__} of ... by 2..., not of ... by 1..."):
        make().load_state_dict(saved.state_dict())


@each_buffer
@pytest.mark.parametrize(
    "options", [{}, {"dtype": torch.float64}, {"dtype": torch.float16, "device": "meta"}]
)
@pytest.mark.parametrize("given", [np.asarray, torch.from_numpy])
def test_batches_have_the_buffers_dtype_and_device_and_whole_numbers_stay_whole(make, options, given):
    buffer = make(**options)
    extras = {"actions": torch.ones(2, 1, 3, dtype=torch.bfloat16, requires_grad=True)}
    buffer.extend(**{name: given(x) for name, x in steps(2).items()}, **extras)
    batch = buffer.sample(4)
    assert {x.dtype for x in batch.values()} == {options.get("dtype", torch.float32), torch.int64, torch.bool}
    assert (batch["observations"].dtype, batch["actions"].shape[-1]) == (torch.int64, 3)
    assert {batch[name].device.type for name in batch.keys() - {"indices"}} == {options.get("device", "cpu")}


def test_windows_stay_in_their_own_environment():
    # Environment 0 is cut at 4, and environment 1 terminates at 7.
    windows = filled(impl.NStepBuffer(4, 2, n=3, gamma=0.5, seed=0))
    assert drawn(windows, "observations", "rewards", "discounts", "next_observations", "truncated") == {
        (2, 4, 0.25, 6, 1), (4, 4, 0.5, 6, 1), (6, 10, 0.25, 10, 0), (8, 8, 0.5, 10, 0),
        (3, 7.25, 0.125, 9, 0), (5, 8.5, 0.25, 9, 0), (7, 7, 0.5, 9, 0), (9, 9, 0.5, 11, 0),
    }  # fmt: skip
    sequences = filled(impl.SequenceBuffer(3, 2, length=2, seed=0), 4)
    assert drawn(sequences, "observations", "truncated") == {
        (2, 4, 0, 1), (4, 6, 1, 1), (6, 2, 1, 0), (3, 5, 0, 0), (5, 7, 0, 0), (7, 3, 0, 0),
    }  # fmt: skip


def test_a_cut_marks_the_newest_steps_that_did_not_terminate():
    buffer, bare = impl.RingBuffer(3, 2, seed=0), impl.RingBuffer(1)
    buffer.cut()
    filled(buffer, 4).cut()
    assert {x for x, cut in drawn(buffer, "rewards", "truncated") if cut} == {4, 6}
    bare.add(x=[1])
    bare.cut()
    assert bare.sample(1).keys() == {"x"}


def test_the_default_exponents_and_the_priority_of_a_new_step():
    buffer = prioritised()
    buffer.update_priorities(np.array([0, 1], np.uint8), [0, 8])
    buffer.update_priorities([0], [2])
    buffer.extend(**steps(1, first=3))
    weights = dict(drawn(buffer, "indices", "weights"))
    assert weights == pytest.approx({1: 8**-0.24, 2: 1, 3: 8**-0.24}, rel=1e-5)


def test_beta_may_be_annealed_and_is_saved_with_the_largest_priority():
    buffer, loaded = prioritised(alpha=1, epsilon=1), prioritised(alpha=1, epsilon=1)
    buffer.update_priorities([1], [3])
    buffer.beta = 1
    loaded.load_state_dict(buffer.state_dict())
    loaded.extend(**steps(1, first=3))
    assert drawn(loaded, "indices", "weights") == {(1, 0.25), (2, 1), (3, 0.25)}
    buffer.beta = 0
    assert drawn(buffer, "weights") == {(1,)}
    for buffer.beta in (-0.1, 1.1):
        with refused("beta must ..."):
            buffer.sample(1)


@each_archive
def test_an_archive_draws_its_elites_and_resumes(make):
    archive, loaded = make(seed=0, dtype=torch.float64), make(dtype=torch.float64)
    loaded.add([9], [99], [[0.9, 0.1]])
    loaded.load_state_dict(archive.state_dict())
    assert (len(loaded), loaded.elites()) == (0, {})
    assert archive.add(*CANDIDATES, ages=[5, 6, 7]).all()
    loaded.load_state_dict(archive.state_dict())
    assert len(loaded) == 3
    assert drawn(loaded, "solutions", "fitness", "ages") == {(10, 1, 5), (11, 2, 6), (12, 3, 7)}
    twin = make(seed=0, dtype=torch.float64)
    twin.add(*CANDIDATES, ages=[5, 6, 7])
    torch.testing.assert_close(twin.sample(300), archive.sample(300))
    torch.testing.assert_close(loaded.sample(20), archive.sample(20))
    assert archive.elites()["fitness"].dtype == torch.float64
    with refused(f"the state is not of a {make.func.__name__} with these cells or this capacity"):
        loaded.load_state_dict(impl.DNSArchive(5).state_dict())


@each_archive
def test_a_failed_candidate_never_enters(make):
    archive = make()
    entered = archive.add(range(4), torch.tensor([-INF, NAN, 1, 2]), [[0, 0], [0, 1], [1, NAN], [1, 1]])
    assert (entered.tolist(), len(archive)) == ([False, False, False, True], 1)
    assert archive.add([0], [NAN], [[0, 0]]).tolist() == [False]


@pytest.mark.parametrize("name", ["GridArchive", "CVTArchive"])
def test_an_elite_yields_only_to_a_fitter_one(name):
    archive = ARCHIVES[name]()
    archive.add(*CANDIDATES)
    assert archive.add([20, 21, 22], [1, 5, 0], CANDIDATES[2]).tolist() == [False, True, False]
    assert (archive.elites()["solutions"].tolist(), archive.qd_score()) == ([10, 21, 12], 9)


def test_a_full_dns_archive_gives_the_evicted_slots_to_the_newcomers():
    archive = impl.DNSArchive(3)
    archive.add([0, 1], [9, 1], [[0], [1]])
    # The scores are infinite, (1 + 9 + 21) / 3 over three rivals, 10, and (20 + 30) / 2.
    assert archive.add([2, 3], [5, 2], [[10], [-20]]).tolist() == [False, True]
    assert archive.elites()["solutions"].tolist() == [0, 1, 3]
    assert archive.add([4], [10], [[-21]]).tolist() == [True]
    assert archive.elites()["solutions"].tolist() == [0, 1, 4]


def test_by_default_a_target_is_a_copy_made_at_every_step_and_it_resumes():
    online = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False)))
    network, resumed, x = impl.TargetNetwork(online), impl.TargetNetwork(online, period=2), torch.ones(1)
    for weight in (3, 5, 7):
        online[0][0].weight.data.fill_(weight)
        network.step()
        assert network(x) == network(input=x) == weight
    state = network.state_dict()
    online[0][0].weight.data.fill_(9)
    network.step()
    assert state["steps"] == 3
    resumed.load_state_dict(state)
    assert (resumed(x), resumed.target.training) == (7, False)
    resumed.step()
    assert resumed(x) == 9


@pytest.mark.parametrize("name", ["GridArchive", "DNSArchive"])
def test_an_archive_on_another_device_keeps_its_bookkeeping_on_the_host(name):
    archive = ARCHIVES[name](device="meta")
    entered = archive.add(torch.ones(3, 5, device="meta"), *CANDIDATES[1:])
    assert (entered.dtype, len(archive)) == (torch.bool, 3)
    assert all(x.is_meta for x in (entered, *archive.elites().values()))
    assert {name for name, x in archive._columns.arrays.items() if torch.is_tensor(x)} == {"solutions"}


def test_candidates_compete_as_they_will_be_stored():
    archive = impl.GridArchive((2,), 0, 1)
    archive.add([0], [1], [[0]])
    # In float32 the first ties with the elite, and the second lies on the border of the next cell.
    assert archive.add([1, 2], [1 + 1e-12, 0], [[0], [0.5 - 1e-12]]).tolist() == [False, True]


def test_a_loaded_archive_has_its_empty_cells_to_fill():
    archive = ARCHIVES["GridArchive"]()
    archive.load_state_dict(archive.state_dict())
    assert archive.add(*CANDIDATES).all()


def test_a_grid_too_wide_or_too_fine_for_its_numbers_is_refused():
    with refused("low must be below high, ..."):
        impl.GridArchive((2,), -1e308, 1e308)
    with pytest.raises(ValueError, match="dimension"):
        impl.GridArchive((2**32, 2**32), 0, 1)


def test_by_default_dns_goes_by_three_neighbours_and_keeps_a_leader():
    def kept(capacity, fitness, places, *k):
        archive = impl.DNSArchive(capacity, *k)
        return archive.add(range(len(fitness)), fitness, np.array(places)[:, None]).tolist()

    assert kept(2, [9, 9, 1, 2], [0, 0.25, 10, -20]) == [True, False, False, True]
    fitness, places = np.random.default_rng(0).random((2, 60))
    assert kept(30, fitness, places) == kept(30, fitness, places, 3) != kept(30, fitness, places, 4)


def test_a_cut_leaves_a_step_that_had_both_flags_as_it_was():
    buffer = impl.RingBuffer(1)
    buffer.add(terminated=[True], truncated=[True])
    buffer.cut()
    assert buffer.sample(1)["truncated"]


def test_a_saved_buffer_holds_each_stored_step_once():
    state = filled(impl.RingBuffer(3)).state_dict()
    assert (state["layout"], state["fields"]["rewards"].tolist()) == (
        "a RingBuffer of 3 steps by 1",
        [2, 3, 4],
    )


def test_a_sequence_buffer_that_is_not_full_wraps_round_what_it_holds():
    buffer = filled(impl.SequenceBuffer(9, length=2, seed=0), 3)
    assert drawn(buffer, "observations") == {(0, 1), (1, 2), (2, 0)}


def test_small_priorities_and_those_of_lost_steps_are_taken_in_any_dtype():
    buffer = filled(impl.PrioritisedBuffer(2, alpha=1, beta=1, epsilon=1e-30, seed=0), 3)
    buffer.update_priorities([0], [5])
    buffer.update_priorities([1], torch.tensor([0.5], dtype=torch.bfloat16))
    buffer.update_priorities([2], np.array([0.25], np.float16))
    assert drawn(buffer, "indices", "weights") == {(1, 0.5), (2, 1)}


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_a_first_flag_that_is_a_number_is_refused(flag):
    with refused(f"{flag} is stored as bool, which cannot hold float64"):
        impl.RingBuffer(1).add(**{flag: [1.0]})


def test_fields_already_on_the_device_stay_there_and_others_are_converted():
    buffer = impl.RingBuffer(2, device="meta")
    buffer.add(x=torch.ones(1, device="meta"), rewards=torch.ones(1), fitness=[1])
    assert {x.dtype for x in buffer.sample(1).values()} == {torch.float32}


def test_a_loaded_buffer_on_another_device_still_sums_its_rewards_on_the_host():
    buffer = BUFFERS["NStepBuffer"](device="meta")
    buffer.load_state_dict(filled(BUFFERS["NStepBuffer"]()).state_dict())
    buffer.extend(**{name: torch.from_numpy(x) for name, x in steps(1).items()})
    assert buffer.sample(2)["rewards"].is_meta


def test_a_recent_buffer_that_grows_keeps_only_its_share():
    buffer = impl.RecentBuffer(0.25, seed=0)
    for t in range(40):
        buffer.add(rewards=[t])
        assert buffer.state_dict()["fields"]["rewards"].tolist() == list(range(t - t // 4, t + 1))
