"""The Numba bodies touch only their own arrays, and write only the rows that their thread is given."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.kernels import pieces
from rlspec.impl.kernels.nearest import numba_body as nearest
from rlspec.impl.kernels.scan import cpu as scan_cpu
from rlspec.impl.kernels.solve import cpu as solve_cpu
from rlspec.impl.kernels.solve import numba_body as solve
from rlspec.impl.kernels.tabular import cpu as tabular_cpu
from tests.agents.test_many_mdps import mdps
from tests.kernels import rowwise_cases as rowwise
from tests.kernels import scan_cases as scan
from tests.kernels.fences import SIDES, fence_outputs, fenced
from tests.kernels.spies import spy
from tests.kernels.test_solve import model

every_scan = pytest.mark.parametrize("name", scan.OPERATORS)
dense_layouts = pytest.mark.parametrize("layout", ["batch_major", "time_major"])


def only_rows(first, end):
    return lambda work, *_: work(first, end)


@SIDES
@every_scan
@dense_layouts
def test_the_scan_stays_inside_its_arrays(name, layout, side, monkeypatch):
    fence_outputs(monkeypatch, side)
    for shape in [(1, 1), (2, 15), (16, 16), (17, 3), (3, 33)]:
        case = scan.on_arrays(scan.LAYOUTS[layout], scan.inputs(name, shape, torch.float32))
        scan.assert_matches_loop(name, scan.on_arrays(lambda x: fenced(x, side), case))


@every_scan
@dense_layouts
def test_a_thread_of_the_scan_writes_only_its_rows(name, layout, monkeypatch):
    case = scan.on_arrays(scan.LAYOUTS[layout], scan.inputs(name, (40, 19), torch.float32))
    due = scan.call(name, case)
    for output in due:
        output[:3] = output[22:] = math.nan
    scan.poison_outputs(monkeypatch)
    scan.use_body(monkeypatch, scan_cpu.launch)
    monkeypatch.setattr(scan_cpu, "share_out", only_rows(3, 22))
    torch.testing.assert_close(scan.call(name, case), due, equal_nan=True)


@every_scan
@pytest.mark.parametrize("ends", [0, 0.1])
def test_a_nan_at_any_step_of_the_scan_spoils_only_the_steps_that_lead_to_it(name, ends):
    case = scan.inputs(name, (50, 50), torch.float32, ends=ends, gamma=1, lam=1, c_max=1)
    case["rewards"].fill_diagonal_(math.nan)
    scan.assert_matches_loop(name, case)


@SIDES
@pytest.mark.parametrize("name", rowwise.KERNELS)
def test_a_rowwise_body_stays_inside_its_arrays(name, side, monkeypatch):
    fence_outputs(monkeypatch, side)
    for shape in [(1, 2), (7, 15), (16, 16), (17, 33)]:
        arrays, numbers = rowwise.inputs(name, shape)
        rowwise.assert_matches_plain(name, [fenced(x, side) for x in arrays], numbers)


@pytest.mark.parametrize("name", rowwise.KERNELS)
def test_the_pieces_of_a_rowwise_body_may_run_in_any_order(name, monkeypatch):
    def backwards(work, count, _):
        for piece in reversed(range(count)):
            work(piece, piece + 1)

    rowwise.poison_outputs(monkeypatch)
    monkeypatch.setattr(pieces, "NANOSECONDS_A_PIECE", 1)
    monkeypatch.setattr(pieces, "share_out", backwards)
    rowwise.assert_matches_plain(name, *rowwise.inputs(name, (70, 19)))


@pytest.mark.parametrize("name", rowwise.KERNELS)
@pytest.mark.parametrize(("rows", "shared"), [(256, False), (2**14, True)])
def test_only_a_large_batch_of_a_rowwise_body_is_worth_threads(name, rows, shared, monkeypatch):
    arrays, numbers = rowwise.inputs(name, (1, 32))
    share_out = spy(monkeypatch, pieces, "share_out")
    rowwise.results(name, [x.expand(rows, *x.shape[1:]) for x in arrays], numbers)
    assert share_out.called == shared


def test_a_thread_of_the_projection_writes_only_its_rows(monkeypatch):
    rowwise.poison_outputs(monkeypatch)
    monkeypatch.setattr(pieces, "NANOSECONDS_A_PIECE", 1)
    monkeypatch.setattr(pieces, "share_out", only_rows(1, 2))
    (out,) = rowwise.results("categorical_projection", *rowwise.inputs("categorical_projection", (64, 19)))
    assert (~out.isnan()).sum(-1).tolist() == [0] * 16 + [19] * 16 + [0] * 32


@SIDES
@pytest.mark.parametrize(("kind", "size"), [("uniform", 1), ("uniform", 17), ("garnet", 97)])
@pytest.mark.parametrize("rows", [slice(0, 1), slice(1, 2), slice(2, 3)], ids=["first", "middle", "last"])
def test_a_thread_of_the_solver_stays_inside_its_arrays_and_rows(kind, size, rows, side):
    def blank(width, dtype=torch.float64):
        return fenced(torch.full((3, width), -7, dtype=dtype), side).numpy()

    transitions, rewards = model(kind, size, 3)
    policy = rewards.softmax(-1)
    flat = [fenced(x.flatten(1, 2), side).numpy() for x in (transitions, rewards, policy)]
    found = blank(size), blank(size), blank(size, torch.int64), blank(4)
    solve.policy_values(*flat, 0.9, found[0], rows.start, rows.stop)
    solve.search(*flat[:2], 0.9, 0.0, True, 0.0, *found[1:], rows.start, rows.stop)
    wholes = (
        solve_cpu.policy_values(transitions, rewards, policy, 0.9),
        *solve_cpu.search(transitions, rewards, 0.9, 0.0, True, 0.0),
    )
    for part, whole in zip(found, wholes, strict=True):
        due = np.full_like(part, -7)
        due[rows] = whole[rows].numpy()
        np.testing.assert_array_equal(part, due)


@SIDES
@pytest.mark.parametrize("count", [5, 16, 17])
def test_a_thread_of_the_nearest_search_stays_inside_its_arrays_and_rows(count, side):
    points, fitness = (
        fenced(x.double(), side).numpy() for x in (torch.arange(count)[:, None], torch.ones(count))
    )
    tree, indices, scores = nearest.build(points, fitness, False), np.full(count, -7), np.full(count, -7.0)
    nearest.closest(tree, points, indices, 2, 4)
    nearest.novelty(tree, points, fitness, 1, scores, 2, 4)
    assert indices.tolist() == [-7, -7, 2, 3] + [-7] * (count - 4)
    assert scores.tolist() == [-7, -7, 1, 1] + [-7] * (count - 4)


@pytest.mark.parametrize("kind", [QLearningRuns, StormRuns])
def test_a_thread_of_a_tabular_learner_moves_only_its_runs(kind, monkeypatch):
    whole, part, due = (kind(*mdps(4), seeds=5).run(5) for _ in range(3))
    whole.run(20)
    monkeypatch.setattr(tabular_cpu, "share_out", only_rows(3, 14))
    part.run(20)
    for name, table in due._tables.items():
        table[3:14] = whole._tables[name][3:14]
    torch.testing.assert_close(part._tables, due._tables, rtol=0, atol=0)


@pytest.mark.parametrize(
    "body",
    [nearest.closest, solve.search, tabular_cpu.numba_body.storm_ac],
    ids=["nearest", "body_of_the_solver", "tabular"],
)
def test_threads_can_run_a_body_at_once_and_processes_share_its_compilation(body):
    assert body.targetoptions["nogil"]
    assert body.stats.cache_path


@pytest.mark.slow
def test_with_every_index_checked(tmp_path):
    """Fences cannot guard what a body allocates for itself. These settings do, but need a compilation."""
    settings = {
        "NUMBA_BOUNDSCHECK": "1",
        "PYTHONMALLOC": "debug",
        "NUMBA_OPT": "0",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    files = ["memory_safety", "nearest_tree", "rowwise_values", "solve_search", "sum_tree", "tabular_steps"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow"]
    paths = [Path(__file__).with_name(f"test_{name}.py") for name in files]
    done = subprocess.run([*command, *paths], env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
