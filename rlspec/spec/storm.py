"""Stochastic recursive momentum (STORM)."""

from collections.abc import Sequence
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import storm as reference
from rlspec.reference.storm import Tables
from rlspec.spec.batches import ACTIONS, ENDING, FEW_ROWS, STATES
from rlspec.spec.domains import Real, Simplex
from rlspec.spec.faults import storm as faults
from rlspec.spec.hyperparameters import Interval, not_negative, positive
from rlspec.spec.laws import storm as laws
from rlspec.spec.record import Array, Axis, Convention
from rlspec.spec.registry import operator

__all__ = ["storm_actor_step", "storm_adaptive_step", "storm_critic_step", "storm_step"]

NU = Interval(0, 1, typical=0.3, simplest=0.5)
_TABLE = Array("B S A")
_TABLE_AXES = {**FEW_ROWS, "S": Axis("state", (7, 17), 70), "A": Axis("action", (7, 17), 70)}


@operator(
    inputs={"estimate": Array("B N"), "new_grad": Array("B N"), "old_grad": Array("B N"), "nu": NU},
    outputs={"estimate": "B N"},
    reference=reference.storm_step,
    equation="d' = new_grad + (1 - nu) (d - old_grad)",
    source="Cutkosky and Orabona 2019",
    laws=laws.STORM_STEP,
    faults=faults.STORM_STEP,
    provable=True,
)
def storm_step(estimate: Matrix, new_grad: Matrix, old_grad: Matrix, nu: Number) -> Any:
    """STORM's next gradient estimate d', from the last one, d = `estimate`.

    Both gradients are on one sample, at the new and at the old iterate.
    """
    return nx.each(lambda d, new, old: new + (1 - nu) * (d - old), estimate, new_grad, old_grad)


@operator(
    inputs={
        **dict.fromkeys(("params", "estimate", "new_grad", "old_grad"), Array("B N")),
        "sum_squares": Array("B", Real(low=0)),
        "k": positive(0.6),
        "w": positive(1.5),
        "c": not_negative(2.5),
    },
    outputs={"params": "B N", "estimate": "B N", "sum_squares": "B"},
    reference=reference.storm_adaptive_step,
    equation=(
        "eta(G) = k / (w + G)^(1/3),  G' = G + |new_grad|^2,  a = min(1, c eta(G)^2),  "
        "d' = new_grad + (1 - a) (d - old_grad),  x' = x - eta(G') d'"
    ),
    source="Cutkosky and Orabona 2019: the form from the authors' code, the norm and indices (reconstructed)",
    axes={**FEW_ROWS, "N": Axis("parameter", (17, 130, 520), 4100)},
    conventions=(
        Convention(
            "momentum_from",
            {
                "previous": "a uses the previous step size",
                "newest": "a uses the new one, as in the authors' code",
            },
        ),
    ),
    laws=laws.STORM_ADAPTIVE_STEP,
    faults=faults.STORM_ADAPTIVE_STEP,
)
def storm_adaptive_step(
    params: Matrix,
    estimate: Matrix,
    new_grad: Matrix,
    old_grad: Matrix,
    sum_squares: Vector,
    k: Number,
    w: Number,
    c: Number,
    momentum_from: str = "previous",
) -> tuple[Matrix, Matrix, Vector]:
    """One step of the adaptive optimiser, for B separate problems. `new_grad` is taken at `params`.

    `sum_squares` adds up the squared norms of the earlier gradients. It starts at 0, and so do `estimate`
    and `old_grad`.
    """

    def eta(total: Number) -> Number:
        return k / nx.power(w + total, nx.constant(1) / 3)

    moved, estimates, sums = [], [], []
    for x, d, new, old, before in zip(params, estimate, new_grad, old_grad, sum_squares, strict=True):
        after = before + nx.total(g**2 for g in new)
        a = nx.minimum(1, c * eta(before if momentum_from == "previous" else after) ** 2)
        estimates += storm_step([d], [new], [old], a)
        moved.append([at - eta(after) * slope for at, slope in zip(x, estimates[-1], strict=True)])
        sums.append(after)
    return moved, estimates, sums


@operator(
    inputs={
        **dict.fromkeys(("q", "estimate", "old_q"), _TABLE),
        **dict.fromkeys(("policy", "old_policy"), Array("B S A", Simplex())),
        "states": STATES,
        "actions": ACTIONS,
        "rewards": Array("B"),
        "next_states": STATES,
        **ENDING,
        "nu": NU,
        "beta": not_negative(0.4),
    },
    outputs={"q": "B S A", "estimate": "B S A"},
    reference=reference.storm_critic_step,
    equation=(
        "U(Q, pi) = (r + gamma (1 - terminated) pi[s'] . Q[s'] - Q[s,a]) at (s,a), and 0 elsewhere;  "
        "h' = U(q, policy) + (1 - nu) (h - U(old_q, old_policy)),  q' = q + beta h'"
    ),
    source="arXiv 2602.01505, Eq. 30; the step of q and the terminal mask (reconstructed)",
    axes=_TABLE_AXES,
    laws=laws.STORM_CRITIC_STEP,
    faults=faults.STORM_CRITIC_STEP,
)
def storm_critic_step(
    q: Tables,
    estimate: Tables,
    old_q: Tables,
    policy: Tables,
    old_policy: Tables,
    states: Sequence[int],
    actions: Sequence[int],
    rewards: Vector,
    next_states: Sequence[int],
    terminated: Sequence[bool],
    gamma: Number,
    nu: Number,
    beta: Number,
) -> tuple[Tables, Tables]:
    """One critic step in each of B tabular MDPs: one sample, at this step's and the last step's tables."""

    def update(b: int, table: Matrix, choice: Matrix) -> Matrix:
        target = rewards[b] + gamma * (1 - terminated[b]) * nx.dot(
            choice[next_states[b]], table[next_states[b]]
        )
        sampled = (states[b], actions[b])
        return [
            [(target - x) * ((s, a) == sampled) for a, x in enumerate(row)] for s, row in enumerate(table)
        ]

    estimates = [
        storm_step(h, update(b, q[b], policy[b]), update(b, old_q[b], old_policy[b]), nu)
        for b, h in enumerate(estimate)
    ]
    return nx.each(lambda x, h: x + beta * h, q, estimates), estimates


@operator(
    inputs={"logits": _TABLE, "q": _TABLE, "states": STATES, "actions": ACTIONS, "eta": not_negative(0.7)},
    outputs={"logits": "B S A"},
    reference=reference.storm_actor_step,
    equation="logits[s,b] += eta (q[s,a] - pi[s] . q[s]) ([b = a] - pi[s,b]),  pi = softmax(logits)",
    source="arXiv 2602.01505, Algorithm 1 (reconstructed: the use of an advantage is inferred)",
    axes=_TABLE_AXES,
    laws=laws.STORM_ACTOR_STEP,
    faults=faults.STORM_ACTOR_STEP,
)
def storm_actor_step(
    logits: Tables, q: Tables, states: Sequence[int], actions: Sequence[int], eta: Number
) -> Tables:
    """One sampled policy-gradient step in each of B tabular MDPs. Only the sampled state's logits move."""

    def stepped(row: Vector, scores: Vector, action: int) -> Vector:
        policy = nx.softmax(row)
        advantage = scores[action] - nx.dot(policy, scores)
        return [x + eta * advantage * (int(b == action) - policy[b]) for b, x in enumerate(row)]

    return [
        [stepped(row, critic[s], action) if s == state else row for s, row in enumerate(table)]
        for table, critic, state, action in zip(logits, q, states, actions, strict=True)
    ]
