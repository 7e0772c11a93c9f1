"""A function's checks as pytest tests, one test id a check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary, ref

from rlspec.checking.api import check
from rlspec.checking.aspects import aspects_of
from rlspec.checking.backends import BACKENDS
from rlspec.checking.binding import bind
from rlspec.checking.declaration import as_declared
from rlspec.checking.locating import name_of
from rlspec.checking.report import Report
from rlspec.checking.trial import Setting
from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.spec.record import Function, Operator
from rlspec.spec.registry import find


@dataclass(frozen=True, eq=False)
class Entry:
    """`known` is the reason why this check is expected to fail, if it is."""

    id: str
    subject: str
    check: "partial[Report]"
    known: str | None

    def objection(self) -> str | None:
        """Why the test fails. None if it passes, or fails as it is known to."""
        report = self.check()
        if report.ok:
            return self.known and f"This known failure is stale, since the check now passes: {self.known}"
        return None if self.known and report.counterexample else str(report)


# A suite's entries, by the test function that stands for it.
SUITES: WeakKeyDictionary[Callable[[], None], tuple[Entry, ...]] = WeakKeyDictionary()
# The suites that were neither collected nor called, which the plugin does not let pass in silence.
UNUSED: dict[tuple[Entry, ...], "ref[Callable[[], None]]"] = {}


def suite(
    function: Function,
    operator: str | Operator,
    *,
    dtypes: Sequence[str] = ("float32",),
    devices: Sequence[str] = ("cpu",),
    arrays: str = "torch",
    strict: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    known_failures: Mapping[str, str] | None = None,
) -> Callable[[], None]:
    """Assign the result to a name in a test module, and pytest collects each check as a test.

    It is itself a test function that runs them all, so it still runs where the plugin is off.
    `known_failures` maps a check ("values") or one test of it ("values[float32-cpu]") to a reason. Such a
    test is an expected failure, and fails once the function passes it.
    """
    known = dict(known_failures or {})
    listed = ([each] if isinstance(each, str) else each for each in (dtypes, devices))
    settings = [
        Setting.parse(dtype, device, arrays, strict, None, None, timeout)
        for dtype, device in product(*listed)
    ]
    entries = tuple(entry for each in settings for entry in _entries(function, find(operator), each, known))
    if not entries:
        raise ValueError("a suite needs at least one dtype and one device")
    names = {name for entry in entries for name in (entry.id, entry.id.partition("[")[0])}
    for name, reason in known.items():
        if name not in names:
            raise ValueError(f"known_failures names {name!r}, which is none of: {', '.join(sorted(names))}")
        if not (isinstance(reason, str) and reason.strip()):
            raise ValueError(f"the known failure {name!r} needs a reason")

    def test() -> None:
        __tracebackhide__ = True
        UNUSED.pop(entries, None)
        for entry in entries:
            if objection := entry.objection():
                raise AssertionError(f"{entry.id}\n{objection}")

    SUITES[test], UNUSED[entries] = entries, ref(test)
    return test


def _entries(
    function: Function, operator: Operator, setting: Setting, known: Mapping[str, str]
) -> Iterator[Entry]:
    declared = as_declared(function)
    subject = f"{name_of(declared.function)} against {operator.name}"
    options: dict[str, Any] = {
        "dtype": setting.format.name,
        "device": setting.device,
        "arrays": setting.arrays,
        "strict": setting.strict,
        "timeout": setting.timeout,
    }
    for aspect in aspects_of(bind(declared, operator), BACKENDS[setting.arrays]):
        id = f"{aspect}[{setting.format.name}-{setting.device}]"
        reason = known.get(id) or known.get(aspect)
        # A known failure runs on fixed cases, so that it cannot come and go with the seed.
        fixed: dict[str, Any] = {"seed": 0, "profile": "quick"} if reason else {}
        run = partial(check, function, operator, raises=False, only=aspect, **options, **fixed)
        yield Entry(id, subject, run, reason)
