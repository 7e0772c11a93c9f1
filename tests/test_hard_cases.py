"""Faults that show only on numbers of a special kind."""

import math

import pytest

import rlspec
from rlspec import impl


@pytest.mark.parametrize("bounds", [(-10, math.inf), (-math.inf, 10)])
@pytest.mark.parametrize(
    "operator", ["normalize_advantages", "masked_whiten", "group_advantages", "batch_norm"]
)
def test_a_clamp_on_a_z_score_is_caught(operator, bounds):
    def clamped(**inputs):
        return getattr(impl, operator)(**inputs).clamp(*bounds)

    assert rlspec.check(clamped, operator, raises=False, save=False).verdict == "wrong"


def test_a_squared_distance_that_cancels_is_unstable():
    def expanded(descriptors, centroids):
        return (centroids.square().sum(1) - 2 * descriptors @ centroids.T).argmin(1)

    assert rlspec.check(expanded, "cvt_cell", raises=False, save=False).verdict == "unstable"
