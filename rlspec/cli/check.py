"""`rlspec check`, `rlspec identify` and `rlspec replay`, on users' functions."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import rlspec
from rlspec.checking.isolation import in_isolation
from rlspec.checking.locating import load, load_module
from rlspec.checking.report import Report, Verdict
from rlspec.checking.watching import DEFAULT_TIMEOUT
from rlspec.cli import options
from rlspec.cli.output import conclude, conclude_all, exit_for, is_refusal, print_json
from rlspec.profiles import chosen_profile, chosen_seed

_PANEL = "Declaration"


def _pairs(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=_PANEL)


def check(
    target: options.Target,
    operator: options.OperatorName,
    more: Annotated[
        list[str] | None, typer.Argument(help="Further functions, each with its operator.")
    ] = None,
    dtype: options.Dtype = "float32",
    device: options.Device = "cpu",
    arrays: options.Arrays = "torch",
    seed: options.Seed = None,
    profile: options.Profile = None,
    strict: Annotated[bool, typer.Option("--strict", help="Judge float64 at its own roundoff.")] = False,
    cases: Annotated[
        Path | None, typer.Option(help="Folder of saved counterexamples [rlspec-cases].")
    ] = None,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    style: Annotated[str | None, _pairs("A library whose interface it has, such as cleanrl.", "NAME")] = None,
    layout: Annotated[str | None, _pairs('Its order of axes, such as "T B".', "AXES")] = None,
    flags: Annotated[str | None, _pairs("bool, float or int.", "TYPE")] = None,
    arg: Annotated[list[str] | None, _pairs("What one of its parameters takes.", "THEIRS=OURS")] = None,
    returns: Annotated[str | None, _pairs("Its results in order; _ is not checked.", "A,B")] = None,
    follows: Annotated[list[str] | None, _pairs("A convention that it follows.", "NAME=CHOICE")] = None,
    as_json: options.Json = False,
) -> None:
    """Check a function against an operator, and show the smallest input on which it is wrong."""
    words = [target, operator, *(more or ())]
    if len(words) % 2:
        raise ValueError(f"{words[-1]} needs an operator after it")
    declaration = {
        "style": style,
        "layout": layout,
        "flags": flags,
        "args": options.split(arg),
        "returns": returns and [None if name == "_" else name for name in returns.split(",")],
        **options.literals(follows),
    }
    # Chosen here, since a process that takes over from a dead one must meet the same cases.
    seed = chosen_seed(seed, chosen_profile(profile))
    setting: dict[str, Any] = {
        "dtype": dtype,
        "device": device,
        "arrays": arrays,
        "seed": seed,
        "profile": profile,
        "strict": strict,
    }
    job = partial(_check, declaration=declaration, save=cases or True, timeout=timeout, **setting)
    if not more:
        conclude(in_isolation(partial(job, target, operator)), as_json)

    def report_on(target: str, operator: str) -> Report:
        """Each in a new process, so that what one function does to torch reaches no other."""
        try:
            return in_isolation(partial(job, target, operator))
        except Exception as error:
            if not is_refusal(error):
                raise
            return Report(Verdict.UNCHECKED, operator, target, f"{dtype}, {device}", seed, 0, str(error))

    conclude_all(map(report_on, words[::2], words[1::2]), len(words) // 2, as_json)


def _check(target: str, operator: str, declaration: dict[str, Any], timeout: float, **options: Any) -> Report:
    declared = rlspec.declare(load(target, timeout), **declaration)
    return rlspec.check(declared, operator, raises=False, target=target, timeout=timeout, **options)


def identify(
    target: options.Target,
    operator: options.OperatorName,
    dtype: options.Dtype = "float32",
    device: options.Device = "cpu",
    arrays: options.Arrays = "torch",
    as_json: options.Json = False,
) -> None:
    """Find the layout and conventions that a function follows, as a declaration to paste."""
    found = in_isolation(partial(_identify, target, operator, dtype=dtype, device=device, arrays=arrays))
    if as_json:
        print_json(
            found.report.to_json() | {"declaration": found.declaration, "conventions": found.conventions}
        )
    else:
        typer.echo(str(found))
    exit_for([found.report])


def _identify(target: str, operator: str, **options: Any) -> Any:
    # The declared function may not pickle, and the command has no use for it.
    return replace(rlspec.identify(load(target), operator, **options), declared=None)


def replay(
    path: Annotated[Path, typer.Argument(help="A saved counterexample.")],
    target: Annotated[
        str | None, typer.Argument(metavar="[MODULE:FUNCTION]", help="By default, the saved one.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="By default, the saved one.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Import the function that the file names.")] = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    imports: options.Imports = None,
    as_json: options.Json = False,
) -> None:
    """Run a function on one saved counterexample."""
    if target is None:
        from rlspec.checking import saving

        target = saving.read(path).function
        if target is None:
            raise ValueError(f"{path} does not say which function failed; add MODULE:FUNCTION")
        question = f"{path} names {target!r}, and importing that runs its code."
        if not (yes or saving.was_checked_here(target) or _confirmed(question)):
            raise ValueError(f"{question} To allow it, add MODULE:FUNCTION or --yes.")
    conclude(
        in_isolation(partial(_replay, path, target, imports or [], device=device, timeout=timeout)), as_json
    )


def _replay(path: Path, target: str, imports: list[str], device: str | None, timeout: float) -> Report:
    for module in imports:
        load_module(module)
    function = load(target, timeout)
    return rlspec.replay(path, function, raises=False, device=device, timeout=timeout)


def _confirmed(question: str) -> bool:
    return sys.stdin.isatty() and typer.confirm(f"{question} Go on?", err=True)
