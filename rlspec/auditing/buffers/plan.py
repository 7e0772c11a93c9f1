"""The arguments of an audit, checked: which settings to try, and how to call `make`."""

import inspect
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from rlspec.auditing.buffers.kinds import KINDS
from rlspec.auditing.buffers.run import Kind, Run, Settings

_COUNTS = ("capacity", "envs", "n", "length", "k", "period")
_SHARES = ("gamma", "alpha", "beta", "tau", "epsilon", "fraction")
# These describe what is added, so `make` need not know them.
_OF_THE_DATA = {"continuous"}
_LARGEST_CAPACITY = 256


@dataclass(frozen=True)
class Plan:
    """`sweeps` are the parameters that were given or that `make` takes, and `passed` those that it takes."""

    make: Callable[..., Any]
    name: str
    sweeps: Mapping[str, Sequence[Any]]
    conventions: Mapping[str, str]
    passed: frozenset[str]
    seed: int
    level: float

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    def choices(self) -> list[Settings]:
        """Every combination of the sweeps, simplest first. A window longer than the buffer may be refused."""
        every = [dict(zip(self.sweeps, values, strict=True)) for values in product(*self.sweeps.values())]
        return [x for x in every if x.get("n", x.get("length", 1)) <= x.get("capacity", math.inf)] or [*every]

    def covering(self) -> list[Settings]:
        """A few of the choices, among which every value of every parameter occurs."""
        choices = self.choices()
        random.Random(0).shuffle(choices)
        chosen: list[Settings] = []
        unseen = {item for choice in choices for item in choice.items()}
        while unseen or not chosen:
            chosen.append(max(choices, key=lambda choice: len(unseen & choice.items())))
            unseen -= chosen[-1].items()
        return chosen

    def settings(self, choice: Settings) -> Settings:
        return {**self.kind.optional, **self.conventions, **choice}

    def start(self, choice: Settings, scribble: bool = True) -> Run:
        def build(*positional: Any) -> Any:
            named = {
                name: value for name, value in {**choice, "seed": self.seed}.items() if name in self.passed
            }
            if "centroids" in named:
                named["centroids"] = np.array(named["centroids"], np.float32)
            return self.make(*positional, **named)

        return self.kind.run(build, self.settings(choice), self.seed, self.level, scribble)


def planned(make: Callable[..., Any], name: str, options: Settings, seed: int, level: float) -> Plan:
    if name not in KINDS:
        raise LookupError(f"there is no kind {name!r}; the kinds are {', '.join(KINDS)}")
    if not callable(make):
        raise ValueError(
            f"make must be a function or class that builds the structure, not a {type(make).__name__}"
        )
    kind = KINDS[name]
    if unknown := sorted(options.keys() - {*kind.sweeps, *kind.conventions}):
        raise ValueError(
            f"{name} has no option {unknown[0]!r}; it has {', '.join([*kind.sweeps, *kind.conventions])}"
        )
    conventions = {key: options.get(key, values[0]) for key, values in kind.conventions.items()}
    for key, value in conventions.items():
        if value not in kind.conventions[key]:
            raise ValueError(f"{key} is one of {', '.join(kind.conventions[key])}, not {value!r}")

    signature = inspect.signature(make)
    passed = {key for key in (*kind.sweeps, "seed") if key in signature.parameters}
    if any(x.kind is x.VAR_KEYWORD for x in signature.parameters.values()):
        passed |= {key for key in kind.sweeps if key in options or key not in kind.optional} - _OF_THE_DATA
    try:
        signature.bind(*[None] * (name == "target"), **dict.fromkeys(passed))
    except TypeError as error:
        raise ValueError(f"make may take {', '.join(kind.sweeps)} and seed, by name: {error}") from None

    sweeps = {}
    for key, values in kind.sweeps.items():
        if key in options:
            given = options[key] if isinstance(options[key], list) and key != "centroids" else [options[key]]
            if not given or (len(given) > 1 and key not in passed | _OF_THE_DATA):
                raise ValueError(f"{key} needs one value, or several if make takes {key}")
            values = [_checked(key, value) for value in given]
        elif key not in passed:
            if key in kind.optional and not (key == "gamma" and "n" in sweeps):
                continue
            raise ValueError(f"make must take {key}, or audit_buffer must be told its value with {key}=")
        sweeps[key] = values
    if name == "grid":
        for shape, low, high in product(sweeps["shape"], sweeps["low"], sweeps["high"]):
            if {np.size(low), np.size(high)} - {1, len(shape)} or not np.less(low, high).all():
                raise ValueError(f"low {low} and high {high} do not bound a grid of shape {shape}")
    return Plan(make, name, sweeps, conventions, frozenset(passed), seed, level)


def _checked(name: str, value: Any) -> Any:
    """The value as plain Python, with tuples for arrays."""
    if name == "continuous":
        if not isinstance(value, bool):
            raise ValueError(f"continuous must be True or False, not {value!r}")
        return value
    if name in _COUNTS:
        most = 1000 if name == "period" else _LARGEST_CAPACITY
        if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
            raise ValueError(f"{name} must be a whole number from 1 to {most}, not {value!r}")
        return int(value)
    if name in _SHARES or name == "radius":
        top, zero = 1e30 if name == "radius" else 1.0, name not in ("radius", "fraction")
        if not isinstance(value, Real) or not 0 <= float(value) <= top or not (value or zero):
            raise ValueError(
                f"{name} must be a number {'from' if zero else 'above'} 0 up to {top:g}, not {value!r}"
            )
        return float(value)
    array = np.asarray(value)
    axes = {"shape": (1,), "centroids": (2,)}.get(name, (0, 1))
    numeric = array.dtype.kind in ("iu" if name == "shape" else "iuf")
    if not (numeric and array.ndim in axes and array.size and np.isfinite(array).all()):
        raise ValueError(f"{name} must be a tuple of finite numbers with {axes[-1]} axes, not {value!r}")
    if name == "shape" and array.min() < 1:
        raise ValueError(f"shape must count the cells along each axis, not {value!r}")
    return _tuples(array.tolist())


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
