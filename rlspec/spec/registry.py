"""Every operator by name: the catalogue's, and those that users register."""

import difflib
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rlspec.spec.conventions import DETACH
from rlspec.spec.hyperparameters import Interval
from rlspec.spec.record import AXES, Array, Function, Operator

OPERATORS: dict[str, Operator] = {}


def operator(
    *, inputs: Mapping[str, Array | Interval], outputs: Mapping[str, str], **fields: Any
) -> Callable[[Function], Operator]:
    """Register the decorated scalar code as an operator's definition. `fields` are those of `Operator`.

    Without a `reference`, the definition serves as one.
    """

    def register(definition: Function) -> Operator:
        named = {"name": definition.__name__, "reference": definition, **fields}
        record = Operator(definition=definition, inputs=inputs, outputs=outputs, **named)
        _validate(record)
        if record.differentiated != record.carriers:
            record = replace(record, conventions=(*record.conventions, DETACH))
        OPERATORS[record.name] = record
        return record

    return register


def find(name: str | Operator) -> Operator:
    if isinstance(name, Operator):
        return name
    if not isinstance(name, str):
        raise ValueError(f'the operator is named by a string, such as "gae", not by {name!r}')
    if name not in OPERATORS:
        with_word = [known for known in OPERATORS if name.lower() in known.split("_")]
        close = with_word or difflib.get_close_matches(name.lower(), OPERATORS)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise LookupError(f"there is no operator {name!r}.{hint} The operators are: {', '.join(OPERATORS)}")
    return OPERATORS[name]


def _validate(record: Operator) -> None:
    name = record.name
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError(f"an operator's name is an identifier, since it names files; {name!r} is not")
    if name in OPERATORS and OPERATORS[name].definition.__module__ != record.definition.__module__:
        raise ValueError(f"{OPERATORS[name].definition.__module__} has already registered {name}")
    for key, input in record.inputs.items():
        if not isinstance(input, Array | Interval):
            raise ValueError(f"{name}: the input {key} must be an Array or an Interval, not {input!r}")
    if not record.arrays or not record.outputs:
        raise ValueError(f"{name} needs an array input and an output")
    for key, array in record.arrays.items():
        if not array.axes or set(array.axes) - {*AXES, *record.axes}:
            raise ValueError(
                f"{name}: {key} has the axes {array.layout!r}. Use {', '.join(AXES)}, or add one with axes="
            )
    for function in (record.definition, record.reference):
        try:
            inspect.signature(function).bind(**record.inputs)
        except TypeError as error:
            raise ValueError(f"{name} must take its inputs ({', '.join(record.inputs)}): {error}") from None
