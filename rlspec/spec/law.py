"""Laws: what must be true of an operator, beyond its definition.

A law is a function whose docstring states it. It yields `Relation`s among exact numbers, and takes by name
what it needs of:

    the operator's inputs    nested lists of exact numbers
    inputs                   all of them, as a dict
    other                    a second set of inputs with the same sizes and hyperparameters, as a dict
    mdp                      a small generated MDP
    target, behaviour        stochastic policies on it, as [S][A]; `behaviour` has full support
    draw                     draw(*shape) gives nested lists of generated rationals

Hyperparameters such as `gamma` are the operator's; an MDP's own discount is `mdp.gamma`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from flint import arb

from rlspec import arithmetic as nx
from rlspec.arithmetic.exact import Exact
from rlspec.spec.record import BATCH, Function, Operator

# Balls that overlap count as equal only if they are this narrow, relative to what they hold.
_BALL_RESOLUTION = 2.0**-64


@dataclass(frozen=True)
class Relation:
    """Entry by entry between two numbers or nested lists. A single number stands for every entry."""

    left: Any
    sign: Literal["=", "<="]
    right: Any

    def pairs(self) -> list[tuple[Any, Any]]:
        left, right = (np.array(side, dtype=object) for side in (self.left, self.right))
        if left.ndim and right.ndim and left.shape != right.shape:
            raise ValueError(f"a law compares the shapes {left.shape} and {right.shape}")
        return list(zip(*(side.flat for side in np.broadcast_arrays(left, right)), strict=True))

    def holds(self) -> bool:
        return all(self._holds(Exact.of(left), Exact.of(right)) for left, right in self.pairs())

    def _holds(self, left: Exact, right: Exact) -> bool:
        if left == right or (self.sign == "<=" and left < right):
            return True
        if not all(arb(side.value).is_finite() for side in (left, right)):
            return False
        gap = (left - right).value
        scale = 1 + abs(arb(left.value))
        return isinstance(gap, arb) and bool(gap.contains(0) and gap.rad() < _BALL_RESOLUTION * scale)


type Relations = Iterator[Relation]
type Draw = Callable[..., Any]


def equal(left: Any, right: Any) -> Relation:
    return Relation(left, "=", right)


def at_most(left: Any, right: Any) -> Relation:
    return Relation(left, "<=", right)


def provable(law: Function) -> Function:
    """Mark an identity in the operator's inputs that SymPy proves at small sizes."""
    law.__dict__["provable"] = True
    return law


def on_mdps(**structure: Any) -> Callable[[Function], Function]:
    """Restrict the `mdp` of a law, with the arguments of `rlspec.strategies.mdps`."""

    def mark(law: Function) -> Function:
        law.__dict__["mdps"] = structure
        return law

    return mark


def sup_distance(first: Any, second: Any) -> nx.Number:
    return max(abs(nx.constant(left) - right) for left, right in equal(first, second).pairs())


def proof_sizes(operator: Operator) -> dict[str, int]:
    """The sizes at which SymPy proofs run, for every pattern of flags and every real input."""
    usual = {BATCH: 1, "T": 3} if "T" in operator.input_axes else {}
    return {name: max(usual.get(name, 2), axis.least) for name, axis in operator.input_axes.items()}
