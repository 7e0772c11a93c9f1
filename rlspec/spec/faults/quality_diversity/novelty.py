"""Dominated Novelty Search."""

import math
from typing import Any

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import quality_diversity as reference
from rlspec.reference.quality_diversity import dns_survivors, dominated_novelty
from rlspec.spec.record import Fault, Function, Kind, altered


def _scored(score: Function) -> Function:
    """score(the sorted distances to the competitors, k) replaces the mean of the k nearest."""

    def scores(fitness: Vector, descriptors: Matrix, k: int) -> Vector:
        rivals = ([j for j, f in enumerate(fitness) if f >= own and j != i] for i, own in enumerate(fitness))
        return [
            score(sorted(reference.distance(point, descriptors[j]) for j in others), k)
            if others
            else math.inf
            for point, others in zip(descriptors, rivals, strict=True)
        ]

    return scores


def _mean_of_the_distinct(distances: Vector, k: int) -> Number:
    apart = [x for x in distances if x > 0]
    return nx.mean(apart[:k]) if apart else math.inf


def _leader_scores_zero(**inputs: Any) -> Vector:
    return [0 if score == math.inf else score for score in dominated_novelty(**inputs)]


def _kept_by(keys: Function) -> Function:
    def survivors(capacity: int, **inputs: Any) -> Vector:
        scores = keys(**inputs)
        kept = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)[:capacity]
        return [int(i in kept) for i in range(len(scores))]

    return survivors


def _all_tied_at_the_cut(capacity: int, **inputs: Any) -> Vector:
    scores, survives = dominated_novelty(**inputs), dns_survivors(capacity=capacity, **inputs)
    cut = sorted(scores, reverse=True)[:capacity][-1]
    return [int(kept or score >= cut) for kept, score in zip(survives, scores, strict=True)]


DOMINATED_NOVELTY = (
    Fault(
        "weaker-compete",
        "the less fit compete",
        Kind.FORMULA,
        altered(dominated_novelty, fitness=lambda fitness: [-f for f in fitness]),
    ),
    Fault(
        "plain-novelty",
        "everyone competes",
        Kind.FORMULA,
        altered(dominated_novelty, fitness=lambda fitness: [0] * len(fitness)),
    ),
    Fault(
        "divided-by-k",
        "the sum is divided by k when there are fewer competitors",
        Kind.REDUCTION,
        _scored(lambda distances, k: nx.total(distances[:k]) / k),
    ),
    Fault(
        "squared-distances",
        "the distances are squared",
        Kind.FORMULA,
        _scored(lambda distances, k: nx.mean(x**2 for x in distances[:k])),
    ),
    Fault(
        "twins-taken-for-self",
        "a competitor with the same descriptor is taken for the individual itself",
        Kind.DEGENERATE,
        _scored(_mean_of_the_distinct),
    ),
    Fault("leader-scores-zero", "with no competitor the score is 0", Kind.DEGENERATE, _leader_scores_zero),
    Fault(
        "competes-with-itself",
        "each individual is its own nearest competitor",
        Kind.OPERAND,
        lambda fitness, descriptors, k: [
            0 if x == math.inf else x
            for x in _scored(lambda xs, k: nx.mean([0, *xs][:k]))(fitness, descriptors, k)
        ],
    ),
)

DNS_SURVIVORS = (
    Fault("fittest-survive", "the fittest survive", Kind.FORMULA, _kept_by(lambda fitness, **_: fitness)),
    Fault(
        "least-novel-survive",
        "the lowest scores survive",
        Kind.FORMULA,
        _kept_by(lambda **inputs: [-score for score in dominated_novelty(**inputs)]),
    ),
    Fault(
        "leader-ranks-last",
        "with no competitor it ranks last",
        Kind.DEGENERATE,
        _kept_by(_leader_scores_zero),
    ),
    Fault("over-capacity", "all that tie at the cut survive", Kind.DEGENERATE, _all_tied_at_the_cut),
)
