"""The projection and the fused losses name the argument that is wrong."""

import math

import pytest
import torch

from rlspec import impl
from tests.kernels.rowwise_cases import KERNELS, inputs


def zeros(*shape):
    return torch.zeros(shape)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("categorical_cross_entropy", {0: zeros(), 1: zeros()}, r"logits must have axes \[\.\.\., N\]"),
        (
            "categorical_projection",
            {0: zeros(), 1: zeros(), 2: zeros()},
            r"probs must have axes \[\.\.\., N\]",
        ),
        ("categorical_projection", {0: zeros(2, 1)}, r"probs must have at least 2 atoms .* \(2, 1\)"),
        ("categorical_projection", {1: zeros(3)}, r"rewards has axes \[\.\.\.\]"),
        ("categorical_projection", {0: zeros(2, 3, 4)}, "rewards has axes"),
        ("categorical_projection", {1: zeros(), 2: zeros()}, "rewards has axes"),
        ("categorical_projection", {2: zeros(3)}, r"discounts has axes \[\.\.\.\]"),
        ("categorical_projection", {3: -math.inf}, r"v_min must lie in \(-inf, inf\)"),
        ("categorical_projection", {4: -3}, r"v_max must lie in \(-3, inf\)"),
        ("quantile_huber_loss", {0: zeros(), 1: zeros(2)}, r"quantiles must have axes \[\.\.\., N\]"),
        ("quantile_huber_loss", {0: zeros(2), 1: zeros()}, r"targets must have axes \[\.\.\., M\]"),
        ("quantile_huber_loss", {0: zeros(2, 3, 4), 1: zeros(2, 4, 4)}, "targets has axes"),
        ("quantile_huber_loss", {0: zeros(2, 3, 4)}, "targets has axes"),
        ("quantile_huber_loss", {1: zeros(2, 3, 4)}, "targets has axes"),
        ("quantile_huber_loss", {2: 0}, r"kappa must lie in \(0, inf\)"),
        ("lql_loss", {2: zeros(2, 1), 3: zeros(2, 1) > 0, 4: zeros(2, 1) > 0}, "rewards has shape"),
        ("lql_loss", {3: zeros(2, 1) > 0, 4: zeros(2, 1) > 0}, "terminated has shape"),
        ("lql_chunked_loss", {3: zeros(2, 3, 1) > 0, 4: zeros(2, 3, 1) > 0}, "terminated has shape"),
        ("lql_loss", {5: 1.5}, r"gamma must lie in \[0, 1\]"),
        ("lql_loss", {6: -1}, r"hinge_weight must lie in \[0, inf\]"),
        (
            "lql_loss",
            {0: zeros(), 1: zeros(), 2: zeros(), 3: zeros() > 0, 4: zeros() > 0},
            r"q must have axes \[\.\.\., T\]",
        ),
        ("lql_chunked_loss", {0: zeros(3)}, r"q must have axes \[\.\.\., E, N\]"),
        ("lql_chunked_loss", {1: zeros(2, 4)}, r"next_values has axes \[\.\.\., N\]"),
        ("lql_chunked_loss", {2: zeros(3), 3: zeros(3) > 0, 4: zeros(3) > 0}, r"rewards .* \[\.\.\., N, K\]"),
        ("lql_chunked_loss", {7: 0}, "chunk_size must be an integer"),
        ("lql_chunked_loss", {7: 3}, "chunk_size is 3, which does not divide rewards' last axis, 4"),
        (
            "lql_chunked_loss",
            {2: zeros(2, 3, 0), 3: zeros(2, 3, 0) > 0, 4: zeros(2, 3, 0) > 0},
            "chunk_size is 2, which does not divide rewards' last axis, 0",
        ),
    ],
)
def test_a_bad_argument_is_named(name, changes, message):
    arrays, numbers = inputs(name, (2, 3))
    with pytest.raises(ValueError, match=f"^{message}"):
        getattr(impl, name)(*(changes.get(place, x) for place, x in enumerate([*arrays, *numbers])))


def test_single_steps_cannot_be_chunked():
    with pytest.raises(ValueError, match="last axis, 1"):
        KERNELS["lql_loss"].operator(*inputs("lql_loss", (2, 4))[0], 0.5, 1.0, 2.0, False)


def test_float32_takes_from_2_to_2_to_the_24_atoms_and_float64_more():
    check, one = KERNELS["categorical_projection"].check, torch.ones(1, 1)
    check(one.expand(1, 1, 2), one, one, 0, 1)
    check(one.expand(1, 1, 2**24), one, one, 0, 1)
    check(one.double().expand(1, 1, 2**24 + 1), one, one, 0, 1)
    with pytest.raises(ValueError, match=r"^probs has 16777217 atoms"):
        check(one.expand(1, 1, 2**24 + 1), one, one, 0, 1)
