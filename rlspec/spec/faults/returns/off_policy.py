"""V-trace and Retrace."""

from collections.abc import Callable
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number
from rlspec.reference.returns import capped, retrace, vtrace, weighted_retrace, weighted_vtrace
from rlspec.spec.faults.common import mapped
from rlspec.spec.faults.episodes import boundary_faults, time_out_ignored
from rlspec.spec.faults.returns.on_policy import from_following_step
from rlspec.spec.record import Fault, Function, Kind, altered, call_with


def _vtrace_with(rho: Function, c: Function) -> Function:
    """Other weights, each made from `ratios` and the inputs that it names."""

    def compute(**inputs: Any) -> Any:
        known = inputs | {"ratios": nx.each(nx.exp, inputs["log_ratios"])}
        return call_with(weighted_vtrace, inputs | {"rho": call_with(rho, known), "c": call_with(c, known)})

    return compute


def _advantages_from(following: Callable[[Matrix, Matrix], Matrix]) -> Function:
    """The right targets, and advantages that bootstrap from following(targets, next_values)."""

    def compute(**inputs: Any) -> Any:
        targets, _ = vtrace(**inputs)
        alone = {
            "next_values": following(targets, inputs["next_values"]),
            "truncated": nx.each(lambda _: True, targets),
        }
        return targets, vtrace(**inputs | alone)[1]

    return compute


def _inverted_ratios(estimator: Function) -> Fault:
    return Fault(
        "ratios-inverted",
        "the ratios are behaviour over target",
        Kind.OPERAND,
        mapped(estimator, log_ratios=lambda x: -x),
    )


VTRACE = (
    *boundary_faults(vtrace),
    _inverted_ratios(vtrace),
    Fault(
        "trace-clipped-by-rho-max",
        "the trace is clipped at rho_max, not at c_max",
        Kind.OPERAND,
        altered(vtrace, c_max=lambda rho_max: rho_max),
    ),
    Fault(
        "trace-from-clipped-rho",
        "the trace is clipped from rho, which rho_max has already clipped",
        Kind.OPERAND,
        altered(vtrace, c_max=lambda rho_max, c_max: nx.minimum(rho_max, c_max)),
    ),
    Fault(
        "rho-not-clipped",
        "rho is not clipped",
        Kind.FORMULA,
        _vtrace_with(lambda ratios: ratios, lambda log_ratios, c_max: capped(log_ratios, c_max)),
    ),
    Fault(
        "advantages-from-values",
        "the advantages bootstrap from the values, not from the V-trace targets",
        Kind.OPERAND,
        _advantages_from(lambda targets, next_values: next_values),
    ),
    Fault(
        "advantages-from-next-episode",
        "at a time-out the advantage bootstraps from the next episode's first target",
        Kind.BOUNDARY,
        _advantages_from(from_following_step),
    ),
)


def _retrace_with(trace: Callable[[Number, Number], Number]) -> Function:
    def compute(log_ratios: Matrix, lam: Number, **inputs: Any) -> Matrix:
        return weighted_retrace(c=nx.each(lambda x: trace(nx.exp(x), lam), log_ratios), **inputs)

    return compute


RETRACE = (
    *boundary_faults(retrace),
    time_out_ignored(retrace),
    _inverted_ratios(retrace),
    Fault(
        "trace-of-own-step",
        "the trace takes the ratio of step t, not of step t + 1",
        Kind.OPERAND,
        altered(retrace, log_ratios=lambda log_ratios: [[row[0], *row[:-1]] for row in log_ratios]),
    ),
    Fault(
        "lam-inside-the-clip",
        "the trace is min(1, lam ratio)",
        Kind.FORMULA,
        _retrace_with(lambda ratio, lam: nx.minimum(1, lam * ratio)),
    ),
    Fault(
        "ratios-ignored",
        "the trace is lam, whatever the ratio",
        Kind.FORMULA,
        _retrace_with(lambda _, lam: lam),
    ),
)
