import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import rlspec
from rlspec.checking.locating import load
from rlspec.cli import app

sb3 = pytest.importorskip("stable_baselines3")
pytest.importorskip("sb3_contrib")
pytestmark = pytest.mark.peers

from rlspec.adapters.sb3 import plant, subjects  # noqa: E402


def fault_in(subject):
    """(verdict, words) for the settings that release 2.9.2 gets wrong."""
    name, options = subject.name, subject.options
    if "n_steps" in options and "learn_calls" in options:
        return "wrong", "a window runs on through a reset from outside"
    if name == "SAC" and "target_update_interval" in options:
        return "wrong", "It is due once in every 2"
    if name == "TRPO" and "continuous" in options:
        return "wrong", "above max_kl"
    if (name, options) == ("MaskablePPO", {"normalize_advantage": True}):
        return "crashed", "nan"
    return None


def settings():
    """Classes share their options' code, so a case is slow once its class and its setting have been seen."""
    seen = set()
    # test_buffers.py has the buffers.
    for x in (x for x in subjects() if not x.name.endswith("Buffer")):
        shown = {x.name, (repr(x.options), fault_in(x))}
        yield pytest.param(
            x, id=f"{x.name}-{'-'.join(x.options)}", marks=[pytest.mark.slow] * (shown <= seen)
        )
        seen |= shown


@pytest.mark.parametrize("subject", list(settings()))
def test_each_setting_gets_its_verdict(subject):
    verdict, words = fault_in(subject) or ("passed", "No counterexample")
    report = subject.report()
    assert report.verdict == verdict, str(report)
    assert words in str(report)


def test_the_recipe_passes():
    rlspec.audit(load(f"{Path(__file__).parents[2] / 'examples' / 'audit_sb3.py'}:one_update"), "dqn")


def test_ignoring_time_outs_is_caught():
    def one_update(lab):
        untimed = {"handle_timeout_termination": False}
        model = sb3.DQN("MlpPolicy", lab.env, gamma=lab.gamma, buffer_size=400, replay_buffer_kwargs=untimed)
        plant(model, lab).learn(lab.steps).train(1)

    assert rlspec.audit(one_update, "dqn", raises=False).fault == "timeout_as_termination"


def test_the_command_gives_one_entry_an_audit():
    result = CliRunner().invoke(app, ["audit", "stable-baselines3", "--only", "DQN", "--json"])
    entries = json.loads(result.stdout)
    assert result.exit_code == 1
    assert {entry["class"] for entry in entries} == {"DQN"}
    assert [x["options"] for x in entries if x["verdict"] != "passed"] == [{"n_steps": 2, "learn_calls": 2}]
