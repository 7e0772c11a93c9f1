"""Run checks in other processes, so that one which crashes or hangs its process is reported like any other.

A check makes the same calls each time. So when a process dies in call N, the check runs again in a new
one, which reports the input of call N instead of making it.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from rlspec.checking.watching import PULSE, Pulse

_ATTEMPTS = 3
# How long past its timeout a call may be before its process is killed, in seconds.
_GRACE = 2.0
_MOST_OUTPUT = 8192
_HUNG = "It did not return within the timeout, and its process was killed."


def in_isolation[Result](job: Callable[[], Result]) -> Result:
    with closing(Worker()) as worker:
        return worker.run(job)


def isolated[Result](jobs: Iterable[Callable[[], Result]], processes: int) -> Iterator[Result]:
    """The results of `jobs`, in order."""
    workers = [Worker(one_thread=processes > 1) for _ in range(processes)]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Callable[[], Result]) -> Result:
        worker = idle.get()
        try:
            return worker.run(job)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(processes)
    try:
        yield from pool.map(run, jobs)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


class Worker:
    """A process that starts when there is a job for it, and again if that job ends it."""

    def __init__(self, one_thread: bool = False) -> None:
        self.context = multiprocessing.get_context("spawn")
        self.beats: Any = self.context.RawArray("d", 2)
        self.one_thread, self.closed = one_thread, False
        self.process: Any = None

    def run[Result](self, job: Callable[[], Result]) -> Result:
        """The result of a picklable job that makes the same calls each time. What it raises is raised."""
        fatal: dict[int, str] = {}
        for _ in range(_ATTEMPTS):
            if self.closed:
                break
            try:
                result: Result | Exception = self._attempt(job, fatal)
            except (EOFError, ConnectionError, TimeoutError) as error:
                self.process.kill()
                self.process.join()
                hung = isinstance(error, TimeoutError)
                problem = _HUNG if hung else _death(self.process.exitcode)
                if not self.beats[0]:
                    raise ValueError(f"the code under test did not get as far as a call. {problem}") from None
                fatal[int(self.beats[0])] = problem
            else:
                if isinstance(result, Exception):
                    raise result
                return result
        problems = " ".join(dict.fromkeys(fatal.values()))
        raise ValueError(f"the code under test keeps ending its process. {problems}")

    def _attempt(self, job: Callable[[], object], fatal: dict[int, str]) -> Any:
        self.beats[:] = 0, math.inf
        if not (self.process and self.process.is_alive()):
            self.pipe, far_end = self.context.Pipe()
            self.process = self.context.Process(target=_serve, args=(far_end, self.beats, self.one_thread))
            self.process.start()
            far_end.close()
        self.pipe.send((job, fatal))
        while not self.pipe.poll(0.1):
            # The pipe stays open after a death, if the process had forked.
            if not self.process.is_alive():
                raise EOFError
            if time.monotonic() > self.beats[1] + _GRACE:
                raise TimeoutError
        return self.pipe.recv()

    def close(self) -> None:
        self.closed = True
        if self.process:
            self.process.kill()


def _death(status: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    how = f"by {names.get(-status, f'signal {-status}')}" if status < 0 else f"with status {status}"
    return f"It ended the process, {how}."


def _serve(pipe: Connection, beats: Any, one_thread: bool) -> None:
    if one_thread:
        # More threads than cores slow torch a hundredfold.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A script that parses its arguments when it is imported must not be given rlspec's.
    del sys.argv[1:]
    threading.Thread(target=die_with_parent, daemon=True).start()
    finish_output = _ration_output()
    while True:
        job, fatal = pipe.recv()
        PULSE.set(Pulse(beats, fatal))
        try:
            result = job()
        except Exception as error:
            error.add_note(traceback.format_exc())
            result = error
        except BaseException:
            # Leaving by Python's own way would close the pipe first, and then wait for the job's threads.
            os._exit(1)
        finish_output()
        pipe.send(result)


def die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _ration_output() -> Callable[[], None]:
    """Send all that this process prints to standard error, up to a limit. Returns what ends a job's share."""
    terminal, (source, sink) = os.dup(2), os.pipe()
    mark, drained = b"\0rlspec\0", threading.Semaphore(0)
    os.dup2(sink, 1)
    os.dup2(sink, 2)

    def forward() -> None:
        room = _MOST_OUTPUT
        while chunk := os.read(source, 2**20):
            text = chunk.removesuffix(mark)
            cut = b"\n[rlspec: further output is not shown]\n" * (0 <= room < len(text))
            os.write(terminal, text[: max(room, 0)] + cut)
            room -= len(text)
            if chunk.endswith(mark):
                room = _MOST_OUTPUT
                drained.release()

    def finish() -> None:
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        os.write(sink, mark)
        drained.acquire(timeout=1)

    threading.Thread(target=forward, daemon=True).start()
    return finish
