"""Call someone's function on a case, and record what it did, whatever that was."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from rlspec.checking import compiled
from rlspec.checking.backends import Backend, Memory, to_numpy
from rlspec.checking.binding import Binding
from rlspec.checking.case import Case
from rlspec.checking.locating import describe_exception
from rlspec.checking.oracle import Arrays
from rlspec.checking.watching import Fatal, watched
from rlspec.spec.floats import Format
from rlspec.spec.record import BATCH, Function, Inputs


@dataclass(frozen=True)
class Observation:
    """Arrays are float64, in the catalogue's layout.

    forward    the outputs of the call that gave `gradients`
    crash      the exception that it raised, with the frames of its own code
    malformed  why its result is not arrays of the right shapes
    changed    the arguments that it wrote to, and the global settings that it left changed
    arguments  and `results` are the very objects that went in and came out
    """

    outputs: Arrays = field(default_factory=dict)
    gradients: Arrays = field(default_factory=dict)
    forward: Arrays = field(default_factory=dict)
    crash: str | None = None
    malformed: str | None = None
    changed: tuple[str, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    results: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Manner:
    """How a call differs from a plain one.

    tracking  the inputs that need gradient. By default none, or all that are checked if gradients are taken
    integers  whether whole hyperparameters arrive as Python ints
    """

    memory: Memory = Memory.CONTIGUOUS
    tracking: tuple[str, ...] = ()
    no_grad: bool = False
    integers: bool = False


_PLAIN = Manner()


class Subject(Protocol):
    """What the checks look at: a candidate, or a known fault."""

    def values(self, case: Case) -> Observation: ...

    def gradients(self, case: Case) -> Observation: ...


class _Malformed(Exception):
    pass


@dataclass(frozen=True)
class Candidate:
    function: Function
    binding: Binding
    backend: Backend
    format: Format

    def values(self, case: Case) -> Observation:
        return self.call(case, case.inputs)

    def gradients(self, case: Case) -> Observation:
        return self.call(case, case.inputs, cotangents=case.expected.cotangents)

    def call(
        self,
        case: Case,
        inputs: Inputs,
        manner: Manner = _PLAIN,
        *,
        cotangents: Arrays | None = None,
        reusing: Observation | None = None,
    ) -> Observation:
        """`inputs` are `case`'s, or some of its rows. `reusing` puts them in an earlier call's arrays."""
        operator = self.binding.operator
        sizes = operator.sizes(inputs)
        rows = sizes.get(BATCH, 1)
        if self.binding.one_row and rows > 1:
            return self._row_by_row(case, inputs, rows, manner, cotangents)
        shapes = {
            name: (rows, *shape[1:]) if operator.rowwise else shape for name, shape in case.shapes.items()
        }
        backend, encoded = self.backend, self.binding.encode(inputs)
        lengths = [*sizes.values(), *(x for x in inputs.values() if type(x) is int)]
        with backend.running(self.format, manner.no_grad), compiled.stance(lengths):
            arguments, settings = self._arguments(encoded, manner, reusing), backend.settings()
            arrays = [name for name, x in encoded.items() if isinstance(x, np.ndarray)]
            before = {name: backend.contents(arguments[name]) for name in arrays}
            gradients: Arrays = {}
            try:
                with watched(case):
                    if cotangents is None and not manner.tracking:
                        results = self._results(self.function(**arguments))
                    else:
                        results, gradients = self._tracked(arguments, manner, cotangents)
                    outputs = {
                        name: self._decode(name, result, shapes[name]) for name, result in results.items()
                    }
                if cotangents is not None:
                    return Observation(gradients=gradients, forward=outputs)
                changed = [
                    f"its input {name}"
                    for name, x in before.items()
                    if x != backend.contents(arguments[name])
                ]
            except _Malformed as problem:
                return Observation(malformed=str(problem))
            except (KeyboardInterrupt, Fatal):
                raise
            except BaseException as error:
                return Observation(crash=describe_exception(error))
            finally:
                restored = backend.restore(settings)
        return Observation(
            outputs, changed=(*changed, *restored), arguments=arguments, results=tuple(results.values())
        )

    def _arguments(self, encoded: Inputs, manner: Manner, reusing: Observation | None) -> dict[str, Any]:
        arguments = dict(encoded)
        for name, value in encoded.items():
            if isinstance(value, np.ndarray):
                arguments[name] = self.backend.laid_out(value, self.format, manner.memory)
                if reusing and reusing.arguments:
                    reusing.arguments[name][...] = arguments[name]
                    arguments[name] = reusing.arguments[name]
            elif manner.integers and isinstance(value, float) and value.is_integer():
                arguments[name] = int(value)
        return arguments

    def _results(self, returned: Any) -> dict[str, Any]:
        names = self.binding.results
        if len(names) == 1 and not isinstance(returned, tuple):
            returned = (returned,)
        elif not isinstance(returned, tuple | list) or len(returned) != len(names):
            found = f"a tuple of {len(returned)}" if isinstance(returned, tuple) else _kind_of(returned)
            due = (
                f"a tuple ({', '.join(name or '_' for name in names)})"
                if len(names) > 1
                else f"just the {names[0]}"
            )
            raise _Malformed(
                f"It returned {found}, where {due} is due. A declaration's `returns` can say otherwise."
            )
        return {name: result for name, result in zip(names, returned, strict=True) if name}

    def _decode(self, name: str, result: Any, shape: tuple[int, ...]) -> Any:
        try:
            array = to_numpy(result)
        except (TypeError, ValueError):
            raise _Malformed(
                f"It returned {_kind_of(result)} for the {name}, not an array of real numbers."
            ) from None
        layout = self.binding.layouts[name]
        due = layout.apply(np.empty(shape)).shape
        if array.shape != due:
            raise _Malformed(
                f"It returned the shape {list(array.shape)} for the {name}, where {list(due)} is due."
            )
        return layout.undo(array)

    def _tracked(
        self, arguments: Inputs, manner: Manner, cotangents: Arrays | None
    ) -> tuple[dict[str, Any], Arrays]:
        """The results, and the gradients if there are `cotangents`."""
        binding = self.binding
        wanted = manner.tracking or binding.operator.differentiated
        tracked = {name: source for name, source in binding.arguments.items() if source in wanted}

        def function(*arrays: Any) -> list[Any]:
            returned = self.function(**{**arguments, **dict(zip(tracked, arrays, strict=True))})
            return list(self._results(returned).values())

        results, pull_back = self.backend.vjp(function, [arguments[name] for name in tracked])
        named = dict(zip(filter(None, binding.results), results, strict=True))
        if cotangents is None or not tracked:
            return named, {}
        weights = [
            self.backend.laid_out(binding.layouts[name].apply(cotangent), self.format, manner.memory)
            for name, cotangent in cotangents.items()
        ]
        found = zip(tracked.values(), pull_back(weights), strict=True)
        return named, {source: binding.layouts[source].undo(to_numpy(x)) for source, x in found}

    def _row_by_row(
        self, case: Case, inputs: Inputs, rows: int, manner: Manner, cotangents: Arrays | None
    ) -> Observation:
        seen = []
        for b in range(rows):
            weights = cotangents and {name: cotangent[b : b + 1] for name, cotangent in cotangents.items()}
            row = self.call(case, self.binding.operator.rows(inputs, [b]), manner, cotangents=weights)
            if row.crash or row.malformed or row.changed:
                return row
            seen.append(row)
        return Observation(
            _stacked([row.outputs for row in seen]),
            _stacked([row.gradients for row in seen]),
            _stacked([row.forward for row in seen]),
        )

    def in_format(self, format: Format) -> "Candidate":
        return replace(self, format=format)


def _stacked(rows: list[Arrays]) -> Arrays:
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _kind_of(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
