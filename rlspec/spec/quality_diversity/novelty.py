"""Dominated Novelty Search."""

import math

import numpy as np

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector
from rlspec.reference import quality_diversity as reference
from rlspec.spec.choices import surely_less
from rlspec.spec.faults.quality_diversity import novelty as faults
from rlspec.spec.floats import NumpyArray
from rlspec.spec.hyperparameters import Count, Interval
from rlspec.spec.laws import quality_diversity as laws
from rlspec.spec.record import Array, Axis, Convention, Inputs
from rlspec.spec.registry import operator

__all__ = ["dns_survivors", "dominated_novelty"]


POPULATION: dict[str, Array | Interval] = {
    "fitness": Array("N"),
    "descriptors": Array("N D"),
    "k": Count(1, math.inf, typical=3),
}
STRICTLY_FITTER = Convention(
    "strictly_fitter",
    {
        False: "equals compete, as in the authors' code, QDax and pyribs",
        True: "only the strictly fitter compete, as pyribs's docstring has it",
    },
)
_DNS_SOURCE = "Bahlous-Boldi et al. 2025, as pyribs 0.12.2 computes it"


def tied_leaders(fitness: NumpyArray, descriptors: NumpyArray) -> Inputs:
    """The two fittest are tied, and close together."""
    best, second = np.argsort(-fitness)[[0, min(1, len(fitness) - 1)]]
    moved = descriptors.copy()
    moved[second] = descriptors[best] + 1 / 16
    return {"fitness": np.minimum(fitness, fitness[second]), "descriptors": moved}


def shared_descriptors(descriptors: NumpyArray) -> Inputs:
    """Pairs of individuals have one descriptor."""
    return {"descriptors": descriptors[np.arange(len(descriptors)) // 2 * 2]}


def distance(first: Vector, second: Vector) -> Number:
    return nx.sqrt(nx.total((x - y) ** 2 for x, y in zip(first, second, strict=True)))


def keeps_the_most_novel(
    result: Vector,
    fitness: Vector,
    descriptors: Matrix,
    k: int,
    capacity: int,
    protect_leader: bool = True,
    strictly_fitter: bool = False,
) -> str | None:
    """Equal scores may fall either side of the cut, and any one of tied leaders may be protected."""
    kept, dropped = ([i for i, flag in enumerate(result) if flag == side] for side in (1, 0))
    if len(kept) + len(dropped) < len(result):
        return "it is not a mask"
    if len(kept) != min(capacity, len(result)):
        return f"it keeps {len(kept)}, not {min(capacity, len(result))}"
    if not dropped:
        return None
    scores, best = reference.dominated_novelty(fitness, descriptors, k, strictly_fitter), max(fitness)
    if protect_leader:
        if not (leaders := [i for i in kept if fitness[i] == best]):
            return "the best fitness is lost"
        kept.remove(min(leaders, key=scores.__getitem__))
    rival = max(dropped, key=scores.__getitem__)
    outscored = (
        f"it keeps {i}, but drops {rival} with a higher score"
        for i in kept
        if surely_less(scores[i], scores[rival])
    )
    return next(outscored, None)


@operator(
    inputs=POPULATION,
    outputs={"scores": "N"},
    reference=reference.dominated_novelty,
    equation="score_i = mean of the k smallest |d_i - d_j| over j != i with f_j >= f_i, or +inf",
    source=_DNS_SOURCE,
    axes={"N": Axis("individual", (17, 130), 520)},
    corners=(tied_leaders, shared_descriptors),
    conventions=(STRICTLY_FITTER,),
    laws=laws.DOMINATED_NOVELTY,
    faults=faults.DOMINATED_NOVELTY,
)
def dominated_novelty(fitness: Vector, descriptors: Matrix, k: int, strictly_fitter: bool = False) -> Vector:
    """The mean distance to the k nearest others that are at least as fit, or to as many as there are."""

    def score(i: int) -> Number:
        rivals = (
            j for j, f in enumerate(fitness) if (f > fitness[i] if strictly_fitter else f >= fitness[i])
        )
        distances = sorted(distance(descriptors[i], descriptors[j]) for j in rivals if j != i)
        return nx.mean(distances[:k]) if distances else nx.constant(math.inf)

    return list(map(score, range(len(fitness))))


@operator(
    inputs={**POPULATION, "capacity": Count(1, math.inf, typical=2)},
    outputs={"survives": "N"},
    reference=reference.dns_survivors,
    predicate=keeps_the_most_novel,
    equation="keep one of the fittest, and the capacity - 1 others with the highest dominated novelty",
    source=_DNS_SOURCE + ", with one leader protected",
    axes={"N": Axis("individual", (17, 40), 260)},
    corners=(tied_leaders, shared_descriptors),
    conventions=(
        Convention(
            "protect_leader",
            {
                True: "one of the fittest survives",
                False: "the published selection, which can evict all tied leaders",
            },
        ),
        STRICTLY_FITTER,
    ),
    laws=laws.DNS_SURVIVORS,
    faults=faults.DNS_SURVIVORS,
)
def dns_survivors(
    fitness: Vector,
    descriptors: Matrix,
    k: int,
    capacity: int,
    protect_leader: bool = True,
    strictly_fitter: bool = False,
) -> Vector:
    """A mask of who survives Dominated Novelty Search. Parents and offspring are scored together, once."""
    scores = dominated_novelty.definition(fitness, descriptors, k, strictly_fitter)
    everyone = range(len(fitness))
    leader = max(everyone, key=lambda i: (fitness[i], scores[i])) if protect_leader else None
    kept = sorted(everyone, key=lambda i: (i == leader, scores[i]), reverse=True)[:capacity]
    return [int(i in kept) for i in everyone]
