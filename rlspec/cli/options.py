"""Options that several commands share."""

import ast
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int | None, typer.Option(help="Seed of the random cases.", show_default=False)]
Profile = Annotated[str | None, typer.Option(help="quick, or deep: many more cases and a fresh seed.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Dtype = Annotated[str, typer.Option(help="float64, float32 or bfloat16.")]
Arrays = Annotated[str, typer.Option(help="torch, numpy or jax.")]
Target = Annotated[str, typer.Argument(metavar="MODULE:FUNCTION", help="A file path may stand for MODULE.")]
OperatorName = Annotated[str, typer.Argument(metavar="OPERATOR", help="One of `rlspec list`.")]
Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="A module or file that registers operators."),
]
Timeout = Annotated[float, typer.Option(help="The seconds that one call of the function may take.")]


def split(pairs: list[str] | None) -> dict[str, str]:
    """A repeated option of the form NAME=VALUE."""
    if bad := [pair for pair in pairs or () if "=" not in pair]:
        raise ValueError(f"write NAME=VALUE, not {bad[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())


def literals(pairs: list[str] | None) -> dict[str, Any]:
    """The same, with each value that is a Python literal read as one."""
    return {name: _literal(text) for name, text in split(pairs).items()}


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
