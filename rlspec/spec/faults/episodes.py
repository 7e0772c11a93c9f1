"""The faults that any operator on trajectories can have at the end of an episode."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags
from rlspec.spec.record import Fault, Function, Kind, altered
from rlspec.spec.trajectories import either, never


def _one_step_late(flags: Flags) -> Flags:
    return [[False, *row[:-1]] for row in flags]


def _unless_truncated(terminated: Flags, truncated: Flags) -> Any:
    return nx.each(lambda over, cut: over and not cut, terminated, truncated)


def confused_ends(reference: Function) -> tuple[Fault, ...]:
    """One kind of end taken for the other, for flags of any shape."""
    return (
        Fault(
            "time-out-as-terminal",
            "a time-out is treated as a termination, and loses its bootstrap",
            Kind.BOUNDARY,
            altered(reference, terminated=either),
        ),
        Fault(
            "terminal-bootstraps",
            "a termination keeps its bootstrap",
            Kind.BOUNDARY,
            altered(reference, terminated=never, truncated=either),
        ),
    )


def time_out_ignored(
    reference: Function,
    name: str = "time-out-ignored",
    description: str = "a time-out is ignored, so the next episode's rewards flow back through it",
) -> Fault:
    return Fault(name, description, Kind.BOUNDARY, altered(reference, truncated=never))


def boundary_faults(reference: Function) -> tuple[Fault, ...]:
    """For a reference that takes [B,T] `terminated` and `truncated`, and bootstraps from `next_values`."""
    return (
        *confused_ends(reference),
        Fault(
            "time-out-wins",
            "a step that both terminates and times out keeps its bootstrap",
            Kind.BOUNDARY,
            altered(reference, terminated=_unless_truncated),
        ),
        Fault(
            "flags-one-step-late",
            "each flag takes effect one step late",
            Kind.OPERAND,
            altered(
                reference,
                terminated=lambda terminated: _one_step_late(terminated),
                truncated=lambda truncated: _one_step_late(truncated),
            ),
        ),
        Fault(
            "no-bootstrap-at-row-end",
            "the last step of a row does not bootstrap",
            Kind.BOUNDARY,
            altered(reference, terminated=lambda terminated: [[*row[:-1], True] for row in terminated]),
        ),
    )
