"""Watch which path a call takes, where every path gives the same numbers."""

from unittest.mock import Mock

import torch
from torch.overrides import TorchFunctionMode


def spy(monkeypatch, owner, name):
    """`owner.name` works as before, and keeps its calls."""
    mock = Mock(wraps=getattr(owner, name))
    monkeypatch.setattr(owner, name, mock)
    return mock


def pretend_compiling(monkeypatch, changed):
    """As under torch.compile, when it has seen the number `changed` take another value."""
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    monkeypatch.setattr("torch.fx.experimental.symbolic_shapes.has_static_value", lambda x: x != changed)


def operators_in(call):
    """The names of the operators that reach torch's dispatcher, which a profiler does not itself attract."""
    with torch.autograd.profiler.profile() as profile:
        call()
    return [event.name() for event in profile.kineto_results.events()]


def kernels_in(call):
    return [name.removeprefix("rlspec::") for name in operators_in(call) if name.startswith("rlspec::")]


class Results(TorchFunctionMode):
    """Keeps every tensor that a torch function returns."""

    def __init__(self):
        super().__init__()
        self.tensors = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.tensors += [result] if isinstance(result, torch.Tensor) else []
        return result
