"""The learners' defaults are those of docs/learner-defaults.md."""

from ast import literal_eval
from pathlib import Path

import pytest

from rlspec.impl.agents import agent_class

NAMES = "reinforce trpo ppo ppo-penalty ddpg td3 sac lql qdhuac dqn rainbow bcq td3-bc cql iql awr"
# From docs/tabular-and-qd-learners.md.
QDHUAC = {
    "archive": "dns", "elites": 100, "neighbours": 3, "bins": 10, "descriptor_low": -1, "descriptor_high": 1,
    "population": 8, "hidden": (32, 32), "initial_gain": 1, "iso": 0.03, "line": 0.3,
    "gradient_share": 0.5, "gradient_steps": 20, "gradient_rate": 0.005, "updates": 10,
    "batch_norm": True, "weight_norm": True, "width": 64, "blocks": 1,
    "n_atoms": 51, "v_min": -2, "v_max": 2, "scale_rewards": True, "alpha": 0.001, "policy_delay": 3,
}  # fmt: skip


def documented(name):
    page = (Path(__file__).parents[2] / "docs" / "learner-defaults.md").read_text(encoding="utf-8")
    [table] = [x for x in page.split("\n\n") if x.startswith("| Setting") and f"`{name}`" in x]
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")] for line in table.splitlines())
    column = header.index(name)
    return {
        row[1]: 1 / 3 if row[column] == "1/3" else literal_eval(row[column])
        for row in rows
        if row[column] not in ("", "-")
    }


@pytest.mark.parametrize("name", NAMES.split())
def test_the_defaults_are_as_documented(name):
    kind = agent_class(name)
    config = kind.Config.of({})
    found = config.model_dump() | {"steps": kind.default_steps, "envs": kind.default_envs}
    assert found == documented(name) | (QDHUAC if name == "qdhuac" else {})
    assert kind.Config.of(config.model_dump()) == config
