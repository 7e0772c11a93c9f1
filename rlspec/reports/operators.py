"""An operator's record, for `rlspec show` and as the reference pages under docs/operators."""

import inspect
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rlspec.checking.encodings import views_of
from rlspec.reports.terminal import columns
from rlspec.spec.law import proof_sizes
from rlspec.spec.record import Function, Operator


def described(operator: Operator) -> dict[str, Any]:
    proved = "proved with SymPy at " + ", ".join(f"{axis} = {n}" for axis, n in proof_sizes(operator).items())

    def evidence(provable: bool) -> str:
        return proved if provable else "tested in exact arithmetic"

    return {
        "name": operator.name,
        "family": operator.family,
        "summary": operator.summary,
        "equation": operator.equation,
        "source": operator.source,
        "inputs": [_input(operator, name) for name in operator.inputs],
        "outputs": [{"name": name, "axes": axes.split()} for name, axes in operator.outputs.items()],
        "axes": {name: axis.noun for name, axis in operator.input_axes.items()},
        "constraints": [_statement(constraint) for constraint in operator.constraints],
        "contract": _statement(operator.predicate)
        if operator.predicate
        else "Unless said otherwise, the result equals the reference's up to rounding.",
        "conventions": [
            {
                "name": convention.name,
                "choice": choice,
                "default": choice == convention.default,
                "meaning": meaning,
            }
            for convention in operator.conventions
            for choice, meaning in convention.choices.items()
        ],
        "views": {name: view.meaning for name, view in views_of(operator).items()},
        "laws": [
            {"statement": "The definition equals the reference.", "evidence": evidence(operator.provable)},
            *(
                {"statement": _statement(law), "evidence": evidence(hasattr(law, "provable"))}
                for law in operator.laws
            ),
        ],
        "faults": [
            {"name": fault.name, "kind": str(fault.kind), "description": fault.description}
            for fault in operator.faults
        ],
    }


def _input(operator: Operator, name: str) -> dict[str, Any]:
    array = operator.arrays.get(name)
    return {
        "name": name,
        "axes": list(array.axes) if array else [],
        "domain": str(array.domain if array else operator.inputs[name]),
        "gradient": "carried"
        if name in operator.carriers
        else "zero"
        if name in operator.differentiated
        else None,
    }


def _statement(function: Function) -> str:
    return " ".join((inspect.getdoc(function) or function.__name__).split())


def signature(operator: Operator) -> str:
    outputs = ", ".join(f"{name} {_axes(axes.split())}".strip() for name, axes in operator.outputs.items())
    return f"{operator.name}({', '.join(operator.inputs)}) -> {outputs}"


def _axes(axes: Sequence[str]) -> str:
    return f"[{','.join(axes)}]" if axes else ""


def _sections(record: dict[str, Any]) -> Iterable[tuple[Sequence[str], list[Sequence[str]]]]:
    inputs = [[x["name"], _axes(x["axes"]), x["domain"], x["gradient"] or ""] for x in record["inputs"]]
    conventions = [
        [f"{x['name']}={x['choice']!r}", x["meaning"] + " (default)" * x["default"]]
        for x in record["conventions"]
    ]
    sections: list[tuple[Sequence[str], list[Sequence[str]]]] = [
        (["Input", "Axes", "Domain", "Gradient"], list(inputs)),
        (["Convention", "Meaning"], list(conventions)),
        (["Law", "Evidence"], [[law["statement"], law["evidence"]] for law in record["laws"]]),
        (
            ["Known fault", "What it does"],
            [[fault["name"], fault["description"]] for fault in record["faults"]],
        ),
    ]
    return [(header, rows) for header, rows in sections if rows]


def _prose(record: dict[str, Any]) -> list[str]:
    source = f"Source: {record['source']}." if record["source"] else ""
    axes = f"Axes: {', '.join(f'{name} {noun}s' for name, noun in record['axes'].items())}."
    terms = " ".join([*[axes] * bool(record["axes"]), *record["constraints"], record["contract"]])
    return [text for text in (record["summary"], terms, source) if text]


def as_text(operator: Operator) -> str:
    record = described(operator)
    parts = [signature(operator), textwrap.indent(record["equation"], "    "), *_prose(record)]
    views = [(["View", "What a declaration can pass instead"], list(record["views"].items()))] * bool(
        record["views"]
    )
    for header, rows in (*_sections(record), *views):
        if header[0] == "Law":
            parts.append(
                "\n".join(["Laws", *(f"  {statement} ({evidence})" for statement, evidence in rows)])
            )
        else:
            parts.append(columns([header, *rows]))
    return "\n\n".join(filter(None, parts))


def family_page(family: str, operators: Sequence[Operator]) -> str:
    about = inspect.getdoc(sys.modules[f"rlspec.spec.{family}"]) or ""
    parts = [
        f"# {family.replace('_', ' ').capitalize()}",
        "<!-- Generated from the operators' records by `make docs`. -->",
        _markdown(about),
        " · ".join(f"[`{operator.name}`](#{operator.name})" for operator in operators),
    ]
    for operator in operators:
        record = described(operator)
        parts += [f"## {operator.name}", f"```text\n{signature(operator)}\n\n{operator.equation}\n```"]
        parts += map(_markdown, _prose(record))
        for header, rows in _sections(record):
            lines = (
                f"| {' | '.join(map(_markdown, row))} |" for row in (header, ["---"] * len(header), *rows)
            )
            parts.append("\n".join(lines))
    return "\n\n".join(parts) + "\n"


def _markdown(text: str) -> str:
    """Formulas are full of characters that Markdown would act on, except between backticks."""
    escapes = str.maketrans({character: f"\\{character}" for character in "*<|$"})
    pieces = text.split("`")
    return "`".join(
        piece if i % 2 else piece.translate(escapes).replace("](", "]\\(") for i, piece in enumerate(pieces)
    )
