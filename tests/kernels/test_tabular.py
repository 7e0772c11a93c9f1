"""The tabular learners' operators, and their Triton bodies: interpreted, compiled for sm_90, and on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from rlspec.impl.agents.many_mdps import QLearningRuns, StormRuns
from rlspec.impl.kernels.tabular import operator
from tests.agents.test_many_mdps import NEEDS_GPU, mdps

# Triton reads this once, on import, so the interpreted tests run in a process of their own.
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
natively = pytest.mark.skipif(INTERPRETING, reason="needs Triton's compiler")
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
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "Interpreted"]
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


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
@pytest.mark.parametrize("name", ["q_learning", "storm_ac"])
@pytest.mark.parametrize(
    ("element", "shape"),
    [
        ("fp32", (64, 4)),
        *(
            pytest.param(element, shape, marks=pytest.mark.slow)
            for element in ("fp32", "fp64")
            for shape in [(16, 2), (2048, 2), (16, 256), (256, 16)]
        ),
    ],
    ids=str,
)
def test_compiles_for_sm_90(name, element, shape, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from rlspec.impl.kernels.tabular import cuda, triton_body

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(triton_body, name)
    pointers = dict.fromkeys(["keys", "states", "visits", "sizes"], "*i64") | {
        "log": "*i32",
        "rates": "*fp64",
    }
    signature = {
        p.name: "constexpr" if p.is_constexpr else p.annotation or pointers.get(p.name, f"*{element}")
        for p in kernel.params
    }
    assert all(p.do_not_specialize for p in kernel.params if signature[p.name] in ("i32", "i64"))
    source = ASTSource(kernel, signature, dict(zip(["HEIGHT", "WIDTH"], shape, strict=True)))
    options = {"num_warps": cuda.warps(*shape, int(element[2:]) // 8)}
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= 48 * 1024
