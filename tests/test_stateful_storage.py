"""How impl's buffers and archives hold what they are given: in which dtype, and on which device."""

import numpy as np
import pytest
import torch

from rlspec import impl
from rlspec.impl.kernels.nearest import numba_body
from rlspec.impl.stateful import archives
from tests.test_stateful import ARCHIVES, CANDIDATES, each_archive, each_buffer, filled, steps

POINT = [[0.1, 0.1]]


@pytest.mark.parametrize("name", ["GridArchive", "CVTArchive"])
def test_a_candidate_must_be_fitter_once_both_are_rounded_to_the_archives_dtype(name):
    archive, wide = ARCHIVES[name](), ARCHIVES[name](dtype=torch.float64)
    wide.add([7], [1 - 1e-12], POINT)
    archive.load_state_dict(wide.state_dict())
    assert archive.add([8], [1.0], POINT).tolist() == [False]
    assert archive.add([8], [1 + 1e-12], POINT).tolist() == [False]
    assert wide.add([8], [1.0], POINT).tolist() == [True]


@each_archive
@pytest.mark.filterwarnings("ignore:overflow")
def test_what_the_archives_dtype_would_store_as_infinite_never_enters(make):
    assert make().add([7, 8], [-1e300, 1], [[0.1, 0.1], [1e300, 0.9]]).tolist() == [False, False]


def test_a_cvt_archive_sorts_its_centroids_once(monkeypatch):
    builds, build = [], numba_body.build
    monkeypatch.setattr(numba_body, "build", lambda *arguments: builds.append(1) or build(*arguments))
    monkeypatch.setattr(archives, "cvt_cell", None)
    archive = ARCHIVES["CVTArchive"]()
    assert [archive.add(*CANDIDATES).sum() for _ in range(2)] == [3, 0]
    assert len(builds) == 1


def test_off_the_cpu_a_cvt_archive_finds_cells_on_its_device(monkeypatch):
    def cells(descriptors, centroids):
        assert {(x.device.type, x.dtype) for x in (descriptors, centroids)} == {("meta", torch.float64)}
        return torch.zeros(len(descriptors), dtype=torch.int64)

    monkeypatch.setattr(archives, "cvt_cell", cells)
    archive = impl.CVTArchive([[0, 0], [1, 1]], device="meta")
    archive.add(*CANDIDATES)
    assert len(archive) == 1


def test_a_half_precision_dns_archive_tells_apart_novelties_that_float32_cannot():
    # The second is 2048 from the leader. The third is 2048 plus a millionth from it, and survives.
    archive = impl.DNSArchive(2, k=1, dtype=torch.float16)
    entered = archive.add([7, 8, 9], [2, 1, 1], [[0, 0], [2048, 0], [-2048, 0.0625]])
    assert entered.tolist() == [True, False, True]


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_off_the_cpu_every_field_is_sampled_on_the_buffers_device_and_in_its_dtype(convert):
    buffer = impl.NStepBuffer(4, n=2, gamma=0.5, device="meta")
    fields = steps(4) | {"observations": np.ones((4, 1, 3))}
    buffer.extend(**{name: convert(array) for name, array in fields.items()})
    batch = buffer.sample(2)
    assert {x.device.type for x in batch.values()} == {"meta"}
    assert (batch["observations"].dtype, batch["observations"].shape) == (torch.float32, (2, 3))


@each_archive
def test_an_archive_ignores_torchs_default_device(make):
    with torch.device("meta"):
        archive = make()
        for _ in range(2):
            archive.add(*CANDIDATES)
        drawn = archive.sample(2)
    assert set(drawn["solutions"].tolist()) <= set(CANDIDATES[0])


@each_buffer
def test_a_buffer_ignores_torchs_default_device(make):
    with torch.device("meta"):
        drawn = filled(make(seed=0)).sample(2)
    torch.testing.assert_close(drawn, filled(make(seed=0)).sample(2))
