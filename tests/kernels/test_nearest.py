"""The nearest-neighbour tree, held to all pairs in plain torch."""

import math
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

from rlspec import impl
from rlspec.impl.kernels.nearest import cpu, operator, plain
from tests.kernels.spies import kernels_in, spy


def population(count, dimensions, levels=2**20, dtype=torch.float64):
    """Multiples of a power of two, whose squared distances are exact: ties are the same on both paths."""
    drawn = torch.randint(levels, (count, dimensions + 1), generator=torch.Generator().manual_seed(count))
    columns = (drawn / levels).to(dtype)
    return columns[:, 0], columns[:, 1:]


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17, 256, 257, 4097])
@pytest.mark.parametrize(("dimensions", "levels", "k"), [(1, 4, 1), (2, 2**20, 3), (3, 1, 2), (9, 4, 40)])
def test_the_tree_equals_all_pairs_at_each_depth_with_ties_and_strides(count, dimensions, levels, k):
    fitness, points = population(count, dimensions, levels)
    torch.testing.assert_close(operator.novelty(fitness, points, k), plain.novelty(fitness, points, k))
    for queries in (population(batch, dimensions, 2 * levels)[1] for batch in (0, 5, 100)):
        assert torch.equal(operator.closest(queries, points), plain.closest(queries, points))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("every", [1, 7])
def test_numbers_that_are_not_finite_mean_the_same_on_both_paths(bad, every):
    fitness, points = population(300, 2)
    spoilt_fitness, spoilt = fitness.clone(), points.clone()
    spoilt_fitness[::every] = spoilt[::every, 1] = bad
    for arguments in [(spoilt_fitness, points, 3), (fitness, spoilt, 3)]:
        torch.testing.assert_close(operator.novelty(*arguments), plain.novelty(*arguments))
    for arguments in [(spoilt, points), (points, spoilt)]:
        assert torch.equal(operator.closest(*arguments), plain.closest(*arguments))


