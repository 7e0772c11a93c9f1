"""Ways to be wrong that apply to every operator, as wrappers around `rlspec.impl`."""

import inspect
import itertools
import random

import torch

from rlspec import impl

from .registry import with_signature_of

DISTRIBUTIONS = {
    *("transitions", "policy", "old_policy", "start"),
    *("probs", "target_probs", "behaviour_probs", "probabilities"),
}
POSITIVE = {"weights", "counts", "priorities", "directions", "high", "mask", "next_mask", "next_seen", "q"}
MATRICES = {"state_cost", "action_cost", "matrix"}
# What someone would hard-code. Any other hyperparameter is taken as 1/2.
USUAL = {"gamma": 0.99, "lam": 0.95, "clip": 0.2, "eps": 1e-8, "tol": 1e-2, "dual_clip": 3.0}
USUAL |= {"low": -1.0, "high": 1.0, "v_min": -10.0, "v_max": 10.0, "rho_max": 1.0, "c_max": 1.0}


def parameters(operator):
    signature = inspect.signature(getattr(impl, operator))
    return [name for name, each in signature.parameters.items() if each.default is each.empty]


def wrapped(operator, body):
    return with_signature_of(getattr(impl, operator), body)


def arrays(x):
    return {name: value for name, value in vars(x).items() if torch.is_tensor(value)}


def on_last_output(change, result):
    return (*result[:-1], change(result[-1])) if isinstance(result, tuple) else change(result)


def spoiled(output):
    if output.dtype == torch.bool:
        return ~output
    if not output.is_floating_point():
        return torch.where(output > 0, output - 1, output + 1)
    return torch.where(output.isfinite(), output + 1 + output.detach().abs(), 0)


def stand_in(name, value):
    if not torch.is_tensor(value):
        return 3 if isinstance(value, int) else USUAL.get(name, 0.5)
    if name in MATRICES:
        return torch.eye(len(value), dtype=value.dtype)
    if name in DISTRIBUTIONS:
        return torch.full_like(value, 1 / value.shape[-1])
    return torch.full_like(value, name in POSITIVE)


def ignores(operator, name):
    return wrapped(operator, lambda x: x.right(**{name: stand_in(name, getattr(x, name))}))


def returns_an_input(operator):
    """The first input of the result's shape, or else the mean of the first input in that shape."""

    def body(x):
        def replace(output):
            inputs = list(arrays(x).values())
            alike = (each for each in inputs if (each.shape, each.dtype) == (output.shape, output.dtype))
            return next(alike, inputs[0].double().mean().to(output.dtype).expand(output.shape))

        return on_last_output(replace, x.right())

    return wrapped(operator, body)


def wrong_when(operator, condition):
    return wrapped(operator, lambda x: on_last_output(spoiled, x.right()) if condition(x) else x.right())


def every_fiftieth_call(operator):
    calls = itertools.count(1)
    return wrong_when(operator, lambda x: next(calls) % 50 == 0)


def one_call_in_fifty_at_random(operator):
    rng = random.Random(operator)
    return wrong_when(operator, lambda x: rng.random() < 1 / 50)


def last_element(operator):
    """Of more than four: the result's last entry is wrong, or a scalar misreads the first input's."""

    def spoil_last(array):
        flat = array.flatten()
        return torch.cat([flat[:-1], spoiled(flat[-1:])]).view(array.shape) if len(flat) > 4 else array

    def body(x):
        result = x.right()
        if isinstance(result, tuple) or result.ndim:
            return on_last_output(spoil_last, result)
        name, first = next(iter(arrays(x).items()))
        return x.right(**{name: spoil_last(first)})

    return wrapped(operator, body)


def longest_axis_above(size):
    return lambda operator: wrong_when(
        operator, lambda x: any(max(each.shape, default=0) > size for each in arrays(x).values())
    )


def last_axis_above(size):
    """The last axis of the input with the most axes: steps, actions, atoms or dimensions."""
    return lambda operator: wrong_when(
        operator, lambda x: max(arrays(x).values(), key=torch.Tensor.dim).shape[-1] > size
    )


def round_arrays(operator):
    """Right only where every entry has 8 significant bits, as whole numbers and halves have."""

    def is_ragged(array):
        return array.is_floating_point() and bool(((array.bfloat16() != array) & array.isfinite()).any())

    return wrong_when(operator, lambda x: any(map(is_ragged, arrays(x).values())))


def round_hyperparameters(operator):
    """Right only where every hyperparameter has at most three significant digits."""

    def is_ragged(value):
        return isinstance(value, float) and abs(float(f"{value:.3g}") - value) > 1e-6 * abs(value)

    return wrong_when(operator, lambda x: any(map(is_ragged, vars(x).values())))


KINDS = {
    "returns an input": returns_an_input,
    "every fiftieth call": every_fiftieth_call,
    "one call in fifty at random": one_call_in_fifty_at_random,
    "last element": last_element,
    "longest axis above 16": longest_axis_above(16),
    "longest axis above 256": longest_axis_above(256),
    "longest axis above 1024": longest_axis_above(1024),
    "last axis above 16": last_axis_above(16),
    "round arrays": round_arrays,
    "round hyperparameters": round_hyperparameters,
}
