"""The fixed ladder of cases that every check climbs, and the random cases that follow it."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from rlspec.generate.space import Recipe
from rlspec.spec.hyperparameters import Count
from rlspec.spec.record import BATCH, Operator

# Every combination of the flags is tried on rows of up to this many steps, if the rows stay this few.
_PATTERN_STEPS = 4
_PATTERN_ROWS = 256
_SAMPLE_EVERY = 3
# Past this, libraries switch to algorithms that cancel, as torch.cdist does at 25.
_SWITCHING_SIZE = 32
# The longest axis on which counts, such as n, take their largest values.
_MOST_COUNTED = 130
_MOST_CORNERS = 64
_MOST_ENTRIES = 2500
# How far one plain case takes the batch, and any other axis.
_FAR_ROWS, _FAR = 1030, 520
# The length of two axes at once, in the quick profile and in the deep one.
_BROAD, _BROADEST = 40, 130
_HARD_TEXTURES = (
    "zero",
    "equal",
    "negative",
    "sparse",
    "tiny",
    "minute",
    "wide",
    "saturated",
    "large",
    "offset",
)


@dataclass(frozen=True)
class Ladder:
    """The recipes in the order that they run. They are the same for every seed.

    core    small and varied: most faults show here
    sample  the part of the core on which a function must match a known fault, for diagnosis to name it
    probed  those that are also run with rows moved, with strides, and between other calls
    deep    what the deep profile adds
    """

    core: tuple[Recipe, ...]
    rest: tuple[Recipe, ...]
    deep: tuple[Recipe, ...]
    sample: tuple[Recipe, ...]
    probed: frozenset[Recipe]

    def climbed(self, deep: bool) -> tuple[Recipe, ...]:
        return *self.core, *self.rest, *(self.deep if deep else ())


@cache
def ladder(operator: Operator) -> Ladder:
    rungs = _Rungs(operator)
    shapes, long = list(rungs.shapes()), list(rungs.long())
    core = (
        *shapes,
        *rungs.flags(),
        *rungs.patterns(1, 2),
        *rungs.bounds(),
        *rungs.corners(),
        *rungs.textures(),
    )
    rest = (
        *rungs.single_steps(),
        *rungs.patterns(*range(3, _PATTERN_STEPS + 1)),
        *rungs.bounds_together(),
        *rungs.outliers(),
        *rungs.one_hard_input(),
        *rungs.twins(),
        *rungs.corners_at_bounds(),
        *itertools.chain(*long),
        *rungs.far(),
        *rungs.broad(_BROAD),
        *(thorough := list(rungs.thorough())),
        *rungs.switched_off(),
        *rungs.spikes(deep=False),
        *rungs.long_runs(),
    )
    probed = frozenset((*shapes, *(variants[0] for variants in long), *thorough))
    return Ladder(core, rest, tuple(rungs.deep()), core[::_SAMPLE_EVERY], probed)


def random_recipes(operator: Operator, seed: int, count: int) -> Iterator[Recipe]:
    rng = np.random.default_rng(seed)
    for index in range(count):
        # Shapes repeat, since compiled code pays for each new one and a stale cache shows on a repeat.
        if index % 16 == 0:
            sizes = _random_sizes(operator, rng, stretched=index % 64 == 48)
        yield random_recipe(operator, sizes, rng)


def random_recipe(operator: Operator, sizes: Mapping[str, int], rng: Generator) -> Recipe:
    def any_of(options: tuple[str, ...]) -> str:
        return options[rng.integers(len(options))]

    textures = {name: any_of(array.domain.textures) for name, array in operator.arrays.items()}
    style = rng.random()
    if style < 0.3:
        textures |= dict.fromkeys(operator.floats, "plain")
    elif style < 0.55 and operator.floats:
        textures |= dict.fromkeys(operator.floats, textures[operator.floats[0]])
    return Recipe(
        sizes,
        textures,
        {name: domain.draw(rng) for name, domain in operator.hyperparameters.items()},
        seed=int(rng.integers(2**62)),
        twins=float(rng.choice([0, 2.0**-10, 2.0**-4])) if rng.random() < 0.08 else None,
        corners=tuple(corner for corner in operator.corners if rng.random() < 0.2),
    )


def _random_sizes(operator: Operator, rng: Generator, stretched: bool) -> dict[str, int]:
    axes = operator.input_axes
    sizes = {name: axis.least + int(rng.integers(min(6, axis.long[0]))) for name, axis in axes.items()}
    if stretched:
        name = list(axes)[rng.integers(len(axes))]
        most = max(axes[name].long[0], axes[name].long[-1] // 8)
        sizes = {other: max(axes[other].least, min(size, 3)) for other, size in sizes.items()}
        sizes[name] = int(rng.integers(max(axes[name].least, most // 8), most + 1))
    return sizes


class _Rungs:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.axes = operator.input_axes
        self.seeds = itertools.count()
        self.typical = {name: domain.typical for name, domain in operator.hyperparameters.items()}
        self.simple = {name: domain.simple[0] for name, domain in operator.hyperparameters.items()}
        # At the top of their ranges, discounts and traces carry a term along the whole axis.
        bounded = [item for item in operator.hyperparameters.items() if math.isfinite(item[1].high)]
        self.top = {name: domain.edges[-1] for name, domain in bounded}
        self.near = {name: domain.edges[-2:][0] for name, domain in bounded}
        # No two axes have one length, so that mixing them up cannot go unseen.
        lengths = [6] if len(self.axes) == 1 else [3, 5, 4, 2, *range(6, 6 + len(self.axes))]
        self.usual = self.sized(dict(zip(self.axes, lengths, strict=False)))

    def sized(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {name: max(sizes[name], axis.least) for name, axis in self.axes.items()}

    def rung(self, textures: Mapping[str, str] | None = None, **choices: Any) -> Recipe:
        sizes = self.sized(self.usual | choices.pop("sizes", {}))
        hyperparameters = self.typical | choices.pop("hyperparameters", {})
        return Recipe(sizes, textures or {}, hyperparameters, next(self.seeds), **choices)

    def flagged(self, texture: str) -> dict[str, str]:
        return dict.fromkeys(self.operator.flags, texture)

    def everywhere(self, texture: str) -> dict[str, str]:
        return {name: texture for name in self.operator.arrays if name not in self.operator.flags}

    def shapes(self) -> Iterator[Recipe]:
        yield self.rung()
        for size in (1, 2, 3):
            yield self.rung(sizes=dict.fromkeys(self.axes, size))
        if len(self.axes) > 1:
            for name in self.axes:
                yield self.rung(sizes={name: 1})
            yield self.rung(sizes=dict(zip(self.axes, reversed(self.usual.values()), strict=True)))

    def flags(self) -> Iterator[Recipe]:
        if self.operator.flags:
            yield self.rung(self.flagged("never"))
        for name in self.operator.flags:
            for texture in ("dense", "always", "last"):
                yield self.rung(self.flagged("never") | {name: texture})

    def patterns(self, *lengths: int) -> Iterator[Recipe]:
        layouts = {self.operator.arrays[name].axes for name in self.operator.flags}
        if len(layouts) != 1 or (axes := layouts.pop())[0] != BATCH or len(axes) > 2:
            return
        for length in lengths:
            rows = 2 ** (length * len(self.operator.flags))
            if rows <= _PATTERN_ROWS and (len(axes) == 2 or length == 1):
                sizes = dict(zip(axes, (rows, length), strict=False))
                yield self.rung(self.flagged("pattern"), sizes=dict.fromkeys(self.axes, 2) | sizes)

    def single_steps(self) -> Iterator[Recipe]:
        """Each pattern alone as well, for code that branches on whether any flag in the batch is set."""
        for recipe in self.patterns(1, 2):
            for first in range(recipe.sizes[BATCH]):
                alone = {**recipe.sizes, BATCH: self.axes[BATCH].least}
                yield replace(recipe, sizes=alone, first_pattern=first, seed=next(self.seeds))

    def bounds(self) -> Iterator[Recipe]:
        for name, domain in self.operator.hyperparameters.items():
            for value in domain.edges:
                yield self.rung(hyperparameters={name: value})

    def bounds_together(self) -> Iterator[Recipe]:
        domains = self.operator.hyperparameters
        ends = [
            dict.fromkeys((domain.edges[0], domain.edges[-1], domain.typical)) for domain in domains.values()
        ]
        for values in itertools.islice(itertools.product(*ends), _MOST_CORNERS):
            hyperparameters = dict(zip(domains, values, strict=True))
            yield self.rung(self.everywhere("wide"), hyperparameters=hyperparameters)
            for recipe in self.patterns(2):
                yield replace(recipe, hyperparameters=hyperparameters)
        # One sign and no zeros: sums neither cancel nor vanish, so a lost tail shows.
        for name, domain in domains.items():
            for value in domain.edges:
                yield self.rung(
                    self.everywhere("positive") | self.flagged("never"), hyperparameters={name: value}
                )

    def outliers(self) -> Iterator[Recipe]:
        for name, domain in self.operator.hyperparameters.items():
            for value in domain.outliers:
                for texture in ("plain", "wide", "minute") if math.isinf(domain.high) else ("plain",):
                    yield self.rung(self.everywhere(texture), hyperparameters={name: value})
            # A term that the lowest value should switch off shows if it is far larger than the rest.
            for input in self.operator.floats:
                yield self.rung({input: "huge"}, hyperparameters={name: domain.edges[0]})

    def textures(self) -> Iterator[Recipe]:
        arrays = (array for name, array in self.operator.arrays.items() if name not in self.operator.flags)
        for texture in dict.fromkeys(texture for array in arrays for texture in array.domain.textures[1:]):
            yield self.rung(self.everywhere(texture))
        yield self.rung(self.everywhere("grid"), hyperparameters=self.simple)

    def one_hard_input(self) -> Iterator[Recipe]:
        for name in self.everywhere("plain"):
            for texture in _HARD_TEXTURES:
                if texture in self.operator.arrays[name].domain.textures:
                    yield self.rung({name: texture})
            # A ratio of two inputs can overflow an index while neither does.
            yield self.rung(self.everywhere("tiny") | {name: "huge"})
            # Alone among zeros, an input is not drowned by the rounding of the others.
            yield self.rung(self.everywhere("zero") | {name: "plain"}, hyperparameters=self.simple)
            yield self.rung(self.everywhere("zero") | {name: "sparse"})

    def twins(self) -> Iterator[Recipe]:
        for texture, gap in (("plain", 0.0), ("plain", 2.0**-10), ("plain", 2.0**-4), ("saturated", 2.0**-8)):
            yield self.rung(self.everywhere(texture), twins=gap)

    def corners(self) -> Iterator[Recipe]:
        for corner in self.operator.corners:
            yield self.rung(corners=(corner,))
            yield self.rung(self.everywhere("grid"), hyperparameters=self.simple, corners=(corner,))

    def corners_at_bounds(self) -> Iterator[Recipe]:
        for corner in self.operator.corners:
            for recipe in self.bounds():
                yield replace(recipe, corners=(corner,))

    def long(self) -> Iterator[list[Recipe]]:
        middling = self.sized({name: axis.long[0] for name, axis in self.axes.items()})
        if len(self.axes) > 1 and math.prod(middling.values()) <= _MOST_ENTRIES:
            yield [self.rung(sizes=middling)]
        for name, axis in self.axes.items():
            for size in axis.long:
                yield list(self.stretched(name, size, longest=size == axis.long[-1]))

    def stretched(self, name: str, size: int, longest: bool) -> Iterator[Recipe]:
        sizes = dict.fromkeys(self.axes, 2) | {name: size}
        if name == BATCH:
            yield self.rung(sizes=sizes)
            return
        if longest:
            sizes |= {BATCH: 1}
        domains, top, near = self.operator.hyperparameters.items(), self.top, self.near
        yield self.rung(self.flagged("never"), sizes=sizes, hyperparameters=near)
        yield self.rung(self.flagged("blocks"), sizes=sizes)
        if longest and self.operator.flags:
            yield self.rung(self.flagged("inner"), sizes=sizes, hyperparameters=near)
        if size == next((x for x in self.axes[name].long if x > _SWITCHING_SIZE), self.axes[name].long[-1]):
            yield self.rung(self.everywhere("offset"), sizes=sizes)
        if size == max((x for x in self.axes[name].long if x <= _MOST_COUNTED), default=0):
            counts = {key: domain.edges[-1] for key, domain in domains if domain.python is int}
            yield from [self.rung(self.flagged("never"), sizes=sizes, hyperparameters=near | counts)] * bool(
                counts
            )
        if longest:
            yield self.rung(
                self.flagged("never") | self.everywhere("positive"), sizes=sizes, hyperparameters=top
            )
            half = (
                dict.fromkeys(top, 0.5) if all(0.5 in domain for key, domain in domains if key in top) else {}
            )
            yield self.rung(self.flagged("never"), sizes=sizes, hyperparameters=half)
            yield self.rung(self.everywhere("last") | self.flagged("rare"), sizes=sizes, hyperparameters=near)
            for corner in self.operator.corners:
                yield self.rung(sizes=sizes, hyperparameters=near, corners=(corner,))

    def far(self) -> Iterator[Recipe]:
        for name, axis in self.axes.items():
            if (size := min(axis.longest, _FAR_ROWS if name == BATCH else _FAR)) > axis.long[-1]:
                yield self.rung(sizes=dict.fromkeys(self.axes, 2) | {BATCH: 1, name: size})

    def switched_off(self) -> Iterator[Recipe]:
        """Each input far larger than the rest, with every hyperparameter at its lowest at once."""
        lowest = {name: domain.edges[0] for name, domain in self.operator.hyperparameters.items()}
        for name in self.operator.floats if len(lowest) > 1 else ():
            yield self.rung({name: "huge"}, hyperparameters=lowest)

    def spikes(self, deep: bool) -> Iterator[Recipe]:
        """One entry that stands out of many, as a sparse reward does. No other case has a large z-score."""
        for name, axis in self.axes.items():
            # The oracle's work is cubic in the states.
            quick = axis.long[0] if name == "S" else min(_MOST_COUNTED, axis.longest)
            size = max(quick, axis.long[-1]) if deep else quick
            for spike in (4.0, -4.0):
                sizes = dict.fromkeys(self.axes, 2) | {name: size}
                yield self.rung(self.flagged("never"), sizes=sizes, spike=spike)
        if not deep:
            # And one all but lost among the others, which a floor under a share would raise.
            yield self.rung(self.everywhere("positive"), hyperparameters=self.near, spike=2.0**-36)

    def long_runs(self) -> Iterator[Recipe]:
        """Cases that take many rounds, on which a cap on their number shows."""
        for name, domain in self.operator.hyperparameters.items():
            if isinstance(domain, Count) and domain.far:
                yield self.rung(self.everywhere("positive"), hyperparameters=self.top | {name: domain.far})
            # A solver's sweeps would take seconds at this gamma, so it meets it only in the deep profile.
            elif not (domain.closed[1] or self.operator.iterates) and "transitions" in self.operator.arrays:
                for value in domain.extremes[-1:]:
                    yield self.rung(self.everywhere("positive"), hyperparameters={name: value})
        if self.operator.iterates and "S" in self.axes:
            sizes = dict.fromkeys(self.axes, 2) | {"S": self.axes["S"].longest}
            for corner in self.operator.corners[:1]:
                yield self.rung(sizes=sizes, hyperparameters=self.near, corners=(corner,))

    def broad(self, size: int) -> Iterator[Recipe]:
        """Many long rows, on which a kernel may take another path than on either alone."""
        cheap = [name for name, axis in self.axes.items() if axis.longest >= _FAR_ROWS]
        if len(cheap) > 1:
            yield self.rung(sizes=dict.fromkeys(self.axes, 2) | {cheap[0]: size, cheap[1]: size + 1})

    def thorough(self) -> Iterator[Recipe]:
        yield self.rung(thorough=True)
        domains = self.operator.hyperparameters.items()
        if whole := {
            name: domain.whole for name, domain in domains if domain.python is float and domain.whole
        }:
            yield self.rung(hyperparameters=whole, thorough=True)

    def deep(self) -> Iterator[Recipe]:
        for name, domain in self.operator.hyperparameters.items():
            for value in domain.extremes:
                yield self.rung(self.everywhere("positive"), hyperparameters={name: value})
        for name, axis in self.axes.items():
            yield from self.stretched(name, axis.longest, longest=True)
        yield from self.broad(_BROADEST)
        yield from self.spikes(deep=True)
