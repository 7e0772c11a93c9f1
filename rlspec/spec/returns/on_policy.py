"""Returns and advantages of the policy that acted."""

import math
from collections.abc import Callable
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Flags, Matrix, Number
from rlspec.reference import returns as reference
from rlspec.spec.faults.returns import on_policy as faults
from rlspec.spec.hyperparameters import GAMMA, LAM, Count
from rlspec.spec.laws import returns as laws
from rlspec.spec.record import Convention, Operator, altered
from rlspec.spec.registry import operator
from rlspec.spec.trajectories import ENDS, STEPS, bootstraps, either, last_step, values_follow_on

__all__ = ["discounted_return", "gae", "n_step_return", "td_lambda"]


def _bootstrapping_from_values(record: Operator, _: str) -> Operator:
    def at_time_outs(values: Matrix, next_values: Matrix, truncated: Flags) -> Any:
        return nx.each(lambda own, reached, cut: own if cut else reached, values, next_values, truncated)

    return record.wrapped(lambda function: altered(function, next_values=at_time_outs))


TIME_OUT = Convention(
    "time_out",
    {
        "next_values": "a time-out bootstraps from the state that it reached",
        "values": "a time-out bootstraps from the state that it left, rsl_rl's stated approximation",
    },
    _bootstrapping_from_values,
)


@operator(
    inputs={"rewards": STEPS, "values": STEPS, "next_values": STEPS, **ENDS, "gamma": GAMMA, "lam": LAM},
    outputs={"advantages": "B T"},
    derived={"returns": lambda advantages, values: advantages + values},
    reference=reference.gae,
    equation="A[t] = delta[t] + gamma lam (1 - ended[t]) A[t+1]",
    source="Schulman et al. 2016",
    constraints=(values_follow_on,),
    conventions=(TIME_OUT,),
    laws=laws.GAE,
    faults=faults.GAE,
    provable=True,
)
def gae(
    rewards: Matrix,
    values: Matrix,
    next_values: Matrix,
    terminated: Flags,
    truncated: Flags,
    gamma: Number,
    lam: Number,
) -> Matrix:
    """Generalised advantage estimation.

    The sum of (gamma lam)^(k-t) delta[k] from step t to the end of its episode or row, where
    delta[k] = rewards[k] + gamma (1 - terminated[k]) next_values[k] - values[k]. next_values[k] is the value
    of the state that step k really reached, so a time-out ends the sum and keeps its bootstrap.
    """
    deltas = nx.each(
        lambda r, v, after: r + gamma * after - v, rewards, values, bootstraps(next_values, terminated)
    )
    return [
        [
            nx.total((gamma * lam) ** (k - t) * delta[k] for k in range(t, last_step(ended, t) + 1))
            for t in range(len(delta))
        ]
        for delta, ended in zip(deltas, either(terminated, truncated), strict=True)
    ]


def each_step(formula: Callable[[int, int, int], Number], terminated: Flags, truncated: Flags) -> Matrix:
    """formula(b, t, the steps from t to the end of its episode or row) at every step."""
    return [
        [formula(b, t, last_step(ended, t) + 1 - t) for t in range(len(ended))]
        for b, ended in enumerate(either(terminated, truncated))
    ]


def windows(
    rewards: Matrix, next_values: Matrix, terminated: Flags, gamma: Number
) -> Callable[[int, int, int], Number]:
    """The return of the n steps from t, with its bootstrap, as a function of the row, t and n."""
    after = bootstraps(next_values, terminated)
    return lambda b, t, n: (
        nx.total(gamma**k * rewards[b][t + k] for k in range(n)) + gamma**n * after[b][t + n - 1]
    )


@operator(
    inputs={"rewards": STEPS, "next_values": STEPS, **ENDS, "gamma": GAMMA},
    outputs={"returns": "B T"},
    reference=reference.discounted_return,
    equation="G[t] = r[t] + gamma (1 - terminated[t]) (next_values[t] if ended[t] else G[t+1])",
    source="Sutton and Barto 2018, as rlax 0.1.9 computes it",
    laws=laws.DISCOUNTED_RETURN,
    faults=faults.DISCOUNTED_RETURN,
    provable=True,
)
def discounted_return(
    rewards: Matrix, next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number
) -> Matrix:
    """The discounted rewards to the end of the episode or row, where it bootstraps unless terminated.

    For a plain reward-to-go, which never bootstraps, declare fixed={"next_values": 0}.
    """
    return each_step(windows(rewards, next_values, terminated, gamma), terminated, truncated)


@operator(
    inputs={
        "rewards": STEPS,
        "next_values": STEPS,
        **ENDS,
        "gamma": GAMMA,
        "n": Count(1, math.inf, typical=3),
    },
    outputs={"returns": "B T"},
    reference=reference.n_step_return,
    equation="G[t] = sum_{k<m} gamma^k r[t+k] + gamma^m (1 - terminated[t+m-1]) next_values[t+m-1]\n"
    "m = min(n, the steps left in the episode and the row)",
    source="Sutton and Barto 2018, as rlax 0.1.9 computes it",
    laws=laws.N_STEP_RETURN,
    faults=faults.N_STEP_RETURN,
    provable=True,
)
def n_step_return(
    rewards: Matrix, next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number, n: int
) -> Matrix:
    """The discounted rewards of n steps, plus the discounted value of the state that they reach.

    A window stops early at the end of an episode or row, and bootstraps there unless terminated.
    """
    window = windows(rewards, next_values, terminated, gamma)
    return each_step(lambda b, t, left: window(b, t, min(int(n), left)), terminated, truncated)


@operator(
    inputs={"rewards": STEPS, "next_values": STEPS, **ENDS, "gamma": GAMMA, "lam": LAM},
    outputs={"returns": "B T"},
    reference=reference.td_lambda,
    equation="G[t] = r[t] + gamma (1 - terminated[t]) (V'[t] + lam (1 - ended[t]) (G[t+1] - V'[t]))",
    source="Sutton and Barto 2018, as rlax 0.1.9 computes it",
    laws=laws.TD_LAMBDA,
    faults=faults.TD_LAMBDA,
    provable=True,
)
def td_lambda(
    rewards: Matrix, next_values: Matrix, terminated: Flags, truncated: Flags, gamma: Number, lam: Number
) -> Matrix:
    """The lambda-return: G(t, n) weighted by (1 - lam) lam^(n-1), and the longest by what is left.

    G(t, n) is the `n_step_return` of step t, and V' is `next_values`. A step has ended if it terminated,
    timed out or is the last of its row.
    """
    window = windows(rewards, next_values, terminated, gamma)

    def mixture(b: int, t: int, left: int) -> Number:
        shorter = nx.total(lam ** (n - 1) * window(b, t, n) for n in range(1, left))
        return (1 - lam) * shorter + lam ** (left - 1) * window(b, t, left)

    return each_step(mixture, terminated, truncated)
