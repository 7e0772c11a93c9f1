"""The tabular learners' operators, and their Triton bodies: interpreted, compiled for sm_90, and on a GPU."""

import pytest
import torch

from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.kernels.tabular import operator
from tests.agents.test_many_mdps import NEEDS_GPU, mdps
from tests.kernels.no_gpu import INTERPRETING, assert_pass_interpreted, compiled_for_sm_90, natively

LEARNERS = pytest.mark.parametrize(
    ("kind", "settings"),
    [(QLearningRuns, {"initial": -1.0}), (StormRuns, {"forgetting": 5, "fraction": 0.5, "actor_step": 3})],
    ids=["q-learning", "storm-ac"],
)


def assert_fused_equals_plain(kind, settings, problem, steps):
    fused, plain = (kind(*problem, seeds=2, gamma=0.7, **settings) for _ in range(2))
    fused.run(steps - 3).run(3)
    plain.run(steps, fused=False)
    assert torch.equal(fused._states, plain._states)
    exact = {"rtol": 1e-11, "atol": 1e-11} if problem[1].dtype == torch.float64 else {}
    torch.testing.assert_close(fused._tables, plain._tables, **exact)


def arguments_of(kind):
    runs = kind(*mdps(2), gamma=0.7)
    if kind is QLearningRuns:
        own = runs._tables["q"], runs._tables["visits"], 0, 5, 0.7, 0.3, 1.0, 0.1
        return torch.ops.rlspec.q_learning_runs.default, [*runs._walk(), *own]
    tables, log = [runs._tables[name] for name in operator.STORM_TABLES], torch.zeros(2, 5, 2).int()
    own = tables, log, torch.tensor(runs.config.schedule(0, 5)), torch.ones(5).long(), 0, 0.7
    return torch.ops.rlspec.storm_ac_runs.default, [*runs._walk(), *own]


@pytest.mark.parametrize("kind", [QLearningRuns, StormRuns])
def test_the_operators_pass_opcheck_and_refuse_arrays_that_they_would_overrun(kind):
    function, arguments = arguments_of(kind)
    torch.library.opcheck(function, arguments)
    for place, spoilt, cause in [
        (0, arguments[0][:, 1:].clone(), "a row of edges for each pair"),
        (2, arguments[2].float(), "start must be a contiguous torch.float64"),
        (4, arguments[4][:1], "states has axes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            function(*arguments[:place], spoilt, *arguments[place + 1 :])


@LEARNERS
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize(("states", "actions"), [(1, 1), (17, 3), (64, 4), (130, 9)])
def test_the_kernels_equal_the_operators_across_groups_and_warps(kind, settings, states, actions, device):
    problem = [x.to(device) for x in mdps(9, states, actions)]
    assert_fused_equals_plain(kind, settings, problem, 40)


@NEEDS_GPU
@LEARNERS
def test_transitions_past_two_to_the_31(kind, settings):
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("needs 40 GiB")
    transitions, rewards, _ = (x.float().cuda() for x in mdps(1, 256, 4))
    problem = [x.expand(2**13 + 1, *x.shape[1:]) for x in (transitions, rewards)]
    fused, plain = (kind(*problem, **settings).run(8, fused=x).table("q")[-2:] for x in (True, False))
    torch.testing.assert_close(fused, plain)


@natively
def test_the_source_in_the_interpreter():
    assert_pass_interpreted(f"{__file__}::TestInterpreted")


class TestInterpreted:
    __test__ = INTERPRETING

    @LEARNERS
    @pytest.mark.parametrize(
        ("count", "states", "actions", "dtype", "steps"),
        [(2, 3, 3, torch.float64, 12), (1, 17, 4, torch.float32, 6), (1, 1, 1, torch.float64, 4)],
    )
    def test_equals_the_operators(self, monkeypatch, kind, settings, count, states, actions, dtype, steps):
        from rlspec.impl.kernels.tabular import cuda

        monkeypatch.setattr(operator, "_body", lambda _: cuda)
        assert_fused_equals_plain(kind, settings, [x.to(dtype) for x in mdps(count, states, actions)], steps)


@natively
@LEARNERS
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (torch.float32, (64, 4)),
        *(
            pytest.param(dtype, shape, marks=pytest.mark.slow)
            for dtype in (torch.float32, torch.float64)
            for shape in [(16, 2), (2048, 2), (16, 256), (256, 16)]
        ),
    ],
    ids=str,
)
def test_compiles_for_sm_90(kind, settings, dtype, shape, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    from rlspec.impl.kernels.tabular import cuda

    monkeypatch.setattr(operator, "_body", lambda _: cuda)

    def run(states, seeds, steps, gamma):
        problem = [x.to(dtype) for x in mdps(1, states, shape[1])]
        runs = kind(*problem, seeds=seeds, gamma=gamma, **settings)
        return compiled_for_sm_90(lambda: runs.run(steps), monkeypatch, tmp_path)

    (kernel,) = run(shape[0], 1, 1, 0.5)
    assert [kernel] == run(shape[0] - 1, 3, 16, 0.9), "a size is compiled in"
    if kind is StormRuns:
        assert kernel.asm["ptx"].count("ld.volatile") >= 2, "a thread might read a stale pair from the log"
