"""Buffers beside Tianshou's and SB3's, and archives beside pyribs's.

pytest benchmarks/test_stateful.py
"""

from itertools import count

import numpy as np
import pytest

from rlspec import impl

SIZES = [1_000, 10_000, 100_000]
BATCH, ALPHA, BETA = 256, 0.6, 0.4
# pyribs's Dominated Novelty Search holds several [N, N] arrays: 240 GB at 100,000 items.
MOST_FOR_PYRIBS = 10_000


def steps(size):
    rng = np.random.default_rng(0)
    observations = rng.random((size, 8), np.float32)
    return {
        "observations": observations,
        "actions": rng.integers(4, size=size),
        "rewards": rng.random(size, np.float32),
        "next_observations": observations + 1,
        "terminated": rng.random(size) < 0.01,
        "truncated": np.zeros(size, bool),
    }


def filled(buffer, data):
    buffer.extend(**{name: value[:, None] for name, value in data.items()})
    return buffer


def tianshou_prioritised(data, priorities):
    from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

    names = ("obs", "act", "rew", "obs_next", "terminated", "truncated")
    fields = Batch(dict(zip(names, data.values(), strict=True)), done=data["terminated"])
    buffer = PrioritizedReplayBuffer(len(priorities), ALPHA, BETA)
    buffer.update(ReplayBuffer.from_data(**fields))
    buffer.update_weight(np.arange(len(priorities)), priorities)
    return buffer


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("work", ["draw", "update", "sample_and_update"])
def test_prioritised(race, work, size):
    """`draw` and `update` are the sum tree alone; `sample_and_update` is what a learner does each step."""
    data, priorities = steps(size), np.random.default_rng(1).random(size) + 0.01
    ours = filled(impl.PrioritisedBuffer(size, alpha=ALPHA, beta=BETA, epsilon=2.0**-23, seed=0), data)
    ours.update_priorities(np.arange(size), priorities)
    some = np.random.default_rng(2).integers(size, size=BATCH)
    values = priorities[some]

    def our_call():
        if work == "draw":
            return ours.draw(BATCH)
        if work == "update":
            ours.update_priorities(some, values)
            return None
        batch = ours.sample(BATCH)
        ours.update_priorities(batch["indices"], priorities[batch["indices"].numpy()])
        return batch["indices"].numpy(), batch["weights"].numpy()

    def tianshou():
        theirs = tianshou_prioritised(data, priorities)

        def call():
            if work == "draw":
                indices = theirs.sample_indices(BATCH)
                weights = theirs.get_weight(indices)
                return indices, weights / weights.max()
            if work == "update":
                return theirs.update_weight(some, values)
            batch, indices = theirs.sample(BATCH)
            theirs.update_weight(indices, priorities[indices])
            return indices, batch.weight

        def read(result):
            total = ours.state_dict()["tree"][1].item()
            np.testing.assert_allclose(theirs.weight.reduce(), total)
            return result

        return call, read

    def agree(*results):
        """The draws differ, but each must carry the exact weights."""
        for indices, weights in filter(None, results):
            exact = priorities[indices] ** (-ALPHA * BETA)
            np.testing.assert_allclose(weights, exact / exact.max(), rtol=1e-4)

    race(our_call, {"tianshou": tianshou}, agree=agree)


@pytest.mark.parametrize("n", [1, 3])
def test_add_and_sample(race, n):
    size = SIZES[-1]
    data = steps(size)
    data["rewards"][:], data["terminated"][:] = 1, False
    ours = filled(impl.RingBuffer(size) if n == 1 else impl.NStepBuffer(size, n=n, gamma=0.5), data)
    step = {name: value[:1] for name, value in data.items()}

    def sb3():
        from gymnasium import spaces
        from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

        arguments = size, spaces.Box(0, 2, (8,)), spaces.Discrete(4), "cpu"
        theirs = ReplayBuffer(*arguments) if n == 1 else NStepReplayBuffer(*arguments, n_steps=n, gamma=0.5)
        row = [
            step[name] for name in ("observations", "next_observations", "actions", "rewards", "terminated")
        ]
        for _ in range(size):
            theirs.add(*row, [{}])
        return lambda: (theirs.add(*row, [{}]), theirs.sample(BATCH).rewards)[1]

    race(
        lambda: (ours.add(**step), ours.sample(BATCH)["rewards"])[1],
        {"sb3": sb3},
        agree=lambda mine, theirs: bool(mine.median() == theirs.median()),
    )


def candidates(size, dimensions, seed):
    rng = np.random.default_rng(seed)
    return (
        rng.random((size, 16), np.float32),
        rng.random(size, np.float32),
        rng.random((size, dimensions), np.float32),
    )


def feeder(add, size, dimensions, batch):
    """Fill an archive, and return a call that adds the next of some batches, each a little fitter."""
    add(*candidates(size, dimensions, 0))
    batches, turns = [candidates(batch, dimensions, seed) for seed in range(1, 33)], count()

    def call():
        turn = next(turns)
        solutions, fitness, descriptors = batches[turn % len(batches)]
        add(solutions, fitness + turn / 256, descriptors)

    return call


def race_archives(race, ours, build, size, dimensions, batch):
    """The answers are compared after each has had the same first two batches."""

    def pyribs():
        theirs = build()
        return feeder(theirs.add, size, dimensions, batch), lambda _: theirs.data("objective")

    race(
        feeder(ours.add, size, dimensions, batch),
        {"pyribs": pyribs} if build else {},
        agree=lambda _, theirs: np.array_equal(np.sort(ours.elites()["fitness"].numpy()), np.sort(theirs)),
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("dimensions", "batch"), [(2, 256), (2, 4096), (6, 256)])
def test_cvt_insertion(race, dimensions, batch, size):
    centroids = candidates(size, dimensions, 99)[2]

    def build():
        from ribs.archives import CVTArchive

        return CVTArchive(
            solution_dim=16, centroids=centroids, ranges=[(0, 1)] * dimensions, dtype=np.float32
        )

    race_archives(race, impl.CVTArchive(centroids), build, size, dimensions, batch)


@pytest.mark.parametrize("batch", [256, 4096])
def test_grid_insertion(race, batch):
    def build():
        from ribs.archives import GridArchive

        return GridArchive(solution_dim=16, dims=(64, 64), ranges=[(0, 1)] * 2, epsilon=0, dtype=np.float32)

    race_archives(race, impl.GridArchive((64, 64), 0, 1), build, SIZES[0], 2, batch)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("dimensions", [2, 6])
def test_dns_insertion(race, dimensions, size):
    def build():
        from ribs.archives import DNSArchive

        return DNSArchive(
            solution_dim=16, measure_dim=dimensions, capacity=size, k_neighbors=3, dtype=np.float32
        )

    race_archives(
        race, impl.DNSArchive(size, 3), build if size <= MOST_FOR_PYRIBS else None, size, dimensions, BATCH
    )
