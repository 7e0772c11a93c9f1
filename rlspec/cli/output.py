"""Printing results and ending with the right status."""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import typer

if TYPE_CHECKING:
    from rlspec.checking.report import Report


def quiet_stdout() -> contextlib.AbstractContextManager[Any]:
    """What users' code prints goes to standard error, so that standard output is the result alone."""
    return contextlib.redirect_stdout(sys.stderr)


def is_refusal(error: Exception) -> bool:
    """Whether `error` is about what the user gave, and not a fault of rlspec's own."""
    return isinstance(error, ValueError | OSError) or type(error) is LookupError


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2, allow_nan=False))


def exit_for(reports: Sequence["Report"]) -> NoReturn:
    from rlspec.checking.report import exit_status

    raise typer.Exit(exit_status([report.verdict for report in reports]))


def conclude(report: "Report", as_json: bool) -> NoReturn:
    if as_json:
        print_json(report.to_json())
    else:
        typer.echo(str(report))
    exit_for([report])


def _logged(report: "Report") -> "Report":
    """In place of a progress bar, so that a log shows how far a run got."""
    typer.echo(str(report).partition("\n")[0], err=True)
    return report


def gathered(arriving: Iterable["Report"], count: int | None) -> list["Report"]:
    """With a progress bar while `count` of them arrive."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    with quiet_stdout():
        shown = track(arriving, "Checking", count, console=console, transient=True)
        return list(shown if console.is_terminal else map(_logged, arriving))


def print_all(reports: Sequence["Report"]) -> None:
    """Each that did not pass in full, and then a table."""
    from rlspec.reports.terminal import summary

    typer.echo("\n\n".join([*(str(report) for report in reports if not report.ok), summary(reports)]))


def conclude_all(arriving: Iterable["Report"], count: int | None, as_json: bool) -> NoReturn:
    reports = gathered(arriving, count)
    if as_json:
        print_json([report.to_json() for report in reports])
    else:
        print_all(reports)
    exit_for(reports)
