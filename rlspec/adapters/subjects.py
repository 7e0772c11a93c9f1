"""What an adapter offers to be audited: a whole update, a plain function, and a buffer."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rlspec.auditing.api import audit
from rlspec.auditing.buffers import audit_buffer
from rlspec.auditing.lab.lab import Lab
from rlspec.checking.api import check
from rlspec.checking.report import Report

Settings = dict[str, Any]
# The options of a constructor, and what they mean as a declaration.
Setting = tuple[Settings, Settings]
# Rows of a class, how to build it, and its settings. Each adapter has its own columns.
Sweep = tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class Subject:
    """`options` go to the constructor of the class. `run` is `rlspec.audit` or `rlspec.check`, with all
    but `raises`, `seed` and `profile` filled in."""

    name: str
    options: Mapping[str, object]
    run: Callable[..., Report]

    def report(self, seed: int | None = None, profile: str | None = None) -> Report:
        with warnings.catch_warnings(action="ignore"):
            report = self.run(raises=False, seed=seed, profile=profile)
        setting = ", ".join(f"{name}={value!r}" for name, value in self.options.items()) or "defaults"
        return replace(report, candidate=self.name, setting=setting)


def agents(
    name: str,
    kind: str,
    update: Callable[[Settings, Lab], object],
    settings: Iterable[Setting],
    **always: Any,
) -> Iterator[Subject]:
    for options, declared in settings:
        yield Subject(name, options, partial(audit, partial(update, options), kind, **always | declared))


def function(name: str, candidate: Any, operator: str, arrays: str = "torch", **options: Any) -> Subject:
    return Subject(name, options, partial(check, candidate, operator, arrays=arrays, save=False))


def buffer(
    name: str, make: Callable[..., Any], kind: str, options: Settings | None = None, **declared: Any
) -> Subject:
    """`options` are the library's, which `make` applies."""
    return Subject(name, options or {}, partial(audit_buffer, make, kind, **declared))


def apart(options: Settings, *own: str) -> Settings:
    """`options` without those that are the adapter's own."""
    return {name: value for name, value in options.items() if name not in own}


@contextmanager
def quietly(library: str) -> Iterator[None]:
    """A library may log each object that it builds, and an audit builds hundreds."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
