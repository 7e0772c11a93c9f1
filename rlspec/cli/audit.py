"""`rlspec audit`: a whole library, or one agent."""

from functools import partial
from typing import Annotated, Any

import typer

from rlspec.checking.isolation import in_isolation
from rlspec.checking.report import Report
from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.cli import options
from rlspec.cli.output import conclude, exit_for, print_json, quiet_stdout
from rlspec.profiles import chosen_profile, chosen_seed


def audit(
    target: Annotated[
        str,
        typer.Argument(metavar="LIBRARY | FILE:FUNCTION", help="A library such as sb3, or your one_update."),
    ],
    kind: Annotated[
        str | None, typer.Argument(metavar="[KIND]", help="For FILE:FUNCTION, such as dqn.")
    ] = None,
    follows: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Declare an option, such as n_step=3.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="CLASS", help="Audit only this class.")] = None,
    seed: options.Seed = None,
    profile: options.Profile = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    as_json: options.Json = False,
) -> None:
    """Audit the updates of an installed library, or of your own agent, exactly and without training."""
    # Chosen here, so that a second process meets the case on which the first one died.
    seed = chosen_seed(seed, chosen_profile(profile))
    if kind is None and ":" not in target:
        if follows:
            raise ValueError("--follows is for FILE:FUNCTION; an adapter makes its own declarations")
        if timeout != DEFAULT_TIMEOUT:
            raise ValueError("--timeout is for FILE:FUNCTION")
        _audit_library(target, only or [], seed, profile, as_json)
    if kind is None or only:
        raise ValueError(
            "for your own agent write FILE:FUNCTION KIND, such as agent.py:one_update dqn, with no --only"
        )
    declared = options.literals(follows)
    if taken := declared.keys() & {"one_update", "kind", "raises", "seed", "profile", "timeout"}:
        raise ValueError(f"{taken.pop()} is not an option of an agent")
    job = partial(_audit_agent, target, kind, timeout, seed=seed, profile=profile, **declared)
    conclude(in_isolation(job), as_json)


def _audit_agent(target: str, kind: str, timeout: float, **arguments: Any) -> Report:
    from rlspec.auditing.api import audit
    from rlspec.checking.locating import load

    return audit(load(target, timeout), kind, raises=False, timeout=timeout, **arguments)


def _audit_library(name: str, only: list[str], seed: int | None, profile: str | None, as_json: bool) -> None:
    from rich.console import Console
    from rich.progress import track

    from rlspec.adapters.libraries import adapter
    from rlspec.reports.documents import jsonable
    from rlspec.reports.terminal import summary

    console = Console(stderr=True)
    with quiet_stdout():
        library = adapter(name)
        subjects = list(library.subjects())
        classes = dict.fromkeys(subject.name for subject in subjects)
        if unknown := [x for x in only if x not in classes]:
            raise LookupError(
                f"the adapter for {name} has no class {unknown[0]!r}; it has: {', '.join(classes)}"
            )
        subjects = [subject for subject in subjects if not only or subject.name in only]
        shown = track(subjects, "Auditing", console=console, transient=True, disable=not console.is_terminal)
        reports = [subject.report(seed, profile) for subject in shown]
    left_out = {} if only else library.NOT_CHECKED
    if as_json:
        audited = [
            {"class": subject.name, "options": jsonable(subject.options), **report.to_json()}
            for subject, report in zip(subjects, reports, strict=True)
        ]
        skipped = {"options": {}, "verdict": "unchecked", "ok": False}
        print_json(audited + [{"class": what, **skipped, "problem": why} for what, why in left_out.items()])
    else:
        listed = "".join(f"\nNot checked: {what}: {why}." for what, why in left_out.items())
        typer.echo(
            "\n\n".join([*(str(report) for report in reports if not report.ok), summary(reports) + listed])
        )
    exit_for(reports)
