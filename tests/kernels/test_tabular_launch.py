"""Before a tabular body runs: whether one serves, what it refuses, its threads, and its random numbers."""

from types import SimpleNamespace

import pytest
import torch

from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.kernels.tabular import cpu, draws, operator
from tests.agents.test_many_mdps import mdps, splitmix
from tests.kernels.spies import spy
from tests.kernels.test_tabular import LEARNERS, arguments_of, assert_fused_equals_plain


def like(device, *shape):
    return SimpleNamespace(shape=shape, is_cpu=device == "cpu", is_cuda=device == "cuda")


@pytest.mark.parametrize("step", [-1, 0, 7, 2**40])
def test_a_step_has_the_next_five_draws_of_splitmix64_on_the_device_of_the_keys(step):
    keys = torch.tensor([0, -1, 2**63 - 1, 12345])
    with torch.device("meta"):
        drawn = draws.uniforms(keys, step)
    assert drawn.tolist() == [[splitmix(key, 5 * step + k) for key in keys.tolist()] for k in range(5)]


@LEARNERS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_cpu_bodies_take_either_dtype(kind, settings, dtype):
    assert_fused_equals_plain(kind, settings, [x.to(dtype) for x in mdps(2)], 5)


@pytest.mark.parametrize(
    ("sizes", "tile"), [((1, 1), (16, 2)), ((32, 4), (32, 4)), ((33, 5), (64, 8)), ((17, 3), (32, 4))]
)
def test_tables_are_padded_to_powers_of_two(sizes, tile):
    assert operator.tile(*sizes) == tile


@pytest.mark.parametrize(
    ("rewards", "triton", "served"),
    [
        (like("cpu", 1, 9999, 9), False, True),
        (like("cuda", 9, 1024, 4), True, True),
        (like("cuda", 9, 1025, 3), True, False),
        (like("cuda", 1, 2, 2), False, False),
        (like("mps", 1, 2, 2), True, False),
    ],
)
def test_the_cpu_serves_any_size_and_triton_4096_padded_pairs(rewards, triton, served, monkeypatch):
    monkeypatch.setattr(operator, "HAS_TRITON", triton)
    assert operator.has_body(rewards) is served


def test_cuda_tensors_get_the_cuda_body():
    pytest.importorskip("triton")
    from rlspec.impl.kernels.tabular import cuda

    assert operator._body(like("cuda")) is cuda


@pytest.mark.parametrize(("steps", "repaid"), [(2**12 - 1, 0), (2**12, 1), (2**13, 2)])
def test_a_thread_is_woken_for_each_16384_steps(steps, repaid, monkeypatch):
    shared = spy(monkeypatch, cpu, "share_out")
    QLearningRuns(*mdps(2), seeds=2).run(steps)
    assert repr(shared.call_args.args[1:]) == repr((4, repaid))


def arrays_of(kind):
    """An operator, its arguments by name, and the names of those that are arrays."""
    function, values = arguments_of(kind)
    arguments = dict(zip((x.name for x in function._schema.arguments), values, strict=True))
    return function, arguments, [name for name, x in arguments.items() if isinstance(x, torch.Tensor)]


@pytest.mark.parametrize("kind", [QLearningRuns, StormRuns])
def test_an_array_of_another_dtype_rank_or_layout_is_named(kind):
    function, arguments, names = arrays_of(kind)
    for name in names:
        array = arguments[name]
        with pytest.raises(ValueError, match=f"^{name} must be a contiguous {array.dtype} tensor on cpu$"):
            function(**arguments | {name: torch.stack([array, array], -1)[..., 0]})
        with pytest.raises(
            ValueError, match="must be a contiguous" if name == "rewards" else f"^{name} must"
        ):
            function(**arguments | {name: array.half()})
        with pytest.raises(ValueError, match=f"^{name} must have axes"):
            function(**arguments | {name: array[None]})


@pytest.mark.parametrize(
    ("kind", "name", "axes"),
    [
        (QLearningRuns, "edges", "M, P, S"),
        (QLearningRuns, "rewards", "M, S, A"),
        (QLearningRuns, "start", "M, S"),
        (QLearningRuns, "keys", "B"),
        (QLearningRuns, "states", "B"),
        (StormRuns, "sizes", "T"),
        (QLearningRuns, "q", "B, S, A"),
        (QLearningRuns, "visits", "B, S, A"),
        (StormRuns, "log", "B, N, two"),
        (StormRuns, "rates", "T, three"),
    ],
)
def test_a_refusal_gives_the_axes(kind, name, axes):
    function, arguments, _ = arrays_of(kind)
    with pytest.raises(ValueError, match=rf"^{name} must have axes \[{axes}\]"):
        function(**arguments | {name: arguments[name][0]})


def test_runs_that_do_not_divide_among_the_mdps_or_have_no_action_are_refused():
    function, arguments, _ = arrays_of(QLearningRuns)
    odd = {name: arguments[name][:1] for name in ("keys", "states", "q", "visits")}
    idle = {name: arguments[name][..., :0] for name in ("rewards", "q", "visits")}
    for change in (odd, idle | {"edges": arguments["edges"][:, :0]}):
        with pytest.raises(ValueError, match=r"^expected a row of edges for each pair, .* on each MDP$"):
            function(**arguments | change)


def test_a_log_or_schedule_that_storm_would_overrun_is_refused():
    function, arguments, _ = arrays_of(StormRuns)
    log, rates = arguments["log"], arguments["rates"]
    for name, short in [("log", log[:, 1:]), ("log", log[..., 1:]), ("rates", rates[:, 1:])]:
        with pytest.raises(ValueError, match=r"^expected rates \[T, 3\], and a log \[B, N, 2\] .* T steps$"):
            function(**arguments | {name: short.contiguous()})
    with pytest.raises(ValueError, match=r"^q must have axes \[B, S, A\]"):
        function(**arguments | {"tables": [x[0] for x in arguments["tables"]]})
    for tables in (arguments["tables"][1:], arguments["tables"] * 2):
        with pytest.raises(ValueError, match=r"shorter|longer"):
            function(**arguments | {"tables": tables})
