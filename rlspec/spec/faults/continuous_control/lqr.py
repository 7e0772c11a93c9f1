"""The discounted linear-quadratic regulator."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number
from rlspec.reference import continuous_control as reference
from rlspec.reference.matrices import table
from rlspec.spec.faults.common import mapped
from rlspec.spec.record import Fault, Function, Kind, altered


def _one_greedy_step(
    dynamics: Matrix, control: Matrix, state_cost: Matrix, action_cost: Matrix, gamma: Number
) -> tuple[Matrix, Matrix]:
    gain = reference.greedy_gain(dynamics, control, action_cost, state_cost, gamma)
    a, b, q = map(table, (dynamics, control, state_cost))
    return (q + a.T @ q @ (a - b @ table(gain)) * gamma).tolist(), gain


def _riccati_with_gain(change: Function) -> Function:
    def solve(**inputs: Any) -> tuple[Matrix, Matrix]:
        cost, gain = reference.lqr_riccati(**inputs)
        return cost, change(cost, gain, **inputs)

    return solve


LQR_POLICY_VALUE = (
    Fault(
        "discount-squared",
        "gamma multiplies the dynamics, and so counts twice",
        Kind.FORMULA,
        mapped(reference.lqr_policy_value, gamma=lambda x: x * x),
    ),
    Fault(
        "actions-free",
        "the action cost is left out",
        Kind.FORMULA,
        mapped(reference.lqr_policy_value, action_cost=lambda _: 0),
    ),
    Fault(
        "loop-transposed",
        "it solves P = C + gamma L P L^T, with the closed loop L transposed",
        Kind.SHAPE,
        altered(
            reference.lqr_policy_value,
            dynamics=lambda dynamics, control, gain: (
                (table(dynamics) - table(control) @ table(gain)).T + table(control) @ table(gain)
            ).tolist(),
        ),
    ),
)

LQR_RICCATI = (
    Fault(
        "discount-squared",
        "gamma multiplies the dynamics, and so counts twice",
        Kind.FORMULA,
        mapped(reference.lqr_riccati, gamma=lambda x: x * x),
    ),
    Fault(
        "gain-negated",
        "the gain is that of a = +K s",
        Kind.FORMULA,
        _riccati_with_gain(lambda _, gain, **__: nx.each(lambda k: -k, gain)),
    ),
    Fault(
        "gain-undiscounted",
        "gamma is left out of the gain",
        Kind.FORMULA,
        _riccati_with_gain(
            lambda cost, _, dynamics, control, action_cost, **__: reference.greedy_gain(
                dynamics, control, action_cost, cost, 1
            )
        ),
    ),
    Fault("one-sweep", "it stops after one step of the recursion", Kind.STOPPING, _one_greedy_step),
)
