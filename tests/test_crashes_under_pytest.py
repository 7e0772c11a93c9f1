"""Code under test that ends pytest's own process."""

import json
import os
import shlex
import subprocess
import sys

import pytest

import rlspec
from rlspec import impl

MODULE = """
import ctypes, os, rlspec

def right(estimate, new_grad, old_grad, nu):
    return new_grad + (1 - nu) * (estimate - old_grad)

def dies(**inputs):
    if inputs["nu"] == 1:
        open("fatal", "w").write(str(inputs["estimate"].tolist()))
        {death}
    return right(**inputs)

def agent(env, gamma, steps):
    {death}

def one_update(lab):
    {death}

def buffer(capacity):
    {death}

def test_before():
    rlspec.check(right, "storm_step", arrays="numpy", only="values")

{test}

def test_after():
    pass
"""
SEGFAULT = "ctypes.string_at(0)"
SUITE = "test_it = rlspec.suite(dies, 'storm_step', arrays='numpy')"


@pytest.fixture
def run(tmp_path):
    def run(*command):
        # Pipes, which stay open until the witness has spoken.
        return subprocess.run(
            [sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True, check=False
        )

    return run


@pytest.fixture
def session(run, tmp_path, monkeypatch):
    def session(death, test, *arguments):
        (tmp_path / "test_mine.py").write_text(MODULE.format(death=death, test=test))
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        return run("pytest", "-p", "rlspec", "-k", "values or not test_it", *arguments)

    return session


def test_the_function_and_its_input_are_named_and_can_be_replayed(session, run, tmp_path):
    said = session(SEGFAULT, SUITE).stderr
    assert "CRASHED  storm_step  test_mine.py:7 dies  (float32, cpu, numpy)" in said
    assert "   nu = 1.\n" in said
    assert "The test was test_mine.py::test_it::values[float32-cpu]" in said
    [saved] = (tmp_path / "rlspec-cases").iterdir()
    assert str(json.loads(saved.read_text())["inputs"]["estimate"]) == (tmp_path / "fatal").read_text()
    again = run(*shlex.split(said.partition("Again: ")[2].splitlines()[0]))
    assert again.returncode == 1
    assert "It ended the process, by SIGSEGV" in again.stdout


def test_under_xdist_the_rest_still_run(session):
    done = session(SEGFAULT, SUITE, "-p", "xdist", "-n", "1")
    assert "1 failed, 2 passed" in done.stdout
    assert done.stderr.count("CRASHED  storm_step  test_mine.py:7 dies") == 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("check(dies, 'storm_step', arrays='numpy', save=False)", "nu = 1."),
        ("audit_black_box(agent, 'q')", "It was on the corridor"),
        ("audit_buffer(buffer, 'ring')", "It was last in make."),
        ("audit(one_update, 'dqn')", "The case has"),
    ],
    ids=["unsaved", "black box", "buffer", "agent"],
)
def test_a_plain_call_is_reported_too(call, words, session, tmp_path):
    said = session("os.kill(os.getpid(), 9)", f"def test_call(): rlspec.{call}").stderr.partition(
        "CRASHED  "
    )[2]
    assert words in said
    assert "The test was test_mine.py::test_call" in said
    assert not (tmp_path / "rlspec-cases").exists()


def test_a_death_after_a_check_is_not_blamed_on_it(session):
    done = session(SEGFAULT, f"def test_other(): {SEGFAULT}")
    assert "Segmentation fault" in done.stderr
    assert "CRASHED" not in done.stderr
    assert "Traceback" not in done.stderr


def test_os_exit_fails_one_test_and_the_rest_still_run(session):
    done = session("os._exit(0)", SUITE)
    assert (done.returncode, done.stderr) == (1, "")
    assert "It called os._exit(0)" in done.stdout
    assert "1 failed, 2 passed" in done.stdout


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_the_function_may_still_call_os_exit():
    original, statuses = os._exit, []

    def forks(**inputs):
        if not statuses:
            if not (child := os.fork()):
                os._exit(7)
            statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        return impl.storm_step(**inputs)

    rlspec.check(forks, "storm_step", only="values")
    assert (statuses, os._exit) == ([7], original)
