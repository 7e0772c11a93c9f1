"""What a search found, and what it covered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from pathlib import Path
from textwrap import indent
from typing import Any

from rlspec.files import write_document
from rlspec.mdp import MDP, solve
from rlspec.mdp.model import start_literal
from rlspec.mdp.numbers import brief, literal
from rlspec.reports.terminal import columns, printable
from rlspec.search.grids import size_text

# The figure of a claim's explanation that a picture marks as the faulty choice.
LEARNED_POLICY = "learned policy"


@dataclass(frozen=True, repr=False)
class Finding:
    """`mdp` is None if the claim survived, or takes no MDP. `inputs` holds its other arguments.

    margin     on the counterexample, or the least that was seen; None if the claim gives none
    facts      the claim's own figures for the counterexample
    searched   the space, in words
    exhausted  the spaces listed in full with no counterexample, and how many cases each had
    tried      how many cases each stage evaluated
    skipped    how many of those the claim's premise ruled out
    minimal    whether a grid of every smaller size is among `exhausted`
    stopped    "interrupted" or "out of time", if the search did not finish
    """

    claim: str
    statement: str
    refuted: bool
    mdp: MDP | None
    inputs: Mapping[str, Any]
    margin: Fraction | float | None
    facts: Mapping[str, Any]
    searched: str
    exhausted: Mapping[str, int]
    tried: Mapping[str, int]
    skipped: int
    minimal: bool
    seed: int
    stopped: str | None

    @property
    def verdict(self) -> str:
        return "refuted" if self.refuted else "unfinished" if self.stopped else "survived"

    def __bool__(self) -> bool:
        return self.refuted

    def save(self, path: str | PathLike[str]) -> None:
        """Write the MDP for `MDP.load`, and any other inputs beside it as NAME.inputs.json.

        A claim that takes no MDP has its inputs written to `path` itself.
        """
        if not self.refuted:
            raise ValueError("there is no counterexample to save")
        path = Path(path)
        if self.mdp is not None:
            self.mdp.save(path)
        if self.inputs:
            document = {"format": "rlspec-claim-inputs", "version": 1, "inputs": _plain(self.inputs)}
            write_document(path if self.mdp is None else path.with_suffix(".inputs.json"), document)

    def draw(self, path: str | PathLike[str]) -> None:
        """A PNG or SVG, with the optimal policy and the learned one, if the claim names one."""
        from rlspec.reports.pictures import draw_mdp

        if self.mdp is None:
            raise ValueError("there is no counterexample MDP to draw")
        solution, learned = solve(self.mdp), self.facts.get(LEARNED_POLICY, ())
        worse = {s: a for s, a in enumerate(learned) if solution.q_values[s][a] < solution.values[s]}
        regret = f", regret {brief(self.facts['regret'])}" if "regret" in self.facts else ""
        draw_mdp(self.mdp, path, solution=solution, faulty=worse, title=self.claim + regret)

    def to_json(self) -> dict[str, Any]:
        """Exact numbers are integers, or text such as "3/4"."""
        from rlspec.mdp.json_files import document_of

        fields = _plain({name: value for name, value in vars(self).items() if name != "mdp"})
        return {"verdict": self.verdict, "mdp": self.mdp and document_of(self.mdp), **fields}

    def __repr__(self) -> str:
        lines = [f"{self.verdict.upper()}  {self.claim}", *[self.statement] * bool(self.statement), ""]
        if self.mdp is not None:
            lines += [*_table(self.mdp), ""]
        figures = {**self.inputs, **self.facts}
        if self.margin is not None:
            figures["margin" if self.refuted else "least margin"] = self.margin
        for name, value in figures.items():
            steps = isinstance(value, tuple) and value and hasattr(value[0], "_fields")
            lines += (
                [f"  {name}:", *(f"    {_shown(x)}" for x in value)]
                if steps
                else [f"  {name} = {_shown(value)}"]
            )
        return printable("\n".join([*lines, *[""] * bool(figures), *self._coverage()]))

    def _coverage(self) -> list[str]:
        stages = ", ".join(f"{count:,} {stage}" for stage, count in self.tried.items() if count)
        skipped = f"; {self.skipped:,} did not meet the premise" * bool(self.skipped)
        lines = [f"Searched {self.searched}.", f"Cases, with seed {self.seed}: {stages or 'none'}{skipped}."]
        if self.stopped:
            lines.append(f"The search was {self.stopped}{', and this is the best so far' * self.refuted}.")
        if self.refuted and not self.minimal:
            return [*lines, "A smaller counterexample may exist."]
        if self.refuted and not self.exhausted:
            return [*lines, "The constraints allow no fewer states or actions."]
        if self.exhausted:
            lead = "Minimal in states, then actions, within" if self.refuted else "It holds on all of"
            lines.append(f"{lead} these spaces, listed in full up to relabelling:")
            lines += [f"  {count:>7,}  {space}" for space, count in self.exhausted.items()]
        return lines if self.refuted else [*lines, "No counterexample was found, which is not a proof."]


def _table(mdp: MDP) -> list[str]:
    solution = solve(mdp)
    # What is observed after the end matters only to a rule that bootstraps from it.
    ends = {o.next_state for actions in mdp.outcomes for row in actions for o in row if o.terminated}
    rows: list[Sequence[str]] = [("state", "action", "chance", "reward", "then", "Q*", "")]
    for s, actions in enumerate(mdp.outcomes):
        for a, row in enumerate(actions):
            q = solution.q_values[s][a]
            for i, (chance, to, reward, over) in enumerate(row):
                pair = ("", "") if i else (str(s), str(a))
                value = (
                    ("", "") if i else (brief(q), "optimal" * (q == solution.values[s] and len(actions) > 1))
                )
                then = f"end in {to}" if over and ends != {0} else "end" if over else str(to)
                rows.append((*pair, brief(chance), brief(reward), then, *value))
    size = size_text(mdp.n_states, mdp.n_actions)
    heading = f"  {size}, gamma = {brief(mdp.gamma)}, start = {start_literal(mdp)}"
    return [heading, indent(columns(rows, right=True), "  ")]


def _shown(value: Any) -> str:
    if hasattr(value, "_asdict"):
        return ", ".join(f"{name} {_shown(x)}" for name, x in value._asdict().items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return brief(value) if isinstance(value, Fraction | float) else str(value)


def _plain(value: Any) -> Any:
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping):
        return {name: _plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and value - value != 0:
        return str(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return literal(value) if isinstance(value, Fraction) else value
