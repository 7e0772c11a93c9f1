"""Word for word, what the argument checks of `impl` say."""

import math

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from rlspec.impl import validation as v

Q = torch.zeros(4, 3)
FLAGS, INDICES = Q.bool(), Q.long()


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda: v.check_floating(q=Q, r=[1.0]), "r must be a floating-point tensor, got list"),
        (lambda: v.check_alike(r=INDICES), "r must be a floating-point tensor, got a torch.int64 tensor"),
        (lambda: v.check_flags(a=FLAGS, b=Q), "b must be a bool tensor, got a torch.float32 tensor"),
        (lambda: v.check_flags(a=True), "a must be a bool tensor, got bool"),
        (lambda: v.check_indices(a=INDICES, b=1), "b must be an integer tensor, got int"),
        (lambda: v.check_indices(a=Q), "a must be an integer tensor, got a torch.float32 tensor"),
        (lambda: v.check_alike(q=Q, r=Q[0]), "r has shape (3,), but q has shape (4, 3)"),
        (lambda: v.check_rows("A", q=Q, r=Q.to("meta")), "r is on meta, but q is on cpu"),
        (lambda: v.check_rows("A", q=Q[0, 0]), "q must have axes [..., A], got shape ()"),
        (lambda: v.check_axes(q=(Q, "A")), "q must have axes [A], got shape (4, 3)"),
        (
            lambda: v.check_axes(q=(Q, "... A"), r=(Q.T, "... A")),
            "r has axes [..., A] and shape (3, 4), but ... is (4,) in q",
        ),
        (lambda: v.check_range("x", Q[0, 0]), "x must be a Python number, got a torch.float32 tensor"),
        (lambda: v.check_range("x", math.nan), "x must lie in [-inf, inf], got nan"),
        (lambda: v.check_range("x", 0, 0, 1, open_low=True), "x must lie in (0, 1], got 0"),
        (lambda: v.check_range("x", 1, 0, 1, open_high=True), "x must lie in [0, 1), got 1"),
        (lambda: v.check_count("n", 0), "n must be an integer of at least 1, got 0"),
        (lambda: v.check_count("n", 2.0, 0), "n must be an integer of at least 0, got 2.0"),
    ],
)
def test_each_message(check, message):
    with pytest.raises(ValueError, match=r"^[a-z] ") as refusal:
        check()
    assert str(refusal.value) == message


def test_what_is_on_the_edge_passes():
    v.check_range("x", 0, 0, 0)
    v.check_range("x", 0.5, 0, 1, open_low=True, open_high=True)
    v.check_range("x", -math.inf)
    v.check_count("n", 1)
    v.check_rows("A", q=Q[0])
    v.check_axes(q=(Q, "... S A"), r=(Q[0, 0], "..."), same=(Q.T, "A S"))


def test_axes_are_matched_when_their_lengths_are_symbols():
    def square(x):
        v.check_axes(x=(x, "D D"))
        return x

    with pytest.raises(ValueError, match="x has axes"):
        make_fx(square, tracing_mode="symbolic")(Q)