def test_no_points_a_huge_k_and_fitness_finer_than_the_descriptors():
    assert impl.dominated_novelty(torch.zeros(0), torch.zeros(0, 2), 3).shape == (0,)
    fitness, places = torch.tensor([1, 1 + 1e-12, 0], dtype=torch.float64), torch.tensor([[0], [1], [4]])
    scores = impl.dominated_novelty(fitness, places.bfloat16(), 2**40)
    assert (scores.tolist(), scores.dtype) == ([1, math.inf, 3.5], torch.bfloat16)


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    fitness, points = population(1000, 3)
    alone = operator.novelty(fitness, points, 3), operator.closest(points / 2, points)
    monkeypatch.setattr(cpu, "COORDINATES_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    shared = operator.novelty(fitness, points, 3), operator.closest(points / 2, points)
    assert all(map(torch.equal, alone, shared))


@pytest.mark.parametrize(("count", "repaid"), [(2047, 0), (2048, 1)])
def test_a_thread_is_woken_for_each_4096_coordinates(count, repaid, monkeypatch):
    (fitness, points), shared = population(count, 2), spy(monkeypatch, cpu, "share_out")
    operator.novelty(fitness, points, 1)
    operator.closest(points, points[:1])
    assert [repr(call.args[2]) for call in shared.call_args_list] == [repr(repaid)] * 2


def test_points_are_sorted_unless_there_are_under_32_queries(monkeypatch):
    (fitness, points), built = population(32, 2), spy(monkeypatch, cpu.numba_body, "build")
    operator.closest(points[:31], points)
    operator.closest(points, points)
    operator.novelty(fitness, points, 1)
    cpu.Tree(points.numpy())
    assert [call.args[2] for call in built.call_args_list] == [False, True, True, True]


def test_the_tree_measures_in_float64_whatever_it_is_given():
    # Even in float32 the two squared distances would both be 1.
    points, query = np.array([[1, 2**-13], [1, 0]], np.float16), np.zeros((1, 2), np.float16)
    assert cpu.Tree(points).closest(query).tolist() == [1]


def test_the_operators_read_arrays_that_have_gradients_and_keep_the_dtype_of_the_points():
    fitness, points = (x.requires_grad_() for x in population(9, 2))
    assert kernels_in(lambda: (operator.novelty(fitness, points, 2), operator.closest(points, points))) == [
        "novelty",
        "closest",
    ]
    assert operator.closest(points, points).tolist() == list(range(9))
    torch.testing.assert_close(
        operator.novelty(fitness, points.float(), 2),
        plain.novelty(fitness.detach(), points.detach().float(), 2),
    )


def test_no_neighbours_at_all_leave_every_score_infinite():
    assert operator.novelty(*population(3, 2), 0).tolist() == [math.inf] * 3


def test_the_operators_pass_opcheck():
    fitness, points = population(40, 2, dtype=torch.float32)
    torch.library.opcheck(torch.ops.rlspec.novelty.default, (fitness, points, 3))
    torch.library.opcheck(torch.ops.rlspec.closest.default, (points[:5], points))


def test_the_operators_refuse_shapes_that_would_overrun():
    fitness, points = population(40, 2, dtype=torch.float32)
    with pytest.raises(ValueError, match=r"points has axes \[N, D\] .* but N is 5 in fitness"):
        torch.ops.rlspec.novelty(fitness[:5], points, 3)
    with pytest.raises(ValueError, match=r"queries must have shape \[B, 1\]"):
        torch.ops.rlspec.closest(points, points[:, :1])


def both(fitness, points):
    return impl.dominated_novelty(fitness, points, 3), impl.cvt_cell(points / 2, points)


def test_compiled_calls_equal_eager_ones():
    arrays = population(40, 2)
    torch.testing.assert_close(torch.compile(both, fullgraph=True, backend="eager")(*arrays), both(*arrays))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_mapped_calls_equal_eager_ones_and_take_the_plain_path():
    arrays, mapped = population(40, 2), []
    assert not kernels_in(lambda: mapped.extend(torch.vmap(both)(*(torch.stack([x, x]) for x in arrays))))
    torch.testing.assert_close(tuple(x[1] for x in mapped), both(*arrays))


@pytest.mark.parametrize("count", [1000, 100_000])
def test_memory_is_linear_in_the_items(count):
    """tracemalloc sees NumPy's and Numba's arrays. The next test covers torch's too."""
    fitness, points = population(count, 2)
    impl.dominated_novelty(fitness[:2], points[:2], 3)
    tracemalloc.start()
    scores = impl.dominated_novelty(fitness, points, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 24 * count < peak < 128 * count
    for index in range(0, count, count // 20):
        gaps = (points[fitness >= fitness[index]] - points[index]).norm(dim=1).sort().values
        assert scores[index].item() == pytest.approx(gaps[1:4].mean().item())


GROWTH = """
import pathlib, torch
from rlspec import impl

def peak_after(count):
    fitness, points = torch.rand(count), torch.rand(count, 2)
    for archive in (impl.DNSArchive(count), impl.CVTArchive(points)):
        archive.add(fitness, fitness, points)
        archive.add(fitness, fitness + 0.5, points / 2)
    buffer = impl.PrioritisedBuffer(count)
    buffer.extend(rewards=fitness[:, None])
    buffer.update_priorities(buffer.sample(count)["indices"], fitness)
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

before = peak_after(1000)
print(peak_after(100_000) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in kilobytes from /proc")
def test_archives_and_priorities_of_100_000_items_take_under_a_kilobyte_each():
    done = subprocess.run([sys.executable, "-c", GROWTH], capture_output=True, text=True, check=True)
    assert int(done.stdout) < 100_000


def test_the_plain_path_holds_a_bounded_number_of_pairs():
    points = torch.empty(100_000, 1, device="meta")
    assert max(squares.numel() for _, squares in plain._squared_distances(points, points)) <= 2**25
