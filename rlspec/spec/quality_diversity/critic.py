"""The parts of a critic that has no target network."""

from collections.abc import Sequence

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import quality_diversity as reference
from rlspec.spec.batches import ENDING
from rlspec.spec.distributional import SUPPORT, atoms, projected, support_has_width
from rlspec.spec.faults.quality_diversity import critic as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Interval, not_negative, positive
from rlspec.spec.laws import quality_diversity as laws
from rlspec.spec.record import Array, Axis, Convention, Inputs
from rlspec.spec.registry import operator

__all__ = ["batch_norm", "joint_batch_norm", "target_free_loss", "weight_norm"]


NORMALISED: dict[str, Array | Interval] = {
    "scale": Array("D", gradient=True),
    "shift": Array("D", gradient=True),
    "eps": positive(1e-3),
}
FEATURES = Array("N D", gradient=True)


def directions_are_not_zero(directions: NumpyArray) -> Inputs:
    """No row of directions is all zeros."""
    return {"directions": directions + ~directions.any(axis=1, keepdims=True)}


@operator(
    inputs={"directions": Array("B D", gradient=True), "gains": Array("B", gradient=True)},
    outputs={"weights": "B D"},
    reference=reference.weight_norm,
    equation="w = gain u / |u|",
    source="Salimans and Kingma 2016, as torch.nn.utils.weight_norm states it",
    axes={"B": Axis("unit", (7, 130), 1030), "D": Axis("input", (7, 20), 130)},
    constraints=(directions_are_not_zero,),
    laws=laws.WEIGHT_NORM,
    faults=faults.WEIGHT_NORM,
)
def weight_norm(directions: Matrix, gains: Vector) -> Matrix:
    """Each unit's incoming weights, from a direction and a length. Gains of 1 give XQC's projection."""
    lengths = [nx.sqrt(nx.total(u**2 for u in row)) for row in directions]
    return [
        [gain * u / length for u in row] for row, gain, length in zip(directions, gains, lengths, strict=True)
    ]


@operator(
    inputs={"features": FEATURES, **NORMALISED},
    outputs={"normalised": "N D"},
    reference=reference.batch_norm,
    equation="y = scale (x - mean x) / sqrt(mean (x - mean x)^2 + eps) + shift, over the N rows",
    source="Ioffe and Szegedy 2015, as torch.nn.BatchNorm1d states it",
    axes={"N": Axis("row", (5, 17), 130, least=2), "D": Axis("feature", (3, 17), 130)},
    laws=laws.BATCH_NORM,
    faults=faults.BATCH_NORM,
)
def batch_norm(features: Matrix, scale: Vector, shift: Vector, eps: Number) -> Matrix:
    """Batch normalisation in training mode. The variance is biased, and the statistics carry gradient."""
    return _normalised(features, scale, shift, eps)


def _normalised(batch: Matrix, scale: Vector, shift: Vector, eps: Number) -> Matrix:
    means = [nx.mean(column) for column in zip(*batch, strict=True)]
    spreads = [nx.sqrt(nx.mean((row[d] - mean) ** 2 for row in batch) + eps) for d, mean in enumerate(means)]
    return [[scale[d] * (x - means[d]) / spreads[d] + shift[d] for d, x in enumerate(row)] for row in batch]


@operator(
    inputs={"features": FEATURES, "next_features": FEATURES, **NORMALISED},
    outputs={"normalised": "N D", "next_normalised": "N D"},
    reference=reference.joint_batch_norm,
    equation="(y, y') = split(batch_norm(stack(x, x')))",
    source="Bhatt et al. 2024 (CrossQ): the joint pass of the authors' code, with plain batch norm",
    axes={"N": Axis("row", (3, 9), 65), "D": Axis("feature", (2, 9), 130)},
    laws=laws.JOINT_BATCH_NORM,
    faults=faults.JOINT_BATCH_NORM,
)
def joint_batch_norm(
    features: Matrix, next_features: Matrix, scale: Vector, shift: Vector, eps: Number
) -> tuple[Matrix, Matrix]:
    """One layer of the target-free pass: (s,a) and (s',a') share their batch statistics.

    Both halves carry gradient here. It is stopped only at the critic's output, on the second half.
    """
    batch = [*features, *next_features]
    normalised = _normalised(batch, scale, shift, eps)
    return normalised[: len(features)], normalised[len(features) :]


@operator(
    inputs={
        "logits": Array("B E N", gradient=True),
        "next_logits": Array("B E N"),
        "rewards": Array("B"),
        "next_log_probs": Array("B"),
        **ENDING,
        "alpha": not_negative(0.2),
        **SUPPORT,
    },
    outputs={"loss": ""},
    reference=reference.target_free_loss,
    equation="loss = sum_e mean -m . log p_e,  m = project(r + gamma (1 - terminated) (Z' - alpha log pi'))",
    source="QDHUAC's critic, assembled from CrossQ's pass and XQC's loss (reconstructed)",
    axes={
        "B": Axis("row", (3, 17), 520),
        "E": Axis("critic", (2, 5), 10),
        "N": Axis("atom", (4, 14), 101, least=2),
    },
    constraints=(support_has_width,),
    conventions=(Convention("critics", {"sum": "summed, as in XQC", "mean": "averaged"}),),
    laws=laws.TARGET_FREE_LOSS,
    faults=faults.TARGET_FREE_LOSS,
)
def target_free_loss(
    logits: Sequence[Matrix],
    next_logits: Sequence[Matrix],
    rewards: Vector,
    next_log_probs: Vector,
    terminated: Sequence[bool],
    gamma: Number,
    alpha: Number,
    v_min: Number,
    v_max: Number,
    critics: str = "sum",
) -> Number:
    """The categorical loss of E critics, each with logits over N atoms from v_min to v_max.

    Z' is the next distribution of the critic whose mean is smallest, and `project` is that of
    `categorical_projection`. Where means tie, or differ only by rounding, any of those critics' distributions
    is accepted, and so is a mixture of them.
    """
    support = atoms(len(logits[0][0]), v_min, v_max)

    def row_loss(b: int) -> Number:
        returns = [
            rewards[b] + gamma * (1 - terminated[b]) * (z - alpha * next_log_probs[b]) for z in support
        ]
        least = min(map(nx.softmax, next_logits[b]), key=lambda probs: nx.dot(probs, support))
        target = projected(least, returns, v_min, v_max)
        losses = (-nx.dot(target, [x - nx.logsumexp(row) for x in row]) for row in logits[b])
        return nx.total(losses) if critics == "sum" else nx.mean(losses)

    return nx.mean(map(row_loss, range(len(rewards))))
