"""`rlspec refute`: a small MDP on which a claim is false, or on which a fault picks a worse policy."""

import faulthandler
import json
import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, closing, nullcontext, redirect_stderr
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from rlspec.checking.isolation import Worker, die_with_parent
from rlspec.checking.watching import DEFAULT_TIMEOUT, PULSE, Pulse
from rlspec.cli.options import Json, Profile, Seed, Timeout
from rlspec.cli.output import print_json
from rlspec.profiles import chosen_profile, chosen_seed

EXIT_STATUS = {"survived": 0, "refuted": 1, "unfinished": 2}
_LONGEST_WAIT = 1e6
Count = Annotated[int | None, typer.Option(min=1, show_default=False)]


def refute(
    claim: Annotated[
        str | None, typer.Argument(metavar="FILE:CLAIM | NAME", help="Your own claim, or a name from --list.")
    ] = None,
    list_names: Annotated[bool, typer.Option("--list", help="Show the named claims and faults.")] = False,
    rule: Annotated[
        bool, typer.Option("--rule", help="FILE:CLAIM is a target function: find what it costs.")
    ] = False,
    arrays: Annotated[str, typer.Option(help="What a target function takes: numpy or torch.")] = "numpy",
    min_states: Count = None,
    max_states: Annotated[int | None, typer.Option(min=1, help="Default: 4.")] = None,
    min_actions: Count = None,
    max_actions: Annotated[int | None, typer.Option(min=1, help="Default: 3.")] = None,
    max_size: Annotated[int, typer.Option(min=1, help="The longest axis of a plain array.")] = 4,
    deterministic: Annotated[bool | None, typer.Option("--deterministic/--stochastic")] = None,
    episodic: Annotated[bool | None, typer.Option("--episodic/--continuing")] = None,
    random_rewards: Annotated[bool | None, typer.Option("--random-rewards/--fixed-rewards")] = None,
    ergodic: Annotated[bool, typer.Option("--ergodic", help="Every policy visits every state.")] = False,
    reward_range: Annotated[tuple[str, str] | None, typer.Option(metavar="LOW HIGH")] = None,
    gamma: Annotated[str | None, typer.Option(help="One discount, such as 9/10, or LOW:HIGH.")] = None,
    seed: Seed = None,
    profile: Profile = None,
    cases: Annotated[int | None, typer.Option(min=1, help="About how many cases to try.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop after this long.")] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    workers: Annotated[int, typer.Option(min=1, help="Processes to search on.")] = 1,
    save: Annotated[Path | None, typer.Option(help="Write the MDP to this .json or .npz file.")] = None,
    picture: Annotated[Path | None, typer.Option(help="Draw it to this .png or .svg file.")] = None,
    as_json: Json = False,
) -> None:
    """Find a small MDP on which a claim is false, or on which a fault picks a worse policy.

    Exit status: 0 the claim survived, 1 it was refuted, 2 an error or an unfinished search.
    """
    if list_names:
        return _list(as_json)
    if claim is None:
        raise ValueError("give FILE:CLAIM, or one of the names that `rlspec refute --list` shows")
    if claim.endswith(".py"):
        raise ValueError(f"name the function too: {claim}:CLAIM")
    if picture and picture.suffix.lower() not in (".png", ".svg"):
        raise ValueError(f"a picture is a .png or .svg file, not {picture.name!r}")
    arguments = {
        "max_states": max_states,
        "max_actions": max_actions,
        "max_size": max_size,
        "min_states": min_states,
        "min_actions": min_actions,
        "deterministic": deterministic,
        "episodic": episodic,
        "random_rewards": random_rewards,
        "ergodic": ergodic or None,
        "reward_range": reward_range,
        "gamma": tuple(gamma.split(":", 1)) if gamma and ":" in gamma else gamma,
        # Chosen here, so that a second process meets the case on which the first one died.
        "seed": chosen_seed(seed, chosen_profile(profile)),
        "profile": profile,
        "cases": cases,
        "seconds": seconds,
        "timeout": timeout,
    }
    search = _Search(claim, arrays if rule else None, arguments, workers, save, picture, as_json)
    outcome = _in_own_process(search) if ":" in claim else search.run()
    typer.echo(outcome.text)
    if outcome.unwritten:
        raise outcome.unwritten
    raise typer.Exit(outcome.status)


