"""The faults that operators of any family can have, and the spoiled inputs that they are made from."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number, Vector
from rlspec.spec.record import Fault, Function, Kind


def mapped(function: Function, **changes: Function) -> Function:
    """`function` with a change applied to each entry of some inputs."""
    return lambda **inputs: function(
        **inputs | {name: nx.each(change, inputs[name]) for name, change in changes.items()}
    )


def zeroed(values: Matrix, mask: Flags) -> Any:
    return nx.each(lambda x, kept: x if kept else 0, values, mask)


def uniform(table: Matrix) -> Matrix:
    return [[nx.constant(1) / len(row)] * len(row) for row in table]


def greedy(table: Matrix) -> list[int]:
    return [list(row).index(max(row)) for row in table]


def most_likely(table: Matrix) -> Matrix:
    """A 1 in place of each row's first largest entry, and 0 elsewhere."""
    return [[int(a == best) for a in range(len(row))] for row, best in zip(table, greedy(table), strict=True)]


def batch_maximum(table: Matrix) -> Matrix:
    return [[max(map(max, table))]] * len(table)


def negated(loss: Function) -> Fault:
    return Fault(
        "sign-flipped", "it returns the objective, not its negation", Kind.FORMULA, lambda **x: -loss(**x)
    )


def mirrored(function: Function, name: str) -> Fault:
    compute = mapped(function, **{name: lambda x: 1 - x})
    return Fault(f"{name}-mirrored", f"it uses 1 - {name} for {name}", Kind.FORMULA, compute)


def detached(function: Function, name: str) -> Fault:
    description = f"{name} is detached, and gets no gradient"
    compute = mapped(function, **{name: nx.stop_gradient})
    return Fault(f"{name.replace('_', '-')}-detached", description, Kind.GRADIENT, compute)


def mask_ignored(function: Function, name: str = "mask") -> Fault:
    compute = mapped(function, **{name: lambda _: True})
    return Fault("mask-ignored", f"{name} is ignored, so every entry counts", Kind.REDUCTION, compute)


def averaged(function: Function, name: str) -> Fault:
    """For a function that sums over the last axis of the input `name`."""

    def compute(**inputs: Any) -> Vector:
        return [x / len(inputs[name][0]) for x in function(**inputs)]

    return Fault(
        "mean-over-last-axis", "it averages over the last axis, and should sum", Kind.REDUCTION, compute
    )


def broadcast(loss: Function, name: str, *, linear: bool = False) -> Fault:
    """For a mean over rows. If it is `linear` in the input `name`, that input's mean stands for all pairs."""

    def compute(**inputs: Any) -> Number:
        column = inputs[name]
        entries = [nx.mean(column)] if linear else column
        return nx.mean(loss(**inputs | {name: [x] * len(column)}) for x in entries)

    description = f"{name} is a column that broadcasts, pairing each entry with every sample"
    return Fault("broadcast-pairs", description, Kind.SHAPE, compute)


def twin_faults(
    function: Function, first: str, second: str, mean: str = "critics-averaged"
) -> tuple[Fault, ...]:
    """For a function of the smaller of two critics. `mean` names the fault of averaging them."""

    def joined(join: Function) -> Function:
        return lambda **inputs: function(
            **inputs | dict.fromkeys((first, second), nx.each(join, inputs[first], inputs[second]))
        )

    return (
        Fault("larger-critic", "it takes the larger critic", Kind.FORMULA, joined(nx.maximum)),
        Fault(mean, "it averages the critics", Kind.FORMULA, joined(lambda a, b: (a + b) / 2)),
        Fault("first-critic-only", "the second critic is ignored", Kind.OPERAND, joined(lambda a, _: a)),
    )
