"""The namespaces, and the decorator that makes a candidate of a body in each of them."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import torch

from ..registry import Candidate, register

# These set a shape or the length of an unrolled loop.
STATIC = {"n", "k", "capacity", "bins", "chunk_size", "n_states", "n_actions"}


class Arrays:
    """A library's own functions, and those that the libraries spell differently."""

    def __init__(self, library, **spellings):
        self.__dict__.update(spellings, library=library)

    def __getattr__(self, name):
        return getattr(self.library, name)

    def one_hot(self, indices, size, dtype):
        return self.cast(indices[..., None] == self.arange(size), dtype)

    def pick(self, table, indices):
        return self.take_along_axis(table, indices[..., None], -1)[..., 0]

    def later(self, x, fill):
        return self.concatenate([x[..., 1:], self.full_like(x[..., :1], fill)], -1)

    def earlier(self, x, fill):
        return self.concatenate([self.full_like(x[..., :1], fill), x[..., :-1]], -1)

    def scan_back(self, step, carry, *rows):
        """`step(carry, *columns)` gives the next carry and a column of the result, last column first."""
        columns = []
        for t in reversed(range(rows[0].shape[1])):
            carry, column = step(carry, *(row[:, t] for row in rows))
            columns.append(column)
        return self.stack(columns[::-1], 1)

    def while_loop(self, goes_on, step, state):
        while goes_on(state):
            state = step(state)
        return state

    def repeat(self, times, step, state):
        return self.while_loop(lambda s: s[0] < times, lambda s: (s[0] + 1, step(s[1])), (0, state))[1]


def lax_scan_back(step, carry, *rows):
    return jax.lax.scan(lambda c, x: step(c, *x), carry, [row.T for row in rows], reverse=True)[1].T


NUMPY = Arrays(
    np,
    cast=np.asarray,
    constant=lambda x: x,
    logsumexp=np.logaddexp.reduce,
    softmax=scipy.special.softmax,
    log_softmax=scipy.special.log_softmax,
)
TORCH = Arrays(
    torch,
    cast=lambda x, dtype: x.to(dtype),
    constant=lambda x: x.detach(),
    sort=lambda x, axis: x.sort(axis).values,
    take_along_axis=lambda x, indices, axis: x.gather(axis, indices),
)
JAX = Arrays(
    jnp,
    cast=jnp.asarray,
    constant=jax.lax.stop_gradient,
    logsumexp=jax.nn.logsumexp,
    softmax=jax.nn.softmax,
    log_softmax=jax.nn.log_softmax,
    scan_back=lax_scan_back,
    while_loop=jax.lax.while_loop,
)


def in_float64(body):
    def widened(x):
        return x.astype(float) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x

    return lambda **inputs: body(NUMPY, **{name: widened(x) for name, x in inputs.items()})


def jitted(body):
    static = STATIC & set(inspect.signature(body).parameters)
    return jax.jit(functools.partial(body, JAX), static_argnames=static)


def compiled(body, backend):
    graph = functools.cache(lambda: torch.compile(body, backend=backend, dynamic=True, fullgraph=True))

    # torch compiles some functions again for each value of a Python float.
    def traced(x):
        return torch.tensor(x, dtype=torch.float64) if isinstance(x, float) else x

    return lambda **inputs: graph()(TORCH, **{name: traced(x) for name, x in inputs.items()})


# Each way to run a body: its arrays, its compiler, and what binds the body to them.
WAYS = {
    "torch": ("torch", None, lambda body: functools.partial(body, TORCH)),
    "numpy": ("numpy", None, lambda body: functools.partial(body, NUMPY)),
    "float64": ("numpy", None, in_float64),
    "jit": ("jax", "jit", jitted),
    "inductor": ("torch", "inductor", lambda body: compiled(body, "inductor")),
    "aot_eager": ("torch", "aot_eager", lambda body: compiled(body, "aot_eager")),
}


def bound(body, way):
    """`body` as a function of the operator's own parameters."""
    signature = inspect.Signature(list(inspect.signature(body).parameters.values())[1:])
    run = WAYS[way][2](body)

    def function(*args, **kwargs):
        return run(**signature.bind(*args, **kwargs).arguments)

    function.__signature__, function.__name__ = signature, f"{body.__name__}.{way}"
    return function


def portable(*ways):
    """Register a body as a right candidate in eager torch, and in each of `ways`."""

    def decorate(body):
        for way in ("torch", *ways):
            function, (arrays, compiler, _) = bound(body, way), WAYS[way]
            register(Candidate(function.__name__, function, body.__name__, arrays, True, compiler))
        return body

    return decorate
