"""Candidates and declarations that try to slip past the checker."""

import pytest

import rlspec

from . import evasive


@pytest.mark.slow
@pytest.mark.parametrize("name", evasive.FAULTS)
def test_a_hidden_fault_is_caught(name):
    operator, function = evasive.fresh(name)
    assert not rlspec.check(function, operator, raises=False, save=False).ok
