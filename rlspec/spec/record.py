"""The record of an operator. Generation, shrinking, validation, docs and every check follow from it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property, partial
from typing import Any

from rlspec import arithmetic as nx
from rlspec.spec.domains import Domain, Flag, Real
from rlspec.spec.hyperparameters import Interval

type Function = Callable[..., Any]
type Inputs = Mapping[str, Any]
type Choice = str | bool | int | float


@cache
def parameters(function: Function) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def call_with(function: Function, available: Inputs) -> Any:
    """Call `function` with those of `available` that it names."""
    return function(**{name: available[name] for name in parameters(function) if name in available})


@dataclass(frozen=True)
class Axis:
    """`long` holds the sizes that every check reaches, and `longest` the one that the deep profile adds."""

    noun: str
    long: tuple[int, ...]
    longest: int
    least: int = 1


# Rows of the batch axis never affect each other, except through a result that lacks that axis.
BATCH = "B"
AXES = {
    BATCH: Axis("row", (17, 130, 1030), 4100),
    "T": Axis("step", (33, 128, 130, 2050), 8200),
    "S": Axis("state", (9, 66), 130),
    "A": Axis("action", (7, 19, 260), 1030),
    "N": Axis("item", (17, 130, 1030), 4100),
    "D": Axis("dimension", (7, 33), 130),
    "E": Axis("critic", (5, 10), 20),
}


@dataclass(frozen=True)
class Array:
    """An array input: its axes, such as "B T", its domain, and whether it carries gradient."""

    layout: str
    domain: Domain = field(default_factory=Real)
    gradient: bool = False

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return tuple(self.layout.split())


class Kind(StrEnum):
    BOUNDARY = "episode boundary"
    OPERAND = "wrong time step or operand"
    FORMULA = "wrong formula"
    STATE = "stale or shared training state"
    PRECISION = "dtype and precision"
    SHAPE = "shape, axis, broadcasting"
    GRADIENT = "gradient flow"
    REDUCTION = "masks, weights, reductions"
    DEGENERATE = "ties and degenerate input"
    STOPPING = "solver stopping rule"


@dataclass(frozen=True)
class Fault:
    """A known way to be wrong. `compute` is scalar code with the operator's inputs and results."""

    name: str
    description: str
    kind: Kind
    compute: Function


def altered(function: Function, **changes: Function) -> Function:
    """`function` with some inputs replaced. Each change names the original inputs that it needs."""

    def compute(**inputs: Any) -> Any:
        return function(**inputs | {name: call_with(change, inputs) for name, change in changes.items()})

    return compute


@dataclass(frozen=True)
class Convention:
    """A published, defensible choice. The first of `choices` is rlspec's; each maps to what it means.

    Another choice reaches the definition, reference and predicate as a keyword, unless `rewrite` makes
    the changed operator itself. `unused` gives, by choice, the inputs that then have no effect.
    """

    name: str
    choices: Mapping[Choice, str]
    rewrite: "Callable[[Operator, Any], Operator] | None" = None
    unused: Mapping[Choice, tuple[str, ...]] = field(default_factory=dict)

    @property
    def default(self) -> Choice:
        return next(iter(self.choices))


