"""Advantages brought to mean 0 and variance 1."""

from collections.abc import Callable
from functools import partial

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number, Vector
from rlspec.reference.returns import normalize_advantages
from rlspec.spec.record import Fault, Function, Kind, altered


def _rescaled(
    formula: Callable[[Number, Number, Number, Number], Number], values: Vector, eps: Number
) -> Vector:
    """formula(x, mean, sample variance, eps) for each x of `values`."""
    mean = nx.mean(values)
    variance = nx.total((x - mean) ** 2 for x in values) / (len(values) - 1)
    return [formula(x, mean, variance, eps) for x in values]


def scaling_faults(over: Callable[[Function], Function], right: Function) -> tuple[Fault, ...]:
    """The faults of (x - mean) / (std + eps). `over` takes a function of (values, eps) to the operator."""

    def fault(name: str, description: str, formula: Function) -> Fault:
        return Fault(name, description, Kind.FORMULA, over(partial(_rescaled, formula)))

    return (
        fault(
            "mean-not-subtracted",
            "the mean is not subtracted",
            lambda x, mean, var, eps: x / (nx.sqrt(var) + eps),
        ),
        fault(
            "divided-by-variance",
            "it divides by the variance",
            lambda x, mean, var, eps: (x - mean) / (var + eps),
        ),
        # First, since it is the one to name where a tiny fixed eps makes the two alike.
        Fault("no-eps", "eps is left out", Kind.DEGENERATE, altered(right, eps=lambda: 0)),
        fault(
            "eps-after-dividing",
            "eps is added after the division",
            lambda x, mean, var, eps: (x - mean) / nx.sqrt(var) + eps,
        ),
    )


NORMALIZE_ADVANTAGES = scaling_faults(
    lambda rescale: lambda advantages, eps: rescale(advantages, eps), normalize_advantages
)
