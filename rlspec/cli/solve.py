"""`rlspec solve`: the optimal values and policy of an MDP, with their certificate."""

import inspect
import json
from dataclasses import asdict
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlspec.cli.options import Json, split
from rlspec.files import read_at_most, reading
from rlspec.reports.terminal import printable

if TYPE_CHECKING:
    from rlspec.mdp import MDP, Solution

GYMNASIUM_GAMMA = "0.99"
MAX_ROWS = 1000
MAX_LAYOUT_BYTES = 4 * 2**20


def solve(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE_OR_NAME",
            help="A .json or .npz file, a gridworld layout in a .txt file, a Gymnasium toy-text id such as "
            "FrozenLake-v1, or baird, chain, cliff, garnet, gridworld or riverswim.",
        ),
    ],
    gamma: Annotated[
        str | None,
        typer.Option(help=f"The discount, such as 0.9 or 9/10. Default: the MDP's, or {GYMNASIUM_GAMMA}."),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A parameter of a named family.")
    ] = None,
    exact: Annotated[
        bool | None, typer.Option("--exact/--float", help="Default: exact for small MDPs, else float64.")
    ] = None,
    tol: Annotated[str | None, typer.Option(help="The largest error allowed in float64 values.")] = None,
    picture: Annotated[
        Path | None, typer.Option(help="Draw the solved MDP to this .png or .svg file.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Write the MDP to this .json or .npz file.")] = None,
    as_json: Json = False,
) -> None:
    """Print the optimal values and policy of an MDP, with their certificate."""
    from rlspec.mdp import solving

    mdp = mdp_from(source, gamma, settings or [])
    solution = solving.solve(mdp, exact=exact, tol=tol)
    # The result first, so that a file that cannot be written loses nothing.
    typer.echo(json.dumps(_document(mdp, solution)) if as_json else printable(_table(source, mdp, solution)))
    if save:
        mdp.save(save)
    if picture:
        from rlspec.reports.pictures import draw_mdp

        draw_mdp(mdp, picture, solution=solution, title=Path(source).name)


def mdp_from(source: str, gamma: str | None, pairs: list[str]) -> "MDP":
    from rlspec.mdp import MDP, families

    path, settings = Path(source), split(pairs)
    if path.is_file() and path.suffix.lower() == ".txt":
        with reading(path):
            layout = read_at_most(path, MAX_LAYOUT_BYTES).decode("utf-8-sig")
            return _family("gridworld", gamma, {"layout": layout, **settings})
    if not path.is_file() and source.lower() in families.FAMILIES:
        return _family(source.lower(), gamma, settings)
    if settings:
        raise ValueError(f"--set applies only to layouts and to {', '.join(families.FAMILIES)}")
    if path.exists() or path.suffix:
        return MDP.load(path, gamma=gamma)
    try:
        return MDP.from_gymnasium(source, GYMNASIUM_GAMMA if gamma is None else gamma)
    except LookupError as error:
        raise LookupError(f"{error}. Nor is it a file or a family: {', '.join(families.FAMILIES)}") from None


def _family(name: str, gamma: str | None, settings: dict[str, str]) -> "MDP":
    from rlspec.mdp.families import FAMILIES

    parameters = inspect.signature(FAMILIES[name]).parameters
    arguments: dict[str, Any] = {} if gamma is None else {"gamma": gamma}
    for key, value in settings.items():
        if key not in parameters:
            raise ValueError(f"{name} has no parameter {key!r}, only {', '.join(parameters)}")
        is_integer = parameters[key].annotation is int
        if is_integer and not value.isdecimal():
            raise ValueError(f"{key} must be a whole number, not {value!r}")
        arguments[key] = int(value) if is_integer else value
    return FAMILIES[name](**arguments)


def _document(mdp: "MDP", solution: "Solution") -> dict[str, Any]:
    """Exact numbers are text such as "3/4", and float64 ones are JSON numbers."""
    from rlspec.mdp.numbers import literal

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(plain, value))
        if isinstance(value, Fraction):
            return str(literal(value))
        return value.tolist() if hasattr(value, "tolist") else value

    return {
        "n_states": mdp.n_states,
        "n_actions": mdp.n_actions,
        "gamma": plain(mdp.gamma),
        "start_value": plain(_start_value(mdp, solution)),
        "values": plain(solution.values),
        "q_values": plain(solution.q_values),
        "policy": list(solution.policy),
        "certificate": {name: plain(value) for name, value in asdict(solution.certificate).items()},
    }


def _table(source: str, mdp: "MDP", solution: "Solution") -> str:
    from rlspec.mdp.numbers import brief

    def shown(value: Any) -> str:
        text = brief(value)
        return f"{float(value):.10g} = {text}" if "/" in text else text

    names = [name if name.isprintable() else repr(name) for name in mdp.action_names or ()]
    rows = [("state", "action", "value")]
    for state, action in enumerate(solution.policy[:MAX_ROWS]):
        label = f"{action} {names[action]}" if names else str(action)
        rows.append((str(state), label, shown(solution.values[state])))
    width = max(len(action) for _, action, _ in rows)
    certificate = solution.certificate
    proof = (
        "exact. The Bellman residual is 0, and the policy attains these values."
        if solution.exact
        else f"float64. The Bellman residual is {certificate.residual:.2g}, so each value is within "
        f"{certificate.error_bound:.2g} of the optimum, "
        f"and the policy loses at most {certificate.regret_bound:.2g}."
    )
    sizes = (
        f"{n:,} {noun}{'s' * (n > 1)}" for n, noun in ((mdp.n_states, "state"), (mdp.n_actions, "action"))
    )
    lines = [
        f"{source}: {', '.join(sizes)}, gamma = {brief(mdp.gamma)}\n",
        *(f"{state:>7}  {action:<{width}}  {value}" for state, action, value in rows),
        *([f"  and {mdp.n_states - MAX_ROWS:,} more: --json prints all"] if mdp.n_states > MAX_ROWS else []),
        f"\nValue from the start: {shown(_start_value(mdp, solution))}",
        f"Certificate ({certificate.method}): {proof}",
    ]
    return "\n".join(lines)


def _start_value(mdp: "MDP", solution: "Solution") -> Any:
    return sum(p * solution.values[state] for state, p in enumerate(mdp.start) if p)
