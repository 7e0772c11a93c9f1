"""What every operator of `impl` does with its arguments, beyond the values that the checker compares."""

import math
import re
from itertools import permutations, product
from operator import attrgetter

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from property_tests.catalogue import each_operator, tensors
from rlspec import impl
from rlspec.generate.space import Recipe, Space
from rlspec.spec.floats import FLOAT32
from rlspec.spec.hyperparameters import not_negative
from rlspec.spec.record import BATCH

ROWS = (2, 3)
# Where `impl` takes more than the checker tries.
WIDER = {
    ("conjugate_gradient", "tol"): not_negative(1),
    ("normalize_advantages", "eps"): not_negative(1),
    ("vtrace", "rho_max"): not_negative(1),
    ("vtrace", "c_max"): not_negative(1),
    ("storm_adaptive_step", "k"): not_negative(1),
}
# Where an infinite number would make nonsense of the result.
FINITE = {
    "huber_td_loss": ["delta"],
    "qd_score": ["offset"],
    "batch_norm": ["eps"],
    "target_free_loss": ["alpha"],
}
# What leading axes mean, where they are not more rows of one batch or more problems.
ONE_LOG_A_ROW = {"log_counts", "fitted_q_evaluation"}
POOLED = {"normalize_advantages", "masked_whiten"}
ONE_PROBLEM = {"conjugate_gradient", "dominated_novelty", "dns_survivors"}
SHARED = {"scale", "shift"}
FLOATS = (torch.bfloat16, torch.float32, torch.float64)


def plain(operator, dtype=torch.float64, seed=0, **numbers):
    """Arguments whose axes all differ in length."""
    others = [axis for axis in operator.input_axes if axis != BATCH]
    sizes = dict(zip(others, (4, 5, 7, 8, 9), strict=False)) | {BATCH: math.prod(ROWS)}
    typical = {name: domain.typical for name, domain in operator.hyperparameters.items()}
    return tensors(Space(operator, FLOAT32).build(Recipe(sizes, {}, typical | numbers, seed)), dtype)


def call(operator, arguments):
    return getattr(impl, operator.name)(**arguments)


def assert_refused(operator, arguments, name, value, opening=r"\b"):
    with pytest.raises(ValueError, match=rf"{opening}{name}\b") as refusal:
        call(operator, arguments | {name: value})
    assert_speaks_of_the_arguments(operator, str(refusal.value))


def assert_speaks_of_the_arguments(operator, message):
    assert {*re.findall(r"(?:^|but | in )([a-z]\w*)(?: has| must|$)", message)} <= {*operator.inputs}
    assert all(re.fullmatch(r"(\.\.\.|[A-Z])(, [A-Z])*", x) for x in re.findall(r"axes \[(.+?)\]", message))
    assert "None" not in message


@each_operator()
def test_an_array_of_the_wrong_kind_is_named(operator):
    arguments = plain(operator)
    for name in operator.arrays:
        array = arguments[name]
        assert_refused(operator, arguments, name, array.numpy(), opening="^")
        if name != "counts":
            other = array.long() if array.is_floating_point() else array.double()
            assert_refused(operator, arguments, name, other, opening="^")


@each_operator()
def test_an_axis_that_would_broadcast_is_named(operator):
    arguments = plain(operator)
    uses = [axis for array in operator.arrays.values() for axis in array.axes]
    for name, array in operator.arrays.items():
        for position, axis in enumerate(array.axes):
            if uses.count(axis) > 1 and name != "log_alpha":
                assert_refused(operator, arguments, name, arguments[name].narrow(position, 0, 1))


@each_operator()
def test_a_hyperparameter_is_refused_just_past_each_bound_and_taken_just_inside(operator):
    arguments = plain(operator)
    for name, domain in operator.hyperparameters.items():
        domain = WIDER.get((operator.name, name), domain)
        assert_refused(operator, arguments, name, "1", opening="^")
        step = 1 if domain.python is int else 2.0**-10
        for bound, closed, outward in zip(
            (domain.low, domain.high), domain.closed, (-step, step), strict=True
        ):
            # A count's upper bound only limits what the checker tries.
            if math.isfinite(bound) and outward != 1:
                assert_refused(operator, arguments, name, domain.python(bound + outward), opening="^")
                if domain.python is int:
                    call(operator, plain(operator, **{name: int(bound)}))
                elif closed:
                    call(operator, arguments | {name: float(bound)})
                else:
                    assert_refused(operator, arguments, name, domain.python(bound), opening="^")
                    call(operator, arguments | {name: bound - outward})


