"""Report what users' code was given, if it ends a process that rlspec does not own, such as pytest's.

That process notes each input in a file before the call. A small one beside it, the witness, reads the
file only if the first dies with a note still there. pytest loads this in every run, so it imports little.
"""

import io
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any

from rlspec.checking.report import Report, Verdict

_POLL_SECONDS = 0.05
_NOTHING = pickle.dumps(None)
_ENDED = "The process ended during this check."
_ADVICE = "To carry on after a crash, run `pytest -n 1`, with pytest-xdist."

# Told the input of each call of users' code.
NOTE: ContextVar[Callable[[Any], None]] = ContextVar("note", default=lambda on: None)


class _Witness:
    def __init__(self, cleanup: ExitStack) -> None:
        # By the time of a check, pytest has captured standard error.
        self.cleanup, self.terminal = cleanup, os.dup(2)
        cleanup.callback(os.close, self.terminal)

    @cached_property
    def notes(self) -> int:
        """The file's descriptor. A run with no check starts no process."""
        file = self.cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(os.getpid())],
            stdin=file,
            stdout=self.terminal,
            stderr=self.terminal,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            # Out of reach of Ctrl-C, and of a signal to the whole job.
            start_new_session=True,
        )
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return file.fileno()


_ON_DUTY: list[_Witness] = []


def appoint_witness() -> Callable[[], None]:
    """From now on, a death inside `witnessed` is reported on standard error. Returns what ends that."""
    cleanup = ExitStack()
    if os.name == "posix":
        _ON_DUTY.append(_Witness(cleanup))
        cleanup.callback(_ON_DUTY.pop)
    return cleanup.close


def _with_note(report: Report, note: str) -> Report:
    return replace(report, notes=(note, f"The seed was {report.seed}."))


@contextmanager
def witnessed(
    blank: Report, brief: Callable[[Any], Any], complete: Callable[[Report, Any], Report] = _with_note
) -> Iterator[None]:
    """`brief` makes a note of a call's input. In the witness, `complete` adds that note to the report.

    Notes and `complete` are pickled, and must load without users' code. By default a note is a sentence.
    """
    if not _ON_DUTY:
        yield
        return
    file, last, start = _ON_DUTY[-1].notes, None, 0
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    heading = blank, complete, os.getcwd(), test  # noqa: PTH109

    def note(on: Any) -> None:
        nonlocal last, start
        if on is not last:
            if not start:
                start = os.pwrite(file, pickle.dumps(heading), 0)
            os.pwrite(file, pickle.dumps(brief(on), pickle.HIGHEST_PROTOCOL), start)
            last = on

    token = NOTE.set(note)
    try:
        yield
    finally:
        NOTE.reset(token)
        os.pwrite(file, _NOTHING, 0)


def _testify(parent: int) -> None:
    # A pipe from the parent would stay open after its death, if it had forked.
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    notes = io.BytesIO(sys.stdin.buffer.read() or _NOTHING)
    if heading := pickle.load(notes):
        blank, complete, folder, test = heading
        os.chdir(folder)
        report = complete(replace(blank, verdict=Verdict.CRASHED, problem=_ENDED), pickle.load(notes))
        closing = [f"The test was {test}"] * bool(test) + [_ADVICE]
        print(f"\n{replace(report, footer=(*report.footer, *closing))}", file=sys.stderr)


if __name__ == "__main__":
    _testify(int(sys.argv[1]))
