"""Match a declared function with an operator: which argument takes what, in which layout."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.checking.declaration import STYLES, Declaration, Declared, Style
from rlspec.checking.encodings import Limit, limits_of, pinned, views_of
from rlspec.generate.ladder import ladder
from rlspec.generate.space import Space
from rlspec.spec.floats import FLOAT64, NumpyArray
from rlspec.spec.record import BATCH, Function, Inputs, Operator, call_with, parameters

_NO_STYLE = Style("", "bool", {})


@dataclass(frozen=True)
class Layout:
    """From an array in the catalogue's order of axes to the function's, and back."""

    order: tuple[int, ...]
    trailing: bool = False
    one_row: bool = False

    def apply(self, array: NumpyArray) -> NumpyArray:
        array = array.transpose(self.order)
        array = array[0, ...] if self.one_row else array
        return array[..., None] if self.trailing else array

    def undo(self, array: NumpyArray) -> NumpyArray:
        array = array[..., 0] if self.trailing else array
        return (array[None] if self.one_row else array).transpose(np.argsort(self.order).tolist())


@dataclass(frozen=True)
class Binding:
    """`operator` follows the declared conventions, and has just the outputs that the function is held to.

    arguments  the input or view for each parameter
    results    the output at each position of a tuple that the function returns; None if it is not checked
    layouts    by input, view or output
    """

    operator: Operator
    arguments: Mapping[str, str]
    results: tuple[str | None, ...]
    layouts: Mapping[str, Layout]
    flags: str
    limits: tuple[Limit, ...]
    one_row: bool

    def encode(self, inputs: Inputs) -> dict[str, Any]:
        """The function's keyword arguments, still in numpy."""
        encoded = {}
        for parameter, source in self.arguments.items():
            value = (
                inputs[source]
                if source in inputs
                else call_with(views_of(self.operator)[source].compute, inputs)
            )
            if source in self.layouts:
                value = self.layouts[source].apply(value)
                if value.dtype == bool and self.flags != "bool":
                    value = value.astype(np.float64 if self.flags == "float" else np.int64)
            encoded[parameter] = value
        return encoded


def bind(declared: Declared, operator: Operator, *, tuples: bool = False) -> Binding:
    """`tuples` says that the function was seen to return one, which its style may then explain."""
    declaration = declared.declaration
    style = STYLES[declaration.style] if declaration.style else _NO_STYLE
    known = {convention.name for convention in operator.conventions}
    implied = {name: choice for name, choice in style.conventions.items() if name in known}
    followed = operator.following(**implied | dict(declaration.conventions))
    usual = style.returns.get(operator.name) if tuples else None
    results = tuple(declaration.returns or usual or operator.outputs)
    followed = _returning(followed, tuple(name for name in results if name))

    arguments = _arguments(declared, followed, style)
    limits = (*_pins(declaration, followed), *limits_of(followed, {*arguments.values(), *declaration.fixed}))
    layout = declaration.layout or style.layout
    one_row = (
        isinstance(layout, str)
        and bool(layout)
        and BATCH in followed.input_axes
        and BATCH not in layout.split()
    )
    if one_row and not followed.rowwise:
        raise ValueError(
            f"{operator.name} combines the rows of a batch, so its layout needs the axis {BATCH}"
        )
    layouts = _layouts(followed, layout, one_row)
    return Binding(followed, arguments, results, layouts, declaration.flags or style.flags, limits, one_row)


def _arguments(declared: Declared, operator: Operator, style: Style) -> dict[str, str]:
    declaration, views = declared.declaration, views_of(operator)
    required, optional, takes_any = _parameters(declared.function)
    offered = {*operator.inputs, *views}
    for parameter, source in declaration.args.items():
        if source not in offered:
            raise ValueError(f"args gives {parameter} the unknown {source!r}. {_choices(operator)}")
        if parameter not in required + optional and not takes_any:
            raise ValueError(
                f"args names {parameter!r}, but the function takes: {', '.join(required + optional)}"
            )

    # An undeclared function is never guessed at: it takes the operator's inputs, all of them, by their names.
    described = declaration.stated().keys() & {"style", "args", "layout", "flags"}
    names = {name: name for name in (offered if described else operator.inputs)}
    names |= {parameter: source for parameter, source in style.args.items() if source in offered}
    arguments = {name: names[name] for name in required + optional if name in names} | dict(declaration.args)
    missing = _missing(operator, arguments, declaration)
    if takes_any:
        arguments |= {name: name for name in missing}
        missing = []
    elif described and "truncated" in operator.inputs:
        # What is lost with a flag is a limit, which the report states.
        missing = [name for name in missing if name not in ("terminated", "truncated")]
    for convention in operator.conventions:
        unused = convention.unused.get(declaration.conventions.get(convention.name, convention.default), ())
        missing = [name for name in missing if name not in unused]
    unknown = [name for name in required if name not in arguments]
    if unknown or missing:
        problems = [f"takes {', '.join(unknown)}, which {operator.name} lacks"] * bool(unknown)
        problems += [f"does not take {', '.join(missing)}"] * bool(missing)
        raise ValueError(
            f"the function {' and '.join(problems)}. {_choices(operator)} "
            "Rename its arguments, wrap it in a lambda, or describe it with rlspec.declare."
        )
    return arguments