class _Outcome(NamedTuple):
    """A file that cannot be written must not cost the result."""

    text: str
    status: int
    unwritten: Exception | None


@dataclass(frozen=True)
class _Search:
    """`rule_arrays` is what a target function takes, or None for a claim."""

    target: str
    rule_arrays: Any
    arguments: dict[str, Any]
    workers: int
    save: Path | None
    picture: Path | None
    as_json: bool

    def run(self) -> _Outcome:
        from rlspec.search import api

        claim = self._claim()
        with self._pool() if self.workers > 1 else nullcontext() as pool:
            try:
                found = api.refute(claim, executor=pool, **self.arguments)
            except KeyboardInterrupt:
                raise ValueError("interrupted, with no counterexample confirmed") from None
        text = json.dumps(found.to_json(), indent=2, allow_nan=False) if self.as_json else str(found)
        outcome = _Outcome(text, EXIT_STATUS[found.verdict], None)
        try:
            if found.refuted and self.save:
                found.save(self.save)
            if found.refuted and self.picture:
                found.draw(self.picture)
        except (ValueError, OSError) as error:
            return outcome._replace(unwritten=error)
        return outcome

    def _claim(self) -> Any:
        from rlspec.checking.locating import load

        loaded = load(self.target, self.arguments["timeout"]) if ":" in self.target else self.target
        if self.rule_arrays is None:
            return loaded
        from rlspec.search.costs import is_harmless

        return is_harmless(loaded, arrays=self.rule_arrays)

    def _pool(self) -> Any:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context

        return ProcessPoolExecutor(self.workers, get_context("spawn"), initializer=self._start_worker)

    def _start_worker(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=die_with_parent, daemon=True).start()
        self._claim()
        PULSE.set(pulse := Pulse())
        threading.Thread(target=_die_if_stuck, args=(pulse, self.arguments["timeout"]), daemon=True).start()


def _die_if_stuck(pulse: Pulse, timeout: float) -> None:
    """Compiled code takes no signal and may hold the interpreter's lock. Faulthandler needs neither."""
    while time.monotonic() < pulse.beats[1] + 1:
        faulthandler.dump_traceback_later(min(timeout, _LONGEST_WAIT) + 2, exit=True)
        time.sleep(0.5)
    os._exit(1)


def _in_own_process(search: _Search) -> _Outcome:
    """A user's claim may end its process or flood the output. Ctrl-C and the progress bar still work."""
    terminal = os.ttyname(2) if os.name == "posix" and os.isatty(2) else None
    with closing(Worker()) as worker:

        def pass_on(*_: object) -> None:
            signal.signal(signal.SIGINT, handler)
            os.kill(worker.process.pid, signal.SIGINT)

        handler = signal.signal(signal.SIGINT, pass_on)
        try:
            return worker.run(partial(_run_interruptibly, search, terminal))
        except BrokenExecutor:
            # One process meets the same cases, and can tell which of them ends it.
            return worker.run(partial(_run_interruptibly, replace(search, workers=1), terminal))
        finally:
            signal.signal(signal.SIGINT, handler)


def _run_interruptibly(search: _Search, terminal: str | None) -> _Outcome:
    def interrupt(*_: object) -> None:
        # A terminal signals both processes, so one Ctrl-C may arrive twice.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    with ExitStack() as stack:
        if terminal:
            stack.enter_context(redirect_stderr(stack.enter_context(Path(terminal).open("w"))))
        return search.run()


def _list(as_json: bool) -> None:
    from rlspec.search.library import named, names

    statements = {name: named(name).summary for name in names()}
    if as_json:
        print_json(statements)
    else:
        width = max(map(len, statements))
        typer.echo("\n".join(f"{name:<{width}}  {statement}" for name, statement in statements.items()))
