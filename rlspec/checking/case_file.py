"""The contents of a saved case, validated against its operator."""

import math
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

from rlspec.checking.declaration import Declaration
from rlspec.checking.trial import DEVICE_PATTERN
from rlspec.files import parse_fraction, reading
from rlspec.generate.space import Space
from rlspec.spec.floats import FLOAT64, FORMATS, NumpyArray
from rlspec.spec.record import Inputs, Operator

_NOT_FINITE = ("nan", "inf", "-inf")
MAX_NUMBERS = 1_000_000
# The exact reference may be quadratic or worse, so sizes stay within this many times what checks reach.
MAX_STRETCH = 4
# Of a whole-number hyperparameter, such as a horizon, unless checks themselves go further.
MAX_COUNT = 2000


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _SavedDeclaration(_Strict):
    style: str | None = None
    layout: str | dict[str, str] | None = None
    flags: str | None = None
    args: dict[str, str] = {}
    returns: tuple[str | None, ...] | None = None
    fixed: dict[str, StrictInt | float] = {}
    conventions: dict[str, StrictBool | StrictInt | StrictStr | float] = {}


class SavedCase(_Strict):
    operator: str
    inputs: dict[str, Any]
    function: str | None = None
    declaration: _SavedDeclaration = _SavedDeclaration()
    dtype: Literal["float64", "float32", "bfloat16"]
    device: str = Field("cpu", pattern=DEVICE_PATTERN)
    arrays: Literal["torch", "numpy", "jax"] = "torch"
    strict: bool = False
    # For the reader. A replay computes the right values again.
    problem: str | None = None
    got: dict[str, Any] = {}
    exact: dict[str, Any] = {}

    def declared(self) -> Declaration:
        return Declaration(**self.declaration.model_dump())

    def checked_inputs(self, operator: Operator, path: Path) -> Inputs:
        with reading(path):
            if self.operator != operator.name:
                raise ValueError(f"it is a case of {self.operator}, not of {operator.name}")
            if set(self.inputs) != set(operator.inputs):
                raise ValueError(f"its inputs are {', '.join(self.inputs)}, not {', '.join(operator.inputs)}")
            cells = {name: np.array(value, dtype=object) for name, value in self.inputs.items()}
            if (count := sum(array.size for array in cells.values())) > MAX_NUMBERS:
                raise ValueError(f"it holds {count:,} numbers, more than the limit of {MAX_NUMBERS:,}")
            inputs = {name: _numbers(name, array) for name, array in cells.items()}
            _check_shapes(operator, inputs)
            _check_sizes(operator, inputs)
            return _in_domain(operator, inputs, FORMATS[self.dtype].roundoff)


def _numbers(name: str, cells: NumpyArray) -> NumpyArray:
    try:
        return np.array([_number(cell) for cell in cells.ravel()]).reshape(cells.shape)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name}: {error}") from None


def _number(cell: Any) -> float:
    if isinstance(cell, str):
        return float(cell if cell in _NOT_FINITE else parse_fraction(cell))
    if isinstance(cell, Decimal) and math.isinf(cell):
        raise ValueError(f"{cell:.3g} is too large for a float")
    if isinstance(cell, int | float | Decimal):
        return float(cell)
    raise ValueError("it is not a rectangular array" if isinstance(cell, list) else f"it holds {cell!r:.40}")


def _check_shapes(operator: Operator, inputs: Inputs) -> None:
    sizes: dict[str, int] = {}
    for name, value in inputs.items():
        axes = operator.arrays[name].axes if name in operator.arrays else ()
        fits = value.ndim == len(axes) and all(
            sizes.setdefault(axis, size) == size >= operator.input_axes[axis].least
            for axis, size in zip(axes, value.shape, strict=True)
        )
        if not fits:
            raise ValueError(
                f"{name} has the shape {list(value.shape)}, which does not fit [{','.join(axes)}]"
            )
    for name, domain in operator.hyperparameters.items():
        if float(inputs[name]) not in domain:
            raise ValueError(f"{name} is {inputs[name]}, which is not {domain}")


def _check_sizes(operator: Operator, inputs: Inputs) -> None:
    for name, size in operator.sizes(inputs).items():
        axis = operator.input_axes[name]
        if size > (limit := MAX_STRETCH * max(axis.longest, *axis.long)):
            raise ValueError(f"it has {size:,} {axis.noun}s, and the limit for {operator.name} is {limit:,}")
    for name, domain in operator.hyperparameters.items():
        if domain.python is int and inputs[name] > (most := max(MAX_COUNT, *domain.edges)):
            raise ValueError(f"{name} is {inputs[name]:,.0f}, and the limit for {operator.name} is {most:,}")


def _in_domain(operator: Operator, inputs: Inputs, roundoff: float) -> Inputs:
    with np.errstate(invalid="ignore"):
        conformed = Space(operator, FLOAT64).conform({}, inputs)
    for name, array in operator.arrays.items():
        # A constraint that held after rounding to the saved format may be a rounding off in float64.
        slack = 4 * roundoff * (name in operator.floats)
        if not np.allclose(
            conformed[name], inputs[name], slack, 2.0**-45 + slack * array.domain.by_row, equal_nan=True
        ):
            rules = "".join(f"; {rule.__doc__}" for rule in operator.constraints if rule.__doc__)
            raise ValueError(f"{name} is outside its domain: {array.domain}{rules}")
    return conformed
