"""`rlspec verify`: every operator of `impl` against its reference."""

from typing import Annotated

import typer

from rlspec.cli import options
from rlspec.cli.output import conclude_all


def verify(
    operators: Annotated[
        list[str] | None, typer.Argument(help="Operators or families; by default, all.")
    ] = None,
    dtype: Annotated[
        list[str] | None, typer.Option(help="float64, float32 or bfloat16; may be repeated.")
    ] = None,
    device: options.Device = "cpu",
    seed: options.Seed = None,
    profile: options.Profile = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, help="Processes, at most one a core; by default up to 8, or 2 on a GPU."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check rlspec's own implementations."""
    from rlspec.verifying import planned, reports

    checks = planned(operators or [], dtype or ["float32"], device, profile, seed)
    conclude_all(reports(checks, jobs, device), len(checks), as_json)
