"""Collect `rlspec.suite` objects, and set the profile and seed of every check in a pytest run.

pytest loads this in every run, so it imports nothing else of rlspec but the profiles and the witness.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from rlspec.checking.witness import appoint_witness
from rlspec.profiles import (
    CASES_VARIABLE,
    PROFILE_VARIABLE,
    PROFILES,
    SEED_VARIABLE,
    chosen_profile,
    chosen_seed,
)

if TYPE_CHECKING:
    from rlspec.checking.suite import Entry

_HEADER = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rlspec")
    group.addoption(
        "--rlspec-profile", choices=list(PROFILES), help="quick (default), or deep with a fresh seed"
    )
    group.addoption("--rlspec-seed", type=int, help="seed of rlspec's random cases")
    group.addoption("--rlspec-cases", metavar="FOLDER", help="saved counterexamples (default: rlspec-cases)")


def pytest_configure(config: pytest.Config) -> None:
    try:
        profile = chosen_profile(config.getoption("rlspec_profile"))
        seed = chosen_seed(config.getoption("rlspec_seed"), profile)
    except ValueError as error:
        raise pytest.UsageError(f"rlspec: {error}") from None
    config.stash[_HEADER] = f"rlspec: {profile.name} profile, seed {seed}"
    config.add_cleanup(appoint_witness())
    # Through the environment they reach plain calls of rlspec.check, and pytest-xdist's workers.
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    if profile.deep or config.getoption("rlspec_profile"):
        environment.setenv(PROFILE_VARIABLE, profile.name)
    if profile.deep or config.getoption("rlspec_seed") is not None:
        environment.setenv(SEED_VARIABLE, str(seed))
    if folder := config.getoption("rlspec_cases"):
        environment.setenv(CASES_VARIABLE, os.fspath(config.invocation_params.dir / folder))


def pytest_report_header(config: pytest.Config) -> str:
    return config.stash[_HEADER]


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(
    collector: pytest.Collector, name: str, obj: Any
) -> "list[SuiteCollector] | None":
    if not (suites := _suites()):
        return None
    members = enumerate(obj) if type(obj) in (list, tuple) else obj.items() if type(obj) is dict else ()
    named = [(name, obj), *((f"{name}[{key}]", x) for key, x in members if type(x) is FunctionType)]
    found = [(label, x) for label, x in named if type(x) is FunctionType and x in suites.SUITES]
    return [SuiteCollector.from_parent(collector, name=label, suite=x) for label, x in found] or None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    earlier = set(_unused())
    report = yield
    # One that is still held may belong to a class or a module that this run does not select.
    dropped = [entries for entries, suite in _unused().items() if entries not in earlier and not suite()]
    if dropped and report.passed:
        report.outcome, report.longrepr = "failed", _complaint(dropped[0])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    earlier = set(_unused())
    yield
    for entries in _unused().keys() - earlier:
        pytest.fail(_complaint(entries), pytrace=False)


def _suites() -> Any:
    """None if its module has not been imported, so that no suite can exist."""
    return sys.modules.get("rlspec.checking.suite")


def _unused() -> "dict[tuple[Entry, ...], Callable[[], object]]":
    return getattr(_suites(), "UNUSED", {})


def _complaint(entries: "tuple[Entry, ...]") -> str:
    return (
        f"The rlspec.suite of {entries[0].subject} ran no check. Assign it to a name at the top level of a "
        "test module. Inside a test, use rlspec.check."
    )


class SuiteCollector(pytest.Collector):
    def __init__(self, *, suite: Callable[[], None], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.entries: tuple[Entry, ...] = _suites().SUITES[suite]
        self.own_markers += getattr(suite, "pytestmark", [])
        _unused().pop(self.entries, None)

    def collect(self) -> Iterator[pytest.Item]:
        return (CheckItem.from_parent(self, name=entry.id, entry=entry) for entry in self.entries)


class CheckItem(pytest.Item):
    def __init__(self, *, entry: "Entry", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.entry = entry

    def runtest(self) -> None:
        if objection := self.entry.objection():
            pytest.fail(objection, pytrace=False)
        if self.entry.known:
            pytest.xfail(self.entry.known)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid.partition("::")[2]
