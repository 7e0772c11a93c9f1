"""Decorators that label a candidate as right or faulty."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

import rlspec

FAMILIES = ("returns", "planning", "tightening", "offline", "storm", "values", "policies", "others")


@dataclass(frozen=True)
class Candidate:
    name: str
    function: Callable
    operator: str
    arrays: str
    is_right: bool
    compiler: str | None = None

    def check(self, **options):
        return rlspec.check(
            self.function, self.operator, raises=False, save=False, arrays=self.arrays, **options
        )


_registered = {}


def register(candidate):
    assert candidate.name not in _registered
    _registered[candidate.name] = candidate
    return candidate.function


def right(operator, arrays="torch"):
    compiler = "jit" if arrays == "jax" else None
    return lambda function: register(Candidate(function.__name__, function, operator, arrays, True, compiler))


def with_signature_of(base, body):
    """`body(x)` as a function of `base`'s parameters. `x.right(**changes)` calls `base` on them."""
    signature = inspect.signature(base)

    def function(*args, **kwargs):
        inputs = signature.bind(*args, **kwargs).arguments
        return body(SimpleNamespace(**inputs, right=lambda **changes: base(**inputs | changes)))

    function.__signature__, function.__name__, function.__doc__ = signature, body.__name__, body.__doc__
    return function


def fault(base):
    """Register a faulty variant of the right candidate `base`."""

    def decorate(body):
        like, function = _registered[base.__name__], with_signature_of(base, body)
        return register(replace(like, name=body.__name__, function=function, is_right=False))

    return decorate


def candidates():
    for family in (*FAMILIES, "portable", "idioms"):
        importlib.import_module(f"{__package__}.{family}")
    return list(_registered.values())
