"""The `rlspec` command. The modules here import their work only when a command runs."""

import io
import sys
import traceback
from typing import Annotated

import typer

from rlspec.cli.audit import audit
from rlspec.cli.catalogue import list_operators, show, vectors
from rlspec.cli.check import check, identify, replay
from rlspec.cli.output import is_refusal
from rlspec.cli.refute import refute
from rlspec.cli.solve import solve
from rlspec.cli.train import train
from rlspec.cli.verify import verify
from rlspec.reports.terminal import printable

app = typer.Typer(
    help="Check reinforcement-learning code against exact references.\n\n"
    "Exit status: 0 passed, 1 a violation, 2 could not check.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(check)
app.command()(replay)
app.command()(identify)
app.command()(verify)
app.command()(audit)
app.command("list")(list_operators)
app.command()(show)
app.command()(vectors)
app.command()(refute)
app.command()(solve)
app.command()(train)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"rlspec {version('rlspec')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except MemoryError:
        message = "rlspec: this needs more memory than there is"
    except Exception as error:
        message = f"rlspec: {error}" if is_refusal(error) else traceback.format_exc()
    typer.echo(printable(message), err=True)
    # Python's own status for an exception is 1, which here would claim a violation.
    raise SystemExit(2)
