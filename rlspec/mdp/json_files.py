"""MDPs as readable JSON, one outcome a line."""

from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from rlspec.files import MAX_FILE_BYTES, read_document, reading, write_document
from rlspec.mdp.model import MDP, start_literal
from rlspec.mdp.numbers import Number, exact, literal
from rlspec.mdp.outcomes import check_size

FORMAT, VERSION = "rlspec-mdp", 1
MAX_JSON_OUTCOMES = 500_000


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be an integer, not true or false")
    return int(value) if isinstance(value, Decimal) and exact(value).denominator == 1 else value


def _number(value: Any) -> Any:
    """A bare decimal that a program may have printed from a float is read as that float."""
    if isinstance(value, bool) or not isinstance(value, int | float | str | Decimal):
        raise ValueError('it must be a number, or text such as "3/4"')
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    return value


def _start(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_number, value))
    state = _whole(value)
    if not (isinstance(state, int) or (isinstance(state, str) and state.strip().isdecimal())):
        raise ValueError("it must be a state or a list of probabilities")
    return int(state)


Index = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Numeric = Annotated[Any, BeforeValidator(_number)]
Labels = Annotated[list[str], Field(fail_fast=True)]


class _Outcome(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: Index
    action: Index
    probability: Numeric
    next_state: Index
    reward: Numeric
    terminated: bool = False


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid")

    n_states: Index
    n_actions: Index
    gamma: Numeric
    start: Annotated[Any, BeforeValidator(_start)] = 0
    action_names: Labels | None = None
    layout: Labels | None = None
    outcomes: list[_Outcome] = Field(max_length=MAX_JSON_OUTCOMES, fail_fast=True)


def load(path: Path, gamma: Number | None) -> MDP:
    document = read_document(path, _Document, format=FORMAT, version=VERSION)
    with reading(path):
        return MDP(
            _grouped(document),
            document.gamma if gamma is None else gamma,
            document.start,
            action_names=document.action_names,
            layout=document.layout,
        )


def _grouped(document: _Document) -> list[list[list[tuple[Any, ...]]]]:
    check_size(document.n_states, document.n_actions)
    rows = defaultdict(list)
    for o in document.outcomes:
        if o.state >= document.n_states or o.action >= document.n_actions:
            raise ValueError(
                f"state {o.state}, action {o.action}: n_states is {document.n_states} and n_actions is "
                f"{document.n_actions}, and both count from 0"
            )
        rows[o.state, o.action].append((o.probability, o.next_state, o.reward, o.terminated))

    def row(state: int, action: int) -> list[tuple[Any, ...]]:
        if (state, action) not in rows:
            raise ValueError(f"state {state}, action {action}: it has no outcomes")
        return rows[state, action]

    return [[row(s, a) for a in range(document.n_actions)] for s in range(document.n_states)]


def save(mdp: MDP, path: Path) -> None:
    write_document(path, document_of(mdp))


def document_of(mdp: MDP) -> dict[str, Any]:
    outcomes, size = [], 0
    for state, rows in enumerate(mdp.outcomes):
        for action, row in enumerate(rows):
            for outcome in row:
                numbers = {"probability": literal(outcome.probability), "reward": literal(outcome.reward)}
                outcomes.append({"state": state, "action": action, **outcome._asdict(), **numbers})
                size += 150 + sum(len(str(number)) for number in numbers.values())
        if max(len(outcomes), mdp.n_states * len(rows)) > MAX_JSON_OUTCOMES or size > MAX_FILE_BYTES:
            raise ValueError("this MDP is too large to be read back from JSON: save it as .npz")
    labels = {"action_names": mdp.action_names, "layout": mdp.layout}
    return {
        "format": FORMAT,
        "version": VERSION,
        "n_states": mdp.n_states,
        "n_actions": mdp.n_actions,
        "gamma": literal(mdp.gamma),
        "start": start_literal(mdp),
        **{name: list(label) for name, label in labels.items() if label},
        "outcomes": outcomes,
    }
