"""The array libraries that candidates are written in. Each is imported only when it is asked for."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from rlspec.spec.floats import BFLOAT16, FLOAT64, Format, NumpyArray


class Unavailable(Exception):
    """The library or the device is not on this machine."""


def to_numpy(value: Any) -> NumpyArray:
    """A float64 copy of an array of any library, a number or nested lists."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.resolve_conj().numpy() if value.is_complex() else value.double().numpy()
    elif isinstance(value, list | tuple):
        value = [to_numpy(member) for member in value]
    array = np.asarray(value)
    if array.dtype.kind in "cSU" or (
        array.dtype == object and not all(hasattr(x, "__float__") for x in array.flat)
    ):
        raise TypeError("not real numbers")
    return array.astype(np.float64)


def _cast(array: NumpyArray, format: Format) -> NumpyArray:
    return array.astype(format.numpy if array.dtype.kind == "f" else array.dtype, order="C")


def _decoys(array: NumpyArray) -> NumpyArray:
    return np.full_like(array, 1e4) if array.dtype.kind == "f" else np.roll(array, 1)


class Memory(Enum):
    CONTIGUOUS = auto()
    # Transposed, and at every other position of its buffer.
    STRIDED = auto()
    # With stride 0 along each axis on which it does not vary.
    BROADCAST = auto()


PullBack = Callable[[Sequence[Any]], Sequence[Any]]


