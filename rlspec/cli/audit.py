"""`rlspec audit`: a whole library, or one agent."""

from functools import partial
from typing import Annotated, Any

import typer

import rlspec
from rlspec.checking.isolation import in_isolation
from rlspec.checking.locating import load
from rlspec.checking.report import Report
from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.cli import options
from rlspec.cli.output import conclude, exit_for, gathered, print_all, print_json, quiet_stdout
from rlspec.profiles import chosen_profile, chosen_seed

_BLACK_BOX_OPTIONS = ("steps", "max_steps", "n_step")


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
    black_box: Annotated[
        bool, typer.Option("--black-box", help="FUNCTION trains an agent, which is judged by its values.")
    ] = False,
    seed: options.Seed = None,
    profile: options.Profile = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    as_json: options.Json = False,
) -> None:
    """Audit the updates of an installed library, or of your own agent."""
    # Chosen here, so that a second process meets the case on which the first one died.
    seed = chosen_seed(seed, chosen_profile(profile))
    if kind is None and ":" not in target:
        if follows:
            raise ValueError("--follows is for FILE:FUNCTION; an adapter makes its own declarations")
        if timeout != DEFAULT_TIMEOUT or black_box:
            raise ValueError(f"{'--black-box' if black_box else '--timeout'} is for FILE:FUNCTION")
        _audit_library(target, only or [], seed, profile, as_json)
    if kind is None or only:
        raise ValueError(
            "for your own agent write FILE:FUNCTION KIND, such as agent.py:one_update dqn, with no --only"
        )
    declared = options.literals(follows)
    if taken := declared.keys() & {"one_update", "kind", "raises", "seed", "profile", "timeout"}:
        raise ValueError(f"{taken.pop()} is not an option of an agent")
    if black_box and (unknown := declared.keys() - _BLACK_BOX_OPTIONS):
        raise ValueError(
            f"with --black-box, --follows takes {', '.join(_BLACK_BOX_OPTIONS)}, not {min(unknown)}"
        )
    arguments = {"seed": seed, "profile": profile, "timeout": timeout, **declared}
    job = partial(_audit_agent, target, kind, black_box, arguments)
    conclude(in_isolation(job), as_json)


def _audit_agent(target: str, kind: str, black_box: bool, arguments: dict[str, Any]) -> Report:
    function = load(target, arguments["timeout"])
    return (rlspec.audit_black_box if black_box else rlspec.audit)(function, kind, raises=False, **arguments)


def _audit_library(name: str, only: list[str], seed: int | None, profile: str | None, as_json: bool) -> None:
    from rlspec.adapters.libraries import adapter
    from rlspec.reports.documents import jsonable

    with quiet_stdout():
        library = adapter(name)
        subjects = list(library.subjects())
        classes = dict.fromkeys(subject.name for subject in subjects)
        if unknown := [x for x in only if x not in classes]:
            raise LookupError(
                f"the adapter for {name} has no class {unknown[0]!r}; it has: {', '.join(classes)}"
            )
    subjects = [subject for subject in subjects if not only or subject.name in only]
    reports = gathered((subject.report(seed, profile) for subject in subjects), len(subjects))
    left_out = {} if only else library.NOT_CHECKED
    if as_json:
        audited = [
            {"class": subject.name, "options": jsonable(subject.options), **report.to_json()}
            for subject, report in zip(subjects, reports, strict=True)
        ]
        skipped = {"options": {}, "verdict": "unchecked", "ok": False}
        print_json(audited + [{"class": what, **skipped, "problem": why} for what, why in left_out.items()])
    else:
        print_all(reports)
        for what, why in left_out.items():
            typer.echo(f"Not checked: {what}: {why}.")
    exit_for(reports)
