"""Examine a function on one case: a plain call, its gradients, and then the other ways of calling it."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from rlspec.checking.aspects import Aspect, Failure, Symptom, aspects_of, compare
from rlspec.checking.backends import Memory, to_numpy
from rlspec.checking.candidate import Candidate, Manner, Observation, Subject
from rlspec.checking.case import Case
from rlspec.checking.oracle import unit_cotangents
from rlspec.checking.tolerance import Band
from rlspec.spec.floats import NumpyArray
from rlspec.spec.record import BATCH

_TRACKED = "It is right until its inputs need gradient. Then: "
_CARRIES_STATE = "It carries state between calls"
# With the other cases, over 400 calls: one wrong call in fifty escapes less than once in 3,000 checks.
_REPEATS = 200


def examine(subject: Subject, case: Case, aspects: Collection[Aspect]) -> Failure | None:
    """The first of `aspects` that fails. A crash or a wrong shape fails them all."""
    seen = subject.values(case)
    wrong_values = compare(Aspect.VALUES, case, seen)
    if seen.crash or seen.malformed:
        return wrong_values
    if seen.changed and Aspect.INPUTS in aspects:
        return _changed(Aspect.INPUTS, case, seen)
    if wrong_values and Aspect.VALUES in aspects:
        return wrong_values
    if Aspect.GRADIENTS in aspects:
        pulled = subject.gradients(case)
        failure = compare(Aspect.GRADIENTS, case, pulled)
        if pulled.forward and not wrong_values:
            failure = compare(Aspect.GRADIENTS, case, Observation(pulled.forward), _TRACKED) or failure
        if failure:
            return failure
    if not isinstance(subject, Candidate):
        return None
    if wrong_values:
        return unrepeatable(subject, wrong_values) if Aspect.STATE in aspects else None
    # State goes first, since a function that has it would fail the others too.
    probes = {Aspect.STATE: _state, Aspect.ROWS: _rows, Aspect.STRIDES: _strides, Aspect.MODES: _modes}
    found = (
        each for aspect, probe in probes.items() if aspect in aspects for each in probe(subject, case, seen)
    )
    return next(filter(None, found), None)


def _changed(aspect: Aspect, case: Case, seen: Observation, context: str = "") -> Failure:
    return _without_result(aspect, case, f"{context}It changed {' and '.join(seen.changed)}.")


def _without_result(aspect: Aspect, case: Case, problem: str) -> Failure:
    return Failure(aspect, Symptom.MISMATCH, problem, case, Observation(), {})


def unrepeatable(candidate: Candidate, failure: Failure) -> Failure | None:
    """The same failure as one of state, if a second call on its input gives something else."""
    case, first = failure.case, failure.seen
    candidate.values(case.sibling)
    again = candidate.values(case)
    same = again.outputs.keys() == first.outputs.keys() and not any(
        Band(result, 2 * case.expected.outputs[name].allowance)
        .rejects(again.outputs[name], case.space.format)
        .any()
        for name, result in first.outputs.items()
    )
    if same or (case.operator.predicate and compare(Aspect.VALUES, case, again)):
        return None
    problem = "Two calls on this input gave different results: it carries state between calls, or is random."
    return replace(failure, aspect=Aspect.STATE, problem=problem)


def _state(candidate: Candidate, case: Case, seen: Observation) -> Iterator[Failure | None]:
    kept = [to_numpy(result) for result in seen.results]

    def overwritten() -> Failure | None:
        pairs = zip(kept, seen.results, strict=True)
        if all(np.array_equal(old, to_numpy(new), equal_nan=True) for old, new in pairs):
            return None
        problem = f"{_CARRIES_STATE}: a later call overwrote the result of an earlier one."
        return _without_result(Aspect.STATE, case, problem)

    other = candidate.values(case.sibling)
    yield overwritten()
    # A training loop refills the same buffers, which defeats a cache keyed on an array's identity.
    again = candidate.call(case, case.inputs, reusing=other if candidate.backend.mutable else None)
    context = f"{_CARRIES_STATE}. Right at first on this input, then after a call on another: "
    yield compare(Aspect.STATE, case, again, context)
    if not case.thorough:
        return
    for name in case.operator.inputs:
        # A cache whose key leaves out one input is right until that input alone changes.
        neighbour = case.changing(name, case.sibling.inputs[name])
        before, after = candidate.values(case), candidate.values(neighbour)
        failure = compare(Aspect.VALUES, neighbour, after)
        if failure and after.outputs and _same(before, after):
            problem = (
                f"{_CARRIES_STATE}, or ignores {name}: with only that changed, it gave this result again."
            )
            failure = Failure(Aspect.STATE, Symptom.MISMATCH, problem, case, before, {}, ambiguous=True)
        yield failure or overwritten()
        # An odd number of calls a round, so that buffers used in turn each get another result.
        candidate.values(case.sibling)
        yield overwritten()
    context = f"{_CARRIES_STATE}, or is random. Right at first on this input, then on a later call: "
    for _ in range(_REPEATS):
        yield compare(Aspect.STATE, case, candidate.values(case), context)


def _same(first: Observation, second: Observation) -> bool:
    return all(np.array_equal(x, second.outputs[name]) for name, x in first.outputs.items())


def _rows(candidate: Candidate, case: Case, seen: Observation) -> Iterator[Failure | None]:
    count = case.operator.sizes(case.inputs)[BATCH]
    if count <= case.operator.input_axes[BATCH].least:
        return
    for rows, context in (
        (list(range(count))[::-1], "With the rows reversed"),
        ([count - 1], "With the last row alone"),
    ):
        inputs = case.operator.rows(case.inputs, rows)
        moved = candidate.call(case, inputs)
        if not moved.outputs:
            yield compare(Aspect.VALUES, case.on(inputs), moved)
            return
        moved = Observation({name: _placed(seen.outputs[name], rows, x) for name, x in moved.outputs.items()})
        yield compare(Aspect.ROWS, case, moved, f"Its rows are not independent. {context}: ")


def _placed(whole: NumpyArray, rows: list[int], part: NumpyArray) -> NumpyArray:
    whole = whole.copy()
    whole[rows] = part
    return whole


def _strides(candidate: Candidate, case: Case, seen: Observation) -> Iterator[Failure | None]:
    yield from _laid_out(candidate, case, Memory.STRIDED, "On non-contiguous ones")
    if not case.thorough:
        return
    for name in case.operator.arrays:
        rows = case.inputs[name]
        repeated = case.changing(name, np.broadcast_to(rows[:1], rows.shape))
        yield from _laid_out(candidate, repeated, Memory.BROADCAST, "On one that is broadcast, by stride 0")
    # Summing the result before backward() gives a cotangent of one element, broadcast.
    summed = replace(case, cotangents_for=unit_cotangents)
    yield from _laid_out(candidate, summed, Memory.BROADCAST, "When its result is summed")


def _laid_out(candidate: Candidate, case: Case, memory: Memory, when: str) -> Iterator[Failure | None]:
    context, manner = f"It is right on contiguous arrays. {when}: ", Manner(memory=memory)
    seen = candidate.call(case, case.inputs, manner)
    if seen.changed:
        yield _changed(Aspect.STRIDES, case, seen, context)
    if failure := compare(Aspect.STRIDES, case, seen, context):
        yield compare(Aspect.VALUES, case, candidate.values(case)) or failure
    if _differentiates(candidate):
        yield _only_then(Aspect.STRIDES, candidate, case, manner, context)


def _modes(candidate: Candidate, case: Case, seen: Observation) -> Iterator[Failure | None]:
    manners = {}
    if candidate.backend.has_grad_modes:
        manners["It is right until gradients are switched off. Then: "] = Manner(no_grad=True)
        manners[_TRACKED] = Manner(tracking=case.operator.floats)
    if whole := [name for name, x in case.inputs.items() if isinstance(x, float) and x.is_integer()]:
        manners[f"It is right on floats. With a Python int for {', '.join(whole)}: "] = Manner(integers=True)
    for context, manner in manners.items():
        # No operator promises these, so a function may refuse them. It may not be wrong in silence.
        if (other := candidate.call(case, case.inputs, manner)).outputs:
            yield compare(Aspect.MODES, case, other, context)
    if candidate.backend.has_grad_modes and _differentiates(candidate):
        for name in case.operator.carriers:
            context = f"It is right until only {name} needs gradient. Then: "
            yield _only_then(Aspect.MODES, candidate, case, Manner(tracking=(name,)), context)


def _differentiates(candidate: Candidate) -> bool:
    return Aspect.GRADIENTS in aspects_of(candidate.binding, type(candidate.backend))


def _only_then(
    aspect: Aspect, candidate: Candidate, case: Case, manner: Manner, context: str
) -> Failure | None:
    """A wrong gradient in this manner of calling, if the usual one is right."""
    pulled = candidate.call(case, case.inputs, manner, cotangents=case.expected.cotangents)
    failure = compare(aspect, case, pulled, context)
    return failure if failure and not compare(Aspect.GRADIENTS, case, candidate.gradients(case)) else None
