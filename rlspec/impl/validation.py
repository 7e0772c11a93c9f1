"""Argument checks shared by every operator.

They read shapes, dtypes and Python numbers, never a tensor's contents, so they cause no host
synchronisation and trace under `torch.compile(fullgraph=True)`. Each raises a ValueError that names
the argument.
"""

import math
from functools import lru_cache
from numbers import Integral, Real

import torch
from torch import Tensor

from rlspec.impl.kernels.eager import is_transformed


def check_floating(**arrays: Tensor) -> None:
    """Require floating-point tensors."""
    for name, array in arrays.items():
        if not (isinstance(array, Tensor) and array.is_floating_point()):
            raise ValueError(f"{name} must be a floating-point tensor, got {_kind(array)}")


def check_flags(**flags: Tensor) -> None:
    """Require boolean tensors: a 0/1 float could as well be a mask, which means the opposite."""
    for name, flag in flags.items():
        if not (isinstance(flag, Tensor) and flag.dtype == torch.bool):
            raise ValueError(f"{name} must be a bool tensor, got {_kind(flag)}")


def check_indices(**indices: Tensor) -> None:
    """Require integer tensors."""
    for name, index in indices.items():
        if not isinstance(index, Tensor) or index.is_floating_point() or index.dtype == torch.bool:
            raise ValueError(f"{name} must be an integer tensor, got {_kind(index)}")


def check_same_shape(**arrays: Tensor) -> None:
    """Require one shape and one device, since broadcasting [B] with [B, 1] is a silent fault."""
    (first_name, first), *others = arrays.items()
    shape, device = first.shape, first.device
    for name, array in others:
        if array.shape != shape:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}, but {first_name} has shape {tuple(shape)}"
            )
        if array.device != device:
            raise ValueError(f"{name} is on {array.device}, but {first_name} is on {device}")


def check_axes(**arrays: tuple[Tensor, str]) -> None:
    """Require that axes of one name have one length.

    `check_axes(q=(q, "... A"), actions=(actions, "..."))`: a leading `...` stands for any batch axes,
    the same in every array that has it.
    """
    shapes = [(name, array.shape, pattern) for name, (array, pattern) in arrays.items()]
    if torch.compiler.is_compiling():
        _match_axes(*shapes)
        return
    try:
        _match_axes_once(*shapes)
    except TypeError:
        # A symbolic length cannot be hashed.
        _match_axes(*shapes)


def _match_axes(*shapes: tuple[str, torch.Size, str]) -> None:
    seen: dict[str, tuple[str, object]] = {}
    for name, size, pattern in shapes:
        axes = pattern.split()
        batched = axes[:1] == ["..."]
        named = axes[1:] if batched else axes
        shape = tuple(size)
        leading = len(shape) - len(named)
        if leading < 0 or (leading > 0 and not batched):
            raise ValueError(f"{name} must have axes [{', '.join(axes)}], got shape {shape}")
        lengths = (shape[:leading], *shape[leading:]) if batched else shape
        for axis, length in zip(axes, lengths, strict=True):
            other, expected = seen.setdefault(axis, (name, length))
            if length != expected:
                raise ValueError(
                    f"{name} has axes [{', '.join(axes)}] and shape {shape}, "
                    f"but {axis} is {expected} in {other}"
                )


# A learner calls with the same shapes over and over, and matching them costs as much as a small operator.
_match_axes_once = lru_cache(maxsize=1024)(_match_axes)


def check_alike(**arrays: Tensor) -> None:
    """Require floating-point tensors of one shape, on one device."""
    check_floating(**arrays)
    check_same_shape(**arrays)


def check_rows(last_axis: str, **arrays: Tensor) -> None:
    """The same, for tensors whose last axis is reduced."""
    check_alike(**arrays)
    name, array = next(iter(arrays.items()))
    if not array.ndim:
        check_axes(**{name: (array, f"... {last_axis}")})


def check_range(
    name: str,
    value: float,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    open_low: bool = False,
    open_high: bool = False,
) -> None:
    """Require a Python number between `low` and `high`, ends included unless open. NaN never passes."""
    if not isinstance(value, (float, int, Real)):
        raise ValueError(f"{name} must be a Python number, got {_kind(value)}")
    if not ((low < value if open_low else low <= value) and (value < high if open_high else value <= high)):
        interval = f"{'(' if open_low else '['}{low:g}, {high:g}{')' if open_high else ']'}"
        raise ValueError(f"{name} must lie in {interval}, got {value}")


def check_count(name: str, value: int, minimum: int = 1) -> None:
    """Require a Python integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}")


def check_unmapped(remedy: str = "pass leading batch axes", /, **arrays: Tensor) -> None:
    """Require tensors that `torch.vmap` does not map over, for an operator that stops on its data."""
    if is_transformed():
        for name, array in arrays.items():
            # Only the number of axes is read: each vmap hides one.
            if torch.func.debug_unwrap(array).ndim > array.ndim:
                raise ValueError(
                    f"torch.vmap cannot map over {name}, since the data decide when this operator stops: "
                    f"{remedy} instead"
                )


def _kind(value: object) -> str:
    return f"a {value.dtype} tensor" if isinstance(value, Tensor) else type(value).__name__
