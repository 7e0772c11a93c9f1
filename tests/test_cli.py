import json
import os
import shlex
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import numpy as np
import pytest

from rlspec import reference
from rlspec.checking import locating
from rlspec.checking.isolation import in_isolation
from rlspec.spec import OPERATORS

MODULE = """
print("imported")

def right(estimate, new_grad, old_grad, nu):
    return new_grad + (1 - nu) * (estimate - old_grad)

def wrong(estimate, new_grad, old_grad, nu):
    print("called")
    return new_grad + nu * (estimate - old_grad)

def renamed(d, new_grad, old_grad, a):
    return right(d, new_grad, old_grad, a)

def exits(**inputs):
    raise SystemExit(0)

def segfaults(**inputs):
    return __import__("ctypes").string_at(0) if inputs["nu"] == 1 else right(**inputs)

def quits(**inputs):
    __import__("os")._exit(0)

def spins(**inputs):
    while inputs["nu"] == 0:
        pass
    return right(**inputs)

def spins_in_c(**inputs):
    return sum(range(10**14))

def interrupts(**inputs):
    raise KeyboardInterrupt

def segfaults_on_a_random_case(**inputs):
    if 0.1 < inputs["nu"] < 0.4 and inputs["nu"] != round(inputs["nu"], 3) and inputs["nu"] * 2**12 % 1:
        open("fatal", "w").write(repr(inputs["nu"]))
        __import__("ctypes").string_at(0)
    return right(**inputs)

def wröng(**inputs):
    return -right(**inputs)

def floods(**inputs):
    __import__("os").write(1, b"x" * 100_000)
    return right(**inputs)
"""


@pytest.fixture
def rlspec(tmp_path):
    (tmp_path / "my code.py").write_text(MODULE, "utf-8")
    (tmp_path / "mine.py").write_text(MODULE, "utf-8")
    (tmp_path / "broken.py").write_text("import missing_module")

    def run(line, **variables):
        command = [sys.executable, "-m", "rlspec", *shlex.split(line)]
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            check=False,
        )

    return run


@pytest.mark.parametrize(
    ("arguments", "status", "verdict"),
    [
        ("mine:right", 0, "passed"),
        ("'my code.py:wrong'", 1, "wrong"),
        ("mine.py::right", 0, "passed"),
        ("mine.py:exits", 1, "crashed"),
        ("mine:renamed --arg d=estimate --arg a=nu", 0, "passed"),
    ],
)
def test_check(rlspec, arguments, status, verdict):
    done = rlspec(f"check {arguments} storm_step --arrays numpy --json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (status, verdict)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check mine:right storm", "no operator 'storm'"),
        ("check mine:right dqn", "Did you mean dqn_target or masked_dqn_target?"),
        ("check mine storm_step", "MODULE:FUNCTION"),
        ("check mine:absent storm_step", "it has: right, wrong"),
        ("check absent.py:right storm_step", "no file absent.py"),
        ("check broken:f storm_step", "missing_module"),
        ("check mine:renamed storm_step --arrays numpy", "estimate, new_grad, old_grad, nu"),
        ("replay absent.json", "cannot read absent.json"),
        ("verify storm_stp", "Did you mean storm_step"),
    ],
)
def test_could_not_check(rlspec, line, message):
    done = rlspec(line)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_it_reports_each_candidate_that_takes_down_its_process_and_carries_on(rlspec):
    names = ["segfaults", "quits", "spins", "spins_in_c", "floods"]
    done = rlspec(
        f"check {' '.join(f'mine:{name} storm_step' for name in names)} --arrays numpy --timeout 1 --json"
    )
    reports = dict(zip(names, json.loads(done.stdout), strict=True))
    assert [report["verdict"] for report in reports.values()] == ["crashed"] * 4 + ["passed"]
    assert "SIGSEGV" in reports["segfaults"]["problem"]
    assert reports["segfaults"]["counterexample"]["inputs"]["nu"] == 1
    assert reports["spins"]["counterexample"]["inputs"]["nu"] == 0
    assert "was killed" in reports["spins_in_c"]["problem"]
    assert done.returncode == 1
    assert len(done.stderr) < 20_000


def test_what_one_module_does_reaches_no_other(rlspec, tmp_path):
    (tmp_path / "dies.py").write_text("import os; os.abort()")
    (tmp_path / "meddles.py").write_text("import mine; f, mine.right = mine.right, None")
    targets = ["broken:f", "dies:f", "mine:interrupts", "meddles:f", "mine:right"]
    done = rlspec(f"check {' '.join(f'{x} storm_step' for x in targets)} --arrays numpy --json --timeout inf")
    reports = json.loads(done.stdout)
    assert [x["verdict"] for x in reports] == ["unchecked", "unchecked", "crashed", "passed", "passed"]
    assert (reports[1]["candidate"], "SIGABRT" in reports[1]["problem"]) == ("dies:f", True)