@each_operator(lambda x: BATCH in x.input_axes and x.name not in ONE_LOG_A_ROW | POOLED)
def test_the_batch_may_have_several_axes(operator):
    arguments = plain(operator)
    batched = [name for name, array in operator.arrays.items() if array.axes[0] == BATCH]
    found = call(operator, arguments | {name: arguments[name].unflatten(0, ROWS) for name in batched})
    due = call(operator, arguments)
    for axes, one, other in zip(operator.outputs.values(), tree_leaves(found), tree_leaves(due), strict=True):
        torch.testing.assert_close(one, other.unflatten(0, ROWS) if axes.startswith(BATCH) else other)


@each_operator(
    lambda x: x.name in ONE_LOG_A_ROW or not (BATCH in x.input_axes or x.name in POOLED | ONE_PROBLEM)
)
def test_leading_axes_hold_separate_problems(operator):
    problems = [plain(operator, seed=seed) for seed in range(math.prod(ROWS))]
    shared = {name: problems[0][name] for name in SHARED & operator.arrays.keys()}

    def stacked(*members):
        return torch.stack(members).unflatten(0, ROWS) if torch.is_tensor(members[0]) else members[0]

    due = tree_map(stacked, *(call(operator, problem | shared) for problem in problems))
    torch.testing.assert_close(call(operator, tree_map(stacked, *problems) | shared), due)


@each_operator()
def test_results_take_the_inputs_dtype_and_device_and_not_the_defaults(operator):
    for dtype in FLOATS:
        arguments = plain(operator, dtype)
        due = call(operator, arguments)
        assert {x.dtype for x in tree_leaves(due)} <= {dtype, torch.int64, torch.bool}
        torch.set_default_dtype(torch.float16)
        try:
            with torch.device("meta"):
                found = call(operator, arguments)
        finally:
            torch.set_default_dtype(torch.float32)
        torch.testing.assert_close(found, due, rtol=0, atol=0)


def results_and_gradients(operator, arguments):
    tracked = {name: arguments[name].clone().requires_grad_() for name in operator.floats}
    results = tree_leaves(call(operator, arguments | tracked))
    for result in results:
        if result.requires_grad:
            result.sum().backward(retain_graph=True)
    return results + [x.grad for x in tracked.values() if x.grad is not None]


@each_operator(lambda operator: len(operator.floats) > 1)
def test_one_input_may_have_another_float_dtype_than_the_rest(operator):
    # Every dtype holds these numbers exactly.
    arguments = plain(operator, torch.bfloat16)

    def cast(dtype, names=operator.floats):
        return {name: arguments[name].to(dtype) for name in names}

    due = results_and_gradients(operator, arguments | cast(torch.float64))
    for (usual, odd), name in product(permutations(FLOATS, 2), operator.floats):
        found = results_and_gradients(operator, arguments | cast(usual) | cast(odd, [name]))
        slack = 2.0**-6 if torch.bfloat16 in (usual, odd) else 1e-4
        torch.testing.assert_close(found, due, check_dtype=False, rtol=slack, atol=slack)


@each_operator(lambda operator: len(operator.arrays) > 1)
def test_an_array_that_lacks_its_axes_is_named(operator):
    arguments = plain(operator)
    for name in operator.arrays.keys() - {"log_alpha"}:
        assert_refused(operator, arguments, name, arguments[name].flatten()[0])


@each_operator()
def test_arrays_that_all_lack_their_axes_are_one_sample_or_are_named(operator):
    arguments = plain(operator)
    try:
        call(operator, arguments | {name: arguments[name].flatten()[0] for name in operator.arrays})
    except ValueError as error:
        assert_speaks_of_the_arguments(operator, str(error))


@each_operator(lambda operator: operator.name in FINITE)
@pytest.mark.parametrize("infinity", [-math.inf, math.inf])
def test_an_infinite_hyperparameter_is_named(operator, infinity):
    for name in FINITE[operator.name]:
        assert_refused(operator, plain(operator), name, infinity, opening="^")


@each_operator(lambda operator: BATCH in operator.input_axes)
def test_arrays_that_agree_with_each_other_must_agree_with_the_rest(operator):
    arguments = plain(operator)
    batched = {name: array for name, array in operator.arrays.items() if array.axes[0] == BATCH}
    for key in (attrgetter("axes"), attrgetter("domain.dtype")):
        for value in {key(array) for array in batched.values()}:
            alike = {name: arguments[name][:1] for name, array in batched.items() if key(array) == value}
            if len(alike) < len(batched):
                with pytest.raises(ValueError, match=" but "):
                    call(operator, arguments | alike)


@each_operator(lambda operator: operator.hyperparameters)
def test_a_hyperparameter_may_be_a_numpy_number(operator):
    arguments = plain(operator)
    numbers = {name: np.array(arguments[name])[()] for name in operator.hyperparameters}
    torch.testing.assert_close(call(operator, arguments | numbers), call(operator, arguments), rtol=0, atol=0)
