"""`rlspec.audit_buffer`, and the call with which its printed programs begin."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any

from rlspec.auditing.buffers.plan import Plan, planned
from rlspec.auditing.buffers.run import BY_CHANCE, EXERCISED, PAIRS
from rlspec.auditing.buffers.search import CHECK, Found, Tally, failure, ladder, search, shrunk
from rlspec.auditing.generators import seeded
from rlspec.checking.api import concluded
from rlspec.checking.locating import label_of, target_of
from rlspec.checking.report import Counterexample, Report, Verdict
from rlspec.checking.watching import DEFAULT_TIMEOUT, time_limit
from rlspec.checking.witness import witnessed
from rlspec.profiles import chosen_profile, chosen_seed

# A program is worth about this many of an operator's cases.
_CASES_A_PROGRAM = 4


def audit_buffer(
    make: Callable[..., Any],
    kind: str,
    *,
    raises: bool = True,
    seed: int | None = None,
    profile: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    false_alarm: float = 1e-9,
    **options: Any,
) -> Report:
    """Hold the structures that `make` builds to a plain list, over many short programs.

    make         takes, by name, any of the kind's parameters and `seed`; docs/buffers.md has the protocol
    kind         ring, n_step, sequence, prioritised, recent, grid, cvt, dns, unstructured or target
    timeout      the seconds that one call of a method may take
    false_alarm  bounds the chance that any test of the draws in this audit fails a correct sampler
    options      a parameter's value, a list of values to try, or a convention
    """
    __tracebackhide__ = True
    if not isinstance(false_alarm, Real) or not 0 < false_alarm < 1:
        raise ValueError(f"false_alarm must lie between 0 and 1, not {false_alarm!r}")
    depth = chosen_profile(profile)
    plan = planned(make, kind, options, chosen_seed(seed, depth), false_alarm)
    examples = depth.random_cases // _CASES_A_PROGRAM
    tests = examples + sum(1 + moves.count(PAIRS) for _, moves in ladder(plan))
    plan = replace(plan, level=false_alarm / tests)
    tally = Tally()
    blank = Report(Verdict.PASSED, kind, label_of(make), _listed(options) or "buffer audit", plan.seed, 0)
    with seeded(plan.seed), time_limit(timeout), witnessed(blank, "It was last in {}.".format):
        found = search(plan, examples, tally)
        report = replace(blank, cases=tally.programs)
        report = (
            _failed(report, plan, found, examples) if found else _survived(report, plan, tally, false_alarm)
        )
    return concluded(report, raises)


def start(make: Callable[..., Any], kind: str, *, seed: int = 0, level: float = 1e-9, **options: Any) -> Any:
    """One structure beside its plain list. A move that shows a difference raises an AssertionError."""
    plan = planned(make, kind, options, seed, level)
    return plan.start(plan.choices()[0])


def _survived(report: Report, plan: Plan, tally: Tally, false_alarm: float) -> Report:
    if EXERCISED not in tally.shown:
        problem = "It never yielded anything once it had to overwrite or evict, so too little was compared."
        return replace(report, verdict=Verdict.UNCHECKED, problem=problem, cases=0)
    note = f"The draws fit. A correct sampler fails this audit with probability under {false_alarm:g}."
    return replace(
        report,
        notes=(note,) if "frequencies" in tally.shown else (),
        not_covered=tuple(gap for feature, gap in plan.kind.gaps.items() if feature not in tally.shown),
    )


def _failed(report: Report, plan: Plan, first: Found, examples: int) -> Report:
    if first.hangs:
        return _showing(replace(report, verdict=Verdict.CRASHED), plan, first)
    rival, remaining = _nearest_conventions(plan, first, report.cases, examples)
    changes = _listed({name: x for name, x in rival.conventions.items() if x != plan.conventions[name]})
    if remaining:
        # Under the conventions that it seems to follow, so that they do not hide the fault.
        plan, found = rival, shrunk(rival, remaining)
        notes = (f"Judged with {changes}, which fits it best.",) if changes else ()
        report = replace(report, verdict=found.violation.verdict, notes=notes)
    else:
        found = shrunk(plan, first)
        declared = {name: x for name, x in rival.conventions.items() if x != plan.kind.conventions[name][0]}
        declaration = f"audit_buffer({', '.join(filter(None, ['make', repr(plan.name), _listed(declared)]))})"
        report = replace(report, verdict=Verdict.CONVENTION, declaration=declaration)
    if _only_when_scribbled(plan, found):
        diagnosis = "it keeps the caller's arrays and not copies"
        note = f"It passes if the arrays that it was given are left alone: {diagnosis}."
        report = replace(report, diagnosis=diagnosis, fault="aliasing", notes=(*report.notes, note))
    return _showing(report, plan, found)


def _showing(report: Report, plan: Plan, found: Found) -> Report:
    program, violation = found.program, found.violation
    inputs = {**program.choice, "moves": program.moves}
    got, exact = ({} if x is None else {violation.aspect: x} for x in (violation.got, violation.exact))
    example = Counterexample(inputs, _source(plan, found), got, exact)
    return replace(report, problem=violation.problem, aspect=violation.aspect, counterexample=example)


def _nearest_conventions(plan: Plan, found: Found, passed: int, examples: int) -> tuple[Plan, Found | None]:
    """The conventions under which it passes the most programs, and its failure under them, if any."""
    menus, best = plan.kind.conventions, (plan, found)
    rivals = [dict(zip(menus, values, strict=True)) for values in product(*menus.values())]
    # The first is the plan's own.
    for conventions in sorted(rivals, key=lambda x: len(x.items() - plan.conventions.items()))[1:]:
        rival, tally = replace(plan, conventions=conventions), Tally()
        if failure(rival, found.program.choice, found.program.moves):
            continue
        remaining = search(rival, examples, tally)
        if remaining is None and EXERCISED in tally.shown:
            return rival, None
        if remaining and tally.programs > passed:
            best, passed = (rival, remaining), tally.programs
    return best


def _only_when_scribbled(plan: Plan, found: Found) -> bool:
    choice, moves = found.program.choice, found.program.moves
    return all(failure(plan, choice, moves) and not failure(plan, choice, moves, False) for _ in range(3))


def _source(plan: Plan, found: Found) -> str:
    """A program that raises the same failure."""
    program, target = found.program, target_of(plan.make)
    options = {
        **program.choice,
        **{k: x for k, x in plan.conventions.items() if x != plan.kind.conventions[k][0]},
    }
    options |= {"seed": plan.seed} if plan.seed else {}
    options |= {"level": plan.level} if found.violation.aspect in BY_CHANCE else {}
    lines = ["from rlspec.auditing.buffers import start"]
    # Loading the running script would run its audit again.
    if target and getattr(plan.make, "__module__", None) != "__main__":
        lines += ["from rlspec.checking.locating import load", "", f"make = load({target!r})"]
    else:
        lines += ["", "# make is what you passed to audit_buffer"]
    lines.append(f"run = start({', '.join(filter(None, ['make', repr(plan.name), _listed(options)]))})")
    for (name, arguments), comment in zip(program.moves, program.comments, strict=True):
        lines.append(f"run.{name}({', '.join(map(repr, arguments))})" + f"  # {comment}" * bool(comment))
    return "\n".join(lines + ["run.check()"] * (program.moves[-1:] not in ([CHECK], [PAIRS])))


def _listed(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())
