"""Every example in the manual runs, in a folder of its own. tests/manual.py says how pages write them."""

import os
import re
import shlex
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rlspec.cli import app
from rlspec.profiles import CASES_VARIABLE, PROFILE_VARIABLE, SEED_VARIABLE
from tests.manual import PAGES, ROOT, Command, Page, fits
from tests.operator_pages import FOLDER, pages

QUICK, PEERS, SLOW = (), (pytest.mark.peers,), (pytest.mark.slow,)


def not_run(reason):
    return (pytest.mark.skip(reason=reason),)


# The first pattern that a command starts with decides when it runs. One that fits none fails a test.
RULES = {
    r"make ": not_run("make installs packages, and CI runs its targets"),
    r"pip |.*PYTHONPATH=/tmp/probing|python -m benchmarks\.releases": not_run("it needs packages installed"),
    r".* --device cuda": not_run("it needs a GPU"),
    r"python -m (mutation|benchmarks\.false_alarms$|pytest benchmarks$)|python benchmarks/learning_curves": (
        not_run("it takes from 15 minutes to hours")
    ),
    r"rlspec audit \w+ --only|python examples/library_faults/": PEERS,
    r"rlspec audit \w+$|python examples/time_limit_cost": PEERS + SLOW,
    r"rlspec (verify|train (?!--list))|pytest .*(tests|benchmarks)/|python ": SLOW,
    r"rlspec |pytest ": QUICK,
}
# In prose, a command with a placeholder, or with none of the arguments that it needs, is only named.
NAMED = re.compile(r"rlspec (\w+ .*\b[A-Z]{4,}\b.*|(?!list|verify)[\w-]+$|train \w+$|@)|pytest -n \d+$")
IN_PROSE = sorted({line for page in PAGES for line in page.in_prose})
IMPORTS_A_PEER = re.compile(r"(import|from) (stable_baselines3|sb3_contrib|torchrl|rlax|skrl|quantecon)")
CHECKOUT = ("examples", "tests", "benchmarks", "property_tests", "docs", "conftest.py", "pyproject.toml")
CHECKOUT_PATH = re.compile(r"\b(?:examples|tests|benchmarks)[/.][\w/.]+")


def marks_of(line):
    return next((marks for pattern, marks in RULES.items() if re.match(pattern, line)), None)


@pytest.fixture(autouse=True)
def _as_a_reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in (CASES_VARIABLE, PROFILE_VARIABLE, SEED_VARIABLE):
        monkeypatch.delenv(name, raising=False)


def outcome(line):
    """The exit status as a shell gives it, and all the output."""
    program, *arguments = shlex.split(line)
    if program == "rlspec" and marks_of(line) == QUICK:
        # Users' files are imported in a process of their own in any case.
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return result.exit_code, result.output
    done = subprocess.run(
        [program, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    return 128 - done.returncode if done.returncode < 0 else done.returncode, done.stdout


def run(command):
    if CHECKOUT_PATH.search(command.line) and not Path(CHECKOUT[0]).exists():
        for name in CHECKOUT:
            Path(name).symlink_to(ROOT / name)
    status, output = outcome(command.line)
    assert status == command.status, f"$ {command.line}\n{output}"
    assert fits(command.output or "...", output), f"$ {command.line}\n{output}"


def examples():
    """A page's Python with its quick commands, and then each block's other commands by their marks."""
    for page in PAGES:
        quick = [x for session in page.sessions for x in session if marks_of(x.line) == QUICK]
        if page.python or quick:
            peers = any(IMPORTS_A_PEER.search(code) for code, _ in page.python)
            yield pytest.param(page, quick, id=page.path.name, marks=PEERS * peers)
        for session in page.sessions:
            for marks, together in groupby(session, lambda command: marks_of(command.line)):
                if marks:
                    some = list(together)
                    yield pytest.param(page, some, id=f"{page.path.name}: {some[0].line}", marks=marks)


@pytest.mark.parametrize(("page", "commands"), list(examples()))
def test_the_examples_run(page, commands, tmp_path):
    page.write(tmp_path)
    if page.python:
        printed = "...".join(["", *(printed for _, printed in page.python if printed), ""])
        run(Command("python page.py", output=printed))
    for command in commands:
        run(command)


@pytest.mark.parametrize(
    "line", [pytest.param(line, marks=marks_of(line) or ()) for line in IN_PROSE if not NAMED.match(line)]
)
def test_a_command_in_prose_runs(line):
    run(Command(line))


@pytest.mark.peers
def test_the_demo_ends_as_the_readme_says():
    [shown] = re.findall(r"The demo ends with:\s+```text\n(.*?)```", PAGES[0].text, re.DOTALL)
    run(Command("python examples/demo.py", output=f"...{shown}"))


def test_a_command_that_is_only_named_has_those_options():
    for line in IN_PROSE:
        if named := NAMED.match(line) and re.match(r"rlspec ([\w-]+)", line):
            status, usage = outcome(f"rlspec {named[1]} --help")
            assert status == 0, line
            assert set(re.findall(r"--[\w-]+", line)) <= set(re.findall(r"--[\w-]+", usage)), line


def test_every_command_has_a_rule_and_names_files_that_exist():
    for line in IN_PROSE + [x.line for page in PAGES for session in page.sessions for x in session]:
        assert marks_of(line) is not None, line
        for path in CHECKOUT_PATH.findall(line):
            module = ROOT / path.replace(".", "/")
            assert (ROOT / path).exists() or module.exists() or module.with_suffix(".py").exists(), line


@pytest.mark.parametrize(
    "session",
    [
        "$ rlspec show gae  # exits with 1",
        "$ rlspec show gae\nvtrace ...",
        "$ rlspec solve chain --no-such-option",
        "$ python -c 'exit(3)'",
    ],
)
def test_a_wrong_example_fails(session, tmp_path):
    (tmp_path / "page.md").write_text(f"```console\n{session}\n```\n")
    [[command]] = Page(tmp_path / "page.md").sessions
    with pytest.raises(AssertionError):
        run(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.text)
    assert [link for link in links if not (page.path.parent / link).exists()] == []


def test_the_operator_pages_are_current():
    written = {path: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    assert written == pages(), "run `make docs`"
