import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rlspec.adapters import libraries
from rlspec.cli import app

RECIPE = f"{Path(__file__).parents[2] / 'examples' / 'audit_single_file.py'}:one_update"


def test_the_single_file_recipe_passes_through_the_command():
    result = CliRunner().invoke(
        app, ["audit", RECIPE, "ppo", "--follows", "normalize_advantages=True", "--json"]
    )
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "passed")


@pytest.mark.parametrize(
    ("library", "words"),
    [
        (libraries.Library("absent", "no-such-distribution", (1, 0), (2, 0)), "is not installed"),
        (libraries.Library("absent", "numpy", (0, 1), (0, 2)), "the adapter is for releases from 0.1"),
    ],
)
def test_a_missing_or_unsupported_library_gets_a_plain_message(library, words, monkeypatch):
    monkeypatch.setitem(libraries.LIBRARIES, "peer", library)
    with pytest.raises((ValueError, LookupError), match=words):
        libraries.adapter("peer")


def test_an_unknown_library_lists_the_known_ones():
    with pytest.raises(LookupError, match="sb3"):
        libraries.adapter("sb4")
