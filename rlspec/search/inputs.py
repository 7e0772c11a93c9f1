"""What a claim may take beside an MDP: policies, logs, features and plain arrays.

The search holds each as nested tuples of Fractions, and `present` turns that into what the claim sees.
"""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from rlspec.generate.mdp_shrinking import Companion
from rlspec.generate.mdps import normalised
from rlspec.mdp import MDP
from rlspec.mdp.numbers import ONE, Number, named_exact
from rlspec.search.numbers import draw_number, nudge_distribution, nudge_number, simple_numbers

Sizes = Mapping[str, int]
MDP_AXES = ("S", "A")


class Input:
    """An array whose innermost parts, a number or a row of probabilities, are drawn one at a time."""

    @property
    def axes(self) -> tuple[str, ...]:
        """The axes outside one part."""
        raise NotImplementedError

    def free_axes(self, max_size: int) -> dict[str, range]:
        """The lengths of the axes that the MDP does not fix."""
        return {}

    def simple_parts(self, sizes: Sizes) -> Sequence[Any]:
        raise NotImplementedError

    def draw_part(self, rng: random.Random, sizes: Sizes, grain: int) -> Any:
        raise NotImplementedError

    def nudge_part(self, rng: random.Random, part: Any) -> Any:
        raise NotImplementedError

    def admits_part(self, part: Any) -> bool:
        raise NotImplementedError

    def companion(self, value: Any) -> Companion:
        raise NotImplementedError

    def present(self, value: Any, mdp: MDP) -> Any:
        return value

    def lengths(self, sizes: Sizes) -> list[int]:
        return [int(axis) if axis.isdecimal() else sizes[axis] for axis in self.axes]

    def count_simple(self, sizes: Sizes) -> int:
        return int(len(self.simple_parts(sizes)) ** math.prod(self.lengths(sizes)))

    def simple(self, sizes: Sizes) -> Sequence[Any]:
        values = self.simple_parts(sizes)
        for length in reversed(self.lengths(sizes)):
            values = list(product(values, repeat=length))
        return values

    def draw(self, rng: random.Random, sizes: Sizes) -> Any:
        grain = rng.choice((0, 1, 1, 2, 10))

        def nested(lengths: list[int]) -> Any:
            if not lengths:
                return self.draw_part(rng, sizes, grain)
            return tuple(nested(lengths[1:]) for _ in range(lengths[0]))

        return nested(self.lengths(sizes))

    def nudge(self, rng: random.Random, value: Any, depth: int = 0) -> Any:
        if depth == len(self.axes):
            return self.nudge_part(rng, value)
        at = rng.randrange(len(value))
        return (*value[:at], self.nudge(rng, value[at], depth + 1), *value[at + 1 :])

    def parts(self, value: Any, depth: int = 0) -> Iterator[Any]:
        if depth == len(self.axes):
            yield value
        else:
            for member in value:
                yield from self.parts(member, depth + 1)

    def admits(self, value: Any) -> bool:
        return all(map(self.admits_part, self.parts(value)))


@dataclass(frozen=True)
class Numbers(Input):
    """A number, or an array with `shape` such as "S A", "N" or "N 2". Both bounds are included.

    S and A are the MDP's states and actions. Any other name is an axis of `shortest` or more entries,
    shared by the inputs that name it. Entries are Fractions, or ints if `whole`.
    """

    shape: str = ""
    low: Number = -4
    high: Number = 4
    whole: bool = False
    shortest: int = 1

    def __post_init__(self) -> None:
        low, high = self.bounds
        if low > high:
            raise ValueError(f"no {'whole ' * self.whole}number lies between {self.low} and {self.high}")
        if any(
            axis in MDP_AXES and self.axes[: i + 1] != MDP_AXES[: i + 1] for i, axis in enumerate(self.axes)
        ):
            raise ValueError(f'a shape that has S or A starts with "S" or "S A", and {self.shape!r} does not')
        if self.shortest < 1 or "0" in self.axes:
            raise ValueError("an axis needs at least one entry")

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return tuple(self.shape.split())

    @cached_property
    def bounds(self) -> tuple[Fraction, Fraction]:
        low, high = named_exact(self.low, "low"), named_exact(self.high, "high")
        return (Fraction(math.ceil(low)), Fraction(math.floor(high))) if self.whole else (low, high)

    def free_axes(self, max_size: int) -> dict[str, range]:
        names = [axis for axis in self.axes if axis not in MDP_AXES and not axis.isdecimal()]
        return dict.fromkeys(names, range(self.shortest, max(self.shortest, max_size) + 1))

    def simple_parts(self, sizes: Sizes) -> Sequence[Fraction]:
        return simple_numbers(*self.bounds)

    def draw_part(self, rng: random.Random, sizes: Sizes, grain: int) -> Fraction:
        return draw_number(rng, *self.bounds, min(grain, 1) if self.whole else grain)

    def nudge_part(self, rng: random.Random, part: Fraction) -> Fraction:
        return self.draw_part(rng, {}, 1) if self.whole else nudge_number(rng, part, *self.bounds)

    def admits_part(self, part: Fraction) -> bool:
        return self.bounds[0] <= part <= self.bounds[1] and not (self.whole and part.denominator > 1)

    def companion(self, value: Any) -> Companion:
        free = tuple(axis if axis in self.free_axes(1) else None for axis in self.axes)
        return Companion(
            value, "pairs" if "A" in self.axes else "states" if "S" in self.axes else "free", free
        )

    def present(self, value: Any, mdp: MDP) -> Any:
        if not self.whole:
            return value
        return (
            tuple(self.present(member, mdp) for member in value) if isinstance(value, tuple) else int(value)
        )