class Backend(ABC):
    # The library's global settings, each with how to read and how to set it.
    switches: Mapping[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {}
    differentiates = True
    has_grad_modes = False
    # Whether arrays can be written to, and can have strides.
    mutable = True

    def __init__(self, device: str) -> None:
        self.device = device

    @abstractmethod
    def array(self, array: NumpyArray, format: Format) -> Any:
        """A contiguous copy, with floats in `format`."""

    def laid_out(self, array: NumpyArray, format: Format, memory: Memory) -> Any:
        """A view lies among decoys, which code that ignores its strides reads in place of foreign memory."""
        if memory is Memory.CONTIGUOUS or not array.ndim:
            return self.array(array, format)
        if memory is Memory.STRIDED:
            buffer = self.array(np.stack([_decoys(array).T, array.T], axis=-1), format)
            return self.view(buffer[..., 1], array.shape, [*range(array.ndim)][::-1])
        varies = [(array != array.take([0], axis)).any() for axis in range(array.ndim)]
        kept, buffer = tuple(slice(None if along else 1) for along in varies), _decoys(array)
        buffer[kept] = array[kept]
        return self.view(self.array(buffer, format)[kept], array.shape, [*range(array.ndim)])

    def view(self, array: Any, shape: tuple[int, ...], order: list[int]) -> Any:
        """`array` with its axes in `order`, broadcast to `shape`."""
        raise NotImplementedError

    def contents(self, array: Any) -> object:
        """Something that differs once `array` has been written to."""
        return None

    def vjp(self, function: Callable[..., list[Any]], arguments: Sequence[Any]) -> tuple[list[Any], PullBack]:
        """The results, and the function from their cotangents to the gradient in each argument."""
        raise NotImplementedError

    def running(self, format: Format, no_grad: bool) -> AbstractContextManager[Any]:
        return nullcontext()

    def settings(self) -> dict[str, Any]:
        return {name: read() for name, (read, _) in self.switches.items()}

    def restore(self, settings: Mapping[str, Any]) -> list[str]:
        """Put `settings` back, and name those that had changed."""
        changed = [name for name, now in self.settings().items() if now != settings[name]]
        for name in changed:
            self.switches[name][1](settings[name])
        return changed

    def reduced_precision(self) -> str | None:
        """A setting that makes float32 arithmetic coarser than float32."""
        return None

    @contextmanager
    def full_precision(self) -> Iterator[list[str]]:
        """Switch off what makes arithmetic coarser than float32. The list then says what there was."""
        yield []


class Numpy(Backend):
    differentiates = False

    def __init__(self, device: str) -> None:
        if device != "cpu":
            raise ValueError(f"numpy arrays live on the cpu, not on {device}")
        super().__init__(device)

    def array(self, array: NumpyArray, format: Format) -> Any:
        return _cast(array, format)

    def view(self, array: Any, shape: tuple[int, ...], order: list[int]) -> Any:
        view = np.broadcast_to(array.transpose(order), shape)
        # Compiled code may refuse a read-only array, which is no fault of its strides.
        view.flags.writeable = True
        return view

    def contents(self, array: Any) -> object:
        return array.shape, array.tobytes()

    def running(self, format: Format, no_grad: bool) -> AbstractContextManager[Any]:
        # The result says whether an overflow mattered.
        return np.errstate(all="ignore")


class Torch(Backend):
    has_grad_modes = True

    def __init__(self, device: str) -> None:
        import torch

        if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
            raise Unavailable(f"torch sees no device {device} on this machine")
        super().__init__(device)
        self.torch = torch
        self.switches = {
            "torch's default dtype": (torch.get_default_dtype, torch.set_default_dtype),
            "torch's default device": (torch.get_default_device, torch.set_default_device),
            "torch's grad mode": (torch.is_grad_enabled, torch.set_grad_enabled),
            "torch's autocast mode": (
                partial(torch.is_autocast_enabled, device.partition(":")[0]),
                partial(torch.set_autocast_enabled, device.partition(":")[0]),
            ),
            "torch's deterministic mode": (
                torch.are_deterministic_algorithms_enabled,
                torch.use_deterministic_algorithms,
            ),
            "torch's matmul precision": (self._matmul_precisions, self._set_matmul_precisions),
            "the processor's handling of subnormal numbers": (
                lambda: sys.float_info.min / 2 == 0,
                torch.set_flush_denormal,
            ),
        }

    def _matmul_precisions(self) -> tuple[str, str]:
        backends: Any = self.torch.backends
        return backends.mkldnn.matmul.fp32_precision, backends.cuda.matmul.fp32_precision

    def _set_matmul_precisions(self, precisions: tuple[str, str]) -> None:
        # torch keeps an older setting beside these two, and raises if they disagree.
        level = "medium" if "bf16" in precisions else "high" if "tf32" in precisions else "highest"
        self.torch.set_float32_matmul_precision(level)
        backends: Any = self.torch.backends
        backends.mkldnn.matmul.fp32_precision, backends.cuda.matmul.fp32_precision = precisions

    def array(self, array: NumpyArray, format: Format) -> Any:
        if format == BFLOAT16 and array.dtype.kind == "f":
            return self.torch.from_numpy(array.copy()).to(self.device, self.torch.bfloat16)
        tensor = self.torch.from_numpy(_cast(array, format))
        return tensor if self.device == "cpu" else tensor.to(self.device)

    def contents(self, array: Any) -> object:
        readable = array.float() if array.dtype is self.torch.bfloat16 else array
        return array.shape, readable.numpy(force=True).tobytes()

    def view(self, array: Any, shape: tuple[int, ...], order: list[int]) -> Any:
        return array.permute(order).expand(shape)

    def vjp(self, function: Callable[..., list[Any]], arguments: Sequence[Any]) -> tuple[list[Any], PullBack]:
        torch = self.torch
        with torch.enable_grad():
            leaves = [argument.requires_grad_() for argument in arguments]
            # Clones, since a network's outputs are not leaves either.
            results = function(*(leaf.clone() for leaf in leaves))

        def pull_back(cotangents: Sequence[Any]) -> Sequence[Any]:
            pairs = zip(results, cotangents, strict=True)
            live = [(x, w.to(x)) for x, w in pairs if getattr(x, "requires_grad", False)]
            if not live:
                return [torch.zeros_like(leaf) for leaf in leaves]
            outputs, weights = zip(*live, strict=True)
            return list(torch.autograd.grad(outputs, leaves, weights, materialize_grads=True))

        return results, pull_back

    def running(self, format: Format, no_grad: bool) -> AbstractContextManager[Any]:
        return self.torch.no_grad() if no_grad else nullcontext()

    def reduced_precision(self) -> str | None:
        format = {"tf32": "TF32", "bf16": "bfloat16"}.get(self._matmul_precisions()[self.device != "cpu"])
        return format and f"torch is set to multiply float32 matrices in {format}"

    @contextmanager
    def full_precision(self) -> Iterator[list[str]]:
        from rlspec.checking.widening import Widening

        causes, before = list(filter(None, [self.reduced_precision()])), self._matmul_precisions()
        self._set_matmul_precisions(("ieee", "ieee"))
        try:
            with Widening() as mode:
                yield causes
        finally:
            self._set_matmul_precisions(before)
        causes += [f"it computes in {name}, by a cast or under autocast" for name in sorted(mode.asked)]


class Jax(Backend):
    mutable = False

    def __init__(self, device: str) -> None:
        platform, _, index = device.partition(":")
        try:
            import jax

            self.place = jax.devices(platform)[int(index or 0)]
        except (ImportError, RuntimeError, IndexError) as error:
            raise Unavailable(f"JAX cannot run on {device} here: {error}") from None
        super().__init__(device)
        self.jax = jax

    def array(self, array: NumpyArray, format: Format) -> Any:
        return self.jax.device_put(_cast(array, format), self.place)

    def vjp(self, function: Callable[..., list[Any]], arguments: Sequence[Any]) -> tuple[list[Any], PullBack]:
        results, backward = self.jax.vjp(function, *arguments)
        return results, lambda weights: backward(
            [w.astype(x.dtype) for x, w in zip(results, weights, strict=True)]
        )

    def running(self, format: Format, no_grad: bool) -> AbstractContextManager[Any]:
        # Without it JAX makes float32 of every float64.
        return self.jax.enable_x64(True) if format == FLOAT64 else nullcontext()

    def reduced_precision(self) -> str | None:
        tf32 = self.device != "cpu" and self.jax.config.jax_default_matmul_precision not in (
            "highest",
            "float32",
        )
        return "JAX multiplies float32 matrices in TF32 unless told otherwise" if tf32 else None


BACKENDS: dict[str, type[Backend]] = {"torch": Torch, "numpy": Numpy, "jax": Jax}
