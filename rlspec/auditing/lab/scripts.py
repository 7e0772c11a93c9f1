"""The cases of an audit: where episodes end, and the numbers that are planted."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache

import numpy as np

from rlspec.spec.floats import NumpyArray

# Planted numbers repeat after this many states.
PERIOD = 509
# Planted numbers lie within 1/4 of zero, so that residuals stay where a Huber loss is quadratic.
_LEVELS, _DENOMINATOR = 32, 128
_LARGE, _HUGE, _FINE = 32.0, 8192.0, 0.987654321


class Size(StrEnum):
    SMALL = "small"
    # Values and rewards are large, but shaped by a potential, which leaves every residual small.
    SHAPED = "shaped"
    # The same, in the thousands, past any clamp that was meant as a safeguard.
    HUGE = "huge"
    LARGE = "large"
    # Rewards use all of float32's digits. Short fractions survive a cast to half precision.
    FINE = "fine"


# One letter a step: it goes on (.), terminates (T), times out (L), or does both (B).
_LETTERS = {"termination": "TB", "truncation": "LB", "both": "B"}
LADDER = (
    "..T..L..", ".L.B.T..", "T..L...B", "...L...T", "LT.B...L", "....T.B.", ".TL..B.L", "B...TT..",
    "..B.LL.T", "........",
)  # fmt: skip
_AFTERWARDS = "..T.L...B"
_GAMMAS, _LAMS = (0.5, 0.75, 0.5, 0.9375), (0.5, 1.0, 0.75, 0.25, 0.0)
_SIZES = [
    size
    for shaped in (Size.SHAPED, Size.HUGE)
    for size in (Size.SMALL, Size.SMALL, Size.SMALL, Size.LARGE, Size.SMALL, shaped, Size.FINE)
]
# Some cases are long, to wrap a ring whose capacity the agent chose for itself.
_LONG = {11: 21, 15: 43, 18: 75, 21: 150, 23: 300}
_LAP = 60
# In these long cases the first reward stands out, as a sparse one does. No other has a large z-score.
_SPIKES = {21: 8.0, 23: -8.0}
_LEAPING = (15, 18, 21)
_LONGEST_SHOWN = 43
# Of the cases with small numbers, these have ties and zeros.
_COINCIDING = (2, 4, 9, 11)
# For each action, the one whose values it has.
_TWINS = np.array([*[(0, 1, 2)] * 4, (0, 0, 2), (0, 1, 0), (0, 1, 1), (0, 0, 0)])


@dataclass(frozen=True)
class Script:
    """One case.

    wraps        the capacity that the lab offers is less than the steps
    interrupted  the steps come in two rollouts
    hostile      every move of a policy is a bad one, so that a line search must reject its step
    coincides    half of the rewards are zero, and actions and critics often tie
    leaps        a policy jumps so far that its ratios pass a dual clip
    spike        added to the reward of the first step
    """

    seed: int
    ends: str
    gamma: float
    lam: float
    size: Size = Size.SMALL
    wraps: bool = False
    interrupted: bool = False
    hostile: bool = False
    coincides: bool = False
    leaps: bool = False
    spike: float = 0.0
    without: tuple[str, ...] = ()

    def flags(self, env: int, step: int) -> tuple[bool, bool]:
        """(terminated, truncated). Environments are out of phase, and episodes still end past the script."""
        length = len(self.ends)
        at = step + 3 * env
        letter = self.ends[at % length] if step < length else _AFTERWARDS[(at - length) % len(_AFTERWARDS)]
        if any(letter in _LETTERS[name] for name in self.without):
            return False, False
        return letter in "TB", letter in "LB"

    @property
    def magnitude(self) -> float:
        return _LARGE if self.size is Size.LARGE else 1.0

    def planted(self, name: str, shape: tuple[int, ...] = ()) -> NumpyArray:
        """[PERIOD, *shape] short binary fractions. None is zero, and no two actions of a state tie."""
        return _planted(self.seed, name, shape)

    def with_tied_critics(self, values: NumpyArray, shared_name: str) -> NumpyArray:
        """In some states, `values` gives way to those that all who name `shared_name` get."""
        tied = self._dice("critics", 4).reshape(-1, *[1] * (values.ndim - 1)) == 0
        return np.where(tied, self.planted(shared_name, values.shape[1:]), values)

    def with_tied_actions(self, values: NumpyArray) -> NumpyArray:
        """The same actions tie in every table, so that each way to break a tie gives one target."""
        return np.asarray(values[np.arange(PERIOD)[:, None], _TWINS[self._dice("twins", len(_TWINS))]])

    def importance(self) -> NumpyArray:
        return 0.625 + 1.5 * self.planted("importance")

    def allowed(self, actions: int) -> NumpyArray:
        """[PERIOD, actions]. A state allows any number of actions, from one to all."""
        ranks = self.planted("mask", (actions,))
        return np.asarray((ranks > 0) | (ranks == ranks.max(axis=1, keepdims=True)))

    @cached_property
    def potentials(self) -> NumpyArray:
        reach = {Size.SHAPED: _LARGE, Size.HUGE: _HUGE}.get(self.size, 0.0)
        return np.round(self.planted("potential") * reach)

    def reward(self, number: int, state: int, next_state: int, terminated: bool) -> float:
        """Of the step with this `number`."""
        there = 0.0 if terminated else self.gamma * self.potentials[next_state % PERIOD]
        own = self._unshaped[state % PERIOD] + self.spike * (number == 0)
        return float(np.float32(own + (self.potentials[state % PERIOD] - there)))

    @cached_property
    def _unshaped(self) -> NumpyArray:
        rewards = self.planted("reward") * (_FINE if self.size is Size.FINE else self.magnitude)
        return np.where(self._dice("zeros", 2), rewards, 0.0) if self.coincides else rewards

    def _dice(self, name: str, sides: int) -> NumpyArray:
        return _generator(self.seed, name).integers(sides, size=PERIOD)

    def __str__(self) -> str:
        ends = self.ends if len(self.ends) <= _LONGEST_SHOWN else f"{self.ends[:_LONGEST_SHOWN]} and so on"
        return (
            f"lab.steps = {len(self.ends)}, lab.gamma = {self.gamma}, lab.seed = {self.seed} and the ends "
            f"{ends} (T terminates, L times out, B does both)"
        )


def _generator(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


@lru_cache(maxsize=256)
def _planted(seed: int, name: str, shape: tuple[int, ...]) -> NumpyArray:
    rng = _generator(seed, name)
    width = shape[0] if shape else 1
    # Each action draws from its own residue class.
    classes = rng.random((PERIOD, width)).argsort(axis=1).reshape(PERIOD, *shape[:1], *[1] * len(shape[1:]))
    levels = rng.integers(0, max(_LEVELS // width, 1), (PERIOD, *shape)) * width + classes + 1
    return np.asarray(levels * rng.choice((-1, 1), levels.shape) / _DENOMINATOR)


def scripts(seed: int, steps: int, span: int, without: tuple[str, ...]) -> Iterator[Script]:
    """A fixed ladder, then random cases without end. Some episodes outlast a window of `span` steps."""
    rng = np.random.default_rng(seed)
    for case in itertools.count():
        ends = LADDER[case] if case < len(LADDER) else ""
        if span > 3 and case % 3 == 2:
            ends = "." * span + ends
        length = max(steps, len(ends), _LONG.get(case % _LAP, 0), span + 2)
        ends += "".join(rng.choice(list(".TLB"), length - len(ends), p=(0.6, 0.15, 0.15, 0.1)))
        yield Script(
            int(rng.integers(2**31)),
            ends,
            _GAMMAS[case % len(_GAMMAS)],
            _LAMS[case % len(_LAMS)],
            _SIZES[case % len(_SIZES)],
            wraps=case % 3 == 1,
            interrupted=case % 2 == 1,
            hostile=case % 4 == 2,
            coincides=case % len(_SIZES) in _COINCIDING,
            leaps=case % _LAP in _LEAPING,
            spike=_SPIKES.get(case % _LAP, 0.0),
            without=without,
        )
