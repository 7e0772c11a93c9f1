"""Keep a `torch.compile`d function compiled through a check's many shapes.

Left alone, torch would stop compiling after eight variants: in silence, or by raising under `fullgraph`.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

# Each takes seconds to compile.
MOST_GRAPHS = 40
# A loop over steps is unrolled, which on a long row takes minutes.
LONGEST_AXIS = 32
LEFT_OUT = (
    f"what torch.compile would build anew for an axis or a count above {LONGEST_AXIS}, "
    f"or after {MOST_GRAPHS} graphs, which ran eagerly"
)
_NO_LIMIT = 2**20
_graphs_before = ContextVar[int]("graphs_before")


def _graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo")
    return int(dynamo.utils.counters["stats"]["unique_graphs"]) if dynamo else 0


@contextmanager
def budget() -> Iterator[None]:
    """Around a whole check. What it compiled is forgotten, so that the caller's own limit is not used up."""
    before = _graphs()
    token = _graphs_before.set(before)
    try:
        yield
    finally:
        _graphs_before.reset(token)
        if _graphs() > before:
            sys.modules["torch"].compiler.reset()


def graphs_made() -> int:
    """In this check."""
    return _graphs() - _graphs_before.get(_graphs())


def stance(sizes: Iterable[int]) -> Any:
    """Around one call, whose axes and counts have these `sizes`."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    import torch

    if torch._C._len_torch_dispatch_stack():
        # Called under a dispatch mode, such as `Widening`, the function would never be compiled again.
        return torch.compiler.set_stance("force_eager")
    if graphs_made() >= MOST_GRAPHS or max(sizes) > LONGEST_AXIS:
        return torch.compiler.set_stance("eager_on_recompile")
    return torch._dynamo.config.patch(recompile_limit=_NO_LIMIT, accumulated_recompile_limit=_NO_LIMIT)
