"""How long an audit and a search take: as calls in a warm process, and as commands from a cold start.

pytest benchmarks/test_auditing.py
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import rlspec
from examples.audit_single_file import one_update as single_file_ppo
from tests.auditing import agents
from tests.auditing.dqn import dqn
from tests.search.claims import discount_is_irrelevant, values_are_bounded

audit = partial(rlspec.audit, raises=False)
CALLS = {
    "DQN, right": (partial(audit, dqn(), "dqn"), "passed"),
    "DQN, a known fault": (partial(audit, dqn("timeout_as_termination"), "dqn"), "wrong"),
    "DQN, an unknown fault": (partial(audit, dqn("batch_max"), "dqn"), "wrong"),
    "single-file PPO, right": (partial(audit, single_file_ppo, "ppo", normalize_advantages=True), "passed"),
    "SAC, right": (partial(audit, agents.sac(), "sac"), "passed"),
    "SAC, an unknown fault": (partial(audit, agents.sac("no_jacobian"), "sac"), "wrong"),
    "a false claim": (partial(rlspec.refute, discount_is_irrelevant), "refuted"),
    "a true claim": (partial(rlspec.refute, values_are_bounded), "survived"),
    "a fault's cost": (partial(rlspec.refute, "time-out-as-terminal"), "refuted"),
}
_PPO = "examples/audit_single_file.py:one_update ppo --follows normalize_advantages=True"
# The arguments of Python, and the exit status.
COMMANDS = {
    "torch and an optimiser alone": (["-c", "import torch; torch.optim.SGD([torch.zeros(1)])"], 0),
    "audit": (f"-m rlspec audit {_PPO}".split(), 0),
    "refute a claim": (["-m", "rlspec", "refute", "tests/search/claims.py:discount_is_irrelevant"], 1),
    "refute a fault": (["-m", "rlspec", "refute", "time-out-as-terminal"], 1),
}


@pytest.mark.benchmark(group="audit and refute, warm")
@pytest.mark.parametrize("name", CALLS)
def test_warm(benchmark, name):
    call, verdict = CALLS[name]
    assert benchmark.pedantic(call, rounds=3).verdict == verdict


@pytest.mark.benchmark(group="audit and refute, cold")
@pytest.mark.parametrize("name", COMMANDS)
def test_cold(benchmark, name):
    arguments, status = COMMANDS[name]
    run = partial(
        subprocess.run, [sys.executable, *arguments], cwd=Path(__file__).parents[1], capture_output=True
    )
    assert benchmark.pedantic(run, rounds=2).returncode == status
