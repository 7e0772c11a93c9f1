"""The faults of a target that bootstraps one step, from [B] `rewards` and `terminated`, and `gamma`."""

from collections.abc import Sequence

from rlspec.arithmetic import Vector
from rlspec.spec.faults.common import mapped
from rlspec.spec.record import Fault, Function, Kind, altered


def terminal_bootstraps(target: Function) -> Fault:
    compute = mapped(target, terminated=lambda _: False)
    return Fault("terminal-bootstraps", "a termination keeps its bootstrap", Kind.BOUNDARY, compute)


def flag_inverted(target: Function) -> Fault:
    compute = mapped(target, terminated=lambda over: not over)
    return Fault("flag-inverted", "terminated is read as a mask of live rows", Kind.BOUNDARY, compute)


def terminal_unpaid(target: Function, name: str = "terminal-unpaid") -> Fault:
    def unpaid(rewards: Vector, terminated: Sequence[bool]) -> Vector:
        return [0 * reward if over else reward for reward, over in zip(rewards, terminated, strict=True)]

    return Fault(name, "a termination loses its reward too", Kind.BOUNDARY, altered(target, rewards=unpaid))


def undiscounted(target: Function) -> Fault:
    return Fault(
        "undiscounted", "the bootstrap is not discounted", Kind.FORMULA, altered(target, gamma=lambda: 1)
    )


def one_step_faults(target: Function) -> tuple[Fault, ...]:
    return terminal_bootstraps(target), terminal_unpaid(target), undiscounted(target)


def bootstrap_faults(target: Function) -> tuple[Fault, ...]:
    return terminal_bootstraps(target), flag_inverted(target), undiscounted(target)
