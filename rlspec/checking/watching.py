"""A limit on how long users' code may run, and a count of its calls that outlives a crash."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NoReturn

from rlspec.checking.witness import NOTE

# Seconds. The first call of a compiled function includes its compilation.
DEFAULT_TIMEOUT = 60.0
_TICK = 0.25
_LONGEST_TIMER = 1e8


class Fatal(BaseException):
    """A call that must not be repeated. Not an Exception, so that users' own handlers let it through."""

    def __init__(self, problem: str, on: Any) -> None:
        super().__init__(problem)
        self.problem, self.on = problem, on


@dataclass
class Pulse:
    """`beats` holds the number of calls begun and when the present one is overdue, for any process to read.

    `fatal` gives what is known to happen at a call with a given number, which is then not made.
    """

    beats: MutableSequence[float] = field(default_factory=lambda: [0, math.inf])
    fatal: dict[int, str] = field(default_factory=dict)
    timeout: float = math.inf
    on: Any = None


PULSE: ContextVar[Pulse | None] = ContextVar("pulse", default=None)


def check_timeout(seconds: float) -> None:
    if not (isinstance(seconds, Real) and seconds > 0):
        raise ValueError(f"timeout is a positive number of seconds, not {seconds!r}")


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Inside, a `watched` call that takes longer, or calls `os._exit`, raises Fatal.

    Only the main thread gets signals, and only between bytecodes. The commands cover the rest from outside.
    """
    check_timeout(seconds)
    outer, main = PULSE.get(), threading.current_thread() is threading.main_thread()
    pulse = outer or Pulse()
    token, pulse.timeout = PULSE.set(pulse), seconds
    # A timer that is already running, such as pytest-timeout's, is left in charge.
    alarmed = main and hasattr(signal, "setitimer") and signal.getitimer(signal.ITIMER_REAL) == (0, 0)

    def look(*_: object) -> None:
        if time.monotonic() > pulse.beats[1]:
            raise Fatal(f"It did not return within {seconds:g} s, the timeout.", pulse.on)

    if alarmed:
        handler = signal.signal(signal.SIGALRM, look)
        signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_TIMER), _TICK)
    try:
        with _exit_refused(pulse) if main and not outer else nullcontext():
            yield
    finally:
        if alarmed:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
        PULSE.reset(token)


@contextmanager
def _exit_refused(pulse: Pulse) -> Iterator[None]:
    """With nobody watching from outside, `os._exit(0)` would end a test run as if it had passed."""
    leave, process = os._exit, os.getpid()

    def refuse(status: int) -> NoReturn:
        # Forked children and other threads, such as pytest-timeout's, have their own reasons to leave.
        if os.getpid() != process or PULSE.get() is not pulse:
            leave(status)
        raise Fatal(f"It called os._exit({status}), which would end the process.", pulse.on)

    os._exit = refuse
    try:
        yield
    finally:
        os._exit = leave


@contextmanager
def watched(on: Any) -> Iterator[None]:
    """Around each call of users' code. `on` is its input, which a Fatal carries."""
    pulse = PULSE.get() or Pulse()
    pulse.beats[0] += 1
    if problem := pulse.fatal.get(int(pulse.beats[0])):
        raise Fatal(problem, on)
    pulse.on = on
    NOTE.get()(on)
    with deadline(pulse.timeout):
        yield


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Tell whoever watches this process when what runs inside is overdue."""
    beats = (PULSE.get() or Pulse()).beats
    beats[1] = time.monotonic() + seconds
    try:
        yield
    finally:
        beats[1] = math.inf
