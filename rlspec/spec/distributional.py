"""Distributions of returns, as probabilities on fixed atoms or as quantiles."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import distributional as reference
from rlspec.spec.batches import ENDING
from rlspec.spec.choices import indistinguishable, tied_for_best
from rlspec.spec.conventions import REDUCTION
from rlspec.spec.domains import Real, Simplex
from rlspec.spec.faults import distributional as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import GAMMA, Interval, positive
from rlspec.spec.laws import distributional as laws
from rlspec.spec.record import Array, Axis, Convention, Inputs
from rlspec.spec.registry import operator
from rlspec.spec.regression import SMOOTH_L1, huber

__all__ = [
    "categorical_cross_entropy",
    "categorical_projection",
    "distributional_policy_evaluation",
    "quantile_huber_loss",
    "quantile_target",
]

# With these bounds, (v_max - v_min) / spacing rounds to more than the last index: at 96 atoms in float64,
# and at 51 and 101 in float32.
SUPPORT = {
    "v_min": Interval(-math.inf, math.inf, typical=-2.5625, simplest=0),
    "v_max": Interval(-math.inf, math.inf, typical=0.75),
}
_ATOMS = {"N": Axis("atom", (51, 96, 101), 601, least=2), "B": Axis("row", (17, 130), 4100)}


def support_has_width(v_min: float, v_max: float) -> Inputs:
    """v_min is less than v_max."""
    return {} if v_min < v_max else {"v_max": v_min + max(1, abs(v_min))}


def rewards_at_the_scale_of_the_support(
    rewards: NumpyArray, v_min: float, v_max: float, rng: Generator
) -> Inputs:
    """Rewards are small enough that few atoms are clipped."""
    return {"rewards": rng.uniform(-0.25, 0.25, rewards.shape) * (v_max - v_min)}


def atoms_land_on_atoms(probs: NumpyArray, rng: Generator) -> Inputs:
    """Every atom lands exactly on another, or beyond the ends."""
    rows, count = probs.shape
    return {
        "v_min": -1,
        "v_max": (count - 3) / 2,
        "rewards": rng.integers(-2, count, rows) / 2,
        "discounts": rng.integers(2, size=rows) * 1.0,
    }


def terminal_at_the_ends(rewards: NumpyArray, v_min: float, v_max: float) -> Inputs:
    """Terminal rewards lie on each end of the support, beyond it, and inside."""
    width = v_max - v_min
    ends = [v_max, v_min, v_max + width, v_min + width / 3, v_min - width]
    return {"rewards": np.resize(ends, len(rewards))[::-1], "discounts": np.zeros_like(rewards)}


def top_index_rounds_up(probs: NumpyArray, rng: Generator) -> Inputs:
    """Every return is v_max, on a support whose width over its spacing rounds up in float32, if one does."""
    top, widths = probs.shape[1] - 1, rng.integers(1, 400, 64).astype(np.float32)
    width = float(widths[np.argmax(widths / (widths / np.float32(top)))])
    return {"v_min": 0, "v_max": width, "rewards": np.full(len(probs), width)}


def nothing_moves(rewards: NumpyArray) -> Inputs:
    """The reward is 0 and the discount 1."""
    return {"rewards": np.zeros_like(rewards), "discounts": np.ones_like(rewards)}


def errors_near_kappa(quantiles: NumpyArray, targets: NumpyArray, kappa: float, rng: Generator) -> Inputs:
    """Each target is 0, 1/2, 1 or 2 times kappa from a quantile."""
    near = np.take_along_axis(quantiles, rng.integers(quantiles.shape[1], size=targets.shape), axis=1)
    return {"targets": near + kappa * rng.choice([-2, -1, -0.5, 0, 0.5, 1, 2], targets.shape)}


def tied_means(next_quantiles: NumpyArray, rng: Generator) -> Inputs:
    """All actions have one mean, and different spreads."""
    spread = np.sort(rng.integers(-8, 9, next_quantiles.shape), axis=-1)
    return {"next_quantiles": 1 + (spread - spread[..., ::-1]) / 4}


def shifts_one_greedy_action(
    result: Matrix,
    rewards: Vector,
    next_quantiles: Sequence[Matrix],
    terminated: Sequence[bool],
    gamma: Number,
) -> str | None:
    """Any action with a tied best mean may be chosen."""
    for b, (found, reward, actions) in enumerate(zip(result, rewards, next_quantiles, strict=True)):
        discount = 0 if terminated[b] else gamma
        greedy = tied_for_best(list(map(nx.mean, actions)))
        if not any(
            all(map(indistinguishable, found, [reward + discount * x for x in actions[a]])) for a in greedy
        ):
            due = (
                "its reward, though it is terminal"
                if terminated[b]
                else "the target of an action with the best mean"
            )
            return f"row {b} is not {due}"
    return None


def atoms(count: int, v_min: Number, v_max: Number) -> Vector:
    return [v_min + (v_max - v_min) * i / (count - 1) for i in range(count)]


def projected(masses: Vector, points: Vector, v_min: Number, v_max: Number) -> Vector:
    """Masses at any points, shared between the neighbouring atoms of a support with as many."""
    spacing = (v_max - v_min) / (len(masses) - 1)
    clipped = [nx.clip(x, v_min, v_max) for x in points]
    return [
        nx.dot(masses, [nx.hinge(1 - abs(x - (v_min + i * spacing)) / spacing) for x in clipped])
        for i in range(len(masses))
    ]


@operator(
    inputs={
        "probs": Array("B N", Simplex()),
        "rewards": Array("B"),
        "discounts": Array("B", Real(0, 1)),
        **SUPPORT,
    },
    outputs={"projected": "B N"},
    reference=reference.categorical_projection,
    equation="m_i = sum_j p_j (1 - |clip(r + discount z_j, v_min, v_max) - z_i| / dz)+,  z_i = v_min + i dz",
    source="Bellemare et al. 2017 (C51), as rlax 0.1.9 and Tianshou 2.1.0 compute it",
    axes=_ATOMS,
    constraints=(support_has_width,),
    corners=(
        atoms_land_on_atoms,
        terminal_at_the_ends,
        top_index_rounds_up,
        nothing_moves,
        rewards_at_the_scale_of_the_support,
    ),
    laws=laws.CATEGORICAL_PROJECTION,
    faults=faults.CATEGORICAL_PROJECTION,
)
def categorical_projection(
    probs: Matrix, rewards: Vector, discounts: Vector, v_min: Number, v_max: Number
) -> Matrix:
    """C51's target: reward + discount Z, put back on Z's N atoms, evenly spaced from v_min to v_max.

    `probs` is the next distribution of the chosen action. A discount is gamma^n, or 0 at a termination.
    Returns beyond the support go to its ends.
    """
    support = atoms(len(probs[0]), v_min, v_max)
    return [
        projected(row, [reward + discount * z for z in support], v_min, v_max)
        for row, reward, discount in zip(probs, rewards, discounts, strict=True)
    ]


@operator(
    inputs={"logits": Array("B N", gradient=True), "target_probs": Array("B N", Simplex())},
    outputs={"loss": ""},
    reference=reference.categorical_cross_entropy,
    equation="loss = mean over rows of -sum_i m_i log softmax(logits)_i",
    source="Bellemare et al. 2017 (C51), as rlax 0.1.9 computes it",
    axes=_ATOMS,
    conventions=(
        REDUCTION,
        Convention(
            "log_guard",
            {
                "none": "the exact logarithm",
                "added": "log(p + 1e-8), as in Tianshou: little gradient below that",
                "clamped": "p held to [1e-5, 1 - 1e-5], as in CleanRL: no gradient beyond that",
            },
        ),
    ),
    laws=laws.CATEGORICAL_CROSS_ENTROPY,
    faults=faults.CATEGORICAL_CROSS_ENTROPY,
)
def categorical_cross_entropy(logits: Matrix, target_probs: Matrix, log_guard: str = "none") -> Number:
    """C51's loss, on the logits of the action taken. `target_probs` is the projected target m."""

    def log_probs(row: Vector) -> Vector:
        if log_guard == "none":
            normaliser = nx.logsumexp(row)
            return [x - normaliser for x in row]
        return [
            nx.log(p + 1e-8 if log_guard == "added" else nx.clip(p, 1e-5, 1 - 1e-5)) for p in nx.softmax(row)
        ]

    return -nx.mean(map(nx.dot, target_probs, map(log_probs, logits)))


