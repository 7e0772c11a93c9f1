"""Whole commands, from the start of Python to its exit.

    pytest benchmarks/test_commands.py --benchmark-columns=min

A `first` run has an empty Numba cache, as after installing.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SUITE = """
import rlspec
from tests.candidates import gae

test_gae = rlspec.suite(gae, "gae")
"""
NUMPY = """
def storm(estimate, new_grad, old_grad, nu):
    return new_grad + (1 - nu) * (estimate - old_grad)
"""
# The arguments of Python, and the exit status.
COMMANDS = {
    "import torch": ("-c __import__('torch')", 0),
    "help": ("-m rlspec --help", 0),
    "list": ("-m rlspec list", 0),
    "check numpy": ("-m rlspec check mine.py:storm storm_step --arrays numpy", 0),
    "check torch": ("-m rlspec check tests.candidates:gae gae", 0),
    "check a fault": ("-m rlspec check tests.candidates:leaky_gae gae", 1),
    "pytest collection": ("-m pytest -q --collect-only test_mine.py", 0),
    "pytest": ("-m pytest -q test_mine.py", 0),
    "audit": (
        "-m rlspec audit examples.audit_single_file:one_update ppo --follows normalize_advantages=True",
        0,
    ),
    "refute a claim": ("-m rlspec refute tests.search.claims:discount_is_irrelevant", 1),
    "refute a fault": ("-m rlspec refute time-out-as-terminal", 1),
    "solve": ("-m rlspec solve riverswim", 0),
    "solve 100,000 states": ("-m rlspec solve garnet --set n_states=100000", 0),
    "train": ("-m rlspec train ppo --env CartPole-v1 --steps 256", 0),
    "verify gae": ("-m rlspec verify gae", 0),
    "verify": ("-m rlspec verify", 0),
}
COMPILING = ["solve 100,000 states", "verify gae", "verify"]


@pytest.mark.parametrize(
    ("name", "run"), [*((name, "later") for name in COMMANDS), *((name, "first") for name in COMPILING)]
)
def test_command(benchmark, tmp_path, name, run):
    (tmp_path / "mine.py").write_text(NUMPY)
    (tmp_path / "test_mine.py").write_text(SUITE)
    arguments, status = COMMANDS[name]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    if run == "first":
        environment["NUMBA_CACHE_DIR"] = str(tmp_path / "numba")

    def call():
        command = [sys.executable, *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    done = benchmark.pedantic(call, rounds=1 if run == "first" or name == "verify" else 3)
    assert done.returncode == status, done.stdout + done.stderr
