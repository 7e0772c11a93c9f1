"""One seed gives one report: in any process, in any order, on any number of workers, warm or cold."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree.ElementTree import parse

import pytest

import rlspec
from tests.candidates import storm

ROOT = Path(__file__).parent.parent
# Prints the reports of its jobs, run in the order given.
JOBS = """
import json, sys
import rlspec
from tests.candidates import gae, leaky_gae, storm, undetached_loss

def check(function, operator, **options):
    return lambda: rlspec.check(function, operator, raises=False, save=False, seed=7, **options)

def one_update(lab):
    q, state = lab.table("q"), lab.env.reset()[0]
    ((q(state)[0] - lab.env.step(0)[1]) ** 2).backward()

def myopia_is_harmless(mdp, policy):
    return rlspec.solve(mdp).policy == rlspec.solve(mdp.replace(gamma=0)).policy or policy[0][0] == 1

jobs = [
    check(storm, "storm_step", arrays="numpy"),
    check(lambda **x: storm(**x) + (0.3 < x["nu"] < 0.4), "storm_step", arrays="numpy"),
    check(leaky_gae, "gae"),
    check(lambda **x: gae(**x | {"lam": 1.0}), "gae"),
    check(undetached_loss, "expectile_loss"),
    lambda: rlspec.audit(one_update, "dqn", raises=False, seed=7),
    lambda: rlspec.refute(myopia_is_harmless, seed=7, cases=500),
]
reports = {index: jobs[int(index)]() for index in sys.argv[1]}
print(json.dumps({index: [str(x), x.to_json()] for index, x in sorted(reports.items())}, indent=1))
"""
SUITES = """
import rlspec

def mirrored(estimate, new_grad, old_grad, nu):
    return new_grad + nu * (estimate - old_grad)

def clipped(estimate, new_grad, old_grad, nu):
    return new_grad + (1 - nu) * (estimate - old_grad).clip(-1, 1)

def lagging(estimate, new_grad, old_grad, nu):
    return old_grad + (1 - nu) * (estimate - new_grad)

test_storm = [rlspec.suite(x, "storm_step", arrays="numpy") for x in (mirrored, clipped, lagging)]
"""


def printed(*arguments, cwd=ROOT, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def test_in_any_process_and_order_warm_or_cold():
    first = printed("-c", JOBS, "0123456", PYTHONHASHSEED="1")
    assert len(json.loads(first)) == 7
    assert printed("-c", JOBS, "65432100123456", PYTHONHASHSEED="2") == first


@pytest.mark.slow
def test_verify_on_any_number_of_workers_and_a_cold_kernel_cache(tmp_path):
    verify = ("-m", "rlspec", "verify", "gae", "storm_step", "expectile", "stateful", "--seed", 7, "--json")
    alone = printed(*verify, "--jobs", 1, NUMBA_CACHE_DIR=str(tmp_path))
    assert all(report["ok"] for report in json.loads(alone))
    assert printed(*verify, "--jobs", 2) == alone


@pytest.mark.slow
def test_refute_on_any_number_of_workers():
    refute = ("-m", "rlspec", "refute", "time-out-as-terminal", "--seed", 7, "--json")
    assert json.loads(printed(*refute, "--workers", 1)) == json.loads(printed(*refute, "--workers", 2))


def test_another_function_s_saved_case_changes_no_report(tmp_path):
    def wrong_above(least):
        return lambda **inputs: storm(**inputs) + (abs(inputs["estimate"]) > least) * (inputs["nu"] > 0)

    def report(function, folder):
        return rlspec.check(function, "storm_step", arrays="numpy", raises=False, save=folder).to_json()

    def wrong_in_two_ways(**inputs):
        return wrong_above(0)(**inputs) if abs(inputs["estimate"]).max() < 50 else None

    alone = report(wrong_in_two_ways, tmp_path / "own")
    assert report(wrong_above(100), tmp_path / "shared")["saved"]
    assert report(wrong_in_two_ways, tmp_path / "shared") | {"saved": alone["saved"]} == alone


@pytest.mark.slow
def test_pytest_on_any_number_of_workers(tmp_path):
    def failures(*arguments):
        printed("-m", "pytest", "-k", "values", "--junitxml=out.xml", *arguments, cwd=tmp_path)
        return {x.get("name"): x.findtext("failure") for x in parse(tmp_path / "out.xml").iter("testcase")}

    (tmp_path / "test_it.py").write_text(SUITES)
    cold = failures()
    assert [text.split()[0] for text in cold.values()] == ["WRONG"] * 3
    assert failures("-n", 2) == cold