@operator(
    inputs={"quantiles": Array("B N", gradient=True), "targets": Array("B M"), "kappa": positive(1.3)},
    outputs={"loss": ""},
    reference=reference.quantile_huber_loss,
    equation="loss = mean_b sum_i mean_j |(i + 1/2) / N - [u < 0]| huber(u),  u = y_j - q_i",
    source="Dabney et al. 2018 (QR-DQN), as rlax computes it",
    axes={
        "B": Axis("row", (4, 65), 1030),
        "N": Axis("quantile", (4, 32), 200),
        "M": Axis("target", (4, 32), 200),
    },
    corners=(errors_near_kappa,),
    conventions=(
        Convention(
            "summed",
            {
                "quantiles": "the sum over quantiles of the mean over targets",
                "targets": "the mean over quantiles of the sum over targets, as in Tianshou",
                "neither": "the mean over both, as in sb3-contrib's TQC",
            },
        ),
        SMOOTH_L1,
        REDUCTION,
    ),
    laws=laws.QUANTILE_HUBER_LOSS,
    faults=faults.QUANTILE_HUBER_LOSS,
)
def quantile_huber_loss(
    quantiles: Matrix, targets: Matrix, kappa: Number, summed: str = "quantiles", smooth_l1: bool = False
) -> Number:
    """QR-DQN's loss of N quantiles, at the midpoint levels, against M samples of the target.

    huber(u) is u^2 / 2 if |u| <= kappa, else kappa (|u| - kappa / 2). Neither array need be sorted.
    """
    over_quantiles = nx.total if summed == "quantiles" else nx.mean
    over_targets = nx.total if summed == "targets" else nx.mean
    levels = [(i + nx.constant(0.5)) / len(quantiles[0]) for i in range(len(quantiles[0]))]
    loss = nx.mean(
        over_quantiles(
            over_targets(abs(tau - int(y < q)) * huber(y - q, kappa) for y in ys)
            for tau, q in zip(levels, qs, strict=True)
        )
        for qs, ys in zip(quantiles, targets, strict=True)
    )
    return loss / kappa if smooth_l1 else loss


