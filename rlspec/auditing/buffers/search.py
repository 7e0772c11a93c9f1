"""Finding a program that breaks a structure: a fixed ladder, a Hypothesis state machine, then shrinking."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, configuration, stateful
from hypothesis import strategies as st

from rlspec.auditing.buffers.plan import Plan
from rlspec.auditing.buffers.run import PAIRS, Move, Settings, Violation
from rlspec.checking.report import Verdict
from rlspec.checking.watching import Fatal

_MOVES_A_PROGRAM = 20
_SHRINK_ATTEMPTS = 500
CHECK: Move = ("check", ())


class Found(BaseException):
    """Ends the search. Hypothesis would replay an Exception, and call a fault that shows by chance flaky."""

    def __init__(self, program: "Program", error: Violation | Fatal) -> None:
        self.program, self.hangs = program, isinstance(error, Fatal)
        if isinstance(error, Fatal):
            error = Violation("crash", f"In {error.on}: {error.problem}", verdict=Verdict.CRASHED)
        self.violation = error


class Program:
    """A run, and the moves that have been made on it."""

    def __init__(self, plan: Plan, choice: Settings, scribble: bool = True) -> None:
        self.choice = choice
        self.moves: list[Move] = []
        self.comments: list[str] = []
        try:
            self.run = plan.start(choice, scribble)
        except (Violation, Fatal) as error:
            raise Found(self, error) from None

    def play(self, *moves: Move) -> None:
        for name, arguments in moves:
            self.moves.append((name, arguments))
            self.run.comment = ""
            try:
                getattr(self.run, name)(*arguments)
            except (Violation, Fatal) as error:
                raise Found(self, error) from None
            finally:
                self.comments.append(self.run.comment)


@dataclass
class Tally:
    programs: int = 0
    shown: set[str] = field(default_factory=set)

    def close(self, program: Program) -> None:
        program.play(CHECK)
        self.programs += 1
        self.shown |= program.run.shown


def ladder(plan: Plan) -> list[tuple[Settings, list[Move]]]:
    run = plan.kind.run
    roomiest = max(reversed(plan.choices()), key=lambda choice: run.room(plan.settings(choice)))
    return [
        *((choice, moves) for choice in plan.covering() for moves in run.ladder(plan.settings(choice))),
        *((roomiest, moves) for moves in run.crowding(plan.settings(roomiest))),
    ]


def search(plan: Plan, examples: int, tally: Tally) -> Found | None:
    """Close at most `examples` programs beyond the ladder: each spends a share of the false-alarm rate."""
    try:
        for choice, moves in ladder(plan):
            program = Program(plan, choice)
            program.play(*moves)
            tally.close(program)
        _explore(plan, examples, tally)
    except Found as found:
        return found
    return None


def failure(plan: Plan, choice: Settings, moves: Sequence[Move], scribble: bool = True) -> Found | None:
    try:
        Program(plan, choice, scribble).play(*(move for move in moves if move != CHECK), CHECK)
    except Found as found:
        return found
    return None


def shrunk(plan: Plan, found: Found) -> Found:
    """Hypothesis cannot shrink the ladder's programs, so one shrinker serves both sources."""
    # With fewer rows, an excess of pairs is only less clear.
    attempts, progress = 0, found.program.moves[-1:] != [PAIRS]
    while progress:
        progress = False
        for choice, moves in _simpler(
            plan, found.program.choice, [x for x in found.program.moves if x != CHECK]
        ):
            if (attempts := attempts + 1) > _SHRINK_ATTEMPTS:
                return found
            again = failure(plan, choice, moves)
            if again and again.hangs:
                return found
            if again and again.violation.verdict is found.violation.verdict:
                found, progress = again, True
                break
    return found


def _simpler(plan: Plan, choice: Settings, moves: list[Move]) -> Iterator[tuple[Settings, list[Move]]]:
    allowed = plan.choices()
    for name, values in plan.sweeps.items():
        for value in values[: values.index(choice[name])]:
            if (other := {**choice, name: value}) in allowed:
                yield other, moves
    for width in dict.fromkeys(filter(None, (len(moves) // 2, len(moves) // 4, 3, 2, 1))):
        for at in range(0, len(moves), width):
            yield choice, moves[:at] + moves[at + width :]
    for at, (name, arguments) in enumerate(moves):
        count = len(arguments)
        variants = [(name, arguments[: count // 2])] if count > 3 else []
        variants += [(name, arguments[:k] + arguments[k + 1 :]) for k in range(count) if count > 1]
        for k, ends in enumerate(arguments):
            if isinstance(ends, str) and ends != ".":
                variants += [
                    (name, (*arguments[:k], x, *arguments[k + 1 :])) for x in {".": 0, ends[:-1] or ".": 0}
                ]
        if name == "scale" and arguments != (1.0,):
            variants.append((name, (1.0,)))
        if name == "fill" and arguments[0] > 1:
            variants += [(name, (steps,)) for steps in (arguments[0] // 2, arguments[0] - 1)]
        for variant in variants:
            yield choice, [*moves[:at], variant, *moves[at + 1 :]]
        if name == "extend":
            yield choice, [*moves[:at], *(("add", (ends,)) for ends in arguments), *moves[at + 1 :]]


def _explore(plan: Plan, examples: int, tally: Tally) -> None:
    last = tally.programs + examples

    class Machine(stateful.RuleBasedStateMachine):
        program: Program | None = None

        @stateful.initialize(choice=_one_of(plan.choices()))
        def begin(self, choice: Settings) -> None:
            self.program = Program(plan, choice)

        def play(self, move: Move) -> None:
            assert self.program
            # Only a program whose last move succeeded is closed.
            program, self.program = self.program, None
            program.play(move)
            self.program = program

        def teardown(self) -> None:
            if self.program and tally.programs < last:
                tally.close(self.program)

    rules = {f"do_{name}": _rule(name, *menu) for name, menu in plan.kind.moves.items()}
    machine = hypothesis.seed(plan.seed)(type("Machine", (Machine,), rules))
    # Every setting is stated, so that neither the user's profile nor the one that CI=true loads has a say.
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        stateful_step_count=_MOVES_A_PROGRAM,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    # Even with no database Hypothesis caches files in the working directory, and no call moves them back.
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.object(configuration, "__hypothesis_home_directory", Path(home)),
    ):
        stateful.run_state_machine_as_test(machine, settings=settings)


def _rule(name: str, values: Sequence[Any], most: int) -> Callable[..., Any]:
    def move(machine: Any, arguments: Sequence[Any]) -> None:
        machine.play((name, tuple(arguments)))

    move.__name__ = f"do_{name}"
    drawn: Any = st.lists(_one_of(values), min_size=1, max_size=most) if most else st.just(())
    return stateful.rule(arguments=drawn)(move)


def _one_of(values: Sequence[Any]) -> st.SearchStrategy[Any]:
    """From 100 up, Hypothesis mixes in constants from the loaded modules, which a seed does not fix."""
    if len(values) <= 64:
        return st.sampled_from(values)
    return st.sampled_from([values[at::16] for at in range(16)]).flatmap(_one_of)
