"""The discounted linear-quadratic regulator: s' = A s + B a, with the reward -(s^T Q s + a^T R a)."""

import math
from typing import Any

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number
from rlspec.reference import continuous_control as reference
from rlspec.reference.matrices import solve, table
from rlspec.spec.domains import Real
from rlspec.spec.faults.continuous_control import lqr as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import GAMMA
from rlspec.spec.laws import continuous_control as laws
from rlspec.spec.matrices import positive_definite
from rlspec.spec.record import Array, Axis
from rlspec.spec.registry import operator

__all__ = ["lqr_policy_value", "lqr_riccati"]

_ENTRIES = Real(-2, 2)
_SYSTEM = {
    "dynamics": Array("D D", _ENTRIES),
    "control": Array("D A", _ENTRIES),
    "state_cost": Array("D D", Real(-64, 64)),
    "action_cost": Array("A A", Real(-64, 64)),
}
# A Lyapunov equation has D^2 unknowns.
_SMALL = {"D": Axis("dimension", (3, 4), 6), "A": Axis("action", (3,), 6)}
_SLOWEST_DECAY = 0.99
_DEAREST = 1000


def costs_are_positive_definite(state_cost: NumpyArray, action_cost: NumpyArray) -> dict[str, Any]:
    """Both costs are symmetric and positive definite, with condition numbers of at most 100."""

    def conformed(cost: NumpyArray) -> NumpyArray:
        definite = positive_definite(cost, 100)
        return np.asarray(definite / 2.0 ** max(0, math.ceil(math.log2(definite.max() / 64))))

    return {"state_cost": conformed(state_cost), "action_cost": conformed(action_cost)}


def _decays(loop: NumpyArray, gamma: float) -> bool:
    return bool(math.sqrt(gamma) * np.abs(np.linalg.eigvals(loop)).max() <= _SLOWEST_DECAY)


def gain_stabilises(
    dynamics: NumpyArray, control: NumpyArray, gain: NumpyArray, gamma: float
) -> dict[str, Any]:
    """sqrt(gamma) (dynamics - control gain) has a spectral radius of at most 0.99."""
    while not _decays(dynamics - control @ gain, gamma):
        dynamics, gain = dynamics / 2, gain / 2
    return {"dynamics": dynamics, "gain": gain}


def can_be_stabilised(
    dynamics: NumpyArray, control: NumpyArray, state_cost: NumpyArray, action_cost: NumpyArray, gamma: float
) -> dict[str, Any]:
    """The best gain gives such a radius of at most 0.99, at a cost within 1,000 times one step's."""
    while True:
        best = reference.estimate_riccati(dynamics, control, state_cost, action_cost, gamma)
        if (
            best
            and best[0].trace() <= _DEAREST * state_cost.trace()
            and _decays(dynamics - control @ best[1], gamma)
        ):
            return {"dynamics": dynamics}
        dynamics = dynamics / 2


def integrator_chain(dynamics: NumpyArray, control: NumpyArray) -> dict[str, Any]:
    """Each coordinate integrates the next, and the actions drive only the last."""
    size = len(dynamics)
    driven = np.arange(size)[:, None] == size - 1
    return {"dynamics": np.eye(size) + np.eye(size, k=1) / 2, "control": control * driven}


@operator(
    inputs={**_SYSTEM, "gain": Array("A D", _ENTRIES), "gamma": GAMMA},
    outputs={"cost": "D D"},
    reference=reference.lqr_policy_value,
    equation="P = Q + K^T R K + gamma (A - B K)^T P (A - B K)",
    source="Bellman's equation for a linear policy",
    constraints=(costs_are_positive_definite, gain_stabilises),
    axes=_SMALL,
    laws=laws.LQR_POLICY_VALUE,
    faults=faults.LQR_POLICY_VALUE,
)
def lqr_policy_value(
    dynamics: Matrix, control: Matrix, state_cost: Matrix, action_cost: Matrix, gain: Matrix, gamma: Number
) -> Matrix:
    """The P with V(s) = -s^T P s for the policy a = -K s, where K is `gain`.

    The next state is A s + B a (`dynamics`, `control`), and the reward -(s^T Q s + a^T R a).
    """
    a, b, q, r, k = map(table, (dynamics, control, state_cost, action_cost, gain))
    loop = (a - b @ k).T
    entries = nx.fixed_point((np.kron(loop, loop) * gamma).tolist(), (q + k.T @ r @ k).ravel().tolist())
    return list(table(entries).reshape(a.shape).tolist())


@operator(
    inputs={**_SYSTEM, "gamma": GAMMA},
    outputs={"cost": "D D", "gain": "A D"},
    reference=reference.lqr_riccati,
    equation="P = Q + gamma A^T P (A - B K),  K = gamma (R + gamma B^T P B)^-1 B^T P A",
    source="The discounted algebraic Riccati equation",
    constraints=(costs_are_positive_definite, can_be_stabilised),
    corners=(integrator_chain,),
    axes=_SMALL,
    laws=laws.LQR_RICCATI,
    faults=faults.LQR_RICCATI,
    iterates=True,
)
def lqr_riccati(
    dynamics: Matrix, control: Matrix, state_cost: Matrix, action_cost: Matrix, gamma: Number
) -> tuple[Matrix, Matrix]:
    """The positive definite P with V*(s) = -s^T P s, and the gain K of the best policy a = -K s.

    A, B, Q and R are `dynamics`, `control`, `state_cost` and `action_cost`, as in `lqr_policy_value`.
    """
    a, b, q, r = map(table, (dynamics, control, state_cost, action_cost))
    # The root has no closed form. This is the right-hand side at the reference's P, so that the two
    # layers agree only if that P solves the equation.
    p = table(reference.lqr_riccati(dynamics, control, state_cost, action_cost, gamma)[0])
    k = solve(r + b.T @ p @ b * gamma, b.T @ p @ a * gamma)
    return (q + a.T @ p @ (a - b @ k) * gamma).tolist(), k.tolist()