@operator(
    inputs={"rewards": Array("B"), "next_quantiles": Array("B A N"), **ENDING},
    outputs={"targets": "B N"},
    reference=reference.quantile_target,
    predicate=shifts_one_greedy_action,
    equation="y_j = r + gamma (1 - terminated) q_j(s', a*),  a* = argmax_a mean_j q_j(s', a)",
    source="Dabney et al. 2018 (QR-DQN), as rlax 0.1.9 and sb3-contrib 2.9.2 compute it",
    axes={"B": Axis("row", (7, 130), 1030), "N": Axis("quantile", (9, 200), 1030)},
    corners=(tied_means,),
    laws=laws.QUANTILE_TARGET,
    faults=faults.QUANTILE_TARGET,
)
def quantile_target(
    rewards: Vector, next_quantiles: Sequence[Matrix], terminated: Sequence[bool], gamma: Number
) -> Matrix:
    """QR-DQN's target: all the quantiles of one action, chosen by their mean. Any tied choice is right."""
    return [
        [reward + gamma * (1 - over) * x for x in max(actions, key=nx.mean)]
        for reward, actions, over in zip(rewards, next_quantiles, terminated, strict=True)
    ]


@operator(
    inputs={
        "probs": Array("S N", Simplex()),
        "transitions": Array("S A S", Simplex()),
        "rewards": Array("S A"),
        "policy": Array("S A", Simplex()),
        "gamma": GAMMA,
        **SUPPORT,
    },
    outputs={"backed_up": "S N"},
    reference=reference.distributional_policy_evaluation,
    equation="eta(s) <- sum_a pi(a|s) sum_s' P(s'|s,a) project(r(s,a) + gamma Z(s')),  Z(s') ~ eta(s')",
    source="Rowland et al. 2018 (reconstructed)",
    axes={
        "S": Axis("state", (3, 9), 34),
        "A": Axis("action", (3, 7), 19),
        "N": Axis("atom", (4, 51), 101, least=2),
    },
    constraints=(support_has_width,),
    corners=(rewards_at_the_scale_of_the_support,),
    laws=laws.DISTRIBUTIONAL_POLICY_EVALUATION,
    faults=faults.DISTRIBUTIONAL_POLICY_EVALUATION,
)
def distributional_policy_evaluation(
    probs: Matrix,
    transitions: Sequence[Matrix],
    rewards: Matrix,
    policy: Matrix,
    gamma: Number,
    v_min: Number,
    v_max: Number,
) -> Matrix:
    """One projected Bellman backup of each state's distribution of returns. Repeated, it converges."""
    support = atoms(len(probs[0]), v_min, v_max)

    def backup(s: int) -> Vector:
        steps = [(a, t) for a in range(len(policy[s])) for t in range(len(probs))]
        images = [
            projected(probs[t], [rewards[s][a] + gamma * z for z in support], v_min, v_max) for a, t in steps
        ]
        odds = [policy[s][a] * transitions[s][a][t] for a, t in steps]
        return [nx.dot(odds, column) for column in zip(*images, strict=True)]

    return list(map(backup, range(len(probs))))
