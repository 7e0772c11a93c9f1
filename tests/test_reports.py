"""Reports, pinned word for word. RLSPEC_UPDATE_SNAPSHOTS=1 writes them again; then read the diff."""

import os
import re
from pathlib import Path

import pytest
import torch

import rlspec
from tests.candidates import gae, leaky_gae, storm, undetached_loss

SNAPSHOTS = Path(__file__).parent / "snapshots"


def time_out_as_terminal(terminated, truncated, **rest):
    return gae(terminated=terminated | truncated, truncated=truncated, **rest)


def transposed(transitions, rewards, policy, gamma):
    chain = torch.einsum("sa,sat->ts", policy, transitions)
    return torch.linalg.solve(torch.eye(len(chain)) - gamma * chain, (policy * rewards).sum(1))


def cancels(**inputs):
    return storm(**inputs) + 1024 - 1024


def divides(estimate, new_grad, old_grad, nu):
    return new_grad + (estimate - old_grad) / (1 / (1 - nu))


def in_blocks(estimate, new_grad, old_grad, nu):
    return storm(estimate, new_grad, old_grad, nu) * (torch.arange(estimate.shape[1]) < 128)


CASES = {
    "passed": (storm, "storm_step", {}),
    "wrong": (leaky_gae, "gae", {}),
    "wrong_at_one_step": (time_out_as_terminal, "gae", {}),
    "wrong_on_an_mdp": (transposed, "policy_values", {}),
    "wrong_on_a_long_row": (in_blocks, "storm_step", {}),
    "convention": (undetached_loss, "expectile_loss", {}),
    "unstable": (cancels, "storm_step", {}),
    "crashed": (divides, "storm_step", {}),
    "unchecked": (rlspec.declare(storm, fixed={"nu": 1, "new_grad": 0}), "storm_step", {}),
}


@pytest.mark.parametrize("name", CASES)
def test_snapshot(name, tmp_path, monkeypatch):
    function, operator, options = CASES[name]
    monkeypatch.chdir(tmp_path)
    report = rlspec.check(
        function, operator, raises=False, save="rlspec-cases", profile="quick", seed=0, **options
    )
    text = re.sub(r"\.py:\d+", ".py:LINE", str(report)) + "\n"
    # Python words this otherwise before 3.14.
    text = text.replace("float division", "division")
    if os.environ.get("RLSPEC_UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / f"{name}.txt").write_text(text)
    assert text == (SNAPSHOTS / f"{name}.txt").read_text()
    assert name.startswith(report.verdict)


def test_text_from_users_code_cannot_steer_the_terminal():
    def shouts(**inputs):
        raise ValueError("\x1b[2J[bold]")

    assert r"\x1b[2J[bold]" in str(rlspec.check(shouts, "storm_step", raises=False))