def test_a_crash_on_a_fresh_seed_is_blamed_on_its_own_input(rlspec, tmp_path):
    done = rlspec("check mine:segfaults_on_a_random_case storm_step --arrays numpy --profile deep --json")
    assert json.loads(done.stdout)["counterexample"]["inputs"]["nu"] == float(
        (tmp_path / "fatal").read_text()
    )


def load_with_no_patience(target):
    locating.DEFAULT_TIMEOUT = 0
    return locating.load(target, timeout=0)


def test_an_import_that_hangs_is_cut_off(tmp_path):
    (tmp_path / "trains.py").write_text("while True: pass")
    with pytest.raises(ValueError, match=r"did not get as far as a call\. It did not return"):
        in_isolation(partial(load_with_no_patience, f"{tmp_path}/trains.py:f"))


def test_a_file_in_a_package_that_parses_its_arguments(rlspec, tmp_path):
    package = tmp_path / "src" / "agent"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "types.py").write_text("from mine import right")
    (package / "ppo.py").write_text(
        "from .types import right\n__import__('argparse').ArgumentParser().parse_args()"
    )
    assert rlspec("check src/agent/ppo.py:right storm_step --arrays numpy").returncode == 0


def test_a_name_that_the_terminal_cannot_show(rlspec):
    done = rlspec("check mine:wröng storm_step --arrays numpy", PYTHONIOENCODING="cp1251")
    assert (done.returncode, r"wr\xf6ng" in done.stdout) == (1, True)


def test_an_error_cannot_steer_the_terminal(rlspec):
    assert r"\x1b]0;title\x07" in rlspec("replay '\x1b]0;title\x07.json'").stderr


def test_the_printed_replay_command_works_until_the_fault_is_mended(rlspec, tmp_path):
    again = rlspec("check 'my code.py:wrong' storm_step --arrays numpy").stdout.rpartition("Again: rlspec ")[
        2
    ]
    assert rlspec(again).returncode == 1
    (tmp_path / "my code.py").write_text(MODULE.replace("+ nu *", "+ (1 - nu) *"), "utf-8")
    assert rlspec(again).returncode == 0


def test_quotes_and_markup_in_names_stay_text(rlspec, tmp_path):
    name = "[red]$(touch made) it's"
    (tmp_path / f"{name}.py").write_text(MODULE, "utf-8")
    said = rlspec(shlex.join(["check", f"{name}.py:wrong", "storm_step", "--arrays=numpy", "--cases", name]))
    assert f"  {name}.py:" in said.stdout
    again = said.stdout.rpartition("Again: rlspec ")[2]
    done = subprocess.run(
        f"{sys.executable} -m rlspec {again}", shell=True, cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, (tmp_path / "made").exists()) == (1, False)


def test_replay_imports_only_what_the_user_names_or_confirms(rlspec, tmp_path):
    saved = (
        tmp_path
        / json.loads(rlspec("check 'my code.py:wrong' storm_step --arrays numpy --json").stdout)["saved"]
    )
    saved.write_text(saved.read_text().replace("my code.py", "mine.py"))
    refused = rlspec(f"replay {saved}")
    assert refused.returncode == 2
    assert "imported" not in refused.stderr
    assert rlspec(f"replay {saved} --yes").returncode == 1
    assert rlspec(f"replay {saved} mine:right").returncode == 0


def test_list_and_show(rlspec):
    assert rlspec("--version").stdout == f"rlspec {version('rlspec')}\n"
    assert (
        {"gae", "lql_loss"}
        <= {entry["name"] for entry in json.loads(rlspec("list --json").stdout)}
        <= {*OPERATORS}
    )
    assert "trace-through-time-out" in rlspec("show gae").stdout


def test_verify(rlspec):
    done = rlspec("verify storm_step expectile --dtype float32 --dtype float64 --jobs 100000000 --json")
    assert done.returncode == 0
    assert [entry["verdict"] for entry in json.loads(done.stdout)] == ["passed"] * 4


def test_vectors_are_right_and_catch_every_known_fault(rlspec):
    document = json.loads(rlspec("vectors gae").stdout)
    assert {name for vector in document["vectors"] for name in vector["catches"]} == set(document["faults"])
    for vector in document["vectors"]:
        due = vector["outputs"]["advantages"]
        error = np.abs(np.array(reference.gae(**vector["inputs"]), dtype=float) - due["value"])
        assert (error <= np.array(due["allowance"]) / 1000).all()


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rlspec", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not {"torch", "sympy", "numpy"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }
