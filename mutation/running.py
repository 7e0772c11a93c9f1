"""Run mutants against tests, each mutant in a fork of its own."""

import ast
import gc
import inspect
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from itertools import pairwise
from multiprocessing import Pipe
from pathlib import Path
from types import FunctionType

import coverage
import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings

# Under any other decorator, such as Numba's or a cache, a function's code is not what runs at each call.
_TRANSPARENT = {
    "nx.exact", "property", "cached_property", "staticmethod", "classmethod", "abstractmethod",
    "torch.no_grad()", "torch.enable_grad()", "once_differentiable",
}  # fmt: skip
_CACHED = type(cache(len))
_MEMORY = 12 << 30
_COLD_SECONDS = 120


def forked(job):
    """What `job(send)` sent from a child process, and the child's exit code."""
    receiver, sender = Pipe(duplex=False)
    if not (pid := os.fork()):
        try:
            job(sender.send)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    sender.close()
    messages = []
    try:
        while True:
            messages.append(receiver.recv())
    except EOFError:
        return messages, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@cache
def swappable(source):
    """The functions of a module whose code can be replaced in a live process, by qualified name."""
    found, scopes = {}, [("", ast.parse(source))]
    for prefix, scope in scopes:
        for node in scope.body:
            if isinstance(node, ast.ClassDef):
                scopes.append((f"{prefix}{node.name}.", node))
            elif (
                isinstance(node, ast.FunctionDef) and {*map(ast.unparse, node.decorator_list)} <= _TRANSPARENT
            ):
                found[prefix + node.name] = node
    return found


