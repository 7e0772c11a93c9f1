"""Every operator in `impl`, in float32, beside a floor: one copy of its inputs.

    pytest benchmarks/test_every_operator.py -k "cpu and ppo_clip_loss"

The cases follow from the operators' records, so a new operator is timed with no change here. `small` is a
learner's minibatch, `large` stretches the first axis to 262,144 entries, and `long-T` stretches the axis T.
A `backward` call includes the forward pass. No ratio is sought over the floor: the table shows where to look.
"""

import ctypes
import math
import re
import sys
from functools import lru_cache
from pathlib import Path

import pytest
import torch

from rlspec import impl
from rlspec.generate.space import Recipe, Space
from rlspec.spec.floats import FORMATS
from rlspec.spec.registry import OPERATORS

ROWS, WIDTH, ENTRIES, SIDE = 64, 8, 2**18, 128
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def shapes(operator):
    """The length of each axis, by the name of the case."""
    axes, arrays = operator.input_axes, operator.arrays.values()
    first, *others = axes
    small = {name: max(WIDTH, axis.least) for name, axis in axes.items()}
    holders = [array.axes for array in arrays if first in array.axes]
    if any(layout.count(first) > 1 for layout in holders):
        # A square matrix, which takes cubic time to solve.
        cases = {"small": small, "large": small | {first: SIDE}}
    else:
        row = max(math.prod(small[name] for name in layout) // small[first] for layout in holders)
        cases = {"small": small | {first: ROWS}, "large": small | {first: ENTRIES // row}}
    return cases | {f"long-{name}": cases["small"] | {name: axes[name].longest} for name in others}


CASES = [
    (name, case, direction)
    for name, operator in OPERATORS.items()
    for case in shapes(operator)
    for direction in ["forward", "backward"][: 1 + bool(operator.carriers)]
]


@lru_cache(maxsize=1)
def drawn(name, case):
    operator = OPERATORS[name]
    typical = {key: domain.typical for key, domain in operator.hyperparameters.items()}
    return Space(operator, FORMATS["float32"]).build(Recipe(shapes(operator)[case], {}, typical, seed=0))


def peak_bytes(call, device):
    """What one call adds to the process's memory at its height, whoever allocates it."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    # Give freed pages back, or the call would reuse them unseen. Then restart the high-water mark.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    call()
    return peak() - before


def arguments(name, case, device="cpu"):
    operator, inputs = OPERATORS[name], dict(drawn(name, case))
    for key in operator.arrays:
        dtype = torch.float32 if key in operator.floats else None
        inputs[key] = torch.tensor(inputs[key], dtype=dtype, device=device)
    return inputs


def torch_call(function, inputs, carriers=()):
    """A call of `function` that gives its results or, with `carriers`, their gradients."""
    if not carriers:
        return lambda: function(**inputs)
    inputs = inputs | {key: inputs[key].detach().requires_grad_() for key in carriers}
    leaves, results = [inputs[key] for key in carriers], function(**inputs)
    cotangents = [torch.ones_like(x) for x in (results if isinstance(results, tuple) else [results])]
    return lambda: torch.autograd.grad(function(**inputs), leaves, cotangents)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("name", "case", "direction"), CASES)
def test_operator(race, monkeypatch, name, case, direction, device):
    # Short turns, as there are hundreds of cases.
    monkeypatch.setattr("benchmarks.conftest.TURN_SECONDS", 0.002)
    operator, inputs = OPERATORS[name], arguments(name, case, device)
    arrays = [inputs[key] for key in operator.arrays]
    call = torch_call(getattr(impl, name), inputs, operator.carriers if direction == "backward" else ())

    def note(_):
        text = " ".join(f"{axis}={length}" for axis, length in operator.sizes(inputs).items())
        if case == "small" or sys.platform != "linux":
            return text
        peak = peak_bytes(call, device)
        return (
            f"{text}; peak {peak / 2**20:.1f} MiB, {peak / sum(x.nbytes for x in arrays):.1f} of its inputs"
        )

    floor = {"a copy": lambda: lambda: [array.clone() for array in arrays]}
    race(call, floor, target=0, agree=lambda *_: True, note=note)
