"""pyribs's archives."""

# The library is optional, so its types are not read.
# mypy: disable-error-code="no-untyped-def, no-untyped-call"

from collections.abc import Iterator

import numpy as np
from ribs.archives import CVTArchive, DNSArchive, GridArchive

from rlspec.adapters.subjects import Subject, buffer


class Archive:
    def __init__(self, archive, singly=False):
        self.archive, self.singly = archive, singly

    def __len__(self):
        return len(self.archive)

    def add(self, solutions, fitness, descriptors):
        if self.singly:
            for candidate in zip(solutions, fitness, descriptors, strict=True):
                self.archive.add_single(*candidate)
        else:
            self.archive.add(solutions, fitness, descriptors)

    def elites(self):
        return _renamed(self.archive.data())

    def sample(self, batch_size):
        return _renamed(self.archive.sample_elites(batch_size))


def _renamed(data):
    return {"solutions": data["solution"], "fitness": data["objective"], "descriptors": data["measures"]}


def grid(shape, low, high, seed, dtype=np.float64):
    ranges = [(low, high)] * len(shape)
    return Archive(GridArchive(solution_dim=2, dims=shape, ranges=ranges, seed=seed, dtype=dtype))


def grid_float32(shape, low, high, seed):
    return grid(shape, low, high, seed, np.float32)


def grid_singly(shape, low, high, seed):
    return Archive(grid(shape, low, high, seed).archive, singly=True)


def cvt(centroids, seed, search="scipy_kd_tree"):
    ranges = [(0, 1)] * centroids.shape[1]
    return Archive(
        CVTArchive(solution_dim=2, centroids=centroids, ranges=ranges, seed=seed, nearest_neighbors=search)
    )


def cvt_brute_force(centroids, seed):
    return cvt(centroids, seed, "brute_force")


def dns(capacity, k, seed):
    return Archive(DNSArchive(solution_dim=2, measure_dim=2, capacity=capacity, k_neighbors=k, seed=seed))


BUFFERS = (
    buffer("GridArchive", grid, "grid"),
    buffer("GridArchive", grid_float32, "grid", {"dtype": "float32"}),
    buffer("GridArchive.add_single", grid_singly, "grid"),
    buffer("CVTArchive", cvt, "cvt"),
    buffer("CVTArchive", cvt_brute_force, "cvt", {"nearest_neighbors": "brute_force"}),
    buffer("DNSArchive", dns, "dns", selection="published"),
)
NOT_CHECKED = {"Other archives, emitters and schedulers": "they have no adapter"}


def subjects() -> Iterator[Subject]:
    yield from BUFFERS