class Session:
    """A pytest plugin. With `send`, the process reports each test and ends at the first failure."""

    send = limits = None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self):
        settings.register_profile("unshrunk", settings.default, phases=[Phase.explicit, Phase.generate])
        settings.load_profile("unshrunk")

    def pytest_runtest_logstart(self, nodeid):
        if self.send:
            self.send((nodeid, time.process_time()))
        if self.limits and nodeid in self.limits:
            # CPU time, so that load on the machine kills nothing.
            signal.setitimer(signal.ITIMER_PROF, self.limits[nodeid])

    def pytest_collectreport(self, report):
        if self.send and report.failed:
            self.pytest_runtest_logstart(report.nodeid)
            os._exit(1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if self.send and call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            os._exit(1)

    def run(self, arguments):
        with tempfile.TemporaryDirectory() as self.scratch:
            quiet = ["-p", "no:cacheprovider", "-qq", "--assert=plain", "--disable-warnings"]
            return pytest.main([*quiet, f"--basetemp={self.scratch}", *arguments], [self])


def verdict(started, code):
    if not code:
        return "survived", None
    return "hung" if code == -signal.SIGPROF else "killed", started[-1][0] if started else "import"


def run_cold(path, source, arguments):
    return verdict(*_imported(path, source, arguments))


def run_compiled(mutants, arguments, record):
    """Import each mutant afresh, with empty caches: Numba's watches only the file that holds a body."""

    def attempt(path, source, limits=None):
        import numba

        with tempfile.TemporaryDirectory() as cache:
            os.environ.update(NUMBA_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
            numba.config.reload_config()
            return _imported(path, source, arguments, limits)

    started, code = attempt(mutants[0].path, mutants[0].source)
    assert not code, f"with no mutation: {verdict(started, code)}"
    limits = {test: 2 + 4 * (end - start) for (test, start), (_, end) in pairwise(started)}
    for mutant in mutants:
        record(mutant, *verdict(*attempt(mutant.path, mutant.mutated, limits)))


def warm_up_numba():
    """Its first compilation loads much that no mutant touches, and every fork would repeat that."""
    import numba
    import numpy as np

    for real in (np.float32, np.float64):
        numba.njit(lambda n, real: min(np.zeros(n, real).reshape(-1, 1).size, max(n, 0)))(1, real)
    gc.freeze()


def _imported(path, source, arguments, limits=None):
    """Write `source` to the copy, and import everything afresh. Gives what `forked` does."""

    def job(send):
        sys.dont_write_bytecode = True
        tempfile.tempdir = folder
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
        signal.setitimer(signal.ITIMER_PROF, _COLD_SECONDS)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        session = Session()
        session.send, session.limits = send, limits
        code = session.run(arguments)
        send(("exit", time.process_time()))
        os._exit(code)

    file = Path(path)
    original, times = file.read_bytes(), file.stat()
    with tempfile.TemporaryDirectory() as folder:
        try:
            file.write_text(source, encoding="utf-8")
            return forked(job)
        finally:
            file.write_bytes(original)
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


class Warm(Session):
    """Run the tests once to see which reach each line, then swap each mutant's code into a fork."""

    def __init__(self, mutants, record):
        self.mutants, self.record = mutants, record
        self.sources = {str(Path(x.path).resolve()): x.source for x in mutants}
        self.seconds, self.limits, self.tries, self.kills = {}, {}, Counter(), Counter()

    def pytest_runtestloop(self, session):
        assert not session.testsfailed, "collection failed"
        self.items = {item.nodeid: item for item in session.items}
        reached = self.trace()
        self.live = [
            x for x in gc.get_objects() if type(x) is FunctionType and x.__code__.co_filename in self.sources
        ]
        gc.freeze()
        controlled = set()
        for mutant in self.mutants:
            file = str(Path(mutant.path).resolve())
            tests = {test for line in mutant.lines for test in reached[file].get(line, ())}
            outcome, test = self.attempt(file, mutant.mutated, mutant.function, tests & self.seconds.keys())
            if test and test not in controlled:
                control = self.attempt(file, mutant.source, mutant.function, [test])
                assert control == ("survived", None), f"{test} fails in a fork with no mutation"
                controlled.add(test)
            self.kills[mutant.function, test] += 1
            self.record(mutant, outcome, test)
        return True

    def trace(self):
        tracer = coverage.Coverage(data_file=None, include=list(self.sources), config_file=False)
        with tracer.collect():
            for test, item in self.items.items():
                tracer.switch_context(test)
                start = time.process_time()
                reports = runtestprotocol(item, log=False)
                self.seconds[test] = time.process_time() - start
                self.limits[test] = 2 + 10 * self.seconds[test]
                self.forget_answers()
                if any(report.failed for report in reports):
                    print(f"left out, since it fails with no mutation: {test}", file=sys.stderr)
                    del self.seconds[test]
        return {file: tracer.get_data().contexts_by_lineno(file) for file in self.sources}

    def forget_answers(self):
        """Empty the modules' own caches, and the checker's unless the mutants leave its answers valid."""
        stale = list({x.path.removesuffix(".py").replace("/", ".") for x in self.mutants})
        stale += [] if stale[0].startswith("rlspec.impl.") else ["rlspec.checking."]
        for module in [x for name, x in sys.modules.items() if name.startswith(tuple(stale))]:
            for cached in [x for x in vars(module).values() if isinstance(x, _CACHED)]:
                cached.cache_clear()

    def attempt(self, file, source, function, tests):
        def cost_of_a_kill(test):
            odds = (self.kills[function, test] + 0.2) / (self.tries[function, test] + 1)
            return self.seconds[test] / odds, test

        def job(send):
            self.send = send
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
            self.swap(file, source, function)
            for test in sorted(tests, key=cost_of_a_kill):
                self.pytest_runtest_logstart(test)
                runtestprotocol(self.items[test], log=False)

        before = set(Path(self.scratch).iterdir())
        started, code = forked(job)
        assert started or not code, f"could not swap in a mutant of {function}"
        for folder in set(Path(self.scratch).iterdir()) - before:
            shutil.rmtree(folder, ignore_errors=True)
        self.tries.update((function, test) for test, _ in started)
        for (test, start), (_, end) in pairwise(started):
            self.seconds[test] = end - start
        return verdict(started, code)

    def swap(self, file, source, function):
        """Change the function in place, so that every reference to it sees the mutant."""
        # Overloads share the name, and come first.
        named = [x for x in self.live if (x.__code__.co_filename, x.__code__.co_qualname) == (file, function)]
        target = max(named, key=lambda x: x.__code__.co_firstlineno)
        tree = ast.parse(source)
        if target.__closure__:
            # The new code must take the cell that `super()` reads, even if the mutant drops that call.
            for node in [x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)]:
                node.body += ast.parse("if False: __class__").body
        code = compile(tree, file, "exec", dont_inherit=True)
        for name in function.split("."):
            code = next(x for x in code.co_consts[::-1] if inspect.iscode(x) and x.co_name == name)
        target.__code__ = code
        signature = ast.unparse(swappable(source)[function].args)
        scope = {}
        exec(f"from __future__ import annotations\ndef model({signature}): pass", target.__globals__, scope)
        target.__defaults__, target.__kwdefaults__ = (
            scope["model"].__defaults__,
            scope["model"].__kwdefaults__,
        )