def _parameters(function: Function) -> tuple[list[str], list[str], bool]:
    """The names that it requires, the others that it takes, and whether it takes any name."""
    try:
        found = inspect.signature(function.forward if hasattr(function, "forward") else function).parameters
    except ValueError:  # compiled code may not say
        return [], [], True
    if positional := [
        name for name, p in found.items() if p.kind is p.POSITIONAL_ONLY and p.default is p.empty
    ]:
        raise ValueError(
            f"rlspec calls by keyword, but {', '.join(positional)} is positional-only; use a lambda"
        )
    named = [p for p in found.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return (
        [p.name for p in named if p.default is p.empty],
        [p.name for p in named if p.default is not p.empty],
        any(p.kind is p.VAR_KEYWORD for p in found.values()),
    )


def _missing(operator: Operator, arguments: Mapping[str, str], declaration: Declaration) -> list[str]:
    views = views_of(operator)
    reached = {*declaration.fixed, *arguments.values()}
    reached |= {name for source in reached if source in views for name in parameters(views[source].compute)}
    return [name for name in operator.inputs if name not in reached]


def _choices(operator: Operator) -> str:
    views = f" A declaration can also pass: {', '.join(views_of(operator))}." if views_of(operator) else ""
    return f"The arguments of {operator.name} are: {', '.join(operator.inputs)}.{views}"


def _pins(declaration: Declaration, operator: Operator) -> list[Limit]:
    for name, value in declaration.fixed.items():
        if name not in operator.inputs:
            raise ValueError(f"fixed names the unknown {name!r}. {_choices(operator)}")
        if name in operator.hyperparameters and value not in operator.hyperparameters[name]:
            raise ValueError(f"fixed gives {name} = {value}, which is not {operator.hyperparameters[name]}")
    pins = [pinned(name, value) for name, value in declaration.fixed.items()]
    if arrays := declaration.fixed.keys() & operator.arrays:
        inputs = Space(operator, FLOAT64, tuple(pin.apply for pin in pins)).build(ladder(operator).core[0])
        for name in sorted(arrays):
            if (inputs[name] != declaration.fixed[name]).any():
                raise ValueError(
                    f"fixed gives {name} = {declaration.fixed[name]}, which is outside its domain"
                )
    return pins


@cache
def _returning(operator: Operator, names: tuple[str, ...]) -> Operator:
    """`operator` with the outputs `names`, each one of its own or derived from its first."""
    if names == tuple(operator.outputs):
        return operator
    offered = [*operator.outputs, *operator.derived]
    if not names or set(names) - set(offered) or len(set(names)) < len(names) or operator.predicate:
        raise ValueError(f"returns must name some of {', '.join(offered)}, each once; it names {list(names)}")

    def wrap(function: Function) -> Function:
        def compute(**inputs: Any) -> Any:
            result = function(**inputs)
            own = dict(zip(operator.outputs, result if len(operator.outputs) > 1 else [result], strict=True))
            chosen = [
                own[name] if name in own else derive(operator.derived[name], inputs | own) for name in names
            ]
            return chosen if len(names) > 1 else chosen[0]

        return compute

    def derive(formula: Function, arrays: Inputs) -> Any:
        return nx.each(formula, *(arrays[name] for name in parameters(formula)))

    first = next(iter(operator.outputs.values()))
    narrowed = operator.wrapped(wrap, outputs={name: operator.outputs.get(name, first) for name in names})
    return replace(narrowed, derived={})


def _layouts(operator: Operator, layout: str | Mapping[str, str], one_row: bool) -> dict[str, Layout]:
    axes = {name: array.axes for name, array in operator.arrays.items()}
    for name, view in views_of(operator).items():
        axes[name] = (BATCH,) if view.per_row else axes[parameters(view.compute)[0]]
    axes |= {name: tuple(output.split()) for name, output in operator.outputs.items()}
    if isinstance(layout, str):
        if unknown := set(layout.split()) - {"1", *(axis for each in axes.values() for axis in each)}:
            raise ValueError(
                f"the layout {layout!r} names {', '.join(sorted(unknown))}, which {operator.name} lacks"
            )
        wanted = [BATCH] * one_row + layout.split()
        return {name: _layout(each, wanted, one_row) for name, each in axes.items()}
    for name, stated in layout.items():
        if name not in axes or sorted(stated.removesuffix(" 1").split()) != sorted(axes[name]):
            options = "; ".join(f"{key} [{' '.join(each)}]" for key, each in axes.items())
            raise ValueError(f"the layout {name}={stated!r} is not an order of the axes of one of: {options}")
    return {name: _layout(each, layout.get(name, "").split(), False) for name, each in axes.items()}


def _layout(axes: tuple[str, ...], wanted: list[str], one_row: bool) -> Layout:
    order: list[int] = []
    for axis in wanted:
        order += [i for i, name in enumerate(axes) if name == axis and i not in order][:1]
    # Axes that the layout does not mention keep their order, after those that it does.
    trailing = wanted[-1:] == ["1"] and 0 < len(order) == len(axes)
    order += [i for i in range(len(axes)) if i not in order]
    return Layout(tuple(order), trailing, one_row and axes[:1] == (BATCH,))