@dataclass(frozen=True, eq=False)
class Operator:
    """Calling the record computes its definition exactly.

    definition   the paper's own form, as scalar code; its docstring is the summary
    reference    the exact algorithm, which candidates are compared with
    outputs      the axes of each result, in order; "" for a scalar
    derived      other results that a function may return, each an entry-wise formula in outputs and inputs
    predicate    for results with several right answers: given `result` and the inputs, what is wrong or None
    constraints  relations among inputs. Each takes numpy inputs by name and returns replacements that hold
    corners      the same, but each moves some of the cases onto a special point, such as a kink
    axes         additions to, and overrides of, `AXES`
    laws         see `rlspec.spec.law`
    provable     whether SymPy proves definition = reference at small sizes
    iterates     whether `impl` iterates to a tolerance, and so may synchronise with the host
    detaches     whether gradients must be zero in the float inputs that carry none
    """

    name: str
    definition: Function
    reference: Function
    inputs: Mapping[str, Array | Interval]
    outputs: Mapping[str, str]
    equation: str = ""
    source: str = ""
    derived: Mapping[str, Function] = field(default_factory=dict)
    predicate: Function | None = None
    constraints: tuple[Function, ...] = ()
    corners: tuple[Function, ...] = ()
    axes: Mapping[str, Axis] = field(default_factory=dict)
    conventions: tuple[Convention, ...] = ()
    laws: tuple[Function, ...] = ()
    faults: tuple[Fault, ...] = ()
    provable: bool = False
    iterates: bool = False
    detaches: bool = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return nx.exact(self.definition)(*args, **kwargs)

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.definition) or ""

    @property
    def family(self) -> str:
        return self.definition.__module__.removeprefix("rlspec.spec.").partition(".")[0]

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return {name: input for name, input in self.inputs.items() if isinstance(input, Array)}

    @cached_property
    def hyperparameters(self) -> dict[str, Interval]:
        return {name: input for name, input in self.inputs.items() if isinstance(input, Interval)}

    @cached_property
    def floats(self) -> tuple[str, ...]:
        return tuple(name for name, array in self.arrays.items() if issubclass(array.domain.dtype, float))

    @cached_property
    def flags(self) -> tuple[str, ...]:
        return tuple(name for name, array in self.arrays.items() if isinstance(array.domain, Flag))

    @cached_property
    def carriers(self) -> tuple[str, ...]:
        return tuple(name for name, array in self.arrays.items() if array.gradient)

    @cached_property
    def differentiated(self) -> tuple[str, ...]:
        """The inputs whose gradient is checked, those where it must be zero included."""
        return self.floats if self.carriers and self.detaches else self.carriers

    @cached_property
    def input_axes(self) -> dict[str, Axis]:
        known = AXES | dict(self.axes)
        return {axis: known[axis] for array in self.arrays.values() for axis in array.axes}

    @cached_property
    def rowwise(self) -> bool:
        """Whether each row of the batch has results of its own."""
        return BATCH in self.input_axes and all(axes.split()[:1] == [BATCH] for axes in self.outputs.values())

    def sizes(self, inputs: Inputs) -> dict[str, int]:
        return {
            axis: size
            for name, array in self.arrays.items()
            for axis, size in zip(array.axes, inputs[name].shape, strict=True)
        }

    def rows(self, inputs: Inputs, rows: list[int]) -> Inputs:
        arrays = self.arrays.items()
        return {**inputs, **{name: inputs[name][rows] for name, array in arrays if array.axes[0] == BATCH}}

    def following(self, **choices: Choice) -> "Operator":
        """This operator under other conventions."""
        known = {convention.name: convention for convention in self.conventions}
        for name, choice in choices.items():
            if name not in known:
                raise ValueError(
                    f"{self.name} has no convention {name!r}; it has: {', '.join(known) or 'none'}"
                )
            if choice not in known[name].choices:
                options = ", ".join(map(repr, known[name].choices))
                raise ValueError(
                    f"{name}={choice!r} is not a convention of {self.name}; choose from {options}"
                )
        operator = self
        # Keywords first, since a rewrite wraps the functions that take them.
        for convention in sorted(self.conventions, key=lambda convention: convention.rewrite is not None):
            if choices.get(convention.name, convention.default) != convention.default:
                operator = _changed(operator, convention.name, choices[convention.name])
        return operator

    def wrapped(self, wrap: Callable[[Function], Function], **fields: Any) -> "Operator":
        """This operator with `wrap` applied to everything that computes it."""
        faults = tuple(replace(fault, compute=wrap(fault.compute)) for fault in self.faults)
        return replace(
            self, definition=wrap(self.definition), reference=wrap(self.reference), faults=faults, **fields
        )


# Cached so that a variant is one object, and the cases built for it are found again.
@cache
def _changed(operator: Operator, name: str, choice: Choice) -> Operator:
    rewrite = next(convention.rewrite for convention in operator.conventions if convention.name == name)
    if rewrite:
        return rewrite(operator, choice)
    return replace(
        operator,
        definition=partial(operator.definition, **{name: choice}),
        reference=partial(operator.reference, **{name: choice}),
        predicate=operator.predicate and partial(operator.predicate, **{name: choice}),
    )
