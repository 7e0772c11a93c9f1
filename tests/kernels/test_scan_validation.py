"""The argument checks that impl operators share."""

import math

import numpy as np
import pytest
import torch

from rlspec.impl.validation import check_axes, check_count, check_indices, check_range

Q = torch.zeros(4, 2, 3)


def test_good_arguments_pass_in_one_compiled_graph():
    def scale(q, actions, gamma, n):
        check_axes(q=(q, "... A"), actions=(actions, "..."), row=(q[0, 0], "A"))
        check_indices(actions=actions)
        check_range("gamma", gamma, 0, 1, open_high=True)
        check_count("n", n)
        return q + gamma * n

    actions = torch.zeros(4, 2, dtype=torch.int32)
    assert torch.compile(scale, fullgraph=True, backend="eager")(Q, actions, 0.5, 2).eq(1).all()
    assert scale(Q, actions, np.float32(0), np.int64(1)).eq(0).all()


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda: check_axes(q=(Q, "B A")), r"q must have axes \[B, A\]"),
        (lambda: check_axes(q=(Q[0, 0], "... S A")), r"q must have axes \[\.\.\., S, A\]"),
        (lambda: check_axes(q=(Q, "S A S")), "but S is 4 in q"),
        (lambda: check_axes(q=(Q, "... A"), r=(Q[0, :, 0], "...")), r"but \.\.\. is \(4, 2\) in q"),
        (lambda: check_indices(actions=Q), "actions must be an integer tensor"),
        (lambda: check_indices(actions=Q > 0), "actions must be an integer tensor"),
        (lambda: check_range("tau", 0, 0, 1, open_low=True), r"tau must lie in \(0, 1\]"),
        (lambda: check_range("tau", 1, 0, 1, open_high=True), r"tau must lie in \[0, 1\)"),
        (lambda: check_range("low", math.nan), "low must lie in"),
        (lambda: check_count("k", True), "k must be an integer"),
    ],
)
def test_bad_arguments_are_named(check, message):
    with pytest.raises(ValueError, match=message):
        check()
