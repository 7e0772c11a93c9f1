"""Exploration, network heads, priorities and target updates."""

from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import q_learning as reference
from rlspec.spec.faults.common import mapped, mirrored
from rlspec.spec.record import Fault, Function, Kind, altered


def _policy(share: Function) -> Function:
    """share(whether the action is a best one, how many are, how many actions, epsilon)."""
    return lambda q, epsilon: [
        [share(x == max(row), row.count(max(row)), len(row), epsilon) for x in row] for row in q
    ]


def _dueling(baseline: Function) -> Function:
    return lambda values, advantages: [
        [value + x - baseline(advantages, row, a) for a, x in enumerate(row)]
        for value, row in zip(values, advantages, strict=True)
    ]


def _batch_mean(values: Vector, advantages: Matrix) -> Any:
    mean = nx.mean(x for row in advantages for x in row)
    return _dueling(lambda *_: mean)(values, advantages)


def _noise_fault(name: str, description: str, change: Function) -> Fault:
    return Fault(
        name,
        description,
        Kind.FORMULA,
        mapped(reference.noisy_linear, input_noise=change, output_noise=change),
    )


def _powers(priorities: Vector, alpha: Number) -> Vector:
    return [nx.power(priority, alpha) for priority in priorities]


def _raw_weights(probabilities: Vector, indices: Vector, beta: Number) -> Vector:
    return [nx.power(len(probabilities) * probabilities[index], -beta) for index in indices]


def _over_the_smallest_weight(probabilities: Vector, indices: Vector, beta: Number) -> Vector:
    return [nx.power(max(probabilities) / probabilities[index], beta) for index in indices]


_polyak = reference.polyak_update

EPSILON_GREEDY = (
    Fault(
        "greedy-not-explored",
        "the best action gets 1 - epsilon, and the others share epsilon",
        Kind.FORMULA,
        _policy(lambda best, ties, n, epsilon: (1 - epsilon) / ties if best else epsilon / (n - ties)),
    ),
    Fault(
        "mass-lost",
        "the best action gets 1 - epsilon, and the others epsilon / A",
        Kind.FORMULA,
        _policy(lambda best, ties, n, epsilon: (1 - epsilon) / ties if best else epsilon / n),
    ),
    Fault(
        "ties-not-shared",
        "each tied best action gets all of 1 - epsilon",
        Kind.DEGENERATE,
        _policy(lambda best, ties, n, epsilon: (1 - epsilon) * best + epsilon / n),
    ),
    mirrored(reference.epsilon_greedy, "epsilon"),
)

DUELING_Q = (
    Fault("no-baseline", "nothing is subtracted from the advantages", Kind.FORMULA, _dueling(lambda *_: 0)),
    Fault("batch-mean", "the mean runs over the whole batch", Kind.SHAPE, _batch_mean),
    Fault(
        "mean-over-rows",
        "the mean runs over the batch, not over the actions",
        Kind.SHAPE,
        _dueling(lambda table, row, a: nx.mean(other[a] for other in table)),
    ),
    Fault(
        "mean-detached",
        "the mean advantage is detached",
        Kind.GRADIENT,
        _dueling(lambda table, row, a: nx.stop_gradient(nx.mean(row))),
    ),
)

NOISY_LINEAR = (
    _noise_fault("raw-noise", "the noise is used without f", lambda e: e * abs(e)),
    _noise_fault("sign-lost", "f is sqrt|e|, without the sign", abs),
    Fault(
        "quiet-bias",
        "the bias has no noise",
        Kind.FORMULA,
        altered(reference.noisy_linear, bias_scale=lambda bias_scale: [0] * len(bias_scale)),
    ),
    Fault(
        "scale-detached",
        "the weights' scale is detached, so it never learns",
        Kind.GRADIENT,
        mapped(reference.noisy_linear, weight_scale=nx.stop_gradient),
    ),
)

PRIORITY_PROBABILITIES = (
    Fault(
        "alpha-ignored",
        "alpha is ignored",
        Kind.FORMULA,
        altered(reference.priority_probabilities, alpha=lambda: 1),
    ),
    Fault(
        "alpha-twice",
        "alpha is applied twice",
        Kind.FORMULA,
        altered(reference.priority_probabilities, priorities=_powers),
    ),
    Fault(
        "raw-total",
        "the powers are divided by the sum of the raw priorities",
        Kind.REDUCTION,
        lambda priorities, alpha: [x / nx.total(priorities) for x in _powers(priorities, alpha)],
    ),
    Fault(
        "last-slot-left-out",
        "the last item is left out of the total, and is never drawn",
        Kind.OPERAND,
        lambda priorities, alpha: (
            [*reference.priority_probabilities(priorities[:-1], alpha), 0] if len(priorities) > 1 else [1]
        ),
    ),
)

PRIORITY_WEIGHTS = (
    Fault("not-normalised", "the weights are not divided by the largest", Kind.REDUCTION, _raw_weights),
    Fault(
        "smallest-normalises", "the likeliest item sets the scale", Kind.REDUCTION, _over_the_smallest_weight
    ),
    Fault(
        "beta-ignored", "beta is ignored", Kind.FORMULA, altered(reference.priority_weights, beta=lambda: 1)
    ),
    Fault(
        "exponent-sign",
        "the exponent is +beta, so likely items weigh more",
        Kind.FORMULA,
        mapped(reference.priority_weights, probabilities=lambda p: 1 / p),
    ),
)

POLYAK_UPDATE = (
    mirrored(_polyak, "tau"),
    Fault("never-moves", "the target does not change", Kind.STATE, altered(_polyak, tau=lambda: 0)),
    Fault("follows-at-once", "the target is the online network", Kind.STATE, altered(_polyak, tau=lambda: 1)),
    Fault(
        "no-decay",
        "tau online is added, and the target is not shrunk",
        Kind.FORMULA,
        altered(
            _polyak,
            online_params=lambda online_params, target_params: nx.each(
                lambda a, b: a + b, online_params, target_params
            ),
        ),
    ),
)
