"""One formula as eager torch, compiled torch and jitted JAX, for the races of the fused losses."""

import statistics
import timeit

import numpy as np
import pytest
import torch

every_device = pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)


def sizes(*shapes):
    return pytest.mark.parametrize("size", shapes, ids=lambda shape: "x".join(map(str, shape)))


def compiled(function):
    """For one shape alone, which is when Inductor's code is fastest."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def jitted(function, arrays):
    """A call of the function on JAX's own copies of the arrays."""
    import jax

    platform = "gpu" if arrays[0].is_cuda else "cpu"
    if platform not in ("cpu", jax.default_backend()):
        raise ModuleNotFoundError(name="jax[cuda]")
    copies = [jax.device_put(x.detach().cpu().numpy(), jax.devices(platform)[0]) for x in arrays]
    fast = jax.jit(function).lower(*copies).compile()
    return lambda: fast(*copies)


def with_gradient(loss, arrays):
    """A call that gives the loss and its gradient in the first array."""

    def call():
        value = loss(*arrays)
        return value, torch.autograd.grad(value, arrays[0])[0]

    return call


def race_loss(race, ours, in_torch, in_jax, arrays):
    """Race forward and backward. `in_jax` maps a name to a function that imports and returns that loss."""
    arrays[0].requires_grad_()

    def jax_peer(make):
        import jax

        return jitted(jax.value_and_grad(make()), arrays)

    peers = {
        "eager torch": lambda: with_gradient(in_torch, arrays),
        "compiled torch": lambda: with_gradient(compiled(in_torch), arrays),
        **{name: lambda make=make: jax_peer(make) for name, make in in_jax.items()},
    }
    race(with_gradient(ours, arrays), peers, agree=_agree, note=lambda _: _autograd_floor(arrays[0]))


def _autograd_floor(array):
    """What any loss under autograd must cost, which bounds the ratio to JAX on a small batch."""
    call = with_gradient(torch.sum, [array.new_zeros(2, requires_grad=True)])
    return f"autograd alone takes {statistics.median(timeit.repeat(call, number=1, repeat=200)) * 1e6:.0f} us"


def _agree(ours, theirs):
    """The gradient of a mean shrinks with the batch, so it is judged against its largest entry."""
    for our, their in zip(ours, theirs, strict=True):
        our, their = (np.asarray(x.detach().cpu() if torch.is_tensor(x) else x) for x in (our, their))
        np.testing.assert_allclose(their, our, rtol=0, atol=1e-3 * np.abs(our).max())