@dataclass(frozen=True)
class Distribution(Input):
    """Probabilities along one named axis."""

    axis: str = "N"
    shortest: int = 1
    full_support: bool = False

    @property
    def axes(self) -> tuple[str, ...]:
        return ()

    def free_axes(self, max_size: int) -> dict[str, range]:
        if self.axis in MDP_AXES or not self.axis.isidentifier():
            raise ValueError(f"a Distribution's axis is a name other than S and A, not {self.axis!r}")
        return Numbers(self.axis, shortest=self.shortest).free_axes(max_size)

    def simple_parts(self, sizes: Sizes) -> Sequence[Any]:
        size = sizes[self.axis]
        certain = [tuple(Fraction(i == j) for j in range(size)) for i in range(size)]
        return list(filter(self.admits_part, dict.fromkeys([*certain, (Fraction(1, size),) * size])))

    def draw_part(self, rng: random.Random, sizes: Sizes, grain: int) -> Any:
        if not grain:
            return rng.choice(self.simple_parts(sizes))
        choices = (1, 1, 2, 3) if grain == 1 else (1, 2, 9, 99) if grain == 2 else range(1, 11)
        weights = [
            rng.choice(choices) * (self.full_support or rng.random() < 0.7) for _ in range(sizes[self.axis])
        ]
        return normalised(weights) if any(weights) else self.draw_part(rng, sizes, 0)

    def nudge_part(self, rng: random.Random, part: Any) -> Any:
        return nudge_distribution(rng, part)

    def admits_part(self, part: Any) -> bool:
        return not self.full_support or all(part)

    def companion(self, value: Any) -> Companion:
        return Companion(value, "distribution", (self.axis,))


@dataclass(frozen=True, kw_only=True)
class _PerState(Distribution):
    @property
    def axes(self) -> tuple[str, ...]:
        return ("S",)

    def free_axes(self, max_size: int) -> dict[str, range]:
        return {}

    def companion(self, value: Any) -> Companion:
        return Companion(value, "full_support_policy" if self.full_support else "policy")


class Policy(_PerState):
    """Action probabilities [S][A]."""

    def __init__(self, *, full_support: bool = False) -> None:
        super().__init__("A", full_support=full_support)


class Actions(Policy):
    """A deterministic policy, as one action for each state."""

    def __init__(self) -> None:
        super().__init__()

    def draw_part(self, rng: random.Random, sizes: Sizes, grain: int) -> Any:
        return super().draw_part(rng, sizes, 0)

    def nudge_part(self, rng: random.Random, part: Any) -> Any:
        return tuple(rng.sample(part, len(part)))

    def admits_part(self, part: Any) -> bool:
        return ONE in part

    def present(self, value: Any, mdp: MDP) -> tuple[int, ...]:
        return tuple(row.index(ONE) for row in value)


class Step(NamedTuple):
    state: int
    action: int
    reward: Fraction
    next_state: int
    terminated: bool
    truncated: bool


class Log(Numbers):
    """Up to `max_steps` Steps that the MDP can produce, as whole episodes from its start.

    It is held as a tape of choices, so that it stays a possible log while the MDP shrinks.
    """

    _CHOICES = 12
    max_steps: int

    def __init__(self, max_steps: int = 8) -> None:
        if max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, not {max_steps}")
        super().__init__("steps 4", 0, self._CHOICES - 1, whole=True)
        vars(self)["max_steps"] = max_steps

    def free_axes(self, max_size: int) -> dict[str, range]:
        return super().free_axes(self.max_steps)

    def present(self, value: Any, mdp: MDP) -> tuple[Step, ...]:
        starts, state = [s for s, p in enumerate(mdp.start) if p], None
        steps: list[Step] = []
        for start, action, pick, cut in (map(int, choices) for choices in value):
            state = starts[start % len(starts)] if state is None else state
            row = mdp.outcomes[state][action % mdp.n_actions]
            _, reached, reward, over = row[pick % len(row)]
            truncated = not over and (cut >= self._CHOICES - 2 or len(steps) == len(value) - 1)
            steps.append(Step(state, action % mdp.n_actions, reward, reached, over, truncated))
            state = None if over or truncated else reached
        return tuple(steps)
