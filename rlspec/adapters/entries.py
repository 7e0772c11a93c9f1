"""The three sorts of subject: a whole update, a plain function, and a buffer."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rlspec.adapters.buffers import Entry
from rlspec.adapters.libraries import Subject
from rlspec.auditing.api import audit
from rlspec.auditing.buffers import audit_buffer
from rlspec.auditing.lab.lab import Lab
from rlspec.checking.api import check

Settings = dict[str, Any]
# The options of a constructor, and what they mean as a declaration.
Setting = tuple[Settings, Settings]
# Rows of a class, how to build it, and its settings. Each adapter has its own columns.
Sweep = tuple[tuple[Any, ...], ...]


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


def buffers(entries: Iterable[Entry]) -> Iterator[Subject]:
    for entry in entries:
        yield Subject(
            entry.name, entry.options, partial(audit_buffer, entry.make, entry.kind, **entry.declared)
        )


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
