"""Inputs for the projection and the fused losses, and their comparison with plain torch in float64."""

import math
import tracemalloc

import torch

from rlspec import impl
from rlspec.impl.kernels import dispatch
from rlspec.impl.kernels.cross_entropy.operator import cross_entropy
from rlspec.impl.kernels.lql.operator import lql
from rlspec.impl.kernels.projection.operator import projection
from rlspec.impl.kernels.quantile.operator import quantile
from tests.kernels.scan_cases import TOLERANCE

KERNELS = {
    "categorical_projection": projection,
    "categorical_cross_entropy": cross_entropy,
    "quantile_huber_loss": quantile,
    "lql_loss": lql,
    "lql_chunked_loss": lql,
}
LOSSES = list(KERNELS)[1:]
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.movedim(-1, 0).contiguous().movedim(0, -1),
    "every_other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "expanded": lambda x: x[:1].expand(x.shape),
}


def inputs(name, shape, dtype=torch.float64, device="cpu", ends=0.05, number=0.96):
    """The arrays and numbers of a call whose rows are `shape`. `number` is its gamma, kappa or v_max / 4."""
    generator, (*batch, length) = torch.Generator().manual_seed(0), shape

    def normal(*axes):
        return torch.randn((*batch, *axes), generator=generator, dtype=torch.float64)

    def flags(*axes):
        return torch.rand((*batch, *axes), generator=generator) < ends

    if name == "categorical_projection":
        # Terminal, small and ordinary discounts, and two that no MDP has.
        choices = torch.tensor([0.99, 0, 0.6, 1, 0.01, -0.7, 1.7])
        discounts = choices[torch.arange(math.prod(batch)) % len(choices)].view(batch)
        arrays, numbers = [normal(length).softmax(-1), normal(), discounts], [-3, 4 * number]
    elif name == "categorical_cross_entropy":
        arrays, numbers = [3 * normal(length), normal(length).relu()], []
    elif name == "quantile_huber_loss":
        arrays, numbers = [normal(length), normal(length + 3)], [number]
    elif name == "lql_loss":
        arrays, numbers = [*(normal(length) for _ in range(3)), flags(length), flags(length)], [number, 1.5]
    else:
        arrays = [normal(3, length), normal(length), normal(length, 4), flags(length, 4), flags(length, 4)]
        numbers = [number, 1.5, 2]
    return [x.to(device, dtype if x.is_floating_point() else None) for x in arrays], numbers


def operator_numbers(name, numbers):
    return [*numbers, 1] if name == "lql_loss" else numbers


def results(name, arrays, numbers, function=None):
    """The projection, or the loss and its gradient."""
    first = arrays[0].detach().requires_grad_(name in LOSSES)
    result = (function or getattr(impl, name))(first, *arrays[1:], *numbers)
    return [result, *torch.autograd.grad(result, first)] if name in LOSSES else [result]


def assert_matches_plain(name, arrays, numbers, found=None):
    wide = [x.double() if x.is_floating_point() else x for x in arrays]
    exact = results(name, wide, operator_numbers(name, numbers), KERNELS[name].plain)
    # A position among the atoms is rounded at the scale of their number.
    allowed = TOLERANCE[arrays[0].dtype] * (1 if name in LOSSES else 1 + arrays[0].shape[-1] / 50)
    for got, due in zip(found or results(name, arrays, numbers), exact, strict=True):
        assert got.dtype == arrays[0].dtype
        scale = due.nan_to_num(0, 0, 0).abs().max().item() if due.numel() else 0
        torch.testing.assert_close(got.double(), due, rtol=0, atol=allowed * scale, equal_nan=True)


def poison_outputs(monkeypatch):
    allocate = dispatch.allocate
    monkeypatch.setattr(dispatch, "allocate", lambda like: allocate(like).fill_(math.nan))


def assert_keeps_nan_to_itself(name, dtype, device="cpu"):
    arrays, numbers = inputs(name, (3, 12), dtype, device, ends=0)
    if name == "categorical_projection":
        arrays[0][1] = arrays[1][2] = math.nan  # The second row is terminal.
        (projected,) = results(name, arrays, numbers)
        assert projected.isnan().any(-1).tolist() == [False, False, True]
        assert_matches_plain(name, [x[:2] for x in arrays], numbers, [projected[:2]])
        return
    if name.startswith("lql"):
        # The bootstrap of a terminated step is never read, and no pair crosses it.
        arrays[3][0, 4], arrays[1][0, 4] = True, math.nan
        assert all(x.isfinite().all() for x in results(name, arrays, numbers))
    arrays[1][0, 6] = math.nan
    loss, gradient = results(name, arrays, numbers)
    assert loss.isnan()
    assert gradient[0].isnan().any()
    assert gradient[1:].isfinite().all()
    if name.startswith("lql"):
        assert gradient[0, ..., :5].isfinite().all()


def peak_bytes(call, device="cpu"):
    """At least the largest array that torch makes during the call, and all that Numba holds at once."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        try:
            call()
            held = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    return max(held, *(event.nbytes() for event in profile.kineto_results.events()))
