"""`torch.ops.rlspec.scan`: the fused reverse scan, its gradient, and the choice of a body for it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from rlspec.impl.kernels.eager import HAS_TRITON, is_annealed, is_observed, is_transformed
from rlspec.impl.kernels.scan import cpu, plain
from rlspec.impl.kernels.scan.layout import FLAGS, READS, Scan, addresses_if_alike, allocate, is_time_major
from rlspec.impl.validation import check_count, check_same_shape

# The kernels take n passes over an n-step window; past this, plain torch's log2(n) rounds are quicker.
LONGEST_FUSED_WINDOW = 256
FUSED_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)

Body = Callable[[Scan, list[Tensor], bool], None]


def run_if_usual(scan: Scan) -> list[Tensor] | None:
    """Run a scan whose arrays are unchecked, if they are alike and nothing has to see the call."""
    if torch.compiler.is_compiling() or is_transformed() or is_observed(()):
        return None
    addresses = addresses_if_alike(scan)
    return (cpu.run_if_small(scan, addresses) or _compute(scan)) if addresses else None


def run(scan: Scan) -> list[Tensor]:
    """Run a scan whose arrays share one shape, one device and, flags apart, one dtype."""
    if is_transformed():
        return plain.evaluate(scan)
    compiling = torch.compiler.is_compiling()
    if compiling and is_annealed((scan.gamma, scan.lam)):
        return plain.evaluate(scan, _solve)
    if compiling or is_observed(scan.arrays):
        outputs: list[Tensor] = torch.ops.rlspec.scan(*scan)
        return outputs
    # The dispatcher costs more than a small scan does, so it is skipped when it has nothing to add.
    return _compute(scan)


def _compute(scan: Scan) -> list[Tensor]:
    rewards = scan.rewards
    time_major = is_time_major(rewards)
    outputs = allocate(scan, time_major)
    if rewards.numel():
        fused = rewards.dtype in FUSED_DTYPES and scan.n <= LONGEST_FUSED_WINDOW
        body = _body(rewards.is_cpu, rewards.is_cuda) if fused else _plain_body
        body(scan, outputs, time_major)
    return outputs


@cache
def _body(is_cpu: bool, is_cuda: bool) -> Body:
    if is_cpu:
        return cpu.launch
    if is_cuda and HAS_TRITON:
        from rlspec.impl.kernels.scan import cuda

        return cuda.launch
    return _plain_body


def _plain_body(scan: Scan, outputs: list[Tensor], time_major: bool) -> None:
    for output, result in zip(outputs, plain.evaluate(scan), strict=True):
        output.copy_(result)


def _operator(*arguments: Any) -> list[Tensor]:
    """The bodies read raw memory, so a direct caller of the operator is held to what `run` is promised."""
    scan = Scan(*arguments)
    arrays = {name: array for name, array in scan._asdict().items() if isinstance(array, Tensor)}
    if arrays.keys() != READS.get(scan.kind):
        raise ValueError(f"no scan of kind {scan.kind!r} takes {', '.join(arrays)}")
    check_same_shape(**arrays)
    for name, array in arrays.items():
        dtype = torch.bool if name in FLAGS else scan.rewards.dtype
        if array.dtype != dtype:
            raise ValueError(f"{name} must be a {dtype} tensor, got {array.dtype}")
    check_count("n", scan.n)
    return _compute(scan)


def _fake(*arguments: Any) -> list[Tensor]:
    scan = Scan(*arguments)
    return allocate(scan, is_time_major(scan.rewards))


def _solve(offsets: Tensor, decays: Tensor) -> Tensor:
    solution: Tensor = torch.ops.rlspec.scan(*Scan("linear", offsets, decays))[0]
    return solution


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    scan = Scan(*inputs)
    ctx.kind, ctx.numbers = scan.kind, scan.numbers
    ctx.save_for_backward(*scan.arrays, output[0] if ctx.kind == "linear" else None)


def _backward(ctx: Any, cotangents: list[Tensor]) -> tuple[Tensor | None, ...]:
    *arrays, solution = ctx.saved_tensors
    gradients: list[Tensor | None] = [None] * len(Scan._fields)
    if ctx.kind == "linear":
        # The adjoint of a reverse scan is the same scan run forwards.
        adjoint = _solve(cotangents[0].flip(-1), plain.ahead(arrays[1].flip(-1))).flip(-1)
        gradients[1:3] = adjoint, adjoint * plain.ahead(solution)
        return tuple(gradients)

    wanted = [place for place, needed in enumerate(ctx.needs_input_grad) if needed]
    with torch.enable_grad():
        # Fresh views keep the partial derivatives apart when two arguments are one tensor.
        views = [None if array is None else array.view_as(array) for array in arrays]
        arguments: list[Any] = [ctx.kind, *views, *ctx.numbers]
        outputs = plain.evaluate(Scan(*arguments), _solve)
    inputs = [arguments[place] for place in wanted]
    found = torch.autograd.grad(outputs, inputs, cotangents, create_graph=torch.is_grad_enabled())
    for place, gradient in zip(wanted, found, strict=True):
        gradients[place] = gradient
    return tuple(gradients)


torch.library.define(
    "rlspec::scan",
    "(str kind, Tensor rewards, Tensor? values, Tensor? next_values, Tensor? log_ratios, Tensor? terminated,"
    " Tensor? truncated, float gamma, float lam, float rho_max, float c_max, SymInt n) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
torch.library.impl("rlspec::scan", "default", _operator)
torch.library.register_fake("rlspec::scan", _fake)
torch.library.register_autograd("rlspec::scan", _backward, setup_context=_save)
