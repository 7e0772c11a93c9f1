"""Advantages brought to mean 0 and variance 1."""

from dataclasses import replace

from rlspec import arithmetic as nx
from rlspec.arithmetic import Number, Vector
from rlspec.reference import returns as reference
from rlspec.spec.faults.returns import normalisation as faults
from rlspec.spec.hyperparameters import positive
from rlspec.spec.laws import returns as laws
from rlspec.spec.record import AXES, Array, Convention
from rlspec.spec.registry import operator

__all__ = ["normalize_advantages"]

BESSEL = Convention(
    "bessel",
    {True: "the variance divides by n - 1, as torch.std does", False: "it divides by n, as numpy and JAX do"},
)
EPS_ON = Convention(
    "eps_on",
    {
        "std": "it divides by std + eps",
        "variance": "it divides by sqrt(variance + eps), as verl's whitening does",
        "floor": "it divides by max(std, eps), as TorchRL does",
    },
)


def standardised(values: Vector, eps: Number, bessel: bool, eps_on: str) -> Vector:
    mean = nx.mean(values)
    variance = nx.total((x - mean) ** 2 for x in values) / (len(values) - 1 if bessel else len(values))
    std = nx.sqrt(variance)
    scale = {"std": std + eps, "variance": nx.sqrt(variance + eps), "floor": max(std, eps)}[eps_on]
    return [(x - mean) / scale for x in values]


@operator(
    inputs={"advantages": Array("N"), "eps": positive(1e-5)},
    outputs={"normalized": "N"},
    reference=reference.normalize_advantages,
    equation="(A - mean A) / (std A + eps)",
    source="the code of Stable-Baselines3's PPO",
    axes={"N": replace(AXES["N"], least=2)},
    conventions=(BESSEL, EPS_ON),
    laws=laws.NORMALIZE_ADVANTAGES,
    faults=faults.NORMALIZE_ADVANTAGES,
)
def normalize_advantages(advantages: Vector, eps: Number, bessel: bool = True, eps_on: str = "std") -> Vector:
    """Advantages less their mean, over their standard deviation. Equal advantages give zeros."""
    return standardised(advantages, eps, bessel, eps_on)
