"""What an array input may hold.

A domain draws arrays in a few named textures, moves any array to its nearest member, and offers simpler
members to the shrinker. Generation, validation and shrinking need nothing else.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from rlspec.spec.floats import Format, NumpyArray

type Shape = tuple[int, ...]
type Sizes = Mapping[str, int]


class Domain(ABC):
    # Every domain has "plain", and draws it when asked for a texture that it lacks.
    textures: ClassVar[tuple[str, ...]] = ("plain",)
    dtype: ClassVar[type] = np.float64
    # Whether membership is a matter of whole rows along the last axis.
    by_row: ClassVar[bool] = False

    @abstractmethod
    def draw(self, rng: Generator, shape: Shape, texture: str, sizes: Sizes) -> NumpyArray: ...

    @abstractmethod
    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray: ...

    @abstractmethod
    def simpler(self, part: NumpyArray) -> Iterator[NumpyArray]:
        """Replacements for some entries or rows, the simplest first."""

    def take(self, array: NumpyArray, axes: tuple[str, ...], axis: str, kept: NumpyArray) -> NumpyArray:
        """`array` once `axis` is cut down to the positions `kept`."""
        for position, name in enumerate(axes):
            if name == axis:
                array = array.take(kept, axis=position)
        return array


def _own_scale_by_row(x: NumpyArray, rng: Generator) -> NumpyArray:
    return np.ldexp(x, rng.integers(-8, 9, x.shape[:1] + (1,) * (x.ndim - 1)))


# Each starts from numbers of either sign and of size 1/4 to 4, all different: zeros hide most faults.
_REAL_TEXTURES: dict[str, Callable[[NumpyArray, Generator], NumpyArray]] = {
    "plain": lambda x, rng: x,
    "grid": lambda x, rng: np.round(x) / 2 + 0.0,
    "positive": lambda x, rng: np.abs(x),
    "negative": lambda x, rng: -np.abs(x),
    "equal": lambda x, rng: np.full_like(x, x.flat[0]),
    "zero": lambda x, rng: np.zeros_like(x),
    "sparse": lambda x, rng: np.where(rng.random(x.shape) < 0.3, x, 0.0),
    "small": lambda x, rng: x / 16,
    "tiny": lambda x, rng: x * 2.0**-16,
    "minute": lambda x, rng: x * 2.0**-24,
    "vanishing": lambda x, rng: x * 2.0**-32,
    "wide": lambda x, rng: x * 5,
    "saturated": lambda x, rng: x * 30,
    "large": lambda x, rng: x * 2.0**10,
    "huge": lambda x, rng: x * 2.0**22,
    "offset": lambda x, rng: x + math.copysign(1000, x.flat[0]),
    "mixed": lambda x, rng: x * 2.0 ** rng.integers(-10, 11, x.shape),
    "rows": _own_scale_by_row,
}


@dataclass(frozen=True)
class Real(Domain):
    """Real numbers in [low, high]."""

    low: float = -math.inf
    high: float = math.inf

    textures = tuple(_REAL_TEXTURES)

    def draw(self, rng: Generator, shape: Shape, texture: str, sizes: Sizes) -> NumpyArray:
        x = rng.uniform(-3.75, 3.75, shape)
        x = _REAL_TEXTURES[texture](x + np.copysign(0.25, x), rng)
        if self.high - self.low <= 8:
            share = (x + 1) / 2 if texture in ("grid", "zero") else (x + 4) / 8
            return self.low + share * (self.high - self.low)
        if self.low >= 0:
            return self.low + np.abs(x)
        return self.high - np.abs(x) if self.high <= 0 else x

    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray:
        low, high = max(self.low, -format.largest), min(self.high, format.largest)
        rounded = format.round(np.fmin(np.fmax(array, low), high))
        if math.isinf(self.low) and math.isinf(self.high):
            return rounded
        # A bound that the format cannot hold may have rounded outward.
        inward = (rounded < low) * 2.0 - (rounded > high) * 2.0
        return format.round(rounded + inward * format.roundoff * np.abs(rounded))

    def simpler(self, part: NumpyArray) -> Iterator[NumpyArray]:
        yield np.zeros_like(part)
        yield np.ones_like(part)
        yield np.sign(part)
        yield np.round(part) + 0.0
        significand, exponent = np.frexp(part)
        yield np.ldexp(np.sign(significand), exponent // 2)
        for bits in (1, 2, 4, 8, 12):
            yield np.ldexp(np.round(significand * 2**bits), exponent - bits)

    def __str__(self) -> str:
        low, high = math.isfinite(self.low), math.isfinite(self.high)
        interval = f"{'[' if low else '('}{self.low:g}, {self.high:g}{']' if high else ')'}"
        return f"real, in {interval}" if low or high else "real"


@dataclass(frozen=True)
class Weights(Real):
    """Rows of numbers that are not negative and not all zero."""

    low: float = 0.0

    # Their scale has no effect, and "tiny" shows any floor under their sum that could matter.
    textures = tuple(name for name in Real.textures if name not in ("minute", "vanishing"))

    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray:
        array = super().nearest(array, format, sizes)
        array[..., 0] += ~array.any(axis=-1)
        return array

    def __str__(self) -> str:
        return "not negative, with a positive sum along the last axis"


def _one_hot(positions: NumpyArray, size: int) -> NumpyArray:
    return np.asarray(np.arange(size) == np.asarray(positions)[..., None], dtype=np.float64)


@dataclass(frozen=True)
class Simplex(Domain):
    """Rows of probabilities that sum to exactly 1 in the format under test."""

    positive: bool = False

    textures = ("plain", "grid", "equal", "sparse", "zero", "mixed", "saturated", "minute")
    by_row = True

    def draw(self, rng: Generator, shape: Shape, texture: str, sizes: Sizes) -> NumpyArray:
        size = shape[-1]
        if texture in ("zero", "saturated", "minute", "grid"):
            picks = rng.multinomial(4 if texture == "grid" else 1, [1 / size] * size, shape[:-1])
            return picks + rng.random(shape) * {"saturated": 2.0**-10, "minute": 2.0**-15}.get(texture, 0)
        weights = Weights().draw(rng, shape, texture, sizes)
        certain = _one_hot(rng.integers(size, size=shape[:-1]), size)
        return np.asarray(weights + ~weights.any(axis=-1, keepdims=True) * certain)

    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray:
        # Multiples of one power of two add without rounding, in any order.
        whole = 2.0 ** min(format.bits, 50)
        weights = Weights().nearest(array, format, sizes)
        counts = np.floor(weights / weights.sum(axis=-1, keepdims=True) * whole)
        rows = np.maximum(counts, self.positive).reshape(-1, array.shape[-1])
        rows[np.arange(len(rows)), rows.argmax(axis=1)] += whole - rows.sum(axis=1)
        return np.asarray(np.maximum(rows, self.positive).reshape(array.shape) / whole)

    def simpler(self, part: NumpyArray) -> Iterator[NumpyArray]:
        size = part.shape[-1]
        yield _one_hot(part.argmax(axis=-1), size)
        for row in np.eye(min(size, 4), size):
            yield np.broadcast_to(row, part.shape)
        for whole in (2, 4, 8, 64):
            reached = np.round(part.cumsum(axis=-1) * whole)
            yield np.diff(reached, axis=-1, prepend=0) / whole

    def take(self, array: NumpyArray, axes: tuple[str, ...], axis: str, kept: NumpyArray) -> NumpyArray:
        array = super().take(array, axes, axis, kept)
        if axes[-1] == axis:
            # The outcomes that go are merged into the last that stays.
            array[..., -1] += 1 - array.sum(axis=-1)
        return array

    def __str__(self) -> str:
        return f"{'positive ' * self.positive}probabilities along the last axis"


@dataclass(frozen=True)
class Flag(Domain):
    """Booleans that mark an event, such as the end of an episode."""

    textures = ("plain", "never", "always", "dense", "rare", "first", "last", "blocks", "inner")
    dtype = np.bool_

    def draw(self, rng: Generator, shape: Shape, texture: str, sizes: Sizes) -> NumpyArray:
        chance = rng.random(shape)
        step = np.broadcast_to(np.arange(shape[-1]), shape)
        if texture in ("first", "last"):
            return np.asarray(step == (0 if texture == "first" else shape[-1] - 1))
        if texture == "inner":
            return np.asarray((step > 1) & (step < shape[-1] - 2))
        if texture == "blocks":
            # Next to where a kernel's blocks meet, counted from either end of the row.
            seams = ((step + 1) % 64 < 2) | ((shape[-1] - step) % 64 < 2)
            return np.asarray(seams & (chance < 0.15))
        odds = {"plain": 0.2, "never": 0, "always": 1, "dense": 0.5, "rare": 1.5 / max(shape[-1], 8)}
        return np.asarray(chance < odds[texture])

    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray:
        return array.astype(bool)

    def simpler(self, part: NumpyArray) -> Iterator[NumpyArray]:
        yield np.zeros_like(part)

    def __str__(self) -> str:
        return "boolean"


@dataclass(frozen=True)
class Mask(Flag):
    """Booleans that say which entries count. With `nonempty`, every row has one that does."""

    nonempty: bool = True

    def draw(self, rng: Generator, shape: Shape, texture: str, sizes: Sizes) -> NumpyArray:
        excluded = super().draw(rng, shape, texture, sizes)
        if texture == "rare":
            excluded = excluded.cumsum(axis=-1) > 0  # padding
        kept = rng.integers(shape[-1], size=(*shape[:-1], 1)) == np.arange(shape[-1])
        return np.asarray(~excluded | (kept & self.nonempty & excluded.all(axis=-1, keepdims=True)))

    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray:
        array = array.astype(bool)
        array[..., 0] |= self.nonempty & ~array.any(axis=-1)
        return array

    def __str__(self) -> str:
        return "boolean, with a true entry along the last axis" if self.nonempty else "boolean"


@dataclass(frozen=True)
class Index(Domain):
    """Positions along another axis, such as actions."""

    axis: str

    textures = ("plain", "zero", "equal", "last")
    dtype = np.int64

    def draw(self, rng: Generator, shape: Shape, texture: str, sizes: Sizes) -> NumpyArray:
        picks = rng.integers(sizes[self.axis], size=shape)
        same = {"zero": 0, "equal": picks.flat[0], "last": sizes[self.axis] - 1}
        return np.full(shape, same[texture]) if texture in same else picks

    def nearest(self, array: NumpyArray, format: Format, sizes: Sizes) -> NumpyArray:
        return np.asarray(np.clip(array, 0, sizes[self.axis] - 1).astype(np.int64))

    def simpler(self, part: NumpyArray) -> Iterator[NumpyArray]:
        yield np.zeros_like(part)

    def take(self, array: NumpyArray, axes: tuple[str, ...], axis: str, kept: NumpyArray) -> NumpyArray:
        array = super().take(array, axes, axis, kept)
        return np.searchsorted(kept, array) if axis == self.axis else array

    def __str__(self) -> str:
        return f"integer, a position along {self.axis}"
